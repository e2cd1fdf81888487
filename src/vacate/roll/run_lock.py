"""Shows that a roll's process is alive, so that a second copy is refused and a dead one is taken over."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from vacate.api.keys import ROLL, ROLL_RUN
from vacate.clock import utcnow
from vacate.errors import NotFoundError, VacateError
from vacate.kube.objects import Node
from vacate.nodes.lock import Claim, NodeLock, claim_on
from vacate.roll.events import RollError
from vacate.roll.fleet import Fleet
from vacate.roll.state import roll_of
from vacate.roll.stops import describe_pauses, pauses_of
from vacate.text import printable
from vacate.waits import Wait


class RunStatus(NamedTuple):
    live: bool = False
    killed: bool = False  # its last run neither goes on nor has ended
    who: str = ""
    waiting: str = ""
    expected_end: datetime | None = None
    paused: str = ""  # by whom, and why


def run_status(nodes: Iterable[Node]) -> dict[str, RunStatus]:
    """Of every unfinished roll, by its name."""
    members: defaultdict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        if ROLL in node.annotations:
            members[roll_of(node)].append(node)
    found = {}
    for roll, own in members.items():
        status = RunStatus(paused=describe_pauses(pauses_of(roll, own)))
        for claim in filter(None, (claim_on(node, ROLL_RUN) for node in own)):
            if not (progress := claim.progress):  # from a release that did not say
                status = status._replace(live=True)
            elif (utcnow() - progress.at).total_seconds() > claim.seconds:
                status = status if status.live else status._replace(killed=True, who=printable(progress.who))
            else:
                said = printable(progress.who), printable(progress.waiting), progress.expected_end
                status = RunStatus(True, False, *said, status.paused)
        found[roll] = status
    return found


class RunLock:
    """A node lock under a key of its own, on one of the roll's nodes."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._lock: NodeLock | None = None
        self._dead: set[Claim | None] = set()

    async def acquire(self) -> None:
        fleet = self._fleet
        nodes = [node for name in sorted(fleet.states) if (node := fleet.nodes.get(name))]
        if not nodes:
            return
        # An earlier run may have it on a node that this one leaves out.
        ours = (*nodes, *(node for node in map(fleet.nodes.get, fleet.omitted) if node and roll_of(node) == fleet.name))
        name = next((node for node in ours if claim_on(node, ROLL_RUN)), nodes[0]).name

        def on_wait(_: Wait) -> None:
            self._dead = {claim_on(node) for node in fleet.nodes.values()} - {None}
            fleet.report("paused", code="OtherRun", message="checking whether an earlier run of this roll is alive")

        def refuse() -> None:
            raise RollError(f"another run is rolling node {name} at this moment. Let it finish, or stop it")

        self._lock = NodeLock(fleet.client, name, fleet.holder.name, key=ROLL_RUN, progress=fleet.progress)
        with suppress(NotFoundError):
            await self._lock.acquire(on_wait, refuse, fleet.explained)

    def may_adopt(self, name: str) -> bool:
        """Whether the node's lock has been silent for as long as the dead run's own, which was waited out."""
        node = self._fleet.nodes.get(name)
        return node is not None and claim_on(node) in self._dead

    async def follow_deletion(self) -> None:
        """Move to another node if this one has gone. Until that works, the nodes' own locks prevent an overlap."""
        if self._lock and not self._fleet.nodes.get(self._lock.node):
            await self.release()
            with suppress(VacateError):
                await self.acquire()

    async def release(self) -> None:
        if self._lock:
            await self._lock.release()
