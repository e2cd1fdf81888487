"""The Helm chart, with real helm against the sandbox. No container runs there: its pods are simulated."""

import json
import re
import signal

import pytest
import yaml

from tests.support.controller import CHART, chart, helm, request, service_account_token, start_controller, until_gone
from tests.support.triggers import add_rule, until_rule
from vacate.api.crds import definitions
from vacate.api.keys import LEASE_NAME, NAMESPACE
from vacate.cli import root
from vacate.kube.kinds import LEASES, NAMESPACES, PODS
from vacate.sandbox import manifests, stage

EVERYTHING = {
    "config": {"allowDeadline": True, "actions": {"reboot": {"command": ["ssh", "{address}", "reboot"]}}},
    "alerts": {"tokenSecret": "token", "clustersSecret": "others"},
    "tls": {"secret": "certificate"},
    "image": {"repository": "registry.example/vacate", "tag": 7},
    "podLabels": {"team": "platform"},
    "podAnnotations": {"prometheus.io/scrape": "true"},
    "service": {"annotations": {"team": "platform"}},
    "rbac": {"extraRules": [{"apiGroups": [""], "resources": ["endpoints"], "verbs": ["get"]}]},
    "extraEnv": [{"name": "SITE", "value": "east"}],
    "extraVolumes": [{"name": "ssh", "secret": {"secretName": "ssh"}}],
    "extraVolumeMounts": [{"name": "ssh", "mountPath": "/ssh"}],
}


def values_file(cluster, values):
    path = cluster.home / "values.json"
    path.write_text(json.dumps(values))
    return path


def test_the_charts_definitions_are_the_generated_ones():
    shipped = list(yaml.safe_load_all((CHART / "crds" / "vacate.yaml").read_text()))
    assert shipped == definitions(), "run: python -m vacate.api.crds > deploy/vacate/crds/vacate.yaml"


def test_the_chart_has_the_packages_version():
    version = re.search(r'^version = "(.*)"', (CHART.parents[1] / "pyproject.toml").read_text(), re.MULTILINE)[1]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


async def test_with_every_option_the_server_accepts_the_objects_and_the_controller_its_flags(cluster):
    values = values_file(cluster, EVERYTHING)
    linted = await helm(cluster, "lint", "--strict", CHART, "-f", values)
    assert linted.status == 0, linted.out
    rendered = await helm(cluster, "template", "ops", CHART, "-n", cluster.namespace, "-f", values)
    (cluster.home / "all.yaml").write_text(rendered.out)
    applied = await cluster.kubectl("apply", "--dry-run=server", "-f", cluster.home / "all.yaml")
    assert applied.status == 0, applied.err

    objects = {
        item["kind"]: item
        for item in yaml.safe_load_all(rendered.out)
        if item and item["metadata"]["name"] == "ops-vacate"
    }
    assert yaml.safe_load(objects["ConfigMap"]["data"]["config.yaml"]) == EVERYTHING["config"]
    (container,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == "registry.example/vacate:7"
    assert container["readinessProbe"]["httpGet"]["scheme"] == "HTTPS"
    assert container["securityContext"]["readOnlyRootFilesystem"]

    name, *flags = container["args"]
    root.get_command(None, name).make_context(name, list(flags))
    paths = [flag.partition("=")[2] for flag in flags if "=/" in flag]
    mounts = tuple(mount["mountPath"] for mount in container["volumeMounts"])
    assert len(paths) == 5 and all(path.startswith(mounts) for path in paths)


@pytest.mark.parametrize(
    ("toleration", "refused"),
    [
        ({"operator": "Exists"}, True),
        ({"operator": "Exists", "effect": "NoSchedule"}, True),
        ({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}, True),
        ({"operator": "Exists", "effect": "NoExecute"}, False),
    ],
    ids=["everything", "every NoSchedule", "the cordon", "every NoExecute"],
)
async def test_the_cordon_is_never_tolerated(cluster, toleration, refused):
    result = await helm(cluster, "template", CHART, "-f", values_file(cluster, {"tolerations": [toleration]}))
    assert (result.status != 0, "tolerates the cordon" in result.err) == (refused, refused)


@pytest.mark.parametrize(
    ("values", "granted"),
    [
        ({}, []),
        ({"config": {"actions": {"job": {"command": ["true"]}}}}, []),
        ({"config": {"actions": {"ping": {"job": {"spec": {}}}}}}, ["jobs"]),
        ({"rebootAction": {"enabled": True}, "rbac": {"sriov": True}}, ["sriovnetworknodestates", "jobs"]),
    ],
    ids=["by default", "a command", "a Job", "reboots and SR-IOV"],
)
async def test_permissions_are_off_until_needed(cluster, values, granted):
    rules = (rule for role in await chart(cluster, values, "rbac") for rule in role.get("rules", ()))
    written = (name for rule in rules if {"create", "patch"} & set(rule["verbs"]) for name in rule["resources"])
    assert [name for name in written if name in ("jobs", "sriovnetworknodestates")] == granted


async def test_the_service_account_has_no_permission_that_would_widen_its_own(controlled):
    async def allowed(verb, group, resource, namespace="", name=""):
        attributes = {"verb": verb, "group": group, "resource": resource, "namespace": namespace, "name": name}
        spec = {"user": f"system:serviceaccount:{NAMESPACE}:vacate", "resourceAttributes": attributes}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return json.loads(await controlled.client.request("POST", path, {"spec": spec}))["status"]["allowed"]

    assert await allowed("create", "batch", "jobs", NAMESPACE)
    assert await allowed("watch", "batch", "jobs") and await allowed("create", "", "events", "a-tenant")
    assert await allowed("watch", "coordination.k8s.io", "leases", "kube-node-lease")
    assert await allowed("update", "", "configmaps", NAMESPACE, "vacate-ledger")
    for denied in (
        ("get", "", "secrets", NAMESPACE),
        ("patch", "coordination.k8s.io", "leases", "kube-node-lease"),
        ("create", "batch", "jobs", "default"),
        ("create", "", "pods", "default"),
        ("delete", "", "nodes"),
        ("patch", "apps", "deployments", "default"),
        ("patch", "policy", "poddisruptionbudgets", "default"),
        ("patch", "vacate.dev", "maintenancepools"),
        ("create", "vacate.dev", "maintenancerules"),
        ("delete", "vacate.dev", "maintenancerules"),
        ("update", "", "configmaps", NAMESPACE, "vacate"),  # its own configuration
        ("patch", "coordination.k8s.io", "leases", NAMESPACE, "another"),
    ):
        assert not await allowed(*denied), denied


async def test_the_installed_controller_drains_the_node_that_its_leader_runs_on(controlled):
    cluster, client, namespace = controlled, controlled.client, controlled.namespace
    await cluster.add_nodes("a", "b")
    await client.patch(
        NAMESPACES, namespace, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    )
    # A simulated pod stays until this test has ended its process, as a kubelet would have it.
    values = values_file(cluster, {"podAnnotations": manifests.behaviour(stop_after="never")})
    installed = await helm(cluster, "install", "own", CHART, "--skip-crds", "-n", namespace, "-f", values)
    try:
        assert installed.status == 0, installed.err
        await stage.until_running(client, 2, namespace)
        first, second = await client.list(PODS, namespace)
        assert first.spec.node_name != second.spec.node_name
        token = await service_account_token(cluster, namespace, "own-vacate")

        async def run(pod):
            env = {"POD_NAME": pod.name, "POD_NAMESPACE": namespace}
            return await start_controller(cluster, "--lease-duration=1h", token=token, env=env)

        leader = await run(first)
        await leader.command.until_says('"leading"')
        await (await run(second)).command.until_says("standing by")

        async def evicted():
            return (await client.get(PODS, first.name, namespace)).terminating

        await request(cluster, "own", first.spec.node_name)
        await stage.until(evicted, "the leader to evict its own pod")
        leader.command.signal(signal.SIGTERM)
        assert (await leader.command.result()).status == 0
        await client.delete(PODS, first.name, namespace, gracePeriodSeconds=0)

        waited = await cluster.kubectl("wait", "--for=condition=Drained", "maintenance/own", "--timeout=90s")
        assert waited.status == 0, waited.err
        assert (await client.get(LEASES, LEASE_NAME, namespace)).spec.holder_identity.startswith(second.name)
        await stage.until_running(client, 2, namespace)
        assert await cluster.pods(first.spec.node_name) == []

        assert (await cluster.kubectl("delete", "maintenance", "own")).status == 0
        await until_gone(cluster, "own")
        assert not (await cluster.node(first.spec.node_name)).spec.unschedulable

        # An SR-IOV rule says which value it lacks, and no upgrade takes its permissions away.
        await add_rule(cluster, "nics", {"sriov": {"namespace": namespace}})
        assert "rbac.sriov" in await until_rule(cluster, "nics", "TriggerFailed")
        upgrade = ("upgrade", "own", CHART, "-n", namespace, "--dry-run=server")
        assert "rule nics" in (await helm(cluster, *upgrade)).err
        assert (await helm(cluster, *upgrade, "--set=rbac.sriov=true")).status == 0
    finally:
        await helm(cluster, "uninstall", "own", "-n", namespace)


async def test_the_manual_names_every_metric(controlled):
    controller = await start_controller(controlled)
    await controller.command.until_says('"leading"')
    _, text = await controller.get("/metrics")
    exported = set(re.findall(r"^# TYPE (vacate_\w+)(?<!_created) ", text, re.MULTILINE))
    manual = (CHART.parents[1] / "docs/guides/monitoring.md").read_text()
    assert set(re.findall(r"vacate_\w+", manual)) == exported
