"""`vacate roll -f FILE`: YAML whose keys are the long flags' names, and `command`."""

import shlex
from typing import Any

import click
import msgspec

from vacate.cli.flags import Flag
from vacate.errors import ConfigError
from vacate.files import line_of_key, read_yaml
from vacate.roll.options import HOOKS, RollOptions

_WHAT = "the roll's file"
_NOT_IN_FILES = ("filename", "give_up")


def read_roll_file(context: click.Context, _: click.Parameter, path: str) -> None:
    """Its values become the flags' defaults, so that flags win. Each is checked here, where its line is known."""
    if not path or context.resilient_parsing:
        return
    flags = {
        name.removeprefix("--"): param
        for param in context.command.params
        for name in param.opts
        if isinstance(param, Flag) and name.startswith("--") and param.name not in _NOT_IN_FILES
    }
    keys = ("command", "nodes", *flags)
    fields = [(f"f{number}", str | list[str] | None, None) for number in range(len(keys))]
    names = {field[0]: key for field, key in zip(fields, keys, strict=True)}
    shape = msgspec.defstruct("Roll", fields, rename=names, forbid_unknown_fields=True)
    values = dict(zip(keys, msgspec.structs.astuple(read_yaml(path, shape, _WHAT)), strict=True))
    defaults: dict[str, Any] = {}
    for key, value in values.items():
        try:
            if value is not None and key == "command":
                context.meta.setdefault("after_dashes", split_words(key, value) if isinstance(value, str) else value)
            elif value is not None and key == "nodes":
                defaults[key] = [value] if isinstance(value, str) else value
            elif value is not None:
                defaults[flags[key].name or ""] = _checked(context, flags[key], value)
        except (ConfigError, click.BadParameter) as error:
            cause = error.message if isinstance(error, click.BadParameter) else error
            raise ConfigError(f"{_WHAT} {path} is not valid at line {line_of_key(path, key)}: {key}: {cause}") from None
    context.default_map = defaults


def split_words(flag: str, text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise ConfigError(f"cannot split --{flag.replace('_', '-')} into words: {str(error).lower()}") from None


def _checked(context: click.Context, flag: Flag, value: str | list[str]) -> str | list[str]:
    name = flag.name or ""
    if name in HOOKS:
        return shlex.join(split_words(name, value) if isinstance(value, str) else value)
    if isinstance(value, list) and not flag.multiple:
        raise ConfigError("give one value, not a list")
    if flag.bare and isinstance(value, str):  # YAML's own words for a switch
        value = {"yes": "true", "on": "true", "no": "false", "off": "false"}.get(value.lower(), value)
    value = [value] if flag.multiple and isinstance(value, str) else value
    converted = flag.type_cast_value(context, value)
    if name in ("max_unavailable", "name", "version", "topology_key", "pause_after", "fail_on"):
        RollOptions(
            command=("true",), **{name: flag.callback(context, flag, converted) if flag.callback else converted}
        )
    return value
