"""Writes some of a node's conditions, and leaves the others alone."""

from collections.abc import Sequence

from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.kube.client import STRATEGIC, Client
from vacate.kube.kinds import NODES
from vacate.kube.objects import Condition, Node, find_condition
from vacate.kube.writes import Patch


def condition_patch(node: Node, new: Condition) -> Patch:
    old, now = find_condition(node.status.conditions, new.type), timestamp(utcnow())
    since = {} if old and old.status == new.status else {"lastTransitionTime": now}
    words = {"type": new.type, "status": new.status, "reason": new.reason, "message": new.message}
    return words | since | {"lastHeartbeatTime": now}


async def patch_conditions(client: Client, name: str, entries: Sequence[Patch]) -> Node:
    patch = {"status": {"conditions": entries}}
    return await client.patch(NODES, name, patch, subresource="status", style=STRATEGIC)
