"""The Maintenances that wait for a slot, in order.

Admission looks at all of them several times for each start. So each one's Request is kept until something
that it was made from changes, and they are sorted only when one has arrived out of order.
"""

import itertools
from collections.abc import Callable
from datetime import datetime

from vacate.admission.halts import haltable_updates, update_of
from vacate.admission.states import Request
from vacate.api.maintenance import Maintenance
from vacate.clock import monotonic, utcnow
from vacate.maintenance.admission.accounting import pool_supplier
from vacate.waits import Wait


def _inputs(item: Maintenance) -> object:
    return item.spec, item.is_repair, item.roll, pool_supplier(item), haltable_updates(item, ()), update_of(item)


class Queue:
    def __init__(self, make: Callable[[Maintenance], Request | Wait | None]) -> None:
        self._make = make
        self._arrivals = itertools.count()
        self._on_node: dict[str, set[str]] = {}
        # The rest are keyed by UID.
        self._order: dict[str, tuple[int, datetime, int]] = {}
        self._made: dict[str, Request | Wait | None] = {}  # in queue order, unless `_shuffled`
        self._shuffled = False
        self.outdated: set[str] = set()
        self.arrived_at: dict[str, float] = {}  # on the monotonic clock
        self.items: dict[str, Maintenance] = {}
        self.immediate: dict[str, None] = {}  # those that cordon while queued

    def put(self, item: Maintenance) -> bool:
        """Return whether admission could care."""
        uid = item.uid
        known, self.items[uid] = self.items.get(uid), item
        if known and (known is item or _inputs(known) == _inputs(item)):
            return False
        # Creation times are in whole seconds, so the order of arrival breaks ties.
        arrival = self._order[uid][2] if known else next(self._arrivals)
        rank = (-item.spec.priority, item.metadata.creation_timestamp or utcnow(), arrival)
        if known:
            self._shuffled |= rank != self._order[uid]
        elif self._made:
            self._shuffled |= rank < self._order[next(reversed(self._made))]
        self._order[uid], self._made[uid] = rank, None
        self.arrived_at.setdefault(uid, monotonic())
        self.outdated.add(uid)
        self._on_node.setdefault(item.spec.node_name, set()).add(uid)
        self.immediate.pop(uid, None)
        if item.spec.cordon == "Immediately":
            self.immediate[uid] = None
        return True

    def remove(self, uid: str) -> bool:
        if not (item := self.items.pop(uid, None)):
            return False
        for by_uid in (self._order, self._made, self.immediate, self.arrived_at):
            by_uid.pop(uid, None)
        if others := self._on_node.pop(item.spec.node_name, set()) - {uid}:
            self._on_node[item.spec.node_name] = others
        return True

    def node_changed(self, name: str) -> None:
        self.outdated.update(self._on_node.get(name, ()))

    def requests(self) -> tuple[list[Request], dict[str, Wait]]:
        """Those that admission can decide on, in order, and why others cannot be decided yet."""
        for uid in filter(self.items.__contains__, self.outdated):
            self._made[uid] = self._make(self.items[uid])
        self.outdated = set()
        if self._shuffled:
            self._made = {uid: self._made[uid] for uid in sorted(self._made, key=self._order.__getitem__)}
            self._shuffled = False
        requests = [made for made in self._made.values() if type(made) is Request]
        if len(requests) == len(self._made):
            return requests, {}
        return requests, {uid: made for uid, made in self._made.items() if isinstance(made, Wait)}
