"""The chart and `plan` on a control plane that is as strict as GKE's and OpenShift's."""

import asyncio
import json

import pytest

from tests.support.controller import chart, request, start_controller
from tests.support.maintenances import release
from vacate import DrainOptions
from vacate.api.keys import SURGED
from vacate.errors import ApiError
from vacate.kube.kinds import NAMESPACES, REPLICA_SETS
from vacate.sandbox import manifests as m
from vacate.sandbox import stage
from vacate.sandbox.plane import Sandbox

CRITICAL = {
    "scopeName": "PriorityClass",
    "operator": "In",
    "values": ["system-node-critical", "system-cluster-critical"],
}
LIMITS = m.manifest("apiserver.config.k8s.io/v1", "ResourceQuotaConfiguration", "") | {
    "limitedResources": [{"resource": "pods", "matchScopes": [CRITICAL]}]
}
del LIMITS["metadata"]
ADMISSION = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "AdmissionConfiguration",
    "plugins": [{"name": "ResourceQuota", "configuration": LIMITS}],
}


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    (admission := tmp_path_factory.mktemp("strict") / "admission.json").write_text(json.dumps(ADMISSION))
    strict = {
        "admission-control-config-file": admission,
        "enable-admission-plugins": "OwnerReferencesPermissionEnforcement,PodTolerationRestriction",
    }

    class Strict(Sandbox):
        def _start(self, name, flags):
            super()._start(name, flags | strict if name == "kube-apiserver" else flags)

    with asyncio.Runner() as runner:
        context = Strict.temporary()
        yield runner.run(context.__aenter__())
        runner.run(context.__aexit__(None, None, None))


async def test_the_charts_pods_start_and_its_role_can_undo_a_surge(controlled):
    cluster = controlled
    await cluster.add_nodes("a")
    db = m.deployment("db")  # its replacement has nowhere to go
    await cluster.add(db, m.budget("db", minAvailable=1), running=1)
    await start_controller(cluster)

    async def surged():
        return [pod for pod in await cluster.pods("a") if SURGED in pod.labels]

    async def undone():
        return not await surged()

    await request(cluster, "one", "a", drain={"surge": True})
    await stage.until(surged, "the surge")
    await release(cluster, "one")
    await stage.until(undone, "the surge to be undone")

    namespace = await cluster.add_namespace()
    with pytest.raises(ApiError, match="insufficient quota"):
        await cluster.add(m.pod("critical", priorityClassName="system-cluster-critical"), namespace=namespace)
    objects = {item["kind"]: item for item in await chart(cluster, namespace=namespace)}
    quota = objects["ResourceQuota"]
    await cluster.add(quota, namespace=namespace)
    # As the quota controller would, which pauses for a minute or two after CRDs have been added.
    counted = {"status": {"hard": quota["spec"]["hard"], "used": {"pods": "0"}}}
    await cluster.client.patch(stage.kind_of(quota), "vacate", counted, namespace, subresource="status")
    await cluster.add(objects["Deployment"], running=2, namespace=namespace)


async def test_plan_takes_a_500_from_an_admission_plugin_for_a_refusal(cluster):
    await cluster.add_nodes("a", "b")
    changes = {
        "critical": {"priorityClassName": "system-cluster-critical"},
        "tolerant": {"tolerations": [{"key": "gpu", "operator": "Exists"}]},
    }
    sets = [m.deployment(name, affinity=m.prefer("a")) | {"kind": "ReplicaSet"} for name in changes]
    await cluster.add(*sets, running=2)
    for name, spec in changes.items():
        await cluster.client.patch(REPLICA_SETS, name, {"spec": {"template": {"spec": spec}}}, cluster.namespace)
    allowed = [{"key": f"node.kubernetes.io/{key}", "operator": "Exists"} for key in ("not-ready", "unreachable")]
    annotations = {"scheduler.alpha.kubernetes.io/tolerationsWhitelist": json.dumps(allowed)}
    await cluster.client.patch(NAMESPACES, cluster.namespace, {"metadata": {"annotations": annotations}})

    async def refusals():  # admission learns of the annotation from a cache
        async with cluster.connect() as connection:
            plan = await connection.plan("a", DrainOptions(dry_run="server"))
        found = sorted((item.object, item.message) for item in plan.findings if item.code == "ReplacementRefused")
        return len(found) == 2 and found

    (_, critical), (_, tolerant) = await stage.until(refusals, "both refusals")
    assert "insufficient quota to match these scopes" in critical
    assert "conflict with its namespace whitelist" in tolerant
