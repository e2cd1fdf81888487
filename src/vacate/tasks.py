"""The few asyncio patterns that every layer needs."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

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
        timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self._event.set)
        try:
            await self._event.wait()
        finally:
            if timer:
                timer.cancel()
        self._event.clear()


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
