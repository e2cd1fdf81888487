"""Turns a roll into what `admit` decides on: its flags become a pool, and its unfinished nodes the requests."""

from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace

from vacate.admission.halts import Standing, Update, stage_of
from vacate.admission.index import PoolIndex, exclusion_wait
from vacate.admission.pools import ROLL_POOL, Pool
from vacate.admission.quorum import follows_control_plane
from vacate.admission.states import Held, PoolHistory, PoolState, Request, merged
from vacate.api.keys import HELD_BY, MAINTENANCE_HOLDER
from vacate.api.maintenance import Maintenance, node_name_of
from vacate.clock import monotonic, utcnow
from vacate.drain.config import DrainConfig
from vacate.kube.objects import Node
from vacate.nodes.probe import has_probe
from vacate.nodes.record import holders, own_labels
from vacate.nodes.rules import is_quorum_member
from vacate.roll.canaries import Canaries
from vacate.roll.fleet import Fleet
from vacate.roll.shared import Shared
from vacate.roll.tenants import RollTenants
from vacate.tenants.tenancy import Tenancy
from vacate.text import name_some
from vacate.waits import Code, Wait

_COMMAND = Update("command")
_PROBE_SECONDS = 30.0  # an older one is from a leader that was killed, whose successor decides again


def _is_admitted(item: Maintenance) -> bool:
    """An index for the informer."""
    return item.status.admitted_at is not None


def _is_vague(wait: Wait | None) -> bool:
    return wait is None or wait.code is Code.Canary


class RollQueue:
    """`active` has the nodes whose turn is in progress."""

    def __init__(
        self,
        fleet: Fleet,
        shared: Shared,
        canaries: Canaries,
        active: Collection[str],
        tenancy: Tenancy,
        config: DrainConfig,
    ) -> None:
        self.canaries, self.tenants = canaries, RollTenants(fleet, shared, tenancy, config, lambda: self.index)
        self._fleet, self._shared, self._active, options = fleet, shared, active, fleet.options
        self.limit = fleet.limit
        self._pool = Pool(
            name=ROLL_POOL,
            max_unavailable=self.limit,
            topology_key=options.topology_key,
            cooldown=options.cooldown,
            notice=options.notice,
            postpone_limit=options.postpone_limit,
        )
        self.index = PoolIndex((), {}, ())
        self._last_zone: str | None = None
        self._told: dict[str, Wait] = {}  # the holds and postponements of which it has warned
        self._probes: dict[str, float] = {}  # when each was first seen
        self.serial: Collection[str] = ()  # the nodes whose drains could wait for each other
        self.undrainable: Mapping[str, Wait] = {}  # the nodes whose drains cannot end while they are unreachable

    def update_pools(self) -> None:
        """Call before each decision."""
        fleet, declared = self._fleet, self._shared.pools
        own = {ROLL_POOL: (replace(self._pool, members=frozenset((*fleet.states, *fleet.omitted))),)}
        if self.index.supplied != own or self.index.declared != {pool.name: pool for pool in declared}:
            self.index = PoolIndex(declared, own, fleet.nodes.values())
        self.index.damaged = self.canaries.damage.nodes

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        self.canaries.node_changed(old, new)
        if self.index.node_changed(old, new):
            self._shared.changed.set()

    def started(self, name: str) -> None:
        self._last_zone = self._pool.zone_of(self._fleet.initial[name].labels)

    def holds(self, name: str) -> bool:
        """Whether this or an earlier run has taken the node out of service, and has not finished it."""
        state, node = self._fleet.states[name], self._fleet.nodes.get(name)
        has_run = state.command_started or state.phase == "recovering"
        return name in self._active or has_run or bool(state.is_begun and node and node.cordoned)

    def requests(self) -> list[Request]:
        waiting = (name for name in self._fleet.unfinished if name not in self._active)
        theirs = {item.node for item in self.held_by_maintenances()} & self.index.nodes.cordoned
        requests = [self._request(node, node.name in theirs) for node in map(self._fleet.nodes.get, waiting) if node]
        requests = self._behind_canaries(self._dead_ones_last(requests))
        members = {node.name for node in self._fleet.nodes.by(is_quorum_member, True)} - self.index.nodes.being_removed
        if not (first := members.intersection(self._fleet.unfinished)):
            return requests
        wait = Wait(Code.ControlPlaneFirst, f"the control plane goes before the workers: {name_some(first)}")
        return [
            replace(request, blocked=wait) if follows_control_plane(request) and _is_vague(request.blocked) else request
            for request in requests
        ]

    def _dead_ones_last(self, requests: list[Request]) -> list[Request]:
        """The command may fail there, and stop the roll. But it may be the cure, so they go if nothing else can."""
        dead = {item.node for item in requests if item.state == "notReady" and item.pools}
        if not (late := {name for name in dead if not self._fleet.states[name].is_named}):
            return requests
        others = [item for item in requests if item.node not in dead and not item.blocked]
        states = self.states()
        filled = {name for name, state in states.items() if len(state.unavailable - state.held) >= state.limit}
        if not (self._active or any(filled.isdisjoint(item.pools) for item in others)):
            return requests
        wait = Wait(Code.NotReady, f"NotReady nodes go last: {name_some(late)}")
        return [
            replace(item, priority=-1, blocked=item.blocked or wait)
            if item.node in late and filled.isdisjoint(item.pools)
            else item
            for item in requests
        ]

    def _behind_canaries(self, requests: list[Request]) -> list[Request]:
        fleet, canaries = self._fleet, self.canaries
        if not fleet.options.canary or self._halts():
            return requests  # they are halted, which says more
        stage = canaries.stage(set(filter(self.holds, fleet.unfinished)))
        # The roll chooses its canaries by its own order.
        may_start = {canaries.is_member(name) for name in stage.first}

        def wait_of(request: Request) -> Wait | None:
            if fleet.states[request.node].command_started or not request.pools:
                return None
            is_exempt = request.state in ("held", "notReady") or canaries.is_member(request.node) in may_start
            return canaries.damage_wait(request.node) or (None if is_exempt else stage.wait)

        waits = ((request, request.blocked or wait_of(request)) for request in requests)
        return [replace(request, blocked=wait) if wait else request for request, wait in waits]

    def _halts(self) -> dict[str, Standing]:
        fleet, options = self._fleet, self._fleet.options
        halts = {name: f"what failed last time goes first: {name}" for name, s in fleet.states.items() if s.failed}
        for name in (
            fleet.missing.difference(options.exclude) if options.canary and not options.expect_replacement else ()
        ):
            halts[name] = (
                f"node {name} has gone since it had the command. If that is not the cause, pass --exclude {name}"
            )
        return {name: Standing("Failed", message) for name, message in halts.items()}

    def _request(self, node: Node, is_shared: bool) -> Request:
        index, name, labels = self.index, node.name, own_labels(node)
        state = "held" if self.holds(name) else index.node_state(name)
        if is_shared and state == "cordonedEarly":
            state = "unavailable"  # not "held": it has no slot in the roll's own pool
        if not self._fleet.needs_command(name):  # it only has to come back, which no pool may hold up
            return Request(name, name, state, (), labels)
        pools, others = index.must_fit(name, ROLL_POOL), self._shared.maintenances
        tenant_wait, cost = self.tenants.in_queue(node)
        tenant_wait = None if state == "held" else tenant_wait
        blocked = self._fleet.person_wait(node) or tenant_wait
        is_news = blocked and (
            name not in self._told or (blocked.code is Code.HeldByPerson and self._told[name] != blocked)
        )
        if (
            blocked
            and is_news
            and blocked.code is not Code.Notice
            and (self._fleet.has_begun or blocked is not tenant_wait)
        ):
            self._told[name] = blocked
            self._fleet.warn(blocked.code, f"the roll leaves a node for later: {blocked}")
        blocked = blocked or index.removal_wait(node) or (self.undrainable.get(name) if node.unreachable else None)
        if others is not None and not index.declared.keys().isdisjoint(pools):
            blocked = blocked or exclusion_wait(filter(_is_admitted, others.by(node_name_of, name)))
        if name in self.serial and (busy := [other for other in self._active if other in self.serial]):
            message = f"the nodes left could wait for {name_some(busy)} and it for them, so it finishes first"
            blocked = blocked or Wait(Code.Deadlock, message)
        # A bad update must not reach further nodes just because the roll was run again.
        updates = () if self._fleet.states[name].is_begun else (_COMMAND,)
        return Request(name, name, state, pools, labels, updates=updates, blocked=blocked, cost=cost)

    def states(self, asked: str = "") -> dict[str, PoolState]:
        """`asked` is the node that the leader may be admitting for this roll."""
        fleet, index = self._fleet, self.index
        held = [*self._held(), *self.held_by_maintenances(), *(item for item in self._probed() if item.node != asked)]
        cordoned_early = index.nodes.cordoned - {item.node for item in held}
        states = index.states(held, self._history(), fleet.nodes.get, cordoned_early)
        halt, own = stage_of(self._halts(), utcnow()).wait, states[ROLL_POOL]
        states[ROLL_POOL] = replace(
            own, unhealthy=own.unhealthy | fleet.missing, halted={_COMMAND: halt} if halt else {}
        )
        return states

    def _held(self) -> Iterator[Held]:
        fleet, index = self._fleet, self.index
        for name in filter(self.holds, fleet.unfinished):
            node = fleet.initial[name]
            failed = fleet.states[name].failed and name not in self._active
            yield Held(name, index.held_in(name, node.uid, index.select(node)), failed)

    def held_by_maintenances(self) -> Iterator[Held]:
        """Where they cannot be read, their cordons tell."""
        fleet, index, maintenances = self._fleet, self.index, self._shared.maintenances
        if maintenances is None:
            for node in filter(None, map(fleet.nodes.get, index.nodes.cordoned)):
                if any(holder.name.startswith(MAINTENANCE_HOLDER) for holder in holders(node)):
                    yield self._held_by_other(node.name, node.uid)
            return
        for item in maintenances.by(_is_admitted, True):
            if item.roll != fleet.name or item.spec.node_name in fleet.missing:
                held = self._held_by_other(item.spec.node_name, item.status.node_uid)
                yield Held.by(item, held.pools)

    def _probed(self) -> Iterator[Held]:
        """The leader decides on what was written before its probe, so such a node may be about to be cordoned."""
        now, probed = monotonic(), {node.annotations[HELD_BY]: node for node in self._fleet.nodes.by(has_probe, True)}
        self._probes = {probe: self._probes.get(probe, now) for probe in probed}
        recent = (node for probe, node in probed.items() if now < self._probes[probe] + _PROBE_SECONDS)
        return (self._held_by_other(node.name, node.uid) for node in recent)

    def _held_by_other(self, node: str, uid: str) -> Held:
        return Held(node, tuple(name for name in self.index.held_in(node, uid) if name != ROLL_POOL))

    def _history(self) -> dict[str, PoolHistory]:
        """The ledger is the leader's, so the times come from the nodes and from the Maintenances that remain."""
        fleet, index, now = self._fleet, self.index, utcnow()
        history: dict[str, PoolHistory] = {}
        if not any(pool.min_interval or pool.cooldown or pool.topology_key for pool in index.pools.values()):
            return history
        others = () if self._shared.maintenances is None else self._shared.maintenances.values()
        theirs = [
            (item.spec.node_name, item.status.started_at, item.status.finished_at) for item in others if not item.roll
        ]
        ours = [(name, state.cordoned or state.finished, state.finished) for name, state in fleet.states.items()]
        for work in (theirs, ours):
            history.pop(ROLL_POOL, None)  # the flags are about the roll's own work
            for name, *times in work:
                if any(times) and (node := fleet.nodes.get(name)):
                    # A time ahead of ours is from another machine's clock, and would stretch the pause.
                    start, end = (time if time and time <= now else None for time in times)
                    history = merged(history, index.started(node, PoolHistory(start, end)))
        if self._last_zone is not None:  # a replacement may be in another zone
            history[ROLL_POOL] = replace(history.get(ROLL_POOL, PoolHistory()), last_zone=self._last_zone)
        return history
