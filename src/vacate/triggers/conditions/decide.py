"""What a node's conditions say, and what a rule does about it. Pure."""

from collections.abc import Callable, Collection, Iterable
from datetime import datetime, timedelta
from typing import Literal

import msgspec

from vacate.api.keys import FROM_CONDITION, KEEP
from vacate.api.maintenance import Maintenance
from vacate.api.triggers import ConditionTrigger
from vacate.durations import parse_duration, timestamp
from vacate.kube.objects import Condition, Node, find_condition
from vacate.triggers.decision import Decision
from vacate.triggers.memory import digest
from vacate.triggers.requests import has_lost_node, has_unfinished_steps, is_finished, is_queued, is_untouched

CLEARED = "the condition has cleared"
_OBJECTIONS = {"Pending": "the condition has not lasted for long enough", "Clearing": CLEARED, "Clear": CLEARED}
_LEAST_CLEAR_SECONDS = 60

# Pending: not for long enough yet. Clearing: gone, but not for long enough yet.
State = Literal["Firing", "Pending", "Unknown", "Clearing", "Clear"]


class Test(msgspec.Struct, frozen=True):
    type: str
    status: str
    fires_after: timedelta
    clears_after: timedelta


class Signal(msgspec.Struct, frozen=True):
    state: State
    cause: str = ""
    episodes: tuple[str, ...] = ()  # one digest for each firing condition, new with each transition
    due: datetime | None = None  # when time alone changes it


def read_tests(trigger: ConditionTrigger) -> list[Test]:
    tests = []
    for match in (trigger, *trigger.others):
        fires = parse_duration(match.duration)
        clears = parse_duration(trigger.clear_for) if trigger.clear_for else max(fires, _LEAST_CLEAR_SECONDS)
        tests.append(Test(match.type, match.status, timedelta(seconds=fires), timedelta(seconds=clears)))
    return tests


def read_signal(
    node: Node,
    tests: list[Test],
    now: datetime,
    first_seen: Callable[[Condition], datetime],
    calm_since: datetime | None = None,
) -> Signal:
    """`first_seen` dates a condition that is absent or has no transition time. After a storm, `for` starts afresh."""
    firing, fires_at, clear_at, unknown = [], [], [], False
    for test in tests:
        condition = find_condition(node.status.conditions, test.type) or Condition(test.type)
        since = condition.last_transition_time or first_seen(condition)
        if condition.status != test.status:
            unknown |= condition.status == "Unknown"  # a detector that has died has not seen a recovery
            if test.clears_after and since + test.clears_after > now:
                clear_at.append(since + test.clears_after)
        elif test.fires_after and (end := max(since, calm_since or since) + test.fires_after) > now:
            fires_at.append(end)
        else:
            firing.append(condition)
    if firing:
        episodes = tuple(digest(item.type, item.status, item.last_transition_time) for item in firing)
        return Signal("Firing", "; ".join(map(_describe, firing)), episodes, min(fires_at, default=None))
    if fires_at or unknown:
        return Signal("Pending" if fires_at else "Unknown", due=min(fires_at, default=None))
    return Signal("Clearing", due=max(clear_at)) if clear_at else Signal("Clear")


def end_of_storm(nodes: Iterable[Node], tests: list[Test], firing: Collection[str], limit: int) -> datetime | None:
    """When the count last fell within the limit, for a leader that has not seen it. Nodes that have recovered tell."""
    began, recovered = [], []
    for node in nodes:
        conditions = (find_condition(node.status.conditions, test.type) for test in tests)
        times = [item.last_transition_time for item in conditions if item and item.last_transition_time]
        if times and node.name in firing:
            began.append(max(times))
        elif times and node.metadata.creation_timestamp:
            recovered.append((max(times), node.metadata.creation_timestamp))
    if not began:
        return None
    ends = sorted((time for time, created in recovered if created < min(began) < time), reverse=True)
    return next(iter(ends[max(0, limit - len(began)) :]), None)


def _describe(condition: Condition) -> str:
    since = f" since {timestamp(condition.last_transition_time)}" if condition.last_transition_time else ""
    detail = ": ".join(filter(None, (condition.reason, condition.message[:200])))
    return f"condition {condition.type}={condition.status}{since}" + (f" ({detail})" if detail else "")


def decide(
    node: Node | None,
    signal: Signal,
    maintenance: Maintenance | None,
    answered: Collection[str],
    *,
    selected: bool,
    when_cleared: str,
) -> Decision:
    if maintenance is None:
        if selected and set(signal.episodes).difference(answered):
            annotations = {FROM_CONDITION: "true", KEEP: "true"}
            return Decision(request=signal.cause, annotations=annotations, answered=signal.episodes)
        return Decision(answered=() if signal.state == "Clear" else None)
    is_news, has_gone = bool(set(signal.episodes).difference(answered)), signal.state in ("Clearing", "Clear")
    if has_lost_node(maintenance, node):
        return Decision(withdraw="the node is gone")
    if node is None or maintenance.terminating:
        return Decision()
    if is_queued(maintenance) and not selected:
        return Decision(withdraw="it no longer selects the node", answered=())
    if signal.state == "Clear" and may_withdraw(maintenance, when_cleared):
        return Decision(withdraw=CLEARED, answered=())
    # On a node that is kept, a step may itself change the condition, so it must have been seen to clear.
    is_kept = maintenance.has_run and maintenance.status.phase == "Drained"
    if is_news and selected and (is_finished(maintenance) or (is_kept and not answered)):
        return Decision(withdraw="the condition has returned")
    if maintenance.has_run and not is_kept and answered:
        return Decision()  # what fires from now on has not been answered
    is_next = is_untouched(maintenance) and maintenance.status.phase == "Working"
    if is_next and has_gone and not maintenance.status.drained and when_cleared == "Release":
        return Decision(withdraw=CLEARED, answered=())  # only a drain is worth keeping, in case it returns
    return Decision(
        # Suspended, it keeps an early cordon, so a flapping condition does not flap the node.
        suspend=CLEARED if has_gone and is_queued(maintenance) else "",
        objection=_OBJECTIONS.get(signal.state, ""),
        answered=() if has_gone and is_kept else signal.episodes or None,
    )


def may_withdraw(maintenance: Maintenance, when_cleared: str) -> bool:
    """Whether a condition that has cleared for good ends this Maintenance."""
    spec = maintenance.spec
    if is_finished(maintenance):
        return True  # it would keep the rule from firing again
    if is_queued(maintenance) and (spec.drain.enabled or spec.steps):
        return True
    return when_cleared == "Release" and not has_unfinished_steps(maintenance)
