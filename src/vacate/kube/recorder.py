"""Writes Kubernetes Events in the background, so that no decision waits for one."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Self

from vacate.clock import utcnow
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


def node_reference(name: str) -> Reference:
    """`kubectl describe node` looks for Events whose UID is the node's name."""
    return {"apiVersion": "v1", "kind": "Node", "name": name, "uid": name}


class Recorder:
    def __init__(self, client: Client, *, quiet: bool = False) -> None:
        """A `quiet` one logs nothing, and gives up once it is forbidden to write."""
        self._client, self._quiet, self._forbidden = client, quiet, False
        self._queue: asyncio.Queue[tuple[str, object]] = asyncio.Queue(2000)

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
            self._write(each, reason, message, warning)

    def _write(self, subject: Reference, reason: str, message: str, warning: bool) -> None:
        now = timestamp(utcnow())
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
        if not self._queue.full():  # it is in the log either way
            self._queue.put_nowait((subject.get("namespace") or "default", event))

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
            namespace, event = await self._queue.get()
            if idle:  # the writes that it tells of go first
                await asyncio.sleep(_DELAY_SECONDS)
            try:
                if not self._forbidden:
                    await self._client.create(EVENTS, event, namespace)
            except VacateError as error:
                if self._quiet:
                    self._forbidden = isinstance(error, MissingPermissionError)
                elif not is_conflict(error):  # else only the first reply was lost
                    log.warning("cannot record an event: %s", error)
            self._queue.task_done()
