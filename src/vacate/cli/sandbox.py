"""`vacate sandbox up` and `down`."""

import shlex
import sys
from pathlib import Path

import click

from vacate.cli.connection import run
from vacate.cli.flags import INTEGER, Command, flag, switch
from vacate.cli.output import say
from vacate.errors import ConfigError
from vacate.sandbox import sample
from vacate.sandbox.plane import Sandbox
from vacate.sandbox.programs import KUBERNETES, cache_folder
from vacate.text import counted

_MOST_NODES = 5000  # Kubernetes' own limit
_folder_flag = flag(
    "--dir",
    "folder",
    metavar="DIR",
    help="Its kubeconfig, logs and state: for up, a new or empty folder. Several sandboxes can run "
    "side by side. By default ~/.cache/vacate/sandbox.",
)


def _sandbox_in(folder: str) -> Sandbox:
    return Sandbox(Path(folder) if folder else cache_folder() / "sandbox")


@click.group()
def sandbox() -> None:
    """Run a real control plane on 127.0.0.1, with simulated kubelets."""


@sandbox.command(cls=Command)
@_folder_flag
@flag(
    "--kubernetes-version",
    "version",
    default=KUBERNETES,
    metavar="1.N",
    help=f"One that conda-forge has, such as 1.21 or 1.34.3, or latest (default {KUBERNETES}).",
)
@flag(
    "--nodes",
    type=INTEGER,
    default=3,
    help="Create worker-1 and on, labelled pool=workers, in three zones (default 3).",
)
@switch(
    "--sample",
    "with_sample",
    help="Also run three Deployments, a StatefulSet, a DaemonSet and two PDBs, in the namespace shop.",
)
def up(folder: str, version: str, nodes: int, with_sample: bool) -> None:
    """Start the sandbox, and print the path of its kubeconfig.

    \b
      export KUBECONFIG="$(vacate sandbox up --sample || echo none)"

    Without `|| echo none`, a failure would leave KUBECONFIG empty, which means your own cluster.
    """
    fewest = 1 if with_sample else 0
    if not fewest <= nodes <= _MOST_NODES:
        raise ConfigError(f"--nodes must be from {fewest} to {_MOST_NODES}, not {nodes}")
    box = _sandbox_in(folder)
    run(_start(box, version, nodes, with_sample))
    hints = [
        f"The sandbox is running, with {counted(nodes, 'node')}. To use it, and to end it:",
        f"export KUBECONFIG={shlex.quote(str(box.kubeconfig))}",
        shlex.join([str(box.program("kubectl")), "get", "nodes"]),
        shlex.join(["vacate", "sandbox", "down", *(["--dir", str(box.folder)] if folder else [])]),
    ]
    say("\n".join(hints), sys.stderr)
    say(str(box.kubeconfig))


async def _start(box: Sandbox, version: str, nodes: int, with_sample: bool) -> None:
    say("Starting etcd, the API server, the scheduler and the controllers on 127.0.0.1...", sys.stderr)
    await box.up(version)
    try:
        async with box.client() as client:
            names = await sample.add_workers(client, nodes)
            if with_sample:
                await sample.add_shop(client, names)
    except BaseException:
        box.down()
        raise


@sandbox.command(cls=Command)
@_folder_flag
def down(folder: str) -> None:
    """End the sandbox's processes and remove its state."""
    box = _sandbox_in(folder)
    say(f"The sandbox in {box.folder} has ended." if box.down() else f"There is no sandbox in {box.folder}.")
