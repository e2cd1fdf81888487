"""Shows other tools which nodes are held: Kubernetes' lifecycle conditions on each node, and a metric."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec
from prometheus_client import Gauge

from vacate.api.maintenance import Maintenance, MaintenanceStatus, node_name_of
from vacate.clock import utcnow
from vacate.errors import VacateError
from vacate.kube.informer import Informer
from vacate.kube.objects import Condition
from vacate.maintenance.cache import Cache
from vacate.maintenance.node_conditions import Wanted, publish_conditions
from vacate.text import name_some

_REASON = "VacateMaintenance"

log = logging.getLogger("vacate.controller")
HELD_SECONDS = Gauge("vacate_node_held_seconds", "How long Maintenances have kept a node cordoned.", ["node"])


def _true_while(kind: str, check: Callable[[Maintenance], object]) -> Wanted:
    """Otherwise it is absent. Others write these conditions too, and a False of ours would overwrite their True."""

    def wanted(maintenances: Sequence[Maintenance]) -> Condition | None:
        names = [item.name for item in maintenances if check(item)]
        return Condition(type=kind, status="True", reason=_REASON, message=name_some(names)) if names else None

    return wanted


def _is_planned(item: Maintenance) -> bool:
    return item.status.phase == "Pending" and not (item.status.invalid or item.terminating or item.roll)


def _is_held(item: Maintenance) -> bool:
    return bool(item.status.admitted_at and item.status.cordoned_at)


def _is_draining(status: MaintenanceStatus) -> bool:
    return (reconciling := status.condition("Reconciling")) is not None and reconciling.reason == "Draining"


def _is_drained(status: MaintenanceStatus) -> bool:
    return bool(status.drained) and (drained := status.condition("Drained")) is not None and drained.status == "True"


CONDITIONS = {
    "MaintenancePlanned": _true_while("MaintenancePlanned", _is_planned),
    "MaintenanceInProgress": _true_while("MaintenanceInProgress", _is_held),
    "DrainInProgress": _true_while("DrainInProgress", lambda item: _is_held(item) and _is_draining(item.status)),
    "Drained": _true_while("Drained", lambda item: _is_held(item) and _is_drained(item.status)),
}


async def publish_lifecycle_conditions(cache: Cache) -> None:
    """Unless the permission is withheld, as the chart's `rbac.conditions: false` does."""
    review = {"spec": {"resourceAttributes": {"verb": "patch", "resource": "nodes", "subresource": "status"}}}
    with suppress(VacateError):
        reply = await cache.client.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
        if not msgspec.json.decode(reply)["status"]["allowed"]:
            log.info("node conditions are not published: the controller may not patch nodes/status")
            return
    await publish_conditions(cache, "node conditions", CONDITIONS, lambda condition: condition.reason == _REASON)


@contextmanager
def measure_held_time(maintenances: Informer[Maintenance]) -> Iterator[None]:
    measured: set[str] = set()

    def changed(*versions: Maintenance | None) -> None:
        for node in {item.spec.node_name for item in versions if item}:
            times = [time for item in maintenances.by(node_name_of, node) if (time := item.status.cordoned_at)]
            if times:
                measured.add(node)
                HELD_SECONDS.labels(node).set_function(_seconds_since(min(times).timestamp()))
            elif node in measured:
                measured.remove(node)
                HELD_SECONDS.remove(node)

    changed(*maintenances.values())
    try:
        with maintenances.listen(changed):
            yield
    finally:
        HELD_SECONDS.clear()


def _seconds_since(start: float) -> Callable[[], float]:
    return lambda: max(0, utcnow().timestamp() - start)
