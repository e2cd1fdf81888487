"""`vacate cordon` and `vacate uncordon`."""

from functools import partial
from typing import Any

import click

from vacate.cli.connection import connect_options, connection_flags, ignored_namespace, run_connected
from vacate.cli.flags import Command, combine, flag, json_flag, switch
from vacate.cli.lines import PlainLines, failure_as_json, json_line
from vacate.cli.output import say_error, say_warning
from vacate.cli.targets import dry_run_flag, node_names, target_flags
from vacate.drain import cordoning
from vacate.drain.conditions import report_conditions
from vacate.drain.events import Reporter, error_code
from vacate.errors import VacateError
from vacate.kube.client import Client
from vacate.kube.objects import DryRun
from vacate.nodes.cordon import find_nodes, local_holder
from vacate.nodes.record import Holder

_shared = combine(target_flags, dry_run_flag, json_flag, connection_flags, ignored_namespace)
conditions_flag = partial(switch, "--report-node-conditions", envvar="KUBECTL_DRAIN_NODE_CONDITIONS")


@click.command(cls=Command)
@flag("--reason", help="Why; recorded on the node with the cordon.")
@_shared
def cordon(reason: str, dry_run: DryRun, **flags: Any) -> int:
    """Mark nodes unschedulable."""
    return _each("cordon", dry_run, flags, local_holder("cordon", reason))


@click.command(cls=Command)
@conditions_flag(help="Set the node conditions DrainInProgress and Drained to False.")
@_shared
def uncordon(dry_run: DryRun, **flags: Any) -> int:
    """Mark nodes schedulable, whoever cordoned them."""
    return _each("uncordon", dry_run, flags, None)


def _each(verb: str, dry_run: DryRun, flags: dict[str, Any], holder: Holder | None) -> int:
    """Cordon the nodes for `holder`, or with None uncordon them."""
    selector, show = flags["selector"], json_line if flags["output"] else PlainLines(dry_run)

    async def work(client: Client) -> int:
        status, names = 0, node_names(flags["nodes"])
        if holder:
            nodes, who = await cordoning.find_for(client, names, selector, holder, dry_run)
        else:
            nodes, who = await find_nodes(client, names, selector), None
        if not nodes:
            say_warning(f"no node matches {selector}")
        for node in nodes:
            try:
                if who:
                    await cordoning.cordon(client, node, who, dry_run, show)
                else:
                    await cordoning.uncordon(client, node, dry_run, show)
                    if flags["report_node_conditions"] and dry_run == "none":
                        await report_conditions(client, node.name, "Uncordoned", Reporter(node.name, show))
            except VacateError as error:
                Reporter(node.name, show)("failed", code=error_code(error), message=str(error))
                say_error(f'unable to {verb} node "{node.name}": {error}')
                status = 1
        return status

    with failure_as_json(bool(flags["output"])):
        return run_connected(connect_options(flags), work)
