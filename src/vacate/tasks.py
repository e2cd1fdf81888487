"""The few asyncio patterns that every layer needs."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from typing import Any, Protocol, TypedDict, TypeVar, Unpack, overload

from vacate.clock import monotonic

T = TypeVar("T")


class Wakeup:
    """A latch for one waiter: a `set` that comes while it is busy is kept for its next `wait`."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def set(self, *_: object) -> None:
        """Wake the waiter. Arguments are ignored, so that this can serve as any listener."""
        self._event.set()

    async def wait(self, seconds: float | None = None) -> None:
        """Return once set, or after `seconds`."""
        timer = (
            None
            if seconds is None or seconds == math.inf
            else asyncio.get_running_loop().call_later(seconds, self._event.set)
        )
        try:
            await self._event.wait()
        finally:
            if timer:
                timer.cancel()
        self._event.clear()


class _Source(Protocol):
    def listen(self, on_change: Callable[..., None], on_error: Callable[[], None]) -> AbstractContextManager[None]: ...


class _When(TypedDict, total=False):
    wakeup: Wakeup | None
    every: float
    within: float


@overload
async def until(check: Callable[[], Awaitable[T]], *informers: _Source, **when: Unpack[_When]) -> T: ...
@overload
async def until(check: Callable[[], T | None], *informers: _Source, wakeup: Wakeup | None = None) -> T: ...
@overload
async def until(check: Callable[[], T], *informers: _Source, **when: Unpack[_When]) -> T: ...
async def until(
    check: Callable[[], Any],
    *informers: _Source,
    wakeup: Wakeup | None = None,
    every: float = math.inf,
    within: float = math.inf,
) -> Any:
    """Return the first true result of `check`, or its last once `within` seconds have passed.

    It is asked at once, whenever an informer changes or fails or `wakeup` is set, and at least `every` so many seconds.
    """
    changed, give_up = wakeup or Wakeup(), monotonic() + within
    with ExitStack() as stack:
        for informer in informers:
            stack.enter_context(informer.listen(changed.set, changed.set))
        while True:
            found = check()
            result = await found if isinstance(found, Awaitable) else found
            if result or (left := give_up - monotonic()) <= 0:
                return result
            await changed.wait(min(left, every))


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """A TaskGroup that raises its first error as it is, so that callers can catch it by type."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


async def gather(work: Iterable[Awaitable[T]]) -> list[T]:
    """Run all at once. After an error or a cancellation, the rest are cancelled once and awaited.

    `asyncio.gather` would cancel them itself, and a second cancellation cuts their clean-up short.
    """
    running = [asyncio.ensure_future(item) for item in work]
    try:
        if running:
            await asyncio.wait(running, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        errors = [task.exception() for task in running if task.done() and not task.cancelled()]
        await stop(*running)
    for error in errors:
        if error is not None:
            raise error
    return [task.result() for task in running]


async def stop(*tasks: "asyncio.Future[Any]") -> None:
    """Cancel the tasks and wait until they have ended."""
    running = [task for task in tasks if task.cancel()]
    if running:
        await asyncio.gather(*running, return_exceptions=True)
