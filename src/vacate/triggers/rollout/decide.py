"""Where each node stands in a rollout, which may start, and what each needs next. Pure.

A node's result is recorded on the node. Until then its Maintenance has KEEP, so that it cannot expire unrecorded.
"""

import heapq
from collections.abc import Container, Mapping
from datetime import datetime, timedelta
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from vacate.api.keys import KEEP, RETRY
from vacate.api.maintenance import Maintenance, Work
from vacate.api.rule import RolloutStatus
from vacate.api.triggers import RolloutTrigger
from vacate.durations import parse_duration, timestamp
from vacate.errors import ConfigError
from vacate.kube.objects import Node
from vacate.nodes.rules import is_quorum_member, why_unhealthy
from vacate.text import name_some
from vacate.triggers.decision import Decision
from vacate.triggers.requests import has_begun, has_lost_node, has_started_steps, is_finished

HALTED = "the rollout has halted"

# Superseded: Failed, with an earlier version. Released: it failed with this version, and a person let it go.
State = Literal["Todo", "Started", "Retrying", "Failed", "Superseded", "Released", "Done"]


class Progress(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """The node's annotation."""

    version: str = ""
    finished_at: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    failed: bool = False


class Standing(msgspec.Struct, frozen=True):
    """One node, as far as the other nodes depend on it."""

    state: State
    selected: bool = True
    finished_at: datetime | None = None
    unhealthy: str = ""
    halts: str = ""  # why it halts the rollout
    rank: tuple[bool, ...] = ()  # the lowest makes the best canary


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    status: RolloutStatus
    canaries: frozenset[str] = frozenset()  # they may start now, even while it is halted
    open: bool = False  # the canaries have passed
    halted: str = ""
    waiting: str = ""
    soak_end: datetime | None = None


def rule_problem(trigger: RolloutTrigger, template: Work) -> str:
    try:
        parse_duration(trigger.soak)
    except ConfigError as error:
        return f"trigger.rollout.soak: {error}"
    if template.version not in (None, trigger.version):
        return "template.version differs from trigger.rollout.version. Leave it out: the rollout sets it"
    if template.deadline or template.cordon != "OnAdmission":
        field = "deadline" if template.deadline else "cordon"
        return f"template.{field} would take nodes out of turn, so a rollout takes no deadline and no early cordon"
    if template.after_steps == "Remove":
        return "template.afterSteps: a rollout would remove each replacement too. Retire nodes with trigger.node"
    return ""


def read_progress(node: Node | None, key: str) -> Progress:
    try:
        return msgspec.json.decode(node.annotations[key], type=Progress) if node else Progress()
    except (KeyError, msgspec.DecodeError):
        return Progress()


def _has_failed(item: Maintenance) -> bool:
    return item.status.phase == "Failed" and item.annotations.get(RETRY, "") in ("", item.status.observed_retry)


def _is_done(item: Maintenance) -> bool:
    """A node that is kept, by `afterSteps: Hold` or for lack of steps, is done once nothing is left to run."""
    ended = all(step.state in ("Done", "Skipped") for step in item.status.steps)
    return item.status.phase == "Succeeded" or (item.status.phase == "Drained" and ended)


def result(node: Node | None, item: Maintenance | None, known: Progress, now: datetime) -> Progress | None:
    """What must be recorded on the node, if anything."""
    if not (node and item and item.spec.version) or KEEP not in item.annotations or has_lost_node(item, node):
        return None
    if _is_done(item):
        recorded = known.version == item.spec.version and known.finished_at
        return None if recorded else Progress(item.spec.version, finished_at=now)
    failure = Progress(item.spec.version, failed=True)
    return failure if _has_failed(item) and known != failure else None


def standing(
    version: str, node: Node | None, item: Maintenance | None, progress: Progress, *, selected: bool
) -> Standing:
    unhealthy = why_unhealthy(node) if node else ""
    rank = (item is not None and not is_finished(item), not progress.failed, bool(unhealthy))
    base = Standing("Todo", selected, rank=(*rank, bool(node and is_quorum_member(node))))
    if item and KEEP in item.annotations and not item.terminating:
        name, current = item.spec.node_name, item.spec.version == version
        if _has_failed(item):
            halts = (
                f"version {item.spec.version} failed on {name}: {item.status.failure}. Set a new version, or run "
                f"`vacate retry {item.name}`, or `vacate release {item.name}` to go on without that node"
            )
            return replace(base, state="Failed" if current else "Superseded", halts=halts)
        if RETRY in item.annotations:
            return replace(base, state="Retrying", halts=f"{name} failed, and its retry has yet to succeed")
        return replace(base, state="Started") if current else base
    if progress.version != version:
        return base
    if progress.failed:
        return replace(base, state="Released")
    return replace(base, state="Done", finished_at=progress.finished_at, unhealthy=unhealthy)


def plan(trigger: RolloutTrigger, nodes: Mapping[str, Standing], chosen: Container[str], now: datetime) -> Plan:
    """`chosen` has the canaries of the last plan. They stay so, because their requests may be on the way."""
    done = {name: node for name, node in nodes.items() if node.state == "Done" and node.selected}
    started = [name for name, node in nodes.items() if node.state in ("Started", "Retrying", "Failed")]
    halted = min((node.halts for node in nodes.values() if node.halts), default="")
    status = RolloutStatus(
        version=trigger.version,
        done=len(done),
        total=sum(node.selected for node in nodes.values()),
        failed=sum(node.state in ("Failed", "Superseded", "Released") for node in nodes.values()),
    )
    first: State = "Superseded" if halted else "Todo"
    ready = [name for name, node in nodes.items() if node.state == first and node.selected]
    if len(done) < trigger.canary:
        room = trigger.canary - len(done) - len(started)
        canaries = heapq.nsmallest(room, ready, key=lambda name: (name not in chosen, nodes[name].rank, name))
        waiting = f"waiting for the canary on {name_some(started)}" if started else ""
        return Plan(status=status, canaries=frozenset(canaries), halted=halted, waiting=waiting)
    if trigger.canary and ready:
        down = [f"canary {name} is {node.unhealthy}" for name, node in done.items() if node.unhealthy]
        if down and len(done) + len(started) == trigger.canary:
            return Plan(status=status, halted=halted or f"{min(down)}. The rollout goes on once it has recovered")
        times = heapq.nsmallest(trigger.canary, (node.finished_at for node in done.values() if node.finished_at))
        if times and now < (end := times[-1] + timedelta(seconds=parse_duration(trigger.soak))):
            return Plan(status=status, halted=halted, waiting=f"soaking until {timestamp(end)}", soak_end=end)
    return Plan(status=status, open=True, halted=halted, canaries=frozenset(ready if halted else ()))


def decide(
    name: str, node: Node | None, item: Maintenance | None, own: Standing, whole: Plan, template: Work
) -> Decision:
    """Call it once the `result` is on the node."""
    version = whole.status.version
    cause = f"rollout of version {version}"
    work = replace(template, version=version, reason=template.reason or cause)
    may_start = name in whole.canaries or (whole.open and not whole.halted and own.state == "Todo")
    untouched = not (item and KEEP in item.annotations and has_started_steps(item))
    keep = Decision(tainted=own.selected and own.state in ("Todo", "Started") and untouched and not whole.halted)
    if item is None:
        return replace(keep, request=cause, work=work, annotations={KEEP: "true"}) if may_start else keep
    if KEEP not in item.annotations:
        return replace(keep, withdraw=f"version {version} is due") if may_start and is_finished(item) else keep
    if _is_done(item):
        return replace(keep, annotations={KEEP: None})
    # After a step, the update may be what killed the node. Then its failure stays, until the version changes.
    lost = has_lost_node(item, node)
    if (lost and untouched) or (own.state == "Superseded" and (lost or node is None)):
        return replace(keep, withdraw="the node is gone")
    if own.state == "Superseded" and may_start:
        return replace(keep, work=work, retry=f"version {version} (generation {item.metadata.generation})")
    if own.state == "Todo":
        return replace(keep, withdraw=f"the version is now {version}") if untouched else keep
    if not (own.selected or has_begun(item)):
        return replace(keep, withdraw="it no longer selects the node")
    suspend = HALTED if whole.halted and own.state == "Started" and untouched else ""
    return replace(keep, suspend=suspend, work=work if item.spec.version == version else None)
