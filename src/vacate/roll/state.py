"""A roll's progress, as it is written on each of its nodes. Pure."""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal

import msgspec

from vacate.api.keys import PROGRESS_PREFIX, ROLL
from vacate.api.maintenance import Baseline, LostWork, MovedPods, WorkloadsBefore
from vacate.api.results import NodeResult, read_result
from vacate.errors import ConfigError
from vacate.health.back import Before, has_rebooted
from vacate.kube.objects import CORDON_TAINT, Node, Taint
from vacate.kube.selectors import parse_selector
from vacate.kube.writes import Patch
from vacate.nodes.taints import changed_taints, has_taint, taint_id
from vacate.roll.options import HOOKS, RollOptions

VERSION = 1
TODO_TAINT = Taint(ROLL, "todo", "PreferNoSchedule")  # so that evicted pods prefer the finished nodes

# Each is written before the act that it names. `closing` is on one node only, the last to be cleared:
# without it, a run killed while clearing them would leave finished nodes that look new.
Phase = Literal["todo", "draining", "running", "returning", "recovering", "done", "closing"]


class Checks(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """How a roll judges its nodes. Of a command only its presence is stored, since it may hold secrets."""

    expect_reboot: bool = False
    expect_replacement: bool = False
    expect_changes: tuple[str, ...] = ()
    verify: bool = False
    gate: bool = False
    only_if: bool = False
    before: bool = False
    after: bool = False
    version: str = ""  # of the update


class RollState(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    version: int = VERSION
    roll: str  # its name, or its digest; the command itself may hold secrets
    run: str  # the process in charge; a later one takes over by replacing this
    phase: Phase = "todo"
    failed: bool = False
    was_not_ready: bool = False  # when its turn began, so it is no canary
    is_named: bool = False  # the user named it, and so it goes even while they hold it, or it is NotReady
    checks: Checks | None = None
    boot_id: str = ""  # from before the command
    finished: datetime | None = None
    daemon_sets: tuple[str, ...] = ()  # those that had a Ready pod there before the command
    baseline: Baseline | None = None  # likewise, the rest of the node
    moved: tuple[MovedPods, ...] = ()  # from before its drain
    workloads: WorkloadsBefore | None = None  # likewise
    command: str = ""  # the digest of the command that was started there
    missing: tuple[str, ...] = ()  # other nodes, whose Node vanished under their command or in their soak
    # For the report of a later run, and the estimate. The times are those of the node's last try.
    cordoned: datetime | None = None
    drained: datetime | None = None
    ran: datetime | None = None  # when the command ended
    pods_moved: int | None = None
    lost_work: tuple[LostWork, ...] = ()
    seconds: float | None = None  # how long its turn took, if one run saw it all, without the wait for postponing pods
    due: datetime | None = None  # when it joined the roll
    noticed: datetime | None = None  # when its pods were given notice
    needed_nothing: bool = False  # by --only-if; then it is done
    owes_after: bool = False  # --after has yet to succeed, since the node's turn began

    @property
    def is_done(self) -> bool:
        return self.phase in ("done", "closing")

    @property
    def is_begun(self) -> bool:
        return self.phase in ("draining", "recovering") or self.command_started

    @property
    def command_started(self) -> bool:
        """The command has started on the node, which has not been seen healthy since."""
        return self.phase in ("running", "returning")


def checks_of(options: RollOptions) -> Checks:
    return Checks(
        expect_reboot=bool(options.expect_reboot),
        expect_replacement=bool(options.expect_replacement),
        expect_changes=options.expect_changes,
        version=options.version,
        **{hook: bool(getattr(options, hook)) for hook in HOOKS},
    )


def resumed_options(options: RollOptions, stored: Iterable[Checks | None]) -> RollOptions:
    """With the checks of earlier runs, except those that this one has turned off by name."""
    earlier = set(filter(None, stored))
    for hook in HOOKS:
        if getattr(options, hook) is None and any(getattr(checks, hook) for checks in earlier):
            flag = hook.replace("_", "-")
            raise ConfigError(
                f"this roll began with --{flag}, whose command is not stored. Nothing was changed. "
                f"Give it again, or go on without it by giving an empty one: --{flag} ''"
            )
    reboot, replacement = options.expect_reboot, options.expect_replacement
    if not (reboot or replacement):
        reboot = reboot is None and any(checks.expect_reboot for checks in earlier)
        replacement = replacement is None and not reboot and any(checks.expect_replacement for checks in earlier)
    changes = tuple(sorted(set(options.expect_changes).union(*(checks.expect_changes for checks in earlier))))
    version = options.version or max((checks.version for checks in earlier), default="")
    return msgspec.structs.replace(
        options, expect_reboot=reboot, expect_replacement=replacement, expect_changes=changes, version=version
    )


def digest(names: Sequence[str], selector: str, command: Sequence[str]) -> str:
    """What makes two runs the same roll. The other flags may change between them."""
    identity = [sorted(set(names)), sorted(map(str, parse_selector(selector).match_expressions)), list(command)]
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]


def command_digest(command: Sequence[str]) -> str:
    return digest((), "", command)


def result_key(options: RollOptions) -> str:
    """Where a node records its `--version`. A roll with no name is known by its command, whatever it selects."""
    return PROGRESS_PREFIX + (options.name or f"roll-{command_digest(options.command)}")


def has_version(node: Node, options: RollOptions) -> bool:
    if not options.version:
        return False
    result = read_result(node, result_key(options))
    return result.version == options.version and not result.failed


def with_result(state: RollState, options: RollOptions, patch: Patch | None) -> Patch | None:
    """Add the version to the patch that finishes a node."""
    if not (patch and options.version and state.phase == "done") or state.needed_nothing:
        return patch
    result = {result_key(options): msgspec.json.encode(NodeResult(options.version, state.finished)).decode()}
    return patch | {"metadata": patch["metadata"] | {"annotations": patch["metadata"]["annotations"] | result}}


def state_of(node: Node) -> RollState | None:
    """None if there is none, or if it is damaged or from a newer release."""
    try:
        state = msgspec.json.decode(node.annotations.get(ROLL, ""), type=RollState)
    except msgspec.DecodeError:
        return None
    return state if state.version <= VERSION else None


def roll_of(node: Node) -> str:
    state = state_of(node)
    return state.roll if state else ""


def with_state(node: Node, state: RollState | None, patch: Patch | None = None) -> Patch | None:
    """Add the state, or its removal, to a patch of the cordon, so that the two change together."""
    text = msgspec.json.encode(state).decode() if state else None
    if patch is None and node.annotations.get(ROLL) == text:
        return None
    patch = patch or {"metadata": {}}
    annotations = patch["metadata"].get("annotations", {}) | {ROLL: text}
    return patch | {"metadata": patch["metadata"] | {"annotations": annotations}}


def with_taint(node: Node, patch: Patch | None, *, present: bool) -> Patch | None:
    """Add the taint, or its removal, to a patch of the cordon."""
    if has_taint(node, TODO_TAINT) == present:
        return patch
    patch, changes = patch or {"metadata": {}}, {taint_id(TODO_TAINT): TODO_TAINT.value if present else None}
    spec = patch.get("spec", {})
    if node.cordoned and not spec.get("unschedulable", True):
        changes[taint_id(CORDON_TAINT)] = None  # Kubernetes would lift it too, but the next node would wait for that
    return patch | {"spec": spec | {"taints": changed_taints(node, changes)}}


def before_of(state: RollState, options: RollOptions) -> Before:
    return Before(
        boot_id=state.boot_id,
        expect_reboot=bool(options.expect_reboot),
        daemon_sets=state.daemon_sets,
        baseline=state.baseline,
        expect_changes=options.expect_changes,
        expect_replacement=bool(options.expect_replacement),
    )


def needs_command(node: Node, state: RollState, options: RollOptions) -> bool:
    """A command that was not seen to succeed runs again. So does one that never had its effect, or was corrected."""
    if state.phase != "returning":
        return not (state.is_done or state.phase == "recovering")
    if state.failed and state.command not in ("", command_digest(options.command)):
        return True
    no_effect = options.expect_replacement or (options.expect_reboot and not has_rebooted(node, state.boot_id))
    return bool(state.failed and node.ready and no_effect)
