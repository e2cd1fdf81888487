"""A pool of nodes, and a command whose runs a test can count, hold up and fail."""

import json
from contextlib import asynccontextmanager

from vacate.api.keys import ROLL_RUN, WORKING
from vacate.drain.config import DrainConfig
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES
from vacate.kube.kubeconfig import ConnectOptions
from vacate.roll.opening import open_roll
from vacate.roll.options import RollOptions
from vacate.sandbox.stage import until

SELECTOR = "pool=old"
_SCRIPT = 'cd "$1"; echo $2 >> ran; echo patching; while [ -e hold-$2 ]; do sleep 0.05; done; [ ! -e fail-$2 ]'


class Pool:
    def __init__(self, cluster):
        self.cluster, self.events = cluster, []
        self.command = ("sh", "-c", _SCRIPT, "-", str(cluster.home), "{node}")

    @classmethod
    async def of(cls, cluster, names, **options):
        await cluster.add_nodes(*names, labels={"pool": "old"}, **options)
        return cls(cluster)

    def then(self, command):
        """The same counted command, followed by another."""
        self.command = ("sh", "-c", _SCRIPT + ' && shift 2 && exec "$@"', *self.command[3:], *command)

    def file(self, name):
        return self.cluster.home / name

    @property
    def ran(self):
        return self.file("ran").read_text().split() if self.file("ran").exists() else []

    def arguments(self, *flags):
        return ("roll", "-l", SELECTOR, *flags, "--", *self.command)

    async def roll(self, drain=None, kubeconfig=None, **settings):
        options = RollOptions(command=self.command, **settings)
        async with (
            Client(ConnectOptions(kubeconfig=str(kubeconfig or self.cluster.kubeconfig))) as client,
            open_roll(client, [], SELECTOR, options, drain or DrainConfig(timeout=90), self.events.append) as roll,
        ):
            await roll.run()

    def nodes_that(self, kind):
        return [event.node for event in self.events if event.type == kind]

    async def until(self, kind, node="", text=""):
        async def found():
            return any(e.type == kind and e.node == node and text in e.message for e in self.events)

        await until(found, f"{kind} {node} {text}")

    async def until_code(self, code, node=""):
        async def found():
            return any(event.code == code and event.node == node for event in self.events)

        await until(found, f"{code} {node}")

    async def shorten_locks(self, keys=(WORKING, ROLL_RUN)):
        """So that the test need not wait 25 s for those that a killed run has left."""
        for node in await self.cluster.client.list(NODES):
            for key in node.annotations.keys() & set(keys):
                claim = json.dumps(json.loads(node.annotations[key]) | {"seconds": 0.1})
                await self.cluster.patch_node(node.name, {"metadata": {"annotations": {key: claim}}})

    async def cordoned(self):
        return [node.name for node in await self.cluster.client.list(NODES) if node.cordoned]

    async def our_keys(self):
        return [
            f"{node.name} {key}"
            for node in await self.cluster.client.list(NODES)
            for key in (*node.labels, *node.annotations, *(f"{taint.key}:taint" for taint in node.spec.taints))
            if key.startswith("vacate.dev/")
        ]

    @asynccontextmanager
    async def watch_cordons(self):
        """Every set of nodes that was cordoned at one time."""
        async with Informer(self.cluster.client, NODES) as nodes:
            sets = []
            with nodes.listen(lambda *_: sets.append({node.name for node in nodes.values() if node.cordoned})):
                yield sets
