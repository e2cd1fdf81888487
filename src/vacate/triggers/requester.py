"""A rule's writes. They need no cache, so any replica and the command line make them the same way."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec.structs import replace

from vacate.api import requests
from vacate.api.keys import ANSWERED_PREFIX, CAUSE, FIRING, REMOTE_ANSWERED_PREFIX, REMOTE_RULE, RETRY, RULE
from vacate.api.maintenance import MAINTENANCES, Maintenance, Work
from vacate.api.rule import MaintenanceRule, maintenance_name
from vacate.errors import NotFoundError, VacateError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES
from vacate.kube.objects import Node
from vacate.kube.recorder import Recorder
from vacate.kube.writes import Patch, patch_if_unchanged, update
from vacate.maintenance.cache import Cache
from vacate.text import printable
from vacate.triggers import memory
from vacate.triggers.decision import Decision
from vacate.triggers.requests import (
    has_lost_node,
    is_paused,
    is_queued,
    is_untouched,
    repeats_of,
    request_spec,
    rule_of,
)
from vacate.triggers.spec_sync import asked, is_in_sync, spec_patch

Action = Literal["Requested", "Withdrawn", "DryRun"]
_ACTIONS = {
    "Requested": ("MaintenanceRequested", "asked for"),
    "Withdrawn": ("MaintenanceWithdrawn", "withdrew its request for"),
    "DryRun": ("MaintenanceDryRun", "would ask for"),
}
_WITHDRAW_SECONDS = 5.0
_REPLACE_SECONDS = 30.0


class Applied(NamedTuple):
    outcome: Action | Literal["Unchanged", "NotSelected", "TooManyNodes"]
    message: str = ""


class Requester:
    """`remote` says that the rule is in another cluster than `client`. The leader's `cache` learns of each write."""

    def __init__(
        self,
        client: Client,
        rule: MaintenanceRule,
        recorder: Recorder | None = None,
        cache: Cache | None = None,
        *,
        remote: bool = False,
    ) -> None:
        self._client, self._rule, self._recorder, self._remote = client, rule, recorder, remote
        self._nodes = cache.nodes if cache else None
        self._maintenances = cache.maintenances if cache else None
        self.label = REMOTE_RULE if remote else RULE
        self.memory_key = (REMOTE_ANSWERED_PREFIX if remote else ANSWERED_PREFIX) + rule.name

    def name_for(self, node: str) -> str:
        return maintenance_name(f"remote-{self._rule.name}" if self._remote else self._rule.name, node)

    def require_own(self, item: Maintenance) -> None:
        if item.labels.get(self.label) != self._rule.name:
            raise VacateError(f"Maintenance {item.name} exists and is not this rule's. Delete it")

    def selects(self, node: Node | None) -> bool:
        return node is not None and self._rule.spec.node_selector.matches(node.labels)

    async def apply(
        self,
        name: str,
        node: Node | None,
        item: Maintenance | None,
        decision: Decision,
        too_many: str = "",
        *,
        enforce: bool = False,
    ) -> Applied | None:
        """Carry out a decision about the node's Maintenance. None if that is no longer the `item` it was made on.

        `too_many` is why maxNodes stops the rule. For `enforce`, see `set_suspension`.
        """
        is_kept = item and item.spec.steps and is_untouched(item) and is_paused(item) and not has_lost_node(item, node)
        if is_kept and decision.withdraw:  # the next request would lack the person's pause
            return Applied("Unchanged")
        applied, requests_one = Applied("Unchanged"), bool(decision.request) and (not item or bool(decision.withdraw))
        if requests_one and not self.selects(node):
            return Applied("NotSelected")
        if requests_one and too_many:
            return Applied("TooManyNodes", too_many)
        if self._rule.spec.dry_run:
            return self.announce("DryRun", name, decision.request) if requests_one else applied
        # What is remembered is not asked for again. So a signal is remembered once a Maintenance has it, which an alert
        # does only after the write below, and before that write can let the Maintenance expire.
        is_covered = item is not None and not requests_one and FIRING not in item.annotations
        if is_covered:
            await self._remember(node, decision)
        if item and not item.terminating and decision.withdraw:
            if not await delete(self._client, item, self._maintenances):
                return None
            applied = applied if requests_one else self.announce("Withdrawn", name, decision.withdraw)
        elif item and not item.terminating and not await self._update(item, decision, too_many, enforce):
            return None
        if requests_one:
            if not await self._request(name, decision):
                return None
            applied = self.announce("Requested", name, decision.request)
        if not is_covered:
            await self._remember(node, decision)
        return applied

    async def _remember(self, node: Node | None, decision: Decision) -> None:
        if node and (answered := decision.answered) is not None:
            change = answered if callable(answered) else lambda _: answered
            await remember(self._client, node, self.memory_key, change, self._nodes)

    async def _request(self, node: str, decision: Decision) -> bool:
        annotations = {key: value for key, value in decision.annotations.items() if value is not None}
        annotations |= asked(decision.work) if decision.work else {}
        item, created = await self.create(
            node, decision.request, work=decision.work, annotations=annotations, suspend=decision.suspend
        )
        self.require_own(item)
        if self._maintenances is None:
            return created
        self._maintenances.put(item)
        return True  # only the leader creates these, so one that was there already is from a reply that was lost

    async def _update(self, item: Maintenance, decision: Decision, too_many: str, enforce: bool) -> bool:
        client, informer, work = self._client, self._maintenances, decision.work
        with suppress(NotFoundError):
            if informer is not None:  # suspensions are the leader's
                if work and item.spec.suspend and is_in_sync(item, replace(work, suspend=True)):
                    item = await requests.claim(client, informer, item, requests.TEMPLATE)
                why = decision.suspend or (too_many if is_queued(item) else "")
                item = await set_suspension(client, item, why, enforce=enforce, informer=informer)
            if work and not is_in_sync(item, work):
                change = requests.suspend if work.suspend else requests.resume
                item = await change(client, item, requests.TEMPLATE, informer=informer)
            patch = _patch(item, decision)
            return not patch or await patch_if_unchanged(client, MAINTENANCES, item, patch, informer)
        return False

    async def create(
        self,
        node: str,
        cause: str,
        *,
        work: Work | None = None,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        suspend: str = "",
        replaces: Callable[[Maintenance], bool] = lambda old: False,
    ) -> tuple[Maintenance, bool]:
        """As `requests.create`, with `work` or else the rule's template."""
        rule, work, cause = self._rule.name, work or self._rule.spec.template, printable(cause)[:1024]
        suspended_by = {requests.TEMPLATE: ""} if work.suspend else {}
        return await requests.create(
            self._client,
            self.name_for(node),
            request_spec(rule, node, cause, work),
            labels={self.label: rule, **(labels or {})},
            annotations={CAUSE: cause, **repeats_of(self._rule, work), **(annotations or {})},
            suspended_by=suspended_by | ({requests.rule_name(rule): suspend} if suspend else {}),
            replaces=replaces,
            wait_seconds=_REPLACE_SECONDS,
        )

    def announce(self, action: Action, node: str, why: str) -> Applied:
        """Record an Event on the node. The message is for the rule's `lastAction`."""
        reason, verb = _ACTIONS[action]
        if self._recorder:
            self._recorder.node(node, reason, printable(f"Rule {self._rule.name} {verb} {node}: {why}"))
        return Applied(action, f"{verb} {node}: {why}")


async def remember(
    client: Client,
    node: Node,
    key: str,
    change: Callable[[list[str]], Sequence[str]],
    informer: Informer[Node] | None = None,
) -> None:
    """Change the signals that a rule has answered on a node."""

    def decide(now: Node) -> Patch | None:
        return memory.memory_patch(now, key, change(memory.answered(now, key)))

    with suppress(NotFoundError):
        await update(client, NODES, node, decide, informer=informer)


async def take_back(cache: Cache, item: Maintenance) -> bool:
    """Withdraw a request as though it had never been made, so that its signal is news again."""

    async def forget() -> None:
        if node := cache.nodes.get(item.spec.node_name):
            await remember(cache.client, node, ANSWERED_PREFIX + rule_of(item), lambda _: (), cache.nodes)

    async def withdraw() -> bool:
        await forget()  # first, in case the controller dies
        if deleted := await delete(cache.client, item, cache.maintenances):
            await forget()  # a write of the rule's last version may have been on its way
        return deleted

    task = asyncio.create_task(withdraw(), name=f"withdrawal of {item.name}")
    try:
        return await asyncio.shield(task)
    finally:  # the rule's next version must not find it half done
        await asyncio.wait([task], timeout=_WITHDRAW_SECONDS)
        task.cancel()


async def set_suspension(
    client: Client, item: Maintenance, why: str, *, enforce: bool, informer: Informer[Maintenance] | None = None
) -> Maintenance:
    """Make or lift its rule's suspension. Without `enforce`, one that was overridden with kubectl stays so."""
    rule = requests.rule_name(rule_of(item))
    if not why:
        return await requests.resume(client, item, rule, informer=informer)
    if enforce or requests.recorded_suspensions(item).get(rule) != why:
        return await requests.suspend(client, item, rule, why, informer=informer)
    return item


async def delete(client: Client, item: Maintenance, informer: Informer[Maintenance] | None = None) -> bool:
    """Return whether this call deleted it. It does not if it has changed, because the decision rested on its status."""
    reply = await client.delete(MAINTENANCES, item.name, uid=item.uid, version=item.metadata.resource_version)
    if informer is not None and b'"deletionTimestamp"' in reply:  # its finalizer keeps it; else the reply is a Status
        informer.put(MAINTENANCES.decode(reply))
    return bool(reply)


def _patch(item: Maintenance, decision: Decision) -> Patch | None:
    annotations = {**decision.annotations, **({RETRY: decision.retry} if decision.retry else {})}
    patch: Patch = {}
    if decision.work and (decision.retry or not is_in_sync(item, decision.work)):
        annotations |= asked(decision.work)
        patch["spec"] = spec_patch(item.spec, decision.work, whole=bool(decision.retry))
    changed = {key: value for key, value in annotations.items() if item.annotations.get(key) != value}
    if CAUSE in changed and item.spec.reason == item.annotations.get(CAUSE):  # its template gave no reason
        patch["spec"] = patch.get("spec", {}) | {"reason": changed[CAUSE]}
    return patch | {"metadata": {"annotations": changed}} if changed else None
