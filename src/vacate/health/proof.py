"""An empty node that reads Ready proves little. An update is proved by a pod that runs on a finished node."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from vacate.api.maintenance import MovedPods
from vacate.clock import utcnow
from vacate.drain.config import DrainConfig
from vacate.drain.filters import pods_to_remove
from vacate.drain.workloads import WorkloadId, workload_of
from vacate.health.recovery import OPERATOR_PATIENCE, is_new
from vacate.health.watch import Damage
from vacate.kube.informer import Informer
from vacate.kube.objects import Pod, node_of
from vacate.waits import Code, Wait


def proof_wait(
    pods: Informer[Pod],
    finished_nodes: Iterable[str],
    moved: Sequence[MovedPods],
    damage: Damage,
    drained_at: datetime,
    config: DrainConfig,
) -> Wait | None:
    """Why the update may not reach another node yet. `moved` is what has left the nodes in progress.

    A pod that a drain would remove has started on a finished node since its update.
    """
    now, finished = utcnow(), set[str]()
    for name in finished_nodes if moved else ():
        if any(pod.healthy for pod in pods_to_remove(pods.by(node_of, name), config, now)):
            return None
        finished.add(name)
    for item in moved if finished else ():
        workload = WorkloadId(*item.workload)
        siblings = [pod for pod in pods.by(workload_of, workload) if not pod.terminating and pod.uid not in item.uids]
        if workload in damage.unrelated or sum(pod.healthy for pod in siblings) >= item.ready:
            continue
        new = [pod for pod in siblings if is_new(pod, item) and not pod.finished]
        if pod := next((pod for pod in new if node_of(pod) in finished), None):
            message = f"no pod has become Ready on a finished node: {pod.key} is waiting on {node_of(pod)}"
            return Wait(Code.Unproved, message, f"Check that pod, and whether the update has broken {node_of(pod)}")
        placed = sum(bool(node_of(pod) or pod.unschedulable) for pod in new)
        if placed < len(item.uids) and now < drained_at + OPERATOR_PATIENCE:
            return Wait(Code.Unproved, f"the replacement of a pod of {workload} may yet go to a finished node")
    return None
