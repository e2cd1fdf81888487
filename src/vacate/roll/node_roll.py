"""One node's way through a roll: cordon, drain, command, return, uncordon."""

import asyncio
import math
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from vacate.api.maintenance import LostWork
from vacate.backoff import Backoff
from vacate.clock import monotonic, utcnow
from vacate.drain.check import check_drained
from vacate.drain.config import DrainConfig
from vacate.drain.context import Engine
from vacate.drain.events import Event, Reporter
from vacate.drain.operations import clean_up, drain_node
from vacate.drain.progress import OnProgress
from vacate.durations import format_duration
from vacate.errors import NotFoundError, VacateError
from vacate.health.back import has_rebooted, ready_daemon_sets, wait_until_back
from vacate.health.comparison import baseline_of
from vacate.health.preemptions import Preemptions
from vacate.health.proof import proof_wait
from vacate.health.recovery import pods_to_move, wait_until_recovered
from vacate.health.watch import workloads_before
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES
from vacate.kube.objects import Node, Pod, node_of
from vacate.kube.replies import is_refusal
from vacate.nodes.lock import NodeLock, job_wait, working_on
from vacate.nodes.record import hold_patch, is_held_by, release_patch
from vacate.nodes.rules import is_quorum_member
from vacate.roll.admitter import RollAdmitter
from vacate.roll.command import Command, is_session_on, run_action, run_command, verify
from vacate.roll.events import RollError, RollEventType
from vacate.roll.fleet import Fleet
from vacate.roll.hooks import needs_nothing, run_after, run_before
from vacate.roll.state import before_of, command_digest, needs_command, state_of, with_taint
from vacate.roll.stops import Stop, deadline_stop
from vacate.tasks import Wakeup, stop, task_group, until
from vacate.tenants.work import to_store
from vacate.waits import Code, Wait

_LAG_SECONDS = 3.0
_MOST_DRAINS = 3


class TurnedBackError(Exception):
    """The node may not go after all, and its command has not started. Nothing has failed."""

    def __init__(self, stop: Stop | None = None) -> None:
        self.stop = stop  # if the whole roll is to stop


class NodeRoll:
    def __init__(
        self,
        engine: Engine,
        fleet: Fleet,
        admitter: RollAdmitter,
        pods: Informer[Pod],
        preemptions: Preemptions,
        lock: NodeLock,
        drain: DrainConfig,
        on_progress: OnProgress | None,
    ) -> None:
        self._engine, self._fleet, self._pods, self._lock, self._name = engine, fleet, pods, lock, lock.node
        self._admitter, self._roll, self._drain, self._on_progress = admitter, fleet.options, drain, on_progress
        self._preemptions = preemptions
        self._report = Reporter(self._name, fleet.on_event)
        self._waiting_for = ""
        self._pods_moved = fleet.states[self._name].pods_moved or 0
        self._lost = fleet.states[self._name].lost_work
        self._exit = ""  # how the command ended, if a reboot has yet to explain that
        node = fleet.nodes.get(self._name)
        # Until the command starts, it can be cancelled.
        self.draining = node is None or needs_command(node, fleet.states[self._name], self._roll)
        self.cancelled = False
        self._in_hook = False
        self._tenants, self._has_waited = admitter.queue.tenants, False
        self._started_at = monotonic() if self.draining else None  # of its turn, or after pods have postponed it

    def cancel(self, task: asyncio.Task[None]) -> None:
        """Give up the drain. The user's own command is never cut short."""
        if self.draining and not self.cancelled:
            self.cancelled = self._in_hook or task.cancel()

    async def run(self) -> None:
        fleet, name = self._fleet, self._name
        try:
            if not await self._begin():
                return
            if fleet.states[name].phase == "recovering":
                await self._end()
                return
            try:
                if self.draining:
                    await self._command(await self._prepare())
                else:
                    with suppress(NotFoundError):
                        await self._take_lock()
                node = await self._return()
            finally:
                await self._lock.release()
            await self._finish(node)
        except VacateError as error:
            if self.draining and (isinstance(error, NotFoundError) or fleet.is_gone(name)) and await self._deleted():
                fleet.drop(name)
                return
            raise

    async def _begin(self) -> bool:
        """Return whether the node needs its turn."""
        fleet, name = self._fleet, self._name
        self._tenants.tenancy.events.withdraw(name)
        node = None if fleet.states[name].is_begun or fleet.is_gone(name) else fleet.nodes.get(name)
        self._in_hook = True
        try:
            if node and await needs_nothing(fleet, node):
                return False
            fleet.report("started", name)
            if node and not self.cancelled:
                await run_before(fleet, node)
        finally:
            self._in_hook = False
        if self.cancelled:
            raise TurnedBackError
        return True

    async def settle(self, *, failed: bool) -> None:
        """Record a node roll that did not reach its end. A node on which the command has started stays cordoned."""
        await clean_up(self._settle(failed), f"record how {self._name} was left", self._report)

    async def _settle(self, failed: bool) -> None:
        fleet, name = self._fleet, self._name
        if name not in fleet.states or not (node := await fleet.client.find(NODES, name)):
            return
        fleet.nodes.put(node)  # a write that was cut short may have landed
        if fleet.is_ours(node) and (state := state_of(node)):
            fleet.states[name] = state
        elif self._roll.expect_replacement or not (fleet.is_gone(name) and fleet.states[name].command_started):
            return
        state = fleet.states[name]
        if state.phase == "draining" and (self.cancelled or self._drain.uncordon_on_failure):
            await self._release(phase="todo", moved=(), **self._costs())
        elif fleet.is_gone(name) and state.command_started:  # it registered anew, without its state and its cordon
            await fleet.advance(name, partial(hold_patch, holder=fleet.holder), failed=failed or state.failed)
        elif state.is_begun and (
            failed or self._pods_moved != (state.pods_moved or 0) or self._lost != state.lost_work
        ):
            await fleet.advance(name, failed=failed or state.failed, **self._costs())

    def _on_drain_event(self, event: Event) -> None:
        self._pods_moved += event.type in ("evicted", "deleted")
        self._fleet.on_event(event)

    def _on_lost(self, lost: LostWork) -> None:
        self._lost = to_store((*self._lost, lost))
        self._fleet.on_lost_work(self._name, [lost])

    def _costs(self) -> dict[str, Any]:
        return {"pods_moved": self._pods_moved, "lost_work": self._lost}

    def _postponement(self) -> Wait | None:
        if wait := self._tenants.under_cordon(self._name, has_waited=self._has_waited):
            if self._tenants.gives_way(self._name) and not self._fleet.states[self._name].command_started:
                raise TurnedBackError
            self._on_wait(wait)
            self._has_waited, self._started_at = True, monotonic()
        elif self._has_waited:
            self._has_waited = False
            self._fleet.note_resumed(self._name)
        return wait

    async def _deleted(self) -> bool:
        """The server may have said so before the informer does."""
        return bool(await until(lambda: self._fleet.is_gone(self._name), self._fleet.nodes, within=_LAG_SECONDS))

    async def _prepare(self) -> Node:
        """Return once the node is locked, and the API server has confirmed that it is drained."""
        fleet, name = self._fleet, self._name
        before = fleet.nodes.get(name)
        if before is None or fleet.is_gone(name):
            raise NotFoundError(f"node {name} was deleted", code=404)
        phase = state.phase if (state := fleet.states[name]).command_started else "draining"
        turn: dict[str, object] = {"cordoned": utcnow(), "drained": None, "ran": None}
        turn["was_not_ready"] = state.was_not_ready if state.is_begun else not before.ready
        turn["workloads"] = workloads_before(self._pods.by(node_of, name), state.workloads)
        moved = state.moved or (pods_to_move(self._pods, name, self._drain) if self._roll.wait_for_recovery else ())
        node = await fleet.advance(name, partial(hold_patch, holder=fleet.holder), phase=phase, moved=moved, **turn)
        self._report("cordoned", code="Already" if before.cordoned else "")
        if not state.command_started and not await self._admitter.confirm(before, node):
            raise TurnedBackError
        if working_on(node):  # its step may be a pod, which the drain would evict
            await self._take_lock()
        for _ in range(_MOST_DRAINS):
            drain = partial(
                drain_node, self._engine, node, self._drain, holder=fleet.holder, on_progress=self._on_progress
            )
            await self._tenants.tenancy.drain(
                drain, self._tenants.cause, self._postponement, self._on_drain_event, self._on_lost
            )
            await self._wait_for_proof(node)
            await self._take_lock()
            if is_quorum_member(node):
                await self._wait_for_quorum()
            async with task_group() as group:
                stopping = group.create_task(self._admitter.shared.confirm_stop())
                check = await check_drained(fleet.client, name, fleet.holder, self._drain)
            if emergency := stopping.result():
                raise TurnedBackError(Stop.in_emergency(emergency))
            if late := deadline_stop(self._roll.until, fleet.states.values(), utcnow(), is_drained=True):
                raise TurnedBackError(late)
            if check.node is None or check.node.uid != node.uid:
                raise NotFoundError(f"node {name} was deleted", code=404)
            is_late = self._admitter.canaries.damage_wait(name) or self._admitter.has_missed_window(check.node)
            if fleet.person_wait(check.node) or (is_late and not state.command_started):
                raise TurnedBackError
            if check.drained:
                return check.node
            if check.code != "PodsRemain":
                break
            node = check.node
        raise RollError(f"its command was not run: {check.message}")

    async def _wait_for_proof(self, node: Node) -> None:
        fleet, canaries, drained_at = self._fleet, self._admitter.canaries, utcnow()
        # A node that has had the command risks nothing more by a retry.
        if not self._roll.canary or fleet.states[self._name].command_started:
            return

        def is_proved() -> bool:
            moved = [item for state in fleet.states.values() for item in state.moved]
            wait = proof_wait(
                self._pods, canaries.finished_peers(node), moved, canaries.damage, drained_at, self._drain
            )
            if wait := canaries.damage_wait(self._name) or wait:
                self._on_wait(wait)
            return not wait

        async with self._within(
            self._roll.ready_timeout, "its command was not run, for lack of proof", "--ready-timeout"
        ):
            await until(is_proved, self._pods, every=1)

    async def _take_lock(self) -> None:
        async with self._within(self._drain.timeout, "its command could not start", "--timeout"):
            await self._lock.acquire(self._on_wait, explain=self._fleet.explained)
            await until(self._has_no_job, self._pods, self._fleet.nodes)

    def _has_no_job(self) -> bool:
        node = self._fleet.nodes.get(self._name)
        if wait := node and job_wait(node, self._pods.by(node_of, self._name), self._drain.step_namespace):
            self._on_wait(wait)
        return not wait

    async def _wait_for_quorum(self) -> None:
        """Asked again with the lock held: a member may have failed during the drain, or another roll have taken one."""
        fleet, quorum_wait = self._fleet, self._admitter.quorum_wait
        async with self._within(self._roll.ready_timeout, "its command could not start", "--ready-timeout"):
            while reason := quorum_wait(self._name, await fleet.client.list(NODES)):
                self._on_wait(reason)
                await self._lock.release()
                await asyncio.sleep(random.uniform(0.2, 1))  # two rolls that gave way to each other must not tie again
                await until(lambda: not quorum_wait(self._name, fleet.nodes.values()), fleet.nodes)
                await self._take_lock()

    async def _command(self, node: Node) -> None:
        fleet, name, roll = self._fleet, self._name, self._roll

        def still_held(node: Node) -> None:
            if not is_held_by(node, fleet.holder):
                raise RollError("someone uncordoned it after its drain, so its command was not run")

        # Those of an earlier try stay: its command may be what broke them.
        state, pods = fleet.states[name], self._pods.by(node_of, name)
        started = {
            "daemon_sets": tuple(sorted({*state.daemon_sets, *ready_daemon_sets(pods)})),
            "baseline": state.baseline or baseline_of(node, pods),
            "boot_id": node.boot_id,
            "command": command_digest(roll.command),
        }
        self.draining = False
        await fleet.advance(name, still_held, phase="running", drained=utcnow(), **self._costs(), **started)
        fleet.report("running", name)
        on_line = partial(fleet.report, "output", name, "")
        if roll.action:
            await run_action(roll.action, node, roll.command_timeout)
        else:
            self._exit, may_reboot = await self._run_command(node, on_line)
            if self._exit and not (roll.expect_reboot and may_reboot):
                raise RollError(self._exit)
        ran = utcnow()
        if not (roll.expect_replacement and fleet.is_gone(name)):
            with suppress(NotFoundError):  # the command may have deleted the node, for it to register anew
                await self._retrying(lambda: fleet.advance(name, phase="returning", failed=False, ran=ran))
        fleet.states[name] = replace(fleet.states[name], phase="returning", failed=False, ran=ran)

    async def _run_command(self, node: Node, on_line: Callable[[str], None]) -> tuple[str, bool]:
        """An ssh session can hang when its host reboots. Another command may have more to do after the reboot."""
        fleet, roll, output = self._fleet, self._roll, Wakeup()
        command = Command(roll.command, roll.version)

        def has_returned() -> bool:
            return bool((now := fleet.nodes.get(node.name)) and now.ready and has_rebooted(now, node.boot_id))

        def on_output(line: str) -> None:
            output.set()
            on_line(line)

        async def hangs() -> str:
            await until(has_returned, fleet.nodes)
            if is_session_on(command, node):
                return "its ssh session outlived the reboot"
            await asyncio.sleep(_LAG_SECONDS)
            self._on_wait(Wait(Code.CommandRunning, "it has rebooted, but its command has not ended"))
            with suppress(TimeoutError):
                while True:
                    async with asyncio.timeout(None if roll.command_timeout else roll.ready_timeout or None):
                        await output.wait()
            return f"its command was silent for {format_duration(roll.ready_timeout)} after the reboot"

        running = asyncio.create_task(run_command(command, node, roll.command_timeout, on_output))
        hanging = [asyncio.create_task(hangs())] if roll.expect_reboot else []
        try:
            await asyncio.wait([running, *hanging], return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                return running.result()
            self._report("warning", code="CommandStopped", message=f"node {node.name}: {hanging[0].result()}")
            return "", True
        finally:
            await stop(running, *hanging)

    async def _return(self) -> Node:
        """Return the node, or its replacement, once it is back."""
        fleet, name, roll = self._fleet, self._name, self._roll
        before = before_of(fleet.states[name], roll)
        on_wait = partial(self._on_wait, kind="returning")

        def on_warning(reason: Wait) -> None:
            self._report("warning", code=reason.code, message=reason.message)

        self._waiting_for = ""
        failure = f"{self._exit}, and it did not come back" if self._exit else "it did not come back"
        async with self._within(roll.ready_timeout, failure, "--ready-timeout"):
            returning = name
            if roll.expect_replacement:
                if not fleet.is_gone(name):
                    on_wait(Wait(Code.NotDeleted, "its Node object has not been deleted"))
                    await until(lambda: fleet.is_gone(name), fleet.nodes)
                on_wait(Wait(Code.NoReplacement, "no new node that the roll selects has become available"))
                returning = (await until(fleet.claim_replacement, fleet.nodes)).name
            node = await wait_until_back(fleet.client, fleet.nodes, self._pods, returning, before, on_wait, on_warning)
            if roll.verify:
                await verify(Command(roll.verify, roll.version), node, on_wait)
        return node

    async def _finish(self, node: Node) -> None:
        fleet, name = self._fleet, self._name
        moved = self._preemptions.added_to(fleet.states[name].moved)
        if self._roll.expect_replacement:
            fleet.states[name] = replace(fleet.states[name], moved=moved)
            await run_after(fleet, name, node)
            await self._recover()
            fleet.states[name] = replace(fleet.states[name], seconds=self._seconds())
            await self._retrying(lambda: fleet.replace(name, node))
        else:
            if not fleet.is_gone(name) and not is_held_by(node, fleet.holder):
                message = f"node {name} was uncordoned by someone else before it was back"
                self._report("warning", code="Uncordoned", message=message)
            ended = {"phase": "recovering"} if moved or self._roll.after else self._done()
            await self._retrying(lambda: self._release(failed=False, moved=moved, **ended))
        # Kubernetes lifts its own taints a moment later. Until then the next node's pods could not come here.
        await until(lambda: _takes_pods(fleet.nodes.get(node.name)), fleet.nodes, within=_LAG_SECONDS)
        await self._end(f"replaced by {node.name}" if self._roll.expect_replacement else "")

    async def _end(self, message: str = "") -> None:
        fleet, name = self._fleet, self._name
        if name in fleet.states and fleet.states[name].phase == "recovering":
            await run_after(fleet, name)
            await self._recover()
            await self._retrying(lambda: fleet.advance(name, failed=False, moved=(), **self._done()))
        fleet.report("rolled", name, message=message)

    def _done(self) -> dict[str, Any]:
        return {"phase": "done", "finished": utcnow(), "seconds": self._seconds()}

    def _seconds(self) -> float | None:
        return self._started_at and round(monotonic() - self._started_at, 2)

    async def _recover(self) -> None:
        fleet, state = self._fleet, self._fleet.states[self._name]
        self._waiting_for = ""
        async with self._within(self._roll.ready_timeout, "what it disturbed did not recover", "--ready-timeout"):
            await wait_until_recovered(
                self._engine,
                state.moved if self._roll.wait_for_recovery else (),
                state.drained or utcnow(),
                lambda: bool((node := fleet.nodes.get(self._name)) and node.cordoned),
                lambda workload: self._admitter.canaries.damage.excuses(workload),
                partial(self._on_wait, kind="returning"),
            )

    async def _release(self, **changes: object) -> None:
        fleet = self._fleet
        before = fleet.nodes.get(self._name)
        node = await fleet.advance(
            self._name, lambda node: with_taint(node, release_patch(node, fleet.holder), present=False), **changes
        )
        if node.cordoned:
            self._report("warning", code="StaysCordoned", message=f"node {node.name} stays cordoned by someone else")
        elif before and before.cordoned:
            self._report("uncordoned")

    async def _retrying(self, write: Callable[[], Awaitable[object]]) -> None:
        """For the writes after the command. An outage or a lapsed credential there would make it run twice."""
        backoff = Backoff(self._roll.ready_timeout or math.inf)
        while True:
            try:
                await write()
                return
            except VacateError as error:
                if is_refusal(error) or isinstance(error, RollError):
                    raise
                self._on_wait(Wait(Code.ApiServer, str(error)))
                await asyncio.sleep(backoff.after(error))

    def _on_wait(self, reason: Wait, kind: RollEventType = "waiting") -> None:
        # ssh's 255 is also how a refused connection ends, which is better said now than at the timeout.
        message = f"{self._exit}, and {reason}" if self._exit and reason.code is Code.NotRebooted else str(reason)
        if str(reason) != self._waiting_for:
            self._waiting_for = str(reason)
            self._fleet.report(kind, self._name, reason.code, message)

    @asynccontextmanager
    async def _within(self, seconds: float, failure: str, flag: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds or None):
                yield
        except TimeoutError:
            cause = self._waiting_for or "the API server is slow to answer"
            raise RollError(f"{failure} within {format_duration(seconds)} ({flag}): {cause}") from None


def _takes_pods(node: Node | None) -> bool:
    lagging = ("node.kubernetes.io/unschedulable", "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    return node is None or node.cordoned or all(taint.key not in lagging for taint in node.spec.taints)
