"""The trigger contract. A `Controller` observes and decides; its `Context` schedules it, and acts on its decisions."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AbstractContextManager, AsyncExitStack, suppress
from typing import Any, Generic, TypeVar

from vacate.api.keys import OPERATION, UNFINISHED
from vacate.api.maintenance import Maintenance, Work
from vacate.api.pool import MaintenancePool
from vacate.api.rule import RULES, MaintenanceRule, RuleStatus
from vacate.errors import ApiError, NotFoundError
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES, T
from vacate.kube.objects import Node
from vacate.kube.replies import is_conflict, is_refusal
from vacate.kube.workqueue import WorkQueue
from vacate.kube.writes import Patch, patch_if_unchanged, set_finalizer, update
from vacate.maintenance.cache import Cache
from vacate.maintenance.validation import problem_with
from vacate.nodes.taints import set_taint, taint_patch
from vacate.tasks import Wakeup, gather, until
from vacate.triggers import memory
from vacate.triggers.costs import costs_of
from vacate.triggers.decision import Decision
from vacate.triggers.machines import Machines
from vacate.triggers.report import INVALID, RuleError, RuleReport, rule_reference
from vacate.triggers.requester import Requester, take_back
from vacate.triggers.requests import is_paused, is_untouched, over_max_nodes, rule_of, todo_taint
from vacate.triggers.window import Window, fills_window, group_of

S = TypeVar("S")
_WHOLE_RULE = ""  # the key in the work queue that is no node's name
_WORKERS = 8
_ANSWER_SECONDS = 2.0


def _is_uninitialized(node: Node) -> bool:
    """Its cloud has yet to say which machine it is."""
    taints = (taint.key for taint in node.spec.taints)
    return not node.spec.provider_id and "node.cloudprovider.kubernetes.io/uninitialized" in taints


class Controller(Generic[S]):
    """One rule's trigger. It is made anew when the rule is changed or deleted, and after one of its informers fails."""

    finalizes = False  # it sets the rule's finalizer itself, to finish what it began
    enforces_suspension = False  # it suspends again when someone clears spec.suspend
    windowed = False  # it may want every node at once, so its requests are made a window at a time
    steers = False  # its decisions taint nodes
    shares_status = False  # every replica writes to the rule's status

    def __init__(self, context: "Context", spec: S) -> None:
        self.context, self.cache, self.spec, self.template = context, context.cache, spec, context.rule.spec.template

    @classmethod
    async def run_for_all_rules(cls, cache: Cache) -> None:
        """Work that follows Maintenances and not a rule, for the whole of a leader's term."""

    async def start(self) -> None:
        """Check the spec, and open informers."""

    def observe(self, names: Collection[str]) -> None:
        """Update what holds for the whole rule. It sees all nodes that have changed before any is reconciled."""

    async def reconcile(self, name: str) -> float | None:
        """Decide for a node, which may be gone or not selected, and pass that to `context.apply`."""
        raise NotImplementedError

    async def reconcile_rule(self) -> float | None:
        """Writes that belong to no one node. Called after any change."""
        return None


class Context:
    """Runs one version of one rule. With `dryRun`, `apply` and `annotate_node` change nothing."""

    def __init__(self, cache: Cache, rules: Informer[MaintenanceRule], machines: Machines, report: RuleReport) -> None:
        self.machines = machines
        self.cache, self._rules, self.report, self.rule = cache, rules, report, report.rule
        self.dry_run = self.rule.spec.dry_run
        self._requester = Requester(cache.client, self.rule, cache.recorder, cache)
        self.selects = self._requester.selects
        self._queue = WorkQueue("rule-nodes", self._reconcile, workers=_WORKERS, on_result=self._on_result)
        # Apart, because they may have to be written on every node, and no request should wait for that.
        self._node_writes = WorkQueue("rule-node-labels", self._write_node, workers=4, on_result=self._on_node_result)
        self._wanted: dict[str, Decision] = {}  # by node, until its labels and taint are written
        self._taint = todo_taint(self.rule.name)
        self.costs = costs_of(cache, self.rule.spec.template)
        self._window = Window(self.enqueue, self.costs.of)
        self._stack = AsyncExitStack()
        self._informers: list[Informer[Any]] = []
        self._informer_failed = Wakeup()
        self._unobserved: set[str] = set()
        self._problems: dict[str, str] = {}  # the reason of each node's
        self._may_request = self._may_steer = True
        self._asking: dict[str, asyncio.Future[str]] = {}  # by node: who awaits the next decision
        self._too_many = ""  # why queued work is suspended, while maxNodes is exceeded

    # What a controller reads.

    def maintenance(self, node: str) -> Maintenance | None:
        """This rule's Maintenance for a node. It may be terminating."""
        found = self.cache.maintenances.get(self._requester.name_for(node))
        return found if found and rule_of(found) == self.rule.name else None

    def maintenances(self) -> list[Maintenance]:
        """All that carry this rule's label, whatever their names."""
        return self.cache.maintenances.by(rule_of, self.rule.name)

    @property
    def status(self) -> RuleStatus:
        """As it is now; `rule` is as it was when this version began."""
        return (self._rules.get(self.rule.name) or self.rule).status

    def answered(self, node: Node | None) -> list[str]:
        return memory.answered(node, self._requester.memory_key) if node else []

    def listen(self, informer: Informer[T], on_change: Callable[[T | None, T | None], None]) -> None:
        self._stack.enter_context(informer.listen(on_change, self._informer_failed.set))

    def enter(self, manager: AbstractContextManager[object]) -> None:
        """It is left when the controller ends."""
        self._stack.enter_context(manager)

    def on_end(self, callback: Callable[[], Awaitable[None]]) -> None:
        self._stack.push_async_callback(callback)

    async def watch(self, informer: Informer[T], on_change: Callable[[T | None, T | None], None]) -> Informer[T]:
        """Run an informer of the controller's own. If it fails, the controller is restarted."""
        self._informers.append(await self._stack.enter_async_context(informer))
        self.listen(informer, on_change)
        return informer

    def enqueue(self, *nodes: str) -> None:
        """Have these nodes observed and reconciled, and then the rule. Changes to a Node or Maintenance do so too."""
        self._unobserved.update(nodes)
        for name in (*nodes, _WHOLE_RULE):
            self._queue.enqueue(name)

    def enqueue_all(self) -> None:
        """Those with a Maintenance go first, so that the window counts them before it lets others in."""
        requested = [item.spec.node_name for item in self.maintenances()]
        names = sorted(node.name for node in self.cache.nodes.values())
        self.enqueue(*requested, *(sorted(names, key=self.costs.of) if self._controller.windowed else names))

    # What a controller reports.

    def require(self, problem: str) -> None:
        """A problem makes the rule Invalid, and stops it until it is edited."""
        if problem:
            raise RuleError(INVALID, problem)

    def check_template(self, work: Work | None = None) -> None:
        """If this controller cannot carry out the template, say so, and only follow what was requested earlier."""
        problem = problem_with(work or self.rule.spec.template, None, self.cache.settings)
        self.report.problem("InvalidTemplate", problem and f"template: {problem}")
        self._may_request = not problem

    def node_problem(self, node: str, reason: str, message: str) -> None:
        """Say what is wrong with a node, in place of what was said before. An empty message says that nothing is."""
        if (before := self._problems.pop(node, reason)) != reason:
            self.report.problem(before, "", node)
        if message:
            self._problems[node] = reason
        self.report.problem(reason, message, node)

    def count_signals(self, firing: Collection[str], selected: int, signal: str) -> bool:
        """While more than `maxNodes` have the signal, nothing is requested and no work starts. Return whether so."""
        message = over_max_nodes(self.rule, firing, selected, signal)
        self.report.problem("TooManyNodes", message)
        if bool(message) != bool(self._too_many):
            self._too_many = message and f"more nodes than maxNodes have the {signal}"
            self.enqueue_all()
        return bool(message)

    def announce(self, node: str, cause: str) -> None:
        self.report.did(self._requester.announce("Requested", node, cause).message)

    # What a controller changes.

    async def apply(self, name: str, decision: Decision) -> None:
        node, item = self.cache.nodes.get(name), self.maintenance(name)
        wanted = bool(decision.request) and not item and self.selects(node) and self._may_request and not self._too_many
        wanted &= not (node and _is_uninitialized(node))
        has_left = node and item and item.spec.steps and OPERATION not in item.labels and not self.selects(node)
        if item and has_left and is_untouched(item) and not is_paused(item):
            decision = Decision(withdraw="it no longer selects the node", answered=(), labels=decision.labels)
        if (asking := self._asking.pop(name, None)) and not asking.done():
            is_dry = "dryRun is set" if self.dry_run else ""
            asking.set_result(decision.withdraw or decision.objection or self._too_many or is_dry)
        self._wanted.pop(name, None)
        if node and self._node_patch(node, decision):
            self._wanted[name] = decision
            self._node_writes.enqueue(name)
        if self.dry_run:
            if item and is_untouched(item) and not is_paused(item) and await take_back(self.cache, item):
                self.report.did(self._requester.announce("Withdrawn", name, "dryRun is set").message)
            return self._pretend(name, decision.request if wanted else "")
        if node and self._controller.windowed and (wanted or (item and fills_window(item))):
            wanted &= self._window.enter(name, group_of(node, self.cache.pools.values()), force=not wanted)
        else:
            self._window.leave(name)
        if decision.request and not (item or wanted):
            return None
        enforce = self._controller.enforces_suspension
        applied = await self._requester.apply(name, node, item, decision, self._too_many, enforce=enforce)
        if applied and (did := applied.message or (decision.retry and f"retried {name} with {decision.retry}")):
            self.report.did(did)
        return None

    async def annotate_node(self, node: Node, annotations: Mapping[str, str | None]) -> None:
        """Only if the Node is as it was read. If not, it is reconciled again."""
        if annotations and not self.dry_run:
            patch = {"metadata": {"annotations": annotations}}
            await patch_if_unchanged(self.cache.client, NODES, node, patch, self.cache.nodes)

    async def set_finalizer(self, present: bool) -> bool:
        """Return whether it is there now. An idle rule has none, so that it can be deleted with no controller."""
        rule = self._rules.get(self.rule.name)
        if rule is None or rule.uid != self.rule.uid:
            return False
        return await set_finalizer(self.cache.client, RULES, self._rules, rule, UNFINISHED, present=present)

    def _pretend(self, node: str, cause: str) -> None:
        listed = self.report.would_request
        if cause and node not in listed:
            listed.add(node)
            self.report.did(self._requester.announce("DryRun", node, cause).message)
        elif node in listed and not cause:
            listed.remove(node)
            self.report.changed()

    def _node_patch(self, node: Node, decision: Decision) -> Patch | None:
        steers = self._may_request and self._may_steer and not self.dry_run
        patch = taint_patch(node, self._taint, present=decision.tainted and steers)
        labels = {key: value for key, value in decision.labels.items() if node.labels.get(key) != value}
        return (patch or {}) | {"metadata": {"labels": labels}} if labels and not self.dry_run else patch

    async def _write_node(self, name: str) -> None:
        def decide(node: Node) -> Patch | None:
            return self._node_patch(node, self._wanted[name]) if name in self._wanted else None

        if not (node := self.cache.nodes.get(name)):
            return
        try:
            with suppress(NotFoundError):
                await update(self.cache.client, NODES, node, decide, informer=self.cache.nodes)
        except ApiError as error:
            if not (is_refusal(error) and not is_conflict(error) and self._wanted.get(name, Decision()).tainted):
                raise
            if self._may_steer:
                message = f"pods may move more than once, since a taint was refused: {error}"
                self.cache.recorder.record(rule_reference(self.rule), "CannotSteer", message, warning=True)
            self._may_steer = False

    # What the runner calls.

    async def run(self, controller: Controller[Any]) -> None:
        """Until cancelled, or until an informer fails."""
        self._controller = controller
        async with self._stack:
            self._stack.callback(self.cache.supply_pools, self.rule.name, None)
            self._stack.callback(self.cache.report_damage, self.rule.name)
            if not controller.finalizes:
                await self.set_finalizer(False)  # the rule may have had another trigger before
            if not controller.steers:
                await self.remove_taints()
            await controller.start()
            self.report.failed(None)
            self.listen(self.cache.nodes, self._node_changed)
            self.listen(self.cache.maintenances, self._maintenance_changed)
            self.listen(self.cache.pools, self._pool_changed)
            self.enqueue_all()
            await gather((self._queue.run(), self._node_writes.run(), self._raise_informer_error()))

    async def look_again(self, node: str) -> str:
        """Decide for the node once more. Return why its first step may not start, or ""."""
        answer = self._asking[node] = asyncio.get_running_loop().create_future()
        self.enqueue(node)
        await asyncio.wait([answer], timeout=_ANSWER_SECONDS)
        return answer.result() if answer.done() else "it has not answered; its status says why"

    async def remove_taints(self) -> None:
        """For a rule that no longer steers pods."""
        for node in list(self.cache.nodes.values()):
            with suppress(NotFoundError):
                await set_taint(self.cache.client, node, self._taint, present=False, informer=self.cache.nodes)

    async def _raise_informer_error(self) -> None:
        failed = self._informer_failed
        raise await until(lambda: next((item.error for item in self._informers if item.error), None), wakeup=failed)

    async def _reconcile(self, key: str) -> float | None:
        while self._unobserved:
            names, self._unobserved = self._unobserved, set()
            try:
                self._controller.observe(names)
            except Exception:
                self._unobserved |= names  # nothing is decided from a part of the picture
                raise
        if (node := self.cache.nodes.get(key)) and self.machines.is_owed(node):
            return _ANSWER_SECONDS
        return await (self._controller.reconcile(key) if key else self._controller.reconcile_rule())

    def _on_result(self, key: str, error: Exception | None) -> None:
        if key:
            self.report.problem("RequestFailed", f"{key}: {error}" if error else "", key)
        else:
            self.report.failed(error)

    def _on_node_result(self, node: str, error: Exception | None) -> None:
        self.report.problem("NodeUpdateFailed", f"cannot label or taint {node}: {error}" if error else "", node)

    def _pool_changed(self, old: MaintenancePool | None, new: MaintenancePool | None) -> None:
        if self._controller.windowed and (old and old.spec) != (new and new.spec):
            self.enqueue_all()

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if node := new or old:
            self.enqueue(node.name)

    def _maintenance_changed(self, *versions: Maintenance | None) -> None:
        for item in versions:
            if item and rule_of(item) == self.rule.name:
                self.enqueue(item.spec.node_name)
