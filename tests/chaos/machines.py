"""The machines behind the nodes. They note each command's start, signal and end, and play a fault's script."""

import asyncio
import itertools
import sys
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.chaos.watcher import REBOOT, annotations, boot_id
from vacate.sandbox import manifests as m
from vacate.tasks import stop, task_group

_STOPPED = m.PREFIX + "kubelet-stopped"


@dataclass
class Command:
    node: str
    task: str
    action: str
    process: str
    stopped: asyncio.Event = field(default_factory=asyncio.Event)

    async def run_until(self, event):
        """Or until it is stopped."""
        waits = [asyncio.ensure_future(item.wait()) for item in (event, self.stopped)]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for wait in waits:
            wait.cancel()


class Machines:
    def __init__(self, scene, rng):
        self._scene, self._rng, self._ids = scene, rng, itertools.count()
        self._scripts, self._port, self._url = {}, 0, ""
        self.broken = set()  # the nodes that fail the health check

    def command(self, action, *roll):
        return [sys.executable, "-IS", str(Path(__file__).with_name("command.py")), str(self._port), action, *roll]

    def endpoint(self, path):
        return {"http": {"url": f"{self._url}/{path}"}}

    @asynccontextmanager
    async def serving(self):
        """A script's error ends the block."""
        commands = set()

        def connected(reader, writer):
            commands.add(task := group.create_task(self._serve(reader, writer)))
            task.add_done_callback(commands.discard)

        async def called(request):
            body = await request.json()
            command = Command(
                body["node"], f"maintenance/{body['maintenance']}", body["action"], *request.match_info.values()
            )
            commands.add(task := group.create_task(self.run(command)))
            task.add_done_callback(commands.discard)
            return web.Response(status=500 if await asyncio.shield(task) else 200)

        async def health(request):
            return web.Response(status=500 if (await request.json())["node"] in self.broken else 200)

        app = web.Application()
        app.add_routes([web.post("/by/{process}", called), web.post("/health", health)])
        async with task_group() as group, TestServer(app, host="127.0.0.1") as endpoints:
            self._url = f"http://127.0.0.1:{endpoints.port}"
            server = await asyncio.start_server(connected, "127.0.0.1")
            self._port = server.sockets[0].getsockname()[1]
            try:
                yield
            finally:
                server.close()
                await stop(*commands)

    @contextmanager
    def playing(self, nodes, script):
        """Within the block, `await script(command)` is what a command does on these nodes, and its exit status."""
        self._scripts |= dict.fromkeys(nodes, script)
        try:
            yield
        finally:
            for node in nodes:
                del self._scripts[node]

    @contextmanager
    def holding(self, nodes):
        """Commands on these nodes run until the block ends. Yields the list of those that have started."""
        started, over = [], asyncio.Event()

        async def script(command):
            started.append(command)
            await command.run_until(over)
            return await self.ordinary(command)

        try:
            with self.playing(nodes, script):
                yield started
        finally:
            over.set()

    async def ordinary(self, command):
        if command.action != REBOOT:
            await asyncio.sleep(self._rng.uniform(0, 0.4))
        elif command.node in self._scene.watcher.nodes:
            await self.stop_kubelet(command.node, reboot=f"{self._rng.randrange(200, 1200)}ms")
        return 0

    async def stop_kubelet(self, name, **behaviour):
        """Return once its last heartbeat has landed."""
        scene = self._scene
        before = await scene.patch_node(name, {"metadata": {"annotations": m.behaviour(**behaviour)}})

        def stopped():
            node = scene.watcher.nodes[name]
            return _STOPPED in annotations(node) or boot_id(node) != boot_id(before)

        await scene.caught_up()
        await scene.until(stopped, f"the kubelet of {name} to stop")

    async def run(self, command, reader=None):
        """Return its exit status. Only a process has a `reader`, by which it reports a signal."""
        note, number = self._scene.journal.note, next(self._ids)
        details = {name: getattr(command, name) for name in ("node", "task", "action", "process")}
        await note("start", id=number, **details)
        signal = asyncio.ensure_future(_signal(reader, command) if reader else asyncio.Future())
        status = await self._scripts.get(command.node, self.ordinary)(command)
        if signal.done():
            await note("signalled", id=number, gently=signal.result())
            status = 143
        signal.cancel()
        self.broken.discard(command.node)
        await note("end", id=number, succeeded=status == 0)
        return status

    async def _serve(self, reader, writer):
        with suppress(ConnectionError):
            if words := (await reader.readline()).decode().split():
                writer.write(str(await self.run(Command(*words), reader)).encode())
        writer.close()


async def _signal(reader, command):
    """Whether the command reported a SIGTERM. Otherwise it has died."""
    try:
        return bool(await reader.readline())
    except ConnectionError:
        return False
    finally:
        command.stopped.set()
