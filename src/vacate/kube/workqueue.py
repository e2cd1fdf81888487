"""The one control loop: a queue of keys, each reconciled until it has nothing left to do."""

import asyncio
import logging
import random
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Generic, NoReturn, TypeVar

from prometheus_client import Counter, Gauge, Histogram

from vacate.backoff import backoff_seconds
from vacate.errors import VacateError
from vacate.kube.replies import is_conflict
from vacate.tasks import Wakeup, task_group

K = TypeVar("K", bound=Hashable)

log = logging.getLogger("vacate.reconcile")
ERRORS = Counter("vacate_reconcile_errors", "Reconciliations that failed, by work queue.", ["queue"])
_BUCKETS = (0.001, 0.01, 0.1, 1, 10, 100)
_DEPTH = Gauge("vacate_workqueue_depth", "Keys that are due, and wait for a worker.", ["queue"])
_RETRIES = Counter("vacate_workqueue_retries", "Keys that backed off after an error or a conflict.", ["queue"])
_WAIT = Histogram("vacate_workqueue_wait_seconds", "From being due to being reconciled.", ["queue"], buckets=_BUCKETS)
_WORK = Histogram("vacate_workqueue_work_seconds", "How long reconciling a key took.", ["queue"], buckets=_BUCKETS)
_by_name: defaultdict[str, set["WorkQueue[Any]"]] = defaultdict(set)  # those that run; each rule has its own


class TerminalError(VacateError):
    """Trying again would not help. The key is reconciled next when something enqueues it."""


class WorkQueue(Generic[K]):
    """Calls `reconcile(key)`, which returns the seconds after which to call it again, or None.

    A key is queued once however often it is enqueued, and is never reconciled twice at the same time. One that
    fails backs off by itself, and holds up no other. `on_result` is told each error, and None for each success,
    so that an error can be shown in a status for as long as it lasts. A 409 is only a stale read, and is not told.
    """

    def __init__(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[float | None]],
        *,
        workers: int = 16,
        on_result: Callable[[K, Exception | None], None] = lambda key, error: None,
    ) -> None:
        self._name, self._reconcile, self._workers, self._on_result = name, reconcile, workers, on_result
        self._errors, self._retries = ERRORS.labels(name), _RETRIES.labels(name)
        self._wait_seconds, self._work_seconds = _WAIT.labels(name), _WORK.labels(name)
        self._ready: deque[K] = deque()
        # Since when each key is due: it is ready, or is made so when its running reconcile ends.
        self._queued: dict[K, float] = {}
        self._running: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}
        self._wakeup = Wakeup()

    def enqueue(self, key: K, after: float = 0) -> None:
        """Of several times asked for, the earliest counts. So a change cuts a back-off short."""
        if key in self._queued:
            return
        loop, timer = asyncio.get_running_loop(), self._timers.get(key)
        if timer:
            if after > 0 and timer.when() <= loop.time() + after:
                return
            self._timers.pop(key).cancel()
        if after > 0:
            self._timers[key] = loop.call_later(after, self.enqueue, key)
            return
        self._queued[key] = loop.time()
        if key not in self._running:
            self._ready.append(key)
            self._wakeup.set()

    async def run(self) -> NoReturn:
        """Until cancelled. Keys may be enqueued before it starts."""
        clock, namesakes = asyncio.get_running_loop().time, _by_name[self._name]
        namesakes.add(self)
        _DEPTH.labels(self._name).set_function(lambda: sum(len(queue._queued) for queue in namesakes))
        try:
            async with task_group() as group:
                while True:
                    while self._ready and len(self._running) < self._workers:
                        key = self._ready.popleft()
                        self._wait_seconds.observe(clock() - self._queued.pop(key))
                        self._running.add(key)
                        group.create_task(self._process(key), name=f"{self._name} {key}")
                    await self._wakeup.wait()
        finally:
            namesakes.remove(self)
            for timer in self._timers.values():
                timer.cancel()

    async def _process(self, key: K) -> None:
        try:
            with self._work_seconds.time():
                again = await self._reconcile(key)
        except Exception as error:
            again = self._failed(key, error)
        else:
            self._failures.pop(key, None)
            self._on_result(key, None)
        self._running.remove(key)
        if key in self._queued:
            self._ready.append(key)
        elif again is not None:
            self.enqueue(key, again)
        self._wakeup.set()

    def _failed(self, key: K, error: Exception) -> float | None:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        if not is_conflict(error):
            self._errors.inc()
            fields = {"queue": self._name, "key": str(key)}
            log.warning("%s", error, exc_info=not isinstance(error, VacateError), extra={"fields": fields})
            self._on_result(key, error)
        if isinstance(error, TerminalError):
            del self._failures[key]
            return None
        self._retries.inc()
        return backoff_seconds(failures) * random.uniform(0.8, 1)
