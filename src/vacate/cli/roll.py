"""`vacate roll`."""

import sys
from collections.abc import Sequence
from typing import Any

import click
from click.core import ParameterSource
from msgspec.structs import replace

from vacate.cli.connection import connect_options, connection_flags, ignored_namespace, run
from vacate.cli.drain_flags import drain_flags, drain_options
from vacate.cli.flags import DURATION, INTEGER, Command, Parsed, flag, is_given, switch
from vacate.cli.lines import PlainLines, failure_as_json, json_line
from vacate.cli.output import say, say_warning
from vacate.cli.report import report_flag
from vacate.cli.roll_file import read_roll_file, split_words
from vacate.cli.roll_run import roll_nodes
from vacate.cli.targets import node_names, target_flags, uncordon_command
from vacate.clock import utcnow
from vacate.drain.config import DrainConfig
from vacate.errors import ConfigError
from vacate.kube.client import Client
from vacate.kube.kubeconfig import ConnectOptions
from vacate.roll.cleanup import abandon
from vacate.roll.options import HOOKS, RollOptions
from vacate.roll.stops import parse_until
from vacate.text import name_some

ON_BY_DEFAULT = ("ignore_daemonsets", "retry_denied", "surge", "wait_for_volumes")
_ROLL = "Roll"
_NIGHT = "Unattended"


def _listed(_context: click.Context, _flag: click.Parameter, values: Sequence[str]) -> tuple[str, ...]:
    return tuple(filter(None, (word.strip() for value in values for word in value.split(","))))


@click.command(cls=Command, after_dashes=True)
@target_flags
@flag(
    "--max-unavailable",
    group=_ROLL,
    default="1",
    metavar="N|N%",
    help="How many of the nodes may be in progress or unavailable at once (default 1). A percentage "
    "rounds down, but not below 1.",
)
@flag(
    "--topology-key",
    group=_ROLL,
    metavar="LABEL",
    help="One zone or rack at a time: finish the nodes that share a value of this label first. Nodes "
    "without it form one group.",
)
@flag("--cooldown", group=_ROLL, type=DURATION, default=0, help="Pause between a node's return and the next start.")
@flag(
    "--canary",
    group=_ROLL,
    type=INTEGER,
    default=1,
    metavar="N",
    help="Finish this many nodes first (default 1). 0 also turns off the proof by a pod, and the "
    "watch on finished nodes.",
)
@flag("--soak", group=_ROLL, type=DURATION, default=0, help="How long the other nodes wait after the canaries.")
@switch("--expect-reboot", group=_ROLL, help="A node is back only once it has a new boot ID.")
@switch("--expect-replacement", group=_ROLL, help="The command deletes the machine; wait for a new node instead.")
@flag(
    "--expect-change",
    "expect_changes",
    group=_ROLL,
    multiple=True,
    metavar="KEY",
    help="What the command changes on purpose: a condition's type, a taint's key, a resource, or a "
    "DaemonSet, static pod or workload as NAME or NAMESPACE/NAME. Repeatable.",
)
@flag(
    "--verify",
    group=_ROLL,
    metavar="COMMAND",
    help="A node is back only once this command exits with 0. It is split into words as a shell "
    "would, takes the same placeholders, and is retried until --ready-timeout.",
)
@flag(
    "--gate",
    group=_ROLL,
    metavar="COMMAND",
    help="A check of the whole cluster, which must exit with 0 before each node starts, and after "
    "the last. Unlike --verify, it runs with the finished nodes uncordoned. It has 60 s, and is "
    "tried every 5 s until --ready-timeout.",
)
@flag(
    "--notice", group=_ROLL, type=DURATION, default=0, help="The least time from telling a node's pods to cordoning it."
)
@flag(
    "--postpone-limit",
    group=_ROLL,
    type=DURATION,
    help="How long pods may postpone a node, from when it joins the roll; by default no limit.",
)
@flag(
    "--until",
    group=_NIGHT,
    type=Parsed("time", lambda text: parse_until(text, utcnow())),
    help="Start no node that would end later, by the median of those finished: 05:30 (the next, in "
    "local time), 6h or an RFC 3339 time. "
    "A run's first node is judged by its command's time alone, since a drain can be given up.",
)
@flag(
    "--version",
    group=_NIGHT,
    metavar="V",
    help="Skip the nodes that have had this version, also after the roll has ended. Fills {version}. "
    "A node records it in rollout.vacate.dev/NAME; without --name, it counts for the same "
    "command only.",
)
@flag(
    "--only-if",
    group=_NIGHT,
    metavar="COMMAND",
    help="Before the cordon: 0 takes the node, 1 skips it, and anything else fails. A node whose "
    "pods would be told or awaited is asked at the start too.",
)
@flag("--before", group=_NIGHT, metavar="COMMAND", help="Run this before each cordon. A failure stops the roll.")
@flag(
    "--after",
    group=_NIGHT,
    metavar="COMMAND",
    help="Run this after each uncordon, also of a node whose drain was given up. A failure stops the roll.",
)
@flag(
    "--exclude",
    group=_NIGHT,
    multiple=True,
    metavar="NODE",
    callback=_listed,
    help="Leave this node out. One that has failed stays cordoned and counts against "
    "--max-unavailable, but halts nothing. Repeatable.",
)
@flag(
    "--fail-on",
    group=_NIGHT,
    multiple=True,
    metavar="outage,lost-work",
    callback=_listed,
    help="Take this for a blocker if the plan foresees it, and fail if it happens.",
)
@flag(
    "-f",
    "--filename",
    group=_NIGHT,
    metavar="FILE",
    is_eager=True,
    expose_value=False,
    callback=read_roll_file,
    help="Read settings from this YAML file, whose keys are the long flags' names, nodes and "
    "command. Flags win. Paths are relative to the working directory.",
)
@flag(
    "--pause-after",
    group=_ROLL,
    type=INTEGER,
    default=0,
    metavar="N",
    help="Stop after this many nodes. The next run resumes.",
)
@flag("--name", group=_ROLL, help="Identify the roll by this, so that it can be resumed with another command.")
@switch(
    "--keep-one-ready",
    group=_ROLL,
    default=True,
    help="With no PDB, keep one pod Ready, and pace StatefulSets. On unless you pass --keep-one-ready=false.",
)
@switch(
    "--wait-for-recovery",
    group=_ROLL,
    default=True,
    help="Finish a node only once its evicted pods are replaced. On unless you pass --wait-for-recovery=false.",
)
@switch(
    "--protect-node",
    group=_ROLL,
    default=True,
    help="Keep autoscalers and medik8s off the node in progress. On unless you pass --protect-node=false.",
)
@flag("--command-timeout", group=_ROLL, type=DURATION, default=0, help="Stop a command after this long, and fail.")
@flag(
    "--ready-timeout",
    group=_ROLL,
    type=DURATION,
    default="15m",
    help="How long a node may take to come back or a pod to start, and how long to wait when no node "
    "may start, unless time alone ends that wait (default 15m). 0 is no limit.",
)
@switch("--ignore-pools", group=_ROLL, help="Do not wait for MaintenancePools. The emergency stop still applies.")
@switch("--no-plan", group=_ROLL, help="Start even if `vacate plan` would find a blocker.")
@switch("--no-steer", group=_ROLL, help="Do not taint the nodes still to do, which sends pods to finished ones.")
@switch(
    "-y", "--yes", group=_ROLL, help="Do not ask for confirmation. It asks only on a terminal, and never with -o json."
)
@switch("--abandon", "give_up", group=_ROLL, help="Give up the unfinished roll of these nodes, and undo its cordons.")
@flag("-o", "--output", type=click.Choice(["json"]), metavar="json", help="Print one JSON event per line.")
@report_flag
@drain_flags
@connection_flags
@ignored_namespace
def roll(
    nodes: tuple[str, ...], selector: str, output: str | None, give_up: bool, report_path: str, **flags: Any
) -> int:
    """For each node: drain, run a command, wait until it is back, uncordon.

    The command follows `--`, with {node}, {address}, {provider-id} and {version} filled in. No shell is used. The roll
    stops at the first failure; running it again resumes.

    --ignore-daemonsets, --retry-denied, --surge and --wait-for-volumes are on unless set to false; a denied eviction is
    then retried until --ready-timeout. --timeout limits each node's drain, each write to a node, and the wait for its
    lock. --dry-run plans, and prints the nodes, wave by wave, with their commands; with server, it also tries each
    cordon.

    The exit status is 0 when it is done or has reached --pause-after, 1 if it failed or you declined, 3 if the plan
    found a blocker, 4 if it stopped cleanly with nodes left, and 130 if it was interrupted.

    \b
      vacate roll -l pool=old --max-unavailable 20% -- ./patch.sh {node}
      vacate roll -l pool=old --abandon
    """
    source = click.get_current_context().get_parameter_source
    if nodes and selector and source("nodes") is not source("selector"):  # the one that is not from the file wins
        nodes, selector = (nodes, "") if source("nodes") is ParameterSource.COMMANDLINE else ((), selector)
    names, drain, connection = node_names(nodes), drain_options(flags), connect_options(flags)
    if give_up and source("report_path") is ParameterSource.COMMANDLINE:
        raise ConfigError("--abandon has nothing to report: leave out --report")
    if give_up:
        return run(_abandon(connection, names, selector, flags["name"], drain, bool(output)))
    drain = replace(drain, keep_one_ready=flags.pop("keep_one_ready"))
    how = {"plan": not flags.pop("no_plan"), "ask": not (flags.pop("yes") or output), "as_json": bool(output)}
    command = tuple(click.get_current_context().meta.get("after_dashes", ()))
    flags |= {name: split_words(name, flags[name]) for name in HOOKS}
    flags["exclude"] = tuple(node_names(flags["exclude"]))
    flags |= {name: None for name in (*HOOKS, "expect_reboot", "expect_replacement") if not is_given(name)}
    options = RollOptions(command=command, taint=not flags.pop("no_steer"), **flags)
    drain = options.drain_config(drain, [name for name in ON_BY_DEFAULT if is_given(name) and not getattr(drain, name)])
    with failure_as_json(bool(output)):
        return run(roll_nodes(connection, names, selector, options, drain, report_path, **how))


async def _abandon(
    connection: ConnectOptions, names: Sequence[str], selector: str, roll_name: str, drain: DrainConfig, as_json: bool
) -> int:
    command = click.get_current_context().meta.get("after_dashes", ())
    async with Client(connection) as client:
        show = json_line if as_json else PlainLines()
        result = await abandon(client, names, selector, command, drain.dry_run, show, roll_name)
    if as_json:
        json_line({"type": "abandoned", "cleared": result.cleared, "cordoned": result.cordoned})
        return 0
    if not result.cleared:
        say_warning(
            f"no unfinished roll is named {roll_name}" if roll_name else "these nodes are in no unfinished roll"
        )
    for name in result.cleared:
        say(f"node/{name} cleared{'' if drain.dry_run == 'none' else ' (dry run)'}")
    if result.cordoned:
        say_warning(f"the command may have run on {name_some(result.cordoned, 20)}, so the cordon stays there")
        say(f"Once you have checked: {uncordon_command(result.cordoned, connection)}", sys.stderr)
    return 0
