"""A small shop, for demos and for trying commands by hand."""

from vacate.kube.client import Client
from vacate.kube.kinds import NAMESPACES
from vacate.sandbox import manifests as m
from vacate.sandbox import stage

NAMESPACE = "shop"


async def add_workers(client: Client, count: int = 3) -> list[str]:
    """Create `worker-1` and on, spread over three zones, and return their names."""
    zones = {f"worker-{index + 1}": f"zone-{'abc'[index % 3]}" for index in range(count)}
    nodes = (m.node(name, {"pool": "workers", "topology.kubernetes.io/zone": zone}) for name, zone in zones.items())
    await stage.create(client, *nodes)
    return list(zones)


async def add_shop(client: Client, nodes: list[str]) -> None:
    """Start the shop, with more than its share on the first node, and wait until it runs."""
    crowded = m.prefer(nodes[0])
    scratch = [{"name": "scratch", "emptyDir": {}}]
    await client.create(NAMESPACES, {"metadata": {"name": NAMESPACE}})
    await stage.create(
        client,
        m.deployment("web", 4, affinity=crowded, annotations=m.behaviour(start_after="1500ms", stop_after="500ms")),
        m.budget("web", maxUnavailable=1),
        m.stateful_set("db", 3, annotations=m.behaviour(start_after="2s", stop_after="3s")),
        m.budget("db", minAvailable=2),
        m.deployment("checkout", 3, affinity=crowded, annotations=m.behaviour(start_after="1s", stop_after="2s")),
        m.deployment("cache", 1, affinity=crowded, volumes=scratch, annotations=m.behaviour(stop_after="1s")),
        m.daemon_set("log-agent"),
        namespace=NAMESPACE,
    )
    await stage.until_running(client, 11 + len(nodes), NAMESPACE)
