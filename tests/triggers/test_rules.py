"""What holds for every rule, shown with the condition trigger."""

import asyncio
import random
from datetime import timedelta

import pytest
from aiohttp import web

from tests.support.controller import add_pool, request, start_controller, until_gone, until_phase
from tests.support.triggers import (
    add_rule,
    apply_example,
    edit_rule,
    events,
    requested,
    set_condition,
    until_event,
    until_maintenance,
    until_node,
    until_rule,
)
from vacate.api.keys import NAMESPACE
from vacate.api.maintenance import MAINTENANCES
from vacate.api.rule import RULES, RuleSpec, maintenance_name
from vacate.api.triggers import Trigger
from vacate.clock import utcnow
from vacate.kube.objects import find_condition
from vacate.kube.selectors import is_dns_name
from vacate.maintenance.cache import Replica, open_cache
from vacate.maintenance.settings import Settings
from vacate.sandbox import manifests as m
from vacate.tasks import stop
from vacate.triggers.conditions.controller import ConditionController
from vacate.triggers.report import summarise
from vacate.triggers.runner import run_rules

BAD = {"condition": {"type": "Bad", "clearFor": "0s"}}


def test_each_rule_and_node_have_a_valid_name_of_their_own():
    chance = random.Random(5)
    rules = ["a", "a-b", "a.b", "r" * 63]
    nodes = ["b", "c", "b-c", "b.c"] + [".".join(chance.choices("xy", k=chance.randrange(90, 127))) for _ in range(200)]
    pairs = {(rule, node) for rule in rules for node in nodes}
    names = {maintenance_name(*pair) for pair in pairs}
    assert len(names) == len(pairs)
    assert all(map(is_dns_name, names))
    assert maintenance_name("spot", "worker-1") == "spot.worker-1"


@pytest.mark.parametrize(("most", "nodes", "limit"), [("20%", 3, 1), ("20%", 14, 2), ("20%", 15, 3), (7, 3, 7)])
def test_max_nodes_rounds_down_but_not_below_one(most, nodes, limit):
    assert RuleSpec(trigger=Trigger(), max_nodes=most).node_limit(nodes) == limit


def test_problems_of_the_whole_rule_come_first_and_the_list_is_cut_short():
    problems = {("Failed", node): node for node in "dcba"} | {("TooManyNodes", ""): "many"}
    assert summarise(problems) == ("TooManyNodes", "many; a; b; and 2 more")


async def test_a_bad_rule_says_what_is_wrong_and_stops_no_other(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b")
    await set_condition(cluster, "a", "Bad")
    await add_pool(cluster, "all", maxUnavailable=2)
    await request(cluster, "taken.a", "b")
    await add_rule(cluster, "n" * 64, BAD)
    await add_rule(cluster, "selector", BAD, nodeSelector={"matchExpressions": [{"key": "k", "operator": "In"}]})
    await add_rule(cluster, "ages", {"condition": {"type": "Bad", "for": "9999999h"}})
    await add_rule(cluster, "template", BAD, template={"steps": [{"action": "reboot"}]})
    await add_rule(cluster, "elsewhere", BAD, template={"steps": [{"action": "gpu-reset"}]})
    await add_rule(cluster, "taken", BAD)
    await add_rule(cluster, "good", BAD)
    reset = {"command": ["true"], "nodeSelector": {"matchLabels": {"gpu": "true"}}}
    await start_controller(cluster, config={"actions": {"gpu-reset": reset}})

    await until_phase(cluster, "good.a", "Drained")
    assert "63 characters" in await until_rule(cluster, "n" * 64, "Invalid")
    assert "nodeSelector: In takes a list of values" in await until_rule(cluster, "selector", "Invalid")
    assert "too long" in await until_rule(cluster, "ages", "Invalid")
    assert "reboot is not an action" in await until_rule(cluster, "template", "InvalidTemplate")
    assert "gpu-reset may not run on a" in await until_rule(cluster, "elsewhere", "InvalidRequest")
    assert "taken.a exists and is not this rule's" in await until_rule(cluster, "taken", "RequestFailed")
    assert await requested(cluster) == ["elsewhere.a", "good.a", "taken.a"]

    await edit_rule(cluster, "template", template={"steps": None})
    await cluster.client.delete(MAINTENANCES, "taken.a")
    await until_rule(cluster, "template", nodes="a")
    await until_rule(cluster, "taken", nodes="a")


async def test_a_trigger_that_crashes_is_reported_and_run_again(controlled, monkeypatch):
    cluster, real = controlled, ConditionController.start

    async def crash(self):
        raise KeyError("oops")

    monkeypatch.setattr(ConditionController, "start", crash)
    await cluster.add_nodes("a")
    await set_condition(cluster, "a", "Bad")
    await add_rule(cluster, "r", BAD)
    async with open_cache(cluster.client, Replica(cluster.client, 15), Settings(), NAMESPACE) as cache:
        running = asyncio.create_task(run_rules(cache))
        try:
            assert "oops" in await until_rule(cluster, "r", "TriggerFailed")
            monkeypatch.setattr(ConditionController, "start", real)
            await until_rule(cluster, "r", nodes="a")
        finally:
            await stop(running)


async def test_a_dry_run_only_says_what_it_would_do(controlled):
    cluster = controlled
    await cluster.add_nodes("dry-a", "dry-b")
    await set_condition(cluster, "dry-a", "Bad")
    await add_rule(cluster, "r", BAD, dryRun=True)
    before = await cluster.node("dry-a")
    await start_controller(cluster)
    await until_rule(cluster, "r", would_request="dry-a", active=0)
    (message,) = await until_event(cluster, "dry-a", "MaintenanceDryRun")
    assert message.startswith("Rule r would ask for dry-a: condition Bad=True")
    assert await requested(cluster) == []
    assert (await cluster.node("dry-a")).annotations == before.annotations

    await edit_rule(cluster, "r", dryRun=False)
    await until_phase(cluster, "r.dry-a", "Drained")
    await until_rule(cluster, "r", would_request="", active=1)
    assert (await cluster.client.get(RULES, "r")).status.last_action.startswith("asked for dry-a: condition Bad")


async def test_deleting_a_rule_empties_its_queue_and_keeps_the_node_under_work(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b", "c")
    await add_rule(cluster, "r", BAD, maxNodes=3, nodeSelector={}, template={"cordon": "Immediately"})
    await start_controller(cluster)
    await set_condition(cluster, "a", "Bad")
    await until_phase(cluster, "r.a", "Drained")
    for name in "bc":
        await set_condition(cluster, name, "Bad")
        await until_maintenance(cluster, f"r.{name}", lambda item: item.status.cordoned_at)

    await edit_rule(cluster, "r", nodeSelector={"matchLabels": {"kubernetes.io/hostname": "b"}})
    await until_gone(cluster, "r.c")
    await cluster.client.delete(RULES, "r")
    await until_gone(cluster, "r.b")

    def untouched(node):
        marked = any("vacate" in key for key in node.annotations)
        return not (node.cordoned or marked or find_condition(node.status.conditions, "DrainScheduled"))

    for name in "bc":
        await until_node(cluster, name, untouched)
    assert not (await cluster.client.get(MAINTENANCES, "r.a")).terminating
    assert (await cluster.node("a")).cordoned


async def test_lost_replies_ask_once_and_an_idle_rule_sends_nothing(controlled, proxy):
    cluster, spoiled = controlled, []

    async def fault(call):
        if call.method == "POST" and call.path.endswith("/maintenances") and len(spoiled) < 2:
            spoiled.append(call)
            return web.Response(status=403, text="not now") if len(spoiled) == 1 else await call.lose_reply()
        return None

    proxy.fault = fault
    await cluster.add_nodes("once", "quiet")
    await add_rule(cluster, "r", BAD)
    await start_controller(cluster, proxy=proxy)
    await set_condition(cluster, "once", "Bad")
    await until_phase(cluster, "r.once", "Drained")
    await until_rule(cluster, "r", nodes="once")
    assert len(await until_event(cluster, "once", "MaintenanceRequested")) == 1
    await until_node(cluster, "once", lambda node: "drained" in str(node.status.conditions))

    def by_rules(calls):
        ours = [call for call in calls if "maintenancerules" in call.path or "/nodes" in call.path]
        return [(call.method, call.path) for call in ours if not call.is_watch]

    start = len(proxy.calls)
    for beat in range(5):
        for name in ("once", "quiet"):
            await cluster.patch_node(name, {"metadata": {"annotations": {"heartbeat": str(beat)}}})
        await asyncio.sleep(0.2)  # there is nothing to wait for: a slow machine only makes this check weaker
    assert by_rules(proxy.calls[start:]) == []
    assert await events(cluster, "once", "MaintenanceWithdrawn") == []


async def test_the_autoscaler_and_load_balancer_example(controlled, proxy):
    cluster, name = controlled, "worker-1-memory"
    excluded = "node.kubernetes.io/exclude-from-external-load-balancers"
    kept = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
    await cluster.add_nodes("worker-1", "worker-2")
    await cluster.patch_node("worker-1", {"metadata": {"annotations": {kept: "true"}}})  # its owner's, not ours
    await cluster.add(m.deployment("web", affinity=m.prefer("worker-1")), running=1)
    await start_controller(cluster, proxy=proxy)
    await apply_example(cluster, "autoscaler-and-load-balancer.yaml")

    waiting = await until_maintenance(cluster, name, lambda item: "drain.delay" in item.status.waiting_for)
    node = await cluster.node("worker-1")
    assert (node.cordoned, node.labels[excluded], node.annotations[kept]) == (True, "true", "true")
    assert not proxy.evictions or utcnow() - waiting.status.cordoned_at > timedelta(minutes=1)

    await cluster.client.patch(MAINTENANCES, name, {"spec": {"drain": {"delay": "1s"}}})
    await until_phase(cluster, name, "Drained")
    assert await cluster.pods("worker-1") == []
    await cluster.client.delete(MAINTENANCES, name)
    await until_gone(cluster, name)
    node = await cluster.node("worker-1")
    assert (node.cordoned, node.labels.get(excluded), node.annotations.get(kept)) == (False, None, "true")
