"""What a roll with no overhead at all would take, in time and in pod moves."""

import heapq
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Placement = Mapping[str, Counter[str]]  # for each node, its pods by Deployment, before the roll


@dataclass(frozen=True)
class Timing:
    start: float  # of a pod, in seconds
    stop: float
    command: float
    allowed: int  # disruptions, by each Deployment's PDB
    heartbeat: float = 0  # 0: nodes have no Lease, so Ready has to do

    def work(self, replicas: int) -> float:
        """To evict so many pods of one Deployment, each batch once the last is replaced, and run the command."""
        return self.command + ((math.ceil(replicas / self.allowed) - 1) * self.start + self.stop if replicas else 0)


def least_seconds(
    timing: Timing,
    placement: Placement,
    order: Sequence[str],
    at_a_time: int,
    beats: Mapping[str, float],
    *,
    canary: bool = False,
) -> float:
    """For nodes taken in this order. `beats` has the time of one heartbeat of each, counted from the roll's start."""
    free = [0.0] * at_a_time
    for node in order:
        end = free[0] + timing.work(max(placement[node].values(), default=0))
        if timing.heartbeat:
            end += (beats[node] - end) % timing.heartbeat
        heapq.heapreplace(free, end)
        if canary and node == order[0]:
            free = [end] * at_a_time
    largest = max(sum(placement.values(), Counter()).values())
    return max(*free, timing.work(largest))


def least_moves(placement: Placement, first: int) -> int:
    """Every pod moves. Those of the `first` nodes have no finished node to go to, and move twice."""
    pods = sorted(apps.total() for apps in placement.values())
    return sum(pods) + sum(pods[:first])
