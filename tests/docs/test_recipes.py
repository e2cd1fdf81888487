"""Runs the commands of each recipe as the page has them. Scripts stand in for the reader's own tools."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from tests.support.controller import start_controller
from vacate.kube.kinds import NODES
from vacate.report.file import decode
from vacate.sandbox import manifests as m
from vacate.sandbox import stage

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/guides/recipes.md").read_text()
RECIPES = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])
WORKERS = ["worker-1", "worker-2", "worker-3"]
EXPECTED_PODS = "-o=jsonpath={.status.expectedPods}"
TOOLS = {
    "ssh": 'machine reboot "$1"',
    "healthy.sh": 'machine check "$1"',
    "no-alerts.sh": "if [ -e rebooted ]; then rm rebooted; echo $(($(cat hours) + 4)) > new; mv new hours; fi",
    "machine": f"""
        echo "$@" >> calls
        case $1 in
          reboot) [ ! -e broken-$2 ]; touch rebooted; kubectl annotate node $2 {m.PREFIX}reboot=0s ;;
          power-on) kubectl annotate node $2 {m.PREFIX}power- ;;
          terminate) kubectl delete node $2; sed s/NAME/new-$2/g node.json | kubectl create -f - ;;
          update-bios) kubectl get node $2 -o jsonpath={{.spec.unschedulable}} | grep true ;;
        esac""",
}

# `vacate` on a machine whose time of day is off by the number in the file `hours`, which the gate moves on.
AT_NIGHT = f"""#!{sys.executable}
import pathlib, runpy, time, vacate.clock
hours = pathlib.Path("hours").absolute()
vacate.clock.current.unix_time = lambda: time.time() + 3600 * int(hours.read_text())
runpy.run_module("vacate", run_name="__main__")
"""


class Reader:
    """Someone who follows a recipe, in a folder of their own."""

    def __init__(self, cluster):
        self.cluster, self.folder = cluster, cluster.home
        programs = [self.folder, cluster.sandbox.program("kubectl").parent, Path(sys.executable).parent, os.defpath]
        self.env = {"PATH": os.pathsep.join(map(str, programs))}
        (self.folder / "calls").touch()
        for name, script in TOOLS.items():
            (self.folder / name).write_text(
                f"#!/bin/sh -e\ncd '{self.folder}'\nexport KUBECONFIG='{cluster.kubeconfig}'\n{script}\n"
            )
            (self.folder / name).chmod(0o755)

    async def follow(self, recipe, status=0, block=None):
        """All of its commands, or one block of them. A file that it shows is written once."""
        for name, text in re.findall(r"(?s)```yaml\n# (\S+)\n(.*?)```", RECIPES[recipe]):
            if not (self.folder / name).exists():
                (self.folder / name).write_text(text)
        blocks = re.findall(r"(?s)```sh\n(.*?)```", RECIPES[recipe])
        script = "".join(blocks) if block is None else blocks[block]
        command = await self.cluster.start_command("sh", "-exc", script, env=self.env, cwd=self.folder)
        result = await command.result()
        assert result.status == status, result.out + result.err
        return result.out

    def calls(self, verb):
        """The arguments of each `machine VERB`, sorted."""
        lines = (line.partition(" ") for line in (self.folder / "calls").read_text().splitlines())
        return sorted(arguments for first, _, arguments in lines if first == verb)

    async def nodes(self):
        """Whether each is cordoned."""
        return {node.name: node.cordoned for node in await self.cluster.client.list(NODES)}


@pytest.fixture
async def reader(cluster):
    """Three workers. The first has the only replica of `checkout`."""
    await cluster.add_nodes(*WORKERS, labels={"pool": "workers"})
    await cluster.add(
        m.deployment("checkout", affinity=m.prefer("worker-1")),
        m.deployment("web", 2),
        m.budget("web", maxUnavailable=1),
        m.daemon_set("agent"),
        running=6,
    )
    return Reader(cluster)


def test_every_recipe_is_followed():
    assert set(re.findall(r'reader\.follow\("(.*?)"', Path(__file__).read_text())) == set(RECIPES)


async def test_check_before_an_upgrade(cluster, reader):
    await cluster.add(m.budget("checkout", minAvailable=1))

    async def counted():
        return "1" in (await cluster.kubectl("get", "pdb/checkout", "-n", cluster.namespace, EXPECTED_PODS)).out

    await stage.until(counted, "the PDB's controller")

    assert "BLOCKER BudgetNeverAllows" in await reader.follow("Check before a cluster upgrade", status=3)
    assert await reader.nodes() == dict.fromkeys(WORKERS, False)


async def test_three_nights(cluster):
    await cluster.add_nodes(*WORKERS, labels={"pool": "workers"})
    homes = {"web": "worker-2", "cart": "worker-3", "shop": "worker-3"}  # so the nodes go in the order of their names
    await cluster.add(*(m.deployment(name, affinity=m.prefer(home)) for name, home in homes.items()), running=3)
    reader, folder = Reader(cluster), cluster.home
    (folder / "vacate").write_text(AT_NIGHT)
    (folder / "vacate").chmod(0o755)
    (folder / "broken-worker-2").touch()

    async def on_night(number, block=1, status=0):
        (folder / "hours").write_text(str(24 * (number - 5)))
        return await reader.follow("Patch a fleet over three nights", status, block)

    def report(name="kernel.html"):
        return decode((folder / name).read_bytes())

    await on_night(0, block=0)
    assert [wave.nodes for wave in report("change.html").forecast.waves] == [(name,) for name in WORKERS]
    assert (reader.calls("reboot"), "apt-get" in (folder / "change.html").read_text()) == ([], False)
    await on_night(1)
    assert (report().outcome, "--until" in report().message, reader.calls("reboot")) == ("paused", True, WORKERS[:1])
    await on_night(2, status=1)
    await on_night(2, block=2)
    await on_night(3)
    page = (folder / "kernel.html").read_bytes()
    said = await on_night(4)

    assert said == "Nothing to do: 2 nodes have had version 6.8.12, and worker-2 is excluded.\n"
    assert (folder / "kernel.html").read_bytes() == page
    assert (reader.calls("reboot"), reader.calls("check")) == (WORKERS, ["worker-1", "worker-3"])
    assert await reader.nodes() == {"worker-1": False, "worker-2": True, "worker-3": False}
    assert [run.outcome for run in report().runs] == ["paused", "failed", "completed"]
    assert [(node.name, node.outcome) for node in report().nodes] == [
        ("worker-1", "rolled"),
        ("worker-2", "excluded"),
        ("worker-3", "rolled"),
    ]
    assert report().nodes[1].message == "it had failed: its command exited with status 1"
    assert [(gap.code, round((gap.end - gap.start).total_seconds() / 3600)) for gap in report().not_watched] == [
        ("BetweenRuns", 20),
        ("BetweenRuns", 24),
    ]


async def test_replace_a_node_group(cluster, reader):
    for name in WORKERS[:2]:
        await cluster.patch_node(name, {"metadata": {"labels": {"pool": "old"}}})

    await reader.follow("Replace a node group")

    assert await reader.nodes() == {"worker-1": True, "worker-2": True, "worker-3": False}
    assert [pod.ready for pod in await cluster.pods("worker-3", "app!=agent")] == [True] * 3


async def test_replace_machines(reader):
    new = m.node("NAME", {"pool": "workers"}, annotations=m.behaviour(heartbeat="250ms"))
    (reader.folder / "node.json").write_text(json.dumps(new))

    await reader.follow("Replace machines in place")

    assert await reader.nodes() == {f"new-{name}": False for name in WORKERS}


async def test_recover_a_dead_node(cluster, reader):
    await cluster.add(m.stateful_set("db", affinity=m.prefer("worker-2")), running=7)
    (before,) = await cluster.pods("worker-2", "app=db")
    await cluster.power_off("worker-2")

    await reader.follow("Recover a dead node")

    assert before.uid not in [pod.uid for pod in await cluster.pods()]
    assert await reader.nodes() == dict.fromkeys(WORKERS, False)
    await stage.until_running(cluster.client, 7, cluster.namespace)


async def test_gate_a_pipeline(controlled, reader):
    await start_controller(controlled)

    await reader.follow("Gate a pipeline")

    assert reader.calls("update-bios") == ["worker-1"]
    assert await reader.nodes() == dict.fromkeys(WORKERS, False)


async def test_gitops(controlled, reader):
    await start_controller(controlled, "--config", ROOT / "examples/rollout-config.yaml", env=reader.env)

    history = await reader.follow("Roll out an OS version with GitOps")

    assert reader.calls("upgrade") == [f"{name} 24.04.3" for name in WORKERS]
    assert reader.calls("reboot") == WORKERS
    assert "Succeeded" in history


@pytest.mark.parametrize("page", ["docs/tutorial.md", "docs/guides/sandbox.md"])
async def test_a_sandbox_that_fails_to_start_does_not_leave_the_reader_on_their_own_cluster(cluster, page):
    await cluster.add_nodes("worker-1")
    (cluster.home / ".kube").mkdir()
    (cluster.home / ".kube/config").write_text(cluster.kubeconfig.read_text())
    (export,) = re.findall(r"(?m)^export KUBECONFIG.*", (ROOT / page).read_text())
    script = export.replace("sandbox up", "sandbox up --nodes -1") + "\nvacate cordon worker-1"

    result = await (await cluster.start_command("sh", "-c", script, env=Reader(cluster).env, cwd=cluster.home)).result()

    assert result.status == 1 and "--nodes must be" in result.err
    assert not (await cluster.node("worker-1")).cordoned
