"""What other tools read: node conditions, the metric of held nodes, Argo CD's health checks, and the chart's roles."""

import json
import re

import yaml

from tests.support.controller import CHART, add_pool, chart, request, start_controller, until_phase
from tests.support.maintenances import change, release
from tests.support.triggers import add_rule
from vacate.api.maintenance import MAINTENANCES
from vacate.api.pool import POOLS
from vacate.api.rule import RULES
from vacate.controller.held_nodes import CONDITIONS
from vacate.kube.client import STRATEGIC
from vacate.kube.kinds import NODES, PODS
from vacate.sandbox import manifests, programs
from vacate.sandbox.stage import until


async def test_a_held_node_has_lifecycle_conditions_and_a_metric(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b")
    foreign = {"status": {"conditions": [{"type": "Drained", "status": "True", "reason": "AdminRequested"}]}}
    await cluster.client.patch(NODES, "b", foreign, subresource="status", style=STRATEGIC)
    await cluster.add(manifests.pod("slow", "a"), running=1)
    await cluster.steer_pod("slow", stop_after="never")
    controller = await start_controller(cluster)

    async def until_conditions(name, *expected):
        def true(node):
            return {item.type for item in node.status.conditions if item.status == "True"} & CONDITIONS.keys()

        await cluster.until_node(name, lambda node: true(node) == set(expected), f"to have {expected}")

    async def held():
        return re.findall(r'^vacate_node_held_seconds{node="(\w+)"}', (await controller.get("/metrics"))[1], re.M)

    await request(cluster, "disk", "a", drain={"force": True})
    await until_conditions("a", "MaintenanceInProgress", "DrainInProgress")
    await cluster.client.delete(PODS, "slow", cluster.namespace, gracePeriodSeconds=0)
    await until_conditions("a", "MaintenanceInProgress", "Drained")
    assert await held() == ["a"]
    await request(cluster, "queued", "b")
    await until_conditions("b", "Drained", "MaintenancePlanned")
    await release(cluster, "queued")
    await release(cluster, "disk")
    await until_conditions("a")
    await until_conditions("b", "Drained")
    assert await held() == []


def as_lua(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"[{as_lua(key)}]={as_lua(item)}" for key, item in value.items()) + "}"
    return "{" + ",".join(map(as_lua, value)) + "}" if isinstance(value, list) else json.dumps(value)


def kstatus(item):
    """The rules of sigs.k8s.io/cli-utils for a custom resource, by which Flux waits."""
    status, generation = item.get("status", {}), item["metadata"]["generation"]
    conditions = {condition["type"]: condition["status"] for condition in status.get("conditions", ())}
    if status.get("observedGeneration", generation) != generation or conditions.get("Reconciling") == "True":
        return "InProgress"
    if conditions.get("Stalled") == "True":
        return "Failed"
    return "Current" if conditions.get("Ready", "True") == "True" else "InProgress"


async def test_argo_cds_health_checks_and_kstatus_on_real_objects(controlled):
    cluster = controlled
    lua = await programs.install("lua", ["lua"]) / "lua"
    scripts = yaml.safe_load((CHART.parent / "argocd-health.yaml").read_text())["data"]

    async def until_health(kind, name, expected):
        async def reached():
            item = await cluster.raw(kind, name)
            script = scripts[f"resource.customizations.health.vacate.dev_{item['kind']}"]
            program = f"obj = {as_lua(item)}; string = nil; print((function() {script} end)().status)"
            result = await (await cluster.start_command(lua, "-e", program)).result()
            assert result.status == 0, result.err
            return result.out.strip() == expected

        await until(reached, f"{name} to be {expected}")

    await cluster.add_nodes("a", "b")
    await add_pool(cluster, "all", maxUnavailable=2)
    await add_pool(cluster, "gated", maxUnavailable=1, nodeSelector={"matchLabels": {"x": "y"}}, gate="missing")
    await add_rule(cluster, "good", {"condition": {"type": "KernelDeadlock"}})
    await add_rule(cluster, "tokenless", {"alert": {}})
    await request(cluster, "held", "a")
    await request(cluster, "failed", "b", steps=[{"action": "broken"}])
    await request(cluster, "invalid", "b", steps=[{"action": "missing"}])
    await request(cluster, "queued", "c")
    for kind, name in ((MAINTENANCES, "held"), (POOLS, "all"), (RULES, "good")):
        await until_health(kind, name, "Progressing")
        assert kstatus(await cluster.raw(kind, name)) == "InProgress"

    await start_controller(cluster, config={"actions": {"broken": {"command": ["false"]}}})
    for kind, name in ((MAINTENANCES, "held"), (POOLS, "all"), (RULES, "good")):
        await until_health(kind, name, "Healthy")
        assert kstatus(await cluster.raw(kind, name)) == "Current"
    for kind, name in ((MAINTENANCES, "failed"), (MAINTENANCES, "invalid"), (POOLS, "gated"), (RULES, "tokenless")):
        await until_health(kind, name, "Degraded")
        assert kstatus(await cluster.raw(kind, name)) == ("InProgress" if kind is RULES else "Failed")
    await until_phase(cluster, "queued", "Pending")
    await until_health(MAINTENANCES, "queued", "Progressing")
    await change(cluster, "queued", spec={"suspend": True})
    await until_health(MAINTENANCES, "queued", "Suspended")


async def test_the_charts_roles_allow_their_commands_and_no_more(controlled):
    cluster = controlled
    roles = {item["metadata"]["name"]: item["rules"] for item in await chart(cluster, template="roles")}

    async def user(*names):
        name, rules = f"{cluster.namespace}-{names[0]}", [rule for role in names for rule in roles[f"vacate-{role}"]]
        await cluster.add_global(manifests.manifest("rbac.authorization.k8s.io/v1", "ClusterRole", name, rules=rules))
        binding = {"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [{"kind": "User", "name": name}]}
        await cluster.add_global(
            manifests.manifest("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", name, **binding)
        )
        return cluster.sandbox.kubeconfig_for(name)

    viewer, requester = await user("viewer", "history"), await user("requester")
    await cluster.add_nodes("a")
    await start_controller(cluster)

    asked = await cluster.vacate("request", "-l", "kubernetes.io/hostname=a", "--wait", kubeconfig=requester)
    assert asked.status == 0 and "its pods were not checked" in asked.err
    state = json.loads((await cluster.vacate("status", "-o", "json", kubeconfig=viewer)).out)
    assert (state["controller"]["state"], state["forbidden"], len(state["maintenances"])) == ("Leading", [], 1)
    assert (await cluster.vacate("history", kubeconfig=viewer)).status == 0
    assert "forbidden" in (await cluster.vacate("release", "a", kubeconfig=viewer)).err
    assert "forbidden" in (await cluster.vacate("pause", "--all", kubeconfig=requester)).err
    assert (await cluster.vacate("release", "a", kubeconfig=requester)).status == 0
