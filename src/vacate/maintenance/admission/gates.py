"""Runs the pools' gates: actions that must pass before each start."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from vacate.admission.pools import Pool
from vacate.clock import monotonic
from vacate.kube.workqueue import WorkQueue
from vacate.maintenance.actions.calls import Call
from vacate.maintenance.actions.run import run_action
from vacate.maintenance.cache import Cache

TIMEOUT_SECONDS = 60
RETRY_SECONDS = 5
VALID_SECONDS = 90  # long enough for another pool's gate to answer too

Key = tuple[str, str]  # a pool and its action


@dataclass
class Gate:
    call: Call | None = None  # while a run is due or in progress
    started_at: float = 0.0
    ended_at: float = 0.0
    voided_at: float = 0.0  # when a node last started or returned: what the gate saw before no longer counts
    asked_for: str = ""  # a request's UID
    failure: str = ""

    @property
    def passed_for(self) -> str:
        current = self.voided_at < self.started_at and monotonic() < self.ended_at + VALID_SECONDS
        return self.asked_for if current and not (self.call or self.failure) else ""


class Gates:
    def __init__(self, cache: Cache, on_change: Callable[[], None]) -> None:
        self._cache, self._on_change = cache, on_change
        self._gates: defaultdict[Key, Gate] = defaultdict(Gate)
        self.work = WorkQueue("gates", self._run, on_result=self._ended)

    def of(self, pool: Pool) -> Gate:
        return self._gates[pool.name, pool.gate or ""]

    def ask(self, pool: Pool, call: Call) -> None:
        gate = self.of(pool)
        if pool.gate and gate.call is None and gate.passed_for != call.maintenance.uid:
            gate.call, gate.asked_for = call, call.maintenance.uid
            pause = gate.ended_at + RETRY_SECONDS - monotonic() if gate.failure else 0
            self.work.enqueue((pool.name, pool.gate), pause)

    async def _run(self, key: Key) -> None:
        gate = self._gates[key]
        if gate.call:
            gate.started_at = monotonic()
            gate.failure = await run_action(self._cache, key[1], gate.call, TIMEOUT_SECONDS)

    def _ended(self, key: Key, error: Exception | None) -> None:
        gate = self._gates[key]
        gate.call, gate.ended_at = None, monotonic()
        if error:
            gate.failure = str(error)
        self._on_change()
