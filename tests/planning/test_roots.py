"""The root that `why` names, for clusters built in memory."""

from datetime import timedelta

import msgspec
import pytest

from tests.planning.snapshots import NOW, TOLERATE_CORDON, Builder, dead, mounting
from tests.planning.test_findings import OPERATOR, SCRATCH
from vacate.admin.why.evidence import Evidence
from vacate.admin.why.explain import explain_node
from vacate.admin.why.explanation import Explanation
from vacate.admin.why.objects import Attachment, Event
from vacate.admin.why.targets import ANY_DRAIN, target_of
from vacate.admin.why.work import roll_causes
from vacate.api.keys import SURGED
from vacate.cli.why import render
from vacate.drain.webhooks import sees
from vacate.kube.objects import WebhookRule
from vacate.planning.dry_run import DryRuns
from vacate.planning.evictions import Context
from vacate.roll.run_lock import RunStatus
from vacate.roll.state import RollState
from vacate.sandbox import manifests as m

CORDONED = m.node("a", unschedulable=True)
KARPENTERS = m.node("a", taints=[{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}])
REFUSED = {"conditions": [{"type": "ReplicaFailure", "status": "True", "message": "violates PodSecurity"}]}


def ago(minutes):
    return (NOW - timedelta(minutes=minutes)).isoformat()


def scene(a=CORDONED, b=None):
    return Builder(a, b or m.node("b"))


def sibling(kind="Deployment", *, b=None, minutes=60, phase="Running", **spec):
    """`web-0` on `a` waits behind its PDB for `web-1` on `b`."""
    builder = scene(b=b).run("web", "ab", kind, unready="b", meta={"creationTimestamp": ago(minutes)}, **spec)
    builder.pods[1]["status"]["phase"] = phase
    return builder.pdb("web", 1)


def unplaced():
    builder = scene().run("web", "a").pending("web", "0/2 nodes", meta={"uid": "new", "creationTimestamp": ago(1)})
    return builder.pdb("web", 1)


def short(replicas, status=None, **spec):
    return scene().run("web", "a", **spec).pdb("web", 1).controller("web", "Deployment", status, replicas=replicas)


def marked(value, node=KARPENTERS, key="karpenter.sh/do-not-disrupt"):
    builder = scene(node).run("web", "a", annotations={key: value})
    builder.pods[0]["status"]["startTime"] = ago(60)
    return builder


def event(uid, reason, kind="Warning"):
    body = {"metadata": {}, "involvedObject": {"uid": uid}, "type": kind, "reason": reason, "message": "\x1b[2Ja\nb"}
    return {"events": [msgspec.convert(body, Event)]}


def attached(node, **metadata):
    spec = {"nodeName": node, "source": {"persistentVolumeName": "disk"}}
    return {"attachments": [msgspec.convert({"metadata": metadata, "spec": spec}, Attachment)]}


def explained(builder, **evidence):
    snapshot = builder.snapshot()
    target = target_of(snapshot.nodes[0], ())
    left = target.pods_left([pod for pod in snapshot.pods if pod.spec.node_name == "a"], NOW)
    return explain_node(Evidence(Context(snapshot, ANY_DRAIN, DryRuns()), {"a": left}, **evidence), target)


DELETED = CORDONED | {"metadata": {"name": "a", "deletionTimestamp": ago(1), "finalizers": ["example.com/vm"]}}
WITH_DISK = {"phase": "Pending", "volumes": mounting("data")}
CASES = {
    "an empty node": (scene(), {}, "drained"),
    "a DaemonSet's pod and a finished one": (
        scene().run("agent", "a", "DaemonSet").run("done", "a", "Job", phase="Succeeded"),
        {},
        "drained",
    ),
    "only a cordon": (scene().run("web", "a"), {}, "idle NotEvicted"),
    "a missing flag": (scene().run("web", "a").run("cache", "a", volumes=SCRATCH), {}, "idle LocalStorage"),
    "which Karpenter does not need": (scene(KARPENTERS).run("cache", "a", volumes=SCRATCH), {}, "idle NotEvicted"),
    "a pod that is stopping": (scene().run("web", "a").stop(), {}, "waiting Stopping"),
    "one that is overdue": (scene().run("web", "a").stop(overdue=True), {}, "stuck Overdue"),
    "a new sibling is not Ready": (sibling(minutes=4), {}, "waiting NotReady"),
    "an older one is not": (sibling(minutes=5), {}, "stuck NotReady"),
    "a sibling's node is dead": (sibling(b=dead(m.node("b"))), {}, "stuck NodeUnreachable"),
    "a sibling is starting": (sibling(minutes=1, phase="Pending"), {}, "waiting Starting"),
    "it cannot mount": (sibling(minutes=1, phase="Pending"), event("web-1", "FailedMount"), "stuck CannotStart"),
    "it once had no room": (
        sibling(minutes=1, phase="Pending"),
        event("web-1", "FailedScheduling"),
        "waiting Starting",
    ),
    "its disk is elsewhere": (sibling(**WITH_DISK).volume("data"), attached("c"), "stuck VolumesAttached"),
    "its disk is with it": (sibling(minutes=1, **WITH_DISK).volume("data"), attached("b"), "waiting Starting"),
    "a member is stuck Terminating": (sibling("StatefulSet").stop(overdue=True), {}, "stuck Overdue"),
    "no room": (unplaced(), {}, "stuck NoRoom"),
    "an autoscaler adds a node": (unplaced(), event("new", "TriggeredScaleUp", "Normal"), "waiting NoRoom"),
    "a PDB demands every replica": (short(1), {}, "stuck BudgetNeverAllows"),
    "it only seems to, as one is missing": (short(2), {}, "waiting NotCreated"),
    "and is refused": (short(2, REFUSED), {}, "stuck ReplacementRefused"),
    "so is a surge": (short(1, REFUSED, labels={SURGED: "true"}), {}, "stuck ReplacementRefused"),
    "a PDB not yet counted": (
        scene().run("web", "a").pdb("web", 0, meta={"generation": 1}),
        {},
        "waiting BudgetPending",
    ),
    "an operator has just added a PDB": (
        scene().run("web", "a").pdb("web", 0).pdb("web", 0, name="new", meta=OPERATOR | {"creationTimestamp": ago(0)}),
        {},
        "waiting OverlappingBudgets",
    ),
    "a pod may come back": (scene().run("web", "a", tolerations=TOLERATE_CORDON), {}, "idle ToleratesCordon"),
    "Karpenter leaves it": (scene(KARPENTERS).run("web", "a", tolerations=[{"operator": "Exists"}]), {}, "drained"),
    "Karpenter's mark": (marked("true"), {}, "stuck DoNotDisrupt"),
    "for another minute": (marked("61m"), {}, "waiting DoNotDisrupt"),
    "that has expired": (marked("60m"), {}, "idle NotEvicted"),
    "another tool's mark": (
        marked("false", key="cluster-autoscaler.kubernetes.io/safe-to-evict"),
        {},
        "idle NotEvicted",
    ),
    "a mark under an unknown drain": (marked("true", CORDONED), {}, "idle DoNotDisrupt"),
    "a volume is detaching": (scene(), attached("a", deletionTimestamp=ago(1)), "waiting VolumesAttached"),
    "for too long": (scene(), attached("a", deletionTimestamp=ago(5)), "stuck VolumesAttached"),
    "a DaemonSet's volume stays": (
        scene().run("agent", "a", "DaemonSet", volumes=mounting("data")).volume("data"),
        attached("a"),
        "drained",
    ),
    "the Node has a finalizer": (scene(DELETED), {}, "waiting Finalizer"),
}


@pytest.mark.parametrize(("builder", "evidence", "expected"), CASES.values(), ids=CASES.keys())
def test_the_root(builder, evidence, expected):
    node = explained(builder, **evidence)
    assert " ".join([node.state, *(cause.code for cause in node.causes)]) == expected


ROLLS = {
    "at work": ({"phase": "running"}, {"live": True}, "wait RollWaits"),
    "it has failed here": ({"phase": "running", "failed": True}, {"live": True}, "blocker RollStopped"),
    "between two nights": ({}, {}, "wait RollStopped"),
    "stopped halfway through the node": ({"phase": "draining"}, {}, "blocker RollStopped"),
    "paused before its turn": ({}, {"live": True, "paused": "ann"}, "blocker RollStopped"),
    "a pause lets its command end": ({"phase": "running"}, {"live": True, "paused": "ann"}, "wait RollWaits"),
}


@pytest.mark.parametrize(("state", "run", "expected"), ROLLS.values(), ids=ROLLS.keys())
def test_why_a_roll_does_not_go_on(state, run, expected):
    (cause,) = roll_causes("a", RollState(roll="os", run="x", **state), RunStatus(**run))
    assert f"{cause.severity} {cause.code}" == expected


@pytest.mark.parametrize(
    ("resource", "seen"),
    [("pods", "pods"), ("*", "pods"), ("pods/eviction", "pods/eviction"), ("*/*", "pods pods/eviction"), ("nodes", "")],
)
def test_what_a_webhook_is_asked_about(resource, seen):
    rules = [WebhookRule(("CREATE",), ("",), (resource,))]
    assert [name for name in ("pods", "pods/eviction") if sees(rules, name)] == seen.split()


def test_the_chain_reads_to_its_root_and_cluster_text_stays_text():
    node = explained(sibling(labels={"team": "shop"}), **event("web-1", "Unhealthy"))
    assert render(Explanation((node,), ("a volume",)), NOW).splitlines() == [
        "a: stuck, with 1 pod left",
        "  Begun by someone",
        "",
        "  BLOCKER NotReady: shop/web-0",
        "    PDB shop/web allows no disruption (1 of 2 healthy, needs 1)",
        "    because pod shop/web-1 runs on b, but is not Ready",
        r"    because an Event says Unhealthy: \x1b[2Ja\nb",
        "    Owner: deployment/shop/web (team: shop)",
        "    Fix: Check that pod's logs and probes.",
        "",
        "Not seen:",
        "  a volume",
    ]
