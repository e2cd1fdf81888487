"""`vacate plan` and `Cluster.plan` against the real control plane."""

import json
import re
import sys
from pathlib import Path

import pytest

import vacate
from tests.planning.snapshots import ZONE, asking, codes, container, finding, owner, spread
from tests.support.drains import draining
from tests.support.floor import crowd
from tests.support.policies import add_quota
from tests.support.webhook import eviction_webhook
from vacate import DrainOptions
from vacate.cli.plan import print_findings
from vacate.kube import kinds
from vacate.planning.report import CODES
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until, until_running

ON_A = m.prefer("a")


async def plan(cluster, nodes="a", kubeconfig=None, **options):
    async with cluster.connect(kubeconfig) as connection:
        return await connection.plan(nodes, DrainOptions(**options))


async def drain(cluster, **options):
    async with cluster.connect() as connection:
        return await connection.drain("a", DrainOptions(**{"timeout": 120} | options))


async def until_quota_counts(cluster, name, pods):
    async def counted():
        return (await cluster.client.get(kinds.QUOTAS, name, cluster.namespace)).status.used.get("pods") == pods

    await until(counted, "the quota's count")


async def test_the_command_prints_a_table_or_json_and_exits_3_on_a_blocker(cluster, proxy):
    await cluster.add_nodes("a", "b")
    database = m.stateful_set("db", affinity=ON_A)
    await cluster.add(database, m.budget("db", minAvailable=1), m.daemon_set("agent"), running=3)
    ns = cluster.namespace

    async def run(*args):
        return await cluster.vacate("plan", *args, "--ignore-daemonsets", kubeconfig=proxy.kubeconfig)

    table = await run("node/a")
    rows = [line.split(None, 3) for line in table.out.splitlines()]
    assert table.status == 3
    assert (rows[1][2:], rows[2]) == (["skip", "managed by a DaemonSet"], ["a", f"{ns}/db-0", "evict", "-"])
    assert f"BLOCKER BudgetNeverAllows: poddisruptionbudget/{ns}/db (on a)\n" in table.out
    assert table.out.endswith("Verdict: blocked (1 blocker, 0 warnings)\n")

    as_json = await run("-l", "kubernetes.io/hostname=a", "-o", "json")
    document = json.loads(as_json.out)
    assert (as_json.status, list(document), document["verdict"]) == (3, ["verdict", "nodes", "findings"], "blocked")
    assert document["nodes"][0]["pods"][1] == {"namespace": ns, "name": "db-0", "action": "evict", "reason": ""}
    assert list(document["findings"][0]) == ["code", "severity", "object", "message", "fix", "nodes"]

    every = await run("--all")
    assert every.status == 3
    assert [" ".join(line.split()) for line in every.out.splitlines()[1:3]] == [
        "a blocked 1 evict, 1 skip BudgetNeverAllows",
        "b ok 1 skip -",
    ]
    assert (await run("b", "--parallel", "2")).status == 0

    warned = ("a", "--disable-eviction", "--fail-on")
    assert (await run(*warned, "NoRoom,Finalizer")).status == 0
    failed = await run(*warned, "NoRoom,LastReplica")
    assert failed.status == 3 and failed.out.endswith("--fail-on matches LastReplica\n")
    assert {call.method for call in proxy.calls} == {"GET"}


async def test_bad_targets_are_errors_and_an_empty_selection_is_a_warning(cluster):
    await cluster.add_nodes("a")
    async with cluster.connect() as connection:
        with pytest.raises(vacate.NotFoundError, match='"nope" not found'):
            await connection.plan(["a", "nope"])
        with pytest.raises(vacate.ConfigError, match="--all covers every node"):
            await connection.plan("a", all_nodes=True)
    nothing, no_match = await cluster.vacate("plan"), await cluster.vacate("plan", "-l", "pool=none")
    assert (nothing.status, nothing.err) == (1, "error: name a node, select some with -l, or pass --all\n")
    assert (no_match.status, no_match.out, no_match.err) == (0, "", "Warning: no node matches pool=none\n")
    gated = await cluster.vacate("plan", "-l", "pool=none", "--fail-on", "NoNodes", "-o", "json")
    assert (gated.status, [item["code"] for item in json.loads(gated.out)["findings"]]) == (3, ["NoNodes"])
    misspelt = await cluster.vacate("plan", "a", "--fail-on", "NoRoom,lastreplica")
    assert misspelt.status == 1 and "'lastreplica' is not the code" in misspelt.err


async def test_one_replica_behind_a_pdb_blocks_unless_it_can_surge(cluster):
    await cluster.add_nodes("a", "b")
    await cluster.add(m.deployment("web", affinity=ON_A), m.budget("web", minAvailable=1), running=1)
    assert codes(await plan(cluster)) == "BudgetNeverAllows!"

    surged = await plan(cluster, surge=True)
    assert (codes(surged), surged.nodes[0].pods[0].action) == ("", "surge")

    await cluster.add(m.manifest("v1", "ResourceQuota", "tight", spec={"hard": {"pods": "1"}}))
    await until_quota_counts(cluster, "tight", "1")
    assert codes(await plan(cluster, surge=True)) == "QuotaFull!"
    assert "(pods: 1 of 1 used)" in finding(await plan(cluster, surge=True), "QuotaFull").message

    selector = {"pod-template-hash": (await cluster.pods())[0].labels["pod-template-hash"]}
    await cluster.add(m.manifest("v1", "Service", "web", spec={"selector": selector, "ports": [{"port": 80}]}))
    assert codes(await plan(cluster, surge=True)) == "BudgetNeverAllows! CannotSurge"


@pytest.mark.parametrize("make", [m.deployment, m.stateful_set, m.job])
async def test_a_pod_that_a_quota_is_refusing_may_take_the_place_of_a_replacement(cluster, make):
    await cluster.add_nodes("a", "b")
    await cluster.add(m.stateful_set("db", 2, affinity=ON_A), m.budget("db", maxUnavailable=1), running=2)
    await add_quota(cluster, {"pods": "2"})
    assert codes(await plan(cluster)) == ""

    await cluster.add(make("late"))

    found = finding(await plan(cluster), "ReplacementRefused")
    assert (found.severity, found.object) == ("warning", f"statefulset/{cluster.namespace}/db")
    assert f"{cluster.namespace}/late cannot create now" in found.message and "may not end" in found.message


async def test_waiting_for_replacements_may_not_end_while_a_sibling_cannot_be_created(cluster):
    await cluster.add_nodes("a", "b")
    await cluster.add(m.deployment("web", affinity=ON_A), running=1)
    await add_quota(cluster, {"pods": "1"})
    await cluster.client.patch(kinds.DEPLOYMENTS, "web", {"spec": {"replicas": 2}}, cluster.namespace)

    found = finding(await plan(cluster, wait_for_replacements=True), "LastReplica")

    assert "may not end" in found.message and found.fix == "Check why it has yet to create 1 pod"


async def test_an_earlier_pod_that_is_stopping_holds_up_an_ordered_stateful_set(cluster):
    database, ns = m.stateful_set("db", 3), cluster.namespace
    database["spec"]["podManagementPolicy"] = "OrderedReady"
    await crowd(cluster, database, running=3)
    await cluster.client.patch(kinds.PODS, "db-0", {"metadata": {"finalizers": ["example.com/slow"]}}, ns)
    await cluster.client.delete(kinds.PODS, "db-0", ns)
    options = {"wait_for_replacements": True, "pod_selector": "statefulset.kubernetes.io/pod-name=db-2"}

    found = finding(await plan(cluster, **options), "OrderedReady")
    assert found.severity == "warning" and "db-0" in found.message and "may not end" in found.message

    async with draining(cluster, "a", **options) as run:
        await run.until("waiting", code="Replacement", saying="has not created a replacement")
        await cluster.client.patch(kinds.PODS, "db-0", {"metadata": {"finalizers": None}}, ns)
        await run.result()


async def test_a_pod_that_is_stuck_terminating_holds_up_its_node_and_keeps_its_capacity(cluster):
    await cluster.add_nodes("a", "b", allocatable={"pods": "1"})
    await cluster.add(m.pod("stuck", "b", annotations=m.behaviour(stop_after="never")), running=1)
    await cluster.add(m.deployment("web"), running=2)
    await cluster.client.delete(kinds.PODS, "stuck", cluster.namespace, gracePeriodSeconds=1)

    async def overdue():
        return codes(await plan(cluster, "b", force=True)) == "Overdue"

    await until(overdue, "the plan to find the pod overdue")
    assert "stuck, stuck Terminating" in finding(await plan(cluster, wait_for_replacements=True), "NoRoom").message
    async with draining(cluster, "a", wait_for_replacements=True) as run:
        await run.until("waiting", code="Replacement", saying="Too many pods")


async def test_all_replicas_on_one_node_are_an_outage_unless_they_move_one_at_a_time(cluster):
    await cluster.add_nodes("a", "b")
    await cluster.add(m.deployment("web", 2, affinity=ON_A), running=2)
    assert "DrainOptions.wait_for_replacements" in finding(await plan(cluster), "LastReplica").fix
    assert codes(await plan(cluster, wait_for_replacements=True)) == ""


@pytest.mark.modern
async def test_a_cordoned_node_still_counts_as_a_domain_unless_taints_are_honoured(cluster):
    await cluster.add_nodes("a", labels={ZONE: "x"})
    await cluster.add_nodes("b", labels={ZONE: "y"})
    strict = m.deployment("strict", 2, topologySpreadConstraints=spread("strict"))
    lenient = m.deployment("lenient", 2, topologySpreadConstraints=spread("lenient", nodeTaintsPolicy="Honor"))
    await cluster.add(strict, lenient, running=4)

    found = finding(await plan(cluster), "NoRoom")
    assert found.object.endswith("/strict")
    assert f"1 node: topology spread over {ZONE}" in found.message

    await drain(cluster)
    await until_running(cluster.client, 3, cluster.namespace)
    assert sorted(pod.labels["app"] for pod in await cluster.pods("b")) == ["lenient", "lenient", "strict"]


async def test_a_zero_pdb_that_an_operator_owns_is_a_warning(cluster):
    await cluster.add_nodes("a", "b")
    budget = m.budget("db", maxUnavailable=0)
    budget["metadata"]["ownerReferences"] = [{"apiVersion": "db.example/v1", "kind": "Pg", "name": "x", "uid": "1"}]
    await cluster.add(m.stateful_set("db", affinity=ON_A), budget, running=1)
    result = await plan(cluster)
    assert (result.verdict, codes(result)) == ("ok", "BudgetNeverAllows")
    assert "the operator of Pg x may relax it" in result.findings[0].message


async def test_on_a_dead_node_both_causes_are_named_and_the_flags_get_through(cluster):
    await cluster.add_nodes("a", "b")
    await cluster.add(m.deployment("web", 2, affinity=ON_A), m.budget("web", minAvailable=1), running=2)
    await cluster.power_off("a")
    await until_running(cluster.client, 0, cluster.namespace)

    result = await plan(cluster)
    assert codes(result) == "BudgetExhausted! NodeUnreachable!"
    assert "the kubelet on a is unreachable" in finding(result, "BudgetExhausted").message

    through = await plan(cluster, delete_after=0.1, grace_period=0)
    assert (through.verdict, [pod.action for pod in through.nodes[0].pods]) == ("ok", ["delete", "delete"])
    assert len((await drain(cluster, delete_after=0.1, grace_period=0)).removed) == 2


async def test_a_template_that_names_the_node_and_a_pdb_over_a_job_are_blockers(cluster):
    await cluster.add_nodes("a", "b")
    await cluster.add(m.deployment("pinned", nodeName="a"), m.job("batch", affinity=ON_A), running=2)
    await cluster.add(m.budget("batch", maxUnavailable=1))

    async def blockers():
        found = (await plan(cluster)).blockers
        return found if len(found) == 2 else None

    budget, pinned = await until(blockers, "the budget's controller to give up")
    assert (budget.code, pinned.code) == ("BudgetNeverAllows", "ToleratesCordon")
    assert "cannot be computed" in budget.message
    assert "sets nodeName" in pinned.message


async def test_nodes_and_pods_are_the_only_permissions_needed(cluster):
    await cluster.add_nodes("a", "b")
    web = m.deployment("web", affinity=ON_A)
    await cluster.add(web, m.budget("web", minAvailable=1), m.daemon_set("agent"), running=3)
    least = ("", "nodes pods", "get list")

    async def user(*rules):
        kubeconfig = await cluster.user(*rules)

        async def granted():
            return (await cluster.kubectl("auth", "can-i", "list", "nodes", kubeconfig=kubeconfig)).status == 0

        await until(granted, "the user's rights")
        return kubeconfig

    blind = await plan(cluster, kubeconfig=await user(least), ignore_daemonsets=True, surge=True)
    assert codes(blind) == "NotChecked"
    unread = [
        "daemonsets",
        "deployments",
        "mutatingwebhookconfigurations",
        "poddisruptionbudgets",
        "resourcequotas",
        "services",
        "validatingwebhookconfigurations",
    ]
    assert [item.object for item in blind.findings] == unread

    lister = await user(least, ("policy", "poddisruptionbudgets", "list"), ("apps", "daemonsets", "list"))
    assert codes(await plan(cluster, kubeconfig=lister)) == "BudgetNeverAllows! DaemonSetPod! NotChecked"
    asked = await plan(cluster, kubeconfig=lister, dry_run="server")
    assert {item.object for item in asked.findings if item.code == "NotChecked"} == {
        "pods",
        "pods/eviction",
        "resourcequotas",
        "mutatingwebhookconfigurations",
        "validatingwebhookconfigurations",
    }

    with pytest.raises(vacate.ForbiddenError, match="pods"):
        await plan(cluster, kubeconfig=await user(("", "nodes", "get list")))
    assert not (await cluster.client.get(kinds.NODES, "a")).cordoned


@pytest.mark.modern
async def test_a_server_dry_run_finds_what_admission_would_refuse_and_changes_nothing(cluster, proxy):
    await cluster.add_nodes("a", "b")
    ns, spec = cluster.namespace, {"affinity": ON_A}
    exposed = m.deployment("exposed", 2, hostPID=True, **spec), m.budget("exposed", minAvailable=1)
    others = m.deployment("web", 2, **spec), m.stateful_set("db", **spec), m.job("batch", **spec)
    operated = m.pod("operated", hostPID=True, **spec)  # its replacement is made from the pod itself
    operated["metadata"]["ownerReferences"] = [owner("Database", "orders")]
    await cluster.add(*exposed, *others, operated, running=7)
    await cluster.add(m.manifest("v1", "ResourceQuota", "full", spec={"hard": {"pods": "7"}}))
    await until_quota_counts(cluster, "full", "7")
    enforced = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}}
    await cluster.client.patch(kinds.NAMESPACES, ns, enforced)
    before = {pod.uid for pod in await cluster.pods()}
    assert (await plan(cluster)).verdict == "ok"

    async def refusals():  # admission learns of the label from a cache
        proxy.calls.clear()
        result = await plan(cluster, kubeconfig=proxy.kubeconfig, dry_run="server")
        found = [item for item in result.findings if item.code == "ReplacementRefused"]
        return len(found) > 1 and found

    refused, warned = await until(refusals, "Pod Security to be enforced")
    assert (refused.severity, refused.object) == ("blocker", f"deployment/{ns}/exposed")
    assert (warned.severity, warned.object) == ("warning", f"database/{ns}/orders")
    assert "violates PodSecurity" in refused.message
    writes = [call for call in proxy.calls if call.method != "GET"]
    assert (len(writes), sum(call.is_eviction for call in writes)) == (10, 5)
    assert all(call.query.get("dryRun") == "All" for call in writes)
    assert {pod.uid for pod in await cluster.pods() if pod.healthy} == before


@pytest.mark.modern
async def test_a_denied_eviction_is_a_blocker_unless_the_drain_would_retry_or_delete(cluster):
    await cluster.add_nodes("a", "b")
    await cluster.add(m.job("batch", affinity=ON_A), running=1)

    async def found(**options):
        return codes(await plan(cluster, dry_run="server", **options)).removesuffix("RunningJob").strip()

    async with eviction_webhook(cluster, "not during the sale") as hook:
        assert (codes(await plan(cluster)), hook.asked) == ("RunningJob", [])
        assert await found() == "EvictionDenied!"
        assert await found(retry_denied=True) == "EvictionDenied"
        assert await found(delete_after=5) == "EvictionDenied"
        assert await found(disable_eviction=True) == ""
        hook.code = 429
        assert await found() == "EvictionDenied"
    assert await found() == "EvictionDenied!"  # the webhook cannot be reached
    assert [pod.healthy for pod in await cluster.pods()] == [True]


async def test_reading_finds_a_missing_service_account_and_priority_class(cluster):
    await cluster.add_nodes("a", "b")
    name = cluster.namespace
    await cluster.add_global(m.manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=5))
    await cluster.add(m.manifest("v1", "ServiceAccount", "robot"))
    await cluster.add(m.deployment("web", affinity=ON_A, serviceAccountName="robot", priorityClassName=name), running=1)
    assert codes(await plan(cluster)) == "LastReplica"
    await cluster.client.delete(kinds.PRIORITY_CLASSES, name)
    assert f"priority class {name} " in finding(await plan(cluster), "ReplacementRefused").message
    await cluster.client.delete(kinds.SERVICE_ACCOUNTS, "robot", name)
    assert "service account robot " in finding(await plan(cluster), "ReplacementRefused").message


async def test_the_library_loads_planning_only_when_asked(cluster):
    script = "import sys, vacate; vacate.Cluster; print('vacate.planning' in sys.modules, vacate.Plan.__name__)"
    assert (await (await cluster.start_command(sys.executable, "-c", script)).result()).out == "False Plan\n"


def test_text_from_the_cluster_cannot_drive_the_terminal_or_forge_a_line(capsys):
    print_findings([vacate.Finding("NoRoom", "warning", "pod/a/b", "\x1b[2J\nVerdict: ok", "Add room")])
    assert capsys.readouterr().out == "\nWARNING NoRoom: pod/a/b\n  \\x1b[2J\\nVerdict: ok\n  Fix: Add room.\n"


def test_like_findings_are_printed_together(capsys):
    def warning(code, number, message):
        return vacate.Finding(code, "warning", f"job/a/{number:03}", message, "Wait", ("n",))

    same = [warning("RunningJob", number, "it runs") for number in range(105)]
    print_findings(same + [warning("NoRoom", number, f"pod {number}") for number in range(105)])
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].startswith("WARNING RunningJob: job/a/000, ") and lines[1].endswith("and 100 more (on n)")
    assert lines[5:7] == ["WARNING NoRoom: 105 findings", "  job/a/000 (on n): pod 0"]
    assert lines[16:] == ["  and 95 more, which plan -o json lists", "  Fix: Wait."]


def test_fail_on_knows_the_codes_that_the_manual_lists():
    manual = (Path(__file__).parents[2] / "docs/guides/plan.md").read_text()
    tables = manual[manual.index("## Blockers") : manual.index("## Replacements")]
    cells = re.findall(r"^\| (`.*?`) \|", tables, re.MULTILINE)
    assert {code for cell in cells for code in re.findall(r"\w+", cell)} == set(CODES)


@pytest.mark.modern
async def test_a_default_limit_below_a_request_refuses_the_replacement_and_dra_is_no_lack_of_room(cluster):
    gpu = "deviceclass.resource.kubernetes.io/gpu"
    await cluster.add_nodes("a", allocatable={gpu: "1"})
    trainer = m.deployment("trainer", containers=[container(limits={gpu: "1"})])
    await cluster.add(m.deployment("web", 2, containers=asking(cpu="2")), m.budget("web", minAvailable=1), running=2)
    await cluster.add(trainer, running=3)
    await cluster.add_nodes("b")
    limits = [{"type": "Container", "default": {"cpu": "1"}}]
    await cluster.add(m.manifest("v1", "LimitRange", "defaults", spec={"limits": limits}))

    async def blocked():  # admission reads LimitRanges from a cache
        result = await plan(cluster, dry_run="server")
        return result.blockers and result

    result = await until(blocked, "the LimitRange to be in force")
    assert codes(result) == "LastReplica NotModelled ReplacementRefused!"
    assert "must be less than or equal to cpu limit" in finding(result, "ReplacementRefused").message
