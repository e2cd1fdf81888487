"""Writes Kubernetes Events in the background, so that no decision waits for one."""

import asyncio
import logging
import math
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Self

from vacate.clock import monotonic, utcnow
from vacate.durations import timestamp
from vacate.errors import MissingPermissionError, VacateError
from vacate.kube.client import Client
from vacate.kube.kinds import EVENTS
from vacate.kube.replies import is_conflict
from vacate.tasks import stop

log = logging.getLogger("vacate.events")
_FLUSH_SECONDS = 2.0
Reference = dict[str, str]  # apiVersion, kind, name, uid and, if the object has one, namespace
_DELAY_SECONDS = 0.1
_FORBIDDEN_SECONDS = 600.0


def node_reference(name: str) -> Reference:
    """`kubectl describe node` looks for Events whose UID is the node's name."""
    return {"apiVersion": "v1", "kind": "Node", "name": name, "uid": name}


class Recorder:
    def __init__(
        self,
        client: Client,
        *,
        quiet: bool = False,
        per_second: float = math.inf,
        on_forbidden: Callable[[str], None] = lambda cause: None,
    ) -> None:
        """A `quiet` one logs nothing, and leaves a namespace alone for a while once it is forbidden to write there."""
        self._client, self._quiet, self._on_forbidden = client, quiet, on_forbidden
        self._interval, self._next_at = 1 / per_second, 0.0
        self._forbidden_until: dict[str, float] = {}  # by namespace
        self._queue: asyncio.Queue[tuple[Reference, str, str, bool, datetime]] = asyncio.Queue(2000)

    def node(self, name: str, reason: str, message: str, *, warning: bool = False) -> None:
        self.record(node_reference(name), reason, message, warning=warning)

    def record(
        self, subject: Reference, reason: str, message: str, *, warning: bool = False, also: Reference | None = None
    ) -> None:
        """`also` is a second subject, which gets the same Event."""
        subjects = [subject, also] if also else [subject]
        fields = {"reason": reason} | {each["kind"].lower(): each["name"] for each in subjects}
        if not self._quiet:
            log.log(logging.WARNING if warning else logging.INFO, "%s", message, extra={"fields": fields})
        for each in subjects:
            if not self._queue.full():  # it is in the log either way
                self._queue.put_nowait((each, reason, message, warning, utcnow()))

    async def write(
        self, subject: Reference, reason: str, message: str, warning: bool = False, time: datetime | None = None
    ) -> None:
        """Return once the API server has answered, whatever its answer."""
        namespace, now = subject.get("namespace") or "default", timestamp(time or utcnow())
        if monotonic() < self._forbidden_until.get(namespace, 0):
            return
        turn = max(self._next_at, monotonic())
        self._next_at = turn + self._interval
        await asyncio.sleep(turn - monotonic())
        event = {
            "metadata": {"name": f"{subject['name'][:200].rstrip('.-')}.{secrets.token_hex(8)}"},
            "involvedObject": subject,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1024],
            "source": {"component": "vacate"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self._client.create(EVENTS, event, namespace)
        except VacateError as error:
            if self._quiet and isinstance(error, MissingPermissionError):
                self._forbidden_until[namespace] = monotonic() + _FORBIDDEN_SECONDS
                self._on_forbidden(str(error))
            elif not (self._quiet or is_conflict(error)):  # after a conflict, only the first reply was lost
                log.warning("cannot record an event: %s", error)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """For a process that ends: on leaving, the Events still queued get a moment to be written."""
        writer = asyncio.create_task(self.run(), name="event recorder")
        try:
            yield self
        finally:
            try:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._queue.join(), _FLUSH_SECONDS)
            finally:
                await stop(writer)

    async def run(self) -> None:
        while True:
            idle = self._queue.empty()
            event = await self._queue.get()
            if idle:  # the writes that it tells of go first
                await asyncio.sleep(_DELAY_SECONDS)
            await self.write(*event)
            self._queue.task_done()
