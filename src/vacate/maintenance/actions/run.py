"""Runs the actions that the controller's configuration defines."""

import asyncio
from collections import deque
from collections.abc import Callable

from vacate import process
from vacate.durations import format_duration
from vacate.health.back import may_be_reboot
from vacate.maintenance.actions.calls import ActionError, Call, logged
from vacate.maintenance.actions.http import call_url, query_prometheus
from vacate.maintenance.actions.jobs import run_job
from vacate.maintenance.cache import Cache
from vacate.nodes.record import own_labels

_OUTPUT_LINES = 100


async def run_action(cache: Cache, name: str, call: Call, seconds: float) -> str:
    """Return why the action failed, or "". With 0 seconds there is no limit."""
    try:
        await perform(cache, name, call, seconds)
    except ActionError as error:
        return str(error)
    return ""


async def perform(
    cache: Cache, name: str, call: Call, seconds: float, show: Callable[[str], None] = lambda waiting: None
) -> None:
    if not (action := cache.settings.actions.get(name)):
        raise ActionError("it is not an action in the controller's configuration", may_reboot=False)
    if (call.node.uid or call.node.labels) and not action.nodes.matches(own_labels(call.node)):
        raise ActionError(f"it may not run on {call.node.name}: its nodeSelector is {action.nodes}", may_reboot=False)
    cache.client.before_write()  # a replica that has stopped leading starts nothing
    if action.job is not None:
        return await run_job(cache, name, action, call, seconds, show)
    try:
        async with asyncio.timeout(seconds or None):
            if action.prometheus:
                return await query_prometheus(action.prometheus, call)
            output = await (call_url(action.http, name, call) if action.http else _command(action.command, call))
    except TimeoutError:
        raise ActionError(f"timed out after {format_duration(seconds)}") from None
    if action.expect_output is not None and output.strip() != action.expect_output:
        raise ActionError(f"its answer was not {action.expect_output!r}{logged(call, output.splitlines())}")
    return None


async def _command(command: tuple[str, ...], call: Call) -> str:
    out: deque[str] = deque(maxlen=_OUTPUT_LINES)
    err: deque[str] = deque(maxlen=_OUTPUT_LINES)
    try:
        status = await process.run(
            [call.fill(word) for word in command],
            env=call.environment,
            on_stdout=lambda line: out.append(line[:4096]),
            on_stderr=lambda line: err.append(line[:4096]),
        )
    except process.CannotRunError as error:
        raise ActionError(str(error), may_reboot=False) from None
    if status:
        raise ActionError(
            f"the command {process.describe_exit(status)}{logged(call, (*out, *err))}",
            may_reboot=may_be_reboot(status),
        )
    return "\n".join(out)
