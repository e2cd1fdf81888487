"""A node keeps its slot until what it disturbed has recovered."""

import asyncio

import pytest

from tests.roll.scene import Pool
from tests.support.controller import request, start_controller, until_phase
from tests.support.floor import watch_floor
from tests.support.maintenances import change
from tests.support.triggers import until_maintenance
from vacate.drain.config import DrainConfig
from vacate.kube import kinds
from vacate.sandbox import manifests as m

CONFIG = {"actions": {"patch": {"command": ["true"]}}}
APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "kubernetes.io/hostname"}
        ]
    }
}


@pytest.mark.parametrize("door", ["roll", "controller"])
async def test_a_stateful_set_without_a_pdb_keeps_its_majority(controlled, door):
    cluster, pool = controlled, await Pool.of(controlled, "abc")
    members = m.stateful_set("db", 3, affinity=APART, annotations=m.behaviour(start_after="1500ms"))
    members["spec"]["podManagementPolicy"] = "Parallel"
    await cluster.add(members, running=3)

    async with watch_floor(cluster, "db") as seen:
        if door == "roll":
            await pool.roll()
        else:
            await start_controller(cluster, config=CONFIG)
            for name in "abc":
                await request(cluster, name, name, steps=[{"action": "patch"}])
            for name in "abc":
                await until_phase(cluster, name, "Succeeded")

    assert seen.fewest_ready == 2


async def with_a_replacement_that_cannot_start(cluster):
    pool = await Pool.of(cluster, "a")
    await cluster.add(m.stateful_set("web"), running=1)
    await Pool.of(cluster, "b", annotations=m.behaviour(waiting="ImagePullBackOff"))
    return pool


async def test_a_roll_stops_with_the_node_in_service_and_a_later_run_waits_for_the_same_pod(cluster):
    pool = await with_a_replacement_that_cannot_start(cluster)
    await cluster.patch_node("b", {"metadata": {"labels": {"pool": None}}})

    result = await cluster.vacate(*pool.arguments("--ready-timeout=2s"))
    assert result.status == 1 and f"statefulset {cluster.namespace}/web lost a pod here" in result.err
    assert (pool.ran, await pool.cordoned()) == (["a"], [])

    await Pool.of(cluster, "c")
    roll = asyncio.create_task(pool.roll(max_unavailable="2"))
    await pool.until_code("Recovering", "a")
    await pool.until_code("Retrying")
    await cluster.steer_node("b", waiting=None)
    await roll
    assert (pool.ran, await pool.our_keys()) == (["a", "c"], [])


@pytest.mark.parametrize("way_out", ["it starts", "it is scaled down", "the wait is turned off"])
async def test_a_maintenance_fails_halts_the_update_and_continues_by_itself(controlled, way_out):
    cluster = controlled
    await with_a_replacement_that_cannot_start(cluster)
    first = await start_controller(cluster, "--lease-duration=2s", config=CONFIG)
    await request(cluster, "a", "a", steps=[{"action": "patch", "timeout": "4s"}])
    await until_maintenance(cluster, "a", lambda item: "lost a pod here" in item.status.waiting_for)
    if way_out == "it starts":
        await first.command.kill()
        await start_controller(cluster, "--lease-duration=2s", config=CONFIG)

    failed = await until_phase(cluster, "a", "Failed")
    assert (failed.status.failure_reason, (await cluster.node("a")).cordoned) == ("NotRecovered", False)
    await request(cluster, "b", "b", steps=[{"action": "patch"}])
    await until_maintenance(cluster, "b", lambda item: "patch is halted" in item.status.waiting_for)

    if way_out == "it starts":
        await cluster.steer_node("b", waiting=None)
    elif way_out == "it is scaled down":
        await cluster.client.patch(kinds.STATEFUL_SETS, "web", {"spec": {"replicas": 0}}, cluster.namespace)
    else:
        await change(cluster, "a", spec={"waitForRecovery": False})
    await until_phase(cluster, "a", "Succeeded")
    await until_phase(cluster, "b", "Succeeded")


async def test_a_repair_does_not_wait(controlled):
    await with_a_replacement_that_cannot_start(controlled)
    await start_controller(controlled, config=CONFIG)
    await request(controlled, "a", "a", steps=[{"action": "patch"}], **{"class": "Repair"})
    await until_phase(controlled, "a", "Succeeded")
    assert [pod.ready for pod in await controlled.pods()] == [False]


async def test_only_pods_that_were_ready_and_that_something_replaces_are_awaited(cluster, clock):
    pool = await Pool.of(cluster, "a")
    (owner,) = await cluster.add(m.manifest("v1", "ConfigMap", "operator"))
    operated = m.pod("operated", "a")
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "operator", "uid": owner.uid, "controller": True}
    operated["metadata"]["ownerReferences"] = [reference]
    broken = m.deployment("broken", annotations=m.behaviour(ready="false"))
    await cluster.add(operated, m.pod("bare", "a"), broken, running=2)

    roll = asyncio.create_task(pool.roll(DrainConfig(force=True)))
    await pool.until("returning", "a", f"configmap {cluster.namespace}/operator lost a pod here")
    await clock.skip(30)
    await roll
    assert len({event.message for event in pool.events if event.code == "Recovering"}) == 1
