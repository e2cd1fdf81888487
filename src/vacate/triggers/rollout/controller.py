"""Keeps a rollout's plan up to date, records each node's result, and requests the nodes that may start."""

from collections.abc import Collection

import msgspec

from vacate.api.keys import PROGRESS_PREFIX
from vacate.api.triggers import RolloutTrigger
from vacate.clock import utcnow
from vacate.triggers.context import Controller
from vacate.triggers.rollout.decide import Standing, decide, plan, read_progress, result, rule_problem, standing


class RolloutController(Controller[RolloutTrigger]):
    windowed = True
    steers = True

    async def start(self) -> None:
        self.context.require(rule_problem(self.spec, self.template))
        self.context.check_template(msgspec.structs.replace(self.template, version=self.spec.version))
        self._key = PROGRESS_PREFIX + self.context.rule.name
        self._nodes: dict[str, Standing] = {}
        self._plan = plan(self.spec, {}, (), utcnow())
        self.context.report.rollout = self._plan.status

    def observe(self, names: Collection[str]) -> None:
        changed = False
        for name in names:
            node, item, before = self.cache.nodes.get(name), self.context.maintenance(name), self._nodes.pop(name, None)
            if node or item:
                progress, selected = read_progress(node, self._key), self.context.selects(node)
                self._nodes[name] = standing(self.spec.version, node, item, progress, selected=selected)
            changed |= before != self._nodes.get(name)
        if changed:
            self._make_plan()

    def _make_plan(self) -> None:
        context, report, old = self.context, self.context.report, self._plan
        new = self._plan = plan(self.spec, self._nodes, old.canaries, utcnow())
        report.problem("Halted", new.halted)
        report.rollout, report.waiting = new.status, new.waiting
        report.changed()
        context.enqueue(*sorted(new.canaries - old.canaries))
        if (old.open, bool(old.halted)) != (new.open, bool(new.halted)):
            context.enqueue_all()

    async def reconcile_rule(self) -> float | None:
        if self._plan.soak_end and self._plan.soak_end <= utcnow():
            self._make_plan()
        return (self._plan.soak_end - utcnow()).total_seconds() if self._plan.soak_end else None

    async def reconcile(self, name: str) -> None:
        context, node, item = self.context, self.cache.nodes.get(name), self.context.maintenance(name)
        if node and not context.dry_run and (new := result(node, item, read_progress(node, self._key), utcnow())):
            await context.annotate_node(node, {self._key: msgspec.json.encode(new).decode()})
            return  # the change brings the node back here
        # A dry run makes no progress, so it lists every node that is due, and not only the canaries.
        whole = msgspec.structs.replace(self._plan, open=True) if context.dry_run else self._plan
        own = self._nodes.get(name, Standing("Todo", selected=False))
        await context.apply(name, decide(name, node, item, own, whole, self.template))
