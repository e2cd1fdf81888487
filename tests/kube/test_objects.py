"""What is kept of an object when it is decoded."""

import weakref
from datetime import UTC, datetime

import msgspec
import pytest
from msgspec.structs import replace

from vacate.kube.kinds import NODES, PODS
from vacate.kube.objects import CORDON_TAINT, Node, Pod, Taint, TemplateSpec
from vacate.kube.sharing import NOT_KEPT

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


def replica(name, owner="web", labels=None, annotations=None, **spec):
    meta = {"name": name, "labels": {"app": owner} | (labels or {}), "annotations": annotations or {}}
    meta["ownerReferences"] = [{"kind": "ReplicaSet", "uid": owner}]
    return PODS.decode(msgspec.json.encode({"metadata": meta, "spec": spec | {"nodeSelector": {"app": owner}}}))


def test_replicas_share_what_they_repeat_however_many_pods_come_between():
    def web(name):
        volumes = [{"name": f"kube-api-access-{name}", "projected": {}}]
        return replica(name, annotations={"cni.example/address": name}, volumes=volumes)

    one = web("a")
    others = [replica("p", f"app-{number}") for number in range(5000)]
    two = web("b")
    assert one.labels is two.labels and one.annotations is two.annotations
    assert one.metadata.owner_references is two.metadata.owner_references
    assert one.spec.scheduling is two.spec.scheduling is not others[0].spec.scheduling
    assert one.spec.volumes == ()


def test_what_is_shared_goes_with_the_last_pod():
    pod = replica("a", "short-lived")
    kept = [weakref.ref(pod.metadata.siblings), weakref.ref(pod.spec.scheduling)]
    del pod
    assert [ref() for ref in kept] == [None, None]


def test_pods_of_one_owner_keep_their_own_labels():
    labels = [{"index": "0"}, {"index": "1"}, {"other": "1"}, {}, {"index": "0"}, {f"k{n}": "v" for n in range(40)}]
    pods = [replica("p", labels=each) for each in labels]
    assert [pod.labels for pod in pods] == [{"app": "web"} | each for each in labels]


@pytest.mark.parametrize(
    "key",
    [
        "vacate.dev/not-before",
        "karpenter.sh/do-not-disrupt",
        "karpenter.sh/do-not-evict",
        "cluster-autoscaler.kubernetes.io/safe-to-evict",
        "scheduling.k8s.io/group-name",
        "scheduling.volcano.sh/group-name",
        "kueue.x-k8s.io/pod-group-name",
        "batch.kubernetes.io/job-index-failure-count",
    ],
)
def test_a_pod_keeps_the_values_of_the_annotations_that_are_read(key):
    pods = [replica("p", annotations={key: value, "cni.example/address": value}) for value in "12"]
    assert [pod.annotations for pod in pods] == [{key: value, "cni.example/address": NOT_KEPT} for value in "12"]


@pytest.mark.parametrize(
    ("key", "value", "matches"),
    [
        ("keep", None, True),
        ("keep", "yes", True),
        ("keep", "", False),
        ("keep", NOT_KEPT, False),
        ("empty", "", True),
        ("empty", "yes", False),
        ("absent", None, False),
        ("absent", "", False),
    ],
)
def test_any_annotation_can_be_compared_with_what_a_user_names(key, value, matches):
    sibling, pod = (replica("p", annotations={"empty": "", "keep": keep}) for keep in ("no", "yes"))
    copy = replace(pod, metadata=replace(pod.metadata, name="q"))
    assert (pod.is_annotated(key, value), copy.is_annotated(key, value)) == (matches, matches)
    assert not sibling.is_annotated("keep", "yes")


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


def test_nodes_share_the_text_of_their_labels_and_keep_their_own():
    labels = [{"type": "general-8xlarge", "host": name, "role": ""} for name in ("a", "b", "")]
    nodes = [NODES.decode(msgspec.json.encode({"metadata": {"labels": each}})) for each in labels]
    assert [node.labels for node in nodes] == labels
    assert nodes[0].labels["type"] is nodes[1].labels["type"]
