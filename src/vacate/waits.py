"""Why something waits, as a value that the terminal, JSON and a status all render."""

from datetime import datetime
from enum import StrEnum, auto

import msgspec


class Named(StrEnum):
    """An enum whose values are the names of its members."""

    @staticmethod
    def _generate_next_value_(name: str, *_: object) -> str:
        return name


class Code(Named):
    """Users' programs match on these, so none may change its meaning."""

    # A pod in a drain.
    BudgetExhausted = auto()
    BudgetNeverAllows = auto()
    BudgetPending = auto()
    BudgetTurn = auto()
    OverlappingBudgets = auto()
    Denied = auto()
    EarlierTier = auto()
    Failed = auto()
    Finalizer = auto()
    Finishing = auto()
    LastReady = auto()
    MemberDown = auto()
    MayReturn = auto()
    NamespaceTerminating = auto()
    NodeUnreachable = auto()
    Overdue = auto()
    Replacement = auto()
    Stopping = auto()
    Surge = auto()
    WorkloadTurn = auto()

    # A node in a drain.
    CatchingUp = auto()
    VolumesAttached = auto()

    # The API server.
    ApiError = auto()
    ApiServer = auto()
    ServerBusy = auto()
    ServerError = auto()
    SlowWrite = auto()

    # Admission.
    BeingRemoved = auto()
    Canary = auto()
    ControlPlaneDegraded = auto()
    Error = auto()
    Exclusive = auto()
    Gate = auto()
    Halted = auto()
    HeldByPerson = auto()
    Notice = auto()
    OtherDomain = auto()
    OutsideWindow = auto()
    Paused = auto()
    PoolFull = auto()
    PoolInvalid = auto()
    PoolsUnknown = auto()
    Postponed = auto()
    Reserved = auto()
    Soak = auto()
    StaleView = auto()
    TooSoon = auto()

    # Admission, where a roll's own flags or the control plane are the cause.
    ControlPlaneFirst = auto()
    Cooldown = auto()
    Deadlock = auto()
    QuorumBusy = auto()
    QuorumNotReady = auto()
    Retrying = auto()
    Unavailable = auto()
    Zone = auto()

    # A node's return.
    CommandRunning = auto()
    ConditionWorse = auto()
    DaemonSetNotReady = auto()
    LeaseForbidden = auto()
    NetworkUnavailable = auto()
    NewTaint = auto()
    NodeGone = auto()
    NoHeartbeat = auto()
    NoLease = auto()
    NoReplacement = auto()
    NotDeleted = auto()
    NotReady = auto()
    NotRebooted = auto()
    Recovering = auto()
    Unproved = auto()
    WorkloadFails = auto()
    ResourceLost = auto()
    StaticPodNotReady = auto()
    VerifyFailed = auto()
    Verifying = auto()

    # A Maintenance's life cycle.
    BackingOff = auto()
    Checking = auto()
    Delayed = auto()
    Deleting = auto()
    Draining = auto()
    Held = auto()
    Invalid = auto()
    LedgerBehind = auto()
    NodeLocked = auto()
    NodeNotFound = auto()
    Rebooting = auto()
    Releasing = auto()
    RunningStep = auto()
    Starting = auto()
    StartingStep = auto()
    Succeeded = auto()
    Suspended = auto()
    WaitingForNode = auto()
    WaitingForRemoval = auto()


class Wait(msgspec.Struct, frozen=True):
    code: Code
    message: str
    fix: str = ""  # the way out, if the wait lasts
    until: datetime | None = None  # set when time alone ends the wait
    stalled: bool = False  # a failure is in the way, so only a person can end the wait
    pool: str = ""  # the pool that is the cause, if one is

    def __str__(self) -> str:
        return f"{self.message}. {self.fix}" if self.fix else self.message
