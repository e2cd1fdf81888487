"""Finds a roll's nodes, plans, and starts each node when it may go."""

import asyncio
import math
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager

from msgspec.structs import replace

from vacate.api.keys import NAMESPACE
from vacate.clock import monotonic, utcnow
from vacate.drain.config import DrainConfig
from vacate.drain.context import Engine
from vacate.drain.events import Event, Reporter, error_code
from vacate.drain.informers import InformerFactory
from vacate.drain.operations import clean_up
from vacate.drain.progress import OnProgress
from vacate.durations import format_duration
from vacate.errors import ConfigError, VacateError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES, PODS
from vacate.kube.objects import Node
from vacate.kube.recorder import Recorder
from vacate.nodes.cordon import find_nodes_as, hold, identify, local_holder
from vacate.nodes.lock import NodeLock
from vacate.nodes.rules import is_quorum_member, why_unavailable
from vacate.nodes.taints import set_taint
from vacate.planning.planner import read_cluster
from vacate.planning.report import Finding
from vacate.roll.cleanup import clear_node, for_each
from vacate.roll.command import check_command
from vacate.roll.events import OnRollEvent, RollError, RollEvent
from vacate.roll.evictions import EvictionIndex
from vacate.roll.fleet import Fleet
from vacate.roll.node_roll import NodeRoll
from vacate.roll.options import RollOptions
from vacate.roll.order import Member, State, eligible, least_disruptive, serial_wait, waves, why_blocked
from vacate.roll.plan import RollPlan, Waves, plan_roll
from vacate.roll.recording import record
from vacate.roll.run_lock import RunLock
from vacate.roll.state import HOLDER_PREFIX, TODO_TAINT, digest, needs_command, roll_of
from vacate.tasks import Wakeup, gather, stop
from vacate.waits import Code, Wait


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
    holder = local_holder(HOLDER_PREFIX + roll, drain.reason)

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
        else:
            selected, holder = await find_nodes_as(client, names, selector, holder)
        async with Informer(client, PODS) as pods, (informers := InformerFactory(client, nodes, pods)).pdbs() as pdbs:
            fleet = Fleet(client, nodes, selected, selector, holder, options, drain.timeout, send)
            drain = replace(drain, step_namespace=NAMESPACE)
            with EvictionIndex(pods, pdbs, drain).following() as evictions:
                yield Roll(Engine(client, informers), fleet, evictions, options, drain, on_progress)


class Roll:
    def __init__(
        self,
        engine: Engine,
        fleet: Fleet,
        evictions: EvictionIndex,
        options: RollOptions,
        drain: DrainConfig,
        on_progress: OnProgress | None,
    ) -> None:
        self._engine, self.fleet, self.pods, self._evictions = engine, fleet, evictions.pods, evictions
        self._options, self._drain, self._on_progress = options, drain, on_progress
        self.limit = options.limit(len(fleet.states))
        self.begun = False
        self._plan = RollPlan()
        self._run_lock = RunLock(fleet)
        self._active: dict[str, tuple[NodeRoll, asyncio.Task[None]]] = {}
        self._started: set[str] = set()
        self._failures: dict[str, VacateError] = {}
        self._changed = Wakeup()
        self._wait: Wait | None = None
        self._idle_since = 0.0
        for command in filter(None, (options.command, options.verify)):
            check_command(command, [fleet.initial[name] for name in fleet.unfinished])
        key, members = options.topology_key, list(fleet.initial.values())
        if key and members and all(key not in node.labels for node in members):
            raise ConfigError(f"none of these nodes has the label {key}: check --topology-key")

    async def findings(self) -> list[Finding]:
        """Plan the roll, which then keeps apart the nodes that could deadlock.

        A PDB that is only exhausted for now is waited for.
        """
        fleet = self.fleet
        names = [name for name in fleet.unfinished if self._needs_command(name)]
        if not names:
            return []
        before = self._evictions.allowed()
        context = await read_cluster(fleet.client, names, self._drain, try_dry_run=self._drain.dry_run != "client")
        self._plan = plan_roll(context, self._members(), names, self.limit, self._waves)
        # A PDB that allows a disruption and still blocks is one that the drain itself would use up for good.
        allowing = {
            f"poddisruptionbudget/{key}" for key, left in self._evictions.allowed().items() if left and before.get(key)
        }
        return [
            replace(item, severity="warning")
            if item.code == "BudgetExhausted" and item.object not in allowing
            else item
            for item in self._plan.findings
        ]

    def obstacle(self) -> Wait | None:
        """Why the roll will come to wait, if the nodes that are cordoned for other reasons, or missing, stay so."""
        members = [
            replace(member, state="done") if member.down in ("cordoned", "gone") else replace(member, down="")
            for member in self._members()
            if not member.begun
        ]
        outcome = eligible(members, self.limit)
        return outcome if isinstance(outcome, Wait) else None

    def waves(self) -> Waves:
        """The nodes that this run would take, in order and with those that go together, if nothing changed."""
        planned = self._plan.waves or self._waves(())
        taken = set([name for wave in planned for name in wave][: self._options.pause_after or None])
        return [part for wave in planned if (part := [name for name in wave if name in taken])]

    def _waves(self, serial: Collection[str]) -> Waves:
        members = self._members()
        evictions = {member.name: self._evictions.on(member.name) for member in members if member.state != "done"}
        quorum = [node.name for node in self.fleet.nodes.by(is_quorum_member, True) if node.name in evictions]
        return list(waves(members, self.limit, evictions, self._evictions.allowed(), (quorum, serial)))

    async def try_cordons(self) -> None:
        """Ask the API server whether it would accept each cordon."""
        fleet = self.fleet
        await for_each(fleet.unfinished, lambda name: hold(fleet.client, fleet.initial[name], fleet.holder, "server"))

    async def run(self) -> None:
        """Roll every unfinished node and remove the annotations. After an error or a pause they stay."""
        fleet = self.fleet
        if self._drain.dry_run != "none":
            raise ConfigError("a dry run cannot roll nodes: ask for their order instead")
        try:
            await self._run_lock.acquire()
            self.begun = True
            fleet.report("begun", code="Resumed" if fleet.resumed else "")
            await for_each(list(fleet.states), self._join)
            with fleet.nodes.listen(self._changed.set, self._changed.set):
                await self._roll_all()
        finally:
            await stop(*(task for _, task in self._active.values()))
            await gather(node_roll.settle(failed=False) for node_roll, _ in self._active.values())
            # A stopped roll may stay so for days, and must not skew the scheduler meanwhile.
            await clean_up(for_each(fleet.unfinished, self._untaint), "untaint", Reporter("", fleet.on_event))
            await self._run_lock.release()
        if fleet.unfinished:
            fleet.report("stopped", code="PauseAfter")
        else:
            await self._close()
            fleet.report("completed")

    async def _join(self, name: str) -> None:
        await self.fleet.join(name, taint=self._options.taint and not self.fleet.states[name].is_done)

    async def _untaint(self, name: str) -> None:
        if (node := self.fleet.nodes.get(name)) and self.fleet.is_ours(node):
            await set_taint(self.fleet.client, node, TODO_TAINT, present=False)

    async def _roll_all(self) -> None:
        self._idle_since = monotonic()
        while True:
            await self._collect()
            for name in self.fleet.unfinished:
                if name not in self._active and self.fleet.is_gone(name) and name not in self._failures:
                    self.fleet.drop(name)
            await self._run_lock.follow_deletion()
            await self.fleet.record_missing()
            if not self._active and (self._is_stopping() or not self.fleet.unfinished):
                break
            await self._changed.wait(self._start_nodes())
        if self._failures:
            causes = "\n".join(f"node {name} failed: {cause}" for name, cause in self._failures.items())
            failures = {name: str(error) for name, error in self._failures.items()}
            raise RollError(causes, failures) from next(iter(self._failures.values())).__cause__

    async def _roll_node(self, name: str, node_roll: NodeRoll) -> None:
        try:
            await node_roll.run()
        except VacateError as error:
            self._failures[name] = error
            self.fleet.report("halted", name, error_code(error), str(error))
            # Commands under way may finish, but no other starts.
            for other, task in self._active.values():
                if other is not node_roll and other.draining and not other.cancelled:
                    other.cancelled = task.cancel()
            node_roll.draining = False
            await node_roll.settle(failed=True)

    async def _collect(self) -> None:
        for name, (node_roll, task) in list(self._active.items()):
            if task.done():
                if task.cancelled():
                    await node_roll.settle(failed=False)
                else:
                    task.result()
                del self._active[name]
                self._idle_since = monotonic()

    def _is_stopping(self) -> bool:
        return bool(self._failures) or 0 < self._options.pause_after <= len(self._started)

    def _candidates(self) -> list[Member] | Wait:
        if self._is_stopping():
            return []
        # It ends no command: the informer keeps trying, and meanwhile nothing starts on what it last saw.
        if error := self.fleet.nodes.error:
            return Wait(Code.ApiServer, str(error))
        if len(self._active) >= self.limit:  # true at most changes, and needs no look at the other nodes
            return []
        return eligible(self._members(), self.limit)

    def _start_nodes(self) -> float | None:
        """Start all that may go. Return the seconds after which time alone could change that."""
        evictions = self._evictions
        while (candidates := self._candidates()) and isinstance(candidates, list):
            if not candidates[0].begun and (rest := self._cooldown_left()) > 0:
                self._waits(Wait(Code.Cooldown, f"cooling down for {format_duration(self._options.cooldown)}"))
                return rest
            draining = [name for name, (node_roll, _) in self._active.items() if node_roll.draining]
            choices = {candidate.name: evictions.on(candidate.name) for candidate in candidates}
            self._start(least_disruptive(choices, evictions.allowed(), map(evictions.on, draining)))
        if not isinstance(candidates, Wait):
            return None
        self._waits(candidates)
        timeout = self._options.ready_timeout
        left = self._idle_since + timeout - monotonic() if timeout and not self._active else math.inf
        if left <= 0:
            raise RollError(f"no node could start for {format_duration(timeout)} (--ready-timeout): {candidates}")
        return min(left, 1)  # an informer does not announce that its error is over

    def _start(self, name: str) -> None:
        fleet = self.fleet
        lock = NodeLock(
            fleet.client, name, fleet.holder.name, adopt=self._run_lock.may_adopt(name), informer=fleet.nodes
        )
        node_roll = NodeRoll(self._engine, fleet, self.pods, lock, self._options, self._drain, self._on_progress)
        self._started.add(name)
        task = asyncio.create_task(self._roll_node(name, node_roll), name=f"roll of {name}")
        task.add_done_callback(self._changed.set)
        self._active[name], self._wait = (node_roll, task), None

    def _waits(self, wait: Wait) -> None:
        if wait != self._wait:
            self._wait = wait
            if not self._active:
                self._idle_since = monotonic()
            self.fleet.report("paused", code=wait.code, message=wait.message)

    def _cooldown_left(self) -> float:
        now = utcnow()
        # A time ahead of ours is from another machine's clock, and would stretch the pause.
        ends = [state.finished for state in self.fleet.states.values() if state.finished and state.finished <= now]
        return self._options.cooldown - (now - max(ends)).total_seconds() if ends else 0

    def _needs_command(self, name: str) -> bool:
        node = self.fleet.nodes.get(name)
        return node is not None and needs_command(node, self.fleet.states[name], self._options)

    def _members(self) -> list[Member]:
        fleet = self.fleet
        members = [Member(name, "done", "gone") for name in sorted(fleet.missing)]
        vanished = (fleet.initial[name] for name in self._active if not fleet.nodes.get(name))
        quorum = [*fleet.nodes.by(is_quorum_member, True), *filter(is_quorum_member, vanished)]
        for name, state in fleet.states.items():
            node = fleet.nodes.get(name)
            if node is None and state.is_done:
                continue
            stage: State = "active" if name in self._active else "done" if state.is_done else "waiting"
            down = "gone" if node is None else why_unavailable(node)
            zone = (node or fleet.initial[name]).labels.get(self._options.topology_key, "")
            starts = stage == "waiting" and self._needs_command(name)
            blocked = why_blocked(node, quorum, self._active, fleet.holder.name) if node and starts else None
            blocked = blocked or (serial_wait(name, self._plan.serial, self._active) if starts else None)
            members.append(Member(name, stage, down, zone, state.is_begun, state.failed, blocked))
        return members

    async def _close(self) -> None:
        fleet = self.fleet
        nodes = {name: node for name in fleet.states if (node := fleet.nodes.get(name)) and fleet.is_ours(node)}
        if not nodes:
            return
        last = max(nodes, key=lambda name: fleet.states[name].phase == "closing")
        await for_each([last], lambda name: fleet.advance(name, phase="closing"))
        for names in (nodes.keys() - {last}, {last}):
            await for_each(names, lambda name: clear_node(fleet.client, fleet.nodes.get(name) or nodes[name]))
