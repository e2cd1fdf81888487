"""Finds nodes, and writes their cordon and its record."""

import asyncio
import getpass
from collections.abc import Awaitable, Sequence

import msgspec

from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.errors import ConfigError, NotFoundError, VacateError
from vacate.kube.client import Client
from vacate.kube.kinds import NODES, PODS
from vacate.kube.objects import DryRun, Node, Pod
from vacate.kube.selectors import is_dns_name, parse_selector
from vacate.kube.writes import update
from vacate.nodes.record import Holder, hold_patch, release_patch
from vacate.tasks import gather, stop
from vacate.text import name_some

_WHO_SECONDS = 1.0


async def read_node(client: Client, name: str) -> tuple[Node | None, list[Pod]]:
    """The node and its pods, from the API server: a stale cache could reboot a full node, or free a bad one."""
    node = asyncio.ensure_future(client.find(NODES, name))
    pods = asyncio.ensure_future(client.list(PODS, fields=f"spec.nodeName={name}"))
    await gather([node, pods])
    return node.result(), pods.result()


async def find_nodes(client: Client, names: Sequence[str] = (), selector: str = "") -> list[Node]:
    """The named nodes, in the order given, or those that match. One unknown name fails them all."""
    if isinstance(names, str):
        raise ConfigError(f"several node names are expected: pass [{names!r}]")
    if names and selector:
        raise ConfigError("give node names or a selector (-l), not both")
    if not names:
        # An unset shell variable must not turn into "every node".
        if not parse_selector(selector).match_expressions:
            raise ConfigError("name a node, or select some with -l")
        return await client.list(NODES, labels=selector)

    async def find(name: str) -> Node | None:
        return await client.find(NODES, name) if is_dns_name(name) else None

    unique = list(dict.fromkeys(names))
    found = await gather(map(find, unique))
    if missing := [f'"{name}"' for name, node in zip(unique, found, strict=True) if not node]:
        message = f"nodes {name_some(missing)} not found at {client.server}. List them with `kubectl get nodes`"
        raise NotFoundError(message, code=404, reason="NotFound", kind="nodes")
    return [node for node in found if node]


async def find_nodes_as(
    client: Client, names: Sequence[str], selector: str, holder: Holder
) -> tuple[list[Node], Holder]:
    """`find_nodes` and `identify`, at the same time."""
    finding = asyncio.ensure_future(find_nodes(client, names, selector))
    try:
        holder = await identify(client, holder, after=finding)
        return finding.result(), holder
    finally:
        await stop(finding)


async def identify(client: Client, holder: Holder, after: Awaitable[object] | None = None) -> Holder:
    """The holder with its `user`, if the API server tells that within a second of the end of `after`."""
    asking = asyncio.create_task(_authenticated_user(client), name="SelfSubjectReview")
    try:
        if after:
            await after
        await asyncio.wait([asking], timeout=_WHO_SECONDS)
        return msgspec.structs.replace(holder, user=asking.result() if asking.done() else "")
    finally:
        await stop(asking)


async def _authenticated_user(client: Client) -> str:
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    try:
        reply = await client.send("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
        return str(msgspec.json.decode(reply)["status"]["userInfo"]["username"])
    except (VacateError, msgspec.DecodeError, KeyError, TypeError):  # Kubernetes serves it from 1.28 on
        return ""


def local_holder(name: str, reason: str = "") -> Holder:
    """A holder that stands for whoever runs this process."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        user = ""
    # Arguments and the environment can hold bytes that are not text, which JSON cannot.
    user, reason = (text.encode(errors="replace").decode() for text in (user, reason))
    return Holder(name=name, by=user, reason=reason, since=timestamp(utcnow()))


async def hold(client: Client, node: Node, holder: Holder, dry_run: DryRun = "none") -> Node:
    """Cordon the node for `holder`."""
    return await update(client, NODES, node, lambda current: hold_patch(current, holder), dry_run=dry_run)


async def release(client: Client, name: str, holder: str | Holder) -> Node | None:
    """Withdraw a holder from the node as it is now. None if the node is gone."""
    try:
        return await update(client, NODES, await client.get(NODES, name), lambda node: release_patch(node, holder))
    except NotFoundError:
        return None
