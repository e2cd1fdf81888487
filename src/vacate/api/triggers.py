"""The kinds of `spec.trigger` in a MaintenanceRule."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta as Doc

from vacate.api.common import Count, Duration, Name, Part, Text, Version
from vacate.api.maintenance import Until
from vacate.kube.selectors import Selector


class SriovTrigger(Part, frozen=True, kw_only=True):
    """Drains nodes for the SR-IOV network operator's config daemon, in place of that operator's drain controller.

    The template takes no steps, onSuccess, deadline, early cordon or disabled drain.
    """

    namespace: Annotated[
        Name,
        Doc(
            description="The operator's namespace, which holds its node states and pools. A node with no "
            "SriovNetworkNodeState there is ignored."
        ),
    ]
    resource_prefix: Annotated[
        str,
        Doc(
            description="The operator's RESOURCE_PREFIX. Drain_Required evicts only pods that request such a "
            "resource. The template's drain.resources and resourceClaims add to it.",
            pattern=r"^[a-z0-9][-a-zA-Z0-9._/]*$",
            max_length=253,
        ),
    ] = "openshift.io"
    unmarked_nodes: Annotated[
        bool,
        Doc(description="Also act on nodes not marked use-external-drainer. The operator's own drainer must be off."),
    ] = False


class DaemonSetUpdateTrigger(Part, frozen=True, kw_only=True):
    """Rolls out an OnDelete DaemonSet: drains each node whose pod is out of date, then restarts that pod.

    The template takes no steps and no deadline. Edits to its drain, suspend and priority reach existing Maintenances.
    """

    namespace: Annotated[Name, Doc(description="The DaemonSet's namespace.")]
    name: Annotated[Name | None, Doc(description="The DaemonSet's name. Set this or selector.")] = None
    selector: Annotated[
        Selector | None, Doc(description="The labels of the DaemonSets, such as one for each kernel. One on each node.")
    ] = None
    driver: Annotated[
        Annotated[str, Doc(pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=32)] | None,
        Doc(
            description="Such as gpu or ofed: publish nvidia.com/DRIVER-driver-upgrade-state and obey the skip labels."
        ),
    ] = None
    publish_state: Annotated[
        bool,
        Doc(
            description="Write the driver's state label. If an operator removes it twice, writing pauses for 10 "
            "minutes."
        ),
    ] = True
    ready_timeout: Annotated[
        Duration,
        Doc(
            description="For the new pod to become Ready; after it, the rollout halts. 0 for none. Allow for its "
            "init container: an uncordon by it is undone until then, and later counts as a person's."
        ),
    ] = "10m"
    validation: Annotated[
        Until | None, Doc(description="A check that must pass once the new pod is Ready, or the rollout halts.")
    ] = None


Operation = Annotated[str, Doc(pattern=r"^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$", max_length=63)]


class RepairTrigger(Part, frozen=True, kw_only=True):
    """Fires on `vacate repair add`. The rule's nodeSelector is the machine type, and its template the procedure."""

    operation: Annotated[Operation, Doc(description="The kind of repair, as given to `vacate repair add`.")]
    enabled: Annotated[
        bool,
        Doc(
            description="False abandons drains and starts no step; a running one goes on. Set by `vacate repair "
            "enable` and `disable`."
        ),
    ] = True


_Word = Annotated[str, Doc(min_length=1, max_length=316)]
_Status = Literal["True", "False", "Unknown"]


class ConditionMatch(Part, frozen=True, kw_only=True):
    """A state of one node condition."""

    type: Annotated[_Word, Doc(description="Such as KernelDeadlock or Ready.")]
    status: Annotated[_Status, Doc(description="The status that calls for maintenance.")] = "True"
    duration: Annotated[
        Duration, Doc(description="How long it must have had that status, by its lastTransitionTime.")
    ] = msgspec.field(default="0s", name="for")


class ConditionTrigger(ConditionMatch, frozen=True, kw_only=True):
    """Asks for a node while one of its conditions has a status."""

    others: Annotated[
        tuple[ConditionMatch, ...],
        Doc(description="Further conditions. Any one fires, and all must clear.", max_length=64),
    ] = msgspec.field(default=(), name="or")
    clear_for: Annotated[
        Duration | None,
        Doc(description="How long a condition must stay clear; Unknown is not clear. Default: its `for`, at least 1m."),
    ] = None
    when_cleared: Annotated[
        Literal["Release", "Hold"],
        Doc(description="Hold keeps a node whose drain has begun, or one that is only cordoned, until you release it."),
    ] = "Release"


class AlertTrigger(Part, frozen=True, kw_only=True):
    """Asks for the node that an alert or CloudEvent names."""

    match_labels: Annotated[
        dict[str, Text], Doc(description="Labels that the alert must have. With none, every alert matches.")
    ] = msgspec.field(default_factory=dict)
    node_label: Annotated[
        _Word,
        Doc(
            description="The alert's label with the node's name, its address (with or without :port), or its "
            "provider ID (whole, or the last part). A value that fits two nodes is refused. A new "
            "node's address may stay unknown for 30 s."
        ),
    ] = "instance"
    cluster_label: Annotated[
        Text,
        Doc(
            description="The alert's label that names a cluster under --clusters-dir. If this is empty, every alert "
            "is for this cluster."
        ),
    ] = "cluster_name"
    when_resolved: Annotated[
        Literal["Release", "Hold"],
        Doc(
            description="Release the node once its alerts are resolved, or keep it. Either way, a request whose "
            "first step has yet to start ends then. Needs Alertmanager's send_resolved."
        ),
    ] = "Hold"


class VersionFrom(Part, frozen=True, kw_only=True):
    """Where a node shows what it runs. One that shows the rollout's version needs no work. Set exactly one.

    The version must show as a whole word. Such a node is no canary.
    """

    label: Annotated[_Word | None, Doc(description="The key of a label.")] = None
    node_info: Annotated[
        Literal["kernelVersion", "kubeletVersion", "osImage", "containerRuntimeVersion"] | None,
        Doc(description="A field of status.nodeInfo."),
    ] = None


class RolloutTrigger(Part, frozen=True, kw_only=True):
    """Takes every selected node through the template, once for each version. It halts at the first failure.

    The template may not have canary, deadline, `cordon: Immediately` or `afterSteps: Remove`. With `afterSteps: Hold`,
    a node is done when its steps are.
    """

    version: Annotated[
        Version, Doc(description="A new value starts a rollout. It replaces {version} in an action. Quote it in YAML.")
    ]
    canary: Annotated[
        Count,
        Doc(
            description="How many nodes must succeed before the others start. First the workers' canaries go, then "
            "the control plane's."
        ),
    ] = 1
    soak: Annotated[Duration, Doc(description="How long the others wait after that.")] = "0s"
    version_from: VersionFrom | None = None


_Match = Annotated[str, Doc(min_length=1, max_length=1024)]


class NodeTrigger(Part, frozen=True, kw_only=True):
    """Asks for a node once, until the signal has cleared. Set exactly one."""

    label: Annotated[_Match | None, Doc(description="KEY, KEY=VALUE, or any other label selector.")] = None
    annotation: Annotated[_Match | None, Doc(description="KEY or KEY=VALUE.")] = None
    older_than: Annotated[Duration | None, Doc(description="The age of the Node, such as 30d.")] = None


class Trigger(Part, frozen=True, kw_only=True):
    """The signal. Set exactly one."""

    condition: ConditionTrigger | None = None
    alert: AlertTrigger | None = None
    sriov: SriovTrigger | None = None
    daemon_set_update: DaemonSetUpdateTrigger | None = None
    repair: RepairTrigger | None = None
    rollout: RolloutTrigger | None = None
    node: NodeTrigger | None = None

    @property
    def kinds(self) -> list[str]:
        """The fields that are set."""
        return [name for name in self.__struct_fields__ if getattr(self, name) is not None]

    @property
    def spec(self) -> object:
        """That of the one kind that is set."""
        (kind,) = self.kinds
        return getattr(self, kind)
