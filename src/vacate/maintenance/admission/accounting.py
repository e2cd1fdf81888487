"""Turns the cache and the ledger into what `admit` decides on: the pools' states, and the requests."""

from collections.abc import Iterable

from msgspec.structs import replace

from vacate.api.keys import OWN_POOLS, RULE
from vacate.api.maintenance import Maintenance, node_name_of
from vacate.api.pool import emergency_stop
from vacate.clock import utcnow
from vacate.maintenance.admission.decide import NodeState, PoolState, Request, request_wait
from vacate.maintenance.admission.gates import Gates
from vacate.maintenance.admission.halts import Update, failed_updates, haltable_updates
from vacate.maintenance.admission.ledger import Entries, History, Slot
from vacate.maintenance.admission.pool_index import PoolIndex
from vacate.maintenance.cache import Cache
from vacate.maintenance.holder import HOLDER_PREFIX
from vacate.maintenance.pools import read_pool
from vacate.nodes.record import holders, own_labels
from vacate.waits import Code, Wait


def pool_supplier(item: Maintenance) -> str:
    """The rule whose pools stand in for the default pool, or ""."""
    return item.labels.get(RULE, "") if OWN_POOLS in item.annotations else ""


def _halts(item: Maintenance) -> bool:
    """An index for the informer."""
    return bool(failed_updates(item))


class Accounting:
    def __init__(self, cache: Cache, gates: Gates) -> None:
        self._cache, self._gates = cache, gates
        self.built: PoolIndex | None = None  # None after a pool has changed

    @property
    def index(self) -> PoolIndex:
        cache = self._cache
        if self.built is None or self.built.supplied != cache.supplied:
            pools = (read_pool(pool, cache.settings.actions) for pool in cache.pools.values())
            self.built = PoolIndex(pools, cache.supplied, cache.nodes.values())
        return self.built

    @property
    def stop(self) -> Wait | None:
        stop = emergency_stop(self._cache.pools.values())
        return Wait(Code.Paused, f"{stop} to be lifted") if stop else None

    def _holder(self, uid: str, slot: Slot) -> Maintenance | None:
        item = self._cache.maintenances.get(slot.name)
        return item if item and item.uid == uid else None

    def request(self, item: Maintenance, entries: Entries) -> Request | Wait | None:
        """A Wait if it cannot be decided yet, and None if there is nothing to decide."""
        spec, name, rule, index = item.spec, item.spec.node_name, pool_supplier(item), self.index
        if not (node := self._cache.nodes.get(name)) or ((slot := entries.slots.get(item.uid)) and slot.admitted):
            return None
        if rule and rule not in index.supplied:
            return Wait(Code.PoolsUnknown, f"rule {rule} to supply its pools")
        on_node = self._cache.maintenances.by(node_name_of, name)
        # Not `entries.held`: a ledger from a backup has slots for Maintenances that are over, and none may share those.
        holding = [
            other
            for other in on_node
            if (slot := entries.slots.get(other.uid)) and slot.admitted and other.status.phase != "Succeeded"
        ]
        excluding = (
            other.name
            for other in holding
            # A failed one does nothing more to the node, and may be the reason for the new one.
            if other.spec.exclusive or (spec.exclusive and other.status.phase != "Failed")
        )
        return Request(
            item.uid,
            name,
            "held" if holding else self._node_state(name, entries),
            index.must_fit(name, rule),
            labels=own_labels(node),
            priority=spec.priority,
            has_deadline=spec.deadline is not None,
            passed_over=entries.passed_over.get(item.uid, 0),
            is_repair=item.is_repair,
            updates=tuple(haltable_updates(item, on_node)) if node.ready else (),
            excluded_by=min(excluding, default=""),
        )

    def _node_state(self, name: str, entries: Entries) -> NodeState:
        index = self.index
        if name in index.not_ready:
            return "notReady"
        if name in index.unhealthy or name in index.cordoned_by_others:
            return "unavailable"
        early = name in index.cordoned or (name in entries.nodes and name not in entries.held)
        return "cordonedEarly" if early else "schedulable"

    def pool_states(self, entries: Entries) -> dict[str, PoolState]:
        index = self.index
        held, working, in_repair = index.by_pool(()), set(), set()
        for uid, slot in entries.slots.items():
            if slot.admitted:
                for name in index.pools_of(slot):
                    held[name].add(slot.node)
                item = self._holder(uid, slot)
                if not (item and item.status.phase == "Failed"):
                    working.add(slot.node)
                if item and item.is_repair:
                    in_repair.add(slot.node)
        early = entries.nodes - entries.held - index.unhealthy - index.cordoned_by_others
        cordoned_early, cordoned = index.by_pool(early), index.by_pool(index.cordoned - early)
        not_ready, unhealthy = index.by_pool(index.not_ready), index.by_pool(index.unhealthy)
        halted, states = self.halted(entries), {}
        for name, pool in index.pools.items():
            history, gate = entries.pools.get(name, History()), self._gates.of(pool)
            zoned = filter(None, map(self._cache.nodes.get, held[name] if pool.topology_key else ()))
            states[name] = PoolState(
                pool=pool,
                size=index.sizes[name],
                held=held[name],
                failed=held[name] - working,
                in_repair=held[name] & in_repair,
                cordoned=cordoned[name],
                cordoned_early=cordoned_early[name],
                not_ready=not_ready[name],
                unhealthy=unhealthy[name],
                domains={own_labels(node).get(pool.topology_key, "") for node in zoned},
                halted=halted.get(name, {}),
                last_start=history.last_start,
                last_return=history.last_return,
                gate_passed_for=gate.passed_for,
                gate_failure=gate.failure,
            )
        return states

    def halted(self, entries: Entries) -> dict[str, dict[Update, Wait]]:
        """By pool. A failure on a Node that has gone, and left no slot, halts every pool."""
        index = self.index
        halted: dict[str, dict[Update, Wait]] = {}
        for item in sorted(self._cache.maintenances.by(_halts, True), key=lambda item: item.name):
            slot, node = entries.slots.get(item.uid), item.spec.node_name
            for update in failed_updates(item):
                fix = f"`vacate retry` or `vacate release` Maintenance {item.name}"
                wait = Wait(Code.Halted, f"{update} is halted, because it failed on node {node}: {fix}", stalled=True)
                for name in index.pools_of(slot) if slot else index.counted_in(node) or index.pools:
                    halted.setdefault(name, {}).setdefault(update, wait)
        return halted

    def available(self, pools: Iterable[str], entries: Entries) -> dict[str, int]:
        index = self.index
        unavailable = index.by_pool(index.unhealthy | (index.cordoned_by_others - entries.held))
        return {name: index.sizes[name] - len(unavailable[name]) for name in pools if name in index.pools}

    def review(self, entries: Entries, unclaimed: dict[str, Slot]) -> Entries:
        """Bring the slots up to date with the nodes, and add those of the `unclaimed` that may stay."""
        for uid, slot in unclaimed.items():
            if kept := self._unclaimed(uid, slot, entries):
                entries = replace(entries, slots=entries.slots | {uid: kept})
        changed = {}
        for uid, slot in entries.slots.items():
            if slot.admitted and (node := self._cache.nodes.get(slot.node)):
                item = self._holder(uid, slot)
                if node.uid in (slot.node_uid, item and item.status.node_uid):
                    current = replace(slot, node_uid=node.uid, pools=self.index.counted_in(node.name))
                    if current != slot:
                        changed[uid] = current
        return replace(entries, slots=entries.slots | changed) if changed else entries

    def _unclaimed(self, uid: str, slot: Slot, entries: Entries) -> Slot | None:
        """A stored slot that no status claims is the last leader's latest admission, or comes from a backup.

        The two look the same. So it stays only if its cordon is there already, or it could be admitted now.
        """
        item, node = self._holder(uid, slot), self._cache.nodes.get(slot.node)
        if not item or item.unreadable or not node:
            return slot  # the life cycle frees it
        cordoned = any(holder.name.startswith(f"{HOLDER_PREFIX}{item.name}/") for holder in holders(node))
        if cordoned and item.spec.cordon == "OnAdmission":
            return slot
        if slot.admitted and isinstance(request := self.request(item, entries), Request) and not request.excluded_by:
            # Its own start is among the pools' times.
            states = self.pool_states(replace(entries, pools={}))
            if request.has_deadline or not request_wait(request, states, utcnow()):
                return slot
        return replace(slot, admitted=False, pools=()) if cordoned else None
