"""Runs a roll: starts each node when it may go, and stops when it must."""

import asyncio
import math
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from vacate.api.maintenance import LostWork
from vacate.clock import monotonic, utcnow
from vacate.drain.context import Engine
from vacate.drain.events import Reporter, error_code
from vacate.drain.operations import clean_up
from vacate.drain.progress import OnProgress
from vacate.drain.room import GaveWayError
from vacate.durations import format_duration
from vacate.errors import ApiError, ConfigError, VacateError
from vacate.health.preemptions import Preemptions
from vacate.health.watch import WATCH_SECONDS
from vacate.kube.replies import is_refusal
from vacate.nodes.lock import NodeLock
from vacate.nodes.taints import set_taint
from vacate.roll.admitter import FOR_OTHERS, RollAdmitter
from vacate.roll.cleanup import clear_node, for_each, give_up_node
from vacate.roll.command import Command, check_command
from vacate.roll.events import RollError, RollStoppedError
from vacate.roll.evictions import EvictionIndex
from vacate.roll.fleet import Fleet
from vacate.roll.hooks import needs_nothing, run_after
from vacate.roll.node_roll import NodeRoll, TurnedBackError
from vacate.roll.preview import Preview
from vacate.roll.run_lock import RunLock
from vacate.roll.shared import Shared
from vacate.roll.state import TODO_TAINT, roll_of
from vacate.roll.stops import Stop, deadline_stop, is_paused, pause_stop
from vacate.tasks import gather, stop
from vacate.tenants.index import job_of
from vacate.tenants.tenancy import Tenancy
from vacate.tenants.work import describe_losses
from vacate.waits import Code, Wait

_LOOK_SECONDS = 1.0  # no watch says that an informer's error is over, or that a leader has gone silent
_LONGEST_SLEEP_SECONDS = 30.0  # the time of day can jump


class Roll:
    def __init__(
        self,
        engine: Engine,
        fleet: Fleet,
        shared: Shared,
        evictions: EvictionIndex,
        tenancy: Tenancy,
        on_progress: OnProgress | None,
    ) -> None:
        self._engine, self.fleet, self.pods, self.evictions = engine, fleet, evictions.pods, evictions
        self._options, self._drain, self._on_progress = (options := fleet.options), evictions.config, on_progress
        self._active: dict[str, tuple[NodeRoll, asyncio.Task[None]]] = {}
        self.admitter = RollAdmitter(fleet, shared, evictions, self._active, tenancy)
        self._tenants, fleet.on_lost_work = self.admitter.queue.tenants, self._lost_work
        self.limit, self._changed = self.admitter.queue.limit, shared.changed
        self.preemptions = Preemptions(self.pods)
        self._steers, self._is_halted = options.taint, False
        self.preview = Preview(fleet, self.admitter, evictions)
        self._run_lock = RunLock(fleet)
        self._started: set[str] = set()
        self._failures: dict[str, VacateError] = {}
        self._harm = ""  # what has happened that `--fail-on` names
        self._stop: Stop | None = None
        self._wait: Wait | None = None
        self._idle_since = 0.0
        for command in options.commands:
            check_command(Command(command, options.version), [fleet.initial[name] for name in fleet.unfinished])
        key, members = options.topology_key, list(fleet.initial.values())
        if key and members and all(key not in node.labels for node in members):
            raise ConfigError(f"none of these nodes has the label {key}: check --topology-key")

    async def run(self) -> None:
        """Roll every unfinished node and remove the annotations. After an error or a pause they stay."""
        fleet = self.fleet
        if self._drain.dry_run != "none":
            raise ConfigError("a dry run cannot roll nodes: ask for their order instead")
        if fleet.unfinished and (emergency := await self.admitter.shared.confirm_stop()):
            raise self._stopped_by(Stop.in_emergency(emergency))
        if fleet.unfinished and (due := self._due_stop()):
            raise self._stopped_by(due)
        try:
            await self._run_lock.acquire()
            fleet.has_begun = True
            fleet.report("begun", code="Resumed" if fleet.resumed else "")
            await for_each(list(fleet.states), self._join)
            await fleet.record_missing()
            await for_each(sorted(fleet.omitted), self._omit)
            await self._ask_waiting_nodes()
            self._tenants.give_notice()
            await self._roll_all()
            await self._pass_last_checks()
        finally:
            await self.admitter.gate.close()
            await stop(*(task for _, task in self._active.values()))
            await gather(node_roll.settle(failed=False) for node_roll, _ in self._active.values())
            self._active.clear()
            report = Reporter("", fleet.on_event)
            if fleet.has_begun:
                await clean_up(self.admitter.give_back(asking=False), "give back its slots", report)
            # A stopped roll may stay so for days, and must not skew the scheduler meanwhile.
            await clean_up(for_each(fleet.unfinished, self._set_taint), "untaint", report)
            await self._run_lock.release()
        if self._harm:
            raise RollError(self._harm)
        if not fleet.unfinished:
            await self._close()
            fleet.report("completed")
        elif self._stop:
            raise self._stopped_by(self._stop)
        else:
            fleet.report("stopped", code="PauseAfter")

    def note_harm(self, harm: str, message: str) -> None:
        """Stop as after a failure, if `--fail-on` names the harm."""
        if harm in self._options.fail_on and not self._harm:
            self._harm = f"{message}, so no further node starts (--fail-on {harm})"
            self._changed.set()

    def _lost_work(self, name: str, lost: Sequence[LostWork]) -> None:
        self.note_harm("lost-work", f"the drain of {name} lost work ({describe_losses(lost)})")

    def _due_stop(self) -> Stop | None:
        """One under which no command starts."""
        fleet, emergency = self.fleet, self.admitter.shared.stop
        return (
            (emergency and Stop.in_emergency(emergency))
            or pause_stop(fleet.name, fleet.nodes.by(is_paused, True))
            or deadline_stop(self._options.until, (), utcnow())
        )

    def _stopped_by(self, why: Stop) -> RollStoppedError:
        self.fleet.report("stopped", code=why.code, message=why.message)
        return RollStoppedError(f"the roll has stopped with nodes left: {why.message}")

    async def _omit(self, name: str) -> None:
        fleet, node = self.fleet, self.fleet.nodes.get(name)
        if (code := fleet.omitted[name]) == "HasVersion":
            return fleet.report("omitted", name, code, f"it has had version {self._options.version}")
        if node and roll_of(node) == fleet.name:
            await give_up_node(fleet.client, node, fleet.on_event)
        return fleet.report("omitted", name, code, "it is excluded")

    async def _ask_waiting_nodes(self) -> None:
        """Run `--only-if` early where pods would be told or awaited, which is needless if the node needs nothing."""
        fleet = self.fleet

        async def ask(name: str) -> None:
            node = fleet.nodes.get(name)
            if node and not (fleet.states[name].is_begun or fleet.person_wait(node)) and self._tenants.would_wait(node):
                with suppress(RollError):  # it is asked again in its turn, and fails then
                    await needs_nothing(fleet, node)

        self.admitter.queue.update_pools()
        await for_each(fleet.unfinished if self._options.only_if else (), ask)

    async def _join(self, name: str) -> None:
        if self._steers and not self.fleet.states[name].is_done:
            try:
                return await self.fleet.join(name, taint=True)
            except ApiError as error:
                if not is_refusal(error) or error.code in (404, 409):
                    raise
                await self.fleet.join(name, taint=False)  # if this is refused too, the taint was not the cause
                if self._steers:
                    self.fleet.warn("CannotSteer", f"pods may move more than once, since a taint was refused: {error}")
                self._steers = False
        return await self.fleet.join(name, taint=False)

    async def _set_taint(self, name: str, *, present: bool = False) -> None:
        if (node := self.fleet.nodes.get(name)) and self.fleet.is_ours(node):
            await set_taint(self.fleet.client, node, TODO_TAINT, present=present)

    async def _roll_all(self) -> None:
        self._idle_since = monotonic()
        if self._tenants.tenancy.unchecked and any(map(job_of, self.pods.values())):
            self.fleet.warn("NotChecked", self._tenants.tenancy.unchecked)
        while True:
            if (due := self._due_stop()) or self._harm:
                self._stop = due
                self._abandon_drains()
            await self._collect()
            await self._act_on_damage()
            for name in self.fleet.unfinished:
                if name not in self._active and self.fleet.is_gone(name) and name not in self._failures:
                    self.fleet.drop(name)
            await self._run_lock.follow_deletion()
            await self.fleet.record_missing()
            await self._tenants.record_notices()
            if not self._active and (self._is_stopping() or not self.fleet.unfinished):
                break
            await self.admitter.give_back(asking=self._has_room())
            pause = await self._start_nodes()
            await self.admitter.give_back(asking=self._has_room())
            until = self._options.until
            left = max(0, (until - utcnow()).total_seconds()) if until else 0
            await self._changed.wait(min(pause or math.inf, left or math.inf, WATCH_SECONDS))
        if self._failures:
            causes = "\n".join(f"node {name} failed: {cause}" for name, cause in self._failures.items())
            failures = {name: str(error) for name, error in self._failures.items()}
            raise RollError(causes, failures) from next(iter(self._failures.values())).__cause__

    async def _act_on_damage(self) -> None:
        """Once it is certain, no drain sends more pods to the finished nodes, and neither does the taint."""
        canaries = self.admitter.canaries
        canaries.refresh()

        def is_stopped(name: str) -> bool:
            wait = canaries.damage_wait(name)
            return bool(wait and wait.code is not Code.Unproved) and not self.fleet.states[name].command_started

        self._abandon_drains(is_stopped)
        is_halted = bool(canaries.halt and canaries.halt.code is Code.Halted)
        if is_halted != self._is_halted and self._steers:
            with suppress(VacateError):
                await for_each(self.fleet.unfinished, partial(self._set_taint, present=not is_halted))
                self._is_halted = is_halted

    async def _pass_last_checks(self) -> None:
        fleet, canaries = self.fleet, self.admitter.canaries
        if fleet.unfinished or not fleet.states:
            return
        await self.admitter.give_back(asking=False)
        last = max(fleet.states, key=lambda name: str(fleet.states[name].finished or ""))
        while True:
            canaries.refresh()
            damage = canaries.halt or next(iter(canaries.damage.workloads.values()), None)
            if not (wait := damage or self.admitter.gate.wait(fleet.initial[last])):
                break
            await self._changed.wait(self._waits(wait, "the roll could not end"))
        for name, wait in canaries.damage.nodes.items():
            fleet.warn(wait.code, f"node {name} is no longer well: {wait.message}")

    async def _roll_node(self, name: str, node_roll: NodeRoll) -> None:
        try:
            await node_roll.run()
        except (TurnedBackError, GaveWayError) as error:
            self._started.discard(name)
            node_roll.cancelled = True
            if isinstance(error, GaveWayError):
                self.admitter.queue.serial = {*self.admitter.queue.serial, name, error.other}
            elif error.stop:
                self._stop = error.stop
                self._abandon_drains()
            await node_roll.settle(failed=False)
            await self._undo_before(name)
            await asyncio.sleep(random.uniform(0, 0.5))  # two that gave way to each other must not tie again
        except VacateError as error:
            self._failures[name] = error
            self.fleet.report("halted", name, error_code(error), str(error))
            node_roll.draining = False
            self._abandon_drains()
            await node_roll.settle(failed=True)
            await self._undo_before(name)
        else:
            if name in self.fleet.states and self.fleet.states[name].needed_nothing:
                self._started.discard(name)

    async def _undo_before(self, name: str) -> None:
        """For a node that is in service again without having had the command."""
        if name in self.fleet.states and self.fleet.states[name].phase == "todo":
            try:
                await run_after(self.fleet, name)
            except VacateError as error:
                self._failures.setdefault(name, error)

    def _abandon_drains(self, of: Callable[[str], bool] = lambda name: True) -> None:
        """Commands under way may finish, but no other starts."""
        for name, (node_roll, task) in self._active.items():
            if of(name):
                node_roll.cancel(task)

    async def _collect(self) -> None:
        for name, (node_roll, task) in list(self._active.items()):
            if task.done():
                if task.cancelled():
                    self._started.discard(name)
                    await node_roll.settle(failed=False)
                    await self._undo_before(name)
                else:
                    task.result()
                del self._active[name]
                self.admitter.gate.voided_at = monotonic()
                if not node_roll.cancelled:
                    self._idle_since = monotonic()

    def _is_stopping(self) -> bool:
        return bool(self._failures or self._stop or self._harm) or 0 < self._options.pause_after <= len(self._started)

    def _has_room(self) -> bool:
        return len(self._active) < self.limit and not (self._is_stopping() or self.admitter.shared.stop)

    async def _start_nodes(self) -> float | None:
        """Start all that may go. Return the seconds after which to look again, if no watch would say when."""
        while self._has_room():
            draining = [name for name, (node_roll, _) in self._active.items() if node_roll.draining]
            if late := self._too_late(utcnow()):
                self._stop_softly(late)
                break
            choice = await self.admitter.choose(draining)
            if isinstance(choice, Wait):
                return self._waits(choice)
            if not (choice and self._has_room()):
                break
            self._start(choice)
        return None

    def _too_late(self, start: datetime) -> Stop | None:
        is_left = any(name not in self._active for name in self.fleet.unfinished)
        # A drain can be given up. So a run's first is tried, or one slow drain would stop every later night.
        late = deadline_stop(self._options.until, self.fleet.states.values(), start, is_drained=not self._started)
        return late if is_left else None

    def _stop_softly(self, why: Stop) -> None:
        """The nodes in progress go on."""
        self._stop = why
        self._changed.set()

    def _start(self, name: str) -> None:
        fleet = self.fleet
        lock = NodeLock(
            fleet.client, name, fleet.holder.name, adopt=self._run_lock.may_adopt(name), informer=fleet.nodes
        )
        node_roll = NodeRoll(
            self._engine, fleet, self.admitter, self.pods, self.preemptions, lock, self._drain, self._on_progress
        )
        self._started.add(name)
        task = asyncio.create_task(self._roll_node(name, node_roll), name=f"roll of {name}")
        task.add_done_callback(self._changed.set)
        self._active[name], self._wait = (node_roll, task), None

    def _waits(self, wait: Wait, failure: str = "no node could start") -> float:
        is_news = wait != self._wait
        # Most slots are granted, and most gates pass, within a moment, which needs no word.
        is_routine = wait.code is Code.Starting or (
            wait.code is Code.Gate and self.admitter.gate.is_due and not self.admitter.gate.failure
        )
        is_brief = is_routine and monotonic() < self._idle_since + _LOOK_SECONDS
        if self._active or wait.until or (is_news and not is_brief):
            self._idle_since = monotonic()
        if is_news and not is_brief and not (self._active and is_routine):
            self._wait, self.fleet.waits_until = wait, wait.until
            self.fleet.report("paused", code=wait.code, message=wait.message)
        timeout = self._options.ready_timeout
        is_timed = all(item.until and item.code is not Code.Postponed for item in self.admitter.waits.values())
        if wait.until and is_timed and not self._active and (late := self._too_late(wait.until)):
            self._stop_softly(Stop(late.code, f"{late.message}, as {wait.message}"))
        elif timeout and monotonic() >= self._idle_since + timeout and wait.code in FOR_OTHERS:
            self._stop_softly(Stop(wait.code, f"only postponed or held nodes are left: {wait}"))
        elif timeout and monotonic() >= self._idle_since + timeout:
            raise RollError(f"{failure} for {format_duration(timeout)} (--ready-timeout): {wait}")
        left = (wait.until - utcnow()).total_seconds() if wait.until else 0
        return min(left, _LONGEST_SLEEP_SECONDS) if left > 0 else min(timeout or math.inf, _LOOK_SECONDS)

    async def _close(self) -> None:
        fleet = self.fleet
        nodes = {name: node for name in fleet.states if (node := fleet.nodes.get(name)) and fleet.is_ours(node)}
        if not nodes:
            return
        last = max(nodes, key=lambda name: fleet.states[name].phase == "closing")
        await for_each([last], lambda name: fleet.advance(name, phase="closing"))
        for names in (nodes.keys() - {last}, {last}):
            await for_each(names, lambda name: clear_node(fleet.client, fleet.nodes.get(name) or nodes[name]))
