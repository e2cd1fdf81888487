"""What a roll does to each node, and how fast. Durations are in seconds."""

import re
from collections.abc import Awaitable, Callable, Container
from datetime import datetime

import msgspec
from msgspec.structs import replace

from vacate.drain.config import DrainConfig
from vacate.errors import ConfigError
from vacate.kube.selectors import is_label_key, is_label_value
from vacate.limits import as_number

Action = Callable[[str], Awaitable[object]]  # takes the node's name
HOOKS = ("verify", "gate", "only_if", "before", "after")  # the options that are commands
FAIL_ON = {"outage": "LastReplica", "lost-work": "RunningJob"}  # with the code by which a plan foresees each
VERSION_PATTERN = r"[A-Za-z0-9][-A-Za-z0-9._+]{0,127}"
_MOST_SECONDS = 1e10


def check_name(name: str) -> None:
    if not is_label_value(name):
        raise ConfigError(f"--name {name!r} must be a valid label value, such as kernel-6.8")


class RollOptions(msgspec.Struct, frozen=True, kw_only=True):
    """Most fields are the `vacate roll` flag of the same name. With None, a resumed roll keeps what it began with."""

    command: tuple[str, ...] = ()
    action: Action | None = None  # a program's, in place of the command
    max_unavailable: str = "1"
    topology_key: str = ""
    cooldown: float = 0
    canary: int = 1
    soak: float = 0
    expect_reboot: bool | None = None
    command_timeout: float = 0  # 0: none
    ready_timeout: float = 900  # likewise
    wait_for_recovery: bool = True
    taint: bool = True
    protect_node: bool = True
    name: str = ""
    verify: tuple[str, ...] | None = None
    gate: tuple[str, ...] | None = None
    pause_after: int = 0  # 0: never
    expect_replacement: bool | None = None
    expect_changes: tuple[str, ...] = ()
    ignore_pools: bool = False
    notice: float = 0
    postpone_limit: float | None = None  # None: no limit
    until: datetime | None = None
    version: str = ""
    only_if: tuple[str, ...] | None = None
    before: tuple[str, ...] | None = None
    after: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    fail_on: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.action and (isinstance(self.command, str) or not self.command or not self.command[0]):
            raise ConfigError("give the command to run for each node after --, as in: -- ./patch.sh {node}")
        self.limit(1)
        check_name(self.name)
        for flag, count in (("--pause-after", self.pause_after), ("--canary", self.canary)):
            if count < 0:
                raise ConfigError(f"{flag} must be a number of nodes, 0 or more, not {count}")
        if self.soak and not self.canary:
            raise ConfigError("--soak is the wait after the canaries, so it needs a --canary of 1 or more")
        if self.expect_reboot and self.expect_replacement:
            raise ConfigError("give --expect-reboot or --expect-replacement, not both")
        if self.topology_key and not is_label_key(self.topology_key):
            raise ConfigError(f"--topology-key {self.topology_key!r} is not the key of a label")
        for name in ("cooldown", "soak", "command_timeout", "ready_timeout", "notice", "postpone_limit"):
            if not 0 <= (getattr(self, name) or 0) <= _MOST_SECONDS:
                raise ConfigError(f"{name} must be a number of seconds, 0 or more, not {getattr(self, name)!r}")
        if self.version and not re.fullmatch(VERSION_PATTERN, self.version):
            raise ConfigError(f"--version {self.version[:200]!r} must be up to 128 letters, digits and any of -._+")
        if unknown := set(self.fail_on).difference(FAIL_ON):
            raise ConfigError(f"--fail-on takes {' and '.join(FAIL_ON)}, not {min(unknown)!r}")

    @property
    def commands(self) -> list[tuple[str, ...]]:
        return list(filter(None, (self.command, *(getattr(self, name) for name in HOOKS))))

    @property
    def hook_timeout(self) -> float:
        return self.command_timeout or self.ready_timeout

    def drain_config(self, drain: DrainConfig, turned_off: Container[str] = ()) -> DrainConfig:
        """With what a roll does unasked, since it loses no data. An explicit `retry_denied` has no time limit."""
        if "ignore_daemonsets" not in turned_off:
            drain = replace(drain, ignore_daemonsets=True)
        drain = replace(
            drain,
            surge_by_default="surge" not in turned_off,
            volumes_by_default="wait_for_volumes" not in turned_off,
            ready_timeout=self.ready_timeout,
        )
        if "retry_denied" not in turned_off and not drain.retry_denied:
            drain = replace(drain, retry_denied=True, retry_denied_for=self.ready_timeout)
        return drain

    def limit(self, nodes: int) -> int:
        """How many of this many nodes may be unavailable. A percentage rounds down, but not below 1."""
        found = re.fullmatch(r"([0-9]{1,9})(%?)", self.max_unavailable)
        if not found or not (number := int(found[1])) or (found[2] and number > 100):
            raise ConfigError(
                f"--max-unavailable must be a number from 1 up, or 1% to 100%, not {self.max_unavailable!r}"
            )
        return as_number(self.max_unavailable, nodes) if found[2] else number
