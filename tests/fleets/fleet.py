"""One scene's namespace and nodes, on a control plane that it shares with others."""

import asyncio
import json
import random
import time
from contextlib import suppress

from tests.fleets.judge import Judge, app_of, is_serving
from tests.planning.random_clusters import Tenant
from tests.planning.snapshots import HOST, asking
from vacate.errors import ApiError, NotFoundError
from vacate.kube import kinds
from vacate.kube.client import STRATEGIC
from vacate.sandbox import manifests as m
from vacate.sandbox.behaviours import STOPPED


class Fleet(Tenant):
    """`nodes` and `raw_pods` have the API server's JSON, which whoever watches passes to `saw`."""

    now = staticmethod(time.monotonic)

    def __init__(self, client, pods, pdbs, scene, tasks):
        super().__init__(client, pods, pdbs, f"fleet-{scene.seed}")
        self.scene, self.rng, self._tasks = scene, random.Random(scene.seed), tasks
        self.delay = self.rng.uniform(4, 10)  # of what comes later
        self.due, self.nodes, self.raw_pods = [], {}, {}
        self._breaks, self._broken = [], set()
        floors = {app.name: app.floor * scene.can_spare for app in scene.apps if not app.broken}
        is_wide = scene.room == "much" and scene.background not in ("autoscaler", "a node is deleted", "a node fails")
        self.judge = Judge(floors, scene.width * is_wide)

    def saw(self, item, *, deleted):
        meta, current = item["metadata"], None if deleted else item
        known, key = (self.nodes, meta["name"]) if item["kind"] == "Node" else (self.raw_pods, meta["uid"])
        known.pop(key, None) if deleted else known.update({key: item})
        if item["kind"] == "Node":
            self.judge.saw_node(key, current)
        else:
            self.judge.saw_pod(key, current, self.now())
            self._break_if_due(item)

    def pods_on(self, node):
        return [pod for pod in self.raw_pods.values() if pod["spec"].get("nodeName", "") == node]

    def untouched_nodes(self):
        present = (name for name in self.due if name in self.nodes and name not in self.judge.updated)
        return [name for name in present if not self.nodes[name]["spec"].get("unschedulable")]

    def untouched_node(self):
        return self.rng.choice(self.untouched_nodes() or [None])

    async def build(self):
        scene = self.scene
        await self.open()
        await asyncio.gather(*(self.add_node(f"n{number}", due=True) for number in range(scene.nodes)))
        agent = m.daemon_set("agent", tolerations=[self._own], nodeSelector={"tenant": self.namespace})
        pdbs = [m.budget(app.name, **app.pdb) for app in scene.apps if app.pdb]
        for apart in (True, False):  # those first, so that they find their nodes free
            apps = [app for app in scene.apps if app.apart == apart]
            await self.add(*map(self._manifest, apps), *([agent, *pdbs] if apart else ()))
            names = {app.name for app in apps}
            await self.until(
                lambda apps=apps, names=names: (
                    sum(bool(p.spec.node_name) for p in self.pods() if p.labels["app"] in names)
                    == sum(app.replicas for app in apps)
                ),
                "the pods to be placed",
            )
        await self.until_settled(2 * scene.nodes + sum(app.replicas for app in scene.apps if not app.broken), len(pdbs))

    def _manifest(self, app):
        spec = {"containers": asking(cpu="1")}
        if app.apart:
            term = {"labelSelector": {"matchLabels": {"app": app.name}}, "topologyKey": HOST}
            spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        made = self.workload(
            m.deployment if app.kind == "Deployment" else m.stateful_set, app.name, app.replicas, **spec
        )
        broken = {"image": {"waiting": "ImagePullBackOff"}, "probe": {"ready": "false"}}.get(app.broken, {})
        made["spec"]["template"]["metadata"]["annotations"] |= m.behaviour(start_after=f"{app.start}s", **broken)
        if app.recreate:
            made["spec"]["strategy"] = {"type": "Recreate"}
        return made

    async def add_node(self, name, *, due):
        labels = {"due": self.namespace} if due else {}
        labels |= {"karpenter.sh/nodepool": "default"} if self.scene.background == "autoscaler" else {}
        await self.add_global(self.node(name, labels, {"cpu": str(self.scene.slots), "example.com/gpu": "8"}))
        node = await self.client.get(kinds.NODES, self.node_name(name))
        self.due += [node.name] if due else []
        static = m.pod(f"store-{node.name}", node.name, annotations={"kubernetes.io/config.mirror": "store"})
        owner = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid, "controller": True}
        static["metadata"] |= {"labels": {"app": "store"}, "ownerReferences": [owner]}
        await self.add(static)

    def later(self, seconds, work):
        async def run():
            try:
                await asyncio.sleep(seconds)
                with suppress(NotFoundError):
                    await work
            finally:
                work.close()

        self._tasks.append(asyncio.create_task(run()))

    async def steer_node(self, node, **behaviour):
        await self.client.patch(kinds.NODES, node, {"metadata": {"annotations": m.behaviour(**behaviour)}})

    async def stop_kubelet(self, node, **behaviour):
        await self.steer_node(node, **behaviour)
        await self.until(
            lambda: node not in self.nodes or STOPPED in self.nodes[node]["metadata"].get("annotations", {}),
            "a kubelet to stop",
        )

    async def set_status(self, node, **status):
        await self.client.patch(kinds.NODES, node, {"status": status}, subresource="status", style=STRATEGIC)

    async def set_taint(self, node, key, *, present=True):
        while True:
            current = json.loads(await self.client.request("GET", kinds.NODES.path(name=node)))
            taints = [taint for taint in current["spec"]["taints"] if taint["key"] != key]
            taints += [{"key": key, "effect": "NoSchedule"}] if present else []
            version = {"resourceVersion": current["metadata"]["resourceVersion"]}
            try:
                await self.client.patch(kinds.NODES, node, {"metadata": version, "spec": {"taints": taints}})
                return
            except ApiError as error:
                if error.code != 409:
                    raise

    async def steer_pods(self, node, apps, **behaviour):
        """Returns once a pod that is to be unready is seen so."""
        for pod in (pod for pod in self.pods_on(node) if app_of(pod) in apps):
            await self._steer_pod(pod, behaviour)
        if behaviour.get("ready") == "false":
            await self.until(
                lambda: not any(is_serving(pod) for pod in self.pods_on(node) if app_of(pod) in apps), "a probe"
            )

    async def _steer_pod(self, pod, behaviour):
        patch = {"metadata": {"annotations": m.behaviour(**behaviour)}}
        with suppress(NotFoundError):
            await self.client.patch(kinds.PODS, pod["metadata"]["name"], patch, self.namespace)

    def break_pods(self, applies):
        """From now on, a pod fails its probe if `applies(app, node)`."""
        self._breaks.append(applies)
        for pod in self.raw_pods.values():
            self._break_if_due(pod)

    def _break_if_due(self, pod):
        uid, node = pod["metadata"]["uid"], pod["spec"].get("nodeName")
        if node and uid not in self._broken and any(applies(app_of(pod), node) for applies in self._breaks):
            self._broken.add(uid)
            self.later(0, self._steer_pod(pod, {"ready": "false"}))

    async def remove(self):
        await self.client.request("DELETE", kinds.DAEMON_SETS.path(self.namespace))
        await super().remove()
