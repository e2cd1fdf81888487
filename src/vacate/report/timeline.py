"""Draws the nodes' phases above the workloads' Ready counts, on one time axis."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import accumulate

from vacate.report.figures import DELAYS, Figures, NodeReport, Phase, WorkloadReport
from vacate.report.markup import Markup, tag
from vacate.report.summary import is_held_back, lasted, spell_outcome, went_down
from vacate.text import counted

_WIDTH = 1000  # of a track, in its own units
_CUT, _LABEL_WIDTH = 24, 110  # the time between two runs, and a label of the axis
_THINNEST = 2.0  # so that a second in a day still shows
_MOST_LABELLED = 30  # with more nodes the rows shrink, so that the whole run stays on one screen
_DENSE_PIXELS, _LABEL_PIXELS = 450, 18
_MOST_HELD_BACK = 10  # nodes that keep their label
_MOST_CHARTED = 25  # workloads, beside those that went down
_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_PHASES = {
    "notice": "notice",
    "postponed": "postponed",
    "heldByPerson": "held by a person",
    "waiting": "cordoned",
    "draining": "draining",
    "drained": "drained",
    "held": "draining or held",
    "running": "running",
    "returning": "coming back",
    "failed": "failed",
}


class _Axis:
    """The time between two runs is cut short, or three nights would be three slivers. A short run is stretched."""

    def __init__(self, report: Figures) -> None:
        self.start, self.end = report.started_at, report.watched_until
        between = [time for gap in report.not_watched if gap.code == "BetweenRuns" for time in (gap.start, gap.end)]
        self._times = sorted([self.start, *between, self.end])
        self._runs = list(zip(self._times[::2], self._times[1::2], strict=True))
        lengths = [max((end - start).total_seconds(), 0.001) for start, end in self._runs]
        self.seconds, cut = sum(lengths), min(_CUT, 0.3 * _WIDTH / len(lengths))
        lengths = [max(length, max(lengths) / 3) for length in lengths]  # a run that failed at once still shows
        scale = (_WIDTH - cut * (len(lengths) - 1)) / sum(lengths)
        self._edges = [*accumulate((width for length in lengths for width in (length * scale, cut)), initial=0.0)][:-1]

    def x(self, time: datetime) -> float:
        index = min(max(1, bisect_right(self._times, time)), len(self._times) - 1)
        (start, end), (left, right) = self._times[index - 1 : index + 1], self._edges[index - 1 : index + 1]
        share = (time - start).total_seconds() / max((end - start).total_seconds(), 0.001)
        return round(left + (right - left) * min(1, max(0, share)), 2)

    def span(self, start: datetime, end: datetime | None) -> tuple[float, float]:
        """Its left edge and its width."""
        width = max(_THINNEST, round(self.x(end or self.end) - self.x(start), 2))
        return min(self.x(start), _WIDTH - width), width

    def clock(self, time: datetime) -> str:
        is_long = (self.end - self.start).total_seconds() > 43200
        return time.astimezone(UTC).strftime("%b %d %H:%M:%S" if is_long else "%H:%M:%S")

    def ticks(self) -> Iterator[tuple[float, str]]:
        """With several runs, the start of each comes first, and the round times have the room that is left."""
        step = next((step for step in _STEPS if self.seconds / step <= 7), math.ceil(self.seconds / 7 / 86400) * 86400)
        form = "%H:%M:%S" if step < 60 else "%H:%M" if step < 10800 else "%b %d %H:%M" if step < 86400 else "%b %d"
        dated = "%H:%M:%S" if (self.end - self.start).total_seconds() < 3600 else "%b %d %H:%M"
        times = [(start.astimezone(UTC), dated) for start, _ in self._runs] if self._runs[1:] else []
        for start, end in self._runs:
            moments = range(math.ceil(start.timestamp() / step) * step, int(end.timestamp()) + 1, step)
            times += [(datetime.fromtimestamp(moment, UTC), form) for moment in moments]
        taken: list[float] = []
        for time, written in times:
            if all(abs(self.x(time) - other) >= _LABEL_WIDTH for other in taken):
                taken.append(self.x(time))
                yield taken[-1], time.strftime(written)


def timeline(report: Figures) -> Markup:
    axis = _Axis(report)
    labels = (tag("span", label, style=f"left:{x / 10:.2f}%") for x, label in axis.ticks())
    parts = [tag("div.row.axis", tag("span", "Time (UTC)"), tag("div", labels), tag("span"))]
    behind = _behind(report, axis)
    used = {phase.name for node in report.nodes for phase in node.phases}
    phases = [(name, text) for name, text in _PHASES.items() if name in used]
    parts.append(_head("Nodes", phases + [("gap", "between runs, cut short")] * bool(report.runs[1:])))
    parts.append(_nodes(report.nodes, axis, behind))
    if report.workloads:
        keys = [("ready", "Ready"), ("short", "fewer than wanted"), ("down", "none Ready")]
        parts.append(_head("Ready pods", keys + [("gap", "not watched")] * bool(report.not_watched)))
        charted = report.workloads[: _MOST_CHARTED + sum(map(went_down, report.workloads))]
        parts.append(tag("div.rows", behind, (_workload(item, axis) for item in charted)))
        if left := len(report.workloads) - len(charted):
            parts.append(tag("p.soft", f"The table below has {counted(left, 'more workload')}. None went down."))
    return tag("section.card", parts)


def _head(title: str, keys: Iterable[tuple[str, str]]) -> Markup:
    return tag("div.head", tag("h2", title), (tag("span", tag(f"i.{name}"), text) for name, text in keys))


def _behind(report: Figures, axis: _Axis) -> Markup:
    """The grid, the spans that were not watched, and the outages, which can so be followed up to their node."""

    def band(kind: str, start: datetime, end: datetime | None) -> Markup:
        left, width = axis.span(start, end)
        return tag(f"i.{kind}", style=f"left:{left / 10:.2f}%;width:{width / 10:.2f}%")

    merged: list[tuple[datetime, datetime]] = []  # or overlapping ones would darken until they hid the rows
    outages = (outage for item in report.workloads for outage in item.outages if outage.node)
    for start, end in sorted((outage.start, outage.end or axis.end) for outage in outages):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    marks = [tag("i.tick", style=f"left:{x / 10:.2f}%") for x, _ in axis.ticks()]
    marks += [band("gap", gap.start, gap.end) for gap in report.not_watched if gap.code != "History"]
    marks += [band("band", start, end) for start, end in merged]
    return tag("div.row.behind", tag("span"), tag("div", marks), tag("span"))


def _nodes(entries: Sequence[NodeReport], axis: _Axis, behind: Markup) -> Markup:
    nodes: dict[str, list[NodeReport]] = {}
    for entry in entries:
        nodes.setdefault(entry.name, []).append(entry)
    idle = 0
    if len(nodes) > _MOST_LABELLED:
        drawn = {name: row for name, row in nodes.items() if any(entry.phases for entry in row)}
        nodes, idle = drawn, len(nodes) - len(drawn)
    dense = len(nodes) > _MOST_LABELLED
    height = max(1.0, math.floor(2 * _DENSE_PIXELS / max(1, len(nodes))) / 2)
    every = math.ceil(_LABEL_PIXELS / height) if dense else 1
    failures = {at for at, row in enumerate(nodes.values()) if any(map(_has_failed, row))}
    held_back = [at for at, row in enumerate(nodes.values()) if is_held_back(row[0])]
    named = failures.union(held_back[:_MOST_HELD_BACK])
    rows = []
    for position, (name, row) in enumerate(nodes.items()):
        failed, is_named = position in failures, position in named
        crowded = not named.isdisjoint(range(position - every // 2, position + every // 2 + 1))
        bars = [_phase(entry, phase, axis) for entry in row for phase in entry.phases]
        label = name if is_named or not (position % every or crowded) else ""
        note = "" if dense and not is_named else _note(row)
        style = "span.bad" if failed else "span"
        cells = tag(style, label, title=label), _track(bars), tag("span.bad" if failed else "span.soft", note)
        # A node that failed or is held back keeps a row that is high enough for its name.
        own = f"--height:{_LABEL_PIXELS}px" if dense and is_named else ""
        rows.append(tag("div.row.node", cells, style=own, title=name if dense else ""))
    notes = [f"Only some of the {len(nodes)} rows are labelled: point at one, or see the table below."] * dense
    notes += [f"Not drawn: {counted(idle, 'node')} with no recorded phase."] * bool(idle)
    drawing = tag("div.rows.dense" if dense else "div.rows", behind, rows, style=f"--height:{height}px" * dense)
    return tag("div", drawing, [tag("p.soft", tag("small", " ".join(notes)))] if notes else ())


def _has_failed(node: NodeReport) -> bool:
    return node.outcome == "failed" or (node.outcome == "excluded" and bool(node.message))


def _note(row: Sequence[NodeReport]) -> str:
    if row[1:]:
        failed = sum(entry.outcome == "failed" for entry in row)
        return counted(len(row), "Maintenance") + (f", {failed} failed" if failed else "")
    moved = row[0].pods_moved
    return spell_outcome(row[0].outcome) + (f", {counted(moved, 'pod')} moved" if moved else "")


def _phase(node: NodeReport, phase: Phase, axis: _Axis) -> Markup:
    is_delay = phase.name in DELAYS
    what = _PHASES[phase.name] if is_delay else f"{_PHASES[phase.name]} {phase.detail}".strip()
    text = f"{node.name}: {what} for {lasted(phase.seconds)} from {axis.clock(phase.start)}"
    why = node.message if phase.name == "failed" else phase.detail if is_delay else node.reason
    return _bar(phase.name, axis.span(phase.start, phase.end), f"{text} ({why})" if why else text)


def _bar(kind: str, span: tuple[float, float], text: str) -> Markup:
    return tag(f"rect.{kind}", tag("title", text), x=f"{span[0]:g}", width=f"{span[1]:g}", height="100")


def _track(shapes: Iterable[Markup]) -> Markup:
    return tag("svg", shapes, viewBox=f"0 0 {_WIDTH} 100", preserveAspectRatio="none")


def _workload(item: WorkloadReport, axis: _Axis) -> Markup:
    top = max(1, *(max(sample.ready, sample.wanted) for sample in item.samples))
    edges = [*(axis.x(sample.time) for sample in item.samples), _WIDTH]

    def steps(counts: Iterable[int]) -> str:
        return "".join(f"V{100 - 100 * count / top:.4g}H{x:g}" for count, x in zip(counts, edges[1:], strict=True))

    ready, origin = steps(sample.ready for sample in item.samples), f"M{edges[0]:g} 100"
    shapes = [
        tag("path.short", d=f"{origin}{steps(sample.wanted for sample in item.samples)}V100Z"),
        tag("path.ready", d=f"{origin}{ready}V100Z"),
        tag("path.line", d=f"M{edges[0]:g} {100 - 100 * item.samples[0].ready / top:.4g}{ready}"),
    ]
    for outage in item.outages:
        seconds = ((outage.end or axis.end) - outage.start).total_seconds()
        text = f"no Ready pod for {lasted(seconds)} from {axis.clock(outage.start)}"
        where = f"; the last was on {outage.node}" if outage.node else ""
        shapes.append(_bar("down", axis.span(outage.start, outage.end), text + where))
    kind, namespace, name = item.object.split("/", 2)
    lowest = f"lowest {item.lowest_ready} of {item.wanted} Ready"
    detail = tag("small", lowest + (f", {item.pending} Pending" if item.pending else ""))
    if went_down(item):
        still = "still " if item.outages[-1].end is None else ""
        verdict = tag("b.bad", f"{still}down for {lasted(item.seconds_down)}")
    elif item.outages:
        verdict = tag("span.warn", "down at the start")
    else:
        verdict = tag("span", f"degraded for {lasted(item.seconds_degraded)}" if item.seconds_degraded else "kept all")
    label = tag("span", name, tag("small", f"{kind} in {namespace}"), title=item.object)
    return tag("div.row.workload", label, _track(shapes), tag("span", verdict, detail))
