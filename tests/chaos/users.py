"""Ordinary use of the shared nodes, by every door at once. Nothing is wrong with these nodes, so nothing may fail."""

import asyncio
from collections import Counter

from tests.chaos.doors import ENDED, MOMENTS, LibraryRoll, Request, Roll, step
from tests.chaos.scene import SHARED
from tests.chaos.watcher import NEEDS_NO_DRAIN, REBOOT
from vacate.tasks import gather

WORK = [
    {},
    {"drain": {"enabled": False}},
    {"drain": {"surge": True}},
    {"steps": [step("patch")]},
    {"steps": [step(NEEDS_NO_DRAIN), step("patch")]},
    {"steps": [step("job"), step("firmware")]},
    {"steps": [step("call")]},
    {"steps": [step(REBOOT)]},
]


class Users:
    def __init__(self, scene, open_requests):
        self._scene, self.asking, self.outcomes = scene, True, Counter()
        self._open_requests = open_requests

    async def run(self):
        await gather([self._roll(), *map(self._request, range(self._open_requests))])

    async def _request(self, number):
        """Asks for nodes, cancels at any moment, and releases what is done."""
        scene, rng = self._scene, self._scene.rng(f"user {number}")
        while self.asking:
            request = await Request(scene, rng.choice(SHARED), priority=rng.randrange(2), **rng.choice(WORK)).create()
            if rng.random() < 0.25:
                moment = rng.choice(MOMENTS)
                await scene.until(lambda r=request, m=moment: r.phase in (*m, *ENDED), f"{request.name} to begin")
                await asyncio.sleep(rng.uniform(0, 0.3))
                self.outcomes["cancelled"] += 1
                await request.delete()
            else:
                self.outcomes[await request.until_ended()] += 1
                await asyncio.sleep(rng.uniform(0, 1.5))
                await request.finish()
            await asyncio.sleep(rng.uniform(0, 2))

    async def _roll(self):
        rng = self._scene.rng("rolls")
        while self.asking:
            first, action = rng.randrange(len(SHARED) - 2), rng.choice(["patch", REBOOT])
            await (
                await rng.choice([Roll, LibraryRoll])(self._scene, SHARED[first : first + 3], action, limit=2).start()
            ).finish()
            self.outcomes["rolled"] += 1
