"""Counts harm and needless stops, from the API server's JSON. It imports nothing of Vacate's.

Harm: a bad update reaches a node after its damage could be seen, or a workload goes down that could have been spared.
A needless stop: a good update does not finish, or runs narrower than allowed.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

SCALE_DOWN = "ToBeDeletedByClusterAutoscaler"
GRACE_SECONDS = 2.0  # for a watch to deliver, and a command to start
WITHDRAWN_SECONDS = 15.0  # a pod that is deleted sooner, as by a scale-down, has shown nothing


def condition(item, kind):
    return next((entry for entry in item.get("status", {}).get("conditions", ()) if entry["type"] == kind), {})


def is_serving(pod):
    return bool(pod) and condition(pod, "Ready").get("status") == "True" and "deletionTimestamp" not in pod["metadata"]


def app_of(pod):
    return pod["metadata"]["labels"]["app"]


@dataclass
class Judge:
    """Of one fleet. Every call takes the time, in seconds."""

    floors: dict  # by app: the Ready pods that it could keep throughout
    width: int  # how many nodes a good update should reach at once; 0 if that cannot be said
    harm: list = field(default_factory=list)
    stops: list = field(default_factory=list)
    updated: list = field(default_factory=list)
    _pods: dict = field(default_factory=dict)
    _nodes: dict = field(default_factory=dict)
    _moved: set = field(default_factory=set)  # apps
    _disturbed_at: dict = field(default_factory=lambda: defaultdict(lambda: -math.inf))  # by app
    _refusing: set = field(default_factory=set)  # nodes on which no pod runs
    _damaged: set = field(default_factory=set)
    _seen_at: float = math.inf
    _widest: int = 0

    def saw_node(self, name, node):
        self._nodes[name] = node
        self._widest = max(
            self._widest, sum(bool(item and item["spec"].get("unschedulable")) for item in self._nodes.values())
        )

    def saw_pod(self, uid, pod, now):
        old, self._pods[uid] = self._pods.get(uid), pod
        if is_serving(old) and not is_serving(pod):
            app = app_of(old)
            if pod and condition(pod, "DisruptionTarget").get("reason") == "EvictionByEvictionAPI":
                self._moved.add(app)
                self._check_floor(app, f"the eviction of {old['metadata']['name']}", now)
            else:
                self._disturbed_at[app] = now
        self._look_for_failing_pods(now)

    def _check_floor(self, app, cause, now, without=""):
        serving = [pod for pod in self._pods.values() if is_serving(pod) and app_of(pod) == app]
        left = sum(pod["spec"]["nodeName"] != without for pod in serving)
        if left < self.floors.get(app, 0) and now > self._disturbed_at[app] + GRACE_SECONDS:
            self.harm.append(f"{cause} left {app} with {left} Ready pods")

    def _look_for_failing_pods(self, now):
        failing = [
            pod
            for pod in (filter(None, self._pods.values()) if self._refusing else ())
            if pod["spec"].get("nodeName") in self._refusing and app_of(pod) in self._moved & self.floors.keys()
            if not is_serving(pod) and "deletionTimestamp" not in pod["metadata"]
        ]
        for pod in failing:
            self.damage_shows(pod["spec"]["nodeName"], now, late=pod["status"]["phase"] == "Running")
        if self._refusing and not failing and now < self._seen_at + WITHDRAWN_SECONDS:
            self._seen_at, self._damaged = math.inf, set()

    def update_starts(self, node, now):
        if now > self._seen_at + GRACE_SECONDS:
            self.harm.append(f"the update reached {node} {now - self._seen_at:.0f} s after its damage could be seen")
        if node in self.updated:
            self.harm.append(f"{node} was updated twice")
        self.updated.append(node)
        for app in {app_of(pod) for pod in self._pods.values() if is_serving(pod) and pod["spec"]["nodeName"] == node}:
            self._check_floor(app, f"the update of {node}", now, without=node)

    def refuses_pods(self, node):
        """Nothing shows until a pod that has been moved is there."""
        self._refusing.add(node)

    def damage_shows(self, node, now, *, late):
        """Trouble that comes later is the update's if it shows on the first node, or on two."""
        present = self._nodes.get(node, {"spec": {}})
        if late and (not present or any(taint["key"] == SCALE_DOWN for taint in present["spec"].get("taints", ()))):
            return  # it was well when the autoscaler took it
        self._damaged.add(node)
        if not late:
            self._seen_at = min(self._seen_at, now - GRACE_SECONDS * (node not in self._refusing))
        elif node == self.updated[0] or len(self._damaged) > 1:
            self._seen_at = min(self._seen_at, now)

    def good_update_ends(self, nodes, failure):
        """`nodes` are those that it was to reach."""
        present = [name for name in nodes if self._nodes.get(name)]
        left = [name for name in present if name not in self.updated or self._nodes[name]["spec"].get("unschedulable")]
        if failure or left:
            self.stops.append(f"it did not finish {left}: {failure}")
        elif self._widest < self.width:
            self.stops.append(f"it took {self._widest} nodes at once, of {self.width} allowed")
