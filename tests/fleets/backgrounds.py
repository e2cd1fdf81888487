"""What else goes on while a fleet is updated. Each takes the fleet, and runs until it is cancelled or done."""

import asyncio
import itertools

from tests.fleets.judge import SCALE_DOWN, app_of, condition
from vacate.kube import kinds


async def _nothing(fleet):
    pass


async def _scaling(fleet):
    """Never past the room that there is, nor to a size at which a PDB would allow nothing."""
    apps = [app for app in fleet.scene.apps if app.kind == "Deployment" and not app.pdb]
    while True:
        await asyncio.sleep(fleet.rng.uniform(2, 6))
        app = fleet.rng.choice(apps)
        replicas = fleet.rng.randint(
            2 if app.recreate and app.replicas > 1 else 1, app.replicas + 2 * (fleet.scene.room == "much")
        )
        await fleet.client.patch(kinds.DEPLOYMENTS, app.name, {"spec": {"replicas": replicas}}, fleet.namespace)


async def _workload_deleted(fleet):
    await asyncio.sleep(fleet.delay)
    app = fleet.rng.choice(fleet.scene.apps)
    fleet.judge.floors.pop(app.name, None)
    await fleet.client.delete(kinds.PDBS, app.name, fleet.namespace)
    await fleet.client.delete(
        kinds.WORKLOADS["apps/v1", app.kind], app.name, fleet.namespace, propagationPolicy="Background"
    )


async def _node_deleted(fleet):
    """As a cloud does it: the pods go with the Node."""
    await asyncio.sleep(fleet.delay)
    if node := fleet.untouched_node():
        await fleet.client.delete(kinds.NODES, node)
        for pod in fleet.pods_on(node):
            await fleet.client.delete(kinds.PODS, pod["metadata"]["name"], fleet.namespace, gracePeriodSeconds=0)


async def _node_fails(fleet):
    await asyncio.sleep(fleet.delay)
    if node := fleet.untouched_node():
        await fleet.steer_node(node, power="off")
        await asyncio.sleep(8)
        await fleet.steer_node(node, power=None)


def _fails_everywhere(name):
    async def background(fleet):
        """While it still has pods on nodes that the update has not reached: otherwise nobody could tell."""
        await asyncio.sleep(fleet.delay / 2)
        pods = [pod for node in fleet.untouched_nodes() for pod in fleet.pods_on(node) if app_of(pod) == name]
        if len(pods) > 1:
            fleet.judge.floors.pop(name, None)
            fleet.break_pods(lambda app, where: app == name)

    return background


async def _autoscaler(fleet):
    await asyncio.gather(_scale_up(fleet), _scale_down(fleet))


async def _scale_up(fleet):
    for number in itertools.count():
        while not (
            pending := [pod for pod in fleet.pods_on("") if condition(pod, "PodScheduled").get("status") == "False"]
        ):
            await asyncio.sleep(2)
        for pod in pending:
            subject = {"kind": "Pod"} | {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
            event = {"metadata": {"generateName": "scale-up-"}, "involvedObject": subject, "reason": "TriggeredScaleUp"}
            await fleet.client.create(kinds.EVENTS, event, fleet.namespace)
        await asyncio.sleep(fleet.rng.choice((5, 15, 35)))
        await fleet.add_node(f"new{number}", due=False)
        await asyncio.sleep(3)


async def _scale_down(fleet):
    """Removes one node that has had no app's pod for a while, unless it is marked."""

    def unneeded():
        marked = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
        nodes = (name for name, node in fleet.nodes.items() if marked not in node["metadata"].get("annotations", {}))
        return {name for name in nodes if all(app_of(pod) in ("agent", "store") for pod in fleet.pods_on(name))}

    while True:
        before = unneeded()
        await asyncio.sleep(4)
        if node := min(before & unneeded(), default=None):
            await fleet.set_taint(node, SCALE_DOWN)
            await asyncio.sleep(1)
            if node in unneeded():
                await fleet.client.delete(kinds.NODES, node)
                return
            await fleet.set_taint(node, SCALE_DOWN, present=False)


BACKGROUNDS = {
    "quiet": _nothing,
    "scaling": _scaling,
    "a workload is deleted": _workload_deleted,
    "a node is deleted": _node_deleted,
    "autoscaler": _autoscaler,
    "a node fails": _node_fails,
    "a workload fails": _fails_everywhere("web"),
    "an agent fails": _fails_everywhere("agent"),
}
