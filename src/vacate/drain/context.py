"""What drains share: all those of one connection, and the pods of one node."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

from vacate.clock import monotonic
from vacate.drain.config import DrainConfig
from vacate.drain.events import Reporter
from vacate.drain.eviction import Evictor
from vacate.drain.informers import InformerFactory
from vacate.drain.limiter import EvictionLimiter
from vacate.drain.pdbs import never_allows, pdbs_of, refused_pod_wait, still_counts_as_evicted
from vacate.drain.replicas import Replicas, Restart
from vacate.drain.workloads import WorkloadId, is_deployment, workload_of
from vacate.errors import MissingPermissionError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import DEPLOYMENTS, NODES, PODS
from vacate.kube.objects import Node, Pod, PodDisruptionBudget, Workload, namespace_of, node_of
from vacate.waits import Wait

_RELIST_SECONDS = 10.0
_CORDON_READ_SECONDS = 0.5


class Shortage(NamedTuple):
    """A drain waits for a pod that no node has room for."""

    node: str
    away: frozenset[str]  # the nodes that could take that pod, once they return
    since: float


class Engine:
    """What all drains of one connection share, so that parallel ones respect each other."""

    def __init__(self, client: Client, informers: InformerFactory | None = None) -> None:
        self.client = client
        self.informers = informers or InformerFactory(client)
        self.evictor = Evictor(client)
        self.limiter = EvictionLimiter()
        self.coordinated: Counter[str] = Counter()  # the nodes whose drains go through `replicas`
        self.shortages: dict[object, Shortage] = {}  # by whoever waits
        self._restarts: dict[str, Restart] = {}  # by the pod's key. They outlast the drains that caused them.
        self._replicas: WeakValueDictionary[tuple[WorkloadId, Informer[Pod]], Replicas] = WeakValueDictionary()

    @contextmanager
    def draining(self, nodes: Collection[str], config: DrainConfig) -> Iterator[None]:
        added = Counter(list(nodes) if config.surges or config.keep_one_ready else ())
        self.coordinated += added
        try:
            yield
        finally:
            self.coordinated -= added

    @asynccontextmanager
    async def replicas(self, workload: WorkloadId) -> AsyncIterator[Replicas]:
        async with self.informers.pods_in(workload.namespace) as pods:
            key = workload, pods
            if not (replicas := self._replicas.get(key)):
                replicas = self._replicas[key] = Replicas(self.client, workload, pods, self._restarts)
            yield replicas


class _Unhealthy(NamedTuple):
    pdb_version: str
    listed_at: float
    pods: tuple[Pod, ...]


class _ControllerRead(NamedTuple):
    at: float
    controller: Workload | None


@dataclass
class _CordonRead:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    at: float = -math.inf
    cordoned: bool = False


@dataclass
class DrainContext:
    engine: Engine
    name: str
    config: DrainConfig
    report: Reporter
    nodes: Informer[Node]
    pods: Informer[Pod]
    pdbs: Informer[PodDisruptionBudget] | None
    unprotected: frozenset[str]  # the namespaces in which a refused pod is deleted
    surge_owner: str
    has_surged: bool = False
    _cordons: defaultdict[str, _CordonRead] = field(default_factory=lambda: defaultdict(_CordonRead))  # by node
    _unhealthy: dict[str, _Unhealthy] = field(default_factory=dict)  # by PDB
    _controllers: dict[WorkloadId, _ControllerRead] = field(default_factory=dict)

    @property
    def node(self) -> Node | None:
        return self.nodes.get(self.name)

    def pdbs_of(self, pod: Pod) -> list[PodDisruptionBudget]:
        return [] if self.pdbs is None else pdbs_of(pod, self.pdbs.by(namespace_of, pod.namespace))

    async def can_count_on(self, replicas: Replicas, pod: Pod) -> bool:
        """Whether the pod has an available sibling that no other process is about to evict.

        Once it is True, the caller must evict or add to `replicas.evicted` before it awaits anything.
        """
        ours = {self.name, *self.engine.coordinated}
        for sibling in sorted(replicas.available(pod), key=lambda item: (node_of(item) not in ours, node_of(item))):
            safe = node_of(sibling) in ours or not await self._is_cordoned(node_of(sibling))
            if safe and any(item.uid == sibling.uid for item in replicas.available(pod)):  # still, after that request
                return True
        return False

    async def _is_cordoned(self, name: str) -> bool:
        """Read from the API server: of two drains that start together, one must see the other's cordon."""
        read = self._cordons[name]
        async with read.lock:
            if monotonic() >= read.at + _CORDON_READ_SECONDS:
                with suppress(MissingPermissionError):
                    node = await self.engine.client.find(NODES, name)
                    read.cordoned = node is None or node.cordoned
                read.at = monotonic()
        return read.cordoned

    def unhealthy_pods(self, pdb: PodDisruptionBudget) -> tuple[Pod, ...]:
        """Those of the PDB's pods that it does not count as healthy, if they have been listed since it last changed."""
        known = self._unhealthy.get(pdb.key)
        return known.pods if known and known.pdb_version == pdb.metadata.resource_version else ()

    def refused_pod_wait(self, pdb: PodDisruptionBudget, pod: Pod) -> Wait | None:
        workload = workload_of(pod)
        known = self._controllers.get(workload) if workload else None
        return refused_pod_wait(pdb, workload, known.controller) if workload and known else None

    async def read_controller(self, pdb: PodDisruptionBudget, pod: Pod) -> None:
        """For `refused_pod_wait`."""
        workload, now = workload_of(pod), monotonic()
        if not (workload and is_deployment(workload)):
            return
        known = self._controllers.get(workload, _ControllerRead(-math.inf, None))
        if now >= known.at + _RELIST_SECONDS:
            self._controllers[workload] = known._replace(at=now)  # so that only one pod asks
            with suppress(MissingPermissionError):
                controller = await self.engine.client.find(DEPLOYMENTS, workload.name, workload.namespace)
                self._controllers[workload] = _ControllerRead(now, controller)
                self.engine.limiter.wake(pdb.key)

    async def list_unhealthy_pods(self, pdb: PodDisruptionBudget) -> None:
        known, version, now = self._unhealthy.get(pdb.key), pdb.metadata.resource_version, monotonic()
        if never_allows(pdb) or (known and known.pdb_version == version and now < known.listed_at + _RELIST_SECONDS):
            return
        self._unhealthy[pdb.key] = _Unhealthy(version, now, self.unhealthy_pods(pdb))  # so that only one pod asks
        pods = await self.engine.client.list(PODS, pdb.namespace, labels=str(pdb.spec.selector))
        staying = (pod for pod in pods if not (pod.terminating or pod.finished))
        unhealthy = tuple(pod for pod in staying if not pod.ready or still_counts_as_evicted(pdb, pod))
        self._unhealthy[pdb.key] = _Unhealthy(version, now, unhealthy)
        self.engine.limiter.wake(pdb.key)
