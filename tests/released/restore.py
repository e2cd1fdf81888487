"""Restores a file of `stored/` into the sandbox, and reads objects as plain JSON, so that no test needs our types."""

import asyncio
import hashlib
import json
import re
from datetime import UTC, datetime
from pathlib import Path

import yaml

from vacate.sandbox import manifests
from vacate.sandbox.stage import kind_of, until

STORED = Path(__file__).parent / "stored"
NODES = "/api/v1/nodes"
MAINTENANCES = "/apis/vacate.dev/v1alpha1/maintenances"
POOLS = "/apis/vacate.dev/v1alpha1/maintenancepools"


def stored(name, now=None):
    """The file's objects, as if captured `now`. Only times on the day of the capture move."""
    content = yaml.safe_load((STORED / f"{name}.yaml").read_text())
    age = (now or datetime.now(UTC)) - datetime.fromisoformat(content["capturedAt"])

    def moved(time):
        return f"{datetime.fromisoformat(time[0] + 'Z') + age:%Y-%m-%dT%H:%M:%S}"

    return json.loads(re.sub(content["capturedAt"][:10] + r"T\d\d:\d\d:\d\d", moved, json.dumps(content["objects"])))


def idempotency_key(uid, step, attempt):
    """The release's formula. It also names a step's Job."""
    return hashlib.sha256(f"{uid}/{step}/{attempt}".encode()).hexdigest()[:24]


async def restore(cluster, name, replacements=None, now=None):
    """The server gives every object a new UID, so Nodes and Maintenances come first and references follow them."""
    objects = stored(name, now)
    first = [item for item in objects if item["kind"] in ("Node", "Maintenance")]
    renamed = {"test-namespace": cluster.namespace} | (replacements or {})
    for item, created in zip(first, await cluster.add_global(*(_bare(item) for item in first)), strict=True):
        old, new = item["metadata"]["uid"], created.uid
        renamed |= {old: new, f"/{old[:8]}": f"/{new[:8]}", idempotency_key(old, 0, 1): idempotency_key(new, 0, 1)}
    text = re.sub("|".join(map(re.escape, renamed)), lambda found: renamed[found[0]], json.dumps(objects))
    await asyncio.gather(*(_complete(cluster, item) for item in json.loads(text)))


def _bare(item):
    name = item["metadata"]["name"]
    if item["kind"] == "Maintenance":
        return manifests.manifest(item["apiVersion"], "Maintenance", name, spec={"nodeName": item["spec"]["nodeName"]})
    node = manifests.node(name)
    node["status"]["nodeInfo"] |= item["status"]["nodeInfo"]
    node["status"]["conditions"] += item["status"].get("conditions", [])
    return node


async def _complete(cluster, item):
    metadata, status = item["metadata"], item.pop("status", None)
    del metadata["uid"]
    deleted, namespace = metadata.pop("deletionTimestamp", None), metadata.get("namespace", "")
    path = kind_of(item).path(namespace, metadata["name"])
    if item["kind"] in ("Node", "Maintenance"):
        await patch(cluster, path, item)
    else:
        await (cluster.add(item, namespace=namespace) if namespace else cluster.add_global(item))
    if status and item["kind"] != "Node":
        await patch(cluster, f"{path}/status", {"status": {"observedGeneration": None} | status})  # not the default
    if deleted:
        await cluster.client.request("DELETE", path)


async def patch(cluster, path, body):
    """Under the release's field manager, which is stored too: it tells our cordons from kubectl's."""
    await cluster.client.request("PATCH", path, body, {"fieldManager": "vacate"}, "application/merge-patch+json")


async def read(cluster, path):
    """The objects of a list, by name."""
    items = json.loads(await cluster.client.request("GET", path))["items"]
    return {item["metadata"]["name"]: item for item in items}


async def phases(cluster):
    return {name: item.get("status", {}).get("phase") for name, item in (await read(cluster, MAINTENANCES)).items()}


async def cordoned(cluster):
    return {name for name, node in (await read(cluster, NODES)).items() if node["spec"].get("unschedulable")}


async def our_keys(cluster):
    """The `vacate.dev/` labels, annotations and taints of each node that has any."""
    found = {}
    for name, node in (await read(cluster, NODES)).items():
        taints = (taint["key"] for taint in node["spec"].get("taints", []))
        keys = (*node["metadata"]["labels"], *node["metadata"].get("annotations", {}), *taints)
        if ours := {key for key in keys if "vacate.dev/" in key and not key.startswith("sandbox.")}:
            found[name] = ours
    return found


async def until_equal(observe, cluster, expected):
    """Wait until `observe(cluster)` returns `expected`. A failure shows the difference."""
    seen = None

    async def equal():
        nonlocal seen
        return (seen := await observe(cluster)) == expected

    try:
        await until(equal, f"{observe.__name__} to be as expected")
    finally:
        assert seen == expected, f"{observe.__name__} is\n{seen}\nand not\n{expected}"


def has(value, expected):
    """Whether JSON has all that is expected, further keys aside. A type stands for any value of that type."""
    if isinstance(expected, dict):
        return isinstance(value, dict) and all(key in value and has(value[key], part) for key, part in expected.items())
    if isinstance(expected, list):
        return isinstance(value, list) and len(value) == len(expected) and all(map(has, value, expected))
    return type(value) is expected if isinstance(expected, type) else (type(value), value) == (type(expected), expected)


def missing(items, *expected):
    """Those of `expected` that no item has."""
    return [each for each in expected if not any(has(item, each) for item in items)]
