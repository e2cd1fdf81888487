"""Keeps a copy of what rules have written on each Node, and gives it back if the same machine registers anew.

A copy is the annotations of a ControllerRevision in the controller's namespace. There is one for each machine, so
no object grows with the fleet. Clouds reuse names, so it goes by the provider ID.
"""

from collections.abc import Iterator
from contextlib import suppress

from vacate.api.history import RECORDS
from vacate.api.keys import (
    ANSWERED_PREFIX,
    GONE_AT,
    MACHINE,
    NODE_UID,
    PROGRESS_PREFIX,
    REMOTE_ANSWERED_PREFIX,
    REMOTE_REPAIRED_PREFIX,
    REPAIRED_PREFIX,
)
from vacate.api.maintenance import node_name_of
from vacate.clock import unix_time
from vacate.errors import NotFoundError
from vacate.kube.kinds import NODES
from vacate.kube.objects import Node, Object
from vacate.kube.workqueue import WorkQueue
from vacate.kube.writes import Patch, create_or_get, update
from vacate.maintenance.cache import Cache
from vacate.tasks import gather
from vacate.triggers.memory import digest

MOST_GONE = 5000
KEEP_SECONDS = 7 * 24 * 3600
_PRUNE_SECONDS = 3600.0
_PREFIXES = (ANSWERED_PREFIX, REMOTE_ANSWERED_PREFIX, PROGRESS_PREFIX, REPAIRED_PREFIX, REMOTE_REPAIRED_PREFIX)
_COPIES = RECORDS.decoded_as(Object)

Annotations = dict[str, str]


def copy_name(node: Node) -> str:
    return f"machine-{digest(node.spec.provider_id or node.name)}"


def _remembered(annotations: Annotations) -> Annotations:
    return {key: value for key, value in annotations.items() if key.startswith(_PREFIXES)}


def _gone_at(copy: Annotations) -> int:
    return int(text) if (text := copy.get(GONE_AT, "")).isdecimal() else 0


class Machines:
    def __init__(self, cache: Cache, most_gone: int = MOST_GONE) -> None:
        self._cache, self._most_gone = cache, most_gone
        self._wanted: dict[str, Annotations] = {}  # by the copy's name, as is the next
        self._stored: dict[str, Annotations] = {}
        self._writes: WorkQueue[str] = WorkQueue("machine-memory", self._write, workers=4)
        self._restores: WorkQueue[str] = WorkQueue("machine-restores", self._restore, workers=4)
        self._pruning: WorkQueue[str] = WorkQueue("machine-pruning", self._prune)

    async def load(self) -> None:
        for copy in await self._cache.client.list(_COPIES, self._cache.namespace, labels=MACHINE):
            self._stored[copy.name] = self._wanted[copy.name] = copy.annotations

    async def run(self) -> None:
        nodes = self._cache.nodes
        present = {node.uid: copy_name(node) for node in nodes.values()}
        for name, copy in list(self._wanted.items()):
            if present.get(copy.get(NODE_UID, "")) != name and GONE_AT not in copy:
                self._mark_gone(name)
        for node in nodes.values():
            self._node_changed(None, node)
        self._pruning.enqueue("")
        with nodes.listen(self._node_changed):
            await gather(queue.run() for queue in (self._writes, self._restores, self._pruning))

    def gone(self) -> Iterator[tuple[int, Annotations]]:
        """When each Node that has gone did, in Unix seconds, and what it had."""
        return ((_gone_at(copy), copy) for copy in self._wanted.values() if GONE_AT in copy)

    def is_owed(self, node: Node) -> bool:
        """Whether the node has yet to get its machine's annotations back. No rule decides on it until then."""
        return bool(self._owed(node))

    def _owed(self, node: Node) -> Annotations:
        copy = self._wanted.get(copy_name(node)) if self._wanted else None
        if not copy or copy.get(NODE_UID) == node.uid or not (node.spec.provider_id or self._came_by_step(node)):
            return {}
        return {key: value for key, value in _remembered(copy).items() if key not in node.annotations}

    def _came_by_step(self, node: Node) -> bool:
        """Without a provider ID, only a Maintenance that was at work there can tell that it is the same machine."""
        items = self._cache.maintenances.by(node_name_of, node.name)
        return any(
            item.has_run
            and item.spec.after_steps != "Remove"
            and (item.status.phase != "Succeeded" or item.status.node_uid == node.uid)
            for item in items
        )

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and not (new and (new.uid, new.spec.provider_id) == (old.uid, old.spec.provider_id)):
            copy = self._wanted.get(name := copy_name(old))
            if copy and copy.get(NODE_UID) == old.uid:
                self._mark_gone(name)
                self._pruning.enqueue("", 1)
        if not new:
            return
        if self._owed(new):
            self._restores.enqueue(new.name)
        elif (own := _remembered(new.annotations)) or self._wanted:
            self._want(copy_name(new), own and own | {NODE_UID: new.uid})

    def _mark_gone(self, name: str) -> None:
        self._want(name, self._wanted[name] | {GONE_AT: str(int(unix_time()))})

    def _want(self, name: str, copy: Annotations) -> None:
        if copy == self._wanted.get(name, {}):
            return
        if copy:
            self._wanted[name] = copy
        else:
            del self._wanted[name]
        self._writes.enqueue(name)

    async def _write(self, name: str) -> None:
        client, namespace = self._cache.client, self._cache.namespace
        wanted, stored = self._wanted.get(name), self._stored.pop(name, None)
        if not wanted:
            await client.delete(_COPIES, name, namespace)
            return
        if stored is None:
            metadata = {"name": name, "labels": {MACHINE: "true"}, "annotations": wanted}
            found, _ = await create_or_get(
                client, _COPIES, {"metadata": metadata, "revision": 0, "data": {}}, namespace
            )
            stored = found.annotations
        if stored != wanted:
            await client.patch(_COPIES, name, {"metadata": {"annotations": dict.fromkeys(stored) | wanted}}, namespace)
        self._stored[name] = wanted

    async def _restore(self, name: str) -> None:
        def decide(node: Node) -> Patch | None:
            return {"metadata": {"annotations": owed}} if (owed := self._owed(node)) else None

        if node := self._cache.nodes.get(name):
            with suppress(NotFoundError):
                await update(self._cache.client, NODES, node, decide, informer=self._cache.nodes)

    async def _prune(self, _: str) -> float:
        gone = sorted(((_gone_at(copy), name) for name, copy in self._wanted.items() if GONE_AT in copy), reverse=True)
        for position, (time, name) in enumerate(gone):
            if position >= self._most_gone or time < unix_time() - KEEP_SECONDS:
                self._want(name, {})
        return _PRUNE_SECONDS
