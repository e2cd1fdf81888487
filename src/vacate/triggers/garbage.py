"""Cleans up after deleted rules: their requests are withdrawn, and steps that have begun go on.

What a rule has done is kept for `expireAfter`, so that it does nothing twice if it is applied again.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from vacate.api.keys import ANSWERED_PREFIX, CAUSE, KEEP, OPERATION, REPAIRED_PREFIX, TODO_PREFIX
from vacate.api.maintenance import Maintenance
from vacate.api.rule import RULES, MaintenanceRule
from vacate.clock import monotonic
from vacate.durations import parse_duration
from vacate.errors import NotFoundError
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES
from vacate.kube.objects import Node
from vacate.kube.workqueue import WorkQueue
from vacate.kube.writes import Patch, update
from vacate.maintenance.cache import Cache
from vacate.nodes.taints import taint_patch
from vacate.triggers.requester import delete, take_back
from vacate.triggers.requests import has_begun, is_paused, is_untouched, rule_of, todo_taint


async def collect_garbage(cache: Cache, rules: Informer[MaintenanceRule], cleaning: set[str]) -> None:
    """Never returns. It starts with the rules that were deleted while nobody led.

    A rule must not start while it is in `cleaning`, or it would count on a request that is about to be deleted.
    """

    gone_since: dict[str, float] = {}

    async def reconcile(rule: str) -> float | None:
        cleaning.add(rule)
        try:
            return await clean_up(rule)
        finally:
            cleaning.discard(rule)

    async def clean_up(rule: str) -> float | None:
        garbage = list(filter(_ends_with_rule, cache.maintenances.by(rule_of, rule)))
        nodes = [node for node in cache.nodes.values() if rule in _rules_on(node)]
        # Read after those were chosen, and from the API server, so that a rule made a moment ago is seen.
        if not (garbage or nodes) or await cache.client.find(RULES, rule):
            gone_since.pop(rule, None)
            return None
        left = gone_since.setdefault(rule, monotonic()) + parse_duration(cache.settings.expire_after) - monotonic()
        for item in garbage:
            if item.status.phase != "Succeeded" and await take_back(cache, item):
                message = f"Rule {rule} was deleted, and its request for {item.spec.node_name} with it"
                cache.recorder.node(item.spec.node_name, "MaintenanceWithdrawn", message)
            elif item.status.phase == "Succeeded" and left <= 0:
                await delete(cache.client, item, cache.maintenances)
        for node in nodes:
            with suppress(NotFoundError):
                decide = partial(_without_rule, rule, forget=left <= 0)
                await update(cache.client, NODES, node, decide, informer=cache.nodes)
        return left if left > 0 else None

    queue = WorkQueue("deleted-rules", reconcile, workers=1)

    def enqueue(names: Iterable[str]) -> None:
        for name in names:
            if not rules.get(name):
                queue.enqueue(name)

    def maintenances_changed(*items: Maintenance | None) -> None:
        enqueue(rule_of(item) for item in items if item and _ends_with_rule(item))

    def rule_changed(old: MaintenanceRule | None, new: MaintenanceRule | None) -> None:
        gone_since.pop(new.name if new else "", None)
        enqueue([old.name] if old else [])

    def node_changed(old: Node | None, new: Node | None) -> None:
        if new:
            enqueue(_rules_on(new) - _rules_on(old) if old else _rules_on(new))

    for node in cache.nodes.values():
        node_changed(None, node)
    maintenances_changed(*cache.maintenances.values())
    with (
        rules.listen(rule_changed),
        cache.maintenances.listen(maintenances_changed),
        cache.nodes.listen(node_changed),
    ):
        await queue.run()


def _rules_on(node: Node) -> set[str]:
    keys = (*node.annotations, *(taint.key for taint in node.spec.taints))
    return {key.partition("/")[2] for key in keys if key.startswith((ANSWERED_PREFIX, REPAIRED_PREFIX, TODO_PREFIX))}


def _without_rule(rule: str, node: Node, *, forget: bool) -> Patch | None:
    untainted = taint_patch(node, todo_taint(rule), present=False)
    annotations = dict.fromkeys((ANSWERED_PREFIX + rule, REPAIRED_PREFIX + rule))
    return (untainted or {}) | {"metadata": {"annotations": annotations}} if forget else untainted


def _ends_with_rule(item: Maintenance) -> bool:
    """No step has run, or it is a record that only its rule would delete. The repair queue's entries stay."""
    if not rule_of(item) or CAUSE not in item.annotations or item.terminating:
        return False
    if item.status.phase == "Succeeded":
        return KEEP in item.annotations
    is_kept = (item.spec.steps and is_paused(item)) or (OPERATION in item.labels and has_begun(item))
    return is_untouched(item) and not is_kept
