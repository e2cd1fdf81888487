"""Cordons, fences and uncordons a node for a Maintenance. No status shows these writes, so their Events are here."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from prometheus_client import Counter

from vacate.api.keys import WORKING
from vacate.api.maintenance import Maintenance
from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.errors import ApiError, NotFoundError, VacateError
from vacate.kube.kinds import NODES
from vacate.kube.objects import Node
from vacate.kube.writes import Patch, update
from vacate.maintenance import metrics
from vacate.maintenance.cache import Cache
from vacate.maintenance.holder import held_by, holder_of, is_fenced
from vacate.nodes import probe
from vacate.nodes.lock import working_on
from vacate.nodes.record import hold_patch, is_held_by, release_patch


class _Write(NamedTuple):
    """Its metric, and the reasons of its Events, which are draino's."""

    verb: str
    counter: Counter
    starting: str
    succeeded: str
    failed: str


_CORDON = _Write("Cordon", metrics.CORDONS, "CordonStarting", "CordonSucceeded", "CordonFailed")
_UNCORDON = _Write("Uncordon", metrics.UNCORDONS, "UncordonStarting", "UncordonSucceeded", "UncordonFailed")


async def cordon(cache: Cache, item: Maintenance, node: Node) -> None:
    held = held_by(item, node)
    holder = holder_of(item, timestamp(utcnow()), out_of_service=is_fenced(held), node=node)

    def decide(current: Node) -> Patch | None:
        return None if held and not current.cordoned else hold_patch(current, holder)  # never undo an uncordon

    why = f"Maintenance {item.name}{': ' if item.spec.reason else ''}{item.spec.reason}"
    with _recorded(cache, node.name, None if held else _CORDON, why):
        await update(cache.client, NODES, node, decide, informer=cache.nodes)


async def release_node(cache: Cache, name: str, holder: str, why: str) -> None:
    """Withdraw a holder from the node. Removing a probe as well makes a cordon still on its way fail."""

    def decide(current: Node) -> Patch | None:
        patch = release_patch(current, holder) or probe.without_probe(current)
        if working_on(current) == holder:  # a leader was killed before it could unlock
            patch = patch or {"metadata": {"annotations": {}}}
            patch["metadata"]["annotations"][WORKING] = None
        return patch

    node = cache.nodes.get(name)
    with suppress(NotFoundError):
        if not node or not release_patch(node, holder):  # a stale cache here could leave the node cordoned
            node = await cache.client.get(NODES, name)
        try:
            with _recorded(cache, name, _UNCORDON if is_held_by(node, holder) else None, why):
                await update(cache.client, NODES, node, decide, informer=cache.nodes)
        except ApiError:
            if release_patch(node, holder):  # otherwise what refuses this write would refuse that cordon too
                raise


@contextmanager
def _recorded(cache: Cache, node: str, write: _Write | None, why: str) -> Iterator[None]:
    if write is None:
        yield
        return
    cache.recorder.node(node, write.starting, f"{write.verb}ing for {why}")
    try:
        yield
    except VacateError as error:
        write.counter.labels("failed").inc()
        cache.recorder.node(node, write.failed, f"{why}: {error}", warning=True)
        raise
    write.counter.labels("succeeded").inc()
    kept = write is _UNCORDON and (current := cache.nodes.get(node)) and current.cordoned
    done = f"Released by {why}, but still cordoned by others" if kept else f"{write.verb}ed for {why}"
    cache.recorder.node(node, write.succeeded, done)
