"""The chart's reboot sentinel and reboot action. The sentinel's process runs here, with its pod's own token."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support.controller import chart, start_controller, until_phase
from tests.support.triggers import apply_example
from vacate.api.keys import NAMESPACE, REBOOT_REQUIRED
from vacate.api.maintenance import MAINTENANCES
from vacate.api.pool import POOLS
from vacate.cli import root
from vacate.controller.sentinel import needs_reboot, system_warning
from vacate.errors import ApiError, VacateError
from vacate.kube.client import Client
from vacate.kube.kinds import JOBS, NODES, PODS
from vacate.kube.kubeconfig import ConnectOptions
from vacate.sandbox import stage


async def add_sentinel(cluster):
    """A kubeconfig for each node's pod, and the pods' arguments."""
    objects = await chart(
        cluster,
        {"sentinel": {"enabled": True, "interval": "100ms", "nodeSelector": None}},
        "sentinel",
        cluster.namespace,
    )
    await cluster.add_global(*(item for item in objects if "namespace" not in item["metadata"]))
    await cluster.add(*(item for item in objects if "namespace" in item["metadata"]), running=2)
    kubeconfigs = {}
    for pod in await cluster.client.list(PODS, cluster.namespace):
        bound = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
        path = f"/api/v1/namespaces/{cluster.namespace}/serviceaccounts/vacate-sentinel/token"
        reply = json.loads(await cluster.client.request("POST", path, {"spec": {"boundObjectRef": bound}}))
        user = {"token": reply["status"]["token"]}
        kubeconfigs[pod.spec.node_name] = cluster.sandbox.write_kubeconfig(cluster.home / pod.name, user)
    (daemon_set,) = (item for item in objects if item["kind"] == "DaemonSet")
    return kubeconfigs, daemon_set["spec"]["template"]["spec"]["containers"][0]["args"]


async def start_sentinel(cluster, node, kubeconfig, args, says="no reboot required"):
    """Return the file that it looks for."""
    (host := cluster.home / node).mkdir()
    words = (word.replace("$(NODE_NAME)", node).replace("/host", str(host)) for word in args)
    await (await cluster.start(*words, kubeconfig=kubeconfig)).until_says(says)
    return host / "reboot-required"


async def test_the_sentinel_labels_its_own_node_and_can_change_nothing_else(cluster):
    await cluster.add_nodes("a", "b")
    kubeconfigs, args = await add_sentinel(cluster)
    system = {"status": {"nodeInfo": {"osImage": "Red Hat Enterprise Linux 9.4"}}}
    await cluster.client.patch(NODES, "a", system, subresource="status")
    file = await start_sentinel(cluster, "a", kubeconfigs["a"], args, says="Linux 9.4 is not known to create")

    async with Client(ConnectOptions(kubeconfig=str(kubeconfigs["a"]))) as client:

        async def refusal(node, patch):
            try:
                await client.patch(NODES, node, patch, dry_run=True)
            except ApiError as error:
                return str(error)
            return ""

        label = {"metadata": {"labels": {REBOOT_REQUIRED: "true"}}}
        assert "only the node that it runs on" in await stage.until(lambda: refusal("b", label), "the policy")
        for patch in (
            {"spec": {"unschedulable": True}},
            {"metadata": {"labels": {"pool": "other"}}},
            {"metadata": {"labels": {"kubernetes.io/hostname": None}}},
            {"metadata": {"annotations": {"vacate.dev/held-by": "{}"}}},
        ):
            assert "only the label" in await refusal("a", patch)

    file.touch()
    await cluster.until_node("a", lambda node: node.labels.get(REBOOT_REQUIRED) == "true", "to be labelled")
    file.unlink()
    await cluster.until_node("a", lambda node: REBOOT_REQUIRED not in node.labels, "to lose the label")


BAD_VALUES = {
    "sentinel.path": {"sentinel": {"enabled": True, "path": "reboot-required"}},
    "rebootAction.command": {"rebootAction": {"enabled": True, "command": "reboot"}},
    "config.actions": {"rebootAction": {"enabled": True}, "config": {"actions": {"reboot": {"command": ["true"]}}}},
}


@pytest.mark.parametrize(("field", "values"), BAD_VALUES.items(), ids=BAD_VALUES.keys())
async def test_a_bad_chart_value_is_named(cluster, field, values):
    with pytest.raises(AssertionError, match=field):
        await chart(cluster, values)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("A", "name of a node"),
        ("a --interval=0", "--interval"),
        ("a --file={}", "--file"),
        ("a --file={}/x/y", "--file"),
    ],
)
def test_bad_usage_is_refused_before_any_connection(words, expected, tmp_path):
    with pytest.raises(VacateError, match=expected):
        root.main(["sentinel", *words.format(tmp_path).split(), f"--kubeconfig={tmp_path}/none"], standalone_mode=False)


async def test_the_example_reboots_the_node_that_has_the_file_and_releases_it(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b")
    kubeconfigs, args = await add_sentinel(cluster)
    file = await start_sentinel(cluster, "a", kubeconfigs["a"], args)
    (config_map,) = await chart(cluster, {"rebootAction": {"enabled": True}}, "config")
    await apply_example(cluster, "reboot-required.yaml")
    await cluster.client.patch(POOLS, "nodes", {"spec": {"windows": None}})
    await start_controller(cluster, config=yaml.safe_load(config_map["data"]["config.yaml"]))

    file.touch()
    (job,) = await stage.until(lambda: cluster.client.list(JOBS, NAMESPACE), "the reboot's Job")
    pod = (await cluster.raw(JOBS, job.name, NAMESPACE))["spec"]["template"]["spec"]
    assert (pod["nodeName"], pod["hostPID"], pod["containers"][0]["command"][-1]) == ("a", True, "reboot")
    file.unlink()
    await cluster.reboot("a")
    done = await until_phase(cluster, "reboot.a", "Succeeded")
    await cluster.until_node("a", lambda node: not node.cordoned and REBOOT_REQUIRED not in node.labels, "to be back")
    assert [item.uid for item in await cluster.client.list(MAINTENANCES)] == [done.uid]


@pytest.mark.parametrize(
    ("wanted", "present", "required"),
    [("reboot-required", "reboot-needed", True), ("reboot-required", "other", False), ("own", "reboot-needed", False)],
)
def test_suses_file_counts_beside_debians(wanted, present, required, tmp_path):
    (tmp_path / present).touch()
    assert needs_reboot(tmp_path / wanted) is required


@pytest.mark.parametrize(
    ("file", "os_image", "warns"),
    [
        ("reboot-required", "Ubuntu 24.04.1 LTS", False),
        ("reboot-required", "SUSE Linux Enterprise Server 15 SP6", False),
        ("reboot-required", "Rocky Linux 9.4 (Blue Onyx)", True),
        ("own", "Rocky Linux 9.4 (Blue Onyx)", False),
    ],
)
def test_a_system_that_creates_no_file_is_named(file, os_image, warns):
    assert (os_image in system_warning(Path(file), os_image)) is warns
