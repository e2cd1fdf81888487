"""Why a node's Maintenance or roll does not go on. Pure."""

from collections.abc import Iterator

from vacate.admin.pauses import maintenance_pauses
from vacate.admin.why.explanation import Cause, Severity, root
from vacate.api.maintenance import Maintenance
from vacate.durations import timestamp
from vacate.roll.run_lock import RunStatus
from vacate.roll.state import RollState
from vacate.waits import Code

_LOOK_THERE = "Run `vacate why` for the nodes that it names"
_FIXES = {
    Code.PoolFull: f"{_LOOK_THERE}, or raise the pool's maxUnavailable",
    Code.Canary: _LOOK_THERE,
    Code.Exclusive: _LOOK_THERE,
    Code.OtherDomain: _LOOK_THERE,
    Code.Halted: "Fix the node that it names, then `vacate retry` or `vacate release` that Maintenance",
    Code.HeldByPerson: "Ask whoever holds the node to release it",
    Code.Paused: "`vacate resume` lifts the pause",
    Code.Suspended: "`vacate resume` lifts the pause",
    Code.Held: "`vacate release` gives the node back",
}
_DOING = {
    "todo": "has yet to come to it",
    "draining": "is draining it",
    "running": "is running its command",
    "returning": "has run its command, and the node is not back yet",
    "recovering": "has given it back, and its pods have not recovered yet",
}


def maintenance_causes(item: Maintenance, *, has_leader: bool) -> Iterator[Cause]:
    subject, status = f"maintenance/{item.name}", item.status
    owner = item.spec.requestor or subject
    if not has_leader:
        fix = "Start the controller, or read its log"
        cause = root("NoController", "blocker", "lease/vacate", "no controller is leading", "whoever runs it", fix)
        yield cause.behind(subject, f"Maintenance {item.name} does not move")
    if status.phase == "Failed":
        fix = f"Remove the cause, then `vacate retry {item.name}`; or `vacate release {item.name}`"
        message = f"Maintenance {item.name} has failed: {status.failure}"
        yield root(status.failure_reason or Code.Failed, "blocker", subject, message, owner, fix)
    elif has_leader and not item.is_done:
        stalled, reconciling = status.condition("Stalled"), status.condition("Reconciling")
        code = reconciling.reason if reconciling else Code.Starting
        pauses = maintenance_pauses(item)
        needs_person = pauses or code in (Code.Paused, Code.HeldByPerson) or (stalled and stalled.status == "True")
        severity: Severity = "blocker" if needs_person else "wait"
        message = f"Maintenance {item.name} waits: {status.waiting_for or 'the controller has yet to see it'}"
        fix = next((fix for key, fix in _FIXES.items() if key == code), "`vacate status` shows the pools and the queue")
        yield root(code, severity, subject, message, pauses[0].by if pauses else owner, fix)


def roll_causes(node: str, state: RollState, run: RunStatus) -> Iterator[Cause]:
    """The words for a node that has yet to begin do not name it, so that those nodes share one explanation."""
    subject, roll, owner = f"roll/{state.roll}", f"roll {state.roll}", run.who or "whoever runs the roll"
    again = "Run the roll again, or end it with `vacate roll --abandon`"
    if state.failed:
        fix = f"Repair the node and run the roll again, or go on without it: `vacate roll --exclude {node}`"
        yield root("RollStopped", "blocker", subject, f"{roll} has failed while it was {state.phase}", owner, fix)
    elif state.is_done:
        return
    elif run.paused and not (run.live and state.is_begun):
        fix = f"`vacate resume {subject}`, and run the roll again"
        yield root("RollStopped", "blocker", subject, f"{roll} is paused by {run.paused}", owner, fix)
    elif run.killed:
        yield root("RollStopped", "blocker", subject, f"the process of {roll} was killed, or is cut off", owner, again)
    elif not run.live:
        severity: Severity = "blocker" if state.is_begun else "wait"  # it may be run each night
        yield root("RollStopped", severity, subject, f"{roll} is unfinished, and nobody is running it", owner, again)
    else:
        message = f"{roll} {_DOING[state.phase]}" + (run.waiting and f"; it waits: {run.waiting}")
        fix = f"Wait: it is expected to end at {timestamp(run.expected_end)}" if run.expected_end else "Wait"
        yield root(Code.Draining if state.phase == "draining" else "RollWaits", "wait", subject, message, owner, fix)
