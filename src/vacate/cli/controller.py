"""`vacate controller`."""

import os
from contextlib import suppress
from typing import Any

import click

from vacate.api.keys import NAMESPACE
from vacate.cli.connection import connect_options, connection_flags, run
from vacate.cli.flags import DURATION, Command, flag
from vacate.controller.endpoints import parse_address, serving_tls
from vacate.controller.logs import log_as_json
from vacate.controller.process import Controller, Launch
from vacate.errors import ConfigError
from vacate.kube.selectors import is_dns_name
from vacate.maintenance.settings import Settings, load_settings


@click.command(cls=Command)
@flag("--config", metavar="FILE", help="Actions, and what Maintenances are allowed to do.")
@flag("-n", "--namespace", metavar="NAME", help=f"For the Lease, the ledger and Jobs (default {NAMESPACE}).")
@flag(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:8080",
    help="For probes, metrics and alerts (default 127.0.0.1:8080). :8080 is every address.",
)
@flag(
    "--lease-duration",
    type=DURATION,
    default=15,
    help="How long a Lease that is not renewed stays valid (default 15s).",
)
@flag(
    "--alert-token-file",
    metavar="FILE",
    help="Accept alerts that carry this bearer token. It can be rotated without a restart.",
)
@flag("--clusters-dir", metavar="DIR", help="Kubeconfigs of the other clusters that alerts may name.")
@flag("--tls-cert-file", metavar="FILE", help="Serve HTTPS with this certificate.")
@flag("--tls-key-file", metavar="FILE", help="Its key.")
@connection_flags
def controller(config: str, namespace: str, listen: str, lease_duration: float, **flags: Any) -> None:
    """Carry out Maintenances and rules, within the pools' limits."""
    namespace = namespace or os.environ.get("POD_NAMESPACE") or NAMESPACE
    if not is_dns_name(namespace):
        raise ConfigError(f"{namespace!r} is not the name of a namespace")
    if lease_duration < 1:
        raise ConfigError("--lease-duration must be 1s or more")
    if flags["clusters_dir"] and not flags["alert_token_file"]:
        raise ConfigError("--clusters-dir is for alerts, which are off: pass --alert-token-file too")
    log_as_json()
    launch = Launch(
        connect_options(flags),
        load_settings(config) if config else Settings(),
        namespace,
        parse_address(listen),
        serving_tls(flags["tls_cert_file"], flags["tls_key_file"]),
        flags["alert_token_file"],
        flags["clusters_dir"],
        lease_duration,
    )
    with suppress(click.Abort):  # a signal is how a controller is meant to end
        run(Controller(launch).run())
