"""Real Jobs under a roll, and `why` on what a real kubelet reports."""

from e2e.rig import bmc
from e2e.rig.cluster import PODS
from e2e.rig.images import BUSYBOX
from e2e.rig.workloads import server, start_on, until_ready
from vacate.sandbox import manifests
from vacate.sandbox.stage import until

JOBS = "/apis/batch/v1/namespaces/default/jobs"


def job(name, node, seconds, retries):
    container = {
        "name": "main",
        "image": BUSYBOX,
        "command": ["sh", "-c", f"trap 'exit 143' TERM; sleep {seconds} & wait"],
    }
    manifest = manifests.job(name, containers=[container], affinity=manifests.prefer(node), dnsPolicy="Default")
    manifest["spec"]["backoffLimit"] = retries
    return manifest


async def test_a_job_without_retries_finishes_and_other_lost_work_is_reported(cluster):
    await cluster.create(job("once", "node-1", 25, retries=0), job("plain", "node-2", 600, retries=6))
    await until_ready(cluster, 2)
    try:
        result = await cluster.roll(["node-1", "node-2"], bmc.command("ping"))
        status = {item["metadata"]["name"]: item["status"] for item in await cluster.list(JOBS)}
    finally:
        await cluster.delete(JOBS, {"propagationPolicy": "Background"})

    assert [call.node for call in cluster.bmc.calls] == ["node-2", "node-1"]
    assert (status["once"].get("succeeded"), status["once"].get("failed")) == (1, None)
    assert "restarted: job/default/plain" in result.out


async def test_why_follows_a_pdb_to_an_image_that_cannot_be_pulled(cluster):
    await start_on(cluster, "node-1", manifests.deployment("web", 1, **server(0)))
    broken = manifests.pod("web-new", "node-2", containers=[{"name": "main", "image": "127.0.0.1:1/missing:1"}])
    broken["metadata"]["labels"] = {"app": "web"}
    await cluster.create(broken, manifests.budget("web", minAvailable=1))

    async def cannot_pull():
        statuses = (await cluster.get(f"{PODS}/web-new"))["status"].get("containerStatuses", ())
        return any("Image" in item["state"].get("waiting", {}).get("reason", "") for item in statuses)

    await until(cannot_pull, "the pull to fail")
    await cluster.set_unschedulable(["node-1"], True)
    try:
        result = await cluster.vacate("why", "node-1", status=3)
    finally:
        await cluster.delete("/apis/policy/v1/namespaces/default/poddisruptionbudgets")
    assert "web-new" in result.out and "Image" in result.out
