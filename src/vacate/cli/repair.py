"""`vacate repair`: the repair queue."""

import json
from typing import Any

import click

from vacate.admin import repair_queue as queue
from vacate.api.keys import OPERATION
from vacate.api.maintenance import Maintenance
from vacate.cli.connection import connection_flags, ignored_namespace
from vacate.cli.flags import Command, combine, flag, json_flag, switch
from vacate.cli.installed import run_installed
from vacate.cli.output import say, say_warning, write
from vacate.cli.tables import table
from vacate.durations import timestamp
from vacate.kube.client import Client
from vacate.triggers.repair.decide import current_step, is_enabled, is_finished, operation_of
from vacate.triggers.requests import rule_of

_connection = combine(connection_flags, ignored_namespace)
_COLUMNS = ("name", "node", "operation", "phase", "step", "message")


@click.group()
def repair() -> None:
    """Queue repairs that escalate step by step until the node is healthy.

    A procedure is a MaintenanceRule with a repair trigger, and each entry is a Maintenance.
    """


@repair.command(cls=Command)
@click.argument("operation")
@click.argument("target", metavar="NODE|ADDRESS")
@flag("--reason", help="Why. It is kept on the entry and in the node's Event.")
@_connection
def add(operation: str, target: str, reason: str, **flags: Any) -> None:
    """Queue a repair of one node.

    Its procedure is the one rule that has this operation and selects the node. A node is queued once. If the rule is
    a dry run, this prints its steps.
    """

    async def work(client: Client) -> int:
        added = await queue.add(client, operation, target, reason)
        if added.outcome == "DryRun":
            steps = ", then ".join(step.action for step in added.rule.spec.template.steps)
            say(f"repair {added.name} not queued: its rule has dryRun set. It would run on {added.node}: {steps}")
            return 0
        say(f"repair {added.name} {'queued' if added.outcome == 'Queued' else 'is already queued'}")
        if not is_enabled(added.rule):
            say_warning(f"rule {added.rule.name} is disabled. It starts after `vacate repair enable {operation}`")
        return 0

    run_installed(flags, work)


@repair.command("list", cls=Command)
@json_flag
@_connection
def list_entries(output: str | None, **flags: Any) -> None:
    """Show the entries, oldest first, and the rules that are disabled."""

    async def work(client: Client) -> int:
        rules, entries = await queue.repair_rules(client), [*map(_describe, await queue.entries(client))]
        if output:
            switches = [{"name": r.name, "operation": operation_of(r), "enabled": is_enabled(r)} for r in rules]
            write(json.dumps({"rules": switches, "entries": entries}, indent=2))
            return 0
        rows = [[entry[column] for column in _COLUMNS] for entry in entries]
        write(table([column.upper() for column in _COLUMNS], rows) if rows else "The repair queue is empty.")
        for rule in rules:
            if not is_enabled(rule):
                say(f"Rule {rule.name} is disabled.")
        return 0

    run_installed(flags, work)


def _describe(entry: Maintenance) -> dict[str, Any]:
    status, created = entry.status, entry.metadata.creation_timestamp
    message = status.failure if status.phase == "Failed" else status.waiting_for
    return {
        "name": entry.name,
        "node": entry.spec.node_name,
        "operation": entry.labels[OPERATION],
        "rule": rule_of(entry),
        "phase": "Deleting" if entry.terminating else status.phase or "Pending",
        "step": current_step(entry),
        "message": message if status.phase else entry.unreadable or "no controller has seen it yet",
        "drainAttempts": status.attempts,
        "nextRetry": timestamp(status.next_retry) if status.next_retry else None,
        "created": timestamp(created) if created else None,
    }


@repair.command(cls=Command)
@click.argument("targets", nargs=-1, metavar="[NAME|NODE|ADDRESS]...")
@switch("--finished", help="Every entry that has succeeded or failed.")
@switch("--unfinished", help="Every other entry.")
@_connection
def delete(targets: tuple[str, ...], finished: bool, unfinished: bool, **flags: Any) -> None:
    """Drop entries. A running step is left to end, and then the node is released."""
    if bool(targets) == (finished or unfinished):
        raise click.UsageError("name the entries, or else pass --finished or --unfinished")

    async def work(client: Client) -> int:
        if targets:
            chosen = await queue.named_entries(client, targets)
        else:
            chosen = [e for e in await queue.entries(client) if (finished if is_finished(e) else unfinished)]
        await queue.delete(client, chosen)
        for entry in chosen:
            say(f"repair {entry.name} deleted")
        if not chosen:
            say("There is no such entry to delete.")
        return 0

    run_installed(flags, work)


@repair.command(cls=Command)
@click.argument("operation", required=False)
@_connection
def enable(operation: str | None, **flags: Any) -> None:
    """Let the entries of one operation, or of all, go on."""
    _switch(operation, flags, enabled=True)


@repair.command(cls=Command)
@click.argument("operation", required=False)
@_connection
def disable(operation: str | None, **flags: Any) -> None:
    """Start no drain and no step for one operation, or for all. Entries stay queued."""
    _switch(operation, flags, enabled=False)


@repair.command("reset-backoff", cls=Command)
@_connection
def reset_backoff(**flags: Any) -> None:
    """End every back-off now. The counts of attempts stay."""

    async def work(client: Client) -> int:
        waiting = await queue.reset_backoff(client)
        for entry in waiting:
            say(f"repair {entry.name} tries again")
        if not waiting:
            say("No drain is postponed.")
        return 0

    run_installed(flags, work)


def _switch(operation: str | None, flags: dict[str, Any], *, enabled: bool) -> None:
    async def work(client: Client) -> int:
        for rule in await queue.switch(client, operation, enabled=enabled):
            say(f"rule {rule.name} {'enabled' if enabled else 'disabled'}")
        return 0

    run_installed(flags, work)
