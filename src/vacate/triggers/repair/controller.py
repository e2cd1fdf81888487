"""The controller's part of the repair queue. Entries come from `vacate repair add`, and run as any Maintenance."""

from vacate.api.keys import ANNOUNCED, CAUSE
from vacate.api.triggers import RepairTrigger
from vacate.clock import monotonic, unix_time
from vacate.durations import parse_duration
from vacate.maintenance.actions.calls import Call
from vacate.maintenance.actions.run import run_action
from vacate.triggers.context import Controller
from vacate.triggers.decision import Decision
from vacate.triggers.repair.decide import check_while_queued, procedure_problem, suspension


class RepairController(Controller[RepairTrigger]):
    enforces_suspension = True

    async def start(self) -> None:
        self.context.report.problem("InvalidProcedure", procedure_problem(self.template))
        self.context.check_template()
        self._next_check: dict[str, float] = {}

    async def reconcile(self, name: str) -> float | None:
        """Keep an entry in step with `enabled`, and record its cause once, and end it if its machine recovers."""
        entry = self.context.maintenance(name)
        due = self._next_check.pop(name, None)
        if entry is None or entry.terminating or self.context.dry_run:
            await self.context.apply(name, Decision())
            return None
        suspend = suspension(entry, enabled=self.spec.enabled)
        await self.context.apply(name, Decision(suspend=suspend, annotations={ANNOUNCED: "true"}))
        if ANNOUNCED not in entry.annotations:
            self.context.announce(name, entry.annotations.get(CAUSE, entry.spec.reason))
        if not (until := check_while_queued(entry)) or not (node := self.cache.nodes.get(name)):
            return None
        if due and due <= monotonic():
            call, due = Call(node, entry, f"queued/{unix_time()}", version=entry.spec.version or ""), None
            healthy = not await run_action(self.cache, until.action, call, parse_duration(until.timeout))
            if healthy and (now := self.context.maintenance(name)) and now.uid == entry.uid and check_while_queued(now):
                await self.context.apply(name, Decision(withdraw=f"it has recovered: {until.action} passes"))
        due = self._next_check[name] = due or monotonic() + max(parse_duration(until.interval), 1)
        return due - monotonic()
