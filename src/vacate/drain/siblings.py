"""Keeps one pod serving for as long as its workload needs it: gathers the facts for `next_step`, and acts on that."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import assert_never

from vacate.clock import monotonic
from vacate.drain import pod_decision
from vacate.drain.context import DrainContext
from vacate.drain.pod_decision import PodFacts, PodStep, next_step
from vacate.drain.replicas import Replicas
from vacate.drain.surge import SurgeRecord, start_surge, surge_record
from vacate.drain.waits import StuckError
from vacate.drain.workloads import needs_surge
from vacate.durations import format_duration
from vacate.kube.informer import Informer
from vacate.kube.objects import Node, Pod
from vacate.waits import Code, Wait

_RECREATE_SECONDS = 3.0  # for a controller whose size we cannot read to replace a pod that has gone


@dataclass
class Siblings:
    context: DrainContext
    replicas: Replicas
    nodes: Informer[Node] | None  # all of the cluster's, for as long as the pod may stay as the last Ready one
    may_surge: bool  # until it turns out that it cannot
    older: Collection[str]  # the UIDs of the siblings that cannot be its replacement
    surge: SurgeRecord | None = None
    was_serving: bool = False
    _last_ready_since: float = math.inf
    _unschedulable_since: float = math.inf
    _sibling_seen_at: float = -math.inf

    async def wait(self, pod: Pod, *, moves_alone: bool) -> Wait | None:
        """Why the pod must go on serving for now. After None, evict it before awaiting anything."""
        replicas = self.replicas
        if not pod.healthy:
            replicas.stop_moving(pod)
            return None
        self.was_serving = True
        facts = await self._facts(pod, moves_alone)
        if facts.has_sibling_to_count_on:
            self._last_ready_since = math.inf
        match step := next_step(facts):
            case PodStep.Evict:
                return None
            case PodStep.AwaitTurn:
                return Wait(Code.WorkloadTurn, f"{replicas.workload} moves one pod at a time")
            case PodStep.Surge:
                return await self._start_surge(pod, moves_alone)
            case PodStep.AwaitReplacement:
                return self._replacement_wait(pod)
            case PodStep.AwaitSibling:
                return replicas.sibling_wait(pod)
            case PodStep.KeepOneReady:
                return self._keep_one_ready(pod)
        assert_never(step)

    async def _facts(self, pod: Pod, moves_alone: bool) -> PodFacts:
        context, replicas, surged = self.context, self.replicas, surge_record(pod) is not None
        facts = PodFacts(may_surge=self.may_surge, surged=surged, moves_alone=moves_alone)
        if facts.takes_turns and not replicas.start_moving(pod):
            facts.sibling_is_moving = True
            return facts
        covering, surges = context.pdbs_of(pod), surged or self.may_surge
        facts.keeps_one_ready = self.nodes is not None and not covering
        if surges or moves_alone:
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
        if obstacle := await start_surge(client, context.pods, pod, self.replicas, covering, context.surge_owner):
            self.may_surge = False
            context.report("warning", pod.key, "CannotSurge", f"cannot surge {pod.key}: {obstacle}")
        current = context.pods.get(pod.key) or pod
        if surge_record(current):
            return self._replacement_wait(current)
        return await self.wait(current, moves_alone=moves_alone) if obstacle else None

    def _replacement_wait(self, pod: Pod) -> Wait | None:
        if (record := surge_record(pod)) and record != self.surge:
            self.surge, siblings = record, self.replicas.all()
            self.older = {item.uid for item in siblings} - {item.uid for item in record.replacements(siblings)}
            self.context.report("surging", pod.key)
        return self.replicas.replacement_wait(pod, self.older, Code.Surge)

    def _keep_one_ready(self, pod: Pod) -> Wait | None:
        now, limit = monotonic(), pod_decision.longest_wait(self.context.config.timeout)
        self._last_ready_since = min(self._last_ready_since, now)
        if ready := self.replicas.available(pod):
            wait = pod_decision.cordoned_siblings_wait(pod, self.replicas.workload, ready, now - self._last_ready_since)
        else:
            wait = self._unready_siblings_wait(pod, now)
        if wait and now >= self._last_ready_since + limit:
            config, others = self.context.config, self.replicas.others(pod)
            # Siblings that fit no node may be waiting for this one. Any other should have started by now.
            if not (config.is_repair or ready or (others and all(item.unschedulable for item in others))):
                fix = f"{wait.fix}, or allow the outage with {config.spell('keep_one_ready', 'false')}"
                raise StuckError(Wait(wait.code, f"after {format_duration(limit)}, {wait.message}", fix))
            self._go_regardless(pod, "LastReadyTimeout", f"after {format_duration(limit)}, although {wait.message}")
            return None
        return wait

    def _unready_siblings_wait(self, pod: Pod, now: float) -> Wait | None:
        replicas, others = self.replicas, self.replicas.others(pod)
        if not (others and all(item.unschedulable for item in others)) or self.nodes is None:
            self._unschedulable_since = math.inf
            return replicas.sibling_wait(pod)
        elsewhere = [
            node for node in self.nodes.values() if node.name != self.context.name and others[0].may_run_on(node)
        ]
        away = [node.name for node in elsewhere if pod_decision.is_away(node)]
        self._unschedulable_since = now if away else min(self._unschedulable_since, now)
        if elsewhere and now < self._unschedulable_since + pod_decision.RESCHEDULE_SECONDS:
            return replicas.sibling_wait(pod, away)
        why = f"although it is the last ready pod of {replicas.workload}: {others[0].name} fits no other node"
        self._go_regardless(pod, "NoOtherNode", why)
        return None

    def _go_regardless(self, pod: Pod, code: str, why: str) -> None:
        self.nodes = None
        self.context.report("warning", pod.key, code, f"evicting {pod.key} {why}")
