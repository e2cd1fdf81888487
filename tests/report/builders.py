"""Reports made by hand, with times in seconds from `START`."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

from vacate.report.figures import NodeReport, Phase, Sample
from vacate.report.file import Report
from vacate.report.workloads import measure

START = datetime(2026, 3, 2, 2, 0, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


def workload(*counts, name="deployment/shop/web", end=100, node="a", pods=()):
    """Each count is `(seconds, ready, wanted)`."""
    samples = [Sample(time=at(seconds), ready=ready, wanted=wanted) for seconds, ready, wanted in counts]
    lost = {after.time: node for before, after in pairwise(samples) if before.ready > after.ready}
    return measure(name, samples, at(end), lost, pods)


def node(name, start=0, outcome="rolled", lasts=(10, 20, 30), **fields):
    phases, names = [], ("draining", "running", "failed" if outcome == "failed" else "returning")
    for phase, seconds in zip(names, lasts, strict=True):
        phases.append(Phase(name=phase, start=at(start), end=at(start := start + seconds)))
    return NodeReport(name=name, outcome=outcome, phases=tuple(phases), **fields)


def report(nodes=(), workloads=(), seconds=100, outcome="completed", **fields):
    times = {"started_at": START, "finished_at": at(seconds)}
    return Report(command="roll", outcome=outcome, nodes=tuple(nodes), workloads=tuple(workloads), **times, **fields)
