"""The controller's latency, memory, CPU time and idle writes, up to 5,000 nodes, 30,000 pods and 1,000 waiting.

python -m benchmarks.controller [--quick] [--samples N]

One sandbox grows through the sizes, and a new controller is started at each. Memory and CPU time are read from
/proc, so this needs Linux.
"""

import argparse
import asyncio
import itertools
import os
import statistics
import sys
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import VACATE, audited_kubeconfig, calls_since, megabytes, print_table, seconds
from vacate.controller.install import install_resources
from vacate.kube.client import Client
from vacate.kube.kinds import BUDGETS, NODES, PODS
from vacate.kube.mirror import Mirror
from vacate.kube.objects import Node
from vacate.maintenance.resources import API_VERSION, MAINTENANCES
from vacate.maintenance.settings import NAMESPACE
from vacate.sandbox import manifests as m
from vacate.sandbox import stage
from vacate.sandbox.plane import Sandbox, free_ports
from vacate.sandbox.processes import isolated_environment
from vacate.tasks import gather

PODS_PER_APP, NAMESPACES = 30, 20
SPARE = "spare"  # a node in a pool of its own, so that it has a free place while the fleet's queue waits
IDLE_SECONDS = 10
# Measuring ends at the cordon. The delay keeps the pods, and so the cluster's size, as they are.
WORK = {"drain": {"delay": "1h"}}


@dataclass(frozen=True)
class Size:
    nodes: int
    pods: int
    waiting: int


SIZES = (Size(30, 180, 6), Size(500, 3_000, 100), Size(5_000, 30_000, 1_000))
QUICK = (Size(10, 60, 3), Size(50, 300, 10))


@dataclass(frozen=True)
class Result:
    write: float  # these four are medians, in seconds
    create_to_cordon: float
    freed_to_cordon: float
    delete_to_cordon: float
    start_cpu: float
    handover_cpu: float
    idle_cpu: float  # a share of one core
    idle_writes: dict[str, int]
    peak_megabytes: float


class Fleet:
    """Nodes in one pool with one place, their pods and budgets, and the queue for that place."""

    def __init__(self, client: Client) -> None:
        self._client, self._size = client, Size(0, 0, 0)
        self._turns = itertools.count()

    async def found(self) -> None:
        await install_resources(self._client, NAMESPACE)
        for name in ("fleet", SPARE):
            spec = {"nodeSelector": {"matchLabels": {"pool": name}}, "maxUnavailable": 1}
            await stage.create(self._client, m.manifest(API_VERSION, "MaintenancePool", name, spec=spec))
        teams = (m.manifest("v1", "Namespace", f"team-{n}") for n in range(NAMESPACES))
        await stage.create(self._client, m.node(SPARE, {"pool": SPARE}), m.node("scratch"), *teams)

    async def grow(self, size: Size) -> None:
        old, self._size, client = self._size, size, self._client
        nodes = (m.node(f"node-{n}", {"pool": "fleet"}) for n in range(old.nodes, size.nodes))
        await _in_parallel(client.create(NODES, node) for node in nodes)
        await _in_parallel(map(self._add_budget, range(old.pods // PODS_PER_APP, size.pods // PODS_PER_APP)))
        await _in_parallel(map(self._add_pod, range(old.pods, size.pods)))
        missing = size.waiting + 1 - len(await client.list(MAINTENANCES))  # one of them holds the place
        await _in_parallel(self.enqueue() for _ in range(missing))

    async def _add_budget(self, app: int) -> None:
        name, namespace = f"app-{app}", f"team-{app % NAMESPACES}"
        await self._client.create(BUDGETS, m.budget(name, maxUnavailable=1), namespace)
        counts = {"expectedPods": PODS_PER_APP, "currentHealthy": PODS_PER_APP, "desiredHealthy": PODS_PER_APP - 1}
        status = counts | {"observedGeneration": 1, "disruptionsAllowed": 1}
        await self._client.patch(BUDGETS, name, {"status": status}, namespace, subresource="status")

    async def _add_pod(self, number: int) -> None:
        """The simulated kubelet makes it Ready."""
        app = number // PODS_PER_APP
        name = f"app-{app}"
        container = {"name": "main", "image": "registry.example/app:1", "resources": {"requests": {"cpu": "100m"}}}
        labels = {"app": name, "pod-template-hash": "5d8f7c", "tier": "backend"}
        node = f"node-{number * self._size.nodes // self._size.pods}"
        pod = m.pod(f"{name}-5d8f7c-{number}", node, labels=labels, containers=[container])
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-5d8f7c", "controller": True}
        pod["metadata"]["ownerReferences"] = [owner | {"uid": str(uuid.UUID(int=app))}]
        await self._client.create(PODS, pod, f"team-{app % NAMESPACES}")

    async def until_running(self) -> None:
        async def running() -> bool:
            return b'"items":[]' in await self._client.request(
                "GET", PODS.path(), query={"fieldSelector": "status.phase=Pending", "resourceVersion": "0"}
            )

        await stage.until(running, "every pod to run", 600)

    async def enqueue(self) -> None:
        """Each is for a node that has no request yet, or it would share that one's place."""
        turn = next(self._turns)
        await self.request(f"queued-{turn}", f"node-{turn % self._size.nodes}")

    async def request(self, name: str, node: str) -> None:
        await self._client.create(
            MAINTENANCES, m.manifest(API_VERSION, "Maintenance", name, spec={"nodeName": node} | WORK)
        )


async def _in_parallel(work: Iterable[Awaitable[object]]) -> None:
    async def worker(queue: Iterator[Awaitable[object]]) -> None:
        for item in queue:
            await item

    queue = iter(work)
    await gather(worker(queue) for _ in range(16))


class Process:
    """The controller, as the kernel and the audit log see it."""

    def __init__(self, sandbox: Sandbox, pid: int) -> None:
        self._sandbox, self._proc = sandbox, Path("/proc", str(pid))

    def cpu_seconds(self) -> float:
        user, system = (self._proc / "stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> float:
        return int((self._proc / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    async def writes_within(self, duration: float) -> dict[str, int]:
        offset = self._sandbox.audit_log.stat().st_size
        await asyncio.sleep(duration)
        calls = calls_since(self._sandbox.audit_log, offset)
        return {call: count for call, count in calls.items() if call.split()[0] not in ("get", "list", "watch")}

    async def until_quiet(self) -> None:
        async def quiet() -> bool:
            return all(call.endswith(" leases") for call in await self.writes_within(2))

        await stage.until(quiet, "the controller to stop writing", 300)


@asynccontextmanager
async def running_controller(sandbox: Sandbox) -> AsyncIterator[Process]:
    flags = (f"--kubeconfig={audited_kubeconfig(sandbox)}", f"--listen=127.0.0.1:{free_ports(1)[0]}")
    log = sandbox.folder / "controller.log"
    with log.open("wb") as stderr:
        process = await asyncio.create_subprocess_exec(
            *VACATE, "controller", *flags, stdin=asyncio.subprocess.DEVNULL, stderr=stderr, env=isolated_environment()
        )
    try:
        yield Process(sandbox, process.pid)
    except BaseException:
        print(*log.read_text().splitlines()[-10:], sep="\n", file=sys.stderr)
        raise
    finally:
        if process.returncode is None:
            process.terminate()  # so that it hands the Lease over
        await process.wait()


class Stopwatch:
    """Notes when a watch on the nodes reports each cordon and uncordon."""

    def __init__(self) -> None:
        self._seen: asyncio.Queue[tuple[bool, float]] = asyncio.Queue()

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and new and old.cordoned != new.cordoned:
            self._seen.put_nowait((new.cordoned, time.perf_counter()))

    async def next(self, *, cordoned: bool) -> float:
        seen, moment = await asyncio.wait_for(self._seen.get(), 60)
        if seen != cordoned:
            raise RuntimeError("cordons and uncordons did not alternate, though each pool has one place")
        return moment


async def _sample(count: int, once: Callable[[int], Awaitable[tuple[float, ...]]]) -> list[float]:
    runs = []
    for number in range(count):
        runs.append(await once(number))
        await asyncio.sleep(0.1)
    return [statistics.median(column) for column in zip(*runs, strict=True)]


async def measure_size(sandbox: Sandbox, client: Client, fleet: Fleet, size: Size, samples: int) -> Result:
    watch = Stopwatch()

    async def one_write(number: int) -> tuple[float]:
        start = time.perf_counter()
        await client.patch(NODES, "scratch", {"metadata": {"annotations": {"turn": f"{size.nodes}/{number}"}}})
        return (time.perf_counter() - start,)

    async def one_request(number: int) -> tuple[float]:
        start = time.perf_counter()
        await fleet.request(name := f"spare-{size.nodes}-{number}", SPARE)
        cordoned = await watch.next(cordoned=True)
        await client.delete(MAINTENANCES, name)
        await watch.next(cordoned=False)
        return (cordoned - start,)

    async def holder() -> str | None:
        """Once the controller has settled on it: a user gives back a node that they have had for a while."""
        held = (item for item in requests.values() if item.status.phase == "Draining" and not item.terminating)
        return next((item.name for item in held if item.name not in given_back), None)

    async def one_handover(_: int) -> tuple[float, float]:
        given_back.add(name := await stage.until(holder, "a Maintenance to hold the place"))
        start = time.perf_counter()
        await client.delete(MAINTENANCES, name)
        freed, cordoned = await watch.next(cordoned=False), await watch.next(cordoned=True)
        await fleet.enqueue()
        return cordoned - freed, cordoned - start

    async def all_answered() -> bool:
        return len(requests) == size.waiting + 1 and all(item.status.phase for item in requests.values())

    given_back: set[str] = set()
    async with (
        Mirror(client, NODES) as nodes,
        Mirror(client, MAINTENANCES) as requests,
        running_controller(sandbox) as controller,
    ):
        await stage.until(all_answered, "every Maintenance to have a status", 300)
        await controller.until_quiet()
        start_cpu = controller.cpu_seconds()
        idle_writes = await controller.writes_within(IDLE_SECONDS)
        idle_cpu = (controller.cpu_seconds() - start_cpu) / IDLE_SECONDS
        with nodes.listen(watch.node_changed):
            (write,) = await _sample(samples, one_write)
            (created,) = await _sample(samples, one_request)
            before = controller.cpu_seconds()
            freed, deleted = await _sample(samples, one_handover)
            handover_cpu = (controller.cpu_seconds() - before) / samples
        peak = controller.peak_megabytes()
    return Result(write, created, freed, deleted, start_cpu, handover_cpu, idle_cpu, idle_writes, peak)


def _milliseconds(value: float) -> str:
    return f"{value * 1000:.1f} ms" if value < 0.01 else f"{value * 1000:.0f} ms"


def _latency(value: float, result: Result) -> str:
    return f"{_milliseconds(value)} ({value / result.write:.1f} writes)"


ROWS: dict[str, Callable[[Result], object]] = {
    "One API write": lambda r: _milliseconds(r.write),
    "From creating a Maintenance to its cordon": lambda r: _latency(r.create_to_cordon, r),
    "From a node's uncordon to the next cordon": lambda r: _latency(r.freed_to_cordon, r),
    "From deleting a Maintenance to the next cordon": lambda r: _latency(r.delete_to_cordon, r),
    "Peak memory": lambda r: megabytes(r.peak_megabytes),
    "CPU time to start and answer the whole queue": lambda r: seconds(r.start_cpu),
    "CPU time for one node's turn": lambda r: _milliseconds(r.handover_cpu),
    "CPU use while idle": lambda r: f"{r.idle_cpu:.1%}",
    f"Writes in {IDLE_SECONDS} idle seconds": lambda r: (
        ", ".join(f"{n} {call}" for call, n in r.idle_writes.items()) or 0
    ),
}


async def run(sizes: tuple[Size, ...], samples: int) -> None:
    results = []
    async with Sandbox.temporary(workloads=False) as sandbox, sandbox.client() as client:
        fleet = Fleet(client)
        await fleet.found()
        for size in sizes:
            print(f"Growing to {size.nodes:,} nodes", file=sys.stderr)
            await fleet.grow(size)
            await fleet.until_running()
            results.append(await measure_size(sandbox, client, fleet, size, samples))
    titles = [f"{size.nodes:,} nodes, {size.pods:,} pods, {size.waiting:,} waiting" for size in sizes]
    print_table([f"Medians of {samples}", *titles], [[title, *map(show, results)] for title, show in ROWS.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="10 and 50 nodes, and 3 samples")
    parser.add_argument("--samples", type=int, default=21, help="report the median of this many")
    args = parser.parse_args()
    asyncio.run(run(QUICK, 3) if args.quick else run(SIZES, max(1, args.samples)))


if __name__ == "__main__":
    main()
