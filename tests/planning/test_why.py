"""`vacate why` against the real control plane, with drains that kubectl began."""

import asyncio
import json

import pytest

from tests.planning.snapshots import TOLERATE_CORDON, asking, mounting
from tests.support.controller import controlled, request, start_controller, until_phase  # noqa: F401
from tests.support.drains import HANGS, draining
from tests.support.maintenances import until_waiting
from tests.support.webhook import eviction_webhook
from vacate import DrainOptions
from vacate.admin.why.explain import explain
from vacate.errors import VacateError
from vacate.kube import kinds
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until

KARPENTER = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
# By node: its state, and the code and some words of the one cause.
ROOTS = {
    "image": ("stuck", "CannotStart", "cannot start on image-spare (ImagePullBackOff"),
    "probe": ("waiting", "NotReady", "runs on probe-spare, but is not Ready"),
    "gate": ("waiting", "Gated", "scheduling gates"),
    "lone": ("stuck", "BudgetNeverAllows", "minAvailable: 1"),
    "overlap": ("stuck", "OverlappingBudgets", "/overlap-too"),
    "webhook": ("stuck", "EvictionDenied", "not during the sale"),
    "finalizer": ("stuck", "Finalizer", "example.com/backup"),
    "dead": ("stuck", "NodeUnreachable", "the kubelet on dead"),
    "grace": ("waiting", "LongGracePeriod", "grace period of 1h that ends at"),
    "volume": ("stuck", "VolumesAttached", "volume disk is still attached to volume, and fails to detach: it is busy"),
    "quota": ("stuck", "QuotaFull", "exceeded quota: full"),
    "members": ("stuck", "QuotaFull", "exceeded quota: full"),
    "room": ("stuck", "NoRoom", "Insufficient cpu"),
    "claim": ("stuck", "ClaimUnbound", "/absent does not exist"),
    "comeback": ("stuck", "ToleratesCordon", "it tolerates the cordon"),
    "mark": ("stuck", "DoNotDisrupt", "karpenter.sh/do-not-disrupt=true"),
    "fine": ("drained",),
}
READER = (
    ("", "nodes pods events namespaces persistentvolumeclaims", "get list"),
    ("policy", "poddisruptionbudgets", "list"),
    ("apps", "deployments statefulsets replicasets", "get"),
    ("storage.k8s.io", "volumeattachments", "list"),
    ("admissionregistration.k8s.io", "*", "list"),
)


def on(scene, make=m.deployment, replicas=1, **spec):
    return make(scene, replicas, nodeSelector={"scene": scene}, **spec)


def paced(scene, make=m.deployment, **spec):
    return on(scene, make, 2, **spec), m.budget(scene, minAvailable=1)


async def add_scenes(cluster, *scenes, suffix="", **options):
    await asyncio.gather(*(cluster.add_nodes(name + suffix, labels={"scene": name}, **options) for name in scenes))


async def until_explained(cluster, check, *names):
    seen = {}

    async def reached():
        seen.update({node.name: node for node in (await explain(cluster.client, names)).nodes})
        await asyncio.sleep(0.2)
        return check(seen)

    try:
        await until(reached, "the explanation")
    except VacateError:
        raise AssertionError(seen) from None
    return seen


def summary(node):
    return node.state, *(cause.code for cause in node.causes)


async def build_stuck_nodes(cluster):
    """Return the namespace of most workloads. The cluster's own is the webhook's."""
    shop, limited = await cluster.add_namespace(), await cluster.add_namespace()
    await add_scenes(cluster, *ROOTS, "untouched")
    attached = {"attacher": "disks.example.com", "nodeName": "volume", "source": {"persistentVolumeName": "disk"}}
    await asyncio.gather(
        cluster.add(
            *paced("image", labels={"example.com/team": "payments"}),
            *paced("probe"),
            *paced("room", containers=asking(cpu="2")),
            on("lone"),
            m.budget("lone", minAvailable=1),
            on("finalizer"),
            on("dead"),
            on("grace", annotations=HANGS, terminationGracePeriodSeconds=3600),
            on("comeback", tolerations=TOLERATE_CORDON),
            on("mark", annotations={"karpenter.sh/do-not-disrupt": "true"}),
            *map(on, ("overlap", "gate", "claim", "volume", "fine", "untouched")),
            namespace=shop,
            running=18,
        ),
        cluster.add(*paced("quota"), *paced("members", m.stateful_set), namespace=limited, running=4),
        cluster.add(on("webhook"), running=1),
        cluster.add_global(m.manifest("storage.k8s.io/v1", "VolumeAttachment", shop, spec=attached)),
    )
    await cluster.add(m.manifest("v1", "ResourceQuota", "full", spec={"hard": {"pods": "0"}}), namespace=limited)
    await cluster.add(
        m.budget("overlap", minAvailable=0),
        m.budget("overlap-too", "overlap", minAvailable=0),
        m.pod("gated", labels={"app": "gate"}, schedulingGates=[{"name": "example.com/queue"}]),
        m.pod("unclaimed", labels={"app": "claim"}, volumes=mounting("absent")),
        *(m.budget(name, minAvailable=1) for name in ("gate", "claim")),
        namespace=shop,
    )
    await add_scenes(cluster, "image", suffix="-spare", annotations=m.behaviour(waiting="ImagePullBackOff"))
    await add_scenes(cluster, "probe", suffix="-spare", annotations=m.behaviour(ready="false"))
    await add_scenes(cluster, "room", suffix="-spare", allocatable={"cpu": "1"})
    await cluster.power_off("dead")
    (held,) = await cluster.pods("finalizer")
    await cluster.client.patch(kinds.PODS, held.name, {"metadata": {"finalizers": ["example.com/backup"]}}, shop)
    failure = {"status": {"attached": True, "detachError": {"message": "it is busy"}}}
    await cluster.client.patch(kinds.VOLUME_ATTACHMENTS, shop, failure, subresource="status")

    async def settled():
        (quota,) = await cluster.client.list(kinds.QUOTAS, limited)
        counted = all(pdb.status.observed_generation for pdb in await cluster.client.list(kinds.PDBS, shop))
        return quota.status.hard and counted

    await until(settled, "the quota and the PDBs to be counted")
    return shop


@pytest.mark.modern
async def test_it_names_the_root_of_each_drain_that_kubectl_began(cluster, proxy):
    shop = await build_stuck_nodes(cluster)
    async with eviction_webhook(cluster, "not during the sale"):
        await cluster.patch_node("mark", {"spec": {"taints": [KARPENTER]}})
        for name in ROOTS.keys() - {"mark"}:
            await cluster.start_command(cluster.sandbox.program("kubectl"), "drain", name, "--ignore-daemonsets")
        expected = {name: root[:2] for name, root in ROOTS.items()}
        nodes = await until_explained(cluster, lambda seen: {n: summary(seen[n]) for n in seen} == expected)
        for name, (_, _, words) in ((name, root) for name, root in ROOTS.items() if len(root) > 1):
            assert words in " ".join(link.message for link in nodes[name].causes[0].chain), nodes[name]
        assert {name: nodes[name].causes[0].owner for name in ("image", "webhook", "volume")} == {
            "image": f"deployment/{shop}/image (team: payments)",
            "webhook": f"validatingwebhookconfiguration/{cluster.namespace}",
            "volume": "CSI driver disks.example.com",
        }
        assert [[drainer.by for drainer in nodes[name].drained_by] for name in ("lone", "mark")] == [
            ["kubectl"],
            ["Karpenter"],
        ]

        # A user who may only read gets the same, except for the webhook's answer.
        reader = await cluster.vacate("why", "-o", "json", kubeconfig=await cluster.user(*READER))
        answer = json.loads(reader.out)
        found = {node["name"]: (node["state"], *(item["code"] for item in node["causes"])) for node in answer["nodes"]}
        assert (reader.status, found) == (3, expected | {"webhook": ("idle", "EvictionDenied")})
        assert "a dry run needs create on pods/eviction" in answer["notSeen"][-1]

    least = await cluster.user(("", "nodes pods", "get list"))
    blind = await cluster.vacate("why", "lone", "node/untouched", kubeconfig=least)
    assert blind.status == 0 and "untouched: nobody is draining it" in blind.out
    assert "a PDB that refuses an eviction: you may not read poddisruptionbudgets" in blind.out

    # For one node, it lists neither the other nodes nor pods that have nothing to do with it.
    one = await cluster.vacate("why", "image", kubeconfig=proxy.kubeconfig)
    assert one.status == 3 and "because pod" in one.out and "Fix: Correct its image's name" in one.out
    assert {call.method for call in proxy.calls if shop in call.path} == {"GET"}
    lists = [call for call in proxy.calls if call.path.endswith(("/nodes", "/pods"))]
    assert lists and all(call.query.get("fieldSelector") or call.query.get("labelSelector") for call in lists)

    # `plan` and a waiting drain name the same roots.
    async with cluster.connect() as connection, draining(cluster, "image", "quota", parallel=2) as run:
        for name in ("image", "quota"):
            words = ROOTS[name][2]
            assert any(words in item.message for item in (await connection.plan(name, DrainOptions())).blockers)
            await run.until("waiting", code="BudgetExhausted", saying=words)


async def test_it_says_what_a_maintenance_waits_for(controlled):  # noqa: F811
    cluster = controlled
    assert (await cluster.vacate("why")).out == "No node is being drained.\n"
    await cluster.add_nodes("a")
    await cluster.add(m.deployment("web", 2), m.budget("web", maxUnavailable=1), m.deployment("kept"), running=3)
    await cluster.add_nodes("b", annotations=m.behaviour(waiting="CrashLoopBackOff"))
    await request(cluster, "first", "a", drain={"skip": ["app=kept"]})
    await until_explained(cluster, lambda seen: summary(seen["a"]) == ("stuck", "NoController"))

    await start_controller(cluster)
    await until_phase(cluster, "first", "Draining")
    await request(cluster, "second", "b")
    await until_waiting(cluster, "second", "is full")
    expected = [("stuck", "CannotStart"), ("waiting", "PoolFull")]
    nodes = await until_explained(cluster, lambda seen: [*map(summary, seen.values())] == expected)

    assert [pod.partition("/")[2][:3] for pod in nodes["a"].pods_left] == ["web"]
    assert nodes["b"].causes[0].chain[0].message.startswith("Maintenance second waits: pool (default) is full")
