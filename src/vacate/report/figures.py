"""What a report holds. Its JSON form is public: add keys, and change none."""

from datetime import datetime
from typing import Literal

import msgspec

Outcome = Literal["completed", "paused", "failed", "interrupted"]
PhaseName = Literal["waiting", "draining", "drained", "running", "returning", "failed", "held"]


class _Part(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Phase(_Part, frozen=True):
    name: PhaseName
    start: datetime
    end: datetime
    detail: str = ""  # a Maintenance's action


class NodeReport(_Part, frozen=True):
    name: str
    outcome: str
    cordoned_at: datetime | None = None
    drained_at: datetime | None = None
    returned_at: datetime | None = None
    pods_moved: int | None = 0  # None if an earlier run or release did not record it
    message: str = ""  # why it failed, or what became of it
    reason: str = ""  # why the work was asked for
    phases: tuple[Phase, ...] = ()


class Sample(_Part, frozen=True):
    """It holds until the next."""

    time: datetime
    ready: int
    wanted: int


class Outage(_Part, frozen=True):
    start: datetime
    end: datetime | None  # None if it outlasted the report
    node: str  # where the last Ready pod was; "" if there was none from the start


class WorkloadReport(_Part, frozen=True):
    object: str  # kind/namespace/name
    wanted: int
    lowest_ready: int
    seconds_down: float  # with no Ready pod
    pending: int
    seconds_degraded: float  # with fewer Ready pods than wanted, or none
    ready_before: int
    ready_after: int
    pending_reason: str = ""
    outages: tuple[Outage, ...] = ()
    samples: tuple[Sample, ...] = ()


class Gap(_Part, frozen=True):
    """A span in which pods were not watched, so that an outage in it may be missing or mistimed."""

    start: datetime
    end: datetime
    code: Literal["EarlierRun", "WatchLost", "History"]
    message: str


class Figures(_Part, frozen=True):
    command: Literal["drain", "roll", "history"]
    outcome: Outcome
    started_at: datetime
    finished_at: datetime  # of the work; the watch went on for `seconds_waited`
    seconds_waited: float = 0
    message: str = ""  # why it failed
    server: str = ""
    nodes: tuple[NodeReport, ...] = ()
    workloads: tuple[WorkloadReport, ...] = ()
    not_watched: tuple[Gap, ...] = ()
