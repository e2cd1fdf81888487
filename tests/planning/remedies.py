"""Removes from a random cluster the cause that `why` names. It goes by that answer alone, and never by the topic."""

import asyncio
from collections import Counter
from contextlib import suppress

from msgspec.structs import replace

from tests.planning.random_clusters import GPU, SLOT, nudge
from tests.planning.snapshots import ZONE
from vacate.errors import ApiError, NotFoundError
from vacate.kube import kinds
from vacate.sandbox import manifests as m

_WORKLOADS = {"deployment": kinds.DEPLOYMENTS, "statefulset": kinds.STATEFUL_SETS}
_SETTLE_SECONDS = 2  # admission reads caches


def _name(subject):
    return subject.partition(" ")[0].rpartition("/")[2]


class Remedies:
    def __init__(self, cluster):
        self._cluster, self._client, self._namespace = cluster, cluster.client, cluster.namespace
        self._nodes_added, self._no_room = 0, Counter()

    async def remove(self, causes):
        """Return the codes of those that could be removed."""
        by_root = {(cause.code, cause.owner, cause.chain[-1].object): cause for cause in causes}
        short = {cause.owner: cause for cause in causes if cause.code == "NoRoom"}
        removed = {cause.code for cause in by_root.values() if await self._remove(cause)}
        for cause in short.values():
            await self._make_room(cause)
        await asyncio.sleep(_SETTLE_SECONDS)
        await self._cluster.wake_controllers()
        return removed | {cause.code for cause in short.values()}

    async def _remove(self, cause):
        cluster, client, namespace = self._cluster, self._client, self._namespace
        subject, words = cause.chain[-1].object, cause.chain[-1].message
        pods = [_name(link.object) for link in cause.chain if link.object.startswith("pod/")]
        match cause.code:
            case "LocalStorage":
                cluster.options = replace(cluster.options, delete_emptydir_data=True)
            case "ToleratesCordon":
                cluster.options = replace(cluster.options, skip=(*cluster.options.skip, f"app={_name(subject)}"))
            case "BudgetNeverAllows":
                await client.delete(kinds.PDBS, _name(subject), namespace)
            case "OverlappingBudgets":
                kept, *others = map(_name, cause.owner.split(", "))
                for name in others:
                    await client.delete(kinds.PDBS, name, namespace)
                await client.patch(kinds.PDBS, kept, nudge(), namespace)
            case "EvictionDenied" if subject == "validatingadmissionpolicy/stay":
                await cluster.label_namespace({"evictions": None})
            case "QuotaFull" | "ReplacementRefused" if subject.startswith("resourcequota/"):
                await client.delete(kinds.QUOTAS, _name(subject), namespace)
            case "ReplacementRefused" if "PodSecurity" in words:
                await cluster.label_namespace({"pod-security.kubernetes.io/enforce": None})
            case "ReplacementRefused" if 'serviceaccount "own" not found' in words:
                with suppress(ApiError):  # it was named for another workload too
                    await cluster.add(m.manifest("v1", "ServiceAccount", "own"))
            case "ReplacementRefused" if f"no PriorityClass with name {namespace}" in words:
                with suppress(ApiError):
                    await cluster.add_global(m.manifest("scheduling.k8s.io/v1", "PriorityClass", namespace, value=10))
            case "NotReady":
                patch = {"metadata": {"annotations": m.behaviour(ready="true")}}
                with suppress(NotFoundError):  # an earlier remedy has let the drain evict it
                    await client.patch(kinds.PODS, pods[-1], patch, namespace)
            case "Overdue" | "Preemption":
                for name in pods[-1:] or map(_name, cause.pods):
                    await client.delete(kinds.PODS, name, namespace, gracePeriodSeconds=0)
            case _:
                return False
        return True

    async def _make_room(self, cause):
        """Add capacity. If that workload has had some, and is named again, relax what rules the nodes out."""
        cluster, words = self._cluster, " ".join(link.message for link in cause.chain)
        self._no_room[cause.owner] += 1
        is_apart = "anti-affinity" in words or "topology spread" in words
        size = {"cpu": "64", GPU: "16", SLOT: "16"}
        for zone in ("x", "x", "x", "y", "z", "", "", "") if is_apart else ("x", "x", "x"):
            self._nodes_added += 1
            name = f"new{self._nodes_added}"
            await cluster.add_global(cluster.node(name, {ZONE: zone or name, "disk": "ssd"}, size))
        if self._no_room[cause.owner] > 1:
            kind, selector = _WORKLOADS[cause.owner.partition("/")[0]], {"kubernetes.io/hostname": None}
            spec = {"affinity": None, "topologySpreadConstraints": None, "nodeSelector": selector}
            await self._client.patch(kind, _name(cause.owner), {"spec": {"template": {"spec": spec}}}, self._namespace)
            for pod in cluster.pods(_name(cause.owner)):
                if not pod.spec.node_name:
                    await self._client.delete(kinds.PODS, pod.name, self._namespace, uid=pod.uid)
