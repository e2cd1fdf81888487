"""Which request may take its node next, and what each of the others waits for."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from vacate.admission.order import best_first, patience
from vacate.admission.pools import CONTROL_PLANE, ROLL_POOL, Pool, closed_until
from vacate.admission.quorum import quorum_wait
from vacate.admission.states import PoolState, Request
from vacate.durations import format_duration, timestamp
from vacate.kube.objects import Node
from vacate.text import name_some
from vacate.waits import Code, Wait


class AdmissionDecision(msgspec.Struct, frozen=True):
    admitted: Request | None
    passed_over: Request | None
    waits: dict[str, Wait]  # by UID
    gates_due: dict[str, Request]  # by pool: whom its gate should be run for
    patience: float = math.inf  # for how many seconds the admitted node may await a pod, before it gives way


def admit(
    requests: Sequence[Request],
    pools: Mapping[str, PoolState],
    now: datetime,
    *,
    pdbs_allow: Callable[[Request], bool] = lambda request: True,
    has_blocker: Callable[[Request], bool] = lambda request: False,
    busy: Set[str] = frozenset(),
    repairs_wait_in: Set[str] = frozenset(),
    stop: Wait | None = None,
) -> AdmissionDecision:
    """Admit at most one of `requests`, which are in queue order: none to a `busy` pool, and none under a `stop`."""
    if stop:
        return AdmissionDecision(None, None, {request.uid: stop for request in requests}, {})
    waits: dict[str, Wait] = {}
    fitting: list[Request] = []
    known: dict[object, Wait | None] = {}  # a long queue has few distinct cases
    ahead: dict[object, int] = {}
    zoned = [state for state in pools.values() if state.pool.topology_key]
    keys = [state.pool.topology_key for state in zoned]
    any_halted = any(state.halted for state in pools.values())
    any_canary = any(state.canaries for state in pools.values())
    for request in requests:
        if request.blocked:
            waits[request.uid] = request.blocked
            continue
        if repairs_wait_in and request.cost.postponed and not repairs_wait_in.isdisjoint(request.pools):
            waits[request.uid] = request.cost.postponed
            continue
        if request.has_deadline:
            return AdmissionDecision(request, None, waits, {})
        zones = tuple(map(request.labels.get, keys)) if keys else ()
        which = request.state == "held" and request.node  # it may itself be what fills a pool
        updates = any_halted and request.updates, any_canary and (request.update, request.canary)
        case = (request.pools, request.state, which, request.is_repair, zones, updates)
        try:
            wait = known[case]
        except KeyError:
            wait = known[case] = request_wait(request, pools, now)
        if wait is None:
            if not busy or busy.isdisjoint(request.pools):
                fitting.append(request)
        elif wait.until and request.state != "held":
            position = ahead[request.pools] = ahead.get(request.pools, -1) + 1
            spacing = max(pools[name].pool.min_interval for name in request.pools)
            later = timedelta(seconds=min(position * spacing, 1e9))
            # `Pacing` may be bypassed, so a Repair does not count on the intervals of those before it.
            waits[request.uid] = wait if request.is_repair else replace(wait, until=wait.until + later)
        else:
            waits[request.uid] = wait
    for state in zoned:
        fitting = _finish_zone(state, fitting, waits)

    gates_due: dict[str, Request] = {}
    ordered, passed_over = best_first(fitting, has_blocker, pdbs_allow, now)
    for request in ordered:
        own = (pools[name] for name in request.pools)
        gated = [state for state in own if state.pool.gate and _applies(state, request, "Gate")]
        if not (closed := [state for state in gated if state.gate_passed_for != request.uid]):
            yielded = passed_over and passed_over is not request and set(passed_over.pools) & set(request.pools)
            return AdmissionDecision(
                request, passed_over if yielded else None, waits, gates_due, patience(request, fitting, now)
            )
        for state in gated:
            gates_due.setdefault(state.pool.name, request)
        pool, failure = closed[0].pool, closed[0].gate_failure
        outcome = f"has not passed: {failure}" if failure else "has yet to pass"
        waits[request.uid] = Wait(Code.Gate, f"the gate {pool.gate} of {pool} {outcome}", pool=pool.name)
    return AdmissionDecision(None, None, waits, gates_due)


def _finish_zone(state: PoolState, fitting: list[Request], waits: dict[str, Wait]) -> list[Request]:
    """Planned work stays in the zone of the last start while a request there, of no lower priority, could go."""
    pool, zone = state.pool, state.history.last_zone
    own = [request for request in fitting if pool.name in request.pools and request.state != "held"]
    left = [request.priority for request in own if pool.zone_of(request.labels) == zone]
    if zone is None or not left:
        return fitting
    wait, priority = _zone_wait(pool, {zone}), max(left)
    for request in own:
        if pool.zone_of(request.labels) != zone and request.priority <= priority and not request.is_repair:
            waits[request.uid] = wait
    return [request for request in fitting if request.uid not in waits]


def request_wait(request: Request, pools: Mapping[str, PoolState], now: datetime) -> Wait | None:
    """The longest of its pools' waits: one that needs a person, then one that time alone will not end."""
    waits = [replace(wait, pool=name) for name in request.pools if (wait := pool_wait(pools[name], request, now))]
    return max(waits, key=lambda wait: (wait.stalled, wait.until is None, wait.until or now)) if waits else None


def pool_wait(state: PoolState, request: Request, now: datetime) -> Wait | None:
    """Say why the pool cannot take the request's node, or None if it can."""
    pool = state.pool
    if pool.problem:
        return Wait(Code.PoolInvalid, f"{pool} cannot be used: {pool.problem}")
    if wait := _pause_wait(pool):
        return wait
    for update in request.updates:
        if update in state.halted:
            return state.halted[update]
    if pool.name == CONTROL_PLANE.name:
        busy = state.counted_against(request) & state.held
        if wait := quorum_wait(request.node, busy, state.not_ready):
            return replace(wait, stalled=bool(busy) and busy <= state.failed)
    if request.state == "held":  # it takes no further slot
        return _time_wait(state, request, now)
    if not state.has_room_to_spare and (wait := _room_wait(state, request)):
        return wait
    has_zone = state.zones and not (_repairs_dead_node(state, request) and state.held <= state.idle)
    if has_zone and state.zones - {pool.zone_of(request.labels)}:
        return _zone_wait(pool, state.zones)
    if request.state != "notReady" and 0 < request.canary <= len(canaries := state.canaries.get(request.update, ())):
        return Wait(Code.Canary, f"the same steps have yet to succeed on the canary, {name_some(canaries)}")
    return _time_wait(state, request, now)


def first_step_wait(pools: Iterable[Pool], node: Node, now: datetime, *, is_repair: bool = False) -> Wait | None:
    """Asked of a node that is held, since its drain may have outlasted a window, or met a freeze or a pause."""
    request, down = Request("", node.name, "held", (), is_repair=is_repair), set() if node.ready else {node.name}
    waits = (
        _pause_wait(pool) or _time_wait(PoolState(pool=pool, size=0, not_ready=down), request, now) for pool in pools
    )
    return max(filter(None, waits), key=lambda wait: (wait.until is not None, wait.until or now), default=None)


def _pause_wait(pool: Pool) -> Wait | None:
    return Wait(Code.Paused, f"{pool} is paused{pool.pause_note}") if pool.paused else None


def _room_wait(state: PoolState, request: Request) -> Wait | None:
    pool, limit, counted = state.pool, state.limit, state.counted_against(request)
    stalled = bool(counted & state.failed) and counted & state.held <= state.failed
    if not limit:
        return Wait(Code.PoolFull, f"{pool} allows no node to be unavailable")
    if len(counted) >= limit and pool.name == ROLL_POOL:
        fix = "Bring those back, leave them out of the selection, or raise --max-unavailable"
        return Wait(Code.PoolFull, f"--max-unavailable {limit} is used up ({_who(state, counted)})", fix)
    if len(counted) >= limit:
        message = f"{pool} is full ({len(counted)} of {limit} unavailable; {_who(state, counted)})"
        return Wait(Code.PoolFull, message, stalled=stalled)
    share = max(1, limit - pool.reserve)
    if not request.is_repair and len(counted - state.in_repair) >= share:
        message = f"{pool} keeps {limit - share} of its {limit} slots for repairs ({_who(state, counted)})"
        return Wait(Code.Reserved, message, stalled=stalled)
    return None


def _who(state: PoolState, counted: Set[str]) -> str:
    others = counted - state.held
    groups = {
        "held": counted & state.held - state.failed,
        "failed": counted & state.failed,
        "NotReady": others & state.not_ready,
        "gone, being removed or without a network": others & state.unhealthy - state.not_ready - state.damaged.keys(),
        "cordoned": others - state.not_ready - state.unhealthy,
    }
    for name in sorted(others & state.damaged.keys() - state.not_ready)[:3]:
        groups[f"finished, but {state.damaged[name].message}"] = {name}
    return "; ".join(f"{label}: {name_some(nodes, 3)}" for label, nodes in groups.items() if nodes)


def _zone_wait(pool: Pool, zones: Set[str]) -> Wait:
    where = name_some(zone or "(none)" for zone in zones)
    return Wait(Code.OtherDomain, f"{pool} is working in {pool.topology_key}={where}", pool=pool.name)


def _repairs_dead_node(state: PoolState, request: Request) -> bool:
    return request.is_repair and request.node in state.not_ready


def _applies(state: PoolState, request: Request, rule: str) -> bool:
    if rule == "Windows" and _repairs_dead_node(state, request):
        return False  # its pods are down already
    return not (request.is_repair and rule in state.pool.bypass)


def _time_wait(state: PoolState, request: Request, now: datetime) -> Wait | None:
    pool, history, earliest, wait = state.pool, state.history, now, None
    is_paced = (pool.min_interval or pool.cooldown) and request.state != "held" and _applies(state, request, "Pacing")
    spacings = ("minInterval", history.last_start, pool.min_interval), ("cooldown", history.last_return, pool.cooldown)
    for field, since, seconds in spacings if is_paced else ():
        if since and seconds and (end := since + timedelta(seconds=seconds)) > earliest:
            message = f"{pool} is within its {field} of {format_duration(seconds)}, until {timestamp(end)}"
            earliest, wait = end, Wait(Code.TooSoon, message, until=end)
    has_hours = (pool.windows or pool.freezes) and _applies(state, request, "Windows")
    if has_hours and (opening := closed_until(pool.windows, earliest, pool.freezes)):
        message = f"the next window of {pool} opens at {timestamp(opening)}"
        if freeze := next((item for item in pool.freezes if item.start < opening and earliest < item.until), None):
            frozen = f"{pool} has a freeze until {timestamp(freeze.until)}"
            message = frozen if freeze.until == opening else f"{frozen}; work can start at {timestamp(opening)}"
        return Wait(Code.OutsideWindow, message, until=opening)
    return wait
