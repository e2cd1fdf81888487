"""The limits, pauses and freezes that a drain passes. It waits for none of them, as kubectl would not."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec.structs import replace

from vacate.admission.decide import pool_wait
from vacate.admission.index import PoolIndex
from vacate.admission.pools import Pool
from vacate.admission.states import Request
from vacate.kube.objects import Node
from vacate.waits import Wait


def overruns(targets: Sequence[Node], nodes: Sequence[Node], pools: Sequence[Pool], now: datetime) -> Iterator[Wait]:
    """For each declared pool, why it would not admit all the `targets`, which are as they were before the cordon."""
    everyone = {node.name: node for node in (*nodes, *targets)}
    index = PoolIndex(pools, {}, everyone.values())
    states = index.states((), {}, everyone.get, index.nodes.cordoned)
    for name, names in index.by_pool(node.name for node in targets).items():
        if name in index.declared and names:
            # The last that was available fills the pool most.
            last = max(names, key=lambda node: (index.node_state(node) == "schedulable", node))
            state = replace(states[name], cordoned=states[name].cordoned | (names - {last}))
            if wait := pool_wait(state, Request(last, last, index.node_state(last), (name,)), now):
                yield wait
