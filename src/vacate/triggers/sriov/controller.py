"""Watches the operator's objects, and carries out the handshake."""

import asyncio
from collections.abc import Iterable, Mapping

from vacate.admission.pools import Pool
from vacate.api.keys import BEFORE_DRAIN, DRAIN_AGAIN, DRAINER, MACHINE_POOL, REQUEST
from vacate.api.maintenance import MAINTENANCES, Maintenance
from vacate.api.rule import maintenance_name
from vacate.api.triggers import SriovTrigger
from vacate.drain.check import check_drained
from vacate.errors import NotFoundError, VacateError
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES, Kind
from vacate.kube.objects import Node, Object
from vacate.kube.writes import patch_if_unchanged
from vacate.maintenance.holder import holder_of
from vacate.maintenance.lifecycle.drains import config_of
from vacate.text import name_some, printable
from vacate.triggers.context import Controller
from vacate.triggers.decision import Decision
from vacate.triggers.report import RuleError
from vacate.triggers.sriov import decide as handshake
from vacate.triggers.sriov import openshift
from vacate.triggers.sriov.decide import CURRENT, DESIRED, DRAIN_COMPLETE, IDLE, STATE, Case
from vacate.triggers.sriov.locks import Locks
from vacate.triggers.sriov.pools import POOL_CONFIGS, read_pools

NODE_STATES = Kind("sriovnetwork.openshift.io/v1", "sriovnetworknodestates", Object)
_LOCK_SECONDS = 1.0
_EVENTS = {handshake.DRAINING: "node drain started", DRAIN_COMPLETE: "node drain completed", IDLE: "node released"}


class SriovController(Controller[SriovTrigger]):
    finalizes = True

    async def start(self) -> None:
        context, client = self.context, self.cache.client
        context.require(handshake.template_problem(self.template))
        self._pools: list[Pool] = []
        self._warned: dict[str, str] = {}  # by node: the last warning, so that it is not repeated
        self._obstacles: dict[str, str] = {}  # by node
        self._machines: openshift.MachinePools | None = None
        # The finalizer and a MachineConfigPool's pause are set just before the Maintenance shows a need for them.
        self._lock = asyncio.Lock()
        self._node_locks = Locks(self.cache, context.enqueue)
        context.on_end(self._node_locks.leave)
        try:
            self._states = await context.watch(Informer(client, NODE_STATES, self.spec.namespace), self._state_changed)
            self._configs = await context.watch(Informer(client, POOL_CONFIGS, self.spec.namespace), self._supply_pools)
            if await openshift.has_machine_pools(client):
                informer = await context.watch(Informer(client, openshift.MACHINE_POOLS), self._machine_pool_changed)
                self._machines = openshift.MachinePools(client, informer)
        except NotFoundError as error:
            message = f"cannot list the SR-IOV network operator's resources ({error}). Install it, or delete this rule"
            raise RuleError("MissingCRD", message) from None
        context.listen(self.cache.maintenances, self._maintenance_changed)
        self._supply_pools()

    def _state_changed(self, old: Object | None, new: Object | None) -> None:
        if state := new or old:
            self.context.enqueue(state.name)

    def _maintenance_changed(self, old: Maintenance | None, new: Maintenance | None) -> None:
        """When another rule's Maintenance goes, the handshake becomes ours to finish."""
        if old and not new and REQUEST in old.annotations:
            self.context.enqueue(old.spec.node_name)

    def _machine_pool_changed(self, *_: object) -> None:
        self.context.enqueue(*(item.spec.node_name for item in self.context.maintenances()))

    def _supply_pools(self, *_: object) -> None:
        context = self.context
        self._pools = read_pools(context.rule.name, self._configs.values())
        self.cache.supply_pools(context.rule.name, self._pools)
        problems = (f"pool {pool.name} admits nothing: {pool.problem}" for pool in self._pools if pool.problem)
        context.report.problem("InvalidPool", "; ".join(problems))
        context.enqueue_all()

    def _state(self, node: str) -> Object | None:
        return self._states.get(f"{self.spec.namespace}/{node}")

    async def reconcile_rule(self) -> None:
        """Keep the rule for as long as its loss would leave a daemon waiting or a MachineConfigPool paused."""
        context, rule = self.context, self.context.rule
        empty = f"namespace {self.spec.namespace} has no SriovNetworkNodeState. Is it the operator's?"
        context.report.problem("NoNodeStates", "" if len(self._states) else empty)
        async with self._lock:
            await self._resume_machine_pools()
            busy = {item.spec.node_name for item in context.maintenances()}
            busy.update(state.name for state in self._states.by(_drainer_of, rule.name))
            why = f"it goes once the config daemon has finished with {name_some(busy)}"
            context.report.problem("Deleting", why if busy and rule.terminating else "")
            paused = self._machines is not None and self._machines.any_paused and not rule.terminating
            await context.set_finalizer(not context.dry_run and (bool(busy) or paused))

    async def _resume_machine_pools(self) -> None:
        if self._machines is None or self.context.dry_run:
            return
        nodes: Iterable[Node] = self.cache.nodes.values()
        if self.context.rule.terminating:  # a node that is only waiting would now wait for ever
            nodes = [
                n for n in nodes if (state := self._state(n.name)) and state.annotations.get(CURRENT, IDLE) != IDLE
            ]
        try:
            await self._machines.resume_idle(nodes, self.context.maintenances())
        except VacateError as error:
            raise RuleError("ResumeFailed", f"cannot unpause a MachineConfigPool: {error}") from None

    async def reconcile(self, name: str) -> float | None:
        """Make one write. It comes back as a change, which calls for the next."""
        context, node, state = self.context, self.cache.nodes.get(name), self._state(name)
        drainer = _drainer_of(state) if state else ""
        mine = drainer == context.rule.name
        case = Case(
            trigger=self.spec,
            template=self.template,
            node=node,
            state=state,
            maintenance=context.maintenance(name),
            selected=context.selects(node) and not context.rule.terminating,
            pools=tuple(pool.name for pool in self._pools if node and pool.selects(node)),
            owes_idle=mine,
            rival=drainer if not mine and self.cache.maintenances.get(maintenance_name(drainer, name)) else "",
            alone=len(self.cache.nodes) == 1,
        )
        decision = handshake.decide(case)
        obstacle = await self._obstacle(name, case, decision.tell)
        self._warn(name, case, decision.fault or _failure(case.maintenance))
        if obstacle != self._obstacles.pop(name, "") or obstacle:
            self._obstacles |= {name: obstacle} if obstacle else {}
            waits = (f"{node} is drained, and waits: {why}" for node, why in sorted(self._obstacles.items()))
            context.report.waiting = next(waits, "")
            context.report.changed()
        if obstacle:
            return _LOCK_SECONDS
        if context.dry_run:
            await context.apply(name, handshake.request(case) if decision.tell and case.request != IDLE else decision)
        elif case.assigned and await self._initialise(case):
            pass
        elif decision.tell:
            await self._tell(name, case, decision.tell)
        elif decision.prepare or decision.request:
            async with self._lock:
                if decision.prepare:
                    await context.apply(name, Decision(annotations=await self._prepare(case)))
                elif await context.set_finalizer(True):
                    await context.apply(name, decision)
        else:
            await context.apply(name, decision)
        return None

    async def _obstacle(self, name: str, case: Case, tell: str) -> str:
        """Why DrainComplete may not be said yet. From then until Idle, no other work starts on the node."""
        item = case.maintenance
        if not (item and case.node and DRAIN_COMPLETE in (tell, case.told)) or item.terminating or self.context.dry_run:
            await self._node_locks.release(name)
        elif tell == DRAIN_COMPLETE:
            return await self._node_locks.obstacle(case.node, item)
        else:
            self._node_locks.hold(item)
        return ""

    async def _initialise(self, case: Case) -> bool:
        """Set missing annotations to Idle, guarded so as not to overwrite the daemon. Return whether any was."""
        assert case.node and case.state
        if STATE not in case.node.annotations:
            await self.context.annotate_node(case.node, {STATE: IDLE})
            return True
        if missing := {DESIRED, CURRENT} - case.state.annotations.keys():
            await self._annotate(case.state, dict.fromkeys(missing, IDLE))
        return bool(missing)

    async def _prepare(self, case: Case) -> dict[str, str | None]:
        """Pause the node's MachineConfigPool. Returns the annotations that then let the drain begin."""
        assert case.node
        undrained = case.alone and case.request == handshake.REBOOT_REQUIRED
        annotations = {BEFORE_DRAIN: handshake.ONLY_NODE if undrained else None}
        if self._machines is None:
            return annotations
        pool = await self._machines.pool_of(case.node)
        if openshift.is_updating(pool):
            return {BEFORE_DRAIN: f"MachineConfigPool {pool.name} to finish its update"}
        return annotations | {MACHINE_POOL: pool.name} if await self._machines.pause(pool) else {}

    async def _tell(self, name: str, case: Case, value: str) -> None:
        assert case.state
        if value == DRAIN_COMPLETE and not await self._is_drained(name, case):
            return
        drainer = None if value == IDLE else self.context.rule.name
        if await self._annotate(case.state, {CURRENT: value, DRAINER: drainer}):
            retracted = case.told == DRAIN_COMPLETE and value != IDLE
            message = "node is no longer drained as requested" if retracted else _EVENTS[value]
            self._record(case.state, message, retracted)

    async def _is_drained(self, name: str, case: Case) -> bool:
        """Read from the API server: the daemon reboots on DrainComplete, so a stale cache could reboot a full node."""
        assert case.maintenance and case.state
        client, item = self.cache.client, case.maintenance
        if item.annotations.get(BEFORE_DRAIN) == handshake.ONLY_NODE:
            return (await client.get(NODES, name)).annotations.get(STATE) == case.request
        check = await check_drained(client, name, holder_of(item), config_of(self.cache, item))
        if check.code == "PodsRemain":  # they have arrived since the drain; this has the node drained again
            self._record(case.state, check.message, True)
            patch = {"metadata": {"annotations": {DRAIN_AGAIN: item.status.drained}}}
            if item.status.drained not in ("", item.annotations.get(DRAIN_AGAIN)):
                await patch_if_unchanged(client, MAINTENANCES, item, patch, self.cache.maintenances)
        return check.drained and check.node is not None and check.node.annotations.get(STATE) == case.request

    async def _annotate(self, state: Object, annotations: Mapping[str, str | None]) -> bool:
        patch = {"metadata": {"annotations": annotations}}
        return await patch_if_unchanged(self.cache.client, NODE_STATES, state, patch, self._states)

    def _warn(self, name: str, case: Case, warning: str) -> None:
        self.context.node_problem(name, "NodeStuck", warning and f"{name}: {warning}")
        if not warning:
            self._warned.pop(name, None)
        elif case.state and self._warned.get(name) != warning:
            self._warned[name] = warning
            self._record(case.state, warning, True)

    def _record(self, state: Object, message: str, warning: bool) -> None:
        subject = {
            "apiVersion": NODE_STATES.api_version,
            "kind": "SriovNetworkNodeState",
            "namespace": state.namespace,
            "name": state.name,
            "uid": state.uid,
        }
        self.cache.recorder.record(subject, "DrainController", printable(message), warning=warning)


def _drainer_of(state: Object) -> str:
    return state.annotations.get(DRAINER, "")


def _failure(maintenance: Maintenance | None) -> str:
    if maintenance is None or maintenance.terminating:
        return ""
    status = maintenance.status
    if invalid := status.invalid:
        return f"cannot drain node: {invalid.message}"
    if status.phase == "Failed":
        return f"failed to drain node: {status.failure}. Run `vacate retry {maintenance.name}`"
    return f"failed to drain node: {status.failure}" if status.failure and status.phase != "Drained" else ""
