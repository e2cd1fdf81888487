"""A clock that a test moves forward, so that it need not sleep through a wait."""

import asyncio

from vacate.clock import Clock


class SkippingClock(Clock):
    """It runs as the machine's does, since the control plane is real. It is the event loop's clock too."""

    def __init__(self):
        self._skipped = 0.0

    def monotonic(self):
        return super().monotonic() + self._skipped

    def unix_time(self):
        return super().unix_time() + self._skipped

    def freeze_for(self, seconds):
        """As if the process had been stopped: no timer has run yet."""
        self._skipped += seconds

    async def skip(self, seconds):
        """Every sleep and timeout that ends within these seconds ends now."""
        self.freeze_for(seconds)
        for _ in range(10):  # for the timers, and for what they wake
            await asyncio.sleep(0)

    async def hurry(self, work, step):
        """Await `work`, and skip `step` seconds whenever a moment has passed without its end."""
        task = asyncio.ensure_future(work)
        while not (await asyncio.wait([task], timeout=0.05))[0]:
            await self.skip(step)
        return task.result()
