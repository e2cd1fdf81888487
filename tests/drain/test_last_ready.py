"""`keep_one_ready`: a workload with no PDB keeps a Ready pod while a replacement is on its way."""

import pytest

from tests.planning.snapshots import asking
from tests.support.drains import a_pod, drain, draining, untouched_on
from tests.support.floor import crowd, one_on_each, watch_floor
from tests.support.policies import add_quota
from vacate.drain.pod_decision import cordoned_siblings_wait, longest_wait
from vacate.drain.workloads import workload_of
from vacate.errors import DrainError
from vacate.kube import kinds
from vacate.sandbox import manifests as m

SLOW = m.behaviour(start_after="300ms")
NEVER = m.behaviour(start_after="never")


@pytest.mark.parametrize(("timeout", "limit"), [(0, 300), (598, 299), (602, 300)])
def test_the_wait_ends_after_five_minutes_or_half_the_timeout(timeout, limit):
    assert longest_wait(timeout) == limit


WATCHES = {
    "a sibling on a later node, at first": (["a", "c"], 1.9, True),
    "a sibling on a later node, two seconds on": (["a", "c"], 2, False),
    "on the last node, two seconds on": (["a"], 2, True),
    "on the last node, ten seconds on": (["a"], 10, False),
}


@pytest.mark.parametrize(("nodes", "waited", "waits"), WATCHES.values(), ids=WATCHES.keys())
def test_of_the_pods_on_cordoned_nodes_the_last_watches_longest(nodes, waited, waits):
    pod, siblings = a_pod(nodeName="b"), [a_pod(nodeName=node) for node in nodes]
    assert bool(cordoned_siblings_wait(pod, workload_of(pod), siblings, waited)) == waits


@pytest.mark.parametrize(("keep", "floor"), [(True, 1), (False, 0)])
async def test_replicas_that_share_a_node(cluster, keep, floor):
    start = SLOW if keep else {}
    workloads = [m.deployment("web", 3, annotations=start), m.stateful_set("db", 2, annotations=start)]
    await crowd(cluster, *workloads, m.deployment("single"), running=6, spare=("b",) if keep else ())

    async with (
        watch_floor(cluster, "web") as web,
        watch_floor(cluster, "db") as db,
        draining(cluster, "a", keep_one_ready=keep) as run,
    ):
        assert len((await run.result()).removed) == 6

    assert db.fewest_ready == floor
    assert web.fewest_ready in ((1, 2) if keep else (0,))  # a replacement may be Ready before the second eviction
    assert not run.seen("warning")
    assert not [event for event in run.seen("waiting", code="LastReady") if "single" in event.pod]


async def test_two_processes_that_start_together_leave_one_ready(cluster, monkeypatch):
    monkeypatch.setattr("vacate.drain.pod_decision.LAST_SECONDS", 60)  # however slow the machine is today
    await one_on_each(cluster, "web", "a", "b", annotations=SLOW)
    await cluster.add_nodes("c")

    async with (
        watch_floor(cluster, "web") as seen,
        draining(cluster, "a", keep_one_ready=True) as first,
        draining(cluster, "b", keep_one_ready=True) as second,
    ):
        await first.result()
        await second.result()

    assert seen.fewest_ready == 1


async def test_it_waits_for_a_sibling_that_can_only_return_with_its_node(cluster):
    await one_on_each(cluster, "web", "a", "b")

    async with watch_floor(cluster, "web") as seen:
        await drain(cluster, "a", keep_one_ready=True)
        async with draining(cluster, "b", keep_one_ready=True) as run:
            await run.until("waiting", code="LastReady", saying="while a is away")
            await cluster.vacate("uncordon", "a")
            await run.result()

    assert seen.fewest_ready == 1 and not run.seen("warning")


@pytest.mark.parametrize("others", [(), ("full",)], ids=["no other node", "none with capacity"])
async def test_a_sibling_that_fits_only_this_node_is_not_awaited(cluster, others, clock):
    await crowd(cluster, m.deployment("web", 2), running=2, spare=())
    await cluster.add_nodes(*others, allocatable={"pods": "0"})

    async with draining(cluster, "a", keep_one_ready=True) as run:
        await run.until("waiting", code="LastReady", saying="no autoscaler has promised a node")
        await clock.skip(25)
        assert not run.seen("warning")
        await clock.hurry(run.until("warning"), 1)
        await run.result()

    assert [event.code for event in run.seen("warning")] == ["NoOtherNode"]


@pytest.mark.parametrize(
    ("pdbs", "options", "code"),
    [
        ((), {"keep_one_ready": True}, "LastReady"),
        ((), {"wait_for_replacements": True}, "Replacement"),
        ((m.budget("web", maxUnavailable=1),), {}, "BudgetExhausted"),
    ],
)
async def test_a_sibling_that_preempts_has_somewhere_to_go(cluster, monkeypatch, pdbs, options, code):
    monkeypatch.setattr("vacate.drain.room.ROOM_SECONDS", 0)
    await cluster.add_global(m.manifest("scheduling.k8s.io/v1", "PriorityClass", cluster.namespace, value=5))
    await cluster.add_nodes("b", allocatable={"cpu": "2"})
    await cluster.add(
        m.pod("low", "b", containers=asking(cpu="2"), annotations=m.behaviour(stop_after="never")), running=1
    )
    await cluster.add_nodes("a")
    web = m.deployment(
        "web", 2, containers=asking(cpu="1"), priorityClassName=cluster.namespace, affinity=m.prefer("a")
    )
    await cluster.add(web, *pdbs, running=3)

    async with watch_floor(cluster, "web") as seen, draining(cluster, "a", **options) as run:
        await run.until("waiting", code=code, saying="is nominated for node b")
        await cluster.client.delete(kinds.PODS, "low", cluster.namespace, gracePeriodSeconds=0)
        await run.result()

    assert seen.fewest_ready == 1 and not run.seen("warning")


@pytest.mark.parametrize("option", ["keep_one_ready", "wait_for_replacements"])
async def test_it_waits_for_the_replacement_of_a_sibling_that_went_before_this_run(cluster, option):
    await crowd(cluster, m.deployment("web", 2), running=2)
    await add_quota(cluster, {"pods": "0"})
    gone, last = await cluster.pods()
    await cluster.client.delete(kinds.PODS, gone.name, cluster.namespace, gracePeriodSeconds=0)

    async with draining(cluster, "a", **{option: True}) as run:
        await run.until("waiting", code="LastReady", saying="exceeded quota")
        assert [(pod.name, pod.healthy) for pod in await cluster.pods()] == [(last.name, True)]


@pytest.mark.parametrize("option", ["keep_one_ready", "wait_for_replacements"])
async def test_it_waits_for_a_sibling_that_is_recreated_only_once_it_has_stopped(cluster, option):
    await crowd(cluster, m.stateful_set("db", 2), running=2)
    await cluster.client.patch(
        kinds.PODS, "db-0", {"metadata": {"finalizers": ["example.com/slow"]}}, cluster.namespace
    )
    await cluster.client.delete(kinds.PODS, "db-0", cluster.namespace)

    async with watch_floor(cluster, "db") as seen, draining(cluster, "a", **{option: True}) as run:
        await run.until("waiting", code="LastReady", saying="db-0 still stopping")
        await cluster.client.patch(kinds.PODS, "db-0", {"metadata": {"finalizers": None}}, cluster.namespace)
        await run.result()

    assert seen.fewest_ready == 1


async def test_planned_work_fails_and_leaves_the_last_pod_serving(cluster, clock):
    await crowd(cluster, m.deployment("web", 2), running=2, spare=())
    await cluster.add_nodes("b", annotations=NEVER)

    async with draining(cluster, "a", keep_one_ready=True, timeout=0) as run:
        await run.until("waiting", code="LastReady", saying="not Ready")
        await clock.skip(300)
        with pytest.raises(DrainError, match=r"after 5m.*it is the last ready pod"):
            await run.result()

    assert len(await untouched_on(cluster, "a")) == 1


async def test_the_wait_of_a_repair_ends_with_a_warning(cluster, clock):
    await crowd(cluster, m.deployment("web", 2), running=2, spare=())
    await cluster.add_nodes("b", annotations=NEVER)

    async with draining(cluster, "a", keep_one_ready=True, is_repair=True, timeout=0) as run:
        await run.until("waiting", code="LastReady", saying="not Ready")
        await clock.skip(240)
        assert not run.seen("warning")
        await clock.skip(60)
        await run.result()

    assert [event.code for event in run.seen("warning")] == ["LastReadyTimeout"]
    assert await untouched_on(cluster, "a") == []


@pytest.mark.modern
async def test_a_sibling_behind_a_scheduling_gate_is_awaited(cluster, clock):
    await crowd(cluster, m.stateful_set("db", 2), running=2)
    gated = {
        "spec": {
            "updateStrategy": {"type": "OnDelete", "rollingUpdate": None},
            "template": {"spec": {"schedulingGates": [{"name": "example.com/queue"}]}},
        }
    }
    await cluster.client.patch(kinds.STATEFUL_SETS, "db", gated, cluster.namespace)

    async with draining(cluster, "a", keep_one_ready=True, timeout=0) as run:
        await run.until("waiting", code="MemberDown")
        for _ in range(4):
            await clock.skip(15)
        assert not run.seen("warning") and len(await untouched_on(cluster, "a")) == 1
