"""The controller when something goes wrong and stays so, on the real control plane."""

import asyncio
import signal
from collections import Counter

from aiohttp import web

from tests.maintenance.test_steps import shell, until_exists
from tests.support.controller import add_pool, request, start_controller, until_phase
from tests.support.maintenances import change, cordoned, until_reason, until_status
from tests.support.policies import DEAD_WEBHOOK, add_dead_webhook, deny_cordons
from vacate.api.keys import WORKING
from vacate.api.maintenance import MAINTENANCES
from vacate.kube.kinds import NODES
from vacate.sandbox import manifests as m
from vacate.sandbox import stage


async def until_lines(path, count):
    async def written():
        return path.exists() and len(path.read_text().splitlines()) >= count

    await stage.until(written, f"{count} lines in {path.name}")
    return path.read_text().splitlines()


async def test_a_refused_write_fails_its_own_maintenance_and_the_next_node_goes(controlled, proxy):
    cluster = controlled
    await cluster.add_nodes("denied", "hooked", "no-job")
    await deny_cordons(cluster, "denied")
    await add_dead_webhook(cluster, "hooked")

    async def refuse_jobs(call):
        refused = call.method == "POST" and call.path.endswith("/jobs")
        return web.json_response({"code": 403, "message": "no Jobs here"}, status=403) if refused else None

    proxy.fault = refuse_jobs
    controller = await start_controller(cluster, config={"actions": {"job": {"job": m.template("x")}}}, proxy=proxy)
    for name in ("denied", "hooked"):
        await request(cluster, name, name, drain={"maxAttempts": 2, "backoff": "100ms"})
    for name, cause in (("denied", "must stay schedulable"), ("hooked", DEAD_WEBHOOK)):
        status = (await until_phase(cluster, name, "Failed")).status
        assert (status.failure_reason, status.attempts, status.admitted_at) == ("CordonFailed", 2, None)
        assert cause in status.failure

    await request(cluster, "no-job", "no-job", steps=[{"action": "job", "retries": 1}])
    status = (await until_phase(cluster, "no-job", "Failed")).status
    assert (status.failure_reason, status.steps[0].failures) == ("StepFailed", 2)
    assert sum(call.method == "POST" and call.path.endswith("/jobs") for call in proxy.calls) == 2
    assert 'vacate_reconcile_errors_total{queue="maintenance"} 2.0' in (await controller.get("/metrics"))[1]


async def test_a_step_that_kills_its_node_stops_there_and_finishes_if_the_node_comes_back(controlled):
    cluster = controlled
    await add_pool(cluster, "all", maxUnavailable=2)
    await cluster.add_nodes("a", "b")
    await start_controller(cluster, config={"actions": {"patch": {"command": cluster.kill_kubelet_command()}}})

    await request(cluster, "a", "a", steps=[{"action": "patch", "timeout": "6s"}])
    assert (await until_phase(cluster, "a", "Failed")).status.failure_reason == "NotBack"
    await request(cluster, "b", "b", steps=[{"action": "patch"}])
    await until_reason(cluster, "b", "Halted")
    assert (await cluster.node("a")).ready and await cordoned(cluster) == ["a"]

    await cluster.power_on("a")
    await until_phase(cluster, "a", "Succeeded")
    await until_reason(cluster, "b", "WaitingForNode")


async def test_a_reboot_is_judged_by_its_node_and_its_agents(controlled):
    cluster = controlled
    await cluster.add_nodes("ssh", "vanishes", "next")
    await cluster.add(m.daemon_set("agent"), running=3)
    await cluster.steer_node("ssh", restart_after="never")
    actions = {"ssh": {"command": cluster.reboot_command(takes="1s", status=255)}, "cloud": shell("true")}
    await start_controller(cluster, config={"actions": actions})

    await request(cluster, "ssh", "ssh", steps=[{"action": "ssh", "expectReboot": True}])
    await until_status(cluster, "ssh", lambda status: status.phase == "Restoring" and "agent" in status.waiting_for)
    await cluster.steer_node("ssh", restart_after="0s")
    assert (await until_phase(cluster, "ssh", "Succeeded")).status.steps[0].attempt == 1

    await request(cluster, "vanishes", "vanishes", steps=[{"action": "cloud", "expectReboot": True}])
    await until_reason(cluster, "vanishes", "Rebooting")
    await cluster.client.delete(NODES, "vanishes")
    await until_status(cluster, "vanishes", lambda status: "register" in status.waiting_for)
    await request(cluster, "next", "next")
    await until_reason(cluster, "next", "PoolFull")
    await cluster.add_nodes("vanishes")
    await until_phase(cluster, "vanishes", "Succeeded")
    await until_phase(cluster, "next", "Drained")
    assert await cordoned(cluster) == ["next"]


async def test_a_node_that_registers_anew_under_its_command_is_cordoned_and_not_rebooted_again(controlled, tmp_path):
    cluster, log, go = controlled, tmp_path / "log", tmp_path / "go"
    await cluster.add_nodes("a")
    actions = {"cloud": shell(f"echo starts >> {log}; {until_exists(go)}; echo ends >> {log}")}
    await start_controller(cluster, config={"actions": actions})
    await request(cluster, "a", "a", steps=[{"action": "cloud", "expectReboot": True}])
    await until_lines(log, 1)

    await cluster.client.delete(NODES, "a")
    await cluster.add_nodes("a")
    await cluster.until_node("a", lambda node: node.cordoned, "to be cordoned again")
    go.touch()

    await until_phase(cluster, "a", "Succeeded")
    assert log.read_text().split() == ["starts", "ends"]


async def test_the_next_leader_waits_for_a_node_that_the_reboot_has_deleted(controlled, tmp_path):
    cluster, log = controlled, tmp_path / "log"
    await cluster.add_nodes("a")
    config = {"actions": {"cloud": shell(f"echo starts >> {log}; {until_exists(tmp_path / 'never')}")}}
    first = await start_controller(cluster, "--lease-duration=3s", config=config)
    await request(cluster, "a", "a", steps=[{"action": "cloud", "expectReboot": True}])
    await until_lines(log, 1)
    await first.command.kill()
    await cluster.client.delete(NODES, "a")

    await start_controller(cluster, config=config)
    status = await until_status(cluster, "a", lambda status: status.steps[0].state != "Running")
    assert (status.phase, status.waiting_for) == ("Working", "node a to register again")
    await cluster.add_nodes("a")

    await until_phase(cluster, "a", "Succeeded")
    assert log.read_text().split() == ["starts"]


async def test_a_node_that_filled_up_between_two_steps_is_drained_again(controlled, tmp_path):
    cluster, go = controlled, tmp_path / "go"
    await cluster.add_nodes("a")
    await start_controller(cluster, config={"actions": {"first": shell(until_exists(go)), "second": shell("true")}})
    await request(cluster, "one", "a", steps=[{"action": "first"}, {"action": "second"}], drain={"force": True})
    await until_reason(cluster, "one", "RunningStep")

    await cluster.add(m.pod("late", "a", annotations=m.behaviour(stop_after="never")), running=1)
    go.touch()
    status = await until_status(cluster, "one", lambda status: status.phase == "Draining")
    assert [step.attempt for step in status.steps] == [1, 0]
    await cluster.steer_pod("late", stop_after="0s")
    assert (await until_phase(cluster, "one", "Succeeded")).status.pods_evicted == 1

    await request(cluster, "held", "a")
    await until_phase(cluster, "held", "Drained")
    await cluster.add(m.pod("debug", "a"))
    assert (await until_status(cluster, "held", lambda status: status.pods_left)).phase == "Drained"


async def test_a_command_outlasts_an_edit_and_its_leaders_lease_and_is_stopped_gently(controlled, proxy, tmp_path):
    cluster, log, go = controlled, tmp_path / "log", tmp_path / "go"
    await cluster.add_nodes("a")
    script = (
        f'trap "echo stopped >> {log}; exit 1" TERM; echo started >> {log}; {until_exists("$1")}; echo ended >> {log}'
    )
    config = {"actions": {"upgrade": shell(script, go), "endless": shell(script, tmp_path / "never")}}
    first = await start_controller(cluster, "--lease-duration=4s", config=config, proxy=proxy)
    await request(cluster, "one", "a", steps=[{"action": "upgrade"}])
    await until_lines(log, 1)
    second = await start_controller(cluster, "--lease-duration=4s", config=config)

    async def lose_the_lease(call):
        return call.drop() if "/namespaces/vacate-system/leases" in call.path else None

    proxy.fault = lose_the_lease
    await change(cluster, "one", spec={"steps": [{"action": "no-such-action"}]})
    await first.command.until_says("stopped leading")
    await until_status(cluster, "one", lambda status: "is working on node a" in status.waiting_for)
    go.touch()
    assert (await until_reason(cluster, "one", "Invalid")).steps[0].state == "Done"
    assert log.read_text().split() == ["started", "ended"] and await cordoned(cluster) == ["a"]
    await cluster.client.delete(MAINTENANCES, "one")

    await request(cluster, "two", "a", steps=[{"action": "endless"}])
    await until_lines(log, 3)
    second.command.signal(signal.SIGTERM)
    assert (await second.command.result()).status == 0
    assert log.read_text().split()[2:] == ["started", "stopped"]
    assert WORKING not in (await cluster.node("a")).annotations


async def test_a_server_that_restarts_just_before_a_step_does_not_fail_it(controlled, proxy):
    """Steps have a connection of their own, which has no watch to be cut."""
    cluster, refused = controlled, []
    await cluster.add_nodes("a")

    async def restart_at_the_lock(call):
        if refused or WORKING.encode() not in call.body:
            return None
        refused.append(call)
        proxy.cut_watches()
        await asyncio.sleep(0.5)
        return web.json_response({"message": 'User "u" cannot patch resource "nodes"'}, status=403)

    await start_controller(cluster, proxy=proxy, config={"actions": {"patch": {"command": ["true"]}}})
    proxy.fault = restart_at_the_lock

    await request(cluster, "a", "a", steps=[{"action": "patch"}])

    status = (await until_phase(cluster, "a", "Succeeded", "Failed")).status
    assert (status.phase, status.failure, len(refused)) == ("Succeeded", "", 1)


async def test_a_token_that_is_refused_for_a_moment_fails_neither_a_drain_nor_a_step(controlled, proxy):
    cluster, tries = controlled, Counter()
    await cluster.add_nodes("a")

    async def refuse_at_first(call):
        if call.is_watch or not call.path.endswith(("/nodes/a", "/pods")):
            return None
        tries[call.method, call.path] += 1
        lapsed = tries[call.method, call.path] % 3  # the client sends each request twice by itself
        return web.json_response({"kind": "Status", "code": 401}, status=401) if lapsed else None

    await start_controller(cluster, proxy=proxy, config={"actions": {"patch": {"command": ["true"]}}})
    proxy.fault = refuse_at_first

    await request(cluster, "a", "a", steps=[{"action": "patch"}])

    status = (await until_phase(cluster, "a", "Succeeded", "Failed")).status
    assert (status.phase, status.failure, status.attempts) == ("Succeeded", "", 0)
    assert tries["GET", "/api/v1/nodes/a"] >= 3
