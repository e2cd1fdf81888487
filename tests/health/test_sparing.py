"""What fleet work does unasked to keep a workload serving, and when it gives that up."""

import asyncio

import pytest

from tests.health.test_recovery import APART
from tests.planning.snapshots import asking
from tests.roll.scene import Pool
from tests.support.controller import request, start_controller, until_phase
from tests.support.drains import draining, untouched_on
from tests.support.floor import add_volume, crowd, watch_floor
from tests.support.maintenances import until_waiting
from tests.support.policies import add_quota
from vacate import DrainError, DrainOptions, RollError
from vacate.api.maintenance import DrainSpec, Maintenance, MaintenanceSpec
from vacate.drain.config import DrainConfig
from vacate.drain.pod_decision import members_to_await
from vacate.kube import kinds
from vacate.kube.objects import Meta, PdbSpec, PodDisruptionBudget
from vacate.maintenance.drain_options import digest, drain_config
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until

FLEET = {"keep_one_ready": True, "surge_by_default": True, "timeout": 0}
CONFIG = {"actions": {"patch": {"command": ["true"]}}}


@pytest.mark.parametrize(
    ("pdb", "surges"),
    [
        (PdbSpec(min_available=1), True),
        (PdbSpec(max_unavailable=1), True),
        (PdbSpec(max_unavailable=0), False),
        (PdbSpec(max_unavailable="0%"), False),
        (PdbSpec(min_available="100%"), False),
    ],
)
def test_an_owner_who_allows_no_disruption_is_asked_first(pdb, surges):
    pdbs = [PodDisruptionBudget(Meta(), pdb)]
    assert DrainConfig(surge_by_default=True).surges_under(pdbs) == surges
    assert DrainConfig(surge=True).surges_under(pdbs)


def test_a_stored_false_stays_off_and_drains_nothing_again():
    stored, new = (
        Maintenance(Meta(), MaintenanceSpec(node_name="a", drain=DrainSpec(surge=value, wait_for_volumes=value)))
        for value in (False, None)
    )
    assert (drain_config(stored.spec).surges, drain_config(new.spec).surges) == (False, True)
    assert digest(stored) == digest(new)


MEMBERS = {
    "all are up": (3, "", "", 1, ""),
    "one is restarting": (5, "a", "a", 1, "a"),
    "the set allows two": (5, "a", "a", 2, ""),
    "or 40%, and two are": (5, "ab", "ab", "40%", "ab"),
    "one of five was broken": (5, "a", "", 1, ""),
    "two were, so the majority is at stake": (5, "ab", "", 1, "ab"),
    "one of three was": (3, "a", "", 1, "a"),
    "the majority has gone already": (5, "abc", "", 1, ""),
}


@pytest.mark.parametrize(("size", "down", "evicted", "allowed", "awaited"), MEMBERS.values(), ids=MEMBERS)
def test_which_members_of_a_stateful_set_are_awaited(size, down, evicted, allowed, awaited):
    assert members_to_await(size, set(down), set(evicted), allowed) == list(awaited)


@pytest.mark.parametrize("door", ["command", "library", "controller"])
async def test_a_single_replica_stays_up_with_no_flags(controlled, door):
    cluster, pool = controlled, await Pool.of(controlled, "a")
    slow = m.behaviour(start_after="500ms")
    await cluster.add(
        *(m.deployment(app, annotations=slow) for app in ("web", "api")), m.budget("api", minAvailable=1), running=2
    )
    await cluster.add_nodes("b")

    async with watch_floor(cluster, "web") as seen:
        if door == "command":
            assert (await cluster.vacate(*pool.arguments())).status == 0
        elif door == "library":
            async with cluster.connect() as library:
                await library.roll(lambda node: asyncio.sleep(0), "a", name="r")
        else:
            await start_controller(cluster, config=CONFIG)
            await request(cluster, "a", "a", steps=[{"action": "patch"}])
            await until_phase(cluster, "a", "Succeeded")

    assert seen.fewest_ready == 1 and await cluster.pods("a") == []


@pytest.mark.parametrize("cause", ["nowhere to go", "exceeded quota"])
async def test_a_surge_that_cannot_work_falls_back_at_once_as_the_plan_says(cluster, cause):
    pool = await Pool.of(cluster, "a")
    await cluster.add(m.deployment("web"), running=1)
    if cause == "exceeded quota":
        await cluster.add_nodes("b")
        await add_quota(cluster, {"pods": "1"})

    result = await cluster.vacate(*pool.arguments("-o=json"))

    plan, *events = result.json_lines
    assert result.status == 0 and {"CannotSurge", "LastReplica"} <= {item["code"] for item in plan["findings"]}
    assert [cause in event["message"] for event in events if event.get("code") == "CannotSurge"] == [True]


async def promise_a_node(cluster):
    async def pending():
        return [pod for pod in await cluster.pods() if pod.unschedulable]

    for pod in await until(pending, "a pod without a node"):
        subject = {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
        event = {"metadata": {"generateName": "up-"}, "involvedObject": subject, "reason": "TriggeredScaleUp"}
        await cluster.client.create(kinds.EVENTS, event, pod.namespace)


@pytest.mark.parametrize("workload", [m.deployment("web"), m.stateful_set("web", 2)], ids=["surge", "last ready"])
async def test_a_promised_node_is_awaited(cluster, clock, workload):
    await crowd(cluster, workload, running=workload["spec"]["replicas"], spare=())
    await cluster.add_nodes("full", allocatable={"pods": "0"})

    async with watch_floor(cluster, "web") as seen, draining(cluster, "a", **FLEET) as run:
        await promise_a_node(cluster)
        await clock.hurry(run.until("waiting", saying="that an autoscaler has promised"), 0.2)
        await clock.skip(120)
        await cluster.add_nodes("new")
        await run.result()

    assert seen.fewest_ready == 1 and not run.seen("warning")


@pytest.mark.parametrize("explicit", [False, True])
async def test_without_a_promise_only_an_explicit_surge_goes_on_waiting(cluster, clock, explicit):
    await crowd(cluster, m.deployment("web"), running=1, spare=())
    await cluster.add_nodes("full", allocatable={"pods": "0"})

    async with draining(cluster, "a", surge=explicit, **FLEET) as run:
        await run.until("waiting", saying="nowhere to go")
        for _ in range(8):
            await clock.skip(5)
            await asyncio.sleep(0.05)
        if explicit:
            assert not run.seen("warning") and not run.task.done()
        else:
            await run.result()
            assert [event.code for event in run.seen("warning")] == ["CannotSurge"]


async def test_a_replacement_that_does_not_start_fails_the_node_and_the_old_pod_stays(cluster, clock):
    await crowd(cluster, m.deployment("web"), running=1, spare=())
    await cluster.add_nodes("b", annotations=m.behaviour(waiting="ImagePullBackOff"))

    async with draining(cluster, "a", ready_timeout=900, **FLEET) as run:
        await run.until("waiting", saying="on b (ImagePullBackOff")
        await clock.skip(900)
        with pytest.raises(DrainError, match=r"after 15m.*--surge=false"):
            await run.result()

    assert len(await untouched_on(cluster, "a")) == 1


async def test_of_two_drains_that_need_each_others_room_one_gives_way(cluster, clock):
    pool = await Pool.of(cluster, "a", allocatable={"cpu": "2"})
    await cluster.add(m.deployment("one", containers=asking(cpu="1")), running=1)
    await Pool.of(cluster, "b", allocatable={"cpu": "2"})
    await cluster.add(m.deployment("two", containers=asking(cpu="1"), affinity=m.prefer("b")), running=2)

    async with watch_floor(cluster, "one") as one, watch_floor(cluster, "two") as two:
        roll = asyncio.create_task(pool.roll(DrainConfig(**FLEET), max_unavailable="2", canary=0))
        await pool.until("waiting", "b", "while a is away")
        await clock.hurry(pool.until_code("GaveWay", "b"), 1)
        await roll

    assert (one.fewest_ready, two.fewest_ready, pool.ran) == (1, 1, ["a", "b"])


async def test_a_stateful_set_moves_one_member_at_a_time_across_nodes(cluster):
    pool = await Pool.of(cluster, "abcde")
    await cluster.add(m.stateful_set("db", 5, affinity=APART, annotations=m.behaviour(start_after="400ms")), running=5)

    async with watch_floor(cluster, "db") as seen:
        await pool.roll(DrainConfig(**FLEET), max_unavailable="5", canary=0)

    assert seen.fewest_ready == 4


async def test_members_that_can_return_only_to_this_node_are_not_awaited(cluster):
    await crowd(cluster, m.stateful_set("db", 2, nodeSelector={"kubernetes.io/hostname": "a"}), running=2)
    await cluster.client.patch(kinds.STATEFUL_SETS, "db", {"spec": {"replicas": 3}}, cluster.namespace)
    await cluster.add(running=3)

    async with draining(cluster, "a", **FLEET) as run:
        await run.until("warning", code="NoOtherNode")
        await run.until("waiting", code="LastReady")


async def test_a_step_waits_for_volumes_to_detach_but_not_for_ever(controlled, clock):
    cluster, pool = controlled, await Pool.of(controlled, "a")
    await cluster.add(m.stateful_set("db", volumes=await add_volume(cluster, "data", "ReadWriteOnce")), running=1)
    spec = {
        "attacher": "disk.example",
        "nodeName": "a",
        "source": {"persistentVolumeName": f"{cluster.namespace}-data"},
    }
    await cluster.add_global(m.manifest("storage.k8s.io/v1", "VolumeAttachment", cluster.namespace, spec=spec))

    roll = asyncio.create_task(pool.roll(DrainConfig(volumes_by_default=True)))
    await pool.until("waiting", "a", "still attached")
    assert pool.ran == []
    await clock.skip(120)
    await roll
    assert [event.code for event in pool.events if event.type == "warning"] == ["VolumesAttached"]

    await start_controller(cluster, config=CONFIG)
    await request(cluster, "a", "a", steps=[{"action": "patch"}])
    await until_waiting(cluster, "a", "still attached")
    await cluster.client.delete(kinds.VOLUME_ATTACHMENTS, cluster.namespace)
    await until_phase(cluster, "a", "Succeeded")


async def test_the_only_pod_behind_a_webhook_on_pods_is_a_blocker_unless_it_can_surge(cluster):
    ports = [{"port": 443}]
    service = m.manifest("v1", "Service", "gate", spec={"selector": {"app": "gate"}, "ports": ports})
    await crowd(cluster, m.deployment("gate"), service, running=1)
    webhook = {
        "name": "gate.example.com",
        "clientConfig": {"service": {"namespace": cluster.namespace, "name": "gate"}},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind = "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"
    await cluster.add_global(m.manifest(*kind, cluster.namespace, webhooks=[webhook]))

    async with cluster.connect() as library:
        assert [item.code for item in (await library.plan("a")).blockers] == ["WebhookOutage"]
        assert (await library.plan("a", DrainOptions(surge=True))).verdict == "ok"
        with pytest.raises(RollError, match=r"last ready pod behind webhook gate\.example\.com"):
            await library.roll(lambda node: asyncio.sleep(0), "a", name="r", plan=False, surge=False)

    assert len(await untouched_on(cluster, "a")) == 1
