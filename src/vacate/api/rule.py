"""The MaintenanceRule resource: which signal asks for which work on which nodes."""

import hashlib
from datetime import datetime
from typing import Annotated

from msgspec import Meta as Doc

from vacate.api.common import API_VERSION, Count, Duration, Part, Percentage, StatusCondition
from vacate.api.maintenance import Work
from vacate.api.triggers import Trigger
from vacate.kube.kinds import Kind
from vacate.kube.objects import Meta, Object
from vacate.kube.selectors import Selector, is_label_value, selector_problem
from vacate.limits import as_number


class Repeats(Part, frozen=True, kw_only=True):
    """How often steps may run on one machine. After that its node is drained and kept. Default: on, for Repairs."""

    limit: Annotated[Count, Doc(description="How many times; 0 for no limit.")] = 3
    within: Annotated[Duration, Doc(description="In this much time.")] = "24h"


class RuleSpec(Part, frozen=True, kw_only=True):
    """The signal, and the work that it asks for."""

    node_selector: Annotated[Selector, Doc(description="The nodes it may ask for; empty for all.")] = Selector()
    trigger: Trigger
    max_nodes: Annotated[
        Annotated[int, Doc(ge=1, le=2**31 - 1)] | Percentage,
        Doc(description="Conditions and alerts: a signal from more nodes than this (at least 1) is not acted on."),
    ] = "20%"
    dry_run: Annotated[bool, Doc(description="Only say, in Events and the status, what it would ask for.")] = False
    repeats: Repeats | None = None
    template: Work = Work()

    def node_limit(self, selected: int) -> int:
        """`maxNodes` as a number, when the rule selects so many nodes."""
        return as_number(self.max_nodes, selected)


class Refusal(Part, frozen=True, kw_only=True):
    """What was wrong with the latest alerts for this rule. Written by the replica that received them."""

    reason: Annotated[str, Doc(description="A code.")] = ""
    message: Annotated[str, Doc(description="The same, in words.")] = ""


class RolloutStatus(Part, frozen=True, kw_only=True, omit_defaults=False):
    """How far a rollout has got."""

    version: Annotated[str, Doc(description="The version that these figures are about.")] = ""
    done: Annotated[int, Doc(description="Selected nodes that have finished it.")] = 0
    total: Annotated[int, Doc(description="Selected nodes.")] = 0
    failed: Annotated[int, Doc(description="Nodes that have failed.")] = 0
    expected_end: Annotated[
        datetime | None, Doc(description="At the pace so far. Absent until a node is done, and while halted or paused.")
    ] = None


class RuleStatus(Part, frozen=True, kw_only=True):
    """Written by the controller."""

    conditions: Annotated[tuple[StatusCondition, ...], Doc(description="Ready: false while something is wrong.")] = ()
    active: Annotated[int | None, Doc(description="How many of its Maintenances have not succeeded yet.")] = None
    nodes: Annotated[str, Doc(description="Their nodes.")] = ""
    would_request: Annotated[str, Doc(description="With dryRun, the nodes that it would ask for.")] = ""
    last_action: Annotated[str, Doc(description="The latest thing it did.")] = ""
    last_action_time: Annotated[datetime | None, Doc(description="When it did that.")] = None
    refused: Refusal | None = None
    rollout: RolloutStatus | None = None
    observed_generation: Annotated[int, Doc(description="The generation of the spec that this is about.")] = 0


class MaintenanceRule(Object):
    """Turns a signal about a node into a Maintenance. Deleting it does not release a node under work."""

    spec: RuleSpec
    status: RuleStatus = RuleStatus()
    unreadable: str = ""  # not stored: why this is only a stand-in


def _unreadable_rule(metadata: Meta, cause: str) -> MaintenanceRule:
    return MaintenanceRule(metadata, RuleSpec(trigger=Trigger()), unreadable=cause)


RULES = Kind(API_VERSION, "maintenancerules", MaintenanceRule, _unreadable_rule)


def rule_problem(rule: MaintenanceRule) -> str:
    """Why the rule cannot run at all, or nothing."""
    if rule.unreadable:
        return f"cannot read the rule: {rule.unreadable}"
    if not is_label_value(rule.name):
        return "the rule's name becomes a label, so it can have 63 characters at most"
    if len(rule.spec.trigger.kinds) != 1:
        return f"trigger: set exactly one of {', '.join(Trigger.__struct_encode_fields__)}"
    if problem := selector_problem(rule.spec.node_selector):
        return f"nodeSelector: {problem}"
    return ""


def maintenance_name(rule: str, node: str) -> str:
    """`RULE.NODE`, so that a repeated signal finds it. No two pairs share a name."""
    name = f"{rule}.{node}"
    if "." not in rule and len(name) <= 253:
        return name
    digest = hashlib.sha256(f"{rule}/{node}".encode()).hexdigest()[:16]
    return f"{name[:236].rstrip('.-')}-{digest}"
