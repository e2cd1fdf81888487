"""A node that goes regardless: a single replica is surged for as long as there is time."""

from tests.support.controller import request, start_controller, until_phase
from tests.support.floor import watch_floor
from tests.support.triggers import example
from vacate.sandbox import manifests as m
from vacate.sandbox import stage


async def test_the_spot_example_surges_until_only_the_grace_period_is_left(controlled):
    cluster = controlled
    await cluster.add_nodes("spot")
    await cluster.add(m.deployment("web"), m.deployment("slow"), running=2)
    await cluster.add_nodes("spare", annotations=m.behaviour(start_after="never"))
    await start_controller(cluster, config={"allowDeadline": True})
    template = example("spot-termination.yaml")[0]["spec"]["template"]

    async with watch_floor(cluster, "web") as seen:
        await request(cluster, "spot", "spot", **template)
        (new,) = await stage.until(lambda: cluster.pods("spare", "app=web"), "the replacement")
        await cluster.steer_pod(new.name, start_after="0s")

        async def only_slow_is_left():
            return [(pod.labels["app"], pod.terminating) for pod in await cluster.pods("spot")] == [("slow", False)]

        await stage.until(only_slow_is_left, "web to move")
    assert seen.fewest_ready == 1

    await request(cluster, "sooner", "spot", **template | {"deadline": "33s"})  # 3 s more than the grace period
    await until_phase(cluster, "sooner", "Drained")
    assert await cluster.pods("spot") == []
