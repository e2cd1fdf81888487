"""What an update does to a node. Each takes the fleet and the node's name, and may return an exit status."""

from vacate.kube.kinds import NODES
from vacate.sandbox import manifests as m


async def _nothing(fleet, node):
    pass


async def _reboot(fleet, node):
    await fleet.stop_kubelet(node, reboot="3s", not_ready_after="1s")


async def _new_labels(fleet, node):
    await fleet.client.patch(NODES, node, {"metadata": {"labels": {"kernel": "new"}}})
    await fleet.set_status(node, allocatable={"memory": "125Gi"}, conditions=[m.condition("DriverReady", "True")])


async def _startup_taint(fleet, node):
    await fleet.set_taint(node, "agent-not-ready")
    fleet.later(2, fleet.set_taint(node, "agent-not-ready", present=False))


async def _agent_restarts(fleet, node):
    await fleet.steer_pods(node, ["agent"], ready="false")
    fleet.later(2, fleet.steer_pods(node, ["agent"], ready=None))


GOOD = {
    "a patch": _nothing,
    "a reboot": _reboot,
    "new labels, and a little less memory": _new_labels,
    "a taint that passes": _startup_taint,
    "an agent that restarts": _agent_restarts,
}


def _visible(damage, late=False):
    async def show(fleet, node):
        status = await damage(fleet, node)
        fleet.judge.damage_shows(node, fleet.now(), late=late)
        return status

    async def delay(fleet, node):
        fleet.later(fleet.delay, show(fleet, node))

    return delay if late else show


def _condition(kind):
    return lambda fleet, node: fleet.set_status(node, conditions=[m.condition(kind, "True")])


def _allocatable(resources):
    return lambda fleet, node: fleet.set_status(node, allocatable=resources)


def _unready(app):
    return lambda fleet, node: fleet.steer_pods(node, [app], ready="false")


def _no_pod_starts(**behaviour):
    async def update(fleet, node):
        await fleet.steer_node(node, **behaviour)
        fleet.judge.refuses_pods(node)

    return update


async def _fails(fleet, node):
    return 1


async def _vanishes(fleet, node):
    await fleet.stop_kubelet(node, power="off")
    fleet.later(4, fleet.client.delete(NODES, node))


async def _pods_fail_late(fleet, node):
    async def fail():
        await fleet.steer_pods(node, ["agent", "store"], ready="true")
        await _no_pod_starts(ready="false")(fleet, node)

    fleet.later(fleet.delay, fail())


async def _one_workload_fails(fleet, node):
    fleet.break_pods(lambda app, where: where == node and app == "web")


BAD = {
    "the command fails": _visible(_fails),
    "the kubelet dies": _visible(lambda fleet, node: fleet.stop_kubelet(node, power="off", not_ready_after="20s")),
    "the machine dies, and its Node is deleted": _visible(_vanishes),
    "a static pod breaks": _visible(_unready("store")),
    "an agent breaks": _visible(_unready("agent")),
    "the network is gone": _visible(_condition("NetworkUnavailable")),
    "the disk is read-only": _visible(_condition("ReadonlyFilesystem")),
    "a taint stays": _visible(lambda fleet, node: fleet.set_taint(node, "agent-not-ready")),
    "the GPUs are gone": _visible(_allocatable({"example.com/gpu": "0"})),
    "half the memory is gone": _visible(_allocatable({"memory": "64Gi"})),
    "no pod gets a sandbox": _no_pod_starts(waiting="ContainerCreating"),
    "no image can be pulled": _no_pod_starts(waiting="ImagePullBackOff"),
    "one workload cannot run": _one_workload_fails,
    "later, the node dies": _visible(lambda fleet, node: fleet.stop_kubelet(node, power="off"), late=True),
    "later, the kernel deadlocks": _visible(_condition("KernelDeadlock"), late=True),
    "later, an agent breaks": _visible(_unready("agent"), late=True),
    "later, pods fail": _pods_fail_late,
}
