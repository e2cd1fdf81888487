import asyncio
import os
import signal

import pytest

from vacate.errors import ConfigError
from vacate.roll.command import check_program, run_command
from vacate.roll.events import RollError
from vacate.sandbox.stage import until
from vacate.tasks import stop


async def test_arguments_stay_text_and_both_streams_come_as_lines():
    lines = []
    script = r'printf "%s\n" "$1" "$VACATE_NODE"; printf "bad \377\r\nno end" >&2'
    await run_command(["sh", "-c", script, "-", "$(id); {node}.{node} {other}"], "n1", 0, lines.append)
    assert lines == ["$(id); n1.n1 {other}", "n1", "bad \ufffd", "no end"]


@pytest.mark.parametrize(
    ("command", "timeout", "message"),
    [
        (["sh", "-c", "exit 7"], 0, "exited with status 7"),
        (["sh", "-c", "kill -9 $$"], 0, "ended by signal 9"),
        (["sleep", "600"], 0.05, r"stopped after 0.05s \(--command-timeout\)"),
        (["/no/such/program"], 0, "cannot run '/no/such/program': No such file"),
    ],
)
async def test_each_failure_is_named(command, timeout, message):
    with pytest.raises(RollError, match=message):
        await run_command(command, "n1", timeout, print)


async def test_cancelling_stops_the_commands_children_too(tmp_path):
    lines, stopped = [], tmp_path / "stopped"
    child = f'trap "touch {stopped}; exit" TERM; echo up; while :; do sleep 0.05; done'
    script = 'trap "wait; exit" TERM; sh -c "$1" & wait'
    task = asyncio.create_task(run_command(["sh", "-c", script, "-", child], "n1", 0, lines.append))

    async def is_up():
        return lines

    await until(is_up, "the child to start")
    await stop(task)
    assert stopped.exists()


async def test_a_daemon_that_keeps_the_output_open_is_neither_awaited_nor_killed():
    lines = []
    await run_command(["sh", "-c", "sleep 600 & echo $!"], "n1", 60, lines.append)
    os.kill(int(lines[0]), signal.SIGKILL)  # raises if it is gone
    assert len(lines) == 1


@pytest.mark.parametrize(
    ("program", "fix"),
    [("./a.sh", "Make it executable"), ("a.sh", "Write ./a.sh"), ("echo hi", "No shell"), ("no-such", "No such")],
)
def test_a_program_that_cannot_run_is_refused_with_the_fix(tmp_path, monkeypatch, program, fix):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.sh").write_text("")
    with pytest.raises(ConfigError, match=fix):
        check_program([program], "n1")
