"""What the commands that work with the controller's resources share."""

from collections.abc import Awaitable, Callable
from typing import Any

import click

from vacate.admin.install import require_installed
from vacate.api.keys import NAMESPACE
from vacate.api.leader import Leader
from vacate.cli.connection import connect_options, run_connected
from vacate.cli.flags import flag
from vacate.kube.client import Client
from vacate.kube.selectors import is_dns_name


def _namespace(_context: click.Context, _flag: click.Parameter, name: str) -> str:
    if not is_dns_name(name) or "." in name or len(name) > 63:
        raise click.BadParameter(
            f"{name!r} cannot name a namespace: use up to 63 lower-case letters, digits and dashes"
        )
    return name


namespace_flag = flag(
    "-n",
    "--namespace",
    default=NAMESPACE,
    metavar="NAME",
    callback=_namespace,
    help=f"The controller's namespace; by default {NAMESPACE}.",
)


def run_installed(flags: dict[str, Any], work: Callable[[Client], Awaitable[int]], *, needs_crds: bool = True) -> int:
    async def checked(client: Client) -> int:
        if needs_crds:
            await require_installed(client)
        return await work(client)

    return run_connected(connect_options(flags), checked)


def describe_leader(leader: Leader, namespace: str) -> str:
    return {
        "Leading": f"{leader.identity} is leading",
        "Silent": f"{leader.identity} has stopped renewing its Lease, so nothing moves until a controller runs",
        "Absent": f"no controller is leading in namespace {namespace}, so nothing moves until one does",
        "Unknown": f"unknown, as you may not read Leases in namespace {namespace}",
    }[leader.state]
