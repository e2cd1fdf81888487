import random
from datetime import timedelta

import pytest

from tests.tenants.pods import CONFIG, GANG, HOUR, KEEP, NOW, job, pod, tenants
from vacate.admission.decide import admit
from vacate.admission.pools import Pool
from vacate.admission.postponement import Terms, cordon_wait, cost_of, queue_wait
from vacate.admission.states import PoolState, Request
from vacate.api.maintenance import LostWork
from vacate.api.pool import Freeze
from vacate.drain.config import DrainConfig
from vacate.kube.objects import Node, NodeMeta
from vacate.tenants.work import describe_losses, gang_of, to_store

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DISRUPTION = [{"type": "DisruptionTarget"}]
TRACKED = {"finalizers": ["batch.kubernetes.io/job-tracking"], "deletionTimestamp": NOW.isoformat()}
NODE, ENDS = Node(NodeMeta("a")), "it ends"


def not_before(text, **options):
    return pod(annotations={"vacate.dev/not-before": text}, **options)


def karpenter(text, **options):
    return pod(annotations={"karpenter.sh/do-not-disrupt": text}, **options)


def policy(*rules):
    return {"podFailurePolicy": {"rules": list(rules)}}


def exit_codes(action, operator, *values):
    return {"action": action, "onExitCodes": {"operator": operator, "values": list(values)}}


def wait_for(pods, of=None, *, due=NOW, told_at=None, config=CONFIG, **pool):
    return queue_wait(tenants(pods, of).stake("a", config), Terms([Pool(name="p", **pool)], due), told_at, NOW)


IGNORE = {"action": "Ignore", "onPodConditions": DISRUPTION}
POSTPONES = {
    "an ordinary Job": ([pod()], job(), None),
    "not-before": ([not_before("2030-01-01T14:00:00+01:00", kind="ReplicaSet")], None, "2030-01-01T13:00:00Z"),
    "not-before has come": ([not_before("2030-01-01T12:00:00Z")], None, None),
    "not-before at the end of time": ([not_before("9999-12-31T23:59:59-23:00")], None, "9000-01-01T00:00:00Z"),
    "not-before on a pod that stays": ([not_before("2031-01-01T00:00:00Z", kind="DaemonSet")], None, None),
    "do-not-disrupt": ([karpenter("true")], None, ENDS),
    "do-not-disrupt on a bare pod": ([karpenter("true", kind="")], None, ENDS),
    "do-not-disrupt on a pod that never ends": ([karpenter("true", kind="ReplicaSet")], None, None),
    "do-not-disrupt on a finished pod": ([karpenter("true", phase="Succeeded")], None, None),
    "do-not-disrupt elsewhere": ([karpenter("true", node="b")], None, None),
    "a duration runs from the start": ([karpenter("90m")], None, "2030-01-01T12:30:00Z"),
    "a duration that is over": ([karpenter("1h")], None, None),
    "safe-to-evict: false": ([pod(annotations={SAFE_TO_EVICT: "false"})], None, ENDS),
    "safe-to-evict: on-completion": ([pod(annotations={SAFE_TO_EVICT: "on-completion"})], None, ENDS),
    "safe-to-evict: true": ([pod(annotations={SAFE_TO_EVICT: "true"})], None, None),
    "Cluster API, in any case": ([pod(labels={"cluster.x-k8s.io/drain": "Wait-Completed"})], None, ENDS),
    "a mark covers the gang": ([pod(labels=GANG), pod("q", "b", labels=GANG, annotations=KEEP)], None, ENDS),
    "no retries": ([pod()], job(backoffLimit=0), ENDS),
    "one retry left": ([pod()], job(failed=5), None),
    "no retry left": ([pod()], job(failed=6), ENDS),
    "one retry for two pods": ([pod(), pod("q")], job(backoffLimit=1), ENDS),
    "a failure that is not counted yet": ([pod(), pod("q", "b", meta=TRACKED)], job(backoffLimit=1), ENDS),
    "disruptions are ignored": ([pod()], job(backoffLimit=0, **policy(IGNORE)), None),
    "disruptions fail it": ([pod()], job(**policy(IGNORE | {"action": "FailJob"})), ENDS),
    "an earlier rule fails it": ([pod()], job(**policy(exit_codes("FailJob", "NotIn", 42), IGNORE)), ENDS),
    "a rule for another exit code": ([pod()], job(backoffLimit=0, **policy(exit_codes("Ignore", "In", 42))), ENDS),
    "no retries for its index": ([pod()], job(backoffLimitPerIndex=0), ENDS),
}


@pytest.mark.parametrize(("pods", "of", "until"), POSTPONES.values(), ids=POSTPONES.keys())
def test_until_when_a_pod_postpones_its_node(pods, of, until):
    wait = wait_for(pods, of)
    assert (wait and wait.message.partition(" postpones node a until ")[2].partition(" (")[0]) == until


@pytest.mark.parametrize(
    "marked",
    [not_before("tomorrow"), not_before("2031-01-01T00:00:00"), karpenter("True"), karpenter("9" * 5000 + "h")],
)
def test_a_mark_that_cannot_be_read_is_ignored_and_named(marked):
    stake = tenants([marked]).stake("a", CONFIG)
    ((found, problem),) = stake.unreadable
    assert (stake.postponers, found) == ((), marked)
    assert "is ignored, because" in problem and len(problem) < 200


def test_the_limit_runs_from_when_the_node_came_due():
    pods = [karpenter("true", hours=9)]
    assert wait_for(pods, due=NOW - HOUR, postpone_limit=7200).until == NOW + HOUR
    assert wait_for(pods, due=NOW - HOUR, postpone_limit=3600) is None


def test_pods_that_are_waited_for_do_not_postpone():
    assert wait_for([karpenter("true")], config=DrainConfig(wait_for_jobs=True)) is None


def test_a_newer_pod_is_awaited_under_the_cordon_and_then_the_next_window_is():
    terms = Terms([Pool(name="p", freezes=(Freeze(start=NOW - HOUR, until=NOW + HOUR),))], NOW - 2 * HOUR)
    stake, nothing = tenants([karpenter("true")]).stake("a", CONFIG), tenants([]).stake("a", CONFIG)
    assert queue_wait(stake, terms, None, NOW) is None
    assert cordon_wait(NODE, stake, terms, NOW, has_waited=False).code == "Postponed"
    assert cordon_wait(NODE, nothing, terms, NOW, has_waited=False) is None
    assert cordon_wait(NODE, nothing, terms, NOW, has_waited=True).until == NOW + HOUR


def test_notice_runs_from_when_the_pods_were_told():
    assert (wait := wait_for([], notice=3600)).code == "Notice" and wait.until is None
    assert wait_for([], notice=3601, told_at=NOW - HOUR).until == NOW + timedelta(seconds=1)
    assert wait_for([], notice=3600, told_at=NOW - HOUR) is None


@pytest.mark.parametrize(("hours", "postpones"), [((1, 1), True), ((1, 3), False)], ids=["all new", "one survived"])
def test_a_gang_that_was_restarted_whole_is_not_restarted_again(hours, postpones):
    index = tenants([pod("p", "a", labels=GANG, hours=hours[0]), pod("q", "b", labels=GANG, hours=hours[1])])
    assert not index.stake("a", CONFIG).postponers
    index.note_restarts([LostWork(object="gang/ml/llm", outcome="Restarted", pods=2, newest=NOW - 3 * HOUR)])
    assert bool(index.stake("a", CONFIG).postponers) == postpones


RESTARTS = {
    "all ran": (["Running"] * 2, 1, 2, True),
    "the others had yet to start": (["Running", "Pending"], 1, 2, True),
    "the others had finished": (["Running", "Succeeded"], 1, 2, True),
    "it was created in the same second": (["Running"] * 2, 0, 2, True),
    "one pod is no gang": (["Running"], 1, 1, False),
}


@pytest.mark.parametrize(("phases", "hours", "size", "postpones"), RESTARTS.values(), ids=RESTARTS.keys())
def test_a_restarted_gang_postpones_until_its_last_pod_ends(phases, hours, size, postpones):
    old = [pod(f"old-{n}", labels=GANG, phase=phase, hours=hours) for n, phase in enumerate(phases)]
    index = tenants(old)
    assert index.note_lost(index.at_risk(old[0]), NOW + timedelta(seconds=0.5))
    for member in old:
        index.pod_changed(member, None)
    new = [pod(f"new-{n}", labels=GANG, hours=0) for n in range(size)]
    for member in new:
        index.pod_changed(None, member)
    for member in new:
        assert bool(index.stake("a", CONFIG).postponers) == postpones
        index.pod_changed(member, None)


LWS = "leaderworkerset.sigs.k8s.io/"
GANGS = {
    "JobSet": (pod(labels=GANG), "gang/ml/llm"),
    "LeaderWorkerSet, by group": (pod(labels={f"{LWS}name": "vllm", f"{LWS}group-index": "2"}), "gang/ml/vllm-2"),
    "Volcano": (pod(annotations={"scheduling.k8s.io/group-name": "pg"}), "gang/ml/pg"),
    "Kubernetes": (pod(schedulingGroup={"podGroupName": "pg"}), "gang/ml/pg"),
    "a Ray worker alone": (pod(labels={"ray.io/cluster": "ray"}), ""),
}


@pytest.mark.parametrize(("member", "gang"), GANGS.values(), ids=GANGS.keys())
def test_which_gang_a_pod_is_in(member, gang):
    assert gang_of(member) == gang


def decision_on(pods, config=CONFIG, priority=0, may_try=True, **options):
    index, terms = tenants(pods), Terms([], NOW - 99 * HOUR)
    costs = {name: cost_of(index.stake(name, config), terms, NOW, may_try=lambda: may_try) for name in "ab"}
    requests = [Request(n, n, "schedulable", ("p",), priority=priority * (n == "a"), cost=costs[n]) for n in "ab"]
    return admit(requests, {"p": PoolState(pool=Pool(name="p"), size=2)}, NOW, **options)


SERVING = {"kind": "ReplicaSet", "labels": GANG}
ORDER = {
    "equal, so the older request": ([pod(), pod("q", "b")], {}, "a"),
    "less lost work": ([pod(hours=2), pod("q", "b")], {}, "b"),
    "a priority comes first": ([pod(hours=2)], {"priority": 1}, "a"),
    "a serving pod loses nothing": ([pod(kind="ReplicaSet", hours=50), pod("q", "b")], {}, "a"),
    "a Pending pod loses nothing": ([pod(phase="Pending", hours=50), pod("q", "b")], {}, "a"),
    "a whole gang counts": ([pod(**SERVING), pod("r", "c", hours=2, **SERVING), pod("q", "b", hours=2)], {}, "b"),
    "an idle node goes before a pod to await": ([karpenter("true", hours=0)], {}, "b"),
    "a young pod is awaited before older work is lost": ([karpenter("true"), pod("q", "b", hours=50)], {}, "a"),
    "its work counts half": ([karpenter("true", hours=3), pod("q", "b", hours=2)], {}, "a"),
    "but it does count": ([karpenter("true", hours=5), pod("q", "b", hours=2)], {}, "b"),
    "but not for ever, and not on a canary": ([karpenter("true"), pod("q", "b", hours=50)], {"may_try": False}, "b"),
    "nor one that has said how long it needs": ([karpenter("9h"), pod("q", "b", hours=50)], {}, "b"),
    "nor one of waitFor": ([pod()], {"config": DrainConfig(wait_for=("app=p",))}, "b"),
    "a PDB never costs work": ([pod("q", "b")], {"pdbs_allow": lambda request: request.node == "b"}, "a"),
    "no pod is awaited while a Repair needs room": (
        [karpenter("true"), pod("q", "b", annotations=KEEP)],
        {"repairs_wait_in": {"p"}},
        None,
    ),
}


@pytest.mark.parametrize(("pods", "options", "first"), ORDER.values(), ids=ORDER.keys())
def test_which_node_goes_first(pods, options, first):
    admitted = decision_on(pods, **options).admitted
    assert (admitted and admitted.node) == first


def test_a_pod_is_awaited_out_of_turn_for_no_longer_than_the_next_node_would_lose():
    assert decision_on([karpenter("true"), pod("q", "b", hours=2)]).patience == 7200
    assert decision_on([karpenter("true"), pod("q", "b", hours=2, annotations=KEEP)]).patience == float("inf")


def test_losses_are_counted_once_with_their_devices_and_stored_in_bounded_space():
    gpus = [{"name": "main", "resources": {"requests": {"nvidia.com/gpu": "8", "cpu": "4"}}}]
    members = [pod(name, name, labels=GANG, containers=gpus) for name in "ab"]
    counted, risks = set(), tenants(members).forecast(members).values()
    assert describe_losses(filter(None, (risk.lost(NOW, counted) for risk in risks))) == (
        "2.0 pod-hours and 16.0 device-hours; restarted: gang/ml/llm"
    )
    many = [LostWork(object=f"job/ml/{n}", outcome="Restarted" if n else "Failed", pod_seconds=n) for n in range(99)]
    stored = to_store([*to_store(many), *many])
    assert (len(stored), stored[0].outcome, sum(item.pod_seconds for item in stored)) == (21, "Failed", 99 * 98)


@pytest.mark.parametrize("seed", range(5))
def test_an_index_that_follows_changes_agrees_with_a_fresh_one_and_names_what_changed(seed):
    draw, present, of = random.Random(seed), {}, job(backoffLimit=2)
    index, before = tenants([], of), {}

    def summary(found):
        stakes = {node: found.stake(node, CONFIG) for node in "abc"}
        return {node: ({(p.pod.name, p.until) for p in s.postponers}, s.running) for node, s in stakes.items()}

    for _ in range(150):
        name = draw.choice("stuvwxyz")
        fields = {"labels": draw.choice([{}, GANG]), "annotations": draw.choice([{}, {}, KEEP])}
        fields |= {"phase": draw.choice(["Running", "Running", "Pending", "Succeeded"]), "hours": draw.randint(1, 9)}
        new = pod(name, "abc"[ord(name) % 3], meta=draw.choice([{}, {}, TRACKED]), **fields)
        old, present[name] = present.get(name), draw.choice([new, new, None])
        index.pod_changed(old, present[name])
        changed, after = index.take_changed(), summary(index)
        assert after == summary(tenants(filter(None, present.values()), of))
        assert {node for node in before if before[node] != after[node]} <= changed
        before = after
