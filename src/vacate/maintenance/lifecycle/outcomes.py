"""How the end of a drain, an action or a health check changes a Maintenance's status. Pure."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal

import msgspec
from msgspec.structs import replace

from vacate.api.keys import RETRY
from vacate.api.maintenance import Baseline, LostWork, Machine, Maintenance, MovedPods, Work
from vacate.backoff import backoff_seconds
from vacate.drain.filters import daemon_set_of
from vacate.health.back import has_rebooted, ready_daemon_sets
from vacate.kube.objects import Node, Pod
from vacate.maintenance.drain_options import digest
from vacate.maintenance.lifecycle.status import (
    Status,
    after,
    one_line,
    step_at,
    with_step,
    with_steps_of,
    without_cordon,
    without_node,
)
from vacate.tenants.work import to_store
from vacate.text import name_some


class Result(msgspec.Struct, frozen=True):
    """How an act ended."""

    operation: str = ""
    error: str = ""
    # NotDrained: the step may not start, and it is not to blame. NoReboot: no reboot can have caused the failure.
    # GaveWay: the drain is to be tried again, whatever `maxAttempts` says.
    # Postponed: the node is given back, and a pod is awaited again later.
    # Recovered: a Repair's health check passes before its first step. KubeletAlive: the node may not be fenced.
    code: Literal["", "NotDrained", "NoReboot", "GaveWay", "Postponed", "Recovered", "KubeletAlive"] = ""
    boot_id: str = ""  # from Prepare
    baseline: Baseline | None = None  # from Prepare
    machine: Machine | None = None  # from Prepare
    pods_evicted: int = 0  # from Drain
    lost_work: tuple[LostWork, ...] = ()  # from Drain
    moved: tuple[MovedPods, ...] = ()  # from AwaitNode: with the pods that have been preempted meanwhile


def jobs_still_run(pods: Iterable[str]) -> str:
    return f"a Job is still running on the node, in pod {name_some(pods)}"


def failed(item: Maintenance, status: Status, reason: str, message: str, now: datetime) -> Status:
    return replace(
        status,
        phase="Failed",
        failure_reason=reason,
        failure=one_line(message),
        next_retry=None,
        finished_at=now,
        observed_retry=item.annotations.get(RETRY, ""),  # only a later request to retry counts
    )


def without_failure(status: Status) -> Status:
    return replace(status, failure="", failure_reason="", attempts=0, requeues=0, next_retry=None, finished_at=None)


def released(status: Status) -> Status:
    return replace(without_failure(without_node(status)), phase="Restoring")


def returned(item: Maintenance, status: Status, now: datetime) -> Status:
    """The node is back, or has been replaced. It gives up its cordon now, and its slot once its pods have recovered."""
    if not (status.moved and item.waits_for_recovery):
        return released(status)
    return replace(without_failure(without_cordon(status)), phase="Restoring", recovering_since=now)


def uncordoned(status: Status) -> Status:
    """Once a step has started, the node keeps its slot. Nothing finishes by itself after that."""
    steps = tuple(replace(entry, state="Failed") if entry.state == "Rebooting" else entry for entry in status.steps)
    return replace(without_cordon(status), steps=steps) if status.has_run else without_node(status)


def retried(item: Maintenance, status: Status, now: datetime, *, on_new_node: bool) -> Status:
    """It goes on where it failed, but starts over on a node that has replaced its own, or with a new version."""
    version = item.spec.version or ""
    anew = (
        on_new_node
        or bool(status.recurring)
        or any(entry.attempt and entry.version != version for entry in status.steps)
    )
    steps = tuple(
        replace(entry, finished_at=None)
        if entry.state in ("Done", "Skipped") and not anew
        else replace(entry, state="Waiting", failures=0, finished_at=None)
        for entry in status.steps
    )
    status = replace(
        without_failure(status),
        steps=steps,
        recovering_since=None,
        recurring="",
        node_uid="" if on_new_node else status.node_uid,
    )
    if status.drained_at:  # its wait for proof starts afresh
        status = replace(status, drained_at=now)
    if on_new_node:  # another machine is not compared with the first
        status = replace(status, baseline=None)
    return replace(with_steps_of(item.spec, status), phase="Pending", observed_retry=item.annotations.get(RETRY, ""))


def keeps_node(spec: Work, status: Status) -> bool:
    """Once a step has started or the node was called drained, the machine may be half changed."""
    is_kept = status.drained or status.recurring or spec.drain.on_failure == "Hold"
    return status.has_run or bool(status.cordoned_at and is_kept)


def requeued(spec: Work, status: Status) -> Status:
    """Back in the queue, where only `cordon: Immediately` keeps a cordon, unless it has to keep its node."""
    if keeps_node(spec, status):
        return status
    return replace(status, admitted_at=None) if spec.cordon == "Immediately" else without_node(status)


def put_off(spec: Work, status: Status, reason: str, why: str) -> Status:
    """Back in the queue, and uncordoned, though nothing has failed."""
    status = replace(status, admitted_at=None, drained="") if spec.cordon == "Immediately" else without_node(status)
    status = replace(status, attempts=status.attempts + 1, requeues=status.requeues + 1)
    return replace(status, phase="Pending", failure_reason=reason, failure=why)


def skipped(status: Status, first: int, why: str) -> Status:
    """Without its steps from that index on."""
    for index in range(first, len(status.steps)):
        status = with_step(status, index, state="Skipped", message=why)
    return status


def attempt_failed(
    item: Maintenance, status: Status, reason: str, error: str, now: datetime, *, counts: bool = True
) -> Status:
    drain, attempts = item.spec.drain, status.attempts + 1
    status = replace(status, attempts=attempts, requeues=status.requeues + (not counts))
    if counts and 0 < drain.max_attempts <= attempts - status.requeues:
        return failed(item, status if keeps_node(item.spec, status) else without_node(status), reason, error, now)
    return replace(
        requeued(item.spec, status),
        phase="Pending",
        next_retry=after(now, drain.backoff, backoff_seconds(attempts, first=1, longest=32)),
        failure_reason=reason,
        failure=one_line(error),
    )


def drain_ended(item: Maintenance, status: Status, result: Result, now: datetime) -> Status:
    status = replace(status, pods_evicted=status.pods_evicted + result.pods_evicted)
    if result.lost_work:
        status = replace(status, lost_work=to_store((*(status.lost_work or ()), *result.lost_work)))
    if result.code == "Postponed":
        return put_off(item.spec, status, result.code, one_line(result.error))
    if result.error:
        return attempt_failed(item, status, "DrainFailed", result.error, now, counts=result.code != "GaveWay")
    return replace(without_failure(status), drained=digest(item), drained_at=now)


def prepared(
    item: Maintenance, status: Status, index: int, result: Result, pods: Sequence[Pod], now: datetime
) -> Status:
    if result.code == "NotDrained":
        return replace(status, drained="")
    if result.code == "Recovered":
        return skipped(status, index, "the machine has recovered")
    if result.code == "KubeletAlive":
        return failed(item, status if status.has_run else without_node(status), result.code, result.error, now)
    step = step_at(item.spec, status, index)
    restarted = f"{step.daemon_set.namespace}/{step.daemon_set.name}" if step.daemon_set else ""
    if not status.has_run:
        status = replace(status, daemon_sets=ready_daemon_sets(pods))
    status = replace(status, baseline=status.baseline or result.baseline, machine=result.machine or status.machine)
    status = with_step(
        without_failure(status),
        index,
        state="Running",
        attempt=status.steps[index].attempt + 1,
        started_at=now,
        boot_id=result.boot_id,
        old_pods=tuple(sorted(pod.uid for pod in pods if daemon_set_of(pod) == restarted)),
        step=step,
        version=item.spec.version or "",
    )
    return _try_ended(item, status, index, result.error, now) if result.error else status


def action_ended(
    item: Maintenance, status: Status, index: int, result: Result, node: Node | None, now: datetime
) -> Status:
    if result.code == "NotDrained":
        return with_steps_of(item.spec, replace(with_step(status, index, state="Waiting"), drained=""))
    rebooted = node is not None and has_rebooted(node, status.steps[index].boot_id)
    if step_at(item.spec, status, index).expect_reboot and (rebooted or result.code != "NoReboot"):
        # A reboot ends the ssh session or the Job that asked for it, so only the boot ID can tell.
        return with_step(status, index, state="Rebooting", message=one_line(result.error))
    return _try_ended(item, status, index, result.error, now)


def reboot_ended(item: Maintenance, status: Status, index: int, still_awaited: str, now: datetime) -> Status:
    if not still_awaited:
        return _try_ended(item, status, index, "", now)
    action_error = status.steps[index].message
    error = f"timed out after {step_at(item.spec, status, index).timeout} waiting for {still_awaited}"
    status = _try_ended(item, status, index, f"{action_error}; then {error}" if action_error else error, now)
    # If the action failed too, a reboot by someone else must not pass for its success.
    return with_step(status, index, state="Rebooting") if status.phase == "Failed" and not action_error else status


def _try_ended(item: Maintenance, status: Status, index: int, error: str, now: datetime) -> Status:
    step, entry = step_at(item.spec, status, index), status.steps[index]
    if not error and step.until:
        return with_step(status, index, state="Checking", started_at=now, message="")
    if not error:
        return with_step(status, index, state="Done", finished_at=now, message="")
    status = with_step(status, index, failures=entry.failures + 1, message=one_line(error))
    if entry.failures < step.retries:
        status = with_steps_of(item.spec, with_step(status, index, state="Waiting"))
        return replace(status, next_retry=after(now, step.retry_interval))
    return failed(item, with_step(status, index, state="Failed"), "StepFailed", f"step {step.action}: {error}", now)


def check_ended(item: Maintenance, status: Status, index: int, error: str, now: datetime) -> Status:
    last = len(item.spec.steps) - 1
    if error and index >= last:
        status = with_step(status, index, state="Failed", message=one_line(error))
        return failed(item, status, "Unhealthy", f"still not healthy after the last step: {error}", now)
    message = one_line(f"not healthy: {error}") if error else ""
    status = with_step(status, index, state="Done", finished_at=now, message=message)
    for later in range(index + 1, index + 1 if error else last + 1):
        status = with_step(status, later, state="Skipped")
    return status
