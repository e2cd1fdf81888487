"""The roll's plan: its waves, what comes of draining a wave together, and the nodes that must go one at a time."""

import random

import pytest

from tests.planning.snapshots import HOST, Builder, codes, requiring
from tests.roll.scene import Pool
from vacate.admission.halts import Update
from vacate.admission.order import Evictions, rank, spend
from vacate.admission.pools import CONTROL_PLANE, ROLL_POOL
from vacate.admission.pools import Pool as Limits
from vacate.admission.states import PoolState, Request
from vacate.admission.waves import forecast
from vacate.clock import utcnow
from vacate.roll.plan import plan_roll
from vacate.sandbox import manifests as m
from vacate.waits import Code, Wait

COMMAND = Update("command")


def waves(names, limit, *, evictions=None, allowed=None, serial="", zones="", others=None, **groups):
    """`groups` are sets of a PoolState, and `others` has the limit and the nodes of further pools."""
    groups, others = {field: set(nodes) for field, nodes in groups.items()}, others or {}
    halted = {COMMAND: Wait(Code.Halted, "")} if "failed" in groups else {}
    own = Limits(name=ROLL_POOL, max_unavailable=limit, topology_key="zone" if zones else "")
    pools = {ROLL_POOL: PoolState(pool=own, size=len(names), halted=halted, **groups)}
    for name, (most, members) in others.items():
        pools[name] = PoolState(pool=Limits(name=name, max_unavailable=most, paused=True), size=len(members))
    states = {"held": "held", "not_ready": "notReady", "cordoned": "unavailable"}
    requests = []
    for number, name in enumerate(names):
        state = next((state for field, state in states.items() if name in groups.get(field, ())), "schedulable")
        within = (ROLL_POOL, *(pool for pool, (_, members) in others.items() if name in members))
        labels, updates = {"zone": zones[number]} if zones else {}, () if state == "held" else (COMMAND,)
        requests.append(Request(name, name, state, within, labels, updates=updates))
    return forecast(requests, pools, limit, evictions or dict.fromkeys(names, Evictions()), allowed or {}, serial)


WAVES = {
    "one at a time": (waves("ab", 1), "a b"),
    "the last wave is short": (waves("abc", 2), "ab c"),
    "a wave stays in its zone": (waves("abcd", 3, zones="xyxz"), "ac b d"),
    "a zone is finished before the next": (waves("abcd", 1, zones="xyxy"), "a c b d"),
    "a NotReady node goes first and returns": (waves("abcd", 2, not_ready="d"), "da bc"),
    "a cordoned node goes on counting": (waves("abcd", 2, cordoned="d"), "da b c"),
    "unless the roll cordoned it": (waves("abcd", 2, cordoned="d", held="d"), "da bc"),
    "the limit is used up": (waves("abc", 1, cordoned="c"), "c a b"),
    "a failed node goes alone": (waves("abc", 2, held="c", failed="c"), "c ab"),
    "some go one at a time": (waves("abcd", 3, serial="abc"), "ad b c"),
    "so does the control plane, and first": (waves("abcd", 4, others={CONTROL_PLANE.name: (1, "bc")}), "b c ad"),
    "but not before a worker that is down": (
        waves("abc", 1, not_ready="c", others={CONTROL_PLANE.name: (1, "b")}),
        "c b a",
    ),
    "a declared pool is narrower": (waves("abcd", 4, others={"p": (2, "abc")}), "abd c"),
}


def spelled(found):
    return " ".join(map("".join, found))


@pytest.mark.parametrize(("found", "expected"), WAVES.values(), ids=WAVES)
def test_waves(found, expected):
    assert spelled(found.waves) == expected


def test_only_a_wait_that_the_roll_cannot_end_is_an_obstacle():
    assert waves("abc", 1, not_ready="c").obstacle is None
    assert "cordoned: c" in waves("abc", 1, cordoned="c").obstacle.message


@pytest.mark.parametrize("seed", range(50))
def test_a_wave_keeps_the_limit_and_the_zone_and_is_filled_as_the_roll_fills_it(seed):
    rng = random.Random(seed)
    allowed, limit = {pdb: rng.randint(0, 3) for pdb in "vwxyz"}, rng.randint(1, 4)
    todo = {name: Evictions(3, {pdb: rng.randint(1, 3) for pdb in rng.sample("vwxyz", 2)}) for name in "abcdefgh"}
    zone_of, zone = {name: rng.choice("pqr"[: 1 + seed % 3]) for name in todo}, None
    for wave in waves(list(todo), limit, evictions=dict(todo), allowed=allowed, zones=list(zone_of.values())).waves:
        assert len(wave) == min(limit, sum(zone_of[name] == zone_of[wave[0]] for name in todo))
        left = dict(allowed)
        for name in wave:
            choices = [other for other in todo if zone_of[other] == zone] or todo
            assert name == min(
                choices, key=lambda n: rank(Request(n, n, "schedulable", ()), todo[n], allowed, left, utcnow())
            )
            zone = zone_of[name]
            spend(left, todo.pop(name))
    assert not todo


def nodes(names):
    return Builder(*map(m.node, names))


def only_on(names):
    return {"affinity": requiring(HOST, "In", *names)}


SURGE = {"surge": True}
PLANS = {
    "each is the other's only destination": (nodes("ab").run("x", "a").run("y", "b"), SURGE, "a b", "Deadlock"),
    "a third node takes their pods": (nodes("abc").run("x", "a").run("y", "b"), SURGE, "ab c", ""),
    "the other nodes still go together": (
        nodes("abcd").run("x", "a", **only_on("ab")).run("y", "b", **only_on("ab")),
        SURGE,
        "ac bd",
        "Deadlock",
    ),
    "they would meet across two waves": (
        nodes("abcd").run("x", "b", **only_on("bc")).run("y", "c", **only_on("bc")),
        SURGE,
        "ab cd",
        "Deadlock",
    ),
    "one only waits until the other is back": (nodes("ab").run("x", "a"), SURGE, "ab", "NoRoom"),
    "so does the second pod of a PDB": (nodes("ab").run("x", "ab").pdb("x", 1), {}, "ab", "NoRoom"),
    "each may lose the race for one PDB": (
        nodes("ab").run("x", "ab").pdb("x", 1).run("y", "ab").pdb("y", 1),
        {},
        "a b",
        "Deadlock",
    ),
    "waiting for replacements": (
        nodes("ab").run("x", "ab"),
        {"wait_for_replacements": True},
        "a b",
        "Deadlock",
    ),
    "both replicas are in one wave": (nodes("abc").run("x", "ab"), {}, "ab c", "LastReplica"),
    "they are in different waves": (nodes("abc").run("x", "ac"), {}, "ab c", ""),
    "a blocker is no deadlock": (nodes("abc").run("x", "ab").pdb("x", 2), {}, "ab c", "BudgetNeverAllows!"),
}


@pytest.mark.parametrize(("built", "options", "expected", "found"), PLANS.values(), ids=PLANS)
def test_the_plan_of_two_nodes_at_a_time(built, options, expected, found):
    context = built.context(**options)
    zones = dict.fromkeys(context.nodes, "")
    plan = plan_roll(context, zones, context.nodes, 2, lambda serial: waves(context.nodes, 2, serial=serial).waves)
    assert (spelled(plan.waves), codes(plan)) == (expected, found)


async def test_nodes_that_would_deadlock_go_one_at_a_time(cluster):
    pool = await Pool.of(cluster, "a")
    await cluster.add(m.deployment("x"), running=1)
    await Pool.of(cluster, "b")
    await cluster.patch_node("a", {"spec": {"taints": [{"key": "full", "effect": "NoSchedule"}]}})
    await cluster.add(m.deployment("y", affinity=m.prefer("b")), running=2)
    await cluster.patch_node("a", {"spec": {"taints": None}})
    await Pool.of(cluster, "c", taints=[{"key": "other", "effect": "NoSchedule"}])
    flags = ("--max-unavailable=2", "--canary=0", "--surge")

    dry = await cluster.vacate(*pool.arguments(*flags, "--dry-run=client"))
    async with pool.watch_cordons() as cordoned:
        rolled = await cluster.vacate(*pool.arguments(*flags, "-o=json"))

    lines = [line.partition(" would")[0] for line in dry.out.splitlines()]
    assert lines == ["wave 1 of 2: 2 nodes", "node/c", "node/a", "wave 2 of 2: 1 node", "node/b"]
    plan = rolled.json_lines[0]
    assert (rolled.status, plan["waves"]) == (0, [["c", "a"], ["b"]]), rolled.err
    assert {(item["code"], *item["nodes"]) for item in plan["findings"]} == {("Deadlock", "a"), ("Deadlock", "b")}
    assert sorted(pool.ran) == ["a", "b", "c"]
    assert not any({"a", "b"} <= names for names in cordoned)
