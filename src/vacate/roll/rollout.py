"""Finds a roll's nodes, plans, and starts each node when it may go."""

import asyncio
import math
import random
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from msgspec.structs import replace

from vacate.admission.waves import Forecast, Waves
from vacate.api.keys import NAMESPACE, ROLL_HOLDER
from vacate.clock import monotonic, utcnow
from vacate.drain.config import DrainConfig
from vacate.drain.context import Engine
from vacate.drain.events import Event, Reporter, error_code
from vacate.drain.informers import InformerFactory
from vacate.drain.operations import clean_up
from vacate.drain.progress import OnProgress
from vacate.drain.room import GaveWayError, has_autoscaler
from vacate.durations import format_duration
from vacate.errors import ApiError, ConfigError, VacateError
from vacate.health.preemptions import Preemptions
from vacate.health.watch import WATCH_SECONDS
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES, PODS
from vacate.kube.objects import Node
from vacate.kube.recorder import Recorder
from vacate.kube.replies import is_refusal
from vacate.kube.selectors import parse_selector
from vacate.nodes.cordon import find_nodes_as, hold, identify, local_holder
from vacate.nodes.lock import NodeLock
from vacate.nodes.taints import set_taint
from vacate.planning.planner import read_cluster
from vacate.planning.report import Finding
from vacate.roll.admitter import RollAdmitter
from vacate.roll.cleanup import clear_node, for_each
from vacate.roll.command import check_command
from vacate.roll.events import EmergencyStopError, OnRollEvent, RollError, RollEvent
from vacate.roll.evictions import EvictionIndex
from vacate.roll.fleet import Fleet
from vacate.roll.node_roll import NodeRoll, TurnedBackError
from vacate.roll.options import RollOptions
from vacate.roll.plan import plan_roll
from vacate.roll.recording import record
from vacate.roll.run_lock import RunLock
from vacate.roll.shared import Shared
from vacate.roll.state import TODO_TAINT, digest, roll_of
from vacate.tasks import gather, stop
from vacate.waits import Code, Wait

_LOOK_SECONDS = 1.0  # no watch says that an informer's error is over, or that a leader has gone silent
_LONGEST_SLEEP_SECONDS = 30.0  # the time of day can jump


@asynccontextmanager
async def open_roll(
    client: Client,
    names: Sequence[str],
    selector: str,
    options: RollOptions,
    drain: DrainConfig,
    on_event: OnRollEvent = lambda event: None,
    on_progress: OnProgress | None = None,
) -> AsyncIterator["Roll"]:
    """Find the roll's nodes, and how far an earlier run got. Nothing is written before `Roll.run`."""
    roll = options.name or digest(names, selector, options.command)
    holder = local_holder(ROLL_HOLDER + roll, drain.reason)

    def send(event: Event | RollEvent) -> None:
        record(recorder, holder, event)
        on_event(event)

    async with Recorder(client, quiet=True).running() as recorder, Informer(client, NODES) as nodes:
        resuming = any(roll_of(node) == roll for node in nodes.values())
        if resuming:  # the command may have deleted some
            names = [name for name in names if nodes.get(name)]
        if resuming and not (names or selector):
            selected, holder = list[Node](), await identify(client, holder)
        elif options.name and not (names or selector):
            raise ConfigError(
                f"no unfinished roll is named {roll}. To begin one, name its nodes or select them with -l"
            )
        elif not names and (wanted := parse_selector(selector)).match_expressions:  # without a second list of them
            selected, holder = (
                [node for node in nodes.values() if wanted.matches(node.labels)],
                await identify(client, holder),
            )
        else:
            selected, holder = await find_nodes_as(client, names, selector, holder)
        async with AsyncExitStack() as stack:
            fleet = Fleet(client, nodes, selected, selector, holder, options, drain.timeout, send)
            fleet.note_named(names)
            shared = Shared(client, stack, fleet.warn, ignore_pools=options.ignore_pools)
            pods = Informer(client, PODS)
            await gather((stack.enter_async_context(pods), shared.refresh()))
            informers, drain = InformerFactory(client, nodes, pods), replace(drain, step_namespace=NAMESPACE)
            index = EvictionIndex(pods, await stack.enter_async_context(informers.pdbs()), drain)
            found = Roll(
                Engine(client, informers), fleet, shared, stack.enter_context(index.following()), drain, on_progress
            )
            stack.enter_context(nodes.listen(found.admitter.queue.node_changed, shared.changed.set))
            stack.enter_context(found.admitter.canaries.watch.following())
            stack.enter_context(pods.listen(found.preemptions.on_pod))
            yield found


class Roll:
    def __init__(
        self,
        engine: Engine,
        fleet: Fleet,
        shared: Shared,
        evictions: EvictionIndex,
        drain: DrainConfig,
        on_progress: OnProgress | None,
    ) -> None:
        self._engine, self.fleet, self.pods, self._evictions = engine, fleet, evictions.pods, evictions
        self._options, self._drain, self._on_progress = (options := fleet.options), drain, on_progress
        self._active: dict[str, tuple[NodeRoll, asyncio.Task[None]]] = {}
        self.admitter = RollAdmitter(fleet, shared, evictions, self._active)
        self.limit, self._changed = self.admitter.queue.limit, shared.changed
        self.preemptions = Preemptions(self.pods)
        self.begun, self._steers, self._is_halted = False, options.taint, False
        self._forecast: Forecast | None = None
        self._run_lock = RunLock(fleet)
        self._started: set[str] = set()
        self._failures: dict[str, VacateError] = {}
        self._stop: Wait | None = None  # the emergency stop, once it has been seen
        self._wait: Wait | None = None
        self._idle_since = 0.0
        for command in filter(None, (options.command, options.verify, options.gate)):
            check_command(command, [fleet.initial[name] for name in fleet.unfinished])
        key, members = options.topology_key, list(fleet.initial.values())
        if key and members and all(key not in node.labels for node in members):
            raise ConfigError(f"none of these nodes has the label {key}: check --topology-key")

    async def findings(self) -> list[Finding]:
        """Plan the roll, which then keeps apart the nodes that could deadlock.

        It waits for a PDB that is only exhausted for now, for room where an autoscaler can add it, and for an
        unreachable node that was only selected.
        """
        fleet = self.fleet
        names = [name for name in fleet.unfinished if fleet.needs_command(name)]
        if not names:
            return []
        before = self._evictions.allowed()
        context = await read_cluster(fleet.client, names, self._drain, try_dry_run=self._drain.dry_run != "client")
        zones = {name: node.labels.get(self._options.topology_key, "") for name, node in fleet.initial.items()}
        plan = plan_roll(context, zones, names, self.limit, self._waves)
        self.admitter.queue.serial = plan.serial
        # A PDB that allows a disruption and still blocks is one that the drain itself would use up for good.
        allowing = {
            f"poddisruptionbudget/{key}" for key, left in self._evictions.allowed().items() if left and before.get(key)
        }
        lacks_room = any(item.code == "NoRoom" and item.severity == "blocker" for item in plan.findings)
        may_grow = lacks_room and await has_autoscaler(fleet.client, fleet.nodes.values())
        dead = [item for item in plan.findings if item.code == "NodeUnreachable" and item.severity == "blocker"]
        dead = [item for item in dead if not any(fleet.states[name].is_named for name in item.nodes)]
        self.admitter.queue.undrainable = {
            name: Wait(Code.NodeUnreachable, f"node {name} is left until it is Ready: {item.message}", item.fix)
            for item in dead
            for name in item.nodes
        }

        def may_pass(item: Finding) -> bool:
            is_exhausted = item.code == "BudgetExhausted" and item.object not in allowing
            return is_exhausted or (item.code == "NoRoom" and may_grow) or item in dead

        return [replace(item, severity="warning") if may_pass(item) else item for item in plan.findings]

    def forecast(self) -> Forecast:
        """The nodes that this run would take, in order and with those that go together, if nothing changed."""
        planned, obstacle = self._forecast = self._forecast or self.admitter.forecast(())
        taken = set([name for wave in planned for name in wave][: self._options.pause_after or None])
        return Forecast([part for wave in planned if (part := [name for name in wave if name in taken])], obstacle)

    def _waves(self, serial: Collection[str]) -> Waves:
        self._forecast = self.admitter.forecast(serial)
        return self._forecast.waves

    async def try_cordons(self) -> None:
        """Ask the API server whether it would accept each cordon."""
        fleet = self.fleet
        await for_each(fleet.unfinished, lambda name: hold(fleet.client, fleet.initial[name], fleet.holder, "server"))

    async def run(self) -> None:
        """Roll every unfinished node and remove the annotations. After an error or a pause they stay."""
        fleet = self.fleet
        if self._drain.dry_run != "none":
            raise ConfigError("a dry run cannot roll nodes: ask for their order instead")
        if fleet.unfinished and (emergency := await self.admitter.shared.confirm_stop()):
            raise self._stopped_by(emergency)
        try:
            await self._run_lock.acquire()
            self.begun = True
            fleet.report("begun", code="Resumed" if fleet.resumed else "")
            await for_each(list(fleet.states), self._join)
            await self._roll_all()
            await self._pass_last_checks()
        finally:
            await self.admitter.gate.close()
            await stop(*(task for _, task in self._active.values()))
            await gather(node_roll.settle(failed=False) for node_roll, _ in self._active.values())
            self._active.clear()
            report = Reporter("", fleet.on_event)
            if self.begun:
                await clean_up(self.admitter.give_back(asking=False), "give back its slots", report)
            # A stopped roll may stay so for days, and must not skew the scheduler meanwhile.
            await clean_up(for_each(fleet.unfinished, self._set_taint), "untaint", report)
            await self._run_lock.release()
        if not fleet.unfinished:
            await self._close()
            fleet.report("completed")
        elif self._stop:
            raise self._stopped_by(self._stop)
        else:
            fleet.report("stopped", code="PauseAfter")

    def _stopped_by(self, emergency: Wait) -> EmergencyStopError:
        message = f"it needs {emergency.message}, with `vacate resume --all`"
        self.fleet.report("stopped", code="EmergencyStop", message=message)
        return EmergencyStopError(f"the roll has stopped with nodes left: {message}")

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
        while True:
            if emergency := self.admitter.shared.stop:
                self._stop = emergency
                self._abandon_drains()
            await self._collect()
            await self._act_on_damage()
            for name in self.fleet.unfinished:
                if name not in self._active and self.fleet.is_gone(name) and name not in self._failures:
                    self.fleet.drop(name)
            await self._run_lock.follow_deletion()
            await self.fleet.record_missing()
            if not self._active and (self._is_stopping() or not self.fleet.unfinished):
                break
            await self.admitter.give_back(asking=self._has_room())
            pause = await self._start_nodes()
            await self.admitter.give_back(asking=self._has_room())
            await self._changed.wait(min(pause or math.inf, WATCH_SECONDS))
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
            await asyncio.sleep(random.uniform(0, 0.5))  # two that gave way to each other must not tie again
        except VacateError as error:
            self._failures[name] = error
            self.fleet.report("halted", name, error_code(error), str(error))
            node_roll.draining = False
            self._abandon_drains()
            await node_roll.settle(failed=True)

    def _abandon_drains(self, of: Callable[[str], bool] = lambda name: True) -> None:
        """Commands under way may finish, but no other starts."""
        for name, (node_roll, task) in self._active.items():
            if node_roll.draining and not node_roll.cancelled and of(name):
                node_roll.cancelled = task.cancel()

    async def _collect(self) -> None:
        for name, (node_roll, task) in list(self._active.items()):
            if task.done():
                if task.cancelled():
                    self._started.discard(name)
                    await node_roll.settle(failed=False)
                else:
                    task.result()
                del self._active[name]
                self.admitter.gate.voided_at = monotonic()
                if not node_roll.cancelled:
                    self._idle_since = monotonic()

    def _is_stopping(self) -> bool:
        return bool(self._failures or self._stop) or 0 < self._options.pause_after <= len(self._started)

    def _has_room(self) -> bool:
        return len(self._active) < self.limit and not (self._is_stopping() or self.admitter.shared.stop)

    async def _start_nodes(self) -> float | None:
        """Start all that may go. Return the seconds after which to look again, if no watch would say when."""
        while self._has_room():
            draining = [name for name, (node_roll, _) in self._active.items() if node_roll.draining]
            choice = await self.admitter.choose(draining)
            if isinstance(choice, Wait):
                return self._waits(choice)
            if not (choice and self._has_room()):
                break
            self._start(choice)
        return None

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
            self._wait = wait
            self.fleet.report("paused", code=wait.code, message=wait.message)
        timeout = self._options.ready_timeout
        if timeout and monotonic() >= self._idle_since + timeout:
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
