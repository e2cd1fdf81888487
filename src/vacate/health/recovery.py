"""What a drain disturbs, and the wait for that to recover. A node keeps its slot until then."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from datetime import datetime, timedelta

from vacate.api.maintenance import MovedPods
from vacate.clock import utcnow
from vacate.drain.config import DrainConfig
from vacate.drain.context import Engine
from vacate.drain.filters import pods_to_remove
from vacate.drain.replicas import Replicas
from vacate.drain.workloads import WorkloadId, is_replaced, workload_of
from vacate.errors import VacateError
from vacate.kube.informer import Informer
from vacate.kube.objects import Pod, PodMeta, node_of
from vacate.tasks import Wakeup, gather, until
from vacate.waits import Code, Wait

OPERATOR_PATIENCE = timedelta(seconds=30)  # for a controller whose size cannot be read to create a replacement
_RECHECK_SECONDS = 0.5  # no watch reports a scale-down, or the end of minReadySeconds


def pods_to_move(pods: Informer[Pod], node: str, config: DrainConfig) -> tuple[MovedPods, ...]:
    """Call before the drain, and store the result: once the pods have gone, nothing says that they were there."""
    leaving: defaultdict[WorkloadId, list[str]] = defaultdict(list)
    for pod in pods_to_remove(pods.by(node_of, node), config, utcnow()):
        if pod.healthy and is_replaced(pod) and (workload := workload_of(pod)):
            leaving[workload].append(pod.uid)
    return tuple(
        moved_pods(workload, uids, pods.by(workload_of, workload)) for workload, uids in sorted(leaving.items())
    )


def moved_pods(workload: WorkloadId, uids: list[str], siblings: Sequence[Pod]) -> MovedPods:
    newest = max(filter(None, (pod.metadata.creation_timestamp for pod in siblings)), default=None)
    # One that is still starting can yet become available, and so counts as new.
    ready_newest = (pod.uid[:8] for pod in siblings if pod.metadata.creation_timestamp == newest and pod.ready)
    return MovedPods(
        workload=tuple(workload),
        uids=tuple(sorted(uids)),
        ready=sum(pod.healthy for pod in siblings),
        newest=newest,
        newest_uids=tuple(sorted(ready_newest)),
    )


def is_new(pod: Pod, moved: MovedPods) -> bool:
    """Only the API server's clock is read. Its times are in whole seconds."""
    created = pod.metadata.creation_timestamp
    return bool(created and moved.newest and created >= moved.newest) and pod.uid[:8] not in moved.newest_uids


def _recovery_wait(replicas: Replicas, moved: MovedPods, *, is_overdue: bool, stays_cordoned: bool) -> Wait | None:
    """Pod by pod, since a large workload may never be seen whole."""
    nobody = Pod(PodMeta())
    if len(replicas.available(nobody)) >= moved.ready:
        return None
    present = replicas.others(nobody)
    starting = [pod for pod in present if is_new(pod, moved) and not pod.ready]
    if replicas.wanted is None and is_overdue and not starting:
        return None
    if stays_cordoned and starting and all(pod.unschedulable for pod in starting):
        return None  # they may be waiting for this node, which someone else holds
    older = {pod.uid for pod in present if not is_new(pod, moved)}
    gone = sorted(set(moved.uids).difference(pod.uid for pod in present))
    waits = (replicas.replacement_wait(Pod(PodMeta(uid=uid)), older, Code.Recovering) for uid in gone)
    wait = next(filter(None, waits), None)
    return wait and Wait(wait.code, f"{replicas.workload} lost a pod here, and {wait.message}", wait.fix)


async def wait_until_recovered(
    engine: Engine,
    moved: Sequence[MovedPods],
    evicted_at: datetime,
    stays_cordoned: Callable[[], bool],
    is_excused: Callable[[WorkloadId], bool],
    on_wait: Callable[[Wait], None],
) -> None:
    """Call once the node is uncordoned. It waits until it is cancelled: an API error is one more reason to wait.

    A workload `is_excused` if it alone fails on finished nodes, or if it fails on untouched ones too.
    """
    changed = Wakeup()
    async with AsyncExitStack() as stack:
        left = [(await stack.enter_async_context(engine.replicas(WorkloadId(*item.workload))), item) for item in moved]
        for replicas, _ in left:
            stack.enter_context(replicas.waking(changed))

        async def recovered() -> bool:
            facts = {"is_overdue": utcnow() >= evicted_at + OPERATOR_PATIENCE, "stays_cordoned": stays_cordoned()}
            left[:] = [(replicas, item) for replicas, item in left if not is_excused(replicas.workload)]
            try:
                await gather(replicas.read_owner() for replicas, _ in left)
                waits = [_recovery_wait(replicas, item, **facts) for replicas, item in left]
            except VacateError as error:
                on_wait(Wait(Code.ApiError, str(error)))
                return False
            left[:] = [each for each, wait in zip(left, waits, strict=True) if wait]
            if wait := next(filter(None, waits), None):
                on_wait(wait)
            return not left

        await until(recovered, wakeup=changed, every=_RECHECK_SECONDS)
