"""The options that go beyond kubectl's, and what the controller adds to them."""

import pytest

from tests.support.drains import HANGS, drain, draining, guarded, let_stop, names_on, steer, untouched_on
from tests.support.webhook import eviction_webhook
from vacate.api.keys import HELD_BY
from vacate.errors import DrainError
from vacate.kube.kinds import PODS
from vacate.kube.selectors import parse_selector
from vacate.nodes.cordon import hold
from vacate.nodes.record import Holder, holders
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until


async def test_a_tier_starts_when_the_one_before_has_gone(cluster):
    await cluster.add_nodes("a")
    dns = m.pod("dns", "a", annotations=HANGS, priorityClassName="system-cluster-critical")
    await cluster.add(dns, *(m.pod(name, "a", annotations=HANGS) for name in ("web", "logs", "mesh")), running=4)
    order = ["web", "dns", "logs", "mesh"]

    async with draining(cluster, "a", force=True, order="priority", last=("app=logs", "app=mesh")) as run:
        for position, name in enumerate(order, 1):
            await run.until("waiting", name, "Stopping")
            assert await untouched_on(cluster, "a") == sorted(order[position:])
            await let_stop(cluster, name)
        await run.result()

    assert len(run.seen("waiting", code="EarlierTier")) == 3


async def test_a_later_tier_stays_when_a_pod_of_an_earlier_one_cannot_leave(cluster):
    await cluster.add_nodes("a")
    await cluster.add(m.pod("db", "a"), m.pod("logs", "a"), running=2)
    await cluster.add(m.budget("one", "db", minAvailable=0), m.budget("two", "db", minAvailable=0))

    with pytest.raises(DrainError, match="cannot remove 1 pod") as failure:
        await drain(cluster, "a", force=True, last=("app=logs",))

    assert "earlier tiers" in failure.value.remaining[f"{cluster.namespace}/logs"]
    assert await untouched_on(cluster, "a") == ["db", "logs"]


async def test_pods_are_left_to_finish_or_left_in_place_and_are_listed(cluster, proxy):
    await cluster.add_nodes("a", "b")
    job = m.job("report", nodeName="a")
    await cluster.add(
        job, m.pod("batch", "a"), m.pod("pet", "a"), m.deployment("web", affinity=m.prefer("a")), running=4
    )
    (report,) = await cluster.pods("a", "app=report")
    options = {"wait_for_jobs": True, "wait_for": ("app=batch",), "skip": ("app=pet",)}

    async with draining(cluster, "a", kubeconfig=proxy.kubeconfig, **options) as run:
        await run.until("evicted")
        await run.until("waiting", code="Finishing", count=2)
        await steer(cluster, report.name, run_for="0s")
        await run.until("finished", report.name)
        assert not run.task.done()
        await cluster.client.delete(PODS, "batch", cluster.namespace)
        result = await run.result()

    assert len(proxy.evictions) == len(result.removed) == 1
    assert result.left == {f"{cluster.namespace}/pet": "matches --skip", report.key: "has finished"}


async def test_uncordon_on_failure_gives_back_only_the_failed_nodes_that_the_drain_cordoned(cluster):
    await cluster.add_nodes("fails", "empty", "held")
    await cluster.add_nodes("foreign", unschedulable=True)
    await hold(cluster.client, await cluster.node("held"), Holder(name="maintenance/bios"))
    await cluster.add(*(m.pod(f"bare-{node}", node) for node in ("fails", "held", "foreign")))

    async with draining(cluster, "fails", "empty", "held", "foreign", uncordon_on_failure=True) as run:
        await run.outcomes()

    nodes = {name: await cluster.node(name) for name in ("fails", "empty", "held", "foreign")}
    assert [name for name, node in nodes.items() if not node.cordoned] == ["fails"]
    assert [event.node for event in run.seen("uncordoned")] == ["fails"]
    assert [holder.name for holder in holders(nodes["held"])] == ["maintenance/bios"]
    assert HELD_BY not in nodes["fails"].annotations | nodes["foreign"].annotations


async def test_uncordon_on_failure_also_follows_a_cancellation(cluster):
    await cluster.add_nodes("a", "b")
    await cluster.add(*guarded("db"), running=1)

    async with draining(cluster, "a", "b", force=True, uncordon_on_failure=True) as run:
        await run.until("waiting", "db")

    assert run.task.cancelled()
    assert not (await cluster.node("a")).cordoned and not (await cluster.node("b")).cordoned


@pytest.mark.parametrize("code", [400, 500])
async def test_a_webhooks_denial_fails_the_drain_and_names_the_flag(cluster, code):
    await cluster.add_nodes("a")
    await cluster.add(m.pod("kafka", "a"), running=1)

    async with eviction_webhook(cluster, "the operator will move it", code) as webhook:
        with pytest.raises(DrainError, match=r"the operator will move it\. Use --retry-denied"):
            await drain(cluster, "a", force=True)

    assert webhook.asked == ["kafka"]


async def test_retry_denied_shows_the_webhooks_message_while_an_operator_moves_the_pod(cluster, clock, monkeypatch):
    """As Strimzi does it: a budget that allows nothing, and a webhook that acts on the attempt."""
    monkeypatch.setattr("vacate.drain.pod_eviction.PROBE_SECONDS", 3600)
    await cluster.add_nodes("a")
    await cluster.add(*guarded("kafka"), running=1)

    async def retried():
        return len(webhook.asked) >= 3

    async with (
        eviction_webhook(cluster, "the operator will move it") as webhook,
        draining(cluster, "a", force=True, retry_denied=True) as run,
    ):
        await clock.hurry(until(retried, "more attempts"), 0.5)
        (wait,) = run.seen("waiting")
        assert wait.code == "Denied" and wait.message.endswith("the operator will move it")
        await cluster.client.delete(PODS, "kafka", cluster.namespace)
        await run.result()


async def test_a_webhooks_429_is_retried_without_the_flag_as_kubectl_does(cluster, clock):
    await cluster.add_nodes("a")
    await cluster.add(m.pod("vm", "a"), running=1)

    async with eviction_webhook(cluster, "migrating", 429) as webhook, draining(cluster, "a", force=True) as run:
        await run.until("waiting", "vm", "Denied", saying="migrating")
        webhook.message = ""
        await clock.skip(2)
        await run.result()


async def test_delete_after_evicts_first_then_deletes_and_says_so(cluster, proxy):
    await cluster.add_nodes("a")
    await cluster.add(*guarded("db"), m.pod("web", "a"), running=2)

    async with draining(cluster, "a", force=True, delete_after=0.5, kubeconfig=proxy.kubeconfig) as run:
        await run.result()

    (deleting,), (queued,) = run.seen("deleting"), run.seen("queued", "db")
    assert (deleting.pod, deleting.code) == (f"{cluster.namespace}/db", "PastBudget")
    assert deleting.message.startswith(f"not evicted within 0.5s: PDB {cluster.namespace}/db never allows")
    assert (deleting.time - queued.time).total_seconds() >= 0.5
    assert [call.method for call in proxy.calls if "/pods/db" in call.path] == ["POST", "DELETE"]
    assert run.seen("deleted", "db") and run.seen("evicted", "web")


async def test_on_a_dead_node_a_budget_is_named_with_the_kubelet_and_delete_after_gets_through(cluster):
    await cluster.add_nodes("a")
    await cluster.add(m.stateful_set("db", 2), m.budget("db", minAvailable=1), running=2)
    await cluster.power_off("a")
    await cluster.add(running=0)

    async with draining(cluster, "a") as run:
        wait = await run.until("waiting", "db-0", saying="0 of 2 healthy")
    assert wait.message.endswith("and the kubelet on a is unreachable")
    assert "--delete-after with --grace-period=0" in run.seen("failed")[0].message

    await drain(cluster, "a", delete_after=0, grace_period=0)
    assert await names_on(cluster, "a") == []


async def test_a_maintenances_rules_keep_pods_and_delete_refused_ones_outside_protected_namespaces(cluster):
    await cluster.add_nodes("a")
    kept = m.pod("pet", "a", annotations={"keep": "yes"})
    await cluster.add(*guarded("db"), kept, m.pod("web", "a"), running=3)
    limits = {"force": True, "skip_annotated": ("keep",), "eviction_retries": 2, "eviction_interval": 0.05}

    async with draining(cluster, "a", protected_namespaces=parse_selector("!no-such-label"), **limits) as run:
        with pytest.raises(DrainError, match="cannot remove 1 pod"):
            await run.result()
    assert run.seen("stuck", "db") and run.seen("skipped", "pet", "Kept") and run.seen("terminating", "web", "Evicted")

    async with draining(cluster, "a", protected_namespaces=parse_selector("no-such-label"), **limits) as run:
        await run.result()
    assert run.seen("deleting", "db", "PastBudget") and run.seen("terminating", "db", "Deleted")
    assert await names_on(cluster, "a") == ["pet"]
