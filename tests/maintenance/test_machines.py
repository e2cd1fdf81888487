"""A step reaches only the machine that its Maintenance was admitted for."""

import pytest

from tests.support.actions import Actions, steps
from tests.support.controller import add_pool, kill_controller, request, start_controller, until_phase
from tests.support.maintenances import cordoned, until_reason, until_waiting
from vacate.kube.kinds import NODES
from vacate.maintenance.settings import Action
from vacate.sandbox import manifests as m

OLD, NEW = {"providerID": "cloud:///old"}, {"providerID": "cloud:///new"}


async def test_a_restart_does_not_terminate_the_machine_that_has_taken_the_name(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a", **OLD)
    controller = await start_controller(cluster, config=actions.config("terminate"))
    actions.hold("terminate")
    await request(cluster, "retire", "a", steps=steps("terminate"), afterSteps="Remove")
    await actions.until_ran("terminate a")

    await kill_controller(cluster, controller)
    await cluster.register_anew("a", **NEW)
    await cluster.add(m.deployment("web"), running=1)
    actions.let_pass("terminate")
    await start_controller(cluster, config=actions.config("terminate"))

    await until_phase(cluster, "retire", "Succeeded")
    assert (actions.ran, await cordoned(cluster), len(await cluster.pods("a"))) == (["terminate a"], [], 1)


async def test_once_its_node_has_gone_a_step_gets_the_recorded_machine_or_does_not_run(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a", **OLD)
    await start_controller(cluster, config=actions.config("delete", "wipe", terminate="{provider-id}"))
    actions.hold("delete")
    await request(cluster, "retire", "a", steps=steps("delete", "terminate", "wipe"), afterSteps="Remove")
    await actions.until_ran("delete a")
    await cluster.register_anew("a", **NEW)
    actions.let_pass("delete")

    failure = (await until_phase(cluster, "retire", "Failed")).status.failure
    assert "a new Node, a, has its name or address" in failure
    assert (actions.ran, await cordoned(cluster)) == (["delete a", "terminate cloud:///old"], [])


@pytest.mark.parametrize(
    ("machine", "phase", "ran"), [(OLD, "Succeeded", 2), (NEW, "Failed", 1)], ids=["same", "other"]
)
async def test_steps_go_on_after_a_reboot_only_on_the_same_machine(controlled, machine, phase, ran):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a", **OLD)
    await start_controller(cluster, config=actions.config("reimage", "tune"))
    await request(cluster, "work", "a", steps=steps("reimage", expectReboot=True) + steps("tune"))
    await actions.until_ran("reimage a")
    await cluster.register_anew("a", **machine)

    await until_phase(cluster, "work", phase)
    assert (actions.ran, await cordoned(cluster)) == (["reimage a", "tune a"][:ran], [])


async def test_a_retirement_counts_in_a_later_pool_until_a_node_that_is_new_has_come(controlled):
    cluster, actions, labels = controlled, Actions(controlled), {"pool": "x"}
    await cluster.add_nodes("a", "b", "flaky", labels=labels)
    await cluster.power_off("flaky")
    await add_pool(cluster, "wide", maxUnavailable=3)
    await start_controller(cluster, config=actions.config("terminate"))
    await request(cluster, "retire", "a", steps=steps("terminate"), afterSteps="Remove")
    await until_waiting(cluster, "retire", "to be deleted")
    await cluster.client.delete(NODES, "a")
    await until_waiting(cluster, "retire", "a replacement")

    await add_pool(cluster, "x", maxUnavailable=1, nodeSelector={"matchLabels": labels})
    await cluster.power_on("flaky")
    await cluster.add_nodes("of-another-pool")
    await request(cluster, "next", "b")
    assert "held: a" in (await until_reason(cluster, "next", "PoolFull")).waiting_for
    await until_phase(cluster, "retire", "Restoring")

    (new,) = await cluster.add_nodes("new", labels=labels)
    assert (await until_phase(cluster, "retire", "Succeeded")).status.replacement == new.uid
    await until_phase(cluster, "next", "Drained")


BY_ID = {
    "its provider ID": (Action(command=("x", "{provider-id}")), True),
    "the same from the environment": (Action(command=("sh", "-c", "x $VACATE_PROVIDER_ID")), True),
    "its name too": (Action(command=("x", "{provider-id}", "{node}")), False),
    "its address": (Action(command=("x", "{address}")), False),
    "whatever a script reads": (Action(command=("x",)), False),
    "a Job on the node": (Action(job={"spec": {"containers": [{"args": ["{provider-id}"]}]}}), False),
}


@pytest.mark.parametrize(("action", "expected"), BY_ID.values(), ids=BY_ID)
def test_which_actions_cannot_reach_a_successor(action, expected):
    assert action.goes_by_provider_id == expected
