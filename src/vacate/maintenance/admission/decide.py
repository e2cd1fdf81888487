"""Which request may take its node next, and what each of the others waits for. Pure."""

from collections.abc import Callable, Mapping, Sequence, Set
from datetime import datetime, timedelta
from itertools import islice
from typing import Literal

import msgspec
from msgspec.structs import replace

from vacate.durations import format_duration, timestamp
from vacate.maintenance.admission.halts import Update
from vacate.maintenance.pools import CONTROL_PLANE, Pool, closed_until
from vacate.text import name_some
from vacate.waits import Code, Wait

MOST_PASSES = 3  # how often the first in line yields to a node whose PDBs allow its disruptions
LOOK_AHEAD = 50

# `cordonedEarly`: only by queued Maintenances. `unavailable`: Ready, but cordoned by others or being removed.
NodeState = Literal["held", "schedulable", "cordonedEarly", "unavailable", "notReady"]


class Request(msgspec.Struct, frozen=True, gc=False):
    uid: str
    node: str
    state: NodeState
    pools: tuple[str, ...]
    labels: Mapping[str, str] = {}  # the node's
    priority: int = 0
    has_deadline: bool = False
    passed_over: int = 0
    is_repair: bool = False
    updates: tuple[Update, ...] = ()  # those whose failure on another node halts it
    excluded_by: str = ""  # a Maintenance that holds the node, if that one or this one is exclusive


class PoolState(msgspec.Struct, frozen=True, kw_only=True):
    pool: Pool
    size: int
    held: Set[str] = frozenset()
    failed: Set[str] = frozenset()  # held by failed Maintenances alone
    in_repair: Set[str] = frozenset()  # held by a Repair
    cordoned: Set[str] = frozenset()
    cordoned_early: Set[str] = frozenset()  # unavailable only because queued Maintenances have cordoned them
    not_ready: Set[str] = frozenset()
    unhealthy: Set[str] = frozenset()  # also without a network, or being removed
    domains: Set[str] = frozenset()  # the held nodes' values of the topology key
    halted: Mapping[Update, Wait] = {}
    last_start: datetime | None = None
    last_return: datetime | None = None
    gate_passed_for: str = ""  # a request's UID
    gate_failure: str = ""

    @property
    def limit(self) -> int:
        return self.pool.limit(self.size)

    @property
    def unavailable(self) -> Set[str]:
        return self.held | self.cordoned | self.cordoned_early | self.not_ready | self.unhealthy


class Decision(msgspec.Struct, frozen=True):
    admitted: Request | None
    passed_over: Request | None
    waits: dict[str, Wait]  # by UID
    gates_due: dict[str, Request]  # by pool: whom its gate should be run for


def admit(
    requests: Sequence[Request],
    pools: Mapping[str, PoolState],
    now: datetime,
    *,
    pdbs_allow: Callable[[Request], bool] = lambda request: True,
    has_blocker: Callable[[Request], bool] = lambda request: False,
    busy: Set[str] = frozenset(),
    stop: Wait | None = None,
) -> Decision:
    """Admit at most one of `requests`, which are in queue order: none to a `busy` pool, and none under a `stop`."""
    if stop:
        return Decision(None, None, {request.uid: stop for request in requests}, {})
    waits: dict[str, Wait] = {}
    fitting: list[Request] = []
    known: dict[object, Wait | None] = {}  # a long queue has few distinct cases
    ahead: dict[object, int] = {}
    keys = sorted({state.pool.topology_key for state in pools.values()} - {""})
    any_halted = any(state.halted for state in pools.values())
    for request in requests:
        if request.excluded_by:
            message = f"Maintenance {request.excluded_by} holds node {request.node}, and spec.exclusive forbids sharing"
            waits[request.uid] = Wait(Code.Exclusive, message)
            continue
        if request.has_deadline:
            return Decision(request, None, waits, {})
        domains = tuple(map(request.labels.get, keys)) if keys else ()
        case = (request.pools, request.state, request.is_repair, domains, any_halted and request.updates)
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

    gates_due: dict[str, Request] = {}
    ordered, passed_over = _unblocked_first(fitting, has_blocker, pdbs_allow)
    for request in ordered:
        gated = [state for name in request.pools if _applies(state := pools[name], request, "Gate") and state.pool.gate]
        if not (closed := [state for state in gated if state.gate_passed_for != request.uid]):
            yielded = passed_over and passed_over is not request and set(passed_over.pools) & set(request.pools)
            return Decision(request, passed_over if yielded else None, waits, gates_due)
        for state in gated:
            gates_due.setdefault(state.pool.name, request)
        state = closed[0]
        outcome = f"has not passed: {state.gate_failure}" if state.gate_failure else "has yet to pass"
        waits[request.uid] = Wait(Code.Gate, f"the gate {state.pool.gate} of pool {state.pool.name} {outcome}")
    return Decision(None, None, waits, gates_due)


def request_wait(request: Request, pools: Mapping[str, PoolState], now: datetime) -> Wait | None:
    """The longest of its pools' waits: one that needs a person, then one that time alone will not end."""
    waits = [wait for name in request.pools if (wait := pool_wait(pools[name], request, now))]
    return max(waits, key=lambda wait: (wait.stalled, wait.until is None, wait.until or now), default=None)


def pool_wait(state: PoolState, request: Request, now: datetime) -> Wait | None:
    """Say why the pool cannot take the request's node, or None if it can."""
    pool = state.pool
    if pool.problem:
        return Wait(Code.PoolInvalid, f"pool {pool.name} cannot be used: {pool.problem}")
    if pool.paused:
        return Wait(Code.Paused, f"pool {pool.name} is paused{pool.pause_note}")
    for update in request.updates:
        if update in state.halted:
            return state.halted[update]
    if request.state == "held":  # it takes no further slot
        return _time_wait(state, request, now)
    cordoned = request.state in ("cordonedEarly", "unavailable")  # for a schedulable one, the pool is full
    if pool.name == CONTROL_PLANE.name and cordoned and state.not_ready and not state.held:
        return Wait(Code.ControlPlaneDegraded, f"control-plane node {name_some(state.not_ready)} is not Ready")
    counted = _counted(state, request.state)
    stalled = bool(counted & state.failed) and counted & state.held <= state.failed
    if len(counted) >= state.limit:
        return Wait(Code.PoolFull, _fullness(state, counted), stalled=stalled)
    if not request.is_repair and len(counted - state.in_repair) >= (share := max(1, state.limit - pool.reserve)):
        kept = f"keeps {state.limit - share} of its {state.limit} slots for repairs"
        return Wait(Code.Reserved, f"pool {pool.name} {kept} ({_who(state, counted)})", stalled=stalled)
    if state.domains - {request.labels.get(pool.topology_key, "")}:
        where = name_some(value or "(none)" for value in state.domains)
        return Wait(Code.OtherDomain, f"pool {pool.name} is working in {pool.topology_key}={where}")
    return _time_wait(state, request, now)


def _counted(state: PoolState, node: NodeState) -> Set[str]:
    """The nodes that count against a request. One whose node is unavailable anyway makes nothing worse."""
    match node:
        case "notReady":
            return state.held - state.failed  # or one failed repair would stop all others
        case "unavailable":
            return state.held
        case "cordonedEarly":
            return state.unavailable - state.cordoned_early
    return state.unavailable


def _fullness(state: PoolState, counted: Set[str]) -> str:
    if not counted:
        return f"pool {state.pool.name} allows no node to be unavailable"
    return f"pool {state.pool.name} is full ({len(counted)} of {state.limit} unavailable; {_who(state, counted)})"


def _who(state: PoolState, counted: Set[str]) -> str:
    others = counted - state.held
    groups = {
        "held": counted & state.held - state.failed,
        "failed": counted & state.failed,
        "NotReady": others & state.not_ready,
        "without a network or being removed": others & state.unhealthy - state.not_ready,
        "cordoned": others - state.not_ready - state.unhealthy,
    }
    return "; ".join(f"{label}: {name_some(nodes, 3)}" for label, nodes in groups.items() if nodes)


def _applies(state: PoolState, request: Request, rule: str) -> bool:
    return not (request.is_repair and rule in state.pool.bypass)


def _time_wait(state: PoolState, request: Request, now: datetime) -> Wait | None:
    pool, earliest, wait = state.pool, now, None
    spacings = (("minInterval", state.last_start, pool.min_interval), ("cooldown", state.last_return, pool.cooldown))
    for field, since, seconds in spacings if request.state != "held" and _applies(state, request, "Pacing") else ():
        if since and seconds and (end := since + timedelta(seconds=seconds)) > earliest:
            message = f"pool {pool.name} is within its {field} of {format_duration(seconds)}, until {timestamp(end)}"
            earliest, wait = end, Wait(Code.TooSoon, message, until=end)
    if _applies(state, request, "Windows") and (opening := closed_until(pool.windows, earliest, pool.freezes)):
        message = f"the next window of pool {pool.name} opens at {timestamp(opening)}"
        if freeze := next((item for item in pool.freezes if item.start < opening and earliest < item.until), None):
            frozen = f"pool {pool.name} has a freeze until {timestamp(freeze.until)}"
            message = frozen if freeze.until == opening else f"{frozen}; work can start at {timestamp(opening)}"
        return Wait(Code.OutsideWindow, message, until=opening)
    return wait


def _unblocked_first(
    fitting: list[Request], has_blocker: Callable[[Request], bool], pdbs_allow: Callable[[Request], bool]
) -> tuple[list[Request], Request | None]:
    """Put the best of the highest priority first. Also return the one that yields because of its PDBs, if any."""
    if len(fitting) < 2:
        return fitting, None
    peers = (request for request in islice(fitting, LOOK_AHEAD) if request.priority == fitting[0].priority)
    unblocked = (request for request in peers if not has_blocker(request))
    best = first = next(unblocked, fitting[0])
    if first.passed_over < MOST_PASSES and not pdbs_allow(first):
        best = next(filter(pdbs_allow, unblocked), first)
    if best is not fitting[0]:
        fitting = [best, *(request for request in fitting if request is not best)]
    return fitting, None if best is first else first
