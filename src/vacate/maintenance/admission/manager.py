"""Admission as the life cycle sees it: a queue to join, and a slot to hold and to free."""

import itertools
from collections.abc import Mapping
from contextlib import ExitStack

from vacate.admission.decide import first_step_wait
from vacate.admission.halts import failed_updates, haltable_updates, update_of
from vacate.admission.holds import rule_wait
from vacate.admission.pools import CONTROL_PLANE
from vacate.admission.postponement import needs_room
from vacate.admission.quorum import quorum_wait
from vacate.admission.states import Held
from vacate.api.maintenance import Maintenance, node_name_of
from vacate.api.pool import MaintenancePool
from vacate.clock import utcnow
from vacate.drain.config import DrainConfig
from vacate.health.proof import proof_wait
from vacate.kube.objects import Node
from vacate.maintenance import metrics
from vacate.maintenance.admission.accounting import awaits_replacement, halts
from vacate.maintenance.admission.admitter import Admitter, OnChange
from vacate.maintenance.admission.ledger import Slot, claims_slot
from vacate.maintenance.admission.reporting import Reporting
from vacate.maintenance.cache import Cache
from vacate.nodes.rules import is_quorum_member
from vacate.tasks import task_group
from vacate.waits import Wait


class Admission:
    """`on_change(name, uid)` is called when any answer about a Maintenance may have changed."""

    def __init__(self, cache: Cache, on_change: OnChange) -> None:
        self._cache, self._on_change = cache, on_change
        self._admitter = Admitter(cache, lambda: self._reporting.admission_passed(), on_change)
        self._accounting, self._ledger = self._admitter.accounting, self._admitter.ledger
        self.tenants = self._accounting.tenants
        self._reporting: Reporting = Reporting(cache, self._admitter, on_change)

    async def start(self, stack: ExitStack) -> None:
        """Follow the cache for as long as `stack` is open, and read the ledger."""
        stack.enter_context(self._cache.nodes.listen(self._node_changed))
        stack.enter_context(self._cache.pools.listen(self._pool_changed))
        stack.enter_context(self._cache.maintenances.listen(self._maintenance_changed))
        tenants = self._cache.tenancy.tenants
        tenants.on_change = self._admitter.tenants_changed
        for item in self._cache.maintenances.values():
            tenants.note_restarts(item.status.lost_work or ())
        stack.callback(metrics.clear_gauges)
        metrics.OLDEST_QUEUED.set_function(self._reporting.oldest_queued)
        await self._ledger.load()

    async def run(self) -> None:
        """Call once every waiting Maintenance has joined the queue."""
        async with task_group() as group:
            for queue in (*self._admitter.work, *self._reporting.work):
                group.create_task(queue.run(), name="admission")
            damage = self._cache.damage
            while True:
                if damage is not self._cache.damage:
                    damage, self._admitter.queue.outdated = self._cache.damage, set(self._admitter.queue.items)
                    self._wake_admitted()
                self._admitter.wake()
                await self._cache.admission_due.wait()

    @property
    def slots(self) -> Mapping[str, Slot]:
        """By the Maintenance's UID."""
        return self._ledger.entries.slots

    def enqueue(self, item: Maintenance) -> None:
        if self._admitter.queue.put(item):
            self._admitter.wake()

    def dequeue(self, uid: str) -> None:
        self._reporting.told.pop(uid, None)
        self._admitter.dequeue(uid)

    def wait(self, uid: str) -> Wait | None:
        """What a queued Maintenance waits for. The code `Error` means that its admission was tried and failed."""
        candidate = self._admitter.candidates.get(uid)
        return (candidate and candidate.error) or self._reporting.told.get(uid)

    def step_wait(self, item: Maintenance) -> Wait | None:
        """Why an admitted Maintenance may not start its next step."""
        cache, node = self._cache, self._cache.nodes.get(item.spec.node_name)
        if (stop := self._accounting.stop or cache.damage_wait(item)) or not node:
            return stop
        if wait := rule_wait(item, node):
            return wait
        index, halted = self._accounting.index, self._accounting.halted(self._ledger.entries)
        for update in haltable_updates(item, cache.maintenances.by(node_name_of, node.name), only_next=True):
            for name in index.counted_in(node.name):
                if wait := halted.get(name, {}).get(update):
                    return wait
        # Work that has begun is better finished. A roll goes first, or each could wait for the other.
        if item.has_run or item.spec.deadline is not None:
            return None
        pools = (index.declared[name] for name in index.counted_in(node.name) if name in index.declared)
        if wait := first_step_wait(pools, node, utcnow(), is_repair=item.is_repair):
            return wait
        if is_quorum_member(node):
            busy = index.nodes.rolled if node.ready else index.nodes.locked
            return quorum_wait(node.name, busy, index.by_pool(index.nodes.not_ready)[CONTROL_PLANE.name])
        return None

    def proof_wait(self, item: Maintenance, config: DrainConfig) -> Wait | None:
        """Why its first step may not start: no pod has shown yet that its update leaves a node that works."""
        cache, update = self._cache, update_of(item)
        holders = (cache.maintenances.get(slot.name) for slot in self.slots.values() if slot.admitted)
        alike = [other for other in holders if other and update and update_of(other) == update]
        moved = [pods for other in alike for pods in other.status.moved or ()]
        back = (other.spec.node_name for other in alike if other.status.recovering_since)
        finished = itertools.chain(self._accounting.finished_peers(item), back)
        drained_at = item.status.drained_at if item.status.drained else None
        return proof_wait(cache.pods, finished, moved, cache.damage_of(item)[1], drained_at or utcnow(), config)

    def replacement(self, item: Maintenance) -> str:
        return self._accounting.replacement(item, self._ledger.entries)

    async def free(self, uid: str, *, keep_cordon: bool = False) -> None:
        """Call once the status no longer claims the slot, or it would be given back."""
        await self._admitter.free(uid, keep_cordon=keep_cordon)

    async def flush(self) -> None:
        """Wait for an admission that is on its way into the ledger."""
        await self._ledger.flush()

    def _wake_admitted(self) -> None:
        for uid, slot in self.slots.items():
            if slot.admitted:
                self._on_change(slot.name, uid)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        index, node = self._accounting.built, new or old
        if not node or (index and not index.node_changed(old, new)):
            return
        self._admitter.queue.node_changed(node.name)
        self._admitter.wake()
        for item in self._cache.maintenances.by(awaits_replacement, True):
            self._on_change(item.name, item.uid)
        halting = any(map(halts, self._cache.maintenances.by(node_name_of, node.name)))
        if halting or any(map(is_quorum_member, filter(None, (old, new)))):
            self._wake_admitted()

    def _pool_changed(self, old: MaintenancePool | None, new: MaintenancePool | None) -> None:
        if not (old and new and _version(old) == _version(new)):
            self._accounting.built = None
            self._admitter.wake()
            self._wake_admitted()

    def _maintenance_changed(self, old: Maintenance | None, new: Maintenance | None) -> None:
        if not (item := new or old):
            return
        if not new:
            self._cache.tenancy.tenants.note_restarts(item.status.lost_work or (), forget=True)
            self.tenants.give_way_at.pop(item.uid, None)
        if bool(old and needs_room(old)) != bool(new and needs_room(new)):
            self._admitter.wake()
        slot = self.slots.get(item.uid)
        halt_changed = _as_halt(old) != _as_halt(new)
        if halt_changed:
            self._wake_admitted()
        if halt_changed or (slot and _as_holder(old) != _as_holder(new)):
            self._admitter.queue.node_changed(item.spec.node_name)
            self._admitter.wake()
        elif claims_slot(item) and not (slot and slot.admitted and slot.node_uid == item.status.node_uid):
            self._admitter.wake()  # the ledger may have to follow the status
        if (old and old.status.phase) != (new and new.status.phase):
            self._reporting.pools_changed()


def _version(pool: MaintenancePool) -> object:
    return pool.metadata.generation, pool.annotations


def _as_halt(item: Maintenance | None) -> object:
    return (failed_updates(item), item.status.phase == "Failed") if item and halts(item) else None


def _as_holder(item: Maintenance | None) -> object:
    """What other requests' admission reads from a Maintenance that has a slot."""
    if item is None:
        return None
    return (
        Held.by(item, ()),
        item.status.recovering_since,
        item.spec.exclusive,
        item.is_done,
    )
