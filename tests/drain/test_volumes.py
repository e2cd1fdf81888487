import asyncio

import pytest

from tests.support.floor import add_volume, until_event
from vacate.drain.options import DrainOptions
from vacate.errors import DrainTimeoutError
from vacate.kube.kinds import VOLUME_ATTACHMENTS
from vacate.sandbox import manifests as m
from vacate.tasks import stop


async def attach(cluster, claim, node):
    volume = f"{cluster.namespace}-{claim}"
    spec = {"attacher": "disk.example", "nodeName": node, "source": {"persistentVolumeName": volume}}
    await cluster.add_global(m.manifest("storage.k8s.io/v1", "VolumeAttachment", f"{volume}-{node}", spec=spec))
    return f"{volume}-{node}"


async def test_drained_waits_for_the_evicted_pods_volumes_and_for_no_others(cluster):
    await cluster.add_nodes("a")
    database = m.stateful_set("db", volumes=await add_volume(cluster, "data", "ReadWriteOnce"))
    agent = m.daemon_set("agent", volumes=await add_volume(cluster, "logs", "ReadWriteOnce"))
    await cluster.add(database, agent, running=2)
    attachment = await attach(cluster, "data", "a")
    await attach(cluster, "logs", "a")
    await attach(cluster, "data", "elsewhere")
    options = DrainOptions(wait_for_volumes=True, ignore_daemonsets=True, timeout=90)

    async with cluster.connect() as api:
        for run in ("interrupted", "second"):  # the second evicts nothing, and must wait all the same
            events = []
            drain = asyncio.create_task(api.drain("a", options, on_event=events.append))
            wait = await until_event(events, "waiting", "still attached")
            assert wait.message == f"volumes are still attached: {cluster.namespace}-data"
            assert not drain.done()
            if run == "interrupted":
                await stop(drain)
        await cluster.client.delete(VOLUME_ATTACHMENTS, attachment)
        assert list((await drain).left.values()) == ["managed by a DaemonSet"]


async def test_a_volume_that_never_detaches_is_named_at_the_timeout_and_ignored_without_the_flag(cluster):
    await cluster.add_nodes("a")
    await attach(cluster, "stuck", "a")

    async with cluster.connect() as api:
        assert (await api.drain("a")).removed == ()
        with pytest.raises(DrainTimeoutError, match=r"still attached: .*-stuck\. Check the VolumeAttachments"):
            await api.drain("a", DrainOptions(wait_for_volumes=True, timeout=3))
