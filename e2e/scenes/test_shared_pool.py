"""A roll and a rollout rule reboot different nodes of one pool at the same time, and its limit holds for both."""

import asyncio

from e2e.rig import bmc
from e2e.rig.layout import NODES
from e2e.rig.traffic import under_traffic
from vacate.sandbox.manifests import manifest
from vacate.sandbox.stage import until
from vacate.tasks import task_group

API = "vacate.dev/v1alpha1"
ROLLED, RULED = NODES[:2], NODES[2]


async def test_a_roll_and_a_rollout_share_a_pool(cluster, controller, record):
    rule = {
        "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": RULED}},
        "trigger": {"rollout": {"version": "2"}},
        "template": {"steps": [{"action": "bmc-reboot", "expectReboot": True}]},
    }
    cordoned, waits = [], set()

    async def watch():
        while True:
            cordoned.append(await cluster.cordoned())
            waits.update(
                status.get("waitingFor", "").partition(" (")[0] for status in (await controller.statuses()).values()
            )
            await asyncio.sleep(0.2)

    await cluster.create(manifest(API, "MaintenancePool", "all", spec={"maxUnavailable": 1}), namespace="")
    try:
        async with under_traffic(cluster, "node-1") as traffic, task_group() as group:
            watching = group.create_task(watch())
            roll = group.create_task(
                cluster.roll(ROLLED, bmc.command("reboot"), "--expect-reboot", "--max-unavailable=2")
            )
            await until(cluster.cordoned, "the roll's first cordon")
            await cluster.create(manifest(API, "MaintenanceRule", "os", spec=rule), namespace="")
            await roll
            await controller.until_phase("Succeeded", RULED)
            watching.cancel()
    finally:
        await cluster.delete(f"/apis/{API}/maintenancepools")

    record("Reboot all: a roll and a rollout in one pool", traffic)
    assert sorted((call.node, call.operation, call.pods) for call in cluster.bmc.calls) == [
        (name, "reboot", []) for name in NODES
    ]
    assert max(map(len, cordoned)) == 1 and "pool all is full" in waits
    assert list(await controller.statuses()) == [RULED]
    assert traffic.single.failures == traffic.pair.failures == []
