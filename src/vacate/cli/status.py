"""`vacate status`."""

import json
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from datetime import datetime
from typing import Any

import click
import msgspec

from vacate.admin.nodes import CordonedNode, Removal, RollRow
from vacate.admin.status import MaintenanceRow, Overview, PoolRow, RuleRow, overviews
from vacate.cli.connection import connect_options, connection_flags, run_connected
from vacate.cli.flags import Command, json_flag, switch
from vacate.cli.installed import describe_leader, namespace_flag
from vacate.cli.output import on_terminal, stdout_is_lost, write
from vacate.cli.tables import age, ago, table
from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.kube.client import Client
from vacate.text import name_some, printable


@click.command(cls=Command)
@switch("-w", "--watch", help="Keep showing changes. With -o json, one line for each.")
@switch("--all", "everything", help="List the Maintenances that have succeeded too.")
@json_flag
@namespace_flag
@connection_flags
def status(watch: bool, everything: bool, output: str | None, namespace: str, **flags: Any) -> int:
    """Show nodes that are out of service, unfinished rolls, pools, and what each Maintenance waits for.

    The nodes and rolls need no controller and no CRDs.

    Failed Maintenances come first, then work in progress, then the queue. Releasing marks one that is being deleted. A
    roll is running, pausing, paused, stopped, failed or killed; that of an earlier release reads `running, or killed`.
    """

    def text(overview: Overview) -> str:
        return render(overview, namespace, utcnow(), everything=everything)

    async def work(client: Client) -> int:
        with _screen(text, as_json=bool(output), watch=watch) as show:
            async with aclosing(overviews(client, namespace)) as changes:
                async for overview in changes:
                    show(overview)
                    if not watch or stdout_is_lost():
                        break
        return 0

    return run_connected(connect_options(flags), work)


@contextmanager
def _screen(text: Callable[[Overview], str], *, as_json: bool, watch: bool) -> Iterator[Callable[[Overview], None]]:
    if as_json:
        yield lambda overview: write(json.dumps(msgspec.to_builtins(overview), indent=None if watch else 2))
    elif not watch:
        yield lambda overview: write(text(overview))
    elif not on_terminal():
        yield lambda overview: write(f"--- {timestamp(utcnow())}\n{text(overview)}\n")
    else:
        from rich.live import Live  # slow to load
        from rich.text import Text

        shown: list[Overview] = []
        # Drawn anew each second, so that ages move.
        with Live(get_renderable=lambda: Text("".join(map(text, shown))), refresh_per_second=1) as live:

            def show(overview: Overview) -> None:
                shown[:] = [overview]
                live.refresh()

            yield show


def render(overview: Overview, namespace: str, now: datetime, *, everything: bool = False) -> str:
    parts = [printable(f"Controller: {describe_leader(overview.controller, namespace)}")]
    installed = "maintenances" not in overview.missing_crds
    if not installed:
        parts[0] = "Controller: not installed"
    elif overview.missing_crds:
        parts[0] += f"\nWarning: this cluster does not know {name_some(overview.missing_crds)}: run `vacate install`."
    if overview.emergency_stop:
        parts[0] += "\n" + printable(
            f"All work is stopped by {overview.emergency_stop}. `vacate resume --all` ends it."
        )
    if overview.outdated_crds:
        parts[0] += f"\nWarning: {overview.outdated_crds}."
    if overview.forbidden:
        parts[0] += f"\nNot shown, as you may not list them: {', '.join(overview.forbidden)}."
    if overview.cordoned:
        holds = [row for node in overview.cordoned for row in _holds(node, now)]
        parts.append(table(["CORDONED NODE", "STATUS", "HELD BY", "WHO", "SINCE", "REASON"], holds))
    elif not installed:
        parts.append("No node is cordoned.")
    if overview.being_removed:
        removals = [_removal(row, now) for row in overview.being_removed]
        parts.append(table(["NODE BEING REMOVED", "STATUS", "BY", "SINCE", "REASON"], removals))
    if overview.rolls:
        titles = ["UNFINISHED ROLL", "ROLLED", "STATE", "WHO", "EXPECTED END", "NODES", "WAITING FOR"]
        parts.append(table(titles, [*map(_roll, overview.rolls)]))
    if overview.pools:
        parts.append(
            table(["POOL", "NODES", "LIMIT", "HELD", "UNAVAILABLE", "QUEUED", "STATE"], [*map(_pool, overview.pools)])
        )
    listed = [row for row in overview.maintenances if everything or row.phase != "Succeeded"]
    rows = [_maintenance(row, now) for row in listed]
    if rows:
        parts.append(table(["MAINTENANCE", "NODE", "PHASE", "REQUESTOR", "AGE", "WAITING FOR"], rows))
    elif installed and "maintenances" not in overview.forbidden:
        parts.append("No open Maintenances.")
    if hidden := len(overview.maintenances) - len(listed):
        parts[-1] += f"\n{hidden} succeeded; --all lists them."
    if overview.rules:
        parts.append(table(["RULE", "TRIGGER", "ACTIVE", "STATE"], [*map(_rule, overview.rules)]))
    return "\n\n".join(parts)


def _holds(node: CordonedNode, now: datetime) -> Iterator[list[object]]:
    for holder in node.holders:
        who = f"{holder.by} ({holder.user})" if holder.by and holder.user not in ("", holder.by) else holder.by
        status = "Ready" if node.ready else "NotReady"
        yield [
            node.name,
            status,
            holder.name or "(not Vacate)",
            who or holder.user,
            ago(holder.since, now),
            holder.reason,
        ]


def _removal(row: Removal, now: datetime) -> list[object]:
    return [row.name, "Ready" if row.ready else "NotReady", row.by, ago(row.since, now), row.reason]


def _roll(row: RollRow) -> list[object]:
    if row.live:
        # The lock of an earlier release says neither who nor when.
        state = "pausing" if row.paused else "running" if row.who else "running, or killed"
    else:
        state = "killed" if row.killed else "failed" if row.failed else "paused" if row.paused else "stopped"
    failed = name_some(f"{node} failed" for node in row.failed)
    begun = name_some(f"{node} {phase}" for node, phase in row.in_progress.items())
    nodes, end = ", ".join(filter(None, (failed, begun))), row.expected_end and timestamp(row.expected_end)
    waiting = f"`vacate resume roll/{row.name}` (paused by {row.paused})" if row.paused else row.waiting
    return [row.name, f"{row.done} of {row.total}", state, row.who, end, nodes, waiting]


def _pool(row: PoolRow) -> list[object]:
    paused = f"paused by {'; '.join(map(str, row.paused_by))}" if row.paused_by else "paused" if row.paused else ""
    state = f"invalid: {row.problem}" if row.problem else paused
    return [row.name, row.nodes, row.limit, row.held, row.unavailable, row.queued, state]


def _maintenance(row: MaintenanceRow, now: datetime) -> list[object]:
    return [
        row.name,
        row.node,
        phase_of(row),
        row.requestor,
        age((now - (row.created or now)).total_seconds()),
        why(row),
    ]


def phase_of(row: MaintenanceRow) -> str:
    return "Releasing" if row.releasing else row.phase


def why(row: MaintenanceRow) -> str:
    """A failed Maintenance waits for a person, who needs the cause."""
    if row.phase == "Failed" and row.failure not in row.waiting_for:
        return f"{row.waiting_for} ({row.failure})" if row.waiting_for else row.failure
    notes = [f"suspended by {pause}" for pause in row.suspended_by if pause.by not in row.waiting_for]
    return f"{row.waiting_for} ({'; '.join(notes)})".lstrip() if notes else row.waiting_for


def _rule(row: RuleRow) -> list[object]:
    dry_run = f"dry run: would ask for {row.would_request or 'no node'}" if row.dry_run else ""
    state = f"not ready: {row.problem}" if row.problem else dry_run or row.last_action
    if rollout := row.rollout:
        progress = f"{rollout.version}: {rollout.done} of {rollout.total} done, {rollout.failed} failed"
        progress += f", expected to end at {timestamp(rollout.expected_end)}" if rollout.expected_end else ""
        state = f"{progress}; {state}" if state else progress
    return [row.name, row.trigger, row.active, state]
