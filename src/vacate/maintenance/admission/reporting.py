"""Tells people about the queue and the pools, at a pace that never competes with admission."""

import asyncio
from collections import Counter
from typing import get_args

import msgspec

from vacate.api.common import with_condition
from vacate.api.maintenance import Phase
from vacate.api.pool import POOLS, PoolStatus
from vacate.clock import monotonic, utcnow
from vacate.kube.workqueue import WorkQueue
from vacate.kube.writes import write_status
from vacate.maintenance import metrics
from vacate.maintenance.admission.admitter import Admitter, OnChange
from vacate.maintenance.cache import Cache
from vacate.waits import Wait

_SETTLE_SECONDS = 0.25
_REFRESHES_A_SECOND = 40  # one admission changes the sentence of every request behind it


class PoolSummary(msgspec.Struct, frozen=True):
    name: str
    nodes: int
    limit: int
    held: int
    unavailable: int
    queued: int
    paused: bool
    problem: str


class Reporting:
    def __init__(self, cache: Cache, admitter: Admitter, wake: OnChange) -> None:
        self._cache, self._ledger, self._admitter, self._wake = cache, admitter.ledger, admitter, wake
        self._waits: WorkQueue[str] = WorkQueue("waits", self._refresh_waits)
        self._summary: WorkQueue[str] = WorkQueue("pool summary", self._publish)
        self._pools = WorkQueue("pool status", self._write_status, workers=2)
        self._published: dict[str, PoolSummary] = {}
        self.work = (self._waits, self._summary, self._pools)
        self.told: dict[str, Wait] = {}  # by UID: the wait that its status should show

    def admission_passed(self) -> None:
        """A newcomer learns its wait at once; the others catch up in the background."""
        for uid in self._admitter.waits.keys() - self.told.keys():
            self._tell(uid)
        self._waits.enqueue("queue", _SETTLE_SECONDS)
        self.pools_changed()

    def pools_changed(self) -> None:
        self._summary.enqueue("pools", _SETTLE_SECONDS)

    def _tell(self, uid: str) -> bool:
        wait, item = self._admitter.waits.get(uid), self._admitter.queue.items.get(uid)
        if not (wait and item) or self.told.get(uid) == wait:
            return False
        self.told[uid] = wait
        self._wake(item.name, uid)
        return True

    async def _refresh_waits(self, _: str) -> None:
        for uid in list(self._admitter.waits):
            if self._tell(uid):
                # While nodes come and go in quick succession, a sentence is outdated as soon as written.
                busy = monotonic() < self._admitter.busy_at + _SETTLE_SECONDS
                await asyncio.sleep(_SETTLE_SECONDS if busy else 1 / _REFRESHES_A_SECOND)

    def oldest_queued(self) -> float:
        now, created = utcnow(), (item.metadata.creation_timestamp for item in self._admitter.queue.items.values())
        return max(0, (now - min(filter(None, created), default=now)).total_seconds())

    def _summaries(self) -> list[PoolSummary]:
        admitter = self._admitter
        requests, _ = admitter.requests()
        queued = Counter(name for request in requests for name in request.pools)
        return [
            PoolSummary(
                name, s.size, s.limit, len(s.held), len(s.unavailable), queued[name], s.pool.paused, s.pool.problem
            )
            for name, s in admitter.accounting.pool_states(self._ledger.entries).items()
            if s.size or s.held or self._cache.pools.get(name)
        ]

    async def _publish(self, _: str) -> None:
        cache, summaries = self._cache, self._summaries()
        phases = Counter(item.status.phase or "Pending" for item in cache.maintenances.values())
        for phase in get_args(Phase):
            metrics.PHASES.labels(phase).set(phases[phase])
        for field, gauge in metrics.POOLS.items():
            gauge.clear()
            for summary in summaries:
                gauge.labels(summary.name).set(not summary.problem if field == "valid" else getattr(summary, field))
        self._published = {summary.name: summary for summary in summaries}
        for name in self._published:
            self._pools.enqueue(name)
        await self._ledger.commit(summary=msgspec.json.encode(summaries).decode())

    async def _write_status(self, name: str) -> None:
        cache = self._cache
        if not ((pool := cache.pools.get(name)) and (summary := self._published.get(name))):
            return
        problem, generation = summary.problem, pool.metadata.generation
        reason = "Invalid" if problem else "Valid"
        conditions = pool.status.conditions
        for kind, holds in (("Valid", not problem), ("Stalled", bool(problem))):  # kstatus reads Stalled
            conditions = with_condition(conditions, kind, holds, reason, problem, generation=generation, now=utcnow())
        counts = {key: getattr(summary, key) for key in ("nodes", "limit", "held", "unavailable", "queued")}
        status = PoolStatus(**counts, conditions=conditions, observed_generation=generation)
        if status != pool.status and not await write_status(cache.client, POOLS, cache.pools, pool, status):
            self.pools_changed()
