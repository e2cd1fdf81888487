"""Collects, for each pod that has to leave, the facts that decide how its eviction goes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vacate.api.keys import SURGED
from vacate.drain.config import DrainConfig
from vacate.drain.filters import daemon_set_of, stays_if_it_returns, tier
from vacate.drain.pdbs import needs_disruption, pdbs_of
from vacate.drain.pod_decision import members_to_await
from vacate.drain.webhooks import own_webhook_wait
from vacate.drain.workloads import (
    TEMPLATE_HASH,
    WorkloadId,
    is_deployment,
    is_replaced,
    is_stateful_set,
    services_of,
    surge_obstacle,
    workload_of,
)
from vacate.kube.kinds import WORKLOADS
from vacate.kube.objects import CORDON_TAINT, DEFAULT_SCHEDULER, Pod, PodDisruptionBudget, Service, Workload
from vacate.planning.controllers import is_recreated, missing_pod, next_pod, pods_wanted, predecessors
from vacate.planning.dry_run import DryRuns, template_of
from vacate.planning.index import PodIndex
from vacate.planning.node_sets import NodeSet
from vacate.planning.quotas import Quotas, QuotaUsage
from vacate.planning.resources import requests
from vacate.planning.scheduler import Replacement, Scheduler
from vacate.planning.snapshot import Snapshot, controller_id
from vacate.tenants.work import failures_allowed
from vacate.waits import Wait

_UNTRIED = "would come from a changed template that has no Ready pod yet"


@dataclass(slots=True, eq=False)
class Eviction:
    pod: Pod
    workload: WorkloadId | None
    tier: tuple[int, bool]
    healthy: bool
    pdbs: list[PodDisruptionBudget]  # those that an eviction is checked against
    pdb: str  # the key of the one PDB that counts it, or ""
    needs_disruption: bool  # it can leave only while that PDB allows a disruption
    # The rest is about its replacement.
    new_pod: Pod
    recreated: bool = False
    predecessors: Sequence[Pod] = ()  # it is created only while these are Ready
    failures_allowed: int | None = None  # a Job fails at one more, and its other pods are deleted
    refusal: str = ""  # why the API server would not admit it
    unmodelled: str = ""  # what about it the plan cannot foresee
    pinned: bool = False  # it will be put on the same node, without asking the scheduler
    tolerates_cordon: bool = False
    may_stay: bool = False  # the drain leaves it alone if it comes back to the node
    replacement: Replacement | None = None  # None if the scheduler will not be asked
    awaited: bool = False  # by `wait_for_replacements`
    keeps_one: bool = False  # as its workload's last ready pod, it waits for the replacement of another
    may_surge: bool = False


class OverQuota(NamedTuple):
    """Pods that a controller is trying to create, and that a quota refuses. They take the first share that is freed."""

    workload: WorkloadId
    pod: Pod
    missing: int


class Context:
    """A snapshot with its indexes, made once however many nodes are planned."""

    def __init__(self, snapshot: Snapshot, config: DrainConfig, dry_runs: DryRuns) -> None:
        self.dry_runs, self.quotas = dry_runs, Quotas(snapshot)
        self.snapshot, self.config, self.scheduler = snapshot, config, Scheduler(snapshot)
        self.nodes = {node.name: node for node in snapshot.nodes}
        self.pdbs = {pdb.key: pdb for pdb in snapshot.pdbs}
        self.pods_on: defaultdict[str, list[Pod]] = defaultdict(list)
        self._pods_of: defaultdict[WorkloadId | None, list[Pod]] = defaultdict(list)
        self._workloads: dict[tuple[object, ...], WorkloadId | None] = {}
        for pod in snapshot.pods:
            self.pods_on[pod.spec.node_name].append(pod)
            self._pods_of[self._workload_of(pod)].append(pod)
        self.ready = {key: sum(pod.healthy for pod in pods) for key, pods in self._pods_of.items()}
        self.unready = {
            key: sum(not (pod.ready or pod.terminating or pod.finished) for pod in pods)
            for key, pods in self._pods_of.items()
        }
        self.over_quota: defaultdict[str, list[OverQuota]] = defaultdict(list)  # by namespace
        for item in self._over_quota() if snapshot.quotas else ():
            self.over_quota[item.workload.namespace].append(item)
        self.daemon_sets = {
            key: "daemonsets" in snapshot.unreadable or controller_id(pod) in snapshot.workloads
            for workload, pods in self._pods_of.items()
            if workload and workload.kind == "DaemonSet"
            for pod in pods
            if (key := daemon_set_of(pod))
        }
        index = PodIndex(snapshot.pods)
        self.covered = {key: index.select(item.namespace, item.spec.selector) for key, item in self.pdbs.items()}
        self._covering: defaultdict[str, list[PodDisruptionBudget]] = defaultdict(list)
        for key, pods in self.covered.items():
            for pod in pods:
                self._covering[pod.metadata.uid].append(self.pdbs[key])
        self._services: defaultdict[str, list[Service]] = defaultdict(list)
        for service in snapshot.services:
            self._services[service.namespace].append(service)

    def _workload_of(self, pod: Pod) -> WorkloadId | None:
        meta = pod.metadata
        key = (meta.namespace, meta.owner_references, meta.labels.get(TEMPLATE_HASH))
        return self._workloads.get(key) or self._workloads.setdefault(key, workload_of(pod))

    def pods_of(self, workload: WorkloadId) -> Sequence[Pod]:
        return self._pods_of.get(workload, ())

    def missing(self, workload: WorkloadId | None) -> int:
        """How many pods it has yet to create. If its size is not known, one for each that is stopping."""
        pods = [pod for pod in self._pods_of.get(workload, ()) if not (pod.finished or SURGED in pod.labels)]
        stopping = sum(pod.terminating for pod in pods)
        controller = self.snapshot.workloads.get(workload) if workload else None
        return max(0, pods_wanted(controller) - len(pods) + stopping) if controller else stopping

    def _over_quota(self) -> Iterator[OverQuota]:
        usage = QuotaUsage(self.quotas)
        for workload, controller in sorted(self.snapshot.workloads.items(), key=lambda item: item[0]):
            if (owner := controller.controller) and owner.kind == "Deployment":  # its pods count as the Deployment's
                continue
            if missing := self.missing(workload):
                pod = missing_pod(workload, controller, self._pods_of.get(workload, ()))
                if usage.exceeded_by(pod):
                    yield OverQuota(workload, pod, missing)

    def ready_on_cordoned_nodes(self, workload: WorkloadId | None, apart_from: NodeSet) -> int:
        number = self.scheduler.node_filters.number
        nodes = (self.nodes.get(pod.spec.node_name) for pod in self._pods_of[workload] if pod.healthy)
        return sum(node.cordoned and not apart_from >> number[node.name] & 1 for node in nodes if node)

    def pdb_of(self, pod: Pod) -> str:
        """The key of the one PDB that counts it, if there is one."""
        covering = self._covering.get(pod.metadata.uid, ())
        return covering[0].key if len(covering) == 1 else ""

    def eviction(self, pod: Pod) -> Eviction:
        """For a pod that is neither finished nor terminating."""
        config, workload, healthy = self.config, self._workload_of(pod), pod.healthy
        pdbs = pdbs_of(pod, self._covering.get(pod.metadata.uid, ()))
        eviction = Eviction(
            pod=pod,
            new_pod=pod,
            workload=workload,
            tier=tier(pod, config),
            healthy=healthy,
            pdbs=pdbs,
            pdb=self.pdb_of(pod),
            needs_disruption=len(pdbs) == 1 and not config.disable_eviction and needs_disruption(pod, pdbs[0]),
        )
        if is_recreated(pod):
            self._add_replacement(eviction)
        return eviction

    def _add_replacement(self, eviction: Eviction) -> None:
        config, pod, untried = self.config, eviction.pod, False
        if controller := self._controller(pod):
            siblings = self._pods_of[eviction.workload]
            eviction.new_pod, untried = next_pod(pod, controller, siblings)
            eviction.predecessors = predecessors(pod, controller, siblings)
            eviction.failures_allowed = failures_allowed(controller, pod)
        new = eviction.new_pod
        eviction.recreated = True
        eviction.refusal = self._refusal(new)
        eviction.unmodelled = _UNTRIED if untried else self._unmodelled(new)
        eviction.pinned = pod.metadata.created_bound and self._pins(pod, controller)
        eviction.tolerates_cordon = new.tolerates(CORDON_TAINT)
        eviction.may_stay = (eviction.pinned or eviction.tolerates_cordon) and stays_if_it_returns(new, config)
        eviction.replacement = None if eviction.pinned else self.scheduler.replacement(new)
        if (config.wait_for_replacements or config.keep_one_ready) and eviction.healthy and is_replaced(pod):
            eviction.awaited = config.wait_for_replacements
            eviction.keeps_one = config.keep_one_ready and not config.gone_by and not eviction.pdbs
        if config.surges and eviction.healthy and is_deployment(eviction.workload):
            eviction.may_surge = config.surges_under(eviction.pdbs)

    def _controller(self, pod: Pod) -> Workload | None:
        """A Deployment's ReplicaSet is known only for a pod that was created with its node's name."""
        workloads = self.snapshot.workloads
        return workloads.get(owner) if workloads and (owner := controller_id(pod)) else None

    def _refusal(self, new: Pod) -> str:
        """The server's own answer overrules what reading suggests."""
        snapshot, spec, answers = self.snapshot, new.spec, self.dry_runs.replacements
        if answers and (answer := answers.get(template_of(new))) is not None:
            return answer
        if (
            spec.service_account_name
            and f"{new.namespace}/{spec.service_account_name}" in snapshot.missing_service_accounts
        ):
            return f"service account {spec.service_account_name} does not exist"
        if spec.priority_class_name in snapshot.missing_priority_classes:
            return f"priority class {spec.priority_class_name} does not exist"
        return self.quotas.unspecified(new) if snapshot.quotas else ""

    def _unmodelled(self, new: Pod) -> str:
        if new.spec.scheduler_name != DEFAULT_SCHEDULER:
            return f"uses the scheduler {new.spec.scheduler_name}"
        if new.spec.resource_claims:
            return "uses a ResourceClaim"
        for name, _ in requests(new.spec.scheduling) if self.snapshot.dra_resources else ():
            if name in self.snapshot.dra_resources:
                return f"asks for {name}, which DRA may serve"
        return self.scheduler.volumes.unmodelled(new) if new.spec.volumes else ""

    def _pins(self, pod: Pod, controller: Workload | None) -> bool:
        """Where the template cannot be read, it is taken to be what the pod was made from."""
        if controller:
            return controller.spec.template.spec.node_name == pod.spec.node_name
        kind = (owner := pod.controller) and WORKLOADS.get((owner.api_version, owner.kind))
        return not kind or kind.plural in self.snapshot.unreadable

    def own_webhook_wait(self, pod: Pod) -> Wait | None:
        if not self.snapshot.webhooks:
            return None
        # Kubernetes gives every namespace this label, which is the one that webhooks mostly go by.
        labels = {"kubernetes.io/metadata.name": pod.namespace}
        labels = next((item.labels for item in self.snapshot.namespaces if item.name == pod.namespace), labels)
        return own_webhook_wait(pod, self.snapshot.webhooks, self._services[pod.namespace], labels)

    def members_down(self, workload: WorkloadId) -> list[str]:
        """Those of a StatefulSet with no PDB, if they keep its Ready members from going."""
        controller = self.snapshot.workloads.get(workload)
        if not (controller and is_stateful_set(workload)):
            return []
        down = [pod.name for pod in self._pods_of[workload] if not pod.healthy]
        allowed = controller.spec.update_strategy.rolling_update.max_unavailable
        return members_to_await(self.ready[workload] + len(down), down, (), allowed)

    def surge_obstacle(self, eviction: Eviction) -> str:
        snapshot, pod = self.snapshot, eviction.pod
        deployment = snapshot.workloads.get(eviction.workload) if eviction.workload else None
        if deployment is None and "deployments" in snapshot.unreadable:
            deployment = Workload(pod.metadata)  # one with the default strategy
        if deployment is None or deployment.terminating:
            return "its Deployment is gone"
        claims = (snapshot.claims.get(f"{pod.namespace}/{name}") for name in pod.claims)
        services = services_of(pod, self._services[pod.namespace])
        return surge_obstacle(pod, deployment, eviction.pdbs, services, filter(None, claims))
