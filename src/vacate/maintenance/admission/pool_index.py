"""Which nodes are in which pools, and which of them are unavailable. Kept up to date a node at a time."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from vacate.api.keys import HELD_BY
from vacate.kube.objects import Node
from vacate.maintenance.admission.ledger import Slot
from vacate.maintenance.holder import HOLDER_PREFIX
from vacate.maintenance.pools import CONTROL_PLANE, DEFAULT, Pool
from vacate.nodes.record import other_holders, own_taints
from vacate.nodes.rules import is_quorum_member, why_unhealthy


class PoolIndex:
    def __init__(self, pools: Iterable[Pool], supplied: Mapping[str, Sequence[Pool]], nodes: Iterable[Node]) -> None:
        self._common = sorted(pools, key=lambda pool: pool.name)
        self.supplied = dict(supplied)
        self._extra = {pool.name: pool for some in supplied.values() for pool in some}
        self.pools = {pool.name: pool for pool in (*self._common, DEFAULT, CONTROL_PLANE)} | self._extra
        self.sizes: Counter[str] = Counter()
        self.not_ready: set[str] = set()
        self.unhealthy: set[str] = set()  # unavailable whether or not it is cordoned
        self.cordoned: set[str] = set()
        self.cordoned_by_others: set[str] = set()  # not by Maintenances alone
        self._memberships: dict[str, tuple[str, ...]] = {}
        self._uids: dict[str, str] = {}
        for node in nodes:
            self.node_changed(None, node)

    def node_changed(self, old: Node | None, new: Node | None) -> bool:
        """Return whether admission could care."""
        groups = (self.not_ready, self.unhealthy, self.cordoned, self.cordoned_by_others)
        flags = _flags(new) if new else ()
        if old and new and old.labels == new.labels and flags == tuple(old.name in group for group in groups):
            return False
        if node := old or new:
            self.sizes.subtract(self._memberships.pop(node.name, ()))
            self._uids.pop(node.name, None)
            for group in groups:
                group.discard(node.name)
        if new:
            self._memberships[new.name], self._uids[new.name] = self._select(new), new.uid
            self.sizes.update(self._memberships[new.name])
            for group, flag in zip(groups, flags, strict=True):
                if flag:
                    group.add(new.name)
        return True

    def _select(self, node: Node) -> tuple[str, ...]:
        names = [pool.name for pool in self._common if pool.selects(node)]
        if is_quorum_member(node):
            names.append(CONTROL_PLANE.name)
        return (*(names or [DEFAULT.name]), *(name for name, pool in self._extra.items() if pool.selects(node)))

    def counted_in(self, node: str) -> tuple[str, ...]:
        """Every pool against which the node counts when it is unavailable."""
        return self._memberships.get(node, ())

    def pools_of(self, slot: Slot) -> tuple[str, ...]:
        """A held Node that has gone still counts where it did, or everywhere if that is unknown."""
        present = self.counted_in(slot.node)
        if self._uids.get(slot.node) == slot.node_uid:
            return present
        return tuple(name for name in self.pools if name in present or name in slot.pools) or tuple(self.pools)

    def must_fit(self, node: str, rule: str = "") -> tuple[str, ...]:
        """The pools that a request must fit in. Those that its rule supplies stand in for the default pool."""
        names = self.counted_in(node)
        if not self._extra:
            return names
        own = [pool.name for pool in self.supplied.get(rule, ()) if pool.name in names]
        return (*(name for name in names if name not in self._extra and not (own and name == DEFAULT.name)), *own)

    def by_pool(self, nodes: Iterable[str]) -> dict[str, set[str]]:
        groups: dict[str, set[str]] = {name: set() for name in self.pools}
        for node in nodes:
            for name in self._memberships.get(node, ()):
                groups[name].add(node)
        return groups


def _flags(node: Node) -> tuple[bool, bool, bool, bool]:
    if HELD_BY in node.annotations and node.spec.taints:  # a request must not taint its own way past a limit
        node = replace(node, spec=replace(node.spec, taints=own_taints(node)))
    by_others = node.cordoned and not all(name.startswith(HOLDER_PREFIX) for name in other_holders(node, ""))
    return not node.ready, bool(why_unhealthy(node)), node.cordoned, by_others
