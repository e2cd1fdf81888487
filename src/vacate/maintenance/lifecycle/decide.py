"""What a Maintenance does next, and why. Pure.

A decision's status is written before its act is done, so a controller that is killed anywhere comes to the same
decision again.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import auto

import msgspec
from msgspec.structs import replace

from vacate.api.keys import BEFORE_DRAIN, FINALIZER, FORCE, KEEP, RETRY, SKIP_BACKOFF
from vacate.api.maintenance import OUT_OF_SERVICE, Maintenance, MovedPods, NewestNodes
from vacate.drain.filters import daemon_set_of, is_mirror_pod
from vacate.durations import parse_duration, timestamp
from vacate.health.back import has_rebooted
from vacate.health.watch import workloads_before
from vacate.kube.objects import Node, Pod
from vacate.maintenance.admission.ledger import Slot
from vacate.maintenance.drain_options import digest
from vacate.maintenance.holder import held_by, holder_name, is_current, is_fenced
from vacate.maintenance.lifecycle import outcomes
from vacate.maintenance.lifecycle.fencing import pods_that_stay
from vacate.maintenance.lifecycle.outcomes import Result
from vacate.maintenance.lifecycle.status import (
    LONGEST_MESSAGE,
    Status,
    after,
    current_step,
    is_drained,
    replaced_step,
    step_at,
    with_conditions,
    with_step,
    with_steps_of,
    without_cordon,
    without_node,
)
from vacate.maintenance.machines import is_other_machine, machine_of, recurrence
from vacate.nodes.record import release_patch
from vacate.nodes.rules import why_being_removed
from vacate.roll.state import roll_of, state_of
from vacate.text import name_some
from vacate.waits import Code, Named, Wait


class Act(Named):
    Wait = auto()
    Queue = auto()  # ask for admission
    Cordon = auto()
    AddFinalizer = auto()
    Drain = auto()  # these seven take time, and go on for as long as they remain the decision
    Prepare = auto()  # take the node's lock, and ask the API server whether the step may start
    Run = auto()
    AwaitReboot = auto()
    Check = auto()
    AwaitNode = auto()
    AwaitRecovery = auto()
    Uncordon = auto()
    Requeue = auto()  # free the slot, and keep the cordon
    FreeSlot = auto()
    RemoveFinalizer = auto()
    Expire = auto()


_MOST_PODS_LISTED = 20
_LONGEST_WINDOW_WAIT = timedelta(minutes=10)  # with the node cordoned
_PROOF_INTERVAL = timedelta(seconds=0.5)
# A GitOps tool would create an expired Maintenance again, and so repeat its steps.
_GITOPS_KEYS = frozenset(
    {
        "argocd.argoproj.io/tracking-id",
        "argocd.argoproj.io/instance",
        "app.kubernetes.io/instance",  # how Argo CD tracks before version 3
        "kustomize.toolkit.fluxcd.io/name",
        "helm.toolkit.fluxcd.io/name",
        "meta.helm.sh/release-name",
        "configmanagement.gke.io/managed",
        "objectset.rio.cattle.io/hash",
    }
)


class Observed(msgspec.Struct, frozen=True, kw_only=True):
    item: Maintenance
    node: Node | None  # the one that has the name now
    slot: Slot | None
    now: datetime
    pods: Sequence[Pod] = ()  # on the node
    to_move: tuple[MovedPods, ...] = ()  # before a drain
    running_jobs: Sequence[str] = ()  # with refuseWhileJobsRun, the pods that it is about
    newest_nodes: NewestNodes | None = None  # with afterSteps: Remove, at its admission
    replacement: str = ""  # likewise, once its node has gone
    problem: str = ""  # from validation
    emergency_stop: str = ""
    queue_wait: Wait | None = None
    noticed_at: datetime | None = None
    postponement: Wait | None = None  # under the cordon
    step_wait: Wait | None = None  # why no step may start
    proof_wait: Wait | None = None  # why the first may not
    progress: str = ""  # of the act in progress, or why it failed
    result: Result | None = None
    expire_after: str = "24h"
    roll_has_stopped: bool = False  # of the roll for which it holds a slot


class LifecycleDecision(msgspec.Struct, frozen=True):
    act: Act
    code: Code
    status: Status
    until: datetime | None = None  # when time alone changes the decision
    step: int = 0
    operation: str = ""  # names this try of the act; the Result of another is ignored


def decide(observed: Observed) -> LifecycleDecision:
    item, stored = observed.item, observed.item.status
    status = stored if stored.phase == "Succeeded" else with_steps_of(item.spec, stored)
    status, settled = replace(status, phase=status.phase or "Pending", expected_start=None), True
    while True:
        decision = _Rules(observed, status).first()
        if isinstance(decision, LifecycleDecision):
            if not (observed.result and observed.result.operation == decision.operation):
                break
            decision = _after(decision, observed, observed.result)
            observed = replace(observed, result=None, progress="")
        status, settled, observed = decision, False, replace(observed, queue_wait=None)

    wait = observed.queue_wait if decision.act == Act.Queue else observed.step_wait
    stalled = decision.code == Code.Invalid or bool(wait and wait.code == decision.code and wait.stalled)
    if settled and not observed.progress and _needs_no_write(decision, stored):
        return replace(decision, status=stored)
    return replace(
        decision, status=with_conditions(item, decision.status, decision.code, observed.now, stalled=stalled)
    )


def _needs_no_write(decision: LifecycleDecision, stored: Status) -> bool:
    """These acts take a moment, and the next node waits for them."""
    if decision.act in (Act.Cordon, Act.AddFinalizer):
        return True  # the ledger has the intent already
    if decision.act == Act.Queue:
        return decision.code == Code.Starting  # admission is about to answer
    brief = decision.act in (Act.Uncordon, Act.Requeue, Act.FreeSlot, Act.RemoveFinalizer)
    return brief and replace(decision.status, waiting_for=stored.waiting_for) == stored


def _after(decision: LifecycleDecision, observed: Observed, result: Result) -> Status:
    item, status, now = observed.item, decision.status, observed.now
    match decision.act:
        case Act.Drain:
            return outcomes.drain_ended(item, status, result, now)
        case Act.Prepare:
            return outcomes.prepared(item, status, decision.step, result, observed.pods, now)
        case Act.Run:
            return outcomes.action_ended(item, status, decision.step, result, observed.node, now)
        case Act.Check:
            return outcomes.check_ended(item, status, decision.step, result.error, now)
        case Act.AwaitNode:
            return outcomes.returned(item, replace(status, moved=result.moved or status.moved), now)
        case Act.AwaitRecovery:
            return outcomes.released(status)
    return outcomes.attempt_failed(item, status, "CordonFailed", result.error, now)


class _Rules:
    """Each rule gives a decision, or a changed status on which to decide again, or None if it does not apply."""

    def __init__(self, observed: Observed, status: Status) -> None:
        self.observed, self.item, self.spec = observed, observed.item, observed.item.spec
        self.now, self.slot, self.name = observed.now, observed.slot, observed.item.spec.node_name
        uid = status.node_uid or (self.slot.node_uid if self.slot else "")
        self.node = observed.node if observed.node and uid in ("", observed.node.uid) else None
        self.node_gone = bool(uid) and self.node is None
        self.status = replace(status, node_uid=self.node.uid if self.node else uid, pods_left=())
        if self.node and status.admitted_at and (self.node.ready or not why_being_removed(self.node)):
            self.status = replace(self.status, being_removed=bool(why_being_removed(self.node)))
        self.holder = held_by(self.item, self.node)
        # `kubectl uncordon` leaves our record behind, void; `vacate uncordon` removes it too.
        self.recorded = bool(self.node and release_patch(self.node, holder_name(self.item.name, self.item.uid)))
        self.uncordoned = self.node is not None and not self.holder and (self.recorded or bool(status.cordoned_at))
        self.index = current_step(status)
        self.state = status.steps[self.index].state if self.index is not None else ""
        started = [step_at(self.spec, status, index) for index, entry in enumerate(status.steps) if entry.attempt]
        admitted = status.admitted_at is not None
        self.retiring = admitted and self.spec.after_steps == "Remove" and bool(started or status.drained)
        self.rebooted = admitted and any(step.expect_reboot for step in started)
        self.is_replaced = self.node_gone and observed.node is not None and not self._came_by_reboot(observed.node)
        self.rebooted &= not self.is_replaced
        if is_fenced(self.holder):
            staying = sorted(pod.key for pod in pods_that_stay(observed.pods))
            self.status = replace(self.status, pods_left=tuple(staying[:_MOST_PODS_LISTED]))

    def _came_by_reboot(self, node: Node) -> bool:
        """Whether a new Node of its name may be taken for its own. No step may follow on any other."""
        if self.index is None:
            return True
        entry, is_last = self.status.steps[self.index], self.index == len(self.status.steps) - 1
        if not (entry.attempt and step_at(self.spec, self.status, self.index).expect_reboot):
            return False
        return not is_other_machine(node, self.status.machine) or (is_last and self.state in ("Running", "Rebooting"))

    def first(self) -> LifecycleDecision | Status:
        status, phase = self.status, self.status.phase
        if self.item.roll and not (self.item.metadata.finalizers or self.recorded):
            return self._hold_for_roll()
        if self.node_gone and self.rebooted and not self.retiring and self.observed.node:
            return replace(without_cordon(status), node_uid=self.observed.node.uid)  # it has registered anew
        forced = self.item.terminating and FORCE in self.item.annotations
        is_in_step = self.state == "Running" or (self.state == "Rebooting" and (self.retiring or not self.is_replaced))
        if phase == "Working" and is_in_step and not forced:
            return self._step_in_progress()  # cut short, it could leave the machine half changed
        if self.item.terminating:
            status = replace(without_node(status), phase=phase if phase in ("Succeeded", "Failed") else "Restoring")
            return self._let_go(status) or self._do(
                Act.RemoveFinalizer, Code.Deleting, "its finalizer to be removed", status
            )
        if phase == "Succeeded":
            return self._let_go(status) or self._succeeded()
        if phase == "Failed":
            return self._failed()
        if phase == "Restoring" and not status.admitted_at:
            return self._let_go(status) or replace(status, phase="Succeeded", finished_at=self.now)
        if self.node_gone and not self.retiring:
            kept = status if self.rebooted else without_node(status)
            return self._fail(kept, "NodeGone", f"node {self.name} was deleted or replaced")
        if status.recovering_since:
            return self._let_go(status) or self._recover(status, status.recovering_since)
        if self.uncordoned:
            message = f"node {self.name} was uncordoned by someone else, so the maintenance stopped"
            return self._fail(outcomes.uncordoned(status), "Uncordoned", message)
        if phase == "Working" and self.state == "Checking":
            return self._step_in_progress()
        if problem := self.observed.problem or replaced_step(self.spec, status):
            return self._wait(Code.Invalid, f"an edit, because the spec is invalid: {problem}")
        if self.node_gone:
            return self._work()
        if self.node is None:
            return self._wait(Code.NodeNotFound, f"node {self.name} does not exist")
        return self._paused() or self._take_node() or self._work()

    def _do(
        self, act: Act, code: Code, waiting: str, status: Status | None = None, until: datetime | None = None
    ) -> LifecycleDecision:
        status, operation = status or self.status, ""
        if act in (Act.Cordon, Act.AddFinalizer, Act.Drain) and self.state not in ("Running", "Rebooting"):
            operation = f"{act}/{status.attempts}/{digest(self.item)}"
        elif act in (Act.Prepare, Act.Run, Act.AwaitReboot, Act.Check, Act.AwaitNode, Act.AwaitRecovery):
            node = "" if act == Act.Run else status.node_uid  # an action goes on while its node registers anew
            operation = f"{act}/{self.index}/{sum(step.attempt for step in status.steps)}/{node}"
            operation += "".join(f"/{key}" for key in self.spec.expect_changes or ()) if act is Act.AwaitNode else ""
        if act not in (Act.Wait, Act.Queue, Act.AwaitReboot) and status.phase != "Failed":
            waiting = self.observed.progress or waiting
        status = replace(status, waiting_for=waiting[:LONGEST_MESSAGE])
        return LifecycleDecision(act, code, status, until, self.index or 0, operation)

    def _wait(
        self, code: Code, waiting: str, status: Status | None = None, until: datetime | None = None
    ) -> LifecycleDecision:
        return self._do(Act.Wait, code, waiting, status, until)

    def _fail(self, status: Status, reason: str, message: str) -> Status:
        return outcomes.failed(self.item, status, reason, message, self.now)

    def _cordon(self, status: Status) -> LifecycleDecision:
        return self._do(Act.Cordon, Code.Starting, f"{self.name} to be cordoned", status)

    def _let_go(self, status: Status) -> LifecycleDecision | None:
        """Give up whatever the status no longer claims: the cordon first, then the slot."""
        if self.recorded and not status.cordoned_at:
            return self._do(Act.Uncordon, Code.Releasing, f"{self.name} to be uncordoned", status)
        if self.slot and not status.admitted_at and (self.slot.admitted or not status.cordoned_at):
            return self._do(
                Act.Requeue if status.cordoned_at else Act.FreeSlot, Code.Releasing, "its slot to be freed", status
            )
        return None

    def _succeeded(self) -> LifecycleDecision:
        item = self.item
        edited = item.status.phase == "Succeeded" and any(
            condition.observed_generation != item.metadata.generation for condition in item.status.conditions
        )
        note = "a new Maintenance: this one has succeeded, so the edit to it is not carried out" if edited else ""
        if KEEP in item.annotations or not _GITOPS_KEYS.isdisjoint((*item.labels, *item.annotations)):
            return self._wait(Code.Succeeded, note)
        expiry = after(self.status.finished_at or self.now, self.observed.expire_after)
        return (
            self._do(Act.Expire, Code.Succeeded, note)
            if self.now >= expiry
            else self._wait(Code.Succeeded, note, None, expiry)
        )

    def _failed(self) -> LifecycleDecision | Status:
        status, reason = self.status, self.status.failure_reason
        lost = self.node_gone and not (self.rebooted or self.retiring)
        status = without_node(status) if lost else outcomes.uncordoned(status) if self.uncordoned else status
        if decision := self._let_go(status):
            return decision
        if self.item.annotations.get(RETRY, "") not in ("", status.observed_retry):
            return outcomes.retried(self.item, status, self.now, on_new_node=lost)
        waiting = f"`vacate retry` or `vacate release`, after: {status.failure}"
        # A node that was only late finishes by itself.
        if self.state == "Rebooting" and not self.uncordoned and not self._reboot_wait():
            return outcomes.without_failure(replace(status, phase="Working"))
        has_new_step = self.index is not None or replaced_step(self.spec, status)
        if reason == "NotBack" and status.admitted_at and not has_new_step:
            return self._do(Act.AwaitNode, Code.Failed, waiting, status)
        if reason == "Unproved" and status.cordoned_at:
            if not self.observed.proof_wait:
                return outcomes.without_failure(replace(status, phase="Working"))
            return self._wait(Code.Failed, waiting, status, self.now + _PROOF_INTERVAL)
        if reason == "NotRemoved" and self.retiring and not self._removal_wait():
            return self._retired(status)
        if reason == "NotRecovered" and status.recovering_since and not has_new_step:
            if not self.item.waits_for_recovery:
                return outcomes.released(status)
            return self._do(Act.AwaitRecovery, Code.Failed, waiting, status)
        return self._wait(Code.Failed, waiting, status)

    def _paused(self) -> LifecycleDecision | None:
        """A suspension or a back-off, during which the node is released unless there is reason to keep it."""
        status, slot = self.status, self.slot
        admitted = slot is not None and slot.admitted
        if (status.admitted_at and not admitted) or (status.cordoned_at and not slot):
            return self._wait(Code.LedgerBehind, "the ledger to be reconciled with the nodes")
        stopped = self.spec.suspend or (admitted and self.observed.emergency_stop)
        if stopped and status.phase in ("Pending", "Draining"):
            status = replace(outcomes.requeued(self.spec, status), phase="Pending")
            return self._let_go(status) or self._wait(Code.Suspended, self._suspension(), status)
        retry = status.next_retry if status.phase == "Pending" else None
        if retry and self.now < retry and self.item.annotations.get(SKIP_BACKOFF) != retry.isoformat():
            waiting = f"attempt {status.attempts + 1} at {timestamp(retry)}, after: {status.failure}"
            return self._let_go(status) or self._wait(Code.BackingOff, waiting, until=retry)
        if slot and admitted and not status.admitted_at and slot.attempts != status.attempts:
            return self._let_go(status)  # the back-off ended before the node was released
        if slot is None and self.holder:  # nothing accounts for this cordon
            return self._let_go(replace(status, phase="Pending"))
        return None

    def _suspension(self) -> str:
        stop = self.observed.emergency_stop
        if self.spec.suspend or stop:
            return f"{'spec.suspend' if self.spec.suspend else stop} to be lifted"
        return self.item.annotations.get(BEFORE_DRAIN, "")

    def _take_node(self) -> LifecycleDecision | Status | None:
        """Queue, cordon and add the finalizer. None once the node is held."""
        spec, slot, wait, status = self.spec, self.slot, self.observed.queue_wait, self.status
        admitted = slot is not None and slot.admitted
        if self.holder and not status.cordoned_at:
            status = replace(status, cordoned_at=self.now)
        if admitted and not status.admitted_at:
            status = replace(status, admitted_at=self.now, newest_nodes=self.observed.newest_nodes)
        if admitted and self.node and not status.machine:
            status = replace(status, machine=machine_of(self.node))
        self.status = status = replace(status, started_at=status.started_at or status.admitted_at)
        if slot:
            untouched = self.holder is None and spec.cordon == "OnAdmission"
            held_up = self._suspension() if untouched else ""
            if untouched and not held_up and self.observed.running_jobs and self._needs_drain():
                message = outcomes.jobs_still_run(self.observed.running_jobs)
                return outcomes.attempt_failed(self.item, status, "DrainFailed", message, self.now)
            if not (held_up or is_current(self.holder, self.item, self.node)):
                return self._cordon(status)
            if FINALIZER not in self.item.metadata.finalizers:
                return self._do(Act.AddFinalizer, Code.Starting, "its finalizer to be added")
            if held_up and admitted:
                return self._wait(Code.Suspended, held_up)
        if admitted:
            return None
        if wait and wait.code == Code.Error:
            return outcomes.attempt_failed(self.item, status, "CordonFailed", wait.message, self.now)
        return self._queue(status)

    def _queue(self, status: Status) -> LifecycleDecision:
        wait = self.observed.queue_wait
        has_waited = status.has_waited or bool(wait and self.item.is_repair)
        status = replace(status, phase="Pending", expected_start=wait and wait.until, has_waited=has_waited)
        status = replace(status, noticed_at=self.observed.noticed_at)
        return self._do(
            Act.Queue, wait.code if wait else Code.Starting, wait.message if wait else "its admission", status
        )

    def _hold_for_roll(self) -> LifecycleDecision:
        """The roll does the work. If it stops, the slot lapses unless the work has begun, and then counts as failed."""
        status, roll, stopped = self.status, self.item.roll, self.observed.roll_has_stopped
        admitted = self.slot is not None and self.slot.admitted
        state = state_of(node) if (node := self.observed.node) and roll_of(node) == roll else None
        has_begun = bool(admitted or status.admitted_at) and (self.node_gone or bool(state and state.is_begun))
        if (state and state.is_done) or (stopped and not has_begun):
            return self._do(Act.Expire, Code.Releasing, "its deletion")
        if admitted:
            status = replace(
                status, admitted_at=status.admitted_at or self.now, started_at=status.started_at or self.now
            )
            if not stopped:
                status = replace(outcomes.without_failure(status), phase="Working")
                return self._wait(Code.Held, f"roll {roll} to finish with the node", status)
            if status.phase != "Failed":
                status = self._fail(status, "RollStopped", f"roll {roll} has stopped with node {self.name} unfinished")
            return self._wait(Code.Failed, f"roll {roll} to be run again, or to be given up with --abandon", status)
        if status.admitted_at:
            return self._wait(Code.LedgerBehind, "the ledger to be reconciled with the nodes")
        if self.node is None:
            return self._wait(Code.NodeNotFound, f"node {self.name} does not exist")
        return self._wait(Code.Suspended, "spec.suspend to be lifted") if self.spec.suspend else self._queue(status)

    def _needs_drain(self) -> bool:
        spec, status = self.spec, self.status
        if self.index is not None:
            wanted = step_at(spec, status, self.index).needs_drain
        elif status.recurring:
            wanted = bool(self.node and self.node.ready)
        else:  # a drain that was done once is kept up to date while the node is held
            wanted = not spec.steps or (spec.after_steps == "Hold" and bool(status.drained))
        return wanted and spec.drain.enabled and not self.node_gone and not is_drained(self.item, status)

    def _work(self) -> LifecycleDecision | Status:
        spec, status = self.spec, self.status
        if status.phase == "Pending":
            status = replace(status, next_retry=None)
        is_fresh = spec.steps and not (status.has_run or status.recurring or status.observed_retry)
        if is_fresh and self.node and (why := recurrence(self.item, self.node, self.now)):
            actions = [step.action for step in spec.steps]
            fencing = actions.index(OUT_OF_SERVICE) + 1 if OUT_OF_SERVICE in actions and not self.node.ready else 0
            return outcomes.skipped(replace(status, recurring=why), fencing, "the fault keeps returning")
        if self._needs_drain():
            return self._drain(replace(status, phase="Draining"))
        if self.index is not None:
            return self._start_step(replace(status, phase="Working"))
        if status.recurring:
            return self._fail(status, "Recurring", status.recurring)
        if spec.after_steps == "Hold" or not (spec.steps or self.node_gone):
            return self._hold(replace(status, phase="Drained"))
        return self._restore(replace(status, phase="Restoring"))

    def _drain(self, status: Status) -> LifecycleDecision:
        if reason := self._suspension():
            return self._wait(Code.Suspended, reason, status)
        start = after(status.cordoned_at or self.now, self.spec.drain.delay)
        if self.now < start:
            return self._wait(Code.Delayed, f"drain.delay to end at {timestamp(start)}", status, start)
        if not status.moved and self.observed.to_move:
            workloads = workloads_before(self.observed.pods, status.workloads)
            status = replace(status, moved=self.observed.to_move, workloads=workloads)
        if wait := self.observed.postponement:  # the attempt waits for it, outside its timeout
            return self._do(Act.Drain, wait.code, wait.message, status)
        return self._do(Act.Drain, Code.Draining, "its pods to be evicted", status)

    def _start_step(self, status: Status) -> LifecycleDecision | Status:
        entry = status.steps[self.index or 0]
        if reason := self._suspension():
            return self._wait(Code.Suspended, reason, status)
        if status.next_retry and self.now < status.next_retry:
            waiting = f"another try of {entry.action} at {timestamp(status.next_retry)}, after: {entry.message}"
            return self._wait(Code.BackingOff, waiting, status, status.next_retry)
        if wait := self.observed.step_wait:
            if wait.until and wait.until > self.now + _LONGEST_WINDOW_WAIT and not self.item.is_repair:
                # A pod with a local disk must not stay down until the next window.
                return outcomes.put_off(self.spec, status, "MissedWindow", wait.message)
            return self._wait(wait.code, wait.message, status, wait.until)
        if wait := self.observed.proof_wait:
            timeout = self.spec.steps[0].timeout
            if parse_duration(timeout) and self.now >= after(status.drained_at or self.now, timeout):
                return self._fail(status, "Unproved", f"no step was run, as after {timeout} {wait}")
            return self._wait(wait.code, wait.message, status, self.now + _PROOF_INTERVAL)
        return self._do(Act.Prepare, Code.StartingStep, f"step {entry.action} to start", status)

    def _step_in_progress(self) -> LifecycleDecision | Status:
        assert self.index is not None
        status, index = self.status, self.index
        step, entry = step_at(self.spec, status, index), status.steps[index]
        if self.uncordoned:
            status = replace(status, drained="")
        if self.holder and not status.cordoned_at:
            status = replace(status, cordoned_at=self.now)
        if entry.state == "Checking":
            if not step.until:  # stored with no copy of the step, which has been edited since
                return outcomes.check_ended(self.item, status, index, "", self.now)
            return self._do(Act.Check, Code.Checking, f"{step.until.action} to pass after {entry.action}", status)
        registered_anew = self.rebooted and self.node is not None and not (self.holder or self.uncordoned)
        if entry.state == "Running":
            # The init container of NVIDIA's driver pod uncordons its node, before the driver is known to work.
            if (registered_anew or (step.daemon_set and self.uncordoned)) and not self.observed.result:
                return self._cordon(status)
            return self._do(Act.Run, Code.RunningStep, f"step {entry.action} to end", status)
        limit = after(entry.started_at or self.now, step.timeout) if parse_duration(step.timeout) else None
        waiting = self._reboot_wait()
        if not waiting or (limit and self.now >= limit):
            return outcomes.reboot_ended(self.item, status, index, waiting, self.now)
        if registered_anew:
            return self._cordon(status)
        waiting += f", after: {entry.message}" if entry.message else ""
        return self._do(Act.AwaitReboot, Code.Rebooting, waiting, status, limit)

    def _reboot_wait(self) -> str:
        if self.node is None:
            return f"node {self.name} to register again"
        if not has_rebooted(self.node, self.status.steps[self.index or 0].boot_id):
            return f"node {self.name} to reboot"
        return "" if self.node.ready else f"node {self.name} to be Ready after its reboot"

    def _hold(self, status: Status) -> LifecycleDecision:
        """Someone may be working on the machine, so a pod that arrives now is listed, and changes nothing."""
        running = (pod for pod in self.observed.pods if not (pod.finished or daemon_set_of(pod) or is_mirror_pod(pod)))
        left = sorted(pod.key for pod in running) if status.drained else []
        status = replace(status, pods_left=tuple(left[:_MOST_PODS_LISTED]))
        note = f" (still on the node: {name_some(left, 3)})" if left else ""
        if self.spec.after_steps == "Remove":
            return self._wait(Code.WaitingForRemoval, f"node {self.name} to be deleted{note}", status)
        return self._wait(Code.Held, f"its release: delete it to uncordon the node{note}", status)

    def _restore(self, status: Status) -> LifecycleDecision | Status:
        """After the last step: wait, within that step's timeout, for the node to be back or to be replaced."""
        limit, timeout = None, ""
        if ran := [index for index, entry in enumerate(status.steps[: len(self.spec.steps)]) if entry.attempt]:
            ended = status.steps[ran[-1]].finished_at or self.now
            status, timeout = with_step(status, ran[-1], finished_at=ended), step_at(self.spec, status, ran[-1]).timeout
            limit = after(ended, timeout) if parse_duration(timeout) else None
        if self.spec.after_steps != "Remove":
            decision, reason = (
                self._do(Act.AwaitNode, Code.WaitingForNode, f"node {self.name} to be back", status, limit),
                "NotBack",
            )
        elif waiting := self._removal_wait():
            decision, reason = self._wait(Code.WaitingForRemoval, waiting, status, limit), "NotRemoved"
        else:
            return self._retired(status)
        if limit and self.now >= limit:
            return self._fail(status, reason, f"timed out after {timeout} waiting for {decision.status.waiting_for}")
        return decision

    def _recover(self, status: Status, since: datetime) -> LifecycleDecision | Status:
        """Within the last step's timeout once more."""
        if self.index is not None or replaced_step(self.spec, status) or self.spec.after_steps == "Hold":
            return replace(status, recovering_since=None)  # an edit has asked for more work
        if not self.item.waits_for_recovery:
            return outcomes.released(status)
        timeout = self.spec.steps[-1].timeout
        limit = after(since, timeout) if parse_duration(timeout) else None
        decision = self._do(
            Act.AwaitRecovery, Code.Recovering, "the pods that it evicted to be replaced", status, limit
        )
        if limit and self.now >= limit and not self.observed.result:
            return self._fail(
                status, "NotRecovered", f"timed out after {timeout} waiting for {decision.status.waiting_for}"
            )
        return decision

    def _removal_wait(self) -> str:
        if not self.node_gone:
            return f"node {self.name} to be deleted"
        if self.spec.wait_for_replacement and not self.observed.replacement:
            return f"a replacement: no new node is available in the pools of {self.name}"
        return ""

    def _retired(self, status: Status) -> Status:
        return outcomes.returned(self.item, replace(status, replacement=self.observed.replacement), self.now)
