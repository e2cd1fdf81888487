"""A try of an action happens once, overlaps no other work, and keeps its output to the log."""

import asyncio
import json

import pytest

from tests.support.actions import Actions, steps
from tests.support.controller import add_pool, request, start_controller, until_phase
from tests.support.maintenances import event_reasons, until_waiting
from vacate.api.keys import NAMESPACE
from vacate.api.maintenance import MAINTENANCES
from vacate.kube.kinds import EVENTS
from vacate.sandbox import manifests as m
from vacate.sandbox import stage


async def until_step_pod(cluster):
    async def running():
        return [pod for pod in await cluster.pods(labels="vacate.dev/action") if pod.ready]

    return (await stage.until(running, "the Job's pod"))[0]


@pytest.mark.parametrize("door", ["controller", "roll"])
async def test_a_node_waits_for_the_job_that_runs_there_on_behalf_of_another(controlled, door):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a", "b")
    await add_pool(cluster, "all", maxUnavailable=2)
    config = actions.config("reboot")
    config["actions"]["flash"] = {"runOn": "OtherNode", "job": m.template("flash")}
    await start_controller(cluster, config=config)
    await request(cluster, "flash", "a", steps=steps("flash"))
    pod = await until_step_pod(cluster)

    if door == "roll":
        roll = await cluster.start("roll", "b", "--ignore-pools", "--", *actions.command("reboot"))
        await roll.until_says(f"pod {pod.key} of an action")
    else:
        await request(cluster, "reboot", "b", steps=steps("reboot"))
        await until_waiting(cluster, "reboot", f"pod {pod.key} of an action")
    assert actions.ran == []

    await cluster.steer_pod(pod.name, NAMESPACE, run_for="0s")
    await actions.until_ran("reboot b")


async def test_a_retry_waits_for_the_pod_of_the_try_that_timed_out(controlled):
    cluster = controlled
    await cluster.add_nodes("a")
    job = m.template("flash", annotations=m.behaviour(stop_after="never"))
    await start_controller(cluster, config={"actions": {"flash": {"job": job}}})
    await request(cluster, "flash", "a", steps=steps("flash", timeout="3s", retries=1))
    pod = await until_step_pod(cluster)

    status = await until_waiting(cluster, "flash", f"pod {pod.key} to stop")
    assert (status.steps[0].attempt, [found.uid for found in await cluster.pods()]) == (1, [pod.uid])
    await cluster.steer_pod(pod.name, NAMESPACE, stop_after="0s")

    async def retried():
        return [found for found in await cluster.pods() if found.uid != pod.uid]

    await stage.until(retried, "the second try")


async def test_a_call_is_sent_once_for_each_try_and_output_goes_to_the_log_alone(controlled):
    cluster, calls, secret = controlled, [], "https://user:hunter2@host"

    async def drop(reader, writer):
        calls.append((await reader.readuntil(b"\r\n\r\n")).split()[0])
        writer.close()

    await cluster.add_nodes("dropped", "talkative", "wrong")
    await add_pool(cluster, "all", maxUnavailable=3)
    async with await asyncio.start_server(drop, "127.0.0.1") as server:
        actions = {
            "dropped": {"http": {"url": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/", "method": "PUT"}},
            "talkative": {"command": ["sh", "-c", f"echo {secret} >&2; exit 3"]},
            "wrong": {"command": ["echo", secret], "expectOutput": "true"},
        }
        controller = await start_controller(cluster, config={"actions": actions})
        for name in actions:
            await request(cluster, name, name, steps=steps(name, retries=1))
        failures = {name: (await until_phase(cluster, name, "Failed")).status.failure for name in actions}

    assert calls == [b"PUT"] * 2
    assert "exited with status 3; its output is in the log of the controller on replica-" in failures["talkative"]
    for name in actions:
        await event_reasons(cluster, name, ["MaintenanceFailed"])
    stored = [await cluster.client.request("GET", kind.path()) for kind in (MAINTENANCES, EVENTS)]
    assert b"hunter2" not in b"".join(stored)
    assert secret in json.dumps(controller.logs)
