"""Slim views of API objects: only the fields that Vacate reads. Writes are patches, so the rest survives."""

import re
from datetime import datetime
from sys import intern
from typing import Any, Literal
from weakref import WeakValueDictionary

import msgspec

from vacate.kube.selectors import Requirement, Selector
from vacate.kube.sharing import Siblings, has_value, hashes_of, shared, siblings_of, with_shared_text

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
FIELD_MANAGER = "vacate"  # the name under which the server records our writes
DryRun = Literal["none", "client", "server"]
DEFAULT_SCHEDULER = "default-scheduler"
_DECIMAL = re.compile("0|-?[1-9][0-9]*")
_NO_JSON = msgspec.Raw(b"null")


class Slim(msgspec.Struct, rename="camel", gc=False):
    """Decoded JSON holds no cycles, so the garbage collector need not walk a cluster's worth of it."""


class Value(msgspec.Struct, rename="camel", gc=False, frozen=True):
    """A small part of an object that can be compared, hashed and shared."""


class Owner(Value, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    block_owner_deletion: bool = False


class Meta(Slim):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None  # the *end* of the grace period
    deletion_grace_period_seconds: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()
    finalizers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.annotations.pop(_LAST_APPLIED, None)  # a second copy of the whole object


class Object(Slim):
    metadata: Meta

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @property
    def key(self) -> str:
        """`namespace/name`, or the name of a cluster-scoped object."""
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def controller(self) -> Owner | None:
        for owner in self.metadata.owner_references:
            if owner.controller:
                return owner
        return None


class Condition(Value, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None

    def with_shared_text(self) -> "Condition":
        kind, status, reason, message = shared((self.type, self.status, self.reason, self.message))
        return Condition(kind, status, reason, message, self.last_transition_time)


def find_condition(conditions: tuple[Condition, ...], kind: str) -> Condition | None:
    for condition in conditions:
        if condition.type == kind:
            return condition
    return None


class Taint(Value, frozen=True, eq=False, omit_defaults=True):
    """Has every field, so that a node's taints can be written back. Comparisons ignore `time_added`."""

    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: str | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Taint) and (self.key, self.value, self.effect) == (
            other.key,
            other.value,
            other.effect,
        )

    def __ne__(self, other: object) -> bool:
        return not self == other  # a Struct does not derive it

    def __hash__(self) -> int:
        return hash((self.key, self.value, self.effect))


CORDON_TAINT = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


class Toleration(Value, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            comparison = Requirement(taint.key, self.operator, (self.value,))
            return bool(_DECIMAL.fullmatch(taint.value)) and comparison.matches({taint.key: taint.value})
        return self.operator == "Exists" or self.value == taint.value


class NodeTerm(Value, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, node: Object) -> bool:
        """Unlike a label selector, an empty term matches nothing."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(item.matches(node.labels) for item in self.match_expressions)
            and all(item.matches({"metadata.name": node.name}) for item in self.match_fields)
        )


class NodeTerms(Value, frozen=True):
    """Any one term will do."""

    node_selector_terms: tuple[NodeTerm, ...] = ()


_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(Value, frozen=True):
    required: NodeTerms | None = msgspec.field(default=None, name=_REQUIRED)


class PodTerm(Value, frozen=True):
    topology_key: str = ""
    label_selector: Selector | None = None  # the server has merged matchLabelKeys into it
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


class PodAffinity(Value, frozen=True):
    required: tuple[PodTerm, ...] = msgspec.field(default=(), name=_REQUIRED)


class Affinity(Value, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


def _selects(node_selector: dict[str, str] | None, affinity: Affinity, node: Object) -> bool:
    required = affinity.node_affinity.required
    return (node_selector or {}).items() <= node.labels.items() and (
        required is None or any(term.matches(node) for term in required.node_selector_terms)
    )


class Present(Value, frozen=True):
    """A part of an object of which only the presence matters."""


class ClaimSource(Value, frozen=True):
    claim_name: str = ""


class HostPath(Value, frozen=True):
    path: str = ""
    type: str = ""


class Disk(Value, frozen=True):
    """A block device that a pod names itself, without a claim."""

    read_only: bool = False


class _WithDisk(Value, frozen=True):
    """The disks that a pod's volume and a PersistentVolume name alike."""

    aws_elastic_block_store: Disk | None = None
    azure_disk: Disk | None = None
    cinder: Disk | None = None
    fc: Disk | None = None
    flocker: Disk | None = None
    gce_persistent_disk: Disk | None = None
    iscsi: Disk | None = None
    photon_persistent_disk: Disk | None = None
    portworx_volume: Disk | None = None
    rbd: Disk | None = None
    scale_io: Disk | None = msgspec.field(default=None, name="scaleIO")
    storageos: Disk | None = None
    vsphere_volume: Disk | None = None

    @property
    def takes_one_writer(self) -> bool:
        """An EBS volume attaches to one machine even when it is only read."""
        disks = (field for field in msgspec.structs.astuple(self) if type(field) is Disk)
        return self.aws_elastic_block_store is not None or any(not disk.read_only for disk in disks)


class Volume(_WithDisk, frozen=True):
    name: str = ""
    empty_dir: Present | None = None
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Present | None = None
    host_path: HostPath | None = None


class Port(Value, frozen=True):
    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = "TCP"


class Resources(Slim):
    requests: dict[str, str] = {}  # the server fills these in from the limits
    limits: dict[str, str] = {}


class Container(Slim):
    resources: Resources | None = None
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""  # Always makes an init container a sidecar


class Spread(Value, frozen=True):
    topology_key: str = ""
    max_skew: int = 1
    when_unsatisfiable: str = ""
    label_selector: Selector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class Scheduling(msgspec.Struct, frozen=True, eq=False, array_like=True, weakref=True):
    """What a pod asks of a node. Pods that ask the same share one, so its identity serves as a cache key."""

    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, str] | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity = Affinity()
    spread: tuple[Spread, ...] = ()  # those with DoNotSchedule
    tolerations: tuple[Toleration, ...] = ()

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "tolerations", shared(self.tolerations))


class PodClaim(Value, frozen=True):
    """A ResourceClaim that a pod uses, as its spec or its status names it."""

    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


_schedulings = WeakValueDictionary[bytes, Scheduling]()


def _shared_scheduling(encoded: bytes) -> Scheduling:
    return _schedulings.get(encoded) or _schedulings.setdefault(encoded, msgspec.json.decode(encoded, type=Scheduling))


class PodMeta(Meta):
    """`annotations` has every key, but only the values that `sharing` lists. `Pod.is_annotated` compares any value."""

    managed_fields: msgspec.Raw = _NO_JSON
    created_bound: bool = False  # whoever created it set `nodeName`, passing the scheduler by
    annotation_hashes: bytes = b""
    siblings: Siblings | None = None

    def __post_init__(self) -> None:
        self.name = shared(self.name)  # a StatefulSet's pod has it in a label too
        self.namespace = intern(self.namespace)
        siblings = self.siblings = siblings_of(self.owner_references)
        self.owner_references, self.labels = siblings.owners, siblings.share_labels(self.labels)
        self.annotation_hashes = self.annotation_hashes or hashes_of(self.annotations)  # a copy has them already
        self.annotations = siblings.share_annotations(self.annotations)
        if self.finalizers:
            self.finalizers = shared(self.finalizers)
        if self.managed_fields is not _NO_JSON:
            self.created_bound = bytes(self.managed_fields).rfind(b'"f:nodeName"') >= 0  # three times as quick as `in`
            self.managed_fields = _NO_JSON  # a Raw keeps its whole reply in memory


class _WorkloadRef(Value, frozen=True):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class _SchedulingGroup(Value, frozen=True):
    pod_group_name: str | None = None


_NO_AFFINITY, _NO_SCHEDULING = Affinity(), Scheduling()


class PodSpec(Slim):
    node_name: str = ""
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = ""
    scheduler_name: str = DEFAULT_SCHEDULER
    service_account_name: str = ""
    restart_policy: str = "Always"
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30
    volumes: tuple[Volume, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    scheduling: Scheduling = _NO_SCHEDULING
    workload_ref: _WorkloadRef | None = None  # in 1.35
    scheduling_group: _SchedulingGroup | None = None  # from 1.36
    # A Pod replaces these with the shared ones in `scheduling`.
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, str] | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity = _NO_AFFINITY
    topology_spread_constraints: tuple[Spread, ...] = ()

    def __post_init__(self) -> None:
        self.node_name, self.restart_policy = intern(self.node_name), intern(self.restart_policy)
        self.priority_class_name = intern(self.priority_class_name)
        self.service_account_name = intern(self.service_account_name)
        self.preemption_policy, self.scheduler_name = intern(self.preemption_policy), intern(self.scheduler_name)
        if self.workload_ref or self.scheduling_group:
            self.workload_ref, self.scheduling_group = shared(self.workload_ref), shared(self.scheduling_group)
        if self.volumes:
            kept = [volume for volume in self.volumes if volume != Volume(name=volume.name)]
            self.volumes = shared(tuple(kept))

    @property
    def pod_group(self) -> str:
        """The gang that Kubernetes schedules it with, within its namespace."""
        group = self.scheduling_group or self.workload_ref
        return intern("/".join(filter(None, msgspec.structs.astuple(group)))) if group else ""

    def share(self) -> None:
        """Fill in `scheduling`, and keep no copy of its parts."""
        spread = self.topology_spread_constraints
        parts = (
            self.containers,
            self.init_containers,
            self.resources,
            self.overhead,
            self.node_selector,
            self.affinity,
            spread and [item for item in spread if item.when_unsatisfiable == "DoNotSchedule"],
            self.tolerations,
        )
        asked = self.scheduling = _shared_scheduling(msgspec.json.encode(parts))
        self.containers, self.init_containers = asked.containers, asked.init_containers
        self.resources, self.overhead, self.node_selector = asked.resources, asked.overhead, asked.node_selector
        self.affinity, self.topology_spread_constraints = asked.affinity, asked.spread
        self.tolerations = asked.tolerations


class PodCondition(Value, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _Waiting(Slim):
    reason: str = ""
    message: str = ""


class _ContainerState(Slim):
    waiting: _Waiting | None = None


class _ContainerStatus(Slim):
    state: _ContainerState | None = None


_STARTING = ("PodInitializing", "ContainerCreating")
_LONGEST_WAITING = 200
_PREEMPTED_NOTHING = re.compile("preemption: (0/|not eligible due to preemptionPolicy)")  # in the scheduler's message


class PodStatus(Slim):
    phase: str = ""
    reason: str = ""  # with `message`, why a kubelet rejected or evicted the pod
    message: str = ""
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    nominated_node_name: str = ""
    start_time: datetime | None = None
    observed_generation: int = 0
    # Worked out from the fields below.
    ready: bool = False
    ready_changed: datetime | None = None  # the Ready condition's lastTransitionTime
    unschedulable: str = ""
    preempted: bool = False
    resizing: bool = False
    waiting: str = ""  # `reason: message` of a waiting container, preferring one that is not merely starting
    # Emptied once decoded.
    conditions: tuple[PodCondition, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()

    def __post_init__(self) -> None:
        self.phase = intern(self.phase)
        for condition in self.conditions:
            if condition.type == "Ready":
                self.ready, self.ready_changed = condition.status == "True", condition.last_transition_time
            elif condition.type == "PodScheduled" and condition.status == "False":
                # A gated pod has not been tried yet, so it may well fit.
                self.unschedulable = "" if condition.reason == "SchedulingGated" else intern(condition.message)
            elif condition.reason == "PreemptionByScheduler":
                self.preempted = condition.status == "True"
            elif condition.type in ("PodResizePending", "PodResizeInProgress"):
                self.resizing = True
        if not self.ready:
            states = (status.state for status in self.init_container_statuses + self.container_statuses)
            if waits := [state.waiting for state in states if state and state.waiting]:
                wait = min(waits, key=lambda wait: wait.reason in _STARTING)
                self.waiting = ": ".join(filter(None, (wait.reason, wait.message)))[:_LONGEST_WAITING]
        self.conditions = self.init_container_statuses = self.container_statuses = ()


class Pod(Object):
    metadata: PodMeta
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = msgspec.field(default_factory=PodStatus)

    def __post_init__(self) -> None:
        spec = self.spec
        owner = spec.node_name and spec.affinity.node_affinity.required and self.controller
        if owner and owner.kind == "DaemonSet":
            # It names the pod's node, so no two would be alike, and no replacement goes to another node.
            spec.affinity = Affinity(NodeAffinity(), spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity)
        spec.share()
        if self.status.start_time == self.metadata.creation_timestamp:
            self.status.start_time = self.metadata.creation_timestamp

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def ready(self) -> bool:
        return self.status.ready

    @property
    def ready_since(self) -> datetime | None:
        """When it last became Ready, by its kubelet's clock. None while it is not Ready."""
        return self.status.ready_changed if self.status.ready else None

    @property
    def healthy(self) -> bool:
        """Ready and staying so: what a PDB counts."""
        return self.ready and not self.terminating

    @property
    def unschedulable(self) -> str:
        """The scheduler's reason for leaving the pod without a node, if it has given one and has nominated none."""
        return "" if self.status.nominated_node_name else self.status.unschedulable

    @property
    def preempting_on(self) -> str:
        """The node on which the scheduler is making room for it by preemption.

        From 1.35 a pod is also nominated while it waits for its volumes, devices or gang. Such a pod has not failed
        to be scheduled, or still has the message of an earlier try in which nothing could be preempted.
        """
        failure = "" if self.spec.node_name else self.status.unschedulable
        return self.status.nominated_node_name if failure and not _PREEMPTED_NOTHING.search(failure) else ""

    @property
    def nominated(self) -> str:
        """What it waits for, if the scheduler is making room for it by preemption."""
        return self.preempting_on and f"nominated for node {self.preempting_on}, where preempted pods must stop first"

    @property
    def cannot_start(self) -> str:
        """The kubelet's reason, if a container waits for more than its turn."""
        return "" if self.status.waiting.startswith(_STARTING) else self.status.waiting

    @property
    def claims(self) -> list[str]:
        """The names of its PersistentVolumeClaims."""
        return [
            volume.persistent_volume_claim.claim_name
            if volume.persistent_volume_claim
            else f"{self.name}-{volume.name}"
            for volume in self.spec.volumes
            if volume.persistent_volume_claim or volume.ephemeral
        ]

    @property
    def lasting_claims(self) -> list[str]:
        """The `namespace/name` of the claims that a replacement would use too. An ephemeral one goes with its pod."""
        sources = (volume.persistent_volume_claim for volume in self.spec.volumes)
        return [f"{self.namespace}/{source.claim_name}" for source in sources if source]

    def is_annotated(self, key: str, value: str | None = None) -> bool:
        """With this value, or with any."""
        annotations, hashes = self.annotations, self.metadata.annotation_hashes
        return key in annotations and (value is None or has_value(annotations, hashes, key, value))

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.spec.tolerations)

    def may_run_on(self, node: "Node") -> bool:
        """By its node selector, required node affinity and tolerations, once the node is uncordoned and healthy."""
        lasting = (taint for taint in node.spec.taints if not taint.key.startswith("node.kubernetes.io/"))
        return _selects(self.spec.node_selector, self.spec.affinity, node) and all(
            self.tolerates(taint) for taint in lasting if taint.effect != "PreferNoSchedule"
        )


def node_of(pod: Pod) -> str:
    """An index for informers of pods."""
    return pod.spec.node_name


def namespace_of(item: Object) -> str:
    """An index for informers of namespaced objects."""
    return item.metadata.namespace


class NodeSpec(Slim):
    unschedulable: bool = False
    provider_id: str = msgspec.field(default="", name="providerID")
    taints: tuple[Taint, ...] = ()


class NodeAddress(Value, frozen=True):
    type: str = ""
    address: str = ""


class NodeInfo(Value, frozen=True):
    boot_id: str = msgspec.field(default="", name="bootID")
    kernel_version: str = ""
    kubelet_version: str = ""
    os_image: str = ""
    container_runtime_version: str = ""


class NodeStatus(Slim):
    conditions: tuple[Condition, ...] = ()
    addresses: tuple[NodeAddress, ...] = ()
    node_info: NodeInfo = NodeInfo()
    allocatable: dict[str, str] = {}

    def __post_init__(self) -> None:
        self.conditions = tuple(map(Condition.with_shared_text, self.conditions))
        self.allocatable = with_shared_text(self.allocatable)


class _Management(Slim):
    manager: str = ""
    fields_v1: msgspec.Raw = _NO_JSON


class NodeMeta(Meta):
    managed_fields: msgspec.Raw = _NO_JSON
    cordoned_with: tuple[str, ...] = ()  # the programs that set `unschedulable`, as the server recorded them

    def __post_init__(self) -> None:
        self.annotations.pop(_LAST_APPLIED, None)
        self.labels, self.annotations = with_shared_text(self.labels), with_shared_text(self.annotations)
        if bytes(self.managed_fields).rfind(field := b'"f:unschedulable"') >= 0:
            entries = msgspec.json.decode(self.managed_fields, type=list[_Management])
            self.cordoned_with = tuple(entry.manager for entry in entries if field in bytes(entry.fields_v1))
        self.managed_fields = _NO_JSON


class Node(Object):
    metadata: NodeMeta
    spec: NodeSpec = msgspec.field(default_factory=NodeSpec)
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)

    @property
    def cordoned(self) -> bool:
        return self.spec.unschedulable

    @property
    def ready(self) -> bool:
        condition = find_condition(self.status.conditions, "Ready")
        return condition is not None and condition.status == "True"

    @property
    def unreachable(self) -> bool:
        """Its kubelet has stopped reporting, so it will confirm no pod's end."""
        condition = find_condition(self.status.conditions, "Ready")
        return condition is not None and condition.status == "Unknown"

    @property
    def boot_id(self) -> str:
        return self.status.node_info.boot_id


class PdbSpec(Slim):
    selector: Selector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class PdbStatus(Slim):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0
    disrupted_pods: dict[str, Any] = {}
    conditions: tuple[Condition, ...] = ()


class PodDisruptionBudget(Object):
    spec: PdbSpec = msgspec.field(default_factory=PdbSpec)
    status: PdbStatus = msgspec.field(default_factory=PdbStatus)

    def selects(self, pod: Pod) -> bool:
        selector = self.spec.selector
        return selector is not None and pod.namespace == self.namespace and selector.matches(pod.labels)


class RollingUpdate(Value, frozen=True):
    max_surge: int | str = "25%"
    # Of a StatefulSet.
    partition: int = 0
    max_unavailable: int | str = 1


class Strategy(Value, frozen=True):
    type: str = ""
    rolling_update: RollingUpdate = RollingUpdate()


class TemplateSpec(PodSpec):
    def selects(self, node: Node) -> bool:
        """Whether the node meets its `nodeName`, node selector and required node affinity. Taints are not checked."""
        return self.node_name in ("", node.name) and _selects(self.node_selector, self.affinity, node)


class Template(Slim):
    spec: TemplateSpec = msgspec.field(default_factory=TemplateSpec)


class Ordinals(Value, frozen=True):
    start: int = 0


class FailureCondition(Value, frozen=True):
    type: str = ""
    status: str = "True"


class ExitCodes(Value, frozen=True):
    operator: str = ""
    values: tuple[int, ...] = ()


class FailureRule(Value, frozen=True):
    action: str = ""
    on_exit_codes: ExitCodes | None = None
    on_pod_conditions: tuple[FailureCondition, ...] | None = None


class PodFailurePolicy(Value, frozen=True):
    rules: tuple[FailureRule, ...] = ()


class WorkloadSpec(Slim):
    replicas: int | None = None
    min_ready_seconds: int = 0
    strategy: Strategy = Strategy()
    template: Template = msgspec.field(default_factory=Template)
    # Of a StatefulSet.
    pod_management_policy: str = ""
    update_strategy: Strategy = Strategy()
    ordinals: Ordinals = Ordinals()
    # Of a Job.
    parallelism: int = 0
    completions: int | None = None
    suspend: bool = False
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: PodFailurePolicy | None = None


class WorkloadStatus(Slim):
    conditions: tuple[Condition, ...] = ()
    update_revision: str = ""  # of a StatefulSet
    # Of a Job.
    succeeded: int = 0
    failed: int = 0


class Workload(Object):
    """A Deployment, ReplicaSet, StatefulSet, DaemonSet, Job or ReplicationController."""

    spec: WorkloadSpec = msgspec.field(default_factory=WorkloadSpec)
    status: WorkloadStatus = msgspec.field(default_factory=WorkloadStatus)


class ServiceSpec(Slim):
    selector: dict[str, str] = {}


class Service(Object):
    spec: ServiceSpec = msgspec.field(default_factory=ServiceSpec)


class VolumeClaimSpec(Slim):
    access_modes: tuple[str, ...] = ()
    volume_name: str = ""


class VolumeClaim(Object):
    spec: VolumeClaimSpec = msgspec.field(default_factory=VolumeClaimSpec)


class VolumeAffinity(Value, frozen=True):
    required: NodeTerms | None = None


class CsiSource(Value, frozen=True):
    driver: str = ""


class VolumeSpec(_WithDisk, frozen=True):
    csi: CsiSource = CsiSource()
    host_path: HostPath | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()


class PersistentVolume(Object):
    spec: VolumeSpec = VolumeSpec()


class AttachLimit(Value, frozen=True):
    count: int | None = None


class CsiDriver(Value, frozen=True):
    name: str = ""
    allocatable: AttachLimit = AttachLimit()


class CsiNodeSpec(Value, frozen=True):
    drivers: tuple[CsiDriver, ...] | None = None


class CsiNode(Object):
    spec: CsiNodeSpec = CsiNodeSpec()


class Limit(Slim):
    default: dict[str, str] = {}
    default_request: dict[str, str] = {}


class LimitRangeSpec(Slim):
    limits: tuple[Limit, ...] | None = None


class LimitRange(Object):
    spec: LimitRangeSpec = msgspec.field(default_factory=LimitRangeSpec)


class Scope(Value, frozen=True):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Value, frozen=True):
    match_expressions: tuple[Scope, ...] = ()


class QuotaSpec(Value, frozen=True):
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class QuotaStatus(Slim):
    hard: dict[str, str] = {}
    used: dict[str, str] = {}


class Quota(Object):
    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = msgspec.field(default_factory=QuotaStatus)


class AttachmentSource(Value, frozen=True):
    persistent_volume_name: str = ""


class AttachmentSpec(Slim):
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(Object):
    spec: AttachmentSpec = msgspec.field(default_factory=AttachmentSpec)


class LeaseSpec(Slim):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str = ""
    renew_time: str = ""
    lease_transitions: int = 0


class Lease(Object):
    spec: LeaseSpec


class ClusterEvent(Object):
    reason: str = ""


class ServiceReference(Value, frozen=True):
    namespace: str = ""
    name: str = ""


class WebhookTarget(Value, frozen=True):
    service: ServiceReference | None = None


class WebhookRule(Value, frozen=True):
    operations: tuple[str, ...] = ()
    api_groups: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()


class Webhook(Value, frozen=True):
    name: str = ""
    client_config: WebhookTarget = WebhookTarget()
    failure_policy: str = "Fail"
    rules: tuple[WebhookRule, ...] = ()
    namespace_selector: Selector = Selector()
    object_selector: Selector = Selector()
    match_conditions: tuple[Present, ...] = ()


class WebhookConfiguration(Object):
    webhooks: tuple[Webhook, ...] = ()


class ConfigMap(Object):
    data: dict[str, str] = msgspec.field(default_factory=dict)
