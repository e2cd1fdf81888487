"""`vacate completion`, and the completion of `kubectl vacate`."""

import sys

import click
from click.shell_completion import ShellComplete, get_completion_class

from vacate.cli import root
from vacate.cli.output import write


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a script that completes commands, flags, contexts, labels and node names.

    `kubectl vacate` is completed through kubectl's own completion.

    \b
      eval "$(vacate completion bash)"
      vacate completion fish | source
    """
    if completer := get_completion_class(shell):
        write(completer(ctx.find_root().command, {}, "vacate", "_VACATE_COMPLETE").source())


def complete_for_kubectl() -> None:
    """kubectl runs `kubectl_complete-vacate` with the words so far, the last of them unfinished."""
    *words, incomplete = sys.argv[1:] or [""]
    items = ShellComplete(root, {}, "vacate", "").get_completions(words, incomplete)
    write("\n".join([*(item.value for item in items if item.type == "plain"), ":4"]))  # 4: offer no file names
