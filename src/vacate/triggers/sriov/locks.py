"""The node's lock, for as long as the config daemon has been told that it may reconfigure or reboot the node."""

import asyncio
from collections.abc import Callable

from vacate.admission.holds import person_wait
from vacate.admission.pools import stop_wait
from vacate.api.maintenance import Maintenance, node_name_of
from vacate.kube.objects import Node, node_of
from vacate.maintenance.cache import Cache
from vacate.maintenance.holder import holder_name
from vacate.nodes.lock import NodeLock, job_wait, working_on
from vacate.tasks import stop


class Locks:
    """`on_change` takes the name of a node whose lock has been taken."""

    def __init__(self, cache: Cache, on_change: Callable[[str], None]) -> None:
        self._cache, self._on_change = cache, on_change
        self._locks: dict[str, tuple[NodeLock, asyncio.Task[None]]] = {}

    async def obstacle(self, node: Node, item: Maintenance) -> str:
        """Why the daemon may not begin. Empty once the lock is held."""
        cache = self._cache
        wait = stop_wait(cache.pools.values()) or person_wait(node)
        if wait := wait or job_wait(node, cache.pods.by(node_of, node.name), cache.namespace):
            await self.release(node.name)
            return wait.message
        for other in cache.maintenances.by(node_name_of, node.name):
            if other.has_run and other.status.phase == "Working":
                await self.release(node.name)
                return f"the steps of Maintenance {other.name}"
        if self.hold(item):
            return ""
        return f"the node's lock, which {working_on(node) or 'nobody'} has"

    def hold(self, item: Maintenance) -> bool:
        """Return whether it is held by now."""
        name = item.spec.node_name
        if name not in self._locks:
            lock = NodeLock(self._cache.client, name, holder_name(item.name, item.uid), adopt=True)
            task = asyncio.create_task(self._acquire(lock), name=f"lock on {name}")
            task.add_done_callback(lambda _: self._on_change(name))
            self._locks[name] = lock, task
        task = self._locks[name][1]
        if task.done() and (error := task.exception()):
            del self._locks[name]
            raise error
        return task.done()

    async def _acquire(self, lock: NodeLock) -> None:
        self._cache.nodes.put(await lock.acquire(lambda wait: None))  # obstacles are judged on this, or newer

    async def release(self, name: str) -> None:
        if entry := self._locks.pop(name, None):
            await stop(entry[1])
            await entry[0].release()

    async def leave(self) -> None:
        """For the next leader to adopt."""
        for lock, task in self._locks.values():
            await stop(task)
            await lock.stop_renewing()
