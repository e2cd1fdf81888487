"""A report in a few sentences, for the terminal and for the page. Pure."""

from collections import Counter

from vacate.durations import format_duration, timestamp
from vacate.report.figures import Figures, Gap, NodeReport, RollForecast, WorkloadReport
from vacate.tenants.work import describe_losses
from vacate.text import counted, name_some

_OUTCOMES = {"notStarted": "not started", "upToDate": "up to date", "notNeeded": "needed nothing"}
_DELAYS = {"postponed": "was postponed", "heldByPerson": "was held by a person"}


def lasted(seconds: float) -> str:
    """Never `0s` for something that happened."""
    return format_duration(max(round(seconds, 1), 0.1) if 0 < seconds < 10 else round(seconds))


def took(report: Figures) -> str:
    """Without the time between runs."""
    between = sum((gap.end - gap.start).total_seconds() for gap in report.not_watched if gap.code == "BetweenRuns")
    return lasted(max(0, (report.finished_at - report.started_at).total_seconds() - between))


def roughly(seconds: float) -> str:
    """No more exact than an estimate can be."""
    step = 60 if seconds > 90 else 5
    return format_duration(step * round(seconds / step))


def pods_moved(report: Figures) -> str:
    """`12`, or `12+` if some nodes' counts are unknown."""
    counts = [node.pods_moved for node in report.nodes]
    return f"{sum(filter(None, counts))}{'+' if None in counts else ''}"


def node_outcomes(report: Figures) -> str:
    counts = Counter(node.outcome for node in report.nodes)
    return ", ".join(f"{count} {spell_outcome(outcome)}" for outcome, count in counts.most_common())


def spell_outcome(outcome: str) -> str:
    return _OUTCOMES.get(outcome, outcome)


def delays(report: Figures) -> list[tuple[str, str]]:
    """The nodes that pods or people held back, each with a sentence, the longest first."""
    found = []
    for node in report.nodes:
        for name, what in _DELAYS.items():
            if phases := [phase for phase in node.phases if phase.name == name]:
                seconds = sum(phase.seconds for phase in phases)
                found.append((-seconds, node.name, f"{what} for {lasted(seconds)}: {phases[-1].detail}"))
    return [(name, text) for _, name, text in sorted(found)]


def describe_notices(report: Figures) -> str:
    """In one sentence, as every node has one."""
    waits = [sum(phase.seconds for phase in node.phases if phase.name == "notice") for node in report.nodes]
    count = sum(map(bool, waits))
    return f"{counted(count, 'node')} waited up to {lasted(max(waits))} while pods had notice." if count else ""


def is_held_back(node: NodeReport) -> bool:
    """Pods or people kept it from being finished."""
    return node.outcome in ("notStarted", "unfinished") and any(phase.name in _DELAYS for phase in node.phases)


def describe_excluded(node: NodeReport) -> str:
    return f"is excluded; {node.message}" if node.message else "is excluded"


def describe_estimate(forecast: RollForecast) -> str:
    estimate = forecast.estimate
    text = f"about {roughly(estimate.seconds)}" + (" for the drains alone" if estimate.basis == "model" else "")
    if estimate.seconds_a_night is None or not forecast.waves:
        return text
    night = roughly(estimate.seconds_a_night)
    if not estimate.nights:
        return f"{text}; some nodes would not fit in a night of {night}"
    return f"{text}, which is {counted(estimate.nights, 'night')} of {night}"


def went_down(item: WorkloadReport) -> bool:
    """It lost its last Ready pod. One that never had any did not go down."""
    return any(outage.node for outage in item.outages)


def describe_outages(item: WorkloadReport) -> str:
    if not went_down(item):
        return "had no Ready pod at the start"
    nodes = name_some({outage.node for outage in item.outages} - {""}, 3)
    if item.outages[-1].end is None:
        return f"is still down, after {lasted(item.seconds_down)} (last Ready on {nodes})"
    times = f" in {len(item.outages)} outages" if item.outages[1:] else ""
    return f"was down for {lasted(item.seconds_down)}{times} (last Ready on {nodes})"


def describe_gap(gap: Gap) -> str:
    return f"{timestamp(gap.start)} to {timestamp(gap.end)}: {gap.message}"


def summary(report: Figures) -> list[str]:
    moved = pods_moved(report)
    runs = f" in {len(report.runs)} runs" if report.runs[1:] else ""
    lines = [f"Took {took(report)}{runs} and moved {moved} {'pod' if moved == '1' else 'pods'}."]
    down = [item for item in report.workloads if went_down(item)]
    if down:
        lines.append(f"{counted(len(down), 'workload')} had no Ready pod for a time:")
        lines += [f"  {item.object} {describe_outages(item)}" for item in down]
    else:
        lines.append("No workload was seen to go down." if report.not_watched else "No workload went down.")
    if report.lost_work:
        lines.append(f"Lost work: {describe_losses(report.lost_work)}.")
    others = [item for item in report.workloads if not went_down(item)]
    if reduced := [item for item in others if item.lowest_ready < min(item.ready_before, item.wanted)]:
        lines.append(f"{counted(len(reduced), 'workload')} ran with fewer Ready pods:")
        lines += [
            f"  {item.object} had as few as {item.lowest_ready} of {item.wanted}, for {lasted(item.seconds_degraded)}"
            for item in reduced[:3]
        ]
        lines += [f"  and {len(reduced) - 3} more"] if reduced[3:] else []
    if pending := [item for item in report.workloads if item.pending]:
        lines.append(f"{counted(sum(item.pending for item in pending), 'pod')} still Pending:")
        lines += [f"  {item.pending} of {item.object}: {item.pending_reason or 'starting'}" for item in pending]
    if unready := [
        item for item in others if not item.pending and item.ready_after < min(item.ready_before, item.wanted)
    ]:
        lines.append(f"Still short of Ready pods: {name_some(item.object for item in unready)}.")
    if held := delays(report):
        lines.append(f"{counted(len(dict(held)), 'node')} held back:")
        lines += [f"  {name} {text}" for name, text in held[:3]]
        lines += [f"  and {len(held) - 3} more"] if held[3:] else []
    lines += filter(None, [describe_notices(report)])
    if skipped := sum(node.outcome == "notNeeded" for node in report.nodes):
        lines.append(f"{counted(skipped, 'node')} needed nothing (--only-if).")
    if excluded := [node.name for node in report.nodes if node.outcome == "excluded"]:
        lines.append(f"Excluded: {name_some(excluded)}.")
    gaps = [gap for gap in report.not_watched if gap.code != "BetweenRuns"]
    lines += [f"Not watched from {describe_gap(gap)}." for gap in gaps[:3]]
    if gaps[3:]:
        lines.append(f"Not watched in {counted(len(gaps) - 3, 'more span')}.")
    if len(gaps) < len(report.not_watched):
        killed = sum(run.outcome == "killed" for run in report.runs)
        lines.append(f"Not watched between the runs{f', of which {killed} ended by a kill' if killed else ''}.")
    return lines
