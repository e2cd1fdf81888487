"""Says why a pod that was told to go, or its volume, is still there. Pure."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from vacate.drain.config import Spell
from vacate.durations import format_duration
from vacate.kube.objects import Node, Pod
from vacate.text import name_some
from vacate.waits import Code, Wait

OVERDUE_AFTER = timedelta(seconds=5)  # a kubelet needs a moment after the grace period to kill and report


class StuckError(Exception):
    """One pod cannot be removed. The others go on."""

    def __init__(self, wait: Wait) -> None:
        super().__init__(str(wait))
        self.wait = wait


def is_overdue(pod: Pod, now: datetime) -> bool:
    """Whether it is stuck Terminating."""
    due = pod.metadata.deletion_timestamp
    return due is not None and now >= due + OVERDUE_AFTER


def why_still_there(pod: Pod, node: Node | None, now: datetime, spell: Spell) -> Wait:
    due, grace = pod.metadata.deletion_timestamp, pod.metadata.deletion_grace_period_seconds
    leave, at_once = spell("skip_wait_for_delete_timeout"), spell("grace_period", 0)
    if due and not grace and pod.metadata.finalizers:
        return Wait(
            Code.Finalizer,
            f"held by finalizer {name_some(pod.metadata.finalizers)}",
            f"Check the controller that owns it, or use {leave} to leave the pod",
        )
    way_out = f"Use {leave} to leave the pod, or {at_once} if it surely is not running"
    if node and node.unreachable:
        message = f"the kubelet on {node.name} is unreachable and cannot stop it"
        return Wait(Code.NodeUnreachable, message, dead_node_fix(spell))
    if is_overdue(pod, now):
        return Wait(Code.Overdue, "its grace period is over, but the kubelet has not confirmed its end", way_out)
    seconds = grace if due else pod.spec.termination_grace_period_seconds
    message = f"stopping, within a grace period of {format_duration(seconds)}" if seconds else "stopping"
    return Wait(Code.Stopping, message, f"Allow more time, or shorten it with {spell('grace_period')}")


def dead_node_fix(spell: Spell) -> str:
    return (
        f"If the machine is surely off, use {spell('grace_period', 0)}, so that a StatefulSet can start its pod "
        "elsewhere. If it is not, two copies may run and corrupt their data. "
        f"{spell('skip_wait_for_delete_timeout')} ends the drain but leaves the pod Terminating"
    )


def on_dead_node(wait: Wait, node: Node | None, spell: Spell) -> Wait:
    """A PDB cannot recover while its pods sit on a dead node, so name both causes."""
    if not (node and node.unreachable):
        return wait
    message = f"{wait.message}, and the kubelet on {node.name} is unreachable"
    return Wait(
        wait.code, message, f"If the machine is surely off, use {spell('delete_after')} with {spell('grace_period', 0)}"
    )


def attached_wait(volumes: Iterable[str]) -> Wait:
    fix = "Check the VolumeAttachments and their CSI driver"
    return Wait(Code.VolumesAttached, f"volumes are still attached: {name_some(volumes)}", fix)
