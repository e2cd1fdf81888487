import asyncio
import json

import pytest
from aiohttp import web

from vacate.errors import ForbiddenError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import CONFIG_MAPS, NODES, Kind
from vacate.kube.kubeconfig import ConnectOptions
from vacate.kube.objects import Object, namespace_of
from vacate.sandbox import stage
from vacate.sandbox.stage import until

MAPS = Kind("v1", "configmaps", Object)


@pytest.fixture
async def through(proxy):
    async with Client(ConnectOptions(kubeconfig=str(proxy.kubeconfig))) as client:
        yield client


@pytest.fixture
def maps(cluster):
    return Maps(cluster)


class Maps:
    """Changes ConfigMaps behind an informer's back, and records what the informer reports."""

    def __init__(self, cluster):
        self.client, self.namespace, self.changes = cluster.client, cluster.namespace, []

    async def add(self, name, **fields):
        return await self.client.create(MAPS, {"metadata": {"name": name}} | fields, self.namespace)

    async def label(self, name, value):
        return await self.client.patch(MAPS, name, {"metadata": {"labels": {"v": value}}}, self.namespace)

    async def remove(self, name):
        await self.client.delete(MAPS, name, self.namespace)

    def record(self, old, new):
        self.changes.append(f"~{new.name}" if old and new else f"+{new.name}" if new else f"-{old.name}")

    async def reported(self, change):
        await eventually(lambda: change in self.changes)


async def eventually(check):
    async def ask():
        return check()

    await until(ask, "the mirror")


def lists(proxy):
    return [call for call in proxy.calls if call.method == "GET" and not call.is_watch]


def value_of(item):
    return item.labels.get("v")


async def test_a_broken_watch_resumes_with_each_change_once_and_no_new_list(maps, proxy, through):
    await maps.add("old")
    async with Informer(through, MAPS, maps.namespace) as informer:
        with informer.listen(maps.record):
            assert [item.name for item in informer.by(value_of, None)] == ["old"]
            await maps.add("a")
            await maps.reported("+a")
            mended = asyncio.Event()

            async def hold(call):
                await mended.wait()

            proxy.fault = hold
            proxy.cut_watches()
            await maps.label("a", "1")
            await maps.remove("old")
            mended.set()
            await maps.reported("-old")

            assert maps.changes == ["+a", "~a", "-old"]
            assert ([item.name for item in informer.by(value_of, "1")], informer.by(value_of, None)) == (["a"], [])
            assert len(lists(proxy)) == 1


async def test_an_expired_watch_lists_again_and_reports_the_difference(maps, proxy, through):
    for name in ("same", "changed", "gone", "reborn"):
        await maps.add(name)
    done = asyncio.Event()

    async def expire(call):
        if call.is_watch and len(lists(proxy)) == 1:
            await done.wait()
            status = {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old resource version"}
            return web.Response(text=json.dumps({"type": "ERROR", "object": status}) + "\n")
        return None

    proxy.fault = expire
    async with Informer(through, MAPS, maps.namespace) as informer:
        with informer.listen(maps.record):
            await maps.label("changed", "1")
            await maps.remove("gone")
            await maps.remove("reborn")
            await maps.add("reborn")
            await maps.add("new")
            done.set()
            await maps.reported("+new")
            assert maps.changes == ["-gone", "~changed", "+new", "-reborn", "+reborn"]

            await maps.add("later")
            await maps.reported("+later")
            assert len(lists(proxy)) == 2


async def test_a_second_list_makes_no_second_copy_of_what_has_not_changed(maps):
    for name in ("changed", "same"):
        await maps.add(name)
    informer = Informer(maps.client, MAPS, maps.namespace)
    await informer._list()
    await maps.label("changed", "1")
    assert [item.name for item in await informer._fetch() if item is informer.get(item.key)] == ["same"]


async def test_a_watch_that_goes_silent_is_given_up(maps, proxy, through):
    async def swallow(call):
        return await call.forward(gate=asyncio.Event().wait) if call.is_watch else None

    proxy.fault, through.watch_seconds = swallow, 1
    async with Informer(through, MAPS, maps.namespace) as informer:
        with informer.listen(maps.record):
            await maps.add("a")
            await maps.reported("+a")
            assert informer.error is None


async def test_a_watch_event_of_several_megabytes_is_read(maps, proxy, through):
    async with Informer(through, MAPS, maps.namespace) as informer:
        with informer.listen(maps.record):
            path = MAPS.path(maps.namespace)
            # The server writes each "<" as six bytes.
            await maps.client.request("POST", path, {"metadata": {"name": "big"}, "data": {"a": "<" * 900_000}})
            await maps.add("small")
            await maps.reported("+small")
    assert len(await maps.client.request("GET", f"{path}/big")) > 5_000_000
    assert (maps.changes, len(lists(proxy))) == (["+big", "+small"], 1)


async def test_neither_a_late_watch_nor_a_late_list_takes_back_our_own_write(maps, proxy, through):
    await maps.add("a")
    listed, go_on = asyncio.Event(), asyncio.Event()

    async def delay(call):
        async def gate():
            listed.set()
            await go_on.wait()

        if call.is_watch:
            return web.Response(status=410) if len(lists(proxy)) == 1 else None
        return await call.forward(gate) if len(lists(proxy)) == 2 else None

    proxy.fault, seen = delay, []
    async with Informer(through, MAPS, maps.namespace) as informer:
        with informer.listen(lambda old, new: seen.append((new.name, value_of(new)) if new else None)):
            await listed.wait()
            await maps.label("a", "1")
            informer.put(await maps.label("a", "2"))
            informer.put(await maps.add("b"))
            go_on.set()
            await maps.add("c")
            await eventually(lambda: ("c", None) in seen)
    assert seen == [("a", "2"), ("b", None), ("c", None)]


@pytest.mark.parametrize("verbs", ["list", "get"])
async def test_without_the_right_to_watch_it_polls(cluster, clock, verbs):
    await cluster.add_nodes("a", "b")
    options = ConnectOptions(kubeconfig=str(await cluster.user(("", "nodes", verbs))))
    async with Client(options) as client, Informer(client, NODES, name="a") as informer:
        await cluster.patch_node("a", {"spec": {"unschedulable": True}})
        await clock.hurry(eventually(lambda: informer.get("a").cordoned), 0.5)
        assert (len(informer), informer.watching) == (1, False)
        await cluster.client.delete(NODES, "a")
        await clock.hurry(eventually(lambda: not informer), 0.5)


async def test_a_lasting_failure_is_reported_and_then_recovered_from(maps, clock, proxy, through):
    async def forbid(call):
        return web.json_response({"message": 'User "u" cannot list resource "configmaps"'}, status=403)

    errors = []
    async with Informer(through, MAPS, maps.namespace) as informer:
        with informer.listen(maps.record, lambda: errors.append(informer.error)):
            proxy.fault = forbid
            await clock.hurry(eventually(lambda: errors), 0.5)
            assert isinstance(errors[0], ForbiddenError)
            proxy.fault = None
            await maps.add("a")
            await clock.hurry(maps.reported("+a"), 0.5)
            assert informer.error is None


async def test_a_listener_that_raises_does_not_leave_a_silently_frozen_copy(maps):
    async with Informer(maps.client, MAPS, maps.namespace) as informer:
        with informer.listen(lambda old, new: 1 / 0):
            await maps.add("a")
            await eventually(lambda: informer.error)
    assert "ZeroDivisionError" in str(informer.error)


async def test_it_rides_out_a_restart_of_the_api_server(cluster, maps):
    options = ConnectOptions(kubeconfig=str(await cluster.user(("", "configmaps", "list watch"))))
    errors = []
    async with Client(options) as client, Informer(client, MAPS, maps.namespace) as informer:
        with informer.listen(maps.record, lambda: errors.append(informer.error)):
            await maps.add("before")
            await maps.reported("+before")
            await cluster.sandbox.restart_api_server()
            await maps.add("after")
            await maps.reported("+after")
        assert (maps.changes, errors, informer.watching) == (["+before", "+after"], [], True)


async def test_objects_of_one_name_in_several_namespaces_stay_apart(cluster):
    client, first, second = cluster.client, cluster.namespace, await cluster.add_namespace()

    async def create(namespace):
        await client.create(CONFIG_MAPS, {"metadata": {"name": "twin"}}, namespace)

    async def until_it_has(*namespaces):
        keys = [f"{namespace}/twin" for namespace in namespaces]

        async def seen():
            return sorted(item.key for item in informer.values()) == sorted(keys)

        await stage.until(seen, f"exactly {keys}")
        for namespace in (first, second):
            found = informer.get(f"{namespace}/twin")
            assert (found and found.namespace) == (namespace if namespace in namespaces else None)
            assert informer.by(namespace_of, namespace) == ([found] if found else [])
        assert informer.get("twin") is None

    await create(first)
    async with Informer(client, CONFIG_MAPS, fields="metadata.name=twin") as informer:
        await create(second)
        await until_it_has(first, second)
        await client.delete(CONFIG_MAPS, "twin", first)
        await until_it_has(second)
        await client.patch(CONFIG_MAPS, "twin", {"data": {"a": "b"}}, second)
        await create(first)
        await until_it_has(first, second)
        await client.delete(CONFIG_MAPS, "twin", second)
        await until_it_has(first)
        await client.delete(CONFIG_MAPS, "twin", first)
