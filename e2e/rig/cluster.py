"""The cluster as a scene sees it: nodes, the API, and the commands that a user would run."""

import asyncio
import json
from contextlib import asynccontextmanager

from e2e.rig import images
from e2e.rig.bmc import Bmc
from e2e.rig.control_plane import ControlPlane
from e2e.rig.layout import NODES, RUN, SERVICE_RANGE, node_address, node_pod_range
from e2e.rig.node import Node
from e2e.rig.shell import run
from tests.support.commands import VACATE, Running
from vacate.sandbox.stage import create, until

PODS = "/api/v1/namespaces/default/pods"
_COMMAND_SECONDS = 600
_WORKLOADS = [f"/apis/apps/v1/namespaces/default/{kind}" for kind in ("deployments", "statefulsets", "daemonsets")]


def condition(item, kind):
    return next((entry for entry in item.get("status", {}).get("conditions", []) if entry["type"] == kind), {})


def is_ready(item):
    return condition(item, "Ready").get("status") == "True" and "deletionTimestamp" not in item["metadata"]


class Cluster:
    def __init__(self, tools, pause_image_file):
        self.tools = tools
        self.control_plane = ControlPlane(tools)
        self.nodes = {name: Node(name, tools, self.control_plane, pause_image_file) for name in NODES}
        self.bmc = Bmc(self.nodes, self.evictable_pods)
        self._commands = []

    @classmethod
    @asynccontextmanager
    async def running(cls, tools):
        cluster = cls(tools, await images.busybox(tools))
        async with cluster.control_plane.client:
            await run("ip", "route", "add", SERVICE_RANGE, "dev", "br0")
            for name in NODES:
                await run("ip", "route", "add", node_pod_range(name), "via", node_address(name))
            await cluster.control_plane.start()
            await cluster.bmc.start()
            try:
                await cluster.power_on_all()
                await cluster.control_plane.until_pods_can_be_created()
                await cluster._until_nodes_have_leases()
                yield cluster
            finally:
                await cluster.bmc.stop()
                await asyncio.gather(*(node.power_off() for node in cluster.nodes.values()))

    async def get(self, path, **query):
        return json.loads(await self.control_plane.client.request("GET", path, query=query))

    async def list(self, path, **query):
        return (await self.get(path, **query))["items"]

    async def create(self, *manifests, namespace="default"):
        await create(self.control_plane.client, *manifests, namespace=namespace)

    async def patch(self, path, body):
        await self.control_plane.client.request("PATCH", path, body, content_type="application/merge-patch+json")

    async def delete(self, path, options=None, **query):
        await self.control_plane.client.request("DELETE", path, options, query=query)

    async def node(self, name):
        return await self.get(f"/api/v1/nodes/{name}")

    async def cordoned(self):
        nodes = await self.list("/api/v1/nodes", fieldSelector="spec.unschedulable=true")
        return [node["metadata"]["name"] for node in nodes]

    async def set_unschedulable(self, names, value):
        for name in names:
            await self.patch(f"/api/v1/nodes/{name}", {"spec": {"unschedulable": value}})

    async def evictable_pods(self, node):
        return [
            pod["metadata"]["name"]
            for pod in await self.list("/api/v1/pods", fieldSelector=f"spec.nodeName={node}")
            if not any(owner["kind"] in ("DaemonSet", "Job") for owner in pod["metadata"].get("ownerReferences", []))
        ]

    async def start(self, *command):
        """Start a command in the hub. It is killed when the scene ends."""
        print("$", *command)
        self._commands.append(await Running.start(command, RUN, {"KUBECONFIG": str(self.control_plane.kubeconfig)}))
        return self._commands[-1]

    async def run(self, *command, status=0):
        running = await self.start(*command)
        try:
            result = await running.result(_COMMAND_SECONDS)
        finally:
            print(running.out + running.err)
        assert result.status == status, result.err
        return result

    async def vacate(self, *args, status=0):
        return await self.run(*VACATE, *args, status=status)

    async def roll(self, nodes, busybox_command, *flags, status=0):
        command = (self.tools.busybox, *busybox_command)
        return await self.vacate("roll", *nodes, *flags, "--", *command, status=status)

    async def kubectl(self, *args):
        return await self.run(self.tools.kubernetes / "kubectl", *args)

    async def until_booted(self, name):
        """Until the kubelet of the node's present boot has reported Ready."""

        async def booted():
            self.nodes[name].check_running()
            found = await self.list("/api/v1/nodes", fieldSelector=f"metadata.name={name}")
            if not found or found[0]["status"]["nodeInfo"]["bootID"] != self.nodes[name].boot_id:
                return False
            taints = {taint["key"] for taint in found[0]["spec"].get("taints", [])}
            return is_ready(found[0]) and taints <= {"node.kubernetes.io/unschedulable"}

        await until(booted, f"{name} to be Ready", 240)

    async def _until_nodes_have_leases(self):
        """A new node can be Ready for 10 s before its first heartbeat, and without a Lease, Vacate trusts Ready."""

        async def all_have_one():
            return len(await self.list("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases")) == len(NODES)

        await until(all_have_one, "the nodes' Leases")

    async def power_on_all(self):
        await asyncio.gather(*(node.power_on() for node in self.nodes.values() if not node.is_on))
        for name in NODES:
            await self.until_booted(name)

    async def reset(self):
        """Undo a scene, however it ended."""
        await asyncio.gather(*(command.kill() for command in self._commands))
        self._commands.clear()
        await self.bmc.until_idle()
        self.bmc.calls.clear()
        for path in _WORKLOADS:
            await self.delete(path)
        await self.delete("/api/v1/namespaces/default/services", labelSelector="app")
        for name in NODES:
            metadata = (await self.node(name))["metadata"]
            ours = {
                part: {key: None for key in metadata[part] if "vacate.dev/" in key}
                for part in ("labels", "annotations")
            }
            body = {"metadata": ours, "spec": {"unschedulable": False, "taints": None}}
            await self.patch(f"/api/v1/nodes/{name}", body)
        await self.power_on_all()

        async def no_pods():
            await self.delete(PODS, {"gracePeriodSeconds": 0})
            return not await self.list("/apis/apps/v1/namespaces/default/replicasets") and not await self.list(PODS)

        await until(no_pods, "the scene's pods to go")

    async def describe(self):
        """For the report of a scene that has failed."""
        for node in await self.list("/api/v1/nodes"):
            print(node["metadata"]["name"], node["spec"], condition(node, "Ready"))
        for pod in await self.list("/api/v1/pods"):
            print(pod["metadata"]["name"], pod["spec"].get("nodeName"), pod["status"]["phase"], f"{is_ready(pod)=}")
        events = await self.list("/api/v1/events")
        for event in sorted(events, key=lambda event: int(event["metadata"]["resourceVersion"]))[-80:]:
            when = event["lastTimestamp"] or event["eventTime"]
            print(when, event["involvedObject"]["name"], event["reason"], event.get("message"))
