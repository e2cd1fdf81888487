import random

import pytest

from tests.planning.snapshots import (
    HOST,
    NOW,
    TOLERATE_CORDON,
    ZONE,
    Builder,
    asking,
    codes,
    container,
    dead,
    finding,
    listening,
    mounting,
    owner,
    shunning,
    spread,
)
from vacate.planning.report import assemble
from vacate.sandbox import manifests as m

SCRATCH = [{"name": "scratch", "emptyDir": {}}]
OPERATOR = {"ownerReferences": [owner("Database", "orders")]}
CREATED_BOUND = {"managedFields": [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]}
ONE_CPU = asking(cpu="1")


def web(on="ab", *args, **options):
    return Builder().run("web", on, *args, **options)


def with_cpus(cpus):
    return Builder(m.node("a"), m.node("b", allocatable={"cpu": str(cpus)}))


def on_dead_node(on="ab", **node):
    return Builder(dead(m.node("a", **node)), m.node("b")).run("web", on, unready="a")


def single(**options):
    return web("a", **options).pdb("web", 1)


def pinned():
    return web("a", "StatefulSet", meta=CREATED_BOUND).controller("web", "StatefulSet", template={"nodeName": "a"})


# A builder, the drain's options, and the codes found when `a` is drained. Blockers end in `!`.
CASES = {
    "nothing in the way": (web(), {}, ""),
    "a bare pod": (web("a", None), {}, "UnmanagedPod!"),
    "a bare pod, forced": (web("a", None), {"force": True}, ""),
    "a finished bare pod": (web("a", None, phase="Failed"), {}, ""),
    "emptyDir": (web(volumes=SCRATCH), {}, "LocalStorage!"),
    "emptyDir, allowed": (web(volumes=SCRATCH), {"delete_emptydir_data": True}, ""),
    "two flags missing for one pod": (web("a", None, volumes=SCRATCH), {}, "LocalStorage! UnmanagedPod!"),
    "a missing flag hides no PDB": (single(volumes=SCRATCH), {}, "BudgetNeverAllows! LocalStorage!"),
    "a DaemonSet": (web("ab", "DaemonSet"), {}, "DaemonSetPod!"),
    "a DaemonSet, ignored": (web("ab", "DaemonSet"), {"ignore_daemonsets": True}, ""),
    "a skipped pod": (single(), {"skip": ("app=web",)}, ""),
    "a PDB with capacity": (web("aab").pdb("web", 2), {}, ""),
    "a PDB that never allows": (single(), {}, "BudgetNeverAllows!"),
    "a PDB on another node": (web("b").pdb("web", 1), {}, ""),
    "a Pending pod passes its PDB": (single(phase="Pending"), {}, ""),
    "deletion passes it": (single(), {"disable_eviction": True}, "LastReplica"),
    "so does --delete-after": (single(), {"delete_after": 60}, "BudgetNeverAllows LastReplica"),
    "an operator's PDB": (web("a").pdb("web", 1, meta=OPERATOR), {}, "BudgetNeverAllows"),
    "an operator's pod": (single(kind="Database"), {}, "BudgetNeverAllows"),
    "a PDB not yet counted": (web().pdb("web", 1, meta={"generation": 1}), {}, "BudgetPending"),
    "an unhealthy pod elsewhere": (web(unready="b").pdb("web", 1), {}, "BudgetExhausted!"),
    "an unhealthy pod here goes free": (web(unready="a").pdb("web", 1), {}, ""),
    "not when the PDB is short": (web(unready="ab").pdb("web", 1), {}, "BudgetExhausted!"),
    "AlwaysAllow": (web(unready="ab").pdb("web", 1, unhealthyPodEvictionPolicy="AlwaysAllow"), {}, ""),
    "bare pods use the capacity for good": (web("aab", None).pdb("web", 2), {"force": True}, "BudgetExhausted!"),
    "two PDBs": (web().pdb("web", 0).pdb("web", 1, name="two"), {}, "OverlappingBudgets!"),
    "two of an operator's": (web().pdb("web", 0).pdb("web", 1, name="two", meta=OPERATOR), {}, "OverlappingBudgets"),
    "two PDBs, deleting": (web().pdb("web", 0).pdb("web", 1, name="two"), {"disable_eviction": True}, ""),
    "tolerates the cordon": (web(tolerations=TOLERATE_CORDON), {}, "ToleratesCordon"),
    "and has nowhere else": (web(tolerations=TOLERATE_CORDON, nodeSelector={HOST: "a"}), {}, "ToleratesCordon!"),
    "a bare pod does not come back": (web("a", None, tolerations=TOLERATE_CORDON), {"force": True}, ""),
    "an operator names the node": (web("ab", "Database", meta=CREATED_BOUND), {}, "ToleratesCordon"),
    "a pod that is stopping": (web("ba").stop(), {}, ""),
    "one stuck Terminating": (web("ba").stop(overdue=True), {}, "Overdue"),
    "removed by force": (web("ba").stop(overdue=True), {"grace_period": 0}, ""),
    "or left behind": (web("ba").stop(overdue=True), {"skip_wait_for_delete_timeout": 60}, ""),
    "on a dead node": (on_dead_node("ba").stop(overdue=True), {}, "NodeUnreachable!"),
    "a dead node": (on_dead_node(), {}, "NodeUnreachable!"),
    "an empty dead node": (on_dead_node("b"), {}, ""),
    "a dead node, no grace": (on_dead_node(), {"grace_period": 0}, "NodeUnreachable"),
    "a dead node, not waiting": (on_dead_node(), {"skip_wait_for_delete_timeout": 1}, "NodeUnreachable"),
    "a dead node, out of service": (on_dead_node(taints=[{"key": "node.kubernetes.io/out-of-service"}]), {}, ""),
    "waiting for a pod on a dead node": (
        on_dead_node(),
        {"wait_for": ("app",), "grace_period": 0},
        "NodeUnreachable! NotModelled",
    ),
    "waiting for a pod that never finishes": (web(), {"wait_for": ("app",)}, "NotModelled"),
    "and for one that does": (web("a", None, restartPolicy="Never"), {"wait_for": ("app",)}, ""),
    "all replicas here": (web("aa"), {}, "LastReplica"),
    "the other replica is unready": (web(unready="b"), {}, "LastReplica"),
    "moved one at a time": (web("aa"), {"wait_for_replacements": True}, ""),
    "one replica cannot take turns": (web("a"), {"wait_for_replacements": True}, "LastReplica"),
    "waiting for an unready sibling": (web(unready="b"), {"wait_for_replacements": True}, "LastReplica!"),
    "a PDB keeps one": (web("aa").pdb("web", 1), {}, ""),
    "a PDB that keeps none": (web("aa").pdb("web", 0), {}, "LastReplica"),
    "no capacity for the last under a PDB": (
        with_cpus(2).run("web", "aab", containers=ONE_CPU).pdb("web", 2),
        {},
        "NoRoom",
    ),
    "no capacity while the PDB waits": (
        with_cpus(1).run("web", "aab", containers=ONE_CPU).pdb("web", 2),
        {},
        "NoRoom!",
    ),
    "no capacity while the drain waits": (
        with_cpus(1).run("web", "ab", containers=ONE_CPU),
        {"wait_for_replacements": True},
        "NoRoom!",
    ),
    "no capacity but by preemption": (
        with_cpus(1).run("web", "aa", containers=ONE_CPU, priority=9).pdb("web", 1).run("x", "b", containers=ONE_CPU),
        {},
        "NoRoom Preemption",
    ),
    "two PDBs want the one place": (
        with_cpus(1).run("web", "aa", containers=ONE_CPU).pdb("web", 1)
        .run("db", "aa", containers=ONE_CPU).pdb("db", 1),
        {},
        "NoRoom NoRoom!",
    ),
    "a finalizer": (web(meta={"finalizers": ["example.com/hold"]}), {}, "Finalizer"),
    "five minutes of grace": (web(terminationGracePeriodSeconds=300), {}, ""),
    "a second more": (web(terminationGracePeriodSeconds=301), {}, "LongGracePeriod"),
    "cut short by the flag": (web(terminationGracePeriodSeconds=3600), {"grace_period": 10}, ""),
    "grace beyond the timeout": (web(terminationGracePeriodSeconds=90), {"timeout": 60}, "LongGracePeriod"),
    "a Job": (
        web("a", "Job", restartPolicy="Never", meta={"finalizers": ["batch.kubernetes.io/job-tracking"]}),
        {},
        "RunningJob",
    ),
    "a finished Job": (web("a", "Job", phase="Succeeded"), {}, ""),
    "Karpenter": (web(annotations={"karpenter.sh/do-not-disrupt": "true"}), {}, "DoNotDisrupt"),
    "autoscaler": (web(annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}), {}, "DoNotDisrupt"),
    "safe to evict": (web(annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}), {}, ""),
    "ignored with DaemonSets once it is back": (
        web("aa", tolerations=TOLERATE_CORDON, nodeSelector={HOST: "a"}).pdb("web", 1),
        {"ignore_daemonsets": True},
        "ToleratesCordon",
    ),
    "a template that names the node": (pinned(), {}, "LastReplica ToleratesCordon!"),
    "ignored with DaemonSets too": (pinned(), {"ignore_daemonsets": True}, "LastReplica ToleratesCordon"),
    "one stays Ready until a replacement is": (web("aa"), {"keep_one_ready": True}, ""),
    "not under a deadline": (web("aa"), {"keep_one_ready": True, "gone_by": NOW}, "LastReplica"),
    "a single replica has none to keep": (web("a"), {"keep_one_ready": True}, "LastReplica"),
    "the wait for one that fits nowhere ends": (
        with_cpus(0).run("web", "aa", containers=ONE_CPU),
        {"keep_one_ready": True},
        "LastReplica NoRoom",
    ),
    "a pod that runs to completion is not awaited": (
        with_cpus(0).run("web", "a", "Database", containers=ONE_CPU, restartPolicy="Never"),
        {"wait_for_replacements": True},
        "NoRoom RunningJob",
    ),
}  # fmt: skip

FINALIZER = {"finalizers": ["example.com/slow"]}
MAY_HANG = {
    "Overdue": web("ba").stop(overdue=True),
    "Finalizer": web(meta=FINALIZER),
    "BudgetPending": web().pdb("web", 1, meta={"generation": 1}),
    "BudgetNeverAllows": single(kind="Database"),
    "ToleratesCordon": web(tolerations=TOLERATE_CORDON),
    "NoRoom": with_cpus(0).run("web", "aa", containers=ONE_CPU).pdb("web", 1, meta=OPERATOR),
}


@pytest.mark.parametrize(("code", "builder"), MAY_HANG.items(), ids=MAY_HANG.keys())
def test_a_warning_that_the_drain_might_hang_says_may_not_end(code, builder):
    found = finding(builder.plan(), code)
    assert found.severity == "warning" and "may not end" in found.message


LIMITED = [container(limits={"memory": "1Gi"})]
SURGE_CASES = {
    "past a PDB": (single(), ""),
    "past an outage": (web("a"), ""),
    "each pod in turn": (web("aaa").pdb("web", 3), ""),
    "a PDB that wants two more": (web("a").pdb("web", 2), "BudgetNeverAllows!"),
    "a StatefulSet": (single(kind="StatefulSet"), "BudgetNeverAllows!"),
    "Recreate": (single(strategy="Recreate"), "BudgetNeverAllows! CannotSurge"),
    "one replica with maxSurge 0": (
        single().controller("web", "Deployment", replicas=1, strategy={"rollingUpdate": {"maxSurge": 0}}),
        "BudgetNeverAllows! CannotSurge",
    ),
    "a single-writer volume": (web("a", volumes=mounting("data")).volume("data"), "CannotSurge LastReplica"),
    "the old pod is in the way": (
        Builder(*(m.node(name, {ZONE: "x"}) for name in "ab")).run("web", "a", affinity=shunning("web", ZONE)),
        "NoRoom!",
    ),
    "capacity for a sibling's replacement alone": (with_cpus(1).run("web", "aaa", containers=ONE_CPU), "NoRoom"),
    "capacity for none": (with_cpus(0).run("web", "aaa", containers=ONE_CPU), "NoRoom!"),
    "a quota with one place": (single().quota({"pods": "2"}, {"pods": "1"}), ""),
    "a full quota": (single().quota({"pods": "1"}, {"pods": "1"}), "QuotaFull!"),
    "of requests": (single(containers=ONE_CPU).quota({"requests.cpu": "1500m"}, {"requests.cpu": "1"}), "QuotaFull!"),
    "of limits": (single(containers=LIMITED).quota({"limits.memory": "1Gi"}, {"limits.memory": "1Gi"}), "QuotaFull!"),
    "of something else": (single().quota({"services": "1"}, {"services": "1"}), ""),
    "in its scope": (single().quota({"pods": "1"}, {"pods": "1"}, scopes=["BestEffort"]), "QuotaFull!"),
    "in another scope": (single().quota({"pods": "1"}, {"pods": "1"}, scopes=["Terminating"]), ""),
}


@pytest.mark.parametrize(("builder", "options", "found"), CASES.values(), ids=CASES.keys())
def test_findings(builder, options, found):
    result = builder.plan(**options)
    assert codes(result) == found
    assert result.verdict == ("blocked" if "!" in found else "ok")


@pytest.mark.parametrize(("builder", "found"), SURGE_CASES.values(), ids=SURGE_CASES.keys())
def test_findings_with_surge(builder, found):
    assert codes(builder.plan(surge=True)) == found


def actions(result):
    return [pod.action for node in result.nodes for pod in node.pods]


def test_each_pod_has_its_action():
    assert actions(web("aaa").plan(surge=True)) == ["evict", "evict", "surge"]
    assert actions(web("a").plan(disable_eviction=True)) == ["delete"]
    assert actions(single().run("db", "a").plan(delete_after=5)) == ["delete", "evict"]
    assert actions(web("a", "Job").run("bare", "a", None).plan(wait_for_jobs=True)) == ["skip", "block"]


def test_a_surge_does_not_count_on_a_sibling_whose_node_someone_else_has_cordoned():
    builder = Builder(m.node("a"), m.node("b", unschedulable=True), m.node("c")).run("web", "ab")
    assert actions(builder.plan("a", surge=True)) == ["surge"]
    assert actions(builder.plan("ab", surge=True)) == ["evict", "surge"]
    assert actions(builder.pdb("web", 1).plan("a", surge=True)) == ["evict"]


def test_a_last_ready_pod_that_planned_work_keeps_is_not_said_to_leave():
    builder = web("ab", unready="b")
    assert "may not end" in finding(builder.plan("a", keep_one_ready=True), "LastReplica").message
    assert "leaves" in finding(builder.plan("a", keep_one_ready=True, is_repair=True), "LastReplica").message


def test_an_exhausted_pdb_names_its_unhealthy_pods():
    found = finding(web("abb", unready="b").pdb("web", 1).plan(), "BudgetExhausted")
    assert (found.object, found.nodes) == ("poddisruptionbudget/shop/web", ("a",))
    assert found.message.endswith("not ready: web-1, web-2")


def test_a_pdb_that_waits_for_an_unready_pod_of_this_node_may_recover():
    builder = Builder(*map(m.node, "abc")).run("web", "abc", unready="b").pdb("web", 2)
    assert codes(builder.plan("a")) == "BudgetExhausted!"
    assert codes(builder.plan("ab")) == "BudgetExhausted"


def test_a_race_for_the_last_place_is_a_warning_that_the_drain_may_not_end():
    builder = with_cpus(1).run("web", "aa", containers=ONE_CPU).pdb("web", 1).run("batch", "a", containers=ONE_CPU)
    result = builder.plan()
    assert result.verdict == "ok"
    assert [item.object for item in result.findings if "may not end" in item.message] == ["deployment/shop/web"]


def test_nodes_are_judged_together_or_alone():
    builder = web("aabb").pdb("web", 3)
    assert codes(builder.plan("ab")) == "NoRoom!"
    assert codes(builder.plan("ab", each_alone=True)) == ""


def test_a_finding_that_concerns_several_nodes_is_given_once():
    found = finding(web().pdb("web", 2).plan("ab", each_alone=True), "BudgetNeverAllows")
    assert found.nodes == ("a", "b")


@pytest.mark.parametrize("seed", range(25))
def test_judging_one_node_leaves_no_trace_on_the_next(seed):
    rng = random.Random(seed)
    builder = Builder(*(m.node(name, {ZONE: rng.choice("xyz")}, {"cpu": str(rng.randint(2, 6))}) for name in "abcde"))
    for app in ("web", "db", "api", "log"):
        rules = [
            {"affinity": shunning(rng.choice((app, "web")), rng.choice((HOST, ZONE)))},
            {"topologySpreadConstraints": spread(app, nodeTaintsPolicy=rng.choice(("Honor", "Ignore")))},
            {"containers": listening(80)},
        ]
        on = rng.choices("abcde", k=rng.randint(1, 4))
        builder.run(app, on, **{"containers": ONE_CPU} | rng.choice(rules)).pdb(app, rng.randint(0, len(on)))
    options = {"surge": rng.random() < 0.5, "delete_after": rng.choice((None, 5))}
    apart = [builder.plan(name, **options) for name in "abcde"]
    expected = assemble((one.nodes[0] for one in apart), (item for one in apart for item in one.findings))
    assert builder.plan("abcde", each_alone=True, **options) == expected
