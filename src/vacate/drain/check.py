"""Asks the API server whether a node is drained. It needs nothing from the process that drained it."""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal

import msgspec

from vacate.clock import utcnow
from vacate.drain.config import DrainConfig
from vacate.drain.filters import Facts, classify, daemon_set_of
from vacate.kube.client import Client
from vacate.kube.kinds import DAEMON_SETS
from vacate.kube.objects import Node, Pod
from vacate.nodes.cordon import read_node
from vacate.nodes.record import Holder, find_holder, is_held_by
from vacate.tasks import gather
from vacate.text import counted, name_some


class DrainCheck(msgspec.Struct, frozen=True):
    node: Node | None
    code: Literal["", "NodeDeleted", "Uncordoned", "PodsRemain"] = ""
    message: str = ""
    remaining: dict[str, str] = {}  # the pods that should have gone, each with a reason
    staying: dict[str, str] = {}

    @property
    def drained(self) -> bool:
        return not self.code


async def check_drained(client: Client, node_name: str, holder: Holder | None, config: DrainConfig) -> DrainCheck:
    """`holder` is None for a user who found the node cordoned and may not patch it. Any cordon will do then."""
    node, pods = await read_node(client, node_name)
    return compare(node, pods, holder, config, await facts_about(client, pods, config))


async def facts_about(
    client: Client, pods: Sequence[Pod], config: DrainConfig, returned: Collection[str] = ()
) -> Facts:
    """Look up only the DaemonSets that decide a pod's fate: kubectl needs no permission to read the others."""
    supposed = Facts(utcnow())
    keys = {
        key for pod in pods if (key := daemon_set_of(pod)) and classify(pod, supposed, config).code == "DaemonSetPod"
    }
    found = await gather(
        client.find(DAEMON_SETS, name, namespace) for namespace, name in (k.split("/", 1) for k in keys)
    )
    return Facts(supposed.now, {key: item is not None for key, item in zip(keys, found, strict=True)}, returned)


def compare(
    node: Node | None, pods: Iterable[Pod], holder: Holder | None, config: DrainConfig, facts: Facts
) -> DrainCheck:
    """The same answer from objects that the caller has. Pure."""
    if node is None:
        return DrainCheck(None, "NodeDeleted", "the node was deleted")
    facts = Facts(facts.now, facts.daemon_sets, {*facts.returned, *returned_to(node, holder)})
    remaining, staying = {}, {}
    for pod in sorted(pods, key=lambda pod: pod.key):
        if (verdict := classify(pod, facts, config)).action == "skip":
            staying[pod.key] = verdict.reason
        else:
            remaining[pod.key] = "it is still stopping" if pod.terminating else verdict.reason or "it was not evicted"
    if not is_ours(node, holder):
        return DrainCheck(node, "Uncordoned", f"node {node.name} was uncordoned by someone else", remaining, staying)
    if remaining:
        message = f"node {node.name} has {counted(len(remaining), 'pod')} that should have left: {name_some(remaining)}"
        return DrainCheck(node, "PodsRemain", message, remaining, staying)
    return DrainCheck(node, staying=staying)


def is_ours(node: Node, holder: Holder | None) -> bool:
    return is_held_by(node, holder) if holder else node.cordoned


def returned_to(node: Node, holder: Holder | None) -> tuple[str, ...]:
    """The workloads that came back under this holder's cordon. A drain writes them into the cordon's record."""
    stored = holder and find_holder(node, holder)
    return stored.returned if stored else ()
