"""One node is drained while its pods serve requests."""

import asyncio

from e2e.rig.traffic import under_traffic


async def test_control_run_loses_nothing(cluster, record):
    async with under_traffic(cluster, "node-1") as traffic:
        await asyncio.sleep(8)

    record("Control: no drain", traffic)
    assert traffic.single.failures == traffic.pair.failures == []


async def test_kubectl_drain_loses_requests(cluster, record):
    async with under_traffic(cluster, "node-1") as traffic:
        await cluster.kubectl("drain", "node-1", "--ignore-daemonsets")

    record("`kubectl drain`", traffic)
    assert traffic.single.failures, "the measurement cannot see an outage"


async def test_plain_drain_empties_the_node(cluster, record):
    async with under_traffic(cluster, "node-1") as traffic:
        await cluster.vacate("drain", "node-1", "--ignore-daemonsets")
        assert await cluster.evictable_pods("node-1") == []

    record("`vacate drain`", traffic)
    assert await cluster.cordoned() == ["node-1"]


async def test_surge_drain_loses_nothing(cluster, record):
    async with under_traffic(cluster, "node-1") as traffic:
        await cluster.vacate("drain", "node-1", "--ignore-daemonsets", "--surge")
        assert await cluster.evictable_pods("node-1") == []

    record("`vacate drain --surge`", traffic)
    assert traffic.single.failures == traffic.pair.failures == []


async def test_controller_drain_loses_nothing(cluster, controller, record):
    async with under_traffic(cluster, "node-1") as traffic:
        await cluster.vacate("request", "node-1", "--wait")
        assert await cluster.evictable_pods("node-1") == []

    record("Controller: one drain", traffic)
    assert traffic.single.failures == traffic.pair.failures == []
