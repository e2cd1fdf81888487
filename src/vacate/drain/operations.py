"""The engine's entry points: drain one node that is cordoned already, or cordon and drain several."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from vacate.clock import monotonic
from vacate.drain.conditions import report_conditions
from vacate.drain.config import DrainConfig
from vacate.drain.context import Engine
from vacate.drain.cordoning import clean_up as clean_up
from vacate.drain.cordoning import cordon, find_for
from vacate.drain.events import DrainResult, Event, OnEvent, Reporter, error_code
from vacate.drain.node_drain import NodeDrain
from vacate.drain.progress import OnProgress
from vacate.durations import format_duration
from vacate.errors import ConfigError, DrainError, DrainTimeoutError, VacateError
from vacate.kube.client import Client
from vacate.kube.objects import Node
from vacate.nodes.cordon import local_holder, release
from vacate.nodes.record import Holder, is_held_by
from vacate.tasks import gather, stop

Outcomes = dict[str, DrainResult | VacateError]
_MOST_REPEATS = 3
_ADVICE_SECONDS = 5.0


async def drain_node(
    engine: Engine,
    node: Node,
    config: DrainConfig,
    on_event: OnEvent | None = None,
    *,
    holder: Holder | None = None,
    on_progress: OnProgress | None = None,
    started: float | None = None,
) -> DrainResult:
    """Empty a node that `holder` has cordoned. The timeout runs from `started`, on the loop's clock."""
    return await NodeDrain(engine, node, holder, config, on_event, on_progress).run(started)


async def drain_nodes(
    engine: Engine,
    names: Sequence[str],
    selector: str,
    config: DrainConfig,
    parallel: int,
    on_event: OnEvent | None,
    on_progress: OnProgress | None = None,
    advise: Callable[[Client, list[Node], Reporter], Coroutine[Any, Any, None]] | None = None,
) -> Outcomes:
    """Cordon all the nodes, so that no pod moves from one to another, then drain `parallel` at a time.

    A node that fails does not stop the others. If any cannot be cordoned, nothing is evicted. `advise` is given the
    nodes as they were, and runs beside the drain.
    """
    if parallel < 1:
        raise ConfigError(f"{'--' if config.front_end == 'cli' else ''}parallel must be 1 or more, not {parallel}")
    client, started = engine.client, monotonic()
    holder, delay = local_holder("drain", config.reason), ""
    nodes: list[Node] = []
    drains: dict[str, NodeDrain] = {}
    outcomes: Outcomes = {}
    advice: list[asyncio.Task[None]] = []

    def note_delay(event: Event) -> None:
        nonlocal delay
        delay = event.message if event.type == "waiting" else delay
        if on_event:
            on_event(event)

    async def try_cordon(node: Node) -> VacateError | None:
        try:
            node = await cordon(client, node, holder, config.dry_run, note_delay)
        except VacateError as error:
            return error  # the others must finish, or we would not know which are cordoned
        held = holder if is_held_by(node, holder) else None
        drains[node.name] = NodeDrain(engine, node, held, config, on_event, on_progress)
        return None

    try:
        try:
            async with asyncio.timeout(config.timeout or None):
                nodes, holder = await find_for(client, names, selector, holder, config.dry_run)
                if advise and nodes:
                    advice.append(asyncio.create_task(advise(client, nodes, Reporter("", on_event))))
                if refusal := next(filter(None, await gather(map(try_cordon, nodes))), None):
                    raise refusal
        except TimeoutError:
            cause = delay or client.trouble or f"{client.server} is slow to answer"
            message = f"timed out after {format_duration(config.timeout)}, before the cordon was confirmed: {cause}"
            raise DrainTimeoutError(message, node=",".join(names or (node.name for node in nodes))) from None
        drains = {node.name: drains[node.name] for node in nodes}
        with engine.draining(drains, config):
            await _run_all(drains, parallel, outcomes, started)
            if len(drains) > 1 and config.dry_run == "none":
                await _drain_refilled(client, drains, parallel, outcomes, config, on_event)
        if advice:
            await asyncio.wait(advice, timeout=_ADVICE_SECONDS)
    finally:
        await stop(*advice)
        if config.uncordon_on_failure and config.dry_run == "none":
            # A hold that was there before is another run's, even if the same person started it.
            failed = [node for node in nodes if not isinstance(outcomes.get(node.name), DrainResult)]
            await gather(
                _release(client, node.name, holder, on_event) for node in failed if not is_held_by(node, holder)
            )
    return {name: outcomes[name] for name in drains}


async def _run_all(drains: dict[str, NodeDrain], parallel: int, outcomes: Outcomes, started: float | None) -> None:
    slots = asyncio.Semaphore(parallel)

    async def run(position: int, name: str) -> None:
        outcomes.pop(name, None)
        async with slots:
            try:
                outcomes[name] = await drains[name].run(started if position < parallel else None)
            except VacateError as error:
                outcomes[name] = error

    await gather(run(position, name) for position, name in enumerate(drains))


async def _drain_refilled(
    client: Client,
    drains: dict[str, NodeDrain],
    parallel: int,
    outcomes: Outcomes,
    config: DrainConfig,
    on_event: OnEvent | None,
) -> None:
    """While one node was drained, another may have been uncordoned, or have taken a pod that tolerates the cordon."""

    async def fail(name: str, error: VacateError) -> None:
        outcomes[name], report = error, Reporter(name, on_event)
        report("failed", code=error_code(error), message=str(error))
        if config.report_node_conditions:
            await report_conditions(client, name, "DrainFailed", report)

    async def needs_repeat(name: str, repeats: int) -> bool:
        try:
            async with asyncio.timeout(config.timeout or None):
                check = await drains[name].check()
        except TimeoutError:
            message = f"timed out after {format_duration(config.timeout)} checking that the node is still drained"
            await fail(name, DrainTimeoutError(message, node=name))
        except VacateError as error:
            await fail(name, error)
        else:
            if check.drained or repeats < _MOST_REPEATS:
                return not check.drained
            message = f"{check.message}, although it was drained {repeats + 1} times"
            fix = f"Keep them off these nodes, or leave them with {config.spell('skip')}"
            await fail(name, DrainError(f"{message}. {fix}", node=name, remaining=check.remaining))
        return False

    for repeats in range(_MOST_REPEATS + 1):
        drained = [name for name in drains if isinstance(outcomes[name], DrainResult)]
        needed = await gather(needs_repeat(name, repeats) for name in drained)
        if not any(needed):
            return
        again = {name: drains[name] for name, is_needed in zip(drained, needed, strict=True) if is_needed}
        await _run_all(again, parallel, outcomes, None)


async def _release(client: Client, name: str, holder: Holder, on_event: OnEvent | None) -> None:
    report = Reporter(name, on_event)

    async def work() -> None:
        node = await release(client, name, holder)
        if node and not node.cordoned:
            report("uncordoned")

    await clean_up(work(), f"uncordon {name}", report)
