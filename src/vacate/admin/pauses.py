"""Pauses and resumes pools and Maintenances. Each pause is recorded with whoever made it.

`resume` lifts the user's own pause and leaves the others. From a user who has none, it lifts everyone's.
"""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from vacate.api import requests
from vacate.api.common import API_VERSION
from vacate.api.keys import ALSO_PAUSED_BY, MADE_BY_PAUSE, PAUSE_REASON, PAUSED_BY, PAUSED_NOW
from vacate.api.maintenance import Maintenance
from vacate.api.pool import POOLS, MaintenancePool
from vacate.errors import NotFoundError, VacateError
from vacate.kube.client import Client
from vacate.kube.writes import Patch, create_or_get, update
from vacate.text import name_some

ALL_PAUSED = "all-paused"  # the pool that `pause --all` creates, which selects every node
_UNKNOWN = "someone who set spec.paused"


class Pause(msgspec.Struct, frozen=True):
    by: str
    reason: str = ""
    now: bool = False  # the emergency stop

    def __str__(self) -> str:
        return f"{self.by}: {self.reason}" if self.reason else self.by


class Resumed(msgspec.Struct, frozen=True):
    lifted: list[Pause]
    remaining: list[Pause]


def pool_pauses(pool: MaintenancePool) -> list[Pause]:
    notes = pool.annotations
    if not pool.spec.paused and PAUSED_NOW not in notes:
        return []
    first = Pause(notes.get(PAUSED_BY) or _UNKNOWN, notes.get(PAUSE_REASON, ""), PAUSED_NOW in notes)
    with suppress(msgspec.DecodeError):
        return [first, *msgspec.json.decode(notes.get(ALSO_PAUSED_BY, "[]"), type=list[Pause])]
    return [first]


def maintenance_pauses(item: Maintenance) -> list[Pause]:
    return [Pause(by, reason) for by, reason in requests.suspensions(item).items()]


async def find_pools(client: Client, names: Sequence[str]) -> list[MaintenancePool]:
    """All or an error, so that one mistyped name changes nothing."""
    pools = []
    for name in names:
        if not (pool := await client.find(POOLS, name)):
            known = name_some(other.name for other in await client.list(POOLS)) or "none"
            raise VacateError(
                f"there is no MaintenancePool {name} (there are: {known}). A built-in pool pauses only with --all; "
                "for one Maintenance, write maintenance/NAME"
            )
        pools.append(pool)
    return pools


async def pause_pool(client: Client, pool: MaintenancePool, pause: Pause) -> None:
    def decide(current: MaintenancePool) -> Patch:
        pauses = {old.by: old for old in pool_pauses(current)}
        own = pauses.get(pause.by, pause)
        pauses[pause.by] = Pause(pause.by, pause.reason or own.reason, pause.now or own.now)
        return _patch(list(pauses.values()))

    await update(client, POOLS, pool, decide)


async def resume_pool(client: Client, pool: MaintenancePool, by: str) -> Resumed:
    if pool.name == ALL_PAUSED and MADE_BY_PAUSE in pool.labels:
        return await resume_all(client, by)
    return await _lift(client, pool, lifted_by(pool_pauses(pool), by))


async def _lift(client: Client, pool: MaintenancePool, lifted: list[Pause]) -> Resumed:
    """A pause that someone adds meanwhile stays."""

    def decide(current: MaintenancePool) -> Patch:
        return _patch([pause for pause in pool_pauses(current) if pause not in lifted])

    return Resumed(lifted, pool_pauses(await update(client, POOLS, pool, decide)))


async def pause_all(client: Client, pause: Pause) -> None:
    """A node must fit in every pool that selects it, so one paused pool of all nodes stops every admission."""
    annotations = {key: value for key, value in _annotations([pause]).items() if value}
    metadata = {"name": ALL_PAUSED, "labels": {MADE_BY_PAUSE: "true"}, "annotations": annotations}
    spec = {"maxUnavailable": 0, "paused": True}  # 0, so that editing `paused` opens nothing
    body = {"apiVersion": API_VERSION, "kind": "MaintenancePool", "metadata": metadata, "spec": spec}
    while True:
        pool, created = await create_or_get(client, POOLS, body)
        if created:
            return None
        _require_ours(pool)
        with suppress(NotFoundError):  # someone resumed meanwhile
            return await pause_pool(client, pool, pause)


async def resume_all(client: Client, by: str) -> Resumed:
    """The last pause deletes the pool, because any pool takes its nodes out of the default one."""
    lifted: list[Pause] = []
    while pool := await client.find(POOLS, ALL_PAUSED):
        _require_ours(pool)
        lifted = lifted or lifted_by(pool_pauses(pool), by)
        if any(pause not in lifted for pause in pool_pauses(pool)):
            return await _lift(client, pool, lifted)
        if await client.delete(POOLS, ALL_PAUSED, uid=pool.uid, version=pool.metadata.resource_version):
            break
    return Resumed(lifted, [])


async def resume_maintenance(client: Client, item: Maintenance, by: str) -> Resumed:
    before = maintenance_pauses(item)
    after = maintenance_pauses(await requests.resume(client, item, by if by in requests.suspensions(item) else None))
    return Resumed([pause for pause in before if pause not in after], after)


def lifted_by(pauses: list[Pause], by: str) -> list[Pause]:
    return [pause for pause in pauses if pause.by == by] or pauses


def _require_ours(pool: MaintenancePool) -> None:
    if MADE_BY_PAUSE not in pool.labels:
        raise VacateError(f"--all needs the name {ALL_PAUSED} for a pool of its own: rename yours")


def _patch(pauses: list[Pause]) -> Patch:
    return {"metadata": {"annotations": _annotations(pauses)}, "spec": {"paused": bool(pauses)}}


def _annotations(pauses: list[Pause]) -> dict[str, str | None]:
    """The controller reads only the first, so an emergency stop goes there."""
    first, *rest = sorted(pauses, key=lambda pause: not pause.now) or [Pause("")]
    return {
        PAUSED_BY: first.by or None,
        PAUSE_REASON: first.reason or None,
        PAUSED_NOW: "true" if first.now else None,
        ALSO_PAUSED_BY: msgspec.json.encode(rest).decode() if rest else None,
    }
