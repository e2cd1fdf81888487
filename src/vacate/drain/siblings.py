"""Keeps one pod serving for as long as its workload needs it: gathers the facts for `next_step`, and acts on that."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import assert_never

from vacate.clock import monotonic, utcnow
from vacate.drain import pod_decision
from vacate.drain.context import DrainContext
from vacate.drain.eviction import is_out_of_time
from vacate.drain.pod_decision import PodFacts, PodStep, next_step
from vacate.drain.replicas import Replicas
from vacate.drain.room import Outlook, Room
from vacate.drain.surge import SurgeRecord, start_surge, surge_record
from vacate.drain.waits import StuckError
from vacate.drain.webhooks import read_own_webhook
from vacate.drain.workloads import is_stateful_set, needs_surge
from vacate.durations import format_duration, timestamp
from vacate.errors import MissingPermissionError
from vacate.kube.objects import Pod
from vacate.nodes.record import holders
from vacate.text import name_some
from vacate.waits import Code, Wait

_RECREATE_SECONDS = 3.0  # for a controller whose size we cannot read to replace a pod that has gone


@dataclass
class Siblings:
    context: DrainContext
    replicas: Replicas
    room: Room | None  # in a roll or a Maintenance
    keeps_serving: bool  # as the last Ready pod, or for its StatefulSet, until it turns out that it cannot
    may_surge: bool  # likewise
    older: Collection[str]  # the UIDs of the siblings that cannot be its replacement
    surge: SurgeRecord | None = None
    was_serving: bool = False
    _has_fallen_back: bool = False  # from its surge, on an eviction
    _has_checked_webhooks: bool = False
    _outlook: Outlook | None = None
    _members: Mapping[str, str] = field(default_factory=dict)  # from `members_to_await`
    _waiting_since: float = math.inf
    _sibling_seen_at: float = -math.inf

    async def wait(self, pod: Pod, *, moves_alone: bool) -> Wait | None:
        """Why the pod must go on serving for now. After None, evict it before awaiting anything."""
        replicas = self.replicas
        if not pod.healthy:
            replicas.stop_moving(pod)
            return None
        self.was_serving = True
        if self.room and self._waiting_since < math.inf:
            self._outlook = await self.room.look(self._awaited(pod))
        facts = await self._facts(pod, moves_alone)
        match step := next_step(facts):
            case PodStep.Evict:
                wait = None
            case PodStep.AwaitTurn:
                return Wait(Code.WorkloadTurn, f"{replicas.workload} moves one pod at a time")
            case PodStep.Surge:
                return await self._start_surge(pod, moves_alone)
            case PodStep.AwaitReplacement:
                wait = self._surge_wait(pod)
                if self._has_fallen_back:
                    return await self.wait(pod, moves_alone=moves_alone)
            case PodStep.AwaitSibling:
                return replicas.sibling_wait(pod)
            case PodStep.AwaitMembers:
                wait = self._members_wait(pod)
            case PodStep.KeepOneReady:
                wait = self._keep_one_ready(pod)
            case _:
                assert_never(step)
        if wait := wait or self._stale_pdb_wait(pod):
            return wait
        if self.keeps_serving and not (self._has_checked_webhooks or replicas.others(pod)):
            await self._check_webhooks(pod)
            return await self.wait(pod, moves_alone=moves_alone)
        self._waiting_since, self._outlook = math.inf, None
        return None

    def _stale_pdb_wait(self, pod: Pod) -> Wait | None:
        covering = self.context.pdbs_of(pod) if self.room and not self.context.config.disable_eviction else ()
        return self.replicas.stale_pdb_wait(pod, covering[0]) if len(covering) == 1 else None

    def _awaited(self, pod: Pod) -> list[Pod]:
        others = [item for item in self.replicas.others(pod) if not item.ready]
        if self.surge and not self._has_fallen_back:
            return [item for item in others if item.uid not in self.older]
        return [item for item in others if not self._members or item.name in self._members]

    async def _facts(self, pod: Pod, moves_alone: bool) -> PodFacts:
        context, replicas = self.context, self.replicas
        surged = surge_record(pod) is not None and not self._has_fallen_back
        facts = PodFacts(may_surge=self.may_surge, surged=surged, moves_alone=moves_alone)
        if facts.takes_turns and not replicas.start_moving(pod):
            facts.sibling_is_moving = True
            return facts
        covering, surges = context.pdbs_of(pod), surged or self.may_surge
        facts.keeps_one_ready = self.keeps_serving and not covering
        is_paced = facts.keeps_one_ready and is_stateful_set(replicas.workload)
        if surges or moves_alone or is_paced:
            await replicas.read_owner()
        # Such a PDB keeps two processes from taking the last pods.
        is_guarded = any(pdb.status.desired_healthy for pdb in covering)
        if not is_guarded and (surges or facts.keeps_one_ready):
            facts.has_sibling_to_count_on = await context.can_count_on(replicas, pod)
        if facts.keeps_one_ready and not facts.has_sibling_to_count_on:
            await replicas.read_owner()
        facts.has_ready_sibling = facts.has_sibling_to_count_on or bool(replicas.available(pod))
        if moves_alone or not facts.has_sibling_to_count_on:
            # An interrupted run may have left a replacement on its way.
            facts.expects_sibling = self._expects_sibling(pod) or (moves_alone and bool(replicas.others(pod)))
        if surges:
            none_to_spare = len(covering) == 1 and replicas.has_none_to_spare(pod, covering[0])
            has_sibling = facts.has_ready_sibling if is_guarded else facts.has_sibling_to_count_on
            facts.needs_surge = needs_surge(pod, covering, int(has_sibling), none_to_spare=none_to_spare)
        self._members = replicas.members_to_await(pod) if is_paced else {}
        facts.members_are_down = bool(self._members)
        return facts

    def _expects_sibling(self, pod: Pod) -> bool:
        """Whether its workload wants another pod. There may be none in sight: one can go before this run begins."""
        now, wanted = monotonic(), self.replicas.wanted
        if any(item.uid != pod.uid and not item.finished for item in self.replicas.all()):
            self._sibling_seen_at = now
        return now < self._sibling_seen_at + _RECREATE_SECONDS if wanted is None else wanted > 1

    async def _start_surge(self, pod: Pod, moves_alone: bool) -> Wait | None:
        context = self.context
        client, covering = context.engine.client, context.pdbs_of(pod)
        context.has_surged = True
        try:
            obstacle = await start_surge(client, context.pods, pod, self.replicas, covering, context.surge_owner)
        except MissingPermissionError as error:
            if context.config.surge:
                raise
            obstacle = str(error)
        if obstacle:
            self._cannot_surge(pod, obstacle)
        current = context.pods.get(pod.key) or pod
        if surge_record(current):
            return self._surge_wait(current)
        return await self.wait(current, moves_alone=moves_alone) if obstacle else None

    def _cannot_surge(self, pod: Pod, why: str) -> None:
        self.may_surge = False
        self.context.report("warning", pod.key, "CannotSurge", f"cannot surge {pod.key}: {why}")

    def _surge_wait(self, pod: Pod) -> Wait | None:
        context, config, replicas = self.context, self.context.config, self.replicas
        if (record := surge_record(pod)) and record != self.surge:
            self.surge, siblings = record, replicas.all()
            self.older = {item.uid for item in siblings} - {item.uid for item in record.replacements(siblings)}
            context.report("surging", pod.key)
        if not (wait := replicas.replacement_wait(pod, self.older, Code.Surge)):
            return None
        outlook, waited = self._outlook, self._waited()
        if outlook and (outlook.is_promised or outlook.away):
            wait = Wait(wait.code, f"its replacement {outlook.text}", wait.fix)
        if is_out_of_time(pod, config, utcnow()):
            self._has_fallen_back = True
            self._cannot_surge(pod, f"the deadline is near, and {wait.message}")
            return wait
        if config.surge or not config.surge_by_default:
            return wait
        is_refused = bool(replicas.refusal) and all(item.uid in self.older for item in replicas.others(pod))
        # Where its PDB needs the pod, an eviction would wait for the same replacement.
        may_fall_back = not any(pdb.status.desired_healthy for pdb in context.pdbs_of(pod))
        if may_fall_back and (is_refused or (outlook and outlook.fits_nowhere) or self._is_in_vain()):
            self._has_fallen_back = True
            self._cannot_surge(pod, wait.message)
        elif 0 < config.ready_timeout <= waited:
            raise self._stuck(wait, config.ready_timeout, "surge")
        return wait

    def _members_wait(self, pod: Pod) -> Wait | None:
        workload, outlook = self.replicas.workload, self._outlook
        state = outlook.text if outlook else "not available yet"
        message = f"{workload} has no PDB, so its members go one at a time: {name_some(self._members)} {state}"
        wait = Wait(Code.MemberDown, message, "Add capacity" if outlook else "Get that member Ready, or set a PDB")
        present = {item.name: item for item in self.replicas.others(pod)}
        stranded = (self._is_stranded(present.get(name), node) for name, node in self._members.items())
        if outlook and all(stranded) and (outlook.fits_nowhere or self._is_in_vain()):
            return self._go(pod, "NoOtherNode", wait) if self.replicas.available(pod) else self._keep_one_ready(pod)
        return self._within_time(pod, wait)

    def _is_stranded(self, member: Pod | None, left: str) -> bool:
        """Whether it has left this node, and found no other. After a restart, only the time of the cordon tells."""
        if not (member and member.unschedulable and (node := self.context.node)):
            return False
        since, created = (holder.since for holder in holders(node)), member.metadata.creation_timestamp
        return left == node.name if left else bool(created and timestamp(created) >= min(since, default=""))

    def _keep_one_ready(self, pod: Pod) -> Wait | None:
        replicas, outlook, waited = self.replicas, self._outlook, self._waited()
        if ready := replicas.available(pod):
            return pod_decision.cordoned_siblings_wait(pod, replicas.workload, ready, waited)
        others = replicas.others(pod)
        if not (outlook and others and all(item.unschedulable for item in others)):
            return self._within_time(pod, replicas.sibling_wait(pod))
        message = f"it is the last ready pod of {replicas.workload}: {name_some(item.name for item in others)}"
        wait = Wait(Code.LastReady, f"{message} {outlook.text}", "Add capacity")
        return self._go(pod, "NoOtherNode", wait) if self._is_in_vain() else self._within_time(pod, wait)

    def _waited(self) -> float:
        now = monotonic()
        self._waiting_since = min(self._waiting_since, now)
        return now - self._waiting_since

    def _is_in_vain(self) -> bool:
        """Whether only this node's return will make room. One that is away may be so for good. A Repair cannot wait."""
        config, outlook = self.context.config, self._outlook
        limits = (pod_decision.longest_wait(seconds) for seconds in (config.timeout, config.ready_timeout))
        is_late = self._waited() >= min(limits)
        if is_late and config.is_repair:
            return True
        return outlook is not None and (outlook.is_overdue or (is_late and not outlook.is_promised))

    def _within_time(self, pod: Pod, wait: Wait) -> Wait | None:
        config = self.context.config
        limit = config.ready_timeout or pod_decision.longest_wait(config.timeout)
        if self._waited() < limit:
            return wait
        if config.is_repair:
            return self._go(pod, "LastReadyTimeout", wait, f"after {format_duration(limit)}, ")
        raise self._stuck(wait, limit, "keep_one_ready")

    def _stuck(self, wait: Wait, limit: float, option: str) -> StuckError:
        fix = f"{wait.fix}, or allow the outage with {self.context.config.spell(option, 'false')}"
        return StuckError(Wait(wait.code, f"after {format_duration(limit)}, {wait.message}", fix))

    def _go(self, pod: Pod, code: str, wait: Wait, when: str = "") -> Wait | None:
        self.keeps_serving = False
        self.context.report("warning", pod.key, code, f"evicting {pod.key} {when}although {wait.message}")
        return None

    async def _check_webhooks(self, pod: Pod) -> None:
        """Without the permissions for this, the plan has said that it is not checked."""
        self._has_checked_webhooks = True
        with suppress(MissingPermissionError):
            if wait := await read_own_webhook(self.context.engine.client, pod):
                raise StuckError(wait)
