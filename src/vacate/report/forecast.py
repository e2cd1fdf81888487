"""Gathers what a roll would do, for the change document and the confirmation."""

import math
import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from statistics import median_high

from msgspec.structs import replace

from vacate.admission.waves import Waves
from vacate.clock import utcnow
from vacate.drain.config import DrainConfig
from vacate.drain.eviction import grace_period
from vacate.drain.filters import pods_to_remove
from vacate.durations import format_duration
from vacate.kube.objects import node_of
from vacate.report.figures import Estimate, NodeReport, RollForecast, Wave
from vacate.report.file import Report
from vacate.roll.options import HOOKS, RollOptions
from vacate.roll.rollout import Roll
from vacate.tenants.work import added_up
from vacate.text import counted

_START_SECONDS = 30  # for a replacement to become Ready
_WAITS = "waits for postponing pods, people's holds, windows and gates"
_MODEL = (
    f"No node has been timed yet, so this is a model: each pod uses its whole grace period, its "
    f"replacement is Ready {_START_SECONDS}s later, and pods under one PDB leave as many at a time as it allows. "
    f"It leaves out the command, the hooks, the node's return, and {_WAITS}."
)


def with_forecast(report: Report, roll: Roll, *, checked: bool) -> Report:
    """`report` is that of the roll before it has run. With `checked`, its preview has made the plan."""
    fleet, plan, now = roll.fleet, roll.preview.plan, utcnow()
    waves, obstacle = roll.preview.forecast()
    taken = {name for wave in waves for name in wave}
    states = (fleet.stored(name) for name in fleet.initial)
    timed = [state.seconds for state in states if state and state.seconds is not None]
    if timed:
        seconds = dict.fromkeys(taken, median_high(timed))
        how = f"Each node takes the median time of the {counted(len(timed), 'node')} that earlier runs finished. "
        how += f"It leaves out {_WAITS}."
    else:
        allowed = roll.evictions.allowed()
        seconds, how = {name: _drain_seconds(roll, name, allowed, now) for name in taken}, _MODEL
    night = max(0, (fleet.options.until - now).total_seconds()) if fleet.options.until else None
    planned, total = schedule(waves, seconds, fleet.options, roll.admitter.canaries.workers_due(), night)
    nights = planned[-1].night if planned else None
    estimate = Estimate(
        seconds=round(total),
        basis="earlierRuns" if timed else "model",
        message=how if night is None else f"{how} A night is as long as from now to --until.",
        seconds_a_night=night and round(night),
        nights=nights,
    )
    # The plan counts a gang's loss once, so these add up.
    lost = {name: work for name, work in plan.lost_work.items() if name in taken}
    forecast = RollForecast(
        settings=settings_of(fleet.options, roll.evictions.config, fleet.limit),
        until=fleet.options.until,
        waves=planned,
        estimate=estimate,
        checked=checked,
        findings=tuple(plan.findings),
        lost_work=tuple(added_up(item for work in lost.values() for item in work)),
        obstacle=str(obstacle or ""),
    )

    def entry(node: NodeReport) -> NodeReport:
        if node.name not in taken:
            return NodeReport(name=node.name, outcome=node.outcome, message=node.message)
        pods = roll.evictions.on(node.name).pods if fleet.needs_command(node.name) else 0
        return NodeReport(
            name=node.name, outcome="planned", message=node.message, pods_moved=pods, lost_work=lost.get(node.name, ())
        )

    return Report(
        command="roll",
        outcome="blocked" if any(item.severity == "blocker" for item in plan.findings) else "planned",
        started_at=now,
        finished_at=now,
        server=report.server,
        nodes=tuple(map(entry, report.nodes)),
        roll=report.roll,
        version=report.version,
        forecast=forecast,
    )


def _drain_seconds(roll: Roll, name: str, allowed: Mapping[str, int], now: datetime) -> float:
    evictions, config = roll.evictions.on(name), roll.evictions.config
    live = (pod for pod in roll.pods.by(node_of, name) if not (pod.finished or pod.terminating))
    graces = (
        pod.spec.termination_grace_period_seconds if (asked := grace_period(pod, config, now)) is None else asked
        for pod in pods_to_remove(live, config, now)
    )
    rounds = max((math.ceil(need / max(1, allowed.get(pdb, 1))) for pdb, need in evictions.needs.items()), default=1)
    return rounds * max((grace + _START_SECONDS for grace in graces), default=0)


def schedule(
    waves: Waves, seconds: Mapping[str, float], options: RollOptions, canaries: int, night: float | None
) -> tuple[tuple[Wave, ...], float]:
    """The waves with their times, and the time of all. `night` is the length of each run, if it has a deadline."""
    planned, total, used, number = [], 0.0, 0.0, 1
    pause = options.notice  # it runs for all the nodes at once
    for names in waves:
        wave = Wave(nodes=tuple(names), seconds=max(seconds[name] for name in names))
        total += pause + wave.seconds
        used += pause + wave.seconds
        if night is not None and used > night:  # a pause passes between two nights
            number, used = number + 1, wave.seconds
        planned.append(replace(wave, night=number))
        pause = max(options.cooldown, options.soak if 0 < canaries <= len(names) else 0)
        canaries -= len(names)
    if night is None or any(wave.seconds > night for wave in planned):
        planned = [replace(wave, night=None) for wave in planned]
    return tuple(planned), total


def settings_of(options: RollOptions, drain: DrainConfig, limit: int) -> dict[str, str]:
    settings = {"command": _without_secrets(options.command) if options.command else "a program's callback"}
    settings |= {hook: _without_secrets(words) for hook in HOOKS if (words := getattr(options, hook))}
    is_share = options.max_unavailable != str(limit)
    settings["max_unavailable"] = options.max_unavailable + (f" ({counted(limit, 'node')})" if is_share else "")
    for name in ("topology_key", "canary", "pause_after"):
        settings[name] = str(getattr(options, name) or "")
    for name in ("soak", "cooldown", "notice", "command_timeout", "ready_timeout"):
        settings[name] = format_duration(seconds) if (seconds := getattr(options, name)) else ""
    settings["postpone_limit"] = "" if options.postpone_limit is None else format_duration(options.postpone_limit)
    for name in ("expect_reboot", "expect_replacement", "ignore_pools"):
        settings[name] = "yes" if getattr(options, name) else ""
    settings |= {"expect_change": ", ".join(options.expect_changes), "fail_on": ", ".join(options.fail_on)}
    for name in ("force", "delete_emptydir_data", "disable_eviction"):  # those that lose data or break a PDB
        settings[name] = "yes" if getattr(drain, name) else ""
    settings["delete_after"] = format_duration(drain.delete_after) if drain.delete_after else ""
    settings["grace_period"] = format_duration(drain.grace_period) if drain.grace_period >= 0 else ""
    settings |= {"surge": "" if drain.surges else "no", "reason": drain.reason}
    return {name.replace("_", "-"): value for name, value in settings.items() if value}


def _without_secrets(command: Sequence[str]) -> str:
    """Any argument may be one. The program is not: the roll has found it on this machine."""
    program = os.path.basename(command[0])
    return f"{program} ({counted(len(command) - 1, 'argument')} not shown)" if command[1:] else program
