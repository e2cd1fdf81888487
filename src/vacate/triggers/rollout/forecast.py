"""When a rollout is expected to end, at the pace of its finished nodes and within its pools' limits and windows."""

import math
from collections.abc import Mapping, Set
from datetime import datetime, timedelta

from vacate.admission.halts import Stage, Standing
from vacate.admission.index import PoolIndex
from vacate.admission.pools import Pool, closed_until
from vacate.roll.estimate import seconds_to_finish, typical_seconds
from vacate.waits import Code

_HORIZON_SECONDS = 366 * 86400


def expected_end(
    nodes: Mapping[str, Standing],
    started: Mapping[str, datetime],
    stage: Stage,
    soak: float,
    index: PoolIndex,
    now: datetime,
) -> datetime | None:
    """None if no node has finished or none is left, or if only a person can let it go on.

    `started` has when each node was admitted. Nodes that are NotReady, or that a person holds, are left out.
    """
    times, begun, todo = [], {}, set()
    for name, own in nodes.items():
        start = started.get(name)
        if own.state == "Done" and own.finished_at and start:
            times.append((own.finished_at - start).total_seconds())
        elif own.state == "Started" and start:
            begun[name] = (now - start).total_seconds()
        elif own.state in ("Todo", "Started") and own.selected and not own.is_blocked:
            todo.add(name)
    if stage.halted or not times or not (begun or todo):
        return None
    typical = typical_seconds(times, begun.values())
    delay, wait = 0.0, stage.wait
    if wait and wait.until:
        delay = (wait.until - now).total_seconds()
    elif wait and wait.code is Code.Canary:
        delay = typical + soak
    delayed = {name for name in todo if nodes[name].state == "Todo"} - stage.first
    others = index.by_pool((index.nodes.cordoned | index.nodes.not_ready) - begun.keys() - todo)
    members, left = index.by_pool(todo | begun.keys()), 0.0
    for name, pool in index.pools.items():
        limit = pool.limit(index.sizes[name])
        slots = min(limit, max(1, limit - pool.reserve)) - len(others[name])
        earliest = delay if members[name] & delayed else 0
        left = max(left, _seconds_in(pool, members[name], begun, typical, slots, earliest, now))
    return now + timedelta(seconds=left) if left < _HORIZON_SECONDS else None


def _seconds_in(
    pool: Pool, nodes: Set[str], begun: Mapping[str, float], typical: float, slots: int, earliest: float, now: datetime
) -> float:
    """Infinite if the pool will admit no further node as it is."""
    elapsed = [begun[name] for name in nodes & begun.keys()]
    todo = len(nodes) - len(elapsed)
    if todo and (slots < 1 or pool.paused or pool.problem):
        return math.inf
    earliest = max(earliest, pool.min_interval - min(elapsed, default=math.inf))

    def start(free: float) -> float:
        nonlocal earliest
        seconds = max(free, earliest)
        is_restricted = (pool.windows or pool.freezes) and seconds < _HORIZON_SECONDS
        if is_restricted and (opening := closed_until(pool.windows, now + timedelta(seconds=seconds), pool.freezes)):
            seconds = (opening - now).total_seconds()
        earliest = seconds + pool.min_interval
        return seconds

    return seconds_to_finish(typical, elapsed, todo, slots, pool.cooldown, start)
