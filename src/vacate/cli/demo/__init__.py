"""`vacate demo`: scenes played in a temporary sandbox. None reads the user's kubeconfig."""

import sys
from collections.abc import Awaitable, Callable
from importlib import import_module

import click

from vacate.cli.connection import run
from vacate.cli.flags import Command
from vacate.cli.output import say
from vacate.sandbox.plane import Sandbox
from vacate.sandbox.programs import KUBERNETES

# Each is the module of that name, with `async def play(sandbox) -> int`.
_SCENES = ("drain", "why", "roll", "controller", "triggers")


@click.command(cls=Command)
@click.argument("scene", type=click.Choice(_SCENES), default="drain", metavar="[SCENE]")
def demo(scene: str) -> int:
    """Watch Vacate at work in a temporary sandbox. Your own cluster is never touched.

    \b
      drain       Drain a node of a small shop, within its budgets (the default).
      why         Find out why a `kubectl drain` hangs.
      roll        Reboot every node of that shop, and report what went down.
      controller  Let the controller admit and carry out Maintenances.
      triggers    Let signals from the cluster ask for maintenance.
    """
    return run(_stage(import_module(f"vacate.cli.demo.{scene}").play))


async def _stage(play: Callable[[Sandbox], Awaitable[int]]) -> int:
    say(f"Starting a Kubernetes {KUBERNETES} control plane on 127.0.0.1. Only its kubelets are simulated.", sys.stderr)
    async with Sandbox.temporary() as sandbox:
        return await play(sandbox)
