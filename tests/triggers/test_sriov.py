"""The example rule, a real controller, and a simulated config daemon."""

import asyncio

import pytest

from tests.support.actions import Actions, steps
from tests.support.controller import request, start_controller, until_gone
from tests.support.drains import names_on
from tests.support.maintenances import cordoned, until_waiting
from tests.support.triggers import edit_rule, example, until_maintenance, until_rule
from tests.support.upgrades import requested_nodes, until_event, until_rule_status
from vacate.api.history import RECORDS
from vacate.api.maintenance import MAINTENANCES
from vacate.api.rule import RULES
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES, PDBS
from vacate.sandbox import manifests, sriov, stage
from vacate.sandbox.manifests import manifest
from vacate.sandbox.sriov import MACHINE_CONFIG_POOLS, PREFIX

pytestmark = pytest.mark.usefixtures("controlled")


async def add_nodes(cluster, *names, labels=None, marked=True):
    await sriov.install(cluster.client)
    await cluster.add_nodes(*names, labels=labels, allocatable={sriov.RESOURCE: "8"})
    await cluster.add(*(sriov.node_state(name, marked=marked) for name in names))
    return [sriov.ConfigDaemon(cluster.client, cluster.namespace, name, seconds=60) for name in names]


async def add_rule(cluster, name="sriov", drain=None, **spec):
    (rule,) = example("sriov.yaml")
    rule["metadata"]["name"] = name
    rule["spec"]["trigger"]["sriov"]["namespace"] = cluster.namespace
    rule["spec"]["template"]["drain"] |= drain or {}
    rule["spec"] |= spec
    await stage.create(cluster.client, rule)


def user(name, node, **options):
    return manifests.pod(name, node, containers=sriov.containers(), **options)


async def until_queued(cluster, node, behind):
    await until_maintenance(cluster, f"sriov.{node}", lambda m: behind in m.status.waiting_for, f"behind {behind}")


async def until_no_rule(cluster):
    async def gone():
        return not await cluster.client.list(RULES)

    await stage.until(gone, "the rule to go")


async def test_the_example_drains_in_part_or_in_full_and_survives_a_restart(cluster):
    a, b = await add_nodes(cluster, "a", "b")
    (unmarked,) = await add_nodes(cluster, "unmarked", marked=False)
    await cluster.add_nodes("stateless")
    scratch = [{"name": "tmp", "emptyDir": {}}]
    pods = [user("vnf-a", "a", volumes=scratch), manifests.pod("web-a", "a"), user("vnf-b", "b")]
    await cluster.add(*pods, manifests.pod("web-b", "b"), running=4)
    await unmarked.ask("Reboot_Required")
    await cluster.patch_node("stateless", {"metadata": {"annotations": {PREFIX + "state": "Reboot_Required"}}})
    await add_rule(cluster)
    controller = await start_controller(cluster, "--lease-duration=3s")

    await asyncio.gather(a.until_ready(), b.until_ready())
    assert (await cluster.node("a")).annotations[PREFIX + "state"] == "Idle"
    await a.ask("Drain_Required")
    await a.until_told("DrainComplete")
    assert (await names_on(cluster, "a"), await cordoned(cluster)) == (["web-a"], ["a"])
    event = await until_event(cluster, "a", "node drain completed")
    assert (event["reason"], event["involvedObject"]["kind"]) == ("DrainController", "SriovNetworkNodeState")

    # The default pool of one is full. While it waits, the daemon revises its request.
    await b.ask("Drain_Required")
    await until_queued(cluster, "b", "sriov/(default)")
    assert await b.told() == "Idle"
    first = await cluster.client.get(MAINTENANCES, "sriov.b")
    await controller.command.kill()
    await b.ask("Reboot_Required")
    await a.ask("Idle")
    await start_controller(cluster, "--lease-duration=3s")

    await a.until_told("Idle")
    assert not (await cluster.node("a")).cordoned
    await b.until_told("DrainComplete")
    assert (await names_on(cluster, "b"), await cordoned(cluster)) == ([], ["b"])
    assert (await cluster.client.get(MAINTENANCES, "sriov.b")).uid == first.uid
    await b.ask("Idle")
    await b.until_told("Idle")
    assert (await cordoned(cluster), await requested_nodes(cluster), await unmarked.told()) == ([], [], None)

    async def history_of_b():
        return [item.data.reason for item in await cluster.client.list(RECORDS) if item.data and item.data.node == "b"]

    assert await stage.until(history_of_b, "its history") == ["the SR-IOV config daemon says Reboot_Required"]

    await edit_rule(cluster, "sriov", trigger={"sriov": {"unmarkedNodes": True}})
    await unmarked.until_told("DrainComplete")
    assert await requested_nodes(cluster) == ["unmarked"]


async def test_a_failed_drain_holds_the_node_and_retries_until_it_succeeds_or_the_daemon_is_idle(cluster):
    a, _ = await add_nodes(cluster, "a", "b")
    await cluster.add(user("vnf", "a"), manifests.budget("vnf", minAvailable=1), running=1)
    await add_rule(cluster, drain={"timeout": "1s", "backoff": "50ms", "maxAttempts": 1, "onFailure": "Release"})
    await start_controller(cluster)
    await a.until_ready()

    await a.ask("Drain_Required")
    await until_maintenance(cluster, "sriov.a", lambda m: m.status.attempts >= 2, "two failed attempts")
    assert (await a.told(), await cordoned(cluster)) == ("Draining", ["a"])
    assert (await until_event(cluster, "a", "failed to drain node"))["type"] == "Warning"
    assert "vnf" in await until_rule(cluster, "sriov", "NodeStuck")
    await a.ask("Idle")
    await a.until_told("Idle")
    assert (await names_on(cluster, "a"), await cordoned(cluster)) == (["vnf"], [])

    await a.ask("Drain_Required")
    await until_maintenance(cluster, "sriov.a", lambda m: m.status.attempts, "a failed attempt")
    await cluster.client.delete(PDBS, "vnf", cluster.namespace)
    await a.until_told("DrainComplete")
    await until_rule(cluster, "sriov", "Running")

    # The daemon may reboot on DrainComplete, so the word does not outlive the cordon.
    await cluster.patch_node("a", {"spec": {"unschedulable": False}})
    await a.until_told("Draining")
    await until_event(cluster, "a", "vacate retry sriov.a")
    await a.ask("Drain_Perhaps")
    await until_event(cluster, "a", "unknown value 'Drain_Perhaps'")
    await a.ask("Idle")
    await a.until_told("Idle")


async def test_a_pod_that_lands_after_the_drain_is_evicted_before_the_daemon_is_told(cluster, proxy):
    a, _ = await add_nodes(cluster, "a", "b")
    await add_rule(cluster)
    landed = []

    async def land_a_pod(call):
        if not landed and call.path.endswith("/sriov.a/status") and b'"phase":"Drained"' in call.body:
            landed.append(await cluster.add(manifests.pod("late", "a")))

    proxy.fault = land_a_pod
    await start_controller(cluster, proxy=proxy)
    await a.until_ready()
    await a.ask("Reboot_Required")
    await a.until_told("DrainComplete")
    assert (len(landed), await names_on(cluster, "a")) == (1, [])


async def test_pool_configs_set_the_limits(cluster):
    edge = await add_nodes(cluster, "e1", "e2", "e3", labels={"zone": "edge"})
    (tiny,) = await add_nodes(cluster, "tiny", labels={"zone": "tiny"})
    (both,) = await add_nodes(cluster, "both", labels={"zone": "edge", "rack": "7"})
    await cluster.add(
        sriov.pool_config("edge", {"zone": "edge"}, maxUnavailable="74%"),
        sriov.pool_config("tiny", {"zone": "tiny"}, maxUnavailable="99%"),
        sriov.pool_config("rack", {"rack": "7"}),
        sriov.pool_config("offload", ovsHardwareOffloadConfig={"name": "worker"}, maxUnavailable=0),
    )
    await add_rule(cluster)
    await start_controller(cluster)
    await asyncio.gather(*(daemon.until_ready() for daemon in (*edge, tiny, both)))

    for daemon in edge[:2]:
        await daemon.ask("Drain_Required")
        await daemon.until_told("DrainComplete")
    for daemon in (edge[2], tiny, both):
        await daemon.ask("Drain_Required")
    await until_queued(cluster, "e3", "sriov/edge")
    await until_queued(cluster, "tiny", "sriov/tiny")
    await until_event(cluster, "both", "more than one pool (sriov/edge, sriov/rack)")
    assert await cordoned(cluster) == ["e1", "e2"]
    assert await requested_nodes(cluster) == ["e1", "e2", "e3", "tiny"]

    await edge[0].ask("Idle")
    await edge[2].until_told("DrainComplete")
    await cluster.client.patch(sriov.POOL_CONFIGS, "tiny", {"spec": {"maxUnavailable": "lots"}}, cluster.namespace)
    assert "maxUnavailable is 'lots'" in await until_rule(cluster, "sriov", "InvalidPool")
    await cluster.client.patch(sriov.POOL_CONFIGS, "tiny", {"spec": {"maxUnavailable": None}}, cluster.namespace)
    await tiny.until_told("DrainComplete")
    assert await both.told() == "Idle"


async def test_the_only_node_reboots_undrained_but_is_drained_in_part_as_usual(cluster):
    (only,) = await add_nodes(cluster, "only")
    await cluster.add(user("vnf", "only"), manifests.pod("web", "only"), running=2)
    await add_rule(cluster)
    await start_controller(cluster)

    cordons = []
    async with Informer(cluster.client, NODES) as nodes:
        with nodes.listen(lambda _, node: cordons.append(node.cordoned)):
            await only.reconfigure(reboot=True)
    assert set(cordons) == {False}
    assert await names_on(cluster, "only") == ["vnf", "web"]

    await only.ask("Drain_Required")
    await only.until_told("DrainComplete")
    assert (await names_on(cluster, "only"), await cordoned(cluster)) == (["web"], ["only"])


async def add_openshift(cluster, *nodes, topology="HighlyAvailable", applied="rendered-2", paused=False):
    await sriov.install_openshift(cluster.client)
    group = MACHINE_CONFIG_POOLS.api_version
    spec = {"nodeSelector": {}, "paused": paused, "configuration": {"name": "rendered-2"}}
    _, pool = await cluster.add_global(
        manifest("config.openshift.io/v1", "Infrastructure", "cluster", status={"controlPlaneTopology": topology}),
        manifest(group, "MachineConfigPool", "worker", spec=spec, status={"configuration": {"name": applied}}),
    )
    owner = {"apiVersion": group, "kind": "MachineConfigPool", "name": "worker", "uid": pool.uid}
    metadata = {"name": "rendered-2", "ownerReferences": [owner]}
    await cluster.add_global(manifest(group, "MachineConfig", "", metadata=metadata))
    for node in nodes:
        annotations = {"machineconfiguration.openshift.io/desiredConfig": "rendered-2"}
        await cluster.patch_node(node, {"metadata": {"annotations": annotations}})


async def machine_pool(cluster):
    pool = await cluster.raw(MACHINE_CONFIG_POOLS, "worker")
    return pool["spec"]["paused"], pool["metadata"].get("annotations", {}).get(PREFIX + "state")


async def test_a_machine_config_pool_is_paused_from_the_first_drain_to_the_last(cluster):
    a, b, stray = await add_nodes(cluster, "a", "b", "stray")
    await add_openshift(cluster, "a", "b", applied="rendered-1")
    await add_rule(cluster)
    await start_controller(cluster)
    await asyncio.gather(a.until_ready(), b.until_ready(), stray.until_ready())

    await a.ask("Reboot_Required")
    await until_queued(cluster, "a", "MachineConfigPool worker")
    assert (await cordoned(cluster), await machine_pool(cluster)) == ([], (False, None))
    await cluster.client.patch(MACHINE_CONFIG_POOLS, "worker", {"status": {"configuration": {"name": "rendered-2"}}})
    await a.until_told("DrainComplete")
    assert await machine_pool(cluster) == (True, "Paused")

    await b.ask("Drain_Required")
    await a.ask("Idle")
    before = await cluster.client.get(MACHINE_CONFIG_POOLS, "worker")
    await b.until_told("DrainComplete")
    assert await cluster.client.get(MACHINE_CONFIG_POOLS, "worker") == before
    await b.ask("Idle")

    async def resumed():
        return await machine_pool(cluster) == (False, "Idle")

    await stage.until(resumed, "the pool to be unpaused")
    assert await cordoned(cluster) == []

    # An administrator's own pause is not ours to lift.
    await cluster.client.patch(MACHINE_CONFIG_POOLS, "worker", {"spec": {"paused": True}})
    await a.reconfigure()
    await stray.ask("Drain_Required")
    assert "stray: cannot find its MachineConfigPool" in await until_rule(cluster, "sriov", "RequestFailed")
    assert (await cordoned(cluster), await machine_pool(cluster)) == ([], (True, "Idle"))


async def test_a_deleted_rule_finishes_its_handshakes_and_unpauses_before_it_goes(cluster):
    a, b = await add_nodes(cluster, "a", "b")
    await add_openshift(cluster, "a", "b", applied="rendered-2")
    await add_rule(cluster)
    controller = await start_controller(cluster, "--lease-duration=3s")
    await asyncio.gather(a.until_ready(), b.until_ready())
    await a.ask("Reboot_Required")
    await a.until_told("DrainComplete")
    await b.ask("Drain_Required")
    await until_queued(cluster, "b", "sriov/(default)")

    await controller.command.kill()
    await cluster.client.delete(RULES, "sriov")
    await start_controller(cluster, "--lease-duration=3s")
    await until_gone(cluster, "sriov.b")
    await until_rule_status(
        cluster, "sriov", lambda s: s.conditions[0].message.endswith("finished with a"), "waiting for a"
    )
    assert (await a.told(), await cordoned(cluster)) == ("DrainComplete", ["a"])
    assert await machine_pool(cluster) == (True, "Paused")

    await a.ask("Idle")
    await until_no_rule(cluster)
    assert (await a.told(), await b.told(), await cordoned(cluster)) == ("Idle", "Idle", [])
    assert (await machine_pool(cluster), await requested_nodes(cluster)) == ((False, "Idle"), [])


async def test_an_idle_rule_can_be_deleted_with_no_controller(cluster):
    a, _ = await add_nodes(cluster, "a", "b")
    await add_rule(cluster)
    controller = await start_controller(cluster)
    await a.reconfigure()

    async def free():
        return not (await cluster.client.get(RULES, "sriov")).metadata.finalizers

    await stage.until(free, "the rule's finalizer to be removed")
    await controller.command.kill()
    await cluster.client.delete(RULES, "sriov")
    assert await cluster.client.list(RULES) == []


@pytest.mark.parametrize(
    "edit",
    [
        {"dryRun": True},
        {"template": {"cordon": "Immediately"}},
        {"trigger": {"sriov": None, "condition": {"type": "KernelDeadlock"}}},
    ],
    ids=["a dry run", "an invalid template", "another trigger"],
)
async def test_a_deleted_rule_that_can_finish_nothing_goes_and_its_node_stays_held(cluster, edit):
    a, _ = await add_nodes(cluster, "a", "b")
    await add_rule(cluster)
    await start_controller(cluster)
    await a.until_ready()
    await a.ask("Drain_Required")
    await a.until_told("DrainComplete")
    await cluster.client.delete(RULES, "sriov")
    await until_rule(cluster, "sriov", "Deleting")
    await edit_rule(cluster, "sriov", **edit)
    await until_no_rule(cluster)
    assert await cordoned(cluster) == ["a"]


async def test_with_a_hosted_control_plane_nothing_is_paused(cluster):
    a, _ = await add_nodes(cluster, "a", "b")
    await add_openshift(cluster, "a", topology="External", applied="rendered-1")
    await add_rule(cluster)
    await start_controller(cluster)
    await a.reconfigure()
    assert await machine_pool(cluster) == (False, None)


async def test_a_rule_waits_for_its_crds_and_obeys_dry_run_and_its_selector(cluster):
    definition = "sriovnetworknodestates.sriovnetwork.openshift.io"
    await cluster.client.delete(sriov.DEFINITIONS, definition)

    async def undefined():
        return not await cluster.client.find(sriov.DEFINITIONS, definition)

    await stage.until(undefined, "the CRD to go")
    await cluster.add_nodes("plain")
    await add_rule(cluster, dryRun=True, nodeSelector={"matchLabels": {"ours": "yes"}})
    await start_controller(cluster)
    assert "Install it" in await until_rule(cluster, "sriov", "MissingCRD")
    spec = {"nodeName": "plain"}
    await stage.create(cluster.client, manifest(MAINTENANCES.api_version, "Maintenance", "other", spec=spec))
    await until_maintenance(cluster, "other", lambda m: m.status.phase == "Drained", "drained")
    await cluster.client.delete(MAINTENANCES, "other")
    await until_gone(cluster, "other")

    (ours,) = await add_nodes(cluster, "ours", labels={"ours": "yes"})
    (theirs,) = await add_nodes(cluster, "theirs")
    await theirs.ask("Drain_Required")
    await ours.ask("Drain_Required")
    await until_rule_status(cluster, "sriov", lambda status: status.would_request == "ours", "would ask for ours")
    await until_rule(cluster, "sriov", "Running")
    assert (await requested_nodes(cluster), await ours.told()) == ([], None)

    await edit_rule(cluster, "sriov", dryRun=False)
    await ours.until_told("DrainComplete")
    assert (await requested_nodes(cluster), await theirs.told()) == (["ours"], None)

    # A second rule leaves the handshake to the first, which finishes it though the node has left both.
    await add_rule(cluster, "second", nodeSelector={"matchLabels": {"ours": "yes"}})
    assert "rule sriov drains it too" in await until_rule(cluster, "second", "NodeStuck")
    assert (await requested_nodes(cluster), await ours.told()) == (["ours"], "DrainComplete")
    await cluster.patch_node("ours", {"metadata": {"labels": {"ours": None}}})
    await ours.ask("Idle")
    await ours.until_told("Idle")
    assert await cordoned(cluster) == []


async def test_many_daemons_at_once_keep_to_their_pool(cluster):
    daemons = await add_nodes(cluster, *(f"n{number}" for number in range(10)))
    await cluster.add(sriov.pool_config("all", maxUnavailable=3))
    await add_rule(cluster)
    await start_controller(cluster)

    counts = []
    async with Informer(cluster.client, NODES) as nodes:
        with nodes.listen(lambda *_: counts.append(sum(node.cordoned for node in nodes.values()))):
            await asyncio.gather(*(daemon.reconfigure(reboot=bool(at % 2)) for at, daemon in enumerate(daemons)))
    assert 1 <= max(counts) <= 3
    assert (await cordoned(cluster), await requested_nodes(cluster)) == ([], [])


async def test_the_daemon_and_a_step_on_its_node_take_turns(cluster):
    (a,), actions = await add_nodes(cluster, "a"), Actions(cluster)
    await add_rule(cluster)
    await start_controller(cluster, config=actions.config("flash", "tune"))
    await a.until_ready()
    actions.hold("flash")
    await request(cluster, "flash", "a", steps=steps("flash"))
    await actions.until_ran("flash a")

    await a.ask("Reboot_Required")
    await until_rule_status(
        cluster, "sriov", lambda status: "Maintenance flash" in status.conditions[0].message, "to wait"
    )
    assert await a.told() == "Draining"
    actions.let_pass("flash")
    await a.until_told("DrainComplete")

    await request(cluster, "tune", "a", steps=steps("tune"))
    await until_waiting(cluster, "tune", "is working on node a")
    assert actions.ran == ["flash a"]
    await a.ask("Idle")
    await actions.until_ran("tune a")
