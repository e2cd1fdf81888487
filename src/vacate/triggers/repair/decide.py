"""The repair queue's decisions: which node, which rule, and what an entry needs. Entries are Maintenances. Pure."""

import ipaddress
from collections.abc import Sequence

from vacate.api.maintenance import Maintenance, Until, Work
from vacate.api.requests import RULE_DISABLED
from vacate.api.rule import MaintenanceRule, rule_problem
from vacate.errors import ConfigError
from vacate.kube.objects import Node
from vacate.text import name_some
from vacate.triggers.requests import has_started_steps


def operation_of(rule: MaintenanceRule) -> str:
    """Empty for a rule of another kind."""
    return rule.spec.trigger.repair.operation if rule.spec.trigger.repair else ""


def is_enabled(rule: MaintenanceRule) -> bool:
    return rule.spec.trigger.repair is None or rule.spec.trigger.repair.enabled


def is_finished(entry: Maintenance) -> bool:
    return entry.status.phase in ("Succeeded", "Failed")


def find_node(nodes: Sequence[Node], target: str) -> Node:
    """The node of that name, or else the one node with that address."""
    address = _canonical(target)
    found = [node for node in nodes if node.name == target] or [
        node for node in nodes if any(_canonical(item.address) == address for item in node.status.addresses)
    ]
    if not found:
        raise ConfigError(f"no node has the name or address {target!r}. Only machines that are nodes can be repaired")
    if len(found) > 1:
        raise ConfigError(f"{name_some(node.name for node in found)} share the address {target}. Give the node's name")
    return found[0]


def _canonical(address: str) -> str:
    try:
        return str(ipaddress.ip_address(address))
    except ValueError:
        return address.lower()


def rules_for(rules: Sequence[MaintenanceRule], operation: str | None) -> list[MaintenanceRule]:
    """The repair rules for an operation, or all of them if it is None. There is at least one."""
    known = {operation_of(rule) for rule in rules} - {""}
    if not known:
        raise ConfigError("no MaintenanceRule has a repair trigger. Apply one first")
    if operation is not None and operation not in known:
        raise ConfigError(f"no rule has the operation {operation!r}. There are: {name_some(known, 20)}")
    return [rule for rule in rules if operation_of(rule) in (known if operation is None else {operation})]


def choose_rule(rules: Sequence[MaintenanceRule], operation: str, node: Node) -> MaintenanceRule:
    """The one rule for this operation on this type of machine. Running a guess could damage it."""
    candidates = rules_for(rules, operation)
    fitting = [rule for rule in candidates if rule.spec.node_selector.matches(node.labels)]
    if not fitting:
        selectors = name_some(f"{rule.name} ({rule.spec.node_selector})" for rule in candidates)
        raise ConfigError(f"no rule for {operation} selects node {node.name}. There are: {selectors}")
    if len(fitting) > 1:
        names = name_some(rule.name for rule in fitting)
        raise ConfigError(f"rules {names} all offer {operation} for node {node.name}. Narrow their nodeSelectors")
    if problem := rule_problem(fitting[0]) or procedure_problem(fitting[0].spec.template):
        raise ConfigError(f"rule {fitting[0].name} cannot be used: {problem}")
    return fitting[0]


def procedure_problem(work: Work) -> str:
    """Why this is no repair procedure, or nothing."""
    return "" if work.steps else "template.steps is empty, so nothing would be repaired"


def suspension(entry: Maintenance | None, *, enabled: bool) -> str:
    """Why the rule suspends an entry, or nothing. A failed one could be retried, so it is suspended too."""
    return "" if enabled or (entry and entry.status.phase == "Succeeded") else RULE_DISABLED


def check_while_queued(entry: Maintenance) -> Until | None:
    """The health check that can end an entry which has had to wait, before anything is done to its machine."""
    admitted = entry.status.condition("Admitted")
    if admitted is None or entry.status.invalid or entry.status.phase != "Pending" or has_started_steps(entry):
        return None
    return next((step.until for step in entry.spec.steps if step.until), None)


def current_step(entry: Maintenance) -> str:
    """Such as `2/3 power-cycle (Checking)`: the last step that has begun."""
    begun = [(n, step) for n, step in enumerate(entry.status.steps, 1) if step.state not in ("Waiting", "Skipped")]
    if not begun:
        return ""
    number, step = begun[-1]
    position = f"{number}/{len(entry.spec.steps)}" if number <= len(entry.spec.steps) else "onSuccess"
    return f"{position} {step.action} ({step.state})"
