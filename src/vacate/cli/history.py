"""`vacate history`."""

import json
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from vacate.admin.history import read_history
from vacate.api.history import HistoryRecord
from vacate.cli.connection import connection_flags
from vacate.cli.flags import DURATION, Command, flag, json_flag
from vacate.cli.installed import namespace_flag, run_installed
from vacate.cli.output import say, say_warning, write
from vacate.cli.report import report_flag, save
from vacate.cli.tables import table
from vacate.cli.targets import complete_node, node_name
from vacate.clock import utcnow
from vacate.durations import format_duration, timestamp
from vacate.errors import ConfigError
from vacate.kube.client import Client
from vacate.kube.selectors import is_dns_name
from vacate.report.history import history_report
from vacate.tenants.work import describe_losses
from vacate.text import counted

_TITLES = ("FINISHED", "NODE", "MAINTENANCE", "OUTCOME", "TOOK", "PODS", "STEPS", "REQUESTOR", "REASON")


@click.command(cls=Command)
@click.argument("node", required=False, shell_complete=complete_node)
@flag("--since", type=DURATION, default=0, help="Only what finished within this time, such as 7d.")
@report_flag
@json_flag
@namespace_flag
@connection_flags
def history(node: str | None, since: float, report_path: str, output: str | None, namespace: str, **flags: Any) -> int:
    """Show past Maintenances: who, why, when, and how each ended.

    It needs no running controller.

    The outcome is Succeeded, Failed, Released (deleted while Drained, or after its last step) or Cancelled (deleted
    earlier). If a retry succeeds, only the success is kept. -o json adds the user who asked, and each step's state,
    attempts and times.
    """
    if node is not None and not is_dns_name(node := node_name(node)):
        raise ConfigError(f"{node!r} is not the name of a node")

    async def work(client: Client) -> int:
        records, unreadable = await read_history(client, namespace, node or "", since)
        if unreadable:
            say_warning(f"left out {counted(unreadable, 'record')} that could not be read")
        if output:
            write(json.dumps({"maintenances": msgspec.to_builtins(records)}, indent=2))
        elif records:
            _print_table(records)
        else:
            say(f"No history found in namespace {namespace}.")
        return 1 if report_path and not save(history_report(records, client.server, utcnow()), report_path) else 0

    return run_installed(flags, work)


def _print_table(records: Sequence[HistoryRecord]) -> None:
    if not (lost := [item for record in records for item in record.lost_work]):
        return write(table(_TITLES, [*map(_row, records)]))
    write(table((*_TITLES, "LOST WORK"), [[*_row(record), describe_losses(record.lost_work)] for record in records]))
    return write(f"\nLost work in all: {describe_losses(lost)}")


def _row(record: HistoryRecord) -> list[object]:
    start = record.started_at
    return [
        timestamp(record.finished_at),
        record.node,
        record.name,
        record.outcome,
        start and format_duration(max(0, (record.finished_at - start).total_seconds())),
        record.pods_evicted,
        ",".join(step.action for step in record.steps if step.attempts),
        record.requestor,
        " ".join(filter(None, [record.reason, record.failure and f"({record.failure})"])),
    ]
