"""What release 0.2.0 stored in the middle of its work goes on: a named roll, rollouts, locks, a suspension, history."""

import json

from tests.released.restore import MAINTENANCES, STORED, cordoned, missing, our_keys, phases, read, restore, until_equal
from tests.released.test_commands import SCRIPT, ran
from tests.roll.scene import Pool
from tests.support.controller import add_pool, start_controller
from tests.support.triggers import edit_rule, until_rule
from vacate.api.rule import RolloutStatus


def steps_run(cluster):
    file = cluster.home / "ran"
    return sorted(" ".join(line.split()[:2]) for line in file.read_text().splitlines()) if file.exists() else []


async def test_a_named_roll_waits_out_its_locks_and_resumes_under_a_pool(controlled):
    cluster = controlled
    await restore(cluster, "named-roll")
    await add_pool(cluster, "all", maxUnavailable=1)
    await start_controller(cluster)
    await Pool(cluster).shorten_locks()

    roll = await cluster.start("roll", "--name", "kernel", "-o", "json", "--", "sh", "-c", SCRIPT, "{node}")
    result = await roll.result()

    assert (result.status, ran(cluster)) == (0, ["b", "c"]), result.out
    assert not missing(
        result.json_lines, {"code": "OtherRun"}, {"type": "begun", "code": "Resumed", "done": 1, "total": 3}
    )
    assert (await cordoned(cluster), await our_keys(cluster), await phases(cluster)) == (set(), {}, {})


async def test_a_soak_a_lock_a_suspension_and_the_history_hold(controlled):
    cluster = controlled
    await restore(cluster, "rollout-soak")
    await start_controller(cluster, "--config", STORED / "config.yaml")

    async def waits(cluster):
        return (await read(cluster, MAINTENANCES))["locked"]["status"]["waitingFor"].partition("/")[0]

    await until_equal(waits, cluster, "maintenance")  # the killed leader's lock
    await Pool(cluster).shorten_locks()
    await until_equal(phases, cluster, {"os.a": "Succeeded", "locked": "Succeeded", "suspended": "Pending"})
    assert "soaking until" in await until_rule(cluster, "os", rollout=RolloutStatus(version="2", done=1, total=3))
    assert steps_run(cluster) == ["patch locked"]
    assert "after the audit" in (await cluster.vacate("status")).out
    history = json.loads((await cluster.vacate("history", "-o", "json")).out)["maintenances"]
    released = {"name": "over", "outcome": "Released", "requestor": "storage", "reason": "disk swap"}
    assert not missing(history, released, {"name": "os.a", "outcome": "Succeeded", "rule": "os"})

    await edit_rule(cluster, "os", trigger={"rollout": {"soak": "1s"}})
    assert (await cluster.vacate("resume", "maintenance/suspended")).status == 0
    await until_equal(phases, cluster, dict.fromkeys(("os.a", "os.b", "os.c", "locked", "suspended"), "Succeeded"))
    assert steps_run(cluster) == ["patch locked", "prepare b", "prepare c", "prepare suspended"]


async def test_a_halted_rollout_stays_halted_until_its_retry_has_succeeded(controlled):
    cluster = controlled
    await restore(cluster, "rollout-halted")
    await start_controller(cluster, "--config", STORED / "config.yaml")
    await until_rule(cluster, "os", "Halted")
    assert await phases(cluster) == {"os.a": "Succeeded", "os.b": "Failed", "os.c": "Pending"}

    assert (await cluster.vacate("retry", "os.b")).status == 0
    await until_rule(cluster, "os", active=0, rollout=RolloutStatus(version="2", done=3, total=3))
    found = await read(cluster, MAINTENANCES)
    assert found["os.b"]["status"]["finishedAt"] <= found["os.c"]["status"]["startedAt"]
