"""The SR-IOV network operator's and OpenShift's resources, cut down, and a simulated SR-IOV config daemon."""

import asyncio
from collections.abc import Callable

from vacate.errors import NotFoundError
from vacate.kube.client import APPLY, Client
from vacate.kube.kinds import NODES, Kind
from vacate.kube.objects import Node, Object
from vacate.sandbox.manifests import Labels, Manifest, behaviour, manifest
from vacate.sandbox.stage import until
from vacate.tasks import gather

PREFIX = "sriovnetwork.openshift.io/"
RESOURCE = "openshift.io/sriov"  # give nodes `allocatable={RESOURCE: "8"}`

NODE_STATES = Kind("sriovnetwork.openshift.io/v1", "sriovnetworknodestates", Object)
POOL_CONFIGS = Kind("sriovnetwork.openshift.io/v1", "sriovnetworkpoolconfigs", Object)
MACHINE_CONFIG_POOLS = Kind("machineconfiguration.openshift.io/v1", "machineconfigpools", Object)
MACHINE_CONFIGS = Kind("machineconfiguration.openshift.io/v1", "machineconfigs", Object)
INFRASTRUCTURES = Kind("config.openshift.io/v1", "infrastructures", Object)
DEFINITIONS = Kind("apiextensions.k8s.io/v1", "customresourcedefinitions", Object)


async def install(client: Client) -> None:
    """Define the operator's two kinds, and wait until they are served. It may be called again."""
    await gather(
        [
            _define(client, NODE_STATES, "SriovNetworkNodeState", "Namespaced"),
            _define(client, POOL_CONFIGS, "SriovNetworkPoolConfig", "Namespaced"),
        ]
    )


async def install_openshift(client: Client) -> None:
    """Define OpenShift's kinds. The cluster counts as OpenShift once it has an Infrastructure named `cluster`."""
    await gather(
        [
            _define(client, MACHINE_CONFIG_POOLS, "MachineConfigPool", "Cluster"),
            _define(client, MACHINE_CONFIGS, "MachineConfig", "Cluster"),
            _define(client, INFRASTRUCTURES, "Infrastructure", "Cluster"),
        ]
    )


async def _define(client: Client, kind: Kind[Object], name: str, scope: str) -> None:
    group, version = kind.api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": name, "plural": kind.plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    full_name = f"{kind.plural}.{group}"
    body = manifest(DEFINITIONS.api_version, "CustomResourceDefinition", full_name, spec=spec)
    await client.patch(DEFINITIONS, full_name, body, style=APPLY)

    async def served() -> bool:
        try:
            await client.list(kind)
        except NotFoundError:
            return False
        return True

    await until(served, f"{full_name} to be served")


def node_state(name: str, *, marked: bool = True) -> Manifest:
    """A node's state before any drainer has seen it. `marked` hands the node to an external drainer."""
    metadata = {"name": name, "annotations": {PREFIX + "use-external-drainer": "true"} if marked else {}}
    return manifest(NODE_STATES.api_version, "SriovNetworkNodeState", name, metadata=metadata)


def pool_config(name: str, labels: Labels | None = None, **spec: object) -> Manifest:
    """`pool_config("edge", {"zone": "a"}, maxUnavailable=2)`."""
    selection = {} if labels is None else {"nodeSelector": {"matchLabels": dict(labels)}}
    return manifest(POOL_CONFIGS.api_version, "SriovNetworkPoolConfig", name, spec=selection | spec)


def containers(resource: str = RESOURCE) -> list[Manifest]:
    """The `containers` of a pod that uses one virtual function."""
    return [{"name": "main", "image": "registry.example/vnf:1", "resources": {"limits": {resource: "1"}}}]


class ConfigDaemon:
    """The config daemon's side of the handshake, for one node. `reconfigure` is the whole of it."""

    def __init__(self, client: Client, namespace: str, node: str, seconds: float = 120) -> None:
        self._client, self._namespace, self._node, self._seconds = client, namespace, node, seconds

    async def reconfigure(self, *, reboot: bool = False, work_seconds: float = 0) -> None:
        """Ask for a drain, wait for it, work or reboot, and return once the drainer has given the node back."""
        await self.until_ready()
        await self.ask("Reboot_Required" if reboot else "Drain_Required")
        await self.until_told("DrainComplete")
        if reboot:
            await self._reboot(work_seconds)
        else:
            await asyncio.sleep(work_seconds)
        await self.ask("Idle")
        await self.until_told("Idle")

    async def until_ready(self) -> None:
        """The daemon does nothing until a drainer has initialised both annotations."""
        await self._until(
            lambda found: PREFIX + "desired-state" in found and found.get(PREFIX + "current-state") == "Idle",
            "its annotations to be initialised",
        )

    async def ask(self, state: str) -> None:
        await self._client.patch(NODES, self._node, {"metadata": {"annotations": {PREFIX + "state": state}}})
        desired = {"metadata": {"annotations": {PREFIX + "desired-state": state}}}
        await self._client.patch(NODE_STATES, self._node, desired, self._namespace)

    async def told(self) -> str | None:
        """What the drainer last said."""
        return (await self._annotations()).get(PREFIX + "current-state")

    async def until_told(self, state: str) -> None:
        await self._until(lambda found: found.get(PREFIX + "current-state") == state, state)

    async def _annotations(self) -> dict[str, str]:
        return (await self._client.get(NODE_STATES, self._node, self._namespace)).annotations

    async def _until(self, holds: Callable[[dict[str, str]], bool], what: str) -> None:
        async def check() -> bool:
            return holds(await self._annotations())

        await until(check, f"{what} on {self._node}", self._seconds)

    async def _reboot(self, seconds: float) -> None:
        order = {"metadata": {"annotations": behaviour(reboot=f"{seconds:f}s")}}
        before = await self._client.patch(NODES, self._node, order)

        async def back() -> Node | None:
            node = await self._client.get(NODES, self._node)
            return node if node.ready and node.boot_id != before.boot_id else None

        await until(back, f"{self._node} to reboot", self._seconds)
