"""Follows one rule's label, annotation or age."""

from vacate.api.triggers import NodeTrigger
from vacate.clock import utcnow
from vacate.triggers.context import Controller
from vacate.triggers.node.decide import Signal, decide, read_signal, trigger_problem


class NodeController(Controller[NodeTrigger]):
    windowed = True

    async def start(self) -> None:
        self.context.require(trigger_problem(self.spec))
        self.context.check_template()

    async def reconcile(self, name: str) -> float | None:
        context, node = self.context, self.cache.nodes.get(name)
        signal = read_signal(self.spec, node, utcnow()) if node else Signal()
        maintenance, answered = context.maintenance(name), context.answered(node)
        await context.apply(name, decide(node, signal, maintenance, answered, selected=context.selects(node)))
        return signal.seconds_left
