"""The controller's memory up to Kubernetes' limit of 5,000 nodes and 150,000 pods, from replayed lists.

The sandbox's API server cannot hold a cluster of that size. So, in this benchmark only, a proxy adds pages to its lists
of nodes, pods and PDBs. They repeat objects that were recorded from that server, each time with other names, UIDs and
addresses. All else is real, including the drain of one node, which makes the controller index the pods.
"""

import asyncio
import hashlib
import json
import random
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from aiohttp import web

from benchmarks.fleet import PODS_PER_APP, Size
from benchmarks.harness import Options, compile_vacate, measure, megabytes, note, parse_options, print_table, seconds
from benchmarks.objects import ZONE, Objects, attach_network, running
from benchmarks.probes import Process
from tests.support.proxy import Call, FaultProxy
from vacate.api.common import API_VERSION
from vacate.api.maintenance import MAINTENANCES
from vacate.durations import timestamp
from vacate.kube.client import Client
from vacate.kube.kinds import NODES, PDBS, PODS
from vacate.sandbox import manifests as m
from vacate.sandbox import stage
from vacate.sandbox.manifests import Manifest
from vacate.sandbox.plane import Sandbox, free_ports
from vacate.sandbox.processes import isolated_environment

SIZES = {"replay-3000": Size(3_000, 30_000), "replay-5000": Size(5_000, 30_000), "replay-limit": Size(5_000, 150_000)}
# The owners of twenty apps. A "spread" one is a Deployment with a topology spread constraint.
OWNERS = ("plain",) * 10 + ("spread",) * 4 + ("StatefulSet",) * 3 + ("Job",) * 3
# What stands in the recorded objects for each thing that differs between their copies.
MARKS = {name: f"zz{name}zz" for name in ("app", "pod", "index", "node", "zone", "owner", "address", "id")}
MARKS |= {"cpu": "987m", "memory": "9871Mi", "team": "recorded"}
APP, POD, INDEX, NODE = (MARKS[name] for name in ("app", "pod", "index", "node"))
_FIRST_CREATED = datetime(2025, 1, 1, tzinfo=UTC)


def pod_model(objects: Objects, owner: str) -> Manifest:
    """Three containers, ten labels or more, and a kilobyte of annotations."""
    labels = {"app": APP, "tier": "backend", "team": MARKS["team"], "environment": "production", "mesh": "enabled"}
    requests = {"cpu": MARKS["cpu"], "memory": MARKS["memory"]}
    containers = [{"name": "main", "image": f"registry.example/{APP}:1", "resources": {"requests": requests}}]
    name = {"StatefulSet": f"{APP}-{INDEX}", "Job": f"{APP}-{INDEX}-{POD}"}.get(owner, f"{APP}-5d8f7c9b64-{POD}")
    pod = objects.pod(name, labels=labels, containers=containers, node_name=NODE)
    meta, spec = pod["metadata"], pod["spec"]
    token = {"sources": [{"configMap": {"name": "kube-root-ca.crt"}}]}
    spec["volumes"] = [*spec.get("volumes", ()), {"name": f"kube-api-access-{POD}", "projected": token}]
    reference = {"apiVersion": "apps/v1", "kind": owner, "name": APP, "uid": MARKS["owner"], "controller": True}
    if owner == "StatefulSet":
        meta["labels"] |= {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": INDEX}
        meta["labels"] |= {"controller-revision-hash": f"{APP}-5d8f7c9b64"}
        spec["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}})
    elif owner == "Job":
        reference["apiVersion"] = "batch/v1"
        for prefix in ("", "batch.kubernetes.io/"):
            meta["labels"] |= {f"{prefix}controller-uid": MARKS["owner"], f"{prefix}job-name": APP}
        for part in ("labels", "annotations"):
            meta[part]["batch.kubernetes.io/job-completion-index"] = INDEX
        meta["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "false"
        meta["finalizers"], spec["restartPolicy"] = ["batch.kubernetes.io/job-tracking"], "Never"
    else:
        reference |= {"kind": "ReplicaSet", "name": f"{APP}-5d8f7c9b64"}
        meta["labels"]["pod-template-hash"] = "5d8f7c9b64"
    if owner == "spread":
        rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [rule | {"labelSelector": {"matchLabels": {"app": APP}}}]
    meta["ownerReferences"] = [reference]
    return attach_network(pod, MARKS["address"], MARKS["id"])


def node_model(objects: Objects) -> Manifest:
    node = objects.node(NODE, {ZONE: MARKS["zone"]})
    labels = node["metadata"]["labels"]
    labels |= {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{n}": "true" for n in range(50 - len(labels))}
    return node


async def record(client: Client, manifest: Manifest, status: Manifest | None = None) -> bytes:
    """The object as the server lists it, with a %-format in the place of each mark."""
    kind, name = stage.kind_of(manifest), manifest["metadata"]["name"]
    namespace = "" if manifest["kind"] == "Node" else MARKS["team"]
    await client.create(kind, manifest, namespace)
    if status:
        await client.patch(kind, name, {"status": status}, namespace, subresource="status")
    (item,) = json.loads(await client.request("GET", kind.path(namespace)))["items"]
    await client.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
    await client.delete(kind, name, namespace, gracePeriodSeconds=0)
    marks = MARKS | {"uid": item["metadata"]["uid"]}
    item["metadata"]["resourceVersion"] = marks["version"] = "zzversionzz"
    item["metadata"]["creationTimestamp"] = marks["created"] = "zzcreatedzz"
    if "startTime" in item["status"]:
        item["status"]["startTime"] = marks["started"] = "zzstartedzz"
    text = json.dumps(item, separators=(",", ":")).replace("%", "%%")
    for key, mark in marks.items():
        text = text.replace(mark, f"%({key})s")
    return text.encode()


async def record_all(client: Client, objects: Objects) -> dict[str, bytes]:
    await stage.create(client, m.manifest("v1", "Namespace", MARKS["team"]))
    recorded = {"node": await record(client, node_model(objects))}
    counts = {"expectedPods": PODS_PER_APP, "currentHealthy": PODS_PER_APP, "desiredHealthy": PODS_PER_APP - 1}
    allowed = {"disruptionsAllowed": 1, "conditions": [m.condition("DisruptionAllowed", "True", "SufficientPods")]}
    recorded["pdb"] = await record(client, m.budget(APP, maxUnavailable=1), counts | allowed)
    for owner in dict.fromkeys(OWNERS):
        recorded[owner] = await record(client, pod := pod_model(objects, owner), running(pod))
    return recorded


def fill(recorded: bytes, number: int, app: int = 0, node: int = 0) -> bytes:
    digest = hashlib.sha256(b"%d" % number).hexdigest()
    words = {
        "uid": uuid.UUID(digest[:32]),
        "version": 1_000_000_000 + number,
        "created": timestamp(created := _FIRST_CREATED + timedelta(seconds=number)),
        "started": timestamp(created + timedelta(seconds=number % 3 == 0)),  # mostly in the same second
        "app": f"service-{app:05}",
        "team": f"team-{app % 199}",
        "owner": uuid.UUID(int=app),
        "cpu": f"{100 + app % 7 * 100}m",
        "memory": f"{256 + app % 11 * 256}Mi",
        "pod": f"{number:05x}",
        "index": number % PODS_PER_APP,
        "address": f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}",
        "id": digest,
        "node": f"ip-10-128-{node >> 8}-{node & 255}.region-1.compute.internal",
        "zone": f"zone-{node % 3}",
    }
    return recorded % {key.encode(): str(word).encode() for key, word in words.items()}


@dataclass
class Listing:
    order: Sequence[int]
    item: Callable[[int], bytes]
    version: str = ""
    times: int = 0  # how often it has been read to its end


class Replay:
    """A fault for the proxy. The first page of each list is the real server's, and the rest are replayed."""

    def __init__(self, recorded: Mapping[str, bytes], size: Size, *, shuffled: bool) -> None:
        def pod(number: int) -> bytes:
            app = number // PODS_PER_APP
            return fill(recorded[OWNERS[app % len(OWNERS)]], number, app, number % size.nodes)

        pods = random.Random(0).sample(range(size.pods), size.pods) if shuffled else range(size.pods)
        self.lists = {
            NODES.path(): Listing(range(size.nodes), lambda n: fill(recorded["node"], n, node=n)),
            PDBS.path(): Listing(range(size.pods // PODS_PER_APP), lambda n: fill(recorded["pdb"], n, n)),
            PODS.path(): Listing(pods, pod),
        }
        self.expired: set[str] = set()  # the paths whose next watch is told to list again

    async def __call__(self, call: Call) -> web.Response | None:
        listing = self.lists.get(call.path)
        if not listing or call.method != "GET" or call.query.get("fieldSelector") or call.query.get("labelSelector"):
            return None
        if call.is_watch:
            if call.path not in self.expired:
                return None
            self.expired.remove(call.path)
            return web.json_response({"kind": "Status", "code": 410, "reason": "Expired"}, status=410)
        if "continue" not in call.query:
            async with call.upstream() as reply:
                page = await reply.json()
            listing.version, page["metadata"]["continue"] = page["metadata"]["resourceVersion"], "0"
            return web.json_response(page)
        start = int(call.query["continue"])
        end = start + int(call.query["limit"])
        is_last = end >= len(listing.order)
        listing.times += is_last
        meta = json.dumps({"resourceVersion": listing.version, "continue": "" if is_last else str(end)}).encode()
        items = b",".join(map(listing.item, listing.order[start:end]))
        return web.Response(body=b'{"metadata":%b,"items":[%b]}' % (meta, items), content_type="application/json")


@asynccontextmanager
async def controller_behind(proxy: FaultProxy, options: Options) -> AsyncIterator[Process]:
    compile_vacate()
    flags = (f"--kubeconfig={proxy.kubeconfig}", f"--listen=127.0.0.1:{free_ports(1)[0]}", "--lease-duration=10m")
    command, log = (*options.vacate, "controller", *flags), proxy.sandbox.folder / "controller.log"
    with log.open("wb") as stderr:
        process = await asyncio.create_subprocess_exec(*command, stderr=stderr, env=isolated_environment())
    try:
        yield Process(proxy.sandbox, process.pid)
    except BaseException as error:
        error.add_note(log.read_text()[-2000:])
        raise
    finally:
        process.terminate()
        await process.wait()


async def until_listed(controller: Process, replay: Replay, times: int) -> None:
    async def listed() -> bool:
        before = controller.cpu_seconds()
        await asyncio.sleep(1)
        return all(each.times >= times for each in replay.lists.values()) and controller.cpu_seconds() - before < 0.05

    await stage.until(listed, "the controller to read the cluster", 1200)


async def drain_a_node(client: Client) -> None:
    """Its pod has a sibling, which the controller looks up by workload."""
    node = (await client.list(PODS, "default"))[0].spec.node_name
    await stage.create(client, m.manifest(API_VERSION, "Maintenance", "drain", spec={"nodeName": node}))

    async def drained() -> bool:
        return (await client.get(MAINTENANCES, "drain")).status.phase == "Drained"

    async def released() -> bool:
        return not await client.find(MAINTENANCES, "drain")

    await stage.until(drained, "the drain")
    await client.delete(MAINTENANCES, "drain")
    await stage.until(released, "the node's release")


async def run(sandbox: Sandbox, client: Client, options: Options, replay: Replay) -> tuple[float, float, float]:
    """The CPU time and peak memory of the start, and the peak after a drain and a second list."""
    async with FaultProxy(sandbox, sandbox.folder) as proxy:
        proxy.fault = replay
        async with controller_behind(proxy, options) as controller:
            await until_listed(controller, replay, 1)
            cpu, started = controller.cpu_seconds(), controller.peak_megabytes()
            await drain_a_node(client)
            replay.expired = set(replay.lists)
            proxy.cut_watches()
            await until_listed(controller, replay, 2)
            return cpu, started, controller.peak_megabytes()


async def main(options: Options) -> None:
    async with Sandbox.temporary(workloads=False) as sandbox, sandbox.client() as client:
        recorded = await record_all(client, options.objects)
    columns = {}
    async with Sandbox.temporary() as sandbox, sandbox.client() as client:
        await measure(sandbox, *options.vacate, "install")
        await stage.create(client, m.node("a"), m.node("b"))
        await stage.create(client, m.deployment("web", 2), namespace="default")
        await stage.until_running(client, 2, "default")
        for name in options.scenes:
            size = Size(SIZES[name].nodes // 100, SIZES[name].pods // 100) if options.quick else SIZES[name]
            cpu, started, peak = await run(sandbox, client, options, Replay(recorded, size, shuffled=False))
            # A list keeps replicas together. After a rollout has replaced them one by one, they have come in any order.
            *_, shuffled = await run(sandbox, client, options, Replay(recorded, size, shuffled=True))
            columns[size] = (seconds(cpu), megabytes(started), megabytes(peak), megabytes(shuffled))
            note(f"{name}: {columns[size]}")
    titles = (
        "CPU time to start",
        "Peak memory",
        "After a drain and a second list",
        "With pods in any order",
    )
    pod = json.loads(text := fill(recorded["plain"], 0))["metadata"]
    annotated = sum(len(key) + len(value) for key, value in pod["annotations"].items())
    print_table(
        f"The controller's memory with replayed lists, one run each. A Deployment's pod is {len(text) / 1000:.1f} KB "
        f"of JSON, with {len(pod['labels'])} labels and {annotated:,} bytes of annotations.",
        ["", *map(str, columns)],
        zip(titles, *columns.values(), strict=True),
    )


if __name__ == "__main__":
    asyncio.run(main(parse_options(__doc__, list(SIZES))))
