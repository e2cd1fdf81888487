import json
import random
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from vacate.admission.decide import admit
from vacate.admission.halts import Update
from vacate.admission.index import PoolIndex
from vacate.admission.order import MOST_PASSES
from vacate.admission.pools import CONTROL_PLANE, Pool, closed_until, read_pool
from vacate.admission.states import PoolHistory, PoolState, Request
from vacate.api.keys import HELD_BY
from vacate.api.pool import POOLS, Freeze, MaintenancePool, PoolSpec, Window
from vacate.kube.objects import Condition, Meta, Node, NodeMeta, NodeSpec, NodeStatus, Taint
from vacate.kube.selectors import Selector
from vacate.waits import Wait

NOW = datetime(2030, 1, 7, 12, tzinfo=UTC)  # a Monday
SECOND, MINUTE = timedelta(seconds=1), timedelta(minutes=1)


def pool(limit=2, *, name="p", size=10, settings=None, **state):
    history = PoolHistory(*(state.pop(key, None) for key in ("last_start", "last_return", "last_zone")))
    return PoolState(
        history=history, pool=Pool(name=name, max_unavailable=limit, **(settings or {})), size=size, **state
    )


def request(node="n", state="schedulable", pools=("p",), **fields):
    return Request(node, node, state, pools, **fields)


def quorum(**state):
    return pool(1, name=CONTROL_PLANE.name, **state)


def member(state):
    return request(state=state, pools=(CONTROL_PLANE.name,))


def decide(requests, *pools, **options):
    return admit(requests, {state.pool.name: state for state in pools}, NOW, **options)


def freeze(start, until):
    return Freeze(start=start, until=until)


PATCH = Update("patch", "2")
HALTED = {PATCH: Wait("Halted", "")}
RESERVE, GATED = {"reserve": 1}, {"gate": "g"}
CLOSED = {"windows": (Window(schedule="0 22 * * *", duration="1h"),)}
FROZEN = {"freezes": (freeze(NOW, NOW + SECOND),)}
ALL = {"bypass": ("Windows", "Gate", "Pacing")}
REPAIR, ON_HELD = request(is_repair=True), request(state="held")
ZONED, SPACED, COOLED = {"topology_key": "zone"}, {"min_interval": 60}, {"cooldown": 60}
CASES = {
    "one slot left": (pool(held={"a"}), request(), None),
    "last slot held": (pool(held={"a", "b"}), request(), "PoolFull"),
    "last slot NotReady": (pool(held={"a"}, not_ready={"b"}), request(), "PoolFull"),
    "last slot cordoned": (pool(held={"a"}, cordoned={"b"}), request(), "PoolFull"),
    "a node down in three ways counts once": (pool(held={"a"}, cordoned={"a"}, not_ready={"a"}), request(), None),
    "cordoned, among cordoned nodes": (pool(cordoned={"n", "b", "c"}), request(state="unavailable"), None),
    "cordoned, behind failed ones": (pool(1, held={"a"}, failed={"a"}), request(state="unavailable"), "PoolFull"),
    "NotReady, behind failed ones": (pool(1, held={"a"}, failed={"a"}), request(state="notReady"), None),
    "NotReady, behind working ones": (pool(1, held={"a"}), request(state="notReady"), "PoolFull"),
    "last slot being removed": (pool(held={"a"}, unhealthy={"b"}), request(), "PoolFull"),
    "last slot cordoned early": (pool(held={"a"}, cordoned_early={"b"}), request(), "PoolFull"),
    "cordoned early, among such nodes": (pool(1, cordoned_early={"n", "b"}), request(state="cordonedEarly"), None),
    "cordoned early, behind a NotReady node": (
        pool(1, cordoned_early={"n"}, not_ready={"b"}),
        request(state="cordonedEarly"),
        "PoolFull",
    ),
    "held already, though full": (pool(1, held={"n", "b"}), ON_HELD, None),
    "held already, within the interval": (pool(settings=SPACED, last_start=NOW), ON_HELD, None),
    "held already, but paused": (pool(settings={"paused": True}), ON_HELD, "Paused"),
    "held already, but outside the windows": (pool(settings=CLOSED), ON_HELD, "OutsideWindow"),
    "held already, but gated": (pool(settings=GATED), ON_HELD, "Gate"),
    "held already, but halted": (pool(halted=HALTED), request(state="held", updates=(PATCH,)), "Halted"),
    "held exclusively": (pool(), request(state="held", blocked=Wait("Exclusive", "")), "Exclusive"),
    "halted rather than full": (pool(0, halted=HALTED), request(updates=(PATCH,)), "Halted"),
    "another version is halted": (pool(halted=HALTED), request(updates=(Update("patch", "3"),)), None),
    "only the reserve is left": (pool(settings=RESERVE, held={"a"}), request(), "Reserved"),
    "a cordon leaves only the reserve": (pool(settings=RESERVE, cordoned={"a"}), request(), "Reserved"),
    "a repair takes the reserve": (pool(settings=RESERVE, held={"a"}), REPAIR, None),
    "a repair has the reserve": (pool(settings=RESERVE, held={"a"}, in_repair={"a"}), request(), None),
    "repairs have every slot": (pool(settings=RESERVE, held={"a", "b"}, in_repair={"a", "b"}), request(), "PoolFull"),
    "planned work keeps one slot": (pool(settings={"reserve": 9}), request(), None),
    "a freeze begins now": (pool(settings=FROZEN), request(), "OutsideWindow"),
    "a freeze ends now": (pool(settings={"freezes": (freeze(NOW - MINUTE, NOW),)}), request(), None),
    "a repair with no bypass": (pool(settings=CLOSED), REPAIR, "OutsideWindow"),
    "a repair with another bypass": (pool(settings=GATED | {"bypass": ("Windows",)}), REPAIR, "Gate"),
    "a repair with every bypass": (pool(settings=CLOSED | FROZEN | GATED | SPACED | ALL, last_start=NOW), REPAIR, None),
    "a repair bypasses no pause": (pool(settings=ALL | {"paused": True}), REPAIR, "Paused"),
    "a repair bypasses no limit": (pool(1, settings=ALL, held={"a"}), REPAIR, "PoolFull"),
    "planned work bypasses nothing": (pool(settings=CLOSED | ALL), request(), "OutsideWindow"),
    "a deadline, though full": (pool(0), request(has_deadline=True), None),
    "a limit of none": (pool(0), request(), "PoolFull"),
    "29% of ten is two": (pool("29%", held={"a", "b"}), request(), "PoolFull"),
    "30% of ten is three": (pool("30%", held={"a", "b"}), request(), None),
    "1% is still one": (pool("1%"), request(), None),
    "1% may round to none": (pool("1%", settings={"least": 0}), request(), "PoolFull"),
    "paused with free slots": (pool(settings={"paused": True}), request(), "Paused"),
    "unreadable": (pool(settings={"problem": "bad"}), request(), "PoolInvalid"),
    "same zone": (pool(settings=ZONED, held={"a"}, zones={"x"}), request(labels={"zone": "x"}), None),
    "other zone": (pool(settings=ZONED, held={"a"}, zones={"x"}), request(labels={"zone": "y"}), "OtherDomain"),
    "no zone": (pool(settings=ZONED, held={"a"}, zones={"x"}), request(), "OtherDomain"),
    "interval ends now": (pool(settings=SPACED, last_start=NOW - MINUTE), request(), None),
    "interval ends in a second": (pool(settings=SPACED, last_start=NOW - MINUTE + SECOND), request(), "TooSoon"),
    "cooldown ends now": (pool(settings=COOLED, last_return=NOW - MINUTE), request(), None),
    "cooldown ends in a second": (pool(settings=COOLED, last_return=NOW - MINUTE + SECOND), request(), "TooSoon"),
    "gate passed": (pool(settings={"gate": "g"}, gate_passed_for="n"), request(), None),
    "gate passed for another": (pool(settings={"gate": "g"}, gate_passed_for="m"), request(), "Gate"),
    "a roll is draining a member": (quorum(held={"a"}, draining={"a"}), member("schedulable"), "PoolFull"),
    "a dead member goes past that": (quorum(held={"a"}, draining={"a"}, not_ready={"n"}), member("notReady"), None),
    "but not past the roll's command": (quorum(held={"a"}, not_ready={"n"}), member("notReady"), "PoolFull"),
    "a person has cordoned a member": (quorum(cordoned={"a"}), member("schedulable"), "PoolFull"),
    "a member is NotReady": (quorum(not_ready={"a"}), member("schedulable"), "ControlPlaneDegraded"),
    "control plane degraded": (
        pool(1, name=CONTROL_PLANE.name, not_ready={"b"}),
        request(state="unavailable", pools=(CONTROL_PLANE.name,)),
        "ControlPlaneDegraded",
    ),
}


@pytest.mark.parametrize(("state", "asked", "code"), CASES.values(), ids=CASES.keys())
def test_why_a_pool_makes_a_node_wait(state, asked, code):
    decision = decide([asked], state)
    assert (decision.admitted, [wait.code for wait in decision.waits.values()]) == (
        (None, [code]) if code else (asked, [])
    )


@pytest.mark.parametrize(
    ("state", "stalled"),
    [
        (pool(held={"a", "b"}, failed={"a", "b"}), True),
        (pool(held={"a"}, failed={"a"}, cordoned={"b"}), True),
        (pool(settings=RESERVE, held={"a"}, failed={"a"}), True),
        (pool(held={"a", "b"}, failed={"a"}), False),
        (pool(not_ready={"a", "b"}), False),
    ],
)
def test_a_wait_is_stalled_when_only_failed_maintenances_could_free_a_slot(state, stalled):
    assert decide([request()], state).waits["n"].stalled == stalled


def test_each_request_behind_an_interval_is_told_its_own_expected_time():
    waits = decide([request("a"), request("b")], pool(settings=SPACED, last_start=NOW)).waits
    assert [waits["a"].until, waits["b"].until] == [NOW + MINUTE, NOW + 2 * MINUTE]


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        (request("blocked"), "free"),
        (request("blocked", passed_over=MOST_PASSES - 1), "free"),
        (request("blocked", passed_over=MOST_PASSES), "blocked"),
        (request("blocked", priority=1), "blocked"),
    ],
)
def test_pdbs_that_allow_disruptions_break_ties_without_starving_anyone(first, expected):
    decision = decide([first, request("free")], pool(), pdbs_allow=lambda asked: asked.node == "free")
    assert (decision.admitted.node, decision.passed_over) == (expected, first if expected == "free" else None)


@pytest.mark.parametrize(
    ("queue", "expected"),
    [
        ([request("blocker", passed_over=MOST_PASSES), request("no disruptions")], "no disruptions"),
        ([request("blocker"), request("no disruptions"), request("free")], "free"),
        ([request("blocker", priority=1), request("free")], "blocker"),
        ([request("blocker"), request("blocker too")], "blocker"),
    ],
)
def test_among_equal_priorities_a_node_without_a_blocker_goes_first(queue, expected):
    options = {
        "has_blocker": lambda r: r.node.startswith("blocker"),
        "pdbs_allow": lambda r: r.node != "no disruptions",
    }
    assert decide(queue, pool(), **options).admitted.node == expected


X, Y = ({"labels": {"zone": zone}} for zone in "xy")
ZONES = {
    "the zone that was begun is finished": ([request("y", **Y), request("x", **X)], "x"),
    "then the next begins": ([request("y", **Y)], "y"),
    "a higher priority does not wait for it": ([request("y", priority=1, **Y), request("x", **X)], "y"),
    "nor does a Repair": ([request("y", is_repair=True, **Y), request("x", **X)], "y"),
    "nor anyone for a node that cannot go": ([request("y", **Y), request("x", blocked=Wait("", ""), **X)], "y"),
}


@pytest.mark.parametrize(("queue", "expected"), ZONES.values(), ids=ZONES)
def test_which_zone_is_next(queue, expected):
    assert decide(queue, pool(settings=ZONED, last_zone="x")).admitted.node == expected


def test_the_emergency_stop_admits_nothing():
    queue, stop = [request("a", has_deadline=True), request("b", "held"), request("c")], Wait("Paused", "")
    decision = decide(queue, pool(), stop=stop)
    assert (decision.admitted, decision.waits) == (None, dict.fromkeys("abc", stop))


def test_a_busy_pool_holds_up_only_its_own_requests():
    assert decide([request("a"), request("b", pools=("q",))], pool(), pool(name="q"), busy={"p"}).admitted.node == "b"


NIGHTS = Window(schedule="0 22 * * 1-5", duration="6h", time_zone="Europe/Berlin")
WINDOWS = {
    "a second before": ("2030-01-07T20:59:59Z", "2030-01-07T21:00:00Z"),
    "as it opens": ("2030-01-07T21:00:00Z", None),
    "its last second": ("2030-01-08T02:59:59Z", None),
    "as it closes": ("2030-01-08T03:00:00Z", "2030-01-08T21:00:00Z"),
    "the weekend": ("2030-01-12T21:30:00Z", "2030-01-14T21:00:00Z"),
    "summer time": ("2030-07-01T12:00:00Z", "2030-07-01T20:00:00Z"),
}


@pytest.mark.parametrize(("now", "opens"), WINDOWS.values(), ids=WINDOWS.keys())
def test_when_a_window_is_open(now, opens):
    assert closed_until((NIGHTS,), datetime.fromisoformat(now)) == (opens and datetime.fromisoformat(opens))


@pytest.mark.parametrize("day", ["2030-10-27", "2030-03-31"], ids=["autumn", "spring"])
@pytest.mark.parametrize("minutes", [10, 45, 100])
def test_a_window_opens_once_on_the_night_of_a_clock_change(day, minutes):
    window = Window(schedule="30 2 * * *", duration=f"{minutes}m", time_zone="Europe/Berlin")
    midnight = datetime.fromisoformat(f"{day}T00:00:00Z")
    first = 30 if day == "2030-10-27" else 60  # 02:30 does not exist in spring, so it opens at 03:00
    is_open = [minute for minute in range(300) if not closed_until((window,), midnight + minute * MINUTE)]
    assert is_open == list(range(first, first + minutes))


def test_work_starts_in_the_first_window_that_no_freeze_covers():
    day = timedelta(days=1)
    freezes = (freeze(NOW + 2 * day, NOW + 3 * day), freeze(NOW + day / 8, NOW + 2 * day - day / 8))
    read = read_pool(MaintenancePool(Meta("p"), PoolSpec(max_unavailable=1, windows=(NIGHTS,), freezes=freezes)), ())
    assert closed_until(read.windows, NOW, read.freezes) == datetime(2030, 1, 10, 21, tzinfo=UTC)


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"gate": "missing"}, "its gate missing is not an action"),
        ({"windows": (replace(NIGHTS, time_zone="../Mars"),)}, "is not a time zone"),
        ({"windows": (replace(NIGHTS, schedule="nightly"),)}, "is not a cron schedule"),
        ({"windows": (replace(NIGHTS, schedule="0 0 30 2 *"),)}, "is not a cron schedule"),
        ({"windows": (replace(NIGHTS, duration="0"),)}, "must be above 0"),
        ({"cooldown": "99999999999h"}, "too long"),
        ({"freezes": (freeze(NOW, NOW + SECOND), freeze(NOW, NOW))}, "freezes[1].until"),
        ({"freezes": (freeze(NOW, NOW.replace(year=9999)),)}, "freezes[0].until"),
    ],
)
def test_a_bad_pool_names_its_problem(spec, problem):
    assert problem in read_pool(MaintenancePool(Meta("p"), PoolSpec(max_unavailable=1, **spec)), ()).problem


def node(name, labels, ready=True, cordoned=False, taints=(), annotations=None):
    status = NodeStatus(conditions=(Condition("Ready", str(ready)),))
    return Node(NodeMeta(name, labels=labels, annotations=annotations or {}), NodeSpec(cordoned, taints=taints), status)


REMOVAL = Taint("karpenter.sh/disrupted", effect="NoSchedule")
OURS = {"name": "maintenance/m/1234", "taints": [{"key": REMOVAL.key, "effect": REMOVAL.effect}]}


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"holders": [OURS]}, set()),
        ({"holders": [OURS, {"name": "drain"}]}, {"n"}),
        ({"holders": [OURS], "wasCordoned": True}, {"n"}),
    ],
)
def test_a_maintenances_own_cordon_and_taints_are_told_from_others(record, expected):
    held = node("n", {}, cordoned=True, taints=(REMOVAL,), annotations={HELD_BY: json.dumps(record | {"version": 1})})
    index = PoolIndex([], {}, [held])
    assert (index.nodes.cordoned_by_others, index.nodes.unhealthy) == (expected, set())


def test_a_pool_that_does_not_decode_stops_every_node():
    stored = POOLS.decode(b'{"metadata": {"name": "p"}, "spec": {"maxUnavailable": "many"}}')
    unreadable = read_pool(stored, ())
    assert "maxUnavailable" in unreadable.problem and unreadable.selects(node("n", {"any": "thing"}))


def test_supplied_pools_stand_in_for_the_default_pool_and_no_other():
    nodes = [node("plain", {}), node("gpu", {"gpu": "y"}), node("cp", {"node-role.kubernetes.io/master": ""})]
    pool_index = PoolIndex([Pool(name="gpus", selector=Selector({"gpu": "y"}))], {"rule": [Pool(name="own")]}, nodes)
    assert [pool_index.must_fit(item.name) for item in nodes] == [("(default)",), ("gpus",), ("(control-plane)",)]
    assert [pool_index.must_fit(item.name, "rule") for item in nodes] == [
        ("own",),
        ("gpus", "own"),
        ("(control-plane)", "own"),
    ]


@pytest.mark.parametrize("seed", range(60))
def test_random_queues_never_overfill_a_pool_and_leave_nobody_waiting_who_fits(seed):
    dice = random.Random(seed)
    pools = {
        key: Pool(
            name=key,
            selector=Selector({key: "1"}),
            max_unavailable=dice.randint(0, 6),
            reserve=dice.choice([0, 0, 1, 9]),
            paused=dice.random() < 0.05,
            freezes=FROZEN["freezes"] if dice.random() < 0.2 else (),
            bypass=dice.choice([(), ("Windows",)]),
        )
        for key in "xyz"
    }

    def random_node(name):
        labels, taints = {key: "1" for key in "xyz" if dice.random() < 0.4}, (REMOVAL,) * (dice.random() < 0.05)
        return node(name, labels, dice.random() > 0.08, dice.random() < 0.08, taints)

    nodes = {f"n{number}": random_node(f"n{number}") for number in range(20)}
    index, held = PoolIndex(pools.values(), {}, nodes.values()), {}  # for each held node, whether a Repair has it

    def is_down(name):
        return nodes[name].cordoned or not nodes[name].ready or bool(nodes[name].spec.taints)

    def fits(asked, early, failed, halted):
        """The tables in docs/reference/pools.md, written out anew."""
        name = asked.node
        for key in [*nodes[name].labels] or ["(default)"]:
            own = pools.get(key, Pool(name=key))
            if (
                own.paused
                or (own.freezes and not (asked.is_repair and (own.bypass or not nodes[name].ready)))
                or (asked.updates and key == halted)
            ):
                return False
            if name in held:
                continue
            peers = {n.name for n in nodes.values() if key in (n.labels or ["(default)"])}
            counted = peers & held.keys()
            if not nodes[name].ready:
                counted -= failed
            elif not is_down(name):
                counted |= {peer for peer in peers if is_down(peer) or (peer in early and name not in early)}
            planned = [peer for peer in counted if not held.get(peer)]
            if len(counted) >= own.max_unavailable:
                return False
            if not asked.is_repair and len(planned) >= max(1, own.max_unavailable - own.reserve):
                return False
        return True

    def random_request(name, early):
        states = {
            "held": held,
            "notReady": index.nodes.not_ready,
            "unavailable": index.nodes.unhealthy | index.nodes.cordoned_by_others,
        }
        state = next((state for state, names in (states | {"cordonedEarly": early}).items() if name in names), None)
        fields = {"is_repair": dice.random() < 0.3, "updates": (PATCH,) * (dice.random() < 0.3)}
        return request(name, state or "schedulable", index.must_fit(name), **fields)

    for _ in range(40):
        changed = dice.choice(list(nodes))
        old, nodes[changed] = nodes[changed], random_node(changed)
        index.node_changed(old, nodes[changed])
        for name in dice.sample(list(nodes), 3):
            held.pop(name, None)
        early = {name for name in dice.sample(list(nodes), 2) if name not in held and not is_down(name)}
        failed, halted = {name for name in held if dice.random() < 0.2}, dice.choice("xyz--")
        queue = [random_request(name, early) for name in dice.sample(list(nodes), 6)]
        sets = {
            "held": held,
            "failed": failed,
            "in_repair": filter(held.get, held),
            "cordoned": index.nodes.cordoned,
            "cordoned_early": early,
            "not_ready": index.nodes.not_ready,
            "unhealthy": index.nodes.unhealthy,
        }
        groups = {field: index.by_pool(names) for field, names in sets.items()}
        states = [
            PoolState(
                pool=own,
                size=index.sizes[name],
                halted=HALTED if name == halted else {},
                **{field: group[name] for field, group in groups.items()},
            )
            for name, own in index.pools.items()
        ]

        decision = decide(queue, *states)

        assert decision.admitted == next((asked for asked in queue if fits(asked, early, failed, halted)), None)
        assert decision.waits.keys() == {asked.uid for asked in queue if not fits(asked, early, failed, halted)}
        if decision.admitted:
            held.setdefault(decision.admitted.node, decision.admitted.is_repair)
