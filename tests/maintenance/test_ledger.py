"""Admission by itself on the real control plane. The tests play the life cycle, and so choose when a term ends."""

import asyncio
import json
from contextlib import ExitStack, asynccontextmanager

from aiohttp import web
from prometheus_client import REGISTRY

from tests.support.controller import add_pool, request, start_controller
from vacate.admission.states import PoolHistory
from vacate.api.keys import NAMESPACE, WORKING
from vacate.api.maintenance import MAINTENANCES
from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.kube.client import Client
from vacate.kube.kinds import CONFIG_MAPS, NODES
from vacate.kube.kubeconfig import ConnectOptions
from vacate.maintenance.admission import admitter
from vacate.maintenance.admission.ledger import NAME, Ledger, Slot
from vacate.maintenance.admission.manager import Admission
from vacate.maintenance.cache import Replica, open_cache
from vacate.maintenance.settings import Settings
from vacate.sandbox import stage
from vacate.tasks import stop


class Term:
    def __init__(self, cluster, cache):
        self.cluster, self.cache = cluster, cache
        self.admission = Admission(cache, lambda name, uid: None)

    async def until(self, check, what):
        async def holds():
            return check()

        return await stage.until(holds, what)

    async def ask(self, name, node=None, **spec):
        item = await self.cluster.client.find(MAINTENANCES, name) or await request(self.cluster, name, node, **spec)
        await self.until(lambda: self.cache.maintenances.get(name), f"{name} to be cached")
        self.admission.enqueue(item)
        return item

    async def until_wait(self, item, code):
        return await self.until(lambda: (wait := self.admission.wait(item.uid)) and wait.code == code and wait, code)

    async def until_slot(self, item):
        return await self.until(lambda: self.admission.slots.get(item.uid), f"a slot for {item.name}")

    async def claim(self, item, *fields):
        status = dict.fromkeys(fields, timestamp(utcnow())) | {"nodeUID": (await self.until_slot(item)).node_uid}
        patched = await self.cluster.client.patch(MAINTENANCES, item.name, {"status": status}, subresource="status")
        self.cache.maintenances.put(patched)

    async def hold(self, name, node):
        item = await self.ask(name, node)
        await self.claim(item, "admittedAt", "cordonedAt")
        self.admission.dequeue(item.uid)
        return item

    @property
    def held(self):
        return sorted(slot.node for slot in self.admission.slots.values() if slot.admitted)


@asynccontextmanager
async def leading(cluster, kubeconfig=None):
    async with (
        Client(ConnectOptions(kubeconfig=str(kubeconfig or cluster.sandbox.kubeconfig))) as client,
        open_cache(client, Replica(client, 15), Settings(), NAMESPACE) as cache,
    ):
        client.retry_webhook_failures = False
        term = Term(cluster, cache)
        with ExitStack() as stack:
            await term.admission.start(stack)
            running = asyncio.create_task(term.admission.run())
            try:
                yield term
            finally:
                await stop(running)


async def stored(cluster):
    return (await cluster.client.get(CONFIG_MAPS, NAME, NAMESPACE)).data


async def stored_nodes(cluster):
    return sorted(slot["node"] for slot in json.loads((await stored(cluster))["ledger"])["places"].values())


async def restore(cluster, data):
    await cluster.client.patch(CONFIG_MAPS, NAME, {"data": data}, NAMESPACE)


async def test_two_writers_cannot_both_take_the_last_slot(controlled):
    def keep_all(entries, unclaimed):
        for uid, slot in unclaimed.items():
            entries = entries.with_slot(uid, slot, {})
        return entries

    ledgers = [Ledger(controlled.client, NAMESPACE, list, keep_all, lambda *_: None) for _ in range(2)]
    for ledger in ledgers:
        await ledger.load()

    def take(node):
        return lambda entries: (
            None
            if entries.held
            else entries.with_slot(node, Slot(node, node, "", True), {"all": PoolHistory(utcnow())})
        )

    taken = await asyncio.gather(ledgers[0].commit(take("a")), ledgers[1].commit(take("b")))

    assert sorted(taken) == [False, True]
    assert ledgers[0].entries == ledgers[1].entries


async def test_a_hanging_webhook_on_one_node_holds_up_no_other_and_is_named_when_it_fails(controlled, proxy):
    cluster, timed_out = controlled, asyncio.Event()
    await cluster.add_nodes("a", "same-pool", labels={"group": "x"})
    await cluster.add_nodes("other-pool")
    await add_pool(cluster, "x", maxUnavailable=2, nodeSelector={"matchLabels": {"group": "x"}})

    async def webhook(call):
        if call.method == "PATCH" and call.path.endswith("/nodes/a"):
            await timed_out.wait()
            return web.json_response({"message": 'failed calling webhook "guard.example.com"'}, status=500)
        return None

    proxy.fault = webhook
    async with leading(cluster, proxy.kubeconfig) as term:
        assert REGISTRY.get_sample_value("vacate_oldest_queued_seconds") == 0
        first, *others = [await term.ask(name, name) for name in ("a", "same-pool", "other-pool")]
        for item in others:
            await term.until_slot(item)
        await term.until_wait(first, "StaleView")

        timed_out.set()

        assert "guard.example.com" in (await term.until_wait(first, "Error")).message
        term.admission.dequeue(first.uid)
        assert term.admission.wait(first.uid) is None
        proxy.fault = None
        await term.until_slot(await term.ask("a"))


async def test_a_held_node_that_vanishes_counts_in_its_own_pools_for_the_next_leader_too(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b", labels={"group": "x"})
    await cluster.add_nodes("other-pool")
    await add_pool(cluster, "x", maxUnavailable=1, nodeSelector={"matchLabels": {"group": "x"}})
    async with leading(cluster) as term:
        await term.hold("a", "a")
        await cluster.client.delete(NODES, "a")
        await term.until(lambda: not term.cache.nodes.get("a"), "the node to go")
        await term.until_wait(await term.ask("b", "b"), "PoolFull")

    async with leading(cluster) as term:
        await term.until_slot(await term.ask("other-pool", "other-pool"))
        await term.until_wait(await term.ask("b"), "PoolFull")
        await cluster.add_nodes("a")  # its successor has yet to get its labels
        await term.until(lambda: term.cache.nodes.get("a"), "the new node")
        await term.until_wait(await term.ask("later", "b"), "PoolFull")


async def test_a_restored_ledger_loses_no_held_node_and_brings_back_no_slot_past_the_limit(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b")
    async with leading(cluster) as term:
        earlier = await term.ask("a", "a")
        await term.until_slot(earlier)
        backup = await stored(cluster)
    async with leading(cluster) as term:
        assert term.held == ["a"]  # an admission that no status has yet outlasts its leader
        await term.admission.free(earlier.uid)
        await term.hold("b", "b")

        await restore(cluster, backup)

        await term.until_wait(await term.ask("a"), "PoolFull")

        async def rewritten():
            return await stored_nodes(cluster) == ["b"]

        await stage.until(rewritten, "the ledger to be written again")
        assert term.held == ["b"]

    await restore(cluster, backup)
    async with leading(cluster) as term:
        assert term.held == await stored_nodes(cluster) == ["b"]


async def test_no_request_shares_a_restored_slot_whose_maintenance_is_gone(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b")
    async with leading(cluster) as term:
        earlier = await term.ask("earlier", "a")
        await term.until_slot(earlier)
        backup = await stored(cluster)
        term.admission.dequeue(earlier.uid)
        await term.admission.free(earlier.uid)
        await cluster.client.delete(MAINTENANCES, "earlier")
        await term.hold("b", "b")
    await restore(cluster, backup)

    async with leading(cluster) as term:
        later = await term.ask("later", "a")
        await term.until(lambda: term.admission.wait(later.uid) or term.admission.slots.get(later.uid), "an answer")
        assert later.uid not in term.admission.slots
        await term.until_wait(later, "PoolFull")


async def test_early_cordons_stay_in_the_ledger_only_until_their_statuses_have_them(controlled, monkeypatch):
    cluster = controlled
    monkeypatch.setattr(admitter, "MOST_UNRECORDED_CORDONS", 2)
    await cluster.add_nodes(*"abcde")
    await add_pool(cluster, "all", maxUnavailable=0)
    async with leading(cluster) as term:
        items = [await term.ask(name, name, cordon="Immediately") for name in "abcde"]
        await term.until_wait(items[-1], "PoolFull")
        for item in items:
            await term.until_slot(item)
            assert len(await stored_nodes(cluster)) <= 2
            await term.claim(item, "cordonedAt")

    async with leading(cluster) as term:
        assert await stored_nodes(cluster) == term.held == []
        assert term.admission.slots.keys() == {item.uid for item in items}


async def test_a_lock_that_a_deposed_leader_left_for_an_ended_maintenance_is_removed(controlled):
    holders = {"a": "roll-kernel", "b": "maintenance/gone/1234"}
    locks = {name: json.dumps({"holder": holder, "run": "1", "seconds": 0.1}) for name, holder in holders.items()}
    for name, lock in locks.items():
        await controlled.add_nodes(name, annotations={WORKING: lock})
    await start_controller(controlled)
    await controlled.until_node("b", lambda node: WORKING not in node.annotations, "to lose its lock")
    assert (await controlled.node("a")).annotations[WORKING] == locks["a"]
