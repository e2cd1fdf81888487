"""Replacements that are never created, that preempt, or that the plan cannot foresee."""

import pytest

from tests.planning.snapshots import (
    HOST,
    ZONE,
    Builder,
    asking,
    codes,
    container,
    dead,
    finding,
    listening,
    mounting,
    near,
    node_terms,
    shunning,
    spread,
)
from tests.planning.test_findings import ONE_CPU, OPERATOR, single, web, with_cpus
from vacate.sandbox import manifests as m

REVISION = "controller-revision-hash"
NO_ACCOUNT = {"missing_service_accounts": {"shop/robot"}}
NEVER_PREEMPTS = {"priority": 9, "preemptionPolicy": "Never"}
FAILED = {"conditions": [{"type": "Failed", "status": "True"}]}
DISRUPTED = {"type": "DisruptionTarget"}
CPU_LIMIT = {"limits.cpu": "9"}, {"limits.cpu": "0"}


def paced(builder=None, kind="Deployment", **spec):
    """Two pods on `a`, the second of which can leave only once the first has been replaced."""
    return (builder or Builder()).run("web", "aa", kind, **spec).pdb("web", 1)


def stateful(on, policy="OrderedReady", **options):
    builder = Builder(*map(m.node, "abc")).run("web", on, "StatefulSet", **options)
    return builder.controller("web", "StatefulSet", podManagementPolicy=policy)


def behind(overdue, **spec):
    """A Terminating pod has all the CPU of `b`."""
    return (
        paced(with_cpus(2), containers=ONE_CPU, **spec)
        .run("old", "b", containers=asking(cpu="2"))
        .stop(overdue=overdue)
    )


def in_zone_of_stuck_pod(**spec):
    nodes = m.node("a", {ZONE: "x"}), m.node("b", {ZONE: "y"}), dead(m.node("c", {ZONE: "y"}))
    return Builder(*nodes).run("web", "ac", **spec).stop(overdue=True)


def updated(template, **spec):
    builder = paced(with_cpus(2), "StatefulSet", labels={REVISION: "1"})
    return builder.controller("web", "StatefulSet", {"updateRevision": "2"}, template, **spec)


def partly_updated(cpu):
    builder = with_cpus(2).run("web", "a", "StatefulSet", labels={REVISION: "1"})
    builder.run("web", "b", "StatefulSet", labels={REVISION: "2"}, meta={"uid": "new"}, containers=asking(cpu=cpu))
    return builder.controller("web", "StatefulSet", {"updateRevision": "2"})


def outranking(cpus=2, **spec):
    return paced(with_cpus(cpus), **{"containers": ONE_CPU, "priority": 9} | spec)


def sharing(on, limit):
    builder = Builder().run("web", on, volumes=mounting("data")).pdb("web", len(on) - 1)
    return builder.volume("data", modes=["ReadWriteMany"], csi={"driver": "nfs"}).attach_limit("b", "nfs", limit)


def with_own_volume(builder, on, **spec):
    builder.run("db", on, "StatefulSet", volumes=mounting("own"), **spec)
    return builder.volume("own", name="own", csi={"driver": "nfs"})


def rival(kind, on="", **spec):
    """The quota is full, and `other` has pods on these nodes."""
    builder = paced(kind="StatefulSet").run("other", on, kind).controller("other", kind, **spec)
    return builder.quota({"pods": "9"}, {"pods": "9"})


def wanting(replicas, builder):
    return builder.controller("web", "Deployment", replicas=replicas)


def short(hard="9"):
    return wanting(3, web()).pdb("web", 2).quota({"pods": hard}, {"pods": "9"})


def job(**spec):
    return paced(with_cpus(0), "Job", containers=ONE_CPU, restartPolicy="Never").controller("web", "Job", **spec)


def host_path(path, **source):
    return web(volumes=[{"name": "v", "hostPath": {"path": path} | source}])


def on_volume(terms=None, **source):
    builder = Builder(m.node("a", {ZONE: "x"}), m.node("b", {ZONE: "y"})).run("web", "a", volumes=mounting("data"))
    return builder.volume("data", terms, **source)


# The codes found when `a` is drained. Blockers end in `!`.
CASES = {
    "a missing service account": (paced(serviceAccountName="robot").having(**NO_ACCOUNT), "ReplacementRefused!"),
    "which nothing waits for": (web(serviceAccountName="robot").having(**NO_ACCOUNT), "ReplacementRefused"),
    "another service account": (paced(serviceAccountName="other").having(**NO_ACCOUNT), ""),
    "a missing priority class": (
        paced(priorityClassName="gold").having(missing_priority_classes={"gold"}),
        "ReplacementRefused!",
    ),
    "a quota with a place to spare": (paced().quota({"pods": "3"}, {"pods": "2"}), ""),
    "a full quota has the departing pod's place, later": (paced().quota({"pods": "2"}, {"pods": "2"}), "QuotaFull"),
    "a StatefulSet asks for it only then": (paced(kind="StatefulSet").quota({"pods": "2"}, {"pods": "2"}), ""),
    "an exceeded quota has not": (paced().quota({"pods": "1"}, {"pods": "2"}), "ReplacementRefused!"),
    "a pod that the quota refuses may take the share": (rival("Deployment", replicas=1), "ReplacementRefused"),
    "a StatefulSet's too": (rival("StatefulSet", replicas=1), "ReplacementRefused"),
    "not one that is scaled to zero": (rival("Deployment", replicas=0), ""),
    "nor one that has its pods": (rival("Deployment", "b", replicas=1), ""),
    "a Job's": (rival("Job", "b", parallelism=2, completions=3, status={"succeeded": 1}), "ReplacementRefused"),
    "not one on its last pod": (rival("Job", "b", parallelism=2, completions=3, status={"succeeded": 2}), ""),
    "a work queue's": (rival("Job", parallelism=1), "ReplacementRefused"),
    "not once a pod has succeeded": (rival("Job", parallelism=2, status={"succeeded": 1}), ""),
    "nor a suspended Job": (rival("Job", parallelism=1, suspend=True), ""),
    "nor a failed one": (rival("Job", parallelism=1, status=FAILED), ""),
    "a PDB whose workload a quota keeps short": (short(), "BudgetNeverAllows!"),
    "unless another pod frees some": (short().run("db", "ab", "StatefulSet"), "BudgetNeverAllows ReplacementRefused"),
    "but too little": (short("8").run("db", "ab", "StatefulSet"), "BudgetNeverAllows! ReplacementRefused"),
    "exceeded in what it does not ask for": (paced().quota({"cpu": "1"}, {"cpu": "2"}, scopes=["NotBestEffort"]), ""),
    "a quota that demands limits": (paced().quota(*CPU_LIMIT), "ReplacementRefused!"),
    "which it has": (paced(containers=[container(limits={"cpu": "1"})]).quota(*CPU_LIMIT), ""),
    "but its init container has not": (
        paced(containers=[container(limits={"cpu": "1"})], initContainers=ONE_CPU).quota(*CPU_LIMIT),
        "ReplacementRefused!",
    ),
    "which a LimitRange supplies": (paced().quota(*CPU_LIMIT).limit_range(default={"cpu": "1"}), ""),
    "a LimitRange of requests does not": (
        paced().quota(*CPU_LIMIT).limit_range(defaultRequest={"cpu": "1"}),
        "ReplacementRefused!",
    ),
    "OrderedReady, all Ready": (stateful("baa").pdb("web", 2), ""),
    "an unready earlier pod": (stateful("bac", unready="b"), "OrderedReady"),
    "and a PDB that waits": (stateful("baa", unready="b").pdb("web", 1), "OrderedReady!"),
    "an earlier pod that is stopping may never go": (stateful("baa").stop(0).pdb("web", 1), "OrderedReady"),
    "a later one": (stateful("aab").stop().pdb("web", 1), ""),
    "an unready later pod": (stateful("aab", unready="b").pdb("web", 1), ""),
    "Parallel": (stateful("baa", "Parallel", unready="b").pdb("web", 1), ""),
    "an earlier pod that fits nowhere is the cause": (stateful("aab", nodeSelector={HOST: "a"}), "NoRoom"),
    "a changed template is untried": (updated({}), "NotModelled"),
    "and asks for too much": (updated({"containers": asking(cpu="3")}), "NoRoom! NotModelled"),
    "by its limits alone": (updated({"containers": [container(limits={"cpu": "3"})]}), "NoRoom! NotModelled"),
    "and names a missing account": (
        updated({"serviceAccountName": "robot"}).having(**NO_ACCOUNT),
        "NotModelled ReplacementRefused!",
    ),
    "below the partition": (
        updated({"containers": asking(cpu="3")}, updateStrategy={"rollingUpdate": {"partition": 2}}),
        "",
    ),
    "a revision that a sibling runs": (partly_updated("1"), ""),
    "and that asks for too much": (partly_updated("1500m"), "NoRoom"),
    "a ReplicaSet as it was": (paced(kind="ReplicaSet", containers=ONE_CPU).controller("web", "ReplicaSet"), ""),
    "a ReplicaSet with a new selector": (
        paced(kind="ReplicaSet").controller("web", "ReplicaSet", template={"nodeSelector": {"gpu": "yes"}}),
        "NoRoom! NotModelled",
    ),
    "a pod that is stopping makes way": (behind(overdue=False), ""),
    "one that is stuck Terminating does not": (behind(overdue=True), "NoRoom!"),
    "nor can it be preempted": (behind(overdue=True, priority=9), "NoRoom!"),
    "anti-affinity counts it": (in_zone_of_stuck_pod(affinity=shunning("web", ZONE)), "LastReplica NoRoom"),
    "a spread does not": (in_zone_of_stuck_pod(topologySpreadConstraints=spread("web")), "LastReplica"),
    "preemption makes capacity": (outranking().run("low", "bb", containers=ONE_CPU), "Preemption"),
    "it would not make enough": (
        outranking(containers=asking(cpu="2")).run("low", "b", containers=ONE_CPU)
        .run("peer", "b", containers=ONE_CPU, priority=9),
        "NoRoom!",
    ),
    "preemptionPolicy Never": (outranking(preemptionPolicy="Never").run("low", "bb", containers=ONE_CPU), "NoRoom!"),
    "it frees a host port": (
        Builder().run("web", "a", containers=listening(80), priority=9).run("low", "b", containers=listening(80)),
        "LastReplica Preemption",
    ),
    "it cannot lift anti-affinity to an equal": (
        outranking(9, affinity=shunning("peer")).run("peer", "b", priority=9).run("low", "b"),
        "NoRoom!",
    ),
    "it displaces an earlier replacement": (
        outranking().run("low", "a", containers=ONE_CPU),
        "LastReplica NoRoom Preemption",
    ),
    "a Job that is retried": (job(backoffLimit=6), "NoRoom! RunningJob"),
    "a Job that fails takes its other pods along": (job(backoffLimit=0), "Postponed RunningJob"),
    "a Job at its last failure": (job(backoffLimit=6, status={"failed": 6}), "Postponed RunningJob"),
    "a Job whose policy may excuse it": (
        job(
            backoffLimit=0,
            podFailurePolicy={"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]},
        ),
        "NoRoom! RunningJob",
    ),
    "an operator may drop its PDB": (
        with_cpus(0).run("web", "aa", containers=ONE_CPU).pdb("web", 1, meta=OPERATOR),
        "NoRoom",
    ),
    "a host path": (host_path("/srv/data"), "LocalData"),
    "of the system": (host_path("/var/log/pods"), ""),
    "that only begins like one": (host_path("/development"), "LocalData"),
    "a socket": (host_path("/srv/agent", type="Socket"), ""),
    "a host path behind a claim": (on_volume(hostPath={"path": "/srv"}), "LastReplica LocalData"),
    "a local disk": (on_volume(node_terms(HOST, "In", "a")), "LastReplica LocalData NoRoom"),
    "the only node of a zone has no local disk": (on_volume(node_terms(ZONE, "In", "x")), "LastReplica NoRoom"),
    "another scheduler": (web(schedulerName="volcano"), "NotModelled"),
    "a ResourceClaim": (web(resourceClaims=[{"name": "gpu"}]), "NotModelled"),
    "an ephemeral volume": (web(volumes=[{"name": "v", "ephemeral": {}}]), "NotModelled"),
    "a shared volume takes one attachment for all its pods": (sharing("aa", limit=1), ""),
    "and needs that one": (sharing("aa", limit=0), "NoRoom!"),
    "unless the node has it already": (sharing("aab", limit=1), ""),
    "another volume has the last one": (with_own_volume(sharing("aa", limit=1), "b"), "NoRoom!"),
    "preempting all its pods frees its attachment": (
        with_own_volume(sharing("bb", limit=1), "a", priority=9),
        "LastReplica Preemption",
    ),
    "a shared volume under no limit": (web(volumes=mounting("data")).volume("data", modes=["ReadWriteMany"]), ""),
    "a shared ReadWriteOnce claim": (paced(volumes=mounting("data")).volume("data"), "NotModelled"),
    "affinity to a pod that stays": (web(affinity=near("db")).run("db", "b"), ""),
    "affinity to a pod that moves": (web(affinity=near("db")).run("db", "ab"), "NotModelled"),
    "an operator's pod that the drain waits for": (paced(kind="Database"), "NotModelled"),
    "and one that it does not": (web("ab", "Database"), ""),
}  # fmt: skip


@pytest.mark.parametrize(("builder", "found"), CASES.values(), ids=CASES.keys())
def test_findings(builder, found):
    assert codes(builder.plan()) == found


@pytest.mark.parametrize("name", CASES)
def test_a_simulation_leaves_no_trace_on_the_next(name):
    builder = CASES[name][0]
    after_b = builder.plan("ba", each_alone=True)
    assert {(item.code, item.message) for item in after_b.findings if "a" in item.nodes} == {
        (item.code, item.message) for item in builder.plan("a").findings
    }


@pytest.mark.parametrize(("keys", "found"), [(["pod-template-hash"], ""), ([], "NoRoom!")])
def test_a_surged_pod_leaves_a_spread_that_counts_by_revision(keys, found):
    nodes = (m.node(name, {ZONE: zone}, taints=taints) for name, zone, taints in ZONES)
    builder = Builder(*nodes).run("web", "a", topologySpreadConstraints=spread("web", matchLabelKeys=keys))
    assert codes(builder.plan(surge=True)) == found


ZONES = ("a", "x", []), ("b", "x", []), ("c", "y", [{"key": "gpu", "effect": "NoSchedule"}])


def test_a_surge_needs_a_replacement_that_is_admitted():
    assert codes(single(serviceAccountName="robot").having(**NO_ACCOUNT).plan(surge=True)) == "ReplacementRefused!"


def test_preemption_takes_only_the_lowest_pods_that_it_must_and_names_them():
    builder = with_cpus(3).run("web", "a", containers=ONE_CPU, priority=9)
    for priority, app in enumerate(("lowest", "middle", "upper")):
        builder.run(app, "b", containers=ONE_CPU, priority=priority)
    assert finding(builder.plan(), "Preemption").message.endswith("such as shop/lowest-0 on b")


def test_a_replacement_that_comes_late_may_preempt_those_that_came_before_it():
    result = with_own_volume(sharing("aa", limit=1), "a", priority=9).plan()

    assert codes(result) == "LastReplica NoRoom Preemption"
    assert (
        "such as the replacement of shop/web-0, the replacement of shop/web-1" in finding(result, "Preemption").message
    )
    assert "not enough volume attachments for nfs" in finding(result, "NoRoom").message


WAITS = {
    "wait_for_replacements": lambda builder: builder.plan(wait_for_replacements=True),
    "a PDB": lambda builder: builder.pdb("low", 2).plan(),
}


@pytest.mark.parametrize("plan", WAITS.values(), ids=WAITS.keys())
@pytest.mark.parametrize(("priority", "verdict"), [(9, "ok"), (0, "blocked")], ids=["higher", "equal"])
def test_a_workload_may_have_moved_before_one_of_higher_priority_takes_its_capacity(plan, priority, verdict):
    builder = with_cpus(3).run("low", "aaa", containers=ONE_CPU)
    result = plan(builder.run("top", "aaa", containers=ONE_CPU, priority=priority).pdb("top", 2))

    assert result.verdict == verdict
    if verdict == "ok":
        assert codes(result) == "NoRoom Preemption"
        assert "may not end" in finding(result, "NoRoom").message


@pytest.mark.parametrize("priority", [0, 9, -9])
def test_a_surge_may_lose_the_race_for_the_quota_that_another_pod_frees(priority):
    builder = single(priority=priority).run("db", "a", "StatefulSet").quota({"pods": "2"}, {"pods": "2"})

    result = builder.plan(surge=True)

    assert codes(result) == "LastReplica QuotaFull"
    assert "may not end" in finding(result, "QuotaFull").message


@pytest.mark.parametrize("priority", [0, 9, -9])
def test_a_replacement_that_a_pdb_waits_for_may_lose_the_race_for_an_exceeded_quota(priority):
    result = paced(priority=priority).run("other", "ab").quota({"pods": "3"}, {"pods": "4"}).plan()

    assert result.verdict == "ok"
    assert any("may not end" in item.message for item in result.findings)


def test_the_workload_that_may_take_a_freed_quota_is_named():
    message = finding(rival("Deployment", replicas=10**9).plan(), "ReplacementRefused").message
    assert "if the pods that deployment shop/other cannot create now take the freed share" in message
    assert "may not end" in message


SIBLINGS = {
    "none wanted": (wanting(1, web("a")), False),
    "one not created": (wanting(2, web("a")), True),
    "one stopping": (wanting(2, web().stop()), True),
    "one stopping for good": (wanting(1, web().stop()), False),
    "an operator's, stopping": (web("ab", "Database").stop(), True),
    "one unready, and one not created": (wanting(3, web(unready="b")), True),
}


@pytest.mark.parametrize(("builder", "waits"), SIBLINGS.values(), ids=SIBLINGS.keys())
def test_the_last_ready_pod_may_wait_for_a_sibling_that_is_yet_to_be_created(builder, waits):
    found = finding(builder.plan(wait_for_replacements=True), "LastReplica")
    assert (found.severity, "may not end" in found.message) == ("warning", waits)


@pytest.mark.parametrize(
    ("builder", "name"),
    [(behind(overdue=True), "old-0"), (in_zone_of_stuck_pod(affinity=shunning("web", ZONE)), "web-1")],
)
def test_a_pod_that_is_stuck_terminating_in_the_way_is_named(builder, name):
    assert f"still counts shop/{name}, stuck Terminating" in finding(builder.plan(), "NoRoom").message


@pytest.mark.parametrize(("priority", "doubt"), [(0, True), (9, False)])
def test_the_scheduler_may_preempt_a_pod_that_never_stops(priority, doubt):
    builder = outranking(3).run("low", "bb", containers=ONE_CPU).run("old", "b", containers=ONE_CPU, priority=priority)
    assert ("may not end" in finding(builder.stop(overdue=True).plan(), "Preemption").message) == doubt


def test_a_full_quota_delays_replacements_but_does_not_keep_the_drain_from_ending():
    result = paced().run("other", "ab").quota({"pods": "4"}, {"pods": "4"}).plan()

    (found,) = result.findings
    assert (found.code, found.severity, found.object) == ("QuotaFull", "warning", "resourcequota/shop/q")
    assert found.message == (
        "it is full (pods: 4 of 4 used), so the replacement of pods other-0, web-0, web-1 would be refused until the "
        "old pod has stopped; its controller backs off, and may take minutes to try again"
    )


def contested(priority, **spec):
    """`db` can only join its peer on `b`, which has one CPU. `web` fits there too, but the emptier `c` as well."""
    builder = Builder(m.node("a"), m.node("b", allocatable={"cpu": "1"}), m.node("c"))
    builder.run("peer", "b", priority=9).run("web", "ac", containers=ONE_CPU).pdb("web", 1)
    return builder.run("db", "ac", "StatefulSet", containers=ONE_CPU, priority=priority, affinity=near("peer"), **spec)


def test_a_late_replacement_may_preempt_one_that_its_pdb_counts_on():
    result = contested(9).plan()

    assert codes(result) == "Preemption"
    assert finding(result, "Preemption").message == (
        "if others are scheduled first, its replacement may preempt pods of lower priority, "
        "such as the replacement of shop/web-0"
    )


@pytest.mark.parametrize(
    ("spec", "awaited"),
    [({"priority": 0}, True), (NEVER_PREEMPTS, True), (NEVER_PREEMPTS, False)],
    ids=["equal priority", "higher", "higher, and nothing waits for it"],
)
def test_others_may_fill_the_only_node_that_an_affinity_allows(spec, awaited):
    result = contested(**spec).plan(wait_for_replacements=awaited)

    assert (result.verdict, codes(result)) == ("ok", "NoRoom")
    assert ("may not end" in finding(result, "NoRoom").message) == awaited


@pytest.mark.parametrize(
    ("victim", "on", "doubt"),
    [({"affinity": shunning("web")}, "aa", True), ({"affinity": shunning("web")}, "a", False), ({}, "aa", False)],
    ids=["the victim repels it", "but nothing waits for it", "the victim only takes its capacity"],
)
def test_the_scheduler_may_fail_to_retry_a_pod_that_preempts_over_anti_affinity(victim, on, doubt):
    builder = with_cpus(2).run("low", "b", containers=asking(cpu="2"), **victim)
    result = builder.run("web", on, containers=ONE_CPU, priority=9).pdb("web", len(on) - 1).plan()

    assert result.verdict == "ok"
    assert ("may not end" in finding(result, "Preemption").message) == doubt


def test_a_victim_that_a_pdb_then_waits_for_may_keep_the_drain_from_ending():
    builder = with_cpus(1).run("top", "a", containers=ONE_CPU, priority=9).run("web", "b", containers=ONE_CPU)
    builder.run("web", "a", meta={"uid": "here", "name": "here"}).pdb("web", 1)
    result = builder.plan(last=("app=web",))
    assert codes(result) == "LastReplica Preemption"
    assert "may not end" in finding(result, "Preemption").message


def test_pods_on_local_disks_name_every_node_and_not_capacity():
    builder = Builder(*map(m.node, "abcd"))
    for node in "abc":
        builder.run("db", node, "StatefulSet", meta={"uid": node, "name": f"db-{node}"}, volumes=mounting(node))
        builder.volume(node, node_terms(HOST, "In", node), name=node)
    result = builder.pdb("db", 2).plan("abc")
    assert codes(result) == "LocalData NoRoom!"
    assert [item.nodes for item in result.findings] == [("a", "b", "c")] * 2
    assert "capacity" not in finding(result, "NoRoom").fix


def test_what_is_not_modelled_may_not_end_only_if_the_drain_waits_for_it():
    assert "may not end" in finding(paced(schedulerName="volcano").plan(), "NotModelled").message
    assert "may not end" not in finding(web(schedulerName="volcano").plan(), "NotModelled").message


@pytest.mark.parametrize(
    ("listed", "by_dra", "found"),
    [
        ({}, (), "NoRoom!"),
        ({}, ("x.io/gpu",), "NotModelled"),
        ({"x.io/gpu": "1"}, ("x.io/gpu",), "NoRoom! NotModelled"),
    ],
)
def test_dra_serves_an_extended_resource_only_where_a_node_lists_none(listed, by_dra, found):
    builder = Builder(m.node("a"), m.node("b", allocatable=listed)).having(dra_resources=by_dra)
    assert codes(paced(builder, containers=[container({"x.io/gpu": "2"})]).plan()) == found
