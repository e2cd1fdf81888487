"""The report of past Maintenances, from their records. Pure."""

from collections.abc import Sequence
from datetime import datetime

from vacate.api.history import HistoryRecord
from vacate.report.figures import Gap, NodeReport, Phase, PhaseName
from vacate.report.file import Report
from vacate.tenants.work import added_up


def history_report(records: Sequence[HistoryRecord], server: str, now: datetime) -> Report:
    """One entry for each Maintenance, so a node may have several."""
    records = sorted(records, key=lambda record: record.started_at or record.finished_at)
    start = (records[0].started_at or records[0].finished_at) if records else now
    end = max((record.finished_at for record in records), default=now)
    unseen = Gap(start=start, end=end, code="History", message="the controller keeps no record of Ready pods")
    return Report(
        command="history",
        outcome="failed" if any(record.outcome == "Failed" for record in records) else "completed",
        started_at=start,
        finished_at=end,
        server=server,
        nodes=tuple(map(_node, records)),
        not_watched=(unseen,) if records else (),
        lost_work=tuple(added_up(item for record in records for item in record.lost_work)),
    )


def _node(record: HistoryRecord) -> NodeReport:
    phases, at, end = [], record.started_at, record.finished_at
    for step in record.steps:
        if at and step.started_at:
            # A record does not say when the drain ended, only when each step's last try began.
            phases.append(Phase(name="held", start=at, end=max(at, step.started_at)))
            at = max(at, step.started_at, step.finished_at or end)
            name: PhaseName = "failed" if step.state == "Failed" else "running"
            phases.append(Phase(name=name, start=phases[-1].end, end=at, detail=step.action))
    if at:
        failed_here = record.outcome == "Failed" and all(phase.name != "failed" for phase in phases)
        phases.append(Phase(name="failed" if failed_here else "held", start=at, end=max(at, end)))
    asked = record.name + (f" by {record.requestor}" if record.requestor else "")
    return NodeReport(
        name=record.node,
        outcome=record.outcome.lower(),
        returned_at=end if record.outcome in ("Succeeded", "Released") else None,
        pods_moved=record.pods_evicted if record.started_at else 0,
        message=record.failure,
        lost_work=record.lost_work,
        reason=f"{asked}: {record.reason}" if record.reason else asked,
        phases=tuple(phase for phase in phases if phase.name != "held" or phase.end > phase.start or len(phases) == 1),
    )
