"""What may have changed between a Maintenance's admission and its step."""

import json
from datetime import timedelta

from tests.support.actions import Actions, steps
from tests.support.controller import add_pool, kill_controller, request, start_controller, until_phase
from tests.support.maintenances import change, cordoned, release, until_reason, until_schedulable, until_waiting
from vacate.api.keys import WORKING
from vacate.api.pool import POOLS
from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.sandbox import manifests as m
from vacate.sandbox import stage


async def freeze(cluster, seconds):
    now = utcnow()
    period = {"from": timestamp(now - timedelta(minutes=1)), "until": timestamp(now + timedelta(seconds=seconds))}
    await cluster.client.patch(POOLS, "all", {"spec": {"freezes": [period]}})


async def test_no_step_starts_in_a_freeze_and_a_long_one_returns_the_node(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a")
    await add_pool(cluster, "all", maxUnavailable=1)
    await cluster.add(m.job("report"), running=1)
    await start_controller(cluster, config=actions.config("patch"))
    await request(cluster, "work", "a", steps=steps("patch"), drain={"waitForJobs": True})
    await until_phase(cluster, "work", "Draining")

    await freeze(cluster, 300)
    await cluster.steer_node("a", run_for="0s")
    assert (await until_reason(cluster, "work", "OutsideWindow")).phase == "Working"
    assert (actions.ran, await cordoned(cluster)) == ([], ["a"])

    await freeze(cluster, 7 * 24 * 3600)
    await until_schedulable(cluster, "a")
    assert (await until_phase(cluster, "work", "Pending")).status.failure_reason == "MissedWindow"
    assert actions.ran == []

    await freeze(cluster, -1)
    await until_phase(cluster, "work", "Succeeded")
    assert actions.ran == ["patch a"]


async def test_an_interrupted_command_is_not_repeated_under_the_emergency_stop(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a")
    controller = await start_controller(cluster, config=actions.config("harm"))
    actions.hold("harm")
    await request(cluster, "work", "a", steps=steps("harm"))
    await actions.until_ran("harm a")

    assert (await cluster.vacate("pause", "--all", "--now")).status == 0
    await kill_controller(cluster, controller)
    await cluster.patch_node("a", {"metadata": {"annotations": {WORKING: None}}})  # as it expires
    actions.let_pass("harm")
    await start_controller(cluster, config=actions.config("harm"))
    await until_waiting(cluster, "work", "emergency stop")
    assert actions.ran == ["harm a"]

    assert (await cluster.vacate("resume", "--all")).status == 0
    await until_phase(cluster, "work", "Succeeded")
    assert actions.ran == ["harm a"] * 2


async def test_a_version_that_never_ran_does_not_succeed(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a")
    await start_controller(cluster, config=actions.config(upgrade="{version}"))
    actions.hold("upgrade")
    await request(cluster, "work", "a", steps=steps("upgrade"), version="1")
    await actions.until_ran("upgrade 1")
    await change(cluster, "work", spec={"version": "2"})
    actions.let_pass("upgrade")
    assert "has run with version 1" in (await until_reason(cluster, "work", "Invalid")).waiting_for

    await release(cluster, "work")

    async def history():
        return json.loads((await cluster.vacate("history", "-o", "json")).out)["maintenances"]

    (record,) = await stage.until(history, "the record")
    assert (record["version"], actions.ran) == ("1", ["upgrade 1"])


async def test_a_queued_cordon_changes_no_label_until_it_has_a_slot(controlled):
    cluster = controlled
    await cluster.add_nodes("a", labels={"tier": "gold"})
    await add_pool(cluster, "all", maxUnavailable=1, paused=True)
    await start_controller(cluster)
    await request(cluster, "work", "a", cordon="Immediately", whileHeld={"labels": {"tier": "none", "new": "yes"}})
    labels = (await cluster.until_node("a", lambda node: node.cordoned, "to be cordoned")).labels
    assert (labels["tier"], labels["new"]) == ("gold", "yes")

    await cluster.client.patch(POOLS, "all", {"spec": {"paused": False}})
    await until_phase(cluster, "work", "Drained")
    assert (await cluster.node("a")).labels["tier"] == "none"
