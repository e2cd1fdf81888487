"""The command line: parses flags, renders progress and tables. Decides nothing."""

import os
import sys
from typing import NoReturn

import click

from vacate.cli.output import exit_status, say_error
from vacate.cli.startup import import_command
from vacate.cli.warnings import WARNINGS
from vacate.errors import VacateError

# Each command's module is imported only when it runs: start-up time is most of a `cordon`.
_SECTIONS = {
    "Drain nodes": {
        "drain": "drain",
        **dict.fromkeys(("cordon", "uncordon"), "cordon"),
        "plan": "plan",
        "why": "why",
        "roll": "roll",
    },
    "Run the controller": {"install": "install", "controller": "controller", "sentinel": "sentinel"},
    "Work with Maintenances": {
        "status": "status",
        **dict.fromkeys(("request", "release", "retry", "pause", "resume"), "requests"),
        "history": "history",
        "repair": "repair",
    },
    "Try it out": {"demo": "demo", "sandbox": "sandbox"},
    "Settings": {"completion": "completion"},
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}
INTERRUPTED = 130


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(import_command(_MODULES[cmd_name]), cmd_name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0].startswith("-") and args[0] not in ("-h", "--help", "--version"):
            from vacate.cli.connection import command_first

            args = command_first(args, lambda word: isinstance(self.get_command(ctx, word), click.Group))
        if args and args[0] in ("drain", "cordon", "uncordon") and not ctx.resilient_parsing:
            from vacate.cli.kuberc import default_flags

            args = [args[0], *default_flags(args[0], args[1:]), *args[1:]]
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                commands = ((name, self.get_command(ctx, name)) for name in names)
                formatter.write_dl([(name, command.get_short_help_str(90)) for name, command in commands if command])


@click.group(cls=_Root, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="vacate", message="vacate %(version)s")
def root() -> None:
    """Take Kubernetes nodes out of service and bring them back, safely and fast."""


def main() -> NoReturn:
    """Exit status: 0 done, 1 failed or bad usage (as kubectl), 3 a blocker was found, 130 interrupted."""
    plugin = os.path.basename(sys.argv[0]).startswith("kubectl-")
    try:
        name = "kubectl vacate" if plugin else "vacate"
        status = root.main(prog_name=name, complete_var="_VACATE_COMPLETE", standalone_mode=False) or 0
        WARNINGS.raise_if_errors()
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        status = 0
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        say_error(error.format_message() + (f"\nSee '{context.command_path} --help'." if context else ""))
        status = 1
    except VacateError as error:
        say_error(str(error))
        status = 1
    except (click.Abort, KeyboardInterrupt):
        status = INTERRUPTED
    sys.exit(exit_status(status))
