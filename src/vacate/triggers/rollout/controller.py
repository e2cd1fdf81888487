"""Keeps a rollout's stage up to date, records each node's result, and requests the nodes that may start."""

from collections.abc import Collection

import msgspec

from vacate.admission.halts import Stage, Standing, stage_of
from vacate.api.keys import PROGRESS_PREFIX
from vacate.api.triggers import RolloutTrigger
from vacate.clock import utcnow
from vacate.durations import parse_duration
from vacate.triggers.context import Controller
from vacate.triggers.rollout.decide import decide, read_result, result, rule_problem, standing, status_of


class RolloutController(Controller[RolloutTrigger]):
    windowed = True
    steers = True

    async def start(self) -> None:
        self.context.require(rule_problem(self.spec, self.template))
        self.template = msgspec.structs.replace(self.template, version=self.spec.version)
        self.context.check_template(self.template)
        self._key = PROGRESS_PREFIX + self.context.rule.name
        self._nodes: dict[str, Standing] = {}
        self._stage = stage_of({}, utcnow(), canary=self.spec.canary)
        self.context.report.rollout = status_of(self.spec.version, ())

    def observe(self, names: Collection[str]) -> None:
        changed = False
        for name in names:
            node, item, before = self.cache.nodes.get(name), self.context.maintenance(name), self._nodes.pop(name, None)
            if node or item:
                progress, selected = read_result(node, self._key), self.context.selects(node)
                self._nodes[name] = standing(self.spec.version, node, item, progress, selected=selected)
            changed |= before != self._nodes.get(name)
        if changed:
            self._advance()

    def _advance(self) -> None:
        context, report, spec, old = self.context, self.context.report, self.spec, self._stage
        soak = parse_duration(spec.soak)
        new = self._stage = stage_of(self._nodes, utcnow(), canary=spec.canary, soak=soak, chosen=old.first)
        report.problem("Halted", new.halted)
        report.rollout = status_of(spec.version, self._nodes.values())
        report.waiting = new.wait.message if new.wait and not new.halted else ""
        report.changed()
        context.enqueue(*sorted(new.first - old.first))
        if (not old.wait, not old.halted) != (not new.wait, not new.halted):
            context.enqueue_all()

    async def reconcile_rule(self) -> float | None:
        if (wait := self._stage.wait) and wait.until and wait.until <= utcnow():
            self._advance()
        return (wait.until - utcnow()).total_seconds() if (wait := self._stage.wait) and wait.until else None

    async def reconcile(self, name: str) -> None:
        context, node, item = self.context, self.cache.nodes.get(name), self.context.maintenance(name)
        if node and not context.dry_run and (new := result(node, item, read_result(node, self._key), utcnow())):
            await context.annotate_node(node, {self._key: msgspec.json.encode(new).decode()})
            return  # the change brings the node back here
        # A dry run makes no progress, so it lists every node that is due, and not only the canaries.
        stage = Stage() if context.dry_run and not self._stage.halted else self._stage
        own = self._nodes.get(name, Standing("Todo", selected=False))
        await context.apply(name, decide(name, node, item, own, stage, self.template))
