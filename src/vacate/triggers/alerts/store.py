"""Stores one rule's alerts in one cluster, as Maintenances. Any replica does this, several at once."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

import msgspec

from vacate.api.keys import FIRING
from vacate.api.maintenance import MAINTENANCES, Maintenance, was_not_ready
from vacate.api.rule import MaintenanceRule
from vacate.api.triggers import AlertTrigger
from vacate.backoff import backoff_seconds
from vacate.errors import VacateError
from vacate.kube.kinds import NODES
from vacate.kube.objects import Node
from vacate.kube.selectors import is_dns_name
from vacate.tasks import gather
from vacate.text import name_some
from vacate.triggers import memory
from vacate.triggers.alerts.clusters import Cluster
from vacate.triggers.alerts.decide import began_before, decide, firing_of
from vacate.triggers.alerts.naming import NodeIndex, host_of
from vacate.triggers.alerts.payload import Alert
from vacate.triggers.requester import Requester
from vacate.triggers.requests import is_down_for_work, over_max_nodes

_FEW_NODES = 16  # up to here, getting each by name is cheaper than listing a large cluster
_TRIES = 8

OutcomeCode = Literal[
    "Requested", "Withdrawn", "Recorded", "Unchanged", "DryRun", "NotSelected", "NoRule", "Unreadable",
    "Outdated", "UnknownNode", "UnknownCluster", "TooManyNodes", "NotStored",
]  # fmt: skip


class Outcome(msgspec.Struct, frozen=True):
    code: OutcomeCode
    node: str = ""
    message: str = ""


class Store:
    """For one request."""

    def __init__(self, cluster: Cluster, rule: MaintenanceRule, trigger: AlertTrigger) -> None:
        self._cluster, self._client, self._rule, self._trigger = cluster, cluster.client, rule, trigger
        self._requester = Requester(cluster.client, rule, cluster.recorder, remote=cluster.remote)
        self._name, self._selects = self._requester.name_for, self._requester.selects
        self._all: NodeIndex | None = None

    async def take(self, alerts: Sequence[Alert]) -> list[Outcome]:
        """Return an outcome for each alert."""
        values = [alert.labels.get(self._trigger.node_label, "") for alert in alerts]
        async with self._cluster.locks[self._rule.name]:
            index = await self._index(set(filter(None, values)))
            found = [index.find(value) for value in values]
            by_node = defaultdict(list)
            for alert, nodes in zip(alerts, found, strict=True):
                if len(nodes) == 1:
                    by_node[nodes[0].name].append(alert)
            listed = await self._client.list(MAINTENANCES, labels=f"{self._requester.label}={self._rule.name}")
            mine = {item.spec.node_name: item for item in listed if item.name == self._name(item.spec.node_name)}
            too_many = await self._too_many(index, by_node, mine)
            work = (self._settle(index.nodes[name], by_node[name], mine.get(name), too_many) for name in by_node)
            outcomes = dict(zip(by_node, await gather(work), strict=True))
        return [
            outcomes[nodes[0].name] if len(nodes) == 1 else self._unknown(alert, value, nodes)
            for alert, value, nodes in zip(alerts, values, found, strict=True)
        ]

    async def _index(self, values: set[str]) -> NodeIndex:
        """The nodes are read afresh. A recent list only says which names to read, or that a value fits no node."""
        recent, unknown = self._cluster.recent_nodes(), self._cluster.unknown_values
        names = set()
        for value in values:
            known = recent.find(value) if recent else []
            names |= {node.name for node in known} or set(filter(is_dns_name, [host_of(value)]))
        if len(names) <= _FEW_NODES:
            index = NodeIndex(filter(None, await gather(self._client.find(NODES, name) for name in names)))
            if all(index.find(value) or (recent and value in unknown) for value in values):
                return index
        index = await self._all_nodes()
        self._cluster.unknown_values.update(value for value in values if not index.find(value))
        return index

    async def _all_nodes(self) -> NodeIndex:
        self._all = self._all or await self._cluster.list_nodes()
        return self._all

    def _unknown(self, alert: Alert, value: str, nodes: list[Node]) -> Outcome:
        label = self._trigger.node_label
        if not alert.firing:
            return Outcome("Unchanged")  # a spot instance is gone by the time its notice is resolved
        if not value:
            return Outcome("UnknownNode", message=f"{alert.cause} has no label {label}: set the rule's nodeLabel")
        fits = f"fits several nodes ({name_some(node.name for node in nodes)})" if nodes else "fits no node"
        return Outcome("UnknownNode", message=f"{alert.cause}: its {label} {value[:200]!r} {fits}")

    async def _too_many(self, index: NodeIndex, alerts: dict[str, list[Alert]], mine: dict[str, Maintenance]) -> str:
        """`maxNodes` counts the nodes with an alert now: in this request, or unresolved and being handled."""
        signalling = set()
        for name in alerts.keys() | mine.keys():
            maintenance = mine.get(name)
            firing = set(firing_of(maintenance) if maintenance and not maintenance.terminating else ())
            node = index.nodes.get(name)
            if node and is_down_for_work(node, filter(None, [maintenance])):
                continue
            if maintenance and (maintenance.status.phase == "Succeeded" or was_not_ready(maintenance.status.baseline)):
                firing.clear()
            firing -= {alert.identity for alert in alerts.get(name, ())}
            current = (alert for alert in alerts.get(name, ()) if node and not began_before(alert, node))
            if firing or any(alert.firing and self._selects(node) for alert in current):
                signalling.add(name)
        unseen = max((alert.truncated for some in alerts.values() for alert in some), default=0)
        recent = self._cluster.recent_nodes()
        selected = sum(map(self._selects, recent.nodes.values())) if recent else 0
        if not over_max_nodes(self._rule, signalling, selected, "alert", unseen):
            return ""
        nodes = (await self._all_nodes()).nodes
        selected = sum(map(self._selects, nodes.values()))
        return over_max_nodes(self._rule, signalling & nodes.keys(), selected, "alert", unseen)

    async def _settle(self, node: Node, alerts: list[Alert], maintenance: Maintenance | None, too_many: str) -> Outcome:
        """If another replica, or the leader, wrote first: read again and decide again."""
        why, key = "it kept changing", self._requester.memory_key
        release = self._trigger.when_resolved == "Release"
        try:
            for attempt in range(_TRIES):
                answered = memory.answered(node, key)
                decision = decide(alerts, node, maintenance, answered, release=release)
                if decision is None:
                    why = "the last one is still being released"
                    await asyncio.sleep(backoff_seconds(attempt + 1, longest=0.5))
                elif applied := await self._requester.apply(node.name, node, maintenance, decision, too_many):
                    stored = maintenance.annotations.get(FIRING) if maintenance else None
                    is_news = decision.annotations.get(FIRING, stored) != stored and not self._rule.spec.dry_run
                    recorded = applied.outcome == "Unchanged" and is_news
                    old = (began_before(alert, node) and alert.episode not in answered for alert in alerts)
                    if not maintenance and all(old) and all(alert.firing for alert in alerts):
                        message = f"{alerts[0].cause} began before node {node.name} was created, so it is about another"
                        return Outcome("Outdated", node.name, message)
                    return Outcome("Recorded" if recorded else applied.outcome, node.name, applied.message)
                maintenance = await self._client.find(MAINTENANCES, self._name(node.name))
                if maintenance:
                    self._requester.require_own(maintenance)
        except VacateError as error:
            why = str(error)
        return Outcome("NotStored", node.name, f"cannot store Maintenance {self._name(node.name)}: {why}")
