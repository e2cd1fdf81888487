"""`vacate status`."""

import json
import signal
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from tests.roll.scene import Pool
from tests.support.controller import add_pool, request, start_controller, until_phase
from vacate.admin.nodes import cordoned_nodes, removals, roll_rows
from vacate.admin.status import Overview, maintenance_rows, pool_rows, rule_row
from vacate.admin.why.explain import explain
from vacate.api.common import API_VERSION
from vacate.api.keys import HELD_BY, PAUSE_REASON, PAUSED_BY, ROLL, ROLL_RUN
from vacate.api.leader import Leader, leader_of
from vacate.api.maintenance import Maintenance
from vacate.api.pool import MaintenancePool
from vacate.api.rule import RULES, MaintenanceRule
from vacate.cli.status import render
from vacate.cli.tables import age
from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.kube.kinds import NODES
from vacate.kube.objects import Lease, LeaseSpec, Meta, Node
from vacate.sandbox.manifests import manifest
from vacate.sandbox.stage import until

NOW = datetime(2026, 1, 2, 12, tzinfo=UTC)


def maintenance(name, phase, minutes, spec=(), metadata=(), **status):
    metadata = {"name": name, "creationTimestamp": timestamp(NOW - timedelta(minutes=minutes)), **dict(metadata)}
    body = {"metadata": metadata, "spec": {"nodeName": "n", **dict(spec)}, "status": {"phase": phase, **status}}
    return msgspec.convert(body, Maintenance)


def test_the_whole_state_at_a_glance():
    maintenances = [
        maintenance("new", None, 0),
        maintenance("old", "Pending", 30, waitingFor="pool gpu is paused"),
        maintenance("urgent", "Pending", 5, {"priority": 9}, waitingFor="pool gpu is paused"),
        maintenance("done", "Succeeded", 600),
        maintenance("leaving", "Working", 9, metadata={"deletionTimestamp": timestamp(NOW)}, waitingFor="a step"),
        maintenance("broken", "Failed", 3, {"requestor": "\x1b[2Ja\nb"}, waitingFor="a retry", failure="exit 1"),
    ]
    gpu = {"metadata": {"name": "gpu"}, "spec": {"maxUnavailable": 1, "paused": True}}
    gpu["metadata"]["annotations"] = {PAUSED_BY: "ann", PAUSE_REASON: "audit"}
    built_in = [{"name": "default", "nodes": 7, "limit": 1, "held": 0, "unavailable": 1, "queued": 0}]
    rule = {"metadata": {"name": "disk"}, "spec": {"trigger": {"alert": {}}, "dryRun": True}}
    overview = Overview(
        Leader("Leading", "vacate-0"),
        pool_rows([msgspec.convert(gpu, MaintenancePool)], json.dumps(built_in)),
        maintenance_rows(maintenances),
        [rule_row(msgspec.convert(rule | {"status": {"wouldRequest": "n"}}, MaintenanceRule))],
    )
    assert render(overview, "ops", NOW).splitlines() == [
        "Controller: vacate-0 is leading",
        "",
        "POOL     NODES  LIMIT  HELD  UNAVAILABLE  QUEUED  STATE",
        "default  7      1      0     1            0       -",
        "gpu      -      -      -     -            -       paused by ann: audit",
        "",
        "MAINTENANCE  NODE  PHASE      REQUESTOR    AGE  WAITING FOR",
        r"broken       n     Failed     \x1b[2Ja\nb  3m   a retry (exit 1)",
        "leaving      n     Releasing  -            9m   a step",
        "urgent       n     Pending    -            5m   pool gpu is paused",
        "old          n     Pending    -            30m  pool gpu is paused",
        "new          n     Pending    -            0s   the controller to see it",
        "1 succeeded; --all lists them.",
        "",
        "RULE  TRIGGER  ACTIVE  STATE",
        "disk  alert    -       dry run: would ask for n",
    ]
    assert "done         n     Succeeded" in render(overview, "ops", NOW, everything=True)


def node(name, holders=(), roll=None, spec=None, annotations=(), **metadata):
    annotations = dict(annotations) | {HELD_BY: json.dumps({"version": 1, "holders": holders})}
    annotations[ROLL] = json.dumps(roll and {"run": "x", **roll})
    metadata |= {"name": name, "annotations": annotations}
    body = {"metadata": metadata, "spec": spec or {"unschedulable": bool(holders)}}
    return msgspec.json.decode(
        json.dumps(body | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}), type=Node
    )


def test_cordoned_nodes_and_unfinished_rolls_without_a_controller():
    since = timestamp(NOW - timedelta(hours=3))
    drain = {"name": "drain", "by": "ann", "user": "oidc:ann", "reason": "disk\x1b[2J", "since": since}
    taint = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule", "timeAdded": since}
    kubectl = [{"manager": "kubectl", "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}]
    nodes = [
        node("a", [drain, {"name": "roll-os", "by": "bob", "since": "damaged"}], {"roll": "os", "phase": "running"}),
        node("b", roll={"roll": "os", "phase": "done", "missing": ["z"]}, annotations={ROLL_RUN: "{}"}),
        node("c", spec={"unschedulable": True, "taints": [taint]}, managedFields=kubectl),
        node("d", roll={"roll": "gpu", "phase": "draining", "failed": True}),
    ]
    found = {"cordoned": cordoned_nodes(nodes), "rolls": roll_rows(nodes), "missing_crds": ["maintenances"]}
    assert render(Overview(Leader("Absent"), [], [], [], **found), "ops", NOW).splitlines() == [
        "Controller: not installed",
        "",
        "CORDONED NODE  STATUS  HELD BY       WHO             SINCE   REASON",
        r"a              Ready   drain         ann (oidc:ann)  3h ago  disk\x1b[2J",
        "a              Ready   roll-os       bob             -       -",
        "c              Ready   (not Vacate)  kubectl         3h ago  -",
        "",
        "UNFINISHED ROLL  ROLLED  STATE               WHO  EXPECTED END  NODES                 WAITING FOR",
        "gpu              0 of 1  failed              -    -             d failed              -",
        "os               1 of 3  running, or killed  -    -             a running, z deleted  -",
    ]


async def test_status_and_why_tell_a_soak_a_killed_roll_and_a_pause_apart(cluster):
    pool = await Pool.of(cluster, "abc")
    roll = await cluster.start(*pool.arguments("--name=os", "--soak=1h"))

    async def until_shown(*words):
        async def shown():
            rows = roll_rows(await cluster.client.list(NODES))
            line = render(Overview(Leader("Absent"), [], [], [], rolls=rows), "ops", NOW).split("\nos ")[-1]
            return all(word in line for word in words) and rows[0]

        return await until(shown, f"the status to say {words}")

    row = await until_shown("1 of 3", " running ", "soak")
    assert row.who and row.expected_end > utcnow() + timedelta(minutes=55)
    soaking = await cluster.vacate("why")
    assert soaking.status == 0 and soaking.out.startswith("b, c: waiting\n") and "soak" in soaking.out

    await roll.kill()
    await pool.shorten_locks()
    await until_shown(" killed ")
    (node,) = (await explain(cluster.client, ["c"])).nodes
    assert node.state == "stuck" and "was killed" in node.causes[0].chain[0].message

    assert (await cluster.vacate("pause", "roll/os", "--reason=audit")).status == 0
    await until_shown("vacate resume roll/os", "audit")
    (node,) = (await explain(cluster.client, ["c"])).nodes
    assert "audit" in node.causes[0].chain[0].message


def test_nodes_that_an_autoscaler_drains_without_a_cordon():
    since = NOW - timedelta(minutes=20)
    nodes = [
        node("a", spec={"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}),
        node("b", spec={"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "value": f"{since.timestamp():.0f}"}]}),
        node("c", deletionTimestamp=timestamp(since), finalizers=["karpenter.sh/termination"]),
        node("d", spec={"taints": [{"key": "DeletionCandidateOfClusterAutoscaler", "value": "1"}]}),
    ]
    overview = Overview(Leader("Absent"), [], [], [], being_removed=removals(nodes))
    assert render(overview, "ops", NOW).splitlines()[2:-2] == [
        "NODE BEING REMOVED  STATUS  BY                      SINCE    REASON",
        "a                   Ready   Karpenter               -        tainted karpenter.sh/disrupted",
        "b                   Ready   the cluster autoscaler  20m ago  tainted ToBeDeletedByClusterAutoscaler",
        "c                   Ready   Karpenter               20m ago  being deleted",
    ]


@pytest.mark.parametrize("published", ["", "{", "{}", '[{"name": 1}]'])
def test_a_damaged_summary_of_the_pools_is_left_out(published):
    assert pool_rows([], published) == []


LEADERS = {
    "renewed just now": ("a", 0, "Leading"),
    "its clock is ahead": ("a", -60, "Leading"),
    "within the duration and the skew": ("a", 30, "Leading"),
    "a second later": ("a", 31, "Silent"),
    "released": ("", 0, "Absent"),
}


@pytest.mark.parametrize(("holder", "seconds", "state"), LEADERS.values(), ids=LEADERS.keys())
def test_whether_a_controller_is_leading(holder, seconds, state):
    spec = LeaseSpec(holder, 15, renew_time=timestamp(NOW - timedelta(seconds=seconds)))
    assert leader_of(Lease(Meta("vacate"), spec), NOW).state == state


def test_a_rollout_shows_its_progress():
    status = {"rollout": {"version": "2", "done": 7, "total": 40, "failed": 1}}
    rule = {"metadata": {"name": "os"}, "spec": {"trigger": {"rollout": {"version": "2"}}}, "status": status}
    overview = Overview(Leader("Absent"), [], [], [rule_row(msgspec.convert(rule, MaintenanceRule))])
    assert render(overview, "ops", NOW).endswith("2: 7 of 40 done, 1 failed")


def test_ages():
    assert [age(s) for s in (-3, 119, 120, 7199, 7200, 172800)] == ["0s", "119s", "2m", "119m", "2h", "2d"]


async def test_watching_a_controller_start_work_and_stop(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b")
    await add_pool(cluster, "nightly", maxUnavailable=1, nodeSelector={"matchLabels": {"x": "y"}}, gate="missing")
    spec = {"trigger": {"condition": {"type": "KernelDeadlock"}}}
    await cluster.client.create(RULES, manifest(API_VERSION, "MaintenanceRule", "deadlock", spec=spec))
    watch = await cluster.start("status", "--watch", "-o", "json")

    async def until_shows(check):
        async def shown():
            lines = watch.out.splitlines()
            return lines and check(latest := json.loads(lines[-1])) and latest

        return await until(shown, "the status to change")

    await until_shows(lambda state: state["controller"]["state"] == "Absent")
    controller = await start_controller(cluster)
    await request(cluster, "first", "a")
    await until_phase(cluster, "first", "Drained")
    await request(cluster, "second", "b")
    # Pools' counts follow a moment later, and `first` too was queued for a moment.
    await until_shows(lambda state: (state["pools"][0]["held"], state["pools"][0]["queued"]) == (1, 1))
    await until_shows(lambda state: state["pools"][-1]["problem"])
    state = await until_shows(lambda state: "pool (default) is full" in state["maintenances"][-1]["waitingFor"])
    assert state["controller"]["state"] == "Leading"
    assert [(pool["name"], pool["nodes"], pool["held"]) for pool in state["pools"]] == [
        ("(default)", 2, 1),
        ("nightly", 0, 0),
    ]
    assert [(row["name"], row["phase"]) for row in state["maintenances"]] == [
        ("first", "Drained"),
        ("second", "Pending"),
    ]
    assert [(row["name"], row["trigger"]) for row in state["rules"]] == [("deadlock", "condition")]

    reader = await cluster.user(("vacate.dev", "maintenances maintenancepools maintenancerules", "list"))
    limited = await cluster.vacate("status", kubeconfig=reader)
    assert limited.status == 0 and limited.out.startswith("Controller: unknown, as you may not read Leases")
    assert "invalid: " in limited.out and "pool (default) is full" in limited.out

    team = await cluster.user(("vacate.dev", "maintenances", "get list watch"))
    limited = await cluster.vacate("status", kubeconfig=team)
    assert limited.status == 0 and "may not list them: maintenancepools, maintenancerules" in limited.out
    assert "second" in limited.out and (await cluster.vacate("status", kubeconfig=await cluster.user())).status == 1

    controller.command.signal(signal.SIGTERM)
    await until_shows(lambda state: state["controller"]["state"] == "Absent")
    watch.signal(signal.SIGINT)
    lines = (await watch.result()).out.splitlines()
    assert all(map(str.__ne__, lines, lines[1:]))
