"""When a rollout is expected to end."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from vacate.admission.halts import Standing, stage_of
from vacate.admission.index import PoolIndex
from vacate.admission.pools import Pool
from vacate.api.pool import Window
from vacate.kube.objects import Node
from vacate.kube.selectors import Selector
from vacate.triggers.rollout.forecast import expected_end

NOW, MINUTE = datetime(2030, 1, 1, tzinfo=UTC), timedelta(minutes=1)
# A node's standing, and how many minutes ago it was admitted.
DONE, BEGUN, TODO = (Standing("Done", finished_at=NOW), 10), (Standing("Started"), 4), (Standing("Todo"), None)
QUEUED, DEAD = (Standing("Started"), None), (Standing("Todo", is_blocked=True), None)


def minutes_left(*fleet, canary=1, soak=0, own_pool=(), **pool):
    """The nodes whose numbers are in `own_pool` go one at a time, beside the others."""
    nodes = [
        {
            "metadata": {"name": str(n), "labels": {"pool": "own" if n in own_pool else "main"}},
            "status": {"conditions": [{"type": "Ready", "status": str(not own.is_blocked)}]},
        }
        for n, (own, _) in enumerate(fleet)
    ]
    pools = [Pool(name=name, selector=Selector({"pool": name}), **spec) for name, spec in (("main", pool), ("own", {}))]
    standings = {str(n): own for n, (own, _) in enumerate(fleet)}
    started = {str(n): NOW - ago * MINUTE for n, (_, ago) in enumerate(fleet) if ago}
    index, stage = (
        PoolIndex(pools, {}, msgspec.convert(nodes, list[Node])),
        stage_of(standings, NOW, canary=canary, soak=soak),
    )
    end = expected_end(standings, started, stage, soak, index, NOW)
    return end and (end - NOW) / MINUTE


def window(schedule):
    return (Window(schedule=schedule, duration="15m"),)


CASES = {
    "none has finished": (minutes_left(BEGUN, TODO), None),
    "finished by an earlier release": (minutes_left((DONE[0], None), TODO), None),
    "all have finished": (minutes_left(DONE, DONE), None),
    "one at a time": (minutes_left(DONE, BEGUN, QUEUED, TODO), 26),
    "two at a time": (minutes_left(DONE, BEGUN, QUEUED, TODO, max_unavailable=2), 16),
    "one slot is for Repairs": (minutes_left(DONE, TODO, TODO, max_unavailable=2, reserve=1), 20),
    "a dead node takes a slot": (minutes_left(DONE, DEAD, TODO, TODO, max_unavailable=2), 20),
    "or the only one": (minutes_left(DONE, DEAD, TODO), None),
    "pools work side by side": (minutes_left(DONE, TODO, TODO, TODO, own_pool={3}), 20),
    "a cooldown": (minutes_left(DONE, TODO, TODO, cooldown=60), 22),
    "an interval between starts": (minutes_left(DONE, BEGUN, TODO, TODO, max_unavailable=3, min_interval=1800), 66),
    "the soak": (minutes_left(DONE, TODO, soak=3600), 70),
    "a second canary, then the soak": (minutes_left(DONE, BEGUN, TODO, canary=2, soak=3600), 80),
    "two nodes fit in a night's window": (minutes_left(DONE, TODO, TODO, TODO, windows=window("0 2 * * *")), 1570),
    "more than a year": (minutes_left(DONE, *[TODO] * 5, windows=window("0 0 1 1 *")), None),
    "a paused pool": (minutes_left(DONE, BEGUN, TODO, paused=True), None),
    "whose last node has begun": (minutes_left(DONE, BEGUN, paused=True), 6),
    "a halt": (minutes_left(DONE, (Standing("Failed", "it failed"), None), TODO), None),
}


@pytest.mark.parametrize(("left", "expected"), CASES.values(), ids=CASES.keys())
def test_the_expected_end(left, expected):
    assert left == expected
