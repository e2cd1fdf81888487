"""What each node of a rollout needs next, and the name of its state. Pure."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from vacate.admission.halts import Standing, failed_updates, standing_of
from vacate.api.keys import REQUESTED, RESUMED, REVISION
from vacate.api.maintenance import RESTART_DAEMON_SET_POD, DaemonSetRef, DrainSpec, Maintenance, Step, Work
from vacate.api.triggers import DaemonSetUpdateTrigger
from vacate.drain.filters import is_job_pod
from vacate.errors import ConfigError
from vacate.kube.objects import Node, Pod
from vacate.kube.selectors import Selector, parse_selector, selector_problem
from vacate.maintenance.actions.daemon_sets import REVISION_HASH
from vacate.maintenance.validation import disabled_drain_problem
from vacate.triggers.decision import Decision
from vacate.triggers.requests import has_started_steps

HALTED = "the driver did not come up on another node"


class Keys(msgspec.Struct, frozen=True):
    """NVIDIA's labels and annotations for one driver. Without a driver they are empty, which no object has."""

    state: str = ""
    skip_node: str = ""
    skip_pod: str = ""
    requested: str = ""
    safe_load: str = ""


def keys_for(driver: str | None) -> Keys:
    if driver is None:
        return Keys()
    stem = f"nvidia.com/{driver}-driver-upgrade"
    endings = ("-state", ".skip", "-drain.skip", "-requested", ".driver-wait-for-safe-load")
    return Keys(*(stem + ending for ending in endings))


class Target(msgspec.Struct, frozen=True):
    """The DaemonSet's newest revision. A rollback repeats a hash, but never a generation."""

    hash: str
    generation: int
    same_config: frozenset[str] = frozenset()  # the hashes of the revisions that install the same driver


class Case(msgspec.Struct, frozen=True, kw_only=True):
    """All that is known about one node."""

    trigger: DaemonSetUpdateTrigger
    template: Work
    daemon_set: str  # the name of the node's
    target: Target | None  # None: the DaemonSet cannot be rolled out
    node: Node | None
    pod: Pod | None  # the DaemonSet's, unless it is terminating
    orphaned: bool = False  # `pod` is a deleted DaemonSet's, and keeps this one's off the node
    maintenance: Maintenance | None
    selected: bool = True
    halted: bool = False
    neighbours: Sequence[Pod] = ()  # every pod on the node

    @property
    def keys(self) -> Keys:
        return keys_for(self.trigger.driver)

    @property
    def outdated(self) -> bool:
        return bool(self.pod and self.target and (self.orphaned or self.revision != self.target.hash))

    @property
    def revision(self) -> str:
        return self.pod.labels.get(REVISION_HASH, "") if self.pod else ""

    @property
    def needs_drain(self) -> bool:
        """As NVIDIA's controller decides: not if the new pod would install the driver that is loaded already."""
        item = self.maintenance
        if item and (REQUESTED in item.annotations or (has_started_steps(item) and drains_first(item))):
            return True
        is_same = self.target is not None and self.revision in self.target.same_config
        return not is_same or self.orphaned or self.requested or self.waits_to_load

    @property
    def up(self) -> bool:
        """The newest driver runs here."""
        return bool(self.pod and self.target and self.pod.ready and not self.outdated)

    @property
    def requested(self) -> bool:
        return bool(self.node and self.pod and self.node.annotations.get(self.keys.requested) == "true")

    @property
    def waits_to_load(self) -> bool:
        """The pod's init container blocks until the node is drained and its annotation is removed."""
        return bool(self.node and self.pod and not self.pod.ready and self.node.annotations.get(self.keys.safe_load))

    @property
    def skipped(self) -> bool:
        return self.node is not None and self.node.labels.get(self.keys.skip_node) == "true"

    @property
    def work(self) -> Work:
        trigger, template = self.trigger, self.template
        step = Step(
            action=RESTART_DAEMON_SET_POD,
            daemon_set=DaemonSetRef(namespace=trigger.namespace, name=self.daemon_set),
            needs_drain=self.needs_drain,
            timeout=trigger.ready_timeout,
            until=trigger.validation,
        )
        exempt = (f"{self.keys.skip_pod}=true",) if trigger.driver else ()
        skip = (*template.drain.skip, *exempt, *self._orphan_selector)
        return replace(template, steps=(step,), drain=replace(template.drain, skip=skip))

    @property
    def _orphan_selector(self) -> tuple[str, ...]:
        """The drain leaves an orphan to the step, so that the driver outlasts the pods that use it."""
        if self.orphaned:
            return (f"{REVISION_HASH}={self.revision}",)
        # Once the orphan has gone, a change to the drain would only start it again.
        skipped = self.maintenance.spec.drain.skip if self.maintenance else ()
        return tuple(
            text for text in skipped if text.startswith(REVISION_HASH) and text not in self.template.drain.skip
        )


def rule_problem(trigger: DaemonSetUpdateTrigger, template: Work) -> str:
    if (trigger.name is None) == (trigger.selector is None):
        return "trigger.daemonSetUpdate: set exactly one of name and selector"
    if trigger.selector == Selector():
        return "trigger.daemonSetUpdate.selector is empty, so it would match every DaemonSet"
    if trigger.selector and (fault := selector_problem(trigger.selector)):
        return f"trigger.daemonSetUpdate.selector: {fault}"
    if template.steps:
        return "template: a daemonSetUpdate rule has one step, its own. Use the trigger's validation, or onSuccess"
    if template.deadline:
        return "template: a deadline would update every node at once, so a daemonSetUpdate rule takes none"
    return f"template: {fault}" if (fault := disabled_drain_problem(template.drain)) else ""


def drains_first(maintenance: Maintenance) -> bool:
    return any(step.needs_drain for step in maintenance.spec.steps)


def daemon_set_in(maintenance: Maintenance | None) -> str:
    steps = maintenance.spec.steps if maintenance else ()
    return next((step.daemon_set.name for step in steps if step.daemon_set), "")


def driver_failed(maintenance: Maintenance) -> bool:
    """The restart or the validation failed, and not the drain before it or `onSuccess` after it."""
    status = maintenance.status
    return status.phase == "Failed" and bool(status.steps) and status.steps[0].state == "Failed"


def halting(maintenance: Maintenance) -> Standing | None:
    """A node whose driver did not come up stops the rule's others, in every pool, until it has come up there."""
    return next((standing_of(maintenance, update) for update in failed_updates(maintenance) if update.daemon_set), None)


def decide(case: Case) -> Decision:
    maintenance = case.maintenance
    # Nodes whose old driver has gone carry on: two that have failed must not wait for each other.
    suspend = HALTED if case.halted and not (maintenance and has_started_steps(maintenance)) else ""
    if maintenance is None:
        if _needless(case, case.requested):
            return Decision()
        daemon_set = f"DaemonSet {case.trigger.namespace}/{case.daemon_set}"
        annotation = case.keys.requested if case.requested else case.keys.safe_load
        cause = f"its pod of {daemon_set} is out of date" if case.outdated else f"{annotation} is set"
        cause = f"an orphaned pod keeps that of {daemon_set} off the node" if case.orphaned else cause
        annotations = {REQUESTED: "true"} if case.requested else {}
        annotations |= {REVISION: case.target.hash} if case.target else {}
        return Decision(request=cause, work=case.work, annotations=annotations, suspend=suspend)
    status = maintenance.status
    if maintenance.terminating:
        return Decision()
    if case.node is None or status.failure_reason == "NodeGone":
        return _without_node(case, maintenance)
    if status.phase == "Succeeded":
        return Decision(withdraw="" if _needless(case, case.requested) else "that update is done, and another is due")
    # Once the old driver may have been stopped, only a working one frees the node.
    if not has_started_steps(maintenance):
        if reason := _needless(case, case.requested or REQUESTED in maintenance.annotations):
            return Decision(withdraw=reason)
        if daemon_set_in(maintenance) != case.daemon_set:
            return Decision(withdraw=f"the node now runs DaemonSet {case.daemon_set}")
        if drains_first(maintenance) != case.needs_drain:
            return Decision(withdraw=f"the update now needs {'a' if case.needs_drain else 'no'} drain")
    elif _has_recovered(case, maintenance):
        return Decision(withdraw="its driver has come up after all")
    loads_undrained = case.waits_to_load and not drains_first(maintenance)
    if driver_failed(maintenance) and case.target and (case.outdated or loads_undrained):
        change = f"generation {case.target.generation} of the DaemonSet{', and a drain' if loads_undrained else ''}"
        if change != maintenance.annotations.get(RESUMED):
            return Decision(work=case.work, retry=change, annotations={RESUMED: change})
    return Decision(work=case.work, suspend=suspend, annotations={REVISION: case.target.hash} if case.target else {})


def _without_node(case: Case, maintenance: Maintenance) -> Decision:
    """The driver may be what killed it, so its failure stays, and halts the others, until the DaemonSet changes."""
    if not (has_started_steps(maintenance) and case.target):
        return Decision(withdraw="the node is gone")
    if maintenance.status.phase not in ("Failed", "Succeeded"):
        return Decision()  # the life cycle has yet to say what the loss means
    if halting(maintenance) and maintenance.annotations.get(REVISION, case.target.hash) == case.target.hash:
        return Decision(annotations={REVISION: case.target.hash})
    return Decision(withdraw="the node is gone")


def answered_annotations(case: Case) -> list[str]:
    """The node's annotations to remove."""
    item = case.maintenance
    if item is None or item.terminating or item.status.phase == "Succeeded":
        return []
    answered = [case.keys.requested] if case.requested else []  # the Maintenance is its record from here on
    # Only for the new pod, whose start came after the API server had confirmed the drain.
    step = next(iter(item.status.steps), None)
    restarted = step and step.state in ("Running", "Failed") and case.pod and case.pod.uid not in step.old_pods
    drained = item.status.cordoned_at and (item.status.drained or not item.spec.drain.enabled)
    return answered + ([case.keys.safe_load] if case.waits_to_load and restarted and drained else [])


def problem(maintenance: Maintenance | None) -> tuple[str, str]:
    """What the rule reports about a node: a reason, and a message that is empty if all is well."""
    if maintenance is None or maintenance.terminating:
        return "", ""
    name, status = maintenance.spec.node_name, maintenance.status
    if driver_failed(maintenance):
        return "Halted", f"the driver did not come up on {name}: {status.failure}. Correct the DaemonSet to resume"
    if status.failure_reason == "NodeGone" and halting(maintenance):
        fix = f"Correct the DaemonSet, or run `vacate release {maintenance.name}`"
        return "Halted", f"{name} has gone since its driver was restarted. {fix}"
    if status.phase == "Failed":
        reason = "Halted" if halting(maintenance) else "NodeStuck"
        return reason, f"{name}: {status.failure}. Run `vacate retry {maintenance.name}`"
    if halting(maintenance):
        return "Halted", f"the corrected driver has yet to come up on {name}"
    return "NodeStuck", f"{name}: {status.invalid.message}" if status.invalid else ""


def _needless(case: Case, requested: bool) -> str:
    """Why the node should not be taken out of service, or nothing."""
    if case.node is None or not case.selected:
        return "the rule does not select the node"
    if case.target is None:
        return "the DaemonSet cannot be rolled out"
    if case.skipped:
        return f"it has the label {case.keys.skip_node}"
    if case.pod is None:
        return "the DaemonSet has no pod there"
    return "" if case.outdated or requested or case.waits_to_load else "its pod is up to date"


def _has_recovered(case: Case, maintenance: Maintenance) -> bool:
    """The driver was only slow, and nothing else is left to do. A retry would restart it, and time out again."""
    spec, status = maintenance.spec, maintenance.status
    more = spec.on_success or spec.after_steps == "Hold" or any(step.until for step in spec.steps)
    # On a node that is not back, the pod may only read Ready. If the node returns, the Maintenance ends by itself.
    return (
        status.phase == "Failed" and status.failure_reason not in ("NotBack", "NotRecovered") and case.up and not more
    )


def state_label(case: Case) -> str | None:
    """The value that the node's state label should have; None for no label."""
    present = case.node.labels.get(case.keys.state) if case.node else None
    maintenance, covered = case.maintenance, case.selected and case.target and case.pod
    if maintenance and maintenance.status.phase != "Succeeded":
        dropped = not covered and (maintenance.terminating or not has_started_steps(maintenance))
        return None if dropped else _state_under(maintenance, case.neighbours)
    if not covered:
        # Another rule may own it, for another of this driver's DaemonSets; or the pod is being recreated.
        return "upgrade-done" if maintenance else present
    if case.outdated or case.requested or case.waits_to_load:
        return "upgrade-required"
    return present if present == "upgrade-failed" and not case.up else "upgrade-done"


def _state_under(maintenance: Maintenance, pods: Sequence[Pod]) -> str:
    status, drain = maintenance.status, maintenance.spec.drain
    if status.phase == "Failed":
        return "upgrade-failed"
    if not status.admitted_at and status.phase in (None, "Pending"):
        return "upgrade-required"
    if maintenance.terminating or status.phase in ("Restoring", "Drained"):
        return "uncordon-required"
    if not status.cordoned_at:
        return "cordon-required"
    if status.phase == "Working" or (status.phase == "Pending" and has_started_steps(maintenance)):
        step = status.steps[0].state if status.steps else "Waiting"
        return {"Checking": "validation-required", "Done": "uncordon-required"}.get(step, "pod-restart-required")
    if not drains_first(maintenance):
        return "pod-restart-required"
    if any(_is_awaited(pod, drain) for pod in pods):
        return "wait-for-jobs-required"
    return "pod-deletion-required" if drain.resources or drain.resource_claims else "drain-required"


def _is_awaited(pod: Pod, drain: DrainSpec) -> bool:
    try:
        named = any(parse_selector(text).matches(pod.labels) for text in drain.wait_for)
    except ConfigError:  # the Maintenance reports it
        return False
    return not pod.finished and (named or (drain.wait_for_jobs and is_job_pod(pod)))
