import msgspec
import pytest

from vacate.admission.order import Evictions, rank, spend
from vacate.admission.states import Request
from vacate.api.keys import ROLL
from vacate.clock import utcnow
from vacate.errors import ConfigError
from vacate.kube.objects import CORDON_TAINT, Node, NodeMeta, NodeSpec, Taint
from vacate.roll.options import RollOptions
from vacate.roll.state import TODO_TAINT, RollState, command_digest, digest, needs_command, state_of, with_taint

but = msgspec.structs.replace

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
    allowed = {"shut": 0, "one": 1, "two": 2}
    left = dict(allowed)
    for other in draining:
        spend(left, other)
    assert (
        min(evictions, key=lambda n: rank(Request(n, n, "schedulable", ()), evictions[n], allowed, left, utcnow()))
        == expected
    )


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
