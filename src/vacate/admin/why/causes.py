"""What keeps each pod on its node, and what a drain may wait for once they have gone. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from msgspec.structs import replace

from vacate.admin.why.evidence import SPARING, Evidence, blocking_pdb
from vacate.admin.why.explanation import Cause, Severity, root
from vacate.admin.why.roots import Roots, owner_of
from vacate.admin.why.targets import ANY_DRAIN, Target
from vacate.api.keys import MAINTENANCE_HOLDER, ROLL_HOLDER, SURGED
from vacate.drain import pdbs
from vacate.drain.filters import Facts, bypasses_cordon, classify
from vacate.drain.workloads import WorkloadId, is_replaced, workload_of
from vacate.durations import timestamp
from vacate.kube.objects import Pod, PodDisruptionBudget
from vacate.planning.controllers import pods_wanted
from vacate.planning.pdb_checks import overlap
from vacate.planning.pod_checks import PodFinding, eviction_findings, refused
from vacate.planning.subjects import operator_of, pdb_subject, subject_of, workload_subject
from vacate.tenants.marks import marks_of
from vacate.text import name_some
from vacate.waits import Code

_NO_FLAGS = replace(ANY_DRAIN, force=False, delete_emptydir_data=False)


class NodeCauses:
    def __init__(self, evidence: Evidence, target: Target) -> None:
        self._evidence, self._context, self._roots = evidence, evidence.context, Roots(evidence)
        self._target, self._node, self._config = target, target.node, target.config or ANY_DRAIN
        self._facts = Facts(evidence.context.snapshot.now)

    def all(self) -> Iterator[Cause]:
        left, unexplained = self._evidence.left[self._node.name], []
        for pod in left:
            causes = list(self._holding(pod))
            yield from _keeping(pod, causes)
            if not causes:
                unexplained.append(pod)
        # One refused pod keeps a drain from evicting any.
        refusals = [cause for pod in left if unexplained for cause in _keeping(pod, self._refusal(pod))]
        yield from refusals
        for pod in unexplained:
            yield from _keeping(pod, list(self._possible(pod)) or ([] if refusals else [self._not_evicted()]))
        if self._target.config and not left:
            yield from self._after_the_pods()
        for moved in self._target.moved:
            workload = WorkloadId(*moved.workload)
            if self._context.ready.get(workload, 0) < moved.ready:
                yield from self._behind(workload, f"the node keeps its slot until {workload} has recovered")

    def _holding(self, pod: Pod) -> Iterator[Cause]:
        """The causes that are certain."""
        if pod.terminating:
            yield self._roots.still_there(pod)
            return
        if (verdict := classify(pod, self._facts, self._config)).action == "wait":
            fix = "Wait, or stop awaiting it"
            yield root(Code.Finishing, "wait", subject_of(pod), f"it is {verdict.reason}", self._roots.owner(pod), fix)
            return
        eviction = self._context.eviction(pod)
        for finding in eviction_findings(self._context, eviction):
            if finding.code == "EvictionDenied":
                yield self._denied(pod, finding)
        if self._target.is_karpenters:
            yield from self._marks(pod, of_karpenter=True)
        if found := overlap(eviction, self._config):
            owner = ", ".join(sorted(map(self._owner_of_pdb, eviction.pdbs)))
            newest = max(filter(None, (pdb.metadata.creation_timestamp for pdb in eviction.pdbs)), default=None)
            is_passing = found.severity == "warning" and newest and self._facts.now < newest + timedelta(minutes=1)
            yield root(
                found.code, "wait" if is_passing else "blocker", subject_of(pod), found.message, owner, found.fix
            )
        surge = (
            list(self._behind(workload_of(pod), "it is surged, and goes once it is replaced"))
            if SURGED in pod.labels
            else []
        )
        yield from surge
        if not (surge or self._config.disable_eviction) and (pdb := blocking_pdb(pod, eviction.pdbs)):
            yield from self._of_pdb(pod, pdb)
        if self._node.unreachable:
            yield self._roots.still_there(pod)
        since, created = self._target.since, pod.metadata.creation_timestamp
        if (eviction.pinned or eviction.tolerates_cordon) and since and created and created >= since:
            yield self._comeback(pod, "blocker", "came back after the drain began")

    def _of_pdb(self, pod: Pod, pdb: PodDisruptionBudget) -> Iterator[Cause]:
        covered, subject, spell = self._context.covered[pdb.key], pdb_subject(pdb), self._config.spell
        workloads = {workload for item in covered if (workload := workload_of(item))}
        if not (pdbs.is_stale(pdb) or pdbs.sync_failure(pdb) or self._demands_every_pod(pdb, workloads)):
            causes = self._roots.of_pods(covered, workloads)
            for cause in causes:
                if not pod.ready:
                    fix = (
                        f"{cause.fix}. With unhealthyPodEvictionPolicy: AlwaysAllow, the PDB would let unready pods go"
                    )
                    cause = replace(cause, fix=fix)
                yield cause.behind(subject, pdbs.exhausted(pdb))
            if causes:
                return
        wait = pdbs.explain(pdb, [item for item in covered if pdbs.still_counts_as_evicted(pdb, item)], spell)
        severity: Severity = "blocker" if wait.code == Code.BudgetNeverAllows else "wait"
        yield root(wait.code, severity, subject, wait.message, self._owner_of_pdb(pdb, pod), wait.fix)

    def _demands_every_pod(self, pdb: PodDisruptionBudget, workloads: Iterable[WorkloadId]) -> bool:
        """With a number as `minAvailable`, a PDB expects only the pods that exist. So count the missing ones too."""
        known = self._context.snapshot.workloads
        size = sum(pods_wanted(known[workload]) for workload in workloads if workload in known)
        return pdbs.never_allows(pdb) and not 0 < pdb.status.desired_healthy < size

    def _owner_of_pdb(self, pdb: PodDisruptionBudget, *pods: Pod) -> str:
        operator = operator_of(pdb, pods)
        return f"the operator of {operator}" if operator else owner_of(pdb_subject(pdb), *pods, pdb)

    def _denied(self, pod: Pod, finding: PodFinding) -> Cause:
        guards = self._evidence.guards.get(pod.namespace, ())
        words = set(finding.message.replace('"', " ").replace("'", " ").split())
        named = [guard.subject for guard in guards if guard.name.partition(" ")[2] in words]
        owner = named[0] if named else "whoever runs that webhook or policy"
        return root(
            finding.code, "blocker", named[0] if named else subject_of(pod), finding.message, owner, finding.fix
        )

    def _marks(self, pod: Pod, *, of_karpenter: bool) -> Iterator[Cause]:
        """Karpenter is known to honour its own. Whether another drain honours any is not known."""
        for mark in marks_of(pod):
            is_in_force = not mark.problem and (mark.until is None or self._facts.now < mark.until)
            if is_in_force and (not of_karpenter or mark.text.startswith("karpenter.sh/")):
                severity: Severity = "possible" if not of_karpenter else "wait" if mark.until else "blocker"
                message = f"it has {mark.text}, which {'Karpenter honours' if of_karpenter else 'some drains honour'}"
                message += f" until {timestamp(mark.until)}" if mark.until else ""
                fix = "Let it finish, or have its owner remove the mark. `vacate drain` evicts it all the same"
                yield root("DoNotDisrupt", severity, subject_of(pod), message, self._roots.owner(pod), fix)

    def _comeback(self, pod: Pod, severity: Severity, what: str) -> Cause:
        fix = f"Change that in its template, or let it stay: {self._config.spell('skip')} leaves it"
        cause = root("ToleratesCordon", severity, subject_of(pod), bypasses_cordon(pod), self._roots.owner(pod), fix)
        return cause.behind(subject_of(pod), f"it {what}")

    def _refusal(self, pod: Pod) -> Iterator[Cause]:
        """Only a Maintenance's options are known."""
        is_known = self._config is not ANY_DRAIN
        config = self._config if is_known else _NO_FLAGS
        never_refuses = self._target.is_karpenters or all(drainer.name == "cordon" for drainer in self._target.drainers)
        if not (never_refuses or pod.terminating) and (verdict := classify(pod, self._facts, config)).action == "block":
            code, _, message, fix = refused(verdict, config)
            yield root(
                code, "blocker" if is_known else "possible", subject_of(pod), message, self._roots.owner(pod), fix
            )

    def _possible(self, pod: Pod) -> Iterator[Cause]:
        """For a pod that Kubernetes would let go."""
        eviction, workload = self._context.eviction(pod), workload_of(pod)
        if self._target.is_drained_by(*SPARING) and pod.ready and is_replaced(pod):
            is_fleet_work = self._target.is_drained_by(ROLL_HOLDER, MAINTENANCE_HOLDER)
            for cause in self._behind(workload, f"Vacate may keep it until {workload} has another Ready pod"):
                yield cause if is_fleet_work else replace(cause, severity="possible")
        if self._context.dry_runs.forbidden:
            for guard in self._evidence.guards.get(pod.namespace, ()):
                message = f"{guard.name} is asked about its eviction, and may deny it"
                fix = "Read the drain's own output, or run this again as a user who may evict"
                yield root("EvictionDenied", "possible", guard.subject, message, guard.subject, fix)
        if not self._target.is_karpenters:
            yield from self._marks(pod, of_karpenter=False)
        if eviction.pinned or eviction.tolerates_cordon:
            yield self._comeback(pod, "possible", "may come back each time it is evicted")

    def _not_evicted(self) -> Cause:
        message = (
            "Kubernetes would let it go, so no drain is running, or it has skipped the pod or has yet to come to it"
        )
        fix = f"To evict it: vacate drain {self._node.name} --ignore-daemonsets"
        return root("NotEvicted", "possible", f"node/{self._node.name}", message, "whoever drains the node", fix)

    def _after_the_pods(self) -> Iterator[Cause]:
        name, claims = self._node.name, self._context.snapshot.claims
        staying = (pod for pod in self._context.pods_on.get(name, ()) if not pod.finished)
        keys = [f"{pod.namespace}/{claim}" for pod in staying for claim in pod.claims]
        in_use = {"", *(claims[key].spec.volume_name for key in keys if key in claims)}
        is_sure = not keys or "persistentvolumeclaims" not in self._context.snapshot.unreadable
        attached = [
            self._roots.still_attached(item)
            for item in self._evidence.attachments
            if item.spec.node_name == name and item.spec.source.persistent_volume_name not in in_use
        ]
        yield from (cause if is_sure else replace(cause, severity="possible") for cause in attached)
        if self._node.terminating and (finalizers := name_some(self._node.metadata.finalizers)) and not attached:
            message, owner = f"the Node is held by finalizer {finalizers}", f"the controller behind {finalizers}"
            fix = "If this lasts, read that controller's log: it may be waiting for the machine to stop"
            yield root(Code.Finalizer, "wait", f"node/{name}", message, owner, fix)
        for workload in sorted(self._evidence.stranded.get(name, ())):
            message = f"{workload} has lacked a pod since the cordon, and --wait-for-replacements may wait for it"
            yield from (replace(cause, severity="possible") for cause in self._behind(workload, message))

    def _behind(self, workload: WorkloadId | None, message: str) -> Iterator[Cause]:
        if workload:
            yield from (
                cause.behind(workload_subject(workload), message) for cause in self._roots.of_workload(workload)
            )


def _keeping(pod: Pod, causes: Iterable[Cause]) -> Sequence[Cause]:
    return [replace(cause, pods=(pod.key,)) for cause in causes]
