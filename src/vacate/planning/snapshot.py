"""Everything that a plan is made from, and the reads that gather it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from vacate.clock import utcnow
from vacate.drain.config import DrainConfig
from vacate.drain.filters import daemon_set_of
from vacate.drain.pdbs import disruptions_allowed, pdbs_of
from vacate.drain.webhooks import webhooks_on_pods
from vacate.drain.workloads import WorkloadId, is_deployment, workload_of
from vacate.kube import kinds
from vacate.kube.client import Client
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
    Workload,
)
from vacate.planning.reader import Reader
from vacate.tasks import task_group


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
    dra_resources: Collection[str] = ()  # extended resources that a DeviceClass serves where a node lists none
    unreadable: Collection[str] = ()  # the plurals of kinds that the user may not read


def controller_id(pod: Pod) -> WorkloadId | None:
    """The pod's direct controller, whose template its replacement is made from."""
    owner = pod.controller
    return WorkloadId(pod.namespace, owner.api_version, owner.kind, owner.name) if owner else None


async def take_snapshot(client: Client, targets: Collection[str] | None, config: DrainConfig) -> Snapshot:
    """`targets` are the nodes to be planned; None stands for all. Only nodes and pods must be readable."""
    reader = Reader(client)
    async with task_group() as group:
        nodes = group.create_task(client.list(kinds.NODES))
        pods = group.create_task(client.list(kinds.PODS))
        pdbs = group.create_task(reader.matching(kinds.PDBS))
        configurations = group.create_task(reader.webhooks())
    active = [pod for pod in pods.result() if not pod.finished]
    planned = [pod for pod in active if targets is None or pod.spec.node_name in targets]
    moving = [pod for pod in planned if pod.controller and not daemon_set_of(pod)]
    surging = {pod.namespace for pod in moving if config.surges and is_deployment(workload_of(pod))}
    webhooks = webhooks_on_pods(configurations.result(), {pod.namespace for pod in moving})
    serving = {service.namespace for webhook in webhooks if (service := webhook.client_config.service)}
    short = _deployments_under_short_pdbs(moving, pdbs.result())
    async with task_group() as group:
        device_classes = group.create_task(reader.dra_resources(moving))
        workloads = group.create_task(reader.workloads(deciding_workloads(planned, config), Workload))
        # These only add to a message, so a refusal to show them leaves nothing unchecked.
        deployments = group.create_task(Reader(client).workloads(short, Workload))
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
        workloads=neighbours.result() | deployments.result() | workloads.result(),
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
        dra_resources=device_classes.result(),
        unreadable=reader.unreadable,
    )


def _deployments_under_short_pdbs(pods: Iterable[Pod], pdbs: Iterable[PodDisruptionBudget]) -> set[WorkloadId]:
    """Their PDB may allow nothing only because they cannot create a pod."""
    used_up = defaultdict(list)
    for pdb in pdbs:
        if not disruptions_allowed(pdb) and pdb.spec.max_unavailable not in (0, "0%"):
            used_up[pdb.namespace].append(pdb)
    blocked = (pod for pod in pods if pod.namespace in used_up and pdbs_of(pod, used_up[pod.namespace]))
    return {workload for pod in blocked if (workload := workload_of(pod)) and is_deployment(workload)}


def deciding_workloads(pods: Iterable[Pod], config: DrainConfig) -> set[WorkloadId]:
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
