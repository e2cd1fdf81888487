"""A repair reaches only a machine that is broken now, and only so often."""

from datetime import timedelta

from tests.support.actions import Actions, steps
from tests.support.controller import add_pool, start_controller, until_gone, until_phase
from tests.support.maintenances import cordoned, until_reason, until_status
from tests.support.triggers import (
    add_rule,
    requested,
    set_condition,
    until_event,
    until_maintenance,
    until_node,
    until_rule,
)
from vacate.admin import repair_queue
from vacate.api.pool import POOLS
from vacate.api.rule import RolloutStatus
from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.sandbox import manifests as m

FENCE = {"steps": steps("off", "out-of-service", needsDrain=False, timeout="0")}


async def add_fence(cluster, condition=None, **spec):
    trigger = {"condition": {"type": "Ready", "status": "Unknown"} | (condition or {})}
    await add_rule(cluster, "fence", trigger, template=FENCE, **spec)


async def until_fenced(cluster, name):
    await until_node(cluster, name, lambda node: any("out-of-service" in taint.key for taint in node.spec.taints))


async def test_a_storm_counts_from_its_first_moment_and_for_starts_afresh_after_it(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes(*"abcde")
    await start_controller(cluster, config=actions.config("off"))
    await add_fence(cluster, {"for": "1h"})
    await until_rule(cluster, "fence")
    for name in "abcde":
        await cluster.power_off(name)
    await set_condition(cluster, "a", "Ready", "Unknown", ago=7200)
    await until_rule(cluster, "fence", "TooManyNodes")

    for name in "bcde":
        await cluster.power_on(name)
    await until_rule(cluster, "fence", active=0)
    await add_rule(cluster, "later", {"condition": {"type": "Ready", "status": "Unknown"}}, dryRun=True)
    await until_rule(cluster, "later", would_request="a")
    assert (await requested(cluster), actions.ran) == ([], [])


async def test_a_node_whose_kubelet_is_alive_is_not_powered_off(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a")
    await add_fence(cluster, {"status": "False"})
    await start_controller(cluster, config=actions.config("off"))
    await set_condition(cluster, "a", "Ready", "False")
    assert "still renews its Lease" in await until_rule(cluster, "fence", "KubeletAlive")
    await until_node(cluster, "a", lambda node: not node.cordoned)
    assert actions.ran == []


async def test_a_fence_ends_if_its_node_returns_from_the_reboot_of_a_roll(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a")
    await add_fence(cluster)
    await start_controller(cluster, config=actions.config("off"))
    actions.hold("reboot")
    roll = await cluster.start("roll", "a", "--", *actions.command("reboot"))
    await actions.until_ran("reboot a")
    await cluster.power_off("a")
    await until_maintenance(cluster, "fence.a", lambda item: "is working on node a" in item.status.waiting_for)

    await cluster.power_on("a")
    actions.let_pass("reboot")
    await until_gone(cluster, "fence.a")
    assert ((await roll.result()).status, actions.ran, await cordoned(cluster)) == (0, ["reboot a"], [])


async def test_a_repair_ends_if_its_machine_recovered_just_before_its_turn(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a")
    await add_pool(cluster, "all", maxUnavailable=1, paused=True)
    template = {"steps": steps("cycle", until={"action": "healthy", "interval": "1h"})}
    await add_rule(cluster, "r", {"repair": {"operation": "reset"}}, template=template)
    config = actions.config("cycle")
    config["actions"]["healthy"] = {"job": m.template("healthy", annotations=m.behaviour(run_for="1s"))}
    await start_controller(cluster, config=config)
    await until_reason(cluster, (await repair_queue.add(cluster.client, "reset", "a")).name, "Paused")
    await cluster.client.patch(POOLS, "all", {"spec": {"paused": False}})
    status = (await until_phase(cluster, "r.a", "Succeeded")).status
    assert (actions.ran, status.steps[0].state, await cordoned(cluster)) == ([], "Skipped", [])


async def test_a_fault_that_returns_is_repaired_up_to_the_limit_and_a_dead_node_is_still_fenced(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a")
    template = {"steps": FENCE["steps"] + steps("on", needsDrain=False)}
    trigger = {"condition": {"type": "Ready", "status": "Unknown", "clearFor": "1h"}}
    await add_rule(cluster, "fence", trigger, template=template, repeats={"limit": 2})
    await start_controller(cluster, config=actions.config("off", "on"))
    for times in (1, 2):
        await cluster.power_off("a")
        await set_condition(cluster, "a", "Ready", "Unknown", ago=-times)  # two episodes never begin in one second
        await actions.until_ran("on a", times)
        await cluster.power_on("a")
        await until_phase(cluster, "fence.a", "Succeeded")

    await cluster.power_off("a")
    await set_condition(cluster, "a", "Ready", "Unknown", ago=-60)
    assert "has repaired a 2 times within 24h" in await until_rule(cluster, "fence", "Recurring")
    await until_fenced(cluster, "a")
    assert (actions.ran, await cordoned(cluster)) == (["off a", "on a", "off a", "on a", "off a"], ["a"])


async def test_a_live_node_is_drained_and_kept_after_three_repairs_until_a_retry(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a", "b")
    await add_rule(cluster, "r", {"condition": {"type": "Bad"}}, template={"steps": steps("fix", needsDrain=False)})
    await cluster.add(m.deployment("web", affinity=m.prefer("a")), running=1)
    await start_controller(cluster, config=actions.config("fix"))
    for times in (1, 2, 3):
        await set_condition(cluster, "a", "Bad", ago=10 - times)
        await actions.until_ran("fix a", times)
        await until_phase(cluster, "r.a", "Succeeded")

    await set_condition(cluster, "a", "Bad")
    await until_rule(cluster, "r", "Recurring")
    assert (len(actions.ran), await cordoned(cluster), await cluster.pods("a")) == (3, ["a"], [])
    assert (await cluster.vacate("retry", "r.a")).status == 0
    await until_phase(cluster, "r.a", "Succeeded")
    assert len(actions.ran) == 4


async def test_dead_nodes_are_fenced_one_after_another_whatever_the_window(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("first", "second", "third")
    freeze = {"from": timestamp(utcnow() - timedelta(days=1)), "until": timestamp(utcnow() + timedelta(days=1))}
    await add_pool(cluster, "all", maxUnavailable=1, freezes=[freeze])
    await cluster.add(m.pod("tolerant", "first", tolerations=[{"operator": "Exists"}]), running=1)
    await add_fence(cluster)
    await start_controller(cluster, config=actions.config("off"))
    for name in ("first", "second"):
        await cluster.power_off(name)
        await until_fenced(cluster, name)
    assert actions.ran == ["off first", "off second"]

    staying = f"{cluster.namespace}/tolerant"
    assert staying in (await until_event(cluster, "first", "PodsStay"))[-1]
    await until_status(cluster, "fence.first", lambda status: status.pods_left == (staying,))


async def test_a_rollout_leaves_a_dead_node_until_it_is_ready(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a", "b")
    await cluster.power_off("a")
    await add_pool(cluster, "all", maxUnavailable=2)
    await add_rule(cluster, "os", {"rollout": {"version": "2"}}, template={"steps": steps("upgrade")})
    await start_controller(cluster, config=actions.config("upgrade"))
    await until_maintenance(cluster, "os.a", lambda item: "is left until it is Ready" in item.status.waiting_for)
    assert actions.ran == ["upgrade b"]
    await cluster.power_on("a")
    await until_rule(cluster, "os", active=0, rollout=RolloutStatus(version="2", done=2, total=2))
