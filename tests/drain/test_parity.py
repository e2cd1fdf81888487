"""`vacate drain` and `kubectl drain`, each on its own copy of one scene."""

import asyncio
import re
from typing import NamedTuple

import pytest

from tests.support.drains import HANGS, guarded, with_metadata
from vacate.kube.kinds import NAMESPACES, PODS
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until

SCRATCH = [{"name": "scratch", "emptyDir": {}}]
DAEMON_SET = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "gone", "uid": "1", "controller": True}
# The garbage collector cannot look this kind up, so it leaves the pod alone.
OPERATOR = {"apiVersion": "example.com/v1", "kind": "Widget", "name": "widget", "uid": "2"}


def managed(name, node, **options):
    return with_metadata(m.pod(name, node, **options), ownerReferences=[OPERATOR | {"controller": True}])


PIECES = {
    "managed": lambda node: [managed("managed", node)],
    "bare": lambda node: [m.pod("bare", node)],
    "adopted": lambda node: [with_metadata(m.pod("adopted", node), ownerReferences=[OPERATOR])],  # no controller
    "scratch": lambda node: [managed("scratch", node, volumes=SCRATCH)],
    "mirror": lambda node: [m.pod("mirror", node, annotations={"kubernetes.io/config.mirror": "x"}, volumes=SCRATCH)],
    "finished": lambda node: [m.pod("finished", node, annotations=m.behaviour(run_for="0s"), volumes=SCRATCH)],
    "agent": lambda node: [m.daemon_set("agent", nodeSelector={"kubernetes.io/hostname": node})],
    "orphan": lambda node: [with_metadata(m.pod("orphan", node), ownerReferences=[DAEMON_SET, OPERATOR])],
    "guarded": lambda node: guarded("guarded", node),
    "overlap": lambda node: [
        managed("overlap", node),
        m.budget("one", "overlap", minAvailable=0),
        m.budget("two", "overlap", minAvailable=0),
    ],
    "overdue": lambda node: [managed("overdue", node, annotations=HANGS, terminationGracePeriodSeconds=1)],
}
EVERYTHING = "managed bare adopted scratch mirror finished agent orphan"
PERMISSIVE = "--force --ignore-daemonsets --delete-emptydir-data"


class Case(NamedTuple):
    pieces: str
    flags: str
    status: int
    left: str
    same_lines: bool = True
    namespace_deleted: bool = False


CASES = {
    "mirror pods stay, finished ones need no flag": Case("managed mirror finished", "", 0, "mirror"),
    "a DaemonSet's pod refuses": Case("managed agent", "--force --delete-emptydir-data", 1, "agent managed"),
    "an orphaned one refuses": Case("managed orphan", "--ignore-daemonsets", 1, "managed orphan"),
    "bare pods refuse": Case("managed bare adopted", "--ignore-daemonsets --force=false", 1, "adopted bare managed"),
    "emptyDir refuses": Case("managed scratch", "--force --ignore-daemonsets", 1, "managed scratch"),
    "every flag": Case(EVERYTHING, f"{PERMISSIVE} --grace-period -1", 0, "agent mirror"),
    "a pod selector hides refusals": Case("managed bare agent", "--pod-selector app=managed", 0, "agent bare"),
    "client dry run": Case("managed guarded", "--force --dry-run=client", 0, "guarded managed"),
    "server dry run, in pages": pytest.param(
        Case("managed agent", "--ignore-daemonsets --dry-run=server --chunk-size 1", 0, "agent managed"),
        marks=pytest.mark.modern,  # kubectl 1.21 has no --chunk-size, and its server dry run fails here
    ),
    "deletion ignores a budget": Case("managed guarded", "--force --disable-eviction", 0, ""),
    "overlapping budgets": Case("managed overlap", "", 1, "overlap"),
    "an overdue pod is left": Case("overdue", "--skip-wait-for-delete-timeout=1", 0, "overdue", same_lines=False),
    "a terminating namespace": Case("managed", "", 0, "", namespace_deleted=True),
}


async def run_scene(cluster, tool, node, case):
    namespace, pieces = await cluster.add_namespace(), case.pieces.split()
    await cluster.add(*(item for name in pieces for item in PIECES[name](node)), namespace=namespace)

    async def settled():
        pods = await cluster.pods(node)
        wanted = [pod.finished if pod.name == "finished" else pod.ready for pod in pods]
        return len(pods) == len(pieces) and all(wanted)

    await until(settled, "the scene")
    if case.namespace_deleted:
        await cluster.client.delete(NAMESPACES, namespace)
    result = await tool("drain", node, *case.flags.split())
    left = await cluster.client.list(PODS, namespace)
    out = result.out.replace(namespace, "NAMESPACE").replace(f"node/{node}", "node/NODE")
    if tool == cluster.kubectl:  # old ones end with another word
        out = re.sub("node/NODE (evicted|deleted)", "node/NODE drained", out)
    lines = out.splitlines()
    return {
        "status": result.status,
        "left": " ".join(sorted(pod.labels["app"] for pod in left)),
        "cordoned": (await cluster.node(node)).cordoned,
        # kubectl repeats a line for each attempt, and in a terminating namespace the race decides if there is one.
        "lines": sorted({line for line in lines if not (case.namespace_deleted and "pod" in line)})
        if case.same_lines
        else None,
    }


@pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())
async def test_the_same_pods_leave_and_stay_as_with_kubectl(cluster, case):
    await cluster.add_nodes("ours", "theirs")

    ours, theirs = await asyncio.gather(
        run_scene(cluster, cluster.vacate, "ours", case), run_scene(cluster, cluster.kubectl, "theirs", case)
    )

    assert ours == theirs
    assert (ours["status"], ours["left"]) == (case.status, case.left)
