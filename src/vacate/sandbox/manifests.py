"""Builders for the objects that demos, tests and benchmarks put into a sandbox."""

import uuid
from collections.abc import Mapping
from typing import Any

from vacate.clock import utcnow
from vacate.durations import timestamp

PREFIX = "sandbox.vacate.dev/"
Manifest = dict[str, Any]
Labels = Mapping[str, str]
_PLATFORM = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}


def behaviour(**settings: str) -> dict[str, str]:
    """Annotations that steer the simulated kubelet: `behaviour(stop_after="2s")`."""
    return {PREFIX + name.replace("_", "-"): value for name, value in settings.items()}


def manifest(api_version: str, kind: str, name: str, **fields: Any) -> Manifest:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}} | fields


def condition(kind: str, status: str, reason: str = "") -> Manifest:
    return {"type": kind, "status": status, "reason": reason, "lastTransitionTime": timestamp(utcnow())}


def node(
    name: str,
    labels: Labels | None = None,
    allocatable: Labels | None = None,
    annotations: Labels | None = None,
    **spec: Any,
) -> Manifest:
    resources = {"cpu": "32", "memory": "128Gi", "pods": "250", **(allocatable or {})}
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": timestamp(utcnow())}
    status = {
        "capacity": resources,
        "allocatable": resources,
        "conditions": [ready],
        "nodeInfo": {"bootID": str(uuid.uuid4()), "operatingSystem": "linux", "architecture": "amd64"},
    }
    labels = {"kubernetes.io/hostname": name, **_PLATFORM, **(labels or {})}
    metadata = {
        "name": name,
        "labels": {f"beta.{key}": labels[key] for key in _PLATFORM} | labels,
        "annotations": dict(annotations or {}),
    }
    return manifest("v1", "Node", name, metadata=metadata, spec=spec, status=status)


def template(app: str, labels: Labels | None = None, annotations: Labels | None = None, **spec: Any) -> Manifest:
    """A pod template labelled `app`. Further keywords are fields of the pod's spec."""
    return {
        "metadata": {"labels": {"app": app, **(labels or {})}, "annotations": dict(annotations or {})},
        "spec": {"containers": [{"name": "main", "image": f"registry.example/{app}:1"}], **spec},
    }


def pod(name: str, node_name: str = "", **options: Any) -> Manifest:
    """A pod with no controller. The options are `template`'s."""
    body = template(name, **options)
    if node_name:
        body["spec"]["nodeName"] = node_name
    body["metadata"]["name"] = name
    return manifest("v1", "Pod", name, **body)


def _workload(kind: str, name: str, spec: Manifest, options: dict[str, Any]) -> Manifest:
    selection = {"selector": {"matchLabels": {"app": name}}, "template": template(name, **options)}
    return manifest("apps/v1", kind, name, spec=selection | spec)


def deployment(name: str, replicas: int = 1, **options: Any) -> Manifest:
    return _workload("Deployment", name, {"replicas": replicas}, options)


def stateful_set(name: str, replicas: int = 1, **options: Any) -> Manifest:
    spec = {"replicas": replicas, "serviceName": name, "podManagementPolicy": "Parallel"}
    return _workload("StatefulSet", name, spec, options)


def daemon_set(name: str, **options: Any) -> Manifest:
    return _workload("DaemonSet", name, {}, options)


def job(name: str, **options: Any) -> Manifest:
    return manifest("batch/v1", "Job", name, spec={"template": template(name, restartPolicy="Never", **options)})


def budget(name: str, app: str = "", **spec: Any) -> Manifest:
    """A PodDisruptionBudget over the pods labelled `app`, by default its own name."""
    selector = {"matchLabels": {"app": app or name}}
    return manifest("policy/v1", "PodDisruptionBudget", name, spec={"selector": selector} | spec)


def prefer(node_name: str) -> Manifest:
    """An `affinity` that draws pods to one node for as long as it is schedulable."""
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node_name]}]}
    preferred = [{"weight": 100, "preference": term}]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
