"""Updates a fleet by each door, or by a `kubectl drain` loop. Each returns why it did not succeed, or ""."""

import asyncio
import json
import os
import signal
from contextlib import asynccontextmanager

from vacate.api.common import API_VERSION
from vacate.api.maintenance import MAINTENANCES
from vacate.api.pool import POOLS
from vacate.api.rule import RULES
from vacate.sandbox.manifests import manifest
from vacate.sandbox.plane import free_ports
from vacate.sandbox.processes import isolated_environment

# It tells the test, which does the update and answers with an exit status.
_COMMAND = "exec 3<>/dev/tcp/127.0.0.1/$0; echo $1 >&3; read -r status <&3; exit $status"
_LIBRARY = """
import asyncio, sys, vacate
selector, width, timeout, *command = sys.argv[1:]

async def update(node):
    if await (await asyncio.create_subprocess_exec(*command, node)).wait():
        raise RuntimeError("the update failed")

async def main():
    async with vacate.connect() as cluster:
        options, name = vacate.DrainOptions(ignore_daemonsets=True), selector.partition("=")[2]
        await cluster.roll(
            update, options=options, name=name, selector=selector, max_unavailable=width,
            ready_timeout=float(timeout), on_event=print,
        )

asyncio.run(main())
"""
# xargs starts no further node after the status 255.
_LOOP = """
kubectl=$0 selector=$1 width=$2 timeout=$3; shift 3
"$kubectl" get nodes -l "$selector" -o jsonpath='{.items[*].metadata.name}' | xargs -P "$width" -n 1 bash -c '
  node=${*: -1}
  "$0" drain "$node" --ignore-daemonsets --timeout="$1" && "${@:2}" &&
  "$0" wait --for=condition=Ready "node/$node" --timeout="$1" && "$0" uncordon "$node" || exit 255
' "$kubectl" "$timeout" "$@"
"""


class Doors:
    """`timeout` replaces the minutes for which a door waits by default. Nothing else is set but the width.

    DaemonSets are ignored by name, or an earlier release would refuse every node.
    """

    def __init__(self, sandbox, client, port, python, timeout, *, loop):
        self._sandbox, self._client, self._python, self._timeout, self._loop = sandbox, client, python, timeout, loop
        self._command = ["bash", "-c", _COMMAND, str(port)]

    @asynccontextmanager
    async def _process(self, log, *command):
        folder = self._sandbox.folder
        env = isolated_environment() | {"KUBECONFIG": str(self._sandbox.kubeconfig), "HOME": str(folder)}
        with (folder / f"{log}.log").open("w") as output:
            process = await asyncio.create_subprocess_exec(
                *map(str, command),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                await process.wait()

    @asynccontextmanager
    async def controller(self):
        if self._loop:
            yield
            return
        vacate, config = (self._python, "-m", "vacate"), self._sandbox.folder / "config.json"
        async with self._process("install", *vacate, "install") as installing:
            assert await installing.wait() == 0, self.log("install")
        config.write_text(json.dumps({"actions": {"update": {"command": [*self._command, "{node}"]}}}))
        listen = f"--listen=127.0.0.1:{free_ports(1)[0]}"
        async with self._process("controller", *vacate, "controller", "--config", config, listen):
            yield

    def log(self, name):
        path = self._sandbox.folder / f"{name}.log"
        return path.read_text()[-6000:] if path.exists() else ""

    async def update(self, fleet):
        scene, selector, timeout = fleet.scene, f"due={fleet.namespace}", f"{self._timeout}s"
        if self._loop:
            command = (
                "bash",
                "-c",
                _LOOP,
                self._sandbox.program("kubectl"),
                selector,
                scene.width,
                timeout,
                *self._command,
            )
        elif scene.door == "library":
            command = (self._python, "-uc", _LIBRARY, selector, scene.width, self._timeout, *self._command)
        elif scene.door == "roll":
            flags = (
                "-l",
                selector,
                f"--max-unavailable={scene.width}",
                f"--ready-timeout={timeout}",
                "--ignore-daemonsets",
            )
            command = (self._python, "-m", "vacate", "roll", *flags, "--", *self._command, "{node}")
        else:
            return await self._rule(fleet)
        async with self._process(fleet.namespace, *command) as process:
            status = await process.wait()
        return f"exit status {status}" if status else ""

    async def _rule(self, fleet):
        client, name, timeout = self._client, fleet.namespace, f"{self._timeout}s"
        selector = {"nodeSelector": {"matchLabels": {"due": name}}}
        template = {"steps": [{"action": "update", "timeout": timeout}], "drain": {"timeout": timeout}}
        rule = selector | {"trigger": {"rollout": {"version": name}}, "template": template}
        await client.create(
            POOLS, manifest(API_VERSION, "MaintenancePool", name, spec=selector | {"maxUnavailable": fleet.scene.width})
        )
        await client.create(RULES, manifest(API_VERSION, "MaintenanceRule", name, spec=rule))
        try:
            while True:
                await asyncio.sleep(2)
                status = (await client.get(RULES, name)).status
                ready = next(iter(status.conditions), None)
                if status.rollout and status.rollout.done == status.rollout.total and ready and ready.status == "True":
                    return ""
        finally:
            items = await client.list(MAINTENANCES, labels=f"vacate.dev/rule={name}")
            lines = (f"{item.name} {item.status.phase} {item.status.waiting_for}" for item in items)
            (self._sandbox.folder / f"{name}.log").write_text(
                "\n".join((str((await client.get(RULES, name)).status), *lines))
            )
            await client.delete(RULES, name)
            await client.request("DELETE", MAINTENANCES.path(), query={"labelSelector": f"vacate.dev/rule={name}"})
            await client.delete(POOLS, name)
