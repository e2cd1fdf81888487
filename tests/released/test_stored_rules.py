"""Each trigger takes over the requests and annotations of release 0.1.0."""

import json
import signal

import aiohttp

from tests.released.restore import (
    MAINTENANCES,
    NODES,
    STORED,
    cordoned,
    has,
    missing,
    patch,
    phases,
    read,
    restore,
    until_equal,
)
from tests.support.controller import start_controller
from tests.support.triggers import set_condition
from vacate.sandbox import manifests as m
from vacate.sandbox import sriov

HELD = dict.fromkeys(("deadlock.deadlocked", "disk.alerted", "sriov.network"), "Drained")
QUEUED = dict.fromkeys(("deadlock.deadlock-cleared", "driver.gpu", "reset.broken"), "Pending")
RULES = "/apis/vacate.dev/v1alpha1/maintenancerules"
SINCE = "2026-01-02T03:04:05Z"  # when the stored conditions and alerts began


async def post_alert(url, node, status="firing", token="secret"):
    alert = {"status": status, "labels": {"alertname": "DiskFailing", "instance": node}, "startsAt": SINCE}
    body, headers = {"version": "4", "alerts": [alert]}, {"Authorization": f"Bearer {token}"}
    async with aiohttp.request("POST", url, json=body, headers=headers) as reply:
        return reply.status, await reply.json()


async def add_outdated_driver(cluster):
    driver = m.daemon_set("driver", nodeSelector={"gpu": "true"})
    driver["spec"]["updateStrategy"] = {"type": "OnDelete"}
    await cluster.add(driver, running=1)
    update = {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}
    await patch(cluster, f"/apis/apps/v1/namespaces/{cluster.namespace}/daemonsets/driver", update)

    async def revisions(cluster):
        return len(await read(cluster, f"/apis/apps/v1/namespaces/{cluster.namespace}/controllerrevisions"))

    await until_equal(revisions, cluster, 2)


async def test_each_rule_continues_from_where_it_was(controlled):
    cluster = controlled
    await sriov.install(cluster.client)
    await restore(cluster, "rules")
    await add_outdated_driver(cluster)
    before = await read(cluster, MAINTENANCES)
    (token := cluster.home / "token").write_text("secret")
    controller = await start_controller(cluster, "--config", STORED / "config.yaml", "--alert-token-file", token)
    daemon = sriov.ConfigDaemon(cluster.client, cluster.namespace, "network")

    await controller.command.until_says('"leading"')
    await controller.until_ready()
    assert [(await controller.get(path))[0] for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    # A repeat is no news, not even where the node was released by hand.
    for path, node in (("/v1/alerts", "alerted"), ("/api/v1/alerts", "alert-answered"), ("/api/v2/alerts", "alerted")):
        status, reply = await post_alert(controller.url + path, node)
        result = {"alert": 0, "outcome": "Unchanged", "rule": "disk", "node": node}
        assert status == 200 and has(reply, {"results": [result]}), reply
    status, reply = await post_alert(controller.url + "/v1/alerts", "alerted", token="wrong")
    assert status == 401 and has(reply, {"error": str})
    await check_outputs(cluster)

    assert await phases(cluster) == HELD | QUEUED
    assert await daemon.told() == "DrainComplete"
    for name, item in (await read(cluster, MAINTENANCES)).items():
        metadata = {field: before[name]["metadata"][field] for field in ("uid", "labels", "annotations")}
        assert has(item, {"metadata": metadata, "spec": before[name]["spec"]}), name

    # The signals end, and what was suspended by its rule is resumed by it.
    await set_condition(cluster, "deadlocked", "KernelDeadlock", "False", ago=7200)
    await set_condition(cluster, "deadlock-cleared", "KernelDeadlock", "True")
    status, reply = await post_alert(controller.url + "/v1/alerts", "alerted", "resolved")
    assert status == 200 and has(reply, {"results": [{"outcome": "Withdrawn", "message": str}]}), reply
    await daemon.ask("Idle")
    await patch(cluster, "/apis/vacate.dev/v1alpha1/maintenancepools/paused", {"spec": {"paused": False}})
    await patch(cluster, f"{RULES}/reset", {"spec": {"trigger": {"repair": {"enabled": True}}}})

    done = {"deadlock.deadlock-cleared": "Drained", "driver.gpu": "Succeeded", "reset.broken": "Succeeded"}
    await until_equal(phases, cluster, done)
    await daemon.until_told("Idle")
    await until_equal(cordoned, cluster, {"deadlock-cleared"})
    (driver,) = (await read(cluster, f"/api/v1/namespaces/{cluster.namespace}/pods")).values()
    assert driver["metadata"]["labels"]["version"] == "2"
    assert (await read(cluster, MAINTENANCES))["driver.gpu"]["spec"]["priority"] == 9  # edited by hand

    async def published(cluster):
        nodes = await read(cluster, NODES)
        conditions = [item for node in nodes.values() for item in node["status"]["conditions"]]
        reasons = [item["reason"] for item in conditions if item["type"] == "DrainScheduled"]
        finalizers = (await read(cluster, RULES))["sriov"]["metadata"].get("finalizers")
        return nodes["gpu"]["metadata"]["labels"]["nvidia.com/gpu-driver-upgrade-state"], reasons, finalizers

    await until_equal(published, cluster, ("upgrade-done", ["VacateDone"], None))
    assert list(await read(cluster, "/apis/coordination.k8s.io/v1/namespaces/vacate-system/leases")) == ["vacate"]
    controller.command.signal(signal.SIGTERM)
    assert (await controller.command.result()).status == 0


async def check_outputs(cluster):
    status, repairs = [await cluster.start(*words, "-o", "json") for words in (["status"], ["repair", "list"])]
    rules = json.loads((await status.result()).out)["rules"]
    row = {"name": "driver", "trigger": "daemonSetUpdate", "dryRun": False, "active": 1, "problem": ""}
    assert not missing(rules, row | {"wouldRequest": "", "lastAction": str}), rules
    entry = {"name": "reset.broken", "node": "broken", "operation": "reset", "rule": "reset", "phase": "Pending"}
    entry |= {"step": "", "message": str, "drainAttempts": 0, "nextRetry": None, "created": str}
    listed = json.loads((await repairs.result()).out)
    assert has(listed, {"rules": [{"name": "reset", "operation": "reset", "enabled": False}], "entries": [entry]})
