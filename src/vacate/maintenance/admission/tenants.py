"""What a Maintenance owes its node's pods: postponement and notice, and its place in the order."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

from vacate.admission.index import PoolIndex
from vacate.admission.order import MOST_TRIES
from vacate.admission.postponement import Terms, cordon_wait, cost_of, needs_room, queue_wait, repair_pools
from vacate.admission.states import NO_COST, Cost
from vacate.api.maintenance import Maintenance
from vacate.clock import monotonic, utcnow
from vacate.drain.config import DrainConfig
from vacate.errors import ConfigError
from vacate.kube.objects import Node
from vacate.maintenance.cache import Cache
from vacate.maintenance.drain_options import drain_config
from vacate.tenants.events import Cause, Notice
from vacate.waits import Code, Wait


def cause_of(item: Maintenance) -> Cause:
    return Cause(item.spec.requestor or f"Maintenance {item.name}", item.spec.reason)


class TenantTerms:
    """`on_told` takes the UID of a Maintenance whose node's pods have been given notice."""

    def __init__(self, cache: Cache, index: Callable[[], PoolIndex], on_told: Callable[[str], None]) -> None:
        self._cache, self._tenancy, self._index, self._on_told = cache, cache.tenancy, index, on_told
        self.give_way_at: dict[str, float] = {}  # by UID, on the monotonic clock

    def in_queue(self, item: Maintenance, node: Node, is_canary: Callable[[], bool]) -> tuple[Wait | None, Cost]:
        """Why it takes no slot yet, and what it would cost. It also has the pods told."""
        tenancy, terms, now = self._tenancy, self._terms(item), utcnow()
        if not (terms.notice or tenancy.tenants.has_any(node.name)) or not (config := self._config(item)):
            return None, NO_COST
        stake = tenancy.stake(node, config)
        notice = Notice(cause_of(item), terms.earliest, bool(terms.notice), partial(self._on_told, item.uid))
        tenancy.announce(item.uid, node, config, notice, item.status.noticed_at)
        cost = cost_of(stake, terms, now, may_try=lambda: item.status.attempts < MOST_TRIES and not is_canary())
        return queue_wait(stake, terms, self.noticed_at(item), now), cost

    def noticed_at(self, item: Maintenance) -> datetime | None:
        return item.status.noticed_at or self._tenancy.events.told_at.get(item.uid)

    def under_cordon(self, item: Maintenance) -> Wait | None:
        node, config = self._cache.nodes.get(item.spec.node_name), self._config(item)
        if not (node and config):
            return None
        reconciling = item.status.condition("Reconciling")
        has_waited = reconciling is not None and reconciling.reason == Code.Postponed and not item.has_run
        return cordon_wait(node, self._tenancy.stake(node, config), self._terms(item), utcnow(), has_waited=has_waited)

    def repair_pools(self) -> set[str]:
        return repair_pools(self._cache.maintenances.by(needs_room, True), self._index().counted_in)

    def why_give_way(self, item: Maintenance) -> str:
        """Of one that awaits a pod under its cordon. What an earlier leader admitted for a try has had its time."""
        if not self.repair_pools().isdisjoint(self._index().counted_in(item.spec.node_name)):
            return "a Repair needs its slot"
        is_over = item.status.attempts < MOST_TRIES and monotonic() >= self.give_way_at.get(item.uid, 0)
        return "other nodes go first" if is_over else ""

    def _terms(self, item: Maintenance) -> Terms:
        index = self._index()
        pools = [index.pools[name] for name in index.counted_in(item.spec.node_name)]
        return Terms(pools, item.metadata.creation_timestamp or utcnow())

    def _config(self, item: Maintenance) -> DrainConfig | None:
        """None if its pods have no say."""
        if item.is_repair or item.spec.deadline is not None or not item.spec.drains:
            return None
        try:
            return drain_config(item.spec, self._cache.namespace)
        except ConfigError:
            return None
