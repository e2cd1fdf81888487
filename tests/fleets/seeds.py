"""Updates random fleets, well and badly, and counts harm and needless stops."""

import argparse
import asyncio
import json
import sys
import time
import traceback
from collections import Counter
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from tests.fleets.backgrounds import BACKGROUNDS
from tests.fleets.doors import Doors
from tests.fleets.draw import draw
from tests.fleets.fleet import Fleet
from tests.fleets.updates import BAD, GOOD
from vacate.errors import NotFoundError
from vacate.kube import kinds
from vacate.kube.informer import Informer
from vacate.sandbox.plane import Sandbox
from vacate.tasks import gather, stop

_COMMAND_SECONDS = 0.5
_AFTER_TIMEOUT_SECONDS = 10  # in which a door might yet do harm because its time has run out


@dataclass
class Tally:
    drawn: Counter = field(default_factory=Counter)
    faults: dict = field(default_factory=lambda: {"harm": [], "needless stops": [], "errors": []})

    def fault(self, name, scene, details):
        self.faults[name].append(scene.seed)
        print(f"seed {scene.seed} ({scene}) is among the {name}:\n{details}\n", flush=True)

    def __str__(self):
        faults = (f"{name}: {len(seeds)} {sorted(seeds) or ''}".strip() for name, seeds in self.faults.items())
        return "\n".join((f"seeds: {self.drawn['good']} good updates, {self.drawn['bad']} bad", *faults))


class Fleets:
    def __init__(self, client, timeout):
        self._client, self._timeout = client, timeout
        self._by_namespace, self._active_at = {}, {}

    async def follow(self, kind):
        _, version = await self._client.snapshot(kind)
        while True:
            async with aclosing(self._client.watch(kind, version, "", labels="", fields="")) as events:
                async for event in events:
                    item = json.loads(bytes(event.object))
                    meta = item["metadata"]
                    version = meta["resourceVersion"]
                    if fleet := self._by_namespace.get(meta.get("namespace") or meta.get("labels", {}).get("tenant")):
                        fleet.saw(item, deleted=event.type == "DELETED")

    async def on_command(self, reader, writer):
        node = (await reader.readline()).decode().strip()
        status = 1
        if fleet := self._by_namespace.get(node.rpartition("-")[0]):
            self._active_at[fleet.namespace] = fleet.now()
            fleet.judge.update_starts(node, fleet.now())
            await asyncio.sleep(_COMMAND_SECONDS)
            with suppress(NotFoundError):
                status = await (GOOD | BAD)[fleet.scene.update](fleet, node) or 0
        writer.write(b"%d\n" % status)
        writer.close()

    async def play(self, fleet, doors, tasks):
        """Until the door ends, or no node has been updated for longer than it waits."""
        self._by_namespace[fleet.namespace] = fleet
        try:
            await fleet.build()
            fleet.later(0, BACKGROUNDS[fleet.scene.background](fleet))
            tasks.append(door := asyncio.create_task(doors.update(fleet)))
            self._active_at[fleet.namespace] = fleet.now()
            patience = self._timeout * (3 if fleet.scene.is_good else 1) + _AFTER_TIMEOUT_SECONDS
            while not door.done() and (left := self._active_at[fleet.namespace] + patience - fleet.now()) > 0:
                await asyncio.wait([door], timeout=left)
            failure = door.result() if door.done() else "it stands still"
            if fleet.scene.is_good:
                await asyncio.sleep(1)  # for the watch to show the last uncordon
                fleet.judge.good_update_ends(fleet.due, failure)
            for task in tasks:
                if task.done():
                    task.result()
        finally:
            del self._by_namespace[fleet.namespace]
            await stop(*tasks)
            await fleet.remove()


async def run(seeds, tally, *, at_once, timeout, python=sys.executable, loop=False):
    seeds = iter(seeds)
    async with (
        Sandbox.temporary() as sandbox,
        sandbox.client() as client,
        Informer(client, kinds.PODS) as pods,
        Informer(client, kinds.PDBS) as pdbs,
        asyncio.TaskGroup() as group,
    ):
        fleets = Fleets(client, timeout)
        watches = [group.create_task(fleets.follow(kind)) for kind in (kinds.NODES, kinds.PODS)]
        server = await asyncio.start_server(fleets.on_command, "127.0.0.1", 0)
        doors = Doors(sandbox, client, server.sockets[0].getsockname()[1], python, timeout, loop=loop)

        async def work(number):
            await asyncio.sleep(number)  # or all would start at once, and starve each other
            for seed in seeds:
                scene, tasks = draw(seed), []
                fleet = Fleet(client, pods, pdbs, scene, tasks)
                tally.drawn["good" if scene.is_good else "bad"] += 1
                try:
                    await fleets.play(fleet, doors, tasks)
                except Exception:
                    tally.fault("errors", scene, traceback.format_exc())
                for name, found in (("harm", fleet.judge.harm), ("needless stops", fleet.judge.stops)):
                    if found:
                        tally.fault(name, scene, "\n".join((*found, *map(str, scene.apps), doors.log(fleet.namespace))))

        async with doors.controller():
            await gather(map(work, range(at_once)))
        server.close()
        await stop(*watches)


async def main(options):
    tally, start = Tally(), time.monotonic()
    seeds = options.seed or range(options.first, options.first + options.count)
    try:
        await run(
            seeds, tally, at_once=options.at_once, timeout=options.timeout, python=options.python, loop=options.loop
        )
    finally:
        print(f"{tally}\ntime: {time.monotonic() - start:.0f}s")
    return int(any(tally.faults.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.fleets.seeds", description=__doc__)
    parser.add_argument("seed", type=int, nargs="*", help="run only these")
    parser.add_argument("--first", type=int, default=0, help="the first seed (default 0)")
    parser.add_argument("--count", type=int, default=300, help="how many seeds (default 300)")
    parser.add_argument("--at-once", type=int, default=24, help="how many seeds run side by side (default 24)")
    parser.add_argument("--timeout", type=int, default=90, help="the seconds for which a door waits (default 90)")
    parser.add_argument("--python", default=sys.executable, help="judge the Vacate that this interpreter has")
    parser.add_argument("--loop", action="store_true", help="judge a `kubectl drain` loop instead")
    sys.exit(asyncio.run(main(parser.parse_args())))
