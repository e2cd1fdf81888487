from datetime import UTC, datetime

import msgspec
import pytest
from msgspec.structs import replace

from tests.support.triggers import action_of
from vacate.api.keys import REQUESTED, RESUMED, REVISION
from vacate.api.maintenance import DrainSpec, Maintenance, Step, Until, Work
from vacate.api.triggers import DaemonSetUpdateTrigger
from vacate.kube.objects import Meta, Node, Pod
from vacate.kube.selectors import Requirement, Selector
from vacate.triggers.daemon_set_update import decide as decisions
from vacate.triggers.daemon_set_update.decide import Case, Target
from vacate.triggers.daemon_set_update.label_conflict import LabelConflict
from vacate.triggers.spec_sync import asked

NOW = datetime(2030, 1, 1, tzinfo=UTC)
STEM = "nvidia.com/gpu-driver-upgrade"
SKIP, BY_HAND = {f"{STEM}.skip": "true"}, {f"{STEM}-requested": "true"}
SAFE_LOAD = {f"{STEM}.driver-wait-for-safe-load": "true"}
TRIGGER = DaemonSetUpdateTrigger(namespace="ns", name="driver", driver="gpu")


def pod(revision, ready=True, **labels):
    metadata = {"name": "p", "labels": {"controller-revision-hash": revision, **labels}}
    status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
    return msgspec.convert({"metadata": metadata, "status": status}, Pod)


def held(phase, step="Waiting", reason=""):
    steps = [{"action": "restart-daemonset-pod", "state": step, "attempt": int(step != "Waiting")}]
    return {"phase": phase, "admittedAt": NOW, "cordonedAt": NOW, "steps": steps, "failureReason": reason}


OLD, NEW, BROKEN = pod("old"), pod("new"), pod("new", ready=False)
QUEUED = {"phase": "Pending"}
FAILED = held("Failed", "Failed", "StepFailed")
INVALID = held("Failed", "Failed", "Unhealthy")
UNDRAINED = held("Failed", reason="DrainFailed")
DONE = {"phase": "Succeeded", "steps": [{"action": "restart-daemonset-pod", "state": "Done"}]}


def case(pod, status=None, *, labels=None, annotations=None, notes=None, drain=None, validated=False, **changes):
    """`status` gives it a Maintenance, with the annotations `notes`."""
    node = Node(Meta(name="a", labels=labels or {}, annotations=annotations or {}))
    template = Work(drain=drain or DrainSpec())
    trigger = replace(TRIGGER, validation=Until(action="check")) if validated else TRIGGER
    base = Case(
        trigger=trigger,
        template=template,
        daemon_set="driver",
        target=Target("new", 7),
        node=node,
        pod=pod,
        maintenance=None,
    )
    if status is not None:
        metadata = {"annotations": asked(base.work) | (notes or {})}
        spec = msgspec.to_builtins(base.work) | {"nodeName": "a"}
        changes["maintenance"] = msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, Maintenance)
    return replace(base, **changes)


TRIED = {RESUMED: "generation 7 of the DaemonSet"}
JOB = [pod("", job="train")]
CASES = {
    "out of date": (case(OLD), "request", "upgrade-required"),
    "up to date": (case(NEW), "wait", "upgrade-done"),
    "no pod": (case(None), "wait", None),
    "not selected": (case(OLD, selected=False), "wait", None),
    "no DaemonSet": (case(OLD, target=None), "wait", None),
    "skipped": (case(OLD, labels=SKIP), "wait", "upgrade-required"),
    "skip label without a driver": (
        case(OLD, labels=SKIP, trigger=replace(TRIGGER, driver=None)),
        "request",
        "upgrade-required",
    ),
    "asked for by hand": (case(NEW, annotations=BY_HAND), "request", "upgrade-required"),
    "queued": (case(OLD, QUEUED), "wait", "upgrade-required"),
    "queued by hand": (case(NEW, QUEUED, notes={REQUESTED: "true"}), "wait", "upgrade-required"),
    "queued, then skipped": (case(OLD, QUEUED, labels=SKIP), "withdraw", "upgrade-required"),
    "queued, then deselected": (case(OLD, QUEUED, selected=False), "withdraw", None),
    "queued, then on another DaemonSet": (case(OLD, QUEUED, daemon_set="other"), "withdraw", "upgrade-required"),
    "queued, then halted": (case(OLD, QUEUED, halted=True), "suspend", "upgrade-required"),
    "admitted": (case(OLD, held("Draining") | {"cordonedAt": None}), "wait", "cordon-required"),
    "draining": (case(OLD, held("Draining"), neighbours=JOB), "wait", "drain-required"),
    "between two attempts": (case(OLD, held("Pending")), "wait", "drain-required"),
    "a job runs": (
        case(OLD, held("Draining"), drain=DrainSpec(wait_for=("job",)), neighbours=JOB),
        "wait",
        "wait-for-jobs-required",
    ),
    "only GPU pods leave": (
        case(OLD, held("Draining"), drain=DrainSpec(resources=("nvidia.com/*",))),
        "wait",
        "pod-deletion-required",
    ),
    "rolled back while draining": (case(NEW, held("Draining")), "withdraw", "drain-required"),
    "restarting": (case(None, held("Working", "Running")), "wait", "pod-restart-required"),
    "restarting, then skipped": (case(None, held("Working", "Running"), labels=SKIP), "wait", "pod-restart-required"),
    "restarting, then halted": (case(None, held("Working", "Running"), halted=True), "wait", "pod-restart-required"),
    "validating": (case(NEW, held("Working", "Checking")), "wait", "validation-required"),
    "restarted": (case(NEW, held("Working", "Done")), "wait", "uncordon-required"),
    "restoring": (case(NEW, held("Restoring", "Done")), "wait", "uncordon-required"),
    "done": (case(NEW, DONE), "wait", "upgrade-done"),
    "done, and out of date again": (case(OLD, DONE), "withdraw", "upgrade-required"),
    "the driver is broken": (case(BROKEN, FAILED), "wait", "upgrade-failed"),
    "broken, and the DaemonSet is deleted": (case(None, FAILED, target=None), "wait", "upgrade-failed"),
    "broken, then corrected": (case(pod("old", ready=False), FAILED), "retry", "upgrade-failed"),
    "the correction has been tried": (case(OLD, FAILED, notes=TRIED), "wait", "upgrade-failed"),
    "a second correction": (case(OLD, FAILED, notes=TRIED, target=Target("new", 8)), "retry", "upgrade-failed"),
    "the driver was only slow": (case(NEW, FAILED), "withdraw", "upgrade-failed"),
    "its node is not back": (case(NEW, held("Failed", "Done", "NotBack")), "wait", "upgrade-failed"),
    "it waits for a safe load": (case(BROKEN, annotations=SAFE_LOAD), "request", "upgrade-required"),
    "only slow, but never validated": (case(NEW, FAILED, validated=True), "wait", "upgrade-failed"),
    "Ready, but not valid": (case(NEW, INVALID, validated=True), "wait", "upgrade-failed"),
    "not valid, then corrected": (case(OLD, INVALID), "retry", "upgrade-failed"),
    "the drain failed": (case(OLD, UNDRAINED), "wait", "upgrade-failed"),
    "the drain failed, then updated by hand": (case(NEW, UNDRAINED), "withdraw", "upgrade-failed"),
    "uncordoned, and up": (case(NEW, held("Failed", "Running", "Uncordoned")), "withdraw", "upgrade-failed"),
    "released while broken": (case(BROKEN, labels={f"{STEM}-state": "upgrade-failed"}), "wait", "upgrade-failed"),
    "the node is replaced": (case(OLD, held("Failed", "Waiting", "NodeGone")), "withdraw", "upgrade-failed"),
    "after its restart": (case(OLD, held("Failed", "Running", "NodeGone")), "wait", "upgrade-failed"),
    "and the DaemonSet has changed since": (
        case(OLD, held("Failed", "Running", "NodeGone"), notes={REVISION: "broken"}),
        "withdraw",
        "upgrade-failed",
    ),
}


@pytest.mark.parametrize(("given", "action", "label"), CASES.values(), ids=CASES.keys())
def test_the_decision_and_the_state_label(given, action, label):
    assert (action_of(decisions.decide(given)), decisions.state_label(given)) == (action, label)


SAME = Target("new", 7, frozenset({"old", "new"}))
DRAINS = {
    "no digest": (case(OLD), True),
    "the same digest": (case(OLD, target=SAME), False),
    "another digest": (case(pod("older"), target=SAME), True),
    "an orphan": (case(OLD, target=SAME, orphaned=True), True),
    "asked for by hand": (case(OLD, target=SAME, annotations=BY_HAND), True),
    "a safe load is pending": (case(pod("old", ready=False), target=SAME, annotations=SAFE_LOAD), True),
}


@pytest.mark.parametrize(("given", "drains"), DRAINS.values(), ids=DRAINS.keys())
def test_when_a_restart_needs_a_drain(given, drains):
    assert [step.needs_drain for step in decisions.decide(given).work.steps] == [drains]


def test_a_request_follows_the_need_for_a_drain():
    def undrained(given):
        item = given.maintenance
        spec = replace(item.spec, steps=case(OLD, target=SAME).work.steps)
        return replace(given, maintenance=replace(item, spec=spec))

    assert decisions.decide(case(OLD, QUEUED, target=SAME)).withdraw == "the update now needs no drain"
    assert decisions.decide(undrained(case(OLD, QUEUED))).withdraw == "the update now needs a drain"
    assert not decisions.decide(undrained(case(OLD, QUEUED, target=SAME))).withdraw
    retry = decisions.decide(undrained(case(BROKEN, FAILED, target=SAME, annotations=SAFE_LOAD)))
    assert retry.retry and retry.work.steps[0].needs_drain


RETRIED = {"observedRetry": "1"}
HALTS = {
    "the driver is broken": (case(BROKEN, FAILED), True),
    "not valid": (case(NEW, INVALID), True),
    "the correction is on trial": (case(BROKEN, held("Working", "Running") | RETRIED), True),
    "its node has yet to be back": (case(NEW, held("Restoring", "Done") | RETRIED), True),
    "the correction worked": (case(NEW, held("Succeeded", "Done") | RETRIED), False),
    "only onSuccess failed": (case(NEW, held("Failed", "Done", "StepFailed")), False),
    "its node is not back": (case(NEW, held("Failed", "Done", "NotBack")), True),
    "a first try": (case(BROKEN, held("Working", "Running")), False),
    "the drain failed": (case(OLD, UNDRAINED), False),
}


@pytest.mark.parametrize(("given", "halts"), HALTS.values(), ids=HALTS.keys())
def test_what_halts_a_rollout(given, halts):
    assert bool(decisions.halting(given.maintenance)) is halts


@pytest.mark.parametrize(
    ("template", "says"), [(Work(steps=(Step(action="x"),)), "one step"), (Work(deadline="1m"), "deadline")]
)
def test_templates_that_would_break_the_rollout(template, says):
    assert says in decisions.rule_problem(TRIGGER, template)


@pytest.mark.parametrize(
    ("removals", "paused", "reported"),
    [
        ({0: "a", 1: "b"}, 0, 0),
        ({0: "a", 599: "a"}, 600, 1200),
        ({0: "a", 600: "a"}, 0, 0),
        ({0: "a", 1: "a", 1200: "b"}, 600, 1200),
        ({0: "a", 1: "a", 1201: "b"}, 0, 0),
    ],
)
def test_when_a_removed_label_is_left_alone(removals, paused, reported):
    conflict = LabelConflict()
    for now, node in removals.items():
        conflict.removed(node, now)
    assert (conflict.seconds_paused(now), conflict.seconds_reported(now)) == (paused, reported)


@pytest.mark.parametrize(
    ("name", "selector", "field"),
    [
        (None, None, "name and selector"),
        ("driver", Selector({"a": "b"}), "name and selector"),
        (None, Selector(), "daemonSetUpdate.selector"),
        (None, Selector(match_expressions=(Requirement("a", "In"),)), "daemonSetUpdate.selector"),
    ],
)
def test_the_daemon_sets_are_given_by_one_name_or_one_selector(name, selector, field):
    assert field in decisions.rule_problem(replace(TRIGGER, name=name, selector=selector), Work())
