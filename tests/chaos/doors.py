"""The public ways to have work done on nodes. `Requests` and `Roll` have one shape, so a fault can take either."""

import asyncio
import json

import vacate
from tests.chaos import machines
from tests.chaos.scene import MAINTENANCES, PATIENCE
from tests.chaos.watcher import NEEDS_NO_DRAIN, POWER_OFF, REBOOT, phase
from tests.support.commands import Result
from vacate.sandbox import manifests as m

ENDED = ("Drained", "Succeeded", "Failed")
MOMENTS = [(None, "Pending", "Draining", "Working"), ("Draining", "Working"), ("Working",)]
SHORT = "3s"  # for the wait that a fault makes endless


def step(action, **more):
    return {
        "action": action,
        "needsDrain": action not in (NEEDS_NO_DRAIN, POWER_OFF),
        "expectReboot": action == REBOOT,
    } | more


class Request:
    """One Maintenance."""

    def __init__(self, scene, node, **spec):
        self._scene, self.node, self.name = scene, node, scene.name("m")
        self._spec = {"nodeName": node, "whileHeld": {"labels": {f"held.example/{self.name}": "true"}}} | spec

    async def create(self, tolerate=()):
        body = m.manifest("vacate.dev/v1alpha1", "Maintenance", self.name, spec=self._spec)
        await self._scene.api("POST", MAINTENANCES, body, tolerate=tolerate)
        await self._scene.caught_up()
        return self

    @property
    def stored(self):
        return self._scene.watcher.maintenances.get(self.name)

    @property
    def status(self):
        return (self.stored or {}).get("status", {})

    @property
    def phase(self):
        return phase(self.stored)

    async def until_ended(self):
        try:
            await self._scene.until(lambda: self.phase in ENDED, f"{self.name} to end")
        except AssertionError as error:
            raise AssertionError(f"{error}. It waits for {self.status.get('waitingFor')}") from None
        return self.phase

    async def until_judged(self):
        """The controller has refused it for now, or has begun it."""
        await self._scene.until(lambda: self.status.get("waitingFor") or self.phase in ENDED, f"a word on {self.name}")

    async def edit(self, **spec):
        await self._scene.api("PATCH", f"{MAINTENANCES}/{self.name}", {"spec": spec}, tolerate=(422,))

    async def delete(self):
        await self._scene.api("DELETE", f"{MAINTENANCES}/{self.name}")
        await self._scene.until(lambda: not self.stored, f"{self.name} to go")

    async def finish(self, may_fail=False):
        assert await self.until_ended() != "Failed" or may_fail, f"{self.name} failed: {self.status}"
        await self.delete()


class Requests:
    """A Maintenance for each node. `limit` is their pool's."""

    def __init__(self, scene, nodes, action="patch", limit=1):
        self._scene, self._nodes, self._action, self.requests = scene, nodes, action, []

    async def start(self, *, short_drain=False, short_return=False):
        drain = {"maxAttempts": 1} | ({"timeout": SHORT} if short_drain else {})
        steps = [step(self._action, **({"timeout": SHORT} if short_return else {}))]
        self.requests = [await Request(self._scene, node, drain=drain, steps=steps).create() for node in self._nodes]
        return self

    async def until_failed(self):
        """Return what it says of the failure."""

        def failures():
            assert any(item.phase != "Succeeded" for item in self.requests), "every request succeeded"
            return [item.status["failure"] for item in self.requests if item.phase == "Failed"]

        return " ".join(await self._scene.until(failures, "a request to fail"))

    async def finish(self, may_fail=False):
        await asyncio.gather(*(item.finish(may_fail) for item in self.requests))


class Command:
    """One run of `vacate`, through the proxy, with a credential of its own that an exec plugin hands out."""

    def __init__(self, scene, *args):
        self._scene, self._args = scene, args
        self.name, self.running = "", None

    @property
    def credential(self):
        return self._scene.cluster.home / f"{self.name}.credential"

    def log_in(self):
        issued = {"apiVersion": "client.authentication.k8s.io/v1", "status": {"token": self.name}}
        (draft := self.credential.with_suffix(".new")).write_text(json.dumps(issued))
        draft.rename(self.credential)

    async def run(self):
        """It is run again if it could not even begin: one whose first request fails takes the address for wrong."""
        scene, cluster = self._scene, self._scene.cluster
        while True:
            self.name = scene.name("cli")
            scene.proxy.aliases[self.name] = cluster.sandbox.token
            self.log_in()
            plugin = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"}
            user = {"exec": plugin | {"command": "cat", "args": [str(self.credential)]}}
            path = cluster.sandbox.write_kubeconfig(cluster.home / f"{self.name}.kubeconfig", user, scene.proxy.port)
            async with scene.starting:
                self.running = await cluster.start(*self._args, kubeconfig=path, env={"CHAOS_PROCESS": self.name})
                await scene.until(self._has_started, "vacate to start")
            status = await asyncio.wait_for(self.running.process.wait(), 2 * PATIENCE)
            if status < 0:
                return None
            result = await self.running.result()
            if not (status and "Check the server's address" in result.err):
                return result
            await scene.until(lambda: not scene.api_is_down, "the API server")

    def _has_started(self):
        return self.running.process.returncode is not None or self.name in self._scene.tokens_seen

    async def succeed(self):
        result = await self.run()
        assert result.status == 0, f"vacate {self._args[0]} exited with {result.status}: {result.err}"

    async def kill(self):
        await self._scene.journal.note("cut_off", process=self.name)
        await self.running.kill()


class Roll:
    """`vacate roll`, over as many runs as it takes."""

    def __init__(self, scene, nodes, action="patch", limit=1):
        self._scene, self._nodes, self._action, self._limit = scene, list(nodes), action, limit
        self._task, self.command, self.run = f"roll/{scene.name('roll')}", None, None

    async def start(self, *, short_drain=False, short_return=False):
        if not self.run:
            await self._scene.journal.note("roll", task=self._task, nodes=self._nodes, limit=self._limit)
        flags = ["--ignore-daemonsets", "--no-plan", f"--max-unavailable={self._limit}"]
        flags += ["--expect-reboot"] * (self._action == REBOOT)
        flags += [f"--timeout={SHORT}"] * short_drain + [f"--ready-timeout={SHORT}"] * short_return
        work = self._scene.machines.command(self._action, self._task)
        self.command = Command(self._scene, "roll", *self._nodes, *flags, "--", *work)
        self.run = asyncio.create_task(self._noted(self.command.run()))
        return self

    async def _noted(self, run):
        if result := await run:
            ended = {"status": result.status, "error": result.err, "action": self._action}
            await self._scene.journal.note("roll_ended", task=self._task, nodes=self._nodes, **ended)
        return result

    async def until_failed(self):
        result = await self.run
        assert result.status == 1, f"the roll exited with {result.status}: {result.err}"
        return result.out + result.err

    async def finish(self, may_fail=False):
        """A run that was killed, or that was allowed to fail and did, is resumed."""
        result = await self.run
        if result is None or (result.status and may_fail):
            await self.start()
            result = await self.run
        assert result.status == 0, f"the roll exited with {result.status}: {result.err}"


class LibraryRoll(Roll):
    """`cluster.roll`, in this process."""

    async def start(self):
        if not self.run:
            await self._scene.journal.note("roll", task=self._task, nodes=self._nodes, limit=self._limit)
        self.run = asyncio.create_task(self._noted(self._roll()))
        return self

    async def _roll(self):
        scene, name = self._scene, self._task.removeprefix("roll/")
        scene.proxy.aliases[name] = scene.cluster.sandbox.token

        async def work(node):
            if await scene.machines.run(machines.Command(node, self._task, self._action, name)):
                raise RuntimeError("the work failed")

        options = {"max_unavailable": self._limit, "expect_reboot": self._action == REBOOT, "plan": False}
        while True:
            try:
                async with vacate.connect(scene.proxy.kubeconfig_for(name)) as cluster:
                    await asyncio.wait_for(cluster.roll(work, self._nodes, name=name, **options), 2 * PATIENCE)
                return Result(0, "", "")
            except vacate.VacateError as error:
                if "Check the server's address" not in str(error):
                    return Result(1, "", str(error))
            await scene.until(lambda: not scene.api_is_down, "the API server")
