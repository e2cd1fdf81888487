"""A bad update stops at its first node, and work on a machine is neither cut short nor overlapped."""

import asyncio

import pytest
from aiohttp import web

from tests.roll.scene import Pool
from tests.support.policies import DEAD_WEBHOOK, add_dead_webhook
from vacate.api.keys import ROLL_RUN, STEP_POD
from vacate.drain.config import DrainConfig
from vacate.errors import VacateError
from vacate.kube.kinds import NODES, PODS
from vacate.nodes import lock
from vacate.nodes.cordon import hold, release
from vacate.nodes.record import Holder
from vacate.roll.events import RollError
from vacate.roll.state import state_of
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until, until_running
from vacate.tasks import stop

ETCD = {"pool": "old", "node-role.kubernetes.io/etcd": "true"}
QUICK = m.behaviour(heartbeat="100ms")


async def test_a_command_that_exits_0_and_kills_its_node_stops_at_the_first(cluster):
    pool = await Pool.of(cluster, "ab")
    pool.then(cluster.kill_kubelet_command())

    interrupted = asyncio.create_task(pool.roll())
    await pool.until_code("NoHeartbeat", "a")
    await stop(interrupted)
    for _ in range(2):  # running it again reaches no further
        with pytest.raises(RollError, match="--ready-timeout"):
            await pool.roll(ready_timeout=0.5)
        assert (pool.ran, await pool.cordoned()) == (["a"], ["a"])
    await cluster.power_on("a")
    await pool.roll(pause_after=1)

    assert (pool.nodes_that("rolled"), pool.ran, await pool.cordoned()) == (["a"], ["a"], [])


async def test_ssh_may_exit_with_255_in_a_reboot_and_the_daemon_sets_are_awaited(cluster):
    pool = await Pool.of(cluster, "ab")
    await cluster.add(m.daemon_set("cni"), running=2)
    (agent,) = await cluster.pods("a")
    await cluster.steer_pod(agent.name, restart_after="never")
    pool.then(cluster.reboot_command(takes="300ms", status=255))
    drain = DrainConfig(ignore_daemonsets=True)

    first = asyncio.create_task(pool.roll(drain, expect_reboot=True))
    await pool.until_code("DaemonSetNotReady", "a")
    await stop(first)
    pool.events.clear()
    second = asyncio.create_task(pool.roll(drain, expect_reboot=True))
    await pool.until_code("DaemonSetNotReady", "a")
    assert pool.ran == ["a"]
    await cluster.client.delete(PODS, agent.name, agent.namespace)
    await second

    assert (pool.ran, await pool.cordoned(), await pool.our_keys()) == (["a", "b"], [], [])


@pytest.mark.parametrize(("status", "expect_reboot"), [(255, False), (1, True)])
async def test_any_other_exit_status_fails_at_once(cluster, status, expect_reboot):
    pool = await Pool.of(cluster, "a")
    pool.then(["sh", "-c", f"exit {status}"])

    with pytest.raises(RollError):
        await pool.roll(expect_reboot=expect_reboot)

    assert pool.nodes_that("returning") == []


async def test_a_node_that_vanishes_keeps_its_slot_in_this_run_and_the_next(cluster):
    pool = await Pool.of(cluster, "abc")
    pool.file("hold-a").touch()

    roll = asyncio.create_task(pool.roll(expect_reboot=True, ready_timeout=0.5))
    await pool.until("running", "a")
    await cluster.client.delete(NODES, "a")
    await cluster.until_node("b", lambda node: ROLL_RUN in node.annotations, "to show that the run is alive")
    pool.file("hold-a").unlink()
    with pytest.raises(RollError, match="gone"):
        await roll
    with pytest.raises(RollError, match="node a has gone since it had the command"):
        await pool.roll(max_unavailable="2", ready_timeout=0.2)
    with pytest.raises(RollError, match=r"used up \(gone.*: a\)"):
        await pool.roll(canary=0, ready_timeout=0.2)
    assert pool.ran == ["a"]
    await pool.roll(max_unavailable="2", canary=0, expect_reboot=False)

    assert (sorted(pool.ran), await pool.our_keys()) == (["a", "b", "c"], [])


async def test_a_node_that_registers_anew_and_does_not_come_back_is_cordoned_and_remembered(cluster):
    pool = await Pool.of(cluster, "ab")
    pool.file("hold-a").touch()

    roll = asyncio.create_task(pool.roll(ready_timeout=0.5))
    await pool.until("running", "a")
    await cluster.client.delete(NODES, "a")
    await Pool.of(cluster, "a")
    await cluster.power_off("a")
    pool.file("hold-a").unlink()
    with pytest.raises(RollError):
        await roll

    assert (await pool.cordoned(), state_of(await cluster.node("a")).failed) == (["a"], True)


async def test_each_deleted_machine_is_replaced_before_the_next_goes_across_runs_too(cluster):
    pool = await Pool.of(cluster, "abc")
    pool.then([str(cluster.sandbox.program("kubectl")), f"--kubeconfig={cluster.kubeconfig}", "delete", "node/{node}"])

    first = asyncio.create_task(pool.roll(expect_replacement=True))
    await pool.until_code("NoReplacement", "a")
    await cluster.add_nodes("other-pool", annotations=QUICK)
    await Pool.of(cluster, ["new-1"], annotations=QUICK)
    await pool.until("rolled", "a", "new-1")
    await pool.until_code("NoReplacement", "b")
    await cluster.until_node("c", lambda node: state_of(node).missing == ("b",), "to remember b")
    await stop(first)
    second = asyncio.create_task(pool.roll(expect_replacement=True))
    await pool.until_code("Unavailable")
    assert pool.ran == ["a", "b"]
    await Pool.of(cluster, ["new-2"], annotations=QUICK)
    await pool.until_code("NoReplacement", "c")
    await Pool.of(cluster, "c", annotations=QUICK)
    await second

    assert (pool.ran, await pool.cordoned(), await pool.our_keys()) == (["a", "b", "c"], [], [])


async def test_quorum_members_go_one_at_a_time_and_only_while_the_others_are_ready(cluster):
    await cluster.add_nodes("a", "b", "c", labels=ETCD)
    await cluster.add_nodes("outside", labels=ETCD | {"pool": "other"})
    await cluster.add(m.pod("job", "a", labels={"slow": "yes"}), running=1)
    await hold(cluster.client, await cluster.node("outside"), Holder(name="maintenance/bios"))
    pool = Pool(cluster)

    async with pool.watch_cordons() as cordons:
        roll = asyncio.create_task(pool.roll(DrainConfig(wait_for=("slow",), force=True), max_unavailable="100%"))
        await pool.until_code("QuorumBusy")
        await release(cluster.client, "outside", "maintenance/bios")
        await pool.until("draining", "a")
        await cluster.power_off("outside")
        await cluster.client.delete(PODS, "job", cluster.namespace)
        await pool.until_code("QuorumNotReady", "a")
        assert pool.ran == []
        await cluster.power_on("outside")
        await roll

    assert (max(map(len, cordons)), pool.ran) == (1, ["a", "b", "c"])


async def test_a_node_that_karpenter_is_removing_counts_and_is_not_rolled(cluster):
    pool = await Pool.of(cluster, "b")
    await Pool.of(cluster, "a", taints=[{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}])

    roll = asyncio.create_task(pool.roll())
    await pool.until_code("Unavailable")
    assert await pool.cordoned() == []
    await cluster.client.delete(NODES, "a")
    await roll

    assert pool.ran == ["b"]


async def test_a_step_on_the_node_is_waited_for_and_its_pod_is_not_evicted(cluster):
    pool = await Pool.of(cluster, "a")
    await cluster.add(m.pod("step", "a", labels={STEP_POD: "bios"}), running=1)
    step = lock.NodeLock(cluster.client, "a", "maintenance/bios")
    await step.acquire(print)

    roll = asyncio.create_task(pool.roll(DrainConfig(force=True)))
    await pool.until_code("NodeLocked", "a")
    assert (pool.ran, pool.nodes_that("draining")) == ([], [])
    await step.release()
    await roll

    assert (pool.ran, await pool.our_keys()) == (["a"], [])


@pytest.mark.parametrize("uncordoned", [False, True])
async def test_the_api_server_is_asked_again_just_before_the_command(cluster, proxy, uncordoned):
    pool = await Pool.of(cluster, "a")

    async def interfere(call):
        if call.method == "PATCH" and b"vacate.dev/working" in call.body:
            proxy.fault = None
            await cluster.add(m.pod("late", "a"), running=1)
            for verb in ("uncordon", "cordon") if uncordoned else ():
                await cluster.kubectl(verb, "a")

    proxy.fault = interfere
    (outcome,) = await asyncio.gather(pool.roll(DrainConfig(force=True), proxy.kubeconfig), return_exceptions=True)

    steps = [event.type for event in pool.events if event.type in ("evicted", "running")]
    assert (type(outcome), steps) == ((RollError, []) if uncordoned else (type(None), ["evicted", "running"]))
    assert await pool.cordoned() == (["a"] if uncordoned else [])


async def test_a_credential_that_lapses_neither_signals_the_command_nor_repeats_it(cluster, proxy):
    pool = await Pool.of(cluster, "ab")
    pool.file("hold-a").touch()

    async def refuse(call):
        return web.json_response({"kind": "Status", "code": 401}, status=401)

    async def informers_have_failed():
        return sum(call.path == NODES.path() and not call.is_watch for call in proxy.calls) >= 2

    roll = asyncio.create_task(pool.roll(kubeconfig=proxy.kubeconfig))
    await pool.until("output", "a")
    proxy.fault = refuse
    proxy.cut_watches()
    proxy.calls.clear()
    await until(informers_have_failed, "the informer to fail and try again")
    pool.file("hold-a").unlink()
    await pool.until_code("ApiServer", "a")
    proxy.fault = None
    await roll

    assert (pool.ran, pool.nodes_that("halted"), await pool.our_keys()) == (["a", "b"], [], [])


async def test_a_second_copy_of_a_live_roll_is_refused_and_changes_nothing(cluster, clock):
    first, second = await Pool.of(cluster, "ab"), Pool(cluster)
    first.file("hold-a").touch()

    roll = asyncio.create_task(first.roll())
    await first.until("running", "a")
    with pytest.raises(RollError, match="another run"):
        await clock.hurry(second.roll(), 0.2)
    first.file("hold-a").unlink()
    await roll

    assert ([event.code for event in second.events], first.ran) == (["OtherRun"], ["a", "b"])
    assert await first.our_keys() == []


async def test_a_dead_webhook_is_named_and_the_timeout_holds(cluster):
    pool = await Pool.of(cluster, "a")
    await add_dead_webhook(cluster, "a")

    unlimited = asyncio.create_task(pool.roll(DrainConfig()))
    await pool.until("waiting", "a", DEAD_WEBHOOK)
    with pytest.raises(VacateError, match="--timeout"):
        await pool.roll(DrainConfig(timeout=0.5))
    await stop(unlimited)


async def test_a_slow_write_is_explained(cluster, proxy):
    pool = await Pool.of(cluster, "a")

    async def delay(call):
        if call.method == "PATCH" and b"unschedulable" in call.body:
            await pool.until_code("SlowWrite", "a")

    proxy.fault = delay
    await pool.roll(kubeconfig=proxy.kubeconfig)

    assert pool.ran == ["a"]


async def test_the_permissions_of_kubectl_drain_and_of_listing_nodes_are_enough(cluster):
    pool = await Pool.of(cluster, "ab")
    await cluster.add(m.deployment("web", 2), m.daemon_set("cni"), running=4)
    rules = [("", "nodes", "get list patch"), ("", "pods", "get list"), ("", "pods/eviction", "create")]
    user = await cluster.user(*rules, ("apps", "daemonsets", "get"))

    result = await cluster.vacate(*pool.arguments("--ignore-daemonsets", "-o=json"), kubeconfig=user)

    assert (result.status, sorted(pool.ran), await pool.our_keys()) == (0, ["a", "b"], []), result.err
    assert "LeaseForbidden" in [line.get("code") for line in result.json_lines]


async def test_a_pdb_that_has_yet_to_count_a_failed_pod_is_not_taken_at_its_word(cluster, proxy):
    pool = await Pool.of(cluster, "a")
    await cluster.add_nodes("b")
    pods = (m.stateful_set(name, affinity=m.prefer(name), labels={"tier": "web"}) for name in "ab")
    budget = m.budget("web", minAvailable=1, selector={"matchLabels": {"tier": "web"}})
    await cluster.add(*pods, budget, running=2)
    (sibling,) = await cluster.pods("b")
    listed = await cluster.client.request("GET", "/apis/policy/v1/poddisruptionbudgets")

    async def stale(call):
        if call.path.endswith("/poddisruptionbudgets"):
            await (asyncio.Event().wait() if call.is_watch else asyncio.sleep(0))
            return web.Response(body=listed, content_type="application/json")
        return None

    proxy.fault = stale
    await cluster.steer_pod(sibling.name, ready="false")
    await until_running(cluster.client, 1, cluster.namespace)
    roll = asyncio.create_task(pool.roll(DrainConfig(keep_one_ready=True), proxy.kubeconfig))
    await pool.until("waiting", "a", "has yet to notice that it has 0")
    assert proxy.evictions == []
    await cluster.steer_pod(sibling.name, ready=None)
    await roll
    assert pool.ran == ["a"]


async def test_an_unreachable_node_holds_up_no_other_unless_it_is_named(cluster):
    pool = await Pool.of(cluster, "ab")
    await cluster.add(m.deployment("web", affinity=m.prefer("a")), running=1)
    await cluster.power_off("a")
    assert (await cluster.vacate("roll", "a", "b", "--", *pool.command)).status == 3

    roll = await cluster.start(*pool.arguments("--max-unavailable=2"))
    await roll.until_says("node a is left until it is Ready")
    await roll.until_says("node/b rolled")
    assert (pool.ran, await pool.cordoned()) == (["b"], [])
    await cluster.power_on("a")
    assert ((await roll.result()).status, pool.ran) == (0, ["b", "a"])
