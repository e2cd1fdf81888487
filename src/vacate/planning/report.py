"""What a plan says. These types are also its JSON."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from vacate.api.maintenance import LostWork

Severity = Literal["blocker", "warning"]
Action = Literal["evict", "delete", "surge", "skip", "block"]
CODES = (
    "BudgetExhausted",
    "BudgetNeverAllows",
    "BudgetPending",
    "CannotSurge",
    "DaemonSetPod",
    "DoNotDisrupt",
    "EvictionDenied",
    "Finalizer",
    "LastReplica",
    "LocalData",
    "LocalStorage",
    "LongGracePeriod",
    "MemberDown",
    "NoNodes",
    "NoRoom",
    "NodeUnreachable",
    "NotChecked",
    "NotModelled",
    "OrderedReady",
    "OrphanedPod",
    "Overdue",
    "OverlappingBudgets",
    "Postponed",
    "Preemption",
    "QuotaFull",
    "ReplacementRefused",
    "RunningJob",
    "ToleratesCordon",
    "UnmanagedPod",
    "WebhookOutage",
)


class PodPlan(msgspec.Struct, frozen=True, gc=False):
    namespace: str
    name: str
    action: Action
    reason: str


class NodePlan(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    pods: tuple[PodPlan, ...]
    lost_work: tuple[LostWork, ...] = ()


class Finding(msgspec.Struct, frozen=True):
    """A blocker makes the drain fail or never end. With a warning it would hurt, or may not end."""

    code: str
    severity: Severity
    object: str  # kind/namespace/name, or kind/name
    message: str
    fix: str
    nodes: tuple[str, ...] = ()  # whose drain it concerns; none if it is about the plan itself


class Plan(msgspec.Struct, frozen=True):
    verdict: Literal["ok", "blocked"]
    nodes: tuple[NodePlan, ...]
    findings: tuple[Finding, ...]

    @property
    def blockers(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "blocker")


def assemble(nodes: Iterable[NodePlan], findings: Iterable[Finding]) -> Plan:
    """Findings that differ only in their nodes become one. Blockers come first."""
    concerned: dict[tuple[Severity, str, str, str, str], set[str]] = {}
    for item in findings:
        concerned.setdefault((item.severity, item.code, item.object, item.message, item.fix), set()).update(item.nodes)
    merged = tuple(
        Finding(str(code), severity, subject, message, fix, tuple(sorted(names)))
        for (severity, code, subject, message, fix), names in sorted(concerned.items())
    )
    return Plan("blocked" if any(item.severity == "blocker" for item in merged) else "ok", tuple(nodes), merged)
