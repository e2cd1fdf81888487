"""A node is back when nothing about it is worse than before the work."""

import asyncio
import json

import msgspec
import pytest

from tests.roll.scene import Pool
from tests.support.controller import request, start_controller, until_phase
from tests.support.maintenances import change
from tests.support.triggers import until_maintenance
from vacate.health.comparison import baseline_of, worsened
from vacate.kube.objects import Node, Pod
from vacate.sandbox import manifests as m

MIRROR = {"kubernetes.io/config.mirror": "1"}


def machine(name="a", *, taint=None, etcd=True, conditions=None, **allocatable):
    """A node and its pods. `etcd` is whether that static pod is Ready, or None if it is absent."""
    statuses = {"Ready": True, "DiskPressure": False, "Deadlock": True, "EtcdIsVoter": True} | (conditions or {})
    key, _, effect = (taint or "").partition(":")
    spec = {"taints": [{"key": "old", "effect": "NoSchedule"}] + [{"key": key, "effect": effect}] * bool(taint)}
    status = {
        "conditions": [{"type": kind, "status": str(status)} for kind, status in statuses.items()],
        "allocatable": {
            key: value for key, value in ({"memory": "100Gi", "gpu": "8", "huge": "0"} | allocatable).items() if value
        },
    }
    metadata = {"name": f"etcd-{name}", "namespace": "kube-system", "annotations": MIRROR}
    pod = {"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": str(etcd)}]}}
    node = msgspec.convert({"metadata": {"name": name}, "spec": spec, "status": status}, Node)
    return node, [] if etcd is None else [msgspec.convert(pod, Pod)]


CASES = {
    "nothing has changed": (machine(), None),
    "a problem has appeared": (machine(conditions={"DiskPressure": True}), ("ConditionWorse", "DiskPressure")),
    "or is no longer ruled out": (machine(conditions={"DiskPressure": "Unknown"}), ("ConditionWorse", "DiskPressure")),
    "or is of a new kind": (machine(conditions={"RuntimeNotReady": True}), ("ConditionWorse", "RuntimeNotReady")),
    "a problem was cured": (machine(conditions={"Deadlock": False}), None),
    "something good was lost": (machine(conditions={"EtcdIsVoter": False}), ("ConditionWorse", "EtcdIsVoter")),
    "something good is new": (machine(conditions={"KernelReady": True}), None),
    "maintenance shows in a condition": (machine(conditions={"Drained": True}), None),
    "a taint keeps pods off": (machine(taint="cni/down:NoExecute"), ("NewTaint", "cni/down")),
    "a taint only steers them": (machine(taint="cni/slow:PreferNoSchedule"), None),
    "the cordon's taint": (machine(taint="node.kubernetes.io/unschedulable:NoSchedule"), None),
    "an autoscaler wants the empty node": (machine(taint="ToBeDeletedByClusterAutoscaler:NoSchedule"), None),
    "a tenth of the memory is gone": (machine(memory="90Gi"), None),
    "a little more is": (machine(memory="92159Mi"), ("ResourceLost", "memory")),
    "one GPU of eight is gone": (machine(gpu="7"), ("ResourceLost", "gpu")),
    "the resource itself is": (machine(gpu=None), ("ResourceLost", "gpu")),
    "a resource that it had none of": (machine(huge=None), None),
    "a static pod is not Ready": (machine(etcd=False), ("StaticPodNotReady", "etcd")),
    "a static pod is gone": (machine(etcd=None), ("StaticPodNotReady", "kube-system/etcd")),
}


@pytest.mark.parametrize(("after", "worse"), CASES.values(), ids=CASES)
def test_what_is_worse_unless_it_is_expected(after, worse):
    before = baseline_of(*machine())
    assert [wait.code for wait in worsened(before, *after, ["other"]).values()] == ([worse[0]] if worse else [])
    assert not worse or not list(worsened(before, *after, [worse[1]]))


def test_a_replacement_may_be_smaller_but_may_lack_nothing():
    def codes(**changes):
        return [
            wait.code
            for wait in worsened(baseline_of(*machine()), *machine("b", **changes), (), is_replacement=True).values()
        ]

    assert (codes(memory="10Gi", gpu="1"), codes(gpu="0"), codes(etcd=False)) == (
        [],
        ["ResourceLost"],
        ["StaticPodNotReady"],
    )


async def members_and_a_bad_upgrade(cluster):
    """Three control-plane nodes, and a command that exits 0 once it has made the node's etcd unready."""
    await cluster.add_nodes(*"abc", labels={"pool": "old", "node-role.kubernetes.io/control-plane": ""})
    await cluster.add(*(m.pod(f"etcd-{name}", name, annotations=MIRROR) for name in "abc"), running=3)
    kubectl = f"{cluster.sandbox.program('kubectl')} --kubeconfig {cluster.kubeconfig} -n {cluster.namespace}"
    pod = "pod/etcd-$VACATE_NODE"
    breaks = f"{kubectl} annotate --overwrite {pod} sandbox.vacate.dev/ready=false"
    return ["sh", "-ec", f"{breaks}; {kubectl} wait --for=condition=Ready=false {pod}"]


async def broken(cluster):
    return [pod.name for pod in await cluster.pods() if not pod.ready]


async def test_a_static_pod_has_several_heartbeats_to_show_that_it_is_broken(cluster):
    await cluster.add_nodes("a", labels={"pool": "old"}, annotations=m.behaviour(heartbeat="1s"))
    await cluster.add(m.pod("etcd-a", "a", annotations=MIRROR), running=1)
    pool = Pool(cluster)
    roll = asyncio.create_task(pool.roll())
    await pool.until("returning", "a", "may have yet to report a change to static pod")
    await cluster.steer_pod("etcd-a", ready="false")
    await pool.until_code("StaticPodNotReady", "a")
    await cluster.steer_pod("etcd-a", ready=None)
    await roll


async def test_a_roll_stops_at_the_first_broken_static_pod_and_a_resumed_one_compares_alike(cluster):
    pool = Pool(cluster)
    pool.then(await members_and_a_bad_upgrade(cluster))

    for _ in range(2):
        result = await cluster.vacate(*pool.arguments("--ready-timeout=2s"))
        assert result.status == 1 and f"its static pod {cluster.namespace}/etcd is not Ready" in result.err
        assert (pool.ran, await broken(cluster), await pool.cordoned()) == (["a"], ["etcd-a"], ["a"])

    assert (await cluster.vacate(*pool.arguments("--expect-change=etcd"))).status == 0
    assert pool.ran == ["a", "b", "c"]


async def test_so_does_the_controller_across_a_change_of_leader(controlled):
    cluster = controlled
    options = {"config": {"actions": {"upgrade": {"command": await members_and_a_bad_upgrade(cluster)}}}}
    first = await start_controller(cluster, "--lease-duration=2s", **options)
    for name in "ab":
        await request(cluster, name, name, steps=[{"action": "upgrade", "timeout": "10s"}])
    await until_maintenance(cluster, "a", lambda item: "static pod" in item.status.waiting_for)
    await first.command.kill()
    await start_controller(cluster, "--lease-duration=2s", **options)

    failed = await until_phase(cluster, "a", "Failed")
    assert failed.status.failure_reason == "NotBack" and await broken(cluster) == ["etcd-a"]
    await until_maintenance(cluster, "b", lambda item: "is halted" in item.status.waiting_for)
    await change(cluster, "a", spec={"expectChanges": ["etcd"]})
    await until_phase(cluster, "a", "Succeeded")


async def test_a_refused_ssh_is_said_at_once(cluster):
    await cluster.add_nodes("a")
    roll = await cluster.start("roll", "a", "--expect-reboot", "-o=json", "--", "sh", "-c", "exit 255")
    await roll.until_says("NotRebooted")
    assert (
        json.loads(roll.out.splitlines()[-1])["message"]
        == "its command exited with status 255, and it has not rebooted"
    )
