"""The one way to create a Maintenance, and the one way to suspend or resume it.

`spec.suspend` is one flag, and several may want it set at once. So SUSPENDED_BY lists them, each with a reason, and
the flag is cleared when the last has lifted its own suspension.
"""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from vacate.api.common import API_VERSION
from vacate.api.keys import ASKED, DISABLED, HELD_BACK, RULE, SUSPENDED_BY
from vacate.api.maintenance import MAINTENANCES, Maintenance, MaintenanceSpec
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.objects import Slim
from vacate.kube.writes import Patch, create_or_get, update
from vacate.tasks import until

# Who may suspend, besides a person by name and a rule as `rule/NAME`.
TEMPLATE = "the rule's template"
UNKNOWN = "someone who set spec.suspend"
RULE_DISABLED = "the rule is disabled"
_RULE_PREFIX = "rule/"
_RECORDS = (SUSPENDED_BY, HELD_BACK, DISABLED, ASKED)

Suspensions = dict[str, str]  # the reason, by who made it


async def create(
    client: Client,
    name: str,
    spec: MaintenanceSpec,
    *,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    suspended_by: Suspensions | None = None,
    replaces: Callable[[Maintenance], bool] = lambda old: False,
    wait_seconds: float = 5.0,
) -> tuple[Maintenance, bool]:
    """Return the Maintenance of that name, and whether this call is known to have created it.

    An old one of which `replaces` is true is deleted first. If it has not gone after `wait_seconds`, it is returned,
    terminating. Any other old one is returned as it is, for the caller to compare.
    """
    metadata: Patch = {"name": name, "labels": dict(labels or {}), "annotations": dict(annotations or {})}
    if suspended_by:
        metadata["annotations"][SUSPENDED_BY] = _encode(suspended_by)
        spec = msgspec.structs.replace(spec, suspend=True)
    body = {"apiVersion": API_VERSION, "kind": "Maintenance", "metadata": metadata, "spec": spec}
    while True:
        item, created = await create_or_get(client, MAINTENANCES, body)
        if created or not replaces(item):
            return item, created
        version = item.metadata.resource_version
        deleted = item.terminating or await client.delete(MAINTENANCES, name, uid=item.uid, version=version)
        if deleted and (remaining := await _wait_until_gone(client, item, wait_seconds)):
            return remaining, False


async def _wait_until_gone(client: Client, item: Maintenance, seconds: float) -> Maintenance | None:
    async with Informer(client, MAINTENANCES, name=item.name) as informer:

        def remaining() -> Maintenance | None:
            return next((found for found in informer.values() if found.uid == item.uid), None)

        await until(lambda: not remaining(), informer, within=seconds)
        return remaining()


def rule_name(rule: str) -> str:
    """How a rule is named as a requestor, and as the maker of a suspension."""
    return _RULE_PREFIX + rule


def suspensions(item: Maintenance) -> Suspensions:
    """Who has suspended it, and why. Empty only if it is not suspended."""
    return (recorded_suspensions(item) or {UNKNOWN: ""}) if item.spec.suspend else {}


def recorded_suspensions(item: Maintenance) -> Suspensions:
    """Also those that someone has overridden, by clearing `spec.suspend` with kubectl."""
    found: Suspensions = {}
    if SUSPENDED_BY in item.annotations:
        try:
            found = msgspec.json.decode(item.annotations[SUSPENDED_BY], type=Suspensions)
        except msgspec.DecodeError:
            found = {UNKNOWN: ""}
    # Earlier releases had one annotation for a condition rule, and one for a repair rule.
    if HELD_BACK in item.annotations or DISABLED in item.annotations:
        found[rule_name(item.labels.get(RULE, ""))] = item.annotations.get(HELD_BACK, RULE_DISABLED)
    return found


async def suspend(
    client: Client, item: Maintenance, by: str, why: str = "", *, informer: Informer[Maintenance] | None = None
) -> Maintenance:
    """Add a suspension to those that it has. Raises NotFoundError if it has gone."""
    return await update(
        client, MAINTENANCES, item, lambda now: _patch(now, suspensions(now) | {by: why}), informer=informer
    )


async def claim(client: Client, informer: Informer[Maintenance], item: Maintenance, by: str) -> Maintenance:
    """Record who made a suspension that an earlier release left without a record."""

    def decide(now: Maintenance) -> Patch | None:
        return _patch(now, {by: ""}) if now.spec.suspend and not recorded_suspensions(now) else None

    return await update(client, MAINTENANCES, item, decide, informer=informer)


async def resume(
    client: Client, item: Maintenance, by: str | None = None, *, informer: Informer[Maintenance] | None = None
) -> Maintenance:
    """Lift the suspension that `by` made. None is a person's order, which lifts all but those of rules.

    `suspensions` of the result says who still holds it. Raises NotFoundError if it has gone.
    """
    by_hand = by in suspensions(item) and await _set_by_hand(client, item)

    def decide(now: Maintenance) -> Patch | None:
        if by is None:
            return _patch(now, {who: why for who, why in suspensions(now).items() if who.startswith(_RULE_PREFIX)})
        if by not in suspensions(now) | recorded_suspensions(now):
            return None
        others = {who: why for who, why in suspensions(now).items() if who != by}
        set_again = by in suspensions(now) and not item.spec.suspend
        return _patch(now, others | ({UNKNOWN: ""} if now.spec.suspend and (by_hand or set_again) else {}))

    return await update(client, MAINTENANCES, item, decide, informer=informer)


def _patch(item: Maintenance, wanted: Suspensions) -> Patch | None:
    if wanted == recorded_suspensions(item) and item.spec.suspend == bool(wanted):
        return None
    annotations = {SUSPENDED_BY: _encode(wanted) if wanted else None, HELD_BACK: None, DISABLED: None}
    return {"metadata": {"annotations": annotations}, "spec": {"suspend": bool(wanted)}}


class _Manager(Slim):
    fields_v1: dict[str, Any] = {}


class _Managers(Slim):
    managed_fields: tuple[_Manager, ...] = ()


class _Managed(Slim):
    metadata: _Managers


async def _set_by_hand(client: Client, item: Maintenance) -> bool:
    """Whether a field manager that keeps no record has set `spec.suspend` too.

    That shows a server-side apply, and a flag that was cleared and set again. A plain patch that sets a flag which is
    set already changes nothing, so the API server keeps no trace of it.
    """
    stored = msgspec.json.decode(await client.request("GET", MAINTENANCES.path(name=item.name)), type=_Managed)
    for manager in stored.metadata.managed_fields:
        annotations = manager.fields_v1.get("f:metadata", {}).get("f:annotations", {})
        if "f:suspend" in manager.fields_v1.get("f:spec", {}) and not any(f"f:{k}" in annotations for k in _RECORDS):
            return True
    return False


def _encode(wanted: Suspensions) -> str:
    return msgspec.json.encode(wanted, order="sorted").decode()
