"""Runs the user's command for one node: an argument list, never a shell."""

import asyncio
import os
import shutil
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from vacate.durations import format_duration
from vacate.errors import ConfigError
from vacate.roll.events import RollError

_STOP_SECONDS = 5.0
_PIPE_BYTES = 2**20  # the most that a pipe holds


def command_for(command: Sequence[str], node: str) -> list[str]:
    return [word.replace("{node}", node) for word in command]


def check_program(command: Sequence[str], node: str) -> None:
    """A typing mistake should not cost a drain."""
    program = command_for(command, node)[0]
    if shutil.which(program):
        return
    if os.path.isfile(program):
        fix = "Make it executable" if os.sep in program else f"Write ./{program}"
    elif " " in program:
        fix = "No shell is used: give each argument as its own word, or use sh -c"
    else:
        fix = "No such program was found"
    raise ConfigError(f"cannot run {program!r}. {fix}")


async def run_command(command: Sequence[str], node: str, timeout: float, on_line: Callable[[str], None]) -> None:
    """Return if it exits with 0. On a timeout or cancellation, it is stopped with all that it started."""
    words = command_for(command, node)
    try:
        with _lines_to(on_line) as output:
            process = await asyncio.create_subprocess_exec(
                *words,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | {"VACATE_NODE": node},
                start_new_session=True,
            )
            try:
                async with asyncio.timeout(timeout or None):
                    status = await process.wait()
            finally:
                if process.returncode is None:
                    await _stop(process)
    except TimeoutError:
        raise RollError(f"its command was stopped after {format_duration(timeout)} (--command-timeout)") from None
    except OSError as error:
        raise RollError(f"cannot run {words[0]!r}: {error.strerror}") from None
    if status:
        how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
        raise RollError(f"its command {how}")


@contextmanager
def _lines_to(on_line: Callable[[str], None]) -> Iterator[int]:
    """A pipe to write to. Unlike asyncio's own, nobody waits for its end, which a daemon may put off for ever."""
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    rest = b""

    def emit(line: bytes) -> None:
        on_line(line.decode(errors="replace").removesuffix("\r"))

    def read() -> None:
        nonlocal rest
        with suppress(BlockingIOError):
            *lines, rest = (rest + os.read(reader, _PIPE_BYTES)).split(b"\n")
            if len(rest) >= _PIPE_BYTES:
                lines, rest = [*lines, rest], b""
            for line in lines:
                emit(line)

    loop = asyncio.get_running_loop()
    loop.add_reader(reader, read)
    try:
        yield writer
    finally:
        loop.remove_reader(reader)
        read()
        os.close(reader)
        os.close(writer)
        if rest:
            emit(rest)


async def _stop(process: asyncio.subprocess.Process) -> None:
    try:
        _signal_group(process, signal.SIGTERM)
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _STOP_SECONDS)
    finally:
        _signal_group(process, signal.SIGKILL)
    await process.wait()


def _signal_group(process: asyncio.subprocess.Process, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
