"""The scheduler's filters that depend on nodes alone: taints, selectors, node affinity and free resources."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from operator import or_

from vacate.kube.objects import (
    CORDON_TAINT,
    Node,
    NodeTerm,
    NodeTerms,
    PersistentVolume,
    Pod,
    Scheduling,
    Taint,
    Toleration,
)
from vacate.kube.quantities import thousandths
from vacate.kube.selectors import Requirement
from vacate.planning.node_sets import Domains, NodeSet, Ranking, node_set
from vacate.planning.resources import ONE, UNLIMITED, Amounts, requests

Rule = tuple[str, NodeSet]  # what rules nodes out, and the nodes that it lets through

# Volumes older than node affinity carry their zones as labels.
_ZONE_LABELS = {
    f"{prefix}/{scope}": f"topology.kubernetes.io/{scope}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for scope in ("zone", "region")
}


def _free(nodes: Sequence[Node], pods: Iterable[Pod], dra_resources: Iterable[str]) -> dict[str, Counter[str]]:
    free = {n.name: Counter({k: thousandths(v) for k, v in n.status.allocatable.items()}) for n in nodes}
    for resource in dra_resources:  # devices are not counted: only a node's own figure, if it has one, sets a limit
        for left in free.values():
            left[resource] = left[resource] or UNLIMITED * ONE
    for pod in pods:
        left = free[pod.spec.node_name]
        for resource, amount in requests(pod.spec.scheduling):
            left[resource] -= amount
    return free


class NodeFilters:
    """Numbers the nodes, emptiest first. Its answers are cached, since thousands of pods ask the same."""

    def __init__(self, nodes: Sequence[Node], running: Iterable[Pod], dra_resources: Iterable[str]) -> None:
        free = _free(nodes, running, dra_resources)
        self.nodes = sorted(nodes, key=lambda n: (-free[n.name]["cpu"], -free[n.name]["memory"], n.name))
        self.free = [free[node.name] for node in self.nodes]
        self.number = {node.name: number for number, node in enumerate(self.nodes)}
        self.all: NodeSet = (1 << len(nodes)) - 1
        self.each = Domains(range(len(nodes)))
        self._ready = node_set(number for number, node in enumerate(self.nodes) if node.ready)
        self._tainted: defaultdict[Taint, NodeSet] = defaultdict(int, {CORDON_TAINT: 0})
        for number, node in enumerate(self.nodes):
            # The cordon's taint only follows the field, a moment later.
            taints = [taint for taint in node.spec.taints if taint != CORDON_TAINT] + [CORDON_TAINT] * node.cordoned
            for taint in taints:
                if taint.effect in ("NoSchedule", "NoExecute"):
                    self._tainted[taint] |= 1 << number
        self.domains, self.rules, self.fitting = cache(self._domains), cache(self._rules), cache(self._fitting)
        self._ranking, self._meeting = cache(self._rank), cache(self._meet)
        self._taint_rules = cache(self._untolerated)

    def _domains(self, key: str) -> Domains:
        return Domains([node.labels.get(key) for node in self.nodes])

    def _rank(self, resource: str) -> Ranking:
        return Ranking([free[resource] for free in self.free])

    def with_free(self, resource: str, amount: int) -> NodeSet:
        return self._ranking(resource).at_least(amount)

    def _fitting(self, amounts: Amounts) -> NodeSet:
        nodes = self.all
        for resource, amount in amounts:
            nodes &= self.with_free(resource, amount)
        return nodes

    def _rules(self, scheduling: Scheduling) -> tuple[Rule, ...]:
        cordon, *taints = self._taint_rules(scheduling.tolerations)
        return (cordon, ("not Ready", self._ready), *taints, *self._affinity_rules(scheduling))

    def tolerated(self, scheduling: Scheduling) -> NodeSet:
        return allowed_by(self._taint_rules(scheduling.tolerations), self.all)

    def selected(self, scheduling: Scheduling) -> NodeSet:
        return allowed_by(self._affinity_rules(scheduling), self.all)

    def _untolerated(self, tolerations: tuple[Toleration, ...]) -> tuple[Rule, ...]:
        """The first is always the cordon's."""
        barred: defaultdict[str, NodeSet] = defaultdict(int)
        for taint, nodes in self._tainted.items():
            tolerated = any(toleration.tolerates(taint) for toleration in tolerations)
            barred["cordoned" if taint == CORDON_TAINT else f"taint {taint.key}"] |= 0 if tolerated else nodes
        return tuple((name, self.all ^ nodes) for name, nodes in barred.items() if nodes or name == "cordoned")

    def _affinity_rules(self, scheduling: Scheduling) -> list[Rule]:
        rules = [
            (f"node selector {key}={value}", self.domains(key).nodes_in.get(value, 0))
            for key, value in (scheduling.node_selector or {}).items()
        ]
        if terms := scheduling.affinity.node_affinity.required:
            rules.append(("node affinity", self._matching(terms)))
        return rules

    def reaching(self, volume: PersistentVolume) -> NodeSet:
        terms = volume.spec.node_affinity.required
        nodes = self._matching(terms) if terms else self.all
        for old, new in _ZONE_LABELS.items():
            if zones := volume.labels.get(old):
                values = tuple(zones.split("__"))
                by_old, by_new = (self._meeting(Requirement(key, "In", values)) for key in (old, new))
                # A node with no zone or region label at all passes. One that lacks only this label does not.
                zoned = reduce(or_, (self.domains(key).labelled for key in _ZONE_LABELS))
                nodes &= by_old | (by_new & ~self.domains(old).labelled) | ~zoned
        return nodes

    def _matching(self, terms: NodeTerms) -> NodeSet:
        nodes = 0
        for term in terms.node_selector_terms:
            nodes |= self._matching_term(term)
        return nodes

    def _matching_term(self, term: NodeTerm) -> NodeSet:
        """Unlike a label selector, an empty term matches nothing."""
        nodes = self.all if term.match_expressions or term.match_fields else 0
        for requirement in term.match_expressions:
            nodes &= self._meeting(requirement)
        for field in term.match_fields:  # the API allows only metadata.name, with In or NotIn
            named = node_set(self.number[name] for name in field.values if name in self.number)
            nodes &= named if field.operator == "In" else ~named
        return nodes

    def _meet(self, requirement: Requirement) -> NodeSet:
        domains, key = self.domains(requirement.key), requirement.key
        if requirement.operator == "In":
            return sum(domains.nodes_in.get(value, 0) for value in set(requirement.values))
        labelled = sum(nodes for value, nodes in domains.nodes_in.items() if requirement.matches({key: str(value)}))
        return labelled | (self.all ^ domains.labelled if requirement.matches({}) else 0)


def allowed_by(rules: Iterable[Rule], nodes: NodeSet) -> NodeSet:
    for _, allowed in rules:
        nodes &= allowed
    return nodes
