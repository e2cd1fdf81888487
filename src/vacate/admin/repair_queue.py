"""What a user does to the repair queue. All of it is stored in the cluster, so it needs no running controller."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal

import msgspec
from msgspec.structs import replace

from vacate.api.keys import OPERATION, REQUESTED_BY, SKIP_BACKOFF
from vacate.api.maintenance import MAINTENANCES, Maintenance
from vacate.api.rule import RULES, MaintenanceRule, maintenance_name
from vacate.clock import utcnow
from vacate.errors import ConfigError, NotFoundError, VacateError
from vacate.kube.client import Client
from vacate.kube.kinds import NODES
from vacate.kube.objects import Node
from vacate.kube.selectors import is_dns_name
from vacate.nodes.cordon import identify, local_holder
from vacate.tasks import gather
from vacate.text import printable
from vacate.triggers.repair.decide import choose_rule, find_node, is_enabled, operation_of, rules_for, suspension
from vacate.triggers.requester import Requester, set_suspension
from vacate.triggers.requests import rule_of


class Added(msgspec.Struct, frozen=True):
    outcome: Literal["Queued", "AlreadyQueued", "DryRun"]
    name: str
    node: str
    rule: MaintenanceRule


async def add(client: Client, operation: str, target: str, reason: str = "") -> Added:
    """Queue a repair of the node with that name or address. Asking twice queues it once."""
    rules, node = await repair_rules(client), await _node(client, target)
    rule = choose_rule(rules, operation, node)
    name = maintenance_name(rule.name, node.name)
    if rule.spec.dry_run:
        return Added("DryRun", name, node.name, rule)

    def is_ours(entry: Maintenance) -> bool:
        return rule_of(entry) == rule.name and entry.labels.get(OPERATION) == operation

    # An entry carries its own copy of the procedure, so that editing the rule cannot shift its steps midway.
    me = await identify(client, local_holder("repair"))
    entry, created = await Requester(client, rule).create(
        node.name,
        f"repair {operation}: {reason}" if reason else f"repair {operation}",
        work=replace(rule.spec.template, requestor=rule.spec.template.requestor or printable(me.by) or "repair"),
        labels={OPERATION: operation},
        annotations={REQUESTED_BY: me.user} if me.user else {},
        suspend=suspension(None, enabled=is_enabled(rule)),
        replaces=lambda old: is_ours(old) and (old.terminating or old.status.phase == "Succeeded"),
    )
    if not is_ours(entry):
        raise ConfigError(f"Maintenance {name} exists and is not this repair. Remove it: vacate release {name}")
    if entry.terminating:
        raise VacateError(
            f"the earlier repair {name} is still being deleted: a step is running, or the controller "
            "is not. Nothing was queued; add it again once `vacate repair list` no longer shows that one"
        )
    if entry.status.phase == "Failed":
        raise VacateError(
            f"repair {name} has failed: {entry.status.failure}. "
            f"Resume it with `vacate retry {name}`, or drop it with `vacate repair delete {name}`"
        )
    return Added("Queued" if created else "AlreadyQueued", name, node.name, rule)


async def entries(client: Client) -> list[Maintenance]:
    """Oldest first."""
    found = await client.list(MAINTENANCES, labels=OPERATION)
    return sorted(found, key=lambda entry: (str(entry.metadata.creation_timestamp), entry.name))


async def repair_rules(client: Client) -> list[MaintenanceRule]:
    return [rule for rule in await client.list(RULES) if operation_of(rule)]


async def named_entries(client: Client, targets: Sequence[str]) -> list[Maintenance]:
    """The entries meant by entries' names, nodes' names or addresses. Each must mean at least one."""
    queue = await entries(client)
    chosen: dict[str, Maintenance] = {}
    for target in targets:
        found = [e for e in queue if e.name == target] or [e for e in queue if e.spec.node_name == target]
        if not found:
            with suppress(ConfigError):
                node = await _node(client, target)
                found = [entry for entry in queue if entry.spec.node_name == node.name]
        if not found:
            raise ConfigError(f"the repair queue has no entry for {target!r}. See `vacate repair list`")
        chosen |= {entry.name: entry for entry in found}
    return list(chosen.values())


async def delete(client: Client, chosen: Sequence[Maintenance]) -> None:
    """The controller lets a running step end, and then releases each node."""
    await gather(client.delete(MAINTENANCES, entry.name, uid=entry.uid) for entry in chosen)


async def switch(client: Client, operation: str | None, *, enabled: bool) -> list[MaintenanceRule]:
    """Enable or disable the rules of one operation, or all. Returns them."""
    rules = rules_for(await repair_rules(client), operation)
    setting = {"spec": {"trigger": {"repair": {"enabled": enabled}}}}
    await gather(client.patch(RULES, rule.name, setting) for rule in rules)

    # The controller does this too. But if it is down now, it could start an entry before it has read the rule.
    async def follow(entry: Maintenance) -> None:
        if operation in (None, entry.labels[OPERATION]):
            with suppress(NotFoundError):
                await set_suspension(client, entry, suspension(entry, enabled=enabled), enforce=True)

    await gather(map(follow, await entries(client)))
    return rules


async def reset_backoff(client: Client) -> list[Maintenance]:
    """End the wait of every entry whose drain was postponed. Returns those entries."""
    postponed = (entry for entry in await entries(client) if entry.status.phase == "Pending")
    waiting = [(entry, retry) for entry in postponed if (retry := entry.status.next_retry) and retry > utcnow()]

    async def reset(entry: Maintenance, retry: datetime) -> None:
        with suppress(NotFoundError):
            await client.patch(
                MAINTENANCES, entry.name, {"metadata": {"annotations": {SKIP_BACKOFF: retry.isoformat()}}}
            )

    await gather(reset(*each) for each in waiting)
    return [entry for entry, _ in waiting]


async def _node(client: Client, target: str) -> Node:
    named = await client.find(NODES, target) if is_dns_name(target) else None
    return named or find_node(await client.list(NODES), target)
