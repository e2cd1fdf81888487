"""Everything that a plan is made from, and the reads that gather it."""

from collections.abc import Awaitable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from vacate.clock import utcnow
from vacate.drain.config import DrainConfig
from vacate.drain.filters import daemon_set_of
from vacate.drain.webhooks import webhooks_on_pods
from vacate.drain.workloads import WorkloadId, is_deployment, workload_of
from vacate.errors import MissingPermissionError
from vacate.kube import kinds
from vacate.kube.client import Client
from vacate.kube.kinds import Kind, T
from vacate.kube.objects import (
    CsiNode,
    LimitRange,
    Node,
    Object,
    PersistentVolume,
    Pod,
    PodDisruptionBudget,
    Quota,
    Service,
    VolumeClaim,
    Webhook,
    WebhookConfiguration,
    Workload,
)
from vacate.kube.selectors import Selector
from vacate.tasks import gather, task_group

_FEW = 32  # up to this many objects are quicker to get one by one than to find in a list
_POD_MAKERS = (("apps/v1", "Deployment"), ("apps/v1", "StatefulSet"), ("batch/v1", "Job"))


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """Every node, pod and PDB; of the other kinds, what the pods to be planned refer to. Mappings go by `key`."""

    now: datetime
    nodes: Sequence[Node]
    pods: Sequence[Pod]
    pdbs: Sequence[PodDisruptionBudget] = ()
    workloads: Mapping[WorkloadId, Workload] = field(default_factory=dict)
    claims: Mapping[str, VolumeClaim] = field(default_factory=dict)
    volumes: Mapping[str, PersistentVolume] = field(default_factory=dict)
    csi_nodes: Sequence[CsiNode] = ()
    namespaces: Sequence[Object] = ()
    services: Sequence[Service] = ()
    webhooks: Sequence[Webhook] = ()  # those on pods that a pod to be planned may serve
    quotas: Sequence[Quota] = ()
    limit_ranges: Sequence[LimitRange] = ()
    missing_service_accounts: Collection[str] = ()
    missing_priority_classes: Collection[str] = ()
    unreadable: Collection[str] = ()  # the plurals of kinds that the user may not read


def controller_id(pod: Pod) -> WorkloadId | None:
    """The pod's direct controller, whose template its replacement is made from."""
    owner = pod.controller
    return WorkloadId(pod.namespace, owner.api_version, owner.kind, owner.name) if owner else None


async def take_snapshot(client: Client, targets: Collection[str] | None, config: DrainConfig) -> Snapshot:
    """`targets` are the nodes to be planned; None stands for all. Only nodes and pods must be readable."""
    reader = _Reader(client)
    async with task_group() as group:
        nodes = group.create_task(client.list(kinds.NODES))
        pods = group.create_task(client.list(kinds.PODS))
        pdbs = group.create_task(reader.pdbs())
        configurations = group.create_task(reader.webhooks())
    active = [pod for pod in pods.result() if not pod.finished]
    planned = [pod for pod in active if targets is None or pod.spec.node_name in targets]
    moving = [pod for pod in planned if pod.controller and not daemon_set_of(pod)]
    surging = {pod.namespace for pod in moving if config.surges and is_deployment(workload_of(pod))}
    webhooks = webhooks_on_pods(configurations.result(), {pod.namespace for pod in moving})
    serving = {service.namespace for webhook in webhooks if (service := webhook.client_config.service)}
    async with task_group() as group:
        workloads = group.create_task(reader.workloads(_deciding_workloads(planned, config)))
        storage = group.create_task(reader.storage(planned, active))
        namespaces = group.create_task(reader.namespaces(active, needed=bool(webhooks)))
        services = group.create_task(reader.within(kinds.SERVICES, surging | serving))
        quotas = group.create_task(reader.within(kinds.QUOTAS, {pod.namespace for pod in moving}))
    specs = [(pod.namespace, pod.spec) for pod in moving]
    specs += ((key.namespace, item.spec.template.spec) for key, item in workloads.result().items())
    # Kubernetes keeps the default service account and the system classes in being.
    accounts = {
        f"{scope}/{name}" for scope, spec in specs if (name := spec.service_account_name) not in ("", "default")
    }
    classes = {name for _, spec in specs if (name := spec.priority_class_name) and not name.startswith("system-")}
    limited = {item.namespace for item in quotas.result()}
    async with task_group() as group:
        no_accounts = group.create_task(reader.missing(kinds.SERVICE_ACCOUNTS, accounts))
        no_classes = group.create_task(reader.missing(kinds.PRIORITY_CLASSES, classes))
        limit_ranges = group.create_task(reader.within(kinds.LIMIT_RANGES, limited))
        neighbours = group.create_task(reader.workloads_within(limited))  # they compete for a freed quota
    claims, volumes, csi_nodes = storage.result()
    return Snapshot(
        now=utcnow(),
        nodes=nodes.result(),
        pods=pods.result(),
        pdbs=pdbs.result(),
        workloads=neighbours.result() | workloads.result(),
        claims=claims,
        volumes=volumes,
        csi_nodes=csi_nodes,
        namespaces=namespaces.result(),
        services=services.result(),
        webhooks=webhooks,
        quotas=quotas.result(),
        limit_ranges=limit_ranges.result(),
        missing_service_accounts=no_accounts.result(),
        missing_priority_classes=no_classes.result(),
        unreadable=reader.unreadable,
    )


def _deciding_workloads(pods: Iterable[Pod], config: DrainConfig) -> set[WorkloadId]:
    """Those whose existence, size, template or strategy bears on a pod's fate.

    A Deployment never changes the template of a ReplicaSet, so those, by far the most numerous, need not be read.
    """
    wanted = set()
    for pod in pods:
        of_deployment = is_deployment(workload := workload_of(pod))
        if pod.metadata.created_bound or not of_deployment:
            wanted.add(controller_id(pod))
        if (config.surges or config.wait_for_replacements) and of_deployment:
            wanted.add(workload)
    return {workload for workload in wanted if workload}


class _Reader:
    """Reads the kinds that a plan can do without, noting those it may not."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.unreadable: set[str] = set()

    async def _optional(self, kind: Kind[T], read: Awaitable[list[T]]) -> list[T]:
        try:
            return await read
        except MissingPermissionError:
            self.unreadable.add(kind.plural)
            return []

    async def pdbs(self) -> list[PodDisruptionBudget]:
        return await self._optional(kinds.PDBS, self._client.list(kinds.PDBS))

    async def webhooks(self) -> list[WebhookConfiguration]:
        lists = await gather(self._optional(kind, self._client.list(kind)) for kind in kinds.WEBHOOKS)
        return [item for items in lists for item in items]

    async def namespaces(self, pods: Iterable[Pod], *, needed: bool) -> list[Object]:
        affinities = (scheduling.affinity for scheduling in {pod.spec.scheduling for pod in pods})
        terms = (term for item in affinities for term in item.pod_affinity.required + item.pod_anti_affinity.required)
        if not needed and all(term.namespace_selector in (None, Selector()) for term in terms):
            return []
        return await self._optional(kinds.NAMESPACES, self._client.list(kinds.NAMESPACES))

    async def within(self, kind: Kind[T], namespaces: Collection[str]) -> list[T]:
        scopes = namespaces if len(namespaces) <= _FEW else [""]
        lists = await gather(self._optional(kind, self._client.list(kind, namespace)) for namespace in scopes)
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

    async def workloads(self, wanted: Collection[WorkloadId]) -> dict[WorkloadId, Workload]:
        async def of_kind(api_version: str, kind: str) -> dict[WorkloadId, Workload]:
            ids = {f"{i.namespace}/{i.name}": i for i in wanted if (i.api_version, i.kind) == (api_version, kind)}
            found = await self.named(kinds.WORKLOADS[api_version, kind], ids)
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
        csi_nodes = await self._optional(kinds.CSI_NODES, self._client.list(kinds.CSI_NODES))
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
