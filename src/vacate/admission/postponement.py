"""How long a node's pods keep Planned work off it: by postponing it, and by the notice that they are owed."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from vacate.admission.decide import first_step_wait
from vacate.admission.pools import Pool, closed_until
from vacate.admission.states import NO_COST, Cost
from vacate.api.maintenance import Maintenance
from vacate.durations import timestamp
from vacate.kube.objects import Node
from vacate.tenants.index import NOTHING, Postponer, Stake, postponed_wait
from vacate.waits import Code, Wait

_FOR_ROOM = (Code.PoolFull, Code.OtherDomain, Code.Exclusive)


class Terms(NamedTuple):
    """What a node's pools grant its pods."""

    pools: Sequence[Pool]
    due: datetime  # when the work was asked for

    @property
    def notice(self) -> float:
        return max((pool.notice for pool in self.pools), default=0)

    @property
    def limit(self) -> datetime | None:
        limits = [pool.postpone_limit for pool in self.pools if pool.postpone_limit is not None]
        return self.due + timedelta(seconds=min(limits)) if limits else None

    def earliest(self, told_at: datetime, now: datetime) -> datetime:
        """When the work can start, as far as time decides that."""
        start = max(now, told_at + timedelta(seconds=self.notice))
        return max((closed_until(pool.windows, start, pool.freezes) or start for pool in self.pools), default=start)


def postponers(stake: Stake, terms: Terms, now: datetime) -> list[Postponer]:
    if not stake.postponers or ((limit := terms.limit) and now >= limit):
        return []
    return [item for item in stake.postponers if item.until is None or now < item.until]


def cordon_wait(node: Node, stake: Stake, terms: Terms, now: datetime, *, has_waited: bool) -> Wait | None:
    """Why no pod may be evicted from a cordoned node yet.

    One that has waited so may have outlasted its window. It stays cordoned for the next, or new pods would fill it.
    """
    if wait := postponed_wait(postponers(stake, terms, now), terms.limit):
        return wait
    if has_waited and (closed := first_step_wait(terms.pools, node, now)):
        return Wait(Code.Postponed, f"no pod postpones node {node.name} any more, but {closed}", until=closed.until)
    return None


def queue_wait(stake: Stake, terms: Terms, told_at: datetime | None, now: datetime) -> Wait | None:
    """Why the node stays uncordoned. Newer pods could postpone it for ever, so those are awaited under the cordon."""
    older = [item for item in postponers(stake, terms, now) if _arrival(item) <= terms.due]
    if older or not terms.notice:
        return postponed_wait(older, terms.limit)
    if told_at is None:
        return Wait(Code.Notice, "the node's pods are being given notice")
    end = told_at + timedelta(seconds=terms.notice)
    return Wait(Code.Notice, f"the node's pods have notice until {timestamp(end)}", until=end) if now < end else None


def cost_of(stake: Stake, terms: Terms, now: datetime, *, may_try: Callable[[], bool] = lambda: False) -> Cost:
    """A pod that has only just started may end soon. If so, waiting for it first saves the work on other nodes.

    So its node keeps its place in the order, if `may_try`: it is no canary, and has not used up its tries.
    """
    if stake == NOTHING:
        return NO_COST
    found = postponers(stake, terms, now)
    goes_last = stake.waits_for_pods or (bool(found) and (any(item.until for item in found) or not may_try()))
    return Cost(postponed_wait(found, terms.limit), goes_last, stake.running)


def needs_room(item: Maintenance) -> bool:
    """An index for informers: a Repair that waits for another node's return."""
    admitted = item.status.condition("Admitted") if item.is_repair and not item.terminating else None
    return admitted is not None and admitted.reason in _FOR_ROOM


def repair_pools(repairs: Iterable[Maintenance], pools_of: Callable[[str], Iterable[str]]) -> set[str]:
    """Where these need room. No mark holds back a Repair, so no node waits for a pod under its cordon there."""
    return {pool for item in repairs for pool in pools_of(item.spec.node_name)}


def _arrival(item: Postponer) -> datetime:
    arrival = item.pod.status.start_time or item.pod.metadata.creation_timestamp
    assert arrival
    return arrival
