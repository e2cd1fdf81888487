"""Workloads that return to a node in spite of its cordon."""

from collections.abc import Iterable

from vacate.backoff import backoff_seconds
from vacate.drain.filters import bypasses_cordon
from vacate.drain.workloads import lineage
from vacate.errors import MissingPermissionError
from vacate.kube.client import Client
from vacate.kube.kinds import WORKLOADS
from vacate.kube.objects import CORDON_TAINT, Owner, Pod
from vacate.tasks import gather

COMEBACKS = 3
# A pod with no way past the cordon was most likely being bound as it came. Only a long run of them is a loop.
UNEXPLAINED_COMEBACKS = 10


def endless(pod: Pod, comebacks: int) -> str:
    """Why evicting this pod would never end, or "" while there is hope."""
    cause = bypasses_cordon(pod)
    if comebacks < (COMEBACKS if cause else UNEXPLAINED_COMEBACKS):
        return ""
    return cause or "whatever places it ignores the cordon"


def pause_before_eviction(pod: Pod, comebacks: int) -> float:
    """After a restart of the API server, the scheduler's watch can back off for 60 s, and miss a cordon until then."""
    return 0.0 if comebacks < 2 or bypasses_cordon(pod) else backoff_seconds(comebacks - 1, first=0.25, longest=64)


async def may_return(client: Client, node: str, evicted: Iterable[Pod]) -> set[str]:
    """The workloads whose next pod could land on the node."""
    tolerant: set[str] = set()
    bound: dict[tuple[str, Owner], str] = {}
    for pod in evicted:
        if (owner := pod.controller) and not pod.finished:
            if pod.tolerates(CORDON_TAINT):
                tolerant.add(lineage(pod))
            elif pod.metadata.created_bound:
                bound[pod.namespace, owner] = lineage(pod)

    async def pins(namespace: str, owner: Owner) -> bool:
        if not (kind := WORKLOADS.get((owner.api_version, owner.kind))):
            return True
        try:
            found = await client.find(kind, owner.name, namespace)
        except MissingPermissionError:
            return True
        return found is not None and found.spec.template.spec.node_name == node

    pinned = await gather(pins(*key) for key in bound)
    return tolerant | {name for name, is_pinned in zip(bound.values(), pinned, strict=True) if is_pinned}
