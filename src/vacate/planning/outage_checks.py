"""Findings about workloads that would stop serving, and about the surges meant to prevent that."""

from collections.abc import Iterator, Sequence

from vacate.drain.workloads import WorkloadId, is_deployment
from vacate.planning.evictions import Context, Eviction
from vacate.planning.report import Finding, Severity
from vacate.planning.simulation import Outcome
from vacate.planning.subjects import subject_of, workload_subject
from vacate.text import counted, name_some


def outage_findings(
    context: Context, evictions: Sequence[Eviction], worst_case: Outcome, best_case: Outcome
) -> Iterator[Finding]:
    config = context.config
    for eviction in worst_case.last_ready:
        message = f"{config.spell('wait_for_replacements')} keeps its last ready pod until another is Ready"
        severity: Severity = "blocker" if eviction in best_case.last_ready else "warning"
        message += "" if severity == "blocker" else ", so the drain may not end"
        fix, nodes = "Get its other pods Ready", (eviction.pod.spec.node_name,)
        if missing := context.missing(eviction.workload):
            fix = f"Check why it has yet to create {counted(missing, 'pod')}"
        yield Finding("LastReplica", severity, subject_of(eviction.pod), message, fix, nodes)
    for workload, eviction in worst_case.outages.items():
        yield _last_replica(context, workload, eviction)
        # A surge that fell back for lack of room has had its replacement admitted.
        if eviction not in worst_case.fallen_back:
            yield from _own_webhook(context, eviction)
    for workload, eviction in {item.workload: item for item in evictions if item.workload and item.keeps_one}.items():
        if down := context.members_down(workload):
            message = f"it would lose its majority, as {name_some(down)} is not Ready, so the drain may not end"
            fix, nodes = "Get that member Ready, or set a PDB", (eviction.pod.spec.node_name,)
            yield Finding("MemberDown", "warning", workload_subject(workload), message, fix, nodes)
    for eviction, obstacle in worst_case.cannot_surge.items():
        message, fix = f"it cannot surge: {obstacle}", "Add a replica, or accept the interruption"
        yield Finding("CannotSurge", "warning", subject_of(eviction.pod), message, fix, (eviction.pod.spec.node_name,))


def _own_webhook(context: Context, eviction: Eviction) -> Iterator[Finding]:
    if wait := context.own_webhook_wait(pod := eviction.pod):
        yield Finding("WebhookOutage", "blocker", subject_of(pod), wait.message, wait.fix, (pod.spec.node_name,))


def _last_replica(context: Context, workload: WorkloadId, eviction: Eviction) -> Finding:
    ready, config = context.ready[workload], context.config
    fixes = []
    if ready > 1 and not eviction.pdbs and not config.wait_for_replacements:
        fixes.append(f"use {config.spell('wait_for_replacements')} to move one pod at a time")
    if is_deployment(workload) and not config.surges:
        fixes.append(f"use {config.spell('surge')} to start a replacement first")
    fixes.append("add a replica on another node" if ready == 1 else "set a PDB that keeps one pod")
    fix = ", or ".join(fixes)
    others = context.unready[workload] + context.missing(workload)
    if eviction.keeps_one and ready == 1 and others and not config.is_repair:
        message = "its only ready pod stays until another is Ready, unless none fits a node, so the drain may not end"
        fix, nodes = "Get its other pods Ready", (eviction.pod.spec.node_name,)
        return Finding("LastReplica", "warning", workload_subject(workload), message, fix, nodes)
    leaving = "its only ready pod leaves" if ready == 1 else f"all {ready} of its ready pods leave"
    return Finding(
        "LastReplica",
        "warning",
        workload_subject(workload),
        f"{leaving}, so it would have none for a while",
        fix[0].upper() + fix[1:],
        (eviction.pod.spec.node_name,),
    )
