"""The controller, as a user installs it: the Dockerfile's image and the Helm chart."""

import asyncio
import json
from contextlib import suppress

import yaml

from e2e.rig import bmc, images
from e2e.rig.cluster import condition, is_ready
from e2e.rig.layout import ROOT, RUN
from vacate import NotFoundError
from vacate.sandbox.manifests import manifest
from vacate.sandbox.stage import until

NAMESPACE = "vacate-system"
POD_SECURITY_LABEL = "pod-security.kubernetes.io/enforce"
SENTINEL_LABEL = "e2e.invalid/sentinel"  # the sentinel runs only on nodes that a scene gives this label
_API = "/apis/vacate.dev/v1alpha1"


def _job(command, image=images.BUSYBOX):
    restricted = {
        "runAsNonRoot": True,
        "runAsUser": 65532,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {"name": "step", "image": image, "command": command, "securityContext": restricted}
    return {"job": {"spec": {"containers": [container]}}}


_ACTIONS = {
    "ping": _job(bmc.command("ping")),
    "bmc-reboot": _job(bmc.command("reboot")),
    "power-off": _job(bmc.command("power-off")) | {"runOn": "OtherNode"},
    "missing-image": _job(["true"], "e2e.invalid/missing:1"),
    # A call, because a node that dies cannot report that its Job succeeded.
    "bad-patch": {"http": {"url": bmc.url("power-off")}},
}
_VALUES = {
    "image": {"repository": images.VACATE_REPOSITORY, "tag": images.VACATE_TAG},
    "config": {"actions": _ACTIONS, "allowOutOfService": True},
    "rebootAction": {"enabled": True},
    "sentinel": {"enabled": True, "interval": "1s", "nodeSelector": {SENTINEL_LABEL: "true"}},
}


class Controller:
    def __init__(self, cluster):
        self._cluster = cluster

    async def install(self):
        cluster = self._cluster
        archive = await images.vacate(cluster.tools)
        await asyncio.gather(*(node.import_image(archive) for node in cluster.nodes.values()))
        metadata = {"name": NAMESPACE, "labels": {POD_SECURITY_LABEL: "restricted"}}
        await cluster.create(manifest("v1", "Namespace", NAMESPACE, metadata=metadata), namespace="")
        values = RUN / "values.json"
        values.write_text(json.dumps(_VALUES))
        await cluster.run(
            cluster.tools.helm, "install", "vacate", ROOT / "deploy/vacate", "-n", NAMESPACE, "-f", values
        )

    async def leader(self):
        """Wait until both replicas are Ready and one leads, and return its pod."""

        async def find():
            selector = "app.kubernetes.io/name=vacate"
            pods = await self._cluster.list(f"/api/v1/namespaces/{NAMESPACE}/pods", labelSelector=selector)
            leases = await self._cluster.list(f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases")
            holders = [lease["spec"].get("holderIdentity", "").partition("_")[0] for lease in leases]
            if len(pods) == 2 and all(map(is_ready, pods)):
                return next((pod for pod in pods if pod["metadata"]["name"] in holders), None)
            return None

        return await until(find, "two Ready replicas and a leader", 180)

    async def request(self, *nodes, **spec):
        """Create a Maintenance for each node, in this order and named after it."""
        for node in nodes:
            maintenance = manifest("vacate.dev/v1alpha1", "Maintenance", node, spec={"nodeName": node} | spec)
            await self._cluster.create(maintenance, namespace="")

    async def add_rule(self, example, **trigger):
        """Create the rule in a file of examples/, with `trigger` merged into the fields of its trigger."""
        documents = yaml.safe_load_all((ROOT / "examples" / example).read_text())
        (rule,) = (document for document in documents if document["kind"] == "MaintenanceRule")
        (fields,) = rule["spec"]["trigger"].values()
        fields.update(trigger)
        await self._cluster.create(rule, namespace="")

    async def rule_reason(self, name):
        return condition(await self._cluster.get(f"{_API}/maintenancerules/{name}"), "Ready").get("reason")

    async def statuses(self):
        """By node."""
        return {item["spec"]["nodeName"]: item.get("status", {}) for item in await self.maintenances()}

    async def maintenances(self):
        return await self._cluster.list(f"{_API}/maintenances")

    async def until_phase(self, phase, *nodes):
        """Return the last one's status. An unexpected failure ends the wait."""

        async def reached():
            statuses = await self.statuses()
            failed = {name: status for name, status in statuses.items() if status.get("phase") == "Failed"}
            assert phase == "Failed" or not failed, failed
            return all(statuses.get(node, {}).get("phase") == phase for node in nodes) and statuses[nodes[-1]]

        return await until(reached, f"the Maintenances of {', '.join(nodes)} to be {phase}", 400)

    async def until_any_ends(self):
        async def ended():
            return any(status.get("phase") in ("Succeeded", "Failed") for status in (await self.statuses()).values())

        await until(ended, "a Maintenance to end", 200)

    async def reset(self):
        await self._cluster.delete(f"{_API}/maintenancerules")
        # Queued ones first, or each would be admitted as the one before it goes.
        for item in sorted(
            await self.maintenances(), key=lambda item: item.get("status", {}).get("phase") != "Pending"
        ):
            path = f"{_API}/maintenances/{item['metadata']['name']}"
            with suppress(NotFoundError):  # it may go with its rule
                await self._cluster.patch(path, {"metadata": {"annotations": {"vacate.dev/force-release": "true"}}})
                await self._cluster.delete(path)

        async def gone():
            return not await self.maintenances()

        await until(gone, "the Maintenances to go")

    async def describe(self):
        """For the report of a scene that has failed."""
        print(json.dumps(await self.statuses(), indent=1))
        for log in RUN.glob(f"*/log/pods/{NAMESPACE}_*/*/*.log"):
            print(log, *log.read_text().splitlines()[-40:], sep="\n")
