"""Why a roll stops cleanly with nodes left: its deadline, a pause or the emergency stop. Pure."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, time, timedelta
from statistics import median_high
from typing import Annotated, NamedTuple

import msgspec

from vacate.api.keys import ROLL_PAUSED
from vacate.durations import format_duration, parse_duration, timestamp
from vacate.errors import ConfigError
from vacate.kube.objects import Node
from vacate.roll.state import RollState, roll_of
from vacate.text import printable
from vacate.waits import Wait

_FURTHEST = timedelta(days=3650)


class Stop(NamedTuple):
    code: str
    message: str  # the cause, and how to go on

    @classmethod
    def in_emergency(cls, wait: Wait) -> "Stop":
        return cls("EmergencyStop", f"it needs {wait.message}, with `vacate resume --all`")


def parse_until(text: str, now: datetime) -> datetime:
    """RFC 3339, a duration, or the next time of day by the local time zone."""
    end = None
    with suppress(ConfigError, OverflowError):
        end = now + timedelta(seconds=parse_duration(text))
    with suppress(msgspec.ValidationError):
        end = msgspec.convert(text, Annotated[datetime, msgspec.Meta(tz=True)])
    if re.fullmatch(r"([01]?[0-9]|2[0-3])(:[0-5][0-9]){1,2}", text):
        hour, minute, second, *_ = map(int, f"{text}:0".split(":"))
        days = (now.astimezone().date() + timedelta(days=ahead) for ahead in (0, 1))
        end = next(at for day in days if (at := datetime.combine(day, time(hour, minute, second)).astimezone()) > now)
    if end is None:
        raise ConfigError(f"{text[:100]!r} is not a time: write 05:30, 6h or 2030-01-31T05:30:00Z")
    if not now < end < now + _FURTHEST:
        raise ConfigError(f"{text!r} is {'not in the future' if end <= now else 'more than ten years away'}")
    return end


def is_paused(node: Node) -> bool:
    """An index for informers."""
    return ROLL_PAUSED in node.annotations


def pauses_of(roll: str, nodes: Iterable[Node]) -> dict[str, str]:
    """The reasons, by whoever paused it."""
    found: dict[str, str] = {}
    for node in nodes:
        if is_paused(node) and roll_of(node) == roll:
            try:
                found |= msgspec.json.decode(node.annotations[ROLL_PAUSED], type=dict[str, str])
            except msgspec.DecodeError:
                found[f"someone who set {ROLL_PAUSED}"] = ""
    return found


def describe_pauses(pauses: dict[str, str]) -> str:
    return printable("; ".join(f"{by} ({reason})" if reason else by for by, reason in sorted(pauses.items()))[:1024])


def pause_stop(roll: str, nodes: Iterable[Node]) -> Stop | None:
    who = describe_pauses(pauses_of(roll, nodes))
    return Stop("Paused", f"it is paused by {who}. Lift that with `vacate resume roll/{roll}`") if who else None


def deadline_stop(
    until: datetime | None, states: Iterable[RollState], start: datetime, *, is_drained: bool = False
) -> Stop | None:
    """Whether work that begins at `start` may be expected to end too late. Before one node has finished, none is.

    With `is_drained`, only the command and the node's return count.
    """
    if until is None:
        return None
    if start >= until:
        return Stop("Until", f"there is no time for another node before {timestamp(until)} (--until)")
    timed = [state for state in states if state.seconds is not None and state.finished and state.drained]
    if is_drained:
        times = [
            (state.finished - state.drained).total_seconds() for state in timed if state.finished and state.drained
        ]
    else:
        times = [state.seconds or 0 for state in timed]
    if times and start + timedelta(seconds=(typical := median_high(times))) > until:
        message = (
            f"another node would take about {format_duration(typical)}, and end after {timestamp(until)} (--until)"
        )
        return Stop("Until", message)
    return None
