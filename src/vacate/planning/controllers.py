"""What a pod's controller does once the pod has gone: which pod it creates, and what it waits for first."""

from collections.abc import Sequence

from msgspec.structs import replace

from vacate.api.keys import SURGED
from vacate.drain.workloads import WorkloadId
from vacate.kube.objects import Container, Pod, PodMeta, PodSpec, Resources, Workload
from vacate.planning.resources import requests

REVISION = "controller-revision-hash"
_JOB_ENDS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")


def is_recreated(pod: Pod) -> bool:
    """A surged pod has its replacement already, and the owner of a static pod is its Node."""
    owner = pod.controller
    return owner is not None and owner.kind not in ("DaemonSet", "Node") and SURGED not in pod.labels


def replaces_at_once(workload: WorkloadId | None) -> bool:
    """Whether it creates the replacement while the old pod is still stopping."""
    return workload is not None and workload.kind in ("Deployment", "ReplicaSet", "ReplicationController")


def next_pod(pod: Pod, controller: Workload, siblings: Sequence[Pod]) -> tuple[Pod, bool]:
    """The replacement, under the old pod's identity, and whether its template has yet to produce a Ready pod."""
    match pod.controller.kind if pod.controller else "":
        case "StatefulSet" if _takes_update(pod, controller):
            revision = controller.status.update_revision
            if tried := next((item for item in siblings if item.ready and item.labels.get(REVISION) == revision), None):
                # Unlike the template, it has what admission adds, such as sidecars.
                spec = replace(tried.spec, node_name=pod.spec.node_name, volumes=pod.spec.volumes)
                return Pod(pod.metadata, spec, pod.status), False
            return _from_template(pod, controller), True
        case "ReplicaSet" | "ReplicationController" if _asks_more(new := _from_template(pod, controller), pod):
            return new, True
        case "StatefulSet" | "Job" if pod.metadata.generation > 1 and not is_partitioned(pod, controller):
            if _asks_more(new := _from_template(pod, controller), pod):  # the pod was shrunk in place
                return new, False
    return pod, False


def _takes_update(pod: Pod, stateful_set: Workload) -> bool:
    revision = stateful_set.status.update_revision
    return bool(revision) and pod.labels.get(REVISION, revision) != revision and not is_partitioned(pod, stateful_set)


def is_partitioned(pod: Pod, stateful_set: Workload) -> bool:
    """Whether a partition keeps it at its revision when it is recreated."""
    spec = stateful_set.spec
    return _ordinal(pod) < spec.ordinals.start + spec.update_strategy.rolling_update.partition


def _from_template(pod: Pod, controller: Workload) -> Pod:
    spec = replace(
        _template(controller),
        node_name=pod.spec.node_name,
        priority=pod.spec.priority,
        preemption_policy=pod.spec.preemption_policy,
        volumes=pod.spec.volumes,
    )
    return Pod(pod.metadata, spec, pod.status)


def _template(controller: Workload) -> PodSpec:
    template = controller.spec.template.spec
    return replace(
        template,
        containers=tuple(map(_defaulted, template.containers)),
        init_containers=tuple(map(_defaulted, template.init_containers)),
    )


def _defaulted(container: Container) -> Container:
    """The server copies limits to missing requests in a pod, but not in a template."""
    given = container.resources or Resources()
    return replace(container, resources=Resources(given.limits | given.requests, given.limits))


def _asks_more(new: Pod, old: Pod) -> bool:
    """A ReplicaSet has no revisions, and admission adds to its pods. So only a stricter template shows a change."""
    had, affinity = dict(requests(old.spec.scheduling)), new.spec.affinity.node_affinity
    return (
        any(amount > had.get(name, 0) for name, amount in requests(new.spec.scheduling))
        or not (new.spec.node_selector or {}).items() <= (old.spec.node_selector or {}).items()
        or (affinity.required is not None and affinity != old.spec.affinity.node_affinity)
    )


def predecessors(pod: Pod, controller: Workload, siblings: Sequence[Pod]) -> list[Pod]:
    """The pods that must be Ready before an OrderedReady StatefulSet recreates this one."""
    if controller.spec.pod_management_policy != "OrderedReady":
        return []
    ordinal = _ordinal(pod)
    return [item for item in siblings if _ordinal(item) < ordinal and (item.terminating or not item.finished)]


def _ordinal(pod: Pod) -> int:
    suffix = pod.name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else 0


def pods_wanted(controller: Workload) -> int:
    """How many pods it is trying to run. 0 for a DaemonSet, whose spec does not say."""
    spec, status = controller.spec, controller.status
    ended = any(item.status == "True" and item.type in _JOB_ENDS for item in status.conditions)
    if controller.terminating or spec.suspend or ended:
        return 0
    if spec.replicas is not None:
        return spec.replicas
    if spec.completions is None:  # a work queue, which starts no pod once one has succeeded
        return 0 if status.succeeded else spec.parallelism
    return min(spec.parallelism, spec.completions - status.succeeded)


def missing_pod(workload: WorkloadId, controller: Workload, pods: Sequence[Pod]) -> Pod:
    """One like those that it has yet to create. Unlike the template, a pod has what admission adds."""
    return pods[0] if pods else Pod(PodMeta(workload.name, workload.namespace), _template(controller))
