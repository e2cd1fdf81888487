"""What a rule has done outlives the Node, its labels and the rule."""

import asyncio
from datetime import timedelta

import aiohttp
import msgspec
import pytest

from tests.support.actions import Actions, steps
from tests.support.controller import add_pool, kill_controller, start_controller, until_gone, until_phase
from tests.support.triggers import add_rule, requested, until_maintenance, until_node, until_rule
from vacate.api.history import RECORDS
from vacate.api.keys import ANSWERED_PREFIX, GONE_AT, KEEP, MACHINE, NAMESPACE, PROGRESS_PREFIX
from vacate.api.rule import RULES, RolloutStatus
from vacate.api.triggers import VersionFrom
from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.kube.kinds import NODES
from vacate.kube.objects import Node, Object
from vacate.maintenance.cache import Replica, open_cache
from vacate.maintenance.settings import Settings
from vacate.sandbox import stage
from vacate.tasks import stop
from vacate.triggers.machines import KEEP_SECONDS, Machines
from vacate.triggers.rollout.decide import shows_version

DUE = {"due": "yes"}


async def until_copies(cluster, present, gone=0):
    async def stored():
        copies = await cluster.client.list(RECORDS.decoded_as(Object), NAMESPACE, labels=MACHINE)
        return sorted(GONE_AT in copy.annotations for copy in copies) == [False] * present + [True] * gone

    await stage.until(stored, f"{present} and {gone} copies")


@pytest.mark.parametrize("machine", [{"providerID": "metal:///1"}, {}], ids=["provider ID", "none"])
async def test_a_machine_that_its_step_registers_anew_is_reimaged_once(controlled, machine):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a", labels=DUE, **machine)
    await add_rule(cluster, "r", {"node": {"label": "due"}}, template={"steps": steps("reimage", expectReboot=True)})
    await start_controller(cluster, config=actions.config("reimage"))
    await actions.until_ran("reimage a")
    await cluster.register_anew("a", labels=DUE, **machine)
    first = await until_phase(cluster, "r.a", "Succeeded")
    await until_maintenance(cluster, "r.a", lambda item: KEEP not in item.annotations)

    await cluster.add_nodes("later", labels=DUE)
    await actions.until_ran("reimage later")
    assert actions.ran == ["reimage a", "reimage later"]
    assert (await until_phase(cluster, "r.a", "Succeeded")).uid == first.uid


async def test_memory_follows_the_provider_id_and_outlives_the_rule_and_the_leader(controlled):
    cluster, actions = controlled, Actions(controlled)
    config = actions.config("reboot", "upgrade")

    async def apply():
        await add_rule(cluster, "r", {"node": {"label": "due"}}, template={"steps": steps("reboot")})
        await add_rule(cluster, "os", {"rollout": {"version": "2"}}, template={"steps": steps("upgrade")})

    for name in "ab":
        await cluster.add_nodes(name, labels=DUE, providerID=f"metal:///{name}")
    await apply()
    controller = await start_controller(cluster, config=config)
    await until_rule(cluster, "os", active=0, rollout=RolloutStatus(version="2", done=2, total=2))
    for name in "ab":
        await until_maintenance(cluster, f"r.{name}", lambda item: item.is_done and KEEP not in item.annotations)
    await until_copies(cluster, 2)
    for name in ("r", "os"):
        await cluster.client.delete(RULES, name)
    await cluster.client.delete(NODES, "a")
    await until_copies(cluster, 1, gone=1)
    await kill_controller(cluster, controller)

    # The first machine returns under another name, and a new one takes the name of the second.
    await cluster.add_nodes("renamed", labels=DUE, providerID="metal:///a")
    await cluster.register_anew("b", labels=DUE, providerID="metal:///new")
    await apply()
    await start_controller(cluster, config=config)
    await until_rule(cluster, "os", active=0, rollout=RolloutStatus(version="2", done=2, total=2))
    await actions.until_ran("reboot b", times=2)
    assert sorted(actions.ran) == ["reboot a", "reboot b", "reboot b", "upgrade a", "upgrade b", "upgrade b"]


async def test_a_canary_that_its_update_relabels_is_still_soaked(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a", "b", labels={"os": "1"})
    actions.hold("upgrade")
    trigger, selector = {"rollout": {"version": "2", "soak": "30m"}}, {"matchLabels": {"os": "1"}}
    await add_rule(cluster, "os", trigger, nodeSelector=selector, template={"steps": steps("upgrade")})
    await start_controller(cluster, config=actions.config("upgrade"))
    await actions.until_ran("upgrade a")
    await cluster.patch_node("a", {"metadata": {"labels": {"os": "2"}}})
    actions.let_pass("upgrade")

    assert "soaking" in await until_rule(cluster, "os", active=0, rollout=RolloutStatus(version="2", done=1, total=2))
    assert actions.ran == ["upgrade a"]


async def test_a_node_that_joins_with_the_version_is_left_and_is_no_canary(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("current", labels={"os": "2"})
    await cluster.add_nodes("old", "older", labels={"os": "1"})
    await add_pool(cluster, "all", maxUnavailable=3)
    trigger = {"rollout": {"version": "2", "soak": "30m", "versionFrom": {"label": "os"}}}
    await add_rule(cluster, "os", trigger, template={"steps": steps("upgrade")})
    await start_controller(cluster, config=actions.config("upgrade"))
    assert "soaking" in await until_rule(cluster, "os", active=0, rollout=RolloutStatus(version="2", done=2, total=3))
    assert actions.ran == ["upgrade old"]


SHOWN = {
    "the same": ("v1.34.1", "1.34.1", True),
    "with a suffix": ("6.8.0-45-generic", "6.8.0-45", True),
    "among words": ("Ubuntu 24.04.3 LTS", "24.04.3", True),
    "a longer number": ("v1.34.10", "1.34.1", False),
    "a part of it": ("Ubuntu 24.04.3 LTS", "24.04", False),
    "a dot is only a dot": ("1x2", "1.2", False),
}


@pytest.mark.parametrize(("shown", "version", "expected"), SHOWN.values(), ids=SHOWN)
def test_whether_a_node_shows_the_version(shown, version, expected):
    node = msgspec.convert({"metadata": {}, "status": {"nodeInfo": {"osImage": shown}}}, Node)
    assert shows_version(node, VersionFrom(node_info="osImage"), version) == expected


async def test_an_alert_from_before_the_node_is_about_another(controlled):
    cluster = controlled
    (token := cluster.home / "token").write_text("secret")
    await cluster.add_nodes("a")
    await add_rule(cluster, "disk", {"alert": {}})
    controller = await start_controller(cluster, "--alert-token-file", token)

    async def send(seconds_ago):
        alert = {"labels": {"instance": "a"}, "startsAt": timestamp(utcnow() - timedelta(seconds=seconds_ago))}
        url, headers = f"{controller.url}/v1/alerts", {"Authorization": "Bearer secret"}
        async with aiohttp.request("POST", url, json=[alert], headers=headers) as reply:
            return (await reply.json())["results"][0]["outcome"]

    assert (await send(3600), await requested(cluster)) == ("Outdated", [])
    assert (await send(0), await requested(cluster)) == ("Requested", ["disk.a"])


async def test_a_deleted_rule_is_forgotten_in_time(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a", labels=DUE)
    await add_rule(cluster, "r", {"node": {"label": "due"}}, template={"steps": steps("reboot")})
    await start_controller(cluster, config=actions.config("reboot") | {"expireAfter": "1s"})
    await actions.until_ran("reboot a")
    await until_gone(cluster, "r.a")
    await until_copies(cluster, 1)
    await cluster.client.delete(RULES, "r")
    await until_node(cluster, "a", lambda node: ANSWERED_PREFIX + "r" not in node.annotations)
    await until_copies(cluster, 0)


async def test_only_so_many_machines_that_have_gone_are_remembered_and_for_so_long(controlled, clock):
    cluster = controlled
    for name in "abc":
        await cluster.add_nodes(name, providerID=f"metal:///{name}", annotations={PROGRESS_PREFIX + "os": "{}"})

    async def run_until(*counts, then_delete=""):
        async with open_cache(cluster.client, Replica(cluster.client, 15), Settings(), NAMESPACE) as cache:
            machines = Machines(cache, most_gone=2)
            await machines.load()
            running = asyncio.create_task(machines.run())
            try:
                await until_copies(cluster, *counts)
                for name in then_delete:
                    await cluster.client.delete(NODES, name)
                await until_copies(cluster, 0, 2 if then_delete else 0)
            finally:
                await stop(running)

    await run_until(3, then_delete="abc")
    await clock.skip(KEEP_SECONDS + 60)
    await run_until(0)


async def test_a_rule_that_is_applied_again_while_its_request_is_withdrawn_asks_again(controlled, proxy):
    cluster, is_deleting, may_delete = controlled, asyncio.Event(), asyncio.Event()

    async def slow_deletion(call):
        if call.method == "DELETE" and "/maintenances/" in call.path:
            is_deleting.set()
            await may_delete.wait()

    async def apply():
        await add_rule(cluster, "r", {"node": {"label": "due"}}, template={"suspend": True})

    proxy.fault = slow_deletion
    await cluster.add_nodes("a", labels=DUE)
    await apply()
    await start_controller(cluster, proxy=proxy)
    first = await until_phase(cluster, "r.a", "Pending")
    await cluster.client.delete(RULES, "r")
    await is_deleting.wait()
    await apply()
    await add_rule(cluster, "later", {"node": {"label": "due"}}, dryRun=True)
    await until_rule(cluster, "later", would_request="a")
    assert ANSWERED_PREFIX + "r" not in (await cluster.node("a")).annotations

    may_delete.set()
    await until_maintenance(cluster, "r.a", lambda item: item.uid != first.uid)
