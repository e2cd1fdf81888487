"""A report in a few sentences, for the terminal and for the page. Pure."""

from collections import Counter

from vacate.durations import format_duration, timestamp
from vacate.report.figures import Figures, Gap, WorkloadReport
from vacate.text import counted, name_some


def lasted(seconds: float) -> str:
    """Never `0s` for something that happened."""
    return format_duration(max(round(seconds, 1), 0.1) if 0 < seconds < 10 else round(seconds))


def took(report: Figures) -> str:
    return lasted(max(0, (report.finished_at - report.started_at).total_seconds()))


def pods_moved(report: Figures) -> str:
    """`12`, or `12+` if some nodes' counts are unknown."""
    counts = [node.pods_moved for node in report.nodes]
    return f"{sum(filter(None, counts))}{'+' if None in counts else ''}"


def node_outcomes(report: Figures) -> str:
    counts = Counter(node.outcome for node in report.nodes)
    return ", ".join(f"{count} {spell_outcome(outcome)}" for outcome, count in counts.most_common())


def spell_outcome(outcome: str) -> str:
    return "not started" if outcome == "notStarted" else outcome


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
    lines = [f"Took {took(report)} and moved {moved} {'pod' if moved == '1' else 'pods'}."]
    down = [item for item in report.workloads if went_down(item)]
    if down:
        lines.append(f"{counted(len(down), 'workload')} had no Ready pod for a time:")
        lines += [f"  {item.object} {describe_outages(item)}" for item in down]
    else:
        lines.append("No workload was seen to go down." if report.not_watched else "No workload went down.")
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
    lines += [f"Not watched from {describe_gap(gap)}." for gap in report.not_watched[:3]]
    if report.not_watched[3:]:
        lines.append(f"Not watched in {counted(len(report.not_watched) - 3, 'more span')}.")
    return lines
