"""Compares a node with what it was just before the work. It is not back while anything is worse. Pure."""

import re
from collections.abc import Collection, Iterable

from vacate.api.maintenance import Baseline
from vacate.drain.filters import is_mirror_pod
from vacate.kube.objects import Node, Pod
from vacate.kube.quantities import thousandths
from vacate.nodes.record import own_taints
from vacate.nodes.rules import REMOVAL_TAINTS
from vacate.nodes.taints import taint_id
from vacate.waits import Code, Wait

# By Kubernetes' convention a node's condition names a problem. These endings name the opposite.
_GOOD_WHEN_TRUE = re.compile(r"(?<!Not)(Ready|Healthy|Available|Voter)$")
# These tell of maintenance itself.
_NOT_COMPARED = frozenset(
    {"DrainInProgress", "DrainScheduled", "Drained", "MaintenanceInProgress", "MaintenancePlanned"}
)


def baseline_of(node: Node, pods: Iterable[Pod]) -> Baseline:
    return Baseline(
        conditions={item.type: item.status for item in node.status.conditions if item.type not in _NOT_COMPARED},
        taints=tuple(sorted(_taints(node))),
        allocatable=dict(node.status.allocatable),
        static_pods=tuple(sorted(_ready_static_pods(node, pods))),
    )


def is_expected(key: str, expected: Collection[str]) -> bool:
    """For a workload or a static pod, whose `namespace/name` the user may shorten to the name."""
    return key in expected or key.partition("/")[2] in expected


def worsened(
    before: Baseline, node: Node, pods: Iterable[Pod], expected: Collection[str], *, is_replacement: bool = False
) -> dict[str, Wait]:
    """By the name of the condition, taint, resource or pod. `expected` has those that the work changes on purpose."""
    found: list[tuple[str, Code, str]] = []
    for condition in node.status.conditions:
        kind, was = condition.type, before.conditions.get(condition.type)
        good, bad = ("True", "False") if _GOOD_WHEN_TRUE.search(kind) else ("False", "True")
        is_worse = condition.status == bad if was is None else was == good != condition.status
        if is_worse and kind not in _NOT_COMPARED:
            cause = f" ({condition.reason})" if condition.reason else ""
            found.append((kind, Code.ConditionWorse, f"its condition {kind} has become {condition.status}{cause}"))
    for taint in sorted(_taints(node).difference(before.taints)):
        found.append((taint.rpartition(":")[0], Code.NewTaint, f"it has the new taint {taint}"))
    for name, had in sorted(before.allocatable.items()):
        has = node.status.allocatable.get(name, "0")
        # A replacement may be of another size, but not lack a kind of resource.
        least = min(1, thousandths(had)) if is_replacement else thousandths(had) * 9 // 10
        if thousandths(has) < least:
            found.append((name, Code.ResourceLost, f"its allocatable {name} has fallen from {had} to {has}"))
    for key in sorted(set(before.static_pods) - _ready_static_pods(node, pods)):
        if not is_expected(key, expected):
            found.append((key, Code.StaticPodNotReady, f"its static pod {key} is not Ready"))
    return {key: Wait(code, message, if_intended(key)) for key, code, message in found if key not in expected}


def if_intended(key: str) -> str:
    return f"If that is intended, name {key} as an expected change"


def _taints(node: Node) -> set[str]:
    """Those that keep pods off. Kubernetes' own follow from conditions, and an autoscaler may want an empty node."""
    keeping_off = (taint for taint in own_taints(node) if taint.effect != "PreferNoSchedule")
    return {
        taint_id(taint)
        for taint in keeping_off
        if not taint.key.startswith("node.kubernetes.io/") and taint.key not in REMOVAL_TAINTS
    }


def _ready_static_pods(node: Node, pods: Iterable[Pod]) -> set[str]:
    """Without the node's name, which the kubelet appends, so that a replacement's compare too."""
    return {pod.key.removesuffix(f"-{node.name}") for pod in pods if is_mirror_pod(pod) and pod.healthy}
