"""Reads what an explanation is made from: the pods that are left, and from there only what they lead to."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

import msgspec

from vacate.admin.why.objects import (
    ATTACHMENTS,
    EVENTS,
    PODS,
    POLICIES,
    Attachment,
    DetailedPod,
    Event,
    SelectingWorkload,
)
from vacate.admin.why.targets import ANY_DRAIN, Target
from vacate.api.keys import MAINTENANCE_HOLDER, ROLL_HOLDER
from vacate.drain.pdbs import disruptions_allowed, needs_disruption, pdbs_of
from vacate.drain.readiness import trouble_of
from vacate.drain.waits import is_overdue
from vacate.drain.webhooks import sees
from vacate.drain.workloads import WorkloadId, is_replaced, workload_of
from vacate.errors import NotFoundError
from vacate.kube import kinds
from vacate.kube.client import Client
from vacate.kube.objects import Object, Pod, PodDisruptionBudget
from vacate.kube.selectors import Selector
from vacate.planning.dry_run import DryRuns, dry_run_evictions
from vacate.planning.evictions import Context
from vacate.planning.reader import Reader
from vacate.planning.snapshot import Snapshot, controller_id, deciding_workloads
from vacate.tasks import gather, task_group

SPARING = ("drain", ROLL_HOLDER, MAINTENANCE_HOLDER)  # the holders that may keep a pod until a sibling is Ready
_ADMISSION = {POLICIES.plural, *(kind.plural for kind in kinds.WEBHOOKS)}


class Guard(NamedTuple):
    """A webhook or an admission policy that is asked about evictions."""

    subject: str
    name: str
    namespaces: Selector


@dataclass(frozen=True)
class Evidence:
    context: Context  # of the objects that were read, and not of the whole cluster
    left: Mapping[str, Sequence[Pod]]  # by node
    events: Sequence[Event] = ()
    attachments: Sequence[Attachment] = ()
    guards: Mapping[str, Sequence[Guard]] = field(default_factory=dict)  # by namespace
    stranded: Mapping[str, Collection[WorkloadId]] = field(default_factory=dict)  # by node: see `_stranded`


def blocking_pdb(pod: Pod, pdbs: Iterable[PodDisruptionBudget]) -> PodDisruptionBudget | None:
    own = pdbs_of(pod, pdbs)
    return own[0] if len(own) == 1 and needs_disruption(pod, own[0]) and not disruptions_allowed(own[0]) else None


def examples(pods: Iterable[Pod]) -> list[Pod]:
    """The unhealthy ones, with one standing for those of its workload that have the same trouble."""
    chosen: dict[object, Pod] = {}
    for pod in sorted(pods, key=lambda pod: pod.key):
        if not pod.healthy and (pod.terminating or not pod.finished):
            trouble = trouble_of(pod)
            alike = (trouble.code, trouble.fix) if trouble else (pod.spec.node_name, pod.status.phase, pod.terminating)
            chosen.setdefault((workload_of(pod) or pod.key, alike), pod)
    return list(chosen.values())


async def read_evidence(
    client: Client,
    reader: Reader,
    targets: Sequence[Target],
    pods: Sequence[Pod],
    left: Mapping[str, Sequence[Pod]],
    now: datetime,
) -> Evidence:
    """`pods` has all those of the targets' nodes, and `left` those of them that have to go."""
    unevicted = [pod for pods in left.values() for pod in pods if not pod.terminating]
    emptied = [target for target in targets if target.config and not left[target.node.name]]
    async with task_group() as group:
        reading_pdbs = group.create_task(reader.within(kinds.PDBS, {pod.namespace for pod in unevicted}))
        reading_guards = group.create_task(_guards(reader, {pod.namespace for pod in unevicted}))
        reading_stranded = group.create_task(_stranded(client, reader, emptied))
    pdbs, guards, stranded = reading_pdbs.result(), reading_guards.result(), reading_stranded.result()

    blocking = {pdb.key: pdb for pod in unevicted if (pdb := blocking_pdb(pod, pdbs))}
    selections = {(pdb.namespace, str(pdb.spec.selector)) for pdb in blocking.values()}
    covered = await _selected(client, selections)
    spared = (pod for target in targets if target.is_drained_by(*SPARING) for pod in left[target.node.name])
    awaited = {workload for pod in (*covered, *filter(is_replaced, spared)) if (workload := workload_of(pod))}
    awaited.update(WorkloadId(*item.workload) for target in targets for item in target.moved)
    awaited.update(*stranded.values())
    workloads = await reader.workloads(awaited | deciding_workloads(unevicted, ANY_DRAIN), SelectingWorkload)
    # An operator's pods can be found only among all those of their namespace.
    more = {(key.namespace, str(workloads[key].spec.selector) if key in workloads else "") for key in awaited}
    siblings = [pod for pod in await _selected(client, more - selections) if workload_of(pod) in awaited]
    known = {pod.uid: pod for pod in (*covered, *siblings, *pods)}

    unhealthy = examples((*covered, *siblings))
    unstarted = [pod for pod in unhealthy if pod.status.phase == "Pending" and pod.claims]
    staying = [pod for target in emptied for pod in pods if pod.spec.node_name == target.node.name]
    nodes = {target.node.name: target.node for target in targets}
    claim_keys = {f"{pod.namespace}/{name}" for pod in (*unstarted, *staying) for name in pod.claims}
    nodes |= await reader.named(kinds.NODES, {pod.spec.node_name for pod in unhealthy} - {"", *nodes})
    claims = await reader.named(kinds.VOLUME_CLAIMS, claim_keys)
    snapshot = Snapshot(
        now=now, nodes=list(nodes.values()), pods=list(known.values()), pdbs=pdbs, workloads=workloads, claims=claims
    )

    overdue = [pod for pods in left.values() for pod in pods if is_overdue(pod, now)]
    subjects: list[Object | WorkloadId] = [*unhealthy, *examples(overdue), *awaited]
    subjects += filter(None, (controller_id(pod) for pod in (*covered, *siblings)))
    subjects += (claim for claim in claims.values() if not claim.spec.volume_name)
    is_unknown = not _ADMISSION.isdisjoint(reader.unreadable)
    guarded = [pod for pod in unevicted if is_unknown or guards[pod.namespace]]
    async with task_group() as group:
        events = group.create_task(_events(reader, {(item.namespace, item.name) for item in subjects}))
        attachments = group.create_task(reader.matching(ATTACHMENTS)) if emptied or unstarted else None
        dry_runs = group.create_task(dry_run_evictions(client, snapshot, guarded)) if guarded else None
    snapshot = replace(snapshot, unreadable=reader.unreadable)
    context = Context(snapshot, ANY_DRAIN, dry_runs.result() if dry_runs else DryRuns())
    return Evidence(context, left, events.result(), attachments.result() if attachments else (), guards, stranded)


class _PodList(msgspec.Struct):
    items: list[msgspec.Raw] | None = None


async def select_pods(client: Client, namespace: str = "", *, labels: str = "", fields: str = "") -> list[DetailedPod]:
    """From the API server's cache, which may lag a moment. Asked for the latest, it may read every pod from etcd."""
    query = {"labelSelector": labels, "fieldSelector": fields, "resourceVersion": "0"}
    reply = await client.request("GET", PODS.path(namespace), query=query)
    try:
        return [PODS.decode(item) for item in msgspec.json.decode(reply, type=_PodList).items or ()]
    except msgspec.DecodeError as error:
        raise kinds.unreadable(PODS.plural, error) from None


async def _selected(client: Client, selections: Iterable[tuple[str, str]]) -> list[Pod]:
    lists = await gather(select_pods(client, namespace, labels=labels) for namespace, labels in selections)
    return [pod for pods in lists for pod in pods]


async def _events(reader: Reader, objects: Iterable[tuple[str, str]]) -> list[Event]:
    """The latest come first. A name with one of a selector's own characters is no workload's or pod's."""
    plain = ((namespace, name) for namespace, name in objects if set(name).isdisjoint(",=\\"))
    lists = await gather(reader.matching(EVENTS, scope, fields=f"involvedObject.name={name}") for scope, name in plain)
    return sorted((event for events in lists for event in events), key=lambda event: (-event.last_seen, event.name))


async def _guards(reader: Reader, namespaces: Collection[str]) -> dict[str, list[Guard]]:
    if not namespaces:
        return {}
    configurations = await gather(reader.matching(kind) for kind in kinds.WEBHOOKS)
    guards = [
        Guard(f"{kind.plural.removesuffix('s')}/{item.name}", f"webhook {webhook.name}", webhook.namespace_selector)
        for kind, items in zip(kinds.WEBHOOKS, configurations, strict=True)
        for item in items
        for webhook in item.webhooks
        if sees(webhook.rules, "pods/eviction")
    ]
    with suppress(NotFoundError):  # Kubernetes has them from 1.30 on
        guards += (
            Guard(f"validatingadmissionpolicy/{policy.name}", f"policy {policy.name}", matching.namespace_selector)
            for policy in await reader.matching(POLICIES)
            if sees((matching := policy.spec.match_constraints).resource_rules, "pods/eviction")
        )
    found = await reader.named(kinds.NAMESPACES, namespaces) if guards else {}
    return {
        name: [guard for guard in guards if name not in found or guard.namespaces.matches(found[name].labels)]
        for name in namespaces
    }


async def _stranded(client: Client, reader: Reader, emptied: Iterable[Target]) -> dict[str, set[WorkloadId]]:
    """`vacate drain` may wait for replacements, and does not record whose pods it has evicted."""
    cordons = {item.node.name: item.since.timestamp() for item in emptied if item.is_drained_by("drain") and item.since}
    if not cordons:
        return {}
    short = [
        (pod.metadata.creation_timestamp.timestamp(), workload)
        for pod in await select_pods(client, fields="status.phase=Pending")
        if pod.metadata.creation_timestamp and is_replaced(pod) and (workload := workload_of(pod))
    ]
    for event in await reader.matching(EVENTS, fields="reason=FailedCreate"):
        if (about := event.involved_object).kind in ("ReplicaSet", "StatefulSet"):
            short.append((event.last_seen, WorkloadId(event.namespace, about.api_version, about.kind, about.name)))
    return {name: {workload for at, workload in short if at >= since} for name, since in cordons.items()}
