"""A roll under declared pools: its slots, what it does without them, and the emergency stop. Also drain's warning."""

import asyncio
import json
from datetime import timedelta

import pytest

from tests.roll.scene import Pool
from tests.support.controller import add_pool, request, start_controller, until_gone, until_phase
from tests.support.triggers import add_rule, requested, until_maintenance, until_rule
from vacate.admin.history import read_history
from vacate.api.keys import HELD_BY, NAMESPACE
from vacate.api.maintenance import MAINTENANCES
from vacate.api.rule import RolloutStatus
from vacate.clock import utcnow
from vacate.drain.config import DrainConfig
from vacate.durations import timestamp
from vacate.kube.kinds import NODES
from vacate.sandbox import manifests as m

CONFIG = {"actions": {"patch": {"command": ["true"]}}}
PATCH = [{"action": "patch"}]
KUBECTL = (("", "nodes", "get list patch"), ("", "pods", "get list"), ("", "pods/eviction", "create"))
READER = (("vacate.dev", "maintenancepools maintenances", "list watch"), ("coordination.k8s.io", "leases", "get list"))


async def test_a_roll_and_a_rollout_take_turns_in_one_pool(controlled):
    cluster, pool = controlled, await Pool.of(controlled, "abc")
    await cluster.add_nodes("x", "y", "z", labels={"pool": "new"})
    await add_pool(cluster, "all", maxUnavailable=2)
    await start_controller(cluster, config=CONFIG)
    selector = {"matchLabels": {"pool": "new"}}

    async with pool.watch_cordons() as cordoned:
        await add_rule(
            cluster, "os", {"rollout": {"version": "1", "canary": 0}}, nodeSelector=selector, template={"steps": PATCH}
        )
        await pool.roll(max_unavailable="3", name="Kernel_6")
        await until_rule(cluster, "os", active=0, rollout=RolloutStatus(version="1", done=3, total=3))

    assert (sorted(pool.ran), max(map(len, cordoned))) == (["a", "b", "c"], 2)
    assert not [event for event in pool.events if event.type == "warning"]
    assert (await requested(cluster), await pool.our_keys()) == (["os.x", "os.y", "os.z"], [])
    assert {record.rule for record in (await read_history(cluster.client, NAMESPACE))[0]} <= {"os"}


async def test_a_slot_outlives_its_killed_roll_and_its_node_until_the_roll_is_abandoned(controlled):
    cluster, pool = controlled, await Pool.of(controlled, "abc")
    await cluster.add_nodes("other")
    await add_pool(cluster, "all", maxUnavailable=1)
    controller = await start_controller(cluster, "--lease-duration=2s", config=CONFIG)
    pool.file("hold-a").touch()
    roll = await cluster.start(*pool.arguments("--name=kernel", "--max-unavailable=2", "--canary=0"))
    await roll.until_says("pool all is full")
    await roll.until_says("[a] patching")
    assert [holder["name"] for holder in json.loads((await cluster.node("a")).annotations[HELD_BY])["holders"]] == [
        "roll-kernel"
    ]
    assert await requested(cluster) == ["roll-kernel.a", "roll-kernel.b"]

    await roll.kill()
    await cluster.client.delete(NODES, "a")
    await controller.command.kill()
    await start_controller(cluster, "--lease-duration=2s", config=CONFIG)
    await request(cluster, "other", "other", steps=PATCH)
    await until_gone(cluster, "roll-kernel.b")  # its work had not begun
    assert (await until_phase(cluster, "roll-kernel.a", "Failed")).status.failure_reason == "RollStopped"
    await until_maintenance(cluster, "other", lambda item: "failed: a" in item.status.waiting_for)

    assert (await cluster.vacate("roll", "--name=kernel", "--abandon")).status == 0
    await until_phase(cluster, "other", "Succeeded")
    assert (await requested(cluster), pool.ran) == (["other"], ["a"])


async def test_a_failed_roll_keeps_its_slot_lets_a_repair_pass_and_resumes_on_it(controlled):
    cluster, pool = controlled, await Pool.of(controlled, "ab")
    await cluster.add_nodes("dead")
    await add_pool(cluster, "all", maxUnavailable=1)
    await start_controller(cluster, config=CONFIG)
    pool.file("fail-a").touch()
    assert (await cluster.vacate(*pool.arguments("--name=kernel"))).status == 1
    await until_phase(cluster, "roll-kernel.a", "Failed")

    await cluster.power_off("dead")
    await request(cluster, "repair", "dead", **{"class": "Repair"})
    await until_phase(cluster, "repair", "Drained")
    await cluster.power_on("dead")
    await cluster.client.delete(MAINTENANCES, "repair")
    pool.file("fail-a").unlink()
    await pool.roll(name="kernel")

    assert (pool.ran, await requested(cluster)) == (["a", "a", "b"], [])


async def test_a_slot_that_was_admitted_lapses_if_its_roll_never_began(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b")
    await add_pool(cluster, "all", maxUnavailable=1)
    await start_controller(cluster, config=CONFIG)
    slot = m.manifest("vacate.dev/v1alpha1", "Maintenance", "slot", spec={"nodeName": "a", "steps": PATCH})
    slot["metadata"]["labels"] = {"vacate.dev/roll-slot": "gone"}
    async with Pool(cluster).watch_cordons() as cordoned:
        await cluster.client.create(MAINTENANCES, slot)
        await request(cluster, "b", "b", steps=PATCH)
        await until_phase(cluster, "b", "Succeeded")
        await until_gone(cluster, "slot")
    assert set().union(*cordoned) == {"b"}


async def test_rolls_without_a_leader_say_so_and_still_share_the_limit(controlled):
    cluster, running, most, codes = controlled, set(), 0, set()
    await cluster.add_nodes(*"abcdef")
    await add_pool(cluster, "all", maxUnavailable=1)

    async def patch(node):
        nonlocal most
        running.add(node)
        down = {item.name for item in await cluster.client.list(NODES) if '"running"' in str(item.annotations)}
        most = max(most, len(running | down))

    def on_event(event):
        codes.add(event.code)
        running.discard(event.node if event.type == "uncordoned" else "")

    async def roll(nodes):
        async with cluster.connect() as library:
            return await library.roll(patch, list(nodes), name=nodes, plan=False, on_event=on_event)

    reports = await asyncio.gather(*map(roll, ("ab", "cd", "ef")))

    assert ([report.outcome for report in reports], most) == (["completed"] * 3, 1)
    assert "NoSlot" in codes and await requested(cluster) == []


async def test_a_roll_without_a_slot_gives_way_to_an_admission_that_is_under_way(controlled, clock):
    cluster, pool = controlled, await Pool.of(controlled, "a")
    await cluster.add_nodes("other")
    await add_pool(cluster, "all", maxUnavailable=1)
    probe = '{"version":1,"holders":[],"probe":"0"}'
    await cluster.patch_node("other", {"metadata": {"annotations": {HELD_BY: probe}}})

    roll = asyncio.create_task(pool.roll())
    await pool.until("paused", text="held: other")
    assert (pool.ran, await pool.cordoned()) == ([], [])
    await clock.skip(30)  # by when its leader must have been killed
    await roll
    assert pool.ran == ["a"]


async def test_a_roll_without_a_slot_turns_back_if_its_pool_fills_as_it_cordons(controlled, proxy):
    cluster, pool = controlled, await Pool.of(controlled, "a")
    await cluster.add_nodes("other")
    await cluster.add(m.pod("web", "a"), running=1)
    await add_pool(cluster, "all", maxUnavailable=1)

    async def cordon_first(call):
        if call.method == "PATCH" and b"unschedulable" in call.body:
            proxy.fault = None
            await cluster.patch_node("other", {"spec": {"unschedulable": True}})

    proxy.fault = cordon_first
    roll = asyncio.create_task(pool.roll(DrainConfig(force=True), proxy.kubeconfig))
    await pool.until("paused", text="cordoned: other")
    assert (pool.nodes_that("uncordoned"), pool.ran, proxy.evictions) == (["a"], [], [])
    await cluster.patch_node("other", {"spec": {"unschedulable": None}})
    await roll
    assert pool.ran == ["a"]


async def test_a_roll_shares_a_node_that_a_maintenance_holds(controlled):
    cluster, pool = controlled, await Pool.of(controlled, "a")
    await start_controller(cluster, config={"actions": {"check": {"command": ["true"]}}})
    await request(cluster, "a", "a", steps=[{"action": "check"}], afterSteps="Hold")
    await until_phase(cluster, "a", "Drained")
    await pool.roll(ready_timeout=20)
    await add_pool(cluster, "all", maxUnavailable=1)
    await pool.roll(ready_timeout=20)
    assert (pool.ran, await pool.cordoned(), await requested(cluster)) == (["a", "a"], ["a"], ["a"])


@pytest.mark.parametrize(
    ("rules", "code", "obeys"), [((), "PoolsForbidden", False), (READER, "NoSlot", True)], ids=["kubectl's", "to read"]
)
async def test_with_fewer_permissions_a_roll_works_and_says_what_it_lacks(controlled, rules, code, obeys):
    cluster, pool = controlled, await Pool.of(controlled, "ab")
    await add_pool(cluster, "all", maxUnavailable=1)
    await start_controller(cluster)
    pool.file("hold-a").touch()

    roll = asyncio.create_task(
        pool.roll(kubeconfig=await cluster.user(*KUBECTL, *rules), max_unavailable="2", canary=0)
    )
    await (pool.until("paused", text="pool all is full") if obeys else pool.until("rolled", "b"))
    pool.file("hold-a").unlink()
    await roll

    assert [event.code for event in pool.events if event.type == "warning" and not event.node] == [code]


async def test_a_wait_for_a_freeze_outlasts_the_ready_timeout_and_ignore_pools_skips_it(controlled, clock):
    cluster, pool = controlled, await Pool.of(controlled, "a")
    freeze = {"from": timestamp(utcnow() - timedelta(hours=1)), "until": timestamp(utcnow() + timedelta(hours=1))}
    await add_pool(cluster, "all", maxUnavailable=1, freezes=[freeze])

    dry = await cluster.vacate(*pool.arguments("--dry-run"))
    assert "the roll will have to wait, as pool all has a freeze" in dry.err
    assert (await cluster.vacate(*pool.arguments("--ignore-pools"))).status == 0
    roll = asyncio.create_task(pool.roll(ready_timeout=60))
    await pool.until_code("OutsideWindow")
    await clock.skip(3000)
    assert (pool.ran, roll.done()) == (["a"], False)
    await clock.skip(601)
    await roll
    assert pool.ran == ["a", "a"]


async def test_the_emergency_stop_abandons_drains_lets_a_command_finish_and_exits_4(controlled):
    cluster, pool = controlled, await Pool.of(controlled, "abc")
    await cluster.add(*(m.pod(name, name, annotations=m.behaviour(stop_after="never")) for name in "bc"), running=2)
    pool.file("hold-a").touch()
    arguments = pool.arguments("--max-unavailable=2", "--canary=0", "--force", "--ignore-pools")
    roll = await cluster.start(*arguments)
    await roll.until_says("[a] patching")
    await roll.until_says("evicting pod")

    assert (await cluster.vacate("pause", "--all", "--now", "--reason", "bad kernel")).status == 0
    await roll.until_says("node/b uncordoned")
    pool.file("hold-a").unlink()
    result = await roll.result()

    assert (result.status, pool.ran, await pool.cordoned()) == (4, ["a"], [])
    assert "1 of 3 nodes rolled" in result.out and "(bad kernel)" in result.out
    before = await cluster.client.list(NODES)
    again = await cluster.vacate(*pool.arguments("--force", "-o=json"))
    assert (again.status, again.json_lines[-1]["type"], again.json_lines[-1]["code"]) == (4, "stopped", "EmergencyStop")
    assert [node.annotations for node in await cluster.client.list(NODES)] == [node.annotations for node in before]


async def test_no_command_starts_under_a_stop_that_the_watch_has_missed(controlled, proxy):
    cluster, pool = controlled, await Pool.of(controlled, "a")
    await cluster.add(m.pod("slow", "a", annotations=m.behaviour(stop_after="never")), running=1)

    async def stall(call):
        if call.path.endswith("/maintenancepools") and call.query.get("watch"):
            await asyncio.Future()

    proxy.fault = stall
    roll = await cluster.start(*pool.arguments("--force"), kubeconfig=proxy.kubeconfig)
    await roll.until_says("evicting pod")
    assert (await cluster.vacate("pause", "--all", "--now")).status == 0
    await cluster.steer_pod("slow", stop_after="0s")

    assert ((await roll.result()).status, pool.ran, await pool.cordoned()) == (4, [], [])


async def test_a_drain_goes_ahead_and_names_each_pool_that_it_passes(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b", "c", labels={"ours": ""})
    freeze = {"from": timestamp(utcnow() - timedelta(hours=1)), "until": timestamp(utcnow() + timedelta(hours=1))}
    await add_pool(cluster, "two", maxUnavailable=2)
    await add_pool(cluster, "elsewhere", maxUnavailable=0, nodeSelector={"matchLabels": {"theirs": ""}})

    within = await cluster.vacate("drain", "a", "b")
    assert (within.status, within.err) == (0, "")
    assert (await cluster.vacate("drain", "a")).err.count("pool") == 0  # it makes nothing worse

    await add_pool(cluster, "paused", maxUnavailable=9, paused=True)
    await add_pool(cluster, "frozen", maxUnavailable=9, freezes=[freeze])
    past = await cluster.vacate("drain", "c")
    assert (past.status, past.out.splitlines()[-1]) == (0, "node/c drained")
    for text in (
        "pool two is full (2 of 2 unavailable; cordoned: a, b)",
        "pool paused is paused",
        "pool frozen has a freeze",
    ):
        assert f"the drain goes ahead, although {text}" in past.err
    events = []
    async with cluster.connect() as library:
        await library.drain("c", on_event=events.append)
    assert {event.code for event in events if event.type == "warning"} == {"Paused", "OutsideWindow"}
