"""Which pods replace one another, and when a Deployment's pod needs a surge or cannot have one. Pure."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vacate.kube.objects import Pod, PodDisruptionBudget, Service, VolumeClaim, Workload

TEMPLATE_HASH = "pod-template-hash"


class WorkloadId(NamedTuple):
    namespace: str
    api_version: str
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind.lower()} {self.namespace}/{self.name}"


def workload_of(pod: Pod) -> WorkloadId | None:
    """The pod's controller, or for a Deployment's pod the Deployment, whose ReplicaSets are named NAME-HASH."""
    owner = pod.controller
    if owner is None:
        return None
    suffix = f"-{pod.labels.get(TEMPLATE_HASH)}"
    if (owner.api_version, owner.kind) == ("apps/v1", "ReplicaSet") and owner.name.endswith(suffix):
        return WorkloadId(pod.namespace, "apps/v1", "Deployment", owner.name.removesuffix(suffix))
    return WorkloadId(pod.namespace, owner.api_version, owner.kind, owner.name)


def lineage(pod: Pod) -> str:
    """What a pod has in common with the one that replaces it."""
    return str(workload_of(pod) or f"pod {pod.key}")


def is_replaced(pod: Pod) -> bool:
    """Whether it serves, and is replaced elsewhere when it goes. One that runs to completion is not, like a Job's."""
    return is_replicated(workload_of(pod)) and not runs_to_completion(pod)


def runs_to_completion(pod: Pod) -> bool:
    return pod.spec.restart_policy in ("Never", "OnFailure")


def is_replicated(workload: WorkloadId | None) -> bool:
    """Whether its pods serve, and are replaced elsewhere when they go."""
    return workload is not None and workload.kind not in ("Job", "DaemonSet", "Node")


def is_deployment(workload: WorkloadId | None) -> bool:
    return workload is not None and (workload.api_version, workload.kind) == ("apps/v1", "Deployment")


def is_stateful_set(workload: WorkloadId | None) -> bool:
    return workload is not None and (workload.api_version, workload.kind) == ("apps/v1", "StatefulSet")


def needs_surge(pod: Pod, pdbs: Sequence[PodDisruptionBudget], other_ready_pods: int, *, none_to_spare: bool) -> bool:
    """`pdbs` are the pod's own; `other_ready_pods` counts the siblings that stay, on nodes not cordoned by others.

    `none_to_spare` is whether its PDB demands every pod. In a settled cluster, `never_allows` tells.
    """
    if not (pod.healthy and is_deployment(workload_of(pod))) or len(pdbs) > 1:
        return False
    return none_to_spare or other_ready_pods == 0


def surge_obstacle(
    pod: Pod,
    deployment: Workload,
    pdbs: Iterable[PodDisruptionBudget],
    services: Iterable[Service],
    claims: Iterable[VolumeClaim],
) -> str:
    """Why a pod must not run beside its replacement, or "". The other arguments are those that concern the pod."""
    if deployment.spec.strategy.type == "Recreate":
        return "its Deployment's strategy is Recreate"
    if deployment.spec.replicas == 1 and deployment.spec.strategy.rolling_update.max_surge in (0, "0%"):
        return "its Deployment has one replica and maxSurge: 0, so it never runs two pods"
    for volume in pod.spec.volumes:
        if volume.takes_one_writer:
            return f"its volume {volume.name} takes a single writer"
    for claim in claims:
        modes = set(claim.spec.access_modes)
        ephemeral = claim.controller is not None and claim.controller.kind == "Pod"  # the replacement gets its own
        if not (ephemeral or "ReadWriteMany" in modes or modes == {"ReadOnlyMany"}):
            return f"its volume {claim.name} takes a single writer"
    for pdb in pdbs:
        if pdb.spec.selector and pdb.spec.selector.mentions(TEMPLATE_HASH):
            return f"PDB {pdb.key} selects on {TEMPLATE_HASH}"
    for service in services:
        if TEMPLATE_HASH in service.spec.selector:
            return f"service {service.key} selects on {TEMPLATE_HASH}"
    return ""


def services_of(pod: Pod, services: Iterable[Service]) -> list[Service]:
    return [
        service
        for service in services
        if service.namespace == pod.namespace
        and service.spec.selector
        and service.spec.selector.items() <= pod.labels.items()
    ]
