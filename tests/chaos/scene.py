"""The cluster under test, and what users and faults share.

Users work on the shared nodes, whose pools overlap. A fault of a node takes a rack of three nodes for itself.
"""

import asyncio
import itertools
import json
import random
import time
from contextlib import contextmanager
from dataclasses import dataclass

from tests.chaos.machines import Machines
from tests.chaos.watcher import (
    BY_HAND,
    DEFAULT_POOL,
    NEEDS_NO_DRAIN,
    PAIR,
    POWER_OFF,
    QUORUM,
    REBOOT,
    RESTRICTED,
    cordoned,
    ready,
    terminating,
)
from tests.support.controller import add_pool
from tests.support.triggers import add_rule
from vacate.errors import ApiError
from vacate.sandbox import manifests as m
from vacate.sandbox import sriov

MERGE = "application/merge-patch+json"
MAINTENANCES = "/apis/vacate.dev/v1alpha1/maintenances"
DENY = "chaos.example/deny"  # a policy denies the cordon of a node, and the creation of a Job, with this label
DENIAL = "the change freeze forbids it"
PATIENCE = 240  # seconds
SRIOV = "sriov"  # the one rule that lasts


@dataclass(frozen=True)
class Rack:
    name: str
    limit: int

    @property
    def nodes(self):
        return [f"{self.name}-{letter}" for letter in "abc"]


RACKS = [Rack(f"r{number}", 1 if number < 7 else 2) for number in range(11)]
SHARED = [f"n{number:02}" for number in range(14)]
_LABELS = {"left": SHARED[:6], "right": SHARED[6:12], "gpu": SHARED[4:8], QUORUM: SHARED[9:12], "shared": SHARED}
_LABELS |= {rack.name: rack.nodes for rack in RACKS}
_MAX_UNAVAILABLE = {"left": 2, "right": "50%", "gpu": 2} | {rack.name: rack.limit for rack in RACKS}
POOLS = {
    "left": (SHARED[:6], 2),
    "right": (SHARED[6:12], 3),
    "gpu": (SHARED[4:8], 2),
    "the control plane": (SHARED[9:12], 1),
    DEFAULT_POOL: (SHARED[12:], 1),
} | {rack.name: (rack.nodes, rack.limit) for rack in RACKS}
NODES = SHARED + [node for rack in RACKS for node in rack.nodes]
PODS = 14 + 2 * len(RACKS) + len(NODES)


class Scene:
    def __init__(self, cluster, proxy, watcher, journal, seed):
        self.cluster, self.proxy, self.watcher, self.journal = cluster, proxy, watcher, journal
        self._seed, self._numbers = seed, itertools.count()
        self.machines = Machines(self, self.rng("machines"))
        self._hooks, self.tokens_seen = [], set()
        self.api_is_down = False
        self.starting = asyncio.Semaphore(2)  # many commands that start at once would starve the leader of CPU
        self.replicas = {}  # of the controller, by name
        self.anchor = None  # a controller for pods that nothing recreates
        proxy.fault = self._intercept

    def rng(self, purpose):
        return random.Random(f"{purpose} {self._seed}")

    def name(self, prefix):
        return f"{prefix}-{next(self._numbers)}"

    def config(self, replica):
        job = m.template("step", annotations=m.behaviour(run_for="300ms"), restartPolicy="Never")
        names = ("patch", "firmware", NEEDS_NO_DRAIN, POWER_OFF, REBOOT, RESTRICTED)
        actions = {name: {"command": self.machines.command(name)} for name in names}
        actions[RESTRICTED]["nodeSelector"] = {"matchLabels": {"no-such": "node"}}
        refused = m.template("step", {DENY: ""}, restartPolicy="Never")
        actions |= {"call": self.machines.endpoint(f"by/{replica}"), "healthy": self.machines.endpoint("health")}
        return {"actions": actions | {"job": {"job": job}, "refused": {"job": refused}}, "allowOutOfService": True}

    async def build(self):
        cluster = self.cluster
        await asyncio.gather(
            sriov.install(cluster.client),
            *(cluster.add_nodes(name, labels=_labels_of(name), providerID=self.name("metal:///m")) for name in NODES),
            *(
                add_pool(cluster, name, nodeSelector={"matchLabels": {name: ""}}, maxUnavailable=limit)
                for name, limit in _MAX_UNAVAILABLE.items()
            ),
            cluster.add_global(
                *_policy("", "nodes", f"'{DENY}' in object.metadata.labels && has(object.spec.unschedulable)"),
                *_policy("batch", "jobs", f"'{DENY}' in object.spec.template.metadata.labels"),
            ),
        )
        slow = {"annotations": m.behaviour(start_after="300ms", stop_after="100ms")}
        shared = slow | {"nodeSelector": {"shared": ""}}
        # A StatefulSet's pod that is back before the disruption controller has seen it go counts as evicted for 2m.
        stateful = shared | {"annotations": m.behaviour(start_after="300ms", stop_after="2s")}
        self.anchor, *_ = await cluster.add(
            m.manifest("v1", "ConfigMap", "anchor"),
            *(m.deployment("web", 8, **shared), m.budget("web", maxUnavailable=2)),
            *(m.stateful_set("db", 3, **stateful), m.budget("db", minAvailable=2)),
            m.deployment("pair", 2, labels={PAIR: ""}, **shared),
            m.deployment("single", 1, **shared),
            *(m.deployment(r.name, 2, labels={PAIR: ""}, nodeSelector={r.name: ""}, **slow) for r in RACKS),
            m.daemon_set("agent", annotations=m.behaviour(stale_for="100ms", restart_after="700ms")),
            *(sriov.node_state(node) for rack in RACKS if rack.limit > 1 for node in rack.nodes),
            *(sriov.pool_config(rack.name, {rack.name: ""}, maxUnavailable=3) for rack in RACKS),
            running=PODS,
        )
        await add_rule(cluster, SRIOV, {"sriov": {"namespace": cluster.namespace}})

    @contextmanager
    def hooked(self, hook):
        """Within the block, `hook` sees every request that Vacate sends, as a fault of the proxy does."""
        self._hooks.append(hook)
        try:
            yield
        finally:
            self._hooks.remove(hook)

    async def _intercept(self, call):
        self.tokens_seen.add(call.token)
        self.watcher.saw_request(call.method, call.path, call.body)
        for hook in list(self._hooks):
            if (response := await hook(call)) is not None:
                return response
        return None

    async def tick(self):
        while True:
            await self.journal.note("tick")
            # A soak's requests would fill the memory. A watch lasts 30 s.
            self.proxy.calls[:] = [call for call in self.proxy.calls if call.time > time.monotonic() - 40]
            await asyncio.sleep(1)

    async def until(self, check, what):
        """Waits on what the watcher has seen, which costs the API server nothing."""
        give_up = time.monotonic() + PATIENCE
        while not (result := check()):
            assert time.monotonic() < give_up, f"timed out waiting for {what}"
            await asyncio.sleep(0.05)
        return result

    async def caught_up(self):
        revision = await self.journal.note("tick")
        await self.until(lambda: self.journal.revision >= revision, "the watcher to catch up")

    async def until_heartbeats(self, node, count):
        """Gives Vacate time to do the wrong thing, at the pace of the machine. The node must be cordoned."""
        watcher, target = self.watcher, self.watcher.heartbeats[node] + count
        await self.until(lambda: watcher.heartbeats[node] >= target or not cordoned(watcher.nodes[node]), "heartbeats")

    def is_settled(self, nodes, pods):
        """The nodes are in service, and have so many pods, all Ready."""
        found = [pod for node in nodes for pod in self.watcher.pods_on(node)]
        in_service = all(ready(self.watcher.nodes[n]) and not cordoned(self.watcher.nodes[n]) for n in nodes)
        return in_service and len(found) == pods and all(ready(pod) and not terminating(pod) for pod in found)

    # The test's own requests, which pass the proxy by.

    async def api(self, method, path, body=None, *, tolerate=(), **query):
        content_type = MERGE if method == "PATCH" else "application/json"
        try:
            return json.loads(await self.cluster.client.request(method, path, body, query, content_type))
        except ApiError as error:
            # A request that the API server stored just before it was killed is sent again.
            if error.code not in (*tolerate, {"POST": 409, "DELETE": 404}.get(method)):
                raise

    async def patch_node(self, name, patch):
        return await self.api("PATCH", f"/api/v1/nodes/{name}", patch, fieldManager="kubectl")

    async def delete_node(self, name):
        """With its pods, as Kubernetes does, but only after 40 s. Return what it was."""
        node = self.watcher.nodes[name]
        await self.api("DELETE", f"/api/v1/nodes/{name}")
        await self.caught_up()
        while pods := self.watcher.pods_on(name):
            for pod in pods:
                path = "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
                await self.api("DELETE", path, options, tolerate=(409,))
            await self.caught_up()
        return node

    async def register(self, name, same_as=None, labels=None):
        """A Node for the machine of an earlier one, or else for a new machine."""
        machine = same_as["spec"]["providerID"] if same_as else self.name("metal:///m")
        await self.api("POST", "/api/v1/nodes", m.node(name, _labels_of(name) | (labels or {}), providerID=machine))
        await self.caught_up()

    async def power_on(self, name):
        await self.patch_node(name, {"metadata": {"annotations": m.behaviour(power=None, not_ready_after=None)}})

    async def cordon_by_hand(self, name, cordon=True):
        """As `kubectl cordon` and `kubectl uncordon` do."""
        marked = {"annotations": {BY_HAND: self.name("edit")}}
        await self.patch_node(name, {"metadata": marked, "spec": {"unschedulable": cordon or None}})

    async def add_pod(self, node, *, owned=True, **options):
        """Return its path."""
        pod, path = m.pod(self.name("pod"), node, **options), f"/api/v1/namespaces/{self.cluster.namespace}/pods"
        if owned:
            owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "anchor", "uid": self.anchor.uid}
            pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        await self.api("POST", path, pod)
        return f"{path}/{pod['metadata']['name']}"


def _labels_of(node):
    return {key: "" for key, nodes in _LABELS.items() if node in nodes}


def _policy(group, resource, denied):
    version, name = "admissionregistration.k8s.io/v1", f"deny-{resource}"
    rule = {"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": [resource]}
    spec = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": f"!({denied})", "message": DENIAL}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return (
        m.manifest(version, "ValidatingAdmissionPolicy", name, spec=spec),
        m.manifest(version, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    )
