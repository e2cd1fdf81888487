"""Empties one cordoned node: classifies its pods, starts their evictions, and says when it is truly drained."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, nullcontext, suppress

from vacate.api.keys import SURGED
from vacate.backoff import backoff_seconds
from vacate.clock import monotonic, utcnow
from vacate.drain.check import DrainCheck, compare, facts_about, is_ours, returned_to
from vacate.drain.comebacks import endless, may_return
from vacate.drain.conditions import reporting_conditions
from vacate.drain.config import DrainConfig
from vacate.drain.context import DrainContext, Engine
from vacate.drain.cordoning import clean_up
from vacate.drain.events import DrainResult, Event, OnEvent, Reporter, error_code
from vacate.drain.filters import REFUSALS, Facts, Verdict, classify, refusal, stays_if_it_returns, warning
from vacate.drain.pod_eviction import PodEviction
from vacate.drain.progress import OnProgress, Progress, by_reason, progress_of
from vacate.drain.room import GaveWayError
from vacate.drain.surge import surge_owner, undo_surges
from vacate.drain.tracker import PodTracker
from vacate.drain.volumes import until_detached
from vacate.drain.workloads import lineage
from vacate.durations import format_duration
from vacate.errors import DrainError, DrainRefusedError, DrainTimeoutError, ForbiddenError, VacateError
from vacate.kube.kinds import NAMESPACES, NODES, PODS
from vacate.kube.objects import Node, Pod, node_of
from vacate.kube.writes import update
from vacate.nodes.cordon import read_node
from vacate.nodes.record import Holder, returned_patch
from vacate.tasks import Wakeup, stop, task_group, until
from vacate.text import counted, name_some
from vacate.waits import Code, Wait

SETTLE_SECONDS = 2.0  # for a controller to replace a pod and the scheduler to place it
QUIET_SECONDS = 2.0  # a proxy may be holding the watch back, so a quiet wait lists the pods; the pause then doubles
_LONGEST_QUIET_SECONDS = 30.0
_CATCH_UP_SECONDS = 1.0
_PROGRESS_SECONDS = 0.05  # the changes within this time are reported as one


class NodeDrain:
    """`holder` is whose cordon the node must stay under. With None, any cordon will do."""

    def __init__(
        self,
        engine: Engine,
        node: Node,
        holder: Holder | None,
        config: DrainConfig,
        on_event: OnEvent | None,
        on_progress: OnProgress | None,
    ) -> None:
        self._engine, self._client, self._node = engine, engine.client, node
        self._holder, self._config, self._live = holder, config, config.dry_run == "none"
        self._on_event, self._on_progress = on_event, on_progress
        self._report = Reporter(node.name, self._send_event)
        self._changed, self._progressed = Wakeup(), Wakeup()
        self._progress = Progress(node.name)
        self._tracker = PodTracker(node.name, self._changed.set)
        self._tasks: list[asyncio.Task[None]] = []
        self._wait: Wait | None = None
        self._daemon_sets: dict[str, bool] = {}
        self._returned = set(returned_to(node, holder))
        self._settled: set[str] = set()  # the UIDs of the evicted pods that have been given time to come back
        self._quiet_waits = 0
        self._dismissed: str | None = None  # a version of the node that only a lagging informer showed as uncordoned
        self._surge_owner, self._saw_surge = surge_owner(holder), config.surge

    async def run(self, started: float | None = None) -> DrainResult:
        """The timeout runs from `started`, on the loop's clock. After a success it may be run again.

        However it ends, short of a kill, it leaves no surge of its own behind.
        """
        started = monotonic() if started is None else started
        reports = self._config.report_node_conditions and self._live
        try:
            async with reporting_conditions(self._client, self._node.name, self._report) if reports else nullcontext():
                await self._run(started + self._config.timeout if self._config.timeout else None)
        except GaveWayError as error:
            self._report("warning", code=error_code(error), message=f"node {self._node.name}: {error}")
            raise
        except VacateError as error:
            self._report("failed", code=error_code(error), message=str(error))
            raise
        except asyncio.CancelledError:
            remaining = self._tracker.remaining()
            message = f"interrupted with {counted(len(remaining), 'pod')} left{by_reason(remaining)}"
            self._report("failed", code="Interrupted", message=message)
            raise
        finally:
            if self._saw_surge and self._live:
                undo = undo_surges(self._client, self._node.name, self._report, self._surge_owner)
                await clean_up(undo, "undo its surge", self._report)
        self._report("drained")
        return self._tracker.result()

    async def check(self) -> DrainCheck:
        """Ask the server itself, since an informer may lag."""
        before = self._tracker.present()
        node, pods = await read_node(self._client, self._node.name)
        self._tracker.catch_up(before, pods)
        return compare(node, pods, self._holder, self._config, Facts(utcnow(), self._daemon_sets, self._returned))

    async def _run(self, deadline: float | None) -> None:
        timeout = asyncio.timeout_at(deadline)
        try:
            async with timeout, AsyncExitStack() as stack:
                stack.callback(self._publish)
                stack.enter_context(self._client.on_trouble(self._trouble_changed))
                stack.enter_context(self._engine.draining([self._node.name], self._config))
                async with task_group() as group:
                    publishing = group.create_task(self._keep_publishing(), name=f"progress of {self._node.name}")
                    await self._open(stack)
                    stack.push_async_callback(self._stop_evictions)
                    await self._admit_arrivals(first=True)
                    while self._config.dry_run != "client" and not await self._step():
                        pass
                    publishing.cancel()
        except TimeoutError:
            if not timeout.expired():
                raise  # a callback's own
            remaining = self._tracker.remaining()
            left = f" with {counted(len(remaining), 'pod')} left" if remaining else ""
            waiting = f" ({self._wait})" if self._wait else "" if remaining else " (the API server is slow to answer)"
            message = f"timed out after {format_duration(self._config.timeout)}{left}{waiting}{by_reason(remaining)}"
            raise DrainTimeoutError(message, node=self._node.name, remaining=remaining) from None

    async def _stop_evictions(self) -> None:
        self._saw_surge = self._saw_surge or self._context.has_surged
        await stop(*self._tasks)

    async def _open(self, stack: AsyncExitStack) -> None:
        informers, name, enter = self._engine.informers, self._node.name, stack.enter_async_context
        async with task_group() as group:
            opening_nodes = group.create_task(enter(informers.node(name)))
            opening_pods = group.create_task(enter(informers.pods_on(name)))
            opening_pdbs = group.create_task(enter(informers.pdbs()))
        nodes, pods, pdbs = opening_nodes.result(), opening_pods.result(), opening_pdbs.result()
        unprotected: frozenset[str] = frozenset()  # this way round, so that a namespace made later is protected
        if (protected := self._config.protected_namespaces) is not None:
            namespaces = await self._client.list(NAMESPACES)
            unprotected = frozenset(item.name for item in namespaces if not protected.matches(item.labels))
        self._context = DrainContext(
            self._engine, name, self._config, self._report, nodes, pods, pdbs, unprotected, self._surge_owner
        )
        stack.enter_context(pods.listen(self._tracker.pod_changed, self._changed.set))
        stack.enter_context(nodes.listen(self._node_changed, self._changed.set))
        if pdbs is not None:
            stack.enter_context(pdbs.listen(self._engine.limiter.pdb_changed))
        for pod in pods.by(node_of, name):
            self._tracker.pod_changed(None, pod)

    async def _step(self) -> bool:
        """Act on what has changed, then wait for the next change. True once the node is drained."""
        if error := self._context.pods.error or self._context.nodes.error:
            raise error
        for task in self._tasks:
            if task.done():
                task.result()
        if self._live:
            await self._check_cordon()
        if self._tracker.arrivals:
            await self._admit_arrivals(first=False)
            return False
        if self._start_tier():
            await self._wait_for_change()
            return False
        self._raise_if_stuck()
        return not self._live or (await self._nothing_returns() and await self._confirm())

    async def _admit_arrivals(self, *, first: bool) -> None:
        """Every pod is classified before any of them is touched."""
        arrivals = self._tracker.arrivals
        verdicts = await self._classify(sorted(arrivals.values(), key=lambda pod: pod.key))
        verdicts = [(arrivals.pop(pod.uid), verdict) for pod, verdict in verdicts if pod.uid in arrivals]
        if refused := refusal(verdicts, self._config):
            blocked = {pod.key: verdict.reason for pod, verdict in verdicts if verdict.action == "block"}
            message = refused if first else f"a pod arrived during the drain: {refused}"
            error = DrainRefusedError(message, node=self._node.name, remaining=self._tracker.remaining() | blocked)
            error.options = tuple(sorted({REFUSALS[v.code][1] for _, v in verdicts if v.action == "block"}))
            raise error
        if first:
            self._report("draining")
        if text := warning(verdicts):
            self._report("warning", message=text)
        for pod, verdict in verdicts:
            self._admit(pod, verdict)

    async def _classify(self, pods: Sequence[Pod]) -> list[tuple[Pod, Verdict]]:
        config, holder = self._config, self._holder
        self._saw_surge = self._saw_surge or any(SURGED in pod.labels for pod in pods)
        if back := {lineage(pod) for pod in pods if stays_if_it_returns(pod, config) and self._tracker.comebacks(pod)}:
            self._returned |= back
            if holder and self._live:  # so that any process can tell later that these may stay
                node = self._context.node or self._node
                await update(self._client, NODES, node, lambda current: returned_patch(current, holder, back))
        facts = await facts_about(self._client, pods, config, self._returned)
        self._daemon_sets |= facts.daemon_sets
        verdicts = [(pod, classify(pod, facts, config)) for pod in pods]
        if all(verdict.action != "evict" for _, verdict in verdicts) or await self._engine.evictor.available():
            return verdicts
        if not config.delete_without_eviction_api:
            message = "the API server lists no pods/eviction, and deleting pods would bypass their PDBs"
            fix = "Set allowBudgetBypass in the controller's configuration to allow that"
            raise DrainRefusedError(f"{message}. {fix}", node=self._node.name)
        return [(pod, Verdict("delete", v.code, v.reason) if v.action == "evict" else v) for pod, v in verdicts]

    def _admit(self, pod: Pod, verdict: Verdict) -> None:
        if verdict.action == "skip":
            self._tracker.staying[pod.uid] = (pod, verdict)
            if verdict.code == "CameBack":
                self._report("warning", pod.key, verdict.code, f"leaving pod {pod.key}: {verdict.reason}")
            self._report("skipped", pod.key, verdict.code, verdict.reason)
            return
        comebacks = self._tracker.comebacks(pod)
        if cause := endless(pod, comebacks):
            message = f"{lineage(pod)} came back to the node {comebacks} times, now as pod {pod.key}: {cause}"
            fix = f"Change that, or leave it there with {self._config.spell('skip')}"
            raise self._error(f"{message}. {fix}", {pod.key: cause})
        self._tracker.evictions[pod.uid] = PodEviction(self._context, pod, verdict, comebacks)
        self._report("queued", pod.key, verdict.code, verdict.reason)
        if self._config.dry_run == "client" and verdict.removes:
            self._report("evicting", pod.key)

    async def _check_cordon(self) -> None:
        node = self._context.node
        version = node.metadata.resource_version if node else ""
        if not (node and node.uid == self._node.uid and is_ours(node, self._holder)) and version != self._dismissed:
            # A shared informer may not show our own cordon yet.
            self._dismissed = version
            self._require_cordon(await self._client.find(NODES, self._node.name))

    def _require_cordon(self, node: Node | None) -> None:
        if node is None or node.uid != self._node.uid:
            code, problem = "NodeDeleted", "the node was deleted during the drain"
        elif not is_ours(node, self._holder):
            code, problem = "Uncordoned", "someone uncordoned the node during the drain, so evictions were stopped"
        else:
            return
        self._report("warning", code=code, message=f"node {self._node.name} is no longer under this drain's cordon")
        raise self._error(problem)

    def _start_tier(self) -> bool:
        """Start the evictions of the earliest tier that has pods left. Return whether any is under way."""
        unfinished = self._tracker.unfinished()
        current = min((item.tier for item in unfinished if not item.gone), default=None)
        for item in unfinished:
            if item.started:
                continue
            if item.gone or item.tier == current or not self._live:
                item.started = True
                self._tasks.append(task := asyncio.create_task(item.run(), name=f"eviction of {item.pod.key}"))
                task.add_done_callback(self._changed.set)
                task.add_done_callback(self._progressed.set)
            else:
                item.waits(Wait(Code.EarlierTier, "it goes after the pods of earlier tiers"))
        return any(item.started and not item.done for item in unfinished)

    async def _wait_for_change(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(backoff_seconds(self._quiet_waits + 1, QUIET_SECONDS, _LONGEST_QUIET_SECONDS)):
                return await self._changed.wait()
        if any(item.awaits_its_end for item in self._tracker.unfinished()):
            before = self._tracker.present()
            pods = await self._client.list(PODS, fields=f"spec.nodeName={self._node.name}")
            missed = self._tracker.catch_up(before, pods)
            self._quiet_waits = 0 if missed else self._quiet_waits + 1
        return None

    def _raise_if_stuck(self) -> None:
        stuck = {item.pod.key: item.stuck for item in self._tracker.unfinished() if item.stuck}
        for error in stuck.values():
            if isinstance(error.__cause__, ForbiddenError):
                raise error.__cause__
        if stuck:
            raise self._error(f"cannot remove {counted(len(stuck), 'pod')}{by_reason(stuck)}")

    async def _nothing_returns(self) -> bool:
        """Give the workloads that can get past the cordon a moment to do so. False if it had to wait."""
        evictions = self._tracker.evictions
        evicted = [item for uid, item in evictions.items() if uid not in self._settled and item.verdict.removes]
        returning = await may_return(self._client, self._node.name, (item.pod for item in evicted)) - self._returned
        if returning:
            left = max(item.done_at for item in evicted) + SETTLE_SECONDS - monotonic()
            self._waits(Wait(Code.MayReturn, f"checking that {name_some(returning)} does not come back"))
            await until(lambda: self._tracker.arrivals, wakeup=self._changed, within=left)
            self._waits(None)
        if not self._tracker.arrivals:  # one workload's return says nothing about another's
            self._settled.update(item.pod.uid for item in evicted)
        return not returning

    async def _confirm(self) -> bool:
        """A drain must be true when it is reported."""
        tracker = self._tracker
        if self._config.wait_for_volumes or self._config.volumes_by_default:
            evicted = [item.pod for item in tracker.evictions.values() if item.verdict.removes]
            await until_detached(self._context, evicted, [pod for pod, _ in tracker.left().values()], self._waits)
            self._waits(None)
        check = await self.check()
        self._require_cordon(check.node)
        tracker.classify_again(check.remaining)
        if check.remaining and not tracker.arrivals:
            self._waits(Wait(Code.CatchingUp, f"the server still lists {name_some(check.remaining)} on the node"))
            await self._changed.wait(_CATCH_UP_SECONDS)
            return False
        self._waits(None)
        return not tracker.arrivals

    def _error(self, message: str, more: Mapping[str, str] | None = None) -> DrainError:
        return DrainError(message, node=self._node.name, remaining={**self._tracker.remaining(), **(more or {})})

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if (node := new or old) and node.name == self._node.name:
            self._dismissed = None
            self._changed.set()
            if old and new and old.unreachable != new.unreachable:
                for eviction in self._tracker.evictions.values():
                    eviction.changed.set()

    def _trouble_changed(self) -> None:
        if trouble := self._client.trouble:
            self._waits(Wait(Code.ApiServer, trouble))
        elif self._wait and self._wait.code == Code.ApiServer:
            self._waits(None)

    def _waits(self, wait: Wait | None) -> None:
        if wait == self._wait:
            return
        self._wait = wait
        if wait:
            self._report("waiting", code=wait.code, message=wait.message)
        else:
            self._report("resumed")

    def _send_event(self, event: Event) -> None:
        self._progressed.set()
        if self._on_event:
            self._on_event(event)

    async def _keep_publishing(self) -> None:
        while self._on_progress:
            await self._progressed.wait()
            await asyncio.sleep(_PROGRESS_SECONDS)
            self._publish()

    def _publish(self) -> None:
        if (
            self._on_progress
            and (new := progress_of(self._node.name, self._wait, self._tracker.states())) != self._progress
        ):
            self._progress = new
            self._on_progress(new)
