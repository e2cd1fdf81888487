"""Each annotation that docs/guides/sandbox.md lists does what it says."""

import pytest

from vacate.kube.kinds import NODES, PODS
from vacate.sandbox import manifests as m
from vacate.sandbox.kubelet import heartbeat_seconds
from vacate.sandbox.stage import until


async def until_pods_are(cluster, **expected):
    def state(pod):
        return "Terminating" if pod.terminating else "Ready" if pod.ready else pod.status.phase

    async def reached():
        return {pod.name: state(pod) for pod in await cluster.pods()} == expected

    await until(reached, f"pods to be {expected}")


async def until_kubectl_shows(cluster, **expected):
    """The columns READY, STATUS and RESTARTS."""

    async def shown():
        rows = (await cluster.kubectl("get", "pods", "--no-headers", "-n", cluster.namespace)).out.splitlines()
        return {name: " ".join(rest[:3]) for name, *rest in map(str.split, rows)} == expected

    await until(shown, f"kubectl to show {expected}")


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
        await cluster.steer_pod(name, ready=ready)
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


async def test_kubectl_shows_why_a_pod_does_not_run(cluster):
    await cluster.add_nodes("a")
    await cluster.add(
        pod("plain"),
        pod("image", waiting="ImagePullBackOff"),
        pod("rejected", reject="OutOfcpu"),
        pod("crashes", crash_after="100ms", restart_after="never"),
        pod("done", run_for="0s"),
        m.pod("once", "a", annotations=m.behaviour(crash_after="0s"), restartPolicy="Never"),
    )
    rest = {"plain": "1/1 Running 0", "rejected": "0/1 OutOfcpu 0", "done": "0/1 Completed 0", "once": "0/1 Error 0"}
    await until_kubectl_shows(cluster, image="0/1 ImagePullBackOff 0", crashes="0/1 CrashLoopBackOff 0", **rest)

    await cluster.steer_pod("image", waiting=None)
    await cluster.steer_pod("crashes", crash_after=None, restart_after="0s")
    await until_kubectl_shows(cluster, image="1/1 Running 0", crashes="1/1 Running 1", **rest)


async def test_a_dead_node_reads_ready_for_its_grace_period_but_its_lease_stops(cluster):
    await cluster.add_nodes("a", "clock", annotations=m.behaviour(heartbeat="20ms"))
    await cluster.add(pod("stays"), running=1)
    await cluster.until_heartbeats("a", 2)

    killed = await cluster.start_command(*cluster.kill_kubelet_command(), env={"VACATE_NODE": "a"})
    assert (await killed.result()).status == 0
    last = await cluster.heartbeat("a")
    await cluster.until_heartbeats("clock", 3)
    assert await cluster.heartbeat("a") == last
    assert (await cluster.node("a")).ready
    await until_pods_are(cluster, stays="Ready")

    await cluster.steer_node("a", not_ready_after="50ms")
    await until_pods_are(cluster, stays="Running")
    assert (await cluster.node("a")).unreachable

    await cluster.power_on("a")
    await cluster.until_heartbeats("a")
    await until_kubectl_shows(cluster, stays="1/1 Running 0")


async def test_a_reboot_silences_the_lease_and_restarts_the_pods(cluster):
    await cluster.add_nodes("a", "clock", annotations=m.behaviour(heartbeat="20ms", restart_after="never"))
    await cluster.add(
        pod("slow"), pod("quick", restart_after="0s"), m.pod("once", "a", restartPolicy="Never"), running=3
    )

    begun = await cluster.start_command(*cluster.reboot_command("1h", status=255), env={"VACATE_NODE": "a"})
    assert (await begun.result()).status == 255
    await cluster.until_node("a", lambda node: m.PREFIX + "kubelet-stopped" in node.annotations, "to go down")
    last = await cluster.heartbeat("a")
    await cluster.until_heartbeats("clock", 3)
    assert await cluster.heartbeat("a") == last
    assert (await cluster.node("a")).ready

    await cluster.reboot("a")
    await cluster.until_heartbeats("a")
    await until_kubectl_shows(cluster, slow="0/1 Unknown 0", quick="1/1 Running 1", once="0/1 Unknown 0")
    await cluster.steer_node("a", restart_after=None)
    await until_pods_are(cluster, slow="Ready", quick="Ready", once="Failed")


async def test_a_lease_comes_and_goes_with_its_node(cluster):
    await cluster.add_nodes("bare", annotations=m.behaviour(heartbeat="none"))
    await cluster.add_nodes("a", "b", unschedulable=True)
    await cluster.until_heartbeats("a", 3)
    await cluster.client.delete(NODES, "a")
    await cluster.steer_node("b", heartbeat="none")

    async def no_leases():
        return not any([await cluster.heartbeat(name) for name in ("a", "b", "bare")])

    await until(no_leases, "the Leases to go")


@pytest.mark.parametrize(
    ("nodes", "cordoned", "seconds"), [(3, False, 10), (5000, False, 1000), (3, True, 0.25), (1000, True, 50)]
)
def test_heartbeats_slow_down_in_a_large_cluster(nodes, cordoned, seconds):
    assert heartbeat_seconds(nodes, cordoned) == seconds


async def test_a_pod_can_read_ready_from_before_a_reboot(cluster):
    await cluster.add_nodes("a", annotations=m.behaviour(restart_after="never"))
    await cluster.add(pod("stale", stale_for="never"), pod("late", stale_for="100ms"), running=2)
    await cluster.reboot("a")
    await until_pods_are(cluster, stale="Ready", late="Running")


async def test_a_node_is_a_linux_one_and_its_no_execute_taint_evicts(cluster):
    await cluster.add_nodes("a")
    patient = m.pod("patient", "a", tolerations=[{"key": "broken", "operator": "Exists"}])
    await cluster.add(m.pod("plain", nodeSelector={"kubernetes.io/os": "linux"}), patient, running=2)
    await cluster.patch_node("a", {"spec": {"taints": [{"key": "broken", "effect": "NoExecute"}]}})
    await until_pods_are(cluster, patient="Ready")
