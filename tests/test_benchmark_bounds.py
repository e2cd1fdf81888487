"""The lower bounds that the benchmark of `roll` is held against."""

from collections import Counter

import pytest

from benchmarks.bounds import Timing, least_moves, least_seconds

SPREAD = {"a": Counter(web=1), "b": Counter(web=1), "c": Counter(web=1, db=1), "d": Counter(web=1)}
CASES = {
    "two waves of a stop and a command": (SPREAD, 2, {}, 5),
    "one at a time": (SPREAD, 1, {}, 10),
    "an empty node has only its command": ({"a": Counter(web=1), "b": Counter()}, 1, {}, 4.5),
    "replicas on one node wait for their PDB": ({"a": Counter(web=5)}, 1, {}, 4.5),
    "a PDB slows nodes that go together": (SPREAD, 4, {"allowed": 1}, 5.5),
    "a node waits for its next heartbeat": (SPREAD, 2, {"heartbeat": 10}, 13),
}


@pytest.mark.parametrize(("placement", "at_a_time", "changes", "least"), CASES.values(), ids=CASES.keys())
def test_the_least_time(placement, at_a_time, changes, least):
    timing = Timing(**{"start": 1, "stop": 0.5, "command": 2, "allowed": 2} | changes)
    assert least_seconds(timing, placement, list(placement), at_a_time, {"a": 3, "b": 1, "c": 7, "d": 3}) == least


def test_a_canary_goes_alone():
    assert least_seconds(Timing(1, 0.5, 2, 2), SPREAD, list(SPREAD), 2, {}, canary=True) == 7.5


def test_the_pods_of_the_emptiest_first_nodes_move_twice():
    assert least_moves(SPREAD, 2) == 7
