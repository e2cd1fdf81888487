"""The asyncio library: `connect`, and what can be done with the connection."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, nullcontext
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from vacate.admin.pool_warnings import warn_of_pools
from vacate.clock import utcnow
from vacate.drain import cordoning, operations
from vacate.drain.config import DrainConfig
from vacate.drain.context import Engine
from vacate.drain.events import DrainResult, Event, OnEvent
from vacate.drain.options import DrainOptions
from vacate.errors import ConfigError, VacateError
from vacate.kube.client import Client
from vacate.kube.kubeconfig import ConnectOptions
from vacate.nodes.cordon import find_nodes, find_nodes_as, local_holder
from vacate.tasks import task_group

if TYPE_CHECKING:
    from vacate.admin.nodes import Holder
    from vacate.planning.report import Plan
    from vacate.report.file import Report
    from vacate.roll.events import RollEvent

E = TypeVar("E")
_OnReport = Callable[["Report"], object]
_DEFAULTS = DrainOptions()
_AsyncOnEvent = Callable[[Event], Awaitable[None]]


@asynccontextmanager
async def connect(
    kubeconfig: str | os.PathLike[str] | None = None,
    *,
    context: str | None = None,
    options: ConnectOptions | None = None,
) -> AsyncIterator["Cluster"]:
    """Connect as kubectl would. `options` holds the rest of its connection flags."""
    options = options or ConnectOptions()
    options = msgspec.structs.replace(
        options, kubeconfig=os.fspath(kubeconfig or options.kubeconfig), context=context or options.context
    )
    async with Client(options) as client:
        yield Cluster(Engine(client))


class Cluster:
    """A connection, made by `connect`. Every method can be cancelled, and can be called again to continue.

    `on_event` is called on the event loop, so it must not block. An `async def` is awaited for one event at a time.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine, self._client = engine, engine.client

    async def cordon(self, node: str, *, reason: str = "") -> None:
        (found,), holder = await find_nodes_as(self._client, [node], "", local_holder("cordon", reason))
        await cordoning.cordon(self._client, found, holder, "none", None)

    async def uncordon(self, node: str) -> None:
        """Lift the cordon, whoever set it."""
        (found,) = await find_nodes(self._client, [node])
        await cordoning.uncordon(self._client, found, "none", None)

    async def holders(self, node: str) -> list["Holder"]:
        """Who keeps the node cordoned. Empty if it is not."""
        from vacate.admin.nodes import holders_of

        (found,) = await find_nodes(self._client, [node])
        return holders_of(found)

    async def drain(
        self,
        node: str,
        options: DrainOptions = _DEFAULTS,
        *,
        on_event: OnEvent | _AsyncOnEvent | None = None,
        on_report: _OnReport | None = None,
    ) -> DrainResult:
        """Cordon the node and remove its pods, or raise."""
        outcome = (await self.drain_many([node], options, on_event=on_event, on_report=on_report))[node]
        if isinstance(outcome, VacateError):
            raise outcome
        return outcome

    async def drain_many(
        self,
        nodes: Sequence[str] = (),
        options: DrainOptions = _DEFAULTS,
        *,
        selector: str = "",
        parallel: int = 1,
        on_event: OnEvent | _AsyncOnEvent | None = None,
        on_report: _OnReport | None = None,
    ) -> dict[str, DrainResult | VacateError]:
        """Cordon the named or selected nodes, then drain `parallel` at a time. Return each one's result or error.

        It raises only if the nodes cannot be found or cordoned; no pod has been evicted then.
        """
        config = DrainConfig.of(options)
        if not on_report:
            async with _in_order(on_event) as send:
                return await operations.drain_nodes(
                    self._engine, nodes, selector, config, parallel, send, advise=warn_of_pools
                )
        from vacate.report.observer import Observer

        if config.dry_run != "none":
            raise ConfigError("a dry run has nothing to report: leave out on_report")
        observer = Observer("drain")
        async with _in_order(on_report) as deliver, observer.reporting(deliver), observer.watching(self._client):
            async with _in_order(observer.on_event, on_event) as send:
                outcomes = await operations.drain_nodes(
                    self._engine, nodes, selector, config, parallel, send, advise=warn_of_pools
                )
            observer.end_drains(outcomes)
            await observer.wait_for_replacements()
        return outcomes

    async def roll(
        self,
        action: Callable[[str], Awaitable[object]] | Sequence[str],
        nodes: str | Sequence[str] = (),
        options: DrainOptions = _DEFAULTS,
        *,
        name: str,
        selector: str = "",
        max_unavailable: int | str = 1,
        topology_key: str = "",
        cooldown: float = 0,
        canary: int = 1,
        soak: float = 0,
        expect_reboot: bool | None = None,
        expect_replacement: bool | None = None,
        expect_changes: Sequence[str] = (),
        verify: Sequence[str] | None = None,
        gate: Sequence[str] | None = None,
        only_if: Sequence[str] | None = None,
        before: Sequence[str] | None = None,
        after: Sequence[str] | None = None,
        until: datetime | str | None = None,
        pause_after: int = 0,
        version: str = "",
        exclude: Sequence[str] = (),
        fail_on: Sequence[str] = (),
        notice: float = 0,
        postpone_limit: float | None = None,
        steer: bool = True,
        command_timeout: float = 0,
        ready_timeout: float = 900,
        keep_one_ready: bool = True,
        surge: bool = True,
        wait_for_volumes: bool = True,
        wait_for_recovery: bool = True,
        protect_node: bool = True,
        ignore_pools: bool = False,
        plan: bool = True,
        report: str | os.PathLike[str] | None = None,
        on_event: Callable[["Event | RollEvent"], object] | None = None,
        on_report: _OnReport | None = None,
    ) -> "Report":
        """For each node: drain it, `await action(its name)`, wait until it is back, and uncordon it.

        `action` may also be the words of a command. It raises `RollError` at the first failure, and `RollStoppedError`
        where the command exits with 4. A call with the same `name` resumes, and adds to the file `report`. A dry run
        returns the change document.
        """
        from vacate.report.rolling import ProgramFrontEnd, run_roll
        from vacate.roll.options import RollOptions
        from vacate.roll.stops import parse_until

        if not (callable(action) or isinstance(action, list | tuple)) or not name:
            raise ConfigError("a roll needs an async function to call for each node, and a name by which to resume it")
        if isinstance(until, datetime) and not until.tzinfo:
            raise ConfigError("until needs a time zone")
        hooks = {"verify": verify, "gate": gate, "only_if": only_if, "before": before, "after": after}
        commands: dict[str, Any] = {key: _as_words(words) for key, words in hooks.items() if words is not None}
        settings = RollOptions(
            action=action if callable(action) else None,
            command=() if callable(action) else tuple(action),
            name=name,
            max_unavailable=str(max_unavailable),
            topology_key=topology_key,
            canary=canary,
            soak=soak,
            expect_reboot=expect_reboot,
            expect_replacement=expect_replacement,
            expect_changes=_as_words(expect_changes),
            cooldown=cooldown,
            until=parse_until(until, utcnow()) if isinstance(until, str) else until,
            pause_after=pause_after,
            version=version,
            exclude=_as_words(exclude),
            fail_on=_as_words(fail_on),
            notice=notice,
            postpone_limit=postpone_limit,
            taint=steer,
            command_timeout=command_timeout,
            ready_timeout=ready_timeout,
            wait_for_recovery=wait_for_recovery,
            protect_node=protect_node,
            ignore_pools=ignore_pools,
            **commands,
        )
        names = [nodes] if isinstance(nodes, str) else nodes
        turned_off = [key for key, is_on in {"surge": surge, "wait_for_volumes": wait_for_volumes}.items() if not is_on]
        config = settings.drain_config(DrainConfig.of(options, keep_one_ready=keep_one_ready), turned_off)
        async with _in_order(on_report) as deliver, _in_order(on_event) as send:
            front = ProgramFrontEnd(send, deliver, is_read=bool(on_report or report))
            result = await run_roll(
                lambda: nullcontext(self._client), names, selector, settings, config, front, plan=plan, path=report
            )
        if front.write_error:
            raise front.write_error
        return result

    async def abandon_roll(self, name: str) -> list[str]:
        """Give up the unfinished roll of this name. Return the nodes that stay cordoned, as its action ran there."""
        from vacate.roll.cleanup import abandon

        if not name:
            raise ConfigError("name the roll that is to be abandoned")
        return list((await abandon(self._client, (), "", roll_name=name)).cordoned)

    async def plan(
        self,
        nodes: str | Sequence[str] = (),
        options: DrainOptions = _DEFAULTS,
        *,
        selector: str = "",
        all_nodes: bool = False,
        each_alone: bool = False,
    ) -> "Plan":
        """Say what a drain of the node or nodes would do, and what would stop it. Changes nothing.

        The nodes are judged as cordoned together, unless `each_alone` or `all_nodes` is set.
        """
        from vacate.planning.planner import plan_nodes  # a program that only drains need not load it

        names = [nodes] if isinstance(nodes, str) else nodes
        return await plan_nodes(
            self._client, names, selector, DrainConfig.of(options), all_nodes=all_nodes, each_alone=each_alone
        )


def _as_words(words: Sequence[str]) -> tuple[str, ...]:
    return tuple(filter(None, [words]) if isinstance(words, str) else words)


@asynccontextmanager
async def _in_order(*listeners: Callable[[E], object] | None) -> AsyncIterator[Callable[[E], None]]:
    """Let the engine, which never waits for a listener, call one that may be a coroutine function."""
    calls: asyncio.Queue[Coroutine[Any, Any, object]] = asyncio.Queue()

    def send(event: E) -> None:
        for listener in filter(None, listeners):
            if isinstance(result := listener(event), Coroutine):
                calls.put_nowait(result)

    async def deliver() -> None:
        while True:
            await (await calls.get())
            calls.task_done()

    try:
        async with task_group() as group:
            delivering = group.create_task(deliver(), name="on_event")
            try:
                yield send
            except VacateError:
                await calls.join()
                raise
            await calls.join()
            delivering.cancel()
    finally:
        while not calls.empty():
            calls.get_nowait().close()
