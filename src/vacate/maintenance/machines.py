"""Which machine a Maintenance is for, how often its rule has repaired that one, and what replaces it. Pure."""

import re
from collections.abc import Collection
from datetime import datetime

from vacate.api.keys import REMOTE_REPAIRED_PREFIX, REPAIRED_PREFIX, REPEATS, RULE
from vacate.api.maintenance import Machine, Maintenance, NewestNodes
from vacate.durations import format_duration
from vacate.kube.objects import Node, NodeAddress, NodeMeta, NodeSpec, NodeStatus
from vacate.kube.writes import Patch
from vacate.nodes.placeholders import placeholders
from vacate.nodes.record import own_labels
from vacate.text import counted

_MOST_REPAIRS = 100  # in a node's annotation


def machine_of(node: Node) -> Machine:
    values = placeholders(node)
    return Machine(address=values["address"], provider_id=values["provider-id"], labels=own_labels(node))


def recorded_node(item: Maintenance) -> Node:
    """A stand-in for its Node once that has gone. It has no UID."""
    machine = item.status.machine or Machine()
    return Node(
        NodeMeta(item.spec.node_name, labels=machine.labels),
        NodeSpec(provider_id=machine.provider_id),
        NodeStatus(addresses=(NodeAddress("InternalIP", machine.address),)),
    )


def is_other_machine(node: Node, machine: Machine | None) -> bool:
    """Only two provider IDs can tell."""
    return bool(machine and machine.provider_id) and placeholders(node)["provider-id"] not in (
        "",
        machine and machine.provider_id,
    )


def newest_nodes(nodes: Collection[Node]) -> NewestNodes:
    newest = max(filter(None, (node.metadata.creation_timestamp for node in nodes)), default=None)
    uids = (node.uid[:8] for node in nodes if node.metadata.creation_timestamp == newest)
    return NewestNodes(created=newest, uids=tuple(sorted(uids)))


def is_newer(node: Node, item: Maintenance) -> bool:
    """Whether the node has joined since the Maintenance was admitted. An earlier release stored only that time."""
    newest = item.status.newest_nodes or NewestNodes(created=item.metadata.creation_timestamp)
    created = node.metadata.creation_timestamp
    return bool(created and newest.created and created >= newest.created) and node.uid[:8] not in newest.uids


def _limit(item: Maintenance) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,10})/([0-9]{1,12})", item.annotations.get(REPEATS, ""))
    return (min(int(found[1]), _MOST_REPAIRS), int(found[2])) if found and item.rule else (0, 0)


def _key(item: Maintenance) -> str:
    return (REPAIRED_PREFIX if RULE in item.labels else REMOTE_REPAIRED_PREFIX) + item.rule


def _repairs(item: Maintenance, node: Node, now: datetime) -> dict[str, int]:
    """When each recent one began, by the start of its Maintenance's UID."""
    words = re.findall(r"([0-9]{1,12}):(\S+)", node.annotations.get(_key(item), ""))
    since = now.timestamp() - _limit(item)[1]
    return {uid: int(time) for time, uid in words if int(time) > since}


def recurrence(item: Maintenance, node: Node, now: datetime) -> str:
    """Why its steps are not to run, or ""."""
    (limit, seconds), earlier = _limit(item), _repairs(item, node, now).keys() - {item.uid[:8]}
    if not 0 < limit <= len(earlier):
        return ""
    times = f"{counted(len(earlier), 'time')} within {format_duration(seconds)}"
    return f"rule {item.rule} has repaired {node.name} {times}, and the fault is back. Have the machine looked at"


def repair_patch(item: Maintenance, node: Node, now: datetime) -> Patch | None:
    """Count it among the node's repairs."""
    if not _limit(item)[0] or item.uid[:8] in (repairs := _repairs(item, node, now)):
        return None
    words = [f"{time}:{uid}" for uid, time in (repairs | {item.uid[:8]: int(now.timestamp())}).items()]
    return {"metadata": {"annotations": {_key(item): " ".join(words[-_MOST_REPAIRS:])}}}
