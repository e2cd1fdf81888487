"""From samples, events and records to figures and sentences."""

import msgspec
import pytest

from tests.report.builders import at, lost, node, report, workload
from vacate.api.history import HistoryRecord, StepRecord
from vacate.drain.events import Event
from vacate.kube.objects import Pod
from vacate.report.figures import Gap, Run
from vacate.report.history import history_report
from vacate.report.nodes import NodeLog
from vacate.report.runs import joined
from vacate.report.summary import summary
from vacate.roll.events import RollEvent
from vacate.roll.state import RollState
from vacate.waits import Code, Wait

# Samples of (seconds, ready, wanted), watched until 100; then lowestReady, secondsDown, secondsDegraded, outages.
FIGURES = {
    "never short": ([(0, 3, 3), (5, 4, 3), (9, 3, 3)], 3, 0, 0, 0),
    "one short": ([(0, 3, 3), (10, 2, 3), (14, 3, 3)], 2, 0, 4, 0),
    "down twice": ([(0, 1, 1), (10, 0, 1), (12, 1, 1), (20, 0, 1), (25, 1, 1)], 0, 7, 7, 2),
    "down to the end": ([(0, 1, 1), (90, 0, 1)], 0, 10, 10, 1),
    "scaled up while down": ([(0, 1, 1), (10, 0, 1), (12, 0, 2), (15, 2, 2)], 0, 5, 5, 1),
    "scaled to zero": ([(0, 2, 2), (10, 2, 0), (11, 0, 0)], 2, 0, 0, 0),
    "down from the start": ([(0, 0, 2), (30, 2, 2)], 0, 30, 30, 1),
}


@pytest.mark.parametrize(("counts", "lowest", "down", "degraded", "outages"), FIGURES.values(), ids=FIGURES.keys())
def test_a_workloads_figures(counts, lowest, down, degraded, outages):
    item = workload(*counts)
    assert (item.lowest_ready, item.seconds_down, item.seconds_degraded) == (lowest, down, degraded)
    assert len(item.outages) == outages


def test_the_summary_names_what_went_down_what_is_pending_and_what_was_not_watched():
    status = {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "message": "no room"}]}
    pending = msgspec.convert({"metadata": {"name": "p"}, "status": status}, Pod)
    workloads = [
        workload((0, 1, 1), (10, 0, 1), (10.02, 1, 1), name="deployment/a/blink"),
        workload((0, 1, 1), (40, 0, 1), name="statefulset/a/db", node="b", pods=[pending]),
        workload((0, 3, 3), (10, 2, 3), name="deployment/a/web"),
        workload((0, 0, 1), name="deployment/a/broken"),
    ]
    gap = Gap(start=at(0), end=at(5), code="WatchLost", message="why")
    nodes = [node("a", pods_moved=4), node("b", pods_moved=None)]
    assert summary(report(nodes, workloads, not_watched=(gap,))) == [
        "Took 1m40s and moved 4+ pods.",
        "2 workloads had no Ready pod for a time:",
        "  deployment/a/blink was down for 0.1s (last Ready on a)",
        "  statefulset/a/db is still down, after 1m (last Ready on b)",
        "1 workload ran with fewer Ready pods:",
        "  deployment/a/web had as few as 2 of 3, for 1m30s",
        "1 pod still Pending:",
        "  1 of statefulset/a/db: no room",
        "Still short of Ready pods: deployment/a/web.",
        "Not watched from 2026-03-02T02:00:00Z to 2026-03-02T02:00:05Z: why.",
    ]
    assert summary(report())[1] == "No workload went down."
    assert summary(report(not_watched=(gap,)))[1] == "No workload was seen to go down."


def phases(entry):
    return [(phase.name, (phase.start - at(0)).seconds, (phase.end - at(0)).seconds) for phase in entry.phases]


# One event a second, and a report at 10.
NODES = {
    "rolled": (
        "started cordoned draining evicted deleted drained running returning uncordoned rolled",
        "rolled",
        [("waiting", 1, 2), ("draining", 2, 5), ("drained", 5, 6), ("running", 6, 7), ("returning", 7, 8)],
    ),
    "its drain failed": ("draining evicted evicted failed halted", "failed", [("draining", 0, 3), ("failed", 3, 10)]),
    "cancelled": ("draining evicted evicted failed:Interrupted uncordoned", "unfinished", [("draining", 0, 4)]),
}


@pytest.mark.parametrize(("events", "outcome", "expected"), NODES.values(), ids=NODES.keys())
def test_a_nodes_phases(events, outcome, expected):
    log = NodeLog(rolling=True)
    for second, word in enumerate(events.split()):
        kind, _, code = word.partition(":")
        log.add(Event(at(second), kind, "a", code=code))
    log.add(RollEvent(at(10), "completed", 1, 1))
    (entry,) = log.reports(at(10))
    assert (entry.outcome, entry.pods_moved, phases(entry)) == (outcome, 2, expected)


def test_nodes_that_earlier_runs_rolled_and_one_that_an_earlier_release_did():
    log, times = NodeLog(rolling=True), {"cordoned": at(1), "drained": at(2), "ran": at(4), "finished": at(7)}
    log.add_stored("todo", RollState(roll="r", run="x"))
    log.add_stored("new", RollState(roll="r", run="x", phase="done", pods_moved=3, **times))
    log.add_stored("old", RollState(roll="r", run="x", phase="done", finished=at(0)))
    assert [(item.name, item.outcome, item.pods_moved, phases(item)) for item in log.reports(at(10))] == [
        ("old", "rolled", None, []),
        ("new", "rolled", 3, [("draining", 1, 2), ("running", 2, 4), ("returning", 4, 7)]),
        ("todo", "notStarted", 0, []),
    ]


def test_who_held_a_node_back_and_for_how_long():
    log, notice = NodeLog(rolling=True), Wait(Code.Notice, "notice", until=at(2))
    log.add_waits({"a": notice, "b": Wait(Code.Postponed, "pod ml/x"), "c": Wait(Code.PoolFull, "full")}, at(0))
    log.add_waits({"a": notice}, at(4))
    for second, kind in enumerate(("started", "cordoned", "waiting"), 5):
        log.add(RollEvent(at(second), kind, 0, 3, "a", "Postponed", "pod ml/y"))
    log.add_waits({}, at(8))
    assert [phases(entry) for entry in log.reports(at(10))] == [
        [("notice", 0, 2), ("waiting", 6, 7), ("postponed", 7, 10)],
        [("postponed", 0, 4)],
    ]
    assert summary(report(log.reports(at(10))))[2:] == [
        "2 nodes held back:",
        "  b was postponed for 4s: pod ml/x",
        "  a was postponed for 3s: pod ml/y",
        "1 node waited up to 2s while pods had notice.",
    ]


def test_an_outage_that_outlasts_a_run_counts_as_far_as_it_was_watched_and_an_unreported_run_is_marked():
    def run(start, nodes, workloads):
        runs = (Run(started_at=at(start), finished_at=at(start + 100), outcome="paused"),)
        return report(nodes, workloads, start + 100, runs=runs)

    first = run(0, [], [workload((0, 1, 1), (90, 0, 1)), workload((0, 1, 1), (95, 0, 1), name="deployment/shop/gone")])
    third = run(1000, [node("a", 500)], [workload((1000, 1, 1), (1010, 0, 1), (1013, 1, 1), end=1100)])
    made = joined(first, third, has_watched=True)
    assert [(item.seconds_down, [outage.end for outage in item.outages]) for item in made.workloads] == [
        (13, [at(100), at(1013)]),
        (5, [at(100)]),
    ]
    assert [(gap.code, gap.start, gap.end) for gap in made.not_watched] == [("EarlierRun", at(100), at(1000))]
    assert joined(first, run(1000, [], []), has_watched=False).workloads == first.workloads


def test_the_history_adds_up_lost_work():
    costs = (lost("job/ml/a", 1, gpus=8),), (lost("job/ml/a", 0.5, "Failed"), lost("job/ml/b", 1))
    records = [
        HistoryRecord(name="m", uid="1", node="a", outcome="Succeeded", finished_at=at(0), lost_work=cost)
        for cost in costs
    ]
    assert summary(history_report(records, "", at(9)))[2] == (
        "Lost work: 2.5 pod-hours and 8.0 device-hours; failed: job/ml/a; restarted: job/ml/b."
    )


def test_the_history_has_each_steps_time_and_claims_nothing_about_workloads():
    steps = (
        StepRecord(action="patch", state="Done", started_at=at(5), finished_at=at(8)),
        StepRecord(action="reboot", state="Failed", started_at=at(8)),
        StepRecord(action="check", state="Pending"),
    )
    failed = HistoryRecord(
        name="m", uid="1", node="a", outcome="Failed", started_at=at(1), finished_at=at(20), steps=steps
    )
    cancelled = HistoryRecord(name="n", uid="2", node="a", outcome="Cancelled", finished_at=at(30))
    made = history_report([cancelled, failed], "", at(99))
    assert [(item.outcome, phases(item)) for item in made.nodes] == [
        ("failed", [("held", 1, 5), ("running", 5, 8), ("failed", 8, 20)]),
        ("cancelled", []),
    ]
    assert [(gap.code, gap.start, gap.end) for gap in made.not_watched] == [("History", at(1), at(30))]
