"""Counts the work that drains destroy, from their events."""

from vacate.api.maintenance import LostWork
from vacate.drain.events import Event
from vacate.kube.informer import Informer
from vacate.kube.objects import Pod
from vacate.tenants.index import Tenants
from vacate.tenants.work import Risk


class Losses:
    """`pods` holds all of the cluster's. Two drains of one node each need their own."""

    def __init__(self, tenants: Tenants, pods: Informer[Pod]) -> None:
        self._tenants, self._pods = tenants, pods
        self._at_risk: dict[str, Risk | None] = {}  # by the key of the pod being evicted

    def caused_by(self, event: Event) -> LostWork | None:
        """Give it every event."""
        if event.type in ("evicting", "deleting") and (pod := self._pods.get(event.pod)):
            # Read before the request: by its reply, a gang's controller may have deleted the other pods.
            self._at_risk[event.pod] = self._tenants.at_risk(pod)
        elif event.type == "terminating" and (risk := self._at_risk.pop(event.pod, None)):
            return self._tenants.note_lost(risk, event.time)
        return None
