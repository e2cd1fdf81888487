"""Which of the nodes that could go is the best to take."""

from collections.abc import Callable, Mapping
from itertools import islice

import msgspec

from vacate.admission.states import Request

MOST_PASSES = 3  # how often the first in line yields to a node whose PDBs allow its disruptions
LOOK_AHEAD = 50

Rank = tuple[int, bool, bool, int, int, int, str]


class Evictions(msgspec.Struct, frozen=True):
    """What draining a node would move."""

    pods: int = 0
    needs: Mapping[str, int] = {}  # disruptions, by PDB


def rank(request: Request, evictions: Evictions, allowed: Mapping[str, int], left: Mapping[str, int]) -> Rank:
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
    return -request.priority, is_new, is_available, closed, lacking, evictions.pods, request.node


def spend(left: dict[str, int], evictions: Evictions) -> None:
    for pdb, count in evictions.needs.items():
        left[pdb] = max(0, left.get(pdb, 0) - count)


def unblocked_first(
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
