"""A pod that is being resized in place counts as the scheduler counts it."""

import msgspec
import pytest

from tests.planning.snapshots import finding
from tests.support.drains import draining
from vacate.kube.client import STRATEGIC
from vacate.kube.kinds import PODS
from vacate.kube.objects import Pod, Workload
from vacate.planning.controllers import next_pod
from vacate.planning.resources import total_of
from vacate.sandbox import manifests as m

INFEASIBLE = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}
DEFERRED = INFEASIBLE | {"reason": "Deferred"}
IN_PROGRESS = {"type": "PodResizeInProgress", "status": "True"}


def cpu(amount):
    return {"requests": {"cpu": amount}, "limits": {"cpu": amount}}


def given(allocated, running):
    return {"allocatedResources": {"cpu": allocated}, "resources": cpu(running)}


def decoded(spec, status, *conditions, observed=2):
    status = status | {"conditions": conditions, "observedGeneration": observed}
    return PODS.decode(msgspec.json.encode({"metadata": {"generation": 2}, "spec": spec, "status": status}))


def resized(asked, allocated, running, *conditions, **options):
    """Beside a container of 1m. The kubelet sorts the statuses by name."""
    containers = [{"name": "web", "resources": cpu(asked)}, {"name": "logs", "resources": cpu("1m")}]
    statuses = [{"name": "logs"} | given("1m", "1m"), {"name": "web"} | given(allocated, running)]
    return decoded({"containers": containers}, {"containerStatuses": statuses}, *conditions, **options)


SIDECAR = {"initContainers": [{"name": "proxy", "restartPolicy": "Always", "resources": cpu("1")}]}
CASES = {
    "finished": (resized("1", "1", "1"), 1001, 1001),
    "shrunk, and the kubelet has not seen it": (resized("500m", "2", "2", observed=1), 2001, 2001),
    "shrunk, and still running with more": (resized("500m", "500m", "2", IN_PROGRESS), 2001, 2001),
    "grown, once there is room": (resized("3", "2", "2", DEFERRED), 3001, 3001),
    "grown past the node": (resized("99", "2", "2", INFEASIBLE), 2001, 2001),
    "allocated more than either": (resized("1", "3", "2", IN_PROGRESS), 3001, 2001),
    "no container has started": (decoded(SIDECAR, {}, INFEASIBLE), 1000, 1000),
    "a sidecar": (
        decoded(SIDECAR, {"initContainerStatuses": [{"name": "proxy"} | given("2", "2")]}, IN_PROGRESS),
        2000,
        2000,
    ),
    "the pod's own resources": (decoded({"resources": cpu("1")}, given("1", "4"), IN_PROGRESS), 4000, 4000),
}


@pytest.mark.parametrize(("pod", "requests", "limits"), CASES.values(), ids=CASES.keys())
def test_what_a_resized_pod_takes(pod, requests, limits):
    assert [total_of(pod.spec.scheduling, side)["cpu"] for side in ("requests", "limits")] == [requests, limits]


@pytest.mark.modern
async def test_plan_and_the_scheduler_agree_that_a_shrinking_pod_leaves_no_room(cluster):
    await cluster.add_nodes("a", "b", allocatable={"cpu": "2"})
    main = {"name": "main", "image": "registry.example/main:1"}
    await cluster.add(m.pod("big", "b", containers=[main | {"resources": cpu("2")}]), running=1)
    await cluster.add(m.deployment("web", containers=[main | {"resources": cpu("1")}]), running=2)
    status = {"containerStatuses": [main | given("2", "2") | {"imageID": "", "ready": True, "restartCount": 0}]}
    await cluster.client.patch(PODS, "big", {"status": status}, cluster.namespace, subresource="status")
    shrunk = {"spec": {"containers": [{"name": "main", "resources": cpu("500m")}]}}
    await cluster.client.patch(PODS, "big", shrunk, cluster.namespace, subresource="resize", style=STRATEGIC)

    async with cluster.connect() as connection:
        assert "not enough cpu" in finding(await connection.plan("a"), "NoRoom").message
    async with draining(cluster, "a", wait_for_replacements=True) as run:
        await run.until("waiting", code="Replacement", saying="Insufficient cpu")


@pytest.mark.parametrize(
    ("kind", "generation", "asked"), [("StatefulSet", 2, 2000), ("Job", 2, 2000), ("Job", 1, 1000)]
)
def test_a_pod_that_was_shrunk_comes_back_as_its_template_has_it(kind, generation, asked):
    meta = {"name": "db-0", "generation": generation, "ownerReferences": [{"kind": kind, "controller": True}]}
    pod = msgspec.convert({"metadata": meta, "spec": {"containers": [{"resources": cpu("1")}]}}, Pod)
    template = {"spec": {"containers": [{"resources": cpu("2")}]}}
    new, _ = next_pod(pod, msgspec.convert({"metadata": {}, "spec": {"template": template}}, Workload), [pod])
    assert total_of(new.spec.scheduling, "requests")["cpu"] == asked
