"""`vacate drain` and `vacate cordon` beside kubectl's. Each drain gets a fresh, identical cluster."""

import argparse
import asyncio
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import VACATE, Measurement, measure, median, megabytes, print_table, seconds, speedup
from vacate.kube.kinds import PODS
from vacate.sandbox import manifests as m
from vacate.sandbox import stage
from vacate.sandbox.plane import Sandbox

TOOLS = ("vacate", "kubectl")
OLD = {"pool": "old"}


@dataclass(frozen=True)
class Scene:
    title: str
    target: str
    nodes: int  # to drain; as many again take their pods
    pods_per_node: int
    start_after: str = "0s"
    stop_after: str = "0s"
    budget: bool = False


def scenes(quick: bool) -> dict[str, Scene]:
    full, replicas, nodes, each = (20, 2, 2, 3) if quick else (110, 6, 10, 10)
    return {
        "full": Scene(f"{full} pods on a node, stopping at once", "7 times faster, at most 130 requests", 1, full),
        "budget": Scene(
            f"{replicas} replicas, `maxUnavailable: 1`, Ready after 1 s",
            "4 times faster, fewer requests",
            1,
            replicas,
            start_after="1s",
            budget=True,
        ),
        "nodes": Scene(
            f"{nodes} nodes of {each} pods that stop in 2 s, `--parallel {nodes}`",
            "8 times faster",
            nodes,
            each,
            stop_after="2s",
        ),
    }


def program(sandbox: Sandbox, tool: str) -> Sequence[str | Path]:
    return VACATE if tool == "vacate" else [sandbox.program("kubectl")]


async def drain(scene: Scene, tool: str) -> Measurement:
    behaviour = m.behaviour(start_after=scene.start_after, stop_after=scene.stop_after)
    async with Sandbox.temporary() as sandbox, sandbox.client() as client:
        # A Deployment for each node. Its pods can only land there, until the spare nodes come.
        for n in range(scene.nodes):
            await stage.create(client, m.node(f"old-{n}", OLD | {"slot": str(n)}))
            app = m.deployment(f"app-{n}", scene.pods_per_node, annotations=behaviour, nodeSelector={"slot": str(n)})
            budgets = [m.budget(f"app-{n}", maxUnavailable=1)] if scene.budget else []
            await stage.create(client, app, *budgets, namespace="default")
        await stage.until_running(client, scene.nodes * scene.pods_per_node, "default")
        await stage.create(client, *(m.node(f"new-{n}", {"slot": str(n)}) for n in range(scene.nodes)))
        # Fills kubectl's discovery cache, as any earlier command would have.
        await measure(sandbox, *program(sandbox, tool), "uncordon", "new-0")
        await asyncio.sleep(1)  # the controllers are still writing statuses

        targets = ["old-0"] if scene.nodes == 1 else ["-l", "pool=old"]
        parallel = [f"--parallel={scene.nodes}"] if tool == "vacate" else []
        result = await measure(sandbox, *program(sandbox, tool), "drain", *targets, *parallel)
        if left := [pod.name for pod in await client.list(PODS) if pod.spec.node_name.startswith("old-")]:
            raise RuntimeError(f"{tool} left pods behind: {left}")
        return result


async def cordon(runs: int) -> dict[str, Measurement]:
    results: dict[str, list[Measurement]] = {tool: [] for tool in TOOLS}
    async with Sandbox.temporary(workloads=False) as sandbox, sandbox.client() as client:
        await stage.create(client, m.node("a"))
        for tool in TOOLS * runs:
            await measure(sandbox, *program(sandbox, tool), "uncordon", "a")
            results[tool].append(await measure(sandbox, *program(sandbox, tool), "cordon", "a"))
    return {tool: median(results[tool]) for tool in TOOLS}


def row(title: str, target: str, results: dict[str, Measurement]) -> list[str]:
    ours, theirs = results["vacate"], results["kubectl"]
    print(f"{title}: CPU {ours.cpu_seconds:.2f} s, {dict(ours.calls)}", file=sys.stderr)
    return [
        title,
        seconds(ours.seconds),
        seconds(theirs.seconds),
        speedup(ours.seconds, theirs.seconds),
        f"{ours.requests} / {theirs.requests}",
        f"{megabytes(ours.megabytes)} / {megabytes(theirs.megabytes)}",
        target,
    ]


async def main(quick: bool, runs: int, only: Sequence[str]) -> None:
    rows = []
    for name, scene in scenes(quick).items():
        if not only or name in only:
            results = {tool: median([await drain(scene, tool) for _ in range(runs)]) for tool in TOOLS}
            rows.append(row(scene.title, scene.target, results))
    if not only or "cordon" in only:
        rows.append(row("`cordon NODE`", "at most 7 times slower, less memory", await cordon(3 if quick else 11)))
    header = ["Scene", "Vacate", "kubectl", "Vacate is", "Requests (Vacate / kubectl)", "Peak memory", "Target"]
    print_table(header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small scenes, to see that it works")
    parser.add_argument("--runs", type=int, choices=range(1, 10), default=1, help="report the median of this many")
    parser.add_argument("--only", action="append", choices=[*scenes(False), "cordon"], help="just this scene")
    arguments = parser.parse_args()
    asyncio.run(main(arguments.quick, arguments.runs, arguments.only or ()))
