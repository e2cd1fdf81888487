"""Starts a controller and observes it. Memory and CPU time are read from /proc, so this needs Linux."""

import asyncio
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.harness import VACATE, audited_kubeconfig, calls_since
from vacate.kube.objects import Node
from vacate.sandbox import stage
from vacate.sandbox.plane import Sandbox, free_ports
from vacate.sandbox.processes import isolated_environment


class Process:
    """The controller, as the kernel and the audit log see it."""

    def __init__(self, sandbox: Sandbox, pid: int) -> None:
        self._sandbox, self._proc = sandbox, Path("/proc", str(pid))

    def cpu_seconds(self) -> float:
        user, system = (self._proc / "stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> float:
        return int((self._proc / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    async def writes_within(self, duration: float) -> dict[str, int]:
        offset = self._sandbox.audit_log.stat().st_size
        await asyncio.sleep(duration)
        calls = calls_since(self._sandbox.audit_log, offset)
        return {call: count for call, count in calls.items() if call.split()[0] not in ("get", "list", "watch")}

    async def until_quiet(self) -> None:
        async def quiet() -> bool:
            return all(call.endswith(" leases") for call in await self.writes_within(2))

        await stage.until(quiet, "the controller to stop writing", 300)


@asynccontextmanager
async def running_controller(sandbox: Sandbox) -> AsyncIterator[Process]:
    flags = (f"--kubeconfig={audited_kubeconfig(sandbox)}", f"--listen=127.0.0.1:{free_ports(1)[0]}")
    log = sandbox.folder / "controller.log"
    with log.open("wb") as stderr:
        process = await asyncio.create_subprocess_exec(
            *VACATE, "controller", *flags, stdin=asyncio.subprocess.DEVNULL, stderr=stderr, env=isolated_environment()
        )
    try:
        yield Process(sandbox, process.pid)
    except BaseException:
        print(*log.read_text().splitlines()[-10:], sep="\n", file=sys.stderr)
        raise
    finally:
        if process.returncode is None:
            process.terminate()  # so that it hands the Lease over
        await process.wait()


class Stopwatch:
    """Notes when a watch on the nodes reports each cordon and uncordon."""

    def __init__(self) -> None:
        self._seen: asyncio.Queue[tuple[bool, float]] = asyncio.Queue()

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and new and old.cordoned != new.cordoned:
            self._seen.put_nowait((new.cordoned, time.perf_counter()))

    async def next(self, *, cordoned: bool) -> float:
        seen, moment = await asyncio.wait_for(self._seen.get(), 60)
        if seen != cordoned:
            raise RuntimeError("cordons and uncordons did not alternate, though each pool has one place")
        return moment
