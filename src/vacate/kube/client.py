"""Typed requests, with bounded concurrency and retries that ride out a transient failure."""

import asyncio
import builtins
import math
import random
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, Self, TypeVar

import aiohttp
import msgspec

from vacate.backoff import Backoff
from vacate.clock import monotonic
from vacate.errors import ApiError, ForbiddenError, NotFoundError, UnreachableError, VacateError
from vacate.kube.kinds import Kind, T, unreadable
from vacate.kube.kubeconfig import ConnectOptions, load_endpoint
from vacate.kube.lists import ListMeta, read_list
from vacate.kube.objects import FIELD_MANAGER
from vacate.kube.replies import api_error, is_conflict, is_denial, is_load_shedding, is_retriable, is_webhook_failure
from vacate.kube.transport import Transport

R = TypeVar("R")
MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY = "application/apply-patch+yaml"

IN_FLIGHT = 16  # each costs a TLS handshake, and more do not make the server faster
_REQUEST_SECONDS = 70  # the server gives up on its own after 60
_FIRST_CONTACT_SECONDS = 10
_WARM_UP_SECONDS = 10.0


class WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class WarmUp:
    """The moments after an outage. The clients of a process share one, as an idle client does not notice an outage."""

    def __init__(self) -> None:
        self._over_at = 0.0  # infinite from an outage until the next answer

    def note_outage(self) -> None:
        self._over_at = math.inf

    def note_answer(self) -> bool:
        """Return whether the server may still be starting. The first answer after an outage starts the clock."""
        self._over_at = min(self._over_at, monotonic() + _WARM_UP_SECONDS)
        return monotonic() < self._over_at


class Client:
    """Use as `async with Client(options) as client`."""

    def __init__(self, options: ConnectOptions, warm_up: WarmUp | None = None) -> None:
        self._transport = Transport(load_endpoint(options))
        self.server = self._transport.server
        self.retry_timeout = 120.0  # how long an outage is ridden out
        self.watch_seconds = max(1, min(30, round(options.request_timeout or 30)))
        # Called just before each write goes out. A controller raises from it once it is no longer the leader.
        self.before_write: Callable[[], None] = lambda: None
        # A controller leaves that to its work queues, where it holds up one node only.
        self.retry_webhook_failures = True
        self.retry_unauthorized = False  # nobody logs a controller in again: its token is renewed for it
        self.on_informer_failure: Callable[[VacateError], None] = lambda error: None  # one has stopped for good
        self.trouble = ""  # why requests are being retried, while they are
        self._trouble_listeners: list[Callable[[], None]] = []
        self._request_seconds = options.request_timeout or _REQUEST_SECONDS
        self._chunk_size = options.chunk_size
        self._slots = asyncio.Semaphore(IN_FLIGHT)
        self._eviction_slots = asyncio.Semaphore(IN_FLIGHT)  # apart, so that a slow webhook delays no other write
        self._quiet_until = 0.0
        self._contacted = False
        self._warm_up = warm_up or WarmUp()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    @contextmanager
    def on_trouble(self, listener: Callable[[], None]) -> Iterator[None]:
        """Call `listener` whenever `trouble` changes."""
        self._trouble_listeners.append(listener)
        try:
            yield
        finally:
            self._trouble_listeners.remove(listener)

    def note_trouble(self, error: VacateError | None) -> None:
        trouble = "the API server is shedding load" if error and is_load_shedding(error) else str(error or "")
        if trouble != self.trouble:
            self.trouble = trouble
            for listener in tuple(self._trouble_listeners):
                listener()

    async def send(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Mapping[str, str | int] | None = None,
        content_type: str = "application/json",
    ) -> bytes:
        """Send one request, once."""
        data = None if body is None else msgspec.json.encode(body)
        return await self._send(
            method, path, query or {}, aiohttp.ClientResponse.read, body=data, content_type=content_type
        )

    async def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str | int],
        read: Callable[[aiohttp.ClientResponse], Awaitable[R]],
        **details: Any,
    ) -> R:
        async with self._eviction_slots if path.endswith("/eviction") else self._slots:
            # Load shedding is about the client as a whole, so every request honours it.
            while (quiet := self._quiet_until - monotonic()) > 0:
                await asyncio.sleep(quiet + random.uniform(0, 0.2))
            if method != "GET":
                self.before_write()
            try:
                async with self._exchange(method, path, query, seconds=self._request_seconds, **details) as response:
                    reply = await read(response)
            except ApiError as error:
                if is_load_shedding(error):
                    self._quiet_until = monotonic() + min(error.retry_after or 1, 30)
                elif error.code < 500:
                    self._answered()
                raise
        self._answered()
        return reply

    @asynccontextmanager
    async def _exchange(
        self, method: str, path: str, query: Mapping[str, str | int], **details: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A restarted server answers before it has read its roles and keys, and refuses everyone meanwhile.

        So for a moment after an outage, a 401 or 403 is retried.
        """
        try:
            async with self._transport.exchange(method, path, query, **details) as response:
                yield response
        except UnreachableError:
            if self._contacted:
                self._warm_up.note_outage()
            raise
        except ForbiddenError as error:
            if self._warm_up.note_answer():
                raise ApiError(f"the API server may still be starting: {error}", code=503) from None
            if error.code == 401 and self.retry_unauthorized:
                raise ApiError(str(error), code=503) from None
            raise

    def _answered(self) -> None:
        self._contacted = True
        self._warm_up.note_answer()
        self.note_trouble(None)

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Mapping[str, str | int] | None = None,
        content_type: str = "application/json",
    ) -> bytes:
        """Send a request that is safe to repeat. If a reply was lost, the repeat may get a 404 or a 409."""
        return await self._retrying(lambda: self.send(method, path, body, query, content_type))

    async def _retrying(self, attempt: Callable[[], Awaitable[R]]) -> R:
        backoff = Backoff(self.retry_timeout if self._contacted else min(self.retry_timeout, _FIRST_CONTACT_SECONDS))
        while True:
            try:
                return await attempt()
            except VacateError as error:
                if isinstance(error, UnreachableError) and not self._contacted:
                    # More likely a wrong address than a restart: say so at once.
                    raise UnreachableError(f"{error}. Check the server's address and your network") from None
                if not is_retriable(error) or (isinstance(error, ApiError) and is_denial(error)):
                    raise
                if is_webhook_failure(error) and not self.retry_webhook_failures:
                    raise
                self.note_trouble(error)
                await asyncio.sleep(backoff.after(error))

    async def get(self, kind: Kind[T], name: str, namespace: str = "") -> T:
        return kind.decode(await self.request("GET", kind.path(namespace, name)))

    async def find(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        try:
            return await self.get(kind, name, namespace)
        except NotFoundError:
            return None

    async def list(self, kind: Kind[T], namespace: str = "", *, labels: str = "", fields: str = "") -> list[T]:
        items, _ = await self.snapshot(kind, namespace, labels=labels, fields=fields)
        return items

    async def snapshot(
        self,
        kind: Kind[T],
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
        keep: Callable[[T], T] | None = None,
    ) -> tuple[builtins.list[T], str]:
        """A consistent list, and the version to watch from. For `keep`, see `read_list`."""
        query: dict[str, str | int] = {"labelSelector": labels, "fieldSelector": fields}
        paging: dict[str, str | int] = {"limit": self._chunk_size}
        items: list[T] = []

        def read(response: aiohttp.ClientResponse) -> Awaitable[tuple[list[T], ListMeta]]:
            return read_list(kind, response.content.iter_any(), keep)

        while True:
            try:
                page, meta = await self._retrying(
                    partial(self._send, "GET", kind.path(namespace), query | paging, read)
                )
            except ApiError as error:
                if error.code != 410 or "continue" not in paging:
                    raise
                items, paging = [], {}  # the snapshot expired between two pages: take it in one piece
                continue
            items += page
            if not meta.next_page:
                return items, meta.resource_version
            paging["continue"] = meta.next_page

    async def create(self, kind: Kind[T], body: object, namespace: str = "") -> T:
        return kind.decode(await self.request("POST", kind.path(namespace), body))

    async def patch(
        self,
        kind: Kind[T],
        name: str,
        body: object,
        namespace: str = "",
        *,
        subresource: str = "",
        style: str = MERGE,
        dry_run: bool = False,
    ) -> T:
        query = {"dryRun": "All" if dry_run else ""}
        if style == APPLY:
            query |= {"fieldManager": FIELD_MANAGER, "force": "true"}
        path = kind.path(namespace, name, subresource)
        return kind.decode(await self.request("PATCH", path, body, query, style))

    async def delete(
        self, kind: Kind[T], name: str, namespace: str = "", *, uid: str = "", version: str = "", **options: Any
    ) -> bytes:
        """Delete an object and return the reply. That is empty if it is gone already, or has another UID or version."""
        preconditions = {key: value for key, value in (("uid", uid), ("resourceVersion", version)) if value}
        body = options | ({"preconditions": preconditions} if preconditions else {})
        try:
            return await self.request("DELETE", kind.path(namespace, name), body or None)
        except ApiError as error:
            if error.code != 404 and not (preconditions and is_conflict(error)):
                raise
            return b""

    async def watch(
        self, kind: Kind[T], version: str, namespace: str = "", *, labels: str = "", fields: str = ""
    ) -> AsyncGenerator[WatchEvent]:
        """Stream events until the server ends the watch. If it fails to, the connection is dead: give up."""
        query: dict[str, str | int] = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": self.watch_seconds,
            "labelSelector": labels,
            "fieldSelector": fields,
        }
        seconds = self.watch_seconds + min(self.watch_seconds, 5)
        async with self._exchange("GET", kind.path(namespace), query, seconds=seconds) as response:
            self._answered()
            unfinished = bytearray()  # lines are split here because aiohttp limits their length
            async for chunk in response.content.iter_any():
                whole, newline, rest = chunk.rpartition(b"\n")
                if newline:
                    lines, unfinished = (bytes(unfinished) + whole).split(b"\n"), bytearray()
                    for line in filter(None, lines):
                        yield _watch_event(line, kind.plural)
                unfinished += rest


def _watch_event(line: bytes, what: str) -> WatchEvent:
    try:
        event = msgspec.json.decode(line, type=WatchEvent)
    except msgspec.DecodeError as error:
        raise unreadable(what, error) from None
    if event.type == "ERROR":  # how an expired version arrives, inside a 200
        raise api_error(0, bytes(event.object))
    return event
