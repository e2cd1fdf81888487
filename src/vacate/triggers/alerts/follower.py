"""The leader's part of an alert rule. Alerts themselves are stored by whichever replica receives them."""

from vacate.triggers.alerts.decide import firing_of, is_released
from vacate.triggers.context import Context


async def run(context: Context) -> None:
    async def reconcile(node: str) -> None:
        # Its alerts may have been resolved while a step ran, or its node may be gone, as a spot instance soon is.
        if maintenance := context.maintenance(node):
            if is_released(maintenance, firing_of(maintenance)):
                await context.withdraw(node, "its alerts are resolved", if_unchanged=True)
            elif maintenance.status.failure_reason == "NodeGone" and maintenance.status.phase == "Failed":
                await context.withdraw(node, "the node is gone", if_unchanged=True)

    context.check_template()
    await context.each_node(reconcile)
