import random

import msgspec
import pytest

from vacate.api.keys import ROLL
from vacate.errors import ConfigError
from vacate.kube.objects import CORDON_TAINT, Node, NodeMeta, NodeSpec, Taint
from vacate.roll.options import RollOptions
from vacate.roll.order import Evictions, Member, eligible, least_disruptive
from vacate.roll.state import TODO_TAINT, RollState, command_digest, digest, needs_command, state_of, with_taint
from vacate.waits import Wait

A, B, C = Member("a"), Member("b"), Member("c")
but = msgspec.structs.replace

STARTS = {
    "all are up": ([A, B], 1, ["a", "b"]),
    "all have started": ([but(A, state="active"), but(B, state="done")], 1, []),
    "one place left": ([but(A, state="active"), B], 2, ["b"]),
    "last place taken": ([but(A, state="active"), B], 1, "Busy"),
    "a node that is down goes first": ([A, but(B, down="NotReady")], 2, ["b"]),
    "even beyond the limit": ([but(A, down="cordoned"), but(B, down="NotReady"), C], 1, ["a", "b"]),
    "a finished node that is down counts": ([but(A, state="done", down="cordoned"), B], 1, "Unavailable"),
    "an active node that is down counts once": ([but(A, state="active", down="cordoned"), B], 2, ["b"]),
    "an earlier run's node goes first": ([but(A, down="cordoned"), but(B, begun=True)], 2, ["b"]),
    "nothing new beside a retry": ([but(A, state="active", begun=True, failed=True), B], 2, "Retrying"),
    "the zone at work": ([but(A, state="active", zone="y"), but(B, zone="x"), but(C, zone="y")], 3, ["c"]),
    "no second zone": ([but(A, state="active", zone="y"), but(B, zone="x")], 3, "Zone"),
    "a zone that is partly done": ([but(A, state="done", zone="y"), but(B, zone="x"), but(C, zone="y")], 1, ["c"]),
    "a blocked node is passed over": ([but(A, blocked=Wait("QuorumBusy", "")), B], 2, ["b"]),
    "only blocked nodes are left": ([but(A, blocked=Wait("QuorumBusy", ""))], 2, "QuorumBusy"),
    "a node that is being removed counts": ([but(A, down="x", blocked=Wait("BeingRemoved", "")), B], 1, "Unavailable"),
    "the next zone": ([but(A, state="done", zone="y"), but(B, zone="x"), C], 1, ["b", "c"]),
}


@pytest.mark.parametrize(("members", "limit", "expected"), STARTS.values(), ids=STARTS.keys())
def test_which_nodes_may_start(members, limit, expected):
    outcome = eligible(members, limit)
    assert (outcome.code if isinstance(outcome, Wait) else [member.name for member in outcome]) == expected


def test_random_rolls_keep_the_limit_and_the_zone_and_end():
    for seed in range(300):
        dice = random.Random(seed)
        limit = dice.randint(1, 4)
        members = {str(n): Member(str(n), zone=dice.choice("xyz")) for n in range(dice.randint(1, 12))}
        zones = []
        while any(member.state != "done" for member in members.values()):
            active = [member for member in members.values() if member.state == "active"]
            assert len(active) <= limit
            assert len({member.zone for member in active}) <= 1
            outcome = eligible(list(members.values()), limit)
            if outcome and isinstance(outcome, list) and (not active or dice.random() < 0.7):
                chosen = but(dice.choice(outcome), state="active", down="cordoned", begun=True)
                zones += [chosen.zone] if zones[-1:] != [chosen.zone] else []
            else:
                chosen = but(dice.choice(active), state="done", down="", begun=False)
            members[chosen.name] = chosen
        assert len(zones) == len(set(zones))


CHOICES = {
    "the emptiest": ({"a": Evictions(3), "b": Evictions(2)}, [], "b"),
    "room beats size": ({"a": Evictions(1, {"shut": 1}), "b": Evictions(9, {"two": 2})}, [], "b"),
    "slow beats shut": ({"a": Evictions(1, {"shut": 1}), "b": Evictions(9, {"one": 9})}, [], "b"),
    "the least lacking": ({"a": Evictions(3, {"one": 3}), "b": Evictions(4, {"two": 3})}, [], "b"),
    "a drain has the room": (
        {"a": Evictions(1, {"one": 1}), "b": Evictions(2, {"two": 2})},
        [Evictions(1, {"one": 1})],
        "b",
    ),
    "a drain leaves room": (
        {"a": Evictions(1, {"two": 1}), "b": Evictions(2, {"one": 1})},
        [Evictions(1, {"two": 1})],
        "a",
    ),
}


@pytest.mark.parametrize(("evictions", "draining", "expected"), CHOICES.values(), ids=CHOICES.keys())
def test_which_node_is_easiest(evictions, draining, expected):
    assert least_disruptive(evictions, {"shut": 0, "one": 1, "two": 2}, draining) == expected


@pytest.mark.parametrize(
    ("text", "nodes", "limit"),
    [("1", 9, 1), ("30", 9, 30), ("20%", 20, 4), ("20%", 19, 3), ("1%", 5, 1), ("100%", 7, 7)],
)
def test_the_limit(text, nodes, limit):
    assert RollOptions(command=("true",), max_unavailable=text).limit(nodes) == limit


@pytest.mark.parametrize("text", ["", "0", "0%", "-1", "101%", "1.5", "%", "2 ", "\u0663", "9" * 5000])
def test_a_bad_limit_is_refused(text):
    with pytest.raises(ConfigError, match="--max-unavailable must be"):
        RollOptions(command=("true",), max_unavailable=text)


@pytest.mark.parametrize(
    "bad",
    [{"name": "a b"}, {"name": "x" * 64}, {"pause_after": -1}, {"expect_reboot": True, "expect_replacement": True}],
)
def test_bad_options_are_refused(bad):
    with pytest.raises(ConfigError):
        RollOptions(command=("true",), **bad)


def node(ready="True", boot="old", mark=None):
    status = {"conditions": [{"type": "Ready", "status": ready}], "nodeInfo": {"bootID": boot}}
    return msgspec.convert({"metadata": {"annotations": {ROLL: mark} if mark else {}}, "status": status}, Node)


RETURNING = RollState(roll="r", run="1", phase="returning", boot_id="old")


FAILED = but(RETURNING, failed=True)
RERUNS = {
    "killed during the command": (node(boot="new"), but(RETURNING, phase="running"), True),
    "killed while it reboots": (node(), RETURNING, False),
    "timed out and never rebooted": (node(), but(RETURNING, failed=True), True),
    "timed out and still down": (node("Unknown"), but(RETURNING, failed=True), False),
    "timed out and back since": (node(boot="new"), but(RETURNING, failed=True), False),
    "failed, and the command is the same": (node(boot="new"), but(FAILED, command=command_digest(["x"])), False),
    "failed, and the command was corrected": (node(boot="new"), but(FAILED, command=command_digest(["y"])), True),
    "done": (node(), but(RETURNING, phase="done"), False),
}


@pytest.mark.parametrize(("state", "mark", "expected"), RERUNS.values(), ids=RERUNS.keys())
def test_when_the_command_runs_again(state, mark, expected):
    assert needs_command(state, mark, RollOptions(command=("x",), expect_reboot=True)) == expected


def test_a_version_1_mark_is_read_and_a_newer_one_is_not():
    frozen = '{"version":1,"roll":"r","run":"1","phase":"returning","failed":false,"bootId":"old","finished":null}'
    assert state_of(node(mark=frozen)) == RETURNING
    assert state_of(node(mark=frozen.replace('"version":1', '"version":2'))) is None
    assert state_of(node(mark="[")) is None


UNTAINTED = {
    "with the uncordon": ({"unschedulable": None}, ["theirs"]),
    "while someone else keeps the cordon": ({"unschedulable": True}, [CORDON_TAINT.key, "theirs"]),
    "by a write that leaves the cordon alone": ({}, [CORDON_TAINT.key, "theirs"]),
}


@pytest.mark.parametrize(("spec", "left"), UNTAINTED.values(), ids=UNTAINTED.keys())
def test_the_cordons_taint_goes_only_with_the_cordon(spec, left):
    taints = (CORDON_TAINT, TODO_TAINT, Taint("theirs", effect="NoSchedule"))
    cordoned = Node(NodeMeta("a"), NodeSpec(unschedulable=True, taints=taints))

    patch = with_taint(cordoned, {"metadata": {}, "spec": spec}, present=False)

    assert [taint["key"] for taint in patch["spec"]["taints"]] == left


def test_what_makes_two_runs_the_same_roll():
    assert digest([], "pool=old", ["./patch.sh", "{node}"]) == "4c9c86b3e9c0"  # a roll must survive an upgrade
    assert digest(["a", "b"], "", ["x"]) == digest(["b", "a"], "", ["x"])
    assert digest([], "a=1,b=2", ["x"]) == digest([], "b=2, a=1", ["x"])
    assert digest([], "a=1", ["x y"]) != digest([], "a=1", ["x", "y"]) != digest([], "a=2", ["x", "y"])
