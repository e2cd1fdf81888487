"""Pauses and resumes a roll, by an annotation on a few of its nodes. It needs nothing installed."""

from collections.abc import Callable, Sequence

import msgspec

from vacate.admin.pauses import Pause, Resumed, lifted_by
from vacate.api.keys import ROLL_PAUSED
from vacate.errors import VacateError
from vacate.kube.client import Client
from vacate.kube.kinds import NODES
from vacate.kube.objects import Node
from vacate.kube.writes import Patch, update
from vacate.roll.cleanup import for_each
from vacate.roll.state import roll_of, state_of
from vacate.roll.stops import is_paused, pauses_of
from vacate.text import name_some

_COPIES = 3  # so that the pause outlives a Node


async def find_rolls(client: Client, names: Sequence[str]) -> dict[str, list[Node]]:
    """Each one's nodes. All or an error, so that one mistyped name changes nothing."""
    nodes = await client.list(NODES) if names else []
    rolls = {name: [node for node in nodes if name and roll_of(node) == name] for name in names}
    if unknown := [name for name, own in rolls.items() if not own]:
        known = name_some(set(filter(None, map(roll_of, nodes)))) or "none"
        raise VacateError(f"no unfinished roll is named {unknown[0]} (there are: {known})")
    return rolls


async def pause_roll(client: Client, nodes: Sequence[Node], pause: Pause) -> None:
    def is_in_progress(node: Node) -> bool:
        return bool((state := state_of(node)) and state.is_begun)

    chosen = sorted(nodes, key=lambda node: (not is_paused(node), is_in_progress(node), node.name))[:_COPIES]
    await _change(client, chosen, lambda pauses: pauses | {pause.by: pause.reason or pauses.get(pause.by, "")})


async def resume_roll(client: Client, nodes: Sequence[Node], by: str) -> Resumed:
    pauses = [Pause(*item) for item in pauses_of(roll_of(nodes[0]), nodes).items()]
    lifted = lifted_by(pauses, by)
    gone = {pause.by for pause in lifted}
    paused = list(filter(is_paused, nodes))
    await _change(client, paused, lambda found: {who: why for who, why in found.items() if who not in gone})
    return Resumed(lifted, [pause for pause in pauses if pause not in lifted])


async def _change(client: Client, nodes: Sequence[Node], change: Callable[[dict[str, str]], dict[str, str]]) -> None:
    def decide(node: Node) -> Patch | None:
        pauses = change(pauses_of(roll, [node])) if (roll := roll_of(node)) else {}
        return {"metadata": {"annotations": {ROLL_PAUSED: msgspec.json.encode(pauses).decode() if pauses else None}}}

    by_name = {node.name: node for node in nodes}
    await for_each(by_name, lambda name: update(client, NODES, by_name[name], decide))
