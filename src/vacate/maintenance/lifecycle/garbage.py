"""Removes what has no owner any more: cordons and locks of Maintenances that are over, and abandoned surges."""

from vacate.api.keys import MAINTENANCE_HOLDER, SURGED, WORKING
from vacate.api.maintenance import node_name_of
from vacate.drain.events import Reporter
from vacate.drain.surge import undo_surges
from vacate.kube.kinds import NODES
from vacate.kube.objects import Node, node_of
from vacate.kube.workqueue import WorkQueue
from vacate.kube.writes import patch_if_unchanged
from vacate.maintenance.admission.manager import Admission
from vacate.maintenance.cache import Cache
from vacate.maintenance.holder import holder_name
from vacate.maintenance.lifecycle.cordons import release_node
from vacate.nodes.lock import Claim, claim_on, working_on
from vacate.nodes.record import holders


class GarbageCollector:
    def __init__(self, cache: Cache, admission: Admission) -> None:
        self._cache, self._admission = cache, admission
        self.queue = WorkQueue[str]("node-garbage", self._collect)
        self.locks = WorkQueue[str]("node-locks", self._collect_lock)
        self._claims: dict[str, Claim] = {}  # by node, as last seen

    def node_changed(self, _: Node | None, node: Node | None) -> None:
        if node and (self._orphans(node) or self._has_abandoned_surge(node)):
            self.queue.enqueue(node.name)
        if node and node.name not in self._claims and working_on(node).startswith(MAINTENANCE_HOLDER):
            self.locks.enqueue(node.name)

    async def _collect_lock(self, name: str) -> float | None:
        """A deposed leader leaves its lock for the next, who may have ended that Maintenance already."""
        cache, node, seen = self._cache, self._cache.nodes.get(name), self._claims.pop(name, None)
        if not (node and (claim := claim_on(node)) and claim.holder.startswith(MAINTENANCE_HOLDER)):
            return None
        working = (item for item in cache.maintenances.by(node_name_of, name) if item.status.phase == "Working")
        if claim == seen and all(holder_name(item.name, item.uid) != claim.holder for item in working):
            await patch_if_unchanged(
                cache.client, NODES, node, {"metadata": {"annotations": {WORKING: None}}}, cache.nodes
            )
        self._claims[name] = claim
        return max(claim.seconds, 1)

    async def _collect(self, name: str) -> None:
        if node := await self._cache.client.find(NODES, name):
            for holder in self._orphans(node):
                await release_node(self._cache, name, holder, f"{holder}, which no longer exists")
            if self._has_abandoned_surge(node):
                await undo_surges(self._cache.client, name, Reporter(name, None))

    def _orphans(self, node: Node) -> list[str]:
        """Holders that stand for no Maintenance: a deposed leader's cordon that landed late, or a lost ledger."""
        named = [holder.name for holder in holders(node) if holder.name.startswith(MAINTENANCE_HOLDER)]
        if not named:
            return []
        known = {holder_name(item.name, item.uid) for item in self._cache.maintenances.by(node_name_of, node.name)}
        known |= {holder_name(slot.name, uid) for uid, slot in self._admission.slots.items()}
        return [name for name in named if name not in known]

    def _has_abandoned_surge(self, node: Node) -> bool:
        """No drain goes on once its node is schedulable, so a surge there is nobody's."""
        pods = () if node.cordoned else self._cache.pods.by(node_of, node.name)
        return any(SURGED in pod.labels and not pod.terminating for pod in pods)
