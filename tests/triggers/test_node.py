"""The trigger for a node's label, annotation or age."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from tests.support.controller import add_pool, start_controller, until_gone, until_phase
from tests.support.triggers import (
    action_of,
    add_rule,
    apply_example,
    edit_rule,
    requested,
    until_maintenance,
    until_node,
    until_rule,
)
from vacate.api.keys import ANSWERED_PREFIX, KEEP
from vacate.api.maintenance import MAINTENANCES, Maintenance
from vacate.api.pool import POOLS
from vacate.api.triggers import NodeTrigger
from vacate.kube.kinds import NODES
from vacate.kube.objects import Meta, Node
from vacate.sandbox import manifests as m
from vacate.sandbox import stage
from vacate.triggers import window
from vacate.triggers.node.decide import Signal, decide, read_signal, trigger_problem

NOW = datetime(2030, 1, 1, tzinfo=UTC)
NODE = Node(
    Meta("a", uid="1", creation_timestamp=NOW - timedelta(days=30), labels={"l": "x"}, annotations={"n": "a=b"})
)
SIGNALS = {
    "a label with any value": ({"label": "l"}, True, None),
    "a label with that value": ({"label": "l=x"}, True, None),
    "a label with another": ({"label": "l=y"}, False, None),
    "an annotation with any value": ({"annotation": "n"}, True, None),
    "an annotation whose value has an equals sign": ({"annotation": "n=a=b"}, True, None),
    "an annotation that must be empty": ({"annotation": "n="}, False, None),
    "a label is no annotation": ({"annotation": "l"}, False, None),
    "just old enough": ({"older_than": "30d"}, True, None),
    "a second too young": ({"older_than": "30d1s"}, False, 1),
}


@pytest.mark.parametrize(("fields", "fires", "left"), SIGNALS.values(), ids=SIGNALS.keys())
def test_what_fires(fields, fires, left):
    signal = read_signal(NodeTrigger(**fields), NODE, NOW)
    assert (trigger_problem(NodeTrigger(**fields)), bool(signal.cause), signal.seconds_left) == ("", fires, left)


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({}, "trigger.node:"),
        ({"label": "a", "older_than": "1d"}, "trigger.node:"),
        ({"label": "a b"}, "trigger.node.label"),
        ({"label": " "}, "trigger.node.label"),
        ({"annotation": "=x"}, "trigger.node.annotation"),
        ({"older_than": "0s"}, "trigger.node.olderThan"),
        ({"older_than": "999999d"}, "trigger.node.olderThan"),
    ],
)
def test_a_bad_value_names_its_field(fields, field):
    assert trigger_problem(NodeTrigger(**fields)).startswith(field)


def item(phase, step="Waiting", keep=False, held=True, deleted=False, **spec):
    slot = {"admittedAt": NOW} if held and phase not in ("Pending", "Succeeded") else {}
    status = {"phase": phase, "nodeUID": "1", "steps": [{"action": "x", "state": step}]} | slot
    body = {"metadata": {"annotations": {KEEP: "true"} if keep else {}}, "spec": {"nodeName": "a"} | spec}
    body["metadata"] |= {"deletionTimestamp": NOW} if deleted else {}
    return msgspec.convert(body | {"status": status}, Maintenance)


def case(maintenance, fires=True, answered=False, node=NODE, selected=True):
    return decide(node, Signal("cause", "e") if fires else Signal(), maintenance, ["e"] * answered, selected=selected)


REMEMBER, FORGET = ("e",), ()
DECISIONS = {
    "a new signal": (case(None), "request", REMEMBER),
    "not selected": (case(None, selected=False), "wait", None),
    "released by hand while it lasts": (case(None, answered=True), "wait", None),
    "cleared": (case(None, fires=False, answered=True), "wait", FORGET),
    "cleared while queued": (case(item("Pending"), fires=False), "withdraw", FORGET),
    "deselected while queued": (case(item("Pending"), selected=False), "withdraw", FORGET),
    "cleared while drained and held": (case(item("Drained"), fires=False), "withdraw", FORGET),
    "cleared while it awaits removal": (case(item("Drained", afterSteps="Remove"), fires=False), "wait", FORGET),
    "cleared by its reboot": (case(item("Working", "Rebooting"), fires=False), "wait", FORGET),
    "cleared, and a step has failed": (case(item("Failed", "Failed"), fires=False), "wait", FORGET),
    "set again after its reboot": (case(item("Restoring", "Done")), "wait", None),
    "succeeded, and the signal lasts": (case(item("Succeeded", "Done"), answered=True), "wait", None),
    "succeeded before it was remembered": (case(item("Succeeded", "Done", keep=True)), "wait", REMEMBER),
    "succeeded, and the signal is new": (case(item("Succeeded", "Done")), "withdraw", None),
    "taken back, and still there": (case(item("Restoring", deleted=True)), "wait", None),
    "gone while queued": (case(item("Pending"), fires=False, node=None), "withdraw", None),
    "gone, and failed for that first": (case(item("Failed", held=False), fires=False, node=None), "withdraw", None),
    "gone after a step": (case(item("Failed", "Running"), fires=False, node=None), "wait", None),
    "removed, as asked": (case(item("Drained", afterSteps="Remove"), fires=False, node=None), "wait", FORGET),
}


@pytest.mark.parametrize(("decision", "action", "answered"), DECISIONS.values(), ids=DECISIONS.keys())
def test_the_decision(decision, action, answered):
    assert (action_of(decision), decision.answered) == (action, answered)


async def test_a_label_fires_once_until_it_has_cleared(controlled):
    cluster, log = controlled, controlled.home / "ran"
    await cluster.add_nodes("a", "b", "c", labels={"example.com/reboot": "yes"})
    template = {"steps": [{"action": "note"}]}
    await add_rule(cluster, "r", {"node": {"label": "example.com/reboot=yes"}}, template=template)
    await start_controller(
        cluster, config={"actions": {"note": {"command": ["sh", "-c", f"echo $VACATE_NODE >> {log}"]}}}
    )
    first, *_ = [await until_phase(cluster, f"r.{name}", "Succeeded") for name in "abc"]  # maxNodes does not apply
    assert not first.is_repair
    await cluster.client.delete(MAINTENANCES, "r.b")

    await cluster.patch_node("a", {"metadata": {"labels": {"example.com/reboot": None}}})
    await until_node(cluster, "a", lambda node: ANSWERED_PREFIX + "r" not in node.annotations)
    await cluster.patch_node("a", {"metadata": {"labels": {"example.com/reboot": "yes"}}})
    await until_maintenance(cluster, "r.a", lambda found: found.uid != first.uid and found.status.phase == "Succeeded")
    assert (sorted(log.read_text().split()), await requested(cluster)) == (["a", "a", "b", "c"], ["r.a", "r.c"])


async def test_the_age_example(controlled):
    cluster = controlled
    await cluster.add_nodes("old", labels={"role": "worker"})
    await cluster.add_nodes("other")
    await cluster.add(m.deployment("web", affinity=m.prefer("old")), running=1)
    await apply_example(cluster, "node-age.yaml")
    await start_controller(cluster)
    await until_rule(cluster, "old-nodes", active=0)

    born = (await cluster.node("old")).metadata.creation_timestamp
    age = int((datetime.now(UTC) - born).total_seconds()) + 2
    await edit_rule(cluster, "old-nodes", trigger={"node": {"olderThan": f"{age}s"}})
    drained = await until_phase(cluster, "old-nodes.old", "Drained")
    assert drained.metadata.creation_timestamp >= born + timedelta(seconds=age)
    assert await cluster.pods("old") == []
    await cluster.client.delete(NODES, "old")
    await until_gone(cluster, "old-nodes.old")


async def test_requests_are_made_a_window_at_a_time_and_a_closed_pool_holds_up_no_other(controlled):
    cluster, size = controlled, window.SIZE + 2
    await cluster.add_nodes(*(f"a{n}" for n in range(size)), labels={"pool": "a"})
    await cluster.add_nodes("z", labels={"pool": "z"})
    await add_pool(cluster, "a", nodeSelector={"matchLabels": {"pool": "a"}}, maxUnavailable=2, paused=True)
    await add_rule(cluster, "r", {"node": {"label": "pool"}})
    await start_controller(cluster)
    await until_phase(cluster, "r.z", "Drained")
    await until_rule(cluster, "r", active=window.SIZE + 1)

    await cluster.client.patch(POOLS, "a", {"spec": {"paused": False}})

    async def all_requested():
        return len(await requested(cluster)) == size + 1

    await stage.until(all_requested, "the window to move on")
