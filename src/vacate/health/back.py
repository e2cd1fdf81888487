"""When a node is back after work on its machine, and the wait for that."""

from collections.abc import Callable, Collection, Iterable
from contextlib import AsyncExitStack, suppress

import msgspec

from vacate.api.maintenance import Baseline
from vacate.backoff import Backoff
from vacate.clock import monotonic
from vacate.drain.filters import daemon_set_of
from vacate.drain.workloads import WorkloadId, workload_of
from vacate.errors import MissingPermissionError, VacateError
from vacate.health.comparison import is_expected, worsened
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import DAEMON_SETS, LEASES, NODE_LEASE_NAMESPACE
from vacate.kube.objects import Lease, Node, Pod, Workload, node_of
from vacate.nodes.cordon import read_node
from vacate.nodes.rules import OUT_OF_SERVICE, has_network
from vacate.tasks import Wakeup
from vacate.text import name_some
from vacate.waits import Code, Wait

_FIRST_LEASE_SECONDS = 70.0  # by then a node without a kubelet no longer reads Ready
_DAEMON_SET_SECONDS = 5.0  # how often one that is waited for is read again
# A kubelet reads static pods' files every 20 s. It then takes up to 15 s to start the new pod, and the old one reads
# Ready until then. So many heartbeats take 40 to 50 s.
_STATIC_POD_HEARTBEATS = 5

_AS_IF_DEAD = ", as a dead node does for about 50 s"

OnWait = Callable[[Wait], None]


class Before(msgspec.Struct, frozen=True, kw_only=True):
    """What was true before the work began."""

    boot_id: str = ""
    expect_reboot: bool = False
    daemon_sets: tuple[str, ...] = ()  # from `ready_daemon_sets`
    baseline: Baseline | None = None  # None if an earlier release began the work
    expect_changes: Collection[str] = ()
    expect_replacement: bool = False


def ready_daemon_sets(pods: Iterable[Pod]) -> tuple[str, ...]:
    """The DaemonSets, as `namespace/name`, that have a Ready pod among these."""
    return tuple(sorted({key for pod in pods if pod.healthy and (key := daemon_set_of(pod))}))


def may_be_reboot(status: int | None) -> bool:
    """Whether a command that ended so may have been cut short by its own reboot. Then the boot ID decides.

    None is a timeout, as when ssh hangs. 255 is ssh's lost connection; the others are SIGTERM and SIGKILL.
    """
    return status is None or status in (255, 143, 137, -15, -9)


def has_rebooted(node: Node, boot_id: str) -> bool:
    return node.boot_id not in ("", boot_id)


def why_not_back(node: Node | None, before: Before, *, heard: bool, unready: Collection[str] = ()) -> Wait | None:
    """`heard`: its kubelet has been heard from since the work ended. `unready`: the DaemonSets that it still lacks."""
    if node is None:
        return Wait(Code.NodeGone, "its Node object is gone")
    if before.expect_reboot and not has_rebooted(node, before.boot_id):
        return Wait(Code.NotRebooted, "it has not rebooted")
    if not node.ready:
        return Wait(Code.NotReady, "it is not Ready")
    if not has_network(node):
        return Wait(Code.NetworkUnavailable, "its condition NetworkUnavailable is true")
    if not heard:  # a dead node reads Ready for about 50 s
        return Wait(Code.NoHeartbeat, "its kubelet has not sent a heartbeat since the work ended")
    if unready:
        return Wait(Code.DaemonSetNotReady, f"it has no Ready pod of DaemonSet {name_some(unready)}")
    return None


def belongs_on(daemon_set: Workload | None, node: Node) -> bool:
    """Whether the DaemonSet wants a pod there. Kubernetes' own taints are tolerated by default, or will pass."""
    if daemon_set is None or daemon_set.terminating:
        return False
    pod = daemon_set.spec.template.spec
    return pod.selects(node) and all(
        taint.effect == "PreferNoSchedule"
        or (taint.key.startswith("node.kubernetes.io/") and taint.key != OUT_OF_SERVICE.key)
        or any(toleration.tolerates(taint) for toleration in pod.tolerations)
        for taint in node.spec.taints
    )


async def wait_until_back(
    client: Client,
    nodes: Informer[Node],
    pods: Informer[Pod],
    name: str,
    before: Before,
    on_wait: OnWait,
    on_warning: OnWait,
) -> Node:
    """Call this once the work has ended. It waits until it is cancelled: an API error is one more reason to wait."""
    changed, backoff = Wakeup(), Backoff()
    if said := why_not_back(nodes.get(name), before, heard=True):
        on_wait(said)
    watch = _Watch(client, nodes, pods, name, before)

    def on_node(old: Node | None, new: Node | None) -> None:
        if (node := new or old) and node.name == name:
            changed.set()

    def on_pod(old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) and node_of(pod) == name:
            changed.set()

    async with AsyncExitStack() as stack:
        stack.enter_context(nodes.listen(on_node, changed.set))
        stack.enter_context(pods.listen(on_pod, changed.set))
        opened = False
        while True:
            try:
                if not opened:
                    await watch.follow_lease(stack, changed, on_warning)
                    opened = True
                node, reason = await watch.check()
                pause = _DAEMON_SET_SECONDS
            except VacateError as error:
                node, reason, pause = None, Wait(Code.ApiError, str(error)), backoff.after(error)
            if reason and reason != said:
                on_wait(said := reason)
            elif node and not reason:
                if watch.lacks_lease:
                    message = f"node {name} has no Lease, so it counts as back because it reads Ready{_AS_IF_DEAD}"
                    on_warning(Wait(Code.NoLease, message))
                return node
            await changed.wait(pause)


class _Watch:
    """What has been seen of one node since the wait began. No two clocks are compared."""

    def __init__(self, client: Client, nodes: Informer[Node], pods: Informer[Pod], name: str, before: Before) -> None:
        self._client, self._nodes, self._pods, self._name, self._before = client, nodes, pods, name, before
        self._first = nodes.get(name)
        self._first_pods = {(pod.uid, pod.ready_since) for pod in pods.by(node_of, name)}
        self._leases: Informer[Lease] | None = None
        self._has_lease = False  # with none to begin with, Ready has to do
        self._lease_due = 0.0  # but where other nodes have one, a new node's is awaited until then
        self.lacks_lease = False  # and nothing else has shown that its kubelet is alive
        self._heartbeats = 0
        self._restarted_at: int | None = None  # the count of heartbeats when a new boot ID or Node was seen

    async def follow_lease(self, stack: AsyncExitStack, changed: Wakeup, on_warning: OnWait) -> None:
        try:
            leases = await stack.enter_async_context(
                Informer(self._client, LEASES, NODE_LEASE_NAMESPACE, name=self._name)
            )
        except MissingPermissionError:
            message = (
                f"cannot read the Lease of node {self._name}, so it counts as back once it reads Ready{_AS_IF_DEAD}. "
                f"Ask for the RBAC permissions get, list and watch on leases in {NODE_LEASE_NAMESPACE}"
            )
            on_warning(Wait(Code.LeaseForbidden, message))
            return

        def on_lease(old: Lease | None, new: Lease | None) -> None:
            if new and (old is None or old.spec.renew_time != new.spec.renew_time):
                self._heartbeats += 1
                changed.set()

        stack.enter_context(leases.listen(on_lease, changed.set))
        self._leases, self._has_lease = leases, len(leases) > 0
        if not self._has_lease and await self._others_have_leases():
            self._lease_due = monotonic() + _FIRST_LEASE_SECONDS

    async def _others_have_leases(self) -> bool:
        other = next((node.name for node in self._nodes.values() if node.ready and node.name != self._name), "")
        with suppress(MissingPermissionError):
            return bool(other and await self._client.find(LEASES, other, NODE_LEASE_NAMESPACE))
        return False

    async def check(self) -> tuple[Node | None, Wait | None]:
        for informer in (self._nodes, self._pods, self._leases):
            if informer is not None and informer.error:
                raise informer.error
        heartbeats, node = self._heartbeats, self._nodes.get(self._name)
        if reason := await self._why_not_back(node, self._pods.by(node_of, self._name), heartbeats):
            return node, reason
        # Watches have no order among them: those of nodes and pods may be behind the heartbeats.
        node, pods = await read_node(self._client, self._name)
        return node, await self._why_not_back(node, pods, heartbeats)

    def _fails_everywhere(self, daemon_set: str) -> bool:
        """Then the work on this node is not the cause. On one other node, it may be the same work."""
        namespace, _, name = daemon_set.partition("/")
        pods = self._pods.by(workload_of, WorkloadId(namespace, "apps/v1", "DaemonSet", name))
        others = [pod for pod in pods if (node := self._nodes.get(node_of(pod))) and node.ready and not node.cordoned]
        return len(others) > 1 and not any(pod.ready for pod in others)

    async def _why_not_back(self, node: Node | None, pods: list[Pod], heartbeats: int) -> Wait | None:
        """`heartbeats` were counted before the node and its pods were read."""
        first = self._first
        restarted = node is not None and (not first or node.uid != first.uid or has_rebooted(node, first.boot_id))
        # A reboot in the course of the work says nothing about the kubelet at the work's end.
        restarted_earlier = node and self._before.boot_id and has_rebooted(node, self._before.boot_id)
        if (restarted or restarted_earlier) and self._restarted_at is None:
            self._restarted_at = self._heartbeats
        alive = restarted or heartbeats > 0
        heard = alive or not (self._has_lease or monotonic() < self._lease_due)
        self.lacks_lease = heard and not alive and self._leases is not None
        if (reason := why_not_back(node, self._before, heard=heard)) or node is None:
            return reason
        present = {daemon_set_of(pod) for pod in pods if not pod.terminating}
        # A kubelet reports its new boot ID and its first heartbeat before its pods, which read Ready from before the
        # reboot meanwhile. By its second heartbeat it has caught up.
        if self._has_lease and self._restarted_at is not None and heartbeats < self._restarted_at + 2:
            pods = [pod for pod in pods if (pod.uid, pod.ready_since) not in self._first_pods]
        unready = []
        before = self._before
        for key in set(before.daemon_sets).difference(ready_daemon_sets(pods)):
            if is_expected(key, before.expect_changes) or self._fails_everywhere(key):
                continue
            namespace, _, name = key.partition("/")
            if key in present or belongs_on(await self._client.find(DAEMON_SETS, name, namespace), node):
                unready.append(key)
        if (reason := why_not_back(node, before, heard=heard, unready=unready)) or not before.baseline:
            return reason
        worse = worsened(before.baseline, node, pods, before.expect_changes, is_replacement=before.expect_replacement)
        static = name_some(key for key in before.baseline.static_pods if not is_expected(key, before.expect_changes))
        is_early = self._has_lease and heartbeats < _STATIC_POD_HEARTBEATS and not (restarted or before.expect_reboot)
        if static and is_early and not worse:
            return Wait(Code.NoHeartbeat, f"its kubelet may have yet to report a change to static pod {static}")
        return next(iter(worse.values()), None)
