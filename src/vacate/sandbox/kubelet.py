"""Simulates the kubelet of every node. Annotations under `sandbox.vacate.dev/` steer it; see docs/guides/sandbox.md."""

import asyncio
import math
import os
import shutil
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from vacate.clock import monotonic, utcnow
from vacate.errors import NotFoundError, VacateError
from vacate.kube.client import STRATEGIC, Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import LEASES, NODES, PODS
from vacate.kube.objects import Node
from vacate.sandbox.behaviours import STOPPED, Behaviour
from vacate.sandbox.manifests import PREFIX, condition
from vacate.sandbox.plane import Sandbox
from vacate.sandbox.pods import KubeletPod, Step, next_step, status_after
from vacate.tasks import Wakeup, gather

NodeStep = Literal["renew", "delete lease", "stop", "start", "not ready", "ready", "boot"]

LEASE_NAMESPACE = "kube-node-lease"
_PODS = PODS.decoded_as(KubeletPod)
_RETRY_SECONDS = 0.2


def heartbeat_seconds(nodes: int, cordoned: bool) -> float:
    """The default interval of a Lease, among so many nodes that are cordoned, or among so many in all.

    Whoever waits for a heartbeat has cordoned the node, so only those beat fast. Each group has a limit on its
    writes per second, which keeps a sandbox of thousands of nodes idle.
    """
    return max(0.25, nodes / 20) if cordoned else max(10, nodes / 5)


def node_steps(node: Node, heartbeat: float, has_lease: bool) -> dict[NodeStep, float]:
    """What is to happen to the node, each after so many seconds of being in this answer."""
    behaviour = Behaviour(node)
    steps: dict[NodeStep, float | None] = {}
    if behaviour.get("heartbeat") == "none":
        steps["delete lease"] = 0 if has_lease else None
    elif not has_lease:
        steps["renew"] = 0
    elif not behaviour.kubelet_is_down:
        steps["renew"] = behaviour.seconds("heartbeat", f"{heartbeat:f}s")
    if not behaviour.kubelet_is_down:
        steps["start"] = 0 if STOPPED in node.annotations else None
        steps["ready"] = 0 if node.unreachable else None
    else:
        steps["stop"] = None if STOPPED in node.annotations else 0
        if not node.unreachable:
            steps["not ready"] = behaviour.seconds("not-ready-after", "0s" if behaviour.powered_off else "never")
        steps["boot"] = behaviour.seconds("reboot", "never")
    return {step: seconds for step, seconds in steps.items() if seconds is not None}


def _node_name(pod: KubeletPod) -> str:
    return pod.spec.node_name


def _cordoned(node: Node) -> bool:
    return node.cordoned


class Kubelets:
    def __init__(self, client: Client, nodes: Informer[Node], pods: Informer[KubeletPod]) -> None:
        self._client, self._nodes, self._pods = client, nodes, pods
        self._running: dict[str, tuple[Wakeup, asyncio.Task[None]]] = {}  # by node name
        self._planned: dict[str, tuple[tuple[Step, float], asyncio.Task[None]]] = {}  # by pod UID
        self._late_reports: set[asyncio.Task[None]] = set()

    def node_changed(self, old: Node | None, node: Node | None) -> None:
        known = node or old
        assert known
        if known.name not in self._running:
            wakeup = Wakeup()
            self._running[known.name] = wakeup, asyncio.create_task(self._run_node(known.name, wakeup))
        self._running[known.name][0].set()
        if node and (not old or (old.annotations, old.unreachable) != (node.annotations, node.unreachable)):
            for pod in self._pods.by(_node_name, node.name):
                self.pod_changed(pod, pod)

    async def _run_node(self, name: str, wakeup: Wakeup) -> None:
        """One write at a time, so that no heartbeat lands after the node says that its kubelet has stopped."""
        uid, has_lease = "", False
        since: dict[NodeStep, float] = {}
        while (node := self._nodes.get(name)) or has_lease:
            steps: dict[NodeStep, float] = {"delete lease": 0}
            if node and (node.uid == uid or not has_lease):
                uid, peers = node.uid, self._nodes.by(_cordoned, True) if node.cordoned else self._nodes
                steps = node_steps(node, heartbeat_seconds(len(peers), node.cordoned), has_lease)
            now = monotonic()
            # A kubelet that starts renews its Lease at once.
            since = {step: since.get(step, -math.inf if step == "renew" else now) for step in steps}
            step = min(steps, key=lambda step: since[step] + steps[step], default=None)
            if step is None or since[step] + steps[step] > now:
                await wakeup.wait(since[step] + steps[step] - now if step else None)
                continue
            try:
                await self._node_step(name, uid, step)
            except VacateError:  # the node has gone, or a test's policy is in the way
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            since[step] = monotonic()
            has_lease = step == "renew" or (has_lease and step != "delete lease")
        del self._running[name]

    async def _node_step(self, name: str, uid: str, step: NodeStep) -> None:
        if step == "delete lease":
            await self._client.delete(LEASES, name, LEASE_NAMESPACE)
            return
        if step == "renew":
            await self._renew(name)
            return
        annotations: dict[str, str | None] = {}
        status: dict[str, Any] = {}
        if step in ("stop", "start"):
            annotations = {STOPPED: "true" if step == "stop" else None}
        elif step == "not ready":
            status = {"conditions": [condition("Ready", "Unknown", "NodeStatusUnknown")]}
        else:
            status = {"conditions": [condition("Ready", "True", "KubeletReady")]}
        if step == "boot":
            await self._stop_containers(name)
            annotations = dict.fromkeys((PREFIX + "reboot", PREFIX + "power", STOPPED))
            status["nodeInfo"] = {"bootID": str(uuid.uuid4())}
        patch = {"metadata": {"uid": uid, "annotations": annotations}, "status": status}
        self._nodes.put(await self._client.patch(NODES, name, patch, subresource="status", style=STRATEGIC))

    async def _stop_containers(self, name: str) -> None:
        """Report that a reboot ended them: before the new boot ID shows, or after a pod's `stale-for`."""
        node, at_once = self._nodes.get(name), []

        async def report(pod: KubeletPod, seconds: float) -> None:
            await asyncio.sleep(seconds)
            await self._pod_step(pod.key, pod.uid, "reboot")

        for pod in self._pods.by(_node_name, name):
            if node and pod.status.phase == "Running":
                if (seconds := Behaviour(pod, node).seconds("stale-for")) == 0:
                    at_once.append(report(pod, 0))
                elif seconds:
                    self._late_reports.add(task := asyncio.create_task(report(pod, seconds)))
                    task.add_done_callback(self._late_reports.discard)
        await gather(at_once)

    async def _renew(self, name: str) -> None:
        now = utcnow().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        lease = {
            "metadata": {"name": name},
            "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now},
        }
        try:
            await self._client.patch(LEASES, name, lease, LEASE_NAMESPACE)
        except NotFoundError:
            await self._client.create(LEASES, lease, LEASE_NAMESPACE)

    def pod_changed(self, old: KubeletPod | None, pod: KubeletPod | None) -> None:
        known = pod or old
        assert known
        plan = next_step(pod, self._nodes.get(pod.spec.node_name)) if pod else None
        if planned := self._planned.get(known.uid):
            if planned[0] == plan:
                return
            self._planned.pop(known.uid)[1].cancel()

        async def later(step: Step, seconds: float) -> None:
            await asyncio.sleep(seconds)
            # Its own write replans the pod. Cancelling the request then would cost its connection.
            await asyncio.shield(self._pod_step(known.key, known.uid, step))

        if plan:
            self._planned[known.uid] = plan, asyncio.create_task(later(*plan))

    async def _pod_step(self, key: str, uid: str, step: Step) -> None:
        pod = self._pods.get(key)
        if not (pod and pod.uid == uid and (node := self._nodes.get(pod.spec.node_name))):
            return
        with suppress(VacateError):  # the pod has gone, or has changed and will be planned anew
            if step == "stop":
                await self._client.delete(_PODS, pod.name, pod.namespace, uid=uid, gracePeriodSeconds=0)
                return
            patch = {"metadata": {"uid": uid}, "status": status_after(step, pod, node)}
            self._pods.put(
                await self._client.patch(_PODS, pod.name, patch, pod.namespace, subresource="status", style=STRATEGIC)
            )


async def _simulate(sandbox: Sandbox) -> None:
    while True:
        with suppress(VacateError):  # the API server is not up yet
            async with (
                sandbox.client() as client,
                Informer(client, NODES) as nodes,
                Informer(client, _PODS, fields="spec.nodeName!=") as pods,
            ):
                kubelets = Kubelets(client, nodes, pods)
                with nodes.listen(kubelets.node_changed), pods.listen(kubelets.pod_changed):
                    for node in nodes.values():
                        kubelets.node_changed(None, node)
                    await asyncio.Event().wait()
        await asyncio.sleep(_RETRY_SECONDS)


async def _main(sandbox: Sandbox, owner: int) -> None:
    async with asyncio.TaskGroup() as group:
        simulation = group.create_task(_simulate(sandbox))
        if owner:
            while os.getppid() == owner:
                await asyncio.sleep(0.5)
            simulation.cancel()
            sandbox.down()
            shutil.rmtree(sandbox.folder, ignore_errors=True)  # a sandbox with an owner is a temporary one


if __name__ == "__main__":
    asyncio.run(_main(Sandbox(Path(sys.argv[1])), int(sys.argv[2])))
