"""`--report`, and the end of a run that was watched. The report's own modules load only when it is asked for."""

import asyncio
import sys
from collections.abc import Awaitable
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from vacate.cli.flags import flag
from vacate.cli.output import say, say_error
from vacate.durations import format_duration
from vacate.errors import VacateError
from vacate.text import name_some

if TYPE_CHECKING:
    from vacate.report.file import Report
    from vacate.report.observer import Observer


def _checked(context: click.Context, _flag: click.Parameter, path: str | None) -> str:
    if path is not None and not context.resilient_parsing:
        from vacate.report.file import check_path

        check_path(path)
    return path or ""


report_flag = flag(
    "--report",
    "report_path",
    default=None,
    metavar="FILE",
    callback=_checked,
    help="Write a report to this file: .json, or .html for a timeline.",
)


async def wait_for_replacements(observer: "Observer") -> None:
    """The work is over, so Ctrl-C only skips the wait, and leaves the exit status as it was."""
    from vacate.report.observer import WAIT_SECONDS

    def tell(names: list[str]) -> None:
        wait = f"waiting up to {format_duration(WAIT_SECONDS)} for the new pods of {name_some(names, 3)}"
        say(f"{wait}, for the report (Ctrl-C skips this)", sys.stderr)

    with suppress(asyncio.CancelledError):
        await observer.wait_for_replacements(tell)


def print_summary(report: "Report", *, to_stderr: bool) -> None:
    from vacate.report.summary import summary

    for line in summary(report):
        say(line, sys.stderr if to_stderr else None)


async def reported(work: Awaitable[int], observer: "Observer", path: str) -> int:
    """Write the report, if one was asked for, however the work ends."""
    saved = []
    async with observer.reporting(lambda report: saved.append(not path or save(report, path))):
        status = await work
    return status if all(saved) else status or 1


def save(report: "Report", path: str) -> bool:
    """Whether it was written. A failure here must not hide how the run itself ended."""
    try:
        report.write(path)
    except VacateError as error:
        say_error(str(error))
        return False
    say(f"Report written to {path}", sys.stderr)
    return True
