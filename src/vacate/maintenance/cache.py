"""What the leader knows of the cluster: one informer of each kind, shared by admission, drains and triggers."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from vacate.admission.pools import Pool
from vacate.api.keys import RULE
from vacate.api.maintenance import MAINTENANCES, Maintenance
from vacate.api.pool import POOLS, MaintenancePool
from vacate.clock import utcnow
from vacate.drain.config import DrainConfig
from vacate.health.preemptions import Preemptions
from vacate.health.watch import Damage
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES, PDBS, PODS
from vacate.kube.objects import Node, Pod, PodDisruptionBudget, namespace_of, node_of
from vacate.kube.recorder import Recorder
from vacate.maintenance.settings import Settings
from vacate.planning.preflight import Blocker, preflight
from vacate.tasks import Wakeup, task_group
from vacate.tenants.tenancy import Tenancy, open_tenancy
from vacate.waits import Wait

log = logging.getLogger("vacate.maintenance")


@dataclass
class Replica:
    """What outlasts a term as leader. Losing the Lease must not cut short a command that is changing a machine."""

    client: Client  # writes whether or not this replica leads
    lease_seconds: float
    tasks: set[asyncio.Task[None]] = field(default_factory=set)  # stopped when the process ends


def replica_name() -> str:
    return os.environ.get("POD_NAME") or socket.gethostname()


async def _no_objection(_: Maintenance) -> str:
    return ""


@dataclass
class Cache:
    client: Client  # refuses to write once this replica has stopped leading
    replica: Replica
    settings: Settings
    namespace: str
    recorder: Recorder
    nodes: Informer[Node]
    pods: Informer[Pod]
    pdbs: Informer[PodDisruptionBudget]
    maintenances: Informer[Maintenance]
    pools: Informer[MaintenancePool]
    preemptions: Preemptions
    tenancy: Tenancy
    receives_alerts: bool = False
    supplied: dict[str, tuple[Pool, ...]] = field(default_factory=dict)
    damage: dict[str, tuple[Wait | None, Damage]] = field(default_factory=dict)  # by rule, with the halt for it
    # The rules set this. It says why the rule of a Maintenance no longer wants its first step to start, or "".
    look_again: Callable[[Maintenance], Awaitable[str]] = _no_objection
    admission_due: Wakeup = field(default_factory=Wakeup)

    def preflight(self, node: str, config: DrainConfig) -> Blocker | None:
        pods = self.pods.by(node_of, node)
        return preflight(pods, lambda namespace: self.pdbs.by(namespace_of, namespace), config, utcnow())

    def report_damage(self, rule: str, halt: Wait | None = None, damage: Damage | None = None) -> None:
        """What a rollout's watch on its finished nodes shows."""
        others = {name: known for name, known in self.damage.items() if name != rule}
        wanted = others | ({rule: (halt, damage)} if damage and damage != Damage() else {})
        if wanted != self.damage:
            self.damage = wanted
            self.admission_due.set()

    def damage_of(self, item: Maintenance) -> tuple[Wait | None, Damage]:
        return self.damage.get(item.labels.get(RULE, ""), (None, Damage()))

    def damage_wait(self, item: Maintenance) -> Wait | None:
        """Why its rule's update may not reach its node."""
        if not self.damage or item.has_run:
            return None
        halt, damage = self.damage_of(item)
        return halt or damage.workload_wait(self.pods.by(node_of, item.spec.node_name))

    def supply_pools(self, rule: str, pools: Sequence[Pool] | None) -> None:
        """Set the pools for a rule's requests that carry OWN_POOLS. With None, those requests wait."""
        if pools is None:
            self.supplied.pop(rule, None)
        else:
            self.supplied[rule] = tuple(pools)
        self.admission_due.set()


@asynccontextmanager
async def open_cache(client: Client, replica: Replica, settings: Settings, namespace: str) -> AsyncIterator[Cache]:
    """Lists everything afresh, so that a new leader sees all that the last one wrote."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        async with task_group() as group:
            nodes = group.create_task(enter(Informer(client, NODES)))
            pods = group.create_task(enter(Informer(client, PODS)))
            pdbs = group.create_task(enter(Informer(client, PDBS)))
            maintenances = group.create_task(enter(Informer(client, MAINTENANCES)))
            pools = group.create_task(enter(Informer(client, POOLS)))
        preemptions = Preemptions(pods.result())
        stack.enter_context(pods.result().listen(preemptions.on_pod))
        tenancy = await enter(open_tenancy(client, pods.result(), partial(log.warning, "pods are not told: %s")))
        if tenancy.unchecked:
            log.warning("%s", tenancy.unchecked)
        yield Cache(
            client,
            replica,
            settings,
            namespace,
            Recorder(client),
            nodes.result(),
            pods.result(),
            pdbs.result(),
            maintenances.result(),
            pools.result(),
            preemptions,
            tenancy,
        )
