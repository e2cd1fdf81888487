"""What a roll reports beside the events of its drains, and how it fails."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Literal

import msgspec

from vacate.drain.events import Event
from vacate.errors import VacateError

RollEventType = Literal[
    "begun",  # code `Resumed` if an earlier run had begun it
    "paused",  # no node may start; sent when the reason changes
    "started",  # a node's turn has come
    "waiting",  # for another holder's work, the quorum or the API server
    "running",  # its command has started
    "output",  # one line of that command's
    "returning",  # the command succeeded, and the node is not back yet
    "rolled",
    "dropped",  # the node was deleted before its command ran
    "omitted",  # code `Excluded`, `HasVersion` or `OnlyIf`
    "halted",  # the node failed
    "stopped",  # code `PauseAfter`, `EmergencyStop`, `Paused`, `Until`, `Postponed` or `HeldByPerson`
    "completed",
]


class RollEvent(msgspec.Struct, frozen=True, omit_defaults=True):
    """`done` and `total` count nodes. New types and codes may appear."""

    time: datetime
    type: RollEventType
    done: int
    total: int
    node: str = ""
    code: str = ""
    message: str = ""
    eta: datetime | None = None  # of `begun`, `started` and `rolled`: when the roll may end, once a node has finished

    def as_dict(self) -> dict[str, Any]:
        """What `-o json` prints."""
        return dict(msgspec.to_builtins(self))


OnRollEvent = Callable[[Event | RollEvent], None]


class RollError(VacateError):
    """The roll stopped. `failures` maps each node that failed to the cause."""

    def __init__(self, message: str, failures: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.failures = dict(failures or {})


class RollStoppedError(RollError):
    """The roll stopped cleanly, with nodes left. Nothing has failed, and running it again goes on."""
