"""Which of the nodes that could go is the best to take."""

import heapq
import math
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from itertools import takewhile

import msgspec

from vacate.admission.states import NO_COST, Request

MOST_PASSES = 3  # how often the first in line yields to a node whose PDBs allow its disruptions
LOOK_AHEAD = 50
# For a node that must await a pod. On the batch benchmark's jobs, more tries or a lower share only take longer.
MOST_TRIES = 2  # how often it gives way, before it goes last
_SHARE_LOST = 0.5  # of its running work, since that pod and some others end while it waits

Rank = tuple[int, bool, bool, bool, float, int, int, int, str]


class Evictions(msgspec.Struct, frozen=True):
    """What draining a node would move."""

    pods: int = 0
    needs: Mapping[str, int] = {}  # disruptions, by PDB
    has_blocker: bool = False


def cost_rank(request: Request, now: datetime) -> tuple[bool, float]:
    """Whether it goes last, and its lost work. A node that is out of service anyway is best finished."""
    if (cost := request.cost) is NO_COST or request.state == "held":
        return False, 0
    lost = cost.running.seconds(now) if request.state in ("schedulable", "cordonedEarly") else 0
    # Among equals, a node that can go at once is the better.
    return cost.goes_last, lost * _SHARE_LOST + 1 if cost.postponed else lost


def patience(chosen: Request, others: Iterable[Request], now: datetime) -> float:
    """The seconds for which it may await a pod under its cordon: no more than the next best node would lose."""
    peers = (other for other in others if other.uid != chosen.uid and other.priority >= chosen.priority)
    free = (other for other in peers if not (other.cost.postponed or other.cost.goes_last))
    return math.inf if chosen.cost.goes_last else min((cost_rank(other, now)[1] for other in free), default=math.inf)


def rank(
    request: Request, evictions: Evictions, allowed: Mapping[str, int], left: Mapping[str, int], now: datetime
) -> Rank:
    """A node's place in a roll, whose nodes have no age. The lowest goes first.

    `allowed` has each PDB's disruptions, and `left` those that the drains under way leave. Among equals the emptiest
    node wins: the first nodes' pods have no finished node to go to, so they move twice.
    """
    closed = lacking = 0
    for pdb, count in evictions.needs.items():
        closed += not allowed.get(pdb)
        if (short := count - left.get(pdb, 0)) > 0:
            lacking += short
    is_new, is_available = request.state != "held", request.state == "schedulable"
    awaits, lost = cost_rank(request, now)
    is_slow = awaits or evictions.has_blocker
    return -request.priority, is_new, is_slow, is_available, lost, closed, lacking, evictions.pods, request.node


def spend(left: dict[str, int], evictions: Evictions) -> None:
    for pdb, count in evictions.needs.items():
        left[pdb] = max(0, left.get(pdb, 0) - count)


def best_first(
    fitting: list[Request],
    has_blocker: Callable[[Request], bool],
    pdbs_allow: Callable[[Request], bool],
    now: datetime,
) -> tuple[list[Request], Request | None]:
    """Put the best of the highest priority first. Also return the one that yields because of its PDBs, if any."""
    if len(fitting) < 2:
        return fitting, None
    peers = takewhile(lambda request: request.priority == fitting[0].priority, fitting)
    cheapest = heapq.nsmallest(LOOK_AHEAD, peers, key=lambda request: cost_rank(request, now))
    unblocked = (request for request in cheapest if not has_blocker(request))
    best = first = next(unblocked, cheapest[0])
    if first.passed_over < MOST_PASSES and not pdbs_allow(first):
        as_cheap = takewhile(lambda request: cost_rank(request, now) == cost_rank(first, now), unblocked)
        best = next(filter(pdbs_allow, as_cheap), first)
    if best is not fitting[0]:
        fitting = [best, *(request for request in fitting if request is not best)]
    return fitting, None if best is first else first
