"""Folds the events of a drain or a roll into each node's phases. Pure."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from vacate.api.maintenance import LostWork
from vacate.drain.events import Event
from vacate.report.figures import DELAYS, NodeReport, Phase, PhaseName
from vacate.roll.events import RollEvent
from vacate.roll.state import RollState
from vacate.tenants.work import added_up
from vacate.waits import Code, Wait

_PHASES: dict[str, PhaseName] = {
    "cordoned": "waiting",
    "draining": "draining",
    "drained": "drained",
    "running": "running",
    "returning": "returning",
}
_DELAYS: dict[str, PhaseName] = {Code.Notice: "notice", Code.Postponed: "postponed", Code.HeldByPerson: "heldByPerson"}
_OMITTED = {"Excluded": "excluded", "HasVersion": "upToDate", "OnlyIf": "notNeeded"}
_BEGUN = ("unfinished", "failed")


@dataclass
class _Node:
    outcome: str = "notStarted"
    cordoned_at: datetime | None = None
    drained_at: datetime | None = None
    returned_at: datetime | None = None
    moved_before: int | None = 0  # by earlier runs
    moved: int = 0
    lost_before: tuple[LostWork, ...] = ()
    lost: list[LostWork] = field(default_factory=list)
    message: str = ""
    phases: list[Phase] = field(default_factory=list)
    current: Phase | None = None
    delay_ends: datetime | None = None  # if time alone ends the current phase

    def enter(self, name: PhaseName | None, time: datetime, detail: str = "") -> None:
        if self.current and self.current.name == name:
            self.current = replace(self.current, detail=detail)
            return
        self.phases += self.current_until(time)
        self.current, self.delay_ends = name and Phase(name=name, start=time, end=time, detail=detail), None

    def current_until(self, end: datetime) -> list[Phase]:
        end = min(end, self.delay_ends or end)
        return [replace(self.current, end=max(end, self.current.start))] if self.current else []


class NodeLog:
    def __init__(self, *, rolling: bool) -> None:
        self._rolling = rolling
        self._nodes: dict[str, _Node] = {}
        self._delayed: set[str] = set()  # the nodes that others hold back in the queue
        self._gone: dict[str, NodeReport] = {}  # those that only an earlier report knows
        self.in_progress: set[str] = set()  # the nodes on which a pod's loss is this run's doing
        self.last_uncordon: datetime | None = None

    def add_stored(self, name: str, state: RollState) -> None:
        """A member of a roll, with what earlier runs recorded of it. A phase that they did not end is left out."""
        node = self._nodes[name] = _Node(moved_before=state.pods_moved or 0, lost_before=state.lost_work)
        if state.needed_nothing:
            node.outcome = _OMITTED["OnlyIf"]
        if state.needed_nothing or not (state.is_done or state.is_begun):
            return
        node.outcome = "rolled" if state.is_done else "failed" if state.failed else "unfinished"
        node.message = "it failed in an earlier run" if node.outcome == "failed" else ""
        node.cordoned_at, node.drained_at, node.returned_at = state.cordoned, state.drained, state.finished
        node.moved_before = state.pods_moved
        steps: list[tuple[PhaseName | None, datetime | None]] = [
            ("draining", state.cordoned),
            ("running", state.drained),
            ("returning", state.ran),
            (None, state.finished),
        ]
        for phase, time in steps:
            if time:
                node.enter(phase, time)
        node.current = None

    def add_missing(self, name: str) -> None:
        """What was stored about it went with its Node."""
        self._nodes[name] = _Node("unfinished", moved_before=None, message="its Node was deleted during an earlier run")

    def note_replaced(self, name: str) -> None:
        self._nodes[name].outcome, self._nodes[name].message = "rolled", "replaced after an earlier run"

    def omit(self, name: str, code: str) -> None:
        """A node that was rolled before it was excluded stays rolled."""
        node = self._nodes.setdefault(name, _Node())
        if node.outcome not in ("rolled", _OMITTED[code]):
            node.outcome, node.message = _OMITTED[code], node.message or _left_unfinished(node.outcome)

    def add_lost_work(self, name: str, lost: Iterable[LostWork]) -> None:
        self._nodes.setdefault(name, _Node()).lost += lost

    def add_waits(self, waits: Mapping[str, Wait], time: datetime) -> None:
        """Why each node in a roll's queue may not start."""
        delays = {name: wait for name, wait in waits.items() if wait.code in _DELAYS and name not in self.in_progress}
        for name in self._delayed - delays.keys() - self.in_progress:
            self._nodes[name].enter(None, time)
        for name, wait in delays.items():
            node = self._nodes.setdefault(name, _Node())
            node.enter(_DELAYS[wait.code], time, wait.message)
            node.delay_ends = wait.until
        self._delayed = set(delays)

    def add(self, event: Event | RollEvent) -> None:
        if not event.node:
            return
        node, kind, time = self._nodes.setdefault(event.node, _Node()), event.type, event.time
        if kind in ("started", "omitted"):
            node.enter(None, time)
        if kind in ("started", "cordoned", "draining"):
            node.outcome, node.message = "unfinished", ""
            self.in_progress.add(event.node)
        if kind in _PHASES:
            node.enter(_PHASES[kind], time)
        if kind == "cordoned":
            node.cordoned_at = node.cordoned_at or time
        elif kind == "waiting" and event.code == Code.Postponed:
            node.enter("postponed", time, event.message)
        elif kind in ("evicted", "deleted"):
            node.moved += 1
        elif kind == "drained":
            node.drained_at = time
            node.outcome = node.outcome if self._rolling else "drained"
        elif kind in ("failed", "halted") and event.code != "Interrupted":
            node.outcome, node.message = "failed", event.message
            node.enter("failed", time)
        elif kind == "uncordoned":
            self.last_uncordon = time
            if not (node.current and node.current.name == "returning"):  # it is in service again without its command
                self.in_progress.discard(event.node)
            node.enter(None, time)
        elif kind == "omitted":
            self.omit(event.node, event.code)
        elif kind in ("rolled", "dropped"):
            node.outcome, node.message = kind, event.message
            node.returned_at = time if kind == "rolled" else None
            node.enter(None, time)
            self.in_progress.discard(event.node)

    def add_earlier(self, entries: Iterable[NodeReport], until: datetime) -> None:
        """The nodes of a report that was written at `until`. Call it once."""
        earlier = {entry.name: entry for entry in entries}
        for name in self._nodes.keys() - earlier.keys():
            node = self._nodes[name]
            if node.outcome == "upToDate" or (node.returned_at and node.returned_at <= until):
                del self._nodes[name]  # a replacement, whose story is told under the old node's name
        for name, entry in earlier.items():
            if name in self._nodes:
                _continue(self._nodes[name], entry, until)
            elif entry.outcome in (*_BEGUN, "notStarted"):
                self._gone[name] = replace(entry, outcome="dropped", message=entry.message or "it has left the roll")
            else:
                self._gone[name] = entry

    def reports(self, end: datetime) -> tuple[NodeReport, ...]:
        """In the order in which they were started. A phase that has not ended is cut off at `end`."""
        reports = {
            name: NodeReport(
                name=name,
                outcome=node.outcome,
                cordoned_at=node.cordoned_at,
                drained_at=node.drained_at,
                returned_at=node.returned_at,
                pods_moved=(node.moved_before or 0) + node.moved if node.moved else node.moved_before,
                message=node.message,
                phases=(*node.phases, *node.current_until(end)),
                lost_work=tuple(added_up((*node.lost_before, *node.lost))),
            )
            for name, node in self._nodes.items()
        }

        def started(node: NodeReport) -> tuple[datetime, str]:
            work = (phase.start for phase in node.phases if phase.name not in ("waiting", *DELAYS))
            return next(work, node.returned_at or end), node.name

        return tuple(sorted((reports | self._gone).values(), key=started))


def _left_unfinished(outcome: str) -> str:
    return "an earlier run left it unfinished" if outcome in _BEGUN else ""


def _continue(node: _Node, earlier: NodeReport, until: datetime) -> None:
    """A killed run may have stored less than it reported, or more."""
    later = [replace(phase, start=max(phase.start, until)) for phase in node.phases if phase.end > until]
    node.phases = [*earlier.phases, *later]
    node.cordoned_at = earlier.cordoned_at or node.cordoned_at
    node.drained_at = node.drained_at or earlier.drained_at
    counts = [count for count in (node.moved_before, earlier.pods_moved) if count is not None]
    node.moved_before = max(counts, default=None)
    node.lost_before = max(
        earlier.lost_work, node.lost_before, key=lambda lost: (sum(item.pod_seconds for item in lost), len(lost))
    )
    if (node.outcome == "upToDate" and earlier.outcome in ("rolled", *_BEGUN)) or (
        node.outcome in ("excluded", "notNeeded") and earlier.outcome == "rolled"
    ):
        node.outcome = "rolled"
    if node.outcome == "excluded" and earlier.outcome == "failed":
        node.message = f"it had failed: {earlier.message}"
    elif node.outcome == earlier.outcome and not (later or node.current):
        node.message = earlier.message or node.message
    if node.outcome == "rolled":
        node.returned_at = node.returned_at or earlier.returned_at
