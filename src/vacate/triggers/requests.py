"""The Maintenance that a rule asks for, and what triggers read from one. Pure."""

from collections.abc import Collection, Iterable

from msgspec.structs import asdict, replace

from vacate.api.keys import MAINTENANCE_HOLDER, REPEATS, RULE, TODO_PREFIX
from vacate.api.maintenance import Maintenance, MaintenanceSpec, Work
from vacate.api.requests import TEMPLATE, recorded_suspensions, rule_name, suspensions
from vacate.api.rule import MaintenanceRule, Repeats
from vacate.durations import parse_duration
from vacate.kube.objects import Node, Taint
from vacate.nodes.record import holders
from vacate.nodes.rules import OUT_OF_SERVICE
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


def is_untouched(maintenance: Maintenance) -> bool:
    """Whether it is queued, or has yet to start the first of its steps."""
    is_open = not (maintenance.terminating or maintenance.has_run or is_finished(maintenance))
    return is_open and (is_queued(maintenance) or (bool(maintenance.spec.steps) and not has_started_steps(maintenance)))


def is_paused(maintenance: Maintenance) -> bool:
    """By a person."""
    return bool(suspensions(maintenance).keys() - {TEMPLATE, rule_name(maintenance.rule)})


def is_down_for_work(node: Node, maintenances: Iterable[Maintenance]) -> bool:
    """Whether it is fenced, or work has taken it down. Then its signal says nothing about a storm."""
    if node.ready:
        return False
    by_others = any(not holder.name.startswith(MAINTENANCE_HOLDER) or holder.personal for holder in holders(node))
    by_steps = any(item.has_run and item.status.admitted_at for item in maintenances)
    return by_others or by_steps or any(taint.key == OUT_OF_SERVICE.key for taint in node.spec.taints)


def repeats_of(rule: MaintenanceRule, work: Work) -> dict[str, str]:
    """The annotation by which the life cycle keeps its repairs from looping."""
    trigger = rule.spec.trigger
    repairs = work.work_class == "Repair" if work.work_class else trigger.condition or trigger.alert or trigger.repair
    repeats = rule.spec.repeats or (Repeats() if repairs else None)
    if not (repeats and repeats.limit and work.steps):
        return {}
    return {REPEATS: f"{repeats.limit}/{int(parse_duration(repeats.within))}"}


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
