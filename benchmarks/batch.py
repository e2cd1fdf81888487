"""What a roll costs a batch cluster: `vacate roll` beside a `kubectl drain` loop, on the same arrivals of jobs.

A second stands for about three minutes. `--python` measures another Vacate. Each of `--runs` is four further seeds.
"""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from benchmarks.harness import Options, measure, note, parse_options, print_table, seconds
from benchmarks.roll import LOOP
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import JOBS, NODES, PODS
from vacate.kube.objects import Node, Pod
from vacate.sandbox import manifests as m
from vacate.sandbox.plane import Sandbox
from vacate.sandbox.stage import create
from vacate.tasks import gather, task_group

NAMESPACE, GPU = "default", "nvidia.com/gpu"
NODE_COUNT, PODS_A_NODE, GPUS_A_POD, FULL = 20, 4, 2, 0.7
COMMAND_SECONDS, WARM_UP_SECONDS = 4, 60
LENGTHS = {(3, 10): 60, (10, 40): 32, (40, 120): 8}  # seconds, with each range's share of the jobs
KINDS = {"plain": 67, "marked": 15, "no retries": 10, "gang": 8}
GANG = 4
SEEDS_A_RUN = 4  # one seed's loss varies by half from run to run, and its sandbox is mostly idle


@dataclass(frozen=True)
class Job:
    name: str
    kind: str
    seconds: float

    @property
    def pods(self) -> int:
        return GANG if self.kind == "gang" else 1

    def manifest(self, restarts: int = 0) -> m.Manifest:
        annotations = m.behaviour(run_for=f"{self.seconds:.1f}s", stop_after="0.3s")
        annotations |= {"karpenter.sh/do-not-disrupt": "true"} if self.kind == "marked" else {}
        labels = {"jobset.sigs.k8s.io/jobset-name": self.name} if self.kind == "gang" else {}
        container = {"name": "main", "image": "registry.example/train:1", "resources": {"limits": {GPU: GPUS_A_POD}}}
        job = m.job(self.name, labels=labels, annotations=annotations, containers=[container])
        job["metadata"]["name"] = f"{self.name}-{restarts}"
        job["spec"] |= {"parallelism": self.pods, "completions": self.pods}
        job["spec"] |= {"backoffLimit": 0} if self.kind == "no retries" else {}
        return job


def arrivals(seed: int) -> Iterator[tuple[float, Job]]:
    """Each with its time. The first fill the cluster, and the rest keep it so on average."""
    draw, slots = random.Random(seed), NODE_COUNT * PODS_A_NODE * FULL
    mean_seconds = sum(sum(span) / 2 * share for span, share in LENGTHS.items()) / 100
    mean_pods = 1 + (GANG - 1) * KINDS["gang"] / 100
    at, filled = 0.0, 0
    for number in count():
        (kind,) = draw.choices(list(KINDS), list(KINDS.values()))
        is_first = filled < slots
        # Those that run at any moment are the longer ones, and are part of the way through.
        weights = [share * (sum(span) if is_first else 1) for span, share in LENGTHS.items()]
        length = draw.uniform(*draw.choices(list(LENGTHS), weights)[0]) * (draw.random() if is_first else 1)
        job = Job(f"job-{number}", kind, length)
        filled += job.pods
        at += 0 if is_first else draw.expovariate(slots / mean_seconds / mean_pods)
        yield at, job


@dataclass
class Tenants:
    """Submits the jobs, restarts a gang that loses a pod as JobSet does, and counts the losses. It shares no code."""

    client: Client
    tasks: asyncio.TaskGroup
    jobs: dict[str, Job] = field(default_factory=dict)
    running: dict[str, tuple[Pod, float]] = field(default_factory=dict)  # by UID, with its start
    lost: Counter[str] = field(default_factory=Counter)  # pod-seconds, by kind
    failed: set[str] = field(default_factory=set)
    restarts: Counter[str] = field(default_factory=Counter)

    async def submit(self, seed: int) -> None:
        start = time.monotonic()
        for at, job in arrivals(seed):
            await asyncio.sleep(start + at - time.monotonic())
            self.jobs[job.name] = job
            await self.client.create(JOBS, job.manifest(), NAMESPACE)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod and pod.controller
        job = self.jobs[pod.labels["app"]]
        is_current = pod.controller.name == f"{job.name}-{self.restarts[job.name]}"
        if pod.status.phase == "Succeeded" and not (old and old.terminating):
            self.running.pop(pod.uid, None)
        elif new and not pod.terminating:
            if pod.status.phase == "Running" and is_current:
                self.running.setdefault(pod.uid, (pod, time.monotonic()))
        elif pod.uid in self.running:
            self._lose(job, pod)

    def _lose(self, job: Job, pod: Pod) -> None:
        for uid in [uid for uid, (other, _) in self.running.items() if other.controller == pod.controller]:
            self.lost[job.kind] += time.monotonic() - self.running.pop(uid)[1]
        if job.kind == "no retries":
            self.failed.add(job.name)
        elif job.kind == "gang":
            self.restarts[job.name] += 1
            self.tasks.create_task(self._restart(job, self.restarts[job.name]))

    async def _restart(self, job: Job, restarts: int) -> None:
        await self.client.delete(JOBS, f"{job.name}-{restarts - 1}", NAMESPACE, propagationPolicy="Background")
        await self.client.create(JOBS, job.manifest(restarts), NAMESPACE)


@dataclass(frozen=True)
class Run:
    seconds: float
    lost: Counter[str]
    failed: int
    restarts: list[int]  # of each gang that had any
    fullness: float


async def roll_once(options: Options, tool: str, seed: int) -> Run:
    rolled, fullness = set[str](), list[float]()

    async with Sandbox.temporary() as sandbox, sandbox.client() as client, task_group() as group:
        gpus = {GPU: str(PODS_A_NODE * GPUS_A_POD)}
        await create(client, *(m.node(f"node-{n:02}", {"pool": "old"}, gpus) for n in range(NODE_COUNT)))
        tenants, pause = Tenants(client, group), "0.1" if options.quick else str(COMMAND_SECONDS)
        command: tuple[str | Path, ...] = (*options.vacate, "roll", "-l", "pool=old", "--", "sleep", pause)
        if tool == "loop":
            command = ("sh", "-c", LOOP, sandbox.program("kubectl"), "1", pause)

        def node_changed(old: Node | None, new: Node | None) -> None:
            if old and new and old.cordoned and not new.cordoned:
                rolled.add(new.name)
                fullness.append(len(tenants.running) / NODE_COUNT / PODS_A_NODE)

        async with Informer(client, PODS, NAMESPACE) as pods, Informer(client, NODES) as nodes:
            with pods.listen(tenants.pod_changed), nodes.listen(node_changed):
                submitting = group.create_task(tenants.submit(seed))
                await asyncio.sleep(5 if options.quick else WARM_UP_SECONDS)
                run = await measure(sandbox, *command)
                submitting.cancel()
    if len(rolled) != NODE_COUNT:
        raise RuntimeError(f"{tool} rolled only {len(rolled)} nodes")
    restarts = [number for number in tenants.restarts.values() if number]
    result = Run(run.seconds, tenants.lost, len(tenants.failed), restarts, sum(fullness) / len(fullness))
    note(f"seed {seed}, {tool}: {result}")
    return result


def row(tool: str, runs: list[Run]) -> list[object]:
    lost, restarts = sum((run.lost for run in runs), Counter[str]()), [n for run in runs for n in run.restarts]
    return [
        *(tool, f"{lost.total():,.0f}", f"{lost['marked'] + lost['no retries']:,.0f}"),
        *(sum(run.failed for run in runs), sum(restarts), max(restarts, default=0)),
        *(
            seconds(sum(run.seconds for run in runs) / len(runs)),
            f"{sum(run.fullness for run in runs) / len(runs):.0%}",
        ),
    ]


async def main(options: Options) -> None:
    rows, width = [], 1 if options.quick else SEEDS_A_RUN
    seeds = range(1, options.runs * width + 1)
    for tool in options.scenes:
        runs = list[Run]()
        for first in seeds[::width]:
            runs += await gather(roll_once(options, tool, seed) for seed in range(first, first + width))
        rows.append(row("`vacate roll`" if tool == "vacate" else "the `kubectl drain` loop", runs))
    print_table(
        f"A batch cluster of {NODE_COUNT} nodes, one at a time. The sums of {len(seeds)} seeds, and the mean time.",
        [
            *("Rolled by", "Lost pod-seconds", "Of marked jobs and those without retries", "Failed Jobs"),
            *("Gang restarts", "Most of one gang", "Time", "Full"),
        ],
        rows,
    )


if __name__ == "__main__":
    asyncio.run(main(parse_options(__doc__, ["vacate", "loop"])))
