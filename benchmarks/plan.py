"""Planning a large cluster.

all    `vacate plan --all` on 1,000 nodes and 30,000 pods, beside `kubectl get pods -A -o json`, which needs 12 GB
why    `vacate why` for one stuck node of that cluster, beside `vacate plan --all`
order  the CPU time of ordering a roll of 5,000 nodes with 30,000 pods
"""

import asyncio
import json

from benchmarks.fleet import APP, Cluster, Size, in_parallel, node_name
from benchmarks.harness import (
    Measurement,
    Options,
    measure,
    median,
    megabytes,
    note,
    parse_options,
    print_table,
    seconds,
)
from benchmarks.objects import ZONE
from benchmarks.probes import until_calm
from vacate.kube.kinds import NODES
from vacate.sandbox.manifests import Manifest
from vacate.sandbox.plane import Sandbox

REPLICAS = (1, 2, 3, 3, 5, 10, 20, 50)  # the sizes of the Deployments, in rotation
_OWN = {"labelSelector": {"matchLabels": {"app": APP}}}
_APART = {"requiredDuringSchedulingIgnoredDuringExecution": [_OWN | {"topologyKey": "kubernetes.io/hostname"}]}
_SPREAD = _OWN | {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
RULES: list[Manifest] = [{}, {"affinity": {"podAntiAffinity": _APART}}, {"topologySpreadConstraints": [_SPREAD]}]
ORDERS = (("--max-unavailable=1",), ("--max-unavailable=20%",), ("--max-unavailable=50", f"--topology-key={ZONE}"))


async def fill(cluster: Cluster, size: Size) -> None:
    """Nearly full. Of the Deployments, half have a PDB, a third have anti-affinity, and a third spread over zones."""
    apps: list[tuple[int, range]] = []  # the number of each Deployment, and those of its pods
    start = 0
    while start < size.pods:
        replicas = min(REPLICAS[len(apps) % len(REPLICAS)], size.nodes, size.pods - start)
        apps.append((len(apps), range(start, start := start + replicas)))
    await cluster.add_namespaces()
    await cluster.add_nodes(range(size.nodes), {"cpu": "16", "memory": "64Gi", "pods": "110"})
    # One PDB in a hundred allows nothing.
    await in_parallel(cluster.add_pdb(app, len(pods), allowed=int(app % 200 != 0)) for app, pods in apps[::2])
    for first, rule in enumerate(RULES):
        places = ((pod, app, pod % size.nodes) for app, pods in apps[first :: len(RULES)] for pod in pods)
        await cluster.add_pods(places, **rule)
    await until_calm(cluster.sandbox)


async def order(options: Options) -> None:
    size = Size(50, 300) if options.quick else Size(5000, 30_000)
    async with Sandbox.temporary(workloads=False) as sandbox, sandbox.client() as client:
        note(f"Building {size}")
        await fill(Cluster(sandbox, client, options.objects), size)

        async def cpu_seconds(*flags: str) -> float:
            command = (*options.vacate, "roll", "--dry-run", "--no-plan", *flags, "--", "true")
            return median([await measure(sandbox, *command) for _ in range(options.runs)]).cpu_seconds

        reading = await cpu_seconds(node_name(0))
        rows: list[list[object]] = [["one node, which only reads the cluster", seconds(reading), ""]]
        for flags in ORDERS:
            spent = await cpu_seconds("-l", "pool=fleet", *flags)
            rows.append([f"all, with `{' '.join(flags)}`", seconds(spent), seconds(spent - reading)])
    caption = f"`roll --dry-run --no-plan`, with {size}. The median of {options.runs} runs."
    print_table(caption, ["Nodes", "CPU time", "More than for one node"], rows)


async def plan_all(options: Options) -> None:
    size, command = Size(30, 900) if options.quick else Size(1000, 30_000), ("plan", "--all", "-o", "json")
    async with Sandbox.temporary(workloads=False) as sandbox, sandbox.client() as client:
        note(f"Building {size}")
        await fill(cluster := Cluster(sandbox, client, options.objects), size)
        note("Planning")
        ours = median([await measure(sandbox, *options.vacate, *command, statuses=(3,)) for _ in range(options.runs)])
        if sum(len(node["pods"]) for node in json.loads(ours.out)["nodes"]) != size.pods:
            raise RuntimeError("the plan does not cover every pod")
        note(f"vacate: {seconds(ours.seconds)}, CPU {seconds(ours.cpu_seconds)}, {megabytes(ours.megabytes)}")
        kubectl = sandbox.program("kubectl")
        await measure(sandbox, kubectl, "get", "namespaces")  # fills its discovery cache
        theirs = await measure(sandbox, kubectl, "get", "pods", "-A", "-o", "json", keep_output=False)
        sizes = await cluster.describe()
    caption = f"plan, with {size}. {sizes} The median of {options.runs} runs; kubectl runs once."
    _compare(caption, "Vacate's share", {"vacate plan --all -o json": ours, "kubectl get pods -A -o json": theirs})


async def why(options: Options) -> None:
    size, node = Size(30, 900) if options.quick else Size(1000, 30_000), node_name(0)
    commands = (("why", node, "-o", "json"), ("plan", "--all", "-o", "json"))
    async with Sandbox.temporary(workloads=False) as sandbox, sandbox.client() as client:
        note(f"Building {size}")
        await fill(Cluster(sandbox, client, options.objects), size)
        await client.patch(NODES, node, {"spec": {"unschedulable": True}})
        ours, whole = [
            median([await measure(sandbox, *options.vacate, *command, statuses=(3,)) for _ in range(options.runs)])
            for command in commands
        ]
    if json.loads(ours.out)["nodes"][0]["causes"][0]["code"] != "BudgetNeverAllows":
        raise RuntimeError("why does not name the PDB")
    caption = f"why, with {size}. The median of {options.runs} runs."
    _compare(caption, "Its share", {f"vacate {' '.join(commands[0])}": ours, f"vacate {' '.join(commands[1])}": whole})


def _compare(caption: str, share: str, runs: dict[str, Measurement]) -> None:
    """Two commands, and the first's share of what the second takes."""
    rows: list[list[object]] = [
        [f"`{command}`", seconds(run.seconds), seconds(run.cpu_seconds), megabytes(run.megabytes), run.requests]
        for command, run in runs.items()
    ]
    first, second = runs.values()
    shares = (getattr(first, name) / getattr(second, name) for name in ("seconds", "cpu_seconds", "megabytes"))
    rows.append([share, *(f"{part:.0%}" for part in shares), ""])
    print_table(caption, ["Command", "Time", "CPU time", "Memory", "Requests"], rows)


async def main(options: Options) -> None:
    for name in options.scenes:
        await SCENES[name](options)


SCENES = {"all": plan_all, "why": why, "order": order}

if __name__ == "__main__":
    asyncio.run(main(parse_options(__doc__, list(SCENES))))
