"""Reports of real drains and rolls. The figures are checked against a watch that shares no code with Vacate's."""

import asyncio
import json
import signal
import time
from contextlib import asynccontextmanager
from datetime import datetime
from itertools import pairwise

import pytest
from aiohttp import web

import vacate
from tests.roll.scene import SELECTOR, Pool
from tests.support.controller import controlled, request, start_controller, until_phase  # noqa: F401
from tests.support.floor import crowd
from vacate.kube.kinds import DEPLOYMENTS, EVENTS, PODS
from vacate.report import observer
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until

COLUMNS = (
    "{.type} {.object.metadata.uid} {.object.metadata.labels.app} "
    'ready={.object.status.conditions[?(@.type=="Ready")].status} deleted={.object.metadata.deletionTimestamp}.{"\\n"}'
)


@asynccontextmanager
async def kubectl_watch(cluster):
    """Yields each app's (time, Ready pods) at every change, from when all were running."""
    ready, counts = {}, {}
    flags = ("-n", cluster.namespace, "--watch", "--output-watch-events", f"-o=jsonpath={COLUMNS}")
    command = (cluster.sandbox.program("kubectl"), f"--kubeconfig={cluster.kubeconfig}", "get", "pods", *flags)
    process = await asyncio.create_subprocess_exec(*command, f"--cache-dir={cluster.home}", stdout=-1)

    async def read():
        async for line in process.stdout:
            change, uid, app, *state = line.decode().split()
            ready.setdefault(app, {})[uid] = change != "DELETED" and state == ["ready=True", "deleted=."]
            counts.setdefault(app, []).append((time.time(), sum(ready[app].values())))

    async def caught_up():
        seen = {uid for pods in ready.values() for uid, is_ready in pods.items() if is_ready}
        return seen == {pod.uid for pod in await cluster.pods() if pod.healthy}

    reader = asyncio.create_task(read())
    try:
        await until(caught_up, "kubectl's first list")
        for samples in counts.values():
            del samples[:-1]
        yield counts
        await until(caught_up, "kubectl to catch up")
    finally:
        process.kill()
        await process.wait()
        await reader


def by_name(report):
    return {item["object"].rpartition("/")[2]: item for item in report["workloads"]}


def outcomes(report):
    return {node["name"]: node["outcome"] for node in report["nodes"]}


async def test_a_rolls_figures_agree_with_kubectls_watch(cluster):
    pool, path = await Pool.of(cluster, "a"), cluster.home / "r.json"
    slow, pinned = m.behaviour(start_after="3s"), {"kubernetes.io/hostname": "a"}
    await cluster.add(
        m.deployment("web", 3),
        m.budget("web", maxUnavailable=1),
        m.deployment("single", 1, annotations=slow),
        m.stateful_set("pinned", 1, annotations=slow, nodeSelector=pinned),
        m.daemon_set("agent"),
        m.job("batch"),
        running=7,
    )
    await cluster.add_nodes("b")
    await cluster.add(m.deployment("elsewhere", 1, nodeSelector={"kubernetes.io/hostname": "b"}), running=9)

    async with kubectl_watch(cluster) as counts:
        result = await cluster.vacate(*pool.arguments("--surge=false", f"--report={path}"))

    assert result.status == 0, result.err
    report = json.loads(path.read_text())
    workloads = by_name(report)
    assert {name: (item["wanted"], item["lowestReady"]) for name, item in workloads.items()} == {
        "pinned": (1, 0),
        "single": (1, 0),
        "web": (3, 2),
    }
    for name, item in workloads.items():
        changes = [
            now
            for before, now in zip([None, *counts[name]], counts[name], strict=False)
            if not before or before[1] != now[1]
        ]
        assert [sample["ready"] for sample in item["samples"]] == [ready for _, ready in changes]
        down = sum(then - when for (when, ready), (then, _) in pairwise(changes) if not ready)
        assert item["secondsDown"] == pytest.approx(down, abs=1.5)
        assert (item["readyAfter"], item["pending"]) == (item["wanted"], 0)  # so it waited for them
    (node,) = report["nodes"]
    times = [datetime.fromisoformat(node[key]) for key in ("cordonedAt", "drainedAt", "returnedAt")]
    assert (node["outcome"], node["podsMoved"], times) == ("rolled", 6, sorted(times))
    assert (report["outcome"], report["notWatched"]) == ("completed", [])
    assert f"deployment/{cluster.namespace}/single was down for" in result.out
    (lost,) = report["lostWork"]
    assert (lost["object"], lost["outcome"], node["lostWork"]) == (
        f"job/{cluster.namespace}/batch",
        "Restarted",
        [lost],
    )
    assert f"; restarted: job/{cluster.namespace}/batch." in result.out
    events = await cluster.client.request("GET", EVENTS.path("default"), query={"fieldSelector": "source=vacate"})
    reasons = {item["reason"] for item in json.loads(events)["items"] if item["involvedObject"]["name"] == "a"}
    assert reasons >= {"RollStarted", "RollCommandStarted", "RollSucceeded"}


async def test_a_failed_and_an_interrupted_roll_write_reports_and_the_last_covers_every_node(cluster):
    pool, path = await Pool.of(cluster, "a"), cluster.home / "r.json"
    await cluster.add(m.deployment("web", 2), running=2)
    await Pool.of(cluster, "bc")
    arguments = pool.arguments("--name=os", "--no-plan", f"--report={path}")

    refused = await cluster.vacate(*pool.arguments(f"--report={cluster.home}/missing/r.html"))
    assert (refused.status, await pool.our_keys(), "does not exist" in refused.err) == (1, [], True)

    pool.file("fail-c").touch()
    assert (await cluster.vacate(*arguments)).status == 1
    first = json.loads(path.read_text())
    assert (first["outcome"], outcomes(first)) == ("failed", {"b": "rolled", "c": "failed", "a": "notStarted"})
    status = json.loads((await cluster.vacate("status", "-o=json")).out)
    assert status["rolls"] == [
        {"name": "os", "done": 1, "total": 3, "inProgress": {}, "failed": ["c"], "locked": False}
    ]
    assert [(node["name"], node["holders"][0]["name"]) for node in status["cordoned"]] == [("c", "roll-os")]

    pool.file("fail-c").unlink()
    pool.file("hold-a").touch()
    running = await cluster.start(*arguments)
    await running.until_says("[a] patching")
    running.signal(signal.SIGINT)
    assert (await running.result()).status == 130
    second = json.loads(path.read_text())
    assert (second["outcome"], outcomes(second)) == ("interrupted", {"b": "rolled", "c": "rolled", "a": "unfinished"})

    pool.file("hold-a").unlink()
    assert (await cluster.vacate(*arguments)).status == 0
    last = json.loads(path.read_text())
    assert [(node["name"], node["outcome"], node["podsMoved"]) for node in last["nodes"]] == [
        ("b", "rolled", 0),
        ("c", "rolled", 0),
        ("a", "rolled", 2),
    ]
    assert all(node["cordonedAt"] < node["drainedAt"] < node["returnedAt"] for node in last["nodes"])
    assert [gap["code"] for gap in last["notWatched"]] == ["BetweenRuns"] * 2
    assert [run["outcome"] for run in last["runs"]] == ["failed", "interrupted", "completed"]
    assert [phase["name"] for phase in last["nodes"][1]["phases"]].count("running") == 2


async def test_a_drain_watches_only_if_asked_and_reports_pods_that_have_nowhere_to_go(cluster, proxy):
    await crowd(cluster, m.deployment("web", 2), running=2)
    path = cluster.home / "r.json"

    plain = await cluster.vacate("drain", "a", kubeconfig=proxy.kubeconfig)
    everything = [call for call in proxy.calls if call.path == "/api/v1/pods" and not call.query.get("fieldSelector")]
    assert (everything, [call for call in proxy.calls if call.path.endswith(("deployments", "jobs"))]) == ([], [])
    assert plain.out.endswith("node/a drained\n")
    once = m.job("once")
    once["spec"] |= {"backoffLimit": 1, "parallelism": 2}
    await cluster.add(once, running=4)
    dry = await cluster.vacate("drain", "b", "--dry-run", f"--report={path}")
    assert (dry.status, path.exists()) == (1, False)
    result = await cluster.vacate("drain", "b", f"--report={path}")

    report = json.loads(path.read_text())
    (item,) = report["workloads"]
    assert (result.status, outcomes(report), item["pending"]) == (0, {"b": "drained"}, 2)
    assert "unschedulable" in item["pendingReason"] and item["outages"][0]["end"] is None
    assert [(lost["outcome"], lost["pods"]) for lost in report["lostWork"]] == [("Failed", 2)]
    assert f"; failed: job/{cluster.namespace}/once." in result.err
    assert report["secondsWaited"] < observer.WAIT_SECONDS

    assert (await cluster.vacate("drain", "nowhere", f"--report={path}")).status == 1
    assert json.loads(path.read_text())["outcome"] == "failed"


async def test_ctrl_c_during_the_last_wait_leaves_a_success(cluster):
    await crowd(cluster, m.deployment("web", 1), running=1)
    await cluster.steer_node("b", start_after="never")
    running = await cluster.start("drain", "a", f"--report={cluster.home}/r.json")
    await running.until_says("waiting up to 30s")
    running.signal(signal.SIGINT)

    assert (await running.result()).status == 0
    assert json.loads((cluster.home / "r.json").read_text())["outcome"] == "completed"


async def test_a_broken_watch_is_owned_up_to_and_scaling_to_zero_is_no_outage(cluster, proxy):
    await cluster.add_nodes("a", labels={"pool": "old"})
    await cluster.add(m.deployment("web", 2), m.budget("web", maxUnavailable=1), running=2)
    await cluster.add_nodes("b")
    refused, span = [], []

    async def refuse(call):
        if call.is_watch and call.path == PODS.path():
            refused.append(call)
            return web.Response(status=503)
        return None

    async def long_enough():
        return refused and refused[-1].time - refused[0].time > 1.2

    async def action(node):
        await cluster.add(running=2)
        proxy.fault = refuse
        proxy.cut_watches()
        await until(long_enough, "the watch to be refused for a while")
        span.append(datetime.now().astimezone())
        await cluster.client.patch(DEPLOYMENTS, "web", {"spec": {"replicas": 0}}, cluster.namespace)
        proxy.fault = None

    async with cluster.connect(proxy.kubeconfig) as connected:
        report = await connected.roll(action, name="os", selector=SELECTOR)

    (gap,) = report.not_watched
    assert (gap.code, gap.start < span[0] < gap.end) == ("WatchLost", True)
    assert [(item.wanted, item.lowest_ready, item.seconds_down) for item in report.workloads] == [(0, 1, 0)]


async def test_with_only_a_drains_permissions_the_report_counts_pods_and_the_wait_ends(cluster, clock):
    await crowd(cluster, m.deployment("web", 2), running=2)
    await cluster.steer_node("b", start_after="never")
    rights = ("", "nodes", "get list watch patch"), ("", "pods", "get list watch"), ("", "pods/eviction", "create")
    reports = []

    async with cluster.connect(await cluster.user(*rights)) as connected:
        await clock.hurry(connected.drain("a", on_report=reports.append), 1)

    assert [(item.wanted, item.lowest_ready, item.ready_after) for item in reports[0].workloads] == [(2, 0, 0)]
    assert reports[0].seconds_waited >= 30


async def test_a_program_rolls_with_a_callback_and_resumes_after_its_error(cluster):
    pool = await Pool.of(cluster, "ab")
    calls, events, reports = [], [], []

    async with cluster.connect() as connected:

        async def action(node):
            calls.append((node, [holder.name for holder in await connected.holders(node)]))
            if len(calls) == 2:
                raise KeyError("no such machine")

        with pytest.raises(vacate.RollError) as failure:
            await connected.roll(action, name="os", selector=SELECTOR, on_report=reports.append)
        assert (list(failure.value.failures), type(failure.value.__cause__)) == (["b"], KeyError)
        assert (reports[0].outcome, await pool.cordoned()) == ("failed", ["b"])
        report = await connected.roll(action, name="os", on_event=lambda event: events.append(event.as_dict()))

        await cluster.kubectl("cordon", "a")
        await connected.cordon("a", reason="disk")
        foreign, ours = await connected.holders("a")
        assert (foreign.name, "kubectl" in foreign.by, ours.name, ours.reason) == ("", True, "cordon", "disk")
        assert ours.since and await connected.holders("b") == []

    assert calls == [("a", ["roll-os"]), ("b", ["roll-os"]), ("b", ["roll-os"])]
    assert outcomes(report.as_dict()) == {"a": "rolled", "b": "rolled"}
    assert [(gap.code, gap.start) for gap in report.not_watched] == [("EarlierRun", report.nodes[0].cordoned_at)]
    assert json.loads(json.dumps(events))[-1] == {
        "time": events[-1]["time"],
        "type": "completed",
        "done": 2,
        "total": 2,
    }


async def test_a_programs_roll_changes_nothing_after_a_blocker_or_a_bad_argument_and_times_a_callback_out(cluster):
    pool = await Pool.of(cluster, "a")
    await cluster.add(m.pod("bare", "a"), running=1)

    async def hang(node):
        await asyncio.Event().wait()

    async with cluster.connect() as connected:
        for action, name in ((hang, ""), (hang, "not a name"), ("./patch.sh", "os")):
            with pytest.raises(vacate.ConfigError):
                await connected.roll(action, "a", name=name)
        with pytest.raises(vacate.RollError, match="UnmanagedPod"):
            await connected.roll(hang, "a", name="os")
        assert await pool.our_keys() == []
        with pytest.raises(vacate.RollError, match="command_timeout"):
            await connected.roll(hang, "a", vacate.DrainOptions(force=True), name="os", command_timeout=0.1)


async def test_the_history_as_a_page(controlled):  # noqa: F811
    await controlled.add_nodes("a")
    await start_controller(controlled, config={"actions": {"patch": {"command": ["true"]}}})
    await request(controlled, "m", "a", reason="<b>kernel</b>", steps=[{"action": "patch"}])
    await until_phase(controlled, "m", "Succeeded")

    result = await controlled.vacate("history", "a", f"--report={controlled.home}/h.html")

    page = (controlled.home / "h.html").read_text()
    assert (result.status, "a: running patch for" in page, "&lt;b&gt;kernel" in page) == (0, True, True)
