"""The live view, and what foreign text can do to a terminal or a log."""

import asyncio
import fcntl
import io
import os
import pty
import re
import struct
import termios
from contextlib import suppress

from rich.console import Console

from tests.support.commands import VACATE
from tests.support.drains import guarded, with_metadata
from vacate.cli.lines import PlainLines
from vacate.cli.live import LiveView
from vacate.drain.events import Reporter
from vacate.sandbox import manifests as m
from vacate.sandbox.processes import isolated_environment
from vacate.sandbox.stage import until

FOREIGN = "no\x1b[2J[red]\nnode/a drained"


def drawn(view):
    with view.console.capture() as capture:
        view.console.print(view)
    return [" ".join(re.sub("[⠀-⣿]", "~", line).split()) for line in capture.get().splitlines()]


def a_view(height=40):
    view = LiveView(Console(file=io.StringIO(), width=100, height=height))
    return view, Reporter("a", view)


def test_each_pod_has_a_row_and_those_that_need_attention_come_first():
    view, report = a_view()
    report("skipped", "ops/agent", "DaemonSetPod", "managed by a DaemonSet")
    report("evicted", "shop/api")
    report("evicting", "shop/cart")
    report("waiting", "shop/db", "BudgetExhausted", "budget shop/db allows no disruption")
    report("stuck", "shop/web", "OverlappingBudgets", "two budgets")

    title, *rows = drawn(view)

    assert title.startswith("node/a draining 1 of 4 pods gone")
    assert rows == [
        "✗ shop/web two budgets",
        "~ shop/db budget shop/db allows no disruption",
        "~ shop/cart evicting",
        "✓ shop/api evicted",
        "· ops/agent stays: managed by a DaemonSet",
    ]


def test_a_small_window_keeps_the_waiting_pod_and_the_last_picture_has_them_all():
    view, report = a_view(height=10)
    for number in range(30):
        report("evicted", f"shop/api-{number}")
    report("waiting", "shop/zoo", "Finalizer", "held by finalizer x")

    lines = drawn(view)
    assert len(lines) < 10 and lines[1] == "~ shop/zoo held by finalizer x" and lines[-1] == "and 27 more"
    report("failed")
    assert view.console.file.getvalue().count("shop/") == 31
    assert drawn(view) == []


async def test_foreign_text_drives_no_terminal_and_forges_no_line(capsys):
    view, report = a_view()
    for send in (report, Reporter("a", PlainLines())):
        send("waiting", "shop/db", "Denied", FOREIGN)

    assert drawn(view)[1:] == [r"~ shop/db no\x1b[2J[red]\nnode/a drained"]
    assert capsys.readouterr().err == "waiting for pod shop/db: no\\x1b[2J[red]\n  node/a drained\n"


async def test_on_a_terminal_a_drain_shows_what_each_pod_waits_for_and_restores_the_cursor(cluster, tmp_path):
    await cluster.add_nodes("a")
    await cluster.add(*guarded("db"), with_metadata(m.pod("held", "a"), finalizers=["example.com/backup"]), running=2)
    screen, terminal = pty.openpty()
    fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", 30, 200, 0, 0))
    os.set_blocking(screen, False)
    shown = bytearray()

    def read():
        with suppress(OSError):
            while chunk := os.read(screen, 65536):
                shown.extend(chunk)

    async def reasons_are_shown():
        return b"never allows a disruption" in shown and b"held by finalizer example.com/backup" in shown

    env = isolated_environment() | {"KUBECONFIG": str(cluster.kubeconfig), "HOME": str(tmp_path), "TERM": "xterm"}
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    process = await asyncio.create_subprocess_exec(*VACATE, "drain", "a", "--force", env=env, **streams)
    asyncio.get_running_loop().add_reader(screen, read)
    try:
        await until(reasons_are_shown, "both reasons")
        process.terminate()
        assert await process.wait() == 130
        read()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        asyncio.get_running_loop().remove_reader(screen)
        os.close(screen)
        os.close(terminal)

    assert b"waiting for pod" not in shown and b"To undo: vacate uncordon a" in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")
