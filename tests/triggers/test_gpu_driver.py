"""The GPU example, with DaemonSets as the GPU operator makes them."""

import pytest

from tests.support.controller import start_controller, until_phase
from tests.support.triggers import edit_rule, example, until_maintenance, until_rule
from vacate.kube.kinds import DAEMON_SETS
from vacate.sandbox import manifests as m
from vacate.sandbox import stage

pytestmark = pytest.mark.usefixtures("controlled")

COMPONENT = {"app.kubernetes.io/component": "nvidia-driver"}


def containers(digest):
    return [{"name": "main", "image": "driver", "env": [{"name": "DRIVER_CONFIG_DIGEST", "value": digest}]}]


def driver(name, digest):
    apart = {"labelSelector": {"matchLabels": COMPONENT}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    made = m.daemon_set(name, labels=COMPONENT, affinity=affinity, containers=containers(digest))
    made["metadata"]["labels"] = COMPONENT
    made["spec"]["updateStrategy"] = {"type": "OnDelete"}
    return made


def gpu_job(name):
    limits = {"limits": {"nvidia.com/gpu": "1"}}
    return m.pod(name, "a", containers=[{"name": "main", "image": "job", "resources": limits}])


async def start(cluster, **drain):
    await cluster.add_nodes("a", labels={"nvidia.com/gpu.present": "true"}, allocatable={"nvidia.com/gpu": "8"})
    await cluster.add(driver("old", "one"), gpu_job("train"), m.pod("web", "a"), running=3)
    pool, rule = example("gpu-driver-update.yaml")
    rule["spec"]["trigger"]["daemonSetUpdate"]["namespace"] = cluster.namespace
    rule["spec"]["template"]["drain"] |= {"force": True} | drain
    await stage.create(cluster.client, pool, rule)
    await start_controller(cluster)


async def publish(cluster, chart, digest, **behaviour):
    metadata = {"labels": {"chart": chart}, "annotations": m.behaviour(**{"ready": None} | behaviour)}
    template = {"metadata": metadata, "spec": {"containers": containers(digest)}}
    await cluster.client.patch(DAEMON_SETS, "old", {"spec": {"template": template}}, cluster.namespace)


async def until_driver(cluster, labels):
    await stage.until(lambda: cluster.pods("a", labels), f"a driver with {labels}")


async def tenants(cluster):
    return sorted(pod.name for pod in await cluster.pods("a", "!app.kubernetes.io/component"))


async def test_gpu_pods_leave_only_when_the_config_digest_changes(cluster):
    await start(cluster, enabled=False)
    assert "drain.resources does nothing" in await until_rule(cluster, "gpu", "Invalid")
    await edit_rule(cluster, "gpu", template={"drain": {"enabled": True}})

    await publish(cluster, "2", "one")
    await until_driver(cluster, "chart=2")
    await until_phase(cluster, "gpu.a", "Succeeded")
    assert await tenants(cluster) == ["train", "web"]

    # A new driver appears while a restart with no drain is under way.
    await publish(cluster, "3", "one", ready="false")
    await until_driver(cluster, "chart=3")
    assert await tenants(cluster) == ["train", "web"]
    await publish(cluster, "4", "two")
    await until_driver(cluster, "chart=4")
    assert await tenants(cluster) == ["web"]
    await until_phase(cluster, "gpu.a", "Succeeded")
    await until_rule(cluster, "gpu", "Running")


async def test_an_orphaned_driver_is_replaced_after_the_pods_that_use_it(cluster):
    await start(cluster, resources=[], resourceClaims=[])
    await cluster.steer_pod("train", stop_after="never")
    await cluster.client.delete(DAEMON_SETS, "old", cluster.namespace, propagationPolicy="Orphan")
    new = driver("new", "one")
    new["spec"]["template"]["spec"]["nodeSelector"] = {"managed": "yes"}
    await cluster.add(new)
    assert "a runs the orphaned pod" in await until_rule(cluster, "gpu", "OrphanedPod")

    await cluster.patch_node("a", {"metadata": {"labels": {"managed": "yes"}}})
    await until_maintenance(cluster, "gpu.a", lambda item: "train" in item.status.waiting_for, "draining")
    assert [pod.terminating for pod in await cluster.pods("a", "app=old")] == [False]
    await cluster.steer_pod("train", stop_after="0s")
    await until_phase(cluster, "gpu.a", "Succeeded")
    assert [pod.labels["app"] for pod in await cluster.pods("a")] == ["new"]
    await until_rule(cluster, "gpu", "Running")
