"""Cordoned nodes, unfinished rolls and the controller's state, read from the API server alone."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import AsyncExitStack
from datetime import datetime

import msgspec

from vacate.admin.install import missing_definitions, outdated_definitions
from vacate.admin.nodes import CordonedNode, Removal, RollRow, cordoned_nodes, removals, roll_rows
from vacate.admin.pauses import Pause, maintenance_pauses, pool_pauses
from vacate.api.keys import LEASE_NAME, RULE
from vacate.api.leader import Leader, leader_of
from vacate.api.maintenance import MAINTENANCES, Maintenance
from vacate.api.pool import POOLS, MaintenancePool, emergency_stop
from vacate.api.rule import RULES, MaintenanceRule, RolloutStatus
from vacate.api.triggers import Trigger
from vacate.clock import monotonic, utcnow
from vacate.errors import MissingPermissionError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import CONFIG_MAPS, LEASES, NODES, Kind, T
from vacate.maintenance.admission import ledger
from vacate.tasks import Wakeup

_RECHECK_SECONDS = 5  # no event says that a Lease has expired
_TRIGGER_NAMES = {field.name: field.encode_name for field in msgspec.structs.fields(Trigger)}


class _Row(msgspec.Struct, frozen=True, rename="camel"):
    pass


class PoolRow(_Row, frozen=True):
    name: str
    nodes: int | None = None
    limit: int | None = None
    held: int | None = None
    unavailable: int | None = None
    queued: int | None = None
    paused: bool = False
    problem: str = ""
    paused_by: list[Pause] = []


class MaintenanceRow(_Row, frozen=True):
    name: str
    node: str
    phase: str
    releasing: bool
    requestor: str
    reason: str
    rule: str
    priority: int
    created: datetime | None
    waiting_for: str
    failure: str
    suspended_by: list[Pause]
    pods_left: tuple[str, ...]


class RuleRow(_Row, frozen=True):
    name: str
    trigger: str
    dry_run: bool
    active: int | None
    problem: str
    would_request: str
    last_action: str
    rollout: RolloutStatus | None


class Overview(_Row, frozen=True):
    controller: Leader
    pools: list[PoolRow]
    maintenances: list[MaintenanceRow]
    rules: list[RuleRow]
    emergency_stop: str = ""
    forbidden: list[str] = []  # the resources that the user may not list
    outdated_crds: str = ""
    missing_crds: list[str] = []
    cordoned: list[CordonedNode] = []
    rolls: list[RollRow] = []
    being_removed: list[Removal] = []


def pool_rows(pools: Iterable[MaintenancePool], published: str) -> list[PoolRow]:
    """Built-in and supplied pools are no objects: the controller publishes them beside its ledger."""
    try:
        rows = {row.name: row for row in msgspec.json.decode(published, type=list[PoolRow])}
    except msgspec.DecodeError:
        rows = {}
    for pool in pools:
        status = pool.status
        invalid = (item.message for item in status.conditions if item.type == "Valid" and item.status == "False")
        counts = (status.nodes, status.limit, status.held, status.unavailable, status.queued)
        problem = pool.unreadable or next(invalid, "")
        rows[pool.name] = PoolRow(pool.name, *counts, pool.spec.paused, problem, pool_pauses(pool))
    return [rows[name] for name in sorted(rows)]


def maintenance_rows(maintenances: Iterable[Maintenance]) -> list[MaintenanceRow]:
    """What needs a person first, then work in progress, then the queue by priority and age."""
    ranks = {"Failed": 0, "Pending": 2, None: 2, "Succeeded": 3}

    def order(item: Maintenance) -> tuple[object, ...]:
        return ranks.get(item.status.phase, 1), -item.spec.priority, item.metadata.creation_timestamp, item.name

    return [maintenance_row(item) for item in sorted(maintenances, key=order)]


def maintenance_row(item: Maintenance) -> MaintenanceRow:
    return MaintenanceRow(
        name=item.name,
        node=item.spec.node_name,
        phase=item.status.phase or "Pending",
        releasing=item.terminating,
        requestor=item.spec.requestor,
        reason=item.spec.reason,
        rule=item.labels.get(RULE, ""),
        priority=item.spec.priority,
        created=item.metadata.creation_timestamp,
        waiting_for=item.status.waiting_for if item.status.phase else "the controller to see it",
        failure=item.unreadable or item.status.failure,
        suspended_by=maintenance_pauses(item),
        pods_left=item.status.pods_left,
    )


def rule_row(rule: MaintenanceRule) -> RuleRow:
    status = rule.status
    unready = (item.message for item in status.conditions if item.type == "Ready" and item.status == "False")
    return RuleRow(
        name=rule.name,
        trigger=", ".join(_TRIGGER_NAMES[kind] for kind in rule.spec.trigger.kinds),
        dry_run=rule.spec.dry_run,
        active=status.active,
        problem=rule.unreadable or next(unready, ""),
        would_request=status.would_request,
        last_action=status.last_action,
        rollout=status.rollout,
    )


async def overviews(client: Client, namespace: str) -> AsyncGenerator[Overview]:
    """The state now, then each different one, of whatever the user may read."""
    async with AsyncExitStack() as stack:
        wakeup = Wakeup()
        refusals: dict[str, MissingPermissionError] = {}
        missing = await missing_definitions(client)
        installed = MAINTENANCES.plural not in missing

        async def watch(kind: Kind[T], name: str = "") -> Informer[T] | None:
            if kind.plural in missing or (name and not installed):
                return None
            try:
                opened = await stack.enter_async_context(Informer(client, kind, namespace if name else "", name=name))
            except MissingPermissionError as error:
                refusals.update({} if name else {kind.plural: error})
                return None
            stack.enter_context(opened.listen(wakeup.set, wakeup.set))
            return opened

        maintenances, pools, rules = await watch(MAINTENANCES), await watch(POOLS), await watch(RULES)
        nodes = await watch(NODES)
        if all(informer is None for informer in (maintenances, pools, rules, nodes)):
            raise next(iter(refusals.values()))
        leases, ledgers = await watch(LEASES, LEASE_NAME), await watch(CONFIG_MAPS, ledger.NAME)
        last, outdated, checked_at = None, await outdated_definitions(client), monotonic()
        while True:
            for informer in (maintenances, pools, rules, nodes):
                if informer is not None and informer.error:
                    raise informer.error
            if outdated and monotonic() - checked_at > _RECHECK_SECONDS:
                outdated, checked_at = await outdated_definitions(client), monotonic()
            overview = Overview(
                Leader("Unknown")
                if installed and leases is None
                else leader_of(next(iter(_values(leases)), None), utcnow()),
                pool_rows(_values(pools), "".join(stored.data.get("pools", "") for stored in _values(ledgers))),
                maintenance_rows(_values(maintenances)),
                [rule_row(rule) for rule in sorted(_values(rules), key=lambda rule: rule.name)],
                emergency_stop(_values(pools)),
                list(refusals),
                outdated,
                sorted(missing),
                cordoned_nodes(_values(nodes)),
                roll_rows(_values(nodes)),
                removals(_values(nodes)),
            )
            if overview != last:
                yield (last := overview)
            await wakeup.wait(_RECHECK_SECONDS)
            await asyncio.sleep(0.1)  # one step changes several objects


def _values(informer: Informer[T] | None) -> Iterable[T]:
    return () if informer is None else informer.values()
