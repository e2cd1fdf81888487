"""`vacate completion`."""

import click
from click.shell_completion import get_completion_class

from vacate.cli.output import write


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a script that completes commands, flags and node names.

    \b
      eval "$(vacate completion bash)"
      vacate completion fish | source
    """
    if completer := get_completion_class(shell):
        write(completer(ctx.find_root().command, {}, "vacate", "_VACATE_COMPLETE").source())
