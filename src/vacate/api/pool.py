"""The MaintenancePool resource: how many nodes may be out of service, how often and when."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta as Doc

from vacate.api.common import API_VERSION, Count, Duration, Name, Part, Percentage, StatusCondition, Text
from vacate.api.keys import PAUSE_REASON, PAUSED_BY, PAUSED_NOW
from vacate.kube.kinds import Kind
from vacate.kube.objects import Meta, Object
from vacate.kube.selectors import Selector


class Window(Part, frozen=True, kw_only=True):
    """A recurring time in which work may start.

    When the clocks change, a time that comes twice opens once, and one that is skipped opens at the change.
    """

    schedule: Annotated[Text, Doc(description="When it opens, as five cron fields.")]
    duration: Annotated[Duration, Doc(description="How long it stays open.")]
    time_zone: Annotated[Text, Doc(description="An IANA name, such as Europe/Berlin.")] = "UTC"


class Freeze(Part, frozen=True, kw_only=True):
    """A time in which no work starts, whatever the windows say."""

    start: Annotated[datetime, Doc(description="When it begins.", tz=True)] = msgspec.field(name="from")
    until: Annotated[datetime, Doc(description="When it ends.", tz=True)]


class Repairs(Part, frozen=True, kw_only=True):
    """What Maintenances of the class Repair may do that Planned ones may not.

    They never bypass maxUnavailable or a pause.
    """

    bypass: Annotated[
        tuple[Literal["Windows", "Gate", "Pacing"], ...],
        Doc(description="What a Repair does not wait for. Windows covers freezes; Pacing is minInterval and cooldown."),
    ] = ()
    reserve: Annotated[
        Count, Doc(description="Slots within maxUnavailable that Planned work may not take. It keeps at least one.")
    ] = 0


class PoolSpec(Part, frozen=True, kw_only=True):
    """The limits."""

    node_selector: Annotated[Selector, Doc(description="Its nodes; empty for all.")] = Selector()
    max_unavailable: Annotated[
        Count | Percentage, Doc(description="A number, or a percentage, which rounds down but not below 1.")
    ]
    paused: Annotated[
        bool,
        Doc(description="Admit nothing, and start no first step. Steps that have begun go on. `vacate pause` sets it."),
    ] = False
    topology_key: Annotated[
        Text,
        Doc(
            description="One zone or rack at a time: the nodes held together share one value of this label. Planned "
            "work finishes a zone before the next, unless none there can start or the next has a higher "
            "priority."
        ),
    ] = ""
    min_interval: Annotated[
        Duration, Doc(description="From one start to the next. A failed attempt counts as a start.")
    ] = "0s"
    cooldown: Annotated[Duration, Doc(description="From a node's return to the next start.")] = "0s"
    gate: Annotated[
        Name | None,
        Doc(
            description="An action, such as a Prometheus query, that must pass before each start. It runs for the "
            "next node in line, with a limit of 60 s, and again 5 s after a failure."
        ),
    ] = None
    windows: Annotated[tuple[Window, ...], Doc(description="Work starts only within one of these.")] = ()
    freezes: Annotated[tuple[Freeze, ...], Doc(description="No work starts within any of these.", max_length=256)] = ()
    notice: Annotated[
        Duration | None,
        Doc(
            description="The least time from telling a node's pods to cordoning it. It runs in the queue, without a "
            "slot. The longest of a node's pools applies."
        ),
    ] = None
    postpone_limit: Annotated[
        Duration | None,
        Doc(
            description="How long pods may postpone a node, from the Maintenance's creation. The shortest of a "
            "node's pools applies. Default: no limit."
        ),
    ] = None
    repairs: Repairs | None = None


class PoolStatus(Part, frozen=True, kw_only=True):
    """Written by the controller."""

    nodes: Annotated[int | None, Doc(description="How many nodes it selects.")] = None
    limit: Annotated[int | None, Doc(description="maxUnavailable as a number.")] = None
    held: Annotated[int | None, Doc(description="Nodes admitted and not yet released.")] = None
    unavailable: Annotated[int | None, Doc(description="Held, cordoned and unhealthy nodes together.")] = None
    queued: Annotated[int | None, Doc(description="Maintenances waiting for a slot.")] = None
    conditions: Annotated[tuple[StatusCondition, ...], Doc(description="Valid and Stalled.")] = ()
    observed_generation: Annotated[int, Doc(description="The generation of the spec that this is about.")] = 0


class MaintenancePool(Object):
    """Limits how many of some nodes are out of service, how often and when. A node must fit in all its pools."""

    spec: PoolSpec
    status: PoolStatus = PoolStatus()
    unreadable: str = ""  # not stored: why this is only a stand-in


def _unreadable_pool(metadata: Meta, cause: str) -> MaintenancePool:
    """Nobody knows which nodes it was meant to protect, so it selects all."""
    return MaintenancePool(metadata, PoolSpec(max_unavailable=0), unreadable=cause)


POOLS = Kind(API_VERSION, "maintenancepools", MaintenancePool, _unreadable_pool)


def emergency_stop(pools: Iterable[MaintenancePool]) -> str:
    """Who has stopped all work with `vacate pause --all --now`, and why. Empty if nobody has."""
    for pool in pools:
        if PAUSED_NOW in pool.annotations:
            who, why = pool.annotations.get(PAUSED_BY) or "someone", pool.annotations.get(PAUSE_REASON)
            return f"the emergency stop by {who}{f' ({why})' if why else ''}"[:512]
    return ""
