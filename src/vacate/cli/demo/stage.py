"""What the demo's scenes with a controller share."""

import json
import sys
from collections.abc import Mapping
from contextlib import aclosing

from vacate.admin.status import Overview, overviews
from vacate.api.keys import NAMESPACE
from vacate.cli.output import write
from vacate.cli.status import render
from vacate.clock import utcnow
from vacate.errors import VacateError
from vacate.kube.client import Client
from vacate.sandbox import stage
from vacate.sandbox.plane import Sandbox, free_ports


async def start_controller(sandbox: Sandbox, configuration: Mapping[str, object], *flags: str) -> str:
    """Start it as the sandbox's process `controller`, so that it ends with them. Return its URL once it leads."""
    config, log = sandbox.folder / "config.yaml", sandbox.processes.log("controller")
    config.write_text(json.dumps(configuration))
    log.unlink(missing_ok=True)
    address = f"127.0.0.1:{free_ports(1)[0]}"
    fixed = (f"--kubeconfig={sandbox.kubeconfig}", f"--config={config}", f"--namespace={NAMESPACE}")
    command = [sys.executable, "-m", "vacate", "controller", *fixed, f"--listen={address}", *flags]
    sandbox.processes.start("controller", command)

    async def leading() -> bool:
        if '"leading"' in log.read_text():
            return True
        if not sandbox.processes.pid("controller"):
            raise VacateError(f"the controller ended: {log.read_text()[-1000:]}")
        return False

    await stage.until(leading, "the controller to lead", 120)
    return f"http://{address}"


async def overview(client: Client) -> Overview:
    async with aclosing(overviews(client, NAMESPACE)) as changes:
        return await anext(changes)


def show_status(shown: Overview) -> None:
    write(f"\n$ vacate status\n{render(shown, NAMESPACE, utcnow())}")


def heading(text: str) -> None:
    write(f"\n{text}")
