"""The built-in action: restart a node's pod of a DaemonSet, and wait until the newest revision is Ready."""

from collections.abc import Callable, Iterable, Sequence

from vacate.api.keys import REVISION
from vacate.api.maintenance import DaemonSetRef, StepStatus, node_name_of
from vacate.clock import monotonic
from vacate.drain.eviction import Evictor, outcome_of
from vacate.durations import format_duration
from vacate.errors import VacateError
from vacate.kube.informer import Informer
from vacate.kube.kinds import DAEMON_SETS, Kind
from vacate.kube.objects import Affinity, Node, Object, Pod, Value, node_of
from vacate.maintenance.actions.calls import ActionError
from vacate.maintenance.cache import Cache
from vacate.tasks import Wakeup

REVISION_HASH = "controller-revision-hash"
CONFIG_DIGEST = "DRIVER_CONFIG_DIGEST"
_RETRY_SECONDS = 2.0


class _Variable(Value, frozen=True):
    name: str = ""
    value: str = ""


class _Container(Value, frozen=True):
    env: tuple[_Variable, ...] = ()


class _PodSpec(Value, frozen=True):
    init_containers: tuple[_Container, ...] = ()
    containers: tuple[_Container, ...] = ()
    affinity: Affinity = Affinity()


class _Template(Value, frozen=True):
    spec: _PodSpec = _PodSpec()


class _Spec(Value, frozen=True):
    template: _Template = _Template()


class _Data(Value, frozen=True):
    spec: _Spec = _Spec()


class ControllerRevision(Object):
    revision: int = 0
    data: _Data = _Data()

    @property
    def hash(self) -> str:
        return self.labels.get(REVISION_HASH, "")

    @property
    def config_digest(self) -> str:
        """NVIDIA's digest of all that affects how a driver is installed, or ""."""
        spec = self.data.spec.template.spec
        variables = (item for container in (*spec.init_containers, *spec.containers) for item in container.env)
        return next((item.value for item in variables if item.name == CONFIG_DIGEST and item.value), "")

    def is_blocked_by(self, pod: Pod) -> bool:
        """Whether the pod is an orphan beside which this revision's pod cannot be scheduled."""
        terms = self.data.spec.template.spec.affinity.pod_anti_affinity.required
        repelled = (term.label_selector is not None and term.label_selector.matches(pod.labels) for term in terms)
        return is_orphan(pod) and pod.namespace == self.namespace and any(repelled)


# Other controllers keep data of any shape in their revisions.
CONTROLLER_REVISIONS = Kind(
    "apps/v1", "controllerrevisions", ControllerRevision, lambda metadata, _: ControllerRevision(metadata)
)


def is_owned_by(item: Object, owner: Object) -> bool:
    return item.controller is not None and item.controller.uid == owner.uid


def is_orphan(pod: Pod) -> bool:
    """Whether it was left running when its DaemonSet was deleted."""
    return not pod.metadata.owner_references and REVISION_HASH in pod.labels and not pod.finished


def revisions_of(daemon_set: Object, revisions: Iterable[ControllerRevision]) -> list[ControllerRevision]:
    """The newest first."""
    own = (revision for revision in revisions if is_owned_by(revision, daemon_set) and revision.hash)
    return sorted(own, key=lambda revision: revision.revision, reverse=True)


def same_config(revisions: Sequence[ControllerRevision]) -> frozenset[str]:
    """The hashes of the revisions that install the same driver as the first, so that a restart leaves it loaded."""
    digest = revisions[0].config_digest
    return frozenset(revision.hash for revision in revisions if digest and revision.config_digest == digest)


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
    # A rule leaves out the drain only for as long as the driver's configuration stays the same.
    is_by_rule = any(REVISION in item.annotations for item in cache.maintenances.by(node_name_of, node.name))
    needs_same_config = is_by_rule and entry.step is not None and not entry.step.needs_drain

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
                own = revisions_of(daemon_set, revisions.values())
                if (newest := own[0].hash if own else None) != wanted:
                    wanted, since = newest, monotonic()
                if (present := cache.nodes.get(node.name)) and present.uid != node.uid:
                    raise ActionError(f"node {node.name} was replaced", may_reboot=False)
                here = cache.pods.by(node_of, node.name)
                pods = [pod for pod in here if is_owned_by(pod, daemon_set)]
                old = [pod for pod in pods if wanted and needs_restart(pod, wanted, entry)]
                old += [pod for pod in here if own and own[0].is_blocked_by(pod) and not pod.terminating]
                if needs_same_config and any(pod.labels.get(REVISION_HASH) not in same_config(own) for pod in old):
                    raise ActionError(f"its {CONFIG_DIGEST} has changed, so the node needs a drain", may_reboot=False)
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
