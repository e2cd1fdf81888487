"""Plans a roll: each node on its own, and then each wave with its nodes cordoned together. Pure."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from vacate.admission.waves import Waves
from vacate.api.maintenance import LostWork
from vacate.kube.objects import Pod
from vacate.nodes.rules import is_quorum_member
from vacate.planning.evictions import Context
from vacate.planning.planner import Drain, unchecked
from vacate.planning.report import Finding, assemble
from vacate.planning.subjects import nodes_of, subject_of
from vacate.planning.tenant_checks import LimitOf, TenantChecks
from vacate.tenants.work import Risk
from vacate.text import name_some

_PASSES = 4  # keeping nodes apart makes new waves, which are simulated in turn


class RollPlan(msgspec.Struct, frozen=True):
    findings: Sequence[Finding] = ()
    waves: Waves | None = None
    serial: frozenset[str] = frozenset()  # of these nodes, only one may be in progress
    lost_work: Mapping[str, tuple[LostWork, ...]] = {}  # by node, if each were drained now


def plan_roll(
    context: Context,
    zones: Mapping[str, str],
    names: Collection[str],
    limit: int,
    waves_with: Callable[[Collection[str]], Waves],
    limit_of: LimitOf = lambda node: None,
) -> RollPlan:
    """`names` are the nodes still to drain. `waves_with` takes the nodes that must go one at a time."""
    return _Planner(context, zones, names, limit, TenantChecks(context, limit_of)).plan(waves_with)


class _Outcome(NamedTuple):
    findings: list[Finding]
    stuck: list[Pod]
    risks: list[Risk]


class _Planner:
    def __init__(
        self, context: Context, zones: Mapping[str, str], names: Collection[str], limit: int, tenants: TenantChecks
    ) -> None:
        self._tenants = tenants
        self._context, self._zones, self._names, self._limit = context, zones, frozenset(names), limit
        self._outcomes: dict[frozenset[str], _Outcome] = {}

    def plan(self, waves_with: Callable[[Collection[str]], Waves]) -> RollPlan:
        alone = [item for name in self._names for item in self._drain(frozenset([name])).findings]
        serial, waiting = set[str](), list[Pod]()
        for _ in range(_PASSES):
            waves = waves_with(serial)
            if not (pods := [pod for group in self._groups(waves) for pod in self._deadlocked(group, serial)]):
                break
            serial.update(pod.spec.node_name for pod in pods)
            waiting += pods
        else:
            waves = waves_with(serial := set(self._names))
        message = "its replacement needs a node whose drain could wait for this one's, so these nodes go one at a time"
        fix = "To roll them together, add a node that can take these pods"
        deadlocks = (Finding("Deadlock", "warning", subject_of(pod), message, fix, nodes_of([pod])) for pod in waiting)
        findings = (*unchecked(self._context), *alone, *deadlocks, *self._in_waves(waves, alone))
        counted = set[str]()
        order = (name for wave in waves for name in wave if name in self._names)
        lost = {name: self._tenants.lost_work(self._drain(frozenset([name])).risks, counted) for name in order}
        return RollPlan(assemble((), findings).findings, waves, frozenset(serial), {k: v for k, v in lost.items() if v})

    def _drain(self, nodes: frozenset[str]) -> _Outcome:
        if nodes not in self._outcomes:
            drain = Drain(self._context, sorted(nodes), self._tenants)
            findings = list(drain.findings()) if len(nodes) <= self._limit else []  # more are no wave
            self._outcomes[nodes] = _Outcome(findings, drain.stuck(), list(drain.risks.values()))
        return self._outcomes[nodes]

    def _groups(self, waves: Waves) -> Iterator[frozenset[str]]:
        """A node starts as soon as another is back, so it may also meet the nodes of the wave before."""
        if self._limit > 1:
            yield from map(self._names.intersection, waves)
            for first, second in pairwise(waves):
                if self._zones[first[0]] == self._zones[second[0]]:
                    yield self._names.intersection(first + second)

    def _deadlocked(self, nodes: frozenset[str], serial: Collection[str]) -> list[Pod]:
        """The pods that keep some of these nodes waiting for each other, even once the rest are back."""
        while len(nodes) > 1:
            pods = self._drain(nodes).stuck
            alone = (self._drain(frozenset([name])).stuck for name in {pod.spec.node_name for pod in pods})
            anyway = {pod.uid for stuck in alone for pod in stuck}
            pods = [pod for pod in pods if pod.uid not in anyway]
            if (waiting := frozenset(pod.spec.node_name for pod in pods)) == nodes:
                return pods if self._may_meet(nodes, serial) else []
            nodes = waiting
        return []

    def _may_meet(self, nodes: frozenset[str], serial: Collection[str]) -> bool:
        quorum = sum(is_quorum_member(self._context.nodes[name]) for name in nodes)
        return len(nodes) <= self._limit and quorum < 2 and len(nodes.intersection(serial)) < 2

    def _in_waves(self, waves: Waves, alone: Sequence[Finding]) -> Iterator[Finding]:
        """What only comes of draining nodes together. It blocks nothing, since one of them can finish and return."""
        known = {(item.code, item.object, name) for item in alone for name in item.nodes}
        for number, wave in enumerate(waves, 1):
            if len(nodes := self._names.intersection(wave)) < 2:
                continue
            for item in self._drain(nodes).findings:
                if not any((item.code, item.object, name) in known for name in item.nodes):
                    message = f"while wave {number} ({name_some(wave, 3)}) is cordoned, {item.message}"
                    yield replace(item, severity="warning", message=message)
