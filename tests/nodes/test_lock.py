import asyncio

import pytest
from aiohttp import web

from vacate.api.keys import WORKING
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES
from vacate.kube.kubeconfig import ConnectOptions
from vacate.nodes.lock import NodeLock, claim_on, working_on
from vacate.sandbox.stage import until


async def test_a_lock_is_waited_for_while_its_owner_lives_and_taken_once_released(cluster):
    await cluster.add_nodes("a")
    first, second = NodeLock(cluster.client, "a", "one", expiry=3), NodeLock(cluster.client, "a", "two", adopt=True)
    waits, renewals = [], asyncio.Queue()
    await first.acquire(waits.append)

    waiting = asyncio.create_task(second.acquire(waits.append, lambda: renewals.put_nowait(None)))
    for _ in range(9):  # more than one expiry's worth
        await renewals.get()
    assert ([wait.code for wait in waits], working_on(await cluster.node("a"))) == (["NodeLocked"], "one")
    await first.release()

    assert working_on(await waiting) == "two"
    await second.release()
    assert WORKING not in (await cluster.node("a")).annotations


@pytest.mark.parametrize(("expiry", "holder", "adopt", "waited"), [(0.2, "two", False, 1), (30, "one", True, 0)])
async def test_a_silent_lock_is_taken_over_or_adopted_and_then_left_alone(cluster, expiry, holder, adopt, waited):
    await cluster.add_nodes("a")
    old, new = NodeLock(cluster.client, "a", "one", expiry=expiry), NodeLock(cluster.client, "a", holder, adopt=adopt)
    waits = []
    await old.acquire(waits.append)
    await old.stop_renewing()

    await new.acquire(waits.append)
    await old.release()

    assert (len(waits), working_on(await cluster.node("a"))) == (waited, holder)
    await new.release()


async def test_a_stale_informer_does_not_hide_another_holders_lock(cluster):
    await cluster.add_nodes("a")
    async with Informer(cluster.client, NODES) as frozen:
        pass
    first, second = NodeLock(cluster.client, "a", "one"), NodeLock(cluster.client, "a", "two", informer=frozen)
    waits = asyncio.Queue()
    await first.acquire(waits.put_nowait)

    waiting = asyncio.create_task(second.acquire(waits.put_nowait))
    assert ((await waits.get()).code, working_on(await cluster.node("a"))) == ("NodeLocked", "one")
    await first.release()
    assert working_on(await waiting) == "two"
    await cluster.patch_node("a", {"metadata": {"labels": {"changed": "since"}}})
    await second.release()

    assert WORKING not in (await cluster.node("a")).annotations


async def test_a_lock_outlasts_a_lapsed_credential_and_a_node_that_registers_anew(cluster, proxy):
    await cluster.add_nodes("a")

    async def refuse(call):
        return web.json_response({"kind": "Status", "code": 401}, status=401)

    async def has_tried_again():
        return len(proxy.calls) > 5

    async with Client(ConnectOptions(kubeconfig=str(proxy.kubeconfig))) as client:
        lock = NodeLock(client, "a", "one", expiry=2)
        await lock.acquire(print)
        proxy.fault = refuse
        await until(has_tried_again, "renewals to fail")
        await cluster.client.delete(NODES, "a")
        proxy.fault = None
        await cluster.add_nodes("a")
        await cluster.until_node("a", working_on, "to be locked again")
        proxy.fault = refuse
        await lock.release()


@pytest.mark.parametrize("text", ["{", '{"holder":"x","run":"r","seconds":1e9}'])
async def test_no_annotation_locks_a_node_for_more_than_30_seconds(cluster, text):
    (node,) = await cluster.add_nodes("a", annotations={WORKING: text})
    assert 0 < claim_on(await cluster.node(node.name)).seconds <= 30
