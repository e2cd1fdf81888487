"""A report as one HTML page, with no script and nothing to fetch. Pure, but for reading its style sheet."""

import html
import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from importlib.resources import files

import msgspec

from vacate.api.maintenance import LostWork
from vacate.report.figures import Figures, NodeReport, Run, WorkloadReport
from vacate.report.markup import Markup, tag
from vacate.report.summary import (
    delays,
    describe_excluded,
    describe_gap,
    describe_notices,
    describe_outages,
    is_held_back,
    lasted,
    node_outcomes,
    pods_moved,
    spell_outcome,
    took,
    went_down,
)
from vacate.report.timeline import timeline
from vacate.tenants.work import OTHERS, describe_losses
from vacate.text import counted, name_some

DATA_START = '<template id="vacate-report">'  # the page holds its JSON, so that a later run can add to it
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)
_MOST_NOTES = 5  # of one kind; the tables have the rest
_MOST_OPEN = 12  # rows of a table that starts unfolded
_STYLES = {"completed": "good", "planned": "good", "failed": "bad", "blocked": "bad", "killed": "bad"}
_WORKLOAD_TITLES = ("Workload", "Wanted", "Ready before", "Lowest", "After", "Down", "Degraded", "Pending", "")
_NODE_TITLES = ("Node", "Outcome", "Started", "Drained", "Returned", "Pods moved", "")
_WORST_NODES = ("unfinished", "excluded", "dropped")
_RUNNING = "The roll was still running when it wrote this. If it is not now, it was killed: run it again."

Note = tuple[str, str]  # a name, and what is said of it


def render_page(report: Figures) -> str:
    count = counted(len({node.name for node in report.nodes}), "node")
    history = report.command == "history"
    title = f"{'Maintenance history' if history else report.command.capitalize()} of {count}"
    body = [
        *heading(report, title, f"{utc(report.started_at)} to {utc(report.finished_at)} UTC"),
        tag("div.tiles", _tiles(report)),
        *notes(_notes(report)),
    ]
    if report.runs[1:]:
        rows = [_run_row(number, run, report) for number, run in enumerate(report.runs, 1)]
        body.append(table("Runs", ("Run", "Started", "Took", "Nodes rolled", "Outcome", ""), rows))
    if any(node.phases for node in report.nodes):
        body.append(timeline(report))
    if report.lost_work:
        body.append(lost_work_table("Lost work", report.lost_work, report.nodes))
    if report.workloads:
        body.append(table("Workloads", _WORKLOAD_TITLES, [*map(_workload_row, report.workloads)]))
    if report.nodes:
        nodes = report.nodes if history else sorted(report.nodes, key=_needs_no_look)
        body.append(table("Maintenances" if history else "Nodes", _NODE_TITLES, [*map(_node_row, nodes)]))
    if not history:
        waited = f", and for {lasted(report.seconds_waited)} after it" if report.seconds_waited >= 0.1 else ""
        scope = "Listed are the workloads that lost a pod on these nodes, apart from DaemonSets and Jobs."
        runs = "each run" if report.runs[1:] else "this run"
        body.append(tag("footer", f"Vacate watched pods during {runs}{waited}. {scope}"))
    return document(report, title, body)


def document(report: Figures, title: str, body: Sequence[Markup]) -> str:
    css = Markup(files(__package__).joinpath("page.css").read_text("utf-8"))
    head = tag("head", _HEAD, tag("title", title), tag("style", css))
    data = html.escape(json.dumps(msgspec.to_builtins(report), separators=(",", ":")), quote=False)
    page = tag("html", head, tag("body", body, Markup(f"{DATA_START}{data}</template>")), lang="en")
    return f"<!doctype html>\n{page}\n"


def heading(report: Figures, title: str, when: str) -> list[Markup]:
    outcome = tag(f"span.{_STYLES.get(report.outcome, 'warn')}", report.outcome)
    facts = report.roll and f"roll {report.roll}", report.version and f"version {report.version}", when, report.server
    return [
        tag("h1", title, () if report.command == "history" else (" ", outcome)),
        tag("p.soft", " · ".join(filter(None, facts))),
    ]


def tile(figure: str, text: str, style: str = "") -> Markup:
    return tag("div.card", tag(f"b.{style}", figure), text)


def lost_work_tile(lost: Sequence[LostWork], text: str, fate: str) -> Markup:
    seconds, failed = sum(item.pod_seconds for item in lost), sum(item.outcome == "Failed" for item in lost)
    if devices := sum(item.device_seconds for item in lost):
        text += f", and {_hours(devices)} device-hours"
    text += f"; {failed} {fate} for good" if failed else ""
    return tile(_hours(seconds), f"pod-hours {text}", "bad" if failed else "warn" if lost else "")


def notes(kinds: Iterable[tuple[str, Sequence[Note]]]) -> list[Markup]:
    """Each kind has a style. A card, or none if there is nothing to say."""
    items = []
    for style, lines in kinds:
        items += [
            tag(f"li.{style}", tag("b", name), f" {text}" if name else text) for name, text in lines[:_MOST_NOTES]
        ]
        if rest := lines[_MOST_NOTES:]:
            items.append(tag(f"li.{style}", f"and {len(rest)} more"))
    return [tag("section.card", tag("ul", items))] if items else []


def table(title: str, titles: Sequence[str], rows: Sequence[Sequence[object]], *, is_open: bool = False) -> Markup:
    def cell(value: object) -> Markup:
        return tag("td", value if isinstance(value, str) else "" if value is None else str(value))

    lines = [tag("tr", (tag("th", text) for text in titles)), *(tag("tr", map(cell, row)) for row in rows)]
    unfolded = "open" if is_open or len(rows) <= _MOST_OPEN else ""
    return tag("details.card", tag("summary", f"{title} ({len(rows)})"), tag("table", lines), open=unfolded)


def lost_work_table(title: str, lost: Sequence[LostWork], nodes: Iterable[NodeReport]) -> Markup:
    where: dict[str, set[str]] = {}
    for node in nodes:
        for item in node.lost_work:
            where.setdefault(item.object, set()).add(node.name)
    titles = ("Job or other owner", "Outcome", "Pods", "Pod-hours", "Device-hours", "Nodes")
    return table(title, titles, [_lost_row(item, where) for item in lost])


def utc(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S")


def _hours(seconds: int) -> str:
    return "0" if not seconds else "<0.1" if seconds < 180 else f"{seconds / 3600:,.1f}"


def _lost_row(item: LostWork, where: Mapping[str, set[str]]) -> list[object]:
    outcome = tag("span.bad" if item.outcome == "Failed" else "span", item.outcome.lower())
    hours = _hours(item.pod_seconds), _hours(item.device_seconds)
    return [item.object, "" if item.object == OTHERS else outcome, item.pods, *hours, name_some(where[item.object])]


def _tiles(report: Figures) -> Iterable[Markup]:
    lost = lost_work_tile(report.lost_work, "lost", "failed")
    if report.command == "history":
        failed = sum(node.outcome == "failed" for node in report.nodes)
        yield tile(str(len(report.nodes)), "Maintenances")
        yield tile(str(failed), "failed", "bad" if failed else "good")
        yield lost
        yield tile(pods_moved(report), "pods moved")
        return
    down, pending = sum(map(went_down, report.workloads)), sum(item.pending for item in report.workloads)
    verb = "seen to go down" if report.not_watched else "went down"
    was_killed = any(run.outcome == "killed" for run in report.runs)
    is_unsure = was_killed or any(gap.code != "BetweenRuns" for gap in report.not_watched)
    style = "bad" if down else "warn" if is_unsure else "good"
    yield tile(f"{down} of {len(report.workloads)}", f"affected workloads {verb}", style)
    yield lost
    yield tile(str(pending), "pods still Pending", "warn" if pending else "")
    yield tile(pods_moved(report), "pods moved")
    yield tile(took(report), node_outcomes(report) or "no node was touched")


def _notes(report: Figures) -> list[tuple[str, Sequence[Note]]]:
    failed = [(node.name, f"failed: {node.message}") for node in report.nodes if node.outcome == "failed"]
    is_told = any(node.message in report.message for node in report.nodes if node.outcome == "failed")
    stop = {"paused": f"Paused: {report.message}", "running": _RUNNING}.get(report.outcome, "")
    pending = [item for item in report.workloads if item.pending]
    gaps = [gap for gap in report.not_watched if gap.code != "BetweenRuns"]
    return [
        ("bad", [("", report.message)] * bool(report.message and not stop and not is_told) + failed),
        ("warn", [("", stop)] * bool(stop)),
        ("", [(item.object, describe_outages(item)) for item in report.workloads if went_down(item)]),
        ("", [("Lost work:", describe_losses(report.lost_work))] * bool(report.lost_work)),
        ("warn", [(node.name, describe_excluded(node)) for node in report.nodes if node.outcome == "excluded"]),
        (
            "warn",
            [(w.object, f"has {counted(w.pending, 'pod')} Pending: {w.pending_reason or 'starting'}") for w in pending],
        ),
        ("soft", delays(report)),
        ("soft", [("", notices)] if (notices := describe_notices(report)) else []),
        ("soft", [("", f"Pods were not watched from {describe_gap(gap)}") for gap in gaps]),
    ]


def _needs_no_look(node: NodeReport) -> tuple[bool, bool]:
    return node.outcome != "failed", not (node.outcome in _WORST_NODES or is_held_back(node))


def _run_row(number: int, run: Run, report: Figures) -> list[object]:
    rolled = sum(run.started_at <= at <= run.finished_at for node in report.nodes if (at := node.returned_at))
    outcome = tag(f"span.{_STYLES.get(run.outcome, 'warn')}", run.outcome)
    seconds = max(0, (run.finished_at - run.started_at).total_seconds())
    return [number, utc(run.started_at), lasted(seconds), rolled, outcome, run.message]


def _workload_row(item: WorkloadReport) -> list[object]:
    counts = item.wanted, item.ready_before, item.lowest_ready, item.ready_after
    times = lasted(item.seconds_down), lasted(item.seconds_degraded)
    return [item.object, *counts, *times, item.pending, item.pending_reason]


def _node_row(node: NodeReport) -> list[object]:
    started = node.cordoned_at or (node.work[0].start if node.work else None)
    times = (time and utc(time) for time in (started, node.drained_at, node.returned_at))
    causes = {phase.detail: None for phase in node.phases if phase.name in ("postponed", "heldByPerson")}
    note = "; ".join(filter(None, (node.reason, node.message, *causes)))
    return [node.name, spell_outcome(node.outcome), *times, node.pods_moved, note]
