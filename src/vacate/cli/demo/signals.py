"""The world around the controller in the triggers scene: five parties, each wanting one node of the same pool."""

import secrets
from pathlib import Path

import aiohttp

from vacate.admin import repair_queue
from vacate.api.common import API_VERSION
from vacate.api.maintenance import MAINTENANCES, Maintenance
from vacate.api.rule import RULES, maintenance_name
from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.errors import VacateError
from vacate.kube.client import STRATEGIC, Client
from vacate.kube.kinds import DAEMON_SETS, NODES, PODS
from vacate.sandbox import manifests as m
from vacate.sandbox import sriov, stage
from vacate.sandbox.manifests import Manifest
from vacate.tasks import gather

LIMIT = 2
WORKERS = tuple(f"worker-{number}" for number in range(1, 7))
TARGETS = dict(zip(("deadlock", "disk", "sriov", "driver", "reset"), WORKERS, strict=False))  # by rule
SIGNALS = {
    "deadlock": "a node condition: KernelDeadlock",
    "disk": "an alert: DiskFailing",
    "sriov": "the SR-IOV config daemon: Drain_Required",
    "driver": "a new revision of the driver's DaemonSet",
    "reset": "vacate repair add reset",
}
NEW_DRIVER = "registry.example/driver:2"
_PODS = 14
_PATIENCE = 120.0


def _job(name: str) -> Manifest:
    return {"job": m.template(name, annotations=m.behaviour(run_for="500ms"), restartPolicy="Never")}


CONFIGURATION = {"actions": {"reset": _job("reset"), "healthy": _job("healthy")}}


class Parties:
    """The controller needs CONFIGURATION, and `token_file` for its alerts."""

    def __init__(self, client: Client, namespace: str, folder: Path) -> None:
        self._client, self._namespace = client, namespace
        self._daemon = sriov.ConfigDaemon(client, namespace, TARGETS["sriov"], _PATIENCE)
        self._token, self._since = secrets.token_urlsafe(), ""
        self.token_file = folder / "alert-token"
        self.token_file.write_text(self._token)

    def cluster_objects(self) -> list[Manifest]:
        """The nodes, their pool, and a rule for each trigger."""
        labels = {name: {"pool": "workers"} for name in WORKERS}
        labels[TARGETS["driver"]]["gpu"] = "true"
        triggers = {
            "deadlock": {"condition": {"type": "KernelDeadlock", "clearFor": "1s"}},
            "disk": {"alert": {"matchLabels": {"alertname": "DiskFailing"}, "whenResolved": "Release"}},
            "sriov": {"sriov": {"namespace": self._namespace}},
            "driver": {"daemonSetUpdate": {"namespace": self._namespace, "name": "driver"}},
            "reset": {"repair": {"operation": "reset"}},
        }
        rules: dict[str, Manifest] = {name: {"trigger": trigger} for name, trigger in triggers.items()}
        rules["reset"]["template"] = {"steps": [{"action": "reset", "until": {"action": "healthy"}}]}
        pool = {"nodeSelector": {"matchLabels": {"pool": "workers"}}, "maxUnavailable": LIMIT}
        return [
            *(m.node(name, labels[name], {sriov.RESOURCE: "8"}) for name in WORKERS),
            m.manifest(API_VERSION, "MaintenancePool", "workers", spec=pool),
            *(m.manifest(API_VERSION, "MaintenanceRule", name, spec=spec) for name, spec in rules.items()),
        ]

    def workloads(self) -> list[Manifest]:
        """For the namespace, once the nodes exist and the SR-IOV operator's kinds are installed."""
        slow = m.behaviour(start_after="500ms", stop_after="500ms")
        driver = m.daemon_set("driver", nodeSelector={"gpu": "true"}, annotations=slow)
        driver["spec"]["updateStrategy"] = {"type": "OnDelete"}
        return [
            m.deployment("web", 12, annotations=slow),
            m.budget("web", maxUnavailable=3),
            m.deployment("router", containers=sriov.containers(), affinity=m.prefer(TARGETS["sriov"])),
            driver,
            sriov.node_state(TARGETS["sriov"]),
            sriov.pool_config("workers", {"pool": "workers"}, maxUnavailable=LIMIT),
        ]

    async def until_settled(self) -> None:
        """Until the workloads are whole and the controller runs every rule."""

        async def running() -> bool:
            rules = await self._client.list(RULES)
            return all(rule.status.conditions and rule.status.conditions[0].status == "True" for rule in rules)

        await stage.until_running(self._client, _PODS, self._namespace)
        await stage.until(running, "every rule to be ready", _PATIENCE)
        await self._daemon.until_ready()

    async def signal(self, url: str) -> None:
        """All five at once. `url` is the controller's."""
        self._since = timestamp(utcnow())
        update = {"spec": {"template": {"spec": {"containers": [{"name": "main", "image": NEW_DRIVER}]}}}}
        await gather(
            [
                self._set_condition("True"),
                self._alert(url, "firing"),
                self._daemon.ask("Drain_Required"),
                self._client.patch(DAEMON_SETS, "driver", update, self._namespace, style=STRATEGIC),
                repair_queue.add(self._client, "reset", TARGETS["reset"]),
            ]
        )

    async def until_contended(self) -> None:
        """Until the pool is full and a request waits. Three parties keep their nodes until `finish`, so it comes."""

        async def contended() -> bool:
            found = await self._client.list(MAINTENANCES)
            held = sum(item.status.admitted_at is not None for item in found)
            return held >= LIMIT and any(item.status.phase == "Pending" for item in found)

        await stage.until(contended, "the pool to be full", _PATIENCE)

    async def finish(self, url: str) -> None:
        """Each party does its work once it has its node, and lets go. Returns when all nodes are back."""

        async def mend_kernel() -> None:
            await self._until_phase("deadlock", "Drained")
            await self._set_condition("False")

        async def swap_disk() -> None:
            await self._until_phase("disk", "Drained")
            await self._alert(url, "resolved")

        async def configure_network() -> None:
            await self._daemon.until_told("DrainComplete")
            await self._daemon.ask("Idle")
            await self._daemon.until_told("Idle")

        async def new_driver() -> bool:
            pods = await self._client.request("GET", PODS.path(self._namespace), query={"labelSelector": "app=driver"})
            return NEW_DRIVER.encode() in pods

        async def all_back() -> bool:
            return all(item.status.phase == "Succeeded" for item in await self._client.list(MAINTENANCES))

        await gather([mend_kernel(), swap_disk(), configure_network()])
        await stage.until(new_driver, "the new driver", _PATIENCE)
        await stage.until(all_back, "every node to be released", _PATIENCE)
        await self.until_settled()

    async def _until_phase(self, rule: str, phase: str) -> None:
        async def reached() -> Maintenance | None:
            found = await self._client.find(MAINTENANCES, name)
            return found if found and found.status.phase == phase else None

        name = maintenance_name(rule, TARGETS[rule])
        await stage.until(reached, f"{name} to be {phase}", _PATIENCE)

    async def _set_condition(self, status: str) -> None:
        condition = {"type": "KernelDeadlock", "status": status, "lastTransitionTime": timestamp(utcnow())}
        patch = {"status": {"conditions": [condition]}}
        await self._client.patch(NODES, TARGETS["deadlock"], patch, subresource="status", style=STRATEGIC)

    async def _alert(self, url: str, status: str) -> None:
        labels = {"alertname": "DiskFailing", "instance": f"{TARGETS['disk']}:9100"}
        body = {"version": "4", "alerts": [{"status": status, "labels": labels, "startsAt": self._since}]}
        headers = {"Authorization": f"Bearer {self._token}"}

        async def stored() -> bool:
            """As Alertmanager does, it tries again after a 5xx or no answer."""
            try:
                async with aiohttp.request("POST", f"{url}/v1/alerts", json=body, headers=headers) as reply:
                    if 400 <= reply.status < 500:
                        raise VacateError(f"the controller refused the alert: {await reply.text()}")
                    return reply.ok
            except aiohttp.ClientError:
                return False

        await stage.until(stored, "the controller to take the alert", _PATIENCE)
