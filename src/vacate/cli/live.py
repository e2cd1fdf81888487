"""Renders drains on a terminal: their pods, grouped by cause. Imported only there, as rich is slow to load."""

from collections.abc import Callable
from contextlib import suppress
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from vacate.clock import monotonic
from vacate.drain.events import Event
from vacate.drain.progress import PodGroup, Progress
from vacate.durations import format_duration
from vacate.text import counted, name_some, printable

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_STYLES = {"stuck": "red", "waiting": "yellow", "leaving": "cyan", "gone": "green", "staying": "dim"}
_MARKS = {"stuck": "✗", "gone": "✓", "staying": "·"}
_INDENT = "    "
_FEWEST_LINES = 3  # for a node; with fewer, the nodes are grouped


class LiveView:
    """A context manager and an event callback; `progress` takes the drains' progress.

    `headline`, if given, is drawn above the nodes.
    """

    def __init__(self, console: Console | None = None, headline: Callable[[], Text] | None = None) -> None:
        self.console = console or Console(highlight=False)
        self._headline = headline
        # Each with the time it began. Replaced whole, as rich draws from a thread of its own.
        self._nodes: dict[str, tuple[Progress, float]] = {}
        self._live = Live(console=self.console, get_renderable=self.__rich__, refresh_per_second=8, transient=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._live.stop()

    def print(self, text: str, style: str = "") -> None:
        """Print a line that stays, above the moving part."""
        with suppress(OSError):  # a terminal that has hung up must not cut the clean-up short
            self._live.start()  # not before the first event: a credential plugin may need the terminal
            self.console.print(Text(printable(text), style), soft_wrap=True)

    def progress(self, progress: Progress) -> None:
        _, began = self._nodes.get(progress.node, (None, monotonic()))
        self._nodes = self._nodes | {progress.node: (progress, began)}

    def __call__(self, event: Event) -> None:
        node = f"node/{event.node}"
        if event.type in ("cordoned", "uncordoned"):
            already = "already " if event.code == "Already" else ""
            self.print(f"{node} {already}{event.type}" + (f" ({event.message})" if event.message else ""))
        elif event.type == "warning":
            self.print(f"Warning: {event.message}", "yellow")
        elif event.code == "PastBudget":
            self.print(f"deleting pod {event.pod} ({event.message})", "yellow")
        elif event.type == "draining" and event.node not in self._nodes:
            self.progress(Progress(event.node))
        elif event.type == "waiting" and not event.pod and event.node not in self._nodes:
            self.print(f"waiting for {node}: {event.message}", "yellow")  # its drain has not begun
        elif event.type in ("drained", "failed"):
            progress, began = self._nodes.get(event.node, (Progress(event.node), monotonic()))
            self._nodes = {name: item for name, item in self._nodes.items() if name != event.node}
            # The error that follows a failure lists the pods that are left.
            height = self.console.height if event.type == "drained" else 1
            with suppress(OSError):
                self.console.print(Group(*self._draw(progress, began, height, event.type)))

    def __rich__(self) -> RenderableType:
        nodes, head = self._nodes, list(self._headline().split()) if self._headline else []
        rows = max(1, self.console.height - 3 - len(head))
        height = max(1, rows // max(1, len(nodes)))
        if height < _FEWEST_LINES and len(nodes) > 1:
            lines = _by_cause([progress for progress, _ in nodes.values()], rows)
        else:
            lines = [line for progress, began in nodes.values() for line in self._draw(progress, began, height, "")]
        for line in (*head, *lines):
            line.truncate(max(10, self.console.width - 3), overflow="ellipsis")
        return Group(*head, *lines)

    def _draw(self, progress: Progress, began: float, height: int, outcome: str) -> list[Text]:
        """At most `height` lines. What needs attention comes first, so a small window cuts off only the rest."""
        now, width = monotonic(), max(10, self.console.width - 3)  # an echoed ^C must not wrap
        style = {"drained": "bold green", "failed": "bold red"}.get(outcome, "bold")
        leaving = counted(progress.count("stuck", "waiting", "leaving", "gone"), "pod")
        title = Text(f"node/{printable(progress.node)} {outcome or 'draining'}", style)
        elapsed = format_duration(round(now - began, 1))
        title.append(f"  {progress.count('gone')} of {leaving} gone, {elapsed}", "not bold dim default")
        lines = [title]
        if progress.wait and not outcome:
            lines += self._wrap("  ", progress.wait.message, "yellow", width)
        for group in progress.groups:
            mark = _MARKS.get(group.state, _SPINNER[int(now * 10) % len(_SPINNER)])
            lines += self._draw_group(group, mark, width)
        if len(lines) > height:
            lines[max(1, height - 1) :] = [Text(f"{_INDENT}…", "dim")] * (height > 1)
        for line in lines:
            line.truncate(width, overflow="ellipsis")
        return lines

    def _draw_group(self, group: PodGroup, mark: str, width: int) -> list[Text]:
        style = _STYLES["leaving" if group.code == "Stopping" else group.state]
        who = group.pods[0] if group.count == 1 else counted(group.count, "pod")
        state = f"staying: {group.message}" if group.state == "staying" else group.message or group.state
        lines = self._wrap(f"  {mark} ", f"{who}  {state}", style, width)
        if group.count > 1:
            lines.append(
                Text(_INDENT + printable(", ".join(group.pods)) + ", …" * (group.count > len(group.pods)), "dim")
            )
        return lines

    def _wrap(self, prefix: str, text: str, style: str, width: int) -> list[Text]:
        lines = Text(printable(text)).wrap(self.console, width - len(_INDENT), overflow="fold")
        return [Text((_INDENT if number else prefix) + line.plain, style) for number, line in enumerate(lines)]


def _by_cause(drains: list[Progress], rows: int) -> list[Text]:
    """At most `rows` lines for many nodes, each under its most pressing cause."""
    causes: dict[str, list[Progress]] = {}
    for drain in drains:
        first = next((group.message or group.state for group in drain.groups if group.state != "staying"), "starting")
        causes.setdefault(drain.wait.message if drain.wait else first, []).append(drain)
    lines: list[Text] = []
    ordered, most = sorted(causes.items(), key=lambda item: -len(item[1])), max(1, (rows - 1) // 2)
    for cause, group in ordered[:most]:
        left = counted(sum(drain.count("stuck", "waiting", "leaving") for drain in group), "pod")
        names = printable(name_some((drain.node for drain in group), 3))
        lines.append(
            Text.assemble((f"{counted(len(group), 'node')} draining", "bold"), (f"  {left} left: {names}", "dim"))
        )
        lines.append(Text(_INDENT + printable(cause), "yellow"))
    if rest := sum(len(group) for _, group in ordered[most:]):
        lines.append(Text(f"and {counted(rest, 'more node')}", "dim"))
    return lines[:rows]
