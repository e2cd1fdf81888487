"""Runs the pools' gates: actions that must pass before each start."""

from collections import defaultdict
from collections.abc import Callable

from vacate.admission.gates import TIMEOUT_SECONDS, Gate
from vacate.admission.pools import Pool
from vacate.clock import monotonic
from vacate.kube.workqueue import WorkQueue
from vacate.maintenance.actions.calls import Call
from vacate.maintenance.actions.run import run_action
from vacate.maintenance.cache import Cache

Key = tuple[str, str]  # a pool and its action


class Gates:
    def __init__(self, cache: Cache, on_change: Callable[[], None]) -> None:
        self._cache, self._on_change = cache, on_change
        self._gates: defaultdict[Key, Gate] = defaultdict(Gate)
        self._calls: dict[Key, Call] = {}  # of the runs that are due
        self.work = WorkQueue("gates", self._run, on_result=self._ended)

    def of(self, pool: Pool) -> Gate:
        return self._gates[pool.name, pool.gate or ""]

    def ask(self, pool: Pool, call: Call) -> None:
        if pool.gate and (pause := self.of(pool).ask(call.maintenance.uid)) is not None:
            self._calls[pool.name, pool.gate] = call
            self.work.enqueue((pool.name, pool.gate), pause)

    async def _run(self, key: Key) -> None:
        gate, call = self._gates[key], self._calls.pop(key, None)
        if call:
            gate.started_at = monotonic()
            gate.ended(await run_action(self._cache, key[1], call, TIMEOUT_SECONDS))

    def _ended(self, key: Key, error: Exception | None) -> None:
        if error:
            self._gates[key].ended(str(error))
        self._on_change()
