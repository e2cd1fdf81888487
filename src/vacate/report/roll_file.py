"""The file that a roll's runs share. It adds to the report of the same roll, and keeps any other under a new name."""

import asyncio
import os
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from vacate.clock import monotonic
from vacate.errors import ConfigError
from vacate.report.file import Report, decode, encode, writing
from vacate.report.observer import Observer
from vacate.roll.fleet import Fleet

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0  # between two writes during a run
_PAUSE_FACTOR = 30  # so that writing the report of a large fleet takes little of the run's time


class RollFile:
    """`warn` takes a code and a message."""

    def __init__(self, path: str | os.PathLike[str], observer: Observer, warn: Callable[[str, str], None]) -> None:
        self.path, self._observer, self._warn = Path(path), observer, warn
        self._is_taken = False  # what was in the file has been merged or moved
        self._lock, self._is_closed = threading.Lock(), False

    async def keep_current(self, fleet: Fleet) -> None:
        """Write as the roll goes, so that a run that is killed leaves its report too."""
        observer, failure = self._observer, ""
        while not _is_stream(self.path):
            await observer.changed.wait(_LONGEST_PAUSE)
            if not observer.has_started_node:
                continue
            began = monotonic()
            try:
                self._take(fleet)
                await asyncio.to_thread(self._write, observer.report())
            except ConfigError as error:
                if failure != str(error):
                    self._warn("ReportNotWritten", failure := str(error))
            await asyncio.sleep(min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, _PAUSE_FACTOR * (monotonic() - began))))

    def close(self, fleet: Fleet | None) -> bool:
        """Write the final report. Return False if the file stays as it is, since this run has nothing to add."""
        observer = self._observer
        if not (self._is_taken or observer.has_started_node):
            has_content, earlier = _read(self.path)
            if has_content and not fleet:
                self._warn("ReportKept", f"{self.path} is left as it was, since this run did not begin")
                return False
            if has_content and fleet and _adds_nothing(observer.report(), earlier, fleet):
                return False
        if fleet:
            self._take(fleet)
        self._write(observer.report(), is_final=True)
        return True

    def write_forecast(self, report: Report) -> None:
        """The next run needs the report of the earlier ones where it is, so the change document goes beside that."""
        has_content, earlier = _read(self.path)
        if has_content and earlier and not earlier.forecast:
            kept, self.path = self.path, _plan_path(self.path)
            self._warn("ReportKept", f"{kept} holds the report of a run, so the change document goes to {self.path}")
            has_content, earlier = _read(self.path)
        if has_content and not (earlier and earlier.forecast and earlier.roll == report.roll):
            self._move_aside(earlier)
        self._write(report, is_final=True)

    def _take(self, fleet: Fleet) -> None:
        """As late as can be: until this run holds the roll's lock, another may be writing."""
        if self._is_taken:
            return
        has_content, earlier = _read(self.path)
        if earlier and _is_continued(earlier, fleet):
            self._observer.add_earlier(earlier)
        elif has_content:
            self._move_aside(earlier)
        self._is_taken = True

    def _move_aside(self, earlier: Report | None) -> None:
        path = self.path
        with writing(path):
            numbered = (path.with_suffix(f".{number}{path.suffix}") for number in count(1))
            target = next(name for name in numbered if not os.path.lexists(name))
            if earlier and earlier.forecast and not os.path.lexists(_plan_path(path)):
                target = _plan_path(path)
            shutil.copy2(path, target)
        what = "something that cannot be read as a report"
        if earlier:
            what = "a change document" if earlier.forecast else "the report of other work"
        self._warn("ReportMoved", f"{path} held {what}, which is now in {target}")

    def _write(self, report: Report, *, is_final: bool = False) -> None:
        with self._lock, writing(self.path):
            if not self._is_closed:  # a thread may come after the end of its task
                self._is_closed = is_final
                _replace(self.path, encode(report, self.path))


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _plan_path(path: Path) -> Path:
    return path.with_suffix(f".plan{path.suffix}")


def _read(path: Path) -> tuple[bool, Report | None]:
    """Whether there is something to lose, and the report, if it is one."""
    with writing(path):
        content = path.read_bytes() if path.is_file() else b""
    if not (report := decode(content)):
        return bool(content.strip()), None
    is_empty = report.command == "roll" and not (report.forecast or any(node.phases for node in report.nodes))
    return not is_empty, report


def _replace(path: Path, content: bytes) -> None:
    """In one step, so that neither a kill nor a full disk costs the earlier runs' report."""
    file = path.resolve()
    if _is_stream(path) or not os.access(file.parent, os.W_OK) or os.path.ismount(file):
        path.write_bytes(content)
        return
    new = file.with_name(f".vacate-{os.getpid()}-{threading.get_ident()}.tmp")
    try:
        with new.open("wb") as stream:
            with suppress(FileNotFoundError):
                shutil.copymode(file, new)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        new.replace(file)
    finally:
        new.unlink(missing_ok=True)


def _has_same_name(earlier: Report, fleet: Fleet) -> bool:
    is_same_cluster = not {node.uid for node in fleet.nodes.values()}.isdisjoint(earlier.node_uids)
    return is_same_cluster and earlier.roll == fleet.name and not earlier.forecast


def _is_continued(earlier: Report, fleet: Fleet) -> bool:
    """A name may be used again next month. A version is one update, however many rolls it takes."""
    if not _has_same_name(earlier, fleet):
        return False
    states = filter(None, map(fleet.stored, fleet.initial))
    is_resumed = any(state.due and state.due <= earlier.finished_at for state in states)
    return is_resumed or earlier.version == fleet.options.version != ""


def _adds_nothing(idle: Report, earlier: Report | None, fleet: Fleet) -> bool:
    """For a run that started no node."""
    if idle.outcome == "interrupted" and not fleet.has_begun:  # at the confirmation
        return True
    if not (earlier and _has_same_name(earlier, fleet)):
        return False
    return idle.outcome == earlier.outcome == "completed" and idle.version == earlier.version
