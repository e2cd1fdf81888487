"""A bad update stops: how far an update may go, by its canaries, their soak and its failures."""

import heapq
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence, Set
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from vacate.api.keys import RETRY, REVISION
from vacate.api.maintenance import DaemonSetRef, Maintenance, was_not_ready
from vacate.durations import timestamp
from vacate.text import name_some
from vacate.waits import Code, Wait

# Superseded: Failed, with an earlier version. Released: it failed with this version, and a person let it go.
State = Literal["Todo", "Started", "Retrying", "Failed", "Superseded", "Released", "Done"]
_STEP_FAILURES = ("StepFailed", "Unhealthy", "NotBack", "NotRecovered")


class Update(NamedTuple):
    """What makes two steps the same."""

    action: str
    version: str = ""
    daemon_set: DaemonSetRef | None = None

    def __str__(self) -> str:
        target = f" of {self.daemon_set.namespace}/{self.daemon_set.name}" if self.daemon_set else ""
        return f"{self.action}{target}{f' at version {self.version}' if self.version else ''}"


class Standing(msgspec.Struct, frozen=True):
    """One node in an update, as far as the other nodes depend on it."""

    state: State
    halts: str = ""  # why it halts the update: it has failed, and no retry has succeeded
    selected: bool = True
    finished_at: datetime | None = None
    control_plane: bool = False
    is_no_proof: bool = False  # it was NotReady, or needed no work
    is_blocked: bool = False  # it cannot go now, so it is a canary only if no other node can be
    rank: tuple[bool, ...] = ()  # the lowest makes the best canary


class Stage(msgspec.Struct, frozen=True):
    wait: Wait | None = None  # why a node on which the update has not begun may not start
    first: frozenset[str] = frozenset()  # those that may all the same
    soaking: frozenset[str] = frozenset()  # the canaries that have finished, while others wait for them
    damaged: frozenset[str] = frozenset()  # the finished nodes whose damage halts it

    @property
    def halted(self) -> str:
        return self.wait.message if self.wait and self.wait.code is Code.Halted else ""


class Costs(NamedTuple):
    """By node. A canary is one that can go now."""

    of: Callable[[str], tuple[bool, float]]  # whether it has a pod to await, and its lost work
    has_blocker: Callable[[str], bool]


NO_COSTS = Costs(lambda node: (False, 0), lambda node: False)
_LOOK_AHEAD = 50


def stage_of(
    nodes: Mapping[str, Standing],
    now: datetime,
    *,
    canary: int = 0,
    soak: float = 0,
    chosen: Container[str] = (),
    damaged: Mapping[str, Wait] | None = None,
    control_plane_first: bool = False,
    costs: Costs = NO_COSTS,
) -> Stage:
    """`chosen` has the last answer's `first`. Those stay the canaries, because their requests may be on the way.

    The workers and the control plane each have their own canaries, and the second of the two waits for the first's.
    """
    halted = min((node.halts for node in nodes.values() if node.halts), default="")
    halt = Wait(Code.Halted, halted, stalled=True) if halted else None
    due = {name for name, node in nodes.items() if node.selected and node.state == ("Superseded" if halt else "Todo")}
    stage, free, canaries = None, set[str](), set[str]()
    for is_control_plane in (control_plane_first, not control_plane_first) if canary else ():
        group = {name: node for name, node in nodes.items() if node.control_plane == is_control_plane}
        done = (name for name, node in group.items() if node.state == "Done" and node.selected and not node.is_no_proof)
        finished = heapq.nsmallest(canary, done, key=lambda name: nodes[name].finished_at or now)
        canaries.update(finished)
        if due and not stage and (stage := _canary_stage(group, finished, due, now, canary, soak, chosen, costs)):
            stage = replace(stage, first=stage.first | free)
        free |= due.intersection(group)
    if damage := _damage_wait(damaged or {}, canaries):
        certain = (name for name, wait in (damaged or {}).items() if wait.code is not Code.Unproved)
        halting = frozenset(certain if damage.code is Code.Halted else ())
        return Stage(halt or damage, soaking=stage.soaking if stage else frozenset(), damaged=halting)
    if stage and stage.wait and halt:
        return replace(stage, wait=replace(halt, until=stage.wait.until))
    return stage or Stage(halt, frozenset(due if halt else ()))


def _canary_stage(
    group: Mapping[str, Standing],
    finished: Sequence[str],
    due: Set[str],
    now: datetime,
    canary: int,
    soak: float,
    chosen: Container[str],
    costs: Costs,
) -> Stage | None:
    """None once the group's canaries have finished and soaked."""
    started = [name for name, node in group.items() if node.state in ("Started", "Retrying", "Failed")]
    candidates = [name for name in group if name in due]
    if len(finished) < canary and (started or candidates):
        room = canary - len(finished) - len(started)

        def rank(name: str) -> tuple[object, ...]:
            awaits, lost = costs.of(name)
            return group[name].is_blocked or awaits, name not in chosen, group[name].rank, lost, name

        best = heapq.nsmallest(room + _LOOK_AHEAD, candidates, key=rank) if room > 0 else []
        first = sorted(
            best, key=lambda name: (group[name].is_blocked and not costs.of(name)[0], costs.has_blocker(name))
        )[:room]
        message = f"waiting for the canary on {name_some(started)}" if started else ""
        return Stage(Wait(Code.Canary, message), frozenset(first), frozenset(finished if soak else ()))
    last = group[finished[-1]].finished_at if finished else None
    if last and now < (end := last + timedelta(seconds=soak)):
        return Stage(Wait(Code.Soak, f"soaking until {timestamp(end)}", until=end), soaking=frozenset(finished))
    return None


def _damage_wait(damaged: Mapping[str, Wait], canaries: Set[str]) -> Wait | None:
    """A canary, or any two finished nodes, that are no longer well."""
    certain = {name: wait for name, wait in damaged.items() if wait.code is not Code.Unproved}
    for code, nodes in ((Code.Halted, certain), (Code.Unproved, damaged)):
        if name := min(canaries & nodes.keys(), default=""):
            return Wait(code, f"canary {name} is no longer well: {nodes[name].message}", nodes[name].fix)
        if len(nodes) > 1:
            wait = nodes[name := min(nodes)]
            return Wait(code, f"{name_some(nodes)} are no longer well. On {name}, {wait.message}", wait.fix)
    return None


def update_of(item: Maintenance) -> Hashable:
    """What Maintenances with the same steps have in common. None if these need no canary. An index for informers."""
    if not item.canary:
        return None
    steps = tuple((step.action, step.daemon_set) for step in item.spec.steps)
    return steps, item.spec.version, item.annotations.get(REVISION)


def proved_update(item: Maintenance) -> Hashable:
    """An index for informers: its update, once that has succeeded on a node that was Ready."""
    return update_of(item) if item.is_done and not was_not_ready(item.status.baseline) else None


def has_failed(item: Maintenance) -> bool:
    """And nobody has asked for a retry since."""
    return item.status.phase == "Failed" and item.annotations.get(RETRY, "") in ("", item.status.observed_retry)


def failed_updates(item: Maintenance) -> list[Update]:
    """What a Maintenance halts, until a retry has succeeded. If its node is not back, any step may be the cause."""
    status, steps = item.status, item.spec.steps
    retrying = bool(status.observed_retry) and status.phase not in ("Failed", "Drained", "Succeeded")
    # A step may be what killed a node that has gone, unless someone was removing it while it was healthy.
    has_vanished = status.failure_reason == "NodeGone" and not status.being_removed
    has_failed_step = status.phase == "Failed" and (has_vanished or status.failure_reason in _STEP_FAILURES)
    if item.terminating or not (retrying or has_failed_step):
        return []
    updates = []
    for index, entry in enumerate(status.steps):
        step = entry.step or (steps[index] if index < len(steps) and steps[index].action == entry.action else None)
        ran = entry.attempt and entry.action != item.spec.on_success
        if entry.state == "Failed" or (ran and (retrying or status.failure_reason != "StepFailed")):
            updates.append(Update(entry.action, entry.version, step.daemon_set if step else None))
    return updates


def standing_of(item: Maintenance, update: Update) -> Standing:
    """Of a Maintenance among whose `failed_updates` this one is."""
    halted = f"{update} is halted, because it failed on node {item.spec.node_name}"
    if item.status.phase != "Failed":
        return Standing("Retrying", f"{halted}, and the retry of Maintenance {item.name} has yet to succeed")
    if item.status.failure_reason == "NodeGone":
        return Standing("Failed", f"{halted}, which has gone: `vacate release` Maintenance {item.name}")
    return Standing("Failed", f"{halted}: `vacate retry` or `vacate release` Maintenance {item.name}")


def haltable_updates(item: Maintenance, on_node: Iterable[Maintenance], *, only_next: bool = False) -> list[Update]:
    """The steps still to run that a failure on another node would halt. `on_node` has its node's Maintenances."""
    spec, entries = item.spec, item.status.steps
    if item.is_repair or (item.status.observed_retry and item.has_run):
        return []
    updates = [Update(step.action, spec.version or "", step.daemon_set) for step in spec.steps]
    updates += [Update(spec.on_success, spec.version or "")] if spec.on_success else []
    ended = {index for index, entry in enumerate(entries) if entry.state in ("Done", "Skipped")}
    tried = {index for index, entry in enumerate(entries) if entry.attempt}
    left = [index for index in range(len(updates)) if index not in ended][: 1 if only_next else None]
    failed_here = {update for other in on_node if not other.is_repair for update in failed_updates(other)}
    return [updates[index] for index in left if index not in tried and updates[index] not in failed_here]
