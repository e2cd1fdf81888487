"""Follows one rule's node conditions."""

from collections.abc import Collection
from datetime import datetime
from functools import partial

from vacate.api.maintenance import Maintenance, node_name_of
from vacate.api.triggers import ConditionTrigger
from vacate.clock import utcnow
from vacate.errors import ConfigError
from vacate.kube.objects import Condition
from vacate.maintenance.cache import Cache
from vacate.maintenance.node_conditions import publish_conditions
from vacate.triggers.conditions.decide import Signal, decide, end_of_storm, read_signal, read_tests
from vacate.triggers.conditions.scheduled import DRAIN_SCHEDULED, OURS, drain_scheduled
from vacate.triggers.context import Controller
from vacate.triggers.requests import is_down_for_work


class ConditionController(Controller[ConditionTrigger]):
    @classmethod
    async def run_for_all_rules(cls, cache: Cache) -> None:
        wanted = {DRAIN_SCHEDULED: drain_scheduled}
        await publish_conditions(cache, "drain-scheduled", wanted, lambda found: found.reason.startswith(OURS))

    async def start(self) -> None:
        try:
            self._tests = read_tests(self.spec)
        except ConfigError as error:
            self.context.require(f"trigger.condition: {error}")
        self._signals: dict[str, Signal] = {}
        self._undated: dict[str, dict[Condition, datetime]] = {}
        self._selected: set[str] = set()
        self._firing: set[str] = set()  # whatever `for` says
        self._is_storm: bool | None = None
        self._calm_since: datetime | None = None
        self.context.listen(self.cache.maintenances, self._maintenance_changed)
        self.context.check_template()

    def _maintenance_changed(self, *versions: Maintenance | None) -> None:
        """Another's steps may be why a node is down."""
        for item in versions:
            if item and (signal := self._signals.get(item.spec.node_name)) and signal.state in ("Firing", "Pending"):
                self.context.enqueue(item.spec.node_name)

    def observe(self, names: Collection[str]) -> None:
        now = utcnow()
        for name in names:
            self._read(name, now)
        was_storm, calm_since = self._is_storm, self._calm_since
        self._is_storm = self.context.count_signals(self._firing, len(self._selected), "condition")
        if was_storm is None:
            nodes = filter(None, map(self.cache.nodes.get, self._selected))
            limit = self.context.rule.spec.node_limit(len(self._selected))
            self._calm_since = end_of_storm(nodes, self._tests, self._firing, limit)
        elif was_storm and not self._is_storm:
            self._calm_since = now
        if self._calm_since != calm_since:
            for name in list(self._firing):
                self._read(name, now)

    def _read(self, name: str, now: datetime) -> None:
        self._selected.discard(name)
        self._firing.discard(name)
        before = self._undated.pop(name, {})
        if (node := self.cache.nodes.get(name)) is None:
            self._signals.pop(name, None)
            return
        first_seen = partial(self._first_seen, name, before, now)
        signal = self._signals[name] = read_signal(node, self._tests, now, first_seen, self._calm_since)
        if self.context.selects(node):
            self._selected.add(name)
            on_node = self.cache.maintenances.by(node_name_of, name)
            if signal.state in ("Firing", "Pending") and not is_down_for_work(node, on_node):
                self._firing.add(name)

    def _first_seen(self, node: str, before: dict[Condition, datetime], now: datetime, found: Condition) -> datetime:
        state = Condition(found.type, found.status)
        return self._undated.setdefault(node, {}).setdefault(state, before.get(state, now))

    async def reconcile(self, name: str) -> float | None:
        context, node = self.context, self.cache.nodes.get(name)
        signal, maintenance = self._signals.get(name, Signal("Clear")), context.maintenance(name)
        if signal.due and signal.due <= utcnow():
            context.enqueue(name)  # time has changed it, so it must be observed and counted first
            return None
        answered, selected = context.answered(node), name in self._selected
        decision = decide(node, signal, maintenance, answered, selected=selected, when_cleared=self.spec.when_cleared)
        await context.apply(name, decision)
        idle = signal.state == "Clearing" and not maintenance and not answered
        return None if idle or signal.due is None else (signal.due - utcnow()).total_seconds()
