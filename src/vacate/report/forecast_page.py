"""The change document as one HTML page. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from vacate.planning.report import Finding
from vacate.report.figures import Figures, NodeReport, RollForecast
from vacate.report.markup import Markup, tag
from vacate.report.page import Note, document, heading, lost_work_table, lost_work_tile, notes, table, tile, utc
from vacate.report.summary import describe_estimate, roughly, spell_outcome
from vacate.tenants.work import describe_losses
from vacate.text import counted, name_some

_LEFT_OUT = {
    "excluded": "excluded",
    "notStarted": "left for a later run (--pause-after)",
    "upToDate": "has had this version",
    "rolled": "rolled by an earlier run",
    "notNeeded": "needed nothing (--only-if)",
}
_MARKS = {"LastReplica": "bad", "RunningJob": "warn", "Postponed": "warn"}  # of a node's name, in its wave


def render_forecast(report: Figures, forecast: RollForecast) -> str:
    count = sum(len(wave.nodes) for wave in forecast.waves)
    title = f"Change document: roll of {counted(count, 'node')}"
    blockers = [item for item in forecast.findings if item.severity == "blocker"]
    warnings = [item for item in forecast.findings if item.severity != "blocker"]
    down, postponing = ([item for item in warnings if item.code == code] for code in ("LastReplica", "Postponed"))
    others = [item for item in warnings if item.code not in ("LastReplica", "Postponed")]
    left_out = [node for node in report.nodes if node.outcome != "planned"]
    body = [
        *heading(report, title, f"made {utc(report.started_at)} UTC"),
        tag("div.tiles", _tiles(forecast, len(blockers))),
        *notes(_notes(report, forecast, blockers, left_out)),
        *_findings("Blockers", blockers, is_open=True),
        *_findings("Would go down", down),
        *([lost_work_table("Would lose work", forecast.lost_work, report.nodes)] if forecast.lost_work else ()),
        *_findings("Would postpone a node", postponing),
        *_findings("Other warnings", others),
        *([table("Nodes left out", ("Node", "Why"), _left_out(left_out))] if left_out else ()),
        _settings(forecast),
        *([_waves(forecast, report.nodes)] if forecast.waves else ()),
    ]
    footer = (
        "A forecast from the cluster as it was then: nothing was changed. A node starts as soon as another is back, "
        "so waves overlap. Commands are shown without their arguments, which may hold secrets."
    )
    return document(report, title, [*body, tag("footer", footer)])


def _objects(forecast: RollForecast, code: str) -> set[str]:
    return {item.object for item in forecast.findings if item.code == code}


def _tiles(forecast: RollForecast, blockers: int) -> Iterable[Markup]:
    if forecast.checked:
        down = len(_objects(forecast, "LastReplica"))
        postponed = len({name for item in forecast.findings if item.code == "Postponed" for name in item.nodes})
        yield tile(str(blockers), "blocker" if blockers == 1 else "blockers", "bad" if blockers else "good")
        yield tile(str(down), f"workload{'' if down == 1 else 's'} would go down", "bad" if down else "good")
        yield lost_work_tile(forecast.lost_work, "would be lost", "would fail")
        yield tile(str(postponed), f"node{'' if postponed == 1 else 's'} would be postponed", "warn" * bool(postponed))
    estimate = forecast.estimate
    what = "for the drains alone" if estimate.basis == "model" else "by earlier runs' times"
    yield tile(roughly(estimate.seconds), f"{what}, in {counted(len(forecast.waves), 'wave')}")


def _notes(
    report: Figures, forecast: RollForecast, blockers: Sequence[Finding], left_out: Sequence[NodeReport]
) -> list[tuple[str, Sequence[Note]]]:
    def note(style: str, name: str, text: str) -> tuple[str, Sequence[Note]]:
        return style, [(name, text)] if text else []

    codes = name_some({item.code for item in blockers})
    unchecked = "" if forecast.checked else "the plan was skipped, so blockers, outages and lost work are unknown."
    return [
        note("bad", "The dry run failed:", report.message),
        note("bad", "The roll would not start:", codes),
        note("bad", "Not checked:", unchecked),
        note("", "Would go down:", name_some(_objects(forecast, "LastReplica"))),
        note("", "Would lose, if drained now:", describe_losses(forecast.lost_work)),
        note("", "Would postpone a node:", name_some(_objects(forecast, "Postponed"))),
        note("warn", "The roll would have to wait,", forecast.obstacle and f"as {forecast.obstacle}"),
        note("", "Excluded:", name_some(node.name for node in left_out if node.outcome == "excluded")),
        note("", "Time:", f"{describe_estimate(forecast)}. {forecast.estimate.message}" if forecast.waves else ""),
        note("", "Nothing to do:", "" if forecast.waves else "the roll would take no node."),
    ]


def _findings(title: str, findings: Sequence[Finding], *, is_open: bool = False) -> list[Markup]:
    rows = [
        [
            tag("span", item.object, tag("small", f"on {name_some(item.nodes, 3)}" if item.nodes else "")),
            item.code,
            tag("span", item.message, tag("small", f"Fix: {item.fix}.")),
        ]
        for item in findings
    ]
    return [tag("div.findings", table(title, ("Object", "Code", ""), rows, is_open=is_open))] if rows else []


def _waves(forecast: RollForecast, nodes: Sequence[NodeReport]) -> Markup:
    causes: defaultdict[str, list[Finding]] = defaultdict(list)
    for item in forecast.findings:
        for name in item.nodes if item.severity == "blocker" or item.code in _MARKS else ():
            causes[name].append(item)

    def label(name: str) -> Markup:
        styles = {"bad" if item.severity == "blocker" else _MARKS[item.code] for item in causes[name]}
        why = name_some(f"{item.code} {item.object}" for item in causes[name])
        return tag(f"span.name.{min(styles, default='')}", name, title=why)

    pods, has_nights = {node.name: node.pods_moved or 0 for node in nodes}, bool(forecast.estimate.nights)
    rows = [
        [
            number,
            *[wave.night] * has_nights,
            roughly(wave.seconds),
            sum(pods[name] for name in wave.nodes),
            tag("span", (part for name in wave.nodes for part in (label(name), " "))),
        ]
        for number, wave in enumerate(forecast.waves, 1)
    ]
    titles = (
        "Wave",
        *["Night"] * has_nights,
        "Takes",
        "Pods",
        "Nodes (red: blocked or an outage; amber: work at stake)",
    )
    return tag("div.waves", table("Waves, in order", titles, rows, is_open=True))


def _left_out(nodes: Iterable[NodeReport]) -> list[list[str]]:
    return [
        [node.name, "; ".join(filter(None, (_LEFT_OUT.get(node.outcome, spell_outcome(node.outcome)), node.message)))]
        for node in sorted(nodes, key=lambda node: (node.outcome != "excluded", node.outcome, node.name))
    ]


def _settings(forecast: RollForecast) -> Markup:
    rows = [*forecast.settings.items(), *([("until", f"{utc(forecast.until)} UTC")] if forecast.until else ())]
    items = (tag("span", tag("span.soft", name), " ", value) for name, value in rows)
    return tag("section.card", tag("h2", "Settings"), tag("div.settings", items))
