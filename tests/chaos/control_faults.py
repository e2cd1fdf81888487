"""Faults of the controller's two replicas, of the API server, and of the way between Vacate and it.

Those of the leader strike in the middle of one of its writes. Each lasts until it has hit some work.
"""

import asyncio
import itertools
import signal
from contextlib import asynccontextmanager

from aiohttp import web

from tests.chaos.rules import ALERT_TOKEN
from tests.support.controller import prepare, start_controller

_CORDON, _UNCORDON = b'"unschedulable":true', b'"unschedulable":null'
_LEASE = "/apis/coordination.k8s.io/v1/namespaces/vacate-system/leases/vacate"
_LEDGER = "/api/v1/namespaces/vacate-system/configmaps/vacate-ledger"


def _is_work(call):
    return call.method != "GET" and "/leases" not in call.path and not call.path.endswith("/events")


class Control:
    def __init__(self, scene):
        self._scene, self._rng = scene, scene.rng("control")
        self.replicas, self.started, self._backups = scene.replicas, [], []
        self._token_file = scene.cluster.home / "alert-token"
        self._token_file.write_text(ALERT_TOKEN)

    async def start_replica(self):
        scene, name = self._scene, self._scene.name("replica") + "."
        scene.proxy.aliases[name] = await prepare(scene.cluster)
        env = {"POD_NAME": name, "CHAOS_PROCESS": name}
        options = {"config": scene.config(name), "proxy": scene.proxy, "wait": False, "env": env, "token": name}
        flags = ("--lease-duration=10s", "--alert-token-file", self._token_file)
        self.replicas[name] = await start_controller(scene.cluster, *flags, **options)
        self.started.append(self.replicas[name])

    async def keep_two(self):
        """As a kubelet would. A replica that starts during an outage takes the address or its role for wrong."""
        while True:
            for name, replica in list(self.replicas.items()):
                if replica.command.process.returncode is not None and self.replicas.pop(name, None):
                    ended = await replica.command.result()
                    refused = "RBAC permission" in ended.err and not replica.logs  # by a server that is still starting
                    unreached = "Check the server's address" in ended.err
                    assert refused or unreached, f"{name} ended by itself:\n{ended.err[-2000:]}"
            if len(self.replicas) < 2:
                await self.start_replica()
            await asyncio.sleep(0.1)

    async def leader(self, other_than=None):
        def holder():
            leader = self._scene.watcher.leader
            return next((name for name in self.replicas if leader.startswith(name) and name != other_than), None)

        return await self._scene.until(holder, "a leader")

    @asynccontextmanager
    async def _held_write(self):
        """Hold one write of the leader's inside the proxy. It reaches the server when the block ends, or never."""
        # These writes are few among the rest, and the ones that a pool's limit rests on.
        target = self._rng.choice([_CORDON, _UNCORDON, b"vacate-ledger", b""])
        caught, release = [], asyncio.Event()

        async def hook(call):
            if call.token in self.replicas and _is_work(call) and target in call.body and not caught:
                caught.append(call)
                await release.wait()

        try:
            with self._scene.hooked(hook):
                await self._scene.until(lambda: caught, "a write of the leader's")
                yield caught[0]
        finally:
            release.set()

    async def killed_leader(self):
        async with self._held_write() as call:
            await self._scene.journal.note("cut_off", process=call.token)
            await self.replicas.pop(call.token).command.kill()
            if self._rng.random() < 0.5:  # it had already left
                async with call.upstream() as reply:
                    await reply.read()
        # Spares the wait for its Lease to expire, which a frozen leader's successor does go through.
        await self._scene.caught_up()
        if self._scene.watcher.leader.startswith(call.token):
            await self._scene.api("PATCH", _LEASE, {"spec": {"holderIdentity": ""}})
        await self.leader()

    async def stopped_leader(self):
        name = await self.leader()
        await self._scene.journal.note("cut_off", process=name)
        command = self.replicas.pop(name).command
        command.signal(signal.SIGTERM)
        await command.result()
        await self.leader()

    async def frozen_leader(self):
        """Its write, and then the leader itself, wake up in the term of the next."""
        async with self._held_write() as call:
            await self._scene.journal.note("cut_off", process=call.token)
            command = self.replicas[call.token].command
            command.signal(signal.SIGSTOP)
            await self.leader(other_than=call.token)
            await asyncio.sleep(self._rng.uniform(0, 1.5))
        command.signal(signal.SIGCONT)

    async def restarted_api_server(self):
        async with self._held_write():
            self._scene.api_is_down = True
        await self._scene.cluster.sandbox.restart_api_server()
        self._scene.api_is_down = False

    async def lapsed_token(self):
        """The leader's, for some of its requests."""
        name, refused = await self.leader(), []

        async def hook(call):
            if call.token == name:
                refused.append(call)
                return web.json_response({"kind": "Status", "code": 401, "reason": "Unauthorized"}, status=401)
            return None

        wanted = self._rng.randint(2, 8)
        with self._scene.hooked(hook):
            await self._scene.until(lambda: len(refused) >= wanted or name not in self.replicas, "refused requests")

    async def restored_ledger(self):
        """From a backup that was taken some faults ago. Now and then it is lost instead."""
        ledger = await self._scene.until(lambda: self._scene.watcher.ledger, "the ledger")
        self._backups = [*self._backups[-3:], ledger["data"]]
        if self._rng.random() < 0.2:
            await self._scene.api("DELETE", _LEDGER)
            return
        backup = self._rng.choice(self._backups)
        await self._scene.until(lambda: (self._scene.watcher.ledger or {}).get("data") != backup, "a newer ledger")
        await self._scene.api("PATCH", _LEDGER, {"data": backup}, tolerate=(404,))  # another fault may have lost it

    async def _spoil(self, how, chosen=lambda call: not call.is_watch):
        """Spoil about half of the requests of every door, until some writes have been among them."""
        rng, wanted, spoiled = self._rng, self._rng.randint(2, 5), itertools.count(1)
        enough = []

        async def hook(call):
            if enough or not chosen(call) or rng.random() < 0.5:
                return None
            if _is_work(call) and next(spoiled) == wanted:
                enough.append(call)
            return await how(call)

        with self._scene.hooked(hook):
            await self._scene.until(lambda: enough, "writes to spoil")

    async def dropped_requests(self):
        async def drop(call):
            return call.drop()

        await self._spoil(drop)

    async def lost_replies(self):
        await self._spoil(lambda call: call.lose_reply())

    async def delayed_requests(self):
        await self._spoil(lambda _: asyncio.sleep(self._rng.uniform(0.1, 1.5)))

    async def delayed_cordons(self):
        """While a cordon is on its way, only the ledger says that its slot is taken."""
        await self._spoil(lambda _: asyncio.sleep(2), lambda call: _CORDON in call.body)

    async def cut_watches(self):
        async with self._held_write():
            self._scene.proxy.cut_watches()


# How often each comes in a long run, against 0.6 for each fault of a node. Those of processes never overlap.
OF_PROCESSES = {
    Control.killed_leader: 0.8,
    Control.stopped_leader: 0.4,
    Control.frozen_leader: 0.8,
    Control.restarted_api_server: 0.1,
    Control.lapsed_token: 1.5,
}
OF_REQUESTS = {
    Control.dropped_requests: 14,
    Control.lost_replies: 14,
    Control.delayed_requests: 9,
    Control.delayed_cordons: 2,
    Control.cut_watches: 5,
    Control.restored_ledger: 6,
}
