"""A Maintenance's life, on the real control plane."""

from tests.support.controller import add_pool, request, start_controller, until_gone, until_phase
from tests.support.maintenances import (
    change,
    cordoned,
    event_reasons,
    release,
    until_reason,
    until_schedulable,
    until_status,
    until_waiting,
)
from vacate.api.keys import HELD_BY, RETRY
from vacate.api.maintenance import MAINTENANCES
from vacate.kube.kinds import NODES, PDBS
from vacate.nodes.cordon import hold
from vacate.nodes.record import Holder, holders
from vacate.sandbox import manifests as m
from vacate.sandbox import stage


def apps(pods):
    return sorted(pod.labels["app"] for pod in pods)


async def test_a_node_is_drained_held_and_released(controlled):
    cluster = controlled
    await cluster.add_nodes("held-1", "b", labels={"scale-down": "yes"})
    web = m.deployment("web", 3, affinity=m.prefer("held-1"))
    await cluster.add(web, m.budget("web", maxUnavailable=1), m.daemon_set("agent"), running=5)
    controller = await start_controller(cluster)
    marks = {"labels": {"scale-down": "no", "excluded": "true"}, "annotations": {"note": "x"}}

    await request(cluster, "one", "held-1", requestor="team", reason="firmware", whileHeld=marks)
    waited = await cluster.kubectl("wait", "--for=condition=Drained", "maintenance/one", "--timeout=60s")

    assert waited.status == 0, waited.err
    node = await cluster.node("held-1")
    assert node.cordoned and node.labels["scale-down"] == "no" and node.annotations["note"] == "x"
    assert [(holder.by, holder.reason) for holder in holders(node)] == [("team", "firmware")]
    assert apps(await cluster.pods("held-1")) == ["agent"]

    await release(cluster, "one")

    node = await cluster.node("held-1")
    assert not node.cordoned
    assert (node.labels["scale-down"], "excluded" in node.labels, node.annotations) == ("yes", False, {})
    draino = [f"{verb}{end}" for verb in ("Cordon", "Drain", "Uncordon") for end in ("Starting", "Succeeded")]
    await event_reasons(cluster, "held-1", [*draino, "DrainScheduled"])
    assert "DrainSucceeded" in (await cluster.kubectl("describe", "node", "held-1")).out
    metrics = (await controller.get("/metrics"))[1].splitlines()
    for name in ("cordons", "drains", "uncordons"):
        assert f'vacate_{name}_total{{result="succeeded"}} 1.0' in metrics


async def test_nodes_that_are_missing_replaced_or_cordoned_already(controlled):
    cluster = controlled
    await add_pool(cluster, "all", maxUnavailable=5)
    await cluster.add_nodes("replaced", "deleted", "shared")
    await cluster.add_nodes("theirs", unschedulable=True)
    await start_controller(cluster, config={"expireAfter": "1h"})
    for name in ("late", "replaced", "deleted", "theirs", "shared"):
        await request(cluster, name, name)
    await request(cluster, "shared-too", "shared")

    status = await until_reason(cluster, "late", "NodeNotFound")
    assert (status.phase, status.condition("Admitted").reason) == ("Pending", "NodeNotFound")
    await cluster.add_nodes("late")
    for name in ("late", "replaced", "deleted", "theirs", "shared", "shared-too"):
        await until_phase(cluster, name, "Drained")

    await cluster.client.delete(NODES, "deleted")
    await cluster.client.delete(NODES, "replaced")
    await cluster.add_nodes("replaced")
    for name in ("deleted", "replaced"):
        status = (await until_phase(cluster, name, "Failed")).status
        assert (status.failure_reason, status.admitted_at) == ("NodeGone", None)

    await release(cluster, "theirs")
    await release(cluster, "shared")
    assert await cordoned(cluster) == ["late", "shared", "theirs"]
    assert HELD_BY not in (await cluster.node("theirs")).annotations
    await release(cluster, "shared-too")
    assert await cordoned(cluster) == ["late", "theirs"]


async def test_an_uncordon_by_someone_else_stops_it_while_draining_and_while_queued(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b")
    await cluster.add(m.deployment("db", affinity=m.prefer("a")), m.budget("db", minAvailable=1), running=1)
    await cluster.add(m.deployment("web", affinity=m.prefer("b")), running=2)
    controller = await start_controller(cluster)
    await request(cluster, "draining", "a", drain={"surge": False})
    await until_waiting(cluster, "draining", f"{cluster.namespace}/db")
    await request(cluster, "queued", "b", cordon="Immediately")
    await until_status(
        cluster, "queued", lambda status: status.cordoned_at and status.condition("Admitted").reason == "PoolFull"
    )
    before = {pod.uid for pod in await cluster.pods()}

    for name, node in (("queued", "b"), ("draining", "a")):
        await cluster.patch_node(node, {"spec": {"unschedulable": None}})
        status = (await until_phase(cluster, name, "Failed")).status
        assert status.failure_reason == "Uncordoned"

    assert await cordoned(cluster) == []
    assert {pod.uid for pod in await cluster.pods() if pod.healthy} == before
    assert (
        f'vacate_budget_blocked_seconds_total{{budget="{cluster.namespace}/db"}}'
        in (await controller.get("/metrics"))[1]
    )
    await change(cluster, "queued", metadata={"annotations": {RETRY: "1"}})
    await until_phase(cluster, "queued", "Drained")


async def test_a_failed_drain_releases_the_node_at_once_unless_told_to_hold(controlled):
    cluster = controlled
    await add_pool(cluster, "slow", maxUnavailable=1, minInterval="1h", nodeSelector={"matchLabels": {"slow": "y"}})
    await cluster.add_nodes("a", labels={"slow": "y"})
    await cluster.add_nodes("b")
    await cluster.add(m.pod("bare-a", "a"), m.pod("bare-b", "b"), running=2)
    await start_controller(cluster)

    await request(cluster, "released", "a", drain={"backoff": "200ms"})
    status = await until_reason(cluster, "released", "TooSoon")
    assert (status.attempts, status.phase) == (1, "Pending") and status.expected_start
    assert "bare-a" in status.failure and "spec.drain.force" in status.failure
    await until_schedulable(cluster, "a")

    await request(cluster, "held", "b", drain={"backoff": "100ms", "maxAttempts": 3, "onFailure": "Hold"})
    status = (await until_phase(cluster, "held", "Failed")).status
    assert (status.attempts, status.failure_reason) == (3, "DrainFailed")
    assert await cordoned(cluster) == ["b"]

    await change(cluster, "held", spec={"drain": {"force": True}}, metadata={"annotations": {RETRY: "1"}})
    await until_phase(cluster, "held", "Drained")
    assert await cluster.pods("b") == []


async def test_the_only_worker_says_that_its_pods_have_nowhere_to_go_and_is_released(controlled):
    cluster = controlled
    await cluster.add_nodes("only")
    await cluster.add(m.deployment("web", 2), m.budget("web", maxUnavailable=1), running=2)
    await start_controller(cluster)

    await request(cluster, "only", "only", drain={"timeout": "8s", "maxAttempts": 1})

    assert "nowhere to go" in (await until_phase(cluster, "only", "Failed")).status.failure
    await until_schedulable(cluster, "only")


async def test_a_partial_drain_takes_only_its_pods_and_a_changed_drain_drains_again(controlled):
    cluster = controlled
    await cluster.add_nodes("a", allocatable={"example.com/gpu": "4"})
    gpu = [{"name": "c", "image": "x", "resources": {"limits": {"example.com/gpu": "1"}}}]
    claim = [{"name": "gpu", "resourceClaimName": "gpu-0"}]
    await cluster.add(
        m.pod("by-request", "a", containers=gpu),
        m.pod("by-claim", "a", resourceClaims=claim),
        m.pod("plain", "a"),
        m.pod("precious", "a", annotations={"keep": "yes"}),
        running=4,
    )
    await start_controller(cluster)
    partial = {"force": True, "resources": ["example.com/*"], "resourceClaims": ["gpu-*"], "delay": "2s"}

    await request(cluster, "one", "a", drain=partial)
    await until_reason(cluster, "one", "Delayed")
    first = (await until_phase(cluster, "one", "Drained")).status
    assert apps(await cluster.pods("a")) == ["plain", "precious"]

    whole = {"resources": None, "resourceClaims": None, "skipAnnotated": ["keep=yes"]}
    await change(cluster, "one", spec={"drain": whole})
    await until_status(cluster, "one", lambda status: status.phase == "Drained" and status.drained != first.drained)
    assert apps(await cluster.pods("a")) == ["precious"]


async def test_going_past_a_pdb_or_the_queue_needs_the_configuration(controlled):
    cluster = controlled
    await add_pool(cluster, "all", maxUnavailable=1)
    await cluster.add_nodes("a", "b", "c")
    guarded = await cluster.add_namespace({"protected": "true"})
    for namespace in (cluster.namespace, guarded):
        db = m.deployment("db", affinity=m.prefer("a"))
        await cluster.add(db, m.budget("db", minAvailable=1), running=1, namespace=namespace)
    await cluster.add(m.pod("slow", "b", annotations=m.behaviour(stop_after="1h"), terminationGracePeriodSeconds=900))
    strict = await start_controller(cluster)

    await request(
        cluster, "bypass", "a", drain={"surge": False, "protectedNamespaces": {"matchLabels": {"protected": "true"}}}
    )
    await request(cluster, "unknown", "c", steps=[{"action": "nonsense"}])
    await request(cluster, "selector", "c", drain={"podSelector": "a in ("})
    await request(cluster, "spot", "b", deadline="2m", drain={"force": True})
    causes = {
        "bypass": "allowBudgetBypass",
        "spot": "allowDeadline",
        "unknown": "not an action",
        "selector": "bad label",
    }
    for name, cause in causes.items():
        assert (await until_waiting(cluster, name, cause)).condition("Admitted").reason == "Invalid"
    assert await cordoned(cluster) == []

    await strict.command.kill()
    await cluster.client.delete(MAINTENANCES, "spot")
    await cluster.client.request("DELETE", "/apis/coordination.k8s.io/v1/namespaces/vacate-system/leases/vacate")
    await start_controller(cluster, config={"allowBudgetBypass": True, "allowDeadline": True})
    await until_status(
        cluster, "bypass", lambda s: f"pod {guarded}/db" in s.waiting_for and "other" not in s.waiting_for
    )
    assert [pod.namespace for pod in await cluster.pods("a")] == [guarded]

    await request(cluster, "spot", "b", deadline="2m", drain={"force": True, "podSelector": "app=slow"})
    await until_waiting(cluster, "spot", "within a grace period of 1m")  # although the pool is full

    await cluster.client.delete(PDBS, "db", guarded)
    await until_phase(cluster, "bypass", "Drained")


async def test_a_running_job_postpones_the_drain_and_suspend_abandons_it(controlled):
    cluster = controlled
    await cluster.add_nodes("a")
    await cluster.add(m.job("backup"), m.deployment("db"), m.budget("db", maxUnavailable=0), running=2)
    controller = await start_controller(cluster)

    await request(cluster, "one", "a", drain={"refuseWhileJobsRun": True, "backoff": "1h"})
    assert "backup" in (await until_reason(cluster, "one", "BackingOff")).failure
    assert "CordonStarting" not in controller.command.err
    assert apps(pod for pod in await cluster.pods("a") if pod.healthy) == ["backup", "db"]

    await request(cluster, "two", "a")
    await until_waiting(cluster, "two", f"{cluster.namespace}/db")
    assert apps(pod for pod in await cluster.pods("a") if pod.healthy) == ["backup", "db"]  # preflight evicts none
    await change(cluster, "two", spec={"suspend": True})
    await until_reason(cluster, "two", "Suspended")
    await until_schedulable(cluster, "a")


async def test_a_node_comes_back_even_if_the_finalizer_was_removed_while_no_controller_ran(controlled):
    cluster = controlled
    await cluster.add_nodes("a")
    first = await start_controller(cluster, "--lease-duration=3s")
    await request(cluster, "one", "a")
    await until_phase(cluster, "one", "Drained")
    await first.command.kill()
    await change(cluster, "one", metadata={"finalizers": None})
    await cluster.client.delete(MAINTENANCES, "one")
    await until_gone(cluster, "one")

    await start_controller(cluster, "--lease-duration=3s")

    assert HELD_BY not in (await until_schedulable(cluster, "a")).annotations


async def test_a_stray_cordon_and_an_abandoned_surge_are_cleared(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b")
    db = m.deployment("db", nodeSelector={"kubernetes.io/hostname": "a"})  # so its replacement never starts
    await cluster.add(db, m.budget("db", minAvailable=1), running=1)
    (original,) = await cluster.pods("a")
    drain = await cluster.start("drain", "a", "--surge")
    await drain.until_says("surging pod")
    await drain.kill()
    await start_controller(cluster)

    await cluster.kubectl("uncordon", "a")
    await hold(cluster.client, await cluster.node("b"), Holder(name="maintenance/gone/12345678"))

    async def restored():
        return [(pod.uid, pod.labels) for pod in await cluster.pods()] == [(original.uid, original.labels)]

    await stage.until(restored, "the surge to be undone")
    await until_schedulable(cluster, "b")
