"""Reads the kinds that a plan or an explanation can do without, and notes those that the user may not."""

from collections.abc import Awaitable, Collection, Iterable
from contextlib import suppress
from typing import TypeVar

from vacate.drain.workloads import WorkloadId
from vacate.errors import MissingPermissionError, NotFoundError
from vacate.kube import kinds
from vacate.kube.client import Client
from vacate.kube.kinds import Kind, T
from vacate.kube.objects import (
    CsiNode,
    Object,
    PersistentVolume,
    Pod,
    Value,
    VolumeClaim,
    WebhookConfiguration,
    Workload,
)
from vacate.kube.selectors import Selector
from vacate.planning.resources import requests
from vacate.tasks import gather

W = TypeVar("W", bound=Workload)
_FEW = 32  # up to this many objects are quicker to get one by one than to find in a list
_POD_MAKERS = (("apps/v1", "Deployment"), ("apps/v1", "StatefulSet"), ("batch/v1", "Job"))


class _DeviceClassSpec(Value, frozen=True):
    extended_resource_name: str = ""


class _DeviceClass(Object):
    spec: _DeviceClassSpec = _DeviceClassSpec()


_DEVICE_CLASSES = Kind("resource.k8s.io/v1", "deviceclasses", _DeviceClass)


class Reader:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.unreadable: set[str] = set()

    async def _optional(self, kind: Kind[T], read: Awaitable[list[T]]) -> list[T]:
        try:
            return await read
        except MissingPermissionError:
            self.unreadable.add(kind.plural)
            return []

    async def matching(self, kind: Kind[T], namespace: str = "", *, labels: str = "", fields: str = "") -> list[T]:
        return await self._optional(kind, self._client.list(kind, namespace, labels=labels, fields=fields))

    async def webhooks(self) -> list[WebhookConfiguration]:
        lists = await gather(self.matching(kind) for kind in kinds.WEBHOOKS)
        return [item for items in lists for item in items]

    async def namespaces(self, pods: Iterable[Pod], *, needed: bool) -> list[Object]:
        affinities = (scheduling.affinity for scheduling in {pod.spec.scheduling for pod in pods})
        terms = (term for item in affinities for term in item.pod_affinity.required + item.pod_anti_affinity.required)
        if not needed and all(term.namespace_selector in (None, Selector()) for term in terms):
            return []
        return await self.matching(kinds.NAMESPACES)

    async def dra_resources(self, pods: Iterable[Pod]) -> set[str]:
        """Those of the extended resources that these pods ask for. Every DeviceClass answers to one name of its own."""
        asked = {name for item in {pod.spec.scheduling for pod in pods} for name, _ in requests(item) if "/" in name}
        served = {name for name in asked if name.startswith("deviceclass.resource.kubernetes.io/")}
        if asked - served:
            with suppress(NotFoundError):  # Kubernetes has them from 1.34 on
                served.update(item.spec.extended_resource_name for item in await self.matching(_DEVICE_CLASSES))
        return served & asked

    async def within(self, kind: Kind[T], namespaces: Collection[str]) -> list[T]:
        scopes = namespaces if len(namespaces) <= _FEW else [""]
        lists = await gather(self.matching(kind, namespace) for namespace in scopes)
        return [item for items in lists for item in items]

    async def named(self, kind: Kind[T], keys: Collection[str]) -> dict[str, T]:
        """Either of the verbs `get` and `list` will do."""

        async def each() -> list[T]:
            places = (key.rpartition("/") for key in keys)
            found = await gather(self._client.find(kind, name, namespace) for namespace, _, name in places)
            return [item for item in found if item]

        async def listed() -> list[T]:
            return [item for item in await self._client.list(kind) if item.key in keys]

        first, second = (each, listed) if len(keys) <= _FEW else (listed, each)
        try:
            items = await first()
        except MissingPermissionError:
            items = await self._optional(kind, second())
        return {item.key: item for item in items}

    async def missing(self, kind: Kind[T], keys: set[str]) -> set[str]:
        found = await self.named(kind, keys)
        return set() if kind.plural in self.unreadable else keys - found.keys()

    async def workloads(self, wanted: Collection[WorkloadId], shape: type[W]) -> dict[WorkloadId, W]:
        async def of_kind(api_version: str, kind: str) -> dict[WorkloadId, W]:
            ids = {f"{i.namespace}/{i.name}": i for i in wanted if (i.api_version, i.kind) == (api_version, kind)}
            found = await self.named(kinds.WORKLOADS[api_version, kind].decoded_as(shape), ids)
            return {ids[key]: item for key, item in found.items()}

        parts = await gather(of_kind(*kind) for kind in kinds.WORKLOADS)
        return {key: item for part in parts for key, item in part.items()}

    async def workloads_within(self, namespaces: Collection[str]) -> dict[WorkloadId, Workload]:
        lists = await gather(self.within(kinds.WORKLOADS[kind], namespaces) for kind in _POD_MAKERS)
        return {
            WorkloadId(item.namespace, *kind, item.name): item
            for kind, items in zip(_POD_MAKERS, lists, strict=True)
            for item in items
            if item.namespace in namespaces
        }

    async def storage(
        self, planned: Iterable[Pod], every: Iterable[Pod]
    ) -> tuple[dict[str, VolumeClaim], dict[str, PersistentVolume], list[CsiNode]]:
        """Where an attach limit applies to a planned pod, the volumes of every pod count toward it."""
        claims, volumes = await self._volumes(planned, {})
        if not (used := {volume.spec.csi.driver for volume in volumes.values()} - {""}):
            return claims, volumes, []
        csi_nodes = await self.matching(kinds.CSI_NODES)
        drivers = (driver for item in csi_nodes for driver in item.spec.drivers or ())
        if not any(driver.name in used and driver.allocatable.count is not None for driver in drivers):
            return claims, volumes, []
        more_claims, more_volumes = await self._volumes(every, claims)
        return claims | more_claims, volumes | more_volumes, csi_nodes

    async def _volumes(
        self, pods: Iterable[Pod], known: Collection[str]
    ) -> tuple[dict[str, VolumeClaim], dict[str, PersistentVolume]]:
        keys = {f"{pod.namespace}/{name}" for pod in pods if pod.spec.volumes for name in pod.claims}
        claims = await self.named(kinds.VOLUME_CLAIMS, keys.difference(known))
        return claims, await self.named(kinds.VOLUMES, {claim.spec.volume_name for claim in claims.values()} - {""})
