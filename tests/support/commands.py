"""Runs real commands, cut off from any real cluster."""

import asyncio
import json
import sys
from dataclasses import dataclass

from vacate.sandbox.processes import isolated_environment
from vacate.sandbox.stage import until

VACATE = (sys.executable, "-m", "vacate")


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Running:
    """A command in the background. `out` and `err` grow as it writes."""

    def __init__(self, process):
        self.process, self.out, self.err = process, "", ""
        self._readers = asyncio.gather(self._read("out", process.stdout), self._read("err", process.stderr))

    @classmethod
    async def start(cls, command, home, env=None, cwd=None):
        process = await asyncio.create_subprocess_exec(
            *map(str, command),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=isolated_environment() | {"HOME": str(home)} | (env or {}),
            cwd=cwd,
            limit=2**24,
        )
        return cls(process)

    async def _read(self, name, stream):
        async for line in stream:
            setattr(self, name, getattr(self, name) + line.decode(errors="replace"))

    async def until_says(self, text, seconds=60):
        async def said():
            ended = self._readers.done()
            assert text in self.out + self.err or not ended, f"ended without {text!r}:\n{self.out}{self.err}"
            return text in self.out + self.err

        await until(said, f"the command to say {text!r}", seconds)

    def signal(self, number):
        self.process.send_signal(number)

    async def result(self, seconds=120):
        async with asyncio.timeout(seconds):
            await asyncio.shield(self._readers)
            status = await self.process.wait()
        assert "Traceback" not in self.err, self.err
        return Result(status, self.out, self.err)

    async def kill(self):
        """kill -9."""
        if self.process.returncode is None:
            self.process.kill()
        await asyncio.wait([self._readers], timeout=2)  # a child of its own may hold the pipes open
        self._readers.cancel()
        await asyncio.gather(self._readers, return_exceptions=True)
