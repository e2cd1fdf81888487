"""Counts what holds work up, from the status of each Maintenance and from the pools."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from vacate.api.maintenance import Maintenance
from vacate.api.pool import emergency_stop
from vacate.maintenance.cache import Cache
from vacate.maintenance.metrics import EMERGENCY_STOP, POSTPONED, WAITS
from vacate.waits import Code


def wait_code(item: Maintenance) -> Code | None:
    """None before the controller has seen it, and once it has succeeded."""
    status = item.status
    if status.phase in (None, "Succeeded"):
        return None
    if status.phase == "Failed":
        return Code.Failed
    for kind in ("Stalled", "Reconciling"):
        if (condition := status.condition(kind)) and condition.status == "True":
            return Code.__members__.get(condition.reason, Code.Failed)  # any other reason is that of a failure
    return Code.Held


@contextmanager
def measure_waits(cache: Cache) -> Iterator[None]:
    """A series lasts only while something waits for that reason."""
    counts = Counter[tuple[Code, str]]()

    def count(item: Maintenance | None, change: int) -> None:
        if item and (code := wait_code(item)):
            counts[labels := (code, item.rule)] += change
            WAITS.labels(*labels).set(counts[labels])
            if not counts[labels]:
                WAITS.remove(*labels)
                del counts[labels]

    def changed(old: Maintenance | None, new: Maintenance | None) -> None:
        count(new, 1)
        count(old, -1)

    for item in cache.maintenances.values():
        count(item, 1)
    POSTPONED.set_function(
        lambda: len({item.spec.node_name for item in cache.maintenances.by(wait_code, Code.Postponed)})
    )
    EMERGENCY_STOP.set_function(lambda: bool(emergency_stop(cache.pools.values())))
    try:
        with cache.maintenances.listen(changed):
            yield
    finally:
        WAITS.clear()
        for gauge in (POSTPONED, EMERGENCY_STOP):
            gauge.set_function(lambda: 0)
