"""Runs admission for a roll: which node starts next, with a slot from the leader where a declared pool is over it."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from vacate.admission.decide import admit, first_step_wait
from vacate.admission.order import patience, rank, spend
from vacate.admission.pools import CONTROL_PLANE, ROLL_POOL
from vacate.admission.quorum import quorum_wait
from vacate.admission.states import PoolHistory, PoolState, Request
from vacate.admission.waves import Forecast, forecast
from vacate.api.maintenance import MAINTENANCES, Maintenance
from vacate.clock import monotonic, utcnow
from vacate.errors import ApiError, VacateError
from vacate.kube.objects import Node
from vacate.kube.replies import is_refusal
from vacate.nodes.lock import working_on
from vacate.nodes.rules import is_quorum_member
from vacate.roll.canaries import Canaries
from vacate.roll.command import Command
from vacate.roll.evictions import EvictionIndex
from vacate.roll.fleet import Fleet
from vacate.roll.gate import RollGate
from vacate.roll.queue import RollQueue
from vacate.roll.shared import Shared
from vacate.roll.slots import ask_for_slot, give_back_slots, is_admitted, roll_served, slot_name, slot_wait, unanswered
from vacate.tasks import until
from vacate.tenants.tenancy import Tenancy
from vacate.waits import Code, Wait

_CATCH_UP_SECONDS = 5.0
_PASSING = (Code.Canary, Code.Soak, Code.ControlPlaneFirst, Code.NotReady, Code.Notice, Code.Postponed)  # no obstacles
FOR_OTHERS = (Code.Postponed, Code.HeldByPerson)  # these waits are for other people's work
# The codes that a roll's events have for its own flags and for the control plane.
_ROLL_CODES = {
    (ROLL_POOL, Code.PoolFull): Code.Unavailable,
    (ROLL_POOL, Code.TooSoon): Code.Cooldown,
    (ROLL_POOL, Code.OtherDomain): Code.Zone,
    (ROLL_POOL, Code.Halted): Code.Retrying,
    (CONTROL_PLANE.name, Code.PoolFull): Code.QuorumBusy,
    (CONTROL_PLANE.name, Code.ControlPlaneDegraded): Code.QuorumNotReady,
}


def _for_roll(wait: Wait) -> Wait:
    return replace(wait, code=_ROLL_CODES.get((wait.pool, wait.code), wait.code))


def _precedence(wait: Wait, now: datetime) -> tuple[object, ...]:
    """Of the nodes' waits, the roll's is the least. So it is for other people only once nothing else is left."""
    kind = 2 if wait.code is Code.ControlPlaneFirst else wait.code in FOR_OTHERS
    return kind, wait.until is None, wait.until or now, not wait.pool, wait.message


class RollAdmitter:
    """`active` has the nodes whose turn is in progress."""

    def __init__(
        self, fleet: Fleet, shared: Shared, evictions: EvictionIndex, active: Collection[str], tenancy: Tenancy
    ) -> None:
        self._fleet, self.shared, self._evictions, self._active = fleet, shared, evictions, active
        self.canaries = Canaries(fleet, evictions.pods, shared.changed.set)
        self.queue = RollQueue(fleet, shared, self.canaries, active, tenancy, evictions.config)
        self.gate = RollGate(Command(fleet.options.gate or (), fleet.options.version), shared.changed.set)
        self._asked = ""  # the node for which a request is in the leader's queue
        self._refusal = ""  # why the API server took no such request
        self._slotted: set[str] = set()  # the nodes that started on a slot
        self._told = ""
        self.waits: dict[str, Wait] = {}  # by node, at the last choice

    @property
    def _no_slots(self) -> str:
        return self._refusal or self.shared.no_slots

    def forecast(self, serial: Collection[str]) -> Forecast:
        queue = self.queue
        queue.update_pools()
        requests, states = queue.requests(), queue.states()
        passing = {item.node for item in queue.held_by_maintenances() if not item.failed}
        for name, state in states.items() if passing else ():
            states[name] = replace(state, held=state.held - passing, cordoned=state.cordoned - passing, zones=set())
        evictions = {request.node: self._evictions.on(request.node) for request in requests}
        allowed = self._evictions.allowed()
        theirs = {item.node for item in requests if item.blocked and item.blocked.code in FOR_OTHERS}
        result = forecast(
            [replace(item, priority=-1) if item.node in theirs else item for item in requests],
            states,
            queue.limit,
            evictions,
            allowed,
            serial,
            canaries=self.canaries.workers_due(),
            now=utcnow(),
        )
        # What closes a pool whatever its nodes do.
        empty = {name: PoolState(pool=state.pool, size=state.size) for name, state in states.items()}
        waits = (
            admit(requests, self._with_gates(empty), utcnow(), stop=self.shared.stop).waits
            if queue.index.declared or self.shared.stop
            else {}
        )
        held = (item.blocked for item in requests if item.blocked and item.blocked.code is Code.HeldByPerson)
        obstacle = next((wait for wait in (*waits.values(), *held) if wait.code not in _PASSING), result.obstacle)
        return Forecast(result.waves, obstacle and _for_roll(obstacle))

    async def choose(self, draining: Collection[str]) -> str | Wait | None:
        """The node to start now, or why none may. None once all have started."""
        queue = self.queue
        try:
            await self.shared.refresh()
            queue.update_pools()
            if error := self._fleet.nodes.error or self.shared.error:
                raise error
            choice = await self._choose(draining)
        except VacateError as error:  # it ends no command, and nothing starts on what was last seen
            return Wait(Code.ApiServer, str(error))
        if isinstance(choice, Request):
            queue.started(choice.node)
            return choice.node
        return choice and _for_roll(choice)

    async def _choose(self, draining: Collection[str]) -> Request | Wait | None:
        if not (requests := self.queue.requests()):
            return None
        now, states, declared = (
            utcnow(),
            self._with_gates(self.queue.states(self._asked)),
            self.queue.index.declared.keys(),
        )
        # Beside a leader, a request joins its queue even for a full pool, or the roll would never have its turn.
        unshared = {request.node: request for request in requests}
        if declared and not self._no_slots:
            for request in (request for request in requests if request.state != "held"):
                unshared[request.node] = replace(request, pools=tuple(p for p in request.pools if p not in declared))
        waits = (
            admit(requests, states, now, repairs_wait_in=pools).waits
            if (pools := self.queue.tenants.repair_pools())
            else {}
        )
        for name in (name for name, wait in waits.items() if wait.code is Code.Postponed):
            unshared[name] = replace(unshared[name], blocked=waits[name])
        decision = admit(list(unshared.values()), states, now)
        self.waits = decision.waits
        if not decision.admitted:
            self._asked = ""
            return min(decision.waits.values(), key=lambda wait: _precedence(wait, now))
        possible = [request for request in requests if request.uid not in decision.waits]
        asked = next((request for request in possible if request.node == (self._asked or self.gate.asked_for)), None)
        if asked and is_admitted(self._slot(asked.node)):
            best = asked
        else:
            ordered = self._in_order(possible, draining)
            best = (
                (asked and admit([asked], states, now).admitted)
                or admit(ordered, states, now).admitted
                or asked
                or ordered[0]
            )
        self.queue.tenants.give_way_at[best.node] = monotonic() + patience(best, possible, now)
        # A node that is out of service already may be the very reason why the gate is closed.
        gate_wait = self.gate.wait(self._fleet.initial[best.node]) if best.pools and best.state != "held" else None
        is_queued = best.node == self._asked and not (self._no_slots or declared.isdisjoint(best.pools))
        if gate_wait and (self.gate.failure or not is_queued):
            self._asked = ""  # a closed gate keeps no slot from others
            return gate_wait
        if declared.isdisjoint(best.pools):
            return self._take(best, slotted=False)
        if self._no_slots:
            if self._told != self._no_slots:
                self._told = self._no_slots
                message = f"the roll obeys its pools by what it can read, and holds no slot, because {self._told}"
                self._fleet.warn("NoSlot", message)
            return self._take(best, slotted=False)
        self._asked = best.node
        if not (slot := self._slot(best.node)):
            await self._ask(best.node)
            return await self._choose(draining) if self._refusal else unanswered(slot_name(self._fleet.name, best.node))
        return (gate_wait or self._take(best, slotted=True)) if is_admitted(slot) else slot_wait(slot)

    def _with_gates(self, states: dict[str, PoolState]) -> dict[str, PoolState]:
        """Only the leader can run a gate, which it does before it gives a slot."""
        failure = f"only the controller can run it, and {self._no_slots}"
        for name, state in states.items():
            if state.pool.gate:
                pool = state.pool if self._no_slots else replace(state.pool, gate=None)
                states[name] = replace(state, pool=pool, gate_failure=failure)
        return states

    def _in_order(self, requests: list[Request], draining: Collection[str]) -> list[Request]:
        evictions, allowed = self._evictions, self._evictions.allowed()
        left, now = dict(allowed), utcnow()
        for name in draining:
            spend(left, evictions.on(name))
        return sorted(requests, key=lambda request: rank(request, evictions.on(request.node), allowed, left, now))

    def _take(self, request: Request, *, slotted: bool) -> Request:
        self._asked = "" if self._asked == request.node else self._asked
        self.gate.voided_at = monotonic()
        (self._slotted.add if slotted else self._slotted.discard)(request.node)
        return request

    def _slot(self, node: str) -> Maintenance | None:
        informer = self.shared.maintenances
        item = None if informer is None else informer.get(slot_name(self._fleet.name, node))
        return item if item and item.roll == self._fleet.name else None

    async def _ask(self, node: str) -> None:
        fleet, informer = self._fleet, self.shared.maintenances
        assert informer is not None
        try:
            await ask_for_slot(fleet.client, informer, fleet.name, node, fleet.holder.reason)
        except ApiError as error:
            if not is_refusal(error):
                raise
            self._refusal = str(error)

    async def give_back(self, *, asking: bool) -> None:
        """Give back every slot whose node is in service. One that cannot be deleted lapses."""
        fleet, informer = self._fleet, self.shared.maintenances
        self._asked = self._asked if asking else ""
        if informer is not None and (slots := informer.by(roll_served, fleet.name)):
            keep = (
                {self._asked, *fleet.missing, *filter(self.queue.holds, fleet.unfinished)} if fleet.unfinished else ()
            )
            with suppress(VacateError):
                await give_back_slots(fleet.client, slots, keep)

    async def confirm(self, before: Node, cordoned: Node) -> bool:
        """Whether a node that was just cordoned may stay so. Of two who decided at once, one learns it here."""
        fleet, queue, name = self._fleet, self.queue, cordoned.name
        if name in self._slotted:
            return is_admitted(await fleet.client.find(MAINTENANCES, slot_name(fleet.name, name)))
        shared = tuple(pool for pool in queue.index.must_fit(name, ROLL_POOL) if pool != ROLL_POOL)
        if before.cordoned or not shared:
            return True
        if not await until(lambda: fleet.nodes.has_seen(cordoned), every=0.02, within=_CATCH_UP_SECONDS):
            return False
        states = {
            key: replace(state, held=state.held - {name}, cordoned=state.cordoned - {name}, history=PoolHistory())
            for key, state in queue.states().items()
        }
        was = "schedulable" if name not in queue.index.nodes.unhealthy else queue.index.node_state(name)
        return bool(admit([Request(name, name, was, shared, before.labels)], states, utcnow()).admitted)

    def has_missed_window(self, node: Node) -> bool:
        """Whether a pause, a freeze or the end of a window has come since the node was admitted."""
        return bool(first_step_wait((pool for pool in self.shared.pools if pool.selects(node)), node, utcnow()))

    def quorum_wait(self, name: str, nodes: Collection[Node]) -> Wait | None:
        """Before the command, when only the lock tells who works: others may have cordoned a member, and be waiting."""
        members = list(filter(is_quorum_member, nodes))
        busy = {node.name for node in members if working_on(node) not in ("", self._fleet.holder.name)}
        wait = quorum_wait(name, busy, {node.name for node in members if not node.ready})
        return wait and _for_roll(wait)
