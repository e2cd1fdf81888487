"""One report for all the runs of a roll, the change document, and `--fail-on outage`."""

import asyncio
import json

import pytest
from msgspec.structs import replace

import vacate
from tests.roll.scene import SELECTOR, Pool
from vacate.kube.kinds import NODES, PODS
from vacate.report.file import decode
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until

DRY = vacate.DrainOptions(dry_run="client")


def read(path):
    return decode(path.read_bytes()) if path.exists() else None


async def nothing(node):
    pass


async def test_a_killed_runs_outage_and_lost_work_are_kept_and_a_dry_run_leaves_them_alone(cluster):
    pool, path = await Pool.of(cluster, "a"), cluster.home / "r.html"
    await cluster.add(m.deployment("single"), m.job("batch"), running=2)
    await cluster.add_nodes("spare")
    (cluster.home / "roll.yaml").write_text(f"name: os\nsurge: false\nreport: {path}\n")
    arguments = pool.arguments(f"--filename={cluster.home}/roll.yaml")
    pool.file("hold-a").touch()

    killed = await cluster.start(*arguments)
    await killed.until_says("[a] patching")
    await until(lambda: asyncio.sleep(0, (seen := read(path)) and seen.nodes[0].drained_at), "the report of the drain")
    await killed.kill()
    await pool.shorten_locks()
    pool.file("hold-a").unlink()
    first = path.read_bytes()
    dry = await cluster.vacate(arguments[0], "--dry-run", *arguments[1:])
    mistyped = await cluster.vacate(arguments[0], "--exclude=nowhere", *arguments[1:])
    assert (dry.status, mistyped.status, path.read_bytes(), read(path).outcome) == (0, 1, first, "running")
    assert read(cluster.home / "r.plan.html").outcome == "planned"
    result = await cluster.vacate(*arguments)

    report = read(path)
    assert (result.status, [run.outcome for run in report.runs]) == (0, ["killed", "completed"])
    (item,) = report.workloads
    assert ([outage.node for outage in item.outages if outage.node], item.ready_after) == (["a"], 1)
    assert ([lost.pods for lost in report.lost_work], report.nodes[0].pods_moved) == ([1], 2)
    assert [gap.message for gap in report.not_watched] == ["after a run that was killed"]
    assert "single was down for" in result.out


async def test_only_the_same_rolls_report_is_added_to_and_no_other_file_is_lost(cluster):
    await Pool.of(cluster, "ab")
    path, events = cluster.home / "r.json", []
    path.write_text("my notes")

    async with cluster.connect() as connected:

        async def runs(**settings):
            made = await connected.roll(
                nothing, selector=SELECTOR, name="os", report=path, on_event=events.append, plan=False, **settings
            )
            return [run.outcome for run in made.runs]

        assert await runs(pause_after=1) == ["paused"]
        assert await runs() == ["paused", "completed"]
        whole = path.read_bytes()
        await runs(only_if=["false"])
        assert path.read_bytes() == whole
        assert await runs(version="1", exclude=["b"]) == ["completed"]  # the name is used again
        assert await runs(version="1") == ["completed", "completed"]
        assert [(node.name, node.outcome) for node in read(path).nodes] == [("a", "rolled"), ("b", "rolled")]
        replace(read(path), node_uids=("of another cluster",)).write(path)
        assert await runs(version="1") == ["completed"]

    assert [(cluster.home / f"r.{number}.json").read_bytes() for number in (1, 2)] == [b"my notes", whole]
    assert read(cluster.home / "r.3.json").node_uids == ("of another cluster",)
    assert [event.code for event in events if event.type == "warning"] == ["ReportMoved"] * 3


async def test_a_replaced_and_a_dropped_node_keep_their_lost_work_once(cluster):
    await Pool.of(cluster, "a")
    await cluster.add(m.job("first"), running=1)
    await Pool.of(cluster, "b")
    slow = m.job("second", annotations=m.behaviour(stop_after="never"), nodeSelector={"kubernetes.io/hostname": "b"})
    await cluster.add(slow, running=2)
    await cluster.add_nodes("spare")
    path = cluster.home / "r.json"

    async def replace_machine(node):
        await cluster.client.delete(NODES, node)
        await Pool.of(cluster, [f"new-{node}"], annotations=m.behaviour(heartbeat="250ms"))

    async def on_event(event):
        if event.type == "terminating" and "/second-" in event.pod:
            await cluster.client.delete(NODES, "b")

    async with cluster.connect() as connected:
        settings = {"name": "os", "selector": SELECTOR, "expect_replacement": True, "report": path, "plan": False}
        await connected.cordon("b")  # a person's hold, so that a goes first
        await connected.roll(replace_machine, pause_after=1, max_unavailable=2, **settings)
        await connected.uncordon("b")
        report = await connected.roll(replace_machine, on_event=on_event, **settings)

    lost = {node.name: [item.object.rpartition("/")[2] for item in node.lost_work] for node in report.nodes}
    assert (lost, [node.outcome for node in report.nodes]) == ({"a": ["first"], "b": ["second"]}, ["rolled", "dropped"])


async def test_the_change_document_and_a_stop_for_postponed_nodes(cluster):
    pool, path = await Pool.of(cluster, "a"), cluster.home / "r.json"
    marked = m.job("train", annotations={"karpenter.sh/do-not-disrupt": "true"})
    await cluster.add(m.job("batch"))
    await cluster.add(marked, m.deployment("single", terminationGracePeriodSeconds=90), m.pod("bare", "a"), running=4)
    await Pool.of(cluster, "bc")
    command, reports = ["echo", "--token=s3cret", "{node}"], []
    settings = {"name": "os", "selector": SELECTOR, "exclude": ["c"], "surge": False, "until": "1h", "report": path}

    async with cluster.connect() as connected:
        with pytest.raises(vacate.RollError, match="UnmanagedPod"):
            await connected.roll(command, options=DRY, verify=["echo", "s3cret"], **settings)
        document = json.loads(path.read_text())
        assert ("s3cret" in path.read_text(), await pool.our_keys()) == (False, [])
        with pytest.raises(vacate.RollStoppedError):
            await connected.roll(command, plan=False, ready_timeout=2, on_report=reports.append, **settings)
        later = await connected.roll(command, options=replace(DRY, force=True), **settings)

    forecast = document["forecast"]
    assert [(wave["nodes"], wave["seconds"]) for wave in forecast["waves"]] == [(["b"], 0), (["a"], 120)]
    assert {"UnmanagedPod", "LastReplica", "Postponed"} <= {item["code"] for item in forecast["findings"]}
    assert [item["outcome"] for item in forecast["lostWork"]] == ["Restarted"]
    assert (document["outcome"], forecast["estimate"]["basis"], forecast["estimate"]["nights"]) == (
        "blocked",
        "model",
        1,
    )
    assert forecast["settings"]["command"] == "echo (2 arguments not shown)"
    (report,) = reports
    assert (report, report.outcome, "train" in report.message) == (read(path), "paused", True)
    assert [(node.name, node.outcome) for node in report.nodes] == [
        ("b", "rolled"),
        ("a", "notStarted"),
        ("c", "excluded"),
    ]
    assert [(phase.name, "train" in phase.detail) for phase in report.nodes[1].phases] == [("postponed", True)]
    assert (later, later.forecast.estimate.basis) == (read(cluster.home / "r.plan.json"), "earlierRuns")


@pytest.mark.parametrize("door", ["command", "library"])
async def test_an_outage_stops_the_roll_if_it_is_told_to(cluster, door):
    pool = await Pool.of(cluster, "ab")
    await cluster.add(*(m.deployment(name, affinity=m.prefer(name)) for name in "ab"), running=2)

    if door == "command":
        result = await cluster.vacate(*pool.arguments("--no-plan", "--surge=false", "--fail-on=outage"))
        said = result.err if result.status == 1 else ""
    else:
        async with cluster.connect() as connected:
            with pytest.raises(vacate.RollError) as error:
                await connected.roll(
                    pool.command, name="os", selector=SELECTOR, plan=False, surge=False, fail_on=["outage"]
                )
        said = str(error.value)

    assert f"deployment/{cluster.namespace}/a lost its last Ready pod, on node a, so no further node starts" in said
    assert ("b" in pool.ran, "b" in await pool.cordoned()) == (False, False)


async def test_an_outage_that_is_not_the_rolls_doing_does_not_stop_it(cluster):
    pool = await Pool.of(cluster, "a")
    await cluster.add(m.deployment("web"), running=1)
    await cluster.add_nodes("spare")
    await Pool.of(cluster, "b")
    await cluster.add(m.deployment("other", 2, affinity=m.prefer("b")), running=3)

    async def action(node):
        if node == "b":  # web has been moved, and was whole again
            (pod,) = await cluster.pods(labels="app=web")
            await cluster.client.delete(PODS, pod.name, cluster.namespace, gracePeriodSeconds=0)
            await cluster.add(running=3)

    async with cluster.connect() as connected:
        report = await connected.roll(action, name="os", selector=SELECTOR, fail_on=["outage"], plan=False)

    assert (report.outcome, report.workloads[0].outages[0].node, await pool.cordoned()) == ("completed", "spare", [])
