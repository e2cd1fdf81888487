"""A patch exits 0 and its node stays Ready, but something on it is broken."""

import json

from e2e.rig import images
from e2e.rig.cluster import PODS, is_ready
from e2e.rig.layout import NODES, RUN
from e2e.rig.traffic import under_traffic
from vacate.sandbox.stage import until

STATIC_POD, NETWORK = "manifests/store.json", "cni/10-pods.conflist"


def spoil(cluster, file, word):
    """As a service's restart would, it takes a moment."""
    script = f'"$0" sed -i s/{word}/missing/ "$1" && "$0" sleep 5'
    return ["sh", "-c", script, str(cluster.tools.busybox), f"{RUN}/{{node}}/{file}"]


def spoiled(file):
    return [name for name in NODES if "missing" in (RUN / name / file).read_text()]


async def test_a_broken_static_pod_stops_the_roll_at_the_first_node(cluster):
    container = {"name": "store", "image": images.BUSYBOX, "imagePullPolicy": "Never", "command": ["sleep", "3600"]}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 1}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "store"}, "spec": spec}

    async def all_run():
        return sum(map(is_ready, await cluster.list(PODS))) == len(NODES)

    try:
        for name in NODES:
            (RUN / name / STATIC_POD).write_text(json.dumps(pod))
        await until(all_run, "the static pods")
        async with under_traffic(cluster, "node-3") as traffic:
            result = await cluster.roll(NODES, spoil(cluster, STATIC_POD, "sleep"), "--ready-timeout=60s", status=1)
        assert spoiled(STATIC_POD) == await cluster.cordoned() == ["node-1"]
        assert "its static pod default/store is not Ready" in result.err
        assert traffic.single.failures == traffic.pair.failures == []
    finally:
        for name in NODES:
            (RUN / name / STATIC_POD).unlink(missing_ok=True)


async def test_a_node_on_which_no_pod_starts_stops_the_roll_with_every_service_up(cluster):
    good = {name: (RUN / name / NETWORK).read_text() for name in NODES}

    async with under_traffic(cluster, "node-1") as traffic:
        await cluster.set_unschedulable(["node-3"], True)
        try:
            await cluster.roll(NODES[:2], spoil(cluster, NETWORK, "ptp"), "--ready-timeout=30s", status=1)
            assert spoiled(NETWORK) == ["node-2"]
        finally:
            for name, text in good.items():
                (RUN / name / NETWORK).write_text(text)

    assert traffic.single.failures == traffic.pair.failures == []
