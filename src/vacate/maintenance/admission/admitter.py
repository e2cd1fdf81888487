"""Runs admission: asks `admit` whenever something changes, and takes the chosen request into the ledger."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from msgspec.structs import replace

from vacate.admission.decide import admit
from vacate.admission.index import PoolIndex
from vacate.admission.states import NO_COST, PoolHistory, Request
from vacate.api.pool import POOLS
from vacate.clock import monotonic, unix_time, utcnow
from vacate.drain.pdbs import disruptions_allowed, needs_disruption, pdbs_of
from vacate.errors import ConfigError, NotFoundError
from vacate.kube.kinds import NODES
from vacate.kube.objects import namespace_of, node_of
from vacate.kube.workqueue import WorkQueue
from vacate.kube.writes import update
from vacate.maintenance.actions.calls import Call
from vacate.maintenance.admission.accounting import Accounting
from vacate.maintenance.admission.gates import Gates
from vacate.maintenance.admission.ledger import Entries, Ledger, Slot, claims_slot
from vacate.maintenance.admission.pacing import Pace
from vacate.maintenance.admission.queue import Queue
from vacate.maintenance.cache import Cache
from vacate.maintenance.drain_options import drain_config
from vacate.nodes import probe
from vacate.tasks import gather
from vacate.waits import Code, Wait

OnChange = Callable[[str, str], None]  # with a Maintenance's name and UID
MOST_UNRECORDED_CORDONS = 500  # early cordons that no status has yet, and that so take space in the ledger
_RESERVED_SECONDS = 2.0  # how long the others in its pools wait for a candidate
_NEXT_CANDIDATE_SECONDS = 0.05  # most candidates are done by then, which saves a pass
_TENANTS_SECONDS = 0.25
_PEERS_SECONDS = 1.0
_MOST_CANDIDATES = 10  # behind a slow webhook, more would take up all of the client's connections
_STALE = Wait(
    Code.StaleView, "the API server to take a write to a node, and the controller's view of the cluster to catch up"
)


@dataclass
class Candidate:
    """A request that has been chosen, on its way through the probe and into the ledger."""

    request: Request
    passed_over: Request | None
    since: float = field(default_factory=monotonic)
    error: Wait | None = None


class Admitter:
    def __init__(self, cache: Cache, on_pass: Callable[[], None], on_change: OnChange) -> None:
        self._cache, self._on_pass, self._on_change = cache, on_pass, on_change
        self._gates = Gates(cache, self.wake)
        self.accounting = Accounting(cache, self._gates, self._outdate)
        self.ledger = Ledger(
            cache.client,
            cache.namespace,
            lambda: cache.maintenances.by(claims_slot, True),
            self.accounting.review,
            self._ledger_changed,
        )
        self.queue = Queue(lambda item: self.accounting.request(item, self.ledger.entries))
        self.candidates: dict[str, Candidate] = {}  # by UID
        self.waits: dict[str, Wait] = {}  # by UID
        self.busy_at = 0.0  # when a node last started or returned, on the monotonic clock
        self._index: PoolIndex | None = None  # the one that the queue's requests were made from
        self._pace = Pace()
        self._soonest: datetime | None = None  # when time alone ends one of the waits
        self._passes: WorkQueue[str] = WorkQueue("admission", self._pass)
        self._admissions = WorkQueue("candidates", self._admit, on_result=self._tried)
        self._upkeep: WorkQueue[str] = WorkQueue("ledger", self._update_ledger)
        self._probes = WorkQueue("probes", self._remove_probe, workers=2)
        self.work = (self._passes, self._admissions, self._upkeep, self._probes, self._gates.work)
        for node in filter(probe.has_probe, cache.nodes.values()):
            self._probes.enqueue(node.name)

    def wake(self) -> None:
        self._passes.enqueue("queue")

    def tenants_changed(self) -> None:
        """Batch pods come and go all the time, so one pass covers many of them."""
        if self.queue.items:
            self._passes.enqueue("queue", _TENANTS_SECONDS)

    def _outdate(self, uid: str) -> None:
        self.queue.outdated.add(uid)
        self.wake()

    def requests(self) -> tuple[list[Request], dict[str, Wait]]:
        if self._index is not self.accounting.index:
            self._index, self.queue.outdated = self.accounting.index, set(self.queue.items)
        for node in self._cache.tenancy.tenants.take_changed():
            self.queue.node_changed(node)
        return self.queue.requests()

    def dequeue(self, uid: str) -> None:
        self.waits.pop(uid, None)
        self._cache.tenancy.events.withdraw(uid)
        if candidate := self.candidates.pop(uid, None):
            self._probes.enqueue(candidate.request.node)
        if self.queue.remove(uid):
            self.wake()

    async def free(self, uid: str, *, keep_cordon: bool = False) -> None:
        def decide(entries: Entries) -> Entries | None:
            if not (slot := entries.slots.get(uid)):
                return None
            kept = replace(slot, admitted=False, pools=()) if keep_cordon else None
            returned = dict.fromkeys(self.accounting.pools_of(slot), PoolHistory(last_return=utcnow()))
            return entries.with_slot(uid, kept, returned)

        await self.ledger.commit(decide)

    def _ledger_changed(self, before: Entries, after: Entries) -> None:
        index = self.accounting.index
        for node in before.held ^ after.held:
            for name in index.counted_in(node):
                self._gates.of(index.pools[name]).voided_at = monotonic()
        self.queue.outdated.update(uid for uid, _ in before.passed_over.items() ^ after.passed_over.items())
        for uid, slot in before.slots.items() ^ after.slots.items():
            self.queue.node_changed(slot.node)
            self._on_change(slot.name, uid)
            self.busy_at = monotonic()
            self.wake()

    async def _pass(self, _: str) -> float | None:
        """Choose at most one candidate. Nothing here waits for the API server."""
        before, moment, entries = time.process_time(), monotonic(), self.ledger.entries
        now = utcnow()
        if self._soonest and self._soonest <= now:  # a request keeps the wait that it was made with
            self.queue.outdated.update(uid for uid, wait in self.waits.items() if wait.until and wait.until <= now)
        requests, waits = self.requests()
        trying = [candidate for candidate in self.candidates.values() if not candidate.error]
        recent = [candidate for candidate in trying if moment < candidate.since + _RESERVED_SECONDS]
        if self.candidates:
            requests = [request for request in requests if request.uid not in self.candidates]
        decision = admit(
            requests,
            self.accounting.pool_states(entries),
            now,
            pdbs_allow=self._pdbs_allow,
            has_blocker=self._has_blocker,
            busy={name for candidate in recent for name in candidate.request.pools},
            repairs_wait_in=self.accounting.tenants.repair_pools(),
            stop=self.accounting.stop,
        )
        self.waits = decision.waits
        self.waits |= waits
        soonest = self._soonest = min((wait.until for wait in self.waits.values() if wait.until), default=None)
        if self.ledger.outdated or self._early_cordons(entries):
            self._upkeep.enqueue("ledger")
        for name, request in decision.gates_due.items():
            if node := self._cache.nodes.get(request.node):
                call = Call(node, self.queue.items[request.uid], f"gate/{unix_time()}")
                self._gates.ask(self.accounting.index.pools[name], call)
        if decision.admitted and (pause := self._pause_for_peers(decision.admitted)):
            return pause
        if (chosen := decision.admitted) and (len(trying) < _MOST_CANDIDATES or chosen.has_deadline):
            self.candidates[chosen.uid] = Candidate(chosen, decision.passed_over)
            self.accounting.tenants.give_way_at[chosen.uid] = moment + decision.patience
            self._admissions.enqueue(chosen.uid)
            return _NEXT_CANDIDATE_SECONDS
        late = [candidate.request for candidate in trying if candidate not in recent]
        if chosen:
            late += (request for request in requests if request.uid not in self.waits)
        self.waits |= dict.fromkeys((request.uid for request in late), _STALE)
        self._on_pass()
        if rest := self._pace.rest_after(time.process_time() - before, monotonic()):
            await asyncio.sleep(rest)
        pauses = [candidate.since + _RESERVED_SECONDS - monotonic() for candidate in recent]
        return min([*pauses, (soonest - utcnow()).total_seconds()] if soonest else pauses, default=None)

    def _pause_for_peers(self, request: Request) -> float:
        """A rule makes its requests one by one, so the first to arrive waits a moment if a better one may follow."""
        item, left = self.queue.items[request.uid], self.queue.arrived_at[request.uid] + _PEERS_SECONDS - monotonic()
        if left <= 0 or not item.rule or item.is_repair or request.has_deadline:
            return 0
        return left if request.cost != NO_COST or self._has_blocker(request) else 0

    def _slot(self, uid: str, *, admitted: bool) -> Slot | None:
        item = self.queue.items.get(uid)
        if not (item and (node := self._cache.nodes.get(item.spec.node_name))):
            return None
        pools = self.accounting.index.counted_in(node.name) if admitted else ()
        return Slot(item.name, node.name, node.uid, admitted, item.status.attempts, pools)

    def _early_cordons(self, entries: Entries) -> dict[str, Slot]:
        """The slots that are due to requests that cordon while they wait."""
        due = [uid for uid in self.queue.immediate if uid not in entries.slots and uid in self.waits]
        if not due or self.accounting.stop:
            return {}
        unrecorded = len(entries.slots) - len(self._cache.maintenances.by(claims_slot, True))
        some = islice(due, max(0, MOST_UNRECORDED_CORDONS - unrecorded))
        return {uid: slot for uid in some if (slot := self._slot(uid, admitted=False))}

    async def _update_ledger(self, _: str) -> None:
        await self.ledger.commit(lambda entries: replace(entries, slots=entries.slots | self._early_cordons(entries)))

    async def _admit(self, uid: str) -> float | None:
        if not (candidate := self.candidates.get(uid)):
            return None
        cache, request = self._cache, candidate.request
        if (node := cache.nodes.get(request.node)) and not request.has_deadline:
            checks = [self._pools_are_current()]
            if request.state != "held":
                checks.append(probe.nodes_are_current(cache.client, cache.nodes, node))
            if not all(await gather(checks)):
                self._probes.enqueue(request.node)  # in case it has left the queue meanwhile
                return min(monotonic() - candidate.since, _RESERVED_SECONDS)

        def decide(entries: Entries) -> Entries | None:
            """Asked again, on what is known now: the informers have caught up, or the ledger has moved."""
            accounting, slot = self.accounting, self._slot(uid, admitted=True)
            current = accounting.request(self.queue.items[uid], entries) if slot else None
            if not (slot and node and isinstance(current, Request)) or replace(current, cost=request.cost) != request:
                return None
            if not admit([request], accounting.pool_states(entries), utcnow(), stop=accounting.stop).admitted:
                return None
            passed = {key: n for key, n in entries.passed_over.items() if key in self.queue.items and key != uid}
            if candidate.passed_over:
                passed[candidate.passed_over.uid] = candidate.passed_over.passed_over + 1
            started = accounting.index.started(node, PoolHistory(last_start=utcnow()))
            return replace(entries.with_slot(uid, slot, started), passed_over=passed)

        if not await self.ledger.commit(decide):
            self.queue.node_changed(request.node)
        self.candidates.pop(uid, None)
        self._probes.enqueue(request.node)
        self.wake()
        return None

    async def _pools_are_current(self) -> bool:
        listed = {pool.uid: pool.metadata.generation for pool in await self._cache.client.list(POOLS)}
        return listed == {pool.uid: pool.metadata.generation for pool in self._cache.pools.values()}

    def _tried(self, uid: str, error: Exception | None) -> None:
        if error and (candidate := self.candidates.get(uid)):
            candidate.error = Wait(Code.Error, f"cannot admit node {candidate.request.node}: {error}")
            self._on_change(self.queue.items[uid].name, uid)
            self.wake()

    async def _remove_probe(self, name: str) -> None:
        """Unless a cordon is going to replace it."""
        if name in self.ledger.entries.nodes or any(other.request.node == name for other in self.candidates.values()):
            return
        with suppress(NotFoundError):
            node = await self._cache.client.get(NODES, name)
            await update(self._cache.client, NODES, node, probe.without_probe)

    def _pdbs_allow(self, request: Request) -> bool:
        cache = self._cache
        return all(
            disruptions_allowed(pdb) or not needs_disruption(pod, pdb)
            for pod in cache.pods.by(node_of, request.node)
            for pdb in pdbs_of(pod, cache.pdbs.by(namespace_of, pod.namespace))
        )

    def _has_blocker(self, request: Request) -> bool:
        cache, spec = self._cache, self.queue.items[request.uid].spec
        if not spec.drains:
            return False
        try:
            config = drain_config(spec, cache.namespace, allow_budget_bypass=cache.settings.allow_budget_bypass)
        except ConfigError:
            return True
        return cache.preflight(request.node, config) is not None
