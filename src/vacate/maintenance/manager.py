"""Runs admission and the life cycle for one term as leader."""

import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial

from vacate.api.maintenance import Maintenance, node_name_of
from vacate.drain.context import Engine
from vacate.drain.informers import InformerFactory
from vacate.kube.objects import Node, Pod, PodDisruptionBudget
from vacate.kube.workqueue import WorkQueue
from vacate.maintenance import metrics
from vacate.maintenance.admission.manager import Admission
from vacate.maintenance.cache import Cache
from vacate.maintenance.lifecycle.events import record_transitions
from vacate.maintenance.lifecycle.garbage import GarbageCollector
from vacate.maintenance.lifecycle.reconciler import QUEUE, Reconciler
from vacate.maintenance.wait_metrics import measure_waits
from vacate.tasks import gather, task_group

Key = tuple[str, str]  # a Maintenance's name and UID


class Manager:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._engine = Engine(cache.client, InformerFactory(cache.client, cache.nodes, cache.pods, cache.pdbs))
        self._reconcilers: dict[Key, Reconciler] = {}
        # No limit: however many nodes are behind a slow webhook, the others go on. The client bounds the requests.
        self._queue = WorkQueue[Key](QUEUE, self._reconcile, workers=sys.maxsize, on_result=self._reconciled)
        self._admission = Admission(cache, lambda name, uid: self._queue.enqueue((name, uid)))

    async def run(self) -> None:
        cache, admission = self._cache, self._admission
        garbage = GarbageCollector(cache, admission)
        with ExitStack() as stack:
            await admission.start(stack)
            stack.enter_context(measure_waits(cache))
            stack.enter_context(cache.maintenances.listen(partial(record_transitions, cache.recorder)))
            stack.enter_context(cache.maintenances.listen(self._maintenance_changed))
            stack.enter_context(cache.nodes.listen(self._node_changed))
            stack.enter_context(cache.nodes.listen(garbage.node_changed))
            stack.enter_context(cache.pods.listen(self._pod_changed))
            stack.enter_context(cache.pdbs.listen(_forget_pdb))
            for item in cache.maintenances.values():  # all are in the queue before the first admission
                self._reconciler((item.name, item.uid)).join_queue(item)
            self._enqueue(cache.maintenances.values())
            for uid, slot in admission.slots.items():  # also those whose Maintenance has gone
                self._queue.enqueue((slot.name, uid))
            for node in cache.nodes.values():
                garbage.node_changed(None, node)
            try:
                async with task_group() as group:
                    group.create_task(self._queue.run(), name="life cycle")
                    group.create_task(garbage.queue.run(), name="garbage collection")
                    group.create_task(garbage.locks.run(), name="collection of locks")
                    await admission.run()
            finally:
                await gather(reconciler.end_term() for reconciler in self._reconcilers.values())

    def _reconciler(self, key: Key) -> Reconciler:
        if key not in self._reconcilers:
            enqueue = partial(self._queue.enqueue, key)
            self._reconcilers[key] = Reconciler(self._cache, self._engine, self._admission, *key, enqueue)
        return self._reconcilers[key]

    async def _reconcile(self, key: Key) -> float | None:
        return await self._reconciler(key).reconcile()

    def _reconciled(self, key: Key, error: Exception | None) -> None:
        reconciler = self._reconcilers[key]
        reconciler.show_error(error)
        if reconciler.finished:
            del self._reconcilers[key]

    def _enqueue(self, items: Iterable[Maintenance]) -> None:
        for item in items:
            self._queue.enqueue((item.name, item.uid))

    def _maintenance_changed(self, old: Maintenance | None, new: Maintenance | None) -> None:
        self._enqueue(filter(None, [new or old]))
        if old and old.status.phase == "Working":  # another's step may be waiting for this one's
            self._enqueue(self._cache.maintenances.by(node_name_of, old.spec.node_name))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if node := new or old:
            self._enqueue(self._cache.maintenances.by(node_name_of, node.name))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if pod := new or old:
            on_node = self._cache.maintenances.by(node_name_of, pod.spec.node_name)
            self._enqueue(item for item in on_node if item.status.phase == "Drained" or item.has_fenced)


def _forget_pdb(old: PodDisruptionBudget | None, new: PodDisruptionBudget | None) -> None:
    """Or the series of PDBs that come and go would pile up."""
    if old and not new:
        with suppress(KeyError):
            metrics.BLOCKED.remove(old.key)
