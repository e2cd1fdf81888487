"""Whose work keeps off a node that a person holds, or that is down."""

from collections.abc import Callable

from vacate.api.keys import MAINTENANCE_HOLDER, ROLL_HOLDER
from vacate.api.maintenance import Maintenance
from vacate.kube.objects import Node
from vacate.nodes.record import Holder, holders
from vacate.text import printable
from vacate.waits import Code, Wait


def person_wait(node: Node, is_own: Callable[[Holder], bool] = lambda holder: False) -> Wait | None:
    """Someone may be flashing its BIOS. Cordons and drains are shared all the same."""
    for holder in holders(node):
        if (holder.personal or not holder.name.startswith((MAINTENANCE_HOLDER, ROLL_HOLDER))) and not is_own(holder):
            how = f"release {holder.name.split('/')[1]}" if holder.personal else f"uncordon {node.name}"
            why = f" ({holder.reason[:200]})" if holder.reason else ""
            message = f"{holder.who[:200] or 'someone'} holds node {node.name}{why}, until `vacate {how}`"
            return Wait(Code.HeldByPerson, printable(message))
    return None


def rule_wait(item: Maintenance, node: Node) -> Wait | None:
    """Why no step of a rule's Maintenance may start there. On a dead node an update would fail, and halt the rest."""
    if not (item.rule and (item.spec.steps or item.spec.on_success)):
        return None
    if node.ready or item.is_repair or item.has_run or item.spec.after_steps == "Remove":
        return person_wait(node)
    message = f"node {node.name} is NotReady, and is left until it is Ready. Repair it, or delete its Node"
    return person_wait(node) or Wait(Code.NotReady, message)
