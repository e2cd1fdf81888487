"""A Maintenance as a holder in its node's cordon record. Pure."""

from vacate.api.keys import MAINTENANCE_HOLDER, REQUESTED_BY
from vacate.api.maintenance import Maintenance
from vacate.kube.objects import Node, Taint
from vacate.nodes.marks import protecting
from vacate.nodes.record import Holder, holders, own_labels
from vacate.nodes.rules import OUT_OF_SERVICE


def holder_name(name: str, uid: str) -> str:
    """With part of the UID, so that a namesake cannot take or lift this one's cordon."""
    return f"{MAINTENANCE_HOLDER}{name}/{uid[:8]}"


def held_by(item: Maintenance, node: Node | None) -> Holder | None:
    name = holder_name(item.name, item.uid)
    return next((holder for holder in holders(node) if holder.name == name), None) if node else None


def holder_of(item: Maintenance, since: str = "", *, out_of_service: bool = False, node: Node | None = None) -> Holder:
    """Without a slot it changes none of the `node`'s labels, by which DaemonSets' pods could leave."""
    spec, wanted = item.spec, item.spec.while_held
    is_queued = spec.cordon == "Immediately" and not item.status.admitted_at
    own = own_labels(node) if node and is_queued else {}
    taints = tuple(Taint(taint.key, taint.value, taint.effect) for taint in wanted.taints)
    holder = Holder(
        name=holder_name(item.name, item.uid),
        by=spec.requestor,
        user=item.annotations.get(REQUESTED_BY, "")[:256],
        reason=spec.reason,
        since=since,
        personal=not (spec.steps or item.rule),
        labels={key: value for key, value in wanted.labels.items() if own.get(key, value) == value},
        annotations=wanted.annotations,
        taints=(*taints, OUT_OF_SERVICE) if out_of_service else taints,
    )
    if spec.protect_node is False or is_queued:
        return holder
    # A rule with no steps drains a node so that something else can deal with it.
    is_for_others = not spec.steps and bool(item.rule)
    return protecting(holder, may_be_removed=spec.after_steps == "Remove" or is_for_others)


def is_fenced(holder: Holder | None) -> bool:
    return holder is not None and OUT_OF_SERVICE in holder.taints


def is_current(holder: Holder | None, item: Maintenance, node: Node | None) -> bool:
    """Whether it holds the node with the `whileHeld` of its present spec."""
    if holder is None:
        return False
    wanted = holder_of(item, out_of_service=is_fenced(holder), node=node)
    return all(getattr(holder, key) == getattr(wanted, key) for key in ("labels", "annotations", "taints", "personal"))
