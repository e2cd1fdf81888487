"""The Maintenance that a rule asks for, and what triggers read from one. Pure."""

from collections.abc import Collection

from msgspec.structs import asdict, replace

from vacate.api.keys import RULE, TODO_PREFIX
from vacate.api.maintenance import Maintenance, MaintenanceSpec, Work
from vacate.api.requests import recorded_suspensions, rule_name
from vacate.api.rule import MaintenanceRule
from vacate.kube.objects import Node, Taint
from vacate.text import name_some


def todo_taint(rule: str) -> Taint:
    """On the nodes whose turn is still to come, so that evicted pods prefer finished ones, and move only once."""
    return Taint(TODO_PREFIX + rule, "todo", "PreferNoSchedule")


def request_spec(rule: str, node: str, cause: str, work: Work) -> MaintenanceSpec:
    filled = replace(work, requestor=work.requestor or rule_name(rule), reason=work.reason or cause)
    return MaintenanceSpec(**asdict(filled), node_name=node)


def over_max_nodes(rule: MaintenanceRule, firing: Collection[str], selected: int, signal: str, unseen: int = 0) -> str:
    """Why so many nodes with a signal stop the rule, or nothing. `unseen` more may have it."""
    if len(firing) + unseen <= (limit := rule.spec.node_limit(selected)):
        return ""
    more = f", its sender left out {unseen} more," if unseen else ""
    return (
        f"{len(firing)} nodes have the {signal} ({name_some(firing)}){more} and maxNodes allows {limit}, "
        f"so no more work starts. Check what raises the {signal}, or raise maxNodes"
    )


def rule_of(maintenance: Maintenance) -> str:
    """An index for informers of Maintenances."""
    return maintenance.labels.get(RULE, "")


def has_begun(maintenance: Maintenance) -> bool:
    """Whether pods may have left or a step may have run. A cordon alone is not a beginning."""
    status = maintenance.status
    return bool(status.admitted_at or status.attempts or status.drained or status.phase not in (None, "Pending"))


def is_queued(maintenance: Maintenance) -> bool:
    """Whether it can be withdrawn as though it had never been requested."""
    # An admission may have raced with its rule's suspension.
    return not has_begun(maintenance) or rule_name(rule_of(maintenance)) in recorded_suspensions(maintenance)


def has_started_steps(maintenance: Maintenance) -> bool:
    return any(step.attempt or step.state != "Waiting" for step in maintenance.status.steps)


def is_finished(maintenance: Maintenance) -> bool:
    """Whether only a record is left, which holds nothing."""
    status = maintenance.status
    return status.phase == "Succeeded" or (status.phase == "Failed" and not (status.cordoned_at or status.admitted_at))


def has_lost_node(maintenance: Maintenance, node: Node | None) -> bool:
    """Whether its node is gone or replaced. For a removal or a reboot that still has its slot, that is expected."""
    spec, status = maintenance.spec, maintenance.status
    if node and status.node_uid in ("", node.uid):
        return False
    expected = spec.after_steps == "Remove" or any(step.expect_reboot for step in spec.steps)
    return not (expected and (status.admitted_at or status.phase == "Restoring"))


def has_unfinished_steps(maintenance: Maintenance) -> bool:
    """A reboot clears many signals. That is no reason to cut a repair short, or to release a node that failed one."""
    status = maintenance.status
    return status.phase not in ("Drained", "Succeeded") and any(step.state != "Waiting" for step in status.steps)
