"""Pods and Jobs in memory."""

from datetime import UTC, datetime, timedelta

import msgspec

from vacate.drain.config import DrainConfig
from vacate.kube.objects import Pod, Workload
from vacate.sandbox import manifests as m
from vacate.tenants.index import Tenants

NOW, HOUR = datetime(2030, 1, 1, 12, tzinfo=UTC), timedelta(hours=1)
CONFIG = DrainConfig(ignore_daemonsets=True)
KEEP = {"karpenter.sh/do-not-disrupt": "true"}
GANG = {"jobset.sigs.k8s.io/jobset-name": "llm"}


def pod(name="p", node="a", *, kind="Job", owner="train", hours=1, phase="Running", meta=None, **options):
    """It has run for so many hours. Unless it is a ReplicaSet's or a DaemonSet's, it runs to completion."""
    ends = kind not in ("ReplicaSet", "DaemonSet")
    body = m.pod(name, node, restartPolicy="Never" if ends else "Always", **options)
    start, group = (NOW - hours * HOUR).isoformat(), "batch" if kind == "Job" else "apps"
    owners = [{"apiVersion": f"{group}/v1", "kind": kind, "name": owner, "controller": True}] if kind else []
    body["metadata"] |= {"namespace": "ml", "uid": name, "creationTimestamp": start, "ownerReferences": owners}
    body["metadata"] |= meta or {}
    return msgspec.json.decode(msgspec.json.encode(body | {"status": {"phase": phase, "startTime": start}}), type=Pod)


def job(failed=0, **spec):
    body = {"metadata": {"name": "train", "namespace": "ml"}, "spec": {"backoffLimit": 6} | spec}
    return msgspec.convert(body | {"status": {"failed": failed}}, Workload)


def tenants(pods, of=None):
    return Tenants(pods, {"ml/train": of or job()}.get)
