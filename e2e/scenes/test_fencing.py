"""The rule in examples/fencing.yaml frees the pods of dead nodes, and leaves those alone that are only cut off."""

import asyncio

from e2e.rig import workloads
from e2e.rig.cluster import PODS, condition, is_ready
from vacate.sandbox import manifests
from vacate.sandbox.stage import until

FOR_SECONDS = 20  # nodes that are cut off together turn Unknown up to 15 s apart


async def nodes_without_the_leader(cluster, controller):
    return sorted(cluster.nodes.keys() - {(await controller.leader())["spec"]["nodeName"]})


async def test_a_partition_of_most_nodes_fences_nobody(cluster, controller):
    cut_off = await nodes_without_the_leader(cluster, controller)
    await controller.add_rule("fencing.yaml", **{"for": f"{FOR_SECONDS}s"})

    async def unknown():
        return condition(await cluster.node(cut_off[0]), "Ready")["status"] == "Unknown"

    try:
        for name in cut_off:
            await cluster.nodes[name].set_connected(False)
        await until(unknown, "a node to be Unknown", 120)
        await asyncio.sleep(FOR_SECONDS + 5)
        assert await controller.rule_reason("fence") == "TooManyNodes"
    finally:
        for name in cut_off:
            await cluster.nodes[name].set_connected(True)

    await cluster.power_on_all()
    assert (cluster.bmc.calls, await cluster.cordoned()) == ([], [])


async def test_one_dead_node_is_fenced_and_then_a_second(cluster, controller):
    first, second = await nodes_without_the_leader(cluster, controller)
    await workloads.start_on(cluster, first, manifests.stateful_set("db", **workloads.server(start_seconds=0)))
    await controller.add_rule("fencing.yaml", **{"for": "1s"})

    async def moved():
        """Kubernetes alone never replaces a StatefulSet's pod on a dead node."""
        homes = [pod["spec"]["nodeName"] for pod in await cluster.list(PODS) if is_ready(pod)]
        return any(cluster.nodes[name].is_on for name in homes)

    for name in (first, second):
        await cluster.nodes[name].power_off()

        async def requested(name=name):
            return name in await controller.statuses()

        await until(requested, f"a request for {name}", 120)
        await controller.until_phase("Restoring", name)
        await until(moved, "the pod to be Ready on a live node", 240)

    assert [(call.operation, call.node) for call in cluster.bmc.calls] == [("power-off", first), ("power-off", second)]
    assert all(call.caller not in (None, call.node) for call in cluster.bmc.calls)
    assert "db-0" in cluster.bmc.calls[0].pods, "the pod must not be replaced before the machine is off"

    await cluster.power_on_all()  # and with no taint

    async def uncordoned():
        return not await cluster.cordoned()

    await until(uncordoned, "the nodes to be uncordoned")
