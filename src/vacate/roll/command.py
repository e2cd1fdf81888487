"""Runs the user's command, or a program's callback, for one node."""

import asyncio
import getopt
import os
import shutil
from collections import deque
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from typing import NamedTuple

from vacate import process
from vacate.backoff import backoff_seconds
from vacate.durations import format_duration
from vacate.errors import ConfigError
from vacate.health.back import may_be_reboot
from vacate.kube.objects import Node
from vacate.nodes.placeholders import environment, fill, placeholders
from vacate.roll.events import RollError
from vacate.roll.options import Action
from vacate.text import name_some
from vacate.waits import Code, Wait

_SSH_OPTIONS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"


class Command(NamedTuple):
    """One of the user's, with its placeholders still in it."""

    words: Sequence[str]
    version: str = ""

    def values(self, node: Node) -> dict[str, str]:
        return placeholders(node) | ({"version": self.version} if self.version else {})

    def on(self, node: Node) -> list[str]:
        values = self.values(node)
        return [fill(word, values) for word in self.words]


def is_session_on(command: Command, node: Node) -> bool:
    """Whether it is ssh with the node as its destination, and so cannot outlive the node's reboot."""
    program, *words = command.on(node)
    with suppress(getopt.GetoptError, IndexError):
        host = getopt.getopt(words, _SSH_OPTIONS)[1][0].rpartition("@")[2]
        is_node = host in (node.name, placeholders(node)["address"]) or host.startswith(f"{node.name}.")
        return os.path.basename(program) == "ssh" and is_node
    return False


def check_command(command: Command, nodes: Sequence[Node]) -> None:
    """A typing mistake should not cost a drain."""
    if not command.version and any("{version}" in word for word in command.words):
        raise ConfigError("cannot fill in {version}: pass --version")
    uses_id = any("{provider-id}" in word for word in command.words)
    if uses_id and (without := [node.name for node in nodes if not placeholders(node)["provider-id"]]):
        raise ConfigError(
            f"cannot fill in {{provider-id}}: spec.providerID is empty or malformed on {name_some(without)}"
        )
    for program in sorted({fill(command.words[0], command.values(node)) for node in nodes}):
        _check_program(program)


def _check_program(program: str) -> None:
    if shutil.which(program):
        return
    if os.path.isfile(program):
        fix = "Make it executable" if os.sep in program else f"Write ./{program}"
    elif " " in program:
        fix = "No shell is used: give each argument as its own word, or use sh -c"
    else:
        fix = "No such program was found"
    raise ConfigError(f"cannot run {program!r}. {fix}")


async def _run(command: Command, node: Node, on_line: process.OnLine) -> int:
    try:
        return await process.run(command.on(node), env=environment(command.values(node)), on_stdout=on_line)
    except process.CannotRunError as error:
        raise RollError(str(error)) from None


async def run_command(command: Command, node: Node, timeout: float, on_line: process.OnLine) -> tuple[str, bool]:
    """Return how it failed, or "", and whether its own reboot may be the cause."""
    status = None
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout or None):
            status = await _run(command, node, on_line)
    if status is None:
        return f"its command was stopped after {format_duration(timeout)} (--command-timeout)", may_be_reboot(status)
    return f"its command {process.describe_exit(status)}" if status else "", may_be_reboot(status)


async def run_hook(
    flag: str, command: Command, node: Node, timeout: float, on_line: process.OnLine, allowed: Container[int] = (0,)
) -> int:
    """Return its exit status, or raise if that is not among those allowed."""
    try:
        async with asyncio.timeout(timeout or None):
            status = await _run(command, node, on_line)
    except TimeoutError:
        raise RollError(f"its {flag} command was stopped after {format_duration(timeout)}") from None
    if status not in allowed:
        raise RollError(f"its {flag} command {process.describe_exit(status)}")
    return status


async def run_action(action: Action, node: Node, timeout: float) -> None:
    try:
        async with asyncio.timeout(timeout or None) as limit:
            await action(node.name)
    except (Exception, asyncio.CancelledError) as error:
        # A cancellation that is not ours came from something that the callback awaited, and is its failure.
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError from error
        if limit.expired():
            raise RollError(f"its callback was stopped after {format_duration(timeout)} (command_timeout)") from None
        raise RollError(f"its callback raised {error!r}") from error


async def run_check(command: Command, node: Node) -> str:
    """Return how it failed, with the last line that it printed, or ""."""
    last: deque[str] = deque(maxlen=1)
    status = await _run(command, node, last.append)
    return f"{process.describe_exit(status)}{f': {last.pop()[:200]}' if last else ''}" if status else ""


async def verify(command: Command, node: Node, on_wait: Callable[[Wait], None]) -> None:
    """Run the command until it exits with 0."""
    on_wait(Wait(Code.Verifying, "its --verify command has not finished"))
    failures = 0
    while failure := await run_check(command, node):
        on_wait(Wait(Code.VerifyFailed, f"its --verify command {failure}"))
        await asyncio.sleep(backoff_seconds(failures := failures + 1, first=0.5, longest=10))
