"""From samples, events and records to figures and sentences."""

import msgspec
import pytest

from tests.report.builders import at, node, report, workload
from vacate.api.history import HistoryRecord, StepRecord
from vacate.drain.events import Event
from vacate.kube.objects import Pod
from vacate.report.figures import Gap
from vacate.report.history import history_report
from vacate.report.nodes import NodeLog
from vacate.report.summary import summary
from vacate.roll.events import RollEvent
from vacate.roll.state import RollState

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
