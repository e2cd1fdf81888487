"""One table of scenes, put to a roll alone, to a roll beside a leader, and to the controller. All must answer alike.

The scenes of one group share a cluster, and each has its own nodes: `SCENE-a`, `SCENE-b` and so on.
"""

import asyncio
from dataclasses import dataclass, field
from datetime import timedelta

import pytest

from tests.support.controller import add_pool, request, start_controller, until_phase
from tests.support.triggers import until_maintenance
from vacate import RollError
from vacate.admin.pauses import Pause, pause_all
from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.sandbox.stage import until

CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}
FREEZE = [{"from": timestamp(utcnow() - timedelta(days=1)), "until": timestamp(utcnow() + timedelta(days=1))}]
CLOSED = [{"schedule": f"0 {(utcnow().hour + 12) % 24} * * *", "duration": "1h"}]
# What a roll's events call the waits of the control plane.
CODES = {"QuorumBusy": "PoolFull", "QuorumNotReady": "ControlPlaneDegraded", "EmergencyStop": "Paused"}


@dataclass
class Scene:
    """`answer` is the code that the `asked` nodes wait with, or else the order in which they go."""

    answer: str
    asked: str = "a"
    pool: dict | None = field(default_factory=dict)
    labels: dict = field(default_factory=dict)
    zones: str = "xxx"
    drained: str = ""  # by a person
    dead: str = ""
    tainted: str = ""  # by Karpenter
    stop: bool = False


GROUPS = {
    "pools": {
        "free": Scene("a"),
        "full": Scene("PoolFull", drained="b"),
        "dead": Scene("PoolFull", dead="b"),
        "room": Scene("a", pool={"maxUnavailable": 2}, drained="b"),
        "down-already": Scene("a", drained="ab"),
        "removal-counts": Scene("PoolFull", tainted="b"),
        "removal": Scene("BeingRemoved", tainted="a"),
        "paused": Scene("Paused", pool={"paused": True}),
        "frozen": Scene("OutsideWindow", pool={"freezes": FREEZE}),
        "closed": Scene("OutsideWindow", pool={"windows": CLOSED}),
        "invalid": Scene("PoolInvalid", pool={"windows": [CLOSED[0] | {"timeZone": "Mars"}]}),
        "gated": Scene("Gate", pool={"gate": "fail"}),
        "zones": Scene("acb", "abc", pool={"topologyKey": "zone"}, zones="xyx"),
        "quorum-drained": Scene("PoolFull", pool=None, labels=CONTROL_PLANE, drained="b"),
    },
    "a degraded control plane": {
        "quorum-dead": Scene("ControlPlaneDegraded", pool=None, labels=CONTROL_PLANE, dead="b")
    },
    "the emergency stop": {"stop": Scene("Paused", pool=None, stop=True)},
}


async def build(cluster, name, scene):
    for letter, zone in zip("abc", scene.zones, strict=True):
        await cluster.add_nodes(f"{name}-{letter}", labels={"scene": name, "zone": zone} | scene.labels)
    if scene.pool is not None:
        await add_pool(
            cluster, name, nodeSelector={"matchLabels": {"scene": name}}, **{"maxUnavailable": 1} | scene.pool
        )
    async with cluster.connect() as library:
        for letter in scene.drained:
            await library.drain(f"{name}-{letter}")
    for letter in scene.dead:
        await cluster.power_off(f"{name}-{letter}")
    for letter in scene.tainted:
        taint = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
        await cluster.patch_node(f"{name}-{letter}", {"spec": {"taints": [taint]}})
    if scene.stop:
        await pause_all(cluster.client, Pause("ann", now=True))


async def ask_a_roll(cluster, name, scene):
    order, waits = [], []

    async def patch(node):
        order.append(node[-1])

    def on_event(event):
        if event.type in ("paused", "stopped") and event.code != "Starting" and not order:
            waits.append(CODES.get(event.code, event.code))

    async with cluster.connect() as library:
        nodes = [f"{name}-{letter}" for letter in scene.asked]
        roll = asyncio.create_task(library.roll(patch, nodes, name=name, plan=False, on_event=on_event))

        async def answered():
            return (waits and not scene.stop) or roll.done()

        await until(answered, f"an answer in scene {name}")
        roll.cancel()
        (outcome,) = await asyncio.gather(roll, return_exceptions=True)
    assert isinstance(outcome, RollError) == scene.stop, outcome
    return waits[0] if waits else "".join(order)


async def ask_the_controller(cluster, name, scene):
    names = [f"{name}-{letter}" for letter in scene.asked]
    for node in names:  # without a priority, the zone in which the roll ended would go first
        await request(cluster, node, node, steps=[{"action": "patch"}], priority=int(node == names[0]))
    first = await until_maintenance(cluster, names[0], lambda item: item.status.condition("Admitted"))
    if not first.status.started_at:
        return first.status.condition("Admitted").reason
    finished = [await until_phase(cluster, node, "Succeeded") for node in names]
    return "".join(item.name[-1] for item in sorted(finished, key=lambda item: item.status.started_at))


@pytest.mark.parametrize("scenes", GROUPS.values(), ids=GROUPS)
async def test_a_roll_and_the_controller_give_the_same_answers(controlled, scenes):
    async def answers(ask):
        found = await asyncio.gather(*(ask(controlled, name, scene) for name, scene in scenes.items()))
        return dict(zip(scenes, found, strict=True))

    expected = {name: scene.answer for name, scene in scenes.items()}
    await asyncio.gather(*(build(controlled, name, scene) for name, scene in scenes.items()))

    assert await answers(ask_a_roll) == expected
    await start_controller(
        controlled, config={"actions": {"patch": {"command": ["true"]}, "fail": {"command": ["false"]}}}
    )
    assert await answers(ask_a_roll) == expected
    assert await answers(ask_the_controller) == expected


async def test_a_command_that_times_out_passes_by_both_doors_if_its_node_has_rebooted(controlled):
    await controlled.add_nodes("a", "b")
    *shell, script = controlled.reboot_command()
    hangs = [*shell, script.replace("exit 0", "sleep 600")]
    await start_controller(controlled, config={"actions": {"reboot": {"command": hangs}}})

    await request(controlled, "a", "a", steps=[{"action": "reboot", "expectReboot": True, "timeout": "5s"}])
    rolled = await controlled.vacate("roll", "b", "--expect-reboot", "--command-timeout=5s", "--", *hangs)

    assert rolled.status == 0, rolled.err
    await until_phase(controlled, "a", "Succeeded")
