"""Which nodes are in which pools, and which of them are unavailable. Kept up to date a node at a time."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from msgspec.structs import replace

from vacate.admission.holds import person_wait
from vacate.admission.pools import CONTROL_PLANE, DEFAULT, Pool
from vacate.admission.states import Held, NodeState, PoolHistory, PoolState
from vacate.api.keys import HELD_BY, MAINTENANCE_HOLDER, ROLL_HOLDER
from vacate.api.maintenance import Maintenance
from vacate.kube.objects import Node
from vacate.nodes.lock import working_on
from vacate.nodes.record import holders, other_holders, own_labels, own_taints
from vacate.nodes.rules import is_quorum_member, why_being_removed, why_unhealthy
from vacate.waits import Code, Wait


class _Groups(NamedTuple):
    not_ready: set[str]
    unhealthy: set[str]  # unavailable whether or not it is cordoned
    being_removed: set[str]  # and Ready
    cordoned: set[str]
    cordoned_by_others: set[str]  # not by Maintenances alone
    held_by_people: set[str]  # kept so that `node_changed` reports when a person takes or releases a node
    rolled: set[str]  # quorum members that a roll holds, with or without a slot
    locked: set[str]  # those of them on which a command runs


class PoolIndex:
    """`supplied` has the pools of those who bring their own: an SR-IOV rule, or a roll with its flags."""

    def __init__(self, pools: Iterable[Pool], supplied: Mapping[str, Sequence[Pool]], nodes: Iterable[Node]) -> None:
        self.declared = {pool.name: pool for pool in sorted(pools, key=lambda pool: pool.name)}
        self.supplied = dict(supplied)
        self._extra = {pool.name: pool for some in supplied.values() for pool in some}
        self.pools = self.declared | {DEFAULT.name: DEFAULT, CONTROL_PLANE.name: CONTROL_PLANE} | self._extra
        self.sizes: Counter[str] = Counter()
        self.nodes = _Groups(*(set() for _ in _Groups._fields))
        self.damaged: Mapping[str, Wait] = {}  # finished nodes that are no longer well
        self._memberships: dict[str, tuple[str, ...]] = {}
        self._uids: dict[str, str] = {}
        for node in nodes:
            self.node_changed(None, node)

    def node_changed(self, old: Node | None, new: Node | None) -> bool:
        """Return whether admission could care."""
        flags = _flags(new) if new else ()
        if old and new and old.labels == new.labels and flags == tuple(old.name in group for group in self.nodes):
            return False
        if (node := old or new) and node.name in self._uids:
            self.sizes.subtract(self._memberships.pop(node.name))
            del self._uids[node.name]
            for group in self.nodes:
                group.discard(node.name)
        if new:
            self._memberships[new.name], self._uids[new.name] = self.select(new), new.uid
            self.sizes.update(self._memberships[new.name])
            for group, flag in zip(self.nodes, flags, strict=True):
                if flag:
                    group.add(new.name)
        return True

    def select(self, node: Node) -> tuple[str, ...]:
        names = [name for name, pool in self.declared.items() if pool.selects(node)]
        if is_quorum_member(node):
            names.append(CONTROL_PLANE.name)
        return (*(names or [DEFAULT.name]), *(name for name, pool in self._extra.items() if pool.selects(node)))

    def counted_in(self, node: str) -> tuple[str, ...]:
        """Every pool against which the node counts when it is unavailable."""
        return self._memberships.get(node, ())

    def held_in(self, node: str, uid: str, before: Sequence[str] = ()) -> tuple[str, ...]:
        """A held Node that has gone still counts where it did `before`, or everywhere if that is unknown."""
        present = self.counted_in(node)
        if self._uids.get(node) == uid:
            return present
        return tuple(name for name in self.pools if name in present or name in before) or tuple(self.pools)

    def must_fit(self, node: str, supplier: str = "") -> tuple[str, ...]:
        """The pools that a request must fit in. Those that it supplies stand in for the default pool."""
        names = self.counted_in(node)
        if not self._extra:
            return names
        own = [pool.name for pool in self.supplied.get(supplier, ()) if pool.name in names]
        return (*(name for name in names if name not in self._extra and not (own and name == DEFAULT.name)), *own)

    def by_pool(self, nodes: Iterable[str]) -> dict[str, set[str]]:
        groups: dict[str, set[str]] = {name: set() for name in self.pools}
        for node in nodes:
            for name in self._memberships.get(node, ()):
                groups[name].add(node)
        return groups

    def node_state(self, name: str, *, cordon_due: bool = False) -> NodeState:
        """Of a node that is not held."""
        nodes = self.nodes
        if name in nodes.not_ready:
            return "notReady"
        if name in nodes.unhealthy or name in nodes.cordoned_by_others or name in self.damaged:
            return "unavailable"
        return "cordonedEarly" if cordon_due or name in nodes.cordoned else "schedulable"

    def removal_wait(self, node: Node) -> Wait | None:
        """An update waits for a node that is being removed, which could vanish under it."""
        if node.name not in self.nodes.being_removed:
            return None
        return Wait(Code.BeingRemoved, f"{node.name} is {why_being_removed(node)}", "Wait until it has gone")

    def states(
        self,
        held: Sequence[Held],
        history: Mapping[str, PoolHistory],
        find_node: Callable[[str], Node | None],
        cordons_due: Set[str] = frozenset(),
    ) -> dict[str, PoolState]:
        """`cordons_due` are the nodes that queued Maintenances have cordoned, or are about to."""
        nodes, taken = self.nodes, self.by_pool(())
        for item in held:
            for name in item.pools:
                taken[name].add(item.node)
        working = {item.node for item in held if not item.failed}
        in_repair = {item.node for item in held if item.is_repair}
        busy = {item.node for item in held if not (item.failed or item.is_idle)}
        rolled = nodes.rolled - taken[CONTROL_PLANE.name]
        taken[CONTROL_PLANE.name] |= rolled
        early = cordons_due - nodes.unhealthy - nodes.cordoned_by_others
        cordoned_early, cordoned = self.by_pool(early), self.by_pool(nodes.cordoned - early)
        not_ready, unhealthy = self.by_pool(nodes.not_ready), self.by_pool(nodes.unhealthy | self.damaged.keys())
        states = {}
        for name, pool in self.pools.items():
            past, zones = history.get(name, PoolHistory()), set()
            for node in map(find_node, taken[name] if pool.topology_key else ()):
                zones.add(pool.zone_of(own_labels(node)) if node else past.last_zone)
            states[name] = PoolState(
                pool=pool,
                size=self.sizes[name],
                held=taken[name],
                failed=taken[name] - working - rolled,
                idle=taken[name] - busy - rolled,
                in_repair=taken[name] & in_repair,
                cordoned=cordoned[name],
                cordoned_early=cordoned_early[name],
                not_ready=not_ready[name],
                unhealthy=unhealthy[name],
                damaged=self.damaged,
                draining=rolled - nodes.locked if pool is CONTROL_PLANE else frozenset(),
                zones={zone for zone in zones if zone is not None},
                history=past if pool.topology_key else replace(past, last_zone=None),
            )
        return states

    def started(self, node: Node, history: PoolHistory) -> dict[str, PoolHistory]:
        """What work on the node, at the times of `history`, adds to each of its pools' histories."""
        pools = (self.pools[name] for name in self.counted_in(node.name))
        labels = own_labels(node)
        return {
            pool.name: replace(history, last_zone=pool.zone_of(labels) if pool.topology_key else None) for pool in pools
        }


def exclusion_wait(holding: Iterable[Maintenance], *, exclusive: bool = False) -> Wait | None:
    """Why a request may not share a node with the Maintenances that hold it."""
    for other in sorted(holding, key=lambda other: other.name):
        # A failed one does nothing more to the node, and may be the reason for the new one.
        if other.spec.exclusive or (exclusive and other.status.phase != "Failed"):
            message = f"Maintenance {other.name} holds node {other.spec.node_name}, and spec.exclusive forbids sharing"
            return Wait(Code.Exclusive, message)
    return None


def _flags(node: Node) -> tuple[bool, ...]:
    """In the order of `_Groups`."""
    if HELD_BY in node.annotations and node.spec.taints:  # a request must not taint its own way past a limit
        node = replace(node, spec=replace(node.spec, taints=own_taints(node)))
    cordoned, ready, unhealthy = node.cordoned, node.ready, bool(why_unhealthy(node))
    by_others = cordoned and not all(name.startswith(MAINTENANCE_HOLDER) for name in other_holders(node, ""))
    rolled = by_others and is_quorum_member(node) and any(item.name.startswith(ROLL_HOLDER) for item in holders(node))
    being_removed = unhealthy and ready and bool(why_being_removed(node))
    by_people, locked = cordoned and bool(person_wait(node)), rolled and bool(working_on(node))
    return not ready, unhealthy, being_removed, cordoned, by_others, by_people, rolled, locked
