"""Runs `--only-if`, `--before` and `--after` for a node."""

from collections.abc import Container
from functools import partial

from vacate.kube.objects import Node
from vacate.roll.command import Command, run_hook
from vacate.roll.fleet import Fleet
from vacate.roll.state import with_taint


async def needs_nothing(fleet: Fleet, node: Node) -> bool:
    """If `--only-if` says so, the node is done."""
    if not fleet.options.only_if or await _run(fleet, "only_if", node, (0, 1)) == 0:
        return False
    await fleet.advance(
        node.name, lambda node: with_taint(node, None, present=False), phase="done", needed_nothing=True
    )
    fleet.report("omitted", node.name, "OnlyIf", "its --only-if command exited with 1")
    return True


async def run_before(fleet: Fleet, node: Node) -> None:
    """From here on the node is owed `--after`, also if the roll is killed."""
    if fleet.options.after:
        await fleet.advance(node.name, owes_after=True)
    if fleet.options.before:
        await _run(fleet, "before", node)


async def run_after(fleet: Fleet, name: str, replacement: Node | None = None) -> None:
    """For a node that the roll has uncordoned, or did not cordon after all."""
    state, node = fleet.states.get(name), replacement or fleet.nodes.get(name)
    if fleet.options.after and node and state and state.owes_after:
        await _run(fleet, "after", node)
        if not replacement:
            await fleet.advance(name, owes_after=False)


async def _run(fleet: Fleet, hook: str, node: Node, allowed: Container[int] = (0,)) -> int:
    options, on_line = fleet.options, partial(fleet.report, "output", node.name, "")
    command = Command(getattr(options, hook), options.version)
    return await run_hook(f"--{hook.replace('_', '-')}", command, node, options.hook_timeout, on_line, allowed)
