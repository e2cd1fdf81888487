"""Builds a random cluster from a seed: a namespace, and nodes that only its pods tolerate and select.

Each has a few random workloads, and one named `subject` that is made for the seed's topic. In every second round of
the topics, the subject is sure to get that topic's finding. In the other rounds it is left to chance.
"""

import asyncio
import random
import time

from tests.planning import snapshots
from tests.planning.snapshots import HOST, ZONE
from tests.support.policies import PATIENCE, add_quota, until_pod_refused
from vacate import DrainOptions
from vacate.clock import utcnow
from vacate.drain.waits import is_overdue
from vacate.kube import kinds
from vacate.kube.objects import namespace_of
from vacate.sandbox import manifests as m
from vacate.sandbox import stage
from vacate.sandbox.kubelet import LEASE_NAMESPACE

# The code of the finding that shows that a topic was reached, and what that finding must name.
TOPICS = {
    "quota": ("ReplacementRefused", "exceed quota"),
    "quota on limits": ("ReplacementRefused", "limits.memory"),
    "service account": ("ReplacementRefused", "account"),
    "priority class": ("ReplacementRefused", "priority"),
    "Pod Security": ("ReplacementRefused", "podsecurity"),
    "denied eviction": ("EvictionDenied", ""),
    "OrderedReady": ("OrderedReady", "subject-0"),
    "changed template": ("NoRoom", "cpu"),
    "pod affinity": ("NoRoom", "pod affinity"),
    "attach limit": ("NoRoom", "volume attachments"),
    "Pending pod": ("NoRoom", "scheduled first"),
    "preemption": ("Preemption", "filler"),
}
GPU, SLOT = "example.com/gpu", "example.com/slot"  # only the subject and its rivals ask for slots
TAINT = {"key": "dedicated", "value": "x", "effect": "NoSchedule"}
_REFUSE_NEW_PODS = ("quota", "quota on limits", "service account", "priority class")
_ADMISSION = "admissionregistration.k8s.io/v1"


def eviction_policy():
    """Denies the subject's eviction in a namespace labelled `evictions=denied`."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}
    check = {"expression": "!request.name.startsWith('subject')", "message": "the subject stays"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    where = {"namespaceSelector": {"matchLabels": {"evictions": "denied"}}}
    binding = {"policyName": "stay", "validationActions": ["Deny"], "matchResources": where}
    return (
        m.manifest(_ADMISSION, "ValidatingAdmissionPolicy", "stay", spec=policy),
        m.manifest(_ADMISSION, "ValidatingAdmissionPolicyBinding", "stay", spec=binding),
    )


def taking_a_slot(cpu="0", **fields):
    return [snapshots.container({"cpu": cpu}, limits={SLOT: "1"}, **fields)]


def nudge():
    """A patch that only makes the object's controller look at it again."""
    return {"metadata": {"annotations": {"nudged": str(time.monotonic())}}}


class Tenant:
    """A namespace and its nodes, which share a control plane with others. `pods` and `pdbs` are informers."""

    def __init__(self, client, pods, pdbs, namespace):
        self.client, self._pods, self._pdbs, self.namespace = client, pods, pdbs, namespace
        self._own = {"key": "tenant", "value": namespace, "effect": "NoSchedule"}
        self._cluster_scoped = []
        self.longest_standstill = 0  # in rounds of the canary
        self.stuck = ""  # the UID of a pod that never stops

    def pods(self, app=""):
        return [pod for pod in self._pods.by(namespace_of, self.namespace) if app in ("", pod.labels["app"])]

    def budgets(self):
        return self._pdbs.by(namespace_of, self.namespace)

    def node_name(self, name):
        return f"{self.namespace}-{name}"

    def node(self, name, labels, size, taints=()):
        return m.node(self.node_name(name), labels | {"tenant": self.namespace}, size, taints=[self._own, *taints])

    def workload(self, make, app, replicas, tolerations=(), nodeSelector=None, **spec):
        selector = {"tenant": self.namespace} | (nodeSelector or {})
        spec |= {"tolerations": [self._own, *tolerations], "nodeSelector": selector}
        # A StatefulSet's pod that is back before the disruption controller has seen it go counts as disrupted for 2m.
        return make(app, replicas, annotations=m.behaviour(start_after="300ms", stop_after="1s"), **spec)

    async def open(self):
        await self.client.create(kinds.NAMESPACES, {"metadata": {"name": self.namespace}})
        await self.add(m.manifest("v1", "ServiceAccount", "default"))

    async def add(self, *objects):
        await stage.create(self.client, *objects, namespace=self.namespace)

    async def add_global(self, *objects):
        self._cluster_scoped += objects
        await stage.create(self.client, *objects)

    async def until(self, check, what):
        async def checked():
            return check()

        await stage.until(checked, f"{what} in {self.namespace}", PATIENCE)

    async def until_settled(self, ready, pdbs=0):
        """Wait until so many pods are Ready, and so many PDBs have counted them."""

        def settled():
            healthy = [pod for pod in self.pods() if pod.healthy]
            counted = [
                pdb.status.observed_generation and pdb.status.current_healthy == sum(map(pdb.selects, healthy))
                for pdb in self.budgets()
            ]
            return len(healthy) == ready and len(counted) == pdbs and all(counted)

        await self.until(settled, f"{ready} Ready pods")

    async def wake_controllers(self):
        """After a refused pod, a controller backs off for up to 1,000 seconds, unless its object changes."""
        for kind in (kinds.REPLICA_SETS, kinds.STATEFUL_SETS):
            for item in await self.client.list(kind, self.namespace):
                if len(self.pods(item.labels.get("app", item.name))) < item.spec.replicas:
                    await self.client.patch(kind, item.name, nudge(), self.namespace)

    async def remove(self):
        """Deleting the namespace would cost more than all the rest."""
        client, at_once = self.client, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        makers = (kinds.DEPLOYMENTS, kinds.STATEFUL_SETS, kinds.REPLICA_SETS)
        for kind in (kinds.PDBS, kinds.QUOTAS, *makers, kinds.PODS, kinds.VOLUME_CLAIMS):
            await client.request("DELETE", kind.path(self.namespace), at_once)
        for item in self._cluster_scoped:
            await client.delete(stage.kind_of(item), item["metadata"]["name"])
            if item["kind"] == "Node":
                await client.delete(kinds.LEASES, item["metadata"]["name"], LEASE_NAMESPACE)


class RandomCluster(Tenant):
    def __init__(self, client, pods, pdbs, seed):
        super().__init__(client, pods, pdbs, f"seed-{seed}")
        self._rng = rng = random.Random(seed)
        round_, number = divmod(seed, len(TOPICS))
        self.topic, self.sure = list(TOPICS)[number], round_ % 2 == 0
        self.target, self._driver = self.node_name("n0"), f"{self.namespace}.example.com"
        self._claims, self._running = set(), 0
        self.options = DrainOptions(
            delete_emptydir_data=rng.random() < 0.9,
            surge=self._either(False, rng.random() < 0.5),
            wait_for_replacements=rng.random() < 0.2,
        )
        # Reading cannot show these two.
        asks = self.topic in ("Pod Security", "denied eviction")
        self.dry_run = "server" if asks else rng.choice(("none", "server"))

    def _either(self, sure, *others):
        return sure if self.sure else self._rng.choice((sure, *others))

    def reaches_its_topic(self, plan):
        code, words = TOPICS[self.topic]
        found = (item for item in plan.findings if item.code == code and item.object.endswith("/subject"))
        return any(words in item.message.lower() for item in found)

    async def build(self):
        rng = self._rng
        await self.open()
        await self.add_global(m.manifest("scheduling.k8s.io/v1", "PriorityClass", self.namespace, value=10))
        await self._add_subject()
        await self._add_nodes(*(self._random_node(f"n{number}") for number in range(1, rng.randint(2, 3))))
        apps = [f"app{number}" for number in range(rng.randint(1, 3))]
        for app in apps:
            await self._add_random_workload(app)
        # A pod's change wakes only one of its PDBs, so no pod may change under overlapping ones.
        await self.until_settled(self._running)
        pdbs = [pdb for app in ("subject", *apps) for pdb in self._random_pdbs(app)]
        await self.add(*pdbs)
        await self.until_settled(self._running, len(pdbs))
        if unready := self._pod_to_make_unready(pdbs):
            await self._make_unready(unready)
            await self.until_settled(self._running - 1, len(pdbs))
        await self._change_the_rules()
        if self.topic in _REFUSE_NEW_PODS and not self.sure and rng.random() < 0.6:
            await self._want_one_more(rng.choice(("subject", *apps)) if self.topic == "quota" else "subject")

    def _pod_to_make_unready(self, pdbs):
        if self.topic == "OrderedReady" and self._either(True, False):
            return next(pod for pod in self.pods() if pod.name == "subject-0")
        overlapping = {
            pdb["metadata"]["name"].removesuffix("-too") for pdb in pdbs if "-too" in pdb["metadata"]["name"]
        }
        pods = (pod for pod in self.pods() if pod.healthy and pod.labels["app"] not in overlapping)
        pods = sorted((pod for pod in pods if not (self.sure and pod.labels["app"] == "subject")), key=lambda p: p.name)
        return self._rng.choice(pods) if pods and self._rng.random() < 0.35 else None

    async def _make_unready(self, pod):
        """A StatefulSet's pod may get stuck Terminating instead."""
        stuck = pod.controller.kind == "StatefulSet" and self._rng.random() < 0.6
        patch = {"metadata": {"annotations": m.behaviour(ready="false", stop_after="never" if stuck else "1s")}}
        await self.client.patch(kinds.PODS, pod.name, patch, self.namespace)
        if stuck:
            self.stuck = pod.uid
            await self.client.delete(kinds.PODS, pod.name, self.namespace, gracePeriodSeconds=1)
            await self.until(lambda: any(is_overdue(item, utcnow()) for item in self.pods()), "it to be overdue")

    def _random_node(self, name):
        rng = self._rng
        labels = {ZONE: rng.choice("xyz"), "disk": rng.choice(("ssd", "hdd"))}
        size = {"cpu": rng.choice("2358"), "pods": rng.choice(("3", "20", "20")), GPU: rng.choice("013")}
        return self.node(name, labels, size | {SLOT: self._either("0", "1")}, [TAINT] if rng.random() < 0.2 else [])

    async def _add_nodes(self, *nodes):
        for name in (node["metadata"]["name"] for node in nodes):
            if self.topic == "attach limit" and name != self.target:
                driver = {"name": self._driver, "nodeID": name, "allocatable": {"count": self._either(0, 1, 2)}}
                await self.add_global(m.manifest("storage.k8s.io/v1", "CSINode", name, spec={"drivers": [driver]}))
        await self.add_global(*nodes)

    async def _add_subject(self):
        """Its pods land on the target, because the node `spare` comes later or has no slot left."""
        rng, topic = self._rng, self.topic
        replicas = (
            1 if topic in ("attach limit", "Pending pod") else rng.randint(2 if topic == "OrderedReady" else 1, 3)
        )
        workload = await self._subject(replicas)
        slots = {"OrderedReady": 1, "pod affinity": 0}.get(topic, self._either(replicas, 1, 4))
        target = self.node("n0", {ZONE: "x", "disk": "ssd"}, {"cpu": "16", GPU: "8", SLOT: "8"})
        spare = self.node("spare", {ZONE: "x"}, {"cpu": "4", SLOT: str(slots)})
        on_spare = {"nodeSelector": {HOST: self.node_name("spare")}}
        if topic in ("OrderedReady", "pod affinity"):
            await self._add_nodes(spare)
            if topic == "pod affinity":
                await self._run(self.workload(m.deployment, "anchor", 1, **on_spare))
            await self.add(workload)
            await self._until_bound("subject", slots)
            await self._add_nodes(target)
            await self._until_bound("subject", replicas)
            self._running += replicas
            await self._add_nodes(self.node("other", {ZONE: self._either("y", "x")}, {"cpu": "4", SLOT: "3"}))
            return
        await self._add_nodes(target)
        await self._run(workload)
        await self._add_nodes(spare)
        rival = on_spare | {"containers": taking_a_slot()}
        if topic == "preemption":
            await self._run(self.workload(m.deployment, "filler", slots, **rival))
        elif topic == "Pending pod":  # it can be scheduled as soon as the subject has left the zone
            await self.add(
                self.workload(m.deployment, "rival", 1, affinity=snapshots.shunning("subject", ZONE), **rival)
            )
            await self.until(lambda: any(pod.unschedulable for pod in self.pods("rival")), "a Pending pod")

    async def _subject(self, replicas):
        rng, topic = self._rng, self.topic
        spec = {"containers": taking_a_slot()}
        if topic != "Pending pod":  # with this class, nothing preempts it while the cluster is built
            spec = {"containers": taking_a_slot(self._either("0", "1")), "priorityClassName": self.namespace}
        if topic == "service account":
            await self.add(m.manifest("v1", "ServiceAccount", "own"))
            spec["serviceAccountName"] = "own"
        elif topic == "Pod Security":
            spec["hostPID"] = self._either(True, False)
        elif topic == "pod affinity":
            spec["affinity"] = snapshots.near("anchor", ZONE)
        elif topic == "attach limit":
            spec["volumes"] = await self._mounting("own", "xyz")
        stateful = topic in ("OrderedReady", "changed template") or rng.random() < 0.3
        return (
            self._stateful_set("subject", replicas, topic == "OrderedReady", spec)
            if stateful
            else (self.workload(m.deployment, "subject", replicas, **spec))
        )

    def _stateful_set(self, app, replicas, ordered, spec):
        workload = self.workload(m.stateful_set, app, replicas, **spec)
        policy = "OrderedReady" if ordered else "Parallel"
        workload["spec"] |= {"podManagementPolicy": policy, "updateStrategy": {"type": "OnDelete"}}
        return workload

    async def _run(self, workload):
        await self.add(workload)
        await self._until_bound(workload["metadata"]["name"], workload["spec"]["replicas"])
        self._running += workload["spec"]["replicas"]

    async def _until_bound(self, app, count):
        await self.until(lambda: sum(bool(pod.spec.node_name) for pod in self.pods(app)) == count, f"{count} of {app}")

    async def _random_spec(self, app):
        rng, one = self._rng, {"cpu": "1"}
        policy = rng.choice(("Honor", "Ignore"))
        sidecar = snapshots.container(one, "side", restartPolicy="Always")
        rules = [
            {"containers": snapshots.asking(cpu=rng.choice(("500m", "1", "2")))},
            {"initContainers": [snapshots.container({"cpu": "2"}, "init")]},
            {"initContainers": [sidecar, snapshots.container(one, "init")]},
            {"containers": [snapshots.container(limits={GPU: "1"})]},
            {"containers": snapshots.listening(8080)},
            {"tolerations": [TAINT]},
            {"nodeSelector": {"disk": "ssd"}},
            {"affinity": snapshots.requiring(ZONE, "NotIn", rng.choice("yz"))},
            {"affinity": snapshots.shunning(rng.choice((app, app, "app0")), rng.choice((HOST, ZONE)))},
            {"topologySpreadConstraints": snapshots.spread(app, rng.choice((HOST, ZONE)), nodeTaintsPolicy=policy)},
            {"volumes": "zonal"},
            {"affinity": snapshots.near("app0", rng.choice((HOST, ZONE)))},
        ]
        spec = {}
        for rule in rng.sample(rules, rng.randint(1, 2)):
            spec |= rule
        if "volumes" in spec:
            spec["volumes"] = await self._mounting("zonal", "x")
        if rng.random() < 0.04:
            spec |= {"tolerations": snapshots.TOLERATE_CORDON, "nodeSelector": {HOST: self.target}}
        if rng.random() < 0.1:
            spec["volumes"] = [{"name": "scratch", "emptyDir": {}}]
        affinity = spec.setdefault("affinity", {})
        affinity["nodeAffinity"] = affinity.get("nodeAffinity", {}) | m.prefer(self.target)["nodeAffinity"]
        # Only the first may outrank the others, so that none is preempted while the cluster is built.
        return spec | {"priorityClassName": self.namespace if app == "app0" and rng.random() < 0.5 else ""}

    def _random_pdbs(self, app):
        rng = self._rng
        limits = [{"maxUnavailable": 1}] * 8 + [{"maxUnavailable": "50%"}] * 2 + [{"minAvailable": n} for n in (1, 2)]
        if app == "subject" and self.sure:  # its first eviction must go through
            return [m.budget(app, maxUnavailable=1)] if rng.random() < 0.65 else []
        pdbs = [m.budget(app, **rng.choice(limits))] if rng.random() < 0.65 else []
        return (
            [*pdbs, m.budget(f"{app}-too", app, maxUnavailable=1)] if app != "subject" and rng.random() < 0.03 else pdbs
        )

    async def _mounting(self, name, zones):
        """The volumes of a pod that mounts this claim, which is bound first."""
        if name not in self._claims:
            self._claims.add(name)
            shared, size = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}, {"storage": "1Gi"}
            source = {"csi": {"driver": self._driver, "volumeHandle": name}}
            where = {"nodeAffinity": {"required": snapshots.node_terms(ZONE, "In", *zones)}}
            volume = f"{self.namespace}-{name}"
            spec = shared | source | where | {"capacity": size}
            await self.add_global(m.manifest("v1", "PersistentVolume", volume, spec=spec))
            claim = shared | {"resources": {"requests": size}, "volumeName": volume}
            await self.add(m.manifest("v1", "PersistentVolumeClaim", name, spec=claim))

            async def bound():
                await asyncio.sleep(0.5)
                # After a write conflict, the binder sleeps for 15 seconds unless the claim changes.
                claim = await self.client.patch(kinds.VOLUME_CLAIMS, name, nudge(), self.namespace)
                return "pv.kubernetes.io/bind-completed" in claim.annotations

            await stage.until(bound, f"claim {name} to be bound", PATIENCE)
        return snapshots.mounting(name)

    async def _add_random_workload(self, app):
        """Scale it down to the replicas that found a node."""
        rng, spec = self._rng, await self._random_spec(app)
        wanted, stateful = rng.randint(1, 4), rng.random() < 0.33
        ordered = stateful and rng.random() < 0.6
        if stateful:
            await self.add(self._stateful_set(app, wanted, ordered, spec))
        else:
            await self.add(self.workload(m.deployment, app, wanted, **spec))

        async def fits():
            nonlocal wanted
            pods = self.pods(app)
            complete = len(pods) == wanted or (ordered and len(pods) < wanted and any(p.unschedulable for p in pods))
            if not complete or not all(pod.spec.node_name or pod.unschedulable for pod in pods):
                return False
            placed = sum(bool(pod.spec.node_name) for pod in pods)
            if placed < wanted:
                wanted, kind = placed, kinds.STATEFUL_SETS if stateful else kinds.DEPLOYMENTS
                await self.client.patch(kind, app, {"spec": {"replicas": wanted}}, self.namespace)
            return placed == len(pods)

        await stage.until(fits, f"the pods of {app} to be scheduled", PATIENCE)
        self._running += wanted

    async def _change_the_rules(self):
        """Make a change that leaves the running pods alone, but bears on their eviction or their replacements."""
        client, namespace = self.client, self.namespace
        match self.topic:
            case "quota":
                pods = sum(not pod.terminating for pod in self.pods())  # a quota does not count an overdue one
                await add_quota(self, {"pods": str(self._either(0, pods, pods, pods - 1))})
            case "quota on limits":
                await add_quota(self, {"limits.memory": "1Ti"}, "must specify")
            case "service account":
                await client.delete(kinds.SERVICE_ACCOUNTS, "own", namespace)
                await until_pod_refused(self, "service account", m.pod("probe", serviceAccountName="own"))
            case "priority class":
                await client.delete(kinds.PRIORITY_CLASSES, namespace)
                await until_pod_refused(self, "PriorityClass", m.pod("probe", priorityClassName=namespace))
            case "Pod Security":  # it also forbids host ports
                await self.label_namespace({"pod-security.kubernetes.io/enforce": "baseline"})
                await until_pod_refused(self, "PodSecurity", m.pod("probe", hostPID=True))
            case "denied eviction":
                await self.label_namespace({"evictions": "denied"})
                eviction = m.manifest("policy/v1", "Eviction", "subject-probe")
                await until_pod_refused(self, "the subject stays", eviction, "/subject-probe/eviction")
            case "changed template":
                for old in await client.list(kinds.STATEFUL_SETS, namespace):
                    await self._change_template(old, self._either("9", "100m", "3"))

    async def _want_one_more(self, app):
        """Its controller is refused that pod. A PDB learns of a new size only when it or one of its pods changes."""
        client, namespace = self.client, self.namespace
        for kind in (kinds.DEPLOYMENTS, kinds.STATEFUL_SETS):
            if workload := await client.find(kind, app, namespace):
                await client.patch(kind, app, {"spec": {"replicas": workload.spec.replicas + 1}}, namespace)

        async def counted():
            await asyncio.sleep(0.25)
            pdbs = [await client.patch(kinds.PDBS, pdb.name, nudge(), namespace) for pdb in self.budgets()]
            sized = (pdb for pdb in pdbs if pdb.spec.max_unavailable and any(map(pdb.selects, self.pods(app))))
            return all(pdb.status.expected_pods > len(self.pods(app)) for pdb in sized)

        await stage.until(counted, f"the PDBs of {app} to learn its size", PATIENCE)

    async def label_namespace(self, labels):
        await self.client.patch(kinds.NAMESPACES, self.namespace, {"metadata": {"labels": labels}})

    async def _change_template(self, old, cpu):
        patch = {"spec": {"template": {"spec": {"containers": snapshots.asking(cpu=cpu)}}}}
        await self.client.patch(kinds.STATEFUL_SETS, old.name, patch, self.namespace)

        async def revised():
            new = await self.client.get(kinds.STATEFUL_SETS, old.name, self.namespace)
            return new.status.update_revision != old.status.update_revision

        await stage.until(revised, "a new revision", PATIENCE)
