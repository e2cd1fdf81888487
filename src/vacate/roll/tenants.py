"""What a roll owes its nodes' pods: postponement and notice, and each node's place in the order."""

import math
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from itertools import islice

from vacate.admission.index import PoolIndex
from vacate.admission.order import MOST_TRIES
from vacate.admission.pools import ROLL_POOL
from vacate.admission.postponement import Terms, cordon_wait, cost_of, needs_room, postponers, queue_wait, repair_pools
from vacate.admission.states import NO_COST, Cost
from vacate.clock import monotonic, utcnow
from vacate.drain.config import DrainConfig
from vacate.errors import VacateError
from vacate.kube.objects import Node
from vacate.roll.cleanup import for_each
from vacate.roll.fleet import Fleet
from vacate.roll.shared import Shared
from vacate.tenants.events import Cause, Notice
from vacate.tenants.tenancy import Tenancy
from vacate.waits import Wait


class RollTenants:
    def __init__(
        self, fleet: Fleet, shared: Shared, tenancy: Tenancy, config: DrainConfig, index: Callable[[], PoolIndex]
    ) -> None:
        self._fleet, self._shared, self.tenancy, self._config, self._index = fleet, shared, tenancy, config, index
        self.cause = Cause(f"{fleet.holder.who or 'someone'} (roll {fleet.name})", fleet.holder.reason)
        self.give_way_at: dict[str, float] = {}  # by node, on the monotonic clock
        self._gave_way_at: dict[str, set[float]] = {}  # by node. A set, so that a try counts once however often asked.
        tenancy.tenants.note_restarts(item for state in fleet.states.values() for item in state.lost_work)

    def terms(self, name: str) -> Terms:
        index = self._index()
        pools = [index.pools[pool] for pool in index.must_fit(name, ROLL_POOL)]
        return Terms(pools, self._fleet.states[name].due or utcnow())

    def in_queue(self, node: Node) -> tuple[Wait | None, Cost]:
        """Why it is not cordoned yet, and what it would cost. Once the roll has begun, it also has the pods told."""
        tenancy, name = self.tenancy, node.name
        if not (tenancy.tenants.has_any(name) or any(pool.notice for pool in self._index().pools.values())):
            return None, NO_COST
        terms, now, told_at = self.terms(name), utcnow(), self._told_at(name)
        if self._fleet.has_begun:
            notice = Notice(self.cause, terms.earliest, bool(terms.notice), self._shared.changed.set)
            tenancy.announce(name, node, self._config, notice, told_at)
        stake = tenancy.stake(node, self._config)
        return queue_wait(stake, terms, told_at, now), cost_of(stake, terms, now, may_try=lambda: self._may_try(name))

    def give_notice(self) -> None:
        """The node that is told first is the first that may go, so those with the least to lose are."""
        nodes, now = filter(None, map(self._fleet.nodes.get, self._fleet.unfinished)), utcnow()
        for node in sorted(nodes, key=lambda node: self.tenancy.stake(node, self._config).running.seconds(now)):
            self.in_queue(node)

    def would_wait(self, node: Node) -> bool:
        terms, stake = self.terms(node.name), self.tenancy.stake(node, self._config)
        return bool(terms.notice or postponers(stake, terms, utcnow()))

    def under_cordon(self, name: str, *, has_waited: bool) -> Wait | None:
        if not (node := self._fleet.nodes.get(name)):
            return None
        stake = self.tenancy.stake(node, self._config)
        return cordon_wait(node, stake, self.terms(name), utcnow(), has_waited=has_waited)

    def repair_pools(self) -> set[str]:
        others = self._shared.maintenances
        pools = set() if others is None else repair_pools(others.by(needs_room, True), self._index().counted_in)
        return pools & self._index().declared.keys()

    def gives_way(self, name: str) -> bool:
        """Of a node that awaits a pod under its cordon: to a Repair, or to the nodes that it was tried before."""
        if is_over := monotonic() >= self.give_way_at.get(name, math.inf):
            self._gave_way_at.setdefault(name, set()).add(self.give_way_at[name])
        return is_over or not self.repair_pools().isdisjoint(self._index().counted_in(name))

    def _may_try(self, name: str) -> bool:
        done = (state for state in self._fleet.states.values() if state.is_done and not state.needed_nothing)
        canaries = self._fleet.options.canary
        return len(self._gave_way_at.get(name, ())) < MOST_TRIES and len(list(islice(done, canaries))) == canaries

    async def record_notices(self) -> None:
        """So that a later run does not give notice afresh."""
        fleet, told = self._fleet, self.tenancy.events.told_at
        if new := {name: at for name, at in told.items() if name in fleet.states and not fleet.states[name].noticed}:
            with suppress(VacateError):  # tried again at the next change
                await for_each(new, lambda name: fleet.advance(name, noticed=new[name]))

    def _told_at(self, name: str) -> datetime | None:
        return self._fleet.states[name].noticed or self.tenancy.events.told_at.get(name)
