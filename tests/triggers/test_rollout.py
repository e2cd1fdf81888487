"""The rollout trigger."""

import json
import os
import shlex
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from tests.support.controller import start_controller, until_gone, until_phase
from tests.support.maintenances import cordoned
from tests.support.triggers import (
    action_of,
    add_rule,
    apply_example,
    edit_rule,
    example,
    requested,
    until_maintenance,
    until_node,
    until_rule,
)
from vacate.admission.halts import stage_of
from vacate.api.keys import KEEP, RETRY
from vacate.api.maintenance import MAINTENANCES, Maintenance, Work
from vacate.api.results import NodeResult, read_result
from vacate.api.rule import RULES, RolloutStatus
from vacate.api.triggers import RolloutTrigger
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES
from vacate.kube.objects import Node
from vacate.triggers.rollout.decide import decide, result, rule_problem, standing
from vacate.waits import Code, Wait

NOW = datetime(2030, 1, 1, tzinfo=UTC)
WORKER = {"role": "worker"}


def node(done=None, *, failed=None, ready=True, labels=None):
    """`done` is how many seconds ago it finished version 2."""
    progress = NodeResult(failed, failed=True) if failed else NodeResult("1", NOW)
    progress = progress if done is None else NodeResult("2", NOW - timedelta(seconds=done))
    meta = {"uid": "1", "labels": labels or {}, "annotations": {"key": msgspec.json.encode(progress).decode()}}
    return msgspec.convert(
        {"metadata": meta, "status": {"conditions": [{"type": "Ready", "status": str(ready)}]}}, Node
    )


def item(phase, step="Waiting", version="2", *, recorded=False, retried=False):
    annotations = ({} if recorded else {KEEP: "true"}) | ({RETRY: "1"} if retried else {})
    status = {"phase": phase, "nodeUID": "1", "steps": [{"action": "x", "state": step}]}
    status |= {} if phase in ("Pending", "Succeeded") else {"admittedAt": NOW}
    spec = {"nodeName": "n", "version": version}
    return msgspec.convert({"metadata": {"annotations": annotations}, "spec": spec, "status": status}, Maintenance)


def actions(*fleet, chosen=(), **trigger):
    """Each entry is a node, or a node and its Maintenance. Returns each one's action, and whether it has halted."""
    pairs = {str(n): entry if isinstance(entry, tuple) else (entry, None) for n, entry in enumerate(fleet)}
    standings = {
        name: standing("2", found, asked, read_result(found, "key"), selected=found is not None, soaks=True)
        for name, (found, asked) in pairs.items()
    }
    stage = stage_of(standings, NOW, **{"canary": 1, "soak": 60, "chosen": chosen} | trigger)
    words = [action_of(decide(name, *pairs[name], standings[name], stage, Work(version="2"))) for name in pairs]
    return " ".join(words) + (", halted" if stage.halted else "")


TODO, SOAKED, ETCD = node(), node(60), node(labels={"node-role.kubernetes.io/etcd": ""})
DEAD, LATE = Wait(Code.NotReady, "it is not Ready"), Wait(Code.Unproved, "a pod cannot start")
FAILED, OLD_FAILURE = (TODO, item("Failed", "Failed")), (TODO, item("Failed", "Failed", "1"))
QUEUED, WORKING = (TODO, item("Pending")), (TODO, item("Working", "Running"))
CASES = {
    "one canary": (actions(TODO, TODO), "request wait"),
    "two canaries": (actions(TODO, TODO, TODO, canary=2), "request request wait"),
    "no canary": (actions(TODO, TODO, canary=0), "request request"),
    "more canaries than nodes": (actions(SOAKED, TODO, canary=5), "wait request"),
    "a canary stays chosen": (actions(TODO, TODO, chosen={"1"}), "wait request"),
    "a NotReady node proves nothing": (actions(node(ready=False), TODO), "wait request"),
    "etcd goes later": (actions(ETCD, TODO), "wait request"),
    "the canary is at work": (actions(TODO, WORKING), "wait wait"),
    "a second of soak is left": (actions(node(59), TODO), "wait wait"),
    "the soak is over": (actions(SOAKED, TODO, TODO), "wait request request"),
    "the soak counts from the last canary": (actions(SOAKED, node(59), TODO, canary=2), "wait wait wait"),
    "and not from later nodes": (actions(SOAKED, node(0), TODO), "wait wait request"),
    "the canary is damaged": (actions(SOAKED, TODO, damaged={"0": DEAD}), "wait wait, halted"),
    "also after others have begun": (actions(SOAKED, QUEUED, TODO, damaged={"0": DEAD}), "wait suspend wait, halted"),
    "a pod there may yet start": (actions(SOAKED, QUEUED, TODO, damaged={"0": LATE}), "wait wait wait"),
    "a later node is damaged": (actions(SOAKED, node(0), TODO, damaged={"1": DEAD}), "wait wait request"),
    "two are": (actions(SOAKED, node(1), node(0), TODO, damaged={"1": DEAD, "2": DEAD}), "wait wait wait wait, halted"),
    "etcd has a canary of its own": (actions(SOAKED, TODO, ETCD, ETCD), "wait request request wait"),
    "the canary vanishes in its soak": (actions((None, item("Succeeded", "Done")), TODO), "wait wait, halted"),
    "or later": (actions((None, item("Succeeded", "Done", recorded=True)), TODO), "wait request"),
    "the canary fails": (actions(FAILED, TODO), "wait wait, halted"),
    "a later node fails": (actions(SOAKED, FAILED, QUEUED, WORKING, TODO), "wait wait suspend wait wait, halted"),
    "a failed node is retried": (
        actions(SOAKED, (TODO, item("Pending", retried=True)), TODO),
        "wait wait wait, halted",
    ),
    "a failed node is released": (actions(SOAKED, node(failed="2"), TODO), "wait wait request"),
    "a released canary is no canary": (actions(node(failed="2"), TODO, TODO), "wait request wait"),
    "a new version starts with the failed node": (actions(TODO, OLD_FAILURE, canary=2), "wait retry, halted"),
    "with one of two": (actions(OLD_FAILURE, OLD_FAILURE), "retry wait, halted"),
    "then with the other": (actions(SOAKED, OLD_FAILURE, TODO), "wait retry wait, halted"),
    "or with one that was released": (actions(TODO, node(failed="1")), "wait request"),
    "an old request is queued": (actions((TODO, item("Pending", version="1")), TODO), "withdraw request"),
    "an old request is at work": (actions((TODO, item("Working", "Running", "1")), TODO), "wait request"),
    "an old record makes way": (actions((TODO, item("Succeeded", "Done", "1", recorded=True))), "withdraw"),
    "a queued node goes": (actions((None, item("Failed"))), "withdraw, halted"),
    "a node goes after a step": (actions((None, item("Failed", "Running")), TODO), "wait wait, halted"),
    "and then the version changes": (actions((None, item("Failed", "Running", "1"))), "withdraw, halted"),
}


@pytest.mark.parametrize(("found", "expected"), CASES.values(), ids=CASES.keys())
def test_which_nodes_may_start(found, expected):
    assert found == expected


RESULTS = {
    "succeeded": (item("Succeeded", "Done"), NodeResult("2", NOW)),
    "with an earlier version": (item("Succeeded", "Done", "0"), NodeResult("0", NOW)),
    "held after its steps": (item("Drained", "Done"), NodeResult("2", NOW)),
    "not back yet": (item("Restoring", "Done"), None),
    "failed": (item("Failed", "Failed"), NodeResult("2", failed=True)),
    "its retry is not seen yet": (item("Failed", "Failed", retried=True), None),
    "recorded, and then removed by hand": (item("Succeeded", "Done", recorded=True), None),
}


@pytest.mark.parametrize(("maintenance", "expected"), RESULTS.values(), ids=RESULTS.keys())
def test_what_is_recorded_on_the_node(maintenance, expected):
    assert result(TODO, maintenance, NodeResult("1", NOW), NOW) == expected


@pytest.mark.parametrize(
    ("soak", "template", "field"),
    [
        ("999999d", Work(), "trigger.rollout.soak"),
        ("0s", Work(version="1"), "template.version"),
        ("0s", Work(deadline="1m"), "template.deadline"),
        ("0s", Work(cordon="Immediately"), "template.cordon"),
        ("0s", Work(after_steps="Remove"), "template.afterSteps"),
    ],
)
def test_a_bad_value_names_its_field(soak, template, field):
    assert rule_problem(RolloutTrigger(version="2", soak=soak), template).startswith(field)


def steered(found):
    return any(taint.effect == "PreferNoSchedule" for taint in found.spec.taints)


def machine_tool(cluster):
    """The example's `machine`, which notes each upgrade and fails those listed in the file `bad`."""
    tool, log, bad = (cluster.home / name for name in ("machine", "upgrades", "bad"))
    bad.touch()
    reboot = shlex.join(map(str, cluster.reboot_command(takes="100ms", status=0)))
    upgrade = f'echo "$2 $3" >> {log}; ! grep -qx "$2 $3" {bad}'
    tool.write_text(f'#!/bin/sh\nif [ "$1" = upgrade ]; then {upgrade}; else {reboot}; fi\n')
    tool.chmod(0o755)
    (config,) = example("rollout-config.yaml")
    return {"config": config, "env": {"PATH": f"{cluster.home}:{os.environ['PATH']}"}}, log, bad


async def test_the_example_soaks_its_canary_survives_a_restart_and_takes_a_late_node(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b", "c", labels=WORKER)
    await cluster.add_nodes("other")
    options, log, _ = machine_tool(cluster)
    await apply_example(cluster, "rollout.yaml")
    controller = await start_controller(cluster, "--lease-duration=3s", **options)

    message = await until_rule(cluster, "os", active=0, rollout=RolloutStatus(version="24.04.3", done=1, total=3))
    assert "soaking until" in message
    assert [found.name for found in await cluster.client.list(NODES) if steered(found)] == ["b", "c"]
    await until_node(cluster, "a", lambda found: "rollout.vacate.dev/os" in found.annotations)
    await controller.command.kill()
    await cluster.client.patch(MAINTENANCES, "os.a", {"metadata": {"finalizers": None}})
    await cluster.client.delete(MAINTENANCES, "os.a")  # as its expiry would
    await start_controller(cluster, "--lease-duration=3s", **options)

    finished = datetime.fromisoformat(
        json.loads((await cluster.node("a")).annotations["rollout.vacate.dev/os"])["finishedAt"]
    )
    soak = int((datetime.now(UTC) - finished).total_seconds()) + 4
    await edit_rule(cluster, "os", trigger={"rollout": {"soak": f"{soak}s"}})
    second = await until_phase(cluster, "os.b", "Succeeded")
    assert second.metadata.creation_timestamp >= finished.replace(microsecond=0) + timedelta(seconds=soak)
    await cluster.add_nodes("late", labels=WORKER)
    await until_rule(cluster, "os", active=0, rollout=RolloutStatus(version="24.04.3", done=4, total=4))
    assert sorted(log.read_text().splitlines()) == [f"{name} 24.04.3" for name in ("a", "b", "c", "late")]
    assert not any(found.cordoned or steered(found) for found in await cluster.client.list(NODES))


async def test_a_failure_halts_and_a_new_version_starts_with_the_failed_node(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b", "c", labels=WORKER)
    options, log, bad = machine_tool(cluster)
    bad.write_text("b 1\n")
    await cluster.patch_node("c", {"metadata": {"labels": {"role": None}}})
    steps = [{"action": "upgrade-os"}]
    selector = {"matchLabels": WORKER}
    await add_rule(cluster, "os", {"rollout": {"version": "1"}}, nodeSelector=selector, template={"steps": steps})
    controller = await start_controller(cluster, **options)
    await until_phase(cluster, "os.b", "Failed")
    await cluster.patch_node("c", {"metadata": {"labels": WORKER}})
    await until_rule(cluster, "os", "Halted", rollout=RolloutStatus(version="1", done=1, total=3, failed=1))
    assert 'vacate_rule_ready{reason="Halted",rule="os"} 0' in (await controller.get("/metrics"))[1]
    assert (await requested(cluster), await cordoned(cluster)) == (["os.a", "os.b"], ["b"])

    uncordoned = []
    async with Informer(cluster.client, NODES, name="b") as nodes:
        with nodes.listen(lambda old, new: old.cordoned and not new.cordoned and uncordoned.append(log.read_text())):
            await edit_rule(cluster, "os", trigger={"rollout": {"version": "2"}})
            await until_rule(cluster, "os", active=0, rollout=RolloutStatus(version="2", done=3, total=3))
    assert ["b 2" in text for text in uncordoned] == [True]
    upgrades = log.read_text().splitlines()
    assert (upgrades[:3], sorted(upgrades[3:])) == (["a 1", "b 1", "b 2"], ["a 2", "c 2"])


@pytest.mark.parametrize("end", ["deleted", "invalid", "another trigger", "a dry run"])
async def test_a_rule_that_stops_removes_its_taints(controlled, end):
    cluster = controlled
    await cluster.add_nodes("a", "b")
    await add_rule(cluster, "os", {"rollout": {"version": "1"}}, template={"suspend": True})
    await start_controller(cluster)
    await until_node(cluster, "b", steered)
    await until_maintenance(cluster, "os.a")
    if end == "deleted":
        await cluster.client.delete(RULES, "os")
        await until_gone(cluster, "os.a")
    elif end == "invalid":
        await edit_rule(cluster, "os", template={"deadline": "1m"})
    elif end == "another trigger":
        await edit_rule(cluster, "os", trigger={"rollout": None, "repair": {"operation": "reset"}})
    else:
        await edit_rule(cluster, "os", dryRun=True)
        await until_rule(cluster, "os", would_request="a, b")
    for name in "ab":
        await until_node(cluster, name, lambda found: not steered(found))
