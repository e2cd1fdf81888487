"""The one place that reads the time. A test puts a clock of its own in the place of `current`."""

import time
from datetime import UTC, datetime


class Clock:
    """The machine's clocks. `monotonic` is also the event loop's, and so that of every sleep and timeout."""

    monotonic = staticmethod(time.monotonic)
    unix_time = staticmethod(time.time)


current = Clock()


def monotonic() -> float:
    return current.monotonic()


def unix_time() -> float:
    return current.unix_time()


def utcnow() -> datetime:
    return datetime.fromtimestamp(current.unix_time(), UTC)
