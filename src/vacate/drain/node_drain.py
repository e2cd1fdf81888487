"""Empties one cordoned node: judges its pods, starts their departures, and says when it is truly drained."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack

import msgspec

from vacate.drain.classify import Facts, Verdict, classify, daemon_set_of, refusal, warning
from vacate.drain.departure import Departure
from vacate.drain.events import DrainResult, Reporter, Wait
from vacate.drain.options import DrainOptions, Policy
from vacate.drain.scene import Engine, Scene
from vacate.drain.surge import SURGED
from vacate.drain.volumes import until_detached
from vacate.drain.workloads import workload_of
from vacate.durations import format_duration, utcnow
from vacate.errors import DrainError, DrainRefusedError, DrainTimeoutError, ForbiddenError
from vacate.kube.kinds import DAEMON_SETS, NODES, PODS, WORKLOADS
from vacate.kube.objects import CORDON_TAINT, Node, Owner, Pod, node_of
from vacate.tasks import Wakeup, gather, stop, task_group
from vacate.text import counted, name_some

COMEBACKS = 3
SETTLE_SECONDS = 2.0  # for a controller to replace a pod and the scheduler to place it


class NodeDrain:
    def __init__(self, engine: Engine, node: Node, options: DrainOptions, policy: Policy, report: Reporter) -> None:
        self._engine, self._client, self._node = engine, engine.client, node
        self._options, self._policy, self._report = options, policy, report
        self._live = options.dry_run == "none"
        self._arrivals: dict[str, Pod] = {}  # these four are keyed by UID
        self._departures: dict[str, Departure] = {}
        self._staying: dict[str, tuple[Pod, Verdict]] = {}
        self._gone: set[str] = set()
        self._tasks: list[asyncio.Task[None]] = []
        self._daemon_sets: dict[str, bool] = {}
        self._changed = Wakeup()
        self._wait: Wait | None = None
        self._last_departure = 0.0
        self._settled = 0  # how many departures have been given time to come back
        self._dismissed_version = ""
        self.saw_surge = options.surge

    async def run(self, deadline: float | None) -> DrainResult:
        """`deadline` is on the event loop's clock."""
        try:
            async with asyncio.timeout_at(deadline), AsyncExitStack() as stack:
                stack.enter_context(self._client.on_trouble(self._trouble_changed))
                await self._open(stack)
                stack.push_async_callback(lambda: stop(*self._tasks))
                await self._admit_arrivals()
                if self._options.dry_run != "client":
                    while not await self._step():
                        pass
        except TimeoutError:
            remaining = self.remaining()
            why = "".join(f"\n  {key}: {reason}" for key, reason in sorted(remaining.items()))
            left = f" with {counted(len(remaining), 'pod')} left" if remaining else ""
            waiting = f" ({self._wait})" if self._wait else ""
            message = f"timed out after {format_duration(self._options.timeout)}{left}{waiting}{why}"
            raise DrainTimeoutError(message, node=self._node.name, remaining=remaining) from None
        return self._result()

    def remaining(self) -> dict[str, str]:
        """The pods that have yet to go, or to be replaced, and why."""
        return {
            item.pod.key: str(item.wait or "the API server has not answered its eviction yet")
            for item in self._departures.values()
            if item.stuck or not item.done
        }

    async def _open(self, stack: AsyncExitStack) -> None:
        views, name, enter = self._engine.views, self._node.name, stack.enter_async_context
        async with task_group() as group:
            opening_nodes = group.create_task(enter(views.node(name)))
            opening_pods = group.create_task(enter(views.pods_on(name)))
            opening_budgets = group.create_task(enter(views.budgets()))
        nodes, pods, budgets = opening_nodes.result(), opening_pods.result(), opening_budgets.result()
        self._scene = Scene(self._engine, name, self._options, self._policy, self._report, nodes, budgets)
        self._pods = pods
        stack.enter_context(pods.listen(self._pod_changed, self._changed.set))
        stack.enter_context(nodes.listen(self._node_changed, self._changed.set))
        if budgets is not None:
            stack.enter_context(budgets.listen(self._engine.gate.budget_changed))
        for pod in pods.by(node_of, name):
            self._pod_changed(None, pod)

    def _pod_changed(self, old: Pod | None, pod: Pod | None) -> None:
        known = pod or old
        if not known or known.spec.node_name != self._node.name or known.uid in self._gone:
            return
        if pod is None:
            self._forget(known.uid)
        elif departure := self._departures.get(pod.uid):
            departure.pod = pod
            departure.changed.set()
        elif pod.uid not in self._staying:
            self._arrivals[pod.uid] = pod
            self.saw_surge = self.saw_surge or SURGED in pod.labels
            self._changed.set()

    def _forget(self, uid: str) -> None:
        self._gone.add(uid)
        self._arrivals.pop(uid, None)
        self._staying.pop(uid, None)
        if departure := self._departures.get(uid):
            departure.gone = True
            departure.changed.set()

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if (node := new or old) and node.name == self._node.name:
            self._changed.set()
            if old and new and old.unreachable != new.unreachable:
                for departure in self._departures.values():
                    departure.changed.set()

    def _trouble_changed(self) -> None:
        if trouble := self._client.trouble:
            self._waits(Wait("ApiServer", trouble))
        elif self._wait and self._wait.code == "ApiServer":
            self._waits(None)

    def _waits(self, wait: Wait | None) -> None:
        if wait != self._wait:
            self._wait = wait
            self._report("waiting", "", wait.code, wait.message) if wait else self._report("resumed")

    async def _judge(self, pods: list[Pod]) -> list[tuple[Pod, Verdict]]:
        async def look_up(key: str) -> None:
            namespace, _, name = key.partition("/")
            self._daemon_sets[key] = await self._client.find(DAEMON_SETS, name, namespace) is not None

        # Ask only about the DaemonSets that matter: kubectl needs no right to those of unselected pods.
        assumed = Facts(utcnow(), {key: True for pod in pods if (key := daemon_set_of(pod))})
        needed = {
            key
            for pod in pods
            if (key := daemon_set_of(pod)) and classify(pod, assumed, self._options).code == "DaemonSetPod"
        }
        await gather(map(look_up, needed - self._daemon_sets.keys()))
        facts = Facts(assumed.now, self._daemon_sets)
        judged = [
            (
                pod,
                Verdict("skip", "Kept", why)
                if (why := self._policy.keep(pod))
                else classify(pod, facts, self._options),
            )
            for pod in pods
        ]
        if any(verdict.action == "evict" for _, verdict in judged) and not await self._engine.evictor.available():
            delete = msgspec.structs.replace
            return [(pod, delete(v, action="delete") if v.action == "evict" else v) for pod, v in judged]
        return judged

    async def _admit_arrivals(self) -> None:
        """Every pod is judged before any of them is touched."""
        first = not (self._departures or self._staying or self._gone)
        judged = await self._judge(sorted(self._arrivals.values(), key=lambda pod: pod.key))
        judged = [(self._arrivals.pop(pod.uid), verdict) for pod, verdict in judged if pod.uid in self._arrivals]
        if refused := refusal(judged):
            blocked = {pod.key: verdict.reason for pod, verdict in judged if verdict.action == "block"}
            message = f"a pod arrived during the drain: {refused}" if self._tasks else refused
            raise DrainRefusedError(message, node=self._node.name, remaining=self.remaining() | blocked)
        if first:
            self._report("draining")
        if text := warning(judged):
            self._report("warning", message=text)
        for pod, verdict in judged:
            if verdict.action == "skip":
                self._staying[pod.uid] = (pod, verdict)
                self._report("skipped", pod.key, verdict.code, verdict.reason)
                continue
            self._departures[pod.uid] = Departure(self._scene, pod, verdict, self._comeback(pod))
            self._report("queued", pod.key, verdict.code, verdict.reason)
            if self._options.dry_run == "client" and verdict.action != "wait":
                self._report("evicting", pod.key)

    def _comeback(self, pod: Pod) -> int:
        if not self._tasks:
            return 0
        workload = workload_of(pod) or pod.key
        earlier = [
            item.comeback + 1
            for item in self._departures.values()
            if item.started and (workload_of(item.pod) or item.pod.key) == workload
        ]
        if (count := max(earlier, default=0)) >= COMEBACKS:
            cause = "tolerates the cordon" if pod.tolerates(CORDON_TAINT) else "names this node in its spec"
            raise DrainError(
                f"{workload} came back to the node {count} times, now as pod {pod.key}: it {cause}. "
                "Change that, or leave it there with --skip",
                node=self._node.name,
                remaining=self.remaining() | {pod.key: cause},
            )
        return count

    async def _step(self) -> bool:
        """Act on what has changed, then wait for the next change. True once the node is drained."""
        if error := self._pods.error or self._scene.nodes.error:
            raise error
        for task in self._tasks:
            if task.done():
                task.result()
        if self._live:
            await self._check_cordon()
        if self._arrivals:
            await self._admit_arrivals()
            return False
        if self._start_tier():
            await self._changed.wait()
            return False
        self._raise_if_stuck()
        return not self._live or await self._confirm()

    async def _check_cordon(self) -> None:
        node = self._scene.node
        version = node.metadata.resource_version if node else "none"
        if not (node and node.cordoned and node.uid == self._node.uid) and version != self._dismissed_version:
            # A shared mirror may not show our own cordon yet.
            self._require_cordoned(await self._client.find(NODES, self._node.name))
            self._dismissed_version = version

    def _require_cordoned(self, node: Node | None) -> None:
        if node is None or node.uid != self._node.uid:
            code, problem = "NodeDeleted", "the node was deleted during the drain"
        elif not node.cordoned:
            code, problem = (
                "Uncordoned",
                "someone uncordoned the node during the drain, so evictions were stopped",
            )
        else:
            return
        self._report("warning", code=code, message=f"node {self._node.name} is no longer cordoned")
        raise DrainError(problem, node=self._node.name, remaining=self.remaining())

    def _start_tier(self) -> bool:
        """Start the pods whose turn has come. Return whether any is under way."""
        unfinished = [item for item in self._departures.values() if item.stuck or not item.done]
        present = [item for item in unfinished if not item.gone]
        current = min((item.tier for item in present), default=None)
        for item in unfinished:
            if item.started:
                continue
            if item.gone or item.tier == current or not self._live:
                item.started = True
                if self._live or item.verdict.action != "wait":
                    self._tasks.append(task := asyncio.create_task(item.run(), name=f"departure of {item.pod.key}"))
                    task.add_done_callback(self._departed)
                else:
                    item.done = True
            else:
                item.waits(Wait("EarlierTier", "it goes after the pods of earlier tiers"))
        return any(item.started and not item.done for item in unfinished)

    def _departed(self, _: object) -> None:
        self._last_departure = time.monotonic()
        self._changed.set()

    def _raise_if_stuck(self) -> None:
        stuck = {item.pod.key: item.stuck for item in self._departures.values() if item.stuck and not item.gone}
        for error in stuck.values():
            if isinstance(error.__cause__, ForbiddenError):
                raise error.__cause__
        if stuck:
            why = "".join(f"\n  {key}: {error}" for key, error in sorted(stuck.items()))
            message = f"cannot remove {counted(len(stuck), 'pod')}{why}"
            raise DrainError(message, node=self._node.name, remaining=self.remaining())

    async def _confirm(self) -> bool:
        """Ask the server itself, since a mirror may lag: "drained" must be true when said."""
        if len(self._departures) > self._settled:
            departed, self._settled = list(self._departures.values())[self._settled :], len(self._departures)
            if returning := await self._may_return(item.pod for item in departed):
                self._waits(Wait("MayReturn", f"checking that {name_some(returning)} does not come back"))
                while not self._arrivals and (left := self._last_departure + SETTLE_SECONDS - time.monotonic()) > 0:
                    await self._changed.wait(left)
                self._waits(None)
                return False
        name = self._node.name
        if self._options.wait_for_volumes:
            await until_detached(self._engine, name, [pod for pod, _ in self._all_staying()], self._waits)
            self._waits(None)
        node = asyncio.ensure_future(self._client.find(NODES, name))
        pods = asyncio.ensure_future(self._client.list(PODS, fields=f"spec.nodeName={name}"))
        await gather([node, pods])
        self._require_cordoned(node.result())
        for pod in pods.result():
            if pod.uid not in self._departures:
                self._pod_changed(None, pod)
        return not self._arrivals

    async def _may_return(self, pods: Iterable[Pod]) -> set[str]:
        """The workloads whose next pod could land here in spite of the cordon."""
        tolerant: set[str] = set()
        bound: dict[tuple[str, Owner], str] = {}
        for pod in pods:
            if (owner := pod.controller) and not pod.finished:
                if pod.metadata.created_bound:
                    bound[pod.namespace, owner] = str(workload_of(pod))
                elif pod.tolerates(CORDON_TAINT):
                    tolerant.add(str(workload_of(pod)))

        async def pins(namespace: str, owner: Owner) -> bool:
            if not (kind := WORKLOADS.get((owner.api_version, owner.kind))):
                return True
            try:
                found = await self._client.find(kind, owner.name, namespace)
            except ForbiddenError:
                return True
            return found is not None and found.spec.template.spec.node_name == self._node.name

        pinned = await gather(pins(*key) for key in bound)
        return tolerant | {name for name, is_pinned in zip(bound.values(), pinned, strict=True) if is_pinned}

    def _all_staying(self) -> list[tuple[Pod, Verdict]]:
        kept = [
            (d.pod, d.verdict) for d in self._departures.values() if d.verdict.action in ("skip", "wait") and not d.gone
        ]
        return [*self._staying.values(), *kept]

    def _result(self) -> DrainResult:
        removed = (item.pod.key for item in self._departures.values() if item.verdict.action in ("evict", "delete"))
        left = {pod.key: verdict.reason for pod, verdict in self._all_staying()}
        return DrainResult(self._node.name, tuple(sorted(removed)), dict(sorted(left.items())))
