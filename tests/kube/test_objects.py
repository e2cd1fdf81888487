"""What is kept of an object when it is decoded."""

from datetime import UTC, datetime

import msgspec
import pytest

from vacate.kube.objects import CORDON_TAINT, Node, Pod, Taint, TemplateSpec

AT = "2030-01-02T03:04:05Z"


def pod_with(**status):
    return msgspec.convert({"metadata": {"name": "p"}, "status": status}, Pod)


def waiting(reason, message=""):
    return [{"state": {"waiting": {"reason": reason, "message": message}}}]


@pytest.mark.parametrize(("status", "since"), [("True", datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC)), ("False", None)])
def test_a_pod_knows_since_when_it_is_ready(status, since):
    pod = pod_with(conditions=[{"type": "Ready", "status": status, "lastTransitionTime": AT}])
    assert (pod.ready, pod.ready_since) == (since is not None, since)


@pytest.mark.parametrize(
    ("init", "main", "expected"),
    [
        ([], [{"state": {"running": {}}}], ""),
        ([], waiting("ContainerCreating"), "ContainerCreating"),
        ([], waiting("ContainerCreating") + waiting("ErrImagePull", "not found"), "ErrImagePull: not found"),
        (waiting("CrashLoopBackOff"), waiting("PodInitializing"), "CrashLoopBackOff"),
        ([], waiting("E", "x" * 999), "E: " + "x" * 197),
    ],
    ids=["running", "starting", "one of two fails", "an init container fails", "a long message"],
)
def test_a_pod_says_why_a_container_waits(init, main, expected):
    assert pod_with(initContainerStatuses=init, containerStatuses=main).status.waiting == expected


def test_a_taint_is_written_back_as_it_was_read_and_compared_without_its_time():
    stored = {"key": CORDON_TAINT.key, "effect": "NoSchedule", "timeAdded": AT}
    taint = msgspec.convert(stored, Taint)
    assert msgspec.to_builtins(taint) == stored
    assert taint in {CORDON_TAINT}
    assert (taint != CORDON_TAINT, taint != Taint(CORDON_TAINT.key, effect="NoExecute")) == (False, True)


def affinity(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    ("spec", "selects"),
    [
        ({}, True),
        ({"nodeName": "b"}, False),
        ({"nodeSelector": {"gpu": "yes"}}, True),
        ({"nodeSelector": {"gpu": "no"}}, False),
        (affinity({}), False),
        (affinity({}, {"matchExpressions": [{"key": "gpu", "operator": "Exists"}]}), True),
        (affinity({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["a"]}]}), False),
    ],
)
def test_which_nodes_a_template_selects(spec, selects):
    node = msgspec.convert({"metadata": {"name": "a", "labels": {"gpu": "yes"}}}, Node)
    assert msgspec.convert(spec, TemplateSpec).selects(node) == selects


def test_like_pods_share_their_containers_even_those_of_a_daemon_set():
    def on(node):
        pinned = affinity({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]})
        spec = pinned | {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": "1"}}}]}
        owners = [{"kind": "DaemonSet", "controller": True}]
        return msgspec.convert({"metadata": {"name": node, "ownerReferences": owners}, "spec": spec}, Pod).spec

    one, other = on("a"), on("b")
    assert one.containers is other.containers
    assert one.containers[0].resources.requests == {"cpu": "1"}


@pytest.mark.parametrize(
    ("spec", "taint", "may"),
    [
        ({}, {"key": CORDON_TAINT.key, "effect": "NoSchedule"}, True),
        ({}, {"key": "gpu", "effect": "PreferNoSchedule"}, True),
        ({}, {"key": "gpu", "effect": "NoSchedule"}, False),
        ({"tolerations": [{"key": "gpu"}]}, {"key": "gpu", "effect": "NoSchedule"}, True),
        ({"tolerations": [{"key": "gpu"}], "nodeSelector": {"a": "b"}}, {"key": "gpu", "effect": "NoSchedule"}, False),
    ],
)
def test_where_a_pod_may_run(spec, taint, may):
    node = msgspec.convert({"metadata": {"name": "a"}, "spec": {"taints": [taint]}}, Node)
    assert msgspec.convert({"metadata": {}, "spec": spec}, Pod).may_run_on(node) == may


def test_replicas_share_their_labels_and_the_keys_of_their_annotations():
    def replica(name):
        meta = {
            "name": name,
            "labels": {"app": "web"},
            "annotations": {"network.example/a-rather-long-pod-address": name},
        }
        return msgspec.json.decode(msgspec.json.encode({"metadata": meta}), type=Pod)

    one, other = replica("a"), replica("b")
    assert one.labels is other.labels
    assert next(iter(one.annotations)) is next(iter(other.annotations))
    assert [*one.annotations.values(), *other.annotations.values()] == ["a", "b"]


@pytest.mark.parametrize(
    ("spec", "group"),
    [
        ({}, ""),
        ({"workloadRef": {"name": "train", "podGroup": "workers"}}, "train/workers"),
        ({"workloadRef": {"name": "train", "podGroup": "workers", "podGroupReplicaKey": "2"}}, "train/workers/2"),
        ({"schedulingGroup": {"podGroupName": "train-0"}}, "train-0"),
        ({"schedulingGroup": {}}, ""),
    ],
)
def test_a_pod_names_its_gang(spec, group):
    assert msgspec.convert({"metadata": {}, "spec": spec}, Pod).spec.pod_group == group


FULL = "0/2 nodes are available: 2 Insufficient cpu."
NOMINATIONS = {
    "after a preemption": (FULL, "b"),
    "while its victims stop": (f"{FULL} preemption: not eligible due to a terminating pod on the nominated node.", "b"),
    "while its volume is made": (None, ""),
    "on a node that came later": (f"{FULL} preemption: 0/2 nodes are available: 2 No preemption victims found.", ""),
    "a pod that never preempts": (f"{FULL} preemption: not eligible due to preemptionPolicy=Never.", ""),
}


@pytest.mark.parametrize(("failure", "node"), NOMINATIONS.values(), ids=NOMINATIONS.keys())
def test_a_nominated_pod_is_not_always_preempting(failure, node):
    conditions = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": failure}]
    pod = pod_with(nominatedNodeName="b", conditions=conditions if failure else [])
    assert (pod.preempting_on, bool(pod.nominated), pod.unschedulable) == (node, bool(node), "")
