from datetime import UTC, datetime

import msgspec
import pytest

from tests.support.triggers import action_of
from vacate.api.keys import BEFORE_DRAIN, CAUSE, REQUEST
from vacate.api.maintenance import DrainSpec, Maintenance, Step, Work
from vacate.api.triggers import SriovTrigger
from vacate.kube.objects import Meta, Node, Object
from vacate.kube.selectors import Selector
from vacate.triggers.spec_sync import asked, spec_patch
from vacate.triggers.sriov import decide as handshake
from vacate.triggers.sriov import openshift
from vacate.triggers.sriov.decide import ANNOUNCING, ONLY_NODE, Case
from vacate.triggers.sriov.pools import POOL_CONFIGS, read_pools

NOW = datetime(2030, 1, 1, tzinfo=UTC)
P = "sriovnetwork.openshift.io/"
DRAIN, REBOOT = "Drain_Required", "Reboot_Required"
QUEUED = {"phase": "Pending"}
ADMITTED = {"phase": "Draining", "admittedAt": NOW}


def drained(generation=1):
    condition = {"type": "Drained", "status": "True", "reason": "Drained", "observedGeneration": generation}
    return ADMITTED | {"phase": "Drained", "drained": "digest", "conditions": [condition]}


def case(request, told, status=None, *, serves=None, gate=None, leaving=False, marked=True, **changes):
    """`status` gives it a Maintenance, made for the request `serves`."""

    def build(request):
        annotations = {P + "current-state": told} | ({P + "use-external-drainer": "true"} if marked else {})
        return Case(
            trigger=SriovTrigger(namespace="ns"),
            template=Work(),
            node=Node(Meta(name="a", annotations={P + "state": request})),
            state=Object(Meta(name="a", annotations=annotations)),
            maintenance=None,
        )

    if status is not None:
        serves = serves or request
        work = build(serves).work
        annotations = asked(work) | {REQUEST: serves} | ({BEFORE_DRAIN: gate} if gate else {})
        metadata = {"generation": 1, "annotations": annotations, "deletionTimestamp": NOW if leaving else None}
        spec = msgspec.to_builtins(work) | {"nodeName": "a"}
        changes["maintenance"] = msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, Maintenance)
    return msgspec.structs.replace(build(request), **changes)


LIFTED = SriovTrigger(namespace="ns", unmarked_nodes=True)
PATIENT = Work(drain=DrainSpec(timeout="1h"))
MOVES = {
    "a new request": (case(DRAIN, "Idle"), "request"),
    "an unmarked node": (case(DRAIN, "Idle", marked=False), "withdraw"),
    "an unmarked node, with the option": (case(DRAIN, "Idle", marked=False, trigger=LIFTED), "request"),
    "another drainer's node goes idle": (case("Idle", "DrainComplete", marked=False), "withdraw"),
    "not selected": (case(DRAIN, "Idle", selected=False), "withdraw"),
    "no node state": (case(DRAIN, "Idle", state=None), "withdraw"),
    "queued": (case(DRAIN, "Idle", QUEUED, gate=ANNOUNCING), "wait"),
    "queued, then unmarked": (case(DRAIN, "Idle", QUEUED, marked=False), "withdraw"),
    "queued, then in two pools": (case(DRAIN, "Idle", QUEUED, pools=("x", "y")), "withdraw"),
    "in two pools": (case(DRAIN, "Idle", pools=("x", "y")), "report"),
    "in two pools but idle": (case("Idle", "Idle", pools=("x", "y")), "withdraw"),
    "admitted": (case(DRAIN, "Idle", ADMITTED, gate=ANNOUNCING), "tell Draining"),
    "announced": (case(DRAIN, "Draining", ADMITTED, gate=ANNOUNCING), "prepare"),
    "draining": (case(DRAIN, "Draining", ADMITTED), "wait"),
    "drained": (case(DRAIN, "Draining", drained()), "tell DrainComplete"),
    "drained, but with older options": (case(DRAIN, "Draining", drained(0)), "wait"),
    "drained, though no longer selected": (case(DRAIN, "Draining", drained(), selected=False), "tell DrainComplete"),
    "drained, though now in two pools": (case(DRAIN, "Draining", drained(), pools=("x", "y")), "tell DrainComplete"),
    "drained in part, and now a reboot is due": (case(REBOOT, "Draining", drained(), serves=DRAIN), "amend"),
    "complete": (case(DRAIN, "DrainComplete", drained()), "wait"),
    "complete, and now a reboot is due": (case(REBOOT, "DrainComplete", drained(), serves=DRAIN), "tell Draining"),
    "complete, then uncordoned": (case(DRAIN, "DrainComplete", drained() | {"phase": "Failed"}), "tell Draining"),
    "complete, then released": (case(DRAIN, "DrainComplete", drained(), leaving=True), "tell Draining"),
    "complete, by a drainer that has gone": (case(DRAIN, "DrainComplete"), "tell Draining"),
    "complete, and the template changes": (case(DRAIN, "DrainComplete", drained(), template=PATIENT), "wait"),
    "draining, and the template changes": (case(DRAIN, "Draining", ADMITTED, template=PATIENT), "amend"),
    "the last request is still leaving": (case(DRAIN, "Draining", drained(), leaving=True), "wait"),
    "idle midway": (case("Idle", "Draining", ADMITTED, serves=DRAIN), "withdraw"),
    "idle, not yet uncordoned": (case("Idle", "DrainComplete", drained(), leaving=True), "withdraw"),
    "uncordoned, and no longer selected": (case("Idle", "DrainComplete", selected=False, owes_idle=True), "tell Idle"),
    "another rule drains it": (case(DRAIN, "DrainComplete", rival="other"), "report"),
    "another rule got there first": (case(DRAIN, "Draining", ADMITTED, rival="other"), "withdraw"),
    "idle and uncordoned": (case("Idle", "DrainComplete"), "tell Idle"),
    "the only node reboots": (case(REBOOT, "Draining", ADMITTED, gate=ONLY_NODE, alone=True), "tell DrainComplete"),
    "the only node now wants a reboot": (case(REBOOT, "Draining", ADMITTED, serves=DRAIN, alone=True), "withdraw"),
    "an unknown request": (case("Drain_Maybe", "Idle"), "report"),
    "an unknown request keeps the node": (case("", "DrainComplete", drained()), "report"),
    "an unknown current state": (case(DRAIN, "Draining_MCP_Paused"), "report"),
    "the state goes while draining": (case(DRAIN, "Draining", ADMITTED, state=None), "withdraw"),
    "the state goes while the daemon works": (case(REBOOT, "DrainComplete", drained(), state=None), "report"),
    "the node goes": (case(DRAIN, "DrainComplete", drained(), node=None), "withdraw"),
    "the node is replaced": (case(DRAIN, "Draining", {"phase": "Failed", "failureReason": "NodeGone"}), "withdraw"),
}


@pytest.mark.parametrize(("given", "expected"), MOVES.values(), ids=MOVES.keys())
def test_the_decision(given, expected):
    found = handshake.decide(given)
    own = {f"tell {found.tell}": found.tell, "prepare": found.prepare, "report": found.fault}
    own["amend"] = found.work and not found.request
    assert next((word for word in own if own[word]), action_of(found)) == expected


def test_a_reboot_that_was_drained_for_stays_the_cause():
    assert CAUSE not in handshake.decide(case(DRAIN, "Draining", drained(), serves=REBOOT)).annotations
    assert DRAIN in handshake.decide(case(DRAIN, "Idle", QUEUED, serves=REBOOT)).annotations[CAUSE]


def test_only_a_reboot_drains_every_pod_and_neither_drain_gives_up():
    template = Work(drain=DrainSpec(resources=("rdma/*",), resource_claims=("vf",), max_attempts=2))
    partial, full = (case(request, "Idle", template=template).work.drain for request in (DRAIN, REBOOT))
    assert partial == DrainSpec(
        resources=("openshift.io*", "rdma/*"), resource_claims=("vf",), max_attempts=0, on_failure="Hold"
    )
    assert full == DrainSpec(max_attempts=0, on_failure="Hold")


def test_a_spec_sync_removes_what_is_no_longer_wanted():
    old = Work(drain=DrainSpec(force=True, protected_namespaces=Selector({"a": "1"})))
    new = Work(priority=3, drain=DrainSpec(protected_namespaces=Selector({"b": "2"})))
    assert spec_patch(old, new) == {
        "priority": 3,
        "drain": {"force": None, "protectedNamespaces": {"matchLabels": {"a": None, "b": "2"}}},
    }


@pytest.mark.parametrize(
    ("template", "says"),
    [
        (Work(steps=(Step(action="reboot"),)), "no steps"),
        (Work(cordon="Immediately"), "no early cordon"),
        (Work(deadline="1m"), "no deadline"),
        (Work(drain=DrainSpec(enabled=False)), "disableDrain"),
    ],
)
def test_templates_that_would_break_the_handshake(template, says):
    assert says in handshake.template_problem(template)


def pools(**specs):
    bodies = (msgspec.json.encode({"metadata": {"name": name}, "spec": spec}) for name, spec in specs.items())
    return read_pools("rule", map(POOL_CONFIGS.decode, bodies))


@pytest.mark.parametrize(
    ("value", "limit"), [(None, 10), (0, 0), (3, 3), ("9%", 0), ("10%", 1), ("29%", 2), ("100%", 10)]
)
def test_how_many_of_ten_nodes_a_pool_admits(value, limit):
    pool, _ = pools(edge={"maxUnavailable": value})
    assert (pool.limit(10), pool.problem) == (limit, "")


@pytest.mark.parametrize("value", [-1, "0%", "101%", "2", "half", "\u0665%", 1.5, []])
def test_a_bad_limit_admits_nothing(value):
    assert "maxUnavailable" in pools(edge={"maxUnavailable": value})[0].problem


def test_other_nodes_share_a_pool_of_one_and_offload_configs_are_no_pools():
    found = pools(
        edge={"nodeSelector": {"matchLabels": {"zone": "edge"}}, "ovsHardwareOffloadConfig": {}},
        offload={"ovsHardwareOffloadConfig": {"name": "worker"}},
    )

    def names(**labels):
        return [pool.name for pool in found if pool.selects(Node(Meta(labels=labels)))]

    assert (names(zone="edge"), names(zone="core")) == (["rule/edge"], ["rule/(default)"])
    assert found[-1].limit(50) == 1


@pytest.mark.parametrize(
    ("applied", "paused", "mark", "waits"),
    [
        ("new", False, "Idle", False),
        ("old", False, "Idle", True),
        ("old", True, "Paused", False),
        ("old", False, "Paused", True),
        ("old", True, "Idle", True),
    ],
)
def test_when_a_drain_waits_for_its_machine_config_pool(applied, paused, mark, waits):
    body = {
        "metadata": {"annotations": {P + "state": mark}},
        "spec": {"paused": paused, "configuration": {"name": "new"}},
        "status": {"configuration": {"name": applied}},
    }
    assert openshift.is_updating(msgspec.convert(body, openshift.MachinePool)) is waits
