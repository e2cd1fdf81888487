"""Teaches click to read flags as kubectl does, and to group them in `--help`."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import click
from click.core import ParameterSource
from click.shell_completion import CompletionItem

from vacate.durations import parse_duration
from vacate.errors import ConfigError

F = TypeVar("F", bound=Callable[..., Any])
Decorator = Callable[[F], F]


class Parsed(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    def __init__(self, name: str, parse: Callable[[str], Any], choices: tuple[str, ...] = ()) -> None:
        self.name, self._parse, self._choices = name, parse, choices

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ConfigError as error:
            self.fail(str(error), param, ctx)

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        return [CompletionItem(choice) for choice in self._choices if choice.startswith(incomplete)]


def _boolean(text: str) -> bool:
    if text in ("1", "t", "T", "true", "TRUE", "True"):
        return True
    if text in ("0", "f", "F", "false", "FALSE", "False"):
        return False
    raise ConfigError(f"{text!r} is neither true nor false")


def _integer(text: str) -> int:
    """Go's spellings, where a leading 0 means octal."""
    digits = text.lstrip("+-")
    try:
        number = int(text, 8 if digits.startswith("0") and digits.isdecimal() else 0)
        if text.isascii() and text == text.strip() and abs(number) < 2**63:
            return number
    except ValueError:
        pass
    raise ConfigError(f"{text!r} is not a whole number")


def _duration(text: str) -> float:
    if (seconds := parse_duration(text)) < 0:
        raise ConfigError(f"{text!r} is negative")
    return seconds


def _dry_run(text: str) -> str:
    if text in ("none", "client", "server"):
        return text
    try:
        return "client" if _boolean(text) else "none"
    except ConfigError:
        raise ConfigError(f"{text!r} is not one of none, client and server") from None


BOOLEAN = Parsed("boolean", _boolean)
INTEGER = Parsed("n", _integer)
DURATION = Parsed("duration", _duration)
DURATION_OR_SECONDS = Parsed("duration", lambda text: _duration(f"{text}s" if text.isdecimal() else text))
DRY_RUN = Parsed("client|server", _dry_run, ("none", "client", "server"))


class Flag(click.Option):
    """`bare` is the value that the flag has without `=`. Such a flag never takes the next word."""

    def __init__(self, *args: Any, group: str = "Options", bare: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.group, self.bare = group, bare

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """click takes the word after `--force` for its value. It is the command's next argument."""
        arguments = [param for param in ctx.command.params if isinstance(param, click.Argument)]
        if self.bare and arguments:
            return arguments[0].shell_complete(ctx, incomplete)
        return super().shell_complete(ctx, incomplete)

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        record = super().get_help_record(ctx)
        if record and self.bare:
            names = ", ".join(self.opts)
            return (names if self.type is BOOLEAN else f"{names}[={self.type.name}]"), record[1]
        return record


def flag(*names: str, **settings: Any) -> Decorator[Any]:
    """A flag with a value: text, empty by default, unless `type` says otherwise."""
    if "type" not in settings and not settings.get("multiple"):
        settings.setdefault("default", "")
    return click.option(*names, cls=Flag, **settings)


def switch(*names: str, default: bool = False, **settings: Any) -> Decorator[Any]:
    """A boolean flag: `--force`, `--force=true`, `--force=false`."""
    return flag(*names, type=BOOLEAN, default=default, bare="true", **settings)


def is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def combine(*decorators: Decorator[Any]) -> Decorator[Any]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


class Command(click.Command):
    """`after_dashes=True` keeps what follows `--` apart, in `ctx.meta["after_dashes"]`."""

    def __init__(self, *args: Any, after_dashes: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._after_dashes = after_dashes

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = {name: param for param in self.params if isinstance(param, Flag) for name in param.opts}
        words, rewritten = iter(args), []
        for word in words:
            if word == "--":
                if self._after_dashes:
                    ctx.meta["after_dashes"] = list(words)
                else:
                    rewritten += [word, *words]
                break
            name, equals, value = word.partition("=")
            name = name.replace("_", "-") if name.startswith("--") else name
            if not (known := flags.get(name)):
                rewritten.append(word)
            elif equals:
                rewritten += [name, value]
            elif known.bare:
                rewritten += [name, known.bare]
            else:
                rewritten += [name] if (following := next(words, None)) is None else [name, following]
        return super().parse_args(ctx, rewritten)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups = defaultdict(list)
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                groups[getattr(param, "group", "Options")].append(record)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)


json_flag = flag("-o", "--output", type=click.Choice(["json"]), metavar="json", help="Print JSON.")
