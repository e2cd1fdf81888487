"""Counts each workload's Ready pods as they change, and works out what it lost."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise

from vacate.clock import utcnow
from vacate.drain.workloads import is_replaced, workload_of
from vacate.health.preemptions import Preemptions
from vacate.kube.informer import Informer
from vacate.kube.objects import Pod, node_of
from vacate.report.figures import Outage, Sample, WorkloadReport


def object_of(pod: Pod) -> str:
    """An index: what the pod serves as, or "" if it belongs to its node or runs to completion."""
    workload = workload_of(pod)
    if workload is None:
        return f"pod/{pod.key}" if pod.spec.restart_policy == "Always" else ""
    return f"{workload.kind.lower()}/{workload.namespace}/{workload.name}" if is_replaced(pod) else ""


@dataclass
class _Series:
    samples: list[Sample] = field(default_factory=list)
    last_ready_on: dict[datetime, str] = field(default_factory=dict)  # by the start of an outage
    pods_before: int = 0  # stands in for `replicas` where that cannot be read
    affected: bool = False
    short_of: int = 0  # its Ready pods before this run took one, until it has as many again


class ReadyCounts:
    """Follows every workload, as any may come to lose a pod on one of `nodes`. Only those that do are reported."""

    def __init__(self, pods: Informer[Pod], nodes: Container[str], on_outage: Callable[[str, str], None]) -> None:
        """`on_outage` gets a workload that has lost its last Ready pod through this run, and that pod's node."""
        self._pods, self._nodes, self._on_outage = pods, nodes, on_outage
        self._replicas: dict[str, int] = {}
        self._series: dict[str, _Series] = {}
        self._begun_at: datetime | None = None
        self._preemptions = Preemptions(pods)

    def begin(self) -> None:
        for name in {object_of(pod) for pod in self._pods.values()} - {""}:
            self._count(name)
        self._begun_at = utcnow().replace(microsecond=0)

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        self._preemptions.on_pod(old, new)
        if old and (name := object_of(old)):
            leaves = not old.terminating and (new is None or new.terminating)
            lost = leaves or (old.healthy and not (new and new.healthy))
            if lost and not old.finished and node_of(old) in self._nodes:
                series = self._series.setdefault(name, _Series())
                series.affected = True
                series.short_of = max(series.short_of, series.samples[-1].ready if series.samples else 0)
            self._count(name, node_of(old))
        if new and (name := object_of(new)) and not (old and object_of(old) == name):
            self._count(name)

    def set_replicas(self, name: str, replicas: int) -> None:
        if replicas != self._replicas.get(name):
            self._replicas[name] = replicas
            if name in self._series:
                self._count(name)

    def _live(self, name: str) -> list[Pod]:
        return [pod for pod in self._pods.by(object_of, name) if not (pod.terminating or pod.finished)]

    def _count(self, name: str, node: str = "") -> None:
        # From the informer, not change by change: a new list comes as deletions first, which would read as an outage.
        live, series = self._live(name), self._series.setdefault(name, _Series())
        if not series.affected:
            series.pods_before = len(live)
        ready, wanted = sum(pod.ready for pod in live), self._replicas.get(name, series.pods_before)
        last = series.samples[-1] if series.samples else None
        if last is None and self._begun_at and not (ready or series.affected):
            return  # a new workload is not down while its first pod starts
        if last is None or (last.ready, last.wanted) != (ready, wanted):
            series.samples.append(Sample(time=(now := utcnow()), ready=ready, wanted=wanted))
            if last and last.ready and not ready:
                series.last_ready_on[now] = node
                if wanted and (series.short_of or name in self._victims()):
                    self._on_outage(name, node)
        if ready >= min(series.short_of, wanted):
            series.short_of = 0

    def _note_victims(self) -> None:
        for name in self._victims():
            self._series[name].affected = True

    def _victims(self) -> set[str]:
        """The workloads whose pod a replacement has preempted. They are affected too."""

        def is_replacement(pod: Pod) -> bool:
            series, created = self._series.get(object_of(pod)), pod.metadata.creation_timestamp
            return bool(series and series.affected and created and self._begun_at and created >= self._begun_at)

        return {object_of(victim.pod) for victim in self._preemptions.victims_of(is_replacement)}

    def starting(self, *, unschedulable_too: bool) -> list[str]:
        """The affected workloads that have yet to regain a pod, and may do so without anyone's help."""

        def may_start(pod: Pod) -> bool:
            if pod.unschedulable:
                return unschedulable_too
            return not (pod.ready or pod.cannot_start)

        self._note_victims()
        names = []
        for name, series in self._series.items():
            if series.affected and not name.startswith("pod/"):
                target, live = min(series.samples[0].ready, series.samples[-1].wanted), self._live(name)
                if series.samples[-1].ready < target and (len(live) < target or any(map(may_start, live))):
                    names.append(name)
        return names

    def reports(self, end: datetime, also: Container[str] = ()) -> tuple[WorkloadReport, ...]:
        self._note_victims()
        reports = (
            measure(name, series.samples, end, series.last_ready_on, self._live(name))
            for name, series in self._series.items()
            if series.affected or (name in also and series.samples)
        )
        return tuple(sorted(reports, key=worst_first))


def measure(
    name: str, samples: Sequence[Sample], end: datetime, last_ready_on: dict[datetime, str], pods: Iterable[Pod] = ()
) -> WorkloadReport:
    """A workload that is scaled to zero, or deleted, is not down."""
    down = degraded = 0.0
    outages: list[Outage] = []
    began: datetime | None = None
    for sample, following in pairwise([*samples, None]):
        assert sample
        seconds = max(0.0, ((following.time if following else end) - sample.time).total_seconds())
        degraded += seconds if sample.ready < sample.wanted else 0
        if _is_down(sample):
            down, began = down + seconds, began or sample.time
            if not (following and _is_down(following)):
                ended = following.time if following else None
                outages.append(Outage(start=began, end=ended, node=last_ready_on.get(began, "")))
                began = None
    pending = [pod for pod in pods if pod.status.phase == "Pending"]
    return WorkloadReport(
        object=name,
        wanted=samples[-1].wanted,
        lowest_ready=min((sample.ready for sample in samples if sample.wanted), default=0),
        seconds_down=round(down, 3),
        pending=len(pending),
        seconds_degraded=round(degraded, 3),
        ready_before=samples[0].ready,
        ready_after=samples[-1].ready,
        pending_reason=max((pod.unschedulable or pod.nominated or pod.status.waiting for pod in pending), default=""),
        outages=tuple(outages),
        samples=tuple(samples),
    )


def _is_down(sample: Sample) -> bool:
    return sample.ready == 0 < sample.wanted


def worst_first(item: WorkloadReport) -> tuple[object, ...]:
    share = item.lowest_ready / max(1, item.wanted)
    return not any(outage.node for outage in item.outages), -item.seconds_down, -item.pending, share, item.object
