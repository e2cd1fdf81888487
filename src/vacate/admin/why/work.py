"""Why a node's Maintenance or roll does not go on. Pure."""

from collections.abc import Iterator

from vacate.admin.pauses import maintenance_pauses
from vacate.admin.why.explanation import Cause, Severity, root
from vacate.api.maintenance import Maintenance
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
