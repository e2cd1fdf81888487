"""Builds snapshots in memory, and the parts of pod specs that the planning tests share."""

import copy
from datetime import UTC, datetime, timedelta

import msgspec

from vacate.drain.config import DrainConfig
from vacate.drain.workloads import WorkloadId
from vacate.kube import objects
from vacate.planning.dry_run import DryRuns
from vacate.planning.evictions import Context
from vacate.planning.planner import plan
from vacate.planning.snapshot import Snapshot
from vacate.sandbox import manifests as m

NOW = datetime(2030, 1, 1, tzinfo=UTC)
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TOLERATE_CORDON = [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]
_GROUPS = {"Job": "batch/v1", "Database": "example.com/v1"}


def container(requests=None, name="main", limits=None, **fields):
    resources = {"requests": requests or {}, "limits": limits or {}}
    return {"name": name, "image": "registry.example/app:1", "resources": resources, **fields}


def asking(**requests):
    return [container(requests)]


def listening(port, **fields):
    return [container(ports=[{"containerPort": port, "hostPort": port, **fields}])]


def shunning(app, key=HOST, **term):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **term}
    return {"podAntiAffinity": {REQUIRED: [term]}}


def near(app, key=HOST):
    return {"podAffinity": shunning(app, key)["podAntiAffinity"]}


def node_terms(key, operator, *values, field="matchExpressions"):
    return {"nodeSelectorTerms": [{field: [{"key": key, "operator": operator, "values": list(values)}]}]}


def requiring(*requirement, **options):
    return {"nodeAffinity": {REQUIRED: node_terms(*requirement, **options)}}


def spread(app, key=ZONE, **fields):
    rule = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}
    return [rule | {"labelSelector": {"matchLabels": {"app": app}}} | fields]


def mounting(claim):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]


def owner(kind, name):
    return {"apiVersion": _GROUPS.get(kind, "apps/v1"), "kind": kind, "name": name, "uid": name, "controller": True}


class Builder:
    """Nodes `a` and `b`, unless others are given. Each method adds objects, and returns the builder."""

    def __init__(self, *nodes):
        self.nodes = list(nodes or (m.node("a"), m.node("b")))
        self.pods, self.pdbs, self.rest = [], [], {"workloads": {}, "claims": {}, "volumes": {}}

    def run(self, app, on, kind="Deployment", *, unready="", phase="Running", meta=None, strategy="", **spec):
        """One pod for each letter of `on`. Those on the nodes in `unready` are not Ready."""
        for number, node in enumerate(on):
            pod = m.pod(f"{app}-{number}", node, **({"restartPolicy": "Never"} if kind == "Job" else {}) | spec)
            labels = pod["metadata"]["labels"] = {"app": app, **spec.get("labels", {})}
            pod["metadata"] |= {"namespace": "shop", "uid": f"{app}-{number}"} | (meta or {})
            if kind == "Deployment":
                labels["pod-template-hash"] = "1"
            if kind:
                controller = ("ReplicaSet", f"{app}-1") if kind == "Deployment" else (kind, app)
                pod["metadata"]["ownerReferences"] = [owner(*controller)]
            ready = phase == "Running" and node not in unready
            pod["status"] = {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]}
            self.pods.append(pod)
        if kind in ("Deployment", "DaemonSet"):
            workload = {"metadata": {"name": app}, "spec": {"strategy": {"type": strategy}}}
            self.rest["workloads"][WorkloadId("shop", "apps/v1", kind, app)] = _decode(workload, objects.Workload)
        return self

    def pdb(self, app, needs, *, name="", meta=None, **spec):
        """With `minAvailable: needs`, and the status that its controller would give it."""
        budget = m.budget(name or app, app, minAvailable=needs, **spec)
        budget["metadata"] |= {"namespace": "shop"} | (meta or {})
        pods = [pod for pod in self.pods if pod["metadata"]["labels"]["app"] == app]
        healthy = sum(pod["status"]["conditions"][0]["status"] == "True" for pod in pods)
        counts = {"expectedPods": len(pods), "currentHealthy": healthy, "desiredHealthy": needs}
        self.pdbs.append(budget | {"status": counts | {"disruptionsAllowed": max(0, healthy - needs)}})
        return self

    def controller(self, app, kind, status=None, template=None, **spec):
        workload = {"metadata": {"name": app}, "spec": spec | {"template": {"spec": template or {}}}}
        key = WorkloadId("shop", _GROUPS.get(kind, "apps/v1"), kind, app)
        self.rest["workloads"][key] = _decode(workload | {"status": status or {}}, objects.Workload)
        return self

    def volume(self, claim, terms=None, labels=None, meta=None, name="disk", modes=("ReadWriteOnce",), **source):
        metadata = {"name": claim, "namespace": "shop"} | (meta or {})
        bound = {"metadata": metadata, "spec": {"volumeName": name, "accessModes": modes}}
        self.rest["claims"][f"shop/{claim}"] = _decode(bound, objects.VolumeClaim)
        spec = {"nodeAffinity": {"required": terms}} | source
        volume = {"metadata": {"name": name, "labels": labels or {}}, "spec": spec}
        self.rest["volumes"][name] = _decode(volume, objects.PersistentVolume)
        return self

    def attach_limit(self, node, driver, count):
        item = {"metadata": {"name": node}, "spec": {"drivers": [{"name": driver, "allocatable": {"count": count}}]}}
        return self.having(csi_nodes=[_decode(item, objects.CsiNode)])

    def limit_range(self, **limit):
        item = {"metadata": {"name": "defaults", "namespace": "shop"}, "spec": {"limits": [limit]}}
        return self.having(limit_ranges=[_decode(item, objects.LimitRange)])

    def pending(self, app, verdict="", **spec):
        """A pod with no node. `verdict` is the scheduler's, if it has tried."""
        self.run(app, [""], phase="Pending", **spec)
        if verdict:
            self.pods[-1]["status"]["conditions"].append(
                {"type": "PodScheduled", "status": "False", "message": verdict}
            )
        return self

    def stop(self, number=-1, *, overdue=False):
        """Make that pod Terminating, with its grace period half gone or long past."""
        pod, due = self.pods[number], NOW + timedelta(seconds=-5 if overdue else 15)
        pod["metadata"] |= {"deletionTimestamp": due.isoformat(), "deletionGracePeriodSeconds": 30}
        pod["status"]["conditions"][0]["status"] = "False"
        return self

    def having(self, **parts):
        """Set fields of the snapshot."""
        self.rest |= parts
        return self

    def quota(self, hard, used, **spec):
        quota = {"metadata": {"name": "q", "namespace": "shop"}, "spec": spec, "status": {"hard": hard, "used": used}}
        self.rest["quotas"] = [_decode(quota, objects.Quota)]
        return self

    def namespace(self, name, **labels):
        self.rest["namespaces"] = [_decode({"metadata": {"name": name, "labels": labels}}, objects.Object)]
        return self

    def snapshot(self):
        return Snapshot(
            now=NOW,
            nodes=_decode(self.nodes, list[objects.Node]),
            pods=_decode(self.pods, list[objects.Pod]),
            pdbs=_decode(self.pdbs, list[objects.PodDisruptionBudget]),
            **self.rest,
        )

    def plan(self, nodes="a", each_alone=False, **options):
        return plan(self.context(**options), list(nodes), each_alone=each_alone)

    def context(self, **options):
        return Context(self.snapshot(), DrainConfig(**options), DryRuns())


def dead(node):
    node = copy.deepcopy(node)
    node["status"]["conditions"][0]["status"] = "Unknown"
    return node


def _decode(manifest, shape):
    return msgspec.json.decode(msgspec.json.encode(manifest), type=shape)


def codes(result):
    """Blockers end in `!`."""
    return " ".join(sorted({item.code + "!" * (item.severity == "blocker") for item in result.findings}))


def finding(result, code):
    (found,) = [item for item in result.findings if item.code == code]
    return found
