"""What a drain reports as it goes, and what it returns."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

import msgspec

from vacate.clock import utcnow
from vacate.errors import ForbiddenError

EventType = Literal[
    "cordoned",  # code `Already` if it was so before; a message if others hold it too
    "uncordoned",  # likewise; a message names those who held it
    "draining",  # the node's pods passed the checks
    "warning",
    "queued",  # the pod is to leave
    "skipped",  # the pod stays; code says why
    "surging",
    "evicting",
    "deleting",
    "terminating",  # the API server accepted this drain's request; code `Evicted` or `Deleted`
    "waiting",  # of a pod, or without one of the node; sent when the reason changes
    "resumed",  # the node's wait is over
    "evicted",
    "deleted",
    "replaced",  # with wait_for_replacements: its replacement is Ready
    "finished",  # a pod that was waited for has ended
    "stuck",  # the pod cannot be removed
    "drained",
    "failed",
]


class Event(msgspec.Struct, frozen=True, omit_defaults=True):
    """One step of progress. `code` is for programs, `message` for people. New types and codes may appear."""

    time: datetime
    type: EventType
    node: str
    pod: str = ""  # namespace/name
    code: str = ""
    message: str = ""

    def as_dict(self) -> dict[str, Any]:
        """What `-o json` prints."""
        return dict(msgspec.to_builtins(self))


OnEvent = Callable[[Event], None]


class DrainResult(msgspec.Struct, frozen=True):
    node: str
    removed: tuple[str, ...]  # namespace/name of the pods that left (in a dry run: would leave)
    left: dict[str, str]  # the pods that stay, each with the reason


class Reporter:
    """Sends one node's events."""

    def __init__(self, node: str, on_event: OnEvent | None) -> None:
        self._node, self._on_event = node, on_event

    def __call__(self, kind: EventType, pod: str = "", code: str = "", message: str = "") -> None:
        if self._on_event:
            self._on_event(Event(utcnow(), kind, self._node, pod, str(code), message))


def error_code(error: Exception) -> str:
    """The code of the `failed` event that an error causes."""
    return "Forbidden" if isinstance(error, ForbiddenError) else type(error).__name__.removesuffix("Error")
