"""Counts the work that drains destroy, from their events."""

from collections import defaultdict

from vacate.api.maintenance import LostWork
from vacate.drain.events import Event
from vacate.kube.informer import Informer
from vacate.kube.objects import Pod
from vacate.tenants.index import Tenants
from vacate.tenants.work import Risk


class Losses:
    """`pods` holds all of the cluster's."""

    def __init__(self, tenants: Tenants, pods: Informer[Pod]) -> None:
        self._tenants, self._pods = tenants, pods
        self._at_risk: dict[str, Risk | None] = {}  # by the key of the pod being evicted
        self._counted: set[str] = set()  # UIDs
        self.by_node: defaultdict[str, list[LostWork]] = defaultdict(list)

    def on_event(self, event: Event) -> None:
        if event.type in ("evicting", "deleting") and (pod := self._pods.get(event.pod)):
            # Read before the request: by its reply, a gang's controller may have deleted the other pods.
            self._at_risk[event.pod] = self._tenants.at_risk(pod)
        elif event.type == "terminating":
            risk = self._at_risk.pop(event.pod, None)
            if lost := risk and risk.lost(event.time, self._counted):
                self.by_node[event.node].append(lost)
                self._tenants.note_restarts([lost])

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and not new and not self._at_risk:
            self._counted.discard(old.uid)

    def forget(self, key: str) -> None:
        """The pod's eviction has been given up."""
        self._at_risk.pop(key, None)
