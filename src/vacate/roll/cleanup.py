"""Removes a roll's annotations and taint from its nodes: when it is complete, or when the user gives it up."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress

import msgspec

from vacate.api.keys import ROLL, ROLL_HOLDER, ROLL_PAUSED, ROLL_RUN, ROLL_SLOT
from vacate.api.maintenance import MAINTENANCES
from vacate.drain.events import OnEvent, Reporter
from vacate.drain.surge import undo_surges
from vacate.errors import MissingPermissionError, NotFoundError
from vacate.kube.client import Client
from vacate.kube.kinds import NODES
from vacate.kube.objects import DryRun, Node
from vacate.kube.writes import Patch, update
from vacate.nodes.cordon import find_nodes
from vacate.nodes.lock import NodeLock, working_on
from vacate.nodes.record import holders, release_patch
from vacate.nodes.taints import has_taint
from vacate.roll.events import RollError
from vacate.roll.slots import give_back_slots
from vacate.roll.state import TODO_TAINT, digest, roll_of, state_of, with_state, with_taint
from vacate.tasks import gather

_WRITERS = 16


class Abandoned(msgspec.Struct, frozen=True):
    cleared: tuple[str, ...]
    cordoned: tuple[str, ...]  # left so, because the command had started there and the node was not seen back


async def for_each(names: Iterable[str], work: Callable[[str], Awaitable[object]]) -> None:
    """A few at a time: a roll may have thousands of nodes. One that has been deleted needs nothing."""
    queue = iter(names)

    async def worker() -> None:
        for name in queue:
            with suppress(NotFoundError):
                await work(name)

    await gather(worker() for _ in range(_WRITERS))


async def clear_node(client: Client, node: Node) -> Node:
    return await update(client, NODES, node, _clear_patch)


def _clear_patch(node: Node) -> Patch | None:
    held = (holder.name for holder in holders(node) if holder.name.startswith(ROLL_HOLDER))
    patch = release_patch(node, next(held, ROLL_HOLDER + roll_of(node)))
    if patch and _may_be_broken(node):
        del patch["spec"]
    for key in node.annotations.keys() & {ROLL_RUN, ROLL_PAUSED}:
        patch = patch or {"metadata": {"annotations": {}}}
        patch["metadata"]["annotations"][key] = None
    return with_state(node, None, with_taint(node, patch, present=False))


async def give_up_node(client: Client, node: Node, on_event: OnEvent | None) -> None:
    """Take it out of its roll. It stays cordoned if the command may have left it broken."""
    report = Reporter(node.name, on_event)
    if (state := state_of(node)) and state.is_begun:
        await undo_surges(client, node.name, report, ROLL_HOLDER + state.roll)
    if working_on(node).startswith(ROLL_HOLDER):
        await _remove_lock_if_dead(client, node, report)
    if not (await clear_node(client, node)).cordoned and node.cordoned:
        report("uncordoned")


async def _remove_lock_if_dead(client: Client, node: Node, report: Reporter) -> None:
    """A run that is alive keeps its lock until its command has ended."""

    def alive() -> None:
        raise RollError(f"the roll is still working on node {node.name}; it will stop when that has ended")

    lock = NodeLock(client, node.name, working_on(node))
    try:
        await lock.acquire(lambda reason: report("waiting", code=reason.code, message=reason.message), alive)
    except RollError as error:
        report("warning", code="StillRunning", message=str(error))
    finally:
        await lock.release()


def _has_roll_keys(node: Node) -> bool:
    annotated = ROLL in node.annotations or ROLL_RUN in node.annotations
    return annotated or has_taint(node, TODO_TAINT) or working_on(node).startswith(ROLL_HOLDER)


def _may_be_broken(node: Node) -> bool:
    """Whether the command may have left it broken."""
    state = state_of(node)
    return node.cordoned and (state is None or state.command_started)


async def abandon(
    client: Client,
    names: Sequence[str],
    selector: str,
    command: Sequence[str] = (),
    dry_run: DryRun = "none",
    on_event: OnEvent | None = None,
    roll_name: str = "",
) -> Abandoned:
    """Give up every roll that includes one of these nodes, on all of its nodes.

    `command` finds a roll even when all its nodes have left the selection. With `roll_name`, only that roll is meant.
    """
    chosen = {} if roll_name else {node.name: node for node in await find_nodes(client, names, selector)}
    rolls = {roll_of(node) for node in chosen.values()} - {""} | {roll_name or digest(names, selector, command)}
    included = {
        node.name: node
        for node in await client.list(NODES)
        if roll_of(node) in rolls or (node.name in chosen and _has_roll_keys(node))
    }

    if dry_run == "none":
        await for_each(included, lambda name: give_up_node(client, included[name], on_event))
        with suppress(NotFoundError, MissingPermissionError):  # then the roll has had no slots
            await give_back_slots(
                client, [item for item in await client.list(MAINTENANCES, labels=ROLL_SLOT) if item.roll in rolls]
            )
    return Abandoned(
        tuple(sorted(included)), tuple(sorted(name for name in included if _may_be_broken(included[name])))
    )
