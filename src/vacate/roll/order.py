"""Decides which node goes next, or why none may. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from vacate.kube.objects import Node
from vacate.nodes.lock import working_on
from vacate.nodes.record import PERSONAL, holders
from vacate.nodes.rules import is_quorum_member, quorum_wait, why_being_removed
from vacate.text import name_some
from vacate.waits import Code, Wait

State = Literal["waiting", "active", "done"]


class Member(msgspec.Struct, frozen=True):
    name: str
    state: State = "waiting"
    down: str = ""  # why it is unavailable
    zone: str = ""
    begun: bool = False  # its turn has come, in this run or an earlier one
    failed: bool = False
    blocked: Wait | None = None  # why it may not start, whatever the limit


class Evictions(msgspec.Struct, frozen=True):
    """What draining a node would move."""

    pods: int = 0
    needs: Mapping[str, int] = {}  # disruptions, by PDB


def eligible(members: Sequence[Member], limit: int) -> list[Member] | Wait:
    """The nodes of which one may start now. The list is empty once all have started."""
    unfinished = [member for member in members if member.state != "done"]
    active = [member for member in unfinished if member.state == "active"]
    waiting = [member for member in unfinished if member.state == "waiting"]
    if not waiting:
        return []
    if len(active) >= limit:
        return Wait(Code.PoolFull, f"in progress: {name_some(member.name for member in active)}")
    if failed := [member.name for member in unfinished if member.failed]:
        # A bad update must not reach further nodes just because the roll was run again.
        waiting = [member for member in waiting if member.begun]
        if not waiting:
            return Wait(Code.Retrying, f"what failed last time goes first: {name_some(failed)}")
    zone = _current_zone(members)
    waiting = [member for member in waiting if zone in (None, member.zone)]
    if not waiting:
        return Wait(Code.Zone, f"{zone or 'the nodes without the topology label'} must finish first")
    if all(member.blocked for member in waiting):
        return next(member.blocked for member in waiting if member.blocked)
    waiting = [member for member in waiting if not member.blocked]
    # A node that is down already costs nothing more, and may be what holds up the others.
    down = [member for member in members if member.down or member.state == "active"]
    if len(down) >= limit:
        waiting = [member for member in waiting if member.down]
    if not waiting:
        names = name_some(f"{item.name} is {'in progress' if item.state == 'active' else item.down}" for item in down)
        fix = "Bring those back, leave them out of the selection, or raise --max-unavailable"
        return Wait(Code.Unavailable, f"--max-unavailable {limit} is used up: {names}", fix)
    first = max((member.begun, bool(member.down)) for member in waiting)
    return [member for member in waiting if (member.begun, bool(member.down)) == first]


def why_blocked(node: Node, quorum: Sequence[Node], active: Collection[str], holder: str) -> Wait | None:
    """Why the node may not start now. `quorum` has every quorum member of the cluster."""
    if node.ready and (unhealthy := why_being_removed(node)):
        return Wait(Code.BeingRemoved, f"{node.name} is {unhealthy}", "Wait until it has gone, or leave it out")
    if not is_quorum_member(node):
        return None
    elsewhere = (member.name for member in quorum if _workers(member) - {holder, "", *PERSONAL})
    reason = quorum_wait(node, quorum, {*active, *elsewhere})
    return Wait(reason.code, reason.message) if reason else None


def serial_wait(name: str, serial: Collection[str], active: Iterable[str]) -> Wait | None:
    """`serial` are the nodes whose drains, by the plan, could wait for each other."""
    if name in serial and (busy := [other for other in active if other in serial]):
        return Wait(
            Code.Deadlock, f"the nodes left could wait for {name_some(busy)} and it for them, so it finishes first"
        )
    return None


def _workers(node: Node) -> set[str]:
    return {working_on(node), *(holder.name for holder in holders(node))}


def _current_zone(members: Sequence[Member]) -> str | None:
    """The zone at work, or else one that is partly done. None: any may be next."""
    left = [member for member in members if member.state != "done"]
    for zones in (
        {member.zone for member in left if member.state == "active"},
        {member.zone for member in left if member.begun},
        {member.zone for member in left} & {member.zone for member in members if member.state == "done"},
    ):
        if zones:
            return min(zones)
    return None


def least_disruptive(
    evictions: Mapping[str, Evictions], allowed: Mapping[str, int], draining: Iterable[Evictions]
) -> str:
    """The node whose PDBs allow the most disruptions, once the drains under way have had theirs.

    Among equals, the emptiest: the first nodes' pods have no finished node to go to, so they move twice.
    """
    ranking = _Ranking(evictions, allowed)
    for other in draining:
        ranking.take(other)
    return ranking.first(evictions)


class _Ranking:
    """Keeps each node's cost up to date as drains take disruptions, so that ordering a thousand nodes is quick."""

    def __init__(self, evictions: Mapping[str, Evictions], allowed: Mapping[str, int]) -> None:
        self._allowed = allowed
        self._needed_by: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
        self._idle: dict[str, tuple[int, int, int, str]] = {}
        for name, item in evictions.items():
            closed = sum(not allowed.get(pdb) for pdb in item.needs)
            lacking = sum(max(0, count - allowed.get(pdb, 0)) for pdb, count in item.needs.items())
            self._idle[name] = closed, lacking, item.pods, name
            for pdb, count in item.needs.items():
                self._needed_by[pdb].append((name, count))
        self.reset()

    def reset(self) -> None:
        self._costs = self._idle.copy()
        self._left: dict[str, int] = {}

    def take(self, evictions: Evictions) -> None:
        for pdb, taken in evictions.needs.items():
            before = self._left.get(pdb, self._allowed.get(pdb, 0))
            after = self._left[pdb] = max(0, before - taken)
            for name, count in self._needed_by[pdb] if after < before else ():
                if count > after:
                    closed, lacking, pods, _ = self._costs[name]
                    self._costs[name] = closed, lacking + min(count, before) - after, pods, name

    def first(self, names: Iterable[str]) -> str:
        return min(map(self._costs.__getitem__, names))[-1]


def waves(
    members: Iterable[Member],
    limit: int,
    evictions: Mapping[str, Evictions],
    allowed: Mapping[str, int],
    one_at_a_time: Iterable[Collection[str]] = (),
) -> Iterator[list[str]]:
    """The nodes that would be in progress together, if each took as long as any other and nothing else changed.

    A cordoned node stays so. Any other is taken to be available after its turn.
    """
    idle = {member.name: replace(member, blocked=None) for member in members}
    groups = [{name: replace(idle[name], blocked=Wait(Code.PoolFull, "")) for name in group} for group in one_at_a_time]
    ranking = _Ranking(evictions, allowed)
    while True:
        now, wave = idle.copy(), list[str]()
        ranking.reset()
        while len(wave) < limit:
            candidates = eligible(list(now.values()), limit)
            if isinstance(candidates, Wait) and not wave:  # the roll waits here until one node may start
                candidates = eligible(list(now.values()), len(now) + 1)
            if not candidates or isinstance(candidates, Wait):
                break
            wave.append(name := ranking.first([member.name for member in candidates]))
            for group in groups:
                if group.pop(name, None):
                    now |= {other: member for other, member in group.items() if now[other].state == "waiting"}
            now[name] = replace(idle[name], state="active")
            if len(wave) < limit:
                ranking.take(evictions[name])
        if not wave:
            return
        yield wave
        for name in wave:
            stays = idle[name].down == "cordoned" and not idle[name].begun
            idle[name] = replace(idle[name], state="done", down="cordoned" if stays else "")
