"""The question that `vacate roll` asks on a terminal, on one screen and with the worst first."""

import asyncio
import shlex
import sys
import textwrap
from collections.abc import Sequence

import click

from vacate.planning.report import Finding
from vacate.report.figures import Figures, RollForecast, Wave
from vacate.report.summary import describe_estimate, roughly
from vacate.tenants.work import describe_losses
from vacate.text import counted, name_some, printable

_LINES, _COLUMNS = 23, 80  # the screen's 24th line has the command that was typed
_TITLES = {"LastReplica": "Would go down", "RunningJob": "Would lose work", "Postponed": "Would postpone a node"}


def confirmation(report: Figures, context: str, command: Sequence[str], warnings: Sequence[str]) -> list[str]:
    """`report` is the change document. The last line is the question."""
    forecast = report.forecast
    assert forecast
    facts = [*_facts(report, forecast, context, command), "Go ahead? [y/N] "]
    risks = _risks(forecast, warnings)
    more = ["--dry-run explains each warning, and gives its fix.", ""] if risks else []
    room = _LINES - len(facts) - len(more)
    if len(risks) > room:
        risks[room - 1 :] = [(f"And {len(risks) - room + 1} more kinds of warning", "")]
    lines, spare = list[str](), room - len(risks)
    for title, detail in risks:
        paragraph = _wrapped(f"{title}: {detail}" if detail else title, 1 + min(spare, 2 if len(risks) < 5 else 1))
        lines, spare = lines + paragraph, spare - len(paragraph) + 1
    return [*lines, *more, *facts]


def _risks(forecast: RollForecast, warnings: Sequence[str]) -> list[tuple[str, str]]:
    """A title and a text for each kind."""
    by_code: dict[str, list[Finding]] = {code: [] for code in (*_TITLES, "NoRoom", "Preemption", "MemberDown")}
    for item in forecast.findings:
        by_code.setdefault(item.code, []).append(item)
    risks = []
    for code, findings in by_code.items():
        if objects := {item.object for item in findings}:
            detail = name_some(objects, 3)
            if code == "RunningJob" and forecast.lost_work:
                detail = describe_losses(forecast.lost_work)
            elif code not in _TITLES and len({item.message for item in findings}) == 1:
                detail = f"{name_some(objects, 1)}: {findings[0].message}"
            title = _TITLES.get(code, f"Warning {code}")
            risks.append((f"{title} ({len(objects)})" if len(objects) > 1 else title, detail))
    others = [("Will have to wait", forecast.obstacle)] if forecast.obstacle else []
    warnings = [text for text in warnings if not (forecast.obstacle and forecast.obstacle in text)]
    others += [("Warning", text) for text in warnings[:2]]
    others += [(f"And {counted(len(warnings) - 2, 'more warning')}", "")] if warnings[2:] else []
    worst = sum(bool(by_code[code]) for code in _TITLES)
    return [*risks[:worst], *others, *risks[worst:]]


def _facts(report: Figures, forecast: RollForecast, context: str, command: Sequence[str]) -> list[str]:
    taken, total = sum(len(wave.nodes) for wave in forecast.waves), len(report.nodes)
    count = counted(total, "node") if taken == total else f"{taken} of {total} nodes"
    cluster = f"context {context} ({report.server})" if context else report.server
    lines = _wrapped(f"This drains {count} of {cluster}.", 3)
    lines += _wrapped(_order(forecast.waves), 2)
    if excluded := [node.name for node in report.nodes if node.outcome == "excluded"]:
        lines += _wrapped(f"Excluded: {name_some(excluded, 3)}", 1)
    lines += _wrapped(f"Command: {shlex.join(command)}", 3, " ... (--dry-run shows it all)")
    lines += _wrapped(f"Time: {describe_estimate(forecast)}", 2)
    if forecast.until:
        left = roughly(forecast.estimate.seconds_a_night or 0)
        lines += _wrapped(f"Until: {forecast.until.astimezone():%a %Y-%m-%d %H:%M %Z}, in {left}", 1)
    return lines


def _order(waves: Sequence[Wave]) -> str:
    if (widest := max((len(wave.nodes) for wave in waves), default=1)) == 1:
        return f"One at a time: {', '.join(wave.nodes[0] for wave in waves)}"
    order = "; then ".join(", ".join(wave.nodes) for wave in waves)
    return f"Up to {widest} at a time, in {counted(len(waves), 'wave')}: {order}"


def _wrapped(text: str, most: int, rest: str = " ...") -> list[str]:
    text = printable(text)
    width = _COLUMNS if text.isascii() else _COLUMNS // 2  # a character may take two columns
    return textwrap.wrap(text, width, subsequent_indent="  ", break_on_hyphens=False, max_lines=most, placeholder=rest)


async def ask(lines: Sequence[str]) -> bool:
    click.echo("\n".join(lines), nl=False)
    # Not `input`: it would block the loop, and so Ctrl-C.
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")
