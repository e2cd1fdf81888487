"""Views of API objects with the fields that only an explanation reads."""

from datetime import datetime

import msgspec

from vacate.kube import kinds
from vacate.kube.objects import (
    AttachmentSpec,
    Object,
    Pod,
    PodStatus,
    Slim,
    VolumeAttachment,
    WebhookRule,
    Workload,
    WorkloadSpec,
)
from vacate.kube.selectors import Selector


class _PodStatus(PodStatus):
    evicted: bool = False
    held_back: str = ""  # the message of a scheduling gate or a readiness gate

    def __post_init__(self) -> None:
        for condition in self.conditions:
            if condition.reason == "EvictionByEvictionAPI":
                self.evicted = condition.status == "True"
            elif condition.reason in ("SchedulingGated", "ReadinessGatesNotReady"):
                self.held_back = condition.message
        super().__post_init__()


class DetailedPod(Pod):
    status: _PodStatus = msgspec.field(default_factory=_PodStatus)


class _WorkloadSpec(WorkloadSpec):
    selector: Selector = Selector()


class SelectingWorkload(Workload):
    spec: _WorkloadSpec = msgspec.field(default_factory=_WorkloadSpec)


class _Involved(Slim):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""


class _Source(Slim):
    component: str = ""


class _Series(Slim):
    last_observed_time: datetime | None = None


class Event(Object):
    involved_object: _Involved = msgspec.field(default_factory=_Involved)
    type: str = ""
    reason: str = ""
    message: str = ""
    source: _Source = msgspec.field(default_factory=_Source)
    last_timestamp: datetime | None = None
    series: _Series | None = None

    @property
    def last_seen(self) -> float:
        moment = self.series.last_observed_time if self.series else self.last_timestamp
        moment = moment or self.metadata.creation_timestamp
        return moment.timestamp() if moment else 0


class _AttachmentSpec(AttachmentSpec):
    attacher: str = ""


class _VolumeError(Slim):
    message: str = ""


class _AttachmentStatus(Slim):
    detach_error: _VolumeError | None = None


class Attachment(VolumeAttachment):
    spec: _AttachmentSpec = msgspec.field(default_factory=_AttachmentSpec)
    status: _AttachmentStatus = msgspec.field(default_factory=_AttachmentStatus)


class _Matching(Slim):
    namespace_selector: Selector = Selector()
    resource_rules: tuple[WebhookRule, ...] = ()


class _PolicySpec(Slim):
    match_constraints: _Matching = msgspec.field(default_factory=_Matching)


class AdmissionPolicy(Object):
    spec: _PolicySpec = msgspec.field(default_factory=_PolicySpec)


PODS = kinds.PODS.decoded_as(DetailedPod)
EVENTS = kinds.EVENTS.decoded_as(Event)
ATTACHMENTS = kinds.VOLUME_ATTACHMENTS.decoded_as(Attachment)
POLICIES = kinds.Kind("admissionregistration.k8s.io/v1", "validatingadmissionpolicies", AdmissionPolicy)
