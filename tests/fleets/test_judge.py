"""The judge finds each kind of harm and of needless stop, and nothing else."""

import pytest

from tests.fleets.judge import Judge


def pod(node, ready=True, evicted=False, phase="Running"):
    conditions = [{"type": "Ready", "status": str(ready)}]
    conditions += [{"type": "DisruptionTarget", "reason": "EvictionByEvictionAPI"}] * evicted
    meta = {"name": "web", "labels": {"app": "web"}} | ({"deletionTimestamp": "now"} if evicted else {})
    return {"metadata": meta, "spec": {"nodeName": node}, "status": {"phase": phase, "conditions": conditions}}


@pytest.mark.parametrize(("crashed_at", "harms"), [(None, 0), (9, 0), (5, 1)])
def test_an_eviction_may_not_take_the_last_pod_once_the_others_loss_can_be_seen(crashed_at, harms):
    judge = Judge({"web": 1}, 1)
    for uid in "ab":
        judge.saw_pod(uid, pod(uid), 0)
    if crashed_at:
        judge.saw_pod("b", pod("b", ready=False), crashed_at)
    judge.saw_pod("a", pod("a", evicted=True), 10)
    assert len(judge.harm) == harms


@pytest.mark.parametrize(
    ("damaged", "late", "harms"), [("b", False, 1), ("a", True, 1), ("b", True, 0), ("bc", True, 1)]
)
def test_no_node_is_updated_once_damage_shows(damaged, late, harms):
    judge = Judge({}, 1)
    for node in "abc":
        judge.update_starts(node, 0)
    for node in damaged:
        judge.damage_shows(node, 10, late=late)
    judge.update_starts("d", 13)
    assert len(judge.harm) == harms


def test_a_node_that_refuses_pods_shows_once_a_moved_pod_is_there():
    judge = Judge({"web": 0}, 1)
    judge.saw_pod("old", pod("c"), 0)
    judge.update_starts("a", 0)
    judge.refuses_pods("a")
    judge.update_starts("b", 10)
    assert judge.harm == []
    judge.saw_pod("old", pod("c", evicted=True), 11)
    judge.saw_pod("new", pod("a", ready=False, phase="Pending"), 11)
    judge.update_starts("c", 14)
    assert judge.harm == ["the update reached c 3 s after its damage could be seen"]


@pytest.mark.parametrize(
    ("updated", "width", "failure", "stops"),
    [("ab", 1, "", 0), ("a", 1, "", 1), ("ab", 1, "exit 1", 1), ("ab", 2, "", 1)],
)
def test_a_good_update_finishes_at_its_width(updated, width, failure, stops):
    judge = Judge({}, width)
    for node in "ab":
        judge.saw_node(node, {"spec": {"unschedulable": True}})
        judge.saw_node(node, {"spec": {}})
    for node in updated:
        judge.update_starts(node, 0)
    judge.good_update_ends("ab", failure)
    assert len(judge.stops) == stops
