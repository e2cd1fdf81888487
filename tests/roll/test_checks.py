"""`--gate`, and the checks that a resumed roll keeps."""

import asyncio

import pytest

from tests.roll.scene import Pool
from tests.support.controller import add_pool, controlled, start_controller  # noqa: F401
from tests.support.triggers import requested
from vacate import ConfigError, RollError
from vacate.roll.options import RollOptions
from vacate.roll.state import Checks, checks_of, resumed_options

REBOOT, REPLACEMENT = Checks(expect_reboot=True), Checks(expect_replacement=True)
RESUMES = {
    "a reboot is still expected": ({}, REBOOT, REBOOT),
    "so is a replacement": ({}, REPLACEMENT, REPLACEMENT),
    "unless it is turned off": ({"expect_reboot": False}, REBOOT, Checks()),
    "or the other is asked for": ({"expect_replacement": True}, REBOOT, REPLACEMENT),
    "expected changes add up": (
        {"expect_changes": ("b",)},
        Checks(expect_changes=("a",)),
        Checks(expect_changes=("a", "b")),
    ),
    "a check is given again": ({"gate": ("other",)}, Checks(gate=True), Checks(gate=True)),
    "or dropped": ({"verify": ()}, Checks(verify=True), Checks()),
    "an earlier release stored none": ({}, None, Checks()),
}


@pytest.mark.parametrize(("given", "stored", "expected"), RESUMES.values(), ids=RESUMES)
def test_what_a_resumed_roll_checks(given, stored, expected):
    assert checks_of(resumed_options(RollOptions(command=("true",), **given), [stored])) == expected


@pytest.mark.parametrize("flag", ["verify", "gate"])
def test_a_resumed_roll_refuses_to_lose_a_command(flag):
    with pytest.raises(ConfigError, match=f"began with --{flag}"):
        resumed_options(RollOptions(command=("true",)), [Checks(**{flag: True})])


async def test_a_roll_resumed_by_name_alone_keeps_its_checks(cluster):
    pool = await Pool.of(cluster, "ab")
    pool.then(cluster.reboot_command())
    flags = ("--name=kernel", "--ready-timeout=2s")
    assert (await cluster.vacate(*pool.arguments(*flags, "--expect-reboot", "--verify=false"))).status == 1

    refused = await cluster.vacate("roll", *flags, "--", *pool.command)
    assert refused.status == 1 and "began with --verify" in refused.err
    resumed = await cluster.vacate("roll", *flags, "--verify", "", "--", "true")
    assert resumed.status == 1 and "it has not rebooted" in resumed.err
    assert (await cluster.vacate("roll", *flags, "--expect-reboot=false", "--", "true")).status == 0


def gate_of(pool):
    """It notes its node and the nodes that have run, and is closed while a file `closed-NUMBER` has their number."""
    script = 'cd "$0"; touch ran; n=$(grep -c . ran); echo "$1 $n" >> gates; echo "syncing $n"; [ ! -e closed-$n ]'
    return ("sh", "-c", script, str(pool.cluster.home), "{node}")


async def test_the_gate_holds_up_each_node_and_the_end_and_keeps_no_slot(controlled, clock):  # noqa: F811
    cluster, pool = controlled, await Pool.of(controlled, "ab")
    await add_pool(cluster, "all", maxUnavailable=1)
    await start_controller(cluster)
    pool.file("closed-1").touch()
    pool.file("closed-2").touch()

    roll = asyncio.create_task(pool.roll(gate=gate_of(pool), ready_timeout=20))
    await pool.until("paused", text="the --gate command exited with status 1: syncing 1")
    assert (pool.ran, await pool.cordoned(), await requested(cluster)) == (["a"], [], [])
    pool.file("closed-1").unlink()
    await clock.skip(5)
    await pool.until("paused", text="syncing 2")
    with pytest.raises(RollError, match=r"the roll could not end for 20s .*syncing 2"):
        await clock.hurry(roll, 2)

    pool.file("closed-2").unlink()
    await pool.roll(gate=gate_of(pool))
    assert list(dict.fromkeys(pool.file("gates").read_text().splitlines())) == ["a 0", "b 1", "b 2"]
    assert (pool.ran, await pool.our_keys()) == (["a", "b"], [])
