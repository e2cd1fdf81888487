"""Follows one rule's node conditions."""

from collections.abc import Collection
from datetime import datetime
from functools import partial

from vacate.api.triggers import ConditionTrigger
from vacate.clock import utcnow
from vacate.errors import ConfigError
from vacate.kube.objects import Condition
from vacate.maintenance.cache import Cache
from vacate.maintenance.node_conditions import publish_conditions
from vacate.triggers.conditions.decide import Signal, decide, read_signal, read_tests
from vacate.triggers.conditions.scheduled import DRAIN_SCHEDULED, OURS, drain_scheduled
from vacate.triggers.context import Controller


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
        self._firing: set[str] = set()
        self.context.check_template()

    def observe(self, names: Collection[str]) -> None:
        now = utcnow()
        for name in names:
            self._read(name, now)
        self.context.count_signals(self._firing, len(self._selected), "condition")

    def _read(self, name: str, now: datetime) -> None:
        self._selected.discard(name)
        self._firing.discard(name)
        before = self._undated.pop(name, {})
        if (node := self.cache.nodes.get(name)) is None:
            self._signals.pop(name, None)
            return
        signal = self._signals[name] = read_signal(node, self._tests, now, partial(self._first_seen, name, before, now))
        if self.context.selects(node):
            self._selected.add(name)
            if signal.state == "Firing":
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
