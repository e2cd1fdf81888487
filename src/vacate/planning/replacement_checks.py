"""Findings about replacements: never created, unschedulable, preempting, back on the node, or beyond the model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from vacate.drain import pdbs
from vacate.drain.workloads import WorkloadId
from vacate.kube.objects import DEFAULT_SCHEDULER, Pod
from vacate.planning.controllers import replaces_at_once
from vacate.planning.evictions import Context, Eviction
from vacate.planning.node_sets import node_set
from vacate.planning.pdb_checks import by_pdb, past_pdb
from vacate.planning.pod_filters import Inclusion
from vacate.planning.quotas import QuotaUsage
from vacate.planning.report import Finding, Severity
from vacate.planning.simulation import Cause, Outcome
from vacate.planning.subjects import is_custom, nodes_of, operator_of, pod_names, subject_of
from vacate.text import name_some

_FIXES = {
    "NoRoom": "Add capacity, or relax the rules that exclude the nodes. An autoscaler may add a node by itself",
    "OrderedReady": "Get the earlier pods Ready first",
    "QuotaFull": "Raise the quota by one such pod",
    "ReplacementRefused": "Change the workload or what refuses it, before its running pods are evicted",
}


def _by_workload(evictions: Iterable[Eviction]) -> dict[WorkloadId | None, list[Eviction]]:
    groups = defaultdict(list)
    for eviction in evictions:
        groups[eviction.workload].append(eviction)
    return groups


def _finding(code: str, severity: Severity, group: Sequence[Eviction], message: str, fix: str) -> Finding:
    return Finding(code, severity, subject_of(group[0].pod), message, fix, nodes_of(item.pod for item in group))


class ReplacementChecks:
    def __init__(
        self,
        context: Context,
        nodes: Sequence[str],
        evictions: Sequence[Eviction],
        worst_case: Outcome,
        best_case: Outcome,
    ) -> None:
        self._context, self._config, self._evictions = context, context.config, evictions
        self._worst_case, self._best_case = worst_case, best_case
        self._leaving = {item.pod.metadata.uid for item in evictions}
        self._blocked = by_pdb(worst_case.blocked + best_case.blocked)
        self._cordoned = node_set(context.scheduler.node_filters.number[name] for name in nodes)
        self._leave_it = f"Change that, or leave it there with {self._config.spell('skip')}"

    def findings(self) -> Iterator[Finding]:
        worst_case, best_case = self._worst_case, self._best_case
        at_worst, at_best = _by_workload(worst_case.unreplaced), _by_workload(best_case.unreplaced)
        stalls_at_worst, stalls_at_best = self._stalls(worst_case), self._stalls(best_case)
        unreplaced = at_worst | at_best
        for workload, group in unreplaced.items():
            # Where several workloads compete, scheduling order may decide which one stalls, but not whether one does.
            blocks = bool(stalls_at_worst) and workload in stalls_at_best
            stall = stalls_at_best.get(workload) or stalls_at_worst.get(workload, "")
            certain = blocks or (workload in at_worst and workload in at_best)
            cause = best_case.causes.get(workload) or worst_case.causes[workload]
            yield self._unreplaced(group, cause, stall, certain=certain, blocks=blocks)
        if self._context.snapshot.quotas:
            yield from self._delayed_by_quotas(item for item in self._evictions if item.workload not in unreplaced)
        returning = (item for item in self._evictions if item.pinned or item.tolerates_cordon)
        for workload, group in _by_workload(returning).items():
            if not any(map(self._returns, unreplaced.get(workload, ()))):
                yield self._may_return(group)
        victims = best_case.victims | worst_case.victims
        for group in _by_workload(victims).values():
            yield self._preempts(group, [pod for eviction in group for pod in victims[eviction]])
        for group in _by_workload(filter(self._unmodelled, self._evictions)).values():
            message = f"its replacement {self._unmodelled(group[0])}, so the plan cannot tell whether it would run"
            if not worst_case.needed.isdisjoint(group):
                message += "; the drain may not end if it does not"
            yield _finding("NotModelled", "warning", group, message, "Check that it can start on another node")

    def _delayed_by_quotas(self, evictions: Iterable[Eviction]) -> Iterator[Finding]:
        """A pod counts against a quota until it has stopped, and a controller doubles its wait after each refusal."""
        usage, delayed = QuotaUsage(self._context.quotas), defaultdict[tuple[str, str], list[Pod]](list)
        others = {*self._worst_case.left, *self._worst_case.surged}
        for eviction in evictions:
            early = eviction.recreated and replaces_at_once(eviction.workload) and eviction not in others
            if early and (exceeded := usage.exceeded_by(eviction.new_pod)):
                quota, limits = exceeded
                delayed[quota.key, limits].append(eviction.pod)
        for (key, limits), pods in delayed.items():
            message = (
                f"it is full ({limits}), so the replacement of {pod_names(pods)} would be refused until the old pod "
                "has stopped; its controller backs off, and may take minutes to try again"
            )
            yield Finding("QuotaFull", "warning", f"resourcequota/{key}", message, _FIXES["QuotaFull"], nodes_of(pods))

    def _returns(self, eviction: Eviction) -> bool:
        """Whether it would go back to a cordoned node for want of another, and be evicted again."""
        if eviction.may_stay or eviction.refusal or not (eviction.tolerates_cordon and eviction.replacement):
            return False
        return bool(eviction.replacement.suitable & self._cordoned)

    def _stalls(self, outcome: Outcome) -> dict[WorkloadId | None, str]:
        """The workloads whose missing replacement keeps the drain from ending, and how."""
        config, stalls = self._config, {}
        waiting = {item.pdb for item in outcome.blocked if pdbs.disruptions_allowed(self._context.pdbs[item.pdb])}
        for eviction in outcome.unreplaced:
            missing = eviction not in outcome.displaced
            if self._returns(eviction) and outcome.causes[eviction.workload].code == "NoRoom":
                stalls[eviction.workload] = "it would come back each time"
            elif missing and eviction in outcome.surged:
                stalls[eviction.workload] = f"{config.spell('surge')} would wait for it"
            elif missing and eviction.awaited:
                stalls[eviction.workload] = f"{config.spell('wait_for_replacements')} would wait for it"
            elif eviction.healthy and eviction.pdb in waiting and config.delete_after is None:
                stalls[eviction.workload] = f"PDB {eviction.pdb} would wait for it"
        return stalls

    def _unreplaced(self, group: list[Eviction], cause: Cause, stall: str, *, certain: bool, blocks: bool) -> Finding:
        first, whose = group[0], f"the replacement of {pod_names(item.pod for item in group)}"
        code: str = cause.code
        fix, would = _FIXES[code], "would" if certain else "may"
        if code == "OrderedReady":
            message = f"it is OrderedReady, so {whose} {would} wait for {cause.detail} to be Ready"
        elif code != "NoRoom":
            message = f"{whose} {would} be refused: {cause.detail}"
        else:
            returns = any(map(self._returns, group))
            place = "no other node" if returns else "no node"
            fits = f"{place} can take" if certain else f"depending on which pods are scheduled first, {place} may take"
            message = f"{fits} {whose} ({cause.detail})"
            if returns:
                code, message = "ToleratesCordon", f"it tolerates the cordon, and {message}"
                fix = f"{self._leave_it}. {fix}"
            elif self._context.scheduler.volumes.on_local_disk(first.new_pod):
                message += "; its data lives on its node, so it can only return with that node"
                fix = "Drain one of its nodes at a time, and uncordon each before the next; or move the data"
            elif stuck := name_some({pod.key for pod in self._stuck_in_the_way(group)}):
                message += f"; the scheduler still counts {stuck}, stuck Terminating"
        doubt = self._doubt(first, cause, stall)
        if stall:
            message += f"; {stall}" if blocks and not doubt else f"; the drain may not end: {stall}"
        elif first.pdb in self._blocked:
            message += past_pdb(self._config)
        if doubt:
            message += f"; {doubt}"
        # The pods that wait behind these would meet the same fate.
        behind = [item for item in self._blocked.get(first.pdb, ()) if item.workload == first.workload]
        subject = f"resourcequota/{cause.quota_key}" if code == "QuotaFull" else subject_of(first.pod)
        nodes = nodes_of(item.pod for item in group + behind)
        return Finding(code, "blocker" if blocks and not doubt else "warning", subject, message, fix, nodes)

    def _doubt(self, eviction: Eviction, cause: Cause, stall: str) -> str:
        """Something outside the model that may let the drain end after all."""
        scheduler = eviction.new_pod.spec.scheduler_name
        if cause.code == "NoRoom" and scheduler != DEFAULT_SCHEDULER:
            return f"the scheduler {scheduler} may decide otherwise"
        if cause.code == "NoRoom" and self._follows_moving_pods(eviction):
            return "that depends on where the pods of its affinity go"
        if stall.startswith("PDB ") and (blocked := self._blocked.get(eviction.pdb)):
            operator = operator_of(self._context.pdbs[eviction.pdb], (item.pod for item in blocked))
            return operator and f"the operator of {operator} may relax that PDB"
        return ""

    def _follows_moving_pods(self, eviction: Eviction) -> bool:
        if not (eviction.replacement and eviction.new_pod.spec.affinity.pod_affinity.required):
            return False
        constraints = eviction.replacement.constraints
        return any(isinstance(item, Inclusion) and not item.peers.isdisjoint(self._leaving) for item in constraints)

    def _unmodelled(self, eviction: Eviction) -> str:
        if eviction.unmodelled:
            return eviction.unmodelled
        if self._follows_moving_pods(eviction):
            return "has a required affinity to pods that move too"
        if eviction in self._worst_case.needed and eviction.pdb not in self._blocked:
            owner = eviction.pod.controller
            if owner and is_custom(owner) and not eviction.tolerates_cordon:
                return f"is up to the operator of {owner.kind} {owner.name}"
        return ""

    def _may_return(self, group: Sequence[Eviction]) -> Finding:
        first, owner = group[0], group[0].pod.controller
        severity: Severity = "warning"
        certain = not self._worst_case.returned.isdisjoint(group)
        if not first.pinned:
            message = (
                f"it tolerates the cordon, so a replacement {'would' if certain else 'may'} land on the node again"
            )
        elif owner and is_custom(owner):
            message = "its operator chose the node itself, so it may put a replacement there in spite of the cordon"
        else:
            message = "its template sets nodeName, so it would come back each time"
            severity = "warning" if first.may_stay else "blocker"
        if first.may_stay:
            message += f"; with {self._config.spell('ignore_daemonsets')} the drain then leaves it there"
        elif severity == "warning":
            message += "; the drain may not end: it fails if that repeats"
        return _finding("ToleratesCordon", severity, group, message, self._leave_it)

    def _preempts(self, group: Sequence[Eviction], victims: Sequence[Pod]) -> Finding:
        def name(pod: Pod) -> str:
            return f"the replacement of {pod.key}" if pod.uid in self._leaving else f"{pod.key} on {pod.spec.node_name}"

        names = name_some(set(map(name, victims)), 3)
        if self._leaving.issuperset(pod.uid for pod in victims):
            preempts = "if others are scheduled first, its replacement may preempt"
        else:
            preempts = "no node has capacity for its replacement, which would preempt"
        message = f"{preempts} pods of lower priority, such as {names}"
        if waiting := sorted(key for key in map(self._context.pdb_of, victims) if key in self._blocked):
            message += f"; the drain may not end: PDB {waiting[0]} would wait for them"
        elif stuck := self._stuck_victims(group):
            message += f"; the drain may not end: the scheduler may choose {stuck}, stuck Terminating"
        elif self._scheduler_may_forget(group, victims):
            message += "; the drain may not end: the scheduler can fail to retry a pod that preempts over anti-affinity"
        return _finding("Preemption", "warning", group, message, "Add capacity, or accept that those pods stop")

    def _stuck_in_the_way(self, group: Iterable[Eviction]) -> Iterator[Pod]:
        for replacement in filter(None, (item.replacement for item in group)):
            yield from self._context.scheduler.stuck_in_the_way(replacement)

    def _stuck_victims(self, group: Sequence[Eviction]) -> str:
        stuck = self._stuck_in_the_way(item for item in group if item in self._worst_case.needed)
        return name_some({pod.key for pod in stuck if pod.spec.priority < group[0].pod.spec.priority})

    def _scheduler_may_forget(self, group: Sequence[Eviction], victims: Sequence[Pod]) -> bool:
        """In Kubernetes 1.34, the deletion of a victim whose anti-affinity repels the pod does not requeue that pod.

        If asynchronous preemption has gated it meanwhile, nothing else does either. See kubernetes/kubernetes#139162.
        """
        repels, needed = self._context.scheduler.pod_filters.repels, self._worst_case.needed
        return any(repels(victim, item.pod) for item in group if item in needed for victim in victims)
