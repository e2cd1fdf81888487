"""Runs a controller for each MaintenanceRule, and writes its status, for as long as this replica leads."""

import asyncio
from contextlib import suppress
from functools import partial

from vacate.api.keys import CAUSE, OPERATION
from vacate.api.maintenance import Maintenance
from vacate.api.rule import RULES, MaintenanceRule, rule_problem
from vacate.errors import MissingPermissionError, NotFoundError, VacateError
from vacate.kube.informer import Informer
from vacate.kube.workqueue import WorkQueue
from vacate.maintenance.cache import Cache
from vacate.tasks import gather, stop, until
from vacate.triggers.alerts.decide import why_ended
from vacate.triggers.context import Context
from vacate.triggers.garbage import collect_garbage
from vacate.triggers.machines import Machines
from vacate.triggers.registry import CONTROLLERS
from vacate.triggers.report import INVALID, RuleError, RuleReport
from vacate.triggers.requests import rule_of

_STATUS_DELAY_SECONDS = 0.2  # a burst of changes makes one write
_MOST_RULES = 10_000


async def run_rules(cache: Cache) -> None:
    """Never returns. Nothing that is wrong with one rule stops another."""
    machines, rules = Machines(cache), Informer(cache.client, RULES)
    runner = _Runner(cache, rules, machines)
    cache.look_again = runner.look_again
    await machines.load()
    async with rules:
        loops = [controller.run_for_all_rules(cache) for controller in CONTROLLERS.values()]
        await gather([machines.run(), runner.run(), collect_garbage(cache, rules, runner.cleaning), *loops])


class _Runner:
    """A rule's reconcile lasts until the rule changes. So no rule runs twice, and one that fails backs off."""

    def __init__(self, cache: Cache, rules: Informer[MaintenanceRule], machines: Machines) -> None:
        self._cache, self._rules, self._machines = cache, rules, machines
        self._contexts: dict[str, Context] = {}
        self.cleaning: set[str] = set()  # names of deleted rules
        self._queue = WorkQueue("rules", self._reconcile, workers=_MOST_RULES)
        self._statuses = WorkQueue("rule-status", self._write_status)
        self._reports: dict[str, RuleReport] = {}  # of each rule's present version
        self._running: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        for rule in self._rules.values():
            self._rule_changed(None, rule)
        try:
            with self._rules.listen(self._rule_changed), self._cache.maintenances.listen(self._maintenance_changed):
                await gather((self._queue.run(), self._statuses.run()))
        finally:
            for report in self._reports.values():
                report.export("")

    async def look_again(self, item: Maintenance) -> str:
        """What the first step of a rule's Maintenance waits for, or "". Only the rule as it is now can tell."""
        if why := why_ended(item):
            return f"its withdrawal: {why}"
        if not (name := rule_of(item)) or CAUSE not in item.annotations:
            return ""
        rule, context = await self._cache.client.find(RULES, name), self._contexts.get(name)
        if not rule:
            return "" if OPERATION in item.labels else f"its withdrawal: rule {name} was deleted"
        if not context or (context.rule.uid, context.rule.metadata.generation) != (rule.uid, rule.metadata.generation):
            return f"rule {name} to run"
        self._rules.put(rule)
        why = await context.look_again(item.spec.node_name)
        return why and f"rule {name}: {why}"

    def _rule_changed(self, old: MaintenanceRule | None, new: MaintenanceRule | None) -> None:
        if not (rule := new or old):
            return
        changed = partial(self._statuses.enqueue, rule.name, _STATUS_DELAY_SECONDS)
        changed()
        if old and new and old.metadata.generation == new.metadata.generation:
            return
        if report := self._reports.pop(rule.name, None):
            report.export("")
        if running := self._running.pop(rule.name, None):
            running.cancel()
        if new:
            self._reports[rule.name] = RuleReport(self._cache, new, changed)
        self._queue.enqueue(rule.name)

    def _maintenance_changed(self, old: Maintenance | None, new: Maintenance | None) -> None:
        for name in {rule_of(item) for item in (old, new) if item} & self._reports.keys():
            self._reports[name].maintenance_changed(old, new)

    async def _write_status(self, name: str) -> None:
        if report := self._reports.get(name):
            with suppress(NotFoundError):
                await report.write(self._rules)

    async def _reconcile(self, name: str) -> None:
        if (report := self._reports.get(name)) is None:
            return
        running = self._running[name] = asyncio.create_task(self._run_rule(report), name=f"rule {name}")
        try:
            await asyncio.wait([running])
        finally:
            await stop(running)
        if not running.cancelled():
            running.result()

    async def _run_rule(self, report: RuleReport) -> None:
        await until(lambda: report.rule.name not in self.cleaning, every=0.1)
        context = self._contexts[report.rule.name] = Context(self._cache, self._rules, self._machines, report)
        try:
            context.require(rule_problem(report.rule))
            spec = report.rule.spec.trigger.spec
            controller = CONTROLLERS[type(spec)](context, spec)
            report.shared = controller.shares_status
            await context.run(controller)
        except Exception as error:
            is_withheld = isinstance(error, MissingPermissionError) and report.rule.spec.trigger.sriov
            report.stopped(VacateError(f"set the chart's rbac.sriov to true: {error}") if is_withheld else error)
            if isinstance(error, RuleError):
                await context.set_finalizer(False)  # it cannot start, so it can finish nothing
                if error.reason == INVALID:
                    return await context.remove_taints()
            raise
        finally:
            del self._contexts[report.rule.name]
