"""`vacate roll --dry-run`: the nodes, wave by wave, with their commands."""

import shlex

from vacate.cli.lines import json_line
from vacate.cli.output import say
from vacate.roll.command import Command
from vacate.roll.rollout import Roll
from vacate.text import counted


def print_dry_run(roll: Roll, dry_run: str, *, as_json: bool) -> None:
    suffix = "(dry run)" if dry_run == "client" else "(server dry run)"
    fleet, waves = roll.fleet, roll.preview.forecast().waves
    command = Command(fleet.options.command, fleet.options.version)
    for number, wave in enumerate(waves, 1):
        if roll.limit > 1 and not as_json:
            say(f"wave {number} of {len(waves)}: {counted(len(wave), 'node')}")
        for name in wave:
            words = command.on(fleet.initial[name])
            if as_json:
                json_line({"type": "rehearsed", "node": name, "command": words, "wave": number})
            else:
                say(f"node/{name} would be drained, then: {shlex.join(words)} {suffix}")
