"""Simulates a drain: evict what may go, create and place the replacements, and repeat until nothing moves.

A real drain is a race, since the scheduler takes replacements as they come. So if anything goes wrong it is simulated
in the worst order and in the best, each chosen from two where priorities differ. Only what goes wrong in both the
worst and the best is certain.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, NamedTuple

from vacate.drain.pdbs import is_stale, never_allows, still_counts_as_evicted, sync_failure
from vacate.drain.pod_decision import PodFacts, PodStep, next_step
from vacate.drain.workloads import WorkloadId, is_replaced, needs_surge, workload_of
from vacate.kube.objects import Pod, PodDisruptionBudget
from vacate.planning.controllers import replaces_at_once
from vacate.planning.evictions import Context, Eviction
from vacate.planning.node_sets import NodeSet
from vacate.planning.quotas import QuotaUsage
from vacate.planning.scheduler import Placement
from vacate.planning.subjects import pod_names
from vacate.text import name_some

_NEVER = -(2**62)
_LEAVES = (PodStep.Evict, PodStep.AwaitReplacement)  # the second, once its replacement runs
_SCARCEST = 4  # how many sets of nodes are worth steering other pods to or from


class Cause(NamedTuple):
    """Why a replacement does not run."""

    code: Literal["NoRoom", "OrderedReady", "QuotaFull", "ReplacementRefused"]
    detail: str
    quota_key: str = ""


@dataclass
class Outcome:
    needed: set[Eviction]  # the drain depends on their replacements
    surged: set[Eviction] = field(default_factory=set)
    cannot_surge: dict[Eviction, str] = field(default_factory=dict)
    fallen_back: set[Eviction] = field(default_factory=set)  # those of them whose replacement exists, without a node
    left: list[Eviction] = field(default_factory=list)  # never evicted, for whatever reason
    blocked: list[Eviction] = field(default_factory=list)  # refused for good by their PDB
    last_ready: set[Eviction] = field(default_factory=set)  # kept by `wait_for_replacements` until a sibling is Ready
    unreplaced: list[Eviction] = field(default_factory=list)  # their replacement is not created, or fits nowhere
    causes: dict[WorkloadId | None, Cause] = field(default_factory=dict)  # for each workload among those
    returned: set[Eviction] = field(default_factory=set)  # their replacement fits only a cordoned node, and stays
    victims: dict[Eviction, list[Pod]] = field(default_factory=dict)  # whom their replacement preempts
    displaced: set[Eviction] = field(default_factory=set)  # their replacement had run before it was preempted
    outages: dict[WorkloadId, Eviction] = field(default_factory=dict)  # with the last ready pod to go

    @property
    def stuck(self) -> set[Eviction]:
        """Those that keep the drain from ending."""
        missing = (item for item in self.unreplaced if item not in self.displaced)
        return {
            *self.left,
            *(item for item in missing if item.awaited or (item.tolerates_cordon and not item.may_stay)),
        }


def simulate(context: Context, nodes: Sequence[str], evictions: Sequence[Eviction]) -> tuple[Outcome, Outcome]:
    """The outcomes in the worst case and in the best."""

    def run(*, best_case: bool, lowest_first: bool = False) -> Outcome:
        with context.scheduler.placement(nodes) as placement:
            return _Simulation(context, placement, evictions, best_case=best_case, lowest_first=lowest_first).run()

    # The scheduler takes pods of higher priority first, if they exist by then. Workloads move at their own pace.
    priorities_differ = len(set(map(_priority, evictions))) > 1
    worst_case = run(best_case=False)
    if priorities_differ:
        # A replacement that is created late may find its node full, and preempt other replacements.
        late = run(best_case=False, lowest_first=True)
        late.victims = worst_case.victims = late.victims | worst_case.victims
        if not worst_case.stuck and (late.stuck or (late.unreplaced and not worst_case.unreplaced)):
            late.outages |= worst_case.outages
            return late, worst_case
    if not (worst_case.blocked or worst_case.unreplaced or worst_case.last_ready):
        return worst_case, worst_case
    best_case = run(best_case=True)
    if priorities_differ and best_case.stuck and best_case.unreplaced:  # a workload may be done before it is preempted
        late = run(best_case=True, lowest_first=True)
        return worst_case, best_case if late.stuck else late
    return worst_case, best_case


def _priority(eviction: Eviction) -> int:
    return eviction.pod.spec.priority


def _surplus(pdb: PodDisruptionBudget, pods: Iterable[Pod]) -> int:
    """How many healthy pods the PDB has beyond those it needs; negative if it is short."""
    status = pdb.status
    if sync_failure(pdb) or is_stale(pdb) or not status.expected_pods:
        return _NEVER
    soon = sum(still_counts_as_evicted(pdb, pod) for pod in pods) if status.disrupted_pods else 0
    return soon + (status.disruptions_allowed or min(0, status.current_healthy - status.desired_healthy))


class _Simulation:
    def __init__(
        self,
        context: Context,
        placement: Placement,
        evictions: Sequence[Eviction],
        *,
        best_case: bool,
        lowest_first: bool,
    ) -> None:
        self._context, self._placement, self._best_case = context, placement, best_case
        self._evictions, self._lowest_first = evictions, lowest_first
        self._by_uid = {item.pod.metadata.uid: item for item in evictions}
        self._quotas = QuotaUsage(context.quotas) if context.snapshot.quotas else None
        self._competitors = [] if best_case else context.scheduler.pending
        namespaces = {item.pod.namespace for item in evictions} if context.over_quota and not best_case else ()
        self._over_quota = [item for name in sorted(namespaces) for item in context.over_quota.get(name, ())]
        self._admitted = Counter[WorkloadId]()  # how many of those pods

        keys = {item.pdb for item in evictions} - {""}
        self._surplus = {key: _surplus(context.pdbs[key], context.covered[key]) for key in keys}
        self._ready = {item.workload: context.ready[item.workload] for item in evictions}
        self._unready = {key: self._not_ready(key) for key in {item.workload for item in evictions if item.awaited}}
        # A surge does not count on the siblings that someone else may be about to evict.
        surging = {item.workload for item in evictions if item.may_surge}
        self._at_risk = {key: context.ready_on_cordoned_nodes(key, placement.cordoned) for key in surging}
        self._failures = Counter[WorkloadId | None]()
        self._failed_jobs: set[WorkloadId | None] = set()
        self._turn: dict[WorkloadId | None, Eviction] = {}  # workloads that move one pod at a time
        self._keeping_one = True

        self._gone: set[Eviction] = set()
        self._pending: list[Eviction] = []  # their replacement is due, and has no node yet
        # Evicted pods whose replacements are starting, by workload.
        self._starting: defaultdict[WorkloadId | None, int] = defaultdict(int)
        self._created: set[Eviction] = set()
        self._not_created: dict[Eviction, Cause] = {}
        self._replaced: set[Eviction] = set()

        leaving = Counter(item.pdb for item in evictions if item.needs_disruption)
        short = {key for key, count in leaving.items() if count > self._surplus[key]}
        needed = {
            item for item in evictions if item.awaited or item.may_surge or item.tolerates_cordon or item.pdb in short
        }
        self._outcome = Outcome(needed)
        if lowest_first and not best_case:
            lowest = min(map(_priority, evictions))
            needed = {item for item in evictions if _priority(item) > lowest}
        self._scarce = self._scarcest(needed)

    def _not_ready(self, workload: WorkloadId | None) -> int:
        """A pod that is yet to be created may never be. At best it is, and becomes Ready."""
        unready, missing = self._context.unready[workload], self._context.missing(workload)
        return 0 if missing and self._best_case else unready + missing

    def _scarcest(self, evictions: Iterable[Eviction]) -> list[NodeSet]:
        """The smallest sets of nodes that their replacements fit, with and without today's affinity and spread."""
        cordoned, wanted = self._placement.cordoned, set()
        for replacement in filter(None, (item.replacement for item in evictions)):
            wanted |= {replacement.open & ~cordoned, replacement.allowed(replacement.open, cordoned)}
        return sorted(wanted - {0}, key=lambda nodes: (nodes.bit_count(), nodes))[:_SCARCEST]

    def run(self) -> Outcome:
        outcome, evictions = self._outcome, sorted(self._evictions, key=lambda item: item.tier)
        for _, tier in groupby(evictions, key=lambda item: item.tier):
            self._run_tier(list(tier))
        while self._place(last=True):
            pass
        outcome.unreplaced = self._pending
        outcome.left = [item for item in evictions if item not in self._gone]
        # A pod that only waits for its predecessor comes last, since the predecessor's own cause says more.
        for eviction in sorted(self._pending, key=lambda item: len(item.predecessors)):
            if eviction.workload in outcome.causes:
                continue
            if eviction not in self._created:
                outcome.causes[eviction.workload] = self._not_created[eviction]
            elif eviction.replacement:
                outcome.causes[eviction.workload] = Cause("NoRoom", self._placement.explain(eviction.replacement))
        return outcome

    def _run_tier(self, waiting: list[Eviction]) -> None:
        if self._lowest_first:
            groups, waiting = groupby(sorted(waiting, key=_priority), key=_priority), []
            for _, group in groups:
                waiting = self._rounds([*waiting, *group])
        while waiting := self._rounds(waiting):
            if self._fall_back(waiting):
                continue
            if self._keeping_one and any(item.keeps_one for item in waiting):
                self._keeping_one = False  # that wait has a time limit
                continue
            blocked = [item for item in waiting if self._only_pdb_blocks(item)]
            self._outcome.blocked += blocked
            if not blocked or self._context.config.delete_after is None:
                break
            for eviction in blocked:
                self._leave(eviction)
            waiting = [item for item in waiting if item not in self._gone]
        self._keeping_one = True

    def _fall_back(self, waiting: Iterable[Eviction]) -> bool:
        """Give up one surge that nobody asked for. The room that its pod frees may serve the others."""
        outcome = self._outcome
        for eviction in () if self._context.config.surge else waiting:
            is_stalled = eviction in outcome.surged and eviction not in self._replaced
            if is_stalled and not any(pdb.status.desired_healthy for pdb in eviction.pdbs):
                if eviction in self._created:
                    outcome.cannot_surge[eviction] = "no other node can take its replacement"
                    outcome.fallen_back.add(eviction)
                else:
                    cause = self._not_created.get(eviction)
                    outcome.cannot_surge[eviction] = f"its replacement is refused{f': {cause.detail}' if cause else ''}"
                self._end_surge(eviction)
                return True
        return False

    def _end_surge(self, eviction: Eviction) -> None:
        self._outcome.surged.remove(eviction)
        self._pending.remove(eviction)
        del self._turn[eviction.workload]

    def _rounds(self, waiting: list[Eviction]) -> list[Eviction]:
        """Return the pods that are left when nothing moves any more."""
        while True:
            left = [item for item in waiting if not self._start(item)]
            if not (self._place(last=False) or len(left) < len(waiting)) or not left:
                return left
            waiting = left

    def _has_turn(self, eviction: Eviction) -> bool:
        return not (eviction.awaited or eviction.may_surge) or self._turn.get(eviction.workload, eviction) is eviction

    def _only_pdb_blocks(self, eviction: Eviction) -> bool:
        surging = eviction in self._outcome.surged and eviction not in self._replaced
        return eviction.needs_disruption and self._has_turn(eviction) and not surging

    def _start(self, eviction: Eviction) -> bool:
        """Return whether the pod has left."""
        workload = eviction.workload
        if self._failed_jobs and workload in self._failed_jobs:
            self._leave(eviction)
            return True
        outcome, is_guarded = self._outcome, eviction.may_surge or eviction.awaited or eviction.keeps_one
        step = next_step(self._facts(eviction)) if is_guarded else PodStep.Evict
        if step is PodStep.Surge:
            self._surge(eviction)
            step = next_step(self._facts(eviction))
        if eviction in outcome.surged and eviction not in self._replaced:
            if step is PodStep.AwaitReplacement:
                return False
            # A sibling's replacement has become Ready, so the drain stops waiting for this pod's own.
            self._end_surge(eviction)
        if step is PodStep.AwaitSibling:
            outcome.last_ready.add(eviction)
        if step not in _LEAVES or (eviction.needs_disruption and self._surplus[eviction.pdb] <= 0):
            return False
        outcome.last_ready.discard(eviction)
        self._leave(eviction)
        return True

    def _facts(self, eviction: Eviction) -> PodFacts:
        workload, pdbs = eviction.workload, eviction.pdbs
        siblings, moves_alone = self._ready[workload] - 1, eviction.awaited and not pdbs
        starting = self._starting[workload] if eviction.keeps_one and self._keeping_one else 0
        facts = PodFacts(
            may_surge=eviction.may_surge and eviction not in self._outcome.cannot_surge,
            surged=eviction in self._outcome.surged,
            moves_alone=moves_alone,
            keeps_one_ready=bool(starting),
            sibling_is_moving=not self._has_turn(eviction),
            has_ready_sibling=siblings > 0,
            has_sibling_to_count_on=siblings > 0,
            expects_sibling=bool(starting) or (moves_alone and self._unready[workload] > 0),
        )
        if facts.may_surge:
            siblings -= 0 if any(pdb.status.desired_healthy for pdb in pdbs) else self._at_risk[workload]
            none_to_spare = any(map(never_allows, pdbs))
            facts.needs_surge = needs_surge(eviction.pod, pdbs, max(0, siblings), none_to_spare=none_to_spare)
        return facts

    def _surge(self, eviction: Eviction) -> None:
        if obstacle := self._context.surge_obstacle(eviction):
            self._outcome.cannot_surge[eviction] = obstacle
        else:
            self._outcome.surged.add(eviction)
            self._placement.surge(eviction.pod)
            self._turn[eviction.workload] = eviction
            self._pending.append(eviction)

    def _leave(self, eviction: Eviction) -> None:
        workload = eviction.workload
        self._placement.remove(eviction.pod)
        if self._quotas:
            self._quotas.release(eviction.pod)
        self._gone.add(eviction)
        if eviction.healthy:
            self._count_ready(workload, eviction.pdb, -1)
            if not self._ready[workload] and workload and is_replaced(eviction.pod):
                self._outcome.outages[workload] = eviction
        if eviction.failures_allowed is not None:
            self._failures[workload] += 1
            if self._failures[workload] > eviction.failures_allowed:
                self._failed_jobs.add(workload)
                self._pending = [item for item in self._pending if item.workload != workload]
                return
        if eviction in self._outcome.surged:
            self._turn.pop(workload, None)
        elif eviction.recreated:
            self._pending.append(eviction)
            self._starting[workload] += 1
            if eviction.awaited and not eviction.pdbs:
                self._turn[workload] = eviction

    def _count_ready(self, workload: WorkloadId | None, pdb: str, change: int) -> None:
        if workload in self._ready:
            self._ready[workload] += change
        if pdb in self._surplus:
            self._surplus[pdb] += change

    def _place(self, last: bool) -> bool:
        """Return whether any replacement found a node."""
        if not self._pending:
            return False
        self._competitors = [pod for pod in self._competitors if not self._placement.place(pod)]
        queue, self._pending = sorted(self._pending, key=self._rank, reverse=self._best_case), []
        if self._quotas:
            self._admit_others(self._quotas)
            # New pods race for a freed quota, whatever their priority. At worst, those that the drain needs lose.
            surged, needed = self._outcome.surged, self._outcome.needed
            for eviction in sorted(queue, key=lambda item: (item in surged, item in needed), reverse=self._best_case):
                if last or not self._comes_late(eviction):
                    self._is_created(eviction)
        progress = False
        for eviction in queue:
            if (last or not self._comes_late(eviction)) and self._is_created(eviction) and self._finds_node(eviction):
                self._count_replaced(eviction, 1)
                if self._turn.get(eviction.workload) is eviction and eviction not in self._outcome.surged:
                    del self._turn[eviction.workload]
                progress = True
            else:
                self._pending.append(eviction)
        return progress

    def _admit_others(self, quotas: QuotaUsage) -> None:
        for workload, pod, missing in self._over_quota:
            while self._admitted[workload] < missing and not quotas.charge(pod):
                self._admitted[workload] += 1

    def _count_replaced(self, eviction: Eviction, change: Literal[1, -1]) -> None:
        (self._replaced.add if change > 0 else self._replaced.discard)(eviction)
        if eviction not in self._outcome.surged:
            self._starting[eviction.workload] -= change
        # An unready pod's replacement becomes Ready only in the best case.
        if eviction.healthy or self._best_case:
            self._count_ready(eviction.workload, eviction.pdb, change)
        if self._best_case and not eviction.healthy and eviction.workload in self._unready:
            self._unready[eviction.workload] -= change

    def _rank(self, eviction: Eviction) -> tuple[int, bool, int, int]:
        """Last come the pods that matter most and are hardest to place; in the best case they come first."""
        if not (replacement := eviction.replacement):
            return 0, False, 0, 0
        priority = _priority(eviction) if self._best_case else -_priority(eviction)
        return priority, eviction in self._outcome.needed, -replacement.open.bit_count(), len(replacement.constraints)

    def _comes_late(self, eviction: Eviction) -> bool:
        return self._best_case and eviction not in self._outcome.needed and not replaces_at_once(eviction.workload)

    def _is_created(self, eviction: Eviction) -> bool:
        if eviction not in self._created:
            if cause := self._create(eviction):
                self._not_created[eviction] = cause
                return False
            self._created.add(eviction)
        return True

    def _create(self, eviction: Eviction) -> Cause | None:
        if eviction.refusal:
            return Cause("ReplacementRefused", eviction.refusal)
        if eviction.predecessors and (unready := [pod for pod in eviction.predecessors if not self._is_ready(pod)]):
            return Cause("OrderedReady", pod_names(unready))
        if self._quotas and (exceeded := self._quotas.charge(eviction.new_pod)):
            quota, limits = exceeded
            code: Literal["QuotaFull", "ReplacementRefused"] = (
                "ReplacementRefused" if eviction in self._gone else "QuotaFull"
            )
            detail = f"it would exceed quota {quota.key} ({limits})"
            if rivals := name_some(str(key) for key in self._admitted if key.namespace == quota.namespace):
                detail += f" if the pods that {rivals} cannot create now take the freed share"
            return Cause(code, detail, quota.key)
        return None

    def _is_ready(self, pod: Pod) -> bool:
        """Whether the pod, or the one that has replaced it, is Ready."""
        eviction = self._by_uid.get(pod.uid)
        if eviction is None or eviction not in self._gone:
            return pod.healthy or (self._best_case and pod.terminating)  # at worst it never stops, as on a dead node
        return eviction in self._replaced and (eviction.healthy or self._best_case)

    def _finds_node(self, eviction: Eviction) -> bool:
        placement, replacement = self._placement, eviction.replacement
        if not replacement:
            return True
        scarce = self._scarce and [nodes for nodes in self._scarce if replacement.open & ~placement.cordoned & ~nodes]
        preferred: list[NodeSet] = [~nodes for nodes in scarce] if self._best_case else scarce
        if placement.place(replacement, preferred, pack=self._best_case):
            return True
        if eviction.tolerates_cordon and replacement.suitable & placement.cordoned:
            # It fits where it was, so it preempts nobody.
            if eviction.may_stay:
                self._outcome.returned.add(eviction)
            return eviction.may_stay
        if (victims := placement.preempt(replacement)) is None:
            return False
        for victim in victims:
            self._outcome.victims.setdefault(eviction, []).append(victim)
            if moved := self._by_uid.get(victim.uid):  # an earlier replacement, which looks for a node again
                self._count_replaced(moved, -1)
                self._pending.append(moved)
                if self._best_case and moved in self._gone:
                    self._outcome.displaced.add(moved)
            elif victim.healthy and not self._best_case:  # at worst its own replacement never runs
                self._count_ready(workload_of(victim), self._context.pdb_of(victim), -1)
        return True
