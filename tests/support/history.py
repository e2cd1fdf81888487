"""Checks budgets against every state that the nodes have been in. It reads cordons, and nothing of the controller's.

A watch has gaps: after a restart, the API server cannot replay what happened before. So this reads the store's own
history. A list at an exact version shows which node changed last, and one version earlier is the state before that.
"""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

from vacate.tasks import stop


class CordonHistory:
    """`budgets` maps a pool's name to its nodes' names and its limit. No node may be deleted meanwhile."""

    def __init__(self, client, budgets):
        self._client, self._budgets, self._read_to = client, budgets, None
        self.cordoned = set()
        self.cordons = []  # the node of each cordon, in order
        self.peaks = dict.fromkeys(budgets, 0)
        self.breaches = []

    async def _state(self, version=None):
        """The version of the latest change, and the cordoned nodes with their annotations."""
        query = {"resourceVersion": version, "resourceVersionMatch": "Exact"} if version else {}
        nodes = json.loads(await self._client.request("GET", "/api/v1/nodes", query=query))["items"]
        cordoned = [node["metadata"] for node in nodes if node["spec"].get("unschedulable")]
        latest = max(int(node["metadata"]["resourceVersion"]) for node in nodes)
        return latest, {meta["name"]: meta.get("annotations", {}) for meta in cordoned}

    async def catch_up(self):
        states = [await self._state()]
        while self._read_to is not None and states[-1][0] > self._read_to:
            states.append(await self._state(states[-1][0] - 1))
        for version, cordoned in reversed(states):
            self._check(version, cordoned)
        self._read_to = states[0][0]

    def _check(self, version, cordoned):
        new = cordoned.keys() - self.cordoned
        self.cordons += sorted(new)
        self.cordoned = set(cordoned)
        for pool, (members, limit) in self._budgets.items():
            down = {name: cordoned[name] for name in sorted(self.cordoned.intersection(members))}
            self.peaks[pool] = max(self.peaks[pool], len(down))
            if len(down) > limit and new & down.keys():
                self.breaches.append(f"version {version}: cordoning {min(new)} took {pool} past {limit}: {down}")


@asynccontextmanager
async def cordon_history(client, budgets):
    """Complete once the block has ended. It keeps up meanwhile, since the store forgets after five minutes."""
    history, ended = CordonHistory(client, budgets), asyncio.Event()
    await history.catch_up()

    async def keep_up():
        while not ended.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), 5)
            await history.catch_up()

    reader = asyncio.create_task(keep_up())
    try:
        yield history
        ended.set()
        await reader
    finally:
        await stop(reader)  # after a failure, its own error would hide the cause
    await history.catch_up()


async def leftovers(client, namespace="vacate-system"):
    """What should be gone once all work is over: cordons, their records and marks, and places in the ledger."""
    found = []
    for node in json.loads(await client.request("GET", "/api/v1/nodes"))["items"]:
        meta = node["metadata"]
        if node["spec"].get("unschedulable"):
            found.append(f"{meta['name']} is cordoned")
        marks = meta.get("annotations", {}) | meta.get("labels", {})
        found += [f"{meta['name']} has {key}={marks[key]}" for key in marks if key.startswith(_MARKS)]
    ledger = json.loads(await client.request("GET", f"/api/v1/namespaces/{namespace}/configmaps/vacate-ledger"))
    places = json.loads(ledger["data"]["ledger"]).get("places", {})
    return found + [f"the ledger has a place for {place}" for place in places.values()]


_MARKS = ("vacate.dev/held-by", "held.example/")
