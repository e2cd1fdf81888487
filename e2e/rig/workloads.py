"""What the scenes run on the nodes."""

from e2e.rig.cluster import PODS, is_ready
from e2e.rig.images import BUSYBOX
from e2e.rig.layout import NODES
from vacate.sandbox import manifests
from vacate.sandbox.stage import until

START_SECONDS = 4  # longer than the preStop hook, as for most real servers: a replacement comes too late
PRE_STOP_SECONDS = 3  # time for kube-proxy to drop the endpoint


def server(start_seconds=START_SECONDS):
    """The pod spec of an HTTP server that takes a while to start."""
    # PID 1 ignores a signal that it has no handler for.
    script = f"trap exit TERM; hostname >/tmp/index.html; (sleep {start_seconds}; httpd -f -p 8080 -h /tmp) & wait"
    container = {
        "name": "server",
        "image": BUSYBOX,
        "command": ["sh", "-c", script],
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10},
        "lifecycle": {"preStop": {"sleep": {"seconds": PRE_STOP_SECONDS}}},
        "resources": {"requests": {"cpu": "200m"}},  # so that a busy machine does not starve it
    }
    return {"containers": [container], "dnsPolicy": "Default"}  # there is no cluster DNS


async def start_on(cluster, node, *workloads):
    """Start every replica on one node, the worst placement that a scheduler may choose. They are free to move."""
    others = [name for name in NODES if name != node]
    await cluster.set_unschedulable(others, True)
    await cluster.create(*workloads)
    await until_ready(cluster, sum(workload["spec"]["replicas"] for workload in workloads))
    await cluster.set_unschedulable(others, False)


async def start_services(cluster, node):
    """Start two Deployments with no PodDisruptionBudget, and return the URLs of their Services by name."""
    replicas = {"single": 1, "pair": 2}
    urls = {}
    for name in replicas:
        spec = {"selector": {"app": name}, "ports": [{"port": 80, "targetPort": 8080}]}
        metadata = {"name": name, "labels": {"app": name}}
        await cluster.create(manifests.manifest("v1", "Service", name, metadata=metadata, spec=spec))
        service = await cluster.get(f"/api/v1/namespaces/default/services/{name}")
        urls[name] = f"http://{service['spec']['clusterIP']}/"
    await start_on(cluster, node, *(manifests.deployment(name, count, **server()) for name, count in replicas.items()))
    return urls


async def until_ready(cluster, count):
    """Until there are exactly so many pods, all Ready."""

    async def ready():
        pods = await cluster.list(PODS, labelSelector="app")  # a static pod has none
        return len(pods) == count and all(map(is_ready, pods))

    await until(ready, f"{count} Ready pods", 120)
