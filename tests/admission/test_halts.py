import pytest
from msgspec.structs import replace

from vacate.admission.halts import Update, failed_updates, haltable_updates
from vacate.api.maintenance import DaemonSetRef, Maintenance, MaintenanceSpec, MaintenanceStatus, Step, StepStatus
from vacate.clock import utcnow
from vacate.kube.objects import Meta

PATCH, REBOOT, TELL = Update("patch", "2"), Update("reboot", "2"), Update("tell", "2")
DRIVER = DaemonSetRef(namespace="gpu", name="driver")


def item(states="Waiting Waiting Waiting", reason="", *, retry="", deleted=None, **spec):
    """Patches, reboots and tells, at version 2. A step that is not Waiting has been tried."""
    fields = {"version": "2", "steps": (Step(action="patch"), Step(action="reboot")), "on_success": "tell"} | spec
    actions = [*(step.action for step in fields["steps"]), "tell"]
    entries = tuple(
        StepStatus(action=action, state=state.replace("Again", "Waiting"), attempt=int(state != "Waiting"), version="2")
        for action, state in zip(actions, states.split(), strict=False)
    )
    phase = "Failed" if reason else "Pending"
    status = MaintenanceStatus(phase=phase, failure_reason=reason, steps=entries, observed_retry=retry)
    return Maintenance(Meta("m", deletion_timestamp=deleted), MaintenanceSpec(node_name="a", **fields), status)


FAILED = item("Failed Waiting Waiting", "StepFailed")
FAILURES = {
    "only the step that failed": (item("Done Failed Waiting", "StepFailed"), [REBOOT]),
    "not back: every step that ran": (item("Done Done Done", "NotBack"), [PATCH, REBOOT]),
    "unhealthy: every step that ran": (item("Done Failed Waiting", "Unhealthy"), [PATCH, REBOOT]),
    "onSuccess": (item("Done Done Failed", "StepFailed"), [TELL]),
    "the version that ran, though edited since": (item("Failed", "StepFailed", version="3"), [PATCH]),
    "with its DaemonSet": (
        item("Failed", "StepFailed", steps=(Step(action="restart-daemonset-pod", daemon_set=DRIVER),)),
        [Update("restart-daemonset-pod", "2", DRIVER)],
    ),
    "a failed drain": (item("Done Waiting Waiting", "DrainFailed"), []),
    "released": (item("Failed", "StepFailed", deleted=utcnow()), []),
    "being retried": (item("Done Again Waiting", retry="1"), [PATCH, REBOOT]),
    "retried after a failed drain": (item(retry="1"), []),
    "its retry has succeeded": (
        replace(FAILED, status=replace(FAILED.status, phase="Succeeded", observed_retry="1")),
        [],
    ),
}


@pytest.mark.parametrize(("failed", "updates"), FAILURES.values(), ids=FAILURES.keys())
def test_what_a_failure_halts(failed, updates):
    assert failed_updates(failed) == updates


EXEMPTIONS = {
    "a new one": (item(""), [], [PATCH, REBOOT, TELL], [PATCH]),
    "half done": (item("Done Waiting Waiting"), [], [REBOOT, TELL], [REBOOT]),
    "a step's next try": (item("Again Waiting Waiting"), [], [REBOOT, TELL], []),
    "retried after a failed step": (item("Again Waiting Waiting", retry="1"), [], [], []),
    "retried after a failed drain": (item(retry="1"), [], [PATCH, REBOOT, TELL], [PATCH]),
    "on the failed node": (item(), [FAILED], [REBOOT, TELL], []),
    "where a Repair failed": (
        item(),
        [item("Failed", "StepFailed", work_class="Repair")],
        [PATCH, REBOOT, TELL],
        [PATCH],
    ),
    "a Repair": (item(work_class="Repair"), [], [], []),
}


@pytest.mark.parametrize(("asking", "on_node", "left", "next_step"), EXEMPTIONS.values(), ids=EXEMPTIONS.keys())
def test_which_steps_can_be_halted(asking, on_node, left, next_step):
    assert haltable_updates(asking, on_node) == left
    assert haltable_updates(asking, on_node, only_next=True) == next_step
