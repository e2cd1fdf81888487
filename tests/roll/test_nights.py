import asyncio
import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.roll.scene import Pool
from vacate.api.keys import ROLL
from vacate.cli.roll import roll
from vacate.clock import utcnow
from vacate.errors import ConfigError
from vacate.kube.kinds import NODES
from vacate.roll.events import RollError, RollStoppedError
from vacate.roll.run_lock import run_status
from vacate.roll.state import RollState
from vacate.roll.stops import deadline_stop, parse_until
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until

NOW, MINUTE = datetime(2030, 3, 30, 21, tzinfo=UTC), timedelta(minutes=1)


@pytest.fixture
def in_berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("90m", 90),
        ("2030-03-30T23:00:00+01:00", 60),
        ("22:30", 30),
        ("22:00:30", 0.5),
        ("5:00", 360),
        ("22:00", 23 * 60),
    ],
)
def test_until_is_a_duration_a_time_or_the_next_time_of_day_across_a_clock_change(text, minutes, in_berlin):
    assert parse_until(text, NOW) == NOW + minutes * MINUTE


@pytest.mark.parametrize(
    "text", ["", "6", "0", "-1h", "24:00", "5pm", "2030-04-01T05:00:00", "2030-03-30T20:00:00Z", "9999d"]
)
def test_a_bad_time_is_refused(text):
    with pytest.raises(ConfigError):
        parse_until(text, NOW)


def took(minutes):
    return RollState(
        roll="r", run="1", phase="done", seconds=minutes and minutes * 60, drained=NOW, finished=NOW + MINUTE
    )


DEADLINES = {
    "nothing is known yet": ([], 1, {}, False),
    "the deadline has come": ([], 0, {}, True),
    "one more just fits": ([took(10)], 10, {}, False),
    "one more does not": ([took(10)], 9, {}, True),
    "one slow node says little": ([took(10), took(10), took(300)], 10, {}, False),
    "a node that was left overnight says nothing": ([took(None)], 1, {}, False),
    "only the command is left": ([took(10)], 1, {"is_drained": True}, False),
}


@pytest.mark.parametrize(("states", "minutes", "options", "stops"), DEADLINES.values(), ids=DEADLINES.keys())
def test_whether_a_node_would_end_too_late(states, minutes, options, stops):
    assert bool(deadline_stop(NOW + minutes * MINUTE, states, NOW, **options)) == stops


def hook(pool, name, then="true"):
    return ("sh", "-c", f'echo {name}:$1:$VACATE_VERSION >> "$0/ran"; {then}', str(pool.cluster.home), "{node}")


async def test_hooks_run_around_the_cordon_and_a_version_is_brought_once(cluster):
    pool = await Pool.of(cluster, "abc")
    pool.file("broken").touch()
    hooks = {
        "only_if": hook(pool, "if", '[ "$1" != a ]'),
        "before": hook(pool, "before"),
        "after": hook(pool, "after", '[ ! -e "$0/broken" ]'),
    }
    with pytest.raises(RollError, match="node b failed: its --after command exited with status 1"):
        await pool.roll(name="kernel", version="6.8", exclude=("c",), **hooks)
    assert (pool.ran, await pool.cordoned()) == (["if:a:6.8", "if:b:6.8", "before:b:6.8", "b", "after:b:6.8"], [])
    with pytest.raises(ConfigError, match="began with --only-if"):
        await pool.roll(name="kernel")

    pool.file("broken").unlink(), pool.file("ran").unlink()
    await pool.roll(name="kernel", exclude=("c",), **hooks)
    assert (pool.ran, await pool.our_keys()) == (["after:b:6.8"], [])
    result = json.loads((await cluster.node("b")).annotations["rollout.vacate.dev/kernel"])
    assert result.keys() == {"version", "finishedAt"}

    pool.file("ran").unlink()
    await pool.roll(name="kernel", version="6.8")
    versions = {node.name: node.metadata.resource_version for node in await cluster.client.list(NODES)}
    await pool.roll(name="kernel", version="6.8")
    assert pool.ran == ["a", "c"]
    assert versions == {node.name: node.metadata.resource_version for node in await cluster.client.list(NODES)}
    await pool.roll(name="kernel", version="6.9", pause_after=1)
    await pool.roll(name="kernel", version="6.10")
    assert pool.ran == ["a", "c", "a", "a", "b", "c"]


async def test_a_check_that_fails_touches_no_node_and_an_excluded_failure_halts_nothing(cluster):
    pool = await Pool.of(cluster, "abc")
    with pytest.raises(RollError, match="its --only-if command exited with status 2"):
        await pool.roll(only_if=("sh", "-c", "exit 2"))
    with pytest.raises(RollError, match=r"its --before command was stopped after 0\.1s"):
        await pool.roll(only_if=(), before=("sleep", "60"), after=hook(pool, "after"), command_timeout=0.1)
    assert (pool.ran, pool.nodes_that("cordoned")) == (["after:a:"], [])

    pool.file("fail-a").touch()
    with pytest.raises(RollError, match="node a failed"):
        await pool.roll(before=(), after=())
    with pytest.raises(ConfigError, match="there is no node z"):
        await pool.roll(exclude=("z",))
    with pytest.raises(RollError, match=r"--max-unavailable 1 is used up \(cordoned: a\)"):
        await pool.roll(exclude=("a",), ready_timeout=0.2)
    await pool.roll(exclude=("a",), max_unavailable="2")
    assert (pool.ran[1:], await pool.cordoned(), await pool.our_keys()) == (["a", "b", "c"], ["a"], [])


async def test_a_pause_and_a_deadline_let_the_command_finish_and_abandon_a_drain(cluster, clock):
    pool = await Pool.of(cluster, "abc")
    await cluster.add(m.deployment("db", affinity=m.prefer("c")), m.budget("db", maxUnavailable=0), running=1)
    pool.file("hold-a").touch()
    rolling = asyncio.create_task(pool.roll(name="night"))
    await pool.until("output", "a")
    assert (await cluster.vacate("pause", "roll/day")).status == 1
    assert (await cluster.vacate("pause", "roll/night", "--reason=incident")).status == 0
    status = run_status(await cluster.client.list(NODES))["night"]
    assert status.live and status.paused.endswith("(incident)")
    pool.file("hold-a").unlink()
    for attempt in (rolling, pool.roll(name="night")):
        with pytest.raises(RollStoppedError, match=r"paused by .* \(incident\)"):
            await attempt
    assert (pool.ran, await pool.cordoned()) == (["a"], [])

    assert (await cluster.vacate("resume", "roll/night")).status == 0
    with pytest.raises(RollStoppedError, match="soaking until"):  # it does not sit out the night
        await pool.roll(name="night", soak=7200, until=utcnow() + 60 * MINUTE)
    rolling = asyncio.create_task(pool.roll(name="night", until=utcnow() + MINUTE, after=hook(pool, "after")))
    await until(lambda: asyncio.sleep(0, "c" in pool.nodes_that("evicting")), "the drain of c")
    await clock.skip(60)
    with pytest.raises(RollStoppedError, match="--until"):
        await rolling
    assert (pool.ran, await pool.cordoned()) == (["a", "b", "after:b:", "after:c:"], [])
    assert run_status(await cluster.client.list(NODES))["night"][:2] == (False, False)


async def test_one_slow_drain_does_not_stop_every_later_night(cluster):
    pool = await Pool.of(cluster, "abc")
    await pool.roll(pause_after=1)
    state = json.loads((await cluster.node("a")).annotations[ROLL]) | {"seconds": 7200}
    await cluster.patch_node("a", {"metadata": {"annotations": {ROLL: json.dumps(state)}}})
    with pytest.raises(RollStoppedError, match="another node would take about 2h"):
        await pool.roll(until=utcnow() + 60 * MINUTE)
    assert pool.ran == ["a", "b"]


BAD_FILES = {
    "max-unavailble: 2": "line 2: Object contains unknown field `max-unavailble`",
    "until: 25:00": "line 2: until: '25:00' is not a time",
    "max-unavailable: none": "line 2: max-unavailable: --max-unavailable must be a number",
    "after: [ssh, {node}]": "line 2: after[1]: YAML reads braces as a mapping. Put this word in quotes",
    "soak: [1h, 2h]": "line 2: soak: give one value",
    'before: sh -c "x': "line 2: before: cannot split",
    "fail-on: [outage, trouble]": "line 2: fail-on: --fail-on takes outage and lost-work, not 'trouble'",
}


@pytest.mark.parametrize(("line", "error"), BAD_FILES.items(), ids=BAD_FILES)
def test_a_bad_file_is_refused_with_its_line(line, error, tmp_path):
    (path := tmp_path / "roll.yaml").write_text(f"selector: pool=old\n{line}\ncommand: [echo]\n")
    with pytest.raises(ConfigError) as raised:
        roll.make_context("roll", ["-f", str(path)])
    assert error in str(raised.value)


def test_a_file_gives_flags_their_values_as_written_and_flags_win(tmp_path):
    lines = ["# night", "version: 6.10", "canary: 2", "yes: yes", "surge: off", "exclude: a", "before: [sh, -c, a b]"]
    (path := tmp_path / "roll.yaml").write_bytes("\r\n".join([*lines, "command: ./x {node}"]).encode("utf-8-sig"))
    context = roll.make_context("roll", ["--canary=3", "-f", str(path)])
    wanted = {"version": "6.10", "canary": 3, "yes": True, "surge": False, "exclude": ("a",), "before": "sh -c 'a b'"}
    assert wanted.items() <= context.params.items() and context.meta["after_dashes"] == ("./x", "{node}")
    assert roll.make_context("roll", ["-f", str(path), "--", "y"]).meta["after_dashes"] == ["y"]
