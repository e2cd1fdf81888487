"""How long the rest of a roll or a rollout may take. Pure."""

import heapq
from collections.abc import Callable, Collection
from datetime import datetime
from statistics import median_low

from vacate.roll.state import RollState


def seconds_left(states: Collection[RollState], limit: int, cooldown: float, now: datetime) -> float | None:
    """If each node takes the typical time, `limit` at once. None before the first has finished."""
    times = [(state.finished - state.cordoned).total_seconds() for state in states if state.finished and state.cordoned]
    if not times:
        return None
    begun = [(now - (state.cordoned or now)).total_seconds() for state in states if state.is_begun]
    todo = sum(state.phase == "todo" for state in states)
    return seconds_to_finish(typical_seconds(times, begun), begun, todo, limit, cooldown)


def typical_seconds(times: Collection[float], begun: Collection[float]) -> float:
    """The median of the finished nodes, as a node that failed and waited overnight says nothing about the others.

    The quickest finish first, so those that have begun, and have already taken longer, count too.
    """
    longest = max(times)
    return max(0.0, median_low([*times, *(elapsed for elapsed in begun if elapsed > longest)]))


def seconds_to_finish(
    typical: float,
    begun: Collection[float],
    todo: int,
    limit: int,
    cooldown: float,
    start: Callable[[float], float] = lambda seconds: seconds,
) -> float:
    """`begun` has how long each node in progress has taken. `start` says when a node starts whose slot is free then."""
    ends = [min(typical, max(0.0, typical - elapsed)) for elapsed in begun]
    ends = sorted(ends + [0.0] * (min(limit, len(ends) + todo) - len(ends)))
    for _ in range(todo):
        heapq.heapreplace(ends, start(ends[0] + cooldown) + typical)
    return max(ends, default=0.0)
