"""What admission decides on: the requests for nodes, and the state of each pool."""

from collections.abc import Hashable, Mapping, Set
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from vacate.admission.halts import Update
from vacate.admission.pools import Pool
from vacate.api.maintenance import Maintenance, was_not_ready
from vacate.tenants.index import Running
from vacate.waits import Wait

# `cordonedEarly`: only by queued Maintenances. `unavailable`: Ready, but cordoned by others or being removed.
NodeState = Literal["held", "schedulable", "cordonedEarly", "unavailable", "notReady"]


class Cost(msgspec.Struct, frozen=True, gc=False):
    """What taking a node now would mean for its tenants."""

    postponed: Wait | None = None  # a pod would keep it waiting under the cordon
    goes_last: bool = False  # it has a pod to await, and is not worth a try while others could go
    running: Running = Running()  # the pods that would lose their work


NO_COST = Cost()


class Request(msgspec.Struct, frozen=True, gc=False):
    """A queued Maintenance, or a node that a roll has yet to finish."""

    uid: str
    node: str
    state: NodeState
    pools: tuple[str, ...]
    labels: Mapping[str, str] = {}  # the node's
    priority: int = 0
    has_deadline: bool = False
    passed_over: int = 0
    is_repair: bool = False
    updates: tuple[Update, ...] = ()  # those whose failure on another node halts it
    update: Hashable = None  # all its steps together, if they need a canary
    canary: int = 0
    blocked: Wait | None = None  # why it may not start, whatever its pools allow
    cost: Cost = NO_COST


class Held(NamedTuple):
    """A node that has been admitted, and not yet given back."""

    node: str
    pools: tuple[str, ...]
    failed: bool = False
    is_repair: bool = False
    is_idle: bool = False  # no work is under way: it is only held, or is fenced and waits to return

    @classmethod
    def by(cls, item: Maintenance, pools: tuple[str, ...]) -> "Held":
        status = item.status
        was_dead = item.is_repair and was_not_ready(status.baseline)
        is_idle = status.phase == "Drained" or (status.phase == "Restoring" and (item.has_fenced or was_dead))
        return cls(item.spec.node_name, pools, status.phase == "Failed", item.is_repair, is_idle)


class PoolHistory(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """The ledger stores this."""

    last_start: datetime | None = None
    last_return: datetime | None = None
    last_zone: str | None = None  # that start's value of the topology key

    def latest(self, other: "PoolHistory") -> "PoolHistory":
        is_later = other.last_start and not (self.last_start and self.last_start > other.last_start)
        started = other if is_later else self
        returned = max(filter(None, (self.last_return, other.last_return)), default=None)
        return PoolHistory(started.last_start, returned, started.last_zone)


def merged(known: Mapping[str, PoolHistory], news: Mapping[str, PoolHistory]) -> dict[str, PoolHistory]:
    """Both are by pool."""
    return {**known, **{name: known.get(name, history).latest(history) for name, history in news.items()}}


class PoolState(msgspec.Struct, frozen=True, kw_only=True):
    pool: Pool
    size: int
    held: Set[str] = frozenset()
    failed: Set[str] = frozenset()  # held by failed work alone
    idle: Set[str] = frozenset()  # held, with no work under way
    in_repair: Set[str] = frozenset()  # held by a Repair
    cordoned: Set[str] = frozenset()
    cordoned_early: Set[str] = frozenset()  # unavailable only because queued Maintenances have cordoned them
    not_ready: Set[str] = frozenset()
    unhealthy: Set[str] = frozenset()  # also without a network, or being removed
    draining: Set[str] = frozenset()  # held by a roll that has no command running there
    zones: Set[str] = frozenset()  # the held nodes' values of the topology key
    halted: Mapping[Update, Wait] = {}
    canaries: Mapping[Hashable, Set[str]] = {}  # the held nodes of each update that has yet to succeed anywhere
    damaged: Mapping[str, Wait] = {}  # those of `unhealthy` that an update has finished
    history: PoolHistory = PoolHistory()
    gate_passed_for: str = ""  # a request's UID
    gate_failure: str = ""

    @property
    def limit(self) -> int:
        return self.pool.limit(self.size)

    @property
    def unavailable(self) -> Set[str]:
        return self.held | self.cordoned | self.cordoned_early | self.not_ready | self.unhealthy

    @property
    def has_room_to_spare(self) -> bool:
        """Whether any request fits, found without the cost of uniting the sets."""
        at_most = sum(map(len, (self.held, self.cordoned, self.cordoned_early, self.not_ready, self.unhealthy)))
        return at_most < self.limit - self.pool.reserve

    def counted_against(self, request: Request) -> Set[str]:
        """A request whose node is unavailable anyway makes nothing worse, so fewer nodes count against it."""
        match request.state:
            case "held":
                return frozenset()
            case "notReady":
                busy = self.held - self.failed - self.draining  # those wait for its repair
                return busy - self.idle if request.is_repair else busy
            case "unavailable":
                return self.held
            case "cordonedEarly":
                return self.unavailable - self.cordoned_early
            case "schedulable":
                return self.unavailable
