"""What happened between two versions of a Maintenance. Events, metrics, logs and notifications all read this. Pure."""

from collections.abc import Iterator

import msgspec

from vacate.api.maintenance import Maintenance, MaintenanceStatus, StepStatus
from vacate.durations import timestamp

_NOT_STARTED = StepStatus(action="", state="Waiting")


class Transition(msgspec.Struct, frozen=True):
    reason: str  # an Event's
    message: str
    warning: bool = False


def transitions(old: Maintenance | None, new: Maintenance | None) -> list[Transition]:
    if old is None or old.unreadable or (new and new.unreadable):
        return []  # only the controller writes a status, so a new object has none
    if old.roll:  # the roll tells of its own progress, but cannot tell that it has died
        changes = _changes(old.status, new.status, f"Maintenance {new.name}") if new else ()
        return [change for change in changes if change.warning]
    if new is None:
        unfinished = old.status.phase not in ("Succeeded", "Failed")
        return [Transition("MaintenanceReleased", f"Maintenance {old.name} was deleted")] if unfinished else []
    return list(_changes(old.status, new.status, f"Maintenance {new.name}"))


def _changes(old: MaintenanceStatus, new: MaintenanceStatus, name: str) -> Iterator[Transition]:
    if new.node_uid and not old.node_uid:
        when = f" at about {timestamp(new.expected_start)}" if new.expected_start else ""
        yield Transition("DrainScheduled", f"{name} will take the node{when}")
    if (new.admitted_at or new.started_at) and not (
        old.admitted_at or old.started_at or old.attempts or old.finished_at
    ):
        yield Transition("MaintenanceStarted", f"{name} has started")
    if new.attempts > old.attempts and new.failure_reason == "DrainFailed":
        yield Transition("DrainFailed", f"{name}: {new.failure}", warning=True)
    if _is_draining(new) and (not _is_draining(old) or new.attempts > old.attempts):
        yield Transition("DrainStarting", f"Draining for {name}")
    if new.drained and new.drained != old.drained:
        yield Transition("DrainSucceeded", f"Drained for {name}")
    for index, step in enumerate(new.steps):
        before = old.steps[index] if index < len(old.steps) else _NOT_STARTED
        if step.attempt > before.attempt:
            yield Transition("StepStarting", f"Running {step.action} for {name}")
        if step.failures > before.failures:
            yield Transition("StepFailed", f"{step.action} for {name}: {step.message}", warning=True)
        elif before.state in ("Running", "Rebooting") and step.state in ("Checking", "Done"):
            yield Transition("StepSucceeded", f"Ran {step.action} for {name}")
    if new.phase == "Failed" and (old.phase, old.finished_at) != (new.phase, new.finished_at):
        yield Transition("MaintenanceFailed", f"{name}: {new.failure}", warning=True)
    if new.phase == "Succeeded" and old.phase != "Succeeded":
        yield Transition("MaintenanceSucceeded", f"{name} has succeeded")


def _is_draining(status: MaintenanceStatus) -> bool:
    reconciling = status.condition("Reconciling")
    return reconciling is not None and reconciling.reason == "Draining"
