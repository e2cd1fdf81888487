"""Makes a plan: `plan_nodes` reads the cluster, and `plan` decides."""

from collections.abc import Iterator, Sequence

import msgspec

from vacate.drain.config import DrainConfig
from vacate.drain.filters import REFUSALS, Facts, Verdict, classify
from vacate.drain.options import DrainOptions
from vacate.errors import ConfigError, NotFoundError
from vacate.kube.client import Client
from vacate.kube.objects import Pod
from vacate.nodes.cordon import find_nodes
from vacate.planning.dry_run import DryRuns, dry_run
from vacate.planning.evictions import Context
from vacate.planning.outage_checks import outage_findings
from vacate.planning.pdb_checks import overlap, pdb_findings
from vacate.planning.pod_checks import PodFinding, by_subject, eviction_findings, node_findings, pod_findings, refused
from vacate.planning.replacement_checks import ReplacementChecks
from vacate.planning.report import Action, Finding, NodePlan, Plan, PodPlan, assemble
from vacate.planning.simulation import simulate
from vacate.planning.snapshot import take_snapshot
from vacate.planning.tenant_checks import TenantChecks

_UNCHECKED = {
    "poddisruptionbudgets": "PDBs were not checked",
    "daemonsets": "every DaemonSet is taken to exist (a drain needs this permission)",
    "deployments": "every Deployment is taken to allow a surge, and to have all its pods",
    "statefulsets": "their order, their size and changes to their templates were not checked",
    "jobs": "every Job is taken to replace an evicted pod, and to have all its pods",
    "services": "a Service that rules out a surge would go unnoticed",
    "resourcequotas": "quotas were not checked",
    "limitranges": "a quota that requires requests or limits would go unnoticed",
    "serviceaccounts": "a missing one would go unnoticed",
    "priorityclasses": "a missing one would go unnoticed",
    "persistentvolumeclaims": "volumes were not checked",
    "persistentvolumes": "the node affinity of volumes was not checked",
    "csinodes": "attach limits were not checked",
    "deviceclasses": "an extended resource is taken to be only where a node lists it, though DRA may serve it",
    "namespaces": "affinity with a namespace selector was not checked",
    "mutatingwebhookconfigurations": "a webhook that would refuse its own pod's replacement would go unnoticed",
    "validatingwebhookconfigurations": "a webhook that would refuse its own pod's replacement would go unnoticed",
}
_NO_TEMPLATE = "a replacement is taken to be like the pod, and to come back to a node that it named"


async def plan_nodes(
    client: Client,
    names: Sequence[str],
    selector: str,
    options: DrainOptions,
    *,
    all_nodes: bool = False,
    each_alone: bool = False,
) -> Plan:
    """Plan the nodes as cordoned together, as a drain has them, or with `each_alone` one by one.

    It only reads, unless the options ask for a server dry run.
    """
    config = DrainConfig.of(options)
    if all_nodes and (names or selector):
        raise ConfigError("--all covers every node: give no node names or selector with it")
    targets = None if all_nodes else [node.name for node in await find_nodes(client, names, selector)]
    if targets == [] or not (context := await read_cluster(client, targets, config)).nodes:
        message = f"no node matches {selector}" if selector else "the cluster has no nodes"
        fix = "Check the selector and the context"
        return assemble((), [Finding("NoNodes", "warning", "nodes", message, fix)])
    return plan(context, targets or list(context.nodes), each_alone=each_alone or all_nodes)


async def read_cluster(
    client: Client, names: Sequence[str] | None, config: DrainConfig, *, try_dry_run: bool = False
) -> Context:
    """What is needed to plan these nodes, or with None all. `try_dry_run` makes the dry runs that RBAC allows."""
    snapshot = await take_snapshot(client, None if names is None else set(names), config)
    present = {node.name for node in snapshot.nodes}
    if gone := set(names or ()) - present:
        raise NotFoundError(f"node {min(gone)} was deleted during the plan. Run it again", code=404, kind="nodes")
    asked = config.dry_run == "server"
    dry_runs = await dry_run(client, snapshot, names or present, config) if asked or try_dry_run else DryRuns()
    if not asked:
        dry_runs.forbidden.clear()
    return Context(snapshot, config, dry_runs)


def plan(context: Context, names: Sequence[str], *, each_alone: bool = False) -> Plan:
    nodes: list[NodePlan] = []
    findings, tenants = list(unchecked(context)), TenantChecks(context)
    for group in [[name] for name in names] if each_alone else [names]:
        drain = Drain(context, group, tenants)
        findings += drain.findings()
        nodes += drain.node_plans()
    return assemble(nodes, findings)


def unchecked(context: Context) -> Iterator[Finding]:
    for plural in context.snapshot.unreadable:
        message = f"you may not read {plural}, so {_UNCHECKED.get(plural, _NO_TEMPLATE)}"
        fix = "Ask for the RBAC permissions get and list on each kind named"
        yield Finding("NotChecked", "warning", plural, message, fix)
    for permission in context.dry_runs.forbidden:
        message = f"you lack {permission}, so some dry runs were not made"
        yield Finding("NotChecked", "warning", permission.split()[-1], message, "Ask for that RBAC permission")


class Drain:
    """One drain of some nodes."""

    def __init__(self, context: Context, names: Sequence[str], tenants: TenantChecks | None = None) -> None:
        self._context, self._names, self._config = context, names, context.config
        self._tenants = tenants or TenantChecks(context)
        self._awaited = {uid for name in names for uid in self._tenants.awaited(name)}
        self._facts = Facts(context.snapshot.now, context.daemon_sets)
        self._pod_findings: list[tuple[Pod, PodFinding]] = []
        self._verdicts: dict[str, Verdict] = {}  # by UID, with the flags as given
        self._leaving = {name: list(self._classify(context.pods_on.get(name, []))) for name in names}
        self._evictions = [
            context.eviction(pod)
            for classified in self._leaving.values()
            for pod, verdict in classified
            if verdict.action != "wait" and not (pod.finished or pod.terminating)
        ]
        self.risks = self._tenants.risks([eviction.pod for eviction in self._evictions])
        self._worst_case, self._best_case = simulate(context, names, self._evictions)

    def _classify(self, pods: Sequence[Pod]) -> Iterator[tuple[Pod, Verdict]]:
        """A refused pod is checked further as if its option had been set, so that one plan shows all that is wrong."""
        for pod in pods:
            if pod.metadata.uid in self._awaited:
                self._verdicts[pod.uid] = Verdict("wait", "Postponed", "it postpones the node until it ends")
                continue
            config = self._config
            verdict = self._verdicts[pod.metadata.uid] = classify(pod, self._facts, config)
            while verdict.action == "block":
                self._pod_findings.append((pod, refused(verdict, config)))
                config = msgspec.structs.replace(config, **{REFUSALS[verdict.code][1]: True})
                verdict = classify(pod, self._facts, config)
            if verdict.action != "skip":
                self._pod_findings += ((pod, found) for found in pod_findings(pod, verdict, config))
                yield pod, verdict

    def findings(self) -> Iterator[Finding]:
        context, evictions, worst_case, best_case = self._context, self._evictions, self._worst_case, self._best_case
        yield from by_subject(self._pod_findings)
        yield from by_subject((item.pod, found) for item in evictions for found in eviction_findings(context, item))
        yield from by_subject(found for name in self._names for found in self._tenants.postponements(name))
        yield from by_subject(
            (item.pod, found)
            for item in evictions
            for found in self._tenants.findings(item.pod, self.risks.get(item.pod.uid))
        )
        yield from by_subject(
            (eviction.pod, found) for eviction in evictions if (found := overlap(eviction, self._config))
        )
        for name, classified in self._leaving.items():
            yield from node_findings(context.nodes[name], classified, self._config, context.snapshot.now)
        yield from pdb_findings(context, evictions, worst_case, best_case)
        yield from ReplacementChecks(context, self._names, evictions, worst_case, best_case).findings()
        yield from outage_findings(context, evictions, worst_case, best_case)

    def stuck(self) -> list[Pod]:
        """The pods that, at worst, keep their nodes from being drained while all of these are cordoned."""
        outcome = self._worst_case
        stuck = outcome.stuck
        if len(stuck) >= len(self._names):  # then each node may keep one: any pod of a PDB can be the one refused
            used_up = {item.pdb for item in outcome.blocked}
            stuck.update(item for item in self._evictions if item.pdb in used_up)
        return [item.pod for item in stuck]

    def node_plans(self) -> Iterator[NodePlan]:
        config = self._config
        special: dict[str, tuple[Action, str]] = {}
        if self._config.delete_after is not None:
            for eviction in (
                *self._best_case.blocked,
                *(eviction for eviction in self._evictions if overlap(eviction, self._config)),
            ):
                special[eviction.pod.uid] = (
                    "delete",
                    f"its eviction would be refused ({config.spell('delete_after')})",
                )
        for eviction in self._best_case.surged:
            special[eviction.pod.uid] = ("surge", "its replacement starts first")
        counted = set[str]()
        for name in self._names:
            pods = tuple(self._pod_plan(pod, special) for pod in self._context.pods_on.get(name, ()))
            risks = [self.risks[pod.uid] for pod, _ in self._leaving[name] if pod.uid in self.risks]
            yield NodePlan(name, pods, self._tenants.lost_work(risks, counted))

    def _pod_plan(self, pod: Pod, special: dict[str, tuple[Action, str]]) -> PodPlan:
        meta, verdict = pod.metadata, self._verdicts[pod.metadata.uid]
        if meta.uid in special and verdict.action != "block":
            return PodPlan(meta.namespace, meta.name, *special[meta.uid])
        return PodPlan(
            meta.namespace, meta.name, "skip" if verdict.action == "wait" else verdict.action, verdict.reason
        )
