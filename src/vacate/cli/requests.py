"""`vacate request`, `release`, `retry`, `pause` and `resume`."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import click
import msgspec

from vacate.admin import pauses, requests, roll_pauses
from vacate.admission.pools import CONTROL_PLANE, DEFAULT
from vacate.api.common import Version
from vacate.api.leader import find_leader
from vacate.api.maintenance import DrainSpec, Maintenance, MaintenanceSpec, Step, Work
from vacate.api.requests import suspend
from vacate.cli.connection import connection_flags, ignored_namespace
from vacate.cli.flags import BOOLEAN, DURATION, INTEGER, Command, combine, flag, is_given, switch
from vacate.cli.following import wait_until_done, wait_until_released
from vacate.cli.installed import describe_leader, namespace_flag, run_installed
from vacate.cli.output import say, say_warning
from vacate.cli.targets import node_names, target_flags
from vacate.errors import ConfigError, MissingPermissionError
from vacate.kube.client import Client
from vacate.kube.kinds import NODES
from vacate.kube.selectors import is_dns_name, parse_selector
from vacate.nodes.cordon import find_nodes, identify, local_holder
from vacate.text import printable

_KINDS = {
    **dict.fromkeys(("maintenance", "maintenances", "maint"), "maintenance"),
    **dict.fromkeys(("maintenancepool", "maintenancepools", "mpool", "pool"), "pool"),
}
_shared = combine(namespace_flag, connection_flags)
_chosen = combine(
    click.argument("names", metavar="[NAME]...", nargs=-1),
    flag(
        "-l",
        "--selector",
        metavar="SELECTOR",
        default=None,
        help="Select by the node's labels or their own, such as pool=gpu or vacate.dev/rule=os.",
    ),
)
_ROLL = "roll/"
_LONGEST_REASON = 1024
_timeout = flag("--timeout", type=DURATION, default=0, help="How long to wait; by default without limit.")
_drain_flag, _drain_switch = partial(flag, group="Drain"), partial(switch, group="Drain")


@click.command(cls=Command)
@target_flags
@flag("--name", help="Of the Maintenance; by default the node's.")
@flag("--reason", help="Why.")
@flag("--requestor", help="Who asks; by default you.")
@flag("--priority", type=INTEGER, default=0, help="Higher goes first.")
@flag(
    "--class",
    "work_class",
    type=click.Choice(["Planned", "Repair"]),
    metavar="CLASS",
    help="Planned (the default) or Repair.",
)
@flag("--version", help="Replaces {version} in an action.")
@switch("--exclusive", help="Admit no other Maintenance to the node while this one holds it.")
@flag("--step", "steps", metavar="ACTION", multiple=True, help="Run this action, then release the node. Repeatable.")
@switch("--expect-reboot", help="The last step ends when the node is Ready with a new boot ID.")
@switch("--hold", help="Keep the node after the steps, until it is released.")
@switch("--wait", help="Wait until the node is drained, or the steps have succeeded.")
@_timeout
@_drain_switch("--force", help="Evict pods that no controller would recreate.")
@_drain_switch("--delete-emptydir-data", help="Evict pods with emptyDir volumes.")
@_drain_switch("--ignore-daemonsets", hidden=True, expose_value=False)  # as in kubectl; always on
@_drain_flag("--pod-selector", metavar="SELECTOR", help="Remove only the pods with these labels.")
@_drain_switch("--surge", help="Never fall back from a surge on an eviction. --surge=false never surges.")
@_drain_switch("--no-drain", help="Only cordon.")
@_shared
def request(name: str, wait: bool, timeout: float, namespace: str, **flags: Any) -> int:
    """Ask the controller for nodes, one Maintenance each.

    Without --step, a node stays drained until `vacate release`. For every other option, apply a Maintenance:
    see `kubectl explain maintenance.spec`.

    Repeating a request finds the same Maintenance, or replaces it if it has succeeded. A different request under the
    same name is refused. A timeout or Ctrl-C ends only the waiting.

    Before --wait exits with 0, it confirms with the API server that each node is still cordoned and drained, and warns
    if your permissions prevent that. It exits with 1 if that check fails, if a Maintenance fails, is invalid or is
    deleted, or if all that are left wait behind a failed one. Those stay queued.
    """
    named, selector, asked = list(dict.fromkeys(node_names(flags["nodes"]))), flags["selector"], _work(flags)
    if bool(named) == bool(selector):
        raise click.UsageError("name the nodes or pass -l, but not both")
    if name and len(named) != 1:
        raise click.UsageError("--name needs exactly one NODE")
    if timeout and not wait:
        raise click.UsageError("--timeout needs --wait")
    for word in (*named, *flags["steps"], *([name] if name else [])):
        _check_name(word)

    async def work(client: Client) -> int:
        nodes = named or [node.name for node in await find_nodes(client, [], selector)]
        if not nodes:
            raise ConfigError(f"no node matches {selector}")
        with suppress(MissingPermissionError):  # permission to create a Maintenance is enough
            for node in named:
                if not await client.find(NODES, node):
                    say_warning(f"there is no node {node}, so its Maintenance will wait for one")
        made, user = [], await requests.current_user(client)
        for node in nodes:
            spec = MaintenanceSpec(node_name=node, **msgspec.structs.asdict(asked))
            item, new = await requests.request(client, name or node, spec, user)
            say(f"maintenance/{item.name} {'created' if new else 'unchanged'}")
            made.append(item)
        await _warn_if_no_leader(client, namespace)
        return await wait_until_done(client, made, timeout, namespace) if wait else 0

    return run_installed(flags, work)


def _work(flags: dict[str, Any]) -> Work:
    actions = flags["steps"]
    if flags["expect_reboot"] and not actions:
        raise click.UsageError("--expect-reboot needs a --step that reboots the node")
    parse_selector(flags["pod_selector"])
    try:
        msgspec.convert(flags["version"] or None, Version | None)
    except msgspec.ValidationError:
        raise click.UsageError(
            "--version takes up to 128 letters, digits and . _ + -, the first a letter or digit"
        ) from None
    return Work(
        requestor=printable(flags["requestor"] or local_holder("request").by),
        reason=printable(flags["reason"]),
        priority=flags["priority"],
        work_class=flags["work_class"],
        version=flags["version"] or None,
        exclusive=flags["exclusive"],
        drain=DrainSpec(
            enabled=not flags["no_drain"],
            force=flags["force"],
            delete_empty_dir_data=flags["delete_emptydir_data"],
            pod_selector=flags["pod_selector"],
            surge=flags["surge"] if is_given("surge") else None,
        ),
        steps=tuple(
            Step(action=action, expect_reboot=flags["expect_reboot"] and number == len(actions))
            for number, action in enumerate(actions, 1)
        ),
        after_steps="Hold" if flags["hold"] else "Release",
    )


@click.command(cls=Command)
@_chosen
@switch("--failed", help="Those that have failed.")
@switch("--force", help="Do not wait for a step that is running.")
@flag(
    "--wait",
    type=BOOLEAN,
    default=True,
    bare="true",
    help="Wait until the nodes are uncordoned; --wait=false does not.",
)
@_timeout
@_shared
def release(force: bool, wait: bool, timeout: float, namespace: str, **flags: Any) -> int:
    """Delete Maintenances, which uncordons their nodes.

    Name them, or pass --failed, -l or both. If nothing matches, it warns and exits with 0.
    """
    find = _finder(flags, failed=flags["failed"])

    async def work(client: Client) -> int:
        items = await find(client)
        # Queued ones first, or the slot that one frees would admit another that is about to be deleted.
        for item in sorted(items, key=lambda item: item.status.admitted_at is not None):
            await requests.release(client, item, force=force)
            if not wait:
                say(f"maintenance/{item.name} deleted")
        if any(item.metadata.finalizers for item in items):
            await _warn_if_no_leader(client, namespace)
        if wait:
            await wait_until_released(client, items, timeout)
        return 0

    return run_installed(flags, work)


@click.command(cls=Command)
@_chosen
@switch("--failed", help="All that have failed.")
@_shared
def retry(namespace: str, **flags: Any) -> int:
    """Resume failed Maintenances where they failed.

    One whose version has changed starts from the first step. They are chosen as for `vacate release`.
    """
    find = _finder(flags, failed=True)

    async def work(client: Client) -> int:
        items = [item for item in await find(client) if flags["names"] or not item.terminating]
        await requests.retry(client, items)
        for item in items:
            say(f"maintenance/{item.name} retried")
        await _warn_if_no_leader(client, namespace)
        return 0

    return run_installed(flags, work)


def _finder(flags: dict[str, Any], *, failed: bool) -> Callable[[Client], Awaitable[list[Maintenance]]]:
    names, selector = _maintenances(flags["names"]), flags["selector"]
    # An unset shell variable must not turn into "every Maintenance".
    if selector is not None and not parse_selector(selector).match_expressions:
        raise click.UsageError("-l needs a selector, such as pool=workers")
    if bool(names) == bool(selector or flags["failed"]):
        raise click.UsageError("name the Maintenances or select them with -l or --failed, but not both")

    async def find(client: Client) -> list[Maintenance]:
        if names:
            return await requests.find_all(client, names)
        if not (items := await requests.select(client, selector or "", failed=failed)):
            say_warning(f"no {'failed ' * failed}Maintenance {f'matches {selector}' if selector else 'was found'}")
        return items

    return find


_pausable = combine(
    click.argument("names", metavar="[POOL | maintenance/NAME | roll/NAME]...", nargs=-1),
    switch("--all", "everything", help="Every node, whatever its pools."),
    connection_flags,
    ignored_namespace,
)


@click.command(cls=Command)
@switch(
    "--now",
    help="With --all, the emergency stop: also abandon drains, stop rolls, and start no cordon or step, even "
    "under a deadline.",
)
@flag("--reason", help="Why. `vacate status` shows it.")
@_pausable
def pause(now: bool, reason: str, **flags: Any) -> int:
    """Stop pools from admitting nodes, suspend a Maintenance, or stop a roll softly.

    A paused pool admits nothing more, for rolls too, and starts no first step. --all does that for every node, through
    a pool named all-paused. A suspended Maintenance or a paused roll abandons its drains, and starts no step or
    command. One that is running always finishes.
    """
    pool_names, names, roll_names = _pause_targets(flags, "paused")
    if now and not flags["everything"]:
        raise click.UsageError("--now needs --all. To stop one Maintenance now, pause maintenance/NAME")
    if len(reason) > _LONGEST_REASON:
        raise click.UsageError(f"--reason takes {_LONGEST_REASON} characters at most")

    async def work(client: Client) -> int:
        items, pools = await requests.find_all(client, names), await pauses.find_pools(client, pool_names)
        rolls = await roll_pauses.find_rolls(client, roll_names)
        made = pauses.Pause(await _who(client), printable(reason), now)
        if flags["everything"]:
            await pauses.pause_all(client, made)
            say("all work stopped; a step that is running will finish" if now else "admission paused")
        for pool in pools:
            await pauses.pause_pool(client, pool, made)
            say(f"pool/{pool.name} paused")
        for item in items:
            await suspend(client, item, made.by, made.reason)
            say(f"maintenance/{item.name} paused")
        for name, nodes in rolls.items():
            await roll_pauses.pause_roll(client, nodes, made)
            say(f"roll/{name} paused; a command that is running will finish")
        return 0

    return run_installed(flags, work, needs_crds=bool(pool_names or names or flags["everything"]))


@click.command(cls=Command)
@_pausable
def resume(**flags: Any) -> int:
    """Undo `vacate pause`.

    It lifts your own pause and leaves other people's. If you have none, it lifts theirs and names them.
    --all undoes only `pause --all`: a pool that was paused by name stays paused.
    """
    pool_names, names, roll_names = _pause_targets(flags, "resumed")

    async def work(client: Client) -> int:
        items, pools = await requests.find_all(client, names), await pauses.find_pools(client, pool_names)
        rolls, by = await roll_pauses.find_rolls(client, roll_names), await _who(client)
        if flags["everything"]:
            _say_resumed("admission", await pauses.resume_all(client, by), by)
        for pool in pools:
            _say_resumed(f"pool/{pool.name}", await pauses.resume_pool(client, pool, by), by)
        for item in items:
            _say_resumed(f"maintenance/{item.name}", await pauses.resume_maintenance(client, item, by), by)
        for name, nodes in rolls.items():
            _say_resumed(f"roll/{name}", resumed := await roll_pauses.resume_roll(client, nodes, by), by)
            if not resumed.remaining:
                say("If it has stopped, run its command again to go on.", sys.stderr)
        return 0

    return run_installed(flags, work, needs_crds=bool(pool_names or names or flags["everything"]))


def _pause_targets(flags: dict[str, Any], done: str) -> tuple[list[str], list[str], list[str]]:
    """The names of pools, of Maintenances, and of rolls."""
    words = dict.fromkeys(flags["names"])
    rolls = [word.removeprefix(_ROLL) for word in words if word.startswith(_ROLL)]
    targets = list(dict.fromkeys(_target(word, "pool") for word in words if not word.startswith(_ROLL)))
    if bool(words) == flags["everything"]:
        raise click.UsageError(f"name what is to be {done} or pass --all, but not both")
    return [name for kind, name in targets if kind == "pool"], [name for kind, name in targets if kind != "pool"], rolls


async def _who(client: Client) -> str:
    return (await identify(client, local_holder("pause"))).who or "an unnamed user"


def _say_resumed(what: str, resumed: pauses.Resumed, by: str) -> None:
    for lifted in resumed.lifted:
        if lifted.by != by:
            say_warning(f"{what}: lifted the pause by {lifted}")
    remaining = "; ".join(map(str, resumed.remaining))
    say(f"{what} is still paused by {remaining}" if remaining else f"{what} resumed")


def _target(word: str, default: str) -> tuple[str, str]:
    """`NAME`, or `KIND/NAME` as `kubectl get -o name` prints it."""
    prefix, slash, name = word.rpartition("/")
    kind = _KINDS.get(prefix.lower().removesuffix(".vacate.dev")) if slash else default
    if not kind:
        raise ConfigError(f"{word!r} is neither a Maintenance nor a pool: write NAME or {default}/NAME")
    built_in = kind == "pool" and name in (DEFAULT.name, CONTROL_PLANE.name)  # gets an error of its own later
    return kind, name if built_in else _check_name(name)


def _maintenances(words: Sequence[str]) -> list[str]:
    targets = [_target(word, "maintenance") for word in words]
    for kind, name in targets:
        if kind != "maintenance":
            raise ConfigError(f"{kind}/{name} is not a Maintenance")
    return [name for _, name in targets]


def _check_name(name: str) -> str:
    if not is_dns_name(name):
        raise ConfigError(f"{name!r} is not a name: use lower-case letters, digits, dashes and dots")
    return name


async def _warn_if_no_leader(client: Client, namespace: str) -> None:
    leader = await find_leader(client, namespace)
    if leader.state in ("Absent", "Silent"):
        say_warning(describe_leader(leader, namespace))
