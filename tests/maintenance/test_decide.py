"""The life cycle's rules. A row is what happened; it expects the phase, the act, the code and what is still held."""

import pytest

from tests.support.drains import a_pod
from tests.support.lives import Life, a_node
from vacate.api.keys import BEFORE_DRAIN, FORCE, KEEP
from vacate.api.maintenance import DrainSpec, Maintenance, MaintenanceSpec
from vacate.kube.objects import Meta
from vacate.maintenance.drain_options import digest
from vacate.waits import Wait

PATCH = {"action": "patch"}
REBOOT = {"action": "reboot", "expectReboot": True}
DRIVER = {"action": "restart-daemonset-pod", "daemonSet": {"namespace": "gpu", "name": "driver"}}
ONCE = {"maxAttempts": 1}


def drained(*steps, **spec):
    return Life(steps=steps, **spec).admitted().ends()


def retiring(**spec):
    return Life(steps=[PATCH], afterSteps="Remove", **spec).admitted().ends().ends()


def given_way(code):
    return Life(drain={"maxAttempts": 2}).admitted().ends("later", code=code).later(hours=1).admitted()


def without_slot(life):
    life.slot = None
    return life.settle()


# fmt: off
CASES = {
    "queued": (lambda: Life(), "Pending Queue PoolFull"),
    "no such node": (lambda: Life().node_is(None), "Pending Wait NodeNotFound"),
    "invalid": (lambda: Life().seeing(problem="no"), "Pending Wait Invalid"),
    "suspended": (lambda: Life(suspend=True), "Pending Wait Suspended"),
    "admitted": (lambda: Life().admitted(), "Draining Drain Draining cordon slot"),
    "held up before the cordon": (lambda: Life().annotated(BEFORE_DRAIN).admitted(), "Pending Wait Suspended slot"),
    "delay runs": (
        lambda: Life(drain={"delay": "5s"}).admitted().later(seconds=4), "Draining Wait Delayed cordon slot"),
    "delay ends": (
        lambda: Life(drain={"delay": "5s"}).admitted().later(seconds=5), "Draining Drain Draining cordon slot"),
    "drained": (lambda: drained(), "Drained Wait Held cordon slot"),
    "released": (lambda: drained().deleted(), "Restoring RemoveFinalizer Deleting"),

    "cordon refused": (lambda: Life().admitted("Cordon").ends("denied"), "Pending Wait BackingOff"),
    "cordon refused for good": (lambda: Life(drain=ONCE).admitted("Cordon").ends("denied"), "Failed Wait CordonFailed"),
    "cordon refused, nothing to hold": (
        lambda: Life(drain=ONCE | {"onFailure": "Hold"}).admitted("Cordon").ends("denied"), "Failed Wait CordonFailed"),
    "admission fails": (
        lambda: Life(drain=ONCE).seeing(queue_wait=Wait("Error", "webhook")), "Failed Wait CordonFailed"),
    "a Job runs": (lambda: Life().seeing(running_jobs=["a/b"]).admitted("Cordon"), "Pending Wait BackingOff"),
    "drain fails": (lambda: Life().admitted().ends("no"), "Pending Wait BackingOff"),
    "an attempt that was put off is not a failed one": (
        lambda: given_way("Postponed").ends("no"), "Pending Wait BackingOff"),
    "nor is one that made room": (lambda: given_way("GaveWay").ends("no"), "Pending Wait BackingOff"),
    "but the limit still holds": (
        lambda: given_way("Postponed").ends("no").later(hours=1).admitted().ends("no"), "Failed Wait DrainFailed"),
    "back-off ends": (lambda: Life().admitted().ends("no").later(seconds=10), "Pending Queue PoolFull"),
    "drain fails, held": (
        lambda: Life(drain=ONCE | {"onFailure": "Hold"}).admitted().ends("no"), "Failed Wait DrainFailed cordon slot"),
    "second drain of a held node fails": (
        lambda: drained().edited(drain=ONCE).ends("no"), "Failed Wait DrainFailed cordon slot"),
    "suspended while draining": (lambda: Life().admitted().edited(suspend=True), "Pending Wait Suspended"),
    "emergency stop while draining": (lambda: Life().admitted().seeing(emergency_stop="x"), "Pending Queue PoolFull"),
    "emergency stop while held": (lambda: drained().seeing(emergency_stop="x"), "Drained Wait Held cordon slot"),
    "uncordoned while draining": (lambda: Life().admitted().uncordoned(), "Failed Wait Uncordoned"),
    "ledger restored": (lambda: without_slot(drained()), "Drained Wait LedgerBehind cordon"),
    "node replaced": (lambda: drained().node_is(a_node("new")), "Failed Wait NodeGone"),

    "step runs": (lambda: drained(PATCH), "Working Run RunningStep cordon slot"),
    "step halted": (
        lambda: Life(steps=[PATCH]).seeing(step_wait=Wait("Halted", "x", stalled=True)).admitted().ends(),
        "Working Wait Halted cordon slot"),
    "node filled up before the step": (
        lambda: Life(steps=[PATCH]).admitted().ends(stop_at="Prepare").ends(code="NotDrained"),
        "Draining Drain Draining cordon slot"),
    "node filled up before a resumed step": (
        lambda: drained(PATCH).ends(code="NotDrained"), "Draining Drain Draining cordon slot"),
    "step cannot start": (
        lambda: Life(steps=[PATCH]).admitted().ends(stop_at="Prepare").ends("403"),
        "Failed Wait StepFailed cordon slot"),
    "step fails": (lambda: drained(PATCH).ends("no"), "Failed Wait StepFailed cordon slot"),
    "step has a retry": (lambda: drained(PATCH | {"retries": 1}).ends("no"), "Working Run RunningStep cordon slot"),
    "step retried by hand": (lambda: drained(PATCH).ends("no").retried(), "Working Run RunningStep cordon slot"),
    "step edited out": (lambda: drained(PATCH).edited(steps=[]), "Working Run RunningStep cordon slot"),
    "spec invalid under a step": (lambda: drained(PATCH).seeing(problem="no"), "Working Run RunningStep cordon slot"),
    "reboot edited out": (
        lambda: drained(REBOOT).edited(steps=[PATCH]).ends(), "Working AwaitReboot Rebooting cordon slot"),
    "step replaced as it ran": (
        lambda: drained(PATCH).edited(steps=[REBOOT]).ends(), "Working Wait Invalid cordon slot"),
    "step put before one that is done": (
        lambda: drained(PATCH).ends().edited(steps=[REBOOT, PATCH]), "Restoring Wait Invalid cordon slot"),
    "and moved behind it": (
        lambda: drained(PATCH).ends().edited(steps=[REBOOT, PATCH]).edited(steps=[PATCH, REBOOT]),
        "Working Run RunningStep cordon slot"),
    "failed step replaced": (
        lambda: drained(PATCH).ends("no").edited(steps=[REBOOT]).retried(), "Working Run RunningStep cordon slot"),
    "step replaced while the node is late": (
        lambda: drained(PATCH).ends().later(hours=1).edited(steps=[REBOOT]), "Failed Wait NotBack cordon slot"),
    "step added while the node is late": (
        lambda: drained(PATCH).ends().later(hours=1).edited(steps=[PATCH, REBOOT]), "Failed Wait NotBack cordon slot"),
    "deleted under a step": (lambda: drained(PATCH).deleted(), "Working Run RunningStep cordon slot"),
    "deleted by force": (lambda: drained(PATCH).annotated(FORCE).deleted(), "Restoring RemoveFinalizer Deleting"),
    "uncordoned under a step": (lambda: drained(PATCH).uncordoned().ends(), "Failed Wait Uncordoned slot"),
    "uncordoned by the driver's pod": (lambda: drained(DRIVER).uncordoned(), "Working Run RunningStep cordon slot"),
    "unhealthy": (
        lambda: drained(PATCH | {"until": {"action": "ok"}}).ends().ends("no"), "Failed Wait Unhealthy cordon slot"),

    "node not heard from": (
        lambda: drained(PATCH).ends().later(seconds=599), "Restoring AwaitNode WaitingForNode cordon slot"),
    "node never heard from": (lambda: drained(PATCH).ends().later(seconds=600), "Failed AwaitNode NotBack cordon slot"),
    "node back late": (lambda: drained(PATCH).ends().later(hours=1).ends(), "Succeeded Wait Succeeded"),
    "node back": (lambda: drained(PATCH).ends().ends(), "Succeeded Wait Succeeded"),
    "held after steps": (lambda: drained(PATCH, afterSteps="Hold").ends(), "Drained Wait Held cordon slot"),
    "new version starts over": (
        lambda: drained(PATCH, version="1").ends().later(hours=1).edited(version="2").retried(),
        "Working Run RunningStep cordon slot"),
    "same version waits again": (
        lambda: drained(PATCH, version="1").ends().later(hours=1).retried(),
        "Restoring AwaitNode WaitingForNode cordon slot"),

    "reboot ends its own command": (
        lambda: drained(REBOOT).ends("255").rebooted(), "Restoring AwaitNode WaitingForNode cordon slot"),
    "command fails before its reboot": (
        lambda: drained(REBOOT).ends("status 1", code="NoReboot"), "Failed Wait StepFailed cordon slot"),
    "rebooted, not Ready": (
        lambda: drained(REBOOT).ends().rebooted(ready=False), "Working AwaitReboot Rebooting cordon slot"),
    "reboot late": (
        lambda: drained(REBOOT).ends().later(hours=1).rebooted(), "Restoring AwaitNode WaitingForNode cordon slot"),
    "failed command, rebooted by hand": (
        lambda: drained(REBOOT).ends("255").later(hours=1).rebooted(), "Failed Wait StepFailed cordon slot"),
    "Node vanishes in its reboot": (lambda: drained(REBOOT).ends().node_is(None), "Working AwaitReboot Rebooting slot"),
    "and stays away": (lambda: drained(REBOOT).ends().node_is(None).later(hours=1), "Failed Wait StepFailed slot"),
    "and registers anew": (
        lambda: drained(REBOOT).ends().node_is(None).node_is(a_node("new")),
        "Restoring AwaitNode WaitingForNode cordon slot"),
    "while the command still runs": (
        lambda: drained(REBOOT).node_is(None).node_is(a_node("new")), "Working Run RunningStep cordon slot"),

    "retired, still there": (lambda: retiring(), "Restoring Wait WaitingForRemoval cordon slot"),
    "retired, not replaced": (
        lambda: retiring().node_is(None), "Restoring Wait WaitingForRemoval slot"),
    "retired, never replaced": (
        lambda: retiring().node_is(None).later(hours=1), "Failed Wait NotRemoved slot"),
    "retired, replaced late": (
        lambda: retiring().node_is(None).later(hours=1).seeing(replacement="new"),
        "Succeeded Wait Succeeded"),
    "retired, no replacement wanted": (
        lambda: retiring(waitForReplacement=False).node_is(None),
        "Succeeded Wait Succeeded"),
    "retired by someone else": (
        lambda: drained(afterSteps="Remove").node_is(None).seeing(replacement="new"), "Succeeded Wait Succeeded"),

    "deleted after its failure": (lambda: drained(PATCH).ends("no").deleted(), "Failed RemoveFinalizer Deleting"),
    "expires": (lambda: drained(PATCH).ends().ends().later(days=1), "Succeeded Expire Succeeded"),
    "kept": (lambda: drained(PATCH).ends().ends().annotated(KEEP).later(days=1), "Succeeded Wait Succeeded"),
    "applied by Argo CD": (
        lambda: drained(PATCH).ends().ends().annotated("argocd.argoproj.io/tracking-id").later(days=1),
        "Succeeded Wait Succeeded"),
}
# fmt: on


@pytest.mark.parametrize(("history", "expected"), CASES.values(), ids=CASES.keys())
def test_what_a_maintenance_does_next(history, expected):
    life = history()
    decision = life.next()
    held = ["cordon"] * life.holds + ["slot"] * (life.slot is not None)
    code = life.status.condition("Reconciling").reason if decision.code == "Failed" else decision.code
    assert " ".join([life.status.phase, decision.act, code, *held]) == expected


KSTATUS = {
    "queued": "Reconciling",
    "invalid": "Stalled",
    "drained": "Ready",
    "step halted": "Stalled",
    "step fails": "Stalled",
    "node not heard from": "Reconciling",
    "node back": "Ready",
}


@pytest.mark.parametrize(("case", "condition"), KSTATUS.items())
def test_one_of_the_conditions_that_kstatus_reads_is_true(case, condition):
    life = CASES[case][0]().settle()
    true = [kind for kind in ("Ready", "Reconciling", "Stalled") if life.status.condition(kind).status == "True"]
    assert (true, life.status.observed_generation) == ([condition], 1)


def test_an_edit_of_a_step_that_has_run_names_it_and_the_fix():
    waiting = drained(PATCH).ends().edited(steps=[REBOOT]).status.waiting_for
    assert "step 1 has run as patch, and cannot become reboot. Put patch back, and add new steps after it" in waiting


def test_an_edit_after_success_is_not_acknowledged():
    life = drained(PATCH).ends().ends().edited(steps=[PATCH, REBOOT])
    assert {life.status.observed_generation, *(item.observed_generation for item in life.status.conditions)} == {1}
    assert len(life.status.steps) == 1 and life.status.waiting_for


def test_a_pod_that_lands_on_a_held_node_is_listed():
    life = drained().seeing(pods=[a_pod("late"), a_pod("agent", owner="DaemonSet"), a_pod("done", phase="Succeeded")])
    assert life.status.pods_left == ("shop/late",)
    assert life.seeing(pods=[]).status.pods_left == ()


def test_each_change_is_one_transition():
    life = Life(steps=[REBOOT]).settle().admitted().ends("no").later(minutes=1).admitted().ends()
    life.ends("no", code="NoReboot").retried().ends().rebooted().ends()
    assert " ".join(life.reasons) == (
        "DrainScheduled MaintenanceStarted DrainStarting DrainFailed DrainStarting DrainSucceeded "
        "StepStarting StepFailed MaintenanceFailed StepStarting StepSucceeded MaintenanceSucceeded"
    )


def test_the_digest_of_stored_drain_options_never_changes():
    specs = (MaintenanceSpec(node_name="a", drain=DrainSpec(force=force)) for force in (False, True))
    assert [digest(Maintenance(Meta("m"), spec)) for spec in specs] == ["44136fa355b3", "9217020a362f"]
