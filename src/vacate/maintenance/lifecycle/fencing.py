"""The built-in step `out-of-service`. Its taint detaches volumes by force, which corrupts them in use."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from vacate.api.keys import STEP_POD
from vacate.api.maintenance import Maintenance
from vacate.drain.filters import daemon_set_of, is_mirror_pod
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import LEASES, NODE_LEASE_NAMESPACE, NODES
from vacate.kube.objects import Node, Pod, find_condition, node_of
from vacate.kube.writes import Patch, update
from vacate.maintenance.actions.calls import ActionError
from vacate.maintenance.cache import Cache
from vacate.maintenance.holder import held_by, holder_of
from vacate.nodes.record import hold_patch
from vacate.nodes.rules import OUT_OF_SERVICE
from vacate.tasks import until
from vacate.text import name_some

_LONGEST_LEASE_SECONDS = 600
_ROUNDING = timedelta(seconds=1)  # of a condition's time


async def why_alive(client: Client, node: Node) -> str:
    """Why the node may not be fenced, or "". A kubelet renews its Lease four times within its duration."""
    async with Informer(client, LEASES, NODE_LEASE_NAMESPACE, name=node.name) as leases:
        if not (first := next(iter(leases.values()), None)) or not first.spec.renew_time:
            return ""
        ready = find_condition(node.status.conditions, "Ready")
        since = ready.last_transition_time if ready and node.unreachable else None
        if since and datetime.fromisoformat(first.spec.renew_time) < since + _ROUNDING:
            return ""  # Kubernetes has found it silent, and it has said nothing since

        def is_renewed() -> bool:
            return any(lease.spec.renew_time != first.spec.renew_time for lease in leases.values())

        if not await until(
            is_renewed, leases, within=min(first.spec.lease_duration_seconds, _LONGEST_LEASE_SECONDS) / 2
        ):
            return ""
    return f"the kubelet of {node.name} still renews its Lease, and only a machine that is off may be fenced"


def pods_that_stay(pods: Iterable[Pod]) -> list[Pod]:
    """They tolerate the taint, so Kubernetes neither deletes them nor frees their volumes."""
    others = (pod for pod in pods if not (daemon_set_of(pod) or is_mirror_pod(pod) or STEP_POD in pod.labels))
    return [pod for pod in others if pod.tolerates(OUT_OF_SERVICE) and not (pod.finished or pod.terminating)]


async def fence(cache: Cache, item: Maintenance, node: Node) -> None:
    def decide(current: Node) -> Patch | None:
        if current.ready:
            message = f"node {node.name} is Ready, and only a machine that is off may be fenced"
            raise ActionError(message, may_reboot=False)
        if not held_by(item, current):
            raise ActionError(f"node {node.name} was uncordoned by someone else", may_reboot=False)
        return hold_patch(current, holder_of(item, out_of_service=True))

    if not node.ready and (why := await why_alive(cache.client, node)):
        raise ActionError(why, may_reboot=False)
    await update(cache.client, NODES, node, decide, informer=cache.nodes)
    if staying := name_some(pod.key for pod in pods_that_stay(cache.pods.by(node_of, node.name))):
        message = f"pod {staying} tolerates the out-of-service taint, and stays until someone deletes it"
        cache.recorder.node(node.name, "PodsStay", message, warning=True)
