"""Cordons and uncordons on a user's order. Apart from the drain, so that these commands load little."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import TypeVar

from vacate.drain.events import OnEvent, Reporter
from vacate.drain.surge import undo_surges
from vacate.errors import ApiError, MissingPermissionError, VacateError
from vacate.kube.client import Client
from vacate.kube.kinds import NODES
from vacate.kube.objects import DryRun, Node
from vacate.kube.replies import is_denial
from vacate.kube.writes import update
from vacate.nodes.cordon import find_nodes, find_nodes_as, hold
from vacate.nodes.record import Holder, holders, other_holders, uncordon_patch
from vacate.tasks import stop
from vacate.text import name_some

T = TypeVar("T")
SLOW_SECONDS = 2.0
CLEAN_UP_SECONDS = 10


async def find_for(
    client: Client, names: Sequence[str], selector: str, holder: Holder, dry_run: DryRun
) -> tuple[list[Node], Holder]:
    """The nodes, and the holder with its `user`. Asking for that is a POST, and a client's dry run only reads."""
    if dry_run == "client":
        return await find_nodes(client, names, selector), holder
    return await find_nodes_as(client, names, selector, holder)


async def cordon(client: Client, node: Node, holder: Holder, dry_run: DryRun, on_event: OnEvent | None) -> Node:
    report = Reporter(node.name, on_event)
    try:
        held = await explain_delay(client, hold(client, node, holder, dry_run), "cordon", report)
    except ApiError as error:
        if not node.cordoned or not (error.code == 403 or is_denial(error)):
            raise
        held = node  # kubectl does not patch a node that is cordoned already, so nothing can refuse it
    others = other_holders(held, holder)
    message = f"also held by {name_some(others)}" if others else ""
    report("cordoned", code="Already" if node.cordoned else "", message=message)
    return held


async def uncordon(client: Client, node: Node, dry_run: DryRun, on_event: OnEvent | None) -> None:
    """The user's own order: it lifts the cordon whoever holds it, and undoes every surge."""
    report, lifted = Reporter(node.name, on_event), holders(node)

    def lift(current: Node) -> dict[str, object] | None:
        nonlocal lifted
        lifted = holders(current) or lifted
        return uncordon_patch(current)

    await explain_delay(client, update(client, NODES, node, lift, dry_run=dry_run), "uncordon", report)
    message = f"was held by {'; '.join(holder.describe() for holder in lifted)}" if lifted else ""
    report("uncordoned", code="" if node.cordoned else "Already", message=message)
    if dry_run == "none":
        with suppress(MissingPermissionError):  # whoever may not list pods has no surge to undo
            await undo_surges(client, node.name, report)


async def explain_delay(client: Client, write: Awaitable[T], what: str, report: Reporter) -> T:
    """Await a write to a node. If it takes long, say why: the server's error names a webhook that it cannot call."""
    task, said, cause = asyncio.ensure_future(write), "", ""

    def note() -> None:
        nonlocal cause
        cause = client.trouble or cause  # any other request's success clears it

    try:
        with client.on_trouble(note):
            while not (await asyncio.wait([task], timeout=SLOW_SECONDS))[0]:
                note()
                message = cause or f"the API server has not answered the {what} yet; an admission webhook may be slow"
                if message != said:
                    report("waiting", code="ApiServer" if cause else "SlowWrite", message=(said := message))
    finally:
        await stop(task)
    result = task.result()
    if said:
        report("resumed")
    return result


async def clean_up(work: Awaitable[object], what: str, report: Reporter) -> None:
    """Do bounded work on the way out. Its failure is only a warning: it must not hide the first error."""
    try:
        async with asyncio.timeout(CLEAN_UP_SECONDS):
            await work
    except (VacateError, TimeoutError) as error:
        cause = str(error) or "the API server did not answer"
        report("warning", code="CleanUpFailed", message=f"could not {what}: {cause}. `vacate uncordon` will")
