"""The invariants of a drain, and where it differs from kubectl on purpose."""

import asyncio

import pytest

from tests.support.drains import HANGS, drain, draining, guarded, let_stop, names_on, untouched_on
from vacate.drain.config import DrainConfig
from vacate.drain.context import Engine
from vacate.drain.informers import InformerFactory
from vacate.drain.operations import drain_node
from vacate.errors import DrainError, DrainRefusedError, DrainTimeoutError
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES, PODS
from vacate.nodes.cordon import hold
from vacate.nodes.record import Holder
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until


async def test_pods_under_a_budget_leave_by_eviction_within_its_room_on_all_nodes_at_once(cluster, proxy):
    await cluster.add_nodes("a", "b", labels={"old": "true"})
    web = m.deployment("web", 6, annotations=m.behaviour(start_after="100ms"))
    await cluster.add(web, m.budget("web", maxUnavailable=2), running=6)
    await cluster.add_nodes("c")
    uids, healthy = {pod.name: pod.uid for pod in await cluster.pods()}, []

    async with Informer(cluster.client, PODS, cluster.namespace) as pods:
        with pods.listen(lambda *_: healthy.append(sum(pod.healthy for pod in pods.values()))):
            async with draining(cluster, "a", "b", parallel=2, kubeconfig=proxy.kubeconfig) as run:
                results = await run.outcomes()

    assert sum(len(result.removed) for result in results.values()) == 6  # none moved from a to b
    assert min(healthy) >= 4
    assert not await cluster.pods("a") and not await cluster.pods("b")
    assert not [call for call in proxy.calls if call.method == "DELETE"]
    assert len(proxy.evictions) <= 18  # each pod trying at each change would send many more
    for call in proxy.evictions:
        assert call.json["deleteOptions"] == {"preconditions": {"uid": uids[call.json["metadata"]["name"]]}}


async def test_a_plain_drain_costs_one_request_for_each_pod_and_a_few_more(cluster, proxy):
    await cluster.add_nodes("a")
    await cluster.add(*(m.pod(f"p{n}", "a") for n in range(40)), running=40)

    result = await drain(cluster, "a", force=True, kubeconfig=proxy.kubeconfig)

    assert len(result.removed) == len(proxy.evictions) == 40
    assert len([call for call in proxy.calls if not call.is_watch]) == 40 + 9


async def test_a_deletion_carries_the_uid_and_the_grace_period(cluster, proxy):
    await cluster.add_nodes("a")
    pod, _ = await cluster.add(*guarded("db"), running=1)

    await drain(cluster, "a", force=True, disable_eviction=True, grace_period=7, kubeconfig=proxy.kubeconfig)

    (deletion,) = [call.json for call in proxy.calls if call.method == "DELETE"]
    assert deletion == {"gracePeriodSeconds": 7, "preconditions": {"uid": pod.uid}}
    assert not proxy.evictions


@pytest.mark.parametrize("disable_eviction", [False, True])
async def test_a_namesake_that_appears_while_the_request_travels_is_not_hit(cluster, proxy, disable_eviction):
    await cluster.add_nodes("a", "b")
    await cluster.add(m.pod("db-0", "a"), running=1)

    async def replace_first(call):
        if call.is_eviction or call.method == "DELETE":
            await cluster.client.delete(PODS, "db-0", cluster.namespace, gracePeriodSeconds=0)
            await cluster.add(m.pod("db-0", "b"), running=1)

    proxy.fault = replace_first
    await drain(cluster, "a", force=True, disable_eviction=disable_eviction, kubeconfig=proxy.kubeconfig)

    assert await untouched_on(cluster, "b") == ["db-0"]


async def test_one_refusal_evicts_nothing_on_its_node_and_the_next_node_is_still_drained(cluster):
    await cluster.add_nodes("a", "b")
    scratch = m.pod("z-cache", "a", volumes=[{"name": "tmp", "emptyDir": {}}])
    await cluster.add(m.pod("first", "a"), scratch, m.pod("other", "b"), running=3)

    async with draining(cluster, "a", "b", force=True) as run:
        outcomes = await run.outcomes()

    assert isinstance(outcomes["a"], DrainRefusedError)
    assert outcomes["a"].remaining == {f"{cluster.namespace}/z-cache": "its emptyDir data would be lost"}
    assert await untouched_on(cluster, "a") == ["first", "z-cache"]
    assert (await cluster.node("a")).cordoned
    assert outcomes["b"].removed == (f"{cluster.namespace}/other",)


async def test_a_pod_that_arrives_midway_is_evicted_too(cluster):
    await cluster.add_nodes("a")
    await cluster.add(m.pod("slow", "a", annotations=HANGS), running=1)

    async with draining(cluster, "a", force=True) as run:
        await run.until("waiting", "slow")
        await cluster.add(m.pod("late", "a"))
        await run.until("evicted", "late")
        await let_stop(cluster, "slow")
        assert len((await run.result()).removed) == 2


async def test_a_pod_that_arrives_midway_is_checked_first(cluster):
    await cluster.add_nodes("a")
    await cluster.add(m.pod("slow", "a", annotations=HANGS), running=1)

    async with draining(cluster, "a", force=True) as run:
        await run.until("waiting", "slow")
        await cluster.add(m.pod("late", "a", volumes=[{"name": "tmp", "emptyDir": {}}]))
        with pytest.raises(DrainRefusedError, match=r"arrived during the drain.*local storage.*/late"):
            await run.result()
    assert await untouched_on(cluster, "a") == ["late"]


async def test_drained_is_not_said_while_a_lagging_watch_hides_a_pod(cluster, proxy):
    await cluster.add_nodes("a")
    flowing = asyncio.Event()

    async def lag(call):
        if call.is_watch and call.path.endswith("/pods"):
            return await call.forward(flowing.wait)
        if call.path == "/api/v1/pods" and sum(c.path == call.path and not c.is_watch for c in proxy.calls) == 2:
            await cluster.add(m.pod("hidden", "a"))
        return None

    proxy.fault = lag
    async with draining(cluster, "a", force=True, kubeconfig=proxy.kubeconfig) as run:
        assert (await run.result()).removed == (f"{cluster.namespace}/hidden",)


RETURNING = {
    "it tolerates the cordon": {"tolerations": [{"operator": "Exists"}]},
    "it names this node in its spec": {"nodeName": "a"},
}


@pytest.mark.parametrize(("cause", "spec"), RETURNING.items(), ids=RETURNING.keys())
async def test_a_workload_that_keeps_coming_back_fails_the_drain(cluster, cause, spec, monkeypatch):
    monkeypatch.setattr("vacate.drain.node_drain.SETTLE_SECONDS", 60)  # however slow the controllers are today
    await cluster.add_nodes("a")
    await cluster.add(m.deployment("sticky", **spec), running=1)

    with pytest.raises(DrainError, match=f"deployment {cluster.namespace}/sticky came back .* 3 times.*{cause}"):
        await drain(cluster, "a")


async def test_a_scheduler_that_has_not_seen_the_cordon_is_given_time(cluster):
    """Each pod is bound while the last is still stopping, so that the drain cannot end between two of them."""
    await cluster.add_nodes("a", "b")
    await cluster.add(m.deployment("web", schedulerName="this-test", annotations=HANGS))

    async def unbound():
        return [pod for pod in await cluster.pods() if not pod.spec.node_name]

    async def schedule(node):
        (pod,) = await until(unbound, "a pod to schedule")
        binding = m.manifest("v1", "Binding", pod.name, target={"kind": "Node", "name": node})
        await cluster.client.request("POST", f"/api/v1/namespaces/{pod.namespace}/bindings", binding)
        return pod.name

    names = [await schedule("a")]
    async with draining(cluster, "a") as run:
        names += [await schedule("a") for _ in range(4)]
        await schedule("b")
        for name in names:
            await cluster.client.delete(PODS, name, cluster.namespace, gracePeriodSeconds=0)
        assert len((await run.result()).removed) == 5

    assert [len(run.seen("waiting", name, "MayReturn")) for name in names] == [0, 0, 1, 1, 1]
    (queued,), (evicting,) = run.seen("queued", names[-1]), run.seen("evicting", names[-1])
    assert (evicting.time - queued.time).total_seconds() > 0.9


async def test_a_tolerant_workload_that_moves_elsewhere_does_not(cluster):
    await cluster.add_nodes("a")
    await cluster.add(m.deployment("free", tolerations=[{"operator": "Exists"}], affinity=m.prefer("b")), running=1)
    await cluster.add_nodes("b")

    async with draining(cluster, "a") as run:
        await run.result()

    assert run.seen("waiting", code="MayReturn")
    assert not await cluster.pods("a")


@pytest.mark.parametrize("problem", ["uncordoned", "deleted"])
async def test_evictions_stop_when_the_node_is_taken_away_midway(cluster, problem):
    await cluster.add_nodes("a")
    await cluster.add(*guarded("db"), running=1)

    async with draining(cluster, "a", force=True) as run:
        await run.until("waiting", "db")
        if problem == "deleted":
            await cluster.client.delete(NODES, "a")
        else:
            await cluster.patch_node("a", {"spec": {"unschedulable": None}})
        with pytest.raises(DrainError, match=f"{problem}.* during the drain") as failure:
            await run.result()

    assert list(failure.value.remaining) == [f"{cluster.namespace}/db"]
    assert not run.seen("drained")


async def test_an_uncordon_that_the_watch_has_not_shown_yet_still_fails_the_drain(cluster, proxy):
    await cluster.add_nodes("a")
    await cluster.add(m.pod("slow", "a", annotations=HANGS), running=1)

    async def hide_nodes(call):
        return await call.forward(asyncio.Event().wait) if call.is_watch and call.path.endswith("/nodes") else None

    proxy.fault = hide_nodes
    async with draining(cluster, "a", force=True, kubeconfig=proxy.kubeconfig) as run:
        await run.until("waiting", "slow")
        await cluster.patch_node("a", {"spec": {"unschedulable": None}})
        await let_stop(cluster, "slow")
        with pytest.raises(DrainError, match="uncordoned"):
            await run.result()


async def test_a_shared_informer_that_does_not_show_our_cordon_yet_is_no_uncordon(cluster):
    await cluster.add_nodes("a", "b")
    await cluster.add(m.pod("here", "a"), m.pod("there", "b"), running=2)
    async with Informer(cluster.client, NODES) as frozen:
        pass
    node = await hold(cluster.client, await cluster.node("a"), Holder(name="test"))

    async with Informer(cluster.client, PODS) as pods:
        await drain_node(
            Engine(cluster.client, InformerFactory(cluster.client, frozen, pods)), node, DrainConfig(force=True)
        )

    assert (await names_on(cluster, "a"), await untouched_on(cluster, "b")) == ([], ["there"])


async def test_parallel_bounds_the_nodes_in_work_but_all_are_cordoned_first(cluster):
    await cluster.add_nodes("a", "b", "c")
    await cluster.add(*(m.pod(f"on-{node}", node, annotations=HANGS) for node in "abc"), running=3)

    async with draining(cluster, "a", "b", "c", parallel=2, force=True) as run:
        await run.until("waiting", count=2)
        assert (await cluster.node("c")).cordoned
        assert await untouched_on(cluster, "c") == ["on-c"]
        await let_stop(cluster, "on-b")
        await run.until("evicting", "on-c")
        assert [event.node for event in run.seen("drained")] == ["b"]


async def test_a_server_dry_run_asks_the_budget_and_changes_nothing(cluster):
    await cluster.add_nodes("a")
    await cluster.add(*guarded("db"), m.pod("web", "a"), m.pod("batch", "a"), running=3)
    before = await cluster.node("a")

    async with draining(cluster, "a", force=True, dry_run="server", wait_for=("app=batch",)) as run:
        await run.until("waiting", "db", "BudgetExhausted")
        await cluster.add(m.pod("spare", "elsewhere", labels={"app": "db"}))
        await cluster.add_nodes("elsewhere")
        result = await run.result()

    assert [key.partition("/")[2] for key in result.removed] == ["db", "web"]
    assert await untouched_on(cluster, "a") == ["batch", "db", "web"]
    assert (await cluster.node("a")).metadata.resource_version == before.metadata.resource_version


async def test_a_client_dry_run_only_reads(cluster, proxy):
    await cluster.add_nodes("a")
    await cluster.add(*guarded("db"), running=1)

    result = await drain(cluster, "a", force=True, dry_run="client", kubeconfig=proxy.kubeconfig)

    assert result.removed == (f"{cluster.namespace}/db",)
    assert {call.method for call in proxy.calls} == {"GET"}


@pytest.mark.parametrize("slow", ["the cordon", "the list", "the eviction"])
async def test_the_timeout_cancels_a_request_that_is_never_answered(cluster, proxy, slow):
    await cluster.add_nodes("a")
    await cluster.add(m.pod("web", "a"), running=1)

    async def never_answer(call):
        hit = {"the cordon": call.method == "PATCH", "the list": call.path.endswith("/pods")}
        if hit.get(slow, call.is_eviction):
            await asyncio.Event().wait()

    proxy.fault = never_answer
    with pytest.raises(DrainTimeoutError, match=r"(?s)timed out after 1s.*answer"):
        # A request's own limit is longer than this wait, so only the drain's deadline can end it.
        await asyncio.wait_for(drain(cluster, "a", force=True, timeout=1, kubeconfig=proxy.kubeconfig), 50)
