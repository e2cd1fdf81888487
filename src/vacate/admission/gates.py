"""A gate: a check that must pass before each start. A pool names an action, and a roll has `--gate`."""

from dataclasses import dataclass

from vacate.clock import monotonic

TIMEOUT_SECONDS = 60
RETRY_SECONDS = 5
VALID_SECONDS = 90  # long enough for another pool's gate to answer too


@dataclass
class Gate:
    is_due: bool = False  # a run is about to start, or in progress
    started_at: float = 0.0
    ended_at: float = 0.0
    voided_at: float = 0.0  # when a node last started or returned: what the gate saw before no longer counts
    asked_for: str = ""  # a request's UID
    failure: str = ""

    @property
    def passed_for(self) -> str:
        current = self.voided_at < self.started_at and monotonic() < self.ended_at + VALID_SECONDS
        return self.asked_for if current and not (self.is_due or self.failure) else ""

    def ask(self, uid: str) -> float | None:
        """Return the seconds after which to run it for this request, or None if no further run is needed."""
        if self.is_due or self.passed_for == uid:
            return None
        self.is_due, self.asked_for = True, uid
        return max(0, self.ended_at + RETRY_SECONDS - monotonic()) if self.failure else 0

    def ended(self, failure: str) -> None:
        self.is_due, self.ended_at, self.failure = False, monotonic(), failure
