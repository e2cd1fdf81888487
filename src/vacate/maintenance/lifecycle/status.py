"""Reads and edits a Maintenance's status: its steps, its claim on the node, and its conditions. Pure."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from vacate.api.common import with_condition
from vacate.api.maintenance import Maintenance, MaintenanceStatus, Step, StepStatus, Work
from vacate.durations import parse_duration
from vacate.maintenance.drain_options import digest
from vacate.waits import Code

Status = MaintenanceStatus
IN_PROGRESS = ("Running", "Rebooting", "Checking")  # states of a step
LONGEST_MESSAGE = 1000
_RESTING = ("Drained", "Succeeded", "Failed")


def after(moment: datetime, duration: str, times: float = 1) -> datetime:
    return moment + timedelta(seconds=min(parse_duration(duration) * times, 1e10))


def one_line(text: str) -> str:
    first, *rest = (line.strip() for line in text.strip().splitlines() or [""])
    return (f"{first}: {'; '.join(rest)}" if rest else first)[:LONGEST_MESSAGE]


def steps_of(spec: Work) -> tuple[Step, ...]:
    """`onSuccess` runs as one more step."""
    return (*spec.steps, Step(action=spec.on_success, needs_drain=False)) if spec.on_success else spec.steps


def step_at(spec: Work, status: Status, index: int) -> Step:
    """A step that has started goes on from its own copy, whatever has become of the spec."""
    entry, steps = status.steps[index], steps_of(spec)
    if entry.step:
        return entry.step
    return steps[index] if index < len(steps) and steps[index].action == entry.action else Step(action=entry.action)


def current_step(status: Status) -> int | None:
    return next((index for index, step in enumerate(status.steps) if step.state not in ("Done", "Skipped")), None)


def with_step(status: Status, index: int, **changes: object) -> Status:
    steps = tuple(replace(step, **changes) if at == index else step for at, step in enumerate(status.steps))
    return replace(status, steps=steps)


def with_steps_of(spec: Work, status: Status) -> Status:
    """One entry for each step. One that has started stays even if the spec has lost it, but is not tried again."""
    steps, known = steps_of(spec), status.steps
    started = max((index + 1 for index, entry in enumerate(known) if entry.attempt), default=0)
    entries = [*known[: len(steps)], *(StepStatus(action="", state="Waiting") for _ in steps[len(known) :])]
    wanted = (
        replace(entry, action=step.action, step=None) if entry.state == "Waiting" else entry
        for entry, step in zip(entries, steps, strict=True)
    )
    lost = (
        replace(entry, state="Skipped") if entry.state in ("Waiting", "Failed") else entry
        for entry in known[len(steps) : started]
    )
    return replace(status, steps=(*wanted, *lost))


def replaced_step(spec: Work, status: Status) -> str:
    """Steps are counted by position, so one that is put in the place of a step that has run would pass for done."""
    for number, (entry, step) in enumerate(zip(status.steps, steps_of(spec), strict=False), 1):
        if entry.attempt and entry.state != "Failed" and entry.action != step.action:
            fix = f"Put {entry.action} back, and add new steps after it"
            return f"step {number} has run as {entry.action}, and cannot become {step.action}. {fix}"
        if entry.attempt and entry.state in ("Checking", "Done") and entry.version not in ("", spec.version):
            return f"step {number} has run with version {entry.version}. Put that back, and request the next one afresh"
    return ""


def without_cordon(status: Status) -> Status:
    return replace(status, cordoned_at=None, drained="")


def without_node(status: Status) -> Status:
    """Written before the node is released, so that our own uncordon is never mistaken for someone else's."""
    return replace(
        without_cordon(status), admitted_at=None, machine=None, newest_nodes=None, moved=None, recovering_since=None
    )


def is_drained(item: Maintenance, status: Status) -> bool:
    return bool(status.cordoned_at and status.drained) and status.drained == digest(item)


def with_conditions(item: Maintenance, status: Status, code: Code, now: datetime, *, stalled: bool = False) -> Status:
    """`code` says what it waits for, and `stalled` that only a person can end that wait.

    Ready, Reconciling and Stalled are as kstatus reads them.
    """
    phase, waiting, stored = status.phase or "Pending", status.waiting_for, item.status
    generation = item.metadata.generation
    if stored.phase == "Succeeded" and stored.conditions:  # a later edit is never carried out, so is not acknowledged
        generation = stored.conditions[0].observed_generation
    admitted = "Admitted" if status.admitted_at else code if phase == "Pending" else "Released"
    drained, failed = is_drained(item, status), phase == "Failed"
    stalled = stalled or failed
    ready = phase in _RESTING and not stalled and code != "WaitingForRemoval"
    failure = (status.failure_reason, status.failure) if failed else (phase, "")
    conditions = status.conditions
    for kind, holds, reason, message in (
        ("Admitted", bool(status.admitted_at), admitted, waiting if phase == "Pending" else ""),
        ("Drained", drained, "Drained" if drained else phase if item.spec.drain.enabled else "DrainDisabled", ""),
        ("Failed", failed, *failure),
        ("Ready", ready, phase, ""),
        ("Reconciling", not (ready or stalled), status.failure_reason if code is Code.Failed else code, ""),
        ("Stalled", stalled, *((code, waiting) if stalled and not failed else failure)),
    ):
        conditions = with_condition(conditions, kind, holds, reason, message, generation=generation, now=now)
    return replace(status, conditions=conditions, observed_generation=generation)
