import asyncio
import os
import pty
import signal

import pytest

from tests.roll.scene import SELECTOR, Pool
from tests.support.commands import VACATE
from tests.support.floor import watch_floor
from vacate.api.keys import ROLL_RUN
from vacate.kube.kinds import PODS
from vacate.sandbox import manifests as m
from vacate.sandbox.processes import isolated_environment
from vacate.sandbox.stage import until


async def test_after_kill_9_and_ctrl_c_the_same_command_resumes(cluster):
    pool = await Pool.of(cluster, "abc")
    for name in ("hold-b", "hold-c"):
        pool.file(name).touch()

    killed = await cluster.start(*pool.arguments())
    await killed.until_says("[b] patching")
    await killed.kill()
    await pool.shorten_locks([ROLL_RUN])
    pool.file("hold-b").unlink()
    interrupted = await cluster.start(*pool.arguments())
    await interrupted.until_says("[c] patching")
    interrupted.signal(signal.SIGINT)
    second = await interrupted.result()
    pool.file("hold-c").unlink()
    third = await cluster.vacate(*pool.arguments("-o", "json"))

    assert killed.out.splitlines()[:7] == [
        "rolling 3 nodes",
        "node/a cordoned",
        "node/a drained",
        "node/a running the command",
        "[a] patching",
        "node/a uncordoned",
        "node/a rolled (1 of 3)",
    ]
    assert (second.status, second.out.splitlines()[0]) == (130, "resuming: 1 of 3 nodes rolled")
    assert "So far: 2 of 3 nodes rolled; still cordoned: c." in second.err
    assert "is working on node b" not in second.err  # a dead run is waited out only once
    assert third.status == 0
    assert third.json_lines[0] == {"type": "planned", "verdict": "ok", "findings": [], "waves": [["c"]]}
    progress = [(line["type"], line["done"]) for line in third.json_lines if "total" in line]
    steps = [(kind, 2) for kind in ("begun", "started", "running", "output", "returning")]
    assert progress == [*steps, ("rolled", 3), ("completed", 3)]
    assert (pool.ran, await pool.cordoned(), await pool.our_keys()) == (list("abbcc"), [], [])


async def test_a_failed_roll_bars_another_until_it_is_abandoned(cluster):
    pool = await Pool.of(cluster, "abc")
    pool.file("fail-b").touch()

    failed = await cluster.vacate(*pool.arguments("--no-plan"))
    other = await cluster.vacate("roll", "c", "--", "true")
    abandoned = await cluster.vacate("roll", "c", "--abandon")

    assert (failed.status, other.status, abandoned.status) == (1, 1, 0)
    assert "error: node b failed: its command exited with status 1" in failed.err
    assert "another selection or command is unfinished on c" in other.err
    assert abandoned.out.splitlines() == ["node/a cleared", "node/b cleared", "node/c cleared"]
    assert "vacate uncordon b" in abandoned.err
    assert (await pool.cordoned(), await pool.our_keys()) == (["b"], [])


async def test_abandoning_gives_back_a_node_that_the_command_never_reached(cluster):
    pool = await Pool.of(cluster, "a")
    await cluster.add(m.pod("bare", "a"), running=1)

    assert (await cluster.vacate(*pool.arguments("--no-plan"))).status == 1
    assert await pool.cordoned() == ["a"]
    await Pool.of(cluster, "b")
    await cluster.patch_node("b", {"metadata": {"annotations": {"vacate.dev/roll": "{damaged"}}})
    assert "on b is damaged" in (await cluster.vacate(*pool.arguments())).err
    assert (await cluster.vacate(*pool.arguments("--abandon"))).status == 0

    assert (await pool.cordoned(), await pool.our_keys()) == ([], [])


async def test_a_blocker_or_a_dry_run_changes_nothing_and_an_exhausted_budget_is_no_blocker(cluster, proxy):
    pool = await Pool.of(cluster, "a")
    await cluster.add(m.pod("bare", "a"), m.deployment("web", 2), m.budget("web", minAvailable=1), running=3)
    await Pool.of(cluster, "b")
    sick = (await cluster.pods(labels="app=web"))[0]
    await cluster.client.patch(
        PODS, sick.name, {"metadata": {"annotations": m.behaviour(ready="false")}}, sick.namespace
    )
    await cluster.add(running=2)

    blocked = await cluster.vacate(*pool.arguments(), kubeconfig=proxy.kubeconfig)
    dry = await cluster.vacate(
        *pool.arguments("--force", "--surge=false", "--dry-run=server", "-o=json"), kubeconfig=proxy.kubeconfig
    )

    assert (blocked.status, dry.status) == (3, 0), dry.out
    assert "UnmanagedPod" in blocked.err
    plan, *steps = dry.json_lines
    assert {finding["code"]: finding["severity"] for finding in plan["findings"]}["BudgetExhausted"] == "warning"
    assert [(step["node"], step["command"][-1]) for step in steps] == [("b", "b"), ("a", "a")]
    writes = [call for call in proxy.calls if call.method != "GET" and not call.path.endswith("reviews")]
    assert [call.query for call in writes if call.method == "PATCH"] == [{"dryRun": "All"}] * 2
    assert all("dryRun" in call.query or b"dryRun" in call.body for call in writes)
    assert pool.ran == []


async def test_a_budget_that_the_drain_would_use_up_for_good_is_a_blocker(cluster):
    pool = await Pool.of(cluster, "a")
    bare = [m.pod(name, "a", labels={"app": "db"}) for name in ("one", "two")]
    await cluster.add(*bare, m.budget("db", minAvailable=1), running=2)

    result = await cluster.vacate(*pool.arguments("--force", "--dry-run"))

    assert (result.status, "BudgetExhausted" in result.err) == (3, True), result.err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["-l", SELECTOR], 1, "give the command to run for each node after --"),
        (["--", "true"], 1, "name a node, or select some with -l"),
        (["a", "--", "no-such-program"], 1, "cannot run 'no-such-program'"),
        (["a", "--", "echo", "{provider-id}"], 1, "spec.providerID is empty or malformed on a"),
        (["a", "--verify", "curl 'x", "--", "true"], 1, "no closing quotation"),
        (["a", "--verify", "no-such-check", "--", "true"], 1, "cannot run 'no-such-check'"),
        (["--name", "kernel", "--", "true"], 1, "no unfinished roll is named kernel"),
        (["-l", "pool=none", "--", "true"], 0, "no node matches pool=none"),
    ],
)
async def test_bad_usage_changes_nothing(cluster, arguments, status, message):
    pool = await Pool.of(cluster, "a")

    result = await cluster.vacate("roll", *arguments)

    assert (result.status, await pool.cordoned(), await pool.our_keys()) == (status, [], [])
    assert message in result.err


@pytest.mark.parametrize(("answer", "status", "ran"), [(b"y\n", 0, ["a"]), (b"\n", 1, []), (None, 130, [])])
async def test_a_terminal_is_asked_first_and_sees_the_progress(cluster, answer, status, ran):
    pool = await Pool.of(cluster, "a")
    await cluster.add(m.pod("slow", "a", annotations=m.behaviour(stop_after="never")), running=1)
    pool.file("hold-a").touch()
    ours, theirs = pty.openpty()
    screen, loop = bytearray(), asyncio.get_running_loop()
    loop.add_reader(ours, lambda: screen.extend(os.read(ours, 2**16)))
    env = isolated_environment() | {"KUBECONFIG": str(cluster.kubeconfig), "TERM": "xterm", "HOME": str(cluster.home)}
    process = await asyncio.create_subprocess_exec(
        *VACATE, *pool.arguments("--force"), stdin=theirs, stdout=theirs, stderr=theirs, env=env
    )

    async def until_shown(text):
        async def shown():
            return text in screen

        await until(shown, repr(text))

    try:
        await until_shown(b"Go ahead? [y/N]")
        assert await pool.our_keys() == []
        assert b"of context " in screen and b"Time: about 1m for the drains alone" in screen
        os.write(ours, answer) if answer else process.send_signal(signal.SIGINT)
        if ran:
            await until_shown(b"0 of 1 node rolled")
            await until_shown(b"0 of 1 pod gone")
            await cluster.client.delete(PODS, "slow", cluster.namespace, gracePeriodSeconds=0)
            pool.file("hold-a").unlink()
            await until_shown(b"rolled 1 node")
        assert (await process.wait(), pool.ran) == (status, ran)
    finally:
        pool.file("hold-a").unlink(missing_ok=True)
        if process.returncode is None:
            process.kill()
        loop.remove_reader(ours)
        os.close(ours)
        os.close(theirs)


async def test_a_named_roll_pauses_after_a_canary_and_is_continued_with_a_corrected_command(cluster):
    pool = await Pool.of(cluster, "abc")
    verify = f"--verify=test -e '{cluster.home}/healthy-{{node}}'"
    pool.file("healthy-a").touch()

    canary = await cluster.vacate(*pool.arguments("--name=kernel", "--pause-after=1", verify, "-o=json"))
    assert (canary.status, canary.json_lines[-1]["type"], pool.ran) == (0, "stopped", ["a"])
    assert not [key for key in await pool.our_keys() if not key.endswith(" vacate.dev/roll")]
    failed = await cluster.vacate(*pool.arguments("--name=kernel", verify, "--ready-timeout=2s", "-o=json"))
    assert (failed.status, failed.json_lines[-1]["type"], await pool.cordoned()) == (1, "failed", ["b"])
    fixed = await cluster.vacate("roll", "--name=kernel", verify, "--", "touch", f"{cluster.home}/healthy-{{node}}")

    assert (fixed.status, pool.ran, await pool.cordoned(), await pool.our_keys()) == (0, ["a", "b"], [], [])


async def test_abandoning_by_name_leaves_the_lock_of_a_live_command_and_removes_a_dead_one(cluster):
    pool = await Pool.of(cluster, "a")
    pool.file("hold-a").touch()
    running = await cluster.start(*pool.arguments("--name=kernel"))
    await running.until_says("[a] patching")

    alive = await cluster.vacate("roll", "--name=kernel", "--abandon", "-o=json")
    assert "StillRunning" in [line.get("code") for line in alive.json_lines]
    assert "a vacate.dev/working" in await pool.our_keys()
    await running.kill()
    await pool.shorten_locks()
    dead = await cluster.vacate("roll", "a", "--abandon")

    assert (dead.status, await pool.cordoned(), await pool.our_keys()) == (0, ["a"], [])


@pytest.mark.parametrize(
    ("flags", "fewest"), [((), 1), (("--keep-one-ready=false", "--surge=false", "--wait-for-recovery=false"), 0)]
)
async def test_two_replicas_without_a_pdb_keep_one_ready(cluster, flags, fewest):
    pool = await Pool.of(cluster, "a")
    await cluster.add(m.deployment("web", 2), running=2)
    await cluster.add_nodes("spare", annotations=m.behaviour(start_after="1s" if fewest else "never"))

    async with watch_floor(cluster, "web") as seen:
        running = await cluster.start(*pool.arguments(*flags))
        if not fewest:
            await running.until_says("Ctrl-C skips this")  # the report's wait for pods that never start
            running.signal(signal.SIGINT)
        result = await running.result()

    assert (result.status, seen.fewest_ready) == (0, fewest)


async def test_a_run_in_which_no_node_needs_anything_says_one_line(cluster):
    pool = await Pool.of(cluster, "ab")

    idle = await cluster.vacate(*pool.arguments("--only-if=false"))
    some = await cluster.vacate(*pool.arguments("--only-if=test {node} = b"))

    assert (idle.status, idle.out, idle.err) == (0, "Nothing to do: 2 nodes needed nothing (--only-if).\n", "")
    lines = some.out.splitlines()
    assert lines[:2] == ["rolling 2 nodes", "node/a skipped: its --only-if command exited with 1"]
    assert (lines[-1], pool.ran) == ("1 node needed nothing (--only-if).", ["b"])
