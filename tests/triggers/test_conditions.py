"""The node condition trigger."""

import random
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from tests.support.controller import add_pool, request, start_controller, until_gone, until_phase
from tests.support.triggers import (
    add_rule,
    apply_example,
    edit_rule,
    events,
    example,
    requested,
    set_condition,
    until_event,
    until_maintenance,
    until_node,
    until_rule,
)
from vacate.api.keys import CAUSE, FROM_CONDITION, HELD_BACK, RULE
from vacate.api.maintenance import MAINTENANCES, Maintenance, Work
from vacate.api.pool import POOLS
from vacate.api.requests import suspensions
from vacate.api.triggers import ConditionTrigger
from vacate.drain.filters import Facts, classify
from vacate.durations import timestamp
from vacate.kube.kinds import NODES
from vacate.kube.objects import Condition, Meta, Node, NodeStatus, Owner, Pod, PodMeta, find_condition
from vacate.maintenance.drain_options import drain_config
from vacate.sandbox import manifests as m
from vacate.triggers.conditions.decide import may_withdraw, read_signal, read_tests
from vacate.triggers.conditions.scheduled import drain_scheduled

NOW = datetime(2030, 1, 1, tzinfo=UTC)
THEN = "2030-01-01T00:00:00Z"


def signal(*conditions, **trigger):
    """Each condition is a type, a status and its age in seconds. One without an age was first seen 7 s ago."""
    states = tuple(
        Condition(kind, status, last_transition_time=None if age is None else NOW - timedelta(seconds=age))
        for kind, status, age in conditions
    )
    tests = read_tests(msgspec.convert({"type": "Bad", "for": "5m"} | trigger, ConditionTrigger))
    return read_signal(
        Node(Meta("a"), status=NodeStatus(conditions=states)), tests, NOW, lambda _: NOW - timedelta(seconds=7)
    )


OR_DOWN = {"or": [{"type": "Ready", "status": "Unknown", "for": "10m"}]}
SIGNALS = {
    "just long enough": (signal(("Bad", "True", 300)), "Firing", None),
    "a second short": (signal(("Bad", "True", 299)), "Pending", 1),
    "no duration, and the node's clock is ahead": (signal(("Bad", "True", -30), **{"for": "0s"}), "Firing", None),
    "undated": (signal(("Bad", "True", None)), "Pending", 293),
    "clear for as long as it takes to fire": (signal(("Bad", "False", 300)), "Clear", None),
    "clear a second less": (signal(("Bad", "False", 299)), "Clearing", 1),
    "clear for under the least": (signal(("Bad", "False", 59), **{"for": "0s"}), "Clearing", 1),
    "clearFor overrides": (signal(("Bad", "False", 0), clearFor="0s"), "Clear", None),
    "removed a moment ago": (signal(), "Clearing", 293),
    "the detector has died": (signal(("Bad", "Unknown", 9000)), "Unknown", None),
    "a status other than True": (signal(("Bad", "False", 300), status="False"), "Firing", None),
    "either suffices": (signal(("Bad", "False", 900), ("Ready", "Unknown", 600), **OR_DOWN), "Firing", None),
    "all must clear": (signal(("Bad", "False", 900), ("Ready", "True", 500), **OR_DOWN), "Clearing", 100),
}


@pytest.mark.parametrize(("found", "state", "due"), SIGNALS.values(), ids=SIGNALS.keys())
def test_what_conditions_say(found, state, due):
    assert (found.state, found.due and (found.due - NOW).total_seconds()) == (state, due)


def test_a_condition_that_flaps_faster_than_its_durations_neither_fires_nor_clears():
    chance = random.Random(5)
    states = {signal(("Bad", chance.choice(["True", "False"]), chance.randrange(300))).state for _ in range(300)}
    assert states == {"Pending", "Clearing"}


def maintenance(spec=None, annotations=None, **status):
    meta = {"name": "r.a", "labels": {RULE: "r"}, "annotations": {FROM_CONDITION: "true"} | (annotations or {})}
    return msgspec.convert({"metadata": meta, "spec": {"nodeName": "a"} | (spec or {}), "status": status}, Maintenance)


def step(state):
    return {"steps": [{"action": "reboot", "state": state}], "admittedAt": THEN, "cordonedAt": THEN}


ENDINGS = {
    "queued": (maintenance(phase="Pending", cordonedAt=THEN), True, True),
    "admitted as it was held back": (maintenance(None, {HELD_BACK: "x"}, admittedAt=THEN), True, True),
    "queued, cordon only": (maintenance({"drain": {"enabled": False}}, phase="Pending"), True, False),
    "between two attempts": (maintenance(phase="Pending", attempts=1), True, False),
    "drained": (maintenance(phase="Drained", admittedAt=THEN), True, False),
    "draining for a step": (maintenance(phase="Draining", **step("Waiting")), True, False),
    "rebooting": (maintenance(phase="Working", **step("Rebooting")), False, False),
    "a step failed": (maintenance(phase="Failed", **step("Failed")), False, False),
    "held after its steps": (maintenance(phase="Drained", **step("Done")), True, False),
    "failed and given back": (maintenance(phase="Failed"), True, True),
    "succeeded": (maintenance(phase="Succeeded"), True, True),
}


@pytest.mark.parametrize(("item", "release", "hold"), ENDINGS.values(), ids=ENDINGS.keys())
def test_what_ends_once_the_condition_has_cleared(item, release, hold):
    assert (may_withdraw(item, "Release"), may_withdraw(item, "Hold")) == (release, hold)


SCHEDULED = {
    "queued": ([maintenance()], ("True", "Maintenance r.a: queued")),
    "the time is known": (
        [maintenance(expectedStart=THEN)],
        ("True", f"Maintenance r.a: the drain is expected at {THEN}"),
    ),
    "failed": ([maintenance(phase="Failed", failure="why")], ("False", "Maintenance r.a: why")),
    "one done, one running": (
        [maintenance(phase="Drained"), maintenance(phase="Draining")],
        ("True", "Maintenance r.a: draining"),
    ),
    "cordon only": ([maintenance({"drain": {"enabled": False}})], None),
}


@pytest.mark.parametrize(("items", "expected"), SCHEDULED.values(), ids=SCHEDULED.keys())
def test_drain_scheduled(items, expected):
    found = drain_scheduled(items)
    assert (found and (found.status, found.message)) == expected


def test_the_draino_example_evicts_a_pod_whose_daemon_set_is_gone_and_keeps_a_bare_one():
    config = drain_config(msgspec.convert(example("node-conditions.yaml")[0]["spec"]["template"], Work))
    orphan = Pod(PodMeta("p", "ns", owner_references=(Owner("apps/v1", "DaemonSet", "gone", controller=True),)))
    facts = Facts(NOW, {"ns/gone": False})
    assert [classify(pod, facts, config).action for pod in (orphan, Pod(PodMeta("bare")))] == ["evict", "skip"]


def scheduled(node):
    return find_condition(node.status.conditions, "DrainScheduled") or Condition()


async def test_the_draino_example(controlled):
    cluster, deadlock = controlled, "KernelDeadlock"
    await cluster.add_nodes(*(f"npd-{n}" for n in range(10)), labels={"draino-enabled": "true"})
    await cluster.add_nodes("npd-other")
    here = {"affinity": m.prefer("npd-0")}
    await cluster.add(
        m.deployment("web", **here),
        m.deployment("guarded", annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}, **here),
        m.deployment("cache", volumes=[{"name": "scratch", "emptyDir": {}}], **here),
        m.stateful_set("db", **here),
        m.pod("bare", "npd-0"),
        running=5,
    )
    assert len(await cluster.pods("npd-0")) == 5
    await apply_example(cluster, "node-conditions.yaml")
    controller = await start_controller(cluster)

    await set_condition(cluster, "npd-other", deadlock)
    await set_condition(cluster, "npd-0", deadlock, reason="DockerHung", message="task blocked\x1b[2J")
    first = await until_phase(cluster, "node-problems.npd-0", "Drained")
    assert sorted(pod.labels["app"] for pod in await cluster.pods("npd-0")) == ["bare", "cache", "db", "guarded"]
    assert first.spec.reason == first.annotations[CAUSE]
    assert first.spec.reason.startswith("condition KernelDeadlock=True since ")
    assert first.spec.reason.endswith(r"(DockerHung: task blocked\x1b[2J)")
    await until_node(cluster, "npd-0", lambda node: scheduled(node).status == "False")

    # The second is cordoned at once, and its drain waits for the buffer.
    await set_condition(cluster, "npd-1", deadlock, ago=5)
    second = await until_maintenance(cluster, "node-problems.npd-1", lambda item: item.status.expected_start)
    assert timedelta(minutes=9) < second.status.expected_start - first.status.admitted_at < timedelta(minutes=11)
    expected = timestamp(second.status.expected_start)
    await until_node(cluster, "npd-1", lambda node: node.cordoned and expected in scheduled(node).message)

    # Neither a restart nor a flap asks again, or moves the cordon.
    await controller.command.kill()
    await set_condition(cluster, "npd-1", deadlock, "False")
    await edit_rule(cluster, "node-problems", trigger={"condition": {"clearFor": "30m"}})
    await cluster.client.request("DELETE", "/apis/coordination.k8s.io/v1/namespaces/vacate-system/leases")
    await start_controller(cluster)
    for status, suspended in (("False", True), ("True", False), ("False", True)):
        await set_condition(cluster, "npd-1", deadlock, status)
        same = await until_maintenance(cluster, second.name, lambda item, s=suspended: item.spec.suspend == s)
        assert same.uid == second.uid
        assert (await cluster.node("npd-1")).cordoned
    await until_rule(cluster, "node-problems", active=2, nodes="npd-0, npd-1")
    assert await requested(cluster) == [first.name, second.name]
    assert await events(cluster, "npd-0", "MaintenanceRequested") == [
        f"Rule node-problems asked for npd-0: {first.spec.reason}"
    ]

    for name in ("npd-0", "npd-1"):
        await set_condition(cluster, name, deadlock, "False", ago=3600)
        await set_condition(cluster, name, "Ready", ago=3600)
        await until_gone(cluster, f"node-problems.{name}")
        node = await until_node(cluster, name, lambda node: not scheduled(node).type)
        assert not node.cordoned
        assert not [key for key in node.annotations if "vacate" in key]
    assert await events(cluster, "npd-1", "DrainStarting") == []
    await until_rule(cluster, "node-problems", active=0)


async def test_duration_hold_and_release_by_hand(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b", "c")
    await cluster.add(m.pod("stays", "a"), running=1)
    await add_pool(cluster, "all", maxUnavailable=3)
    trigger = {"condition": {"type": "Bad", "for": "1h", "clearFor": "0s", "whenCleared": "Hold"}}
    await add_rule(cluster, "r", trigger, maxNodes=3, template={"drain": {"enabled": False}})
    await start_controller(cluster)

    # Only the clock makes it fire, and only a cordon follows.
    await set_condition(cluster, "b", "Bad")
    await set_condition(cluster, "a", "Bad", ago=3597)
    held = await until_phase(cluster, "r.a", "Drained")
    node = await cluster.node("a")
    since = find_condition(node.status.conditions, "Bad").last_transition_time
    assert held.metadata.creation_timestamp >= since + timedelta(hours=1)
    assert node.cordoned
    assert [pod.name for pod in await cluster.pods("a")] == ["stays"]

    # Released by hand while the condition lasts, it is not asked for again. By the time c is, it would have been.
    await cluster.client.delete(MAINTENANCES, "r.a")
    await until_gone(cluster, "r.a")
    await edit_rule(cluster, "r", maxNodes=4)  # the trigger starts afresh
    await until_rule(cluster, "r", active=0)
    await set_condition(cluster, "c", "Bad", ago=4000)
    await until_phase(cluster, "r.c", "Drained")
    assert await requested(cluster) == ["r.c"]

    # Hold keeps c, and a new episode asks for a again.
    await set_condition(cluster, "c", "Bad", "False")
    await set_condition(cluster, "a", "Bad", "False")
    await set_condition(cluster, "a", "Bad", ago=5000)
    await until_phase(cluster, "r.a", "Drained")
    assert not (await cluster.client.get(MAINTENANCES, "r.c")).terminating

    await cluster.client.delete(NODES, "c")
    await until_gone(cluster, "r.c")


async def test_the_breaker_stops_new_and_queued_work_until_fewer_nodes_signal(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b", "c", "d", "e")
    await add_pool(cluster, "all", maxUnavailable=5, paused=True)
    await add_rule(cluster, "r", {"condition": {"type": "Bad", "clearFor": "0s"}})
    await start_controller(cluster)
    await set_condition(cluster, "a", "Bad")
    await until_phase(cluster, "r.a", "Pending")

    await set_condition(cluster, "b", "Bad")
    assert "2 nodes have the condition (a, b) and maxNodes allows 1" in await until_rule(cluster, "r", "TooManyNodes")
    await until_maintenance(cluster, "r.a", lambda item: item.spec.suspend)
    await cluster.client.patch(POOLS, "all", {"spec": {"paused": False}})
    await request(cluster, "later", "e")
    await until_phase(cluster, "later", "Drained")
    assert await requested(cluster) == ["later", "r.a"]
    assert not (await cluster.node("a")).cordoned
    await until_event(cluster, "r", "TooManyNodes")

    # The rule lifts its own suspension, and leaves a person's.
    assert (await cluster.vacate("pause", "maintenance/r.a")).status == 0
    await set_condition(cluster, "b", "Bad", "False")
    paused = await until_maintenance(cluster, "r.a", lambda item: "rule/r" not in suspensions(item))
    assert paused.spec.suspend
    assert (await cluster.vacate("resume", "maintenance/r.a")).status == 0
    await until_phase(cluster, "r.a", "Drained")
    await until_rule(cluster, "r", nodes="a")


async def test_a_repair_that_clears_the_condition_still_runs_to_its_end(controlled):
    cluster, gate = controlled, controlled.home / "gate"
    await cluster.add_nodes("a")
    actions = {
        "fix": {"command": ["sh", "-c", f"until [ -e {gate} ]; do sleep 0.05; done"]},
        "tell": {"command": ["touch", f"{gate}.told"]},
    }
    template = {"steps": [{"action": "fix"}], "onSuccess": "tell"}
    await add_rule(cluster, "r", {"condition": {"type": "Bad", "clearFor": "0s"}}, template=template)
    await add_rule(cluster, "witness", {"condition": {"type": "Bad", "clearFor": "0s"}}, dryRun=True)
    await start_controller(cluster, config={"actions": actions})
    await set_condition(cluster, "a", "Bad")
    await until_maintenance(cluster, "r.a", lambda item: [s.state for s in item.status.steps][:1] == ["Running"])
    await until_rule(cluster, "witness", would_request="a")

    await set_condition(cluster, "a", "Bad", "False")
    await until_rule(cluster, "witness", would_request="")
    gate.touch()
    await until_gone(cluster, "r.a")
    assert gate.with_suffix(".told").exists()
    assert not (await cluster.node("a")).cordoned
