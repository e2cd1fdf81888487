"""A report as one HTML page, with no script and nothing to fetch. Pure, but for reading its style sheet."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from importlib.resources import files

from vacate.report.figures import Figures, NodeReport, WorkloadReport
from vacate.report.markup import Markup, tag
from vacate.report.summary import (
    describe_gap,
    describe_outages,
    lasted,
    node_outcomes,
    pods_moved,
    spell_outcome,
    took,
    went_down,
)
from vacate.report.timeline import timeline
from vacate.text import counted

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)
_MOST_NOTES = 5  # of one kind; the tables have the rest
_MOST_OPEN = 12  # rows of a table that starts unfolded


def render_page(report: Figures) -> str:
    count = counted(len({node.name for node in report.nodes}), "node")
    history = report.command == "history"
    title = f"{'Maintenance history' if history else report.command.capitalize()} of {count}"
    style = {"completed": "good", "failed": "bad"}.get(report.outcome, "warn")
    when = f"{_time(report.started_at)} to {_time(report.finished_at)} UTC"
    body = [
        tag("h1", title, () if history else (" ", tag(f"span.{style}", report.outcome))),
        tag("p.soft", " · ".join(filter(None, (when, report.server)))),
        tag("div.tiles", _tiles(report)),
    ]
    if notes := _notes(report):
        body.append(tag("section.card", tag("ul", notes)))
    if report.nodes:
        body.append(timeline(report))
    if report.workloads:
        titles: Sequence[str] = (
            "Workload",
            "Wanted",
            "Ready before",
            "Lowest",
            "After",
            "Down",
            "Degraded",
            "Pending",
            "",
        )
        body.append(_table("Workloads", titles, [*map(_workload_row, report.workloads)]))
    if report.nodes:
        titles = ("Node", "Outcome", "Started", "Drained", "Returned", "Pods moved", "")
        body.append(_table("Maintenances" if history else "Nodes", titles, [*map(_node_row, report.nodes)]))
    if not history:
        waited = f", and for {lasted(report.seconds_waited)} after it" if report.seconds_waited >= 0.1 else ""
        scope = "Listed are the workloads that lost a pod on these nodes, apart from DaemonSets and Jobs."
        body.append(tag("footer", f"Vacate watched pods during this run{waited}. {scope}"))
    css = Markup(files(__package__).joinpath("page.css").read_text("utf-8"))
    head = tag("head", _HEAD, tag("title", title), tag("style", css))
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n"


def _tiles(report: Figures) -> Iterable[Markup]:
    def tile(figure: str, text: str, style: str = "") -> Markup:
        return tag("div.card", tag(f"b.{style}", figure), text)

    if report.command == "history":
        failed = sum(node.outcome == "failed" for node in report.nodes)
        yield tile(str(len(report.nodes)), "Maintenances")
        yield tile(str(failed), "failed", "bad" if failed else "good")
        yield tile(pods_moved(report), "pods moved")
        return
    down, pending = sum(map(went_down, report.workloads)), sum(item.pending for item in report.workloads)
    verb = "seen to go down" if report.not_watched else "went down"
    style = "bad" if down else "warn" if report.not_watched else "good"
    yield tile(f"{down} of {len(report.workloads)}", f"affected workloads {verb}", style)
    yield tile(str(pending), "pods still Pending", "warn" if pending else "")
    yield tile(pods_moved(report), "pods moved")
    yield tile(took(report), node_outcomes(report) or "no node was touched")


def _notes(report: Figures) -> list[Markup]:
    failed = [(node.name, f" failed: {node.message}") for node in report.nodes if node.outcome == "failed"]
    kinds = {
        "bad": failed or [("", report.message)] * bool(report.message),
        "": [(item.object, f" {describe_outages(item)}") for item in report.workloads if went_down(item)],
        "warn": [
            (item.object, f" has {counted(item.pending, 'pod')} Pending: {item.pending_reason or 'starting'}")
            for item in report.workloads
            if item.pending
        ],
        "soft": [("", f"Pods were not watched from {describe_gap(gap)}") for gap in report.not_watched],
    }
    notes = []
    for style, lines in kinds.items():
        notes += [tag(f"li.{style}", tag("b", name), text) for name, text in lines[:_MOST_NOTES]]
        if rest := lines[_MOST_NOTES:]:
            notes.append(tag(f"li.{style}", f"and {len(rest)} more"))
    return notes


def _table(title: str, titles: Sequence[str], rows: Sequence[Sequence[object]]) -> Markup:
    lines = [tag("tr", (tag("th", text) for text in titles))]
    lines += [tag("tr", (tag("td", "" if cell is None else str(cell)) for cell in row)) for row in rows]
    unfolded = "open" if len(rows) <= _MOST_OPEN else ""
    return tag("details.card", tag("summary", f"{title} ({len(rows)})"), tag("table", lines), open=unfolded)


def _workload_row(item: WorkloadReport) -> list[object]:
    counts = item.wanted, item.ready_before, item.lowest_ready, item.ready_after
    times = lasted(item.seconds_down), lasted(item.seconds_degraded)
    return [item.object, *counts, *times, item.pending, item.pending_reason]


def _node_row(node: NodeReport) -> list[object]:
    started = node.cordoned_at or (node.phases[0].start if node.phases else None)
    times = (time and _time(time) for time in (started, node.drained_at, node.returned_at))
    note = "; ".join(filter(None, (node.reason, node.message)))
    return [node.name, spell_outcome(node.outcome), *times, node.pods_moved, note]


def _time(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S")
