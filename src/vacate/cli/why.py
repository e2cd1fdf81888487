"""`vacate why`."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import click
import msgspec

from vacate.admin.nodes import Holder
from vacate.admin.why.explain import explain
from vacate.admin.why.explanation import Cause, Explanation, NodeExplanation
from vacate.cli.connection import connect_options, connection_flags, ignored_namespace, run_connected
from vacate.cli.flags import Command, json_flag
from vacate.cli.output import say_warning, write
from vacate.cli.tables import ago
from vacate.cli.targets import node_names, target_flags
from vacate.clock import utcnow
from vacate.text import counted, name_some, printable

STUCK = 3
_STATES = {
    "stuck": "stuck",
    "waiting": "waiting",
    "idle": "no eviction is seen",
    "drained": "drained",
    "untouched": "nobody is draining it. `vacate plan` says what would stop a drain",
}


@click.command(cls=Command)
@target_flags
@json_flag
@connection_flags
@ignored_namespace
def why(nodes: tuple[str, ...], selector: str, output: str | None, **flags: Any) -> int:
    """Say why a drain does not end, whoever began it. Changes nothing.

    With no node, it explains every node that is being drained. Exits with 3 if one is stuck.

    \b
      vacate why
      vacate why worker-1 -o json
    """
    names = node_names(nodes)
    result = run_connected(connect_options(flags), lambda client: explain(client, names, selector))
    if selector and not result.nodes:
        say_warning(f"no node matches {selector}")
    if output:
        write(json.dumps(msgspec.to_builtins(result)))
    elif result.nodes or not selector:
        write(render(result, utcnow()))
    return STUCK if any(node.state == "stuck" for node in result.nodes) else 0


def render(result: Explanation, now: datetime) -> str:
    """The worst come first. Nodes of which the same is to be said, such as those in a queue, share a section."""
    sections: dict[tuple[str, ...], list[str]] = {}
    for node in sorted(result.nodes, key=lambda node: list(_STATES).index(node.state)):
        sections.setdefault(tuple(_section(node, now)), []).append(node.name)
    lines = [line for (first, *rest), names in sections.items() for line in ("", f"{name_some(names)}: {first}", *rest)]
    lines = lines[1:] or ["No node is being drained."]
    if any(" --" in cause.fix for node in result.nodes for cause in node.causes):
        lines += ["", "The flags are those of `vacate drain`, which can take over any drain."]
    if result.not_seen:
        lines += ["", "Not seen:", *(f"  {item}" for item in result.not_seen)]
    return "\n".join(map(printable, lines))


def _section(node: NodeExplanation, now: datetime) -> Iterator[str]:
    yield _STATES[node.state] + (f", with {counted(len(node.pods_left), 'pod')} left" if node.pods_left else "")
    for holder in node.drained_by:
        yield f"  {_drainer(holder, now)}"
    for cause in node.causes:
        yield from ("", *_paragraph(cause))


def _drainer(holder: Holder, now: datetime) -> str:
    who = holder.by or holder.user
    who = f"{holder.name} ({who})" if holder.name and who else holder.name or who or "someone"
    return " ".join(filter(None, ("Begun by", who, ago(holder.since, now)))) + (holder.reason and f": {holder.reason}")


def _paragraph(cause: Cause) -> Sequence[str]:
    first, *rest = cause.chain
    return (
        f"  {cause.severity.upper()} {cause.code}: {name_some(cause.pods, 3) or first.object}",
        f"    {first.message}",
        *(f"    because {link.message}" for link in rest),
        f"    Owner: {cause.owner}",
        f"    Fix: {cause.fix}.",
    )
