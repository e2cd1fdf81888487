import asyncio
import itertools
import json
from datetime import timedelta

import pytest

from tests.roll.scene import Pool
from tests.support.actions import Actions
from tests.support.controller import add_pool, kill_controller, request, start_controller, until_phase
from tests.support.triggers import add_rule
from vacate import RollStoppedError
from vacate.api.history import RECORDS
from vacate.api.keys import NAMESPACE
from vacate.api.maintenance import MAINTENANCES
from vacate.api.pool import POOLS
from vacate.clock import utcnow
from vacate.kube.kinds import EVENTS, JOBS
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until

KEEP = {"karpenter.sh/do-not-disrupt": "true"}
ACTIONS = {"actions": {"patch": {"command": ["true"]}}}


def job(name, node, retries=6, **options):
    manifest = m.job(name, affinity=m.prefer(node), **options)
    manifest["spec"]["backoffLimit"] = retries
    return manifest


async def pod_of(cluster, app):
    return next(pod for pod in await cluster.pods(labels=f"app={app}") if not (pod.terminating or pod.finished))


async def finish(cluster, app):
    await cluster.steer_pod((await pod_of(cluster, app)).name, run_for="0s")


async def told(cluster, reason, app):
    """The message of an Event, found as the tenants' page says."""

    async def found():
        path = EVENTS.path(cluster.namespace) + "?fieldSelector=source%3Dvacate"
        events = json.loads(await cluster.client.request("GET", path))["items"]
        ours = (item for item in events if item["involvedObject"]["name"].startswith(app))
        return next((item["message"] for item in ours if item["reason"] == reason), None)

    return await until(found, f"the Event {reason} on {app}")


async def waiting(cluster, name, text):
    async def found():
        item = await cluster.client.get(MAINTENANCES, name)
        return item if text in item.status.waiting_for else None

    return await until(found, f"{name} to wait for {text}")


async def next_second():
    """Pods' times are in whole seconds."""
    await asyncio.sleep(1.05 - utcnow().microsecond / 1e6)


async def test_a_roll_spares_what_asks_for_it_tells_the_pods_and_counts_what_it_cost(cluster):
    pool, garbled = await Pool.of(cluster, "abcd"), {"vacate.dev/not-before": "soon"}
    jobs = job("marked", "a", annotations=KEEP), job("once", "b", retries=0), job("plain", "c", annotations=garbled)
    await cluster.add(*jobs, running=3)
    planned = json.loads((await cluster.vacate("plan", "b", "c", "-o", "json")).out)
    (postponed,) = (item["message"] for item in planned["findings"] if item["code"] == "Postponed")
    assert f"pod {(await pod_of(cluster, 'once')).key} postpones node b until it ends" in postponed
    assert [item["outcome"] for node in planned["nodes"] for item in node["lostWork"]] == ["Failed", "Restarted"]

    command = await cluster.start(*pool.arguments("--reason=kernel 6.8", "--notice=0.5s"))
    await command.until_says("waiting to start the next node: pod ")
    assert (pool.ran, await pool.cordoned()) == (["d", "c"], [])
    assert "kernel 6.8" in await told(cluster, "MaintenanceScheduled", "plain")
    assert "node c" in await told(cluster, "EvictedForMaintenance", "plain")
    assert "'soon'" in await told(cluster, "InvalidMark", "plain")

    await next_second()  # a pod that arrives now cannot keep the node uncordoned
    late = m.job("late", annotations=KEEP, nodeSelector={"kubernetes.io/hostname": "a"})
    await cluster.add(late, running=3)
    await finish(cluster, "marked")
    await command.until_says(f"waiting for node/a: pod {(await pod_of(cluster, 'late')).key} postpones node a")
    assert await pool.cordoned() == ["a"]
    await finish(cluster, "late")
    await finish(cluster, "once")
    result = await command.result()
    assert (result.status, pool.ran) == (0, ["d", "c", "a", "b"]), result.err
    failed = {item.name for item in await cluster.client.list(JOBS, cluster.namespace) if item.status.failed}
    assert failed == {"plain"}


async def test_a_roll_with_only_postponed_nodes_left_stops_cleanly_and_a_limit_ends_the_wait(cluster):
    pool = await Pool.of(cluster, "a")
    await cluster.add(m.pod("task", "a", annotations=KEEP, restartPolicy="Never"), running=1)
    stopped = await cluster.vacate(*pool.arguments("--ready-timeout=0.5s"))  # no --force: the pod will have ended
    assert (stopped.status, pool.ran, await pool.cordoned()) == (4, [], []), stopped.err
    assert f"pod {cluster.namespace}/task postpones node a until it ends" in stopped.out

    refused = await cluster.vacate(*pool.arguments("--postpone-limit=0", "--force", "--fail-on=lost-work"))
    assert refused.status == 3 and "BLOCKER RunningJob" in refused.err
    harmed = await cluster.vacate(*pool.arguments("--postpone-limit=0", "--force", "--fail-on=lost-work", "--no-plan"))
    assert harmed.status == 1 and f"failed: pod/{cluster.namespace}/task" in harmed.err
    assert (pool.ran, await pool.cordoned()) == ([], [])


async def test_the_controller_gives_notice_postpones_without_a_slot_and_lets_a_repair_pass(controlled):
    cluster, work = controlled, {"steps": [{"action": "patch"}], "requestor": "ops", "reason": "firmware"}
    await cluster.add_nodes(*"abcd")
    await cluster.add(job("marked", "a", annotations=KEEP), job("plain", "b"), running=2)
    await add_pool(cluster, "all", maxUnavailable=1, notice="1s", paused=True)
    controller = await start_controller(cluster, config=ACTIONS)
    for name in "abc":
        await request(cluster, name, name, **work)
    assert "Requested by ops: firmware" in await told(cluster, "MaintenanceScheduled", "plain")
    await waiting(cluster, "a", f"pod {(await pod_of(cluster, 'marked')).key} postpones node a until it ends")
    noticed = (await waiting(cluster, "b", "is paused")).status.noticed_at
    await waiting(cluster, "c", "is paused")
    await kill_controller(cluster, controller)
    await start_controller(cluster, config=ACTIONS)
    await cluster.kubectl("patch", "mpool", "all", "--type=merge", "-p", '{"spec": {"paused": false}}')
    plain, empty = await until_phase(cluster, "b", "Succeeded"), await until_phase(cluster, "c", "Succeeded")
    assert empty.status.started_at < plain.status.started_at and plain.status.noticed_at == noticed
    assert [(lost.object, lost.outcome) for lost in plain.status.lost_work] == [
        (f"job/{cluster.namespace}/plain", "Restarted")
    ]
    assert "Requested by ops: firmware" in await told(cluster, "EvictedForMaintenance", "plain")
    assert not (await cluster.node("a")).cordoned

    async def recorded():
        return [item.data.lost_work for item in await cluster.client.list(RECORDS, NAMESPACE) if item.data.node == "b"]

    assert await until(recorded, "the history") == [plain.status.lost_work]

    late = m.job("late", annotations=KEEP, nodeSelector={"kubernetes.io/hostname": "a"})
    await cluster.add(late)
    await until(lambda: cluster.pods("a", "app=late"), "a later pod")
    await finish(cluster, "marked")
    held = await waiting(cluster, "a", f"pod {(await pod_of(cluster, 'late')).key} postpones")
    await until_phase(cluster, held.name, "Draining")
    assert (await cluster.node("a")).cordoned
    await request(cluster, "repair-d", "d", **work | {"class": "Repair"})
    await until_phase(cluster, "repair-d", "Succeeded")
    assert (await pod_of(cluster, "late")).ready
    await request(cluster, "repair-a", "a", **work | {"class": "Repair"})
    repaired = await until_phase(cluster, "repair-a", "Succeeded")
    assert [lost.object for lost in repaired.status.lost_work] == [f"job/{cluster.namespace}/late"]


async def test_a_rollout_takes_a_canary_that_can_go_and_then_the_least_lost_work(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes(*"abcde")
    stuck = m.deployment("db", affinity=m.prefer("a")), m.budget("db", maxUnavailable=0)
    await cluster.add(*stuck, job("marked", "b", annotations=KEEP), job("plain", "c"), running=3)
    await start_controller(cluster, config=actions.config(patch="{node}"))
    await add_rule(cluster, "os", {"rollout": {"version": "1"}}, template={"steps": [{"action": "patch"}]})
    await until_phase(cluster, "os.c", "Succeeded")
    assert actions.ran == ["patch d", "patch e", "patch c"]
    await waiting(cluster, "os.b", "postpones node b")


@pytest.mark.parametrize("door", ["roll", "controller"])
async def test_a_node_that_awaits_a_young_pod_gives_way_once_that_has_taken_too_long(controlled, door):
    cluster, pool = controlled, await Pool.of(controlled, "abc")
    await cluster.add(job("plain", "b"), running=1)
    if door == "roll":
        await pool.roll(pause_after=1, exclude=("a",))  # c is the canary
        with pytest.raises(RollStoppedError):  # and a comes due
            await pool.roll(soak=3600, until=utcnow() + timedelta(minutes=1))
    else:
        await add_pool(cluster, "all", maxUnavailable=1, paused=True)
        for name in "ab":
            await request(cluster, name, name, steps=[{"action": "patch"}], canary=0)
        await start_controller(cluster, config={"actions": {"patch": {"command": list(pool.command)}}})
    await next_second()
    await next_second()
    await cluster.add(m.job("late", annotations=KEEP, nodeSelector={"kubernetes.io/hostname": "a"}), running=2)
    async with pool.watch_cordons() as cordons:
        if door == "roll":
            await cluster.start(*pool.arguments())
        else:
            await cluster.client.patch(POOLS, "all", {"spec": {"paused": False}})
        await until(lambda: asyncio.sleep(0, "b" in pool.ran and cordons[-1] == {"a"}), "b, and then a again")
    assert [nodes for nodes, _ in itertools.groupby(filter(None, cordons))] == [{"a"}, {"b"}, {"a"}]
    assert "a" not in pool.ran and (await pod_of(cluster, "late")).ready
