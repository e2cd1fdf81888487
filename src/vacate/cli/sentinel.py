"""`vacate sentinel`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from vacate.cli.connection import connect_options, connection_flags, run_connected
from vacate.cli.flags import DURATION, Command, flag
from vacate.controller.logs import log_as_json
from vacate.controller.sentinel import exists, label_node
from vacate.errors import ConfigError
from vacate.kube.selectors import is_dns_name


@click.command(cls=Command)
@click.argument("node")
@flag("--file", metavar="FILE", default="/var/run/reboot-required", help="By default /var/run/reboot-required.")
@flag("--interval", type=DURATION, default=10, help="How often to look for it (default 10s).")
@connection_flags
def sentinel(node: str, file: str, interval: float, **flags: Any) -> None:
    """Label a node for as long as it needs a reboot.

    The chart's DaemonSet runs this. The label is vacate.dev/reboot-required=true. Beside a file named
    reboot-required, SUSE's reboot-needed counts too.
    """
    if not is_dns_name(node):
        raise ConfigError(f"{node!r} is not the name of a node")
    if interval < 0.1:
        raise ConfigError("--interval (sentinel.interval) must be 100ms or more")
    if exists(path := Path(file)) and path.is_dir():
        raise ConfigError(f"--file (sentinel.path) must name a file, and {path} is a directory")
    log_as_json()
    with suppress(click.Abort):
        run_connected(connect_options(flags), lambda client: label_node(client, node, path, interval))
