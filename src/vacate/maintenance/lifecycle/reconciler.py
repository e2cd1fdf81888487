"""Reconciles one Maintenance: observes, decides, writes the status, and does the act."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, assert_never

from msgspec.structs import replace

from vacate.api.keys import FINALIZER
from vacate.api.maintenance import MAINTENANCES, Maintenance, node_name_of
from vacate.api.pool import emergency_stop
from vacate.clock import utcnow
from vacate.drain.context import Engine
from vacate.drain.filters import running_jobs
from vacate.errors import VacateError
from vacate.health.recovery import pods_to_move
from vacate.kube.kinds import NODES
from vacate.kube.objects import Node, node_of
from vacate.kube.workqueue import ERRORS
from vacate.kube.writes import set_finalizer, write_status
from vacate.maintenance.admission.manager import Admission
from vacate.maintenance.cache import Cache
from vacate.maintenance.holder import holder_name
from vacate.maintenance.lifecycle.cordons import cordon, release_node
from vacate.maintenance.lifecycle.decide import Act, LifecycleDecision, Observed, decide
from vacate.maintenance.lifecycle.drains import Attempt, config_of
from vacate.maintenance.lifecycle.outcomes import Result
from vacate.maintenance.lifecycle.roll_liveness import RollLiveness
from vacate.maintenance.lifecycle.status import IN_PROGRESS, LONGEST_MESSAGE, Status
from vacate.maintenance.lifecycle.steps import Steps
from vacate.maintenance.machines import newest_nodes
from vacate.maintenance.validation import problem_with
from vacate.tasks import stop
from vacate.waits import Code, Wait

log = logging.getLogger("vacate.maintenance")
QUEUE = "maintenance"
_Work = Callable[[], Coroutine[Any, Any, Any]]
_LONG_ACTS = (Act.Drain, Act.Prepare, Act.Run, Act.AwaitReboot, Act.Check, Act.AwaitNode, Act.AwaitRecovery)
_PROGRESS_SECONDS = 0.5  # a drain's reason changes many times a second, and the status follows more slowly
_ROLL_SECONDS = 1.0  # between two looks at whether a roll is alive
_SLOW_SECONDS = 2.0  # a write that takes longer shows in the status


class Reconciler:
    def __init__(
        self, cache: Cache, engine: Engine, admission: Admission, name: str, uid: str, enqueue: Callable[[], None]
    ) -> None:
        self._cache, self._engine, self._admission, self._enqueue = cache, engine, admission, enqueue
        self._name, self._uid = name, uid
        self._steps = Steps(cache, engine, self._show)
        self._task: asyncio.Task[Result] | None = None  # of the long act `_operation`
        self._operation = ""
        self._result: Result | None = None  # until it is stored
        self._uncordoned = False
        self._progress = self._latest = ""
        self._progress_timer: asyncio.TimerHandle | None = None
        self._roll: RollLiveness | None = None
        self.finished = False

    def join_queue(self, item: Maintenance) -> None:
        if (
            not item.unreadable
            and decide(self._observe(item, self._cache.nodes.get(item.spec.node_name))).act == Act.Queue
        ):
            self._admission.enqueue(item)

    async def reconcile(self) -> float | None:
        """Return the seconds after which to be called again, if time alone changes something."""
        item = self._cache.maintenances.get(self._name)
        if not item or item.uid != self._uid:
            return await self._after_deletion()
        if item.unreadable:
            await self._unreadable(item)
            return None
        if self._task and self._task.done():
            self._result, self._task = self._task.result(), None
        node = self._cache.nodes.get(item.spec.node_name)
        decision = decide(self._observe(item, node))
        if _gives_up(item.status, decision.status) or (item.roll and decision.act is Act.Expire):
            # Read from the API server: the cache may not show the cordon yet.
            node = await self._cache.client.find(NODES, item.spec.node_name)
            decision = decide(self._observe(item, node))
        if decision.act == Act.Queue:
            self._admission.enqueue(item)
        else:
            self._admission.dequeue(self._uid)
        in_step = any(entry.state in IN_PROGRESS for entry in decision.status.steps)
        if self._task and self._operation != decision.operation and not (in_step and decision.act == Act.Cordon):
            await self._stop_task()  # first, so that no pod is evicted once the status says otherwise
            return 0
        if decision.status != item.status:
            return 0 if await self._write(item, decision.status) else None
        self._result = None
        if decision.act != Act.Prepare and not (in_step and decision.status.phase == "Working"):
            await self._steps.unlock()
        if work := self._work(item, node, decision):
            if decision.act not in _LONG_ACTS:
                return await self._act(item, node, decision, work)
            self._start(item, decision, work)
        else:
            self._clear_progress()
        if item.roll:
            return _ROLL_SECONDS
        return max(0.001, (decision.until - utcnow()).total_seconds()) if decision.until else None

    def show_error(self, error: Exception | None) -> None:
        if error:
            self._show(f"another try, after: {error}")

    async def end_term(self) -> None:
        if self._steps.started and (self._task or self._result):
            running = self._task or asyncio.sleep(0, self._result or Result())
            task = asyncio.create_task(self._steps.finish_without_lease(running), name=f"step of {self._name}")
            self._cache.replica.tasks.add(task)
            task.add_done_callback(self._cache.replica.tasks.discard)
        else:
            await self._stop_task()
            await self._steps.leave_locked()

    def _observe(self, item: Maintenance, node: Node | None) -> Observed:
        cache, admission, spec, name = self._cache, self._admission, item.spec, item.spec.node_name
        slot = admission.slots.get(item.uid)
        # A step may relabel its node, which must not cut it short. Each action checks again as it starts.
        problem = problem_with(spec, None if item.has_run else node, cache.settings)
        if item.roll:
            self._roll = self._roll or RollLiveness(cache.nodes)
        observed = Observed(
            item=item,
            node=node,
            slot=slot,
            now=utcnow(),
            problem=problem,
            queue_wait=admission.wait(item.uid),
            noticed_at=admission.tenants.noticed_at(item),
            progress=self._progress,
            result=self._result,
            expire_after=cache.settings.expire_after,
            roll_has_stopped=bool(self._roll and self._roll.has_stopped(item.roll)),
        )
        if not slot:
            return observed
        pods = cache.pods.by(node_of, name)
        may_drain = node and node.cordoned and not (problem or item.status.moved or item.status.drained)
        retires, has_gone = spec.after_steps == "Remove", not (node and node.uid == slot.node_uid)
        refuses = spec.drain.refuse_while_jobs_run and not problem
        needs_proof = item.canary and item.status.cordoned_at and not (problem or item.has_run)
        return replace(
            observed,
            pods=pods,
            postponement=admission.tenants.under_cordon(item)
            if node and not (problem or item.status.drained)
            else None,
            proof_wait=admission.proof_wait(item, config_of(cache, item)) if needs_proof else None,
            to_move=pods_to_move(cache.pods, name, config_of(cache, item))
            if may_drain and item.waits_for_recovery
            else (),
            running_jobs=[pod.key for pod in running_jobs(pods, config_of(cache, item), observed.now)]
            if refuses
            else (),
            newest_nodes=newest_nodes(cache.nodes.values()) if retires and not item.status.admitted_at else None,
            replacement=admission.replacement(item) if retires and has_gone else "",
            emergency_stop=emergency_stop(cache.pools.values()),
            step_wait=(admission.step_wait(item) or self._other_step(name)) if spec.steps or spec.on_success else None,
        )

    def _other_step(self, node: str) -> Wait | None:
        """The node's lock says this too, unless it has expired while no controller ran."""
        for other in sorted(self._cache.maintenances.by(node_name_of, node), key=lambda other: other.name):
            working = other.uid != self._uid and other.status.phase == "Working"
            if working and any(entry.state in IN_PROGRESS for entry in other.status.steps):
                return Wait(Code.NodeLocked, f"the step of Maintenance {other.name} on the same node")
        return None

    async def _write(self, item: Maintenance, status: Status) -> bool:
        maintenances, result = self._cache.maintenances, self._result
        if not await write_status(self._cache.client, MAINTENANCES, maintenances, item, status):
            return False
        if result:
            self._result = self._steps.started = None
            self._clear_progress()
        return True

    def _work(self, item: Maintenance, node: Node | None, decision: LifecycleDecision) -> _Work | None:
        cache, steps = self._cache, self._steps
        match decision.act:
            case Act.Wait | Act.Queue:
                return None
            case Act.Cordon:
                return None if node is None else partial(self._cordon, item, node)
            case Act.AddFinalizer | Act.RemoveFinalizer:
                return partial(self._set_finalizer, item, present=decision.act is Act.AddFinalizer)
            case Act.Drain:
                return (
                    None
                    if node is None
                    else (lambda: Attempt(cache, self._engine, self._admission.tenants, item, self._show).run(node))
                )
            case Act.Prepare:
                return partial(steps.prepare, item, decision.step)
            case Act.Run:
                return partial(steps.run, item, decision.step)
            case Act.AwaitReboot:
                return partial(steps.await_reboot, item)
            case Act.Check:
                return partial(steps.check, item, decision.step)
            case Act.AwaitNode:
                return partial(steps.await_node, item)
            case Act.AwaitRecovery:
                return partial(steps.await_recovery, item)
            case Act.Uncordon:
                return partial(self._uncordon, item.spec.node_name)
            case Act.Requeue:
                return partial(self._admission.free, self._uid, keep_cordon=True)
            case Act.FreeSlot:
                return self._free_slot
            case Act.Expire:
                return partial(cache.client.delete, MAINTENANCES, item.name, uid=item.uid)
        assert_never(decision.act)

    def _start(self, item: Maintenance, decision: LifecycleDecision, work: _Work) -> None:
        if not self._task:
            self._clear_progress()
            self._operation, self._steps.started = decision.operation, None
            self._task = asyncio.create_task(
                _result_of(decision.operation, work), name=f"{decision.act} for {item.name}"
            )
            self._task.add_done_callback(lambda _: self._enqueue())

    async def _stop_task(self) -> None:
        if self._task:
            await stop(self._task)
        self._task = self._steps.started = None
        self._clear_progress()

    async def _act(
        self, item: Maintenance, node: Node | None, decision: LifecycleDecision, work: _Work
    ) -> float | None:
        """Do one write. If taking the node fails, that is a failed attempt; other errors are the work queue's."""
        writing = asyncio.create_task(work(), name=f"{decision.act} for {item.name}")
        try:
            if not (await asyncio.wait([writing], timeout=_SLOW_SECONDS))[0]:
                self._progress = f"the API server to answer a write ({decision.act}); a webhook may be slow"
                if (slow := decide(self._observe(item, node))).act == decision.act and slow.status != item.status:
                    await self._write(item, slow.status)
            await writing
        except VacateError as error:
            if not decision.operation:
                raise
            ERRORS.labels(QUEUE).inc()
            self._result = Result(decision.operation, str(error))
        finally:
            await stop(writing)
        self._clear_progress()
        return None if decision.act in (Act.RemoveFinalizer, Act.Expire) else 0

    async def _cordon(self, item: Maintenance, node: Node) -> None:
        self._uncordoned = False
        await cordon(self._cache, item, node)

    async def _uncordon(self, node: str) -> None:
        await release_node(self._cache, node, holder_name(self._name, self._uid), f"Maintenance {self._name}")
        self._uncordoned = True

    async def _free_slot(self) -> None:
        if slot := self._admission.slots.get(self._uid):
            if not self._uncordoned:
                await self._uncordon(slot.node)  # a cordon may have landed without our seeing it
            await self._admission.free(self._uid)
        self._uncordoned = False

    async def _set_finalizer(self, item: Maintenance, *, present: bool) -> None:
        cache = self._cache
        await set_finalizer(cache.client, MAINTENANCES, cache.maintenances, item, FINALIZER, present=present)

    async def _after_deletion(self) -> float | None:
        """The object has gone. If its finalizer was removed by hand, or never added, it may still hold a node."""
        self._admission.dequeue(self._uid)
        await self._stop_task()
        await self._steps.unlock()
        await self._admission.flush()
        if self._uid in self._admission.slots:
            current = await self._cache.client.find(MAINTENANCES, self._name)
            if current and current.uid == self._uid:
                return None  # the informer has yet to show it
            await self._free_slot()
        self.finished = True
        return None

    async def _unreadable(self, item: Maintenance) -> None:
        """Only two fields are patched: the rest of the status may matter again once the object is corrected."""
        self._admission.dequeue(self._uid)
        if self._task and not self._task.done() and self._operation.startswith(Act.Run):
            return  # a started step finishes first
        if not self._operation.startswith(Act.Run):
            await self._stop_task()
        message = f"an edit, because the spec cannot be read: {item.unreadable}"
        if item.terminating:
            await self._free_slot()
            await self._set_finalizer(item, present=False)
        else:
            condition = {"type": "Admitted", "status": "False", "reason": "Invalid", "message": message}
            patch = {"status": {"waitingFor": message, "conditions": [condition]}}
            await self._cache.client.patch(MAINTENANCES, item.name, patch, subresource="status")

    def _show(self, sentence: str) -> None:
        def publish() -> None:
            self._progress_timer, self._progress = None, self._latest
            self._enqueue()

        self._latest = sentence[:LONGEST_MESSAGE]
        if not self._progress_timer and self._latest != self._progress:
            self._progress_timer = asyncio.get_running_loop().call_later(_PROGRESS_SECONDS, publish)

    def _clear_progress(self) -> None:
        if self._progress_timer:
            self._progress_timer.cancel()
        self._progress_timer, self._progress, self._latest = None, "", ""


async def _result_of(operation: str, work: _Work) -> Result:
    """Whatever a long act raises is its failure, so that it is counted, shown and not repeated without end."""
    try:
        result: Result = await work()
    except Exception as error:
        ERRORS.labels(QUEUE).inc()
        if not isinstance(error, VacateError):
            log.exception("%s failed", operation)
        result = Result(error=str(error) or repr(error), code="NoReboot")
    return replace(result, operation=operation)


def _gives_up(old: Status, new: Status) -> bool:
    """Whether the change could rest on what the node seems to be."""
    fails = new.phase == "Failed" and (old.phase != "Failed" or old.cordoned_at != new.cordoned_at)
    return fails or old.node_uid not in ("", new.node_uid)
