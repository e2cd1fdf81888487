"""The Prometheus metrics of admission and the life cycle."""

from prometheus_client import Counter, Gauge, Histogram

_BUCKETS = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600, 7 * 24 * 3600)

CORDONS = Counter("vacate_cordons", "Cordons, by result.", ["result"])
UNCORDONS = Counter("vacate_uncordons", "Nodes given back, by result.", ["result"])
DRAINS = Counter("vacate_drains", "Attempts to drain, by result.", ["result"])
SCHEDULED = Counter("vacate_drains_scheduled", "Maintenances taken into the queue.")
DRAIN_SECONDS = Histogram("vacate_drain_duration_seconds", "How long attempts to drain took.", buckets=_BUCKETS)
QUEUE_SECONDS = Histogram("vacate_queue_duration_seconds", "From creation to first admission.", buckets=_BUCKETS)
BLOCKED = Counter("vacate_budget_blocked_seconds", "Time that drains waited for a disruption budget.", ["budget"])
LOST_POD_SECONDS = Counter("vacate_lost_pod_seconds", "Running time of evicted pods that start again from nothing.")
LOST_DEVICE_SECONDS = Counter("vacate_lost_device_seconds", "That time, multiplied by the devices that each pod held.")
FAILED_JOBS = Counter("vacate_failed_jobs", "Jobs that an eviction failed for good.")
PHASES = Gauge("vacate_maintenances", "Maintenances, by phase.", ["phase"])
OLDEST_QUEUED = Gauge("vacate_oldest_queued_seconds", "The age of the oldest Maintenance in the queue.")
WAITS = Gauge("vacate_waits", "Unfinished Maintenances, by what they wait for and by their rule.", ["code", "rule"])
POSTPONED = Gauge("vacate_postponed_nodes", "Nodes whose Maintenance is queued because a pod postpones it.")
EMERGENCY_STOP = Gauge("vacate_emergency_stop", "1 while `vacate pause --all --now` is in force.")
POOLS = {
    "limit": Gauge("vacate_pool_limit", "maxUnavailable as a number.", ["pool"]),
    "held": Gauge("vacate_pool_held", "Nodes admitted and not yet given back.", ["pool"]),
    "unavailable": Gauge("vacate_pool_unavailable", "Held, NotReady and cordoned nodes together.", ["pool"]),
    "queued": Gauge("vacate_pool_queued", "Maintenances waiting for a place.", ["pool"]),
    "paused": Gauge("vacate_pool_paused", "1 while the pool is paused.", ["pool"]),
    "valid": Gauge("vacate_pool_valid", "0 if the pool cannot be used, and so admits nothing.", ["pool"]),
}

for _counter in (CORDONS, UNCORDONS, DRAINS):  # a series that starts at 1 hides its first increase
    _counter.labels("succeeded"), _counter.labels("failed")


def clear_gauges() -> None:
    """Only the leader knows these."""
    for gauge in (PHASES, *POOLS.values()):
        gauge.clear()
    OLDEST_QUEUED.set_function(lambda: 0)
