"""Bounds how many of a rule's requests are queued at once, so that starting costs no more in a large fleet."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from vacate.api.maintenance import Maintenance
from vacate.api.pool import MaintenancePool
from vacate.kube.objects import Node
from vacate.nodes.rules import is_quorum_member, why_unavailable
from vacate.triggers.requests import has_begun, is_paused
from vacate.waits import Code

SIZE = 32


def group_of(node: Node, pools: Iterable[MaintenancePool]) -> Hashable:
    """Nodes that admission treats alike. Each group has a window, so that one that must wait holds up no other."""
    member = (pool for pool in pools if pool.spec.node_selector.matches(node.labels))
    places = frozenset((pool.name, node.labels.get(pool.spec.topology_key)) for pool in member)
    return places, is_quorum_member(node), bool(why_unavailable(node))


def fills_window(item: Maintenance) -> bool:
    """Whether it waits for its turn. One that is invalid, or waits for people or their pods, may wait for ever."""
    admitted = item.status.condition("Admitted")
    waits_for_pods = admitted and admitted.reason in (Code.Postponed, Code.Notice)
    return not (has_begun(item) or item.terminating or item.status.invalid or is_paused(item) or waits_for_pods)


class Window:
    """A request leaves it on admission, so it never limits a pool's pace. `enqueue` gets the nodes that now fit.

    Those of the least `cost` enter first, so that admission has the best node among those it chooses from.
    """

    def __init__(
        self, enqueue: Callable[..., None], cost: Callable[[str], tuple[bool, float]] = lambda node: (False, 0)
    ) -> None:
        self._enqueue, self._cost = enqueue, cost
        self._groups: dict[str, Hashable] = {}
        self._inside: dict[Hashable, set[str]] = defaultdict(set)
        self._waiting: dict[Hashable, dict[str, None]] = defaultdict(dict)

    def enter(self, node: str, group: Hashable, *, force: bool = False) -> bool:
        """Return whether the node may have a queued request. If not, it waits for room."""
        if self._groups.get(node, group) != group:
            self.leave(node)
        self._groups[node], inside = group, self._inside[group]
        if force or node in inside or len(inside) < SIZE:
            self._waiting[group].pop(node, None)
            inside.add(node)
        else:
            self._waiting[group][node] = None
        return node in inside

    def leave(self, node: str) -> None:
        if (group := self._groups.pop(node, None)) is None:
            return
        inside, waiting = self._inside[group], self._waiting[group]
        inside.discard(node)
        waiting.pop(node, None)
        self._enqueue(*heapq.nsmallest(SIZE - len(inside), waiting, key=self._cost))
        if not (inside or waiting):
            del self._inside[group], self._waiting[group]
