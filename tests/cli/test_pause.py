"""A pause belongs to whoever made it."""

import json

import pytest

from tests.support.controller import add_pool, request, start_controller, until_phase
from tests.support.maintenances import until_reason
from vacate.admin import pauses
from vacate.admin.pauses import ALL_PAUSED, Pause, Resumed
from vacate.api.maintenance import MAINTENANCES
from vacate.api.pool import POOLS, emergency_stop
from vacate.api.requests import suspend
from vacate.kube.kinds import PODS
from vacate.sandbox import manifests
from vacate.tasks import gather

ANN, BOB = Pause("ann", "incident"), Pause("bob", "audit")


@pytest.mark.parametrize("target", ["pool", "all", "maintenance"])
async def test_resume_lifts_ones_own_pause_or_else_names_those_it_lifts(controlled, target):
    client = controlled.client
    pool, item = await add_pool(controlled, "p", maxUnavailable=1), await request(controlled, "m", "a")

    async def pause(made):
        if target == "maintenance":
            return await suspend(client, item, made.by, made.reason)
        return await (pauses.pause_pool(client, pool, made) if target == "pool" else pauses.pause_all(client, made))

    async def resume(by):
        if target == "maintenance":
            return await pauses.resume_maintenance(client, await client.get(MAINTENANCES, "m"), by)
        if target == "pool":
            return await pauses.resume_pool(client, await client.get(POOLS, "p"), by)
        return await pauses.resume_all(client, by)

    await gather(map(pause, (ANN, BOB, ANN)))
    assert await resume("bob") == Resumed([BOB], [ANN])
    assert await resume("carol") == Resumed([ANN], [])
    assert await resume("carol") == Resumed([], [])
    assert [(left.name, left.spec.paused) for left in await client.list(POOLS)] == [("p", False)]
    assert not (await client.get(MAINTENANCES, "m")).spec.suspend


async def test_an_emergency_stop_is_not_ended_by_anothers_pause_or_resume(controlled):
    client = controlled.client
    for made in (ANN, Pause("bob", "bad kernel", now=True), Pause("bob"), ANN):
        await pauses.pause_all(client, made)
    await pauses.resume_all(client, "ann")
    assert emergency_stop(await client.list(POOLS)) == "the emergency stop by bob (bad kernel)"
    await pauses.pause_all(client, ANN)
    assert (await pauses.resume_pool(client, await client.get(POOLS, ALL_PAUSED), "bob")).remaining == [ANN]
    assert emergency_stop(await client.list(POOLS)) == ""


async def test_the_emergency_stop_abandons_a_drain_and_shows_who_and_why(controlled):
    cluster = controlled
    await cluster.add_nodes("a")
    await cluster.add(manifests.pod("slow", "a"), running=1)
    await cluster.steer_pod("slow", stop_after="never")
    await start_controller(cluster)
    await request(cluster, "m", "a", drain={"force": True})
    await until_phase(cluster, "m", "Draining")

    stopped = await cluster.vacate("pause", "--all", "--now", "--reason", "bad kernel", env={"LOGNAME": "ann"})
    assert stopped.status == 0
    await until_reason(cluster, "m", "Paused")
    state = json.loads((await cluster.vacate("status", "-o", "json")).out)
    assert "ann (" in state["emergencyStop"] and "bad kernel" in state["emergencyStop"]

    resumed = await cluster.vacate("resume", "--all", env={"LOGNAME": "bob"})
    assert resumed.out == "admission resumed\n" and "lifted the pause by ann" in resumed.err
    await cluster.client.delete(PODS, "slow", cluster.namespace, gracePeriodSeconds=0)
    await until_phase(cluster, "m", "Drained")
