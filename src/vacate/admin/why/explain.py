"""Finds the nodes that are being drained, and explains each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from vacate.admin.install import missing_definitions
from vacate.admin.why.causes import NodeCauses
from vacate.admin.why.evidence import Evidence, read_evidence, select_pods
from vacate.admin.why.explanation import Cause, Explanation, NodeExplanation, State, merged
from vacate.admin.why.objects import PODS, DetailedPod
from vacate.admin.why.targets import Target, target_of
from vacate.admin.why.work import maintenance_causes, roll_causes
from vacate.api.leader import has_leader
from vacate.api.maintenance import MAINTENANCES, Maintenance
from vacate.clock import utcnow
from vacate.errors import MissingPermissionError
from vacate.kube.client import Client
from vacate.kube.kinds import LEASES, NODES
from vacate.nodes.cordon import find_nodes
from vacate.planning.reader import Reader
from vacate.roll.run_lock import run_status
from vacate.tasks import gather, task_group
from vacate.waits import Code

_FEW_NODES = 100  # for more, one list of every pod is quicker
_HIDDEN = {
    "poddisruptionbudgets": "a PDB that refuses an eviction",
    "events": "why a pod is not created, or does not start",
    "nodes": "whether another pod's node is dead, or a roll is running",
    "persistentvolumeclaims": "a claim that keeps a pod from starting",
    "volumeattachments": "a volume that stays attached",
    "namespaces": "which namespaces a webhook covers",
    "mutatingwebhookconfigurations": "which webhook is asked about evictions",
    "validatingwebhookconfigurations": "which webhook is asked about evictions",
    "validatingadmissionpolicies": "which policy is asked about evictions",
    "maintenances": "what a Maintenance waits for",
    "leases": "whether a controller is leading",
}


async def explain(client: Client, names: Sequence[str] = (), selector: str = "") -> Explanation:
    """With no names and no selector, every node that is being drained. Only nodes and pods must be readable."""
    reader, is_chosen = Reader(client), bool(names or selector)
    async with task_group() as group:
        finding = group.create_task(find_nodes(client, names, selector) if is_chosen else client.list(NODES))
        listing = group.create_task(_maintenances(client, reader))
    nodes, maintenances = finding.result(), listing.result()
    targets = [target_of(node, maintenances.get(node.name, ())) for node in nodes]
    pods_on = await _pods_by_node(client, [node.name for node in nodes])
    now = utcnow()
    left = {target.node.name: target.pods_left(pods_on[target.node.name], now) for target in targets}
    if not is_chosen:
        targets = [item for item in targets if item.is_taken or left[item.node.name]]
    pods = [pod for target in targets for pod in pods_on[target.node.name]]
    evidence = await read_evidence(client, reader, targets, pods, left, now)
    is_led = not any(target.maintenances for target in targets) or await _is_led(client, reader)
    runs = {}
    if any(target.roll for target in targets):  # its lock, and its pause, may be on any of its nodes
        others = await reader.matching(NODES) if is_chosen else []
        runs = run_status({node.name: node for node in (*others, *nodes)}.values())
    explained = []
    for target in targets:
        work = [cause for item in target.maintenances for cause in maintenance_causes(item, has_leader=is_led)]
        if target.roll:
            work += roll_causes(target.node.name, target.roll, runs[target.roll.roll])
        explained.append(explain_node(evidence, target, work))
    return Explanation(tuple(explained), tuple(_not_seen(evidence, reader)))


def explain_node(evidence: Evidence, target: Target, work: Sequence[Cause] = ()) -> NodeExplanation:
    """`work` is why its Maintenances and its roll wait. Pure."""
    name = target.node.name
    found = [cause for cause in NodeCauses(evidence, target).all() if not (work and cause.code == "NotEvicted")]
    if any(cause.severity != "possible" for cause in found):  # then the drain's own words add nothing
        work = [cause for cause in work if cause.code != Code.Draining]
    causes, left = merged([*found, *work]), evidence.left[name]
    severities = {cause.severity for cause in causes}
    state: State = "idle" if left else "drained" if target.drainers else "untouched"
    state = "stuck" if "blocker" in severities else "waiting" if "wait" in severities else state
    return NodeExplanation(name, state, target.drainers, tuple(sorted(pod.key for pod in left)), causes)


async def _pods_by_node(client: Client, names: Sequence[str]) -> defaultdict[str, list[DetailedPod]]:
    each = (select_pods(client, fields=f"spec.nodeName={name}") for name in names)
    pods_on: defaultdict[str, list[DetailedPod]] = defaultdict(list)
    for pods in await gather(each) if len(names) <= _FEW_NODES else [await client.list(PODS)]:
        for pod in pods:
            pods_on[pod.spec.node_name].append(pod)
    return pods_on


async def _maintenances(client: Client, reader: Reader) -> dict[str, list[Maintenance]]:
    """The unfinished ones, by node. One that holds a roll's slot is told of by that roll."""
    by_node: defaultdict[str, list[Maintenance]] = defaultdict(list)
    if MAINTENANCES.plural not in await missing_definitions(client):
        for item in await reader.matching(MAINTENANCES):
            if item.status.phase != "Succeeded" and not item.roll:
                by_node[item.spec.node_name].append(item)
    return by_node


async def _is_led(client: Client, reader: Reader) -> bool:
    with suppress(MissingPermissionError):
        return await has_leader(client)
    reader.unreadable.add(LEASES.plural)
    return True


def _not_seen(evidence: Evidence, reader: Reader) -> Iterator[str]:
    for plural in sorted(reader.unreadable):
        yield f"{_HIDDEN.get(plural, 'whether a workload lacks pods')}: you may not read {plural}"
    for permission in sorted(evidence.context.dry_runs.forbidden):
        yield f"whether a webhook or policy denies an eviction: a dry run needs {permission}"
