"""A real Alertmanager on loopback, configured from examples/alertmanager.yaml."""

import asyncio
import fcntl
import json
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest

from tests.support.triggers import example
from vacate.sandbox import stage
from vacate.sandbox.plane import free_ports
from vacate.sandbox.programs import cache_folder

PACKAGE = "prometheus-alertmanager"


def alertmanager_program():
    """The one on PATH. Failing that, Debian's package is unpacked into the cache, which needs no root."""
    if found := shutil.which(PACKAGE) or shutil.which("alertmanager"):
        return Path(found)
    program = cache_folder() / PACKAGE / PACKAGE
    program.parent.mkdir(parents=True, exist_ok=True)
    with open(program.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            try:
                _unpack(program)
            except (OSError, subprocess.CalledProcessError) as error:
                cause = getattr(error, "stderr", None) or error
                pytest.fail(
                    f"this test needs Alertmanager, and Debian's package could not be fetched ({cause}). "
                    f"Install {PACKAGE}, or put `alertmanager` on PATH",
                    pytrace=False,
                )
    return program


def _unpack(program):
    with tempfile.TemporaryDirectory(dir=program.parent) as work:

        def run(*command):
            subprocess.run(command, cwd=work, check=True, capture_output=True, text=True)

        # Package lists of our own: the system's may be empty or stale, and only root can refresh them.
        Path(work, "lists", "partial").mkdir(parents=True)
        private = ("-o", f"Dir::State::Lists={work}/lists", "-o", f"Dir::Cache={work}")
        run("apt-get", *private, "update")
        run("apt-get", *private, "download", PACKAGE)
        run("dpkg-deb", "-x", *Path(work).glob("*.deb"), "files")
        # Debian's build reads its templates from a fixed folder. Make that relative, keeping the string's length.
        shutil.copytree(Path(work, "files/usr/share"), program.parent / "usr/share", symlinks=True, dirs_exist_ok=True)
        unpacked = Path(work, "files/usr/bin", PACKAGE)
        unpacked.write_bytes(unpacked.read_bytes().replace(b"/usr/share/prometheus/", b"usr//share/prometheus/"))
        unpacked.rename(program)


class Alertmanager:
    def __init__(self, url):
        self._url = url

    @classmethod
    async def start(cls, cluster, webhook, token_file):
        """It is killed when the test ends."""
        (config,) = example("alertmanager.yaml")
        (hook,) = config["receivers"][1]["webhook_configs"]
        hook["url"], hook["http_config"]["authorization"]["credentials_file"] = webhook, str(token_file)
        path = cluster.home / "alertmanager.json"
        path.write_text(json.dumps(config))
        (port,) = free_ports(1)
        program = await asyncio.to_thread(alertmanager_program)
        command = await cluster.start_command(
            program,
            f"--config.file={path}",
            f"--storage.path={cluster.home / 'alertmanager'}",
            f"--web.listen-address=127.0.0.1:{port}",
            "--cluster.listen-address=",
            cwd=program.parent,
        )
        url = f"http://127.0.0.1:{port}"

        async def ready():
            assert command.process.returncode is None, f"Alertmanager ended:\n{command.err}"
            with suppress(aiohttp.ClientError):
                async with aiohttp.request("GET", f"{url}/-/ready") as reply:
                    return reply.status == 200

        await stage.until(ready, "Alertmanager to be ready")
        return cls(url)

    async def send(self, *alerts):
        """As Prometheus does."""
        async with aiohttp.request("POST", f"{self._url}/api/v2/alerts", json=alerts) as reply:
            assert reply.status == 200, await reply.text()
