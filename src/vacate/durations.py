"""Durations in Go's spelling (`90s`, `1m30s`) or in days (`30d`), and timestamps in the API's."""

import math
import re
from datetime import UTC, datetime

from vacate.errors import ConfigError

_UNITS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_UNITS["d"] = 86400  # which Go lacks
_PART = re.compile(rf"([0-9]+\.?[0-9]*|\.[0-9]+)({'|'.join(_UNITS)})")
_LONGEST = 2**63 / 1e9  # Go counts nanoseconds in 64 bits


def parse_duration(text: str) -> float:
    """Return the seconds in a duration, accepting what Go's `time.ParseDuration` accepts, and days of 24 hours."""
    body = text[1:] if text.startswith(("+", "-")) else text
    if body == "0":
        return 0.0
    parts = _PART.findall(body)
    if not parts or "".join(number + unit for number, unit in parts) != body:
        raise ConfigError(f"{text!r} is not a duration: give a number and a unit, such as 90s, 1h30m or 30d")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if seconds > _LONGEST:
        raise ConfigError(f"the duration {text!r} is too long: the limit is about 290 years")
    return -seconds if text.startswith("-") else seconds


def format_duration(seconds: float) -> str:
    seconds = round(seconds, 2)
    if seconds < 60:
        return f"{seconds or 0:g}s"
    minutes, rest = divmod(math.floor(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{number}{unit}" for number, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if number)


def timestamp(moment: datetime) -> str:
    """RFC 3339 in whole seconds, as the API writes it."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
