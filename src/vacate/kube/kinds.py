"""Where each kind of object lives in the API, and the type it is decoded into."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar
from urllib.parse import quote

import msgspec

from vacate.errors import ConfigError, VacateError
from vacate.kube import objects
from vacate.kube.resizes import Resize, is_resizing

T = TypeVar("T", bound=objects.Object)
U = TypeVar("U", bound=objects.Object)


@dataclass(frozen=True)
class Kind(Generic[T]):
    api_version: str
    plural: str
    shape: type[T]
    # For custom resources: makes a stand-in for one that does not decode, so that it cannot stop the others.
    salvage: Callable[[objects.Meta, str], T] | None = None

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"/namespaces/{_segment(namespace)}" if namespace else ""
        tail = "".join(f"/{_segment(part)}" for part in (name, subresource) if part)
        return f"{root}/{self.api_version}{scope}/{self.plural}{tail}"

    def decoded_as(self, shape: type[U]) -> "Kind[U]":
        """The same objects, with other fields kept."""
        return Kind(self.api_version, self.plural, shape)

    def decode(self, data: bytes | msgspec.Raw) -> T:
        try:
            return msgspec.json.decode(data, type=self.shape)
        except msgspec.DecodeError as error:
            if self.salvage and isinstance(error, msgspec.ValidationError):
                return self.salvage(msgspec.json.decode(data, type=objects.Object).metadata, str(error))
            raise unreadable(self.plural, error) from None


class _Pods(Kind[objects.Pod]):
    def decode(self, data: bytes | msgspec.Raw) -> objects.Pod:
        pod = super().decode(data)
        return msgspec.json.decode(data, type=Resize).applied_to(pod) if is_resizing(pod) else pod


def unreadable(what: str, error: Exception) -> VacateError:
    return VacateError(f"cannot read the server's reply about {what} ({error}). Is it a Kubernetes API server?")


def _segment(name: str) -> str:
    if name in (".", ".."):
        raise ConfigError(f"{name!r} is not the name of an object")
    return quote(name, safe="", errors="replace")


NODES = Kind("v1", "nodes", objects.Node)
PODS: Kind[objects.Pod] = _Pods("v1", "pods", objects.Pod)
NAMESPACES = Kind("v1", "namespaces", objects.Object)
SERVICES = Kind("v1", "services", objects.Service)
VOLUME_CLAIMS = Kind("v1", "persistentvolumeclaims", objects.VolumeClaim)
VOLUMES = Kind("v1", "persistentvolumes", objects.PersistentVolume)
QUOTAS = Kind("v1", "resourcequotas", objects.Quota)
LIMIT_RANGES = Kind("v1", "limitranges", objects.LimitRange)
SERVICE_ACCOUNTS = Kind("v1", "serviceaccounts", objects.Object)
PRIORITY_CLASSES = Kind("scheduling.k8s.io/v1", "priorityclasses", objects.Object)
CSI_NODES = Kind("storage.k8s.io/v1", "csinodes", objects.CsiNode)
VOLUME_ATTACHMENTS = Kind("storage.k8s.io/v1", "volumeattachments", objects.VolumeAttachment)
PDBS = Kind("policy/v1", "poddisruptionbudgets", objects.PodDisruptionBudget)
DEPLOYMENTS = Kind("apps/v1", "deployments", objects.Workload)
REPLICA_SETS = Kind("apps/v1", "replicasets", objects.Workload)
STATEFUL_SETS = Kind("apps/v1", "statefulsets", objects.Workload)
DAEMON_SETS = Kind("apps/v1", "daemonsets", objects.Workload)
JOBS = Kind("batch/v1", "jobs", objects.Workload)

# By an owner reference's apiVersion and kind.
WORKLOADS = {
    ("apps/v1", "Deployment"): DEPLOYMENTS,
    ("apps/v1", "ReplicaSet"): REPLICA_SETS,
    ("apps/v1", "StatefulSet"): STATEFUL_SETS,
    ("apps/v1", "DaemonSet"): DAEMON_SETS,
    ("batch/v1", "Job"): JOBS,
    ("v1", "ReplicationController"): Kind("v1", "replicationcontrollers", objects.Workload),
}

LEASES = Kind("coordination.k8s.io/v1", "leases", objects.Lease)
NODE_LEASE_NAMESPACE = "kube-node-lease"

CONFIG_MAPS = Kind("v1", "configmaps", objects.ConfigMap)

EVENTS = Kind("v1", "events", objects.ClusterEvent)

WEBHOOKS = tuple(
    Kind("admissionregistration.k8s.io/v1", f"{kind}webhookconfigurations", objects.WebhookConfiguration)
    for kind in ("mutating", "validating")
)
