"""A model of the scheduler: where a replacement could go, whom it would preempt, or what rules each node out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice

from vacate.drain.waits import is_overdue
from vacate.kube.objects import Pod
from vacate.planning.node_filters import NodeFilters, Rule, allowed_by
from vacate.planning.node_sets import NodeSet, PodCounts, Ranking, members, node_set
from vacate.planning.pod_filters import Constraint, Exclusion, PodFilters
from vacate.planning.resources import ONE, Amounts, requests
from vacate.planning.snapshot import Snapshot
from vacate.planning.volumes import SharedVolume, Volumes
from vacate.text import counted

_PREEMPTION_CANDIDATES = 10  # the scheduler, too, compares only a sample of the nodes


@dataclass(slots=True)
class Replacement:
    """What a new pod asks for."""

    pod: Pod
    amounts: Amounts
    rules: tuple[Rule, ...]
    constraints: list[Constraint]
    suitable: NodeSet  # the nodes that pass `rules`
    open: NodeSet  # those of them that have the resources now
    shared: tuple[SharedVolume, ...] = ()  # not in `amounts`, since a node may have them attached already

    def allowed(self, nodes: NodeSet, cordoned: NodeSet) -> NodeSet:
        for constraint in self.constraints:
            nodes &= constraint.allowed(cordoned)
        return nodes & ~cordoned


class Scheduler:
    def __init__(self, snapshot: Snapshot) -> None:
        names = {node.name for node in snapshot.nodes}
        active = [pod for pod in snapshot.pods if not (pod.finished or pod.terminating)]
        # A terminating pod is about to make way, unless it is overdue.
        overdue = (pod for pod in snapshot.pods if is_overdue(pod, snapshot.now) and not pod.finished)
        self._stuck = [pod for pod in overdue if pod.spec.node_name in names]
        running = [pod for pod in active if pod.spec.node_name in names] + self._stuck
        pending = [pod for pod in active if not pod.spec.node_name]
        self.node_filters = NodeFilters(snapshot.nodes, running, snapshot.dra_resources)
        self.volumes = Volumes(snapshot, self.node_filters, running)
        self.pod_filters = PodFilters(self.node_filters, running + pending, snapshot.namespaces)
        self.running_on: list[list[Pod]] = [[] for _ in names]
        for pod in running:
            self.running_on[self.node_filters.number[pod.spec.node_name]].append(pod)
        self.lowest_priority = min((pod.spec.priority for pod in running), default=0)
        self._after_preemption = cache(self._rank_after_preemption)
        # Pending pods that may compete with replacements. One that is unschedulable though it fits has another cause.
        self.pending = [
            new
            for new in map(self.replacement, pending)
            if new.open and not (new.pod.unschedulable and new.allowed(new.open, 0))
        ]

    def amounts(self, pod: Pod) -> Amounts:
        amounts = requests(pod.spec.scheduling)
        return amounts + self.volumes.attachments(pod) if pod.spec.volumes else amounts

    def replacement(self, pod: Pod) -> Replacement:
        node_filters, amounts = self.node_filters, self.amounts(pod)
        rules, shared = node_filters.rules(pod.spec.scheduling), self.volumes.shared(pod)
        if pod.spec.volumes:
            rules += tuple(self.volumes.rules(pod))
        suitable = allowed_by(rules, node_filters.all)
        constraints = self.pod_filters.constraints(pod)
        return Replacement(pod, amounts, rules, constraints, suitable, suitable & node_filters.fitting(amounts), shared)

    def stuck_in_the_way(self, replacement: Replacement) -> list[Pod]:
        """The pods that are stuck Terminating on a node that would suit it, or that keep it out of a domain."""
        number, counts_of = self.node_filters.number, self.pod_filters.counts_of
        excluding = {id(item.counts) for item in replacement.constraints if isinstance(item, Exclusion)}
        return [
            pod
            for pod in self._stuck
            if replacement.suitable >> number[pod.spec.node_name] & 1 or excluding.intersection(map(id, counts_of(pod)))
        ]

    def open_by_preemption(self, replacement: Replacement) -> NodeSet:
        """The suitable nodes that would have the resources without their pods of lower priority."""
        nodes = replacement.suitable
        for resource, amount in replacement.amounts:
            nodes &= self._after_preemption(replacement.pod.spec.priority, resource).at_least(amount)
        return nodes

    def _rank_after_preemption(self, priority: int, resource: str) -> Ranking:
        def freed(pods: list[Pod]) -> int:
            lower = [pod for pod in pods if pod.spec.priority < priority]
            shared = {volume for pod in lower for volume in self.volumes.shared(pod) if volume.resource == resource}
            return sum(dict(self.amounts(pod)).get(resource, 0) for pod in lower) + len(shared) * ONE

        nodes = zip(self.node_filters.free, self.running_on, strict=True)
        return Ranking([free[resource] + freed(pods) for free, pods in nodes])

    @contextmanager
    def placement(self, cordoned: Iterable[str]) -> Iterator["Placement"]:
        """Move pods about, with these nodes cordoned. All is put back afterwards."""
        placement = Placement(self, node_set(self.node_filters.number[name] for name in cordoned))
        try:
            yield placement
        finally:
            placement.undo()


class Placement:
    def __init__(self, scheduler: Scheduler, cordoned: NodeSet) -> None:
        self._scheduler, self._node_filters, self.cordoned = scheduler, scheduler.node_filters, cordoned
        self._counts_of = scheduler.pod_filters.counts_of
        self._changes: list[tuple[Sequence[PodCounts], int, int]] = []
        self._surged: set[str] = set()  # UIDs
        # These two hold the nodes that have changed.
        self._free: dict[int, dict[str, int]] = {}
        self._pods_on: dict[int, list[Pod]] = {}
        self._users_on: dict[int, Counter[SharedVolume]] = {}  # how many of a node's pods mount each
        # The nodes found to lack some amounts, and to lack them even for a pod of some priority.
        self._too_full: defaultdict[Amounts, NodeSet] = defaultdict(int)
        self._too_full_to_preempt: defaultdict[tuple[Amounts, int], NodeSet] = defaultdict(int)
        self._had_turn: NodeSet = 0

    def undo(self) -> None:
        for changed, node, pods in self._changes:
            for counts in changed:
                counts.add(node, -pods)

    def _count(self, changed: Sequence[PodCounts], node: int, pods: int) -> None:
        if changed:
            self._changes.append((changed, node, pods))
            for counts in changed:
                counts.add(node, pods)

    def surge(self, pod: Pod) -> None:
        self._surged.add(pod.uid)
        changed = [counts for counts in self._counts_of(pod) if counts.by_revision]
        self._count(changed, self._node_filters.number[pod.spec.node_name], -1)

    def remove(self, pod: Pod) -> None:
        """Take a pod off a cordoned node."""
        changed = self._counts_of(pod)
        if pod.metadata.uid in self._surged:
            changed = [counts for counts in changed if not counts.by_revision]
        self._count(changed, self._node_filters.number[pod.spec.node_name], -1)

    def place(self, replacement: Replacement, preferred: Sequence[NodeSet] = (), *, pack: bool = False) -> bool:
        """Put a replacement on a node, if one will take it: the emptiest in turn, or with `pack` the fullest."""
        nodes, amounts = replacement.allowed(replacement.open, self.cordoned), replacement.amounts
        for choice in (*preferred, nodes):
            while candidates := nodes & choice & ~self._too_full[amounts]:
                node = candidates.bit_length() - 1 if pack else self._next_in_turn(candidates)
                if not self._has(node, amounts):
                    self._too_full[amounts] |= 1 << node
                elif self._cannot_attach(replacement, node):
                    nodes &= ~(1 << node)
                else:
                    self._bind(replacement, node)
                    return True
        return False

    def _next_in_turn(self, candidates: NodeSet) -> int:
        if not candidates & ~self._had_turn:
            self._had_turn &= ~candidates
        waiting = candidates & ~self._had_turn
        first = waiting & -waiting
        self._had_turn |= first
        return first.bit_length() - 1

    def _has(self, node: int, amounts: Amounts) -> bool:
        free = self._free.get(node) or self._node_filters.free[node]
        for resource, amount in amounts:  # noqa: SIM110 (a generator would slow the whole plan)
            if free.get(resource, 0) < amount:
                return False
        return True

    def _cannot_attach(self, replacement: Replacement, node: int) -> str:
        """The resource that the node lacks for those of the shared volumes that it does not have yet, or ""."""
        if not replacement.shared:
            return ""
        free, users = self._free.get(node) or self._node_filters.free[node], self._users(node)
        needed = Counter(volume.resource for volume in replacement.shared if not users[volume])
        own = dict(replacement.amounts)
        return next((name for name, count in needed.items() if free[name] < own.get(name, 0) + count * ONE), "")

    def _users(self, node: int) -> Counter[SharedVolume]:
        if node not in self._users_on:
            mounted = map(self._scheduler.volumes.shared, self._scheduler.running_on[node])
            self._users_on[node] = Counter(chain.from_iterable(mounted))
        return self._users_on[node]

    def _bind(self, replacement: Replacement, node: int) -> None:
        self._occupy(replacement.pod, replacement.amounts, node, 1)
        self._pods_on[node].append(replacement.pod)

    def _occupy(self, pod: Pod, amounts: Amounts, node: int, pods: int) -> None:
        if node not in self._free:
            self._free[node] = dict(self._node_filters.free[node])
            self._pods_on[node] = list(self._scheduler.running_on[node])
        free = self._free[node]
        for resource, amount in amounts:
            free[resource] = free.get(resource, 0) - amount * pods
        for volume in self._scheduler.volumes.shared(pod) if pod.spec.volumes else ():
            users = self._users(node)
            was_attached = users[volume] > 0
            users[volume] += pods
            free[volume.resource] -= ((users[volume] > 0) - was_attached) * ONE
        self._count(self._counts_of(pod), node, pods)

    def preempt(self, replacement: Replacement) -> list[Pod] | None:
        """Put a replacement in the place of pods of lower priority, and return them. None if that would not help."""
        scheduler, spec = self._scheduler, replacement.pod.spec
        if spec.priority <= scheduler.lowest_priority or spec.preemption_policy == "Never":
            return None
        nodes = scheduler.open_by_preemption(replacement) & ~self.cordoned
        nodes &= ~self._too_full_to_preempt[replacement.amounts, spec.priority]
        for constraint in replacement.constraints:
            if constraint.counts.lowest_priority >= spec.priority:
                nodes &= constraint.allowed(self.cordoned)
        found = (
            (node, victims) for node in members(nodes) if (victims := self._victims(replacement, node)) is not None
        )
        if not (candidates := list(islice(found, _PREEMPTION_CANDIDATES))):
            return None
        node, victims = min(candidates, key=lambda item: [victim.spec.priority for victim in item[1]])
        for victim in victims:
            self._occupy(victim, scheduler.amounts(victim), node, -1)
            self._pods_on[node] = [pod for pod in self._pods_on[node] if pod is not victim]
        self._too_full.clear()
        self._bind(replacement, node)
        return victims

    def _victims(self, replacement: Replacement, node: int) -> list[Pod] | None:
        """As the scheduler does: remove every pod of lower priority, then put back all that can stay, highest first."""

        def occupy(pods: Iterable[Pod], number: int) -> None:
            for pod in pods:
                self._occupy(pod, self._scheduler.amounts(pod), node, number)

        def fits() -> bool:
            has_room = self._has(node, replacement.amounts) and not self._cannot_attach(replacement, node)
            return has_room and bool(replacement.allowed(1 << node, self.cordoned))

        priority, present = replacement.pod.spec.priority, self._pods_on.get(node, self._scheduler.running_on[node])
        lower = [pod for pod in present if pod.spec.priority < priority and not pod.terminating]
        lower.sort(key=lambda pod: -pod.spec.priority)
        occupy(lower, -1)
        if not fits():
            if not self._has(node, replacement.amounts):
                self._too_full_to_preempt[replacement.amounts, priority] |= 1 << node
            occupy(lower, 1)
            return None
        victims = []
        for pod in lower:
            occupy([pod], 1)
            if not fits():
                occupy([pod], -1)
                victims.append(pod)
        occupy(victims, 1)
        return victims

    def explain(self, replacement: Replacement) -> str:
        """Count each node under the first rule that it fails."""
        rules = [
            ("cordoned", ~self.cordoned),
            *replacement.rules,
            *((constraint.name, constraint.allowed(self.cordoned)) for constraint in replacement.constraints),
            *(self._resource_rule(resource, amount) for resource, amount in replacement.amounts),
        ]
        nodes, ruled_out = self._node_filters.all, Counter[str]()
        for name, allowed in rules:
            ruled_out[name] += (nodes & ~allowed).bit_count()
            nodes &= allowed
        ruled_out.update(f"not enough {name}" for n in members(nodes) if (name := self._cannot_attach(replacement, n)))
        return "; ".join(f"{counted(number, 'node')}: {name}" for name, number in ruled_out.items() if number)

    def _resource_rule(self, resource: str, amount: int) -> Rule:
        filled = sum(1 << node for node, free in self._free.items() if free.get(resource, 0) < amount)
        name = "too many pods" if resource == "pods" else f"not enough {resource}"
        return name, self._node_filters.with_free(resource, amount) & ~filled
