"""The large cluster that the benchmarks of the controller and of `plan` run on."""

import itertools
import uuid
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from benchmarks.etcd import copy_node, copy_pod
from benchmarks.harness import note
from benchmarks.objects import ZONE, Objects
from benchmarks.probes import until_calm
from vacate.admin.install import install_resources
from vacate.api.common import API_VERSION
from vacate.api.keys import NAMESPACE
from vacate.api.maintenance import MAINTENANCES
from vacate.kube.client import Client
from vacate.kube.kinds import NODES, PDBS, PODS
from vacate.sandbox import manifests as m
from vacate.sandbox import stage
from vacate.sandbox.plane import Sandbox
from vacate.tasks import gather

PODS_PER_APP, NAMESPACES = 30, 20
SPARE = "spare"  # a node in a pool of its own, so that it has a free slot while the fleet's queue waits
# Measuring ends at the cordon. The delay keeps the pods, and so the cluster's size, as they are.
WORK = {"drain": {"delay": "1h"}}
# Placeholders in the prototypes.
NODE, APP, _TEAM, _POD, _ZONE = "node-zzzz", "app-zzzzz", "team-zz", "pod-zzzzzz", "zone-z"
_CPU, _MEMORY = "987m", "9871Mi"
_OWNER = "zzzzzzzz-zzzz-zzzz-zzzz-zzzzzzzzzzzz"


@dataclass(frozen=True)
class Size:
    nodes: int
    pods: int
    waiting: int = 0

    def __str__(self) -> str:
        return f"{self.nodes:,} nodes, {self.pods:,} pods" + (f", {self.waiting:,} waiting" if self.waiting else "")


def node_name(number: int) -> str:
    return f"node-{number:04}"


def _names(app: int) -> tuple[str, str]:
    return f"app-{app:05}", f"team-{app % NAMESPACES:02}"


def _pod_name(app: str, pod: str) -> str:
    return f"{app}-5d8f7c-{pod}"


class Cluster:
    """Nodes, pods and PDBs. No controllers run, so it also states what they would write."""

    def __init__(self, sandbox: Sandbox, client: Client, objects: Objects) -> None:
        self.sandbox, self.client, self.objects = sandbox, client, objects

    async def add_namespaces(self) -> None:
        names = [_TEAM, *(_names(app)[1] for app in range(NAMESPACES))]
        await stage.create(self.client, *(m.manifest("v1", "Namespace", name) for name in names))

    async def add_nodes(self, numbers: range, allocatable: Mapping[str, str] | None = None) -> None:
        labels, no_lease = {"pool": "fleet", ZONE: _ZONE}, m.behaviour(heartbeat="none")
        node = self.objects.node(NODE, labels, allocatable=allocatable, annotations=no_lease)
        copies = ({NODE: node_name(n), _ZONE: f"zone-{n % 3}"} for n in numbers)
        await copy_node(self.sandbox, self.client, node, copies)

    async def add_pods(self, places: Iterable[tuple[int, int, int]], **spec: Any) -> None:
        """`places` has the numbers of each pod, its app and its node. In `spec`, APP stands for the app's name."""
        main = {
            "name": "main",
            "image": f"registry.example/{APP}:1",
            "ports": [{"containerPort": 8080}],
            "resources": {"requests": {"cpu": _CPU, "memory": _MEMORY}},
        }
        labels = {"app": APP, "pod-template-hash": "5d8f7c", "tier": "backend"}
        pod = self.objects.pod(_pod_name(APP, _POD), labels=labels, containers=[main], **spec)
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{APP}-5d8f7c", "controller": True}
        pod["metadata"] |= {"namespace": _TEAM, "ownerReferences": [owner | {"uid": _OWNER}]}
        copies = (
            {
                _OWNER: str(uuid.UUID(int=app)),
                APP: _names(app)[0],
                _TEAM: _names(app)[1],
                _POD: f"pod-{number:06}",
                NODE: node_name(node),
                _CPU: f"{100 + app % 7 * 100}m",
                _MEMORY: f"{256 + app % 11 * 256:04}Mi",
            }
            for number, app, node in places
        )
        await copy_pod(self.sandbox, self.client, pod, NODE, copies)

    async def add_pdb(self, app: int, pods: int, allowed: int = 1) -> None:
        name, namespace = _names(app)
        await self.client.create(PDBS, m.budget(name, maxUnavailable=allowed), namespace)
        counts = {"expectedPods": pods, "currentHealthy": pods, "desiredHealthy": pods - allowed}
        status = counts | {"observedGeneration": 1, "disruptionsAllowed": allowed}
        await self.client.patch(PDBS, name, {"status": status}, namespace, subresource="status")

    async def describe(self) -> str:
        """The sizes, as the API server sends them."""
        pod = await self.client.request("GET", PODS.path(_names(0)[1], _pod_name(_names(0)[0], "pod-000000")))
        node = await self.client.request("GET", NODES.path(name=node_name(0)))
        return f"A pod is {len(pod) / 1000:.1f} KB of JSON and a node {len(node) / 1000:.1f} KB."


class Fleet(Cluster):
    """Nodes in one pool with one slot, their pods and PDBs, and the queue for that slot."""

    def __init__(self, sandbox: Sandbox, client: Client, objects: Objects) -> None:
        super().__init__(sandbox, client, objects)
        self._size, self._turns = Size(0, 0), itertools.count()

    async def found(self) -> None:
        await install_resources(self.client, NAMESPACE)
        for name in ("fleet", SPARE):
            spec = {"nodeSelector": {"matchLabels": {"pool": name}}, "maxUnavailable": 1}
            await stage.create(self.client, m.manifest(API_VERSION, "MaintenancePool", name, spec=spec))
        await self.add_namespaces()
        await stage.create(self.client, self.objects.node(SPARE, {"pool": SPARE}), self.objects.node("scratch"))

    async def grow(self, size: Size) -> None:
        note(f"Growing to {size}")
        old, self._size = self._size, size
        await self.add_nodes(range(old.nodes, size.nodes))
        apps = range(old.pods // PODS_PER_APP, size.pods // PODS_PER_APP)
        await in_parallel(self.add_pdb(app, PODS_PER_APP) for app in apps)
        places = [(n, n // PODS_PER_APP, n * size.nodes // size.pods) for n in range(old.pods, size.pods)]
        await self.add_pods(place for place in places if place[0] % 3)
        # A third of the pods run to completion, so that every node has work to lose, by which the queue is ordered.
        await self.add_pods((place for place in places if not place[0] % 3), restartPolicy="Never")
        await until_calm(self.sandbox)

    async def fill_queue(self) -> None:
        await in_parallel(self.enqueue() for _ in range(self._size.waiting + 1))  # one of them holds the slot

    async def enqueue(self) -> None:
        """Each is for a node that has no request yet, or it would share that one's slot."""
        turn = next(self._turns)
        await self.request(f"queued-{turn}", node_name(turn % self._size.nodes))

    async def request(self, name: str, node: str) -> None:
        await self.client.create(
            MAINTENANCES, m.manifest(API_VERSION, "Maintenance", name, spec={"nodeName": node} | WORK)
        )


async def in_parallel(work: Iterable[Awaitable[object]]) -> None:
    async def worker(queue: Iterator[Awaitable[object]]) -> None:
        for item in queue:
            await item

    queue = iter(work)
    await gather(worker(queue) for _ in range(16))
