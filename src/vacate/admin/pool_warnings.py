"""Warns a drain's user of the pools that it passes. What cannot be read is passed over: kubectl reads none of it."""

from collections.abc import Sequence
from contextlib import suppress

from vacate.api.pool import POOLS
from vacate.clock import utcnow
from vacate.drain.events import Reporter
from vacate.errors import VacateError
from vacate.kube.client import Client
from vacate.kube.kinds import NODES
from vacate.kube.objects import Node


async def warn_of_pools(client: Client, targets: Sequence[Node], report: Reporter) -> None:
    with suppress(VacateError):
        if not (resources := await client.list(POOLS)):
            return
        # Most clusters have no pool, and their drains need not load these.
        from vacate.admission.overruns import overruns
        from vacate.admission.pools import read_pool

        pools = [pool for pool in map(read_pool, resources) if any(map(pool.selects, targets))]
        nodes = await client.list(NODES) if pools else []
        for wait in overruns(targets, nodes, pools, utcnow()):
            report("warning", code=wait.code, message=f"the drain goes ahead, although {wait.message}")
