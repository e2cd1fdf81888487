"""Follows a pod that is not Ready, has not gone, or does not exist, to the root of its trouble. Pure."""

import re
from collections.abc import Iterable, Iterator
from datetime import timedelta

from vacate.admin.why.evidence import Evidence, examples
from vacate.admin.why.explanation import Cause, Link, Severity, root
from vacate.admin.why.objects import Attachment, DetailedPod, Event
from vacate.admin.why.targets import ANY_DRAIN
from vacate.drain.readiness import PROMISES, REFUSAL_FIX, creation_failure, trouble_of
from vacate.drain.waits import attached_wait, why_still_there
from vacate.drain.workloads import WorkloadId, is_deployment, workload_of
from vacate.durations import timestamp
from vacate.kube.objects import Object, Pod
from vacate.planning.controllers import replaces_at_once
from vacate.planning.pod_checks import LONG_GRACE_SECONDS
from vacate.planning.snapshot import controller_id
from vacate.planning.subjects import subject_of, workload_subject
from vacate.text import counted
from vacate.waits import Code

_PATIENCE = timedelta(minutes=5)  # for a pod to start or a volume to detach, while nothing reports a failure
_OWNER_KEYS = ("owner", "team", "managed-by", "release-name")  # the ends of labels and annotations
_VOLUME_FAILURES = ("FailedAttachVolume", "FailedMount", "FailedMapVolume")
_QUOTA = re.compile(r"(?:exceeded|failed) quota: ([a-z0-9.-]+)")
_GENERATED_NAME = re.compile(r'^(Error creating: |\(combined from similar events\): )*(pods "[^"]*" is forbidden: )?')


def owner_of(subject: str, *objects: Object | None) -> str:
    """The object to change, with whatever its labels and annotations say of who looks after it."""
    hints = {
        name: value
        for item in filter(None, objects)
        for key, value in sorted((item.annotations | item.labels).items())
        if (name := key.rpartition("/")[2]) in _OWNER_KEYS
    }
    return f"{subject} ({', '.join(f'{name}: {value}' for name, value in sorted(hints.items()))})" if hints else subject


class Roots:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._context = evidence, evidence.context
        self._snapshot, self._now = evidence.context.snapshot, evidence.context.snapshot.now

    def owner(self, pod: Pod) -> str:
        workload = workload_of(pod)
        return owner_of(subject_of(pod), pod, self._snapshot.workloads.get(workload) if workload else None)

    def of_pods(self, pods: Iterable[Pod], workloads: Iterable[WorkloadId]) -> list[Cause]:
        """Why these pods are not all healthy, and why these workloads have not created the rest."""
        causes: list[Cause] = []
        explained: set[WorkloadId | None] = set()
        for pod in examples(pods):
            workload = workload_of(pod)
            if not pod.terminating:
                causes.append(self._not_ready(pod))
            elif replaces_at_once(workload):
                continue
            else:
                causes.append(self.still_there(pod).behind(f"pod/{pod.key}", f"pod {pod.key} has to go first"))
            explained.add(workload)
        for workload in sorted(workloads):
            # A StatefulSet's missing pod may only be waiting for one of those above.
            cause = self._not_created(workload) if self._context.missing(workload) else None
            if cause and (cause.severity == "blocker" or workload not in explained):
                causes.append(cause)
        return causes

    def of_workload(self, workload: WorkloadId) -> list[Cause]:
        return self.of_pods(self._context.pods_of(workload), [workload])

    def still_there(self, pod: Pod) -> Cause:
        node = self._context.nodes.get(pod.spec.node_name)
        wait, subject = why_still_there(pod, node, self._now, ANY_DRAIN.spell), subject_of(pod)
        machine, due = owner_of(f"node/{pod.spec.node_name}", node), pod.metadata.deletion_timestamp
        match wait.code:
            case Code.Finalizer:
                owner = f"the controller behind {', '.join(sorted(pod.metadata.finalizers))}"
                return root(wait.code, "blocker", subject, f"it is {wait.message}", owner, wait.fix)
            case Code.NodeUnreachable:
                return root(wait.code, "blocker", f"node/{pod.spec.node_name}", wait.message, machine, wait.fix)
            case Code.Overdue:
                cause = root(wait.code, "blocker", subject, wait.message, machine, wait.fix)
                return _quoting(cause, self._warning(pod, "FailedKillPod"))
        if due and pod.metadata.deletion_grace_period_seconds > LONG_GRACE_SECONDS:
            message = f"it is {wait.message} that ends at {timestamp(due)}"
            return root("LongGracePeriod", "wait", subject, message, self.owner(pod), wait.fix)
        return root(wait.code, "wait", subject, f"it is {wait.message}", self.owner(pod), wait.fix)

    def still_attached(self, attachment: Attachment) -> Cause:
        volume, error = attachment.spec.source.persistent_volume_name, attachment.status.detach_error
        wait, asked = attached_wait([volume]), attachment.metadata.deletion_timestamp
        message = f"volume {volume} is still attached to {attachment.spec.node_name}"
        message += f", and fails to detach: {error.message}" if error else ""
        severity: Severity = "wait" if asked and not error and self._now < asked + _PATIENCE else "blocker"
        if not (asked or error):
            message += ", and Kubernetes has not asked to detach it"
        subject, owner = f"volumeattachment/{attachment.name}", f"CSI driver {attachment.spec.attacher}"
        return root(wait.code, severity, subject, message, owner, wait.fix)

    def _not_ready(self, pod: Pod) -> Cause:
        subject, name, owner = f"pod/{pod.key}", f"pod {pod.key}", self.owner(pod)
        node, trouble = self._context.nodes.get(pod.spec.node_name), trouble_of(pod)
        if node and node.unreachable:
            message, machine = f"the kubelet on {node.name} is unreachable", f"node/{node.name}"
            fix = f"Bring {node.name} back, or recover it as a dead node, so that its pods start elsewhere"
            cause = root(Code.NodeUnreachable, "blocker", machine, message, owner_of(machine, node), fix)
            return cause.behind(subject, f"{name} is not Ready")
        if volume := self._volume(pod):
            return volume.behind(subject, f"{name} cannot start")
        if trouble:
            severity = self._by_age(pod) if trouble.code == "Preemption" else "blocker"
            cause = root(trouble.code, severity, subject, f"{name} {trouble.message}", owner, trouble.fix)
            return self._with_autoscaler(cause, pod) if pod.unschedulable else cause
        if isinstance(pod, DetailedPod) and pod.status.held_back:
            message, fix = (
                f"{name} waits for a gate ({pod.status.held_back})",
                "Check the controller that sets that gate",
            )
            return root("Gated", self._by_age(pod), subject, message, owner, fix)
        if not pod.spec.node_name:
            message, fix = f"{name} has not been scheduled", f"If this lasts, check that {pod.spec.scheduler_name} runs"
            return root("NotScheduled", self._by_age(pod), subject, message, owner, fix)
        if pod.status.phase == "Pending":
            message, failure = f"{name} has not started on {pod.spec.node_name}", self._warning(pod)
            if not failure:
                return root("Starting", self._by_age(pod), subject, message, owner, "Wait, or read that pod's Events")
            is_volume = failure.reason in _VOLUME_FAILURES
            fix = "Check that volume and its driver" if is_volume else "Check that node's kubelet and network plugin"
            return _quoting(root("CannotStart", "blocker", subject, message, owner, fix), failure)
        message, fix = f"{name} runs on {pod.spec.node_name}, but is not Ready", "Check that pod's logs and probes"
        return _quoting(root(Code.NotReady, self._by_age(pod), subject, message, owner, fix), self._warning(pod))

    def _volume(self, pod: Pod) -> Cause | None:
        """A claim that is missing, cannot be provisioned, or is still attached to another node."""
        if pod.status.phase != "Pending" or "persistentvolumeclaims" in self._snapshot.unreadable:
            return None
        for key in (f"{pod.namespace}/{name}" for name in pod.claims):
            claim, subject = self._snapshot.claims.get(key), f"persistentvolumeclaim/{key}"
            if claim is None:
                return root(
                    "ClaimUnbound", "blocker", subject, f"claim {key} does not exist", self.owner(pod), "Create it"
                )
            if not claim.spec.volume_name and ((failure := self._warning(claim)) or "unbound" in pod.unschedulable):
                message, fix = f"claim {key} has no volume", "Check its StorageClass and that provisioner"
                return _quoting(root("ClaimUnbound", "blocker", subject, message, self.owner(pod), fix), failure)
            if pod.spec.node_name and {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(claim.spec.access_modes):
                for item in self._evidence.attachments:
                    is_own = item.spec.source.persistent_volume_name == claim.spec.volume_name
                    if is_own and claim.spec.volume_name and item.spec.node_name != pod.spec.node_name:
                        return self.still_attached(item)
        return None

    def _with_autoscaler(self, cause: Cause, pod: Pod) -> Cause:
        for event in self._events_of(pod):
            if event.reason in PROMISES:
                return _quoting(Cause(cause.code, self._by_age(pod), cause.chain, cause.owner, cause.fix), event)
            if event.reason == "NotTriggerScaleUp" or (event.source.component, event.type) == ("karpenter", "Warning"):
                return _quoting(cause, event)
        return cause

    def _not_created(self, workload: WorkloadId) -> Cause:
        controller, subject = self._snapshot.workloads.get(workload), workload_subject(workload)
        lacking = f"{workload} lacks {counted(self._context.missing(workload), 'pod')}"
        makers = {workload, *map(controller_id, self._context.pods_of(workload))}
        names = {(maker.namespace, maker.kind, maker.name) for maker in makers if maker}
        attempts = (
            event
            for event in self._evidence.events
            if event.reason in ("FailedCreate", "SuccessfulCreate")
            if (event.namespace, event.involved_object.kind, event.involved_object.name) in names
        )
        # The condition keeps the first refusal, and Events have the latest. Their times are in whole seconds.
        latest = max(attempts, key=lambda event: (event.last_seen, event.reason == "FailedCreate"), default=None)
        refusal = creation_failure(controller)
        if latest and latest.reason == "FailedCreate" and (refusal or not is_deployment(workload)):
            refusal = latest.message
        owner = owner_of(subject, controller)
        if not refusal:
            fix = "If this lasts, read its Events, and check its controller"
            return root("NotCreated", "wait", subject, lacking, owner, fix)
        message = f"the API server refuses it: {_GENERATED_NAME.sub('', refusal)}"
        if quota := _QUOTA.search(refusal):
            name = f"resourcequota/{workload.namespace}/{quota[1]}"
            code = "QuotaFull" if quota[0].startswith("exceeded") else "ReplacementRefused"
            fix = "Raise the quota" if code == "QuotaFull" else "Give its containers what the quota asks for"
            return root(code, "blocker", name, message, name if code == "QuotaFull" else owner, fix).behind(
                subject, lacking
            )
        return root("ReplacementRefused", "blocker", subject, message, owner, REFUSAL_FIX).behind(subject, lacking)

    def _by_age(self, pod: Pod) -> Severity:
        created = pod.metadata.creation_timestamp
        return "wait" if created and self._now < created + _PATIENCE else "blocker"

    def _events_of(self, item: Object) -> Iterator[Event]:
        return (event for event in self._evidence.events if event.involved_object.uid == item.uid)

    def _warning(self, item: Object, reason: str = "") -> Event | None:
        """The latest. The scheduler's are from before the pod had a node."""
        warnings = (event for event in self._events_of(item) if event.type == "Warning")
        return next((e for e in warnings if e.reason != "FailedScheduling" and reason in ("", e.reason)), None)


def _quoting(cause: Cause, event: Event | None) -> Cause:
    """With an Event about its last object as one more link."""
    if event is None:
        return cause
    last = cause.chain[-1]
    link = Link(last.object, f"{event.source.component or 'an Event'} says {event.reason}: {event.message.strip()}")
    return Cause(cause.code, cause.severity, (*cause.chain, link), cause.owner, cause.fix)
