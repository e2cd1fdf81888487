"""What an eviction costs: the pods that lose their work, their gangs, and the Jobs that it fails. Pure."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from msgspec.structs import replace

from vacate.api.maintenance import LostWork
from vacate.kube.objects import FailureRule, Pod, Workload
from vacate.kube.quantities import thousandths
from vacate.text import name_some, printable

_LEADER_WORKER_SET = "leaderworkerset.sigs.k8s.io/name"
_GANG_LABELS = (
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "volcano.sh/job-name",
    "ray.io/worker-group-replica-name",
    "scheduling.x-k8s.io/pod-group",
    "kueue.x-k8s.io/pod-group-name",
)
_GANG_ANNOTATIONS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name", _GANG_LABELS[-1])
_ANY_GANG_LABEL, _ANY_GANG_ANNOTATION = frozenset((_LEADER_WORKER_SET, *_GANG_LABELS)), frozenset(_GANG_ANNOTATIONS)
_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_KILLED = (137, 143)  # the exit codes after SIGKILL and SIGTERM
_MOST_LISTED = 20
OTHERS = "others"  # the entry that sums up those beyond that


def gang_of(pod: Pod) -> str:
    """As `gang/NAMESPACE/NAME`, or "". A gang's pods make no progress without each other."""
    labels, annotations = pod.metadata.labels, pod.metadata.annotations
    if _ANY_GANG_LABEL.isdisjoint(labels) and _ANY_GANG_ANNOTATION.isdisjoint(annotations):
        name = pod.spec.pod_group
    elif name := labels.get(_LEADER_WORKER_SET, ""):
        name += f"-{labels.get('leaderworkerset.sigs.k8s.io/group-index', '')}"
    else:
        name = next(filter(None, (*map(labels.get, _GANG_LABELS), *map(annotations.get, _GANG_ANNOTATIONS))), "")
    return name and f"gang/{pod.namespace}/{name[:128]}"


def is_gang(lost: LostWork) -> bool:
    return lost.object.startswith("gang/")


def running_since(pod: Pod) -> datetime | None:
    """None for a pod that has no work to lose."""
    if pod.status.phase != "Running" or pod.terminating:
        return None
    return pod.status.start_time or pod.metadata.creation_timestamp


def devices_of(pod: Pod) -> int:
    """Its extended resources, and one for each ResourceClaim."""
    requests = (item for part in pod.spec.containers if part.resources for item in part.resources.requests.items())
    extended = (text for name, text in requests if "/" in name and "kubernetes.io/" not in name and "mem" not in name)
    return sum(map(thousandths, extended)) // 1000 + len(pod.spec.resource_claims)


def failures_allowed(job: Workload, pod: Pod) -> int | None:
    """How many more evictions of such a pod the Job survives. None for another kind, or if there is no limit."""
    spec = job.spec
    rules = spec.pod_failure_policy.rules if spec.pod_failure_policy else ()
    action = next((rule.action for rule in rules if _matches_eviction(rule)), "Count")
    if action != "Count":
        return None if action == "Ignore" else 0
    count = pod.annotations.get(_INDEX_FAILURES, "")[:9]
    if (
        spec.backoff_limit_per_index is not None
        and int(count if count.isdecimal() else 0) >= spec.backoff_limit_per_index
    ):
        return 0
    return None if spec.backoff_limit is None else max(0, spec.backoff_limit - job.status.failed)


def _matches_eviction(rule: FailureRule) -> bool:
    """The exit code is not known beforehand, so a rule excuses an eviction only if it matches both likely ones."""
    if codes := rule.on_exit_codes:
        matches = ((code in codes.values) == (codes.operator == "In") for code in _KILLED)
        return all(matches) if rule.action == "Ignore" else any(matches)
    return any((item.type, item.status) == ("DisruptionTarget", "True") for item in rule.on_pod_conditions or ())


class Risk(NamedTuple):
    """What an eviction would do to a pod's owner, and the pods that would lose their work."""

    owner: str
    outcome: Literal["Failed", "Restarted", "Evicted"]
    pods: Collection[Pod]

    def lost(self, now: datetime, counted: set[str]) -> LostWork | None:
        """`counted` has the UIDs of the pods whose loss is known already, and gets these."""
        pods = [pod for pod in self.pods if pod.uid not in counted]
        counted.update(pod.uid for pod in pods)
        times = [(max(0, (now - since).total_seconds()), pod) for pod in pods if (since := running_since(pod))]
        if not (times or (pods and self.outcome == "Failed")):
            return None
        newest = max(filter(None, (pod.metadata.creation_timestamp for pod in pods)), default=None)
        return LostWork(
            object=self.owner,
            outcome=self.outcome,
            pods=len(times),
            pod_seconds=round(sum(seconds for seconds, _ in times)),
            device_seconds=round(sum(seconds * devices_of(pod) for seconds, pod in times)),
            # Creation times are whole seconds, and a replacement of this same second must read as newer.
            newest=newest and min(newest, now.replace(microsecond=0) - timedelta(seconds=1)),
        )


def describe_losses(losses: Iterable[LostWork]) -> str:
    """Such as `2.5 pod-hours and 20 device-hours; failed: job/ml/train`, or "" for none."""
    if not (listed := added_up(losses)):
        return ""
    text = _amount(sum(item.pod_seconds for item in listed), "pod")
    if device_seconds := sum(item.device_seconds for item in listed):
        text += f" and {_amount(device_seconds, 'device')}"
    for outcome in ("Failed", "Restarted", "Evicted"):
        if names := [item.object for item in listed if item.outcome == outcome]:
            text += f"; {outcome.lower()}: {name_some(names)}"
    return printable(text)


def _amount(seconds: int, of: str) -> str:
    return f"{seconds} {of}-seconds" if seconds < 360 else f"{seconds / 3600:,.1f} {of}-hours"


def added_up(losses: Iterable[LostWork]) -> list[LostWork]:
    """One entry for each owner, the worst first."""
    by_object: dict[str, LostWork] = {}
    for item in losses:
        by_object[item.object] = _sum(by_object[item.object], item) if item.object in by_object else item
    return sorted(
        by_object.values(),
        key=lambda item: (item.object == OTHERS, item.outcome != "Failed", -item.pod_seconds, item.object),
    )


def to_store(losses: Iterable[LostWork]) -> tuple[LostWork, ...]:
    """In bounded space, with the sums unchanged."""
    listed = added_up(losses)
    rest = (replace(item, object=OTHERS, outcome="Evicted") for item in listed[_MOST_LISTED:])
    return tuple(added_up([*listed[:_MOST_LISTED], *rest]))


def _sum(first: LostWork, second: LostWork) -> LostWork:
    return replace(
        first,
        outcome="Failed" if second.outcome == "Failed" else first.outcome,
        pods=first.pods + second.pods,
        pod_seconds=first.pod_seconds + second.pod_seconds,
        device_seconds=first.device_seconds + second.device_seconds,
        newest=max(filter(None, (first.newest, second.newest)), default=None),
    )
