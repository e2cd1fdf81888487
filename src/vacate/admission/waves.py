"""The nodes of a roll that would be in progress together, if each took as long as any other and nothing changed."""

from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from vacate.admission.decide import admit
from vacate.admission.order import Evictions, Rank, rank, spend
from vacate.admission.pools import CONTROL_PLANE
from vacate.admission.quorum import follows_control_plane
from vacate.admission.states import PoolHistory, PoolState, Request
from vacate.waits import Wait

Waves = list[list[str]]
_ANY_TIME = datetime(2000, 1, 1, tzinfo=UTC)
_LOOK_AHEAD = 8  # for a node that needs other PDBs than its wave does


class Forecast(NamedTuple):
    waves: Waves
    obstacle: Wait | None  # the first wait that only a change to the cluster would end


def forecast(
    requests: Sequence[Request],
    pools: Mapping[str, PoolState],
    limit: int,
    evictions: Mapping[str, Evictions],
    allowed: Mapping[str, int],
    serial: Collection[str] = (),
    *,
    canaries: int = 0,
    now: datetime = _ANY_TIME,
) -> Forecast:
    """Only one of the `serial` nodes is in a wave, and `canaries` workers finish before the others start.

    Pauses, gates and times delay a wave, and do not change it. A node that someone else has cordoned stays so.
    Any other is taken to be available after its turn.
    """
    queues, states = _Queues(requests, evictions, allowed, serial, now), _Pools(pools)
    waves, obstacle = Waves(), None
    members = {request.node for request in requests if CONTROL_PLANE.name in request.pools}
    while True:
        wave, left, has_serial = list[Request](), dict(allowed), False
        while len(wave) < limit and (heads := queues.heads(states.states, left, has_serial)):
            heads = [head for head in heads if not (members and follows_control_plane(head))]
            if 0 < canaries <= sum(map(_may_be_canary, wave)):
                heads = [head for head in heads if head.state == "held" or not _may_be_canary(head)]
            decision = admit(heads, states.states, now)
            if wave and not decision.admitted:
                break
            obstacle = obstacle or (None if decision.admitted else decision.waits[heads[0].uid])
            wave.append(request := decision.admitted or heads[0])
            has_serial |= request.node in serial
            queues.remove(request)
            states.start(request)
            spend(left, evictions[request.node])
        if not wave:
            return Forecast(waves, obstacle)
        waves.append([request.node for request in wave])
        canaries -= sum(map(_may_be_canary, wave))
        for request in wave:
            states.finish(request)
            members.discard(request.node)


def _may_be_canary(request: Request) -> bool:
    return request.state != "notReady" and CONTROL_PLANE.name not in request.pools


class _Queues:
    """Admission treats most nodes alike, so it is shown only the best of each kind. That keeps the forecast linear."""

    def __init__(
        self,
        requests: Sequence[Request],
        evictions: Mapping[str, Evictions],
        allowed: Mapping[str, int],
        serial: Collection[str],
        now: datetime,
    ) -> None:
        self._evictions, self._allowed, self._now = evictions, allowed, now
        self._idle = {item.node: rank(item, evictions[item.node], allowed, allowed, now) for item in requests}
        self._kinds: defaultdict[tuple[tuple[str, ...], bool, Hashable], deque[Request]] = defaultdict(deque)
        for request in sorted(requests, key=lambda request: self._idle[request.node]):
            kind = request.pools, request.node in serial, (request.state, request.updates, request.priority)
            self._kinds[kind].append(replace(request, blocked=None) if request.blocked else request)
        self._zones: dict[tuple[Hashable, str], defaultdict[str, deque[Request]]] = {}

    def remove(self, request: Request) -> None:
        del self._idle[request.node]

    def heads(self, pools: Mapping[str, PoolState], left: Mapping[str, int], has_serial: bool) -> list[Request]:
        """In order: the best of each kind, and the best of those in a zone that is at work."""
        found: dict[Rank, Request] = {}
        for kind, queue in self._kinds.items():
            names, is_serial, _ = kind
            for some in () if is_serial and has_serial else (queue, *self._in_zones(kind, names, queue, pools)):
                if best := self._best(some, left):
                    found[best[0]] = best[1]
        return [found[key] for key in sorted(found)]

    def _in_zones(
        self, kind: Hashable, names: Sequence[str], queue: deque[Request], pools: Mapping[str, PoolState]
    ) -> Iterator[deque[Request]]:
        for name in names:
            if (zone := pools[name].history.last_zone) is None:
                continue
            if (kind, name) not in self._zones:
                by_zone = self._zones[kind, name] = defaultdict(deque)
                for request in queue:
                    by_zone[pools[name].pool.zone_of(request.labels)].append(request)
            yield self._zones[kind, name][zone]

    def _best(self, queue: deque[Request], left: Mapping[str, int]) -> tuple[Rank, Request] | None:
        best, seen = None, list[Request]()
        while queue and len(seen) < _LOOK_AHEAD:
            idle = self._idle.get(queue[0].node)
            if idle and best and best[0] < idle:  # a wave only makes a rank worse
                break
            request = queue.popleft()
            if idle:
                seen.append(request)
                now = rank(request, self._evictions[request.node], self._allowed, left, self._now)
                best = best if best and best[0] < now else (now, request)
        queue.extendleft(reversed(seen))
        return best


class _Pools:
    """The states share their sets with this, so that a start costs the same in a wave of any size."""

    def __init__(self, pools: Mapping[str, PoolState]) -> None:
        self._sets = {
            name: {
                field: set(getattr(state, field)) for field in ("held", "failed", "cordoned", "not_ready", "unhealthy")
            }
            for name, state in pools.items()
        }
        self.states = {
            name: replace(state, pool=state.pool.limits_only(), **self._sets[name]) for name, state in pools.items()
        }

    def start(self, request: Request) -> None:
        for name in request.pools:
            state = self.states[name]
            self._sets[name]["held"].add(request.node)
            if state.pool.topology_key:
                zone = state.pool.zone_of(request.labels)
                self.states[name] = replace(state, zones={zone}, history=PoolHistory(last_zone=zone))

    def finish(self, request: Request) -> None:
        for name in request.pools:
            for field, nodes in self._sets[name].items():
                if field != "cordoned" or request.state == "held":
                    nodes.discard(request.node)
            state = self.states[name]
            if (state.zones and not state.held) or (state.halted and not state.failed):
                zones, halted = state.zones if state.held else frozenset(), state.halted if state.failed else {}
                self.states[name] = replace(state, zones=zones, halted=halted)
