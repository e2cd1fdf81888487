"""The closing record of each Maintenance, and `vacate history`."""

import asyncio
import json
from datetime import datetime, timedelta

import msgspec
import pytest
from aiohttp import web

from tests.support.controller import request, start_controller, until_gone, until_phase
from tests.support.maintenances import release
from vacate.admin.history import read_history
from vacate.api.history import MOST_BYTES, RECORDS, record_manifest, record_of
from vacate.api.keys import HISTORY, NAMESPACE
from vacate.api.maintenance import MAINTENANCES, Maintenance
from vacate.clock import utcnow
from vacate.controller.history import History, closed_at
from vacate.durations import timestamp
from vacate.kube.informer import Informer
from vacate.sandbox import manifests
from vacate.sandbox.stage import until
from vacate.tasks import stop

NOW = utcnow().replace(microsecond=0)
ACTIONS = {"actions": {"patch": {"command": ["true"]}, "broken": {"command": ["false"]}}}


def maintenance(phase, step="Done", *, deleted=False, name="m", spec=None, **status):
    metadata = {"name": name, "uid": name, "deletionTimestamp": timestamp(NOW) if deleted else None}
    status = {"phase": phase, "finishedAt": timestamp(NOW), "steps": [{"action": "a", "state": step}]} | status
    return msgspec.convert(
        {"metadata": metadata, "spec": {"nodeName": "n"} | (spec or {}), "status": status}, Maintenance
    )


CLOSING = {
    "succeeded": (maintenance("Succeeded"), False, "Succeeded"),
    "failed, and may be retried": (maintenance("Failed"), False, None),
    "failed, then deleted": (maintenance("Failed", deleted=True), False, "Failed"),
    "held": (maintenance("Drained"), False, None),
    "held, then deleted": (maintenance("Drained", deleted=True), False, "Released"),
    "deleted while its step runs": (maintenance("Working", "Running", deleted=True), False, None),
    "gone while its step runs": (maintenance("Working", "Running", deleted=True), True, "Cancelled"),
    "deleted, and its step then failed": (maintenance("Restoring", "Failed", deleted=True), False, "Failed"),
    "deleted, and its step then ended": (maintenance("Restoring", deleted=True), False, "Released"),
    "gone from the queue": (maintenance("Pending", "Waiting"), True, "Cancelled"),
}


@pytest.mark.parametrize(("item", "gone", "outcome"), CLOSING.values(), ids=CLOSING.keys())
def test_when_a_maintenance_is_recorded(item, gone, outcome):
    assert (closed_at(item, NOW, gone=gone) and record_of(item, NOW).outcome) == outcome


def test_a_record_is_bounded_whatever_its_maintenance_holds():
    text, steps = "\x01" * 1024, [{"action": "a" * 253, "state": "Done"}] * 33
    item = maintenance(
        "Failed", name="m" * 253, spec={"reason": text, "requestor": text}, failure=text * 9, steps=steps
    )
    record = record_of(item, NOW)
    assert record.steps and len(msgspec.json.encode(record)) <= MOST_BYTES


async def until_recorded(cluster, *names):
    async def recorded():
        stored = await cluster.client.list(RECORDS, NAMESPACE, labels=HISTORY)
        return sorted(item.data.name for item in stored) == sorted(names)

    await until(recorded, f"the records to be {names}")


async def test_history_outlives_the_maintenances_and_the_controller(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b")
    await cluster.add(manifests.pod("one", "a"), manifests.pod("two", "a", restartPolicy="Never"), running=2)
    controller = await start_controller(cluster, config=ACTIONS)
    why = {"requestor": "ann", "reason": "kernel\x1b[2J", "drain": {"force": True}}
    await request(cluster, "patch", "a", steps=[{"action": "patch"}], **why)
    await until_phase(cluster, "patch", "Succeeded")
    await release(cluster, "patch")
    await request(cluster, "bad", "b", steps=[{"action": "broken"}])
    await until_phase(cluster, "bad", "Failed")
    await until_recorded(cluster, "patch")
    await controller.command.kill()

    patched, bad = json.loads((await cluster.vacate("history", "--since=1d", "-o", "json")).out)["maintenances"]
    assert [patched[key] for key in ("node", "requestor", "outcome", "podsEvicted")] == ["a", "ann", "Succeeded", 2]
    created, started, finished = (
        datetime.fromisoformat(patched[f"{key}At"]) for key in ("created", "started", "finished")
    )
    assert created <= started <= finished
    assert [(step["action"], step["state"], step["attempts"]) for step in patched["steps"]] == [("patch", "Done", 1)]
    assert (bad["outcome"], bad["failureReason"]) == ("Failed", "StepFailed")
    _, row, _, total = (await cluster.vacate("history", "node/a")).out.splitlines()
    assert row.split()[1:4] == ["a", "patch", "Succeeded"] and r"kernel\x1b[2J" in row
    (lost,) = patched["lostWork"]
    assert row.endswith(f"{lost['podSeconds']} pod-seconds; failed: {lost['object']}") and lost["object"] in total


async def test_a_refused_record_delays_no_release_and_a_new_leader_makes_up_for_it(controlled, proxy):
    cluster = controlled
    await cluster.add_nodes("a")

    async def refuse_records(call):
        refused = call.method == "POST" and call.path.endswith("/controllerrevisions")
        return web.json_response({"kind": "Status", "code": 403, "message": "quota"}, status=403) if refused else None

    proxy.fault = refuse_records
    first = await start_controller(cluster, "--lease-duration=3s", config=ACTIONS, proxy=proxy)
    await request(cluster, "released", "a")
    await until_phase(cluster, "released", "Drained")
    await release(cluster, "released")
    proxy.fault = None
    await until_recorded(cluster, "released")

    proxy.fault = refuse_records
    await request(cluster, "done", "a", steps=[{"action": "patch"}])
    await until_phase(cluster, "done", "Succeeded")
    await request(cluster, "held", "a")
    await until_phase(cluster, "held", "Drained")
    await first.command.kill()
    await cluster.client.delete(MAINTENANCES, "held")
    await start_controller(cluster, config=ACTIONS)
    await until_gone(cluster, "held")
    await until_recorded(cluster, "released", "done", "held")


@pytest.mark.parametrize(("most", "kept"), [(2, ["1", "2"]), (9, ["1", "2", "3"])], ids=["by number", "by age"])
async def test_old_records_are_pruned(controlled, most, kept):
    client = controlled.client
    for days in (1, 2, 3, 31):
        then = NOW - timedelta(days=days)
        record = record_of(maintenance("Succeeded", name=str(days), finishedAt=timestamp(then)), NOW)
        await client.create(RECORDS, record_manifest(record, int(then.timestamp())), NAMESPACE)
    recent, _ = await read_history(client, NAMESPACE, since=2.5 * 86400)
    assert [record.name for record in recent] == ["2", "1"]

    history = History(client, NAMESPACE, 30 * 86400, most)
    running = asyncio.create_task(history.queue.run())
    try:
        async with Informer(client, MAINTENANCES) as maintenances:
            with history.listen(maintenances):
                await until_recorded(controlled, *kept)
    finally:
        await stop(running)


async def test_a_damaged_record_is_counted_and_left_out(controlled):
    damaged = {"metadata": {"name": "x", "labels": {HISTORY: "true"}}, "revision": 1, "data": {"name": 7}}
    await controlled.client.create(RECORDS, damaged, NAMESPACE)
    assert await read_history(controlled.client, NAMESPACE) == ([], 1)
