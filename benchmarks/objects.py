"""Pods and nodes of a production cluster's size: about 13 KB and 16 KB of JSON, with the server's managedFields."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from vacate.sandbox import manifests as m
from vacate.sandbox.manifests import Manifest

ZONE = "topology.kubernetes.io/zone"
_REGISTRY = "registry.example/platform"
_SIDECAR = {"cpu": "10m", "memory": "16Mi"}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def enlarge_pod(pod: Manifest) -> Manifest:
    """Give a pod, or a pod template, three containers, 40 environment variables, probes, volumes and labels."""
    meta, spec = pod["metadata"], pod["spec"]
    app = meta["labels"]["app"]
    common = {"name": app, "instance": f"{app}-production", "version": "1.42.7", "managed-by": "Helm"}
    meta["labels"] |= {f"app.kubernetes.io/{key}": value for key, value in common.items()}
    meta["annotations"] |= {
        "checksum/config": _digest(app),
        "cni.example/sandbox": f"{meta.get('name', app)}-eth0",  # a network plug-in makes each pod's annotations differ
        "kubectl.kubernetes.io/default-container": "main",
        "prometheus.io/port": "9090",
        "prometheus.io/scrape": "true",
    }
    spec["volumes"] = [{"name": "config", "configMap": {"name": app}}, {"name": "tls", "secret": {"secretName": app}}]
    sidecars = [
        {"name": name, "image": f"{_REGISTRY}/{name}:1.42.7", "resources": {"requests": _SIDECAR, "limits": _SIDECAR}}
        for name in ("proxy", "logs")
    ]
    main = spec["containers"][0] | {"readinessProbe": {"httpGet": {"path": "/readyz", "port": 8080}}}
    spec["containers"] = [
        container
        | {
            "env": [{"name": f"SERVICE_{n}_URL", "value": f"https://svc-{n}.production:8443"} for n in range(count)],
            "volumeMounts": [{"name": name, "mountPath": f"/etc/{name}"} for name in ("config", "tls")],
        }
        for container, count in zip([main, *sidecars], (24, 10, 6), strict=True)
    ]
    return pod


def attach_network(pod: Manifest, address: str, sandbox_id: str) -> Manifest:
    """Add what Calico, Multus and a service mesh write: with `enlarge_pod`'s, a kilobyte of annotations."""
    interface = {"name": "k8s-pod-network", "interface": "eth0", "ips": [address], "mac": sandbox_id, "default": True}
    mesh = {"initContainers": ["mesh-init"], "containers": ["proxy"], "volumes": ["mesh-data", "mesh-token", "mesh-ca"]}
    pod["metadata"]["annotations"] |= {
        "checksum/secrets": _digest("secrets"),
        "kubectl.kubernetes.io/restartedAt": "2025-01-01T00:00:00Z",
        "cni.projectcalico.org/containerID": sandbox_id,
        "cni.projectcalico.org/podIP": f"{address}/32",
        "cni.projectcalico.org/podIPs": f"{address}/32",
        "k8s.v1.cni.cncf.io/network-status": json.dumps([interface | {"dns": {}}], indent=4),
        "sidecar.mesh.example/status": json.dumps(mesh | {"imagePullSecrets": None, "revision": "default"}),
    }
    return pod


def running(pod: Manifest) -> Manifest:
    """The status that a kubelet would report."""
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady")
    conditions = [m.condition(kind, "True") for kind in kinds]
    now = conditions[0]["lastTransitionTime"]
    containers = [
        {
            "name": container["name"],
            "image": container["image"],
            "imageID": f"{_REGISTRY}/{container['name']}@sha256:{_digest(container['name'])}",
            "containerID": f"containerd://{_digest(container['name'])}",
            "ready": True,
            "started": True,
            "restartCount": 0,
            "state": {"running": {"startedAt": now}},
        }
        for container in pod["spec"]["containers"]
    ]
    addresses = {"hostIP": "10.0.0.1", "podIP": "10.64.0.1"}
    return {"phase": "Running", "conditions": conditions, "startTime": now, "containerStatuses": containers} | addresses


def enlarge_node(node: Manifest) -> Manifest:
    """Give a node 50 images, and the labels, annotations and conditions of a cloud's."""
    meta, status, name = node["metadata"], node["status"], node["metadata"]["name"]
    meta["labels"] = {
        **{f"{prefix}kubernetes.io/arch": "amd64" for prefix in ("", "beta.")},
        **{f"{prefix}kubernetes.io/os": "linux" for prefix in ("", "beta.")},
        **{f"{prefix}kubernetes.io/instance-type": "general-8xlarge" for prefix in ("node.", "beta.")},
        **{f"cloud.example/feature-{n}": f"generation-{n}" for n in range(10)},
        "topology.kubernetes.io/region": "region-1",
        **meta["labels"],
    }
    meta["annotations"] |= {
        "csi.volume.kubernetes.io/nodeid": f'{{"disk.csi.cloud.example":"{name}","file.csi.cloud.example":"{name}"}}',
        "node.alpha.kubernetes.io/ttl": "0",
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    }
    node["spec"]["providerID"] = f"cloud://region-1/{name}"
    calm = [
        m.condition(f"{kind}Pressure", "False", f"KubeletHasNo{kind}Pressure") for kind in ("Memory", "Disk", "PID")
    ]
    status["conditions"] += [each | {"message": f"kubelet has no {each['type']}"} for each in calm]
    status["addresses"] = [{"type": "InternalIP", "address": "10.0.0.1"}, {"type": "Hostname", "address": name}]
    status["nodeInfo"] |= {
        "kubeletVersion": "v1.34.3",
        "osImage": "Ubuntu 24.04.3 LTS",
        "machineID": _digest(name)[:32],
    }
    images = (f"{_REGISTRY}/services/backend/component-{n:02}" for n in range(50))
    status["images"] = [
        {"names": [f"{image}@sha256:{_digest(image)}", f"{image}:1.42.7-build.20250101"], "sizeBytes": 123456789}
        for image in images
    ]
    return node


class Objects:
    """Builds nodes and pods of real size or, with `small`, with nothing but what a scene needs."""

    def __init__(self, *, small: bool) -> None:
        self._small = small

    def __str__(self) -> str:
        return "minimal pods and nodes" if self._small else "pods and nodes of real size"

    def node(self, name: str, labels: Mapping[str, str] | None = None, **options: Any) -> Manifest:
        node = m.node(name, labels, **options)
        return node if self._small else enlarge_node(node)

    def pod(self, name: str, **options: Any) -> Manifest:
        pod = m.pod(name, **options)
        return pod if self._small else enlarge_pod(pod)

    def deployment(self, name: str, replicas: int, **options: Any) -> Manifest:
        deployment = m.deployment(name, replicas, **options)
        if not self._small:
            enlarge_pod(deployment["spec"]["template"])
        return deployment
