"""Each annotation that docs/sandbox.md lists does what it says."""

from vacate.kube.client import STRATEGIC
from vacate.kube.kinds import PODS
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until


async def until_pods_are(cluster, **expected):
    def state(pod):
        return "Terminating" if pod.terminating else "Ready" if pod.ready else pod.status.phase

    async def reached():
        return {pod.name: state(pod) for pod in await cluster.pods()} == expected

    await until(reached, f"pods to be {expected}")


def pod(name, **behaviour):
    return m.pod(name, "a", annotations=m.behaviour(**behaviour))


async def test_how_pods_start_and_finish(cluster):
    await cluster.add_nodes("a")
    await cluster.add(
        pod("plain"),
        pod("slow", start_after="300ms"),
        pod("stuck", start_after="never"),
        pod("sick", ready="false"),
        pod("done", run_for="100ms"),
        pod("crashed", run_for="0s", exit_code="1"),
    )
    rest = {"slow": "Ready", "stuck": "Pending", "done": "Succeeded", "crashed": "Failed"}
    await until_pods_are(cluster, plain="Ready", sick="Running", **rest)

    for name, ready in (("plain", "false"), ("sick", "true")):
        patch = {"metadata": {"annotations": m.behaviour(ready=ready)}}
        await cluster.client.patch(PODS, name, patch, cluster.namespace, style=STRATEGIC)
    await until_pods_are(cluster, plain="Running", sick="Ready", **rest)


async def test_a_pod_stops_within_its_grace_period_unless_it_hangs(cluster):
    await cluster.add_nodes("a")
    await cluster.add(pod("hangs", stop_after="never"), pod("plain"), pod("slow", stop_after="1h"), running=3)
    for name in ("hangs", "plain", "slow"):
        await cluster.client.delete(PODS, name, cluster.namespace, gracePeriodSeconds=1)
    await until_pods_are(cluster, hangs="Terminating")


async def test_a_dead_node_confirms_nothing_until_it_has_rebooted(cluster):
    await cluster.add_nodes("a")
    before = await cluster.node("a")
    await cluster.add(pod("leaves"), pod("stays"), running=2)

    await cluster.power_off("a")
    await cluster.client.delete(PODS, "leaves", cluster.namespace)
    await until_pods_are(cluster, leaves="Terminating", stays="Running")

    await cluster.patch_node("a", {"metadata": {"annotations": m.behaviour(reboot="100ms")}})
    await until_pods_are(cluster, stays="Ready")
    after = await cluster.node("a")
    assert after.ready
    assert after.boot_id != before.boot_id
    assert not any(key.startswith(m.PREFIX) for key in after.annotations)
