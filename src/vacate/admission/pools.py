"""Pools as admission sees them: declared as a MaintenancePool, built in, or made from a trigger or a roll's flags."""

from collections.abc import Container, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import msgspec
from cronsim import CronSim, CronSimError

from vacate.api.keys import PAUSE_REASON, PAUSED_BY
from vacate.api.pool import Freeze, MaintenancePool, Repairs, Window, emergency_stop
from vacate.durations import parse_duration
from vacate.errors import ConfigError
from vacate.kube.objects import Node
from vacate.kube.selectors import Selector, selector_problem
from vacate.limits import as_number
from vacate.nodes.record import own_labels
from vacate.waits import Code, Wait

_LAST_YEAR = 9000  # leaves a margin for sums of times


class Pool(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # built-in and supplied pools have names that no MaintenancePool can have
    selector: Selector = Selector()
    excluded: tuple[Selector, ...] = ()
    members: frozenset[str] | None = None  # by name, in place of the selectors
    max_unavailable: int | str | None = 1  # None: no limit
    least: int = 1  # a percentage does not round below this
    paused: bool = False
    pause_note: str = ""  # by whom and why, to follow the word "paused"
    topology_key: str = ""
    min_interval: float = 0
    cooldown: float = 0
    gate: str | None = None
    windows: tuple[Window, ...] = ()
    freezes: tuple[Freeze, ...] = ()  # in order of their start
    notice: float = 0
    postpone_limit: float | None = None
    bypass: tuple[str, ...] = ()  # by Repairs
    reserve: int = 0  # for Repairs
    problem: str = ""  # why it admits nothing

    def __str__(self) -> str:
        return "the roll" if self.name == ROLL_POOL else f"pool {self.name}"

    def limits_only(self) -> "Pool":
        """Without what only delays a start."""
        kept = ("name", "max_unavailable", "least", "topology_key", "reserve")
        return Pool(**{field: getattr(self, field) for field in kept})

    def zone_of(self, labels: Mapping[str, str]) -> str:
        return labels.get(self.topology_key, "")

    def selects(self, node: Node) -> bool:
        if self.members is not None:
            return node.name in self.members
        labels = own_labels(node)
        return self.selector.matches(labels) and not any(item.matches(labels) for item in self.excluded)

    def limit(self, size: int) -> int:
        return size if self.max_unavailable is None else as_number(self.max_unavailable, size, self.least)


DEFAULT = Pool(name="(default)")
CONTROL_PLANE = Pool(name="(control-plane)")
ROLL_POOL = "(roll)"


def stop_wait(pools: Iterable[MaintenancePool]) -> Wait | None:
    stop = emergency_stop(pools)
    return Wait(Code.Paused, f"{stop} to be lifted") if stop else None


def read_pool(resource: MaintenancePool, actions: Container[str] | None = None) -> Pool:
    """Only the controller knows the `actions`, which a gate must be among."""
    spec = resource.spec
    if problem := resource.unreadable or selector_problem(spec.node_selector):
        return Pool(name=resource.name, problem=problem)  # which nodes it means is unknown, so it selects all
    try:
        if spec.gate and actions is not None and spec.gate not in actions:
            raise ConfigError(f"its gate {spec.gate} is not an action in the controller's configuration")
        for window in spec.windows:
            _next_opening(window, datetime(2000, 1, 1, tzinfo=UTC))
        for number, freeze in enumerate(spec.freezes):
            if freeze.until <= freeze.start:
                raise ConfigError(f"freezes[{number}].until must be later than freezes[{number}].from")
            if freeze.until.year >= _LAST_YEAR:
                raise ConfigError(f"freezes[{number}].until must be before the year {_LAST_YEAR}; or set paused")
        repairs = spec.repairs or Repairs()
        who, why = resource.annotations.get(PAUSED_BY), resource.annotations.get(PAUSE_REASON)
        return Pool(
            name=resource.name,
            selector=spec.node_selector,
            max_unavailable=spec.max_unavailable,
            paused=spec.paused,
            pause_note=f"{f' by {who}' if who else ''}{f' ({why})' if why else ''}"[:512],
            topology_key=spec.topology_key,
            min_interval=parse_duration(spec.min_interval),
            cooldown=parse_duration(spec.cooldown),
            gate=spec.gate,
            windows=spec.windows,
            freezes=tuple(sorted(spec.freezes, key=lambda freeze: freeze.start)),
            notice=parse_duration(spec.notice or "0"),
            postpone_limit=None if spec.postpone_limit is None else parse_duration(spec.postpone_limit),
            bypass=repairs.bypass,
            reserve=repairs.reserve,
        )
    except ConfigError as error:
        return Pool(name=resource.name, selector=spec.node_selector, problem=str(error))


def closed_until(windows: tuple[Window, ...], now: datetime, freezes: tuple[Freeze, ...] = ()) -> datetime | None:
    """When work may next start, or None if it may now: a window is open, if there are any, and no freeze is on."""

    def first_open(moment: datetime) -> datetime:
        second = moment.replace(microsecond=0)
        return max(moment, min((_next_opening(window, second) for window in windows), default=moment))

    opening = first_open(now)
    for freeze in freezes:
        if freeze.start <= opening < freeze.until:
            opening = first_open(freeze.until.astimezone(UTC))
    return opening if opening > now else None


@lru_cache(maxsize=64)
def _next_opening(window: Window, now: datetime) -> datetime:
    """The first opening that has not closed by `now`."""
    try:
        zone = ZoneInfo(window.time_zone)
    except (KeyError, ValueError, OSError):
        raise ConfigError(f"{window.time_zone!r} is not a time zone such as Europe/Berlin") from None
    if (seconds := parse_duration(window.duration)) <= 0:
        raise ConfigError("a window's duration must be above 0")
    try:
        if len(window.schedule.split()) != 5:
            raise CronSimError("it needs five fields")
        # It is open if it has opened within the last `duration`. In the hour that a clock change repeats, the
        # schedule may answer with a time in the first of the two, which is over.
        since = now - timedelta(seconds=seconds)
        openings = (moment.astimezone(UTC) for moment in CronSim(window.schedule, since.astimezone(zone)))
        return next(opening for opening in openings if opening > since)
    except (CronSimError, StopIteration) as error:
        raise ConfigError(f"{window.schedule!r} is not a cron schedule: {error or 'it never comes'}") from None
