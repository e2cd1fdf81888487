"""A rule of each trigger, over some nodes, and its signal. They have one shape, so a fault can take any."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime

import aiohttp

from tests.chaos.doors import step
from tests.chaos.rule_watcher import rule_of
from tests.chaos.scene import MAINTENANCES, PATIENCE, SRIOV
from tests.chaos.watcher import is_agent, labels, phase, ready
from vacate.admin import repair_queue
from vacate.errors import VacateError
from vacate.kube.client import STRATEGIC
from vacate.sandbox import manifests as m
from vacate.sandbox import sriov, stage

ALERT_TOKEN = "chaos"
RULES = "/apis/vacate.dev/v1alpha1/maintenancerules"


class Rule:
    """Its `version` is its own name, so that its failure halts no other work."""

    def __init__(self, scene, nodes, *steps, **spec):
        self._scene, self.nodes, self.name = scene, nodes, scene.name("rule")
        self.label, self._time = f"due.example/{self.name}", 0
        among = {"key": "kubernetes.io/hostname", "operator": "In", "values": list(nodes)}
        template = {"version": self.name, "steps": list(steps) or [step("patch"), step("call")]}
        self._spec = {"nodeSelector": {"matchExpressions": [among]}, "maxNodes": 3, "template": template}
        self._spec |= self._own_spec(self._spec) | spec

    def _new_time(self):
        """Times have whole seconds, and each episode needs its own."""
        self._time = max(self._time + 1, int(time.time()) + 1)
        return datetime.fromtimestamp(self._time, UTC).isoformat()

    async def apply(self):
        body = m.manifest("vacate.dev/v1alpha1", "MaintenanceRule", self.name, spec=self._spec)
        await self._scene.api("POST", RULES, body)
        return self

    async def edit(self, **spec):
        await self._scene.api("PATCH", f"{RULES}/{self.name}", {"spec": spec})

    async def delete(self):
        await self._scene.api("DELETE", f"{RULES}/{self.name}")

    async def signal(self, node):
        await self._scene.journal.note("signal", rule=self.name, node=node, on=True)
        await self._set(node, True)
        await self._scene.caught_up()

    async def clear(self, node):
        if node in self._scene.watcher.nodes:
            await self._set(node, False)
        await self._scene.journal.note("signal", rule=self.name, node=node, on=False)
        await self._scene.caught_up()

    @property
    def reason(self):
        conditions = self._scene.watcher.rules.get(self.name, {}).get("status", {}).get("conditions", [{}])
        return conditions[0].get("reason")

    def request(self, node):
        return self._scene.watcher.maintenances.get(f"{self.name}.{node}")

    def status(self, node):
        return (self.request(node) or {}).get("status", {})

    def is_due(self, node):
        return (self.name, node) in self._scene.watcher.due

    async def until_phase(self, node, *phases):
        """Or until its work has ended."""

        def reached():
            return (self.request(node) and phase(self.request(node)) in phases) or not self.is_due(node)

        await self._scene.until(reached, f"{self.name}.{node} to be {phases}")

    async def until_answered(self):
        with suppress(AssertionError):  # the watcher says which node is left
            await self._scene.until(lambda: not any(map(self.is_due, self.nodes)), "the rule's work")
        await self._scene.journal.note("rule_over", rule=self.name, nodes=self.nodes)

    async def until_idle(self, node):
        def idle():
            return not self.request(node) or phase(self.request(node)) in ("Succeeded", "Failed")

        await self._scene.until(idle, f"{self.name}.{node} to end or go")

    async def finish(self):
        """Once its work has ended, remove it with its signals and its Maintenances."""
        scene = self._scene
        await self.until_answered()
        await self.delete()
        for node in self.nodes:
            await self.clear(node)
        while left := [name for name, item in scene.watcher.maintenances.items() if rule_of(item) == self.name]:
            uid = scene.watcher.maintenances[left[0]]["metadata"]["uid"]
            await scene.api("DELETE", f"{MAINTENANCES}/{left[0]}")

            def gone(name=left[0], uid=uid):
                return scene.watcher.maintenances.get(name, {}).get("metadata", {}).get("uid") != uid

            await scene.until(gone, f"{left[0]} to go")


class Condition(Rule):
    def _own_spec(self, spec):
        return {"trigger": {"condition": {"type": "Faulty", "clearFor": "1s"}}}

    async def _set(self, node, on):
        self._new_time()
        await asyncio.sleep(max(0, self._time - 1 - time.time()))
        since = datetime.fromtimestamp(self._time - 1, UTC).isoformat()
        patch = {"status": {"conditions": [{"type": "Faulty", "status": str(on), "lastTransitionTime": since}]}}
        await self._scene.cluster.client.request("PATCH", f"/api/v1/nodes/{node}/status", patch, None, STRATEGIC)


class Fence(Rule):
    def _own_spec(self, spec):
        return {"trigger": {"condition": {"type": "Ready", "status": "Unknown", "for": "2s"}}, "maxNodes": 1}

    async def _set(self, node, on):
        if on:
            await self._scene.machines.stop_kubelet(node, power="off")
        else:
            await self._scene.power_on(node)
        await self._scene.until(lambda: ready(self._scene.watcher.nodes[node]) != on, f"a change to {node}")

    async def power_off_in_storm(self, node):
        """That is no signal."""
        await self._set(node, True)


class Alert(Rule):
    def _own_spec(self, spec):
        self._since = {}
        return {"trigger": {"alert": {"matchLabels": {"alertname": self.name}, "whenResolved": "Release"}}}

    async def _set(self, node, on):
        """As Alertmanager does, it tries again after a 5xx or no answer."""
        if not (since := self._since.setdefault(node, self._new_time()) if on else self._since.pop(node, None)):
            return
        alert = {"labels": {"alertname": self.name, "instance": node}, "startsAt": since}
        body = {"version": "4", "alerts": [alert | {"status": "firing" if on else "resolved"}]}
        options = {"headers": {"Authorization": f"Bearer {ALERT_TOKEN}"}, "timeout": aiohttp.ClientTimeout(40)}

        async def stored():
            for replica in list(self._scene.replicas.values()):
                with suppress(aiohttp.ClientError, TimeoutError):
                    async with aiohttp.request("POST", f"{replica.url}/v1/alerts", json=body, **options) as reply:
                        if reply.ok:
                            return True
            return False

        await stage.until(stored, "a replica to store the alert", PATIENCE)


class Label(Rule):
    def _own_spec(self, spec):
        return {"trigger": {"node": {"label": self.label}}}

    async def _set(self, node, on):
        await self._scene.patch_node(node, {"metadata": {"labels": {self.label: "" if on else None}}})


class Rollout(Label):
    """The signal is that it selects the node."""

    def _own_spec(self, spec):
        return {"trigger": {"rollout": {"version": self.name}}, "nodeSelector": {"matchLabels": {self.label: ""}}}


class Repair(Rule):
    """The machine is broken until a step has run there."""

    def _own_spec(self, spec):
        steps = [step("call", until={"action": "healthy", "interval": "500ms"})]
        return {"trigger": {"repair": {"operation": self.name}}, "template": spec["template"] | {"steps": steps}}

    async def _set(self, node, on):
        broken = self._scene.machines.broken
        (broken.add if on else broken.discard)(node)

        async def queued():
            with suppress(VacateError):  # the last entry is still going, or the API server is down
                return await repair_queue.add(self._scene.cluster.client, self.name, node)

        if on:
            await stage.until(queued, "the repair to be queued", PATIENCE)


class Driver(Rule):
    """It has one node, the first."""

    def _own_spec(self, spec):
        namespace = self._scene.cluster.namespace
        self._path = f"/apis/apps/v1/namespaces/{namespace}/daemonsets"
        return {"trigger": {"daemonSetUpdate": {"namespace": namespace, "name": self.name}}, "template": {}}

    def _pods(self):
        pods = self._scene.watcher.pods_on(self.nodes[0])
        return [pod for pod in pods if is_agent(pod) and labels(pod)["app"] == self.name]

    async def apply(self):
        driver = m.daemon_set(self.name, nodeSelector={"kubernetes.io/hostname": self.nodes[0]})
        driver["spec"]["updateStrategy"] = {"type": "OnDelete"}
        await self._scene.api("POST", self._path, driver)
        await self._scene.until(lambda: any(map(ready, self._pods())), "the driver")
        return await super().apply()

    async def _set(self, node, on):
        if on:
            update = {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}
            await self._scene.api("PATCH", f"{self._path}/{self.name}", update)

    async def finish(self):
        await super().finish()
        await self._scene.api("DELETE", f"{self._path}/{self.name}")


class Sriov(Rule):
    """The scene's own rule, and a config daemon that needs a reboot."""

    def _own_spec(self, spec):
        self.name, self._daemons = SRIOV, []
        return {}

    async def apply(self):
        return self

    async def _set(self, node, on):
        scene = self._scene
        daemon = sriov.ConfigDaemon(scene.cluster.client, scene.cluster.namespace, node, PATIENCE)

        async def work():
            await scene.until(lambda: phase(self.request(node)) == "Drained", "the daemon's drain")
            await daemon.until_told("DrainComplete")
            await scene.journal.note("daemon", rule=SRIOV, node=node, works=True)
            await scene.until_heartbeats(node, 4)
            await scene.journal.note("daemon", rule=SRIOV, node=node, works=False)
            await daemon.ask("Idle")
            await daemon.until_told("Idle")

        await daemon.until_ready()
        await daemon.ask("Reboot_Required")
        self._daemons.append(asyncio.create_task(work()))

    async def finish(self):
        await self.until_answered()
        await asyncio.gather(*self._daemons)
