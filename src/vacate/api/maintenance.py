"""The Maintenance resource: a request to take one node out of service."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta as Doc

from vacate.api.common import (
    API_VERSION,
    Count,
    Duration,
    Name,
    Part,
    StatusCondition,
    Text,
    Version,
)
from vacate.api.keys import FIRING, FROM_CONDITION, OPERATION, REMOTE_RULE, ROLL_SLOT, RULE
from vacate.kube.kinds import Kind
from vacate.kube.objects import Meta, Object
from vacate.kube.selectors import Selector

RESTART_DAEMON_SET_POD = "restart-daemonset-pod"
OUT_OF_SERVICE = "out-of-service"

Phase = Literal["Pending", "Draining", "Working", "Drained", "Restoring", "Succeeded", "Failed"]


class DrainSpec(Part, frozen=True, kw_only=True):
    """How the node is emptied. DaemonSet pods are always left alone.

    So are the pods of steps. An eviction that a webhook denies is always retried.
    """

    enabled: Annotated[
        bool, Doc(description="False only cordons, and excludes resources, resourceClaims, waitFor and waitForJobs.")
    ] = True
    delay: Annotated[Duration, Doc(description="From the cordon to the first eviction.")] = "0s"
    force: Annotated[bool, Doc(description="Evict pods that no controller would recreate.")] = False
    delete_empty_dir_data: Annotated[bool, Doc(description="Evict pods with emptyDir volumes.")] = False
    pod_selector: Annotated[Text, Doc(description="Remove only the pods with these labels.")] = ""
    timeout: Annotated[Duration, Doc(description="For one attempt; 0 for none.")] = "10m"
    max_attempts: Annotated[Count, Doc(description="Fail after this many attempts; 0 for no limit.")] = 5
    backoff: Annotated[Duration, Doc(description="After a failed attempt; doubles, up to 32 times this.")] = "10s"
    on_failure: Annotated[
        Literal["Release", "Hold"],
        Doc(description="After a failed attempt, uncordon the node and queue again, or keep it."),
    ] = "Release"
    grace_period_seconds: Annotated[int, Doc(description="For each pod to stop; negative for its own.")] = -1
    max_grace_period_seconds: Annotated[
        Annotated[int, Doc(ge=1)] | None, Doc(description="Caps each pod's grace period.")
    ] = None
    skip_wait_for_delete_timeout_seconds: Annotated[
        Count, Doc(description="Leave a pod whose deletion is this long overdue; 0 to wait.")
    ] = 0
    surge: Annotated[
        bool | None,
        Doc(
            description="Start a Deployment's replacement first where it has no spare. Default: where that works. "
            "True is as `vacate drain --surge`, and never falls back on an eviction."
        ),
    ] = None
    wait_for_replacements: Annotated[
        bool,
        Doc(description="Move a workload with no PDB one pod at a time, and end only when the replacements are Ready."),
    ] = False
    keep_one_ready: Annotated[
        bool, Doc(description="With no PDB, keep one pod Ready, and move a StatefulSet's pods one at a time.")
    ] = True
    order: Annotated[Literal["None", "Priority"], Doc(description="Priority: system-critical pods last.")] = "None"
    last: Annotated[tuple[Text, ...], Doc(description="Label selectors, each a later tier of pods.")] = ()
    wait_for: Annotated[tuple[Text, ...], Doc(description="Label selectors of pods that are left to finish.")] = ()
    wait_for_jobs: Annotated[bool, Doc(description="Let the pods of Jobs finish.")] = False
    wait_for_volumes: Annotated[
        bool | None,
        Doc(
            description="End only when volumes are detached. Default: for up to 2m, before a step. True waits until "
            "the timeout."
        ),
    ] = None
    skip: Annotated[tuple[Text, ...], Doc(description="Label selectors of pods that stay.")] = ()
    skip_annotated: Annotated[tuple[Text, ...], Doc(description="Pods with such a KEY or KEY=VALUE stay.")] = ()
    skip_kinds: Annotated[
        tuple[Literal["Unmanaged", "EmptyDir", "StatefulSet"], ...], Doc(description="Kinds of pod that stay.")
    ] = ()
    resources: Annotated[
        tuple[Text, ...], Doc(description="Drain only pods that request such a resource; * is a wildcard.")
    ] = ()
    resource_claims: Annotated[
        tuple[Text, ...], Doc(description="Drain only pods with a ResourceClaim, or template, of such a name.")
    ] = ()
    refuse_while_jobs_run: Annotated[
        bool, Doc(description="An attempt fails, before the cordon, while a Job's pod runs here.")
    ] = False
    eviction_retries: Annotated[
        Count | None, Doc(description="An attempt fails after this many retries of a refused eviction.")
    ] = None
    eviction_interval: Annotated[Duration | None, Doc(description="Between those retries.")] = None
    disable_eviction: Annotated[bool, Doc(description="Delete pods. Needs allowBudgetBypass.")] = False
    delete_after: Annotated[
        Duration | None, Doc(description="Delete a pod still refused after this long. Needs allowBudgetBypass.")
    ] = None
    protected_namespaces: Annotated[
        Selector | None,
        Doc(description="Outside these, a pod whose eviction is refused is deleted. Needs allowBudgetBypass."),
    ] = None


class HeldTaint(Part, frozen=True, kw_only=True):
    """A taint for the node."""

    key: Annotated[Text, Doc(description="Its key.")]
    value: Annotated[Text, Doc(description="Its value.")] = ""
    effect: Annotated[
        Literal["NoSchedule", "PreferNoSchedule", "NoExecute"], Doc(description="NoExecute needs allowBudgetBypass.")
    ]


class WhileHeld(Part, frozen=True, kw_only=True):
    """Put on the node with the cordon, and removed with it.

    Earlier values come back, unless someone has changed them meanwhile. The selectors of pools and actions ignore these
    labels. A label that the node has already changes only once there is a slot.
    """

    labels: Annotated[dict[str, str], Doc(description="Labels for the node.")] = {}
    annotations: Annotated[dict[str, Text], Doc(description="Annotations for the node.")] = {}
    taints: Annotated[tuple[HeldTaint, ...], Doc(description="Taints for the node.", max_length=16)] = ()


class Until(Part, frozen=True, kw_only=True):
    """A health check. If it passes, later steps are skipped; if not, the next step runs.

    If the check of the last step does not pass, the Maintenance fails.
    """

    action: Annotated[Name, Doc(description="An action in the controller's configuration.")]
    within: Annotated[Duration, Doc(description="How long to keep checking.")] = "5m"
    interval: Annotated[Duration, Doc(description="Between two checks.")] = "5s"
    timeout: Annotated[Duration, Doc(description="For one check.")] = "30s"


class DaemonSetRef(Part, frozen=True, kw_only=True):
    """The DaemonSet whose pod `restart-daemonset-pod` restarts."""

    namespace: Annotated[Name, Doc(description="Its namespace.")]
    name: Annotated[Name, Doc(description="Its name.")]


class Step(Part, frozen=True, kw_only=True):
    """Work done on the node while it is held."""

    action: Annotated[
        Name, Doc(description="An action in the controller's configuration, restart-daemonset-pod or out-of-service.")
    ]
    daemon_set: DaemonSetRef | None = None
    needs_drain: Annotated[
        bool,
        Doc(
            description="Drain before this step, and confirm that with the API server. The node is cordoned either way."
        ),
    ] = True
    expect_reboot: Annotated[
        bool,
        Doc(
            description="The step ends when the node is Ready with a new boot ID. A failure that the reboot may "
            "have caused, such as ssh's status 255 or a timeout, is ignored if the node does reboot."
        ),
    ] = False
    timeout: Annotated[Duration, Doc(description="For one try, a reboot included; 0 for none.")] = "10m"
    retries: Annotated[Count, Doc(description="Further tries after a failure.")] = 0
    retry_interval: Annotated[Duration, Doc(description="Between two tries.")] = "0s"
    until: Until | None = None


class Work(Part, frozen=True, kw_only=True):
    """A Maintenance's spec without its node: a rule's template.

    An edit applies to later Maintenances.
    """

    requestor: Annotated[Text, Doc(description="Who asks. Recorded with the cordon.")] = ""
    reason: Annotated[Text, Doc(description="Why. Recorded with the cordon.")] = ""
    work_class: Annotated[
        Literal["Planned", "Repair"] | None,
        Doc(
            description="Default: Repair for the requests of condition, alert and repair rules, otherwise Planned. "
            "A pool can favour Repairs, and neither another node's failure nor a pod postpones them."
        ),
    ] = msgspec.field(default=None, name="class")
    version: Annotated[
        Version | None, Doc(description="Replaces {version} in an action. Letters, digits and `. _ + -`.")
    ] = None
    exclusive: Annotated[
        bool,
        Doc(
            description="Wait for the node's other Maintenances, unless they have failed, and then keep others off "
            "the node."
        ),
    ] = False
    priority: Annotated[int, Doc(description="Higher goes first.")] = 0
    cordon: Annotated[
        Literal["OnAdmission", "Immediately"], Doc(description="Immediately cordons while still queued.")
    ] = "OnAdmission"
    deadline: Annotated[
        Duration | None,
        Doc(
            description="For a node that will go regardless, this long after creation. Skips the queue, and "
            "shortens grace periods to fit. PDBs still hold. Needs allowDeadline."
        ),
    ] = None
    suspend: Annotated[bool, Doc(description="Start no drain and no step; a drain in progress is abandoned.")] = False
    while_held: WhileHeld = WhileHeld()
    protect_node: Annotated[
        bool | None,
        Doc(description="Mark the held node so that autoscalers and medik8s leave it alone. Default: true."),
    ] = None
    drain: DrainSpec = DrainSpec()
    steps: Annotated[
        tuple[Step, ...],
        Doc(description="Run in order. With none, the node stays drained until this object is deleted.", max_length=32),
    ] = ()
    expect_changes: Annotated[
        tuple[Text, ...] | None,
        Doc(
            description="What the steps change on purpose: a condition's type, a taint's key, a resource, or a "
            "DaemonSet, static pod or workload as NAME or NAMESPACE/NAME."
        ),
    ] = None
    wait_for_recovery: Annotated[
        bool | None,
        Doc(description="Keep the slot until the evicted pods are replaced. Default: true, but for a Repair."),
    ] = None
    canary: Annotated[
        Count | None,
        Doc(
            description="How many nodes may have these steps until one has succeeded; 0 for any. Default: 1. Not "
            "for a Repair."
        ),
    ] = None
    on_success: Annotated[
        Name | None,
        Doc(
            description="An action to run once the steps have succeeded. It is one more step, so its failure fails "
            "the Maintenance. To tell people, use notifications."
        ),
    ] = None
    after_steps: Annotated[
        Literal["Release", "Hold", "Remove"],
        Doc(description="Release the node, keep it until this object is deleted, or wait for the Node's deletion."),
    ] = "Release"
    wait_for_replacement: Annotated[
        bool, Doc(description="With Remove: succeed only once a new node is available in its pools.")
    ] = True

    @property
    def drains(self) -> bool:
        return self.drain.enabled and (not self.steps or any(step.needs_drain for step in self.steps))


class MaintenanceSpec(Work, frozen=True, kw_only=True):
    """What is asked for."""

    node_name: Annotated[Name, Doc(description="The node. Immutable.")]


class StepStatus(Part, frozen=True, kw_only=True):
    """How far one step has got."""

    action: str
    state: Literal["Waiting", "Running", "Rebooting", "Checking", "Done", "Skipped", "Failed"]
    attempt: Annotated[int, Doc(description="Counts every try; part of the idempotency key.")] = 0
    failures: Annotated[int, Doc(description="Failed tries since the last `vacate retry`.")] = 0
    started_at: Annotated[datetime | None, Doc(description="Of this try, or of the health check.")] = None
    boot_id: str = msgspec.field(default="", name="bootID")
    old_pods: Annotated[tuple[str, ...], Doc(description="UIDs of the pods that this try restarts.")] = ()
    message: str = ""
    step: Annotated[Step | None, Doc(description="While a try is in progress: the step as it was at its start.")] = None
    finished_at: Annotated[datetime | None, Doc(description="When it was done.")] = None
    version: Annotated[str, Doc(description="spec.version at the start of the latest try.")] = ""


class Baseline(Part, frozen=True, kw_only=True):
    """The node just before the work. It is back when none of this is worse."""

    conditions: Annotated[dict[str, str], Doc(description="The status of each.")] = {}
    taints: Annotated[tuple[str, ...], Doc(description="Those that keep pods off, as KEY:EFFECT.")] = ()
    allocatable: Annotated[dict[str, str], Doc(description="What it offered.")] = {}
    static_pods: Annotated[tuple[str, ...], Doc(description="Those that were Ready, without the node's name.")] = ()

    @property
    def was_ready(self) -> bool:
        return self.conditions.get("Ready") == "True"


def was_not_ready(baseline: Baseline | None) -> bool:
    """Whether the node is known to have been NotReady before the work."""
    return baseline is not None and not baseline.was_ready


class MovedPods(Part, frozen=True, kw_only=True):
    """The Ready pods of one workload that the drain takes off the node."""

    workload: Annotated[tuple[str, ...], Doc(description="Its namespace, API version, kind and name.")]
    uids: Annotated[tuple[str, ...], Doc(description="Of those pods.")]
    ready: Annotated[int, Doc(description="How many Ready pods it had.")] = 0
    newest: Annotated[datetime | None, Doc(description="When its newest pod had been created.")] = None
    newest_uids: Annotated[tuple[str, ...], Doc(description="The start of the UID of each such Ready pod.")] = ()


class WorkloadsBefore(Part, frozen=True, kw_only=True):
    """The controllers of the node's pods before its drain, as short digests."""

    ready: Annotated[str, Doc(description="One for each that had a Ready pod there.")] = ""
    unready: Annotated[str, Doc(description="One for each pod that was not Ready.")] = ""


class LostWork(Part, frozen=True, kw_only=True):
    """The running time of pods that were evicted, and start again from nothing."""

    object: Annotated[str, Doc(description="Their Job, gang or other owner, as KIND/NAMESPACE/NAME.")]
    outcome: Annotated[
        Literal["Failed", "Restarted", "Evicted"], Doc(description="Evicted: its owner decides what follows.")
    ]
    pods: Annotated[int, Doc(description="A gang's pod counts for the whole gang.")] = 0
    pod_seconds: Annotated[int, Doc(description="How long they had run, added up.")] = 0
    device_seconds: Annotated[int, Doc(description="That, times each pod's GPUs and other devices.")] = 0
    newest: Annotated[datetime | None, Doc(description="When the newest of them had been created.")] = None


class Machine(Part, frozen=True, kw_only=True):
    """The machine that was admitted. Steps get these values even after its Node has gone."""

    address: Annotated[str, Doc(description="As in {address}.")] = ""
    provider_id: Annotated[str, Doc(description="As in {provider-id}.")] = msgspec.field(default="", name="providerID")
    labels: Annotated[dict[str, str], Doc(description="Its Node's, by which pools and actions select it.")] = {}


class NewestNodes(Part, frozen=True, kw_only=True):
    """With afterSteps: Remove, the newest nodes at admission. Only a newer one is a replacement."""

    created: Annotated[datetime | None, Doc(description="When they were created.")] = None
    uids: Annotated[tuple[str, ...], Doc(description="The start of the UID of each.")] = ()


class MaintenanceStatus(Part, frozen=True, kw_only=True):
    """Written by the controller."""

    phase: Annotated[
        Phase | None,
        Doc(
            description="Absent until the controller has seen it.\n"
            "Pending: queued, or backing off after a failed attempt.\n"
            "Draining: its pods are being evicted.\n"
            "Working: a step or its health check runs.\n"
            "Drained: held until it is deleted.\n"
            "Restoring: waiting, within the last step's timeout, for the node to be back, and as long again for "
            "its pods to recover.\n"
            "Succeeded: uncordoned; later edits are ignored, and it is deleted after expireAfter.\n"
            "Failed: it never expires."
        ),
    ] = None
    observed_generation: Annotated[int, Doc(description="The generation of the spec that this is about.")] = 0
    waiting_for: Annotated[str, Doc(description="What it waits for, in one sentence.")] = ""
    conditions: Annotated[
        tuple[StatusCondition, ...],
        Doc(
            description="Admitted: it has a slot; while it is Pending, the reason says why not.\n"
            "Drained: the node was drained and is still held.\n"
            "Failed: the reason is the failure's.\n"
            "Ready: it is held or has succeeded.\n"
            "Reconciling: it is in progress; the reason is a code for waitingFor.\n"
            "Stalled: it needs a person, since it has failed, is invalid or waits behind a failure."
        ),
    ] = ()
    node_uid: Annotated[str, Doc(description="Tells the node from a successor of the same name.")] = msgspec.field(
        default="", name="nodeUID"
    )
    machine: Machine | None = None
    has_waited: Annotated[bool, Doc(description="A Repair that could not be admitted at once.")] = False
    recurring: Annotated[str, Doc(description="Why its rule does not repair this machine again.")] = ""
    admitted_at: Annotated[datetime | None, Doc(description="Set while it has a place in its pools.")] = None
    cordoned_at: Annotated[datetime | None, Doc(description="Set while it holds the cordon.")] = None
    drained: Annotated[str, Doc(description="A digest of the drain options with which the node was emptied.")] = ""
    pods_left: Annotated[
        tuple[str, ...],
        Doc(description="Up to 20 pods that run on the drained node, other than DaemonSet and static pods."),
    ] = ()
    pods_evicted: Annotated[int, Doc(description="How many pods its drains have removed.")] = 0
    lost_work: Annotated[tuple[LostWork, ...] | None, Doc(description="What that has cost, the worst first.")] = None
    noticed_at: Annotated[datetime | None, Doc(description="When the node's pods were given notice.")] = None
    daemon_sets: Annotated[
        tuple[str, ...], Doc(description="The DaemonSets whose pod on the node was Ready before the first step.")
    ] = ()
    baseline: Baseline | None = None
    moved: Annotated[tuple[MovedPods, ...] | None, Doc(description="What must recover before the slot is freed.")] = (
        None
    )
    workloads: WorkloadsBefore | None = None
    drained_at: Annotated[datetime | None, Doc(description="When its latest drain ended.")] = None
    recovering_since: Annotated[datetime | None, Doc(description="When the node was back, and was released.")] = None
    being_removed: Annotated[
        bool, Doc(description="The node was last seen Ready, and being deleted or tainted for removal.")
    ] = False
    newest_nodes: NewestNodes | None = None
    replacement: Annotated[str, Doc(description="The UID of the Node that has replaced it.")] = ""
    attempts: Annotated[int, Doc(description="Attempts to drain that failed or were put off.")] = 0
    requeues: Annotated[int, Doc(description="Those that were put off, which do not count against maxAttempts.")] = 0
    next_retry: Annotated[datetime | None, Doc(description="When the drain or step is tried again.")] = None
    expected_start: Annotated[datetime | None, Doc(description="Set when only time keeps it queued.")] = None
    steps: Annotated[tuple[StepStatus, ...], Doc(description="Each step, then onSuccess.")] = ()
    failure_reason: Annotated[
        str,
        Doc(
            description="A code for the latest failure.\n"
            "CordonFailed, DrainFailed: maxAttempts attempts failed. A write that a policy or an unreachable "
            "webhook refuses counts as an attempt.\n"
            "StepFailed, Unhealthy: a step failed retries + 1 times, or the last health check did not pass.\n"
            "NotBack, NotRemoved, NotRecovered: the node was not back, or not deleted and replaced, or its pods "
            "had not recovered, in time. If that or a late reboot happens afterwards, the Maintenance continues "
            "by itself.\n"
            "Unproved: no pod ran in time on a node that has had these steps. The node stays drained, and "
            "continues by itself if one does.\n"
            "KubeletAlive: a rule was about to fence a node whose kubelet still renews its Lease.\n"
            "Recurring: its rule has repaired this machine too often.\n"
            "RollStopped: it holds a slot for a roll that has stopped with the node unfinished.\n"
            "Uncordoned, NodeGone: someone else uncordoned or deleted the node."
        ),
    ] = ""
    failure: Annotated[str, Doc(description="The latest failure, in words.")] = ""
    observed_retry: Annotated[str, Doc(description="The vacate.dev/retry annotation last acted on.")] = ""
    started_at: Annotated[datetime | None, Doc(description="When it was first admitted.")] = None
    finished_at: Annotated[datetime | None, Doc(description="When it succeeded or failed.")] = None

    def condition(self, kind: str) -> StatusCondition | None:
        return next((item for item in self.conditions if item.type == kind), None)

    @property
    def has_run(self) -> bool:
        """Whether a step has started."""
        return any(step.attempt for step in self.steps)

    @property
    def invalid(self) -> StatusCondition | None:
        """The Admitted condition, if it says that the spec cannot be carried out."""
        admitted = self.condition("Admitted")
        return admitted if admitted and admitted.reason == "Invalid" else None


class Maintenance(Object):
    """A request to take one node out of service. Deleting it uncordons the node."""

    spec: MaintenanceSpec
    status: MaintenanceStatus = MaintenanceStatus()
    unreadable: str = ""  # not stored: why this is only a stand-in

    @property
    def roll(self) -> str:
        """The roll for which it holds a slot and does nothing else, or ""."""
        return self.labels.get(ROLL_SLOT, "")

    @property
    def rule(self) -> str:
        """The rule that requested it, in this cluster or another, or ""."""
        return self.labels.get(RULE) or self.labels.get(REMOTE_RULE, "")

    @property
    def has_run(self) -> bool:
        return self.status.has_run

    @property
    def has_fenced(self) -> bool:
        return any(step.action == OUT_OF_SERVICE and step.state == "Done" for step in self.status.steps)

    @property
    def has_signal(self) -> bool:
        """Whether a condition or an alert asked for it."""
        return FROM_CONDITION in self.annotations or FIRING in self.annotations

    @property
    def waits_for_recovery(self) -> bool:
        wanted = self.spec.wait_for_recovery
        return bool(self.spec.steps) and (not self.is_repair if wanted is None else wanted)

    @property
    def canary(self) -> int:
        """0 if its steps need no proof."""
        if self.is_repair or not self.spec.steps:
            return 0
        return 1 if self.spec.canary is None else self.spec.canary

    @property
    def is_done(self) -> bool:
        """A node that is kept, by `afterSteps: Hold` or for lack of steps, is done once nothing is left to run."""
        ended = all(step.state in ("Done", "Skipped") for step in self.status.steps)
        return self.status.phase == "Succeeded" or (self.status.phase == "Drained" and ended)

    @property
    def is_repair(self) -> bool:
        if self.spec.work_class:
            return self.spec.work_class == "Repair"
        return self.has_signal or OPERATION in self.labels


def _unreadable_maintenance(metadata: Meta, cause: str) -> Maintenance:
    return Maintenance(metadata, MaintenanceSpec(node_name=""), unreadable=cause)


MAINTENANCES = Kind(API_VERSION, "maintenances", Maintenance, _unreadable_maintenance)


def node_name_of(maintenance: Maintenance) -> str:
    """An index for informers of Maintenances."""
    return maintenance.spec.node_name
