"""Says why a pod that was told to go is still there. Pure."""

from datetime import datetime, timedelta

from vacate.drain.events import Wait
from vacate.durations import format_duration
from vacate.kube.objects import Node, Pod
from vacate.text import name_some

OVERDUE_AFTER = timedelta(seconds=5)  # a kubelet needs a moment after the grace period to kill and report


def why_still_there(pod: Pod, node: Node | None, now: datetime) -> Wait:
    due, grace = pod.metadata.deletion_timestamp, pod.metadata.deletion_grace_period_seconds
    if due and not grace and pod.metadata.finalizers:
        return Wait(
            "Finalizer",
            f"held by finalizer {name_some(pod.metadata.finalizers)}",
            "Check the controller that owns it, or pass --skip-wait-for-delete-timeout to leave the pod",
        )
    way_out = "Pass --skip-wait-for-delete-timeout to leave the pod, or --grace-period=0 if it surely is not running"
    if node and node.unreachable:
        return Wait("NodeUnreachable", f"the kubelet on {node.name} is unreachable and cannot stop it", way_out)
    if due and now >= due + OVERDUE_AFTER:
        return Wait("Overdue", "its grace period is over, but the kubelet has not confirmed its end", way_out)
    seconds = grace if due else pod.spec.termination_grace_period_seconds
    message = f"stopping, within a grace period of {format_duration(seconds)}"
    return Wait("Stopping", message, "Allow more time, or shorten it with --grace-period")


def on_dead_node(wait: Wait, node: Node | None) -> Wait:
    """A budget cannot recover while its pods sit on a dead node, so name both causes."""
    if not (node and node.unreachable):
        return wait
    message = f"{wait.message}, and the kubelet on {node.name} is unreachable"
    return Wait(wait.code, message, "If the machine is surely off, pass --delete-after with --grace-period=0")
