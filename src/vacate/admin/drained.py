"""Confirms with the API server that a Drained Maintenance's node is drained, as far as the user may read."""

import msgspec

from vacate.api.maintenance import Maintenance
from vacate.clock import utcnow
from vacate.drain.check import DrainCheck, check_drained, compare
from vacate.drain.filters import Facts
from vacate.errors import MissingPermissionError
from vacate.kube.client import Client
from vacate.kube.kinds import NODES
from vacate.maintenance.drain_options import drain_config
from vacate.maintenance.holder import holder_of


class Confirmation(msgspec.Struct, frozen=True):
    check: DrainCheck
    unchecked: str = ""  # what the user's permissions left out


async def confirm_drained(client: Client, item: Maintenance, namespace: str) -> Confirmation:
    node, holder, unchecked = item.spec.node_name, holder_of(item, ""), ""
    config = drain_config(item.spec, namespace, created=item.metadata.creation_timestamp)
    if item.status.drained and item.spec.drain.enabled:
        try:
            return Confirmation(await check_drained(client, node, holder, config))
        except MissingPermissionError:
            unchecked = "its pods were not checked, which needs permission to list pods and get DaemonSets"
    try:
        return Confirmation(compare(await client.find(NODES, node), (), holder, config, Facts(utcnow())), unchecked)
    except MissingPermissionError:
        return Confirmation(DrainCheck(None), "its cordon and pods were not checked, as you may not get nodes")
