"""Every node is rebooted, one at a time, while two services with no PodDisruptionBudget serve requests."""

from e2e.rig import bmc
from e2e.rig.layout import NODES
from e2e.rig.traffic import under_traffic


async def check_each_was_rebooted_once_and_empty(cluster):
    calls = sorted((call.node, call.operation, call.pods) for call in cluster.bmc.calls)
    assert calls == [(name, "reboot", []) for name in NODES]
    assert await cluster.cordoned() == []


async def test_kubectl_loop_loses_requests(cluster, record):
    async with under_traffic(cluster, "node-1") as traffic:
        for name in NODES:
            await cluster.kubectl("drain", name, "--ignore-daemonsets")
            await cluster.run(cluster.tools.busybox, *bmc.command("reboot", name))
            await cluster.bmc.until_idle()
            await cluster.until_booted(name)
            await cluster.kubectl("uncordon", name)

    record("Reboot all: `kubectl drain` in a loop", traffic)
    await check_each_was_rebooted_once_and_empty(cluster)
    assert traffic.single.failures, "the measurement cannot see an outage"


async def test_roll_fails_no_request(cluster, record):
    async with under_traffic(cluster, "node-1") as traffic:
        await cluster.roll(NODES, bmc.command("reboot"), "--expect-reboot")

    record("Reboot all: `vacate roll`", traffic)
    await check_each_was_rebooted_once_and_empty(cluster)
    assert traffic.single.failures == traffic.pair.failures == []


async def test_controller_fails_no_request(cluster, controller, record):
    async with under_traffic(cluster, "node-1") as traffic:
        await controller.request(*NODES, steps=[{"action": "bmc-reboot", "expectReboot": True}])
        await controller.until_phase("Succeeded", *NODES)

    record("Reboot all: controller", traffic)
    await check_each_was_rebooted_once_and_empty(cluster)
    assert traffic.single.failures == traffic.pair.failures == []
