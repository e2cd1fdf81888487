"""Whether a node is to be expected for pods that the scheduler cannot place."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from vacate.clock import monotonic
from vacate.drain.context import DrainContext, Shortage
from vacate.drain.pod_decision import ROOM_SECONDS, is_away
from vacate.drain.readiness import PROMISES
from vacate.errors import DrainError, MissingPermissionError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import CONFIG_MAPS, EVENTS
from vacate.kube.objects import Node, Pod
from vacate.text import name_some

_EVENT_SECONDS = 3.0
_GIVE_WAY_SECONDS = 12.0  # the scheduler tries a pod again within 10 s of a change


class GaveWayError(DrainError):
    """Two drains lack room, and this node is the room that the drain of `other` needs. Nothing has failed."""

    other = ""


class Outlook(NamedTuple):
    is_promised: bool  # by an autoscaler
    away: Sequence[str]  # the nodes that could take them, once they return
    fits_nowhere: bool  # by selectors and taints, whatever the room, and no node is promised
    is_overdue: bool  # an autoscaler has had its time, and no node is away

    @property
    def text(self) -> str:
        """Follows the pods' names."""
        if self.is_promised:
            return "cannot be scheduled until the node that an autoscaler has promised is Ready"
        if self.away:
            return f"cannot be scheduled while {name_some(self.away)} is away"
        return "cannot be scheduled, and no autoscaler has promised a node"


async def has_autoscaler(client: Client, nodes: Iterable[Node]) -> bool:
    """By Karpenter's label on its nodes, or the cluster autoscaler's status."""
    if any("karpenter.sh/nodepool" in node.labels for node in nodes):
        return True
    with suppress(MissingPermissionError):
        return await client.find(CONFIG_MAPS, "cluster-autoscaler-status", "kube-system") is not None
    return False


class Room:
    """For one pod that is to leave. `nodes` are all of the cluster's."""

    def __init__(self, context: DrainContext, nodes: Informer[Node]) -> None:
        self._context, self._nodes = context, nodes
        self._promised: set[str] = set()  # UIDs
        self._read_at = -math.inf
        self._alone_since = math.inf

    async def look(self, pods: Sequence[Pod]) -> Outlook | None:
        """Call whenever the `pods` that it waits for may have changed. None if the scheduler has placed them all."""
        context, now = self._context, monotonic()
        if not (pending := [pod for pod in pods if pod.unschedulable]):
            self.forget()
            return None
        if now >= self._read_at + _EVENT_SECONDS:
            self._read_at = now
            await self._read_events(pending)
        is_promised = any(pod.uid in self._promised for pod in pending)
        elsewhere = [node for node in self._nodes.values() if node.name != context.name and pending[0].may_run_on(node)]
        away = [node.name for node in elsewhere if is_away(node)]
        self._alone_since = now if away or is_promised else min(self._alone_since, now)
        if is_promised:
            self.forget()
        else:
            self._give_way_if_needed(pending[0], away)
        return Outlook(is_promised, away, not (elsewhere or is_promised), now >= self._alone_since + ROOM_SECONDS)

    def forget(self) -> None:
        self._alone_since = math.inf
        self._context.engine.shortages.pop(self, None)

    async def _read_events(self, pending: Sequence[Pod]) -> None:
        context = self._context
        try:
            for pod in (pod for pod in pending[:3] if pod.uid not in self._promised):
                events = await context.engine.client.list(EVENTS, pod.namespace, fields=f"involvedObject.uid={pod.uid}")
                if any(event.reason in PROMISES for event in events):
                    self._promised.add(pod.uid)
        except MissingPermissionError as error:
            self._read_at = math.inf
            context.report("warning", code="NotChecked", message=f"no autoscaler's promise is seen, because {error}")

    def _give_way_if_needed(self, pod: Pod, away: Sequence[str]) -> None:
        """The last by name gives way, so that one of the two always goes on."""
        name, shortages, now = self._context.name, self._context.engine.shortages, monotonic()
        since = shortages[self].since if self in shortages else now
        shortages[self] = Shortage(name, frozenset(away), since)
        for other in shortages.values():
            if other.node < name and name in other.away and now >= max(since, other.since) + _GIVE_WAY_SECONDS:
                message = f"it gives way to the drain of {other.node}, as {pod.key} and that one's pods lack room"
                error = GaveWayError(message, node=name)
                error.other = other.node
                raise error
