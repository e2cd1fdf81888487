"""The write by which the leader proves that its view of the nodes is current, before it decides an admission.

The ledger says which nodes are held, but only the informer says which are NotReady or cordoned by others,
and a stalled watch looks just like a quiet one. Listing thousands of nodes for each admission is too
slow. So we write to the node in question and wait for the watch to show that write: it has then shown
everything before it. What we write is an empty cordon record, which is void and which the cordon replaces.
"""

import secrets

from vacate.api.keys import HELD_BY
from vacate.errors import NotFoundError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES
from vacate.kube.objects import Node
from vacate.kube.writes import Patch, update
from vacate.nodes.record import VERSION
from vacate.tasks import until

TIMEOUT_SECONDS = 2.0
_PROBE = f'{{"version":{VERSION},"holders":[],"probe":"%s"}}'


def has_probe(node: Node) -> bool:
    return node.annotations.get(HELD_BY, "").startswith(_PROBE.partition("%s")[0])


def without_probe(node: Node) -> Patch | None:
    return {"metadata": {"annotations": {HELD_BY: None}}} if has_probe(node) else None


def _with_probe(node: Node) -> Patch:
    if HELD_BY in node.annotations and not has_probe(node):
        # A real record must not be overwritten, so change only its white space.
        text = node.annotations[HELD_BY]
        record = text.rstrip() if text.endswith(" ") else f"{text} "
    else:
        record = _PROBE % secrets.token_hex(4)
    return {"metadata": {"annotations": {HELD_BY: record}}}


async def nodes_are_current(client: Client, nodes: Informer[Node], node: Node) -> bool:
    try:
        written = await update(client, NODES, node, _with_probe)
    except NotFoundError:
        return False
    return bool(await until(lambda: nodes.has_seen(written), nodes, within=TIMEOUT_SECONDS))
