"""What a pod takes from its node."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

from vacate.kube.objects import Port, Resources, Scheduling
from vacate.kube.quantities import thousandths

Amounts = tuple[tuple[str, int], ...]  # in thousandths, sorted by resource
ONE = 1000
UNLIMITED = 2**40


def _amounts(quantities: Mapping[str, str] | None) -> Counter[str]:
    return Counter({name: thousandths(text) for name, text in (quantities or {}).items()})


def total_of(scheduling: Scheduling, side: Literal["requests", "limits"]) -> Counter[str]:
    """Init containers run one at a time, each beside the sidecars started before it. Then all the rest run."""

    def of(resources: Resources | None) -> Counter[str]:
        return _amounts(getattr(resources, side) if resources else None)

    sidecars: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in scheduling.init_containers:
        if container.restart_policy == "Always":
            sidecars += of(container.resources)
        else:
            starting |= sidecars + of(container.resources)
    total = sum((of(container.resources) for container in scheduling.containers), sidecars) | starting
    for name, amount in of(scheduling.resources).items():  # the pod's own figures replace its containers'
        total[name] = amount
    overhead = _amounts(scheduling.overhead)
    return total + (overhead if side == "requests" else Counter({name: overhead[name] for name in total}))


@lru_cache(maxsize=4096)
def requests(scheduling: Scheduling) -> Amounts:
    """Includes the pod's place in the node's pod count."""
    return tuple(sorted({**total_of(scheduling, "requests"), "pods": ONE}.items()))


@lru_cache(maxsize=4096)
def host_ports(scheduling: Scheduling) -> tuple[Port, ...]:
    """An empty `host_ip` stands for every address."""
    lasting = (
        *scheduling.containers,
        *(item for item in scheduling.init_containers if item.restart_policy == "Always"),
    )
    return tuple(
        Port(port.host_port, "" if port.host_ip == "0.0.0.0" else port.host_ip, port.protocol)
        for container in lasting
        for port in container.ports
        if port.host_port
    )
