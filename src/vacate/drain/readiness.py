"""Why a pod that a drain waits for is not Ready. `plan`, a waiting drain and `why` all ask here. Pure."""

from collections.abc import Iterable
from typing import NamedTuple

from vacate.kube.objects import Pod, Workload, find_condition
from vacate.waits import Code, Wait

PROMISES = ("TriggeredScaleUp", "Nominated")  # of a node: the Events of the cluster autoscaler, and of Karpenter
REFUSAL_FIX = "Change the workload, or the quota or rule that refuses its pods"
_IMAGE = "Correct its image's name or its pull secret, or roll the workload back"
_KUBELET_FIXES = {
    "ImagePullBackOff": _IMAGE,
    "ErrImagePull": _IMAGE,
    "ErrImageNeverPull": _IMAGE,
    "InvalidImageName": _IMAGE,
    "CrashLoopBackOff": "Read its last log (kubectl logs --previous), and fix the crash or roll the workload back",
    "CreateContainerConfigError": "Create the Secret or ConfigMap that it lacks, or correct its spec",
}


class Trouble(NamedTuple):
    code: str
    message: str  # follows the pod's name
    fix: str


def trouble_of(pod: Pod) -> Trouble | None:
    """What the scheduler or the kubelet has said of it, if either has."""
    if pod.terminating or pod.ready:
        return None
    if pod.unschedulable:
        message = f"has nowhere to go ({pod.unschedulable.split('. ')[0]})"
        return Trouble("NoRoom", message, "Add capacity, or relax what rules the nodes out")
    if pod.cannot_start:
        fix = _KUBELET_FIXES.get(pod.cannot_start.partition(":")[0], "Read that pod's Events")
        return Trouble("CannotStart", f"cannot start on {pod.spec.node_name} ({pod.cannot_start})", fix)
    if pod.nominated:  # the scheduler can fail to try such a pod again
        fix = f"If it stays Pending once they have gone, delete {pod.name}, so that its controller creates another"
        return Trouble("Preemption", f"is {pod.nominated}", fix)
    return None


def trouble_wait(code: Code, lead: str, pods: Iterable[Pod]) -> Wait | None:
    """For the first of these pods that is in trouble. Its name follows `lead`."""
    for pod in sorted(pods, key=lambda pod: (bool(pod.nominated), pod.name)):
        if trouble := trouble_of(pod):
            return Wait(code, f"{lead}{pod.name} {trouble.message}", trouble.fix)
    return None


def creation_failure(workload: Workload | None) -> str:
    """Why a Deployment or a ReplicaSet cannot create a pod, if it cannot. Other controllers say so only in Events."""
    failure = workload and find_condition(workload.status.conditions, "ReplicaFailure")
    return failure.message if failure else ""
