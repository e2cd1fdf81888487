"""Runs admission, and a worker for each Maintenance, for one term as leader."""

import asyncio
import logging
from contextlib import ExitStack

from vacate.drain.record import HELD_BY, holders
from vacate.drain.scene import Engine
from vacate.drain.views import Views
from vacate.errors import VacateError
from vacate.kube.objects import Node
from vacate.maintenance.admitter import Admitter
from vacate.maintenance.cordons import give_back
from vacate.maintenance.ledger import Entries, Ledger
from vacate.maintenance.lifecycle import holder_name
from vacate.maintenance.reporting import Reporting
from vacate.maintenance.resources import Maintenance, node_name_of
from vacate.maintenance.worker import Shop, Worker
from vacate.maintenance.world import World
from vacate.tasks import Wakeup, task_group

log = logging.getLogger("vacate.maintenance")


class Manager:
    def __init__(self, world: World) -> None:
        self._world = world
        self._workers: dict[str, Worker] = {}
        self._group: asyncio.TaskGroup | None = None
        self._ledger = Ledger(world.client, world.namespace, world.maintenances.values, self._ledger_changed)
        self._admitter = Admitter(world, self._ledger, self._admission_passed)
        self._reporting = Reporting(world, self._ledger, self._admitter, self._wake)
        engine = Engine(world.client, Views(world.client, world.nodes, world.pods, world.budgets))
        self._shop = Shop(world, engine, self._ledger, self._admitter, self._reporting)
        self._suspects = {node.name for node in world.nodes.values() if HELD_BY in node.annotations}
        self._sweep_due = Wakeup()
        # At once, so that the census misses no change.
        self._listening = ExitStack()
        self._listening.enter_context(world.nodes.listen(self._node_changed))
        self._listening.enter_context(world.pools.listen(self._admitter.pool_changed))
        self._listening.enter_context(world.maintenances.listen(self._maintenance_changed))

    async def run(self) -> None:
        with self._listening:
            await self._ledger.load()
            async with task_group() as group:
                self._group = group
                try:
                    for item in self._world.maintenances.values():
                        self._start(item.name, item.uid)
                    self._ledger_changed(Entries(), self._ledger.entries)
                    await asyncio.sleep(0)  # every worker joins the queue before the first admission
                    group.create_task(self._reporting.refresh_waits(), name="queue status")
                    group.create_task(self._reporting.refresh_pools(), name="pool status")
                    group.create_task(self._sweep(), name="sweep")
                    await self._admitter.run()
                finally:
                    self._group = None

    def _start(self, name: str, uid: str) -> None:
        if uid in self._workers:
            self._wake(uid)
        elif self._group:
            worker = self._workers[uid] = Worker(self._shop, name, uid)
            task = self._group.create_task(worker.run(), name=f"maintenance {name}")
            task.add_done_callback(lambda _: self._workers.pop(uid))

    def _wake(self, uid: str) -> None:
        if worker := self._workers.get(uid):
            worker.changed.set()

    def _wake_on(self, node: str) -> None:
        for item in self._world.maintenances.by(node_name_of, node):
            self._wake(item.uid)

    def _admission_passed(self) -> None:
        self._reporting.admission_passed()

    def _maintenance_changed(self, old: Maintenance | None, new: Maintenance | None) -> None:
        if new:
            self._start(new.name, new.uid)
        elif old:
            self._wake(old.uid)
        before, after = (item.status if item else None for item in (old, new))
        if (before and before.phase) != (after and after.phase):
            self._reporting.pools_due.set()
            if "Failed" in (before and before.phase, after and after.phase):
                self._world.admission_due.set()
        if old and (old.status.phase == "Working"):
            self._wake_on(old.spec.node_name)  # another's step may be waiting for this one's

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        self._admitter.node_changed(old, new)
        if node := new or old:
            self._wake_on(node.name)
        if new and self._strays(new):
            self._suspects.add(new.name)
            self._sweep_due.set()

    def _ledger_changed(self, before: Entries, after: Entries) -> None:
        self._admitter.ledger_changed(before, after)
        for uid, place in (before.places | after.places).items():
            if uid not in after.places:
                self._wake(uid)
            elif before.places.get(uid) != place:
                self._start(place.name, uid)  # also for a place whose Maintenance has gone

    def _strays(self, node: Node) -> list[str]:
        """Holders that stand for no Maintenance: a deposed leader's cordon that landed late, or a lost ledger."""
        named = [holder.name for holder in holders(node) if holder.name.startswith("maintenance/")]
        if not named:
            return []
        known = {holder_name(item.name, item.uid) for item in self._world.maintenances.by(node_name_of, node.name)}
        known |= {holder_name(place.name, uid) for uid, place in self._ledger.entries.places.items()}
        return [name for name in named if name not in known]

    async def _sweep(self) -> None:
        while True:
            while self._suspects:
                name = self._suspects.pop()
                try:
                    for holder in self._strays(node) if (node := self._world.nodes.get(name)) else ():
                        await give_back(self._world, name, holder, f"{holder}, which no longer exists")
                except VacateError as error:
                    log.warning("cannot give node %s back: %s", name, error)
                    self._suspects.add(name)
                    await asyncio.sleep(5)
            await self._sweep_due.wait()
