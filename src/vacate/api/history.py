"""The record that remains of a Maintenance.

Each is a ControllerRevision in the controller's namespace: Kubernetes' own type for an immutable piece of JSON. That
needs no CRD, and no permission to delete ConfigMaps, which would reach the ledger and the configuration.
"""

from datetime import datetime
from typing import Annotated, Any

import msgspec

from vacate.api.keys import HISTORY, REQUESTED_BY, RULE
from vacate.api.maintenance import LostWork, Maintenance, MaintenanceStatus
from vacate.kube.kinds import Kind
from vacate.kube.objects import Meta, Object

MOST_BYTES = 8192
_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class StepRecord(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    action: str
    state: str
    attempts: int = 0
    started_at: _Time | None = None
    finished_at: datetime | None = None


class HistoryRecord(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    uid: str
    node: str
    outcome: str  # Succeeded, Failed, Released or Cancelled
    requestor: str = ""
    user: str = ""  # as the API server knows them
    reason: str = ""
    rule: str = ""
    work_class: str = msgspec.field(default="Planned", name="class")
    version: str = ""
    created_at: _Time | None = None
    started_at: _Time | None = None
    finished_at: _Time  # when it succeeded or failed, or else was deleted
    pods_evicted: int | None = None  # None where the status has no count
    lost_work: tuple[LostWork, ...] = ()
    steps: tuple[StepRecord, ...] = ()
    failure_reason: str = ""
    failure: str = ""


class Revision(Object):
    revision: int = 0  # when it was closed, in Unix seconds


class StoredRecord(Revision):
    data: HistoryRecord | None = None


def _unreadable(metadata: Meta, _: str) -> StoredRecord:
    return StoredRecord(metadata)


RECORDS = Kind("apps/v1", "controllerrevisions", StoredRecord, _unreadable)


def record_of(item: Maintenance, now: datetime) -> HistoryRecord:
    """What would remain of it if it ended as it is."""
    spec, status = item.spec, item.status
    outcome = _outcome(status)
    ended, failed = outcome in ("Succeeded", "Failed"), outcome == "Failed"
    record = HistoryRecord(
        name=item.name,
        uid=item.uid,
        node=spec.node_name,
        outcome=outcome,
        requestor=_cut(spec.requestor, 128),
        user=_cut(item.annotations.get(REQUESTED_BY, ""), 128),
        reason=_cut(spec.reason, 384),
        rule=item.labels.get(RULE, ""),
        work_class="Repair" if item.is_repair else "Planned",
        version=next((step.version for step in status.steps if step.version), spec.version or ""),
        created_at=item.metadata.creation_timestamp,
        started_at=status.started_at or status.admitted_at,
        finished_at=(ended and status.finished_at) or item.metadata.deletion_timestamp or now.replace(microsecond=0),
        pods_evicted=status.pods_evicted if status.started_at else None,
        lost_work=status.lost_work or (),
        steps=tuple(
            StepRecord(
                action=step.action,
                state=step.state,
                attempts=step.attempt,
                started_at=step.started_at,
                finished_at=step.finished_at,
            )
            for step in status.steps
        ),
        failure_reason=status.failure_reason if failed else "",
        failure=_cut(status.failure, 384) if failed else "",
    )
    while record.steps and len(msgspec.json.encode(record)) > MOST_BYTES:
        record = msgspec.structs.replace(record, steps=record.steps[:-1])
    return record


def _outcome(status: MaintenanceStatus) -> str:
    """A deleted Maintenance soon reads Restoring, whatever it was. Its steps still tell how far it got."""
    states = {step.state for step in status.steps}
    if status.phase == "Succeeded":
        return "Succeeded"
    if status.phase == "Failed" or "Failed" in states:
        return "Failed"
    return "Released" if status.phase == "Drained" or (states and states <= {"Done", "Skipped"}) else "Cancelled"


def record_name(uid: str) -> str:
    """The same for every leader, so that a Maintenance is recorded once."""
    return f"maintenance-{uid}"


def record_manifest(record: HistoryRecord, closed: int) -> dict[str, Any]:
    metadata = {"name": record_name(record.uid), "labels": {HISTORY: "true"}}
    return {"metadata": metadata, "revision": closed, "data": record}


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."
