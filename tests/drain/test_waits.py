"""Every wait has a named reason, and a way out."""

import asyncio
from datetime import timedelta

import pytest

from tests.support.drains import HANGS, drain, draining, guarded, names_on, steer, untouched_on, with_metadata
from tests.support.floor import crowd
from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.errors import DrainError, DrainTimeoutError
from vacate.kube.kinds import PDBS, PODS
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until


async def test_a_finalizer_a_dead_kubelet_and_a_long_grace_period_each_read_differently(cluster):
    await cluster.add_nodes("a", "dead")
    held = with_metadata(m.pod("held", "a"), finalizers=["example.com/backup"])
    slow = m.pod("slow", "a", annotations=HANGS, terminationGracePeriodSeconds=3600)
    await cluster.add(held, slow, m.pod("lost", "dead"), *guarded("db"), running=4)
    await cluster.power_off("dead")
    async with draining(cluster, "a", "dead", parallel=2, force=True) as run:
        for pod, code in {"held": "Finalizer", "slow": "Stopping", "lost": "NodeUnreachable"}.items():
            await run.until("waiting", pod, code)

    for timeout in (1, 5, 25):  # a busy machine needs longer to get as far as the waits
        async with draining(cluster, "a", "dead", parallel=2, force=True, timeout=timeout) as run:
            await asyncio.wait([run.task])
        if len({event.pod for event in run.seen("waiting")} - {""}) == 4:
            break
    outcomes = await run.outcomes()

    assert all(isinstance(outcome, DrainTimeoutError) for outcome in outcomes.values())
    why = {key.partition("/")[2]: text for error in outcomes.values() for key, text in error.remaining.items()}
    assert "finalizer example.com/backup" in why["held"] and "--skip-wait-for-delete-timeout" in why["held"]
    assert "grace period of 1h" in why["slow"] and "--grace-period" in why["slow"]
    assert "kubelet on dead is unreachable" in why["lost"] and "--grace-period=0" in why["lost"]
    assert f"PDB {cluster.namespace}/db never allows" in why["db"] and "Relax the PDB" in why["db"]
    assert all(text in str(outcomes["a"]) for text in outcomes["a"].remaining.values())


async def test_the_ways_out_of_those_waits_work(cluster):
    await cluster.add_nodes("a", "dead")
    held = with_metadata(m.pod("held", "a", terminationGracePeriodSeconds=1), finalizers=["example.com/backup"])
    await cluster.add(held, m.pod("lost", "dead"), running=2)
    await cluster.power_off("dead")
    async with draining(cluster, "dead", force=True) as run:
        await run.until("waiting", "lost", "NodeUnreachable")

    await drain(cluster, "dead", force=True, grace_period=0)  # shortens a grace period that has begun
    result = await drain(cluster, "a", force=True, skip_wait_for_delete_timeout=1)

    assert await names_on(cluster, "dead") == []
    assert (result.removed, list(result.left)) == ((), [f"{cluster.namespace}/held"])


async def test_a_ready_pod_that_its_pdb_still_counts_as_evicted_is_named_and_is_no_blocker(cluster):
    await crowd(cluster, m.stateful_set("db", 2), m.budget("db", maxUnavailable=1), running=2)

    async def evicted(seconds_ago):
        status = {"disruptedPods": {"db-0": timestamp(utcnow() - timedelta(seconds=seconds_ago))}}
        return await cluster.client.patch(PDBS, "db", {"status": status}, cluster.namespace, subresource="status")

    async def counted():
        return (await evicted(0)).status.current_healthy == 1

    await until(counted, "the PDB to discount the pod")
    async with cluster.connect() as api:
        assert (await api.plan("a")).findings == ()
    async with draining(cluster, "a", pod_selector="statefulset.kubernetes.io/pod-name=db-1") as run:
        await run.until("waiting", code="BudgetExhausted", saying="Ready, but still counted as evicted: db-0")
        await evicted(121)
        await run.result()


async def test_a_full_budget_is_named_with_its_counts_and_tried_again_when_it_changes(cluster, proxy, monkeypatch):
    monkeypatch.setattr("vacate.drain.pod_eviction.PROBE_SECONDS", 3600)  # only the change can end the wait
    await cluster.add_nodes("a", "b")
    sick = m.pod("sick", "b", labels={"app": "web"}, annotations=m.behaviour(ready="false"))
    await cluster.add(sick)
    await cluster.add(*guarded("web"), running=1)

    async with draining(cluster, "a", force=True, kubeconfig=proxy.kubeconfig) as run:
        wait = await run.until("waiting", "web", "BudgetExhausted", saying="not ready")
        assert wait.message == (
            f"PDB {cluster.namespace}/web allows no disruption (1 of 2 healthy, needs 1); not ready: sick"
        )
        assert [call.status for call in proxy.evictions] == [429]
        await steer(cluster, "sick", ready="true")
        await run.result()

    assert [call.status for call in proxy.evictions] == [429, 201]


async def test_a_replacement_with_nowhere_to_go_is_named(cluster):
    await cluster.add_nodes("a")
    await cluster.add(m.deployment("web", 2), m.budget("web", maxUnavailable=1), running=2)

    async with draining(cluster, "a") as run:
        await run.until("waiting", code="BudgetExhausted", saying="has nowhere to go (0/1 nodes are available")
        await cluster.add_nodes("b")
        assert len((await run.result()).removed) == 2


async def test_an_unready_pod_does_not_wait_for_room_that_it_does_not_need(cluster):
    await cluster.add_nodes("a", "b")
    await cluster.add(m.pod("sick", "a", labels={"app": "web"}, annotations=m.behaviour(ready="false")))
    await cluster.add(*guarded("web", "b"), running=1)

    async with draining(cluster, "a", force=True) as run:
        await run.result()

    assert {event.code for event in run.seen("waiting")} <= {"Stopping"}


async def test_two_budgets_are_both_named_and_not_retried_while_the_other_pods_leave(cluster, proxy):
    await cluster.add_nodes("a")
    await cluster.add(m.pod("db", "a"), m.pod("web", "a"), running=2)
    await cluster.add(m.budget("one", "db", minAvailable=0), m.budget("two", "db", minAvailable=0))

    with pytest.raises(DrainError, match=f"{cluster.namespace}/one, {cluster.namespace}/two"):
        await drain(cluster, "a", force=True, kubeconfig=proxy.kubeconfig)

    assert sorted(call.status for call in proxy.evictions) == [201, 500]
    assert await names_on(cluster, "a") == await untouched_on(cluster, "a") == ["db"]


async def test_an_operators_overlapping_budgets_are_retried_for_a_while(cluster, monkeypatch):
    monkeypatch.setattr("vacate.drain.pod_eviction.BLIND_RETRY_SECONDS", 0.1)
    await cluster.add_nodes("a")
    (pod,) = await cluster.add(m.pod("osd", "a"), running=1)
    owners = [{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}]
    budgets = (with_metadata(m.budget(name, "osd", minAvailable=0), ownerReferences=owners) for name in ("old", "new"))
    await cluster.add(*budgets, running=1)

    with monkeypatch.context() as patched, pytest.raises(DrainError, match="more than one"):
        patched.setattr("vacate.drain.pod_eviction.OVERLAP_SECONDS", 0.3)
        await drain(cluster, "a", force=True)
    async with draining(cluster, "a", force=True) as run:
        await run.until("waiting", "osd", "OverlappingBudgets")
        await cluster.client.delete(PDBS, "old", cluster.namespace)
        assert len((await run.result()).removed) == 1


async def test_a_pod_that_someone_else_removes_while_it_waits_is_not_evicted_again(cluster, proxy):
    await cluster.add_nodes("a")
    await cluster.add(*guarded("db", annotations=m.behaviour(stop_after="300ms")), running=1)

    async with draining(cluster, "a", force=True, kubeconfig=proxy.kubeconfig) as run:
        await run.until("waiting", "db", "BudgetNeverAllows")
        await cluster.client.delete(PODS, "db", cluster.namespace)
        await run.result()

    assert {call.status for call in proxy.evictions} == {429}


@pytest.mark.parametrize("pod", ["", "web"], ids=["the cordon", "an eviction"])
async def test_a_slow_write_is_a_wait(cluster, proxy, clock, pod):
    await cluster.add_nodes("a")
    await cluster.add(m.pod("web", "a"), running=1)
    answer = asyncio.Event()

    async def hold_back(call):
        if call.is_eviction if pod else call.method == "PATCH":
            await answer.wait()

    proxy.fault = hold_back
    async with draining(cluster, "a", force=True, kubeconfig=proxy.kubeconfig) as run:
        await clock.hurry(run.until("waiting", pod, "SlowWrite"), 0.5)
        answer.set()
        await run.result()
