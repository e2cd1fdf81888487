"""The scheduler's filters that depend on other pods: affinity, anti-affinity, topology spread and host ports."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from vacate.drain.workloads import TEMPLATE_HASH
from vacate.kube.objects import CORDON_TAINT, Object, Pod, PodTerm, Scheduling, Spread
from vacate.kube.selectors import Selector
from vacate.planning.index import PodIndex
from vacate.planning.node_filters import NodeFilters
from vacate.planning.node_sets import NodeSet, PodCounts
from vacate.planning.resources import host_ports


@dataclass(frozen=True, slots=True)
class Exclusion:
    """Keeps a pod out of the domains that hold any of the counted pods."""

    name: str
    counts: PodCounts

    def allowed(self, cordoned: NodeSet) -> NodeSet:
        return ~self.counts.occupied


@dataclass(frozen=True, slots=True)
class SpreadConstraint:
    """One DoNotSchedule spread constraint. A cordoned node stays a domain, unless `nodeTaintsPolicy` is Honor."""

    name: str
    counts: PodCounts
    eligible: NodeSet
    honours_cordon: bool
    min_domains: int
    lead: int  # how far a domain's count may be above the lowest, before the pod joins it

    def allowed(self, cordoned: NodeSet) -> NodeSet:
        counts, eligible = self.counts, self.eligible & ~cordoned if self.honours_cordon else self.eligible
        counts.count_only(eligible)
        lowest = min((count for count, nodes in counts.levels.items() if nodes & eligible), default=0)
        if lowest and self.min_domains > 1:
            domains = (nodes for nodes in counts.domains.nodes_in.values() if nodes & eligible)
            lowest = lowest if len(list(islice(domains, self.min_domains))) == self.min_domains else 0
        return sum(nodes for count, nodes in counts.levels.items() if count <= lowest + self.lead)


@dataclass(frozen=True, slots=True)
class Inclusion:
    """One term of a required pod affinity: keeps a pod in the domains that hold any of the counted pods."""

    name: str
    counts: PodCounts
    peers: frozenset[str]  # their UIDs
    selects_itself: bool  # then the first of the group may go anywhere

    def allowed(self, cordoned: NodeSet) -> NodeSet:
        return self.counts.occupied or (self.counts.domains.labelled if self.selects_itself else 0)


Constraint = Exclusion | Inclusion | SpreadConstraint


class PodFilters:
    """Keeps counts for each group of pods that some rule is about. Rules that name the same group share them."""

    def __init__(self, node_filters: NodeFilters, pods: Sequence[Pod], namespaces: Sequence[Object]) -> None:
        """`pods` are those that run on a node or wait for one."""
        self._node_filters, self._index, self._namespaces = node_filters, PodIndex(pods), namespaces
        self._counted_in: defaultdict[str, list[PodCounts]] = defaultdict(list)  # these two go by UID
        self._excluded: defaultdict[str, list[Constraint]] = defaultdict(list)
        self._terms: dict[Hashable, tuple[Exclusion, PodCounts]] = {}
        self._spreads: dict[Hashable, PodCounts] = {}
        self._ports: defaultdict[tuple[int, str], dict[str, PodCounts]] = defaultdict(dict)
        self._own: dict[Hashable, list[Constraint]] = {}
        alike: defaultdict[tuple[str, Scheduling], list[Pod]] = defaultdict(list)
        for pod in pods:
            alike[pod.metadata.namespace, pod.spec.scheduling].append(pod)
        for (namespace, scheduling), group in alike.items():
            for term in scheduling.affinity.pod_anti_affinity.required:
                self._count(self._term(namespace, term)[1], group)
            for port in host_ports(scheduling):
                by_address = self._ports[port.host_port, port.protocol]
                self._count(by_address.setdefault(port.host_ip, PodCounts(node_filters.each)), group)

    def constraints(self, pod: Pod) -> list[Constraint]:
        """Ask before any pod is moved: new counts start with the pods where the snapshot has them."""
        scheduling = pod.spec.scheduling
        key: Hashable = (pod.metadata.namespace, scheduling)
        if scheduling.spread:
            key = (key, *((spread.label_selector or Selector()).matches(pod.labels) for spread in scheduling.spread))
            key = (key, *(pod.labels.get(label) for spread in scheduling.spread for label in spread.match_label_keys))
        if terms := scheduling.affinity.pod_affinity.required:
            key = (key, *((term.label_selector or Selector()).matches(pod.labels) for term in terms))
        if key not in self._own:
            self._own[key] = list(self._own_constraints(pod))
        return self._own[key] + self._excluded.get(pod.metadata.uid, [])

    def counts_of(self, pod: Pod) -> Sequence[PodCounts]:
        return self._counted_in.get(pod.metadata.uid, ())

    def repels(self, other: Pod, pod: Pod) -> bool:
        """Whether the other pod's anti-affinity selects this one."""
        return any(
            item.counts is counts for item in self._excluded.get(pod.uid, ()) for counts in self.counts_of(other)
        )

    def _count(self, counts: PodCounts, pods: Iterable[Pod], *selectors: Selector | None) -> PodCounts:
        counts.by_revision = any(selector and selector.mentions(TEMPLATE_HASH) for selector in selectors)
        for pod in pods:
            if pod.spec.node_name:
                counts.add(self._node_filters.number[pod.spec.node_name], 1)
            if pod.spec.priority < counts.lowest_priority:
                counts.lowest_priority = pod.spec.priority
            self._counted_in[pod.metadata.uid].append(counts)
        return counts

    def _selected(self, namespace: str, term: PodTerm) -> list[Pod]:
        scope = term.namespace_selector
        namespaces = set(term.namespaces or (() if scope is not None else (namespace,)))
        if scope == Selector():
            namespaces.update(self._index.namespaces)
        elif scope is not None:
            namespaces.update(item.name for item in self._namespaces if scope.matches(item.labels))
        return [pod for name in namespaces for pod in self._index.select(name, term.label_selector)]

    def _inclusions(self, pod: Pod, terms: Sequence[PodTerm]) -> Iterator[Inclusion]:
        """The scheduler counts only the pods that match every term."""
        matched = [{peer.uid: peer for peer in self._selected(pod.namespace, term)} for term in terms]
        uids = frozenset(matched[0]).intersection(*matched)
        for term in terms:
            counts = PodCounts(self._node_filters.domains(term.topology_key))
            self._count(counts, (matched[0][uid] for uid in uids), *(item.label_selector for item in terms))
            yield Inclusion(f"pod affinity on {term.topology_key}", counts, uids, pod.uid in uids)

    def _own_constraints(self, pod: Pod) -> Iterator[Constraint]:
        scheduling = pod.spec.scheduling
        for port in host_ports(scheduling):
            for address, counts in self._ports[port.host_port, port.protocol].items():
                if address == port.host_ip or not (address and port.host_ip):
                    yield Exclusion(f"host port {port.host_port}/{port.protocol} in use", counts)
        for term in scheduling.affinity.pod_anti_affinity.required:
            yield self._term(pod.namespace, term)[0]
        if terms := scheduling.affinity.pod_affinity.required:
            yield from self._inclusions(pod, terms)
        for spread in scheduling.spread:
            yield self._spread(pod, spread)

    def _term(self, namespace: str, term: PodTerm) -> tuple[Exclusion, PodCounts]:
        """The rule for the pods that have this term, and the counts of those pods: it binds both sides."""
        scope = term.namespace_selector
        key = (
            term.topology_key,
            term.namespaces or (scope is None and namespace),
            repr(scope),
            repr(term.label_selector),
        )
        if key not in self._terms:
            matched = self._selected(namespace, term)
            domains = self._node_filters.domains(term.topology_key)
            holders = Exclusion(f"another pod's anti-affinity on {term.topology_key}", PodCounts(domains))
            for pod in matched:
                self._excluded[pod.metadata.uid].append(holders)
            counts = self._count(PodCounts(domains), matched, term.label_selector)
            own = Exclusion(f"pod anti-affinity on {term.topology_key}", counts)
            self._terms[key] = own, holders.counts
        return self._terms[key]

    def _spread(self, pod: Pod, spread: Spread) -> SpreadConstraint:
        node_filters, scheduling, selector = self._node_filters, pod.spec.scheduling, spread.label_selector
        if selector is not None:
            same = {key: pod.labels[key] for key in spread.match_label_keys if key in pod.labels}
            selector = Selector(selector.match_labels | same, selector.match_expressions)
        eligible = node_filters.selected(scheduling) if spread.node_affinity_policy == "Honor" else node_filters.all
        if honours_taints := spread.node_taints_policy == "Honor":
            eligible &= node_filters.tolerated(scheduling)
        for other in scheduling.spread:
            eligible &= node_filters.domains(other.topology_key).labelled
        key = (pod.namespace, repr(selector), spread.topology_key, eligible, honours_taints)
        if key not in self._spreads:
            # Here the scheduler counts no pod for an empty selector, and none that is terminating.
            selected = [] if selector == Selector() else self._index.select(pod.namespace, selector)
            peers = (peer for peer in selected if not peer.terminating)
            counts = PodCounts(node_filters.domains(spread.topology_key), eligible)
            self._spreads[key] = self._count(counts, peers, selector)
        return SpreadConstraint(
            name=f"topology spread over {spread.topology_key}",
            counts=self._spreads[key],
            eligible=eligible,
            honours_cordon=honours_taints and not pod.tolerates(CORDON_TAINT),
            min_domains=spread.min_domains,
            lead=spread.max_skew - (selector is not None and selector.matches(pod.labels)),
        )
