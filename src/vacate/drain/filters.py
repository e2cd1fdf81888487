"""Decides what happens to each pod. Everything that drains or plans asks here, so that they cannot disagree. Pure."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import Literal

import msgspec

from vacate.api.keys import STEP_POD
from vacate.drain.config import DrainConfig
from vacate.drain.workloads import lineage
from vacate.kube.objects import CORDON_TAINT, Pod
from vacate.kube.selectors import parse_selector
from vacate.text import name_some

SYSTEM_CRITICAL = 2_000_000_000  # the lowest priority of Kubernetes' built-in classes


class Verdict(msgspec.Struct, frozen=True):
    action: Literal["evict", "delete", "wait", "skip", "block"]  # wait: let it finish
    code: str = ""
    reason: str = ""

    @property
    def removes(self) -> bool:
        return self.action in ("evict", "delete")


class Facts(msgspec.Struct, frozen=True):
    now: datetime
    daemon_sets: Mapping[str, bool] = {}  # by `daemon_set_of`: whether it exists. One that is not listed does.
    returned: Collection[str] = ()  # by `lineage`: the workloads that came back to the node after an eviction


# By code: what kubectl calls such pods (scripts match its words), the option that lifts the refusal, and its effect.
REFUSALS = {
    "DaemonSetPod": ("DaemonSet-managed Pods", "ignore_daemonsets", "ignore"),
    "OrphanedPod": ("Pods whose DaemonSet is gone", "force", "override"),
    "LocalStorage": ("Pods with local storage", "delete_emptydir_data", "override"),
    "UnmanagedPod": ("Pods that declare no controller", "force", "override"),
}
FINISHED = Verdict("skip", "Finished", "has finished")


def classify(pod: Pod, facts: Facts, config: DrainConfig) -> Verdict:
    """The first filter that has a verdict decides. A pod that passes them all is removed."""
    for check in _FILTERS:
        if verdict := check(pod, facts, config):
            return verdict
    remove: Literal["evict", "delete"] = "delete" if config.disable_eviction else "evict"
    loss = None if pod.finished else _unmanaged(pod) or _orphaned(pod) or _local_storage(pod)
    return Verdict(remove, loss.code, loss.reason) if loss else Verdict(remove)


def _kept(pod: Pod, _: Facts, config: DrainConfig) -> Verdict | None:
    """The rules that only a Maintenance has."""
    if config.step_namespace and pod.namespace == config.step_namespace and STEP_POD in pod.labels:
        return Verdict("skip", "Kept", "runs a step")
    if (config.resources or config.resource_claims) and not _holds_resources(pod, config):
        return Verdict("skip", "Kept", "holds none of the resources named")
    for rule in config.skip_annotated:
        key, equals, value = rule.partition("=")
        if pod.is_annotated(key, value if equals else None):
            return Verdict("skip", "Kept", f"is annotated {rule}")
    if config.skip_kinds and not (pod.finished or daemon_set_of(pod)):
        stateful = pod.controller is not None and pod.controller.kind == "StatefulSet"
        kinds = {"Unmanaged": _unmanaged(pod), "EmptyDir": _local_storage(pod), "StatefulSet": stateful}
        if kind := next((kind for kind in config.skip_kinds if kinds[kind]), None):
            return Verdict("skip", "Kept", f"skipKinds has {kind}")
    return None


def _selected(pod: Pod, _: Facts, config: DrainConfig) -> Verdict | None:
    if config.pod_selector and not _matches([config.pod_selector], pod):
        return Verdict("skip", "NotSelected", f"does not match {config.spell('pod_selector')}")
    if config.skip and _matches(config.skip, pod):
        return Verdict("skip", "Skipped", f"matches {config.spell('skip')}")
    return None


def overdue(pod: Pod, facts: Facts, config: DrainConfig) -> Verdict | None:
    if (moment := given_up_at(pod, config)) and facts.now >= moment:
        option = config.spell("skip_wait_for_delete_timeout")
        return Verdict("skip", "DeletionOverdue", f"its deletion is overdue ({option})")
    return None


def _daemon_set(pod: Pod, facts: Facts, config: DrainConfig) -> Verdict | None:
    if not (daemon_set := daemon_set_of(pod)):
        return None
    if facts.daemon_sets.get(daemon_set, True):
        return Verdict("skip" if config.ignore_daemonsets else "block", "DaemonSetPod", "managed by a DaemonSet")
    return None if config.force else _orphaned(pod)


def _mirror(pod: Pod, *_: object) -> Verdict | None:
    if is_mirror_pod(pod):
        return Verdict("skip", "MirrorPod", "a static pod, which its kubelet owns")
    return None


def _left_to_finish(pod: Pod, _: Facts, config: DrainConfig) -> Verdict | None:
    if (config.wait_for and _matches(config.wait_for, pod)) or (config.wait_for_jobs and is_job_pod(pod)):
        return FINISHED if pod.finished else Verdict("wait", "Finishing", "left to finish")
    return None


def _came_back(pod: Pod, facts: Facts, config: DrainConfig) -> Verdict | None:
    if facts.returned and lineage(pod) in facts.returned and not pod.terminating and stays_if_it_returns(pod, config):
        return Verdict("skip", "CameBack", f"it came back after its eviction, because {bypasses_cordon(pod)}")
    return None


def _would_be_lost(pod: Pod, _: Facts, config: DrainConfig) -> Verdict | None:
    if pod.finished:
        return None
    return (None if config.delete_emptydir_data else _local_storage(pod)) or (None if config.force else _unmanaged(pod))


# kubectl's filters are in kubectl's order.
_FILTERS: tuple[Callable[[Pod, Facts, DrainConfig], Verdict | None], ...] = (
    _kept,
    _selected,
    overdue,
    _daemon_set,
    _mirror,
    _left_to_finish,
    _came_back,
    _would_be_lost,
)


def _unmanaged(pod: Pod) -> Verdict | None:
    return None if pod.controller else Verdict("block", "UnmanagedPod", "nothing would recreate it")


def _orphaned(pod: Pod) -> Verdict | None:
    """For a pod that is known not to have a living DaemonSet."""
    reason = "its DaemonSet is gone, so nothing will recreate it"
    return Verdict("block", "OrphanedPod", reason) if daemon_set_of(pod) else None


def _local_storage(pod: Pod) -> Verdict | None:
    if any(volume.empty_dir for volume in pod.spec.volumes):
        return Verdict("block", "LocalStorage", "its emptyDir data would be lost")
    return None


def _holds_resources(pod: Pod, config: DrainConfig) -> bool:
    containers = (*pod.spec.containers, *pod.spec.init_containers)
    requested = [name for item in containers if item.resources for name in item.resources.requests]
    claims = [
        name
        for claim in (*pod.spec.resource_claims, *pod.status.resource_claim_statuses)
        for name in (claim.resource_claim_name, claim.resource_claim_template_name)
        if name
    ]
    wanted = ((requested, config.resources), (claims, config.resource_claims))
    return any(fnmatchcase(name, pattern) for names, patterns in wanted for name in names for pattern in patterns)


def _matches(selectors: Iterable[str], pod: Pod) -> bool:
    return any(parse_selector(text).matches(pod.labels) for text in selectors)


def daemon_set_of(pod: Pod) -> str | None:
    """The `namespace/name` of the DaemonSet that controls this unfinished pod."""
    owner = pod.controller
    if owner and not pod.finished and (owner.api_version, owner.kind) == ("apps/v1", "DaemonSet"):
        return f"{pod.namespace}/{owner.name}"
    return None


def is_mirror_pod(pod: Pod) -> bool:
    return "kubernetes.io/config.mirror" in pod.annotations


def is_job_pod(pod: Pod) -> bool:
    owner = pod.controller
    return owner is not None and (owner.api_version, owner.kind) == ("batch/v1", "Job")


def given_up_at(pod: Pod, config: DrainConfig) -> datetime | None:
    """When `skip_wait_for_delete_timeout` stops waiting for it: once over N whole seconds have passed."""
    due, seconds = pod.metadata.deletion_timestamp, config.skip_wait_for_delete_timeout
    return due + timedelta(seconds=min(seconds, 2**31) + 1) if due and seconds > 0 else None


def bypasses_cordon(pod: Pod) -> str:
    """Why a pod like this one can land on a cordoned node, or ""."""
    if pod.tolerates(CORDON_TAINT):
        return "it tolerates the cordon"
    return "it names this node in its spec" if pod.metadata.created_bound else ""


def stays_if_it_returns(pod: Pod, config: DrainConfig) -> bool:
    """A workload that returns to a cordoned node behaves as a DaemonSet does, and is ignored with them."""
    return config.ignore_daemonsets and pod.controller is not None and bool(bypasses_cordon(pod))


def pods_to_remove(pods: Iterable[Pod], config: DrainConfig, now: datetime) -> list[Pod]:
    facts = Facts(now)
    return [pod for pod in pods if classify(pod, facts, config).removes]


def running_jobs(pods: Iterable[Pod], config: DrainConfig, now: datetime) -> list[Pod]:
    """The running pods of Jobs, apart from those that a Maintenance's rules keep."""
    facts = Facts(now)
    return [pod for pod in pods if is_job_pod(pod) and pod.status.phase == "Running" and not _kept(pod, facts, config)]


def tier(pod: Pod, config: DrainConfig) -> tuple[int, bool]:
    """Pods leave in ascending order of this, each tier once the one before has gone."""
    chosen = [n for n, text in enumerate(config.last, 1) if parse_selector(text).matches(pod.labels)]
    return max(chosen, default=0), config.order == "priority" and pod.spec.priority >= SYSTEM_CRITICAL


def refusal(verdicts: Iterable[tuple[Pod, Verdict]], config: DrainConfig) -> str:
    """The blocked pods, grouped by cause, with the option that lifts each."""
    groups = _grouped((pod, verdict) for pod, verdict in verdicts if verdict.action == "block")
    return "; ".join(
        f"cannot delete {what} (use {config.spell(key)} to {effect}): {groups[code]}"
        for code, (what, key, effect) in REFUSALS.items()
        if code in groups
    )


def warning(verdicts: Iterable[tuple[Pod, Verdict]]) -> str:
    groups = _grouped(verdicts)
    return "; ".join(
        f"{'ignoring' if code == 'DaemonSetPod' else 'deleting'} {REFUSALS[code][0]}: {groups[code]}"
        for code in ("UnmanagedPod", "OrphanedPod", "LocalStorage", "DaemonSetPod")
        if code in groups
    )


def _grouped(verdicts: Iterable[tuple[Pod, Verdict]]) -> dict[str, str]:
    groups = defaultdict(list)
    for pod, verdict in verdicts:
        groups[verdict.code].append(pod.key)
    return {code: name_some(keys, 250) for code, keys in groups.items()}
