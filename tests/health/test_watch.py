"""Finished nodes stay under watch, and an update is proved by a pod, by each door."""

import asyncio

import pytest

from tests.planning.snapshots import asking
from tests.roll.scene import Pool
from tests.support.controller import add_pool, request, start_controller, until_phase
from tests.support.maintenances import until_reason, until_waiting
from tests.support.triggers import add_rule, edit_rule, set_condition, until_rule
from vacate import RollError
from vacate.api.rule import RolloutStatus
from vacate.kube import kinds
from vacate.kube.objects import Node, NodeMeta
from vacate.roll.command import Command, is_session_on
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until

PATCH = [{"action": "patch"}]


def config(pool):
    return {"actions": {"patch": {"command": list(pool.command)}}}


async def until_ran(pool, *nodes):
    async def ran():
        return set(nodes) <= set(pool.ran)

    await until(ran, f"the command on {nodes}")


async def test_a_roll_waits_while_its_canary_is_damaged_also_in_a_later_run(cluster):
    pool = await Pool.of(cluster, "abc")
    await pool.roll(pause_after=1)
    await set_condition(cluster, "a", "KernelDeadlock")

    with pytest.raises(RollError, match="canary a is no longer well: its condition KernelDeadlock has become True"):
        await pool.roll(max_unavailable="3", ready_timeout=0.5)
    assert pool.ran == ["a"]

    roll = asyncio.create_task(pool.roll())
    await set_condition(cluster, "a", "KernelDeadlock", "False")
    await roll
    assert pool.ran == ["a", "b", "c"]


async def test_a_canary_that_died_and_was_fenced_while_nobody_watched_halts(cluster):
    pool = await Pool.of(cluster, "abc")
    await pool.roll(pause_after=1)
    await cluster.power_off("a")
    await cluster.kubectl("taint", "node", "a", "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute")

    with pytest.raises(RollError, match="canary a is no longer well"):
        await pool.roll(max_unavailable="3", ready_timeout=0.5)
    assert pool.ran == ["a"]


async def test_one_damaged_node_counts_as_unavailable_and_two_halt(cluster):
    pool = await Pool.of(cluster, "abcde")
    await pool.roll(pause_after=2)
    await set_condition(cluster, "b", "KernelDeadlock")

    with pytest.raises(RollError, match=r"used up \(finished, but its condition KernelDeadlock has become True: b\)"):
        await pool.roll(ready_timeout=0.3)
    await pool.roll(max_unavailable="2", pause_after=1)
    await set_condition(cluster, "c", "ReadonlyFilesystem")
    with pytest.raises(RollError, match="b, c are no longer well"):
        await pool.roll(max_unavailable="5", ready_timeout=0.3)
    assert pool.ran == ["a", "b", "c"]


@pytest.mark.parametrize(("ago", "ran"), [(0, "abc"), (3600, "a")], ids=["at the same time", "long before"])
async def test_trouble_that_an_unfinished_node_has_too_is_not_the_updates(cluster, ago, ran):
    pool = await Pool.of(cluster, "abc")
    await pool.roll(pause_after=1)
    await set_condition(cluster, "a", "NTPProblem")
    await set_condition(cluster, "c", "NTPProblem", ago=ago)

    await asyncio.gather(pool.roll(ready_timeout=2), return_exceptions=True)

    assert pool.ran == list(ran)


async def test_one_workload_that_fails_holds_back_only_its_nodes(cluster):
    pool = await Pool.of(cluster, "b")
    await cluster.add(m.deployment("web"), m.deployment("legacy"), running=2)
    await Pool.of(cluster, "c")
    await cluster.patch_node("b", {"spec": {"unschedulable": True}})
    await cluster.client.patch(kinds.DEPLOYMENTS, "legacy", {"spec": {"replicas": 2}}, cluster.namespace)
    await cluster.add(m.deployment("c1", 2), running=5)
    await cluster.patch_node("c", {"spec": {"unschedulable": True}})
    await Pool.of(cluster, "d")
    await cluster.add(m.deployment("d1", 4), running=9)
    await cluster.kubectl("uncordon", "b", "c")
    await Pool.of(cluster, "a")
    pool.file("hold-b").touch()

    roll = asyncio.create_task(pool.roll(ready_timeout=5))
    await until_ran(pool, "b")
    (moved,) = await cluster.pods("a", labels="app=legacy")
    await cluster.add(running=9)
    await cluster.steer_pod(moved.name, ready="false")
    await cluster.add(running=8)
    pool.file("hold-b").unlink()

    with pytest.raises(RollError, match=r"deployment \S+/legacy fails on finished node a, so nodes with its pods wait"):
        await roll
    assert pool.ran == ["a", "b", "d"]


async def test_a_rollout_halts_for_a_damaged_canary_across_a_restart_and_goes_on_by_itself(controlled):
    cluster, pool = controlled, await Pool.of(controlled, "abc")
    await cluster.add(m.daemon_set("agent"), running=3)
    await add_pool(cluster, "all", maxUnavailable=3)
    first = await start_controller(cluster, "--lease-duration=2s", config=config(pool))
    await add_rule(
        cluster,
        "os",
        {"rollout": {"version": "1", "soak": "1h"}},
        template={"steps": [{"action": "patch", "timeout": "10s"}]},
    )
    await until_rule(cluster, "os", rollout=RolloutStatus(version="1", done=1, total=3))
    await first.command.kill()
    (agent,) = await cluster.pods("a")
    await cluster.steer_pod(agent.name, ready="false")
    await cluster.add(running=2)
    await edit_rule(cluster, "os", trigger={"rollout": {"soak": "0s"}})
    await start_controller(cluster, "--lease-duration=2s", config=config(pool))

    assert f"canary a is no longer well: pod {agent.key} is no longer Ready" in await until_rule(
        cluster, "os", "Halted"
    )
    assert pool.ran == ["a"]

    await cluster.steer_pod(agent.name, ready=None)
    await until_rule(cluster, "os", rollout=RolloutStatus(version="1", done=3, total=3))


@pytest.mark.parametrize("removed", [False, True], ids=["it dies", "an autoscaler takes it"])
async def test_a_rollouts_canary_that_vanishes_in_its_soak_halts_it(controlled, removed):
    cluster, pool = controlled, await Pool.of(controlled, "ab")
    await start_controller(cluster, config=config(pool))
    await add_rule(cluster, "os", {"rollout": {"version": "1", "soak": "1h"}}, template={"steps": PATCH})
    await until_rule(cluster, "os", rollout=RolloutStatus(version="1", done=1, total=2))

    async def let_go():
        return "vacate.dev/keep" not in (await until_phase(cluster, "os.a", "Succeeded")).annotations

    if removed:
        await cluster.patch_node("a", {"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}})
        await until(let_go, "the rule to let the canary go")
    await cluster.client.delete(kinds.NODES, "a")
    if not removed:
        assert "canary a has gone during its soak" in await until_rule(cluster, "os", "Halted")
        assert pool.ran == ["a"]
        assert (await cluster.vacate("release", "maintenance/os.a")).status == 0
    await until_ran(pool, "b")


async def test_maintenances_with_the_same_steps_go_one_at_a_time_and_then_need_proof(controlled):
    cluster, pool = controlled, await Pool.of(controlled, "b")
    await cluster.add(m.stateful_set("db"), running=1)
    await cluster.add_nodes("a", annotations=m.behaviour(waiting="ContainerCreating"))
    await add_pool(cluster, "all", maxUnavailable=2)
    await start_controller(cluster, config=config(pool))
    pool.file("hold-a").touch()
    await request(cluster, "a", "a", steps=PATCH)
    await until_ran(pool, "a")
    await request(cluster, "b", "b", steps=[{"action": "patch", "timeout": "3s"}])
    await until_reason(cluster, "b", "Canary")

    pool.file("hold-a").unlink()
    await until_waiting(cluster, "b", "db-0 is waiting on a")
    assert (await until_phase(cluster, "b", "Failed")).status.failure_reason == "Unproved"
    assert pool.ran == ["a"]

    await cluster.steer_node("a", waiting=None)
    await until_phase(cluster, "b", "Succeeded")


async def test_a_pod_that_a_replacement_preempts_is_awaited_and_reported(cluster):
    await cluster.add_global(m.manifest("scheduling.k8s.io/v1", "PriorityClass", cluster.namespace, value=5))
    await cluster.add_nodes("b", allocatable={"cpu": "1"})
    await cluster.add(
        m.deployment("low", containers=asking(cpu="1"), annotations=m.behaviour(start_after="1s")), running=1
    )
    await cluster.add_nodes("a", allocatable={"cpu": "1"})
    await cluster.add(m.deployment("high", containers=asking(cpu="1"), priorityClassName=cluster.namespace), running=2)
    events = []

    async with cluster.connect() as library:
        report = await library.roll(lambda node: asyncio.sleep(0), "a", name="r", on_event=events.append)

    assert any(event.code == "Recovering" and "/low lost a pod" in event.message for event in events)
    assert [item.object.rpartition("/")[2] for item in report.workloads if item.outages] == ["low"]


async def test_a_node_without_a_lease_yet_waits_for_one_where_others_have_theirs(cluster):
    await cluster.add_nodes("other")
    pool = await Pool.of(cluster, "a", annotations=m.behaviour(heartbeat="none"))

    roll = asyncio.create_task(pool.roll())
    await pool.until_code("NoHeartbeat", "a")
    await cluster.steer_node("a", heartbeat=None)
    await roll

    assert not pool.nodes_that("warning")


SESSIONS = {
    "ssh {node} sudo reboot": True,
    "/usr/bin/ssh -o BatchMode=yes -tp 22 root@{node}.example.com reboot": True,
    "ssh -J bastion {address} reboot": True,
    "ssh bastion patch {node}": False,
    "ssh": False,
    "./patch.sh {node}": False,
}


@pytest.mark.parametrize(("command", "expected"), SESSIONS.items())
def test_which_commands_cannot_outlive_a_reboot(command, expected):
    assert is_session_on(Command(command.split()), Node(NodeMeta("a"))) == expected


@pytest.mark.parametrize("program", ["ssh", "playbook"])
async def test_a_command_that_hangs_after_its_reboot_is_stopped(cluster, clock, program):
    pool, script = await Pool.of(cluster, "a"), cluster.home / program
    script.write_text("#!/bin/sh\necho rebooting\nexec sleep 600\n")
    script.chmod(0o755)
    pool.command = (str(script), "{node}")

    roll = asyncio.create_task(pool.roll(expect_reboot=True, ready_timeout=20))
    await pool.until("output", "a")
    await cluster.reboot("a")
    if program != "ssh":  # it may have more to do
        await clock.hurry(pool.until_code("CommandRunning", "a"), 0.5)
        await clock.skip(20)
    await roll

    assert [event.code for event in pool.events if event.type == "warning"] == ["CommandStopped"]
