"""Reports made by hand, with times in seconds from `START`."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

from vacate.api.maintenance import LostWork
from vacate.drain.config import DrainConfig
from vacate.report.figures import Estimate, NodeReport, Phase, RollForecast, Sample
from vacate.report.file import Report
from vacate.report.forecast import schedule, settings_of
from vacate.report.workloads import measure
from vacate.roll.options import RollOptions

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


def lost(name, hours=1, outcome="Restarted", gpus=0):
    seconds = round(3600 * hours)
    return LostWork(object=name, outcome=outcome, pods=1, pod_seconds=seconds, device_seconds=gpus * seconds)


def change_document(waves, findings=(), lost_work=(), left_out=(), night=None, **fields):
    """Each node takes ten minutes, and the first has the lost work."""
    names = [name for wave in waves for name in wave]
    options = RollOptions(command=("./patch.sh", "{node}"), max_unavailable=str(max(map(len, waves), default=1)))
    planned, seconds = schedule(waves, dict.fromkeys(names, 600), options, 1, night)
    nights = planned[-1].night if planned else None
    forecast = RollForecast(
        settings=settings_of(options, DrainConfig(), options.limit(len(names))),
        until=night and at(night),
        waves=planned,
        estimate=Estimate(seconds=seconds, basis="model", message="A model.", seconds_a_night=night, nights=nights),
        checked=True,
        findings=tuple(findings),
        lost_work=tuple(lost_work),
        **fields,
    )
    nodes = [
        NodeReport(name=name, outcome="planned", lost_work=() if name != names[0] else tuple(lost_work))
        for name in names
    ]
    return report([*nodes, *left_out], outcome="planned", server="https://127.0.0.1:6443", forecast=forecast)
