"""The built-in action: restart a node's pod of a DaemonSet, and wait until the newest revision is Ready."""

from collections.abc import Callable, Iterable

from vacate.api.maintenance import DaemonSetRef, StepStatus
from vacate.clock import monotonic
from vacate.drain.eviction import Evictor, outcome_of
from vacate.durations import format_duration
from vacate.errors import VacateError
from vacate.kube.informer import Informer
from vacate.kube.kinds import DAEMON_SETS, Kind
from vacate.kube.objects import Node, Object, Pod, node_of
from vacate.maintenance.actions.calls import ActionError
from vacate.maintenance.cache import Cache
from vacate.tasks import Wakeup

REVISION_HASH = "controller-revision-hash"
_RETRY_SECONDS = 2.0


class ControllerRevision(Object):
    revision: int = 0


CONTROLLER_REVISIONS = Kind("apps/v1", "controllerrevisions", ControllerRevision)


def is_owned_by(item: Object, owner: Object) -> bool:
    return item.controller is not None and item.controller.uid == owner.uid


def newest_hash(daemon_set: Object, revisions: Iterable[ControllerRevision]) -> str | None:
    own = (revision for revision in revisions if is_owned_by(revision, daemon_set))
    newest = max(own, key=lambda revision: revision.revision, default=None)
    return newest.labels.get(REVISION_HASH) if newest else None


def needs_restart(pod: Pod, wanted: str | None, entry: StepStatus) -> bool:
    return not pod.terminating and (pod.labels.get(REVISION_HASH) != wanted or pod.uid in entry.old_pods)


async def restart_pod(
    cache: Cache,
    evictor: Evictor,
    node: Node,
    ref: DaemonSetRef,
    entry: StepStatus,
    seconds: float,
    progress: Callable[[str], None],
) -> None:
    """A newer revision starts the work, and its time limit, over."""
    client, key, changed = cache.client, f"{ref.namespace}/{ref.name}", Wakeup()
    evicted: set[str] = set()

    def pod_changed(old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) and pod.spec.node_name == node.name:
            changed.set()

    async with (
        Informer(client, DAEMON_SETS, ref.namespace, name=ref.name) as daemon_sets,
        Informer(client, CONTROLLER_REVISIONS, ref.namespace) as revisions,
    ):
        with daemon_sets.listen(changed.set), revisions.listen(changed.set), cache.pods.listen(pod_changed):
            wanted, since = None, monotonic()
            while daemon_set := daemon_sets.get(key):
                if (newest := newest_hash(daemon_set, revisions.values())) != wanted:
                    wanted, since = newest, monotonic()
                if (present := cache.nodes.get(node.name)) and present.uid != node.uid:
                    raise ActionError(f"node {node.name} was replaced", may_reboot=False)
                pods = [pod for pod in cache.pods.by(node_of, node.name) if is_owned_by(pod, daemon_set)]
                old = [pod for pod in pods if wanted and needs_restart(pod, wanted, entry)]
                if wanted and not old and any(pod.healthy for pod in pods):
                    return
                waiting = f"the new pod of DaemonSet {key} to be Ready"
                for pod in (pod for pod in old if pod.uid not in evicted):
                    try:
                        # An eviction, not a deletion: a PDB may cover a DaemonSet's pods too.
                        await evictor.available()
                        await evictor.evict(pod, {})
                        evicted.add(pod.uid)
                    except VacateError as error:
                        if outcome_of(error) == "failed":
                            raise
                        waiting = f"the eviction of {pod.key}: {error}"
                left = since + seconds - monotonic() if seconds else _RETRY_SECONDS
                if left <= 0:
                    raise ActionError(f"timed out after {format_duration(seconds)} waiting for {waiting}")
                progress(waiting)
                await changed.wait(min(left, _RETRY_SECONDS))
    raise ActionError(f"DaemonSet {key} does not exist", may_reboot=False)
