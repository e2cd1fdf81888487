"""Turns the cache and the ledger into what `admit` decides on: the pools' states, and the requests."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

from msgspec.structs import replace

from vacate.admission.decide import request_wait
from vacate.admission.halts import (
    Standing,
    Update,
    failed_updates,
    haltable_updates,
    proved_update,
    stage_of,
    standing_of,
    update_of,
)
from vacate.admission.holds import rule_wait
from vacate.admission.index import PoolIndex, exclusion_wait
from vacate.admission.pools import CONTROL_PLANE, read_pool, stop_wait
from vacate.admission.states import Held, PoolState, Request
from vacate.api.keys import MAINTENANCE_HOLDER, OWN_POOLS, RULE
from vacate.api.maintenance import Maintenance, node_name_of
from vacate.clock import utcnow
from vacate.maintenance.admission.gates import Gates
from vacate.maintenance.admission.ledger import Entries, Slot
from vacate.maintenance.admission.tenants import TenantTerms
from vacate.maintenance.cache import Cache
from vacate.maintenance.machines import is_newer, recorded_node
from vacate.nodes.record import holders, own_labels
from vacate.nodes.rules import is_quorum_member
from vacate.waits import Code, Wait


def pool_supplier(item: Maintenance) -> str:
    """The rule whose pools stand in for the default pool, or ""."""
    return item.labels.get(RULE, "") if OWN_POOLS in item.annotations else ""


def halts(item: Maintenance) -> bool:
    """An index for the informer. Repairs halt nothing."""
    return not item.is_repair and bool(failed_updates(item))


def _is_over(item: Maintenance) -> bool:
    """Its node is in service again, so new work there needs a slot of its own."""
    return item.status.phase == "Succeeded" or item.status.recovering_since is not None


def awaits_replacement(item: Maintenance) -> bool:
    """An index for the informer."""
    spec, status = item.spec, item.status
    return (
        spec.after_steps == "Remove"
        and spec.wait_for_replacement
        and bool(status.admitted_at and not status.replacement)
    )


def _replacement_of(item: Maintenance) -> str:
    return item.status.replacement


class Accounting:
    def __init__(self, cache: Cache, gates: Gates, on_told: Callable[[str], None]) -> None:
        self._cache, self._gates = cache, gates
        self.tenants = TenantTerms(cache, lambda: self.index, on_told)
        self.built: PoolIndex | None = None  # None after a pool has changed

    @property
    def index(self) -> PoolIndex:
        cache = self._cache
        if self.built is None or self.built.supplied != cache.supplied:
            pools = (read_pool(pool, cache.settings.actions) for pool in cache.pools.values())
            self.built = PoolIndex(pools, cache.supplied, cache.nodes.values())
        if cache.damage or self.built.damaged:
            self.built.damaged = {name: why for _, found in cache.damage.values() for name, why in found.nodes.items()}
        return self.built

    @property
    def stop(self) -> Wait | None:
        return stop_wait(self._cache.pools.values())

    def pools_of(self, slot: Slot) -> tuple[str, ...]:
        """A pool that is created after the Node has gone counts it too."""
        node, item = self._cache.nodes.get(slot.node), self._cache.maintenances.get(slot.name)
        has_gone = not (node and node.uid == slot.node_uid)
        by_labels = self.index.select(recorded_node(item)) if has_gone and item and item.status.machine else ()
        return self.index.held_in(slot.node, slot.node_uid, (*slot.pools, *by_labels))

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
            if (slot := entries.slots.get(other.uid)) and slot.admitted and not _is_over(other)
        ]
        updates = tuple(haltable_updates(item, on_node))
        # An update waits for a node that is being removed, unless it is to remove it too.
        is_update = (updates or item.roll) and spec.after_steps != "Remove" and spec.deadline is None
        cordon_due = name in entries.nodes and name not in entries.held
        tenant_wait, cost = self.tenants.in_queue(
            item, node, lambda: bool(item.canary) and not any(self.finished_peers(item))
        )
        return Request(
            item.uid,
            name,
            "held" if holding else index.node_state(name, cordon_due=cordon_due),
            index.must_fit(name, rule),
            labels=own_labels(node),
            priority=spec.priority,
            has_deadline=spec.deadline is not None,
            passed_over=entries.passed_over.get(item.uid, 0),
            is_repair=item.is_repair,
            updates=updates,
            update=update_of(item) if updates and not is_quorum_member(node) else None,
            canary=item.canary,
            blocked=exclusion_wait(holding, exclusive=spec.exclusive)
            or self._cache.damage_wait(item)
            or (rule_wait(item, node) if spec.deadline is None else None)
            or (index.removal_wait(node) if is_update else None)
            or tenant_wait,
            cost=cost,
        )

    def pool_states(self, entries: Entries) -> dict[str, PoolState]:
        held = []
        for uid, slot in entries.slots.items():
            if slot.admitted:
                item, pools = self._holder(uid, slot), self.pools_of(slot)
                held.append(Held.by(item, pools) if item else Held(slot.node, pools))
        states = self.index.states(held, entries.pools, self._cache.nodes.get, entries.nodes - entries.held)
        halted, canaries = self.halted(entries), self._canaries(entries)
        for name, state in states.items():
            gate = self._gates.of(state.pool)
            states[name] = replace(
                state,
                halted=halted.get(name, {}),
                canaries=canaries.get(name, {}),
                gate_passed_for=gate.passed_for,
                gate_failure=gate.failure,
            )
        return states

    def finished_peers(self, item: Maintenance) -> Iterator[str]:
        """The nodes on which its update has succeeded: of the control plane if its own is, and otherwise workers."""
        nodes = self._cache.nodes
        own = nodes.get(item.spec.node_name)
        for other in self._cache.maintenances.by(proved_update, update) if (update := update_of(item)) else ():
            node = nodes.get(other.spec.node_name)
            if bool(node and is_quorum_member(node)) == bool(own and is_quorum_member(own)):
                yield other.spec.node_name

    def _canaries(self, entries: Entries) -> dict[str, dict[Hashable, set[str]]]:
        """By pool. Control-plane nodes go one at a time anyway, and a node that was NotReady proves nothing."""
        found: dict[str, dict[Hashable, set[str]]] = {}
        for uid, slot in entries.slots.items():
            item = self._holder(uid, slot) if slot.admitted and CONTROL_PLANE.name not in slot.pools else None
            if not item or item.status.phase == "Failed" or not (update := update_of(item)):
                continue
            baseline = item.status.baseline
            was_ready = baseline.was_ready if baseline else slot.node not in self.index.nodes.not_ready
            if was_ready and not any(self.finished_peers(item)):
                for name in self.pools_of(slot):
                    found.setdefault(name, {}).setdefault(update, set()).add(slot.node)
        return found

    def halted(self, entries: Entries) -> dict[str, dict[Update, Wait]]:
        """By pool. A failure on a Node that has gone, and left no slot, halts every pool."""
        index = self.index
        standings: defaultdict[tuple[str, Update], dict[str, Standing]] = defaultdict(dict)
        for item in self._cache.maintenances.by(halts, True):
            slot, node = entries.slots.get(item.uid), item.spec.node_name
            for name in self.pools_of(slot) if slot else index.counted_in(node) or index.pools:
                for update in failed_updates(item):
                    standings[name, update][item.name] = standing_of(item, update)
        halted: dict[str, dict[Update, Wait]] = {}
        for (name, update), nodes in standings.items():
            if wait := stage_of(nodes, utcnow()).wait:
                halted.setdefault(name, {})[update] = wait
        return halted

    def replacement(self, item: Maintenance, entries: Entries) -> str:
        """The UID of a new, available node in the pools of one that has gone. The oldest retirement chooses first."""
        cache, index = self._cache, self.index
        waiting = cache.maintenances.by(awaits_replacement, True)
        if not any(other.uid == item.uid for other in waiting):
            return ""
        unavailable = index.nodes.unhealthy | (index.nodes.cordoned_by_others - entries.held)
        available = (node for node in cache.nodes.values() if node.name not in unavailable)
        free = [node for node in available if not cache.maintenances.by(_replacement_of, node.uid)]
        for other in sorted(waiting, key=lambda other: (str(other.status.admitted_at), other.name)):
            slot, own = entries.slots.get(other.uid), cache.nodes.get(other.spec.node_name)
            if not slot or (own and own.uid == other.status.node_uid):
                continue
            pools = set(index.select(recorded_node(other)) if other.status.machine else slot.pools) & index.pools.keys()
            fitting = (node for node in free if is_newer(node, other) and pools.issubset(index.counted_in(node.name)))
            found = min(fitting, key=lambda node: node.name, default=None)
            if other.uid == item.uid:
                return found.uid if found else ""
            free = [node for node in free if node is not found]
        return ""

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
        cordoned = any(holder.name.startswith(f"{MAINTENANCE_HOLDER}{item.name}/") for holder in holders(node))
        if cordoned and item.spec.cordon == "OnAdmission":
            return slot
        if slot.admitted and isinstance(request := self.request(item, entries), Request) and not request.blocked:
            # Its own start is among the pools' times.
            states = self.pool_states(replace(entries, pools={}))
            if request.has_deadline or not request_wait(request, states, utcnow()):
                return slot
        return replace(slot, admitted=False, pools=()) if cordoned else None
