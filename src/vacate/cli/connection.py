"""kubectl's connection flags, and running a command against the cluster that they name."""

import asyncio
import logging
import signal
import threading
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

import click

from vacate.cli.flags import DURATION_OR_SECONDS, INTEGER, combine, flag, switch
from vacate.cli.warnings import WARNINGS
from vacate.errors import VacateError
from vacate.kube.client import Client
from vacate.kube.kubeconfig import ConnectOptions, entry_names

T = TypeVar("T")
_flag, _switch = partial(flag, group="Connection"), partial(switch, group="Connection")

# kubectl takes these too. None of them has a meaning here.
_IGNORED = ("--cache-dir", "--log-flush-frequency", "--profile", "--profile-output", "--vmodule")
_IGNORED_SWITCHES = ("--match-server-version",)
_SWITCHES = ("--insecure-skip-tls-verify", "--disable-compression", "--warnings-as-errors", *_IGNORED_SWITCHES)


def _complete(section: str, ctx: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    try:
        names = entry_names(ConnectOptions(kubeconfig=ctx.params.get("kubeconfig") or ""), section)
    except VacateError:
        return []
    return [name for name in names if name.startswith(incomplete) and name.isprintable()]


def _fail_on_warnings(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    WARNINGS.as_errors = wanted


connection_flags = combine(
    _flag("--kubeconfig", metavar="FILE", help="Instead of $KUBECONFIG or ~/.kube/config. It must exist."),
    _flag(
        "--context",
        metavar="NAME",
        help="The kubeconfig context to use.",
        shell_complete=partial(_complete, "contexts"),
    ),
    _flag(
        "--cluster",
        metavar="NAME",
        help="The kubeconfig cluster to use.",
        shell_complete=partial(_complete, "clusters"),
    ),
    _flag("--user", metavar="NAME", help="The kubeconfig user to use.", shell_complete=partial(_complete, "users")),
    _flag(
        "-s",
        "--server",
        metavar="URL",
        help="The API server. Clears the file's tls-server-name. A path in it is a prefix, as Rancher needs.",
    ),
    _flag("--proxy-url", metavar="URL", help="The proxy through which to reach it."),
    _flag(
        "--certificate-authority",
        metavar="FILE",
        help="The CA to trust. Clears the file's CA and its insecure-skip-tls-verify.",
    ),
    _flag("--tls-server-name", metavar="NAME", help="The name to expect in the server's certificate."),
    _switch("--insecure-skip-tls-verify", help="Do not check the server's certificate. Clears the file's CA."),
    _flag("--client-certificate", metavar="FILE", help="A client certificate, as PEM."),
    _flag("--client-key", metavar="FILE", help="Its key, as PEM and not encrypted."),
    _flag("--token", help="A bearer token. The exec plugin is not run; a tokenFile in the kubeconfig still wins."),
    _flag("--username", hidden=True),
    _flag("--password", hidden=True),
    _flag("--as", "as_user", metavar="USER", help="Impersonate this user."),
    _flag("--as-group", "as_groups", metavar="GROUP", multiple=True, help="Impersonate this group. Repeatable."),
    _flag("--as-uid", metavar="UID", help="Impersonate this UID."),
    _flag("--as-user-extra", metavar="KEY=VALUE", multiple=True, help="Impersonate with this extra. Repeatable."),
    _flag("--kuberc", metavar="FILE", help="Instead of $KUBERC or ~/.kube/kuberc. KUBERC=off ignores it."),
    _switch(
        "--warnings-as-errors",
        help="Exit with 1 if the server warns. Its warnings are always shown, each once.",
        callback=_fail_on_warnings,
        expose_value=False,
    ),
    _flag("--request-timeout", type=DURATION_OR_SECONDS, default=0, help="The limit for one request; by default 70s."),
    _flag("--chunk-size", type=INTEGER, default=500, help="Objects to a page of a list; 0 for no paging."),
    _switch("--disable-compression", hidden=True),
    _flag(
        "-v", "--v", "verbosity", type=INTEGER, default=0, help="From 6 up, log each request's method, path and status."
    ),
    *(_flag(name, hidden=True, expose_value=False) for name in _IGNORED),
    *(_switch(name, hidden=True, expose_value=False) for name in _IGNORED_SWITCHES),
)
# For commands that work on nodes, which are in no namespace.
ignored_namespace = _flag("-n", "--namespace", hidden=True, expose_value=False)


def command_first(args: list[str], is_group: Callable[[str], bool]) -> list[str]:
    """kubectl allows `--context prod drain n1`. Move such flags behind the command."""
    position = 0
    while position < len(args) and (word := args[position]).startswith("-"):
        takes_next = "=" not in word and word not in _SWITCHES and (word.startswith("--") or len(word) == 2)
        position += 2 if takes_next else 1
    if position >= len(args):
        return args
    end = position + (2 if is_group(args[position]) else 1)
    return [*args[position:end], *args[:position], *args[end:]]


def connect_options(flags: dict[str, Any]) -> ConnectOptions:
    """Take the connection flags out of a command's keywords."""
    if flags.pop("verbosity") >= 6:
        logging.basicConfig(format="%(asctime)s %(message)s")
        logging.getLogger("vacate.requests").setLevel(logging.DEBUG)
    flags["chunk_size"] = max(0, flags["chunk_size"])
    return ConnectOptions(**{name: flags.pop(name) for name in ConnectOptions.__struct_fields__})


def run(work: Coroutine[Any, Any, T]) -> T:
    """Run to the end. Ctrl-C, SIGTERM or a hang-up cancels it, so that it can clean up; a second cuts that short."""

    async def main() -> T:
        task = asyncio.ensure_future(work)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # mind nohup
                    asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await task

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise click.Abort from None


def run_connected(options: ConnectOptions, work: Callable[[Client], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with Client(options) as client:
            return await work(client)

    return run(connected())
