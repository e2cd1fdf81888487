"""A local copy of some objects, kept current by list-and-watch."""

import asyncio
from collections.abc import Callable, Hashable, Iterator, ValuesView
from contextlib import aclosing, contextmanager
from itertools import chain
from typing import Generic, Self

import msgspec

from vacate.backoff import Backoff
from vacate.clock import monotonic, unix_time
from vacate.errors import ApiError, ForbiddenError, MissingPermissionError, VacateError
from vacate.kube.client import Client
from vacate.kube.kinds import Kind, T
from vacate.kube.objects import Object
from vacate.kube.replies import is_retriable
from vacate.tasks import stop

POLL_SECONDS = 1.0
_RETRY_SECONDS = 2.0
_WATCH_AGAIN_SECONDS = 30.0


class Informer(Generic[T]):
    """Entering it lists; from then on it follows the server until it is left.

    A watch that ends, breaks or goes silent resumes from the last version seen. If that version has
    expired, it lists again and reports the difference. If the user may not watch, it lists every second.
    After a failure that is not transient it sets `error`, tells its listeners, and keeps trying.
    """

    def __init__(
        self,
        client: Client,
        kind: Kind[T],
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
        name: str = "",
    ) -> None:
        self._client, self._kind, self._namespace, self._name = client, kind, namespace, name
        self._labels, self._fields = labels, f"metadata.name={name}" if name else fields
        self._objects: dict[str, T] = {}
        self._indexes: dict[Callable[[T], Hashable], dict[Hashable, dict[str, T]]] = {}
        self._listeners: list[tuple[Callable[[T | None, T | None], None], Callable[[], None] | None]] = []
        self._version = ""
        self._written: dict[str, T] | None = None  # while a list is under way, what `put` took in meanwhile
        self._may_list = True
        self._poll_until = 0.0
        self.error: VacateError | None = None
        # While no watch is open, the Unix time of the last word from the server. Then `on_gap` gets the whole span.
        self.lost_at: float | None = None
        self.on_gap: Callable[[float, float], None] = lambda start, end: None
        self._heard_at = unix_time()

    async def __aenter__(self) -> Self:
        await self._list()
        self._follower = asyncio.create_task(self._follow(), name=f"informer of {self._kind.plural}")
        self._follower.add_done_callback(self._ended)
        return self

    async def __aexit__(self, *_: object) -> None:
        await stop(self._follower)

    def __len__(self) -> int:
        return len(self._objects)

    def get(self, key: str) -> T | None:
        found = self._objects.get(key)
        if found is None:
            namespace, _, name = key.rpartition("/")
            found = self._objects.get(name)
            return found if found and found.metadata.namespace == namespace else None
        return found if "/" in key or not found.metadata.namespace else None

    def _place(self, item: T) -> str:
        """Its key in `_objects`: the bare name if that is free, which spares a string for each of a cluster's pods."""
        meta = item.metadata
        holder = self._objects.get(meta.name)
        if holder and holder.metadata.namespace == meta.namespace:
            return holder.metadata.name
        return item.key if holder or item.key in self._objects else meta.name

    def values(self) -> ValuesView[T]:
        return self._objects.values()

    def by(self, index: Callable[[T], Hashable], value: Hashable) -> list[T]:
        """The objects for which `index` gives `value`. Pass the same function each time: it names the index."""
        if index not in self._indexes:
            groups = self._indexes[index] = {}
            for key, item in self._objects.items():
                groups.setdefault(index(item), {})[key] = item
        return list(self._indexes[index].get(value, {}).values())

    @property
    def watching(self) -> bool:
        """False while it polls, and so may be a second behind."""
        return self._may_list and monotonic() >= self._poll_until

    @contextmanager
    def listen(
        self, on_change: Callable[[T | None, T | None], None], on_error: Callable[[], None] | None = None
    ) -> Iterator[None]:
        """Call `on_change(old, new)` after each change. A new UID under an old name is a deletion and an addition."""
        entry = (on_change, on_error)
        self._listeners.append(entry)
        try:
            yield
        finally:
            self._listeners.remove(entry)

    def has_seen(self, written: T) -> bool:
        """Whether the watch has got as far as this write, and so has shown every write before it."""
        return not _older(self._version, written.metadata.resource_version)

    def put(self, written: T) -> None:
        """Take in the reply to our own write, unless the watch has already got that far."""
        if not self.has_seen(written):
            self._update(written)
            if self._written is not None:
                self._written[written.key] = self._objects[self._place(written)]

    async def _list(self) -> None:
        written = self._written = {}
        try:
            listed = await self._fetch()
        finally:
            self._written = None
        # A list that the server made before one of our writes must not take that write back.
        newer = {key: item for key, item in written.items() if not self.has_seen(item)}
        gone = dict(self._objects)
        for item in chain(listed, newer.values()) if gone else ():
            gone.pop(self._place(item), None)
        changes = [change for key in gone for change in self._store(key, None)]
        for item in chain((item for item in listed if item.key not in newer), newer.values()):
            stored = self._store(self._place(item), item)
            if self._listeners:
                changes += stored
        self.error = None
        self._end_gap()
        self._announce(changes)

    def _end_gap(self) -> None:
        self._heard_at = unix_time()
        if self.lost_at:
            self.on_gap(self.lost_at, self._heard_at)
            self.lost_at = None

    async def _fetch(self) -> list[T]:
        if self._may_list:
            try:
                items, self._version = await self._client.snapshot(
                    self._kind, self._namespace, labels=self._labels, fields=self._fields, keep=self._known
                )
                return items
            except MissingPermissionError:
                if not self._name:
                    raise
                self._may_list = False  # kubectl gets by with `get` on a node, so we must too
        found = await self._client.find(self._kind, self._name, self._namespace)
        return [found] if found else []

    def _known(self, item: T) -> T:
        """Our copy if it is the same, or a second list would double the memory."""
        known = self._objects.get(self._place(item))
        return known if known and known.metadata.resource_version == item.metadata.resource_version else item

    async def _follow(self) -> None:
        while True:
            try:
                if self.watching and not self.error:
                    await self._watch()
                else:
                    self.lost_at = self._heard_at
                    await asyncio.sleep(_RETRY_SECONDS if self.error else POLL_SECONDS)
                await self._list()
            except VacateError as error:
                self._fail(error)

    async def _watch(self) -> None:
        """Watch for as long as that works. Return when a new list is needed."""
        backoff = Backoff(self._client.retry_timeout)
        while True:
            started, version = monotonic(), self._version
            try:
                await self._watch_once()
                pause = 0.0 if monotonic() - started > 0.5 else 0.1  # never spin on watches cut short
                backoff = Backoff(self._client.retry_timeout)
            except ForbiddenError:  # if it is the credentials, the list will say so
                self._poll_until = monotonic() + _WATCH_AGAIN_SECONDS
                return
            except VacateError as error:
                if isinstance(error, ApiError) and (error.code == 410 or "ResourceVersionTooLarge" in error.causes):
                    await asyncio.sleep(0.05)
                    return
                if not is_retriable(error):
                    raise
                if monotonic() - started >= self._client.watch_seconds:
                    return  # it went silent, and the next may too: a list gets through where a stream does not
                if self._version != version:
                    backoff = Backoff(self._client.retry_timeout)
                else:
                    self._client.note_trouble(error)
                pause = backoff.after(error)
            await asyncio.sleep(pause)

    async def _watch_once(self) -> None:
        events = self._client.watch(
            self._kind, self._version, self._namespace, labels=self._labels, fields=self._fields
        )
        self._end_gap()
        try:
            async with aclosing(events):
                async for event in events:
                    self._heard_at = unix_time()
                    if event.type == "BOOKMARK":
                        self._version = msgspec.json.decode(event.object, type=Object).metadata.resource_version
                        continue
                    item = self._kind.decode(event.object)
                    self._version = item.metadata.resource_version
                    self._update(item, deleted=event.type == "DELETED")
        except VacateError:
            self.lost_at = self._heard_at
            raise

    def _update(self, item: T, *, deleted: bool = False) -> None:
        known = self._objects.get(place := self._place(item))
        if not (known and _older(item.metadata.resource_version, known.metadata.resource_version)):
            self._announce(self._store(place, None if deleted else item))

    def _store(self, key: str, new: T | None) -> list[tuple[T | None, T | None]]:
        old = self._objects.get(key)
        if old is new or (old and new and old.metadata.resource_version == new.metadata.resource_version):
            return []
        if new:
            self._objects[key] = new
        else:
            del self._objects[key]
        for index, groups in self._indexes.items():
            if old:
                group = groups[value := index(old)]
                del group[key]
                if not group:
                    del groups[value]
            if new:
                groups.setdefault(index(new), {})[key] = new
        return [(old, None), (None, new)] if old and new and old.uid != new.uid else [(old, new)]

    def _announce(self, changes: list[tuple[T | None, T | None]]) -> None:
        for old, new in changes:
            for on_change, _ in tuple(self._listeners):
                on_change(old, new)

    def _fail(self, error: VacateError) -> None:
        self.error = error
        for _, on_error in tuple(self._listeners):
            if on_error:
                on_error()

    def _ended(self, follower: "asyncio.Task[None]") -> None:
        """The follower never returns, so this is a fault. Nobody may go on trusting a frozen copy."""
        if not follower.cancelled():
            error = VacateError(f"the watch on {self._kind.plural} stopped: {follower.exception()!r}")
            error.__cause__ = follower.exception()
            self._fail(error)
            self._client.on_informer_failure(error)


def _older(version: str, other: str) -> bool:
    """Order two versions of one kind. Unless both are numbers, as etcd's are, neither counts as older."""
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)
