"""Publishes node conditions that follow from a node's Maintenances."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from vacate.api.maintenance import Maintenance, node_name_of
from vacate.errors import NotFoundError
from vacate.kube.objects import Condition, find_condition
from vacate.kube.workqueue import WorkQueue
from vacate.maintenance.cache import Cache
from vacate.nodes.conditions import condition_patch, patch_conditions

Wanted = Callable[[Sequence[Maintenance]], Condition | None]
_DELAY_SECONDS = 0.25  # the cordon or uncordon goes first: a write to the status would make it conflict


async def publish_conditions(
    cache: Cache, queue_name: str, wanted: Mapping[str, Wanted], is_ours: Callable[[Condition], bool]
) -> NoReturn:
    """`wanted` has a pure function for each type of condition. Where it gives None, only one of ours is removed."""

    async def reconcile(name: str) -> None:
        if (node := cache.nodes.get(name)) is None:
            return
        maintenances, entries = cache.maintenances.by(node_name_of, name), []
        for kind, decide in wanted.items():
            old, new = find_condition(node.status.conditions, kind), decide(maintenances)
            if new is None:
                entries += [{"type": kind, "$patch": "delete"}] if old and is_ours(old) else []
            elif old is None or (old.status, old.reason, old.message) != (new.status, new.reason, new.message):
                entries.append(condition_patch(node, new))
        if entries:
            with suppress(NotFoundError):
                cache.nodes.put(await patch_conditions(cache.client, name, entries))

    queue = WorkQueue(queue_name, reconcile, workers=2)

    def changed(*versions: Maintenance | None) -> None:
        for item in filter(None, versions):
            queue.enqueue(item.spec.node_name, _DELAY_SECONDS)

    for node in cache.nodes.values():
        if any(condition.type in wanted for condition in node.status.conditions):
            queue.enqueue(node.name)
    changed(*cache.maintenances.values())
    with cache.maintenances.listen(changed):
        await queue.run()
