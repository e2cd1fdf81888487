"""Writes one record for each Maintenance that has succeeded or is deleted, and prunes old records.

It acts on states, so a new leader makes up for what the last one missed. It outlasts a term, so an unwritten record
survives the loss of the Lease. Nothing waits for it.
"""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from vacate.api.history import RECORDS, Revision, record_manifest, record_name, record_of
from vacate.api.keys import HISTORY
from vacate.api.maintenance import Maintenance
from vacate.clock import utcnow
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.workqueue import WorkQueue
from vacate.kube.writes import create_or_get

MOST_RECORDS = 5000
_SLACK = 100  # records above the limit before it prunes early: pruning lists them all
_PRUNE_SECONDS = 3600.0
_REVISIONS = RECORDS.decoded_as(Revision)

log = logging.getLogger("vacate.history")


def closed_at(item: Maintenance, now: datetime, *, gone: bool) -> datetime | None:
    """None while its record could still change: a Failed one may be retried, and a deleted one finishes its step."""
    if item.unreadable or item.roll:
        return None
    if item.status.phase == "Succeeded":
        return item.status.finished_at or item.metadata.creation_timestamp
    working = any(step.state in ("Running", "Rebooting") for step in item.status.steps)
    return now if gone or (item.terminating and not working) else None


class History:
    def __init__(self, client: Client, namespace: str, keep_seconds: float, most: int = MOST_RECORDS) -> None:
        self._client, self._namespace, self._keep_seconds, self._most = client, namespace, keep_seconds, most
        self._maintenances: Informer[Maintenance] | None = None  # while this replica leads
        self._unwritten: dict[str, dict[str, Any]] = {}
        self._stored: set[str] = set()
        self._pruned_until = 0  # while the history is full, what closed by then was pruned, and must not come back
        self.queue: WorkQueue[str] = WorkQueue(
            "history", lambda job: self._write() if job == "write" else self._prune()
        )
        self.idle = asyncio.Event()
        self.idle.set()

    @contextmanager
    def listen(self, maintenances: Informer[Maintenance]) -> Iterator[None]:
        for item in maintenances.values():
            if item.terminating:  # about to go; the others can wait until the stored records are listed
                self._changed(None, item)
        self._maintenances = maintenances
        self.queue.enqueue("prune")
        try:
            with maintenances.listen(self._changed):
                yield
        finally:
            self._maintenances = None

    def _changed(self, old: Maintenance | None, new: Maintenance | None) -> None:
        now = utcnow()
        if not (item := new or old) or not (closed := closed_at(item, now, gone=new is None)):
            return
        name, seconds = record_name(item.uid), int(closed.timestamp())
        expired = seconds <= now.timestamp() - self._keep_seconds or seconds <= self._pruned_until
        if expired or name in self._stored or name in self._unwritten:  # the first says how it ended
            return
        if len(self._unwritten) >= self._most:
            dropped = self._unwritten.pop(next(iter(self._unwritten)))["data"]
            log.warning("dropped an unwritten record", extra={"fields": {"maintenance": dropped.name}})
        self._unwritten[name] = record_manifest(record_of(item, now), seconds)
        if self.idle.is_set():  # else it is writing, or backing off
            self.idle.clear()
            self.queue.enqueue("write")

    async def _write(self) -> None:
        while self._unwritten:
            name = next(iter(self._unwritten))
            manifest = self._unwritten[name] = self._unwritten.pop(name)  # to the back, should this one be refused
            await create_or_get(self._client, _REVISIONS, manifest, self._namespace)
            self._unwritten.pop(name, None)
            self._stored.add(name)
            if len(self._stored) > self._most + _SLACK:
                self.queue.enqueue("prune")
        self.idle.set()

    async def _prune(self) -> float | None:
        if self._maintenances is None:
            return None
        known = set(self._stored)
        records = await self._client.list(_REVISIONS, self._namespace, labels=HISTORY)
        records.sort(key=lambda record: (record.revision, record.name), reverse=True)
        cutoff = utcnow().timestamp() - self._keep_seconds
        kept = [record for record in records[: self._most] if record.revision > cutoff]
        self._pruned_until = kept[-1].revision if len(kept) == self._most else 0
        self._stored = (self._stored - known) | {record.name for record in kept}
        for item in self._maintenances.values() if self._maintenances else ():
            self._changed(None, item)
        for record in records[len(kept) :]:
            await self._client.delete(_REVISIONS, record.name, self._namespace, uid=record.uid)
        return max(1.0, min(_PRUNE_SECONDS, self._keep_seconds or _PRUNE_SECONDS))
