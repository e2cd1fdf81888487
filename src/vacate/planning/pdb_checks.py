"""Findings about PodDisruptionBudgets that would refuse an eviction."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from vacate.drain import pdbs
from vacate.drain.config import DrainConfig
from vacate.drain.waits import on_dead_node
from vacate.drain.workloads import WorkloadId
from vacate.durations import format_duration
from vacate.kube.objects import PodDisruptionBudget
from vacate.planning.evictions import Context, Eviction
from vacate.planning.pod_checks import PodFinding
from vacate.planning.quotas import QuotaUsage
from vacate.planning.report import Finding, Severity
from vacate.planning.simulation import Outcome
from vacate.planning.subjects import nodes_of, operator_of, pdb_subject, pod_names
from vacate.text import counted
from vacate.waits import Code, Wait


def overlap(eviction: Eviction, config: DrainConfig) -> PodFinding | None:
    if len(eviction.pdbs) < 2 or config.disable_eviction:
        return None
    wait = pdbs.overlapping(eviction.pdbs)
    note = past_pdb(config)
    if not note and pdbs.may_stop_overlapping(eviction.pdbs):
        note = "; an operator may be replacing them; if not, the drain may not end"
    return PodFinding(wait.code, "warning" if note else "blocker", wait.message + note, wait.fix)


def past_pdb(config: DrainConfig) -> str:
    """The end of a message about a refusal that --delete-after overrides."""
    if config.delete_after is None:
        return ""
    return f"; {config.spell('delete_after')} would delete past the PDB after {format_duration(config.delete_after)}"


def by_pdb(evictions: Iterable[Eviction]) -> dict[str, list[Eviction]]:
    groups = defaultdict(list)
    for eviction in evictions:
        groups[eviction.pdb].append(eviction)
    return groups


def pdb_findings(
    context: Context, evictions: Sequence[Eviction], worst_case: Outcome, best_case: Outcome
) -> Iterator[Finding]:
    """A PDB that only waits for a missing replacement or a preempted pod is left to the finding about that."""
    config, certain = context.config, by_pdb(best_case.blocked)
    starved = {eviction.pdb for eviction in worst_case.unreplaced if eviction.healthy}
    starved.update(context.pdb_of(pod) for victims in worst_case.victims.values() for pod in victims)
    for key, blocked in by_pdb(worst_case.blocked).items():
        pdb = context.pdbs[key]
        if key in starved and pdbs.disruptions_allowed(pdb):
            continue
        wait = _why(context, pdb, blocked, evictions)
        severity: Severity = "warning"
        if wait.code == Code.BudgetPending:
            note = "; until it is, the drain may not end"
        elif deleted := past_pdb(context.config):
            note = deleted
        elif wait.code == Code.BudgetNeverAllows and (
            operator := operator_of(pdb, (eviction.pod for eviction in blocked))
        ):
            note = f"; the operator of {operator} may relax it once the node is cordoned; if not, the drain may not end"
            wait = Wait(
                wait.code, wait.message, f"Check how that operator handles a drain, and use {config.spell('timeout')}"
            )
        elif key not in certain:
            note = "; the drain may not end, unless the unready pods that it evicts come back Ready"
        elif short := _may_grow(context, pdb, best_case, evictions):
            note = f"; the drain may not end, unless {short} gets the quota that other pods free"
        else:
            severity, note = "blocker", ""
        nodes = nodes_of(eviction.pod for eviction in blocked)
        yield Finding(wait.code, severity, pdb_subject(pdb), wait.message + note, wait.fix, nodes)


def _may_grow(
    context: Context, pdb: PodDisruptionBudget, best_case: Outcome, evictions: Sequence[Eviction]
) -> WorkloadId | None:
    """A workload under the PDB that a quota keeps short of pods, if the pods that leave free enough for one."""
    if not (short := [item for item in context.over_quota.get(pdb.namespace, ()) if pdb.selects(item.pod)]):
        return None
    usage = QuotaUsage(context.quotas)
    for eviction in set(evictions).difference(best_case.left):
        usage.release(eviction.pod)
    return next((item.workload for item in short if not usage.exceeded_by(item.pod)), None)


def _why(
    context: Context, pdb: PodDisruptionBudget, blocked: Sequence[Eviction], evictions: Sequence[Eviction]
) -> Wait:
    config = context.config
    if pdbs.disruptions_allowed(pdb):
        allowed = counted(pdbs.disruptions_allowed(pdb), "disruption")
        lost = pod_names(eviction.pod for eviction in evictions if eviction.pdb == pdb.key and not eviction.recreated)
        message = f"PDB {pdb.key} runs out: it allows {allowed}, and nothing recreates {lost}"
        return Wait(Code.BudgetExhausted, message, "Start those pods elsewhere first, or relax the PDB")
    unhealthy = [pod for pod in context.covered[pdb.key] if not (pod.healthy or pod.finished)]
    workload, refused = blocked[0].workload, None
    if workload and all(pod.terminating for pod in unhealthy):
        refused = pdbs.refused_pod_wait(pdb, workload, context.snapshot.workloads.get(workload))
    wait = refused or pdbs.explain(pdb, unhealthy, config.spell)
    if wait.code == Code.BudgetNeverAllows and config.surges_under([pdb]) and not pdbs.sync_failure(pdb):
        wait = Wait(
            wait.code, f"{wait.message}, and {config.spell('surge')} does not help", "Relax the PDB, or add a replica"
        )
    nodes = (context.nodes[eviction.pod.spec.node_name] for eviction in blocked)
    return on_dead_node(wait, next((node for node in nodes if node.unreachable), None), config.spell)
