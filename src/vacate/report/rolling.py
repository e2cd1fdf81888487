"""Runs a roll from its plan to its report, for the command and the library alike."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from msgspec.structs import replace

from vacate.drain.config import DrainConfig
from vacate.drain.events import Event, Reporter
from vacate.drain.progress import OnProgress
from vacate.errors import ConfigError, VacateError
from vacate.kube.client import Client
from vacate.planning.report import Finding
from vacate.report.file import Report, check_path
from vacate.report.forecast import with_forecast
from vacate.report.observer import Observer
from vacate.report.roll_file import RollFile
from vacate.roll.events import OnRollEvent, RollError, RollEvent
from vacate.roll.opening import open_roll
from vacate.roll.options import RollOptions
from vacate.roll.rollout import Roll
from vacate.tasks import stop
from vacate.text import name_some


class BlockedError(RollError):
    """The plan found a blocker."""


class FrontEnd(Protocol):
    """What the command and the library do differently, in the order in which it is called."""

    on_progress: OnProgress | None

    def on_event(self, event: Event | RollEvent) -> None: ...

    def on_plan(self, roll: Roll, findings: Sequence[Finding] | None) -> None:
        """`findings` is None if the plan was skipped."""

    def on_dry_run(self, roll: Roll) -> None: ...

    async def confirm(self, roll: Roll, forecast: Callable[[], Report]) -> bool: ...

    async def run(self, roll: Roll, observer: Observer) -> None:
        """Run it, and then let the observer wait for replacements."""

    def on_write_error(self, error: ConfigError) -> None:
        """It is not raised here, where it would hide how the roll itself ended."""

    def on_report(self, report: Report, written_to: str) -> None:
        """Called once, however the roll ends. `written_to` is "" if no file was written."""


class ProgramFrontEnd(FrontEnd):
    """The library's. With `is_read`, someone gets the report even if the roll raises."""

    def __init__(self, on_event: OnRollEvent, on_report: Callable[[Report], None], *, is_read: bool) -> None:
        self._send, self._deliver, self._is_read, self.on_progress = on_event, on_report, is_read, None
        self.write_error: ConfigError | None = None

    def on_event(self, event: Event | RollEvent) -> None:
        self._send(event)

    def on_plan(self, roll: Roll, findings: Sequence[Finding] | None) -> None:
        return None

    def on_dry_run(self, roll: Roll) -> None:
        return None

    async def confirm(self, roll: Roll, forecast: Callable[[], Report]) -> bool:
        return True

    async def run(self, roll: Roll, observer: Observer) -> None:
        try:
            await roll.run()
        except VacateError as error:
            observer.fail(error)
            if self._is_read:
                await observer.wait_for_replacements()
            raise
        await observer.wait_for_replacements()

    def on_write_error(self, error: ConfigError) -> None:
        self.write_error = error
        Reporter("", self._send)("warning", code="ReportNotWritten", message=str(error))

    def on_report(self, report: Report, written_to: str) -> None:
        self._deliver(report)


async def run_roll(
    connect: Callable[[], AbstractAsyncContextManager[Client]],
    names: Sequence[str],
    selector: str,
    options: RollOptions,
    drain: DrainConfig,
    front: FrontEnd,
    *,
    plan: bool,
    path: str | os.PathLike[str] | None,
) -> Report:
    """Return the report, or in a dry run the change document."""
    if path is not None:
        check_path(path)
    observer, is_dry = Observer("roll"), drain.dry_run != "none"
    roll: Roll | None = None
    document: Report | None = None

    def on_event(event: Event | RollEvent) -> None:
        observer.on_event(event)
        front.on_event(event)

    def warn(code: str, message: str) -> None:
        Reporter("", front.on_event)("warning", code=code, message=message)

    file = None if path is None else RollFile(path, observer, warn)
    try:
        async with (
            connect() as client,
            open_roll(client, names, selector, options, drain, on_event, front.on_progress) as roll,
        ):
            observer.follow(roll)
            findings = await roll.preview.findings() if plan else None
            front.on_plan(roll, findings)
            if is_dry:
                document = with_forecast(observer.report(), roll, checked=plan)
            _refuse_blockers(findings or (), observer)
            if is_dry:
                if drain.dry_run == "server":
                    await roll.preview.try_cordons()
                front.on_dry_run(roll)
            elif await front.confirm(roll, lambda: with_forecast(observer.report(), roll, checked=plan)):
                await _watch(roll, observer, file, front)
    except BaseException as error:
        if isinstance(error, Exception):
            observer.end("failed", _without_commands(str(error)))
        if document and not isinstance(error, BlockedError):
            document = replace(document, outcome="blocked", message=str(error) or "the dry run was interrupted")
        raise
    finally:
        observer.end("interrupted")
        written_to = ""
        try:
            if file and document:
                file.write_forecast(document)
            if file and (document or (not is_dry and file.close(roll.fleet if roll else None))):
                written_to = str(file.path)
        except ConfigError as error:
            front.on_write_error(error)
        report = document or observer.report()
        front.on_report(report, written_to)
    return report


def _refuse_blockers(findings: Sequence[Finding], observer: Observer) -> None:
    if blockers := [f"{item.code} {item.object}: {item.message}" for item in findings if item.severity == "blocker"]:
        observer.end("failed", message := f"the plan found a blocker, so nothing was changed: {name_some(blockers)}")
        raise BlockedError(f"{message}. plan=False goes ahead")


async def _watch(roll: Roll, observer: Observer, file: RollFile | None, front: FrontEnd) -> None:
    async with observer.watching(roll.fleet.client, roll.pods):
        writing = [asyncio.create_task(file.keep_current(roll.fleet), name="report")] if file else []
        try:
            await front.run(roll, observer)
        finally:
            await stop(*writing)


def _without_commands(message: str) -> str:
    """A whole command line that was given as one word is quoted as the program that cannot be run."""
    return "one of its commands cannot be run" if message.startswith("cannot run ") else message
