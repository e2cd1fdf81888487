"""`vacate drain`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from vacate.admin.pool_warnings import warn_of_pools
from vacate.cli.connection import connect_options, connection_flags, ignored_namespace, run
from vacate.cli.cordon import conditions_flag
from vacate.cli.drain_flags import drain_flags, drain_options
from vacate.cli.flags import INTEGER, Command, flag
from vacate.cli.lines import PlainLines, failure_as_json, json_line
from vacate.cli.output import on_terminal, say, say_error, say_warning
from vacate.cli.report import print_summary, report_flag, reported, wait_for_replacements
from vacate.cli.targets import node_names, target_flags, uncordon_command
from vacate.drain.config import DrainConfig
from vacate.drain.context import Engine
from vacate.drain.events import Event, OnEvent
from vacate.drain.operations import drain_nodes
from vacate.drain.progress import OnProgress
from vacate.errors import ConfigError, DrainRefusedError, VacateError
from vacate.kube.client import Client
from vacate.kube.kubeconfig import ConnectOptions
from vacate.text import counted, name_some

if TYPE_CHECKING:
    from vacate.report.observer import Observer


@click.command(cls=Command)
@target_flags
@flag("--parallel", type=INTEGER, default=1, help="Drain this many nodes at a time (default 1).")
@flag("-o", "--output", type=click.Choice(["json"]), metavar="json", help="Print one JSON event per line.")
@report_flag
@conditions_flag(help="Set the node conditions DrainInProgress and Drained.")
@drain_flags
@connection_flags
@ignored_namespace
def drain(
    nodes: tuple[str, ...], selector: str, parallel: int, output: str | None, report_path: str, **flags: Any
) -> int:
    """Cordon nodes and evict their pods, as `kubectl drain` does.

    Name nodes as NAME or node/NAME, or select them with -l. If one name is unknown, nothing is changed. A selector that
    matches no node gives a warning. --dry-run=server sends the cordon and the evictions as dry runs, and waits for a
    PDB that allows no disruption.

    The exit status is 0 once the API server has confirmed that every node is still cordoned and drained. It is 1 if a
    node failed, the usage was wrong, or the output could not be written; a closed pipe is no error. It is 130 after
    SIGINT, SIGTERM or SIGHUP, and a second signal cuts the clean-up short.

    \b
      vacate drain worker-1 --ignore-daemonsets
      vacate drain -l pool=old --parallel 3 --ignore-daemonsets --timeout 10m
    """
    with failure_as_json(bool(output)):
        names, config, connection = node_names(nodes), drain_options(flags), connect_options(flags)
        config = replace(config, report_node_conditions=flags["report_node_conditions"])
        if report_path and config.dry_run != "none":
            raise ConfigError("a dry run has nothing to report: leave out --report")
    if not report_path:
        return run(drain_and_report(connection, names, selector, config, parallel, bool(output)))
    from vacate.report.observer import Observer

    observer = Observer("drain")
    work = drain_and_report(connection, names, selector, config, parallel, bool(output), observer)
    return run(reported(work, observer, report_path))


async def drain_and_report(
    connection: ConnectOptions,
    names: Sequence[str],
    selector: str,
    config: DrainConfig,
    parallel: int = 1,
    as_json: bool = False,
    observer: "Observer | None" = None,
) -> int:
    tally = _Tally(connection, config)
    async with AsyncExitStack() as stack:
        try:
            with failure_as_json(as_json), _renderer(config, as_json) as (show, on_progress):

                def on_event(event: Event) -> None:
                    tally.count(event)
                    if observer:
                        observer.on_event(event)
                    show(event)

                client = await stack.enter_async_context(Client(connection))
                if observer:
                    await stack.enter_async_context(observer.watching(client))
                outcomes = await drain_nodes(
                    Engine(client), names, selector, config, parallel, on_event, on_progress, warn_of_pools
                )
        except VacateError as error:
            if observer:
                observer.fail(error)
            say_error(str(error))
            tally.summarise()
            return 1
        except BaseException:
            tally.summarise()
            raise
        if not outcomes:
            say_warning(f"no node matches {selector}")
        if tally.failures:
            refusals = (error for error in outcomes.values() if isinstance(error, DrainRefusedError))
            tally.summarise(" ".join(map(config.spell, sorted({key for error in refusals for key in error.options}))))
        if observer:
            observer.end_drains(outcomes)
            await wait_for_replacements(observer)
            print_summary(observer.report(), to_stderr=True)  # stdout stays as kubectl's
    return 1 if tally.failures else 0


@contextmanager
def _renderer(config: DrainConfig, as_json: bool) -> Iterator[tuple[OnEvent, OnProgress | None]]:
    if as_json:
        yield json_line, None
    elif config.dry_run != "none" or not on_terminal():
        yield PlainLines(config.dry_run), None
    else:
        from vacate.cli.live import LiveView

        with LiveView() as view:
            yield view, view.progress


class _Tally:
    """What has been done so far, for the summary of a drain that did not finish."""

    def __init__(self, connection: ConnectOptions, config: DrainConfig) -> None:
        self._connection, self._dry = connection, config.dry_run != "none"
        self._cordoned: dict[str, bool] = {}  # whether the cordon is the drain's alone, and so ours to undo
        self._drained: set[str] = set()
        self._removed = 0
        self._began = False
        self.failures: dict[str, str] = {}

    def count(self, event: Event) -> None:
        self._began = self._began or event.type not in ("waiting", "resumed")
        if event.type == "cordoned":
            self._cordoned[event.node] = not event.message
        elif event.type == "uncordoned" or event.code in ("Uncordoned", "NodeDeleted"):
            self._cordoned.pop(event.node, None)
        elif event.type in ("evicted", "deleted"):
            self._removed += 1
        elif event.type == "drained":
            self._drained.add(event.node)
        elif event.type == "failed":
            self._drained.discard(event.node)
            self.failures[event.node] = event.message

    def summarise(self, needed: str = "") -> None:
        """`needed` are the flags without which another run would be refused too."""
        for node, message in self.failures.items():
            say_error(f'unable to drain node "{node}" due to error: {message}')
        if self._dry or not self._began:
            return
        done = [f"{counted(self._removed, 'pod')} removed"]
        if self._drained:
            done.append(f"drained: {name_some(self._drained, 20)}")
        if self._cordoned:
            done.append(f"still cordoned: {name_some(self._cordoned, 20)}")
        say(
            f"So far: {'; '.join(done)}. Run the command again {f'with {needed} ' if needed else ''}to continue.",
            sys.stderr,
        )
        if ours := sorted(node for node, alone in self._cordoned.items() if alone):
            say(f"To undo: {uncordon_command(ours, self._connection)}", sys.stderr)
