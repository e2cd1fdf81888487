"""Steps and their actions, on the real control plane."""

import asyncio
import signal

from aiohttp import web

from tests.support.controller import add_pool, request, start_controller, until_gone, until_phase
from tests.support.maintenances import change, cordoned, until_reason, until_status
from vacate.api.keys import FORCE, NAMESPACE, RETRY
from vacate.api.maintenance import MAINTENANCES
from vacate.kube.kinds import DAEMON_SETS, JOBS
from vacate.sandbox import manifests as m
from vacate.sandbox import stage
from vacate.sandbox.plane import free_ports


def shell(script, *arguments):
    return {"command": ["sh", "-c", script, "sh", *map(str, arguments)]}


def until_exists(path):
    return f'while [ ! -e "{path}" ] && [ -d "/proc/$PPID" ]; do sleep 0.05; done'


def states(status):
    return [step.state for step in status.steps]


async def test_steps_escalate_until_healthy_then_succeed_and_expire(controlled, tmp_path):
    cluster, log = controlled, tmp_path / "log"
    await cluster.add_nodes("a", "b")
    await cluster.add(m.deployment("web", affinity=m.prefer("a")), running=1)
    actions = {name: shell(f'echo "{name} $1" >> {log}', "{node}") for name in ("soft", "hard", "replace", "tell")}
    actions["healthy"] = shell(f"grep -q hard {log} && echo true || echo false") | {"expectOutput": "true"}
    await start_controller(cluster, config={"actions": actions, "expireAfter": "4s"})
    until = {"action": "healthy", "within": "300ms", "interval": "100ms"}
    steps = [{"action": "soft", "needsDrain": False}, {"action": "hard"}, {"action": "replace"}]

    await request(cluster, "one", "a", steps=[s | {"until": until} for s in steps], onSuccess="tell", reason="$(id)")

    status = (await until_phase(cluster, "one", "Succeeded")).status
    assert states(status) == ["Done", "Done", "Skipped", "Done"]
    assert log.read_text().splitlines() == ["soft a", "hard a", "tell a"]
    assert (await cordoned(cluster), await cluster.pods("a")) == ([], [])
    await until_gone(cluster, "one")


async def test_a_failed_step_keeps_its_node_and_slot_until_a_retry(controlled, tmp_path):
    cluster, keys, mended = controlled, tmp_path / "keys", tmp_path / "mended"
    await cluster.add_nodes("a", "b")
    actions = {
        "update": shell(f"echo $VACATE_IDEMPOTENCY_KEY >> {keys}; test -e {mended} || {{ echo no disk >&2; exit 3; }}"),
        "gpu-only": shell("true") | {"nodeSelector": {"matchLabels": {"gpu": "true"}}},
        "hangs": shell("sleep 600"),
    }
    await start_controller(cluster, config={"actions": actions, "expireAfter": "0s"})

    await request(cluster, "first", "a", steps=[{"action": "update", "retries": 1}], afterSteps="Hold")
    status = (await until_phase(cluster, "first", "Failed")).status
    assert status.failure.startswith("step update: the command exited with status 3; its output is in the log")
    await request(cluster, "second", "b", steps=[{"action": "hangs", "timeout": "1s"}])
    await until_reason(cluster, "second", "PoolFull")
    await request(cluster, "elsewhere", "b", steps=[{"action": "gpu-only"}])
    await until_reason(cluster, "elsewhere", "Invalid")
    assert await cordoned(cluster) == ["a"]

    mended.touch()
    await change(cluster, "first", metadata={"annotations": {RETRY: "now"}})
    await until_phase(cluster, "first", "Drained")
    assert len(set(keys.read_text().split())) == 3  # a key for each try

    await cluster.client.delete(MAINTENANCES, "first")
    assert (await until_phase(cluster, "second", "Failed")).status.failure == "step hangs: timed out after 1s"


async def test_after_a_crash_a_job_is_adopted_a_call_repeated_and_a_reboot_awaited(controlled):
    cluster, calls, answer = controlled, [], asyncio.Event()

    async def hook(call):
        calls.append((call.match_info["node"], call.headers["Idempotency-Key"], (await call.json())["action"]))
        if call.match_info["node"] == "by-call":
            await answer.wait()
        return web.Response()

    app = web.Application()
    app.add_routes([web.post("/{node}", hook)])
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        await add_pool(cluster, "all", maxUnavailable=3)
        await cluster.add_nodes("by-job", "by-call", "reboots")
        job = {"spec": {"containers": [{"name": "c", "image": "x", "args": ["{node}"]}]}}
        call = {"http": {"url": f"http://127.0.0.1:{runner.addresses[0][1]}/{{node}}"}}
        config = {"actions": {"job": {"job": job}, "call": call}}
        first = await start_controller(cluster, "--lease-duration=3s", config=config)
        await request(cluster, "by-job", "by-job", steps=[{"action": "job"}])
        await request(cluster, "by-call", "by-call", steps=[{"action": "call"}])
        await request(cluster, "reboots", "reboots", steps=[{"action": "call", "expectReboot": True}], canary=0)
        await until_reason(cluster, "reboots", "Rebooting")  # though it reads Ready
        await stage.until_running(cluster.client, 1, NAMESPACE)

        async def called():
            return len(calls) == 2

        await stage.until(called, "both calls")
        # Another Maintenance drains the node, and must leave the step's pod alone.
        await request(cluster, "bystander", "by-job")
        await until_phase(cluster, "bystander", "Drained")
        await cluster.client.delete(MAINTENANCES, "bystander")
        (pod,) = await cluster.pods("by-job")

        await first.command.kill()
        answer.set()
        await cluster.patch_node("reboots", {"metadata": {"annotations": m.behaviour(reboot="0s")}})
        await start_controller(cluster, "--lease-duration=3s", config=config)
        await until_phase(cluster, "by-call", "Succeeded")
        finish = {"metadata": {"annotations": m.behaviour(run_for="0s")}}
        await cluster.client.patch(stage.PODS, pod.name, finish, NAMESPACE)
        for name in ("by-job", "reboots"):
            await until_phase(cluster, name, "Succeeded")
    finally:
        await runner.cleanup()

    assert [item.uid for item in await cluster.pods("by-job")] == [pod.uid]
    (made,) = await cluster.client.list(JOBS, NAMESPACE)
    assert (await cluster.raw(JOBS, made.name, NAMESPACE))["spec"]["template"]["spec"]["containers"][0]["args"] == [
        "by-job"
    ]
    assert sorted(node for node, _, _ in calls) == ["by-call", "by-call", "reboots"]
    assert len({key for node, key, _ in calls if node == "by-call"}) == 1
    assert await cordoned(cluster) == []


async def test_steps_on_a_node_take_turns_and_a_deletion_waits_unless_forced(controlled, tmp_path):
    cluster, go = controlled, tmp_path / "go"
    await cluster.add_nodes("a")
    actions = {"slow": shell(until_exists(go)), "endless": shell(until_exists(tmp_path / "never"))}
    controller = await start_controller(cluster, config={"actions": actions})
    await request(cluster, "first", "a", steps=[{"action": "slow"}])
    await until_reason(cluster, "first", "RunningStep")
    await request(cluster, "second", "a", steps=[{"action": "endless"}])
    await until_reason(cluster, "second", "NodeLocked")

    await cluster.client.delete(MAINTENANCES, "first")
    await request(cluster, "witness", "a")  # by the time this is drained, the deletion has been seen
    await until_phase(cluster, "witness", "Drained")
    await cluster.client.delete(MAINTENANCES, "witness")
    assert states((await cluster.client.get(MAINTENANCES, "first")).status) == ["Running"]
    go.touch()
    await until_gone(cluster, "first")

    await until_reason(cluster, "second", "RunningStep")
    await change(cluster, "second", metadata={"annotations": {FORCE: "true"}})
    await cluster.client.delete(MAINTENANCES, "second")
    await until_gone(cluster, "second")
    assert await cordoned(cluster) == []
    controller.command.signal(signal.SIGTERM)
    assert (await controller.command.result()).status == 0


async def test_restarting_a_daemon_set_pod_starts_over_with_a_newer_revision(controlled):
    cluster = controlled
    await cluster.add_nodes("a")
    driver = m.daemon_set("driver")
    driver["spec"]["updateStrategy"] = {"type": "OnDelete"}
    await cluster.add(driver, running=1)
    await start_controller(cluster)
    step = {"action": "restart-daemonset-pod", "daemonSet": {"namespace": cluster.namespace, "name": "driver"}}
    (old,) = await cluster.pods("a")

    await request(cluster, "plain", "a", steps=[step])
    await until_phase(cluster, "plain", "Succeeded")
    (new,) = await cluster.pods("a")
    assert new.uid != old.uid and new.ready

    async def revise(**behaviour):
        patch = {"spec": {"template": {"metadata": {"annotations": m.behaviour(**behaviour)}}}}
        await cluster.client.patch(DAEMON_SETS, "driver", patch, cluster.namespace)

    async def broken():
        return [pod for pod in await cluster.pods("a") if pod.status.phase == "Running" and not pod.ready]

    await revise(ready="false")
    await request(cluster, "update", "a", steps=[step])
    await stage.until(broken, "the bad driver to start")
    await revise(ready="true")
    status = await until_status(cluster, "update", lambda status: status.phase == "Succeeded")
    assert status.steps[0].attempt == 1


async def test_each_way_for_a_step_to_fail_is_named(controlled):
    cluster = controlled
    (closed,) = free_ports(1)
    containers = {"containers": [{"name": "c", "image": "x"}]}
    actions = {
        "failing": {"job": {"metadata": {"annotations": m.behaviour(run_for="0s", exit_code="1")}, "spec": containers}},
        "refused": {"job": {"spec": {"containers": [{"name": "No Name"}]}}},
        "call": {"http": {"url": f"http://127.0.0.1:{closed}/?key=secret"}},
        "absent": {"command": ["no-such-program"]},
        "image": {"job": {"metadata": {"annotations": m.behaviour(waiting="ImagePullBackOff")}, "spec": containers}},
        "rejected": {"job": {"metadata": {"annotations": m.behaviour(reject="OutOfcpu")}, "spec": containers}},
        "nothing": shell("true"),
        "never": shell("false"),
    }
    failures = {
        "job": ({"action": "failing"}, "failed (BackoffLimitExceeded)"),
        "image": ({"action": "image", "timeout": "5s"}, "ImagePullBackOff"),
        "rejected": ({"action": "rejected", "expectReboot": True}, "OutOfcpu"),
        "template": ({"action": "refused"}, "its Job was refused"),
        "call": ({"action": "call"}, "the call failed (Connection refused)"),
        "program": ({"action": "absent"}, "no-such-program"),
        "reboot": ({"action": "nothing", "expectReboot": True, "timeout": "3s"}, "waiting for node reboot to reboot"),
        "health": ({"action": "nothing", "until": {"action": "never", "within": "0s"}}, "still not healthy"),
    }
    await add_pool(cluster, "all", maxUnavailable="100%")
    await cluster.add_nodes(*failures)
    await start_controller(cluster, config={"actions": actions})

    for name, (step, _) in failures.items():
        await request(cluster, name, name, steps=[step], **{"class": "Repair"})  # which no other's failure halts

    for name, (_, cause) in failures.items():
        failure = (await until_phase(cluster, name, "Failed")).status.failure
        assert cause in failure and "secret" not in failure
    assert await cordoned(cluster) == sorted(failures)


async def test_a_node_is_released_only_once_it_is_ready(controlled):
    cluster = controlled
    await cluster.add_nodes("a")
    await cluster.power_off("a")
    await start_controller(cluster, config={"actions": {"nothing": shell("true")}})
    await request(cluster, "one", "a", steps=[{"action": "nothing"}])

    assert (await until_reason(cluster, "one", "WaitingForNode")).phase == "Restoring"
    assert await cordoned(cluster) == ["a"]
    await cluster.patch_node("a", {"metadata": {"annotations": m.behaviour(power="on")}})
    await until_phase(cluster, "one", "Succeeded")
    assert await cordoned(cluster) == []
