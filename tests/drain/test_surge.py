import asyncio
import json
import signal
from contextlib import AsyncExitStack

import pytest
from aiohttp import web as http

from tests.support.drains import draining
from tests.support.floor import add_volume, crowd, one_on_each, until_event, watch_floor
from vacate.drain.options import DrainOptions
from vacate.errors import DrainTimeoutError
from vacate.kube.kinds import DEPLOYMENTS, PODS, Kind
from vacate.kube.objects import Object
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until, until_running
from vacate.tasks import stop

SURGE = DrainOptions(surge=True, timeout=90)
SLOW = m.behaviour(start_after="300ms", stop_after="200ms")
HASH = "pod-template-hash"


def traces(pod):
    found = [key for key in (*pod.labels, *pod.annotations) if key.startswith("vacate.dev/") or "deletion-cost" in key]
    return found + ([] if HASH in pod.labels and pod.controller.kind == "ReplicaSet" else ["out of its ReplicaSet"])


async def until_exactly(cluster, originals):
    """The same pods as before, untouched, and no other."""

    async def restored():
        pods = await cluster.pods()
        return {pod.uid for pod in pods} == {pod.uid for pod in originals} and not any(map(traces, pods))

    await until(restored, "the original pods, and no others")


async def test_ready_pods_never_fall_below_the_floor(cluster):
    cases = {  # replicas, budget, floor
        "single": (1, {"minAvailable": 1}, 1),
        "all-by-number": (3, {"minAvailable": 3}, 3),
        "all-by-percent": (3, {"minAvailable": "100%"}, 3),
        "none-unavailable": (3, {"maxUnavailable": 0}, 3),
        "no-budget": (1, None, 1),
        "no-budget-many": (3, None, 1),
        "lax-budget": (1, {"maxUnavailable": 1}, 1),
        "roomy": (3, {"minAvailable": 2}, 2),
    }
    objects = [m.deployment(app, replicas, annotations=SLOW) for app, (replicas, _, _) in cases.items()]
    objects += [m.budget(app, **spec) for app, (_, spec, _) in cases.items() if spec]
    await crowd(cluster, *objects, running=18)
    events = []

    async with AsyncExitStack() as stack:
        seen = {app: await stack.enter_async_context(watch_floor(cluster, app)) for app in cases}
        await (await stack.enter_async_context(cluster.connect())).drain("a", SURGE, on_event=events.append)
        await until_running(cluster.client, 18, cluster.namespace)

    assert seen.pop("no-budget-many").fewest_ready in (1, 2)  # a replacement may be Ready before the second eviction
    assert {app: (extremes.fewest_ready, extremes.most) for app, extremes in seen.items()} == {
        app: (floor, replicas + (app != "roomy")) for app, (replicas, _, floor) in cases.items() if app in seen
    }
    assert not [event for event in events if event.type == "surging" and "roomy" in event.pod]
    assert [(pod.spec.node_name, traces(pod)) for pod in await cluster.pods()] == [("b", [])] * 18
    assert {item.metadata.generation for item in await cluster.client.list(DEPLOYMENTS, cluster.namespace)} == {1}


async def test_two_nodes_drained_at_once_do_not_count_on_each_other(cluster):
    await cluster.add_nodes("a", "b")
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    await cluster.add(m.deployment("web", 2, annotations=SLOW, topologySpreadConstraints=[spread]), running=2)
    await cluster.add_nodes("c")

    async with watch_floor(cluster, "web") as seen, cluster.connect() as api:
        outcomes = await api.drain_many(["a", "b"], SURGE, parallel=2)

    assert sum(len(outcome.removed) for outcome in outcomes.values()) == 2
    assert seen.fewest_ready == 1


async def test_a_service_keeps_sending_to_a_pod_that_has_left_its_replica_set(cluster):
    service = m.manifest("v1", "Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]})
    await crowd(cluster, m.deployment("web"), service, running=1, spare=())
    (pod,), slices = await cluster.pods(), Kind("discovery.k8s.io/v1", "endpointslices", Object)

    async def surged():
        return HASH not in (await cluster.client.get(PODS, pod.name, pod.namespace)).labels

    async def endpoints():
        items = (await cluster.raw(slices, "", cluster.namespace))["items"]
        return [(end["addresses"], end["conditions"]["ready"]) for item in items for end in item["endpoints"] or ()]

    async with cluster.connect() as api:
        drain = asyncio.create_task(api.drain("a", SURGE))
        try:
            await until(surged, "the pod to leave its ReplicaSet")
            # It gets its address only now, so the endpoint cannot be one from before the surge.
            address = {"status": {"podIP": "192.0.2.7", "podIPs": [{"ip": "192.0.2.7"}]}}
            await cluster.client.patch(PODS, pod.name, address, pod.namespace, subresource="status")
            assert await until(endpoints, "an endpoint") == [(["192.0.2.7"], True)]
        finally:
            await stop(drain)


async def test_a_timeout_puts_the_pod_back(cluster):
    await crowd(cluster, m.deployment("web", 2), m.budget("web", maxUnavailable=0), running=2, spare=())
    originals, events = await cluster.pods(), []

    async with watch_floor(cluster, "web") as seen, cluster.connect() as api:
        with pytest.raises(DrainTimeoutError, match="moves one pod at a time"):
            await api.drain("a", DrainOptions(surge=True, timeout=4), on_event=events.append)
        await until_exactly(cluster, originals)

    assert [event.code for event in events if event.type == "warning"] == ["SurgeUndone"]
    assert (seen.fewest_ready, seen.most) == (2, 3)


@pytest.mark.modern
async def test_ctrl_c_drops_a_ready_replacement_and_keeps_the_siblings(cluster, proxy):
    # The siblings share a node, which makes them the ReplicaSet's own first choice.
    await crowd(cluster, m.deployment("web", 3), m.budget("web", minAvailable=3), running=3)
    originals, asked = await cluster.pods(), asyncio.Event()

    async def hold_back_evictions(call):
        if call.is_eviction:
            asked.set()
            await asyncio.Event().wait()

    proxy.fault = hold_back_evictions
    async with watch_floor(cluster, "web") as seen:
        running = await cluster.start("drain", "a", "--surge", kubeconfig=proxy.kubeconfig)
        await asyncio.wait_for(asked.wait(), 90)
        assert [pod.healthy for pod in await cluster.pods("b")] == [True]
        running.signal(signal.SIGINT)
        result = await running.result()
        await until_exactly(cluster, originals)

    assert result.status == 130
    assert "undid the surge" in result.err
    assert (seen.fewest_ready, seen.most) == (3, 4)


@pytest.mark.parametrize("then", ["drain", "drain --surge", "uncordon"])
async def test_the_next_run_finishes_or_undoes_a_killed_surge(cluster, then):
    await crowd(cluster, m.deployment("web", annotations=SLOW), m.budget("web", minAvailable=1), running=1, spare=())
    originals = await cluster.pods()

    async with watch_floor(cluster, "web") as seen, cluster.connect() as api:
        running = await cluster.start("drain", "a", "--surge")
        await running.until_says("nowhere to go")
        await running.kill()
        (surged,) = await cluster.pods("a")
        assert (surged.controller.kind, surged.labels) == ("Deployment", {"app": "web", "vacate.dev/surged": "true"})
        if then == "uncordon":
            await cluster.patch_node("a", {"spec": {"taints": [{"key": "full", "effect": "NoSchedule"}]}})
            await api.uncordon("a")
            await until_exactly(cluster, originals)
        else:
            await cluster.add_nodes("b")
            await api.drain("a", DrainOptions(surge="--surge" in then, timeout=90))
            assert [(pod.spec.node_name, traces(pod)) for pod in await cluster.pods()] == [("b", [])]

    assert (seen.fewest_ready, seen.most) == (1, 2)


async def test_a_replacement_that_cannot_start_says_why(cluster):
    avoid = {"labelSelector": {"matchLabels": {"app": "shy"}}, "topologyKey": "zone"}
    shy = m.deployment("shy", affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [avoid]}})
    await cluster.add_nodes("a", labels={"zone": "one"})
    await cluster.add(shy, running=1)
    full = await cluster.add_namespace()
    await cluster.add(m.deployment("web"), running=1, namespace=full)
    (quota,) = await cluster.add(m.manifest("v1", "ResourceQuota", "q", spec={"hard": {"pods": "1"}}), namespace=full)
    await cluster.add_nodes("b", labels={"zone": "one"})
    originals, events = await cluster.pods(), []

    async def quota_counted():
        path = f"/api/v1/namespaces/{full}/resourcequotas/{quota.name}"
        return json.loads(await cluster.client.request("GET", path))["status"].get("used")

    await until(quota_counted, "the quota to be counted")
    async with cluster.connect() as api:
        drain = asyncio.create_task(api.drain("a", SURGE, on_event=events.append))
        try:
            assert (await until_event(events, "waiting", "exceeded quota")).pod.startswith(f"{full}/web")
            assert "/shy" in (await until_event(events, "waiting", "anti-affinity")).pod
        finally:
            await stop(drain)

    await until_exactly(cluster, originals)


async def test_pods_that_must_not_run_twice_are_never_surged(cluster):
    recreate = m.deployment("recreate")
    recreate["spec"]["strategy"] = {"type": "Recreate"}
    writer = m.deployment("writer", volumes=await add_volume(cluster, "disk", "ReadWriteOnce", "ReadOnlyMany"))
    shared = m.deployment("shared", volumes=await add_volume(cluster, "share", "ReadWriteMany"))
    solo = m.deployment("solo")
    solo["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    others = [solo, m.deployment("by-service"), m.deployment("by-budget"), m.stateful_set("stateful")]
    for name, read_only in (("inline", False), ("reader", True)):
        disk = {"targetPortal": "127.0.0.1", "iqn": f"iqn.2030-01.example:{name}", "lun": 0, "readOnly": read_only}
        others.append(m.deployment(name, volumes=[{"name": "lun", "iscsi": disk}]))
    await crowd(cluster, recreate, writer, shared, *others, running=9)
    labels = {pod.labels["app"]: pod.labels for pod in await cluster.pods()}
    service = m.manifest("v1", "Service", "pinned", spec={"selector": labels["by-service"], "ports": [{"port": 80}]})
    budget = m.budget("pinned", selector={"matchLabels": labels["by-budget"]}, maxUnavailable=1)
    await cluster.add(service, budget, running=9)
    app, events = {pod.key: pod.labels["app"] for pod in await cluster.pods()}, []

    async with cluster.connect() as api:
        await api.drain("a", SURGE, on_event=events.append)

    assert sorted(app[event.pod] for event in events if event.type == "surging") == ["reader", "shared"]
    assert {app[event.pod]: event.message.partition(": ")[2] for event in events if event.code == "CannotSurge"} == {
        "recreate": "its Deployment's strategy is Recreate",
        "solo": "its Deployment has one replica and maxSurge: 0, so it never runs two pods",
        "writer": "its volume disk takes a single writer",
        "inline": "its volume lun takes a single writer",
        "by-service": f"service {cluster.namespace}/pinned selects on {HASH}",
        "by-budget": f"PDB {cluster.namespace}/pinned selects on {HASH}",
    }


async def surge_by_hand(cluster, record):
    """Do to the only pod what the first release did. `record` is frozen text: never regenerate it."""
    (pod,) = await cluster.pods()
    deployment = await cluster.client.get(DEPLOYMENTS, "web", cluster.namespace)
    values = {
        "$HASH": pod.labels[HASH],
        "$UID": pod.controller.uid,
        "$CREATED": pod.metadata.creation_timestamp.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "$POD": pod.name,
    }
    for name, value in values.items():
        record = record.replace(name, value)
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": deployment.uid, "controller": True}
    metadata = {
        "labels": {HASH: None, "vacate.dev/surged": "true"},
        "annotations": {"vacate.dev/surge": record},
        "ownerReferences": [owner],
    }
    await cluster.client.patch(PODS, pod.name, {"metadata": metadata}, pod.namespace)
    await until_running(cluster.client, 2, cluster.namespace)
    return pod


VERSION_1 = (
    '{"version":1,"templateHash":"$HASH","owners":[{"apiVersion":"apps/v1","kind":"ReplicaSet","name":"web-$HASH",'
    '"uid":"$UID","controller":true,"blockOwnerDeletion":true}],"newest":"$CREATED","newestPods":["$POD"]}'
)


@pytest.mark.modern
async def test_a_version_1_record_is_undone(cluster):
    await crowd(cluster, m.deployment("web"), running=1)
    original = await surge_by_hand(cluster, VERSION_1)

    async with cluster.connect() as api:
        await api.uncordon("a")

    await until_exactly(cluster, [original])
    assert (await cluster.pods())[0].metadata.owner_references == original.metadata.owner_references


@pytest.mark.parametrize("record", [VERSION_1.replace('"version":1', '"version":2'), "{"], ids=["newer", "damaged"])
async def test_a_record_that_cannot_be_read_is_left_alone_and_named(cluster, record):
    await crowd(cluster, m.deployment("web"), running=1)
    original = await surge_by_hand(cluster, record)

    result = await cluster.vacate("uncordon", "a")

    assert f"cannot undo the surge of {original.key}" in result.err
    assert [pod.healthy for pod in await cluster.pods()] == [True, True]


async def test_a_dry_run_surges_nothing(cluster, proxy):
    await crowd(cluster, m.deployment("web"), running=1)

    async with cluster.connect(proxy.kubeconfig) as api:
        await api.drain("a", DrainOptions(surge=True, dry_run="server"))

    assert [call.query["dryRun"] for call in proxy.evictions] == ["All"]
    assert not [call for call in proxy.calls if call.method == "PATCH" and "/pods/" in call.path]


@pytest.mark.parametrize("option", ["surge", "wait_for_replacements"])
async def test_a_replacement_counts_only_once_it_has_been_ready_for_min_ready_seconds(cluster, option):
    web = m.deployment("web", 1 if option == "surge" else 2)
    web["spec"]["minReadySeconds"] = 500
    await crowd(cluster, web, running=web["spec"]["replicas"])
    code = "Surge" if option == "surge" else "LastReady"

    async with draining(cluster, "a", **{option: True}) as run:
        await run.until("waiting", code=code, saying="minReadySeconds")
        assert not run.seen("evicting")
        await cluster.client.patch(DEPLOYMENTS, "web", {"spec": {"minReadySeconds": 1}}, cluster.namespace)
        await run.result()


async def test_a_replacement_that_crashes_early_never_lets_the_old_pod_go(cluster):
    web = m.deployment("web")
    web["spec"]["minReadySeconds"] = 60
    await crowd(cluster, web, running=1)

    async with draining(cluster, "a", surge=True) as run:
        await run.until("waiting", code="Surge", saying="minReadySeconds")
        (replacement,) = await cluster.pods("b")
        await cluster.steer_pod(replacement.name, crash_after="0s", restart_after="never")
        await run.until("waiting", code="Surge", saying="cannot start on b (CrashLoopBackOff")

    assert not run.seen("evicting")


async def test_a_pod_that_turns_ready_during_the_drain_is_surged_then(cluster):
    await cluster.add_nodes("a", annotations=m.behaviour(start_after="never"))
    await cluster.add(m.deployment("web"), m.budget("web", minAvailable=1))
    (pod,) = await until(lambda: cluster.pods("a"), "the pod to be placed")
    await cluster.client.patch(PODS, pod.name, {"status": {"phase": "Running"}}, pod.namespace, subresource="status")
    await cluster.add_nodes("b")

    async with draining(cluster, "a", surge=True) as run:
        await run.until("waiting", pod.name)
        ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
        await cluster.client.patch(PODS, pod.name, ready, pod.namespace, subresource="status")
        await run.result()

    assert run.seen("surging", pod.name)


async def test_two_processes_do_not_count_on_each_others_pods(cluster):
    await one_on_each(cluster, "web", "a", "b", annotations=SLOW)
    await cluster.add_nodes("c", "d")

    async with (
        watch_floor(cluster, "web") as seen,
        draining(cluster, "a", surge=True) as first,
        draining(cluster, "b", surge=True) as second,
    ):
        await first.result()
        await second.result()

    assert seen.fewest_ready >= 1


async def test_a_drain_that_ends_undoes_only_its_own_surge(cluster):
    await crowd(cluster, m.deployment("web"), running=1, spare=())
    originals = await cluster.pods()

    async with draining(cluster, "a", surge=True) as first:
        await first.until("waiting", code="Surge")
        async with draining(cluster, "a", surge=True) as second:
            await second.until("waiting", code="Surge")
        assert [event.code for event in second.seen("warning")] == ["SurgeLeft"]
        record = json.loads((await cluster.pods("a"))[0].annotations["vacate.dev/surge"])
        assert record["version"] == 1 and record.keys() > json.loads(VERSION_1).keys()  # the first release can undo it

    await until_exactly(cluster, originals)


async def test_a_refused_patch_is_a_warning_and_the_drain_goes_on(cluster, proxy):
    await crowd(cluster, m.deployment("web"), running=1)

    async def invalid(call):
        if call.method == "PATCH" and "/pods/" in call.path:
            status = {"code": 422, "message": "spec: Forbidden: pod updates may not change fields\n-diff\n+diff"}
            return http.json_response(status, status=422)
        return None

    proxy.fault = invalid
    async with draining(cluster, "a", surge=True, kubeconfig=proxy.kubeconfig) as run:
        await run.result()

    (warning,) = run.seen("warning")
    assert warning.code == "CannotSurge" and warning.message.endswith("may not change fields")
