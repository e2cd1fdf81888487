"""What the Nodes alone tell: who holds or removes each one, and how far each unfinished roll has got. Pure."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from vacate.kube.objects import CORDON_TAINT, FIELD_MANAGER, Node, Taint
from vacate.nodes.record import holders, other_holders
from vacate.nodes.rules import why_being_removed
from vacate.roll.run_lock import RunStatus, run_status
from vacate.roll.state import RollState, state_of

KARPENTER, KARPENTER_TAINT = "Karpenter", Taint("karpenter.sh/disrupted", effect="NoSchedule")
_AUTOSCALERS = {KARPENTER_TAINT.key: KARPENTER, "ToBeDeletedByClusterAutoscaler": "the cluster autoscaler"}


class Holder(msgspec.Struct, frozen=True, kw_only=True):
    """One who keeps a node cordoned."""

    name: str  # `drain`, `cordon`, `roll-NAME`, `maintenance/NAME`, or "" for a cordon that Vacate did not set
    by: str = ""  # a local account or a requestor; for a foreign cordon, the program that set it
    user: str = ""  # as the API server knows them
    reason: str = ""
    since: datetime | None = None


class CordonedNode(msgspec.Struct, frozen=True):
    name: str
    ready: bool
    holders: list[Holder]


class Removal(msgspec.Struct, frozen=True):
    """A node that an autoscaler is draining, or that is on its way out for another reason. It need have no cordon."""

    name: str
    ready: bool
    by: str  # "" if nothing says
    reason: str
    since: datetime | None


class RollRow(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    name: str
    done: int
    total: int
    in_progress: dict[str, str]  # each node's phase
    failed: list[str]
    locked: bool  # by a process that runs it, or that was killed
    # As in `RunStatus`.
    live: bool = False
    killed: bool = False
    who: str = ""
    waiting: str = ""
    expected_end: datetime | None = None
    paused: str = ""


def holders_of(node: Node) -> list[Holder]:
    """Empty only if the node is not cordoned."""
    ours = [
        Holder(name=item.name, by=item.by, user=item.user, reason=item.reason, since=_time(item.since))
        for item in holders(node)
    ]
    if not node.cordoned or (ours and len(other_holders(node, "")) == len(ours)):
        return ours
    programs = ", ".join(name for name in node.metadata.cordoned_with if name != FIELD_MANAGER)
    added = (taint.time_added for taint in node.spec.taints if taint == CORDON_TAINT)
    return [Holder(name="", by=programs, since=_time(next(added, None))), *ours]


def removal_of(node: Node) -> Removal | None:
    if not (reason := why_being_removed(node)):
        return None
    taint = next((taint for taint in node.spec.taints if taint.key in _AUTOSCALERS), Taint())
    by = KARPENTER if "karpenter.sh/termination" in node.metadata.finalizers and node.terminating else ""
    since = _time(taint.time_added) or node.metadata.deletion_timestamp
    if taint.value.isdecimal() and len(taint.value) <= 10:  # the cluster autoscaler's is a Unix time
        since = datetime.fromtimestamp(int(taint.value), UTC)
    return Removal(node.name, node.ready, _AUTOSCALERS.get(taint.key, by), reason, since)


def removals(nodes: Iterable[Node]) -> list[Removal]:
    return sorted(filter(None, map(removal_of, nodes)), key=lambda removal: removal.name)


def _time(text: str | None) -> datetime | None:
    with suppress(ValueError):  # anyone may have edited the annotation
        if (time := datetime.fromisoformat(text or "")).tzinfo:
            return time
    return None


def cordoned_nodes(nodes: Iterable[Node]) -> list[CordonedNode]:
    cordoned = sorted((node for node in nodes if node.cordoned), key=lambda node: node.name)
    return [CordonedNode(node.name, node.ready, holders_of(node)) for node in cordoned]


def roll_rows(nodes: Iterable[Node]) -> list[RollRow]:
    rolls: defaultdict[str, dict[str, RollState]] = defaultdict(dict)
    ordered = sorted(nodes, key=lambda node: node.name)
    for node in ordered:
        if state := state_of(node):
            rolls[state.roll][node.name] = state
    runs = run_status(ordered)
    return [_roll_row(name, rolls[name], runs[name]) for name in sorted(rolls)]


def _roll_row(name: str, states: dict[str, RollState], run: RunStatus) -> RollRow:
    begun = {node: state.phase for node, state in states.items() if state.is_begun and not state.failed}
    missing = {node for state in states.values() for node in state.missing} - states.keys()
    return RollRow(
        name=name,
        done=sum(state.is_done for state in states.values()),
        total=len(states) + len(missing),
        in_progress={**begun, **dict.fromkeys(sorted(missing), "deleted")},
        failed=[node for node, state in states.items() if state.failed],
        locked=run.live or run.killed,
        **run._asdict(),
    )
