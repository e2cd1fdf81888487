"""Renders a roll's events: as JSON, as plain lines, or on a terminal under a progress bar."""

import sys
from collections import defaultdict
from datetime import datetime
from typing import TYPE_CHECKING, Self

from vacate.cli.lines import PlainLines, json_line
from vacate.cli.output import on_terminal, say
from vacate.clock import monotonic, utcnow
from vacate.drain.events import Event
from vacate.durations import format_duration
from vacate.report.summary import roughly
from vacate.roll.events import RollEvent
from vacate.text import counted, name_some, printable

if TYPE_CHECKING:
    from rich.text import Text

_BAR = 20
_MOST_CAUSES = 6


def time_left(eta: datetime, now: datetime) -> str:
    seconds = (eta - now).total_seconds()
    return f"about {roughly(seconds)} left" if seconds >= 5 else ""


def describe(event: RollEvent) -> str:
    """The line that an event leaves, or ""."""
    node, nodes = f"node/{event.node}", counted(event.total, "node")
    return {
        "begun": f"resuming: {event.done} of {nodes} rolled" if event.code == "Resumed" else f"rolling {nodes}",
        "paused": f"waiting to {'start the next node' if event.done < event.total else 'end'}: {event.message}",
        "running": f"{node} running the command",
        "output": f"[{event.node}] {event.message.expandtabs()}",
        "waiting": f"waiting for {node}: {event.message}",
        "returning": f"waiting for {node}: {event.message}",
        "rolled": f"{node} rolled ({event.done} of {event.total}){', ' if event.message else ''}{event.message}",
        "dropped": f"{node} left out: {event.message}",
        "omitted": "" if event.code == "HasVersion" else f"{node} skipped: {event.message}",
        "halted": f"{node} failed, so no further node will start",
        "stopped": f"paused with {event.done} of {nodes} rolled"
        + (f": {event.message}" if event.message else ". To finish, run it again without --pause-after"),
        "completed": f"rolled {nodes}",
    }.get(event.type, "")


class RollProgress:
    """A context manager and an event callback."""

    def __init__(self, *, as_json: bool) -> None:
        self._as_json, self._plain, self._live = as_json, PlainLines(), None
        self._started = monotonic()
        self._done = self._total = 0
        self._eta: datetime | None = None
        self._left = ""  # as it was last said
        self._pause, self._begun = "", False
        self._doing: dict[str, str] = {}  # replaced whole, as the terminal is drawn from another thread
        if not as_json and on_terminal():
            from vacate.cli.live import LiveView

            self._live = LiveView(headline=self._headline)
        self.on_progress = self._live.progress if self._live else None

    def __enter__(self) -> Self:
        self._started = monotonic()
        return self

    def __exit__(self, *details: object) -> None:
        if self._live:
            self._live.__exit__(*details)

    def __call__(self, event: Event | RollEvent) -> None:
        if self._as_json:
            json_line(event)
        elif isinstance(event, Event):
            if event.type == "draining":
                self._forget(event.node)
            (self._live or self._plain)(event)
        elif self._live:
            self._track(event)
            # The progress bar appears with the first line, so a wait that comes before that needs a line of its own.
            in_bar = self._begun and event.type in ("paused", "waiting", "returning")
            self._begun |= event.type == "begun"
            if not in_bar and (line := describe(event)):
                style = {"output": "dim", "rolled": "green", "completed": "bold green", "halted": "bold red"}
                self._live.print(line, style.get(event.type, ""))
        elif line := describe(event):
            say(line, sys.stderr if event.type in ("paused", "waiting", "returning", "dropped", "halted") else None)
            if event.eta and (left := time_left(event.eta, event.time)) not in ("", self._left):
                self._left = left
                say(left, sys.stderr)

    def _track(self, event: RollEvent) -> None:
        self._done, self._total = event.done, event.total
        if event.type in ("begun", "started", "rolled"):
            self._eta = event.eta
        if event.type in ("begun", "paused", "started"):
            self._pause = event.message
        elif event.type in ("waiting", "running", "returning"):
            self._doing = self._doing | {event.node: event.message or "running the command"}
        elif event.type != "output":
            self._forget(event.node)

    def _forget(self, name: str) -> None:
        self._doing = {node: text for node, text in self._doing.items() if node != name}

    def _headline(self) -> "Text":
        from rich.text import Text

        filled = _BAR * self._done // max(1, self._total)
        elapsed = format_duration(int(monotonic() - self._started))
        text = Text.assemble(("█" * filled, "green"), ("░" * (_BAR - filled), "dim"))
        text.append(f" {self._done} of {counted(self._total, 'node')} rolled", "bold")
        left = self._eta and time_left(self._eta, utcnow())
        text.append(f"  {elapsed}{f', {left}' if left else ''}", "dim")
        if self._pause:
            text.append(f"\n{printable(self._pause)}", "yellow")
        causes = defaultdict(list)
        for node, doing in self._doing.items():
            causes[doing].append(node)
        for doing, nodes in list(causes.items())[:_MOST_CAUSES]:
            text.append(f"\n{counted(len(nodes), 'node') if nodes[1:] else f'node/{printable(nodes[0])}'}  ", "bold")
            text.append(printable(doing), "cyan")
            text.append(f"  {printable(name_some(nodes, 3))}" if nodes[1:] else "", "dim")
        if rest := list(causes.values())[_MOST_CAUSES:]:
            text.append(f"\nand {counted(sum(map(len, rest)), 'more node')}", "dim")
        return text
