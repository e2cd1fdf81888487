import asyncio
from contextlib import asynccontextmanager

import msgspec
import pytest

from tests.nodes.test_node_rules import node
from vacate.health.back import Before, belongs_on, ready_daemon_sets, wait_until_back, why_not_back
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import LEASES, NODES, PODS
from vacate.kube.kubeconfig import ConnectOptions
from vacate.kube.objects import Workload
from vacate.sandbox import manifests as m
from vacate.sandbox.kubelet import LEASE_NAMESPACE
from vacate.sandbox.stage import until
from vacate.tasks import stop

REBOOT = Before(boot_id="old", expect_reboot=True)


def booted(boot_id, **changes):
    return node(status={"nodeInfo": {"bootID": boot_id}}, **changes)


BACK = {
    "Ready and heard from": (node(), Before(), {}, None),
    "Ready and silent": (node(), Before(), {"heard": False}, "NoHeartbeat"),
    "gone": (None, Before(), {}, "NodeGone"),
    "NotReady": (node(ready="False"), Before(), {}, "NotReady"),
    "no network": (node(no_network="True"), Before(), {}, "NetworkUnavailable"),
    "a DaemonSet is missing": (node(), Before(), {"unready": ["a/cni"]}, "DaemonSetNotReady"),
    "rebooted": (booted("new"), REBOOT, {}, None),
    "not rebooted": (booted("old"), REBOOT, {}, "NotRebooted"),
    "a new Node that has yet to report": (booted(""), REBOOT, {}, "NotRebooted"),
}


@pytest.mark.parametrize(("item", "before", "seen", "code"), BACK.values(), ids=BACK.keys())
def test_why_a_node_is_not_back(item, before, seen, code):
    reason = why_not_back(item, before, **{"heard": True} | seen)
    assert (reason and reason.code) == code


BELONGS = {
    "everywhere": ({}, node(), True),
    "its label has gone": ({"nodeSelector": {"gpu": "yes"}}, node(), False),
    "a taint that will pass": ({}, node(taint="node.kubernetes.io/not-ready"), True),
    "out of service": ({}, node(taint="node.kubernetes.io/out-of-service"), False),
    "another taint": ({}, node(taint="held"), False),
    "a tolerated one": ({"tolerations": [{"operator": "Exists"}]}, node(taint="held"), True),
}


@pytest.mark.parametrize(("spec", "item", "belongs"), BELONGS.values(), ids=BELONGS.keys())
def test_whether_a_daemon_set_still_belongs_on_a_node(spec, item, belongs):
    assert belongs_on(msgspec.convert(m.daemon_set("agent", **spec), Workload), item) == belongs


@asynccontextmanager
async def waiting(cluster, before, kubeconfig=None):
    """The wait for node a, the codes that it has reported, and a way to wait for the next."""
    codes = []

    def note(reason):
        codes.append(reason.code)

    async def until_code(code):
        async def reported():
            return codes[-1:] == [code]

        await until(reported, code)

    async with (
        Client(ConnectOptions(kubeconfig=str(kubeconfig or cluster.kubeconfig))) as client,
        Informer(client, NODES) as nodes,
        Informer(client, PODS) as pods,
    ):
        task = asyncio.create_task(wait_until_back(client, nodes, pods, "a", before, note, note))
        try:
            yield task, codes, until_code
        finally:
            await stop(task)


async def renew_lease(cluster, second):
    renewal = {"spec": {"renewTime": f"2030-01-01T00:00:0{second}.000000Z"}}
    await cluster.client.patch(LEASES, "a", renewal, LEASE_NAMESPACE)


async def test_a_dead_node_that_reads_ready_is_back_only_with_a_heartbeat(cluster):
    await cluster.add_nodes("a", unschedulable=True)
    await cluster.kill_kubelet("a")

    async with waiting(cluster, Before()) as (back, codes, until_code):
        await until_code("NoHeartbeat")
        await cluster.power_on("a")
        await back
    assert codes == ["NoHeartbeat"]


async def test_after_a_reboot_the_daemon_sets_that_still_belong_there_are_awaited(cluster):
    await cluster.add_nodes("a", labels={"gpu": "yes"}, unschedulable=True)
    slow = m.daemon_set("gpu", nodeSelector={"gpu": "yes"}, annotations=m.behaviour(restart_after="never"))
    await cluster.add(m.daemon_set("cni"), slow, running=2)
    agents = (*ready_daemon_sets(await cluster.pods("a")), "default/deleted")
    assert len(agents) == 3
    before = Before(boot_id=(await cluster.node("a")).boot_id, expect_reboot=True, daemon_sets=agents)

    async with waiting(cluster, before) as (back, _, until_code):
        await until_code("NotRebooted")
        await cluster.reboot("a")
        await cluster.until_heartbeats("a", 2)
        await until_code("DaemonSetNotReady")
        assert not back.done()
        await cluster.patch_node("a", {"metadata": {"labels": {"gpu": None}}})
        await back


@pytest.mark.parametrize("during_the_wait", [True, False])
async def test_a_pod_that_reads_ready_from_before_the_reboot_is_not_believed(cluster, during_the_wait):
    (old,) = await cluster.add_nodes("a", annotations=m.behaviour(heartbeat="never"))
    await cluster.add(m.daemon_set("cni"), running=1)
    before = Before(
        boot_id=(await cluster.node(old.name)).boot_id, daemon_sets=ready_daemon_sets(await cluster.pods("a"))
    )

    async def report_new_boot_id():
        await cluster.client.patch(NODES, "a", {"status": {"nodeInfo": {"bootID": "new"}}}, subresource="status")

    if not during_the_wait:
        await report_new_boot_id()
    async with waiting(cluster, before) as (back, _, until_code):
        await until_code("NoHeartbeat")
        if during_the_wait:
            await report_new_boot_id()
            await until_code("DaemonSetNotReady")
        await renew_lease(cluster, 1)
        await until_code("DaemonSetNotReady")
        await renew_lease(cluster, 2)
        await back


@pytest.mark.parametrize(("lagging", "code"), [("pods", "DaemonSetNotReady"), ("nodes", "NetworkUnavailable")])
async def test_a_watch_that_is_behind_the_heartbeats_is_not_believed(cluster, proxy, lagging, code):
    await cluster.add_nodes("a")
    await cluster.add(m.daemon_set("cni"), running=1)
    before = Before(daemon_sets=ready_daemon_sets(await cluster.pods("a")))
    await cluster.kill_kubelet("a")

    async def lag(call):
        return await call.forward(asyncio.Event().wait) if call.is_watch and call.path.endswith(lagging) else None

    proxy.fault = lag
    async with waiting(cluster, before, proxy.kubeconfig) as (back, _, until_code):
        await until_code("NoHeartbeat")
        if lagging == "pods":
            (pod,) = await cluster.pods("a")
            kind, name, namespace, condition = PODS, pod.name, pod.namespace, {"type": "Ready", "status": "False"}
        else:
            kind, name, namespace, condition = NODES, "a", "", {"type": "NetworkUnavailable", "status": "True"}
        conditions = [{"type": "Ready", "status": "True"}] * (lagging == "nodes") + [condition]
        await cluster.client.patch(kind, name, {"status": {"conditions": conditions}}, namespace, subresource="status")
        await renew_lease(cluster, 1)
        await until_code(code)
        assert not back.done()


@pytest.mark.parametrize(
    ("heartbeat", "verbs", "said"), [("none", "get", ["NoLease"]), ("never", "create", ["LeaseForbidden"])]
)
async def test_ready_has_to_do_without_a_lease_or_the_permission_to_read_it(cluster, heartbeat, verbs, said):
    await cluster.add_nodes("a", annotations=m.behaviour(heartbeat=heartbeat))
    user = await cluster.user(("", "nodes pods", "get list watch"), ("coordination.k8s.io", "leases", verbs))

    async with waiting(cluster, Before(), user) as (back, codes, _):
        await back
    assert codes == said
