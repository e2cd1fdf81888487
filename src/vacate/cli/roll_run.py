"""What `vacate roll` prints and asks around a roll, and its exit status."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence

from vacate.cli.lines import json_line
from vacate.cli.output import on_terminal, say, say_error, say_warning
from vacate.cli.plan import BLOCKED, print_findings
from vacate.cli.report import print_summary, wait_for_replacements
from vacate.cli.roll_confirmation import ask, confirmation
from vacate.cli.roll_dry_run import print_dry_run
from vacate.cli.roll_progress import RollProgress
from vacate.drain.config import DrainConfig
from vacate.drain.events import Event, Reporter, error_code
from vacate.drain.progress import OnProgress
from vacate.errors import ConfigError, VacateError
from vacate.kube.client import Client
from vacate.kube.kubeconfig import ConnectOptions, load_endpoint
from vacate.nodes.record import is_held_by
from vacate.planning.report import Finding
from vacate.report.file import Report
from vacate.report.observer import Observer
from vacate.report.rolling import BlockedError, FrontEnd, run_roll
from vacate.roll.events import RollEvent, RollStoppedError
from vacate.roll.fleet import Fleet
from vacate.roll.options import RollOptions
from vacate.roll.rollout import Roll
from vacate.text import counted, name_some

STOPPED = 4  # the exit status of a roll that stopped cleanly, with nodes left
_OF_AN_IDLE_RUN = ("begun", "omitted", "completed")


async def roll_nodes(
    connection: ConnectOptions,
    names: Sequence[str],
    selector: str,
    options: RollOptions,
    drain: DrainConfig,
    report_path: str,
    *,
    plan: bool = True,
    ask: bool = False,
    as_json: bool = False,
) -> int:
    asks = ask and drain.dry_run == "none" and on_terminal() and sys.stdin.isatty()
    front = _Terminal(connection, selector, drain, asks=asks, as_json=as_json)
    try:
        await run_roll(
            lambda: Client(connection), names, selector, options, drain, front, plan=plan, path=report_path or None
        )
    except BlockedError:
        return BLOCKED
    return front.status


class _Terminal(FrontEnd):
    def __init__(
        self, connection: ConnectOptions, selector: str, drain: DrainConfig, *, asks: bool, as_json: bool
    ) -> None:
        self._connection, self._selector, self._drain, self._as_json = connection, selector, drain, as_json
        self._progress = RollProgress(as_json=as_json)
        self.on_progress: OnProgress | None = self._progress.on_progress
        self._asks = asks  # until it has
        self._warnings: list[Event] = []  # kept for the confirmation
        self._fleet: Fleet | None = None
        self._unsaid: list[RollEvent] | None = None  # while the roll may turn out to have nothing to do
        self.status = 0

    def on_event(self, event: Event | RollEvent) -> None:
        if self._asks and isinstance(event, Event) and event.type == "warning":
            self._warnings.append(event)
        elif self._unsaid is not None and event.type in _OF_AN_IDLE_RUN and isinstance(event, RollEvent):
            self._unsaid.append(event)
        else:
            if event.type not in ("warning", "output"):
                self._catch_up()
            self._progress(event)

    def on_plan(self, roll: Roll, findings: Sequence[Finding] | None) -> None:
        fleet = self._fleet = roll.fleet
        may_be_idle = not fleet.states or (fleet.options.only_if and not on_terminal())
        self._unsaid = [] if may_be_idle and not (fleet.resumed or self._as_json) else None
        blockers = sum(finding.severity == "blocker" for finding in findings or ())
        if blockers or not fleet.unfinished:
            self._stop_asking()
        if not (fleet.states or fleet.omitted):
            say_warning(f"no node matches {self._selector}")
            return
        waves, obstacle = roll.preview.forecast()
        if self._as_json and findings is not None:
            verdict = "blocked" if blockers else "ok"
            json_line({"type": "planned", "verdict": verdict, "findings": findings, "waves": waves})
        elif findings and not self._asks:
            print_findings(findings, sys.stderr)
        if blockers:
            found = counted(blockers, "blocker")
            say_error(f"the plan found {found}, so nothing was changed. Pass --no-plan to go ahead")
        elif obstacle and not self._asks:
            say_warning(f"the roll will have to wait, as {obstacle}")

    def on_dry_run(self, roll: Roll) -> None:
        print_dry_run(roll, self._drain.dry_run, as_json=self._as_json)

    async def confirm(self, roll: Roll, forecast: Callable[[], Report]) -> bool:
        if not self._asks:
            return True
        warnings, context = [event.message for event in self._warnings], load_endpoint(self._connection).context
        if await ask(confirmation(forecast(), context, roll.fleet.options.command, warnings)):
            self._stop_asking()  # the screen may have cut its warnings short
            return True
        self._warnings.clear()
        say("Nothing was changed.", sys.stderr)
        self.status = 1
        return False

    async def run(self, roll: Roll, observer: Observer) -> None:
        if not (roll.fleet.states or roll.fleet.omitted):
            observer.end("completed")
            return
        try:
            with self._progress:
                try:
                    await roll.run()
                finally:
                    if not _nothing_to_do(roll.fleet):
                        self._catch_up()
        except RollStoppedError:
            self.status = STOPPED
            _say_how_far(roll.fleet)
        except VacateError as error:
            self.status = 1
            observer.fail(error)
            if self._as_json:
                Reporter("", json_line)("failed", code=error_code(error), message=str(error))
            say_error(str(error))
            _say_how_far(roll.fleet)
        except BaseException:
            _say_how_far(roll.fleet)
            raise
        await wait_for_replacements(observer)

    def on_write_error(self, error: ConfigError) -> None:
        say_error(str(error))
        self.status = 1

    def on_report(self, report: Report, written_to: str) -> None:
        self._stop_asking()
        fleet = self._fleet
        if fleet and report.outcome in ("completed", "planned") and (line := _nothing_to_do(fleet)):
            say(line, sys.stderr if self._as_json else None)
        elif fleet and fleet.has_begun:
            print_summary(report, to_stderr=self._as_json)
        if written_to:
            say(f"{'Change document' if report.forecast else 'Report'} written to {written_to}", sys.stderr)

    def _catch_up(self) -> None:
        events, self._unsaid = self._unsaid or (), None
        for event in events:
            self._progress(event)

    def _stop_asking(self) -> None:
        warnings, self._warnings, self._asks = self._warnings, [], False
        for event in warnings:
            self._progress(event)


def _nothing_to_do(fleet: Fleet) -> str:
    """The line for a run that had no node to take, or ""."""
    if fleet.resumed or not all(state.needed_nothing for state in fleet.states.values()):
        return ""
    counts, parts = Counter(fleet.omitted.values()), []
    if done := counts["HasVersion"]:
        parts.append(f"{counted(done, 'node')} {'has' if done == 1 else 'have'} had version {fleet.options.version}")
    if fleet.states:
        parts.append(f"{counted(len(fleet.states), 'node')} needed nothing (--only-if)")
    if excluded := [name for name, code in fleet.omitted.items() if code == "Excluded"]:
        parts.append(f"{name_some(excluded, 3)} {'are' if excluded[1:] else 'is'} excluded")
    return f"Nothing to do: {', and '.join(parts)}." if parts else ""


def _say_how_far(fleet: Fleet) -> None:
    if not fleet.has_begun:
        return
    held = [node.name for node in fleet.nodes.values() if is_held_by(node, fleet.holder.name)]
    cordoned = f"; still cordoned: {name_some(held, 20)}" if held else ""
    done = len(fleet.states) - len(fleet.unfinished)
    say(f"So far: {done} of {counted(len(fleet.states), 'node')} rolled{cordoned}.", sys.stderr)
    say("Run the same command again to resume, or add --abandon to give up.", sys.stderr)
