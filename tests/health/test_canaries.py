"""A roll proves its update on a canary before it goes wide."""

import asyncio

import pytest

from tests.roll.scene import Pool
from vacate import ConfigError, RollError
from vacate.kube.kinds import NODES
from vacate.roll.options import RollOptions
from vacate.sandbox import manifests as m


@pytest.mark.parametrize(("canary", "reached"), [(1, ["a"]), (2, ["a", "b"])])
async def test_a_bad_command_reaches_only_the_canaries_at_any_width(cluster, canary, reached):
    pool = await Pool.of(cluster, "abcd")
    pool.then(("sh", "-c", "sleep 1; false"))

    with pytest.raises(RollError):
        await pool.roll(max_unavailable="4", canary=canary)

    assert sorted(pool.ran) == reached


async def test_the_forecast_has_the_canary_alone_and_then_the_roll_goes_wide(cluster):
    pool = await Pool.of(cluster, "abcd")
    forecast = await cluster.vacate(*pool.arguments("--max-unavailable=3", "--dry-run", "-o", "json"))
    assert '"waves":[["a"],["b","c","d"]]' in forecast.out.replace(" ", "")

    for name in "bcd":
        pool.file(f"hold-{name}").touch()
    roll = asyncio.create_task(pool.roll(max_unavailable="3", soak=1.5))
    for name in "bcd":
        await pool.until("output", name)
    times = {(event.type, event.node): event.time for event in pool.events if event.type in ("rolled", "started")}
    assert min((times["started", name] - times["rolled", "a"]).total_seconds() for name in "bcd") > 1
    for name in "bcd":
        pool.file(f"hold-{name}").unlink()
    await roll


async def test_a_canary_that_vanishes_in_its_soak_stops_the_roll(cluster):
    pool = await Pool.of(cluster, "ab")
    roll = asyncio.create_task(pool.roll(soak=600, ready_timeout=2))
    await pool.until_code("Soak")

    await cluster.client.delete(NODES, "a")

    with pytest.raises(RollError, match="node a has gone"):
        await roll
    with pytest.raises(RollError, match="node a has gone"):
        await pool.roll(max_unavailable="2", ready_timeout=0.2)
    assert pool.ran == ["a"]


async def test_no_second_node_gets_the_command_until_a_pod_runs_on_the_first(cluster):
    pool = await Pool.of(cluster, "b")
    await cluster.add(m.deployment("web"), running=1)
    await Pool.of(cluster, "a", annotations=m.behaviour(waiting="ContainerCreating"))

    roll = asyncio.create_task(pool.roll())
    await pool.until("waiting", "b", "no pod has become Ready on a finished node")
    assert pool.ran == ["a"]

    await cluster.steer_node("a", waiting=None)
    await roll
    assert pool.ran == ["a", "b"]


@pytest.mark.parametrize("settings", [{"canary": -1}, {"canary": 0, "soak": 1}, {"soak": -1}])
def test_impossible_canaries_are_refused(settings):
    with pytest.raises(ConfigError, match=r"canary|soak"):
        RollOptions(command=("true",), **settings)
