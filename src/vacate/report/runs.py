"""Joins the report of a roll's earlier runs with that of its latest. Pure."""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from vacate.report.figures import Figures, Gap, WorkloadReport
from vacate.report.file import Report
from vacate.report.workloads import worst_first

_KILLED = "it was killed, or lost its machine; what it saw last may be missing"


def joined(earlier: Figures, latest: Report, *, has_watched: bool) -> Report:
    """`latest` has the nodes of both already, and the workloads and gaps of its own run."""
    runs, end, start = list(earlier.runs), earlier.watched_until, latest.runs[0].started_at
    if runs and runs[-1].outcome == "running":
        runs[-1] = replace(runs[-1], outcome="killed", message=_KILLED)
    has_worked = any(end < phase.start < start for node in latest.nodes for phase in node.work)
    between = Gap(start=end, end=max(end, start), code="BetweenRuns", message="between two runs")
    if earlier.outcome == "running":
        between = replace(between, message="after a run that was killed")
    elif has_worked:
        between = replace(between, code="EarlierRun", message="a run in this time did not write to this file")
    own = (gap for gap in latest.not_watched if gap.code != "EarlierRun")
    return replace(
        latest,
        started_at=earlier.started_at,
        runs=(*runs, *latest.runs),
        not_watched=(*earlier.not_watched, between, *own),
        workloads=tuple(sorted(_workloads(earlier, latest), key=worst_first)) if has_watched else earlier.workloads,
    )


def _workloads(earlier: Figures, latest: Figures) -> Iterator[WorkloadReport]:
    now = {item.object: item for item in latest.workloads}
    for item in earlier.workloads:
        yield _continued(item, now.pop(item.object, None), earlier.watched_until)
    yield from now.values()


def _continued(before: WorkloadReport, now: WorkloadReport | None, end: datetime) -> WorkloadReport:
    """An outage counts only as far as it was watched. Without `now`, the workload has no pods any more."""
    outages = tuple(replace(outage, end=outage.end or end) for outage in before.outages)
    if now is None:
        return replace(before, outages=outages, pending=0, pending_reason="")
    return replace(
        now,
        ready_before=before.ready_before,
        lowest_ready=min(before.lowest_ready, now.lowest_ready),
        seconds_down=round(before.seconds_down + now.seconds_down, 3),
        seconds_degraded=round(before.seconds_degraded + now.seconds_degraded, 3),
        outages=outages + now.outages,
        samples=before.samples + now.samples,
    )
