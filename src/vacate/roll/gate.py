"""Runs `--gate`: before each node starts, and after the last."""

import asyncio
from collections.abc import Callable

from vacate.admission.gates import TIMEOUT_SECONDS, Gate
from vacate.clock import monotonic
from vacate.durations import format_duration
from vacate.kube.objects import Node
from vacate.roll.command import Command, run_check
from vacate.roll.events import RollError
from vacate.tasks import stop
from vacate.waits import Code, Wait


class RollGate(Gate):
    def __init__(self, command: Command, on_change: Callable[[object], None]) -> None:
        super().__init__()
        self._command, self._on_change = command, on_change
        self._task: asyncio.Task[None] | None = None

    def wait(self, node: Node) -> Wait | None:
        """Why the node may not start yet. Runs the command if need be."""
        if not self._command.words or self.passed_for == node.name:
            return None
        if (pause := self.ask(node.name)) is not None:
            self._task = asyncio.create_task(self._run(node, pause), name="gate")
            self._task.add_done_callback(self._on_change)
        return Wait(Code.Gate, f"the --gate command {self.failure or 'has yet to pass'}")

    async def close(self) -> None:
        await stop(*filter(None, [self._task]))

    async def _run(self, node: Node, pause: float) -> None:
        await asyncio.sleep(pause)
        self.started_at = monotonic()
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                self.ended(await run_check(self._command, node))
        except TimeoutError:
            self.ended(f"was stopped after {format_duration(TIMEOUT_SECONDS)}")
        except RollError as error:
            self.ended(f"failed: {error}")
