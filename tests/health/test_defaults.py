"""What `roll` and the controller do with no flags."""

import asyncio

import pytest

from tests.roll.scene import Pool
from tests.support.controller import request, start_controller, until_gone, until_phase
from tests.support.policies import deny_steering
from tests.support.triggers import add_rule, until_event, until_maintenance, until_rule
from tests.support.webhook import eviction_webhook
from vacate import RollError
from vacate.api.maintenance import MAINTENANCES, Maintenance, MaintenanceSpec, Step
from vacate.api.rule import RolloutStatus
from vacate.kube.kinds import NODES
from vacate.kube.objects import Meta
from vacate.maintenance.holder import holder_of
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until

MEDIK8S = "remediation.medik8s.io/exclude-from-remediation"
ALL_MARKS = {MEDIK8S, "cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"}
RULE = {"vacate.dev/rule": "r"}
PATCH = [{"action": "patch"}]


def marks(item):
    return ALL_MARKS & {*item.labels, *item.annotations}


MARKS = {
    "a person's hold": ({}, {}, ALL_MARKS),
    "a rule's steps": (RULE, {"steps": (Step(action="patch"),)}, ALL_MARKS),
    "a rule that only drains": (RULE, {}, {MEDIK8S}),
    "a retirement": ({}, {"after_steps": "Remove"}, {MEDIK8S}),
    "cordoned, but still queued": ({}, {"cordon": "Immediately"}, set()),
    "turned off": ({}, {"protect_node": False}, set()),
}


@pytest.mark.parametrize(("labels", "spec", "expected"), MARKS.values(), ids=MARKS)
def test_whom_a_maintenance_keeps_off_its_node(labels, spec, expected):
    assert marks(holder_of(Maintenance(Meta("m", labels=labels), MaintenanceSpec(node_name="a", **spec)))) == expected


@pytest.mark.parametrize(
    ("flags", "expected"), [((), ALL_MARKS), (("--expect-replacement",), {MEDIK8S}), (("--protect-node=false",), set())]
)
async def test_a_roll_keeps_other_controllers_off_until_it_lets_go(cluster, flags, expected):
    pool = await Pool.of(cluster, "ab")
    pool.file("fail-a").touch()
    assert (await cluster.vacate(*pool.arguments(*flags))).status == 1
    assert [marks(node) for node in await cluster.client.list(NODES)] == [expected, set()]
    assert (await cluster.vacate("uncordon", "a")).status == 0
    assert not marks(await cluster.node("a"))


async def test_so_does_the_controller(controlled):
    await controlled.add_nodes("a")
    await start_controller(controlled)
    await request(controlled, "a", "a", cordon="Immediately")
    await until_phase(controlled, "a", "Drained")
    assert marks(await controlled.node("a")) == ALL_MARKS
    await controlled.client.delete(MAINTENANCES, "a")
    await until_gone(controlled, "a")
    assert not marks(await controlled.node("a"))


async def test_a_refused_steering_taint_is_a_warning_by_both_doors(controlled):
    cluster, pool = controlled, await Pool.of(controlled, "ab")
    await deny_steering(cluster, "b")

    await pool.roll()
    assert (pool.ran, [event.code for event in pool.events if event.type == "warning"]) == (["a", "b"], ["CannotSteer"])

    await start_controller(cluster, config={"actions": {"patch": {"command": ["true"]}}})
    await add_rule(cluster, "steered", {"rollout": {"version": "1", "soak": "1h"}}, template={"steps": PATCH})
    assert "taints are managed elsewhere" in (await until_event(cluster, "steered", "CannotSteer"))[0]
    await until_rule(cluster, "steered", rollout=RolloutStatus(version="1", done=1, total=2))


async def test_a_roll_leaves_daemon_sets_alone_and_takes_the_control_plane_first(cluster):
    pool = await Pool.of(cluster, "ab")
    await cluster.add_nodes("y", "z", labels={"pool": "old", "node-role.kubernetes.io/control-plane": ""})
    await cluster.add(m.daemon_set("agent"), running=4)

    assert (await cluster.vacate(*pool.arguments("--ignore-daemonsets=false"))).status == 3
    async with pool.watch_cordons() as cordoned:
        result = await cluster.vacate(*pool.arguments("--max-unavailable=3", "-o=json"))

    assert (result.status, result.json_lines[0]["waves"]) == (0, [["y"], ["z"], ["a"], ["b"]])
    assert pool.ran[:2] == ["y", "z"] and not any(names & {"y", "z"} and len(names) > 1 for names in cordoned)


async def test_a_roll_retries_a_denied_eviction_until_its_ready_timeout(cluster, clock):
    await cluster.add_nodes("a")
    await cluster.add(m.deployment("db"), running=1)

    async def patch(node):
        raise AssertionError(f"{node} was not drained")

    async def retried():
        return len(webhook.asked) >= 3

    async with eviction_webhook(cluster, "the operator will move it") as webhook, cluster.connect() as library:
        roll = asyncio.create_task(library.roll(patch, "a", name="r", plan=False, ready_timeout=600))
        await clock.hurry(until(retried, "more attempts"), 0.5)
        assert not roll.done()
        await clock.skip(600)
        with pytest.raises(RollError, match="the operator will move it"):
            await roll


@pytest.mark.parametrize("removed", [False, True], ids=["it dies", "an autoscaler takes it"])
async def test_a_node_that_vanishes_under_a_step_halts_the_update(controlled, removed):
    cluster = controlled
    await cluster.add_nodes("a", "b")
    await start_controller(cluster, config={"actions": {"patch": {"command": cluster.kill_kubelet_command()}}})
    await request(cluster, "a", "a", steps=PATCH)
    await until_phase(cluster, "a", "Restoring")
    await request(cluster, "b", "b", steps=PATCH)
    if removed:
        taint = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
        await cluster.patch_node("a", {"spec": {"taints": [taint]}})
        await until_maintenance(cluster, "a", lambda item: item.status.being_removed)

    await cluster.client.delete(NODES, "a")

    assert (await until_phase(cluster, "a", "Failed")).status.failure_reason == "NodeGone"
    if not removed:
        halted = await until_maintenance(
            cluster, "b", lambda item: "failed on node a, which has gone" in item.status.waiting_for
        )
        assert not halted.status.started_at
        assert (await cluster.vacate("release", "maintenance/a")).status == 0
    await until_phase(cluster, "b", "Restoring")
