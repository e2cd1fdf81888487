"""Carries out one Maintenance's steps, under its node's lock."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial

from vacate.admission.holds import rule_wait
from vacate.admission.pools import stop_wait
from vacate.api.maintenance import MAINTENANCES, OUT_OF_SERVICE, Maintenance
from vacate.api.pool import POOLS
from vacate.backoff import backoff_seconds
from vacate.clock import unix_time, utcnow
from vacate.drain.check import check_drained
from vacate.drain.context import Engine
from vacate.durations import parse_duration
from vacate.errors import NotFoundError, VacateError
from vacate.health.back import Before, has_rebooted, wait_until_back
from vacate.health.comparison import baseline_of
from vacate.health.recovery import wait_until_recovered
from vacate.kube.kinds import JOBS, NODES
from vacate.kube.objects import Node, node_of
from vacate.kube.writes import Patch, update, whole_status
from vacate.maintenance.actions.calls import ActionError, Call
from vacate.maintenance.actions.daemon_sets import restart_pod
from vacate.maintenance.actions.jobs import job_name
from vacate.maintenance.actions.run import perform, run_action
from vacate.maintenance.cache import Cache
from vacate.maintenance.holder import holder_name, holder_of
from vacate.maintenance.lifecycle import outcomes
from vacate.maintenance.lifecycle.drains import config_of
from vacate.maintenance.lifecycle.fencing import fence, why_alive
from vacate.maintenance.lifecycle.outcomes import Result
from vacate.maintenance.lifecycle.status import after, is_drained, step_at, with_conditions
from vacate.maintenance.machines import is_other_machine, machine_of, recorded_node, repair_patch
from vacate.nodes.lock import EXPIRY_SECONDS, NodeLock, job_wait
from vacate.nodes.placeholders import placeholders
from vacate.tasks import until
from vacate.waits import Code

log = logging.getLogger("vacate.maintenance")
_RESUMED_SECONDS = 30  # a try that a crash cut off gets at least this long, to learn how it went
_LOOK_AGAIN_SECONDS = 2.0
_FRESH = timedelta(seconds=30)  # a Repair that starts sooner, and was never queued, needs no second check
_NOT_DRAINED_SECONDS = 1  # for the informer to show what the API server did, so that the next drain sees it


class _NodeGoneError(VacateError):
    pass


class Steps:
    def __init__(self, cache: Cache, engine: Engine, show: Callable[[str], None]) -> None:
        self._cache, self._engine, self._show = cache, engine, show
        self._lock: NodeLock | None = None
        self._locked = False
        self._prepared: str | None = None  # the UID of the node that was just checked, until its action starts
        # A command or call that this process has started, and whose end is not stored yet. It alone can learn that.
        self.started: tuple[Maintenance, int] | None = None

    async def prepare(self, item: Maintenance, index: int) -> Result:
        """The decision is made again after this, on what it has read under the lock."""
        cache = self._cache
        await self._take_lock(item, adopt=True)
        await until(partial(self._has_no_job, item.spec.node_name), cache.pods, cache.nodes)
        if not item.has_run and (result := await self._look_again(item, index)):
            return result
        steps, node = item.spec.steps, await self._node(item, index)  # an old boot ID would pass for a reboot
        powers_off = item.has_signal and OUT_OF_SERVICE in (step.action for step in steps[index : index + 2])
        if powers_off and (why := await why_alive(cache.client, node)):
            return Result(error=why, code="KubeletAlive")
        if result := await self._not_drained(item, index, node):
            return result
        await self._read_pools()
        self._prepared = node.uid
        baseline = baseline_of(node, cache.pods.by(node_of, node.name))
        return Result(boot_id=node.boot_id, baseline=baseline, machine=machine_of(node))

    def _has_no_job(self, name: str) -> bool:
        node = self._cache.nodes.get(name)
        wait = node and job_wait(node, self._cache.pods.by(node_of, name), self._cache.namespace)
        self._show(wait.message if wait else "")
        return not wait

    async def _look_again(self, item: Maintenance, index: int) -> Result | None:
        """Whatever asked for the work may have passed since. Return a result if the work ends here."""
        cache, status = self._cache, item.status
        is_old = status.has_waited or utcnow() > (status.started_at or utcnow()) + _FRESH
        check = next((step.until for step in item.spec.steps if step.until), None)
        if check and item.is_repair and is_old and not item.has_signal:
            call = Call(await self._node(item, index), item, f"again/{unix_time()}", version=item.spec.version or "")
            if not await run_action(cache, check.action, call, parse_duration(check.timeout)):
                return Result(code="Recovered")

        async def is_wanted() -> bool:
            await self._node(item, index)
            if why := await cache.look_again(cache.maintenances.get(item.name) or item):
                await self.unlock()
                self._show(why)
            return not why

        while item.rule and not (await until(is_wanted, every=_LOOK_AGAIN_SECONDS) and self._locked):
            await self._take_lock(item, adopt=True)
        return None

    async def _read_pools(self) -> None:
        for pool in await self._cache.client.list(POOLS):
            self._cache.pools.put(pool)

    async def run(self, item: Maintenance, index: int) -> Result:
        cache, step, entry = self._cache, step_at(item.spec, item.status, index), item.status.steps[index]
        action = cache.settings.actions.get(step.action)
        in_process = action is not None and action.job is None
        prepared, self._prepared = self._prepared, None
        await self._take_lock(item, adopt=not in_process)
        has_waited = prepared is None and await self._wait_to_repeat(item, index)
        if has_waited and (cache.maintenances.get(item.name) or item).terminating:
            return Result(code="NotDrained")
        await self._count_repair(item)
        try:
            node = await self._node(item, index)
        except _NodeGoneError:
            if prepared is None and (step.expect_reboot or item.spec.after_steps == "Remove"):
                return Result()  # an earlier leader's try has deleted it
            raise
        call = Call(node, item, f"{index}/{entry.attempt}", durable=True, version=entry.version)
        if node.uid != prepared and (result := await self._ended_meanwhile(call, index, in_process)):
            return result
        if (seconds := parse_duration(step.timeout)) and not has_waited:
            left = (after(entry.started_at or utcnow(), step.timeout) - utcnow()).total_seconds()
            seconds = max(round(left), min(seconds, _RESUMED_SECONDS))
        cache.client.before_write()
        self.started = (item, index) if in_process else None
        try:
            if step.daemon_set:
                await restart_pod(cache, self._engine.evictor, node, step.daemon_set, entry, seconds, self._show)
            elif step.action == OUT_OF_SERVICE and action is None:
                await fence(cache, item, node)
            else:
                await perform(cache, step.action, call, seconds, self._show)
        except ActionError as error:
            return Result(error=str(error), code="" if error.may_reboot else "NoReboot")
        return Result()

    async def _wait_to_repeat(self, item: Maintenance, index: int) -> bool:
        """An interrupted try is not repeated under the emergency stop or a person's hold. Return whether it waited."""
        cache, has_waited = self._cache, False
        key = Call(recorded_node(item), item, f"{index}/{item.status.steps[index].attempt}")
        if await cache.client.find(JOBS, job_name(key), cache.namespace):
            return False  # it has never stopped
        await self._read_pools()

        def may_repeat() -> bool:
            nonlocal has_waited
            node = cache.nodes.get(item.spec.node_name)
            if wait := stop_wait(cache.pools.values()) or (rule_wait(item, node) if node else None):
                self._show(wait.message)
                has_waited = True
            return not wait or (cache.maintenances.get(item.name) or item).terminating

        await until(may_repeat, cache.pools, cache.nodes, cache.maintenances)
        self._show("")
        return has_waited

    async def _count_repair(self, item: Maintenance) -> None:
        cache = self._cache
        if (node := cache.nodes.get(item.spec.node_name)) and node.uid == item.status.node_uid:
            with suppress(NotFoundError):
                await update(cache.client, NODES, node, partial(repair_patch, item, now=utcnow()), informer=cache.nodes)

    async def _ended_meanwhile(self, call: Call, index: int, in_process: bool) -> Result | None:
        """This try may have begun already, or its node is new. Return its result if the action must not run now."""
        cache, item = self._cache, call.maintenance
        if (await cache.client.get(MAINTENANCES, item.name)).status.steps[index].state != "Running":
            await asyncio.Future()  # that leader has stored its end, and the informer is about to cancel this
        rebooted = has_rebooted(call.node, item.status.steps[index].boot_id)
        if rebooted and step_at(item.spec, item.status, index).expect_reboot:
            return Result()
        if not in_process and await cache.client.find(JOBS, job_name(call), cache.namespace):
            return None
        fences = OUT_OF_SERVICE in (step.action for step in item.spec.steps[index + 1 : index + 2])
        if fences and item.has_signal and await why_alive(cache.client, call.node):
            return Result(code="NotDrained")  # it is prepared again, and then refused
        return await self._not_drained(item, index, call.node)

    async def await_reboot(self, item: Maintenance) -> Result:
        """Only holds the lock: the reboot shows in the node, on which the next decision is made."""
        with suppress(VacateError):
            await self._take_lock(item, adopt=True)
        return await asyncio.Future[Result]()

    async def check(self, item: Maintenance, index: int) -> Result:
        check, entry = step_at(item.spec, item.status, index).until, item.status.steps[index]
        assert check is not None
        await self._take_lock(item, adopt=True)
        error = ""

        async def passes() -> bool:
            nonlocal error
            node = await self._node(item, index)
            call = Call(node, item, f"check/{unix_time()}", version=entry.version)
            if error := await run_action(self._cache, check.action, call, parse_duration(check.timeout)):
                self._show(f"{check.action} to pass after {entry.action}: {error}")
            return not error

        left = (after(entry.started_at or utcnow(), check.within) - utcnow()).total_seconds()
        await until(passes, every=max(0.1, parse_duration(check.interval)), within=left)
        return Result(error=error)

    async def await_node(self, item: Maintenance) -> Result:
        cache, name, status = self._cache, item.spec.node_name, item.status
        boot_id = next((entry.boot_id for entry in item.status.steps if entry.attempt), "")
        await wait_until_back(
            cache.client,
            cache.nodes,
            cache.pods,
            name,
            Before(
                boot_id=boot_id,
                daemon_sets=status.daemon_sets,
                baseline=status.baseline,
                expect_changes=item.spec.expect_changes or (),
            ),
            lambda reason: self._show(f"node {name} to be back: {reason}"),
            lambda reason: cache.recorder.node(name, reason.code, reason.message, warning=True),
        )
        return Result(moved=cache.preemptions.added_to(status.moved or ()))

    async def await_recovery(self, item: Maintenance) -> Result:
        status, nodes = item.status, self._cache.nodes
        await wait_until_recovered(
            self._engine,
            status.moved or (),
            min(filter(None, (entry.started_at for entry in status.steps)), default=utcnow()),
            lambda: bool((node := nodes.get(item.spec.node_name)) and node.cordoned),
            lambda workload: self._cache.damage_of(item)[1].excuses(workload),
            lambda wait: self._show(f"a workload to recover: {wait}"),
        )
        return Result()

    async def unlock(self) -> None:
        lock, self._lock, self._locked, self._prepared = self._lock, None, False, None
        if lock:
            await lock.release()

    async def leave_locked(self) -> None:
        """For the next leader to adopt, with the Job or the reboot that it covers."""
        if self._lock:
            await self._lock.stop_renewing()

    async def finish_without_lease(self, running: Awaitable[Result]) -> None:
        """Let the started action end, and store how it did. The next leader waits for the lock meanwhile."""
        assert self.started is not None
        (item, index), client = self.started, self._cache.replica.client

        def decide(current: Maintenance) -> list[Patch] | None:
            tries = [(entry.state, entry.attempt) for entry in current.status.steps[index : index + 1]]
            if current.uid != item.uid or tries != [("Running", item.status.steps[index].attempt)]:
                return None
            status = outcomes.action_ended(current, current.status, index, result, None, utcnow())
            return whole_status(with_conditions(current, status, Code.RunningStep, utcnow()))

        try:
            result = await running
            for failures in itertools.count(1):
                try:
                    with suppress(NotFoundError):
                        current = await client.get(MAINTENANCES, item.name)
                        await update(client, MAINTENANCES, current, decide, subresource="status")
                    return
                except VacateError as error:
                    log.warning("cannot store the end of a step: %s", error)
                    await asyncio.sleep(backoff_seconds(failures))
        finally:
            await self.unlock()

    async def _take_lock(self, item: Maintenance, *, adopt: bool) -> None:
        if self._locked:
            return
        await self.unlock()
        replica, holder = self._cache.replica, holder_name(item.name, item.uid)
        expiry = min(EXPIRY_SECONDS, 2 * replica.lease_seconds)
        self._cache.client.before_write()
        self._lock = NodeLock(replica.client, item.spec.node_name, holder, adopt=adopt, expiry=expiry)
        with suppress(NotFoundError):  # then nobody can start work on it
            await self._lock.acquire(lambda reason: self._show(reason.message))
        self._locked = True
        self._show("")

    async def _node(self, item: Maintenance, index: int) -> Node:
        """From the API server. Once a retired Node has gone, a stand-in, unless the step could hit another machine."""
        cache, name, machine = self._cache, item.spec.node_name, item.status.machine
        if node := await cache.client.find(NODES, name):
            cache.nodes.put(node)
        if node and node.uid == item.status.node_uid and not is_other_machine(node, machine):
            return node
        if item.spec.after_steps != "Remove":
            raise _NodeGoneError(f"node {name} was deleted or replaced")
        address = machine and machine.address
        heir = node or next((n for n in cache.nodes.values() if placeholders(n)["address"] == address), None)
        action = cache.settings.actions.get(step_at(item.spec, item.status, index).action)
        if heir and not (action and action.goes_by_provider_id and is_other_machine(heir, machine)):
            raise _NodeGoneError(
                f"node {name} has gone, and a new Node, {heir.name}, has its name or address. "
                "Finish by hand, and let the action find its machine by {provider-id} alone"
            )
        return recorded_node(item)

    async def _not_drained(self, item: Maintenance, index: int, node: Node) -> Result | None:
        """Ask the API server: a stored status or a stale cache here could reboot a full node."""
        if not (node.uid and step_at(item.spec, item.status, index).needs_drain and item.spec.drain.enabled):
            return None
        if is_drained(item, item.status):
            check = await check_drained(self._cache.client, node.name, holder_of(item), config_of(self._cache, item))
            if check.drained:
                return None
            self._cache.recorder.node(
                node.name, "NotDrained", f"Maintenance {item.name}: {check.message}", warning=True
            )
            await asyncio.sleep(_NOT_DRAINED_SECONDS)
        return Result(code="NotDrained")
