"""Folds the events of a drain or a roll into each node's phases. Pure."""

from dataclasses import dataclass, field
from datetime import datetime

from vacate.drain.events import Event
from vacate.report.figures import NodeReport, Phase, PhaseName
from vacate.roll.events import RollEvent
from vacate.roll.state import RollState

_PHASES: dict[str, PhaseName] = {
    "cordoned": "waiting",
    "draining": "draining",
    "drained": "drained",
    "running": "running",
    "returning": "returning",
}


@dataclass
class _Node:
    outcome: str = "notStarted"
    cordoned_at: datetime | None = None
    drained_at: datetime | None = None
    returned_at: datetime | None = None
    pods_moved: int | None = 0
    message: str = ""
    phases: list[Phase] = field(default_factory=list)
    current: tuple[PhaseName, datetime] | None = None

    def enter(self, name: PhaseName | None, time: datetime) -> None:
        if self.current and self.current[0] == name:
            return
        if self.current:
            self.phases.append(Phase(name=self.current[0], start=self.current[1], end=time))
        self.current = (name, time) if name else None


class NodeLog:
    def __init__(self, *, rolling: bool) -> None:
        self._rolling = rolling
        self._nodes: dict[str, _Node] = {}
        self.in_progress: set[str] = set()  # the nodes on which a pod's loss is this run's doing
        self.last_uncordon: datetime | None = None

    def add_stored(self, name: str, state: RollState) -> None:
        """A member of a roll, with what earlier runs recorded of it. A phase that they did not end is left out."""
        node = self._nodes[name] = _Node(pods_moved=state.pods_moved or 0)
        if not (state.is_done or state.is_begun):
            return
        node.outcome = "rolled" if state.is_done else "failed" if state.failed else "unfinished"
        node.cordoned_at, node.drained_at, node.returned_at = state.cordoned, state.drained, state.finished
        node.pods_moved = state.pods_moved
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
        self._nodes[name] = _Node("unfinished", pods_moved=None, message="its Node was deleted during an earlier run")

    def add(self, event: Event | RollEvent) -> None:
        if not event.node:
            return
        node, kind, time = self._nodes.setdefault(event.node, _Node()), event.type, event.time
        if kind in ("started", "cordoned", "draining"):
            node.outcome, node.message = "unfinished", ""
            self.in_progress.add(event.node)
        if kind in _PHASES:
            node.enter(_PHASES[kind], time)
        if kind == "cordoned":
            node.cordoned_at = node.cordoned_at or time
        elif kind in ("evicted", "deleted"):
            node.pods_moved = (node.pods_moved or 0) + 1
        elif kind == "drained":
            node.drained_at = time
            node.outcome = node.outcome if self._rolling else "drained"
        elif kind in ("failed", "halted") and event.code != "Interrupted":
            node.outcome, node.message = "failed", event.message
            node.enter("failed", time)
        elif kind == "uncordoned":
            self.last_uncordon = time
            node.enter(None, time)
        elif kind in ("rolled", "dropped"):
            node.outcome, node.message = kind, event.message
            node.returned_at = time if kind == "rolled" else None
            node.enter(None, time)
            self.in_progress.discard(event.node)

    def reports(self, end: datetime) -> tuple[NodeReport, ...]:
        """In the order in which they were started. A phase that has not ended is cut off at `end`."""
        reports = [
            NodeReport(
                name=name,
                outcome=node.outcome,
                cordoned_at=node.cordoned_at,
                drained_at=node.drained_at,
                returned_at=node.returned_at,
                pods_moved=node.pods_moved,
                message=node.message,
                phases=(
                    *node.phases,
                    *([Phase(name=node.current[0], start=node.current[1], end=end)] if node.current else ()),
                ),
            )
            for name, node in self._nodes.items()
        ]

        def started(node: NodeReport) -> tuple[datetime, str]:
            work = (phase.start for phase in node.phases if phase.name != "waiting")
            return next(work, node.returned_at or end), node.name

        return tuple(sorted(reports, key=started))
