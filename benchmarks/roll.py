"""`vacate roll` beside its lower bounds and a `kubectl drain; command; kubectl uncordon` loop.

The scenes `budget`, `dense` and `serial` take minutes each, and run only when named.
"""

import asyncio
import statistics
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.bounds import Timing, least_moves, least_seconds
from benchmarks.harness import Options, excess, measure, note, parse_options, print_table, seconds
from benchmarks.probes import until_calm
from vacate.kube.informer import Informer
from vacate.kube.kinds import LEASES, NODE_LEASE_NAMESPACE, NODES, PODS
from vacate.kube.objects import Lease, Node
from vacate.sandbox import manifests as m
from vacate.sandbox.plane import Sandbox
from vacate.sandbox.stage import create, until_running
from vacate.tasks import gather

NAMESPACE = "default"
# $0 is kubectl, $1 how many at a time, $2 the command's seconds.
LOOP = """
"$0" get nodes -l pool=old -o name | xargs -P "$1" -n 1 sh -ec '
  "$0" drain "$2" --ignore-daemonsets; sleep "$1"; "$0" uncordon "$2"' "$0" "$2"
"""
TIMING = Timing(start=1, stop=0.5, command=2, allowed=2)


@dataclass(frozen=True)
class Scene:
    title: str
    timing: Timing = TIMING
    nodes: int = 20
    deployments: int = 8
    replicas: int = 10
    at_a_time: int = 4
    loops: tuple[int, ...] = (4,)  # kubectl's runs, by nodes at a time

    def shrunk(self) -> "Scene":
        timing = replace(self.timing, command=0.1, heartbeat=self.timing.heartbeat / 10)
        return Scene(self.title, timing, 4, 1, 5, min(self.at_a_time, 2), tuple(min(n, 2) for n in self.loops[:1]))


SCENES = {
    "plain": Scene("4 pods on a node, PDBs of 20%", loops=(4, 1)),
    "budget": Scene("PDBs of 1", replace(TIMING, allowed=1)),
    "heartbeats": Scene("Heartbeats every 10 s", replace(TIMING, heartbeat=10), loops=()),  # a real kubelet's
    "dense": Scene("20 pods on a node", deployments=40),
    "serial": Scene("One node at a time", at_a_time=1, loops=(1,)),
}


@dataclass(frozen=True)
class Run:
    seconds: float
    least_seconds: float
    moves: int
    least_moves: int
    requests: int


async def build(sandbox: Sandbox, scene: Scene, options: Options) -> None:
    timing, objects = scene.timing, options.objects
    lease = m.behaviour(heartbeat=f"{timing.heartbeat:g}s" if timing.heartbeat else "none")
    behaviour = m.behaviour(start_after=f"{timing.start:g}s", stop_after=f"{timing.stop:g}s")
    async with sandbox.client() as client:

        async def join(n: int) -> None:
            await asyncio.sleep(n * 0.618 % 1 * timing.heartbeat)  # real kubelets do not beat in step
            await create(client, objects.node(f"node-{n:02}", {"pool": "old"}, annotations=lease))

        await gather(map(join, range(scene.nodes)))
        for app in (f"app-{n}" for n in range(scene.deployments)):
            deployment = objects.deployment(app, scene.replicas, annotations=behaviour)
            await create(client, deployment, m.budget(app, maxUnavailable=timing.allowed), namespace=NAMESPACE)
        await until_running(client, scene.deployments * scene.replicas, NAMESPACE)
    await measure(sandbox, sandbox.program("kubectl"), "get", "nodes")  # fills its discovery cache
    await until_calm(sandbox)


async def roll_once(scene: Scene, options: Options, tool: str, at_a_time: int) -> Run:
    """Each run gets a cluster of its own, as a roll leaves the pods placed unevenly."""
    order: list[str] = []
    beats: dict[str, float] = {}

    def node_changed(_: Node | None, node: Node | None) -> None:
        if node and node.cordoned and node.name not in order:
            order.append(node.name)

    def lease_changed(_: Lease | None, lease: Lease | None) -> None:
        if lease:
            beats.setdefault(lease.name, time.monotonic() - start)

    async with Sandbox.temporary() as sandbox, sandbox.client() as client:
        await build(sandbox, scene, options)
        flags, pause = ("-l", "pool=old", "--ignore-daemonsets", f"--max-unavailable={at_a_time}"), scene.timing.command
        command: tuple[str | Path, ...] = (*options.vacate, "roll", *flags, "--", "sleep", str(pause))
        if tool == "kubectl":
            command = ("sh", "-c", LOOP, sandbox.program("kubectl"), str(at_a_time), str(pause))
        async with (
            Informer(client, PODS, NAMESPACE) as pods,
            Informer(client, NODES) as nodes,
            Informer(client, LEASES, NODE_LEASE_NAMESPACE) as leases,
        ):
            placement = {node.name: Counter[str]() for node in nodes.values()}
            for pod in pods.values():
                placement[pod.spec.node_name][pod.labels["app"]] += 1
            originals = {pod.uid for pod in pods.values()}
            seen, start = set(originals), time.monotonic()
            with (
                pods.listen(lambda _, pod: seen.add(pod.uid) if pod else None),
                nodes.listen(node_changed),
                leases.listen(lease_changed),
            ):
                run = await measure(sandbox, *command)
                await until_running(client, len(originals), NAMESPACE)
        if any(node.cordoned for node in await client.list(NODES)) or originals & {pod.uid for pod in pods.values()}:
            raise RuntimeError(f"{tool} left a node cordoned, or a pod where it was")
    canary = tool == "vacate"
    least = least_seconds(scene.timing, placement, order, at_a_time, beats, canary=canary)
    fewest = least_moves(placement, 1 if canary else at_a_time)
    result = Run(run.seconds, least, len(seen - originals), fewest, run.requests)
    note(f"{scene.title}, {tool}: {result}")
    return result


def row(title: str, tool: str, at_a_time: int, runs: list[Run]) -> list[object]:
    timed = sorted(runs, key=lambda run: run.seconds)[(len(runs) - 1) // 2]
    moved = sorted(runs, key=lambda run: run.moves)[(len(runs) - 1) // 2]
    return [
        *(title, tool, at_a_time, seconds(timed.seconds)),
        f"{seconds(timed.least_seconds)} ({excess(timed.seconds, timed.least_seconds)})",
        moved.moves,
        f"{moved.least_moves} ({excess(moved.moves, moved.least_moves)})",
        timed.requests,
    ]


async def main(options: Options) -> None:
    rows, turns = [], {}
    for name in options.scenes:
        scene = SCENES[name].shrunk() if options.quick else SCENES[name]
        runs = [await roll_once(scene, options, "vacate", scene.at_a_time) for _ in range(options.runs)]
        turns[name] = statistics.median_low(run.seconds for run in runs) * scene.at_a_time / scene.nodes
        rows.append(row(scene.title, "`vacate roll`", scene.at_a_time, runs))
        for count in scene.loops:
            tool = "the loop" if count == 1 else f"the loop under `xargs -P {count}`"
            rows.append(row("", tool, count, [await roll_once(scene, options, "kubectl", count)]))
    print_table(
        f"roll, with {options.objects}: {scene.nodes} nodes, and Deployments of {scene.replicas} replicas. Pods start "
        f"in {TIMING.start:g} s and stop in {TIMING.stop:g} s; the command takes {scene.timing.command:g} s. "
        f"The median of {options.runs} runs; a loop runs once.",
        ["Scene", "Tool", "Nodes at a time", "Time", "Lower bound", "Pod moves", "Lower bound", "Requests"],
        rows,
    )
    if {"plain", "heartbeats"} <= turns.keys():
        print(f"Waiting for a heartbeat adds {seconds(turns['heartbeats'] - turns['plain'])} to each node's turn.\n")


if __name__ == "__main__":
    asyncio.run(main(parse_options(__doc__, list(SCENES), default=["plain", "heartbeats"])))
