"""A real Prometheus on loopback, which scrapes one controller every second."""

import json
import shutil
import time
from contextlib import suppress

import aiohttp
import pytest

from vacate.sandbox import stage
from vacate.sandbox.plane import free_ports


class Prometheus:
    def __init__(self, url):
        self.url, self._started = url, time.time()

    @classmethod
    async def start(cls, cluster, target, rule_file):
        """It is killed when the test ends."""
        if not (program := shutil.which("prometheus")):
            pytest.fail("this test needs `prometheus` on PATH. Install Debian's package of that name", pytrace=False)
        scrape = {"job_name": "vacate", "static_configs": [{"targets": [target]}], "scrape_interval": "1s"}
        config = {
            "global": {"evaluation_interval": "500ms"},
            "rule_files": [str(rule_file)],
            "scrape_configs": [scrape],
        }
        path, (port,) = cluster.home / "prometheus.json", free_ports(1)
        path.write_text(json.dumps(config))
        command = await cluster.start_command(
            program,
            f"--config.file={path}",
            f"--storage.tsdb.path={cluster.home / 'prometheus'}",
            f"--web.listen-address=127.0.0.1:{port}",
        )
        url = f"http://127.0.0.1:{port}"

        async def ready():
            assert command.process.returncode is None, f"Prometheus ended:\n{command.err}"
            with suppress(aiohttp.ClientError):
                async with aiohttp.request("GET", f"{url}/-/ready") as reply:
                    return reply.status == 200

        await stage.until(ready, "Prometheus to be ready")
        return cls(url)

    async def get(self, path, **query):
        async with aiohttp.request("GET", f"{self.url}/api/v1/{path}", params=query) as reply:
            body = await reply.json()
        assert body["status"] == "success" and not body.get("warnings"), (query, body)
        return body["data"]

    async def now(self, query):
        """The value of each series, by its label values in the order of their names."""
        found = (await self.get("query", query=query))["result"]
        return {
            " ".join(value for _, value in sorted(series["metric"].items())): float(series["value"][1])
            for series in found
        }

    async def ever(self, query):
        """Whether the query has had a result at any time since the start."""
        span = {"start": str(self._started), "end": str(time.time()), "step": "0.25"}
        return bool((await self.get("query_range", query=query, **span))["result"])
