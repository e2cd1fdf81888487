"""The one back-off: a pause that doubles with each failure."""

import math
import random

from vacate.clock import monotonic
from vacate.errors import ApiError, VacateError


def backoff_seconds(failures: int, first: float = 0.1, longest: float = 15.0) -> float:
    """The pause after this many failures in a row, counted from 1."""
    return min(first * 2.0 ** min(failures - 1, 32), longest)


class Backoff:
    """Counts the failures of one request, and adds jitter, so that many clients do not try again in step."""

    def __init__(self, retry_timeout: float = math.inf) -> None:
        self._retry_timeout, self._give_up, self._failures = retry_timeout, 0.0, 0

    def after(self, error: VacateError) -> float:
        """Return the seconds to pause, or raise the error once the retry timeout has passed."""
        self._give_up = self._give_up or monotonic() + self._retry_timeout
        if monotonic() >= self._give_up:
            raise error
        self._failures += 1
        asked = error.retry_after if isinstance(error, ApiError) else None
        return max(min(asked or 0, 30), backoff_seconds(self._failures, longest=2) * random.uniform(0.7, 1.3))
