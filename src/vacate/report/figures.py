"""What a report holds. Its JSON form is public: add keys, and change none."""

from datetime import datetime, timedelta
from typing import Literal

import msgspec

from vacate.api.maintenance import LostWork
from vacate.planning.report import Finding

Outcome = Literal["completed", "paused", "failed", "interrupted", "running", "killed", "planned", "blocked"]
PhaseName = Literal[
    "waiting", "draining", "drained", "running", "returning", "failed", "held", "notice", "postponed", "heldByPerson"
]
DELAYS = ("notice", "postponed", "heldByPerson")  # the phases in which others hold a node back


class _Part(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Phase(_Part, frozen=True):
    name: PhaseName
    start: datetime
    end: datetime
    detail: str = ""  # a Maintenance's action, or the cause of a delay

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()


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
    lost_work: tuple[LostWork, ...] = ()

    @property
    def work(self) -> list[Phase]:
        return [phase for phase in self.phases if phase.name not in DELAYS]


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
    code: Literal["EarlierRun", "BetweenRuns", "WatchLost", "History"]
    message: str


class Run(_Part, frozen=True):
    """One run of a roll."""

    started_at: datetime
    finished_at: datetime
    outcome: Outcome
    message: str = ""


class Wave(_Part, frozen=True):
    nodes: tuple[str, ...]
    seconds: float  # how long it may take
    night: int | None = None  # under --until: the run that would take it, counted from 1


class Estimate(_Part, frozen=True):
    seconds: float
    basis: Literal["earlierRuns", "model"]
    message: str  # how it was made, and what it leaves out
    seconds_a_night: float | None = None  # from now to --until
    nights: int | None = None  # None without --until, or if no node would fit


class RollForecast(_Part, frozen=True):
    """What a roll would do: the change document."""

    settings: dict[str, str]  # by flag; of a command, only its program
    until: datetime | None
    waves: tuple[Wave, ...]
    estimate: Estimate
    checked: bool  # False if the plan was skipped, so that findings and lost work are unknown
    findings: tuple[Finding, ...] = ()
    lost_work: tuple[LostWork, ...] = ()
    obstacle: str = ""  # what the roll would have to wait for


class Figures(_Part, frozen=True):
    command: Literal["drain", "roll", "history"]
    outcome: Outcome
    started_at: datetime
    finished_at: datetime  # of the work; the watch went on for `seconds_waited`
    seconds_waited: float = 0
    message: str = ""  # why it failed or paused
    server: str = ""
    nodes: tuple[NodeReport, ...] = ()
    workloads: tuple[WorkloadReport, ...] = ()
    not_watched: tuple[Gap, ...] = ()
    lost_work: tuple[LostWork, ...] = ()  # of all the nodes, the worst first
    roll: str = ""  # its name
    version: str = ""
    node_uids: tuple[str, ...] = ()  # of some of the cluster's nodes: an address does not tell clusters apart
    runs: tuple[Run, ...] = ()
    forecast: RollForecast | None = None

    @property
    def watched_until(self) -> datetime:
        return self.finished_at + timedelta(seconds=self.seconds_waited)
