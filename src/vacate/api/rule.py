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
        Doc(
            description="A circuit breaker for conditions and alerts: if more nodes than this have the signal, the "
            "rule stops. Nodes that are fenced, or that other work has taken down, do not count. A "
            "percentage is of the selected nodes, and rounds down but not below 1."
        ),
    ] = "20%"
    dry_run: Annotated[
        bool,
        Doc(
            description="Only say what it would ask for, in node Events and status.wouldRequest. Requests that have "
            "started no step are withdrawn."
        ),
    ] = False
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
        datetime | None,
        Doc(
            description="Gives each remaining node the median time so far, within the soak and the pools' limits, "
            "intervals and windows. It leaves out nodes that are NotReady or held by a person. Absent "
            "until a node is done, while halted or paused, and beyond a year."
        ),
    ] = None


class RuleStatus(Part, frozen=True, kw_only=True):
    """Written by the controller."""

    conditions: Annotated[
        tuple[StatusCondition, ...],
        Doc(
            description="Ready: false while something is wrong, with one of these reasons. Other rules are not "
            "affected.\n"
            "Invalid: the rule cannot run. The message names the field.\n"
            "InvalidTemplate, InvalidRequest: the controller's configuration does not allow its template, or one of "
            "its Maintenances.\n"
            "TooManyNodes: more than maxNodes have the signal.\n"
            "Halted: a rollout or a driver update has failed on a node, or a rollout has damaged finished ones.\n"
            "WorkloadFails: one workload fails on a rollout's finished nodes.\n"
            "Recurring, KubeletAlive: one of its Maintenances has failed for that reason.\n"
            "RequestFailed, NodeUpdateFailed, TriggerFailed: a write, or the whole trigger, failed. It is retried.\n"
            "AlertsOff: the controller has no --alert-token-file.\n"
            "UnknownNode, UnknownCluster, NotStored: an alert in the latest request could not be used.\n"
            "NodeStuck: a driver or SR-IOV drain fails, an SR-IOV annotation has an unknown value, or a node is in "
            "two SR-IOV pools or rules.\n"
            "DaemonSetMissing, NotOnDelete, OrphanedPod: a driver cannot be rolled out.\n"
            "StateLabelRemoved: an operator keeps removing the state label. Updates go on.\n"
            "MissingCRD, NoNodeStates: the SR-IOV operator is absent, or in another namespace.\n"
            "InvalidPool: an SR-IOV pool config is bad, and admits nothing.\n"
            "ResumeFailed: a MachineConfigPool cannot be unpaused.\n"
            "Deleting: a deleted sriov rule waits for its nodes to be Idle."
        ),
    ] = ()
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
