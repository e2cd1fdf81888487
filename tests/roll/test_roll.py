import asyncio

import pytest
from aiohttp import web

from tests.roll.scene import Pool
from tests.support.floor import watch_floor
from vacate.admission.order import Evictions
from vacate.drain.config import DrainConfig
from vacate.errors import ConfigError, VacateError
from vacate.kube.informer import Informer
from vacate.kube.kinds import DEPLOYMENTS, NODES, PDBS, PODS
from vacate.roll.events import RollError
from vacate.roll.evictions import EvictionIndex
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until
from vacate.tasks import stop


async def test_every_node_is_rolled_once_within_the_limit_and_the_budget(cluster):
    theirs = {"key": "theirs", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z"}
    pool = await Pool.of(cluster, "abcde")
    await cluster.add_nodes("f", labels={"pool": "old"}, taints=[theirs])
    await cluster.add_nodes("outside", unschedulable=True)
    await cluster.add(m.deployment("web", 6), m.budget("web", maxUnavailable=2), running=6)

    async with watch_floor(cluster, "web") as seen, pool.watch_cordons() as cordons:
        await pool.roll(max_unavailable="34%")

    assert sorted(pool.ran) == list("abcdef")
    assert max(len(names - {"outside"}) for names in cordons) == 2
    assert seen.fewest_ready >= 4
    of_node = (event for event in pool.events if event.node == "a" and not getattr(event, "pod", ""))
    steps = [event.type for event in of_node if event.code not in ("Unproved", "Recovering")]
    assert steps == [
        "started",
        "cordoned",
        "draining",
        "drained",
        "running",
        "output",
        "returning",
        "uncordoned",
        "rolled",
    ]
    assert (await pool.cordoned(), await pool.our_keys()) == (["outside"], [])
    assert theirs in (await cluster.raw(NODES, "f"))["spec"]["taints"]


async def test_pods_are_steered_to_finished_nodes_so_each_moves_once(cluster):
    pool = await Pool.of(cluster, "bcd")
    await cluster.add(m.deployment("web", 6), running=6)
    await Pool.of(cluster, "z")

    await pool.roll(DrainConfig(wait_for_replacements=True, timeout=90))

    assert pool.ran[0] == "z"  # the emptiest
    assert len(pool.nodes_that("evicted")) == 6


async def test_the_node_whose_budget_is_used_up_goes_last_and_is_waited_for(cluster):
    pool = await Pool.of(cluster, "a")
    await cluster.add_nodes("spare", taints=[{"key": "later", "effect": "NoSchedule"}])
    await cluster.add(m.deployment("db"), m.budget("db", app="db", minAvailable=1), running=1)
    await Pool.of(cluster, "b")
    await cluster.add(m.deployment("web", 3, affinity=m.prefer("b")), running=4)

    roll = asyncio.create_task(pool.roll())
    await pool.until("waiting", "a")
    assert pool.ran == ["b"]
    await cluster.add(m.pod("extra", "b", labels={"app": "db"}))
    await roll

    assert pool.ran == ["b", "a"]


async def test_what_a_node_would_move_follows_its_pods_and_the_pdbs(cluster):
    await cluster.add_nodes("a")
    await cluster.add(m.deployment("web", 2), running=2)
    pdb = f"{cluster.namespace}/web"

    async def until_it_is(expected):
        async def same():
            return index.on("a") == expected

        await until(same, str(expected))

    async with Informer(cluster.client, PODS) as pods, Informer(cluster.client, PDBS) as pdbs:
        with EvictionIndex(pods, pdbs, DrainConfig()).following() as index:
            await until_it_is(Evictions(2, {}))
            await cluster.add(m.budget("web", maxUnavailable=1))
            await until_it_is(Evictions(2, {pdb: 2}))
            await cluster.client.patch(DEPLOYMENTS, "web", {"spec": {"replicas": 1}}, cluster.namespace)
            await until_it_is(Evictions(1, {pdb: 1}))
            await cluster.client.delete(PDBS, "web", cluster.namespace)
            await until_it_is(Evictions(1, {}))


async def test_zones_go_one_at_a_time_with_a_cooldown(cluster):
    await cluster.add_nodes("a", "c", labels={"pool": "old", "zone": "one"})
    await cluster.add_nodes("b", "d", labels={"pool": "old", "zone": "two"})
    pool = Pool(cluster)

    with pytest.raises(ConfigError, match="none of these nodes has the label zoen"):
        await pool.roll(topology_key="zoen")
    async with pool.watch_cordons() as cordons:
        await pool.roll(topology_key="zone", max_unavailable="3", cooldown=1)

    assert pool.nodes_that("started") == ["a", "c", "b", "d"]
    assert all(names <= {"a", "c"} or names <= {"b", "d"} for names in cordons)
    times = {(event.type, event.node): event.time for event in pool.events}
    assert (times["started", "b"] - max(times["output", "a"], times["output", "c"])).total_seconds() >= 1


async def test_a_node_cordoned_beforehand_counts_and_stays_cordoned(cluster):
    pool = await Pool.of(cluster, "ab")
    await Pool.of(cluster, "c", unschedulable=True)

    await pool.roll(pause_after=1)
    with pytest.raises(RollError, match=r"--max-unavailable 1 is used up \(cordoned: c\)"):
        await pool.roll(ready_timeout=0.3)
    assert pool.ran == ["c"]
    async with pool.watch_cordons() as cordons:
        await pool.roll(max_unavailable="2")

    assert pool.ran == ["c", "a", "b"]
    assert max(map(len, cordons)) == 2
    assert (await pool.cordoned(), await pool.our_keys()) == (["c"], [])


async def test_a_node_that_is_not_ready_goes_first_and_must_come_back(cluster):
    pool = await Pool.of(cluster, "ab")
    await cluster.power_off("b")

    roll = asyncio.create_task(pool.roll())
    await pool.until("returning", "b", "not Ready")
    assert (pool.ran, await pool.cordoned()) == (["b"], ["b"])
    await cluster.patch_node("b", {"metadata": {"annotations": m.behaviour(reboot="0s")}})
    await roll

    assert pool.ran == ["b", "a"]


async def test_a_rebooting_node_that_still_reads_ready_is_not_back(cluster):
    pool = await Pool.of(cluster, "a")

    with pytest.raises(RollError, match=r"did not come back within 0.2s .*: it has not rebooted"):
        await pool.roll(expect_reboot=True, ready_timeout=0.2)
    pool.events.clear()
    roll = asyncio.create_task(pool.roll(expect_reboot=True))
    await pool.until("returning", "a")
    assert (pool.ran, await pool.cordoned()) == (["a", "a"], ["a"])  # the first run's reboot never came
    await stop(roll)
    await cluster.patch_node("a", {"metadata": {"annotations": m.behaviour(reboot="200ms")}})
    await pool.roll(expect_reboot=True)

    assert (pool.ran, await pool.cordoned(), await pool.our_keys()) == (["a", "a"], [], [])


async def test_the_first_failure_stops_the_roll_and_a_second_run_tries_that_node_alone(cluster):
    pool = await Pool.of(cluster, "c")
    await cluster.add(m.deployment("db"), m.budget("db", minAvailable=1), running=1)
    await Pool.of(cluster, "ab")
    await Pool.of(cluster, "d")
    await cluster.add(m.deployment("more", 2, affinity=m.prefer("d")), m.budget("more", minAvailable=2), running=3)
    for name in ("hold-a", "fail-a", "hold-b"):
        pool.file(name).touch()

    roll = asyncio.create_task(pool.roll(max_unavailable="3", canary=0))
    await pool.until("waiting", "c")
    await pool.until("running", "b")
    pool.file("hold-a").unlink()
    await pool.until("uncordoned", "c")  # its drain is called off; b's command may finish
    pool.file("hold-b").unlink()
    with pytest.raises(RollError) as failure:
        await roll

    assert failure.value.failures == {"a": "its command exited with status 1"}
    assert (pool.nodes_that("rolled"), await pool.cordoned()) == (["b"], ["a"])
    assert not [mark for mark in await pool.our_keys() if "taint" in mark]
    pool.events.clear()
    with pytest.raises(RollError):
        await pool.roll(max_unavailable="3")
    assert pool.nodes_that("started") == ["a"]
    pool.file("fail-a").unlink()
    await pool.roll(DrainConfig(surge=True, timeout=90), max_unavailable="1")
    assert (sorted(pool.ran), await pool.cordoned(), await pool.our_keys()) == (list("aaabcd"), [], [])


@pytest.mark.parametrize(("release_node", "cordoned"), [(False, ["a"]), (True, [])])
async def test_a_failed_drain_runs_no_command(cluster, release_node, cordoned):
    pool = await Pool.of(cluster, "a")
    await cluster.add(m.pod("bare", "a"), running=1)

    with pytest.raises(RollError, match="declare no controller"):
        await pool.roll(DrainConfig(uncordon_on_failure=release_node))

    assert (pool.ran, await pool.cordoned()) == ([], cordoned)
    assert len(await cluster.client.list(PODS, cluster.namespace)) == 1


async def test_nodes_may_be_deleted_replaced_or_relabelled_on_the_way(cluster):
    pool = await Pool.of(cluster, "abcd")
    for name in ("hold-a", "fail-c"):
        pool.file(name).touch()

    roll = asyncio.create_task(pool.roll())
    await pool.until("running", "a")
    await cluster.client.delete(NODES, "b")
    await cluster.client.delete(NODES, "a")
    await pool.until("dropped", "b")
    pool.file("hold-a").unlink()
    await pool.until("returning", "a", "gone")
    await Pool.of(cluster, "a")
    with pytest.raises(RollError, match="node c failed"):
        await roll
    for name in "ac":
        await cluster.patch_node(name, {"metadata": {"labels": {"pool": "new"}}})
    pool.file("fail-c").unlink()
    await pool.roll()

    assert (pool.ran, await pool.cordoned(), await pool.our_keys()) == (list("accd"), [], [])


async def test_a_run_cut_off_after_any_write_is_resumed_without_redoing_a_finished_node(cluster, proxy):
    """From one write on, nothing more reaches the server, clean-up included: to the cluster, a kill -9."""
    pool = await Pool.of(cluster, "ab", annotations=m.behaviour(heartbeat="none"))
    await pool.roll(kubeconfig=proxy.kubeconfig)
    writes = sum(call.method == "PATCH" and call.status == 200 for call in proxy.calls)
    assert writes >= 12

    for last in range(1, writes):
        pool.file("ran").write_text("")
        landed, one_at_a_time = [], asyncio.Lock()

        async def cut_off(call, last=last, landed=landed, one_at_a_time=one_at_a_time):
            if call.method != "PATCH":
                return None
            async with one_at_a_time:
                if len(landed) >= last:
                    return web.json_response({"kind": "Status", "message": "cut off", "code": 400}, status=400)
                reply = await call.forward()
                landed += [call] if call.status == 200 else []
                return reply

        proxy.fault = cut_off
        with pytest.raises(VacateError, match="cut off"):
            await pool.roll(kubeconfig=proxy.kubeconfig)
        # Only a command whose success was never written may run again.
        unsure = [node.name for node in await cluster.client.list(NODES) if '"running"' in str(node.annotations)]
        await pool.shorten_locks()
        await pool.roll()

        assert sorted(pool.ran) == sorted(["a", "b", *unsure]), f"after write {last}"
        assert (await pool.cordoned(), await pool.our_keys()) == ([], []), f"after write {last}"
