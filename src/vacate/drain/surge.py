"""Starts and undoes a surge.

One patch takes the pod out of its ReplicaSet, which then starts a replacement, and records how to put it
back. Its Service and PDB still count it. The Deployment becomes its owner, so that no stray ReplicaSet
adopts it and it does not outlive the Deployment. `replicas` is never touched.
"""

import os
from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec

from vacate.api.keys import SURGE_RECORD, SURGED
from vacate.drain.events import Reporter
from vacate.drain.replicas import Replicas
from vacate.drain.workloads import TEMPLATE_HASH, services_of, surge_obstacle
from vacate.errors import ApiError, ForbiddenError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import DEPLOYMENTS, PODS, SERVICES, VOLUME_CLAIMS
from vacate.kube.objects import Owner, Pod, PodDisruptionBudget
from vacate.kube.writes import Patch, update
from vacate.nodes.record import PERSONAL, Holder
from vacate.tasks import gather

_VERSION = 1
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


class SurgeRecord(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    version: int = _VERSION
    template_hash: str
    owners: tuple[Owner, ...]
    # The newest pods that the ReplicaSet had, by the server's clock. Any newer one is a replacement.
    newest: datetime | None
    newest_pods: tuple[str, ...]
    made_by: str = ""  # a `surge_owner`; empty in the records of the first release

    def replacements(self, pods: Iterable[Pod]) -> list[Pod]:
        return [
            pod
            for pod in pods
            if pod.controller in self.owners
            and not pod.terminating
            and pod.name not in self.newest_pods
            and (created := pod.metadata.creation_timestamp)
            and (self.newest is None or created >= self.newest)
        ]


def surge_owner(holder: Holder | None) -> str:
    """A roll or a Maintenance continues its own work after a crash. One person's drains may run side by side."""
    return holder.name if holder and holder.name not in PERSONAL else f"drain/{os.urandom(6).hex()}"


def surge_record(pod: Pod) -> SurgeRecord | None:
    """None if there is none, or if it is damaged or from a newer release."""
    try:
        record = msgspec.json.decode(pod.annotations[SURGE_RECORD], type=SurgeRecord)
    except (KeyError, msgspec.DecodeError):
        return None
    return record if record.version <= _VERSION else None


async def start_surge(
    client: Client,
    informer: Informer[Pod],
    pod: Pod,
    replicas: Replicas,
    pdbs: Sequence[PodDisruptionBudget],
    made_by: str,
) -> str:
    """Return why the pod cannot surge, or "" once it has (or has gone)."""
    if TEMPLATE_HASH not in pod.labels:
        return "it is in no ReplicaSet"
    deployment = await client.find(DEPLOYMENTS, replicas.workload.name, pod.namespace)
    if deployment is None or deployment.terminating:
        return "its Deployment is gone"
    services = services_of(pod, await client.list(SERVICES, pod.namespace))
    claims = await gather(client.find(VOLUME_CLAIMS, name, pod.namespace) for name in pod.claims)
    if obstacle := surge_obstacle(pod, deployment, pdbs, services, filter(None, claims)):
        return obstacle
    created = {item.name: when for item in replicas.all() if (when := item.metadata.creation_timestamp)}
    newest = max(created.values(), default=None)
    record = SurgeRecord(
        template_hash=pod.labels[TEMPLATE_HASH],
        owners=pod.metadata.owner_references,
        newest=newest,
        newest_pods=tuple(sorted(name for name, when in created.items() if when == newest)),
        made_by=made_by,
    )
    owner = Owner("apps/v1", "Deployment", deployment.name, deployment.uid, controller=True)
    metadata = {
        "labels": {TEMPLATE_HASH: None, SURGED: "true"},
        "annotations": {SURGE_RECORD: msgspec.json.encode(record).decode()},
        "ownerReferences": [owner, *(item for item in record.owners if not item.controller)],
    }

    def unless_surged(current: Pod) -> Patch | None:
        return {"metadata": metadata} if TEMPLATE_HASH in current.labels else None

    try:
        await update(client, PODS, pod, unless_surged, informer=informer)
    except ForbiddenError:
        raise
    except ApiError as error:
        if error.code != 404:  # the server appends a diff of the whole pod to some refusals
            return f"the API server refused to patch it: {str(error).splitlines()[0][:300]}"
    return ""


async def undo_surges(client: Client, node: str, report: Reporter, made_by: str | None = None) -> None:
    """Put the surged pods on the node back into their ReplicaSets: those of one `surge_owner`, or all."""
    for pod in await client.list(PODS, labels=SURGED, fields=f"spec.nodeName={node}"):
        if pod.terminating:
            continue
        if not (record := surge_record(pod)):
            problem = f"cannot undo the surge of {pod.key}: its record is damaged, or from a newer release"
            report("warning", pod.key, "SurgeUnreadable", f"{problem}. Upgrade, or delete that pod")
            continue
        if made_by is not None and record.made_by not in ("", made_by):
            message = f"left the surge of {pod.key}, which another run made. `vacate uncordon` undoes it"
            report("warning", pod.key, "SurgeLeft", message)
            continue
        # The ReplicaSet will have one pod too many. Make sure that it drops the replacement, not a sibling.
        peers = await client.list(PODS, pod.namespace, labels=f"{TEMPLATE_HASH}={record.template_hash}")
        if replacements := record.replacements(peers):
            replacement = max(replacements, key=lambda item: (not item.ready, item.metadata.creation_timestamp))
            await _patch(client, replacement, annotations={_DELETION_COST: str(-(2**31) + 1)})
        await _patch(
            client,
            pod,
            labels={TEMPLATE_HASH: record.template_hash, SURGED: None},
            annotations={SURGE_RECORD: None},
            ownerReferences=record.owners,
        )
        report("warning", pod.key, "SurgeUndone", f"undid the surge of {pod.key}")


async def _patch(client: Client, pod: Pod, **metadata: object) -> None:
    try:
        await client.patch(PODS, pod.name, {"metadata": {"uid": pod.uid, **metadata}}, pod.namespace)
    except ApiError as error:
        if error.code != 404 and "metadata.uid" not in str(error):  # otherwise the pod has gone
            raise
