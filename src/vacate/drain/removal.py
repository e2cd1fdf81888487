"""Gets the API server to accept one pod's removal."""

import asyncio
import math
import time
from typing import Any, Literal

from vacate.drain import budgets
from vacate.drain.events import Wait
from vacate.drain.eviction import Outcome, outcome_of
from vacate.drain.scene import Leaver, Scene, StuckError
from vacate.drain.waits import on_dead_node
from vacate.durations import format_duration, utcnow
from vacate.errors import ApiError, VacateError
from vacate.kube.client import Backoff
from vacate.kube.kinds import PODS
from vacate.kube.objects import Budget

BLIND_RETRY_SECONDS = 2.0  # when nothing that we can watch tells us to try again
PROBE_SECONDS = 10.0  # when a budget's mirror shows no room: it may be wrong
EXPLAIN_SECONDS = 2.0  # a budget that stays full this long is worth a request, to name its unready pods

How = Literal["evicted", "deleted"]


class Removal:
    def __init__(self, scene: Scene, leaver: Leaver) -> None:
        self._scene, self._leaver = scene, leaver
        self._client, self._gate = scene.engine.client, scene.engine.gate
        self._refusals = 0
        after = scene.options.delete_after
        self._delete_at = math.inf if after is None else time.monotonic() + after
        self._sent_at = -math.inf
        self._refused_version = ""  # of the budget as we saw it when the server last refused

    async def delete(self, why: str = "") -> How:
        pod = self._leaver.pod
        self._scene.report("deleting", pod.key, "PastBudget" if why else "", why)
        try:
            await self._client.delete(PODS, pod.name, pod.namespace, uid=pod.uid, **self._delete_options())
        except ApiError as error:
            raise StuckError(Wait("Failed", str(error))) from error
        return "deleted"

    async def evict(self) -> How:
        scene, leaver = self._scene, self._leaver
        backoff = Backoff(self._client.patience)
        while not leaver.gone:
            if self._refusals and (why := self._reason_to_delete()):
                return await self.delete(why)
            budget = await self._take_room()
            if leaver.gone or (self._refusals and self._reason_to_delete()):
                if budget:
                    self._gate.settle(budget, leaver.pod, spent=False)
                continue
            outcome, error = await self._send(budget)
            if error is None or outcome == "gone":
                leaver.gone = leaver.gone or outcome == "gone"
                break
            if outcome == "namespace":
                leaver.waits(Wait("NamespaceTerminating", "its namespace is being deleted, which will remove it"))
                if scene.options.dry_run != "none":
                    break
                while not (leaver.gone or leaver.pod.terminating):
                    await leaver.changed.wait()
            elif outcome in ("shed", "unsure"):
                self._client.note_trouble(error)
                shed = Wait("ServerBusy", "the API server is shedding load", "Try again when it is less busy")
                leaver.waits(shed if outcome == "shed" else Wait("ServerError", str(error)))
                await asyncio.sleep(backoff.after(error))
                if outcome == "unsure" and await self._went_through():
                    break
            else:
                backoff = Backoff(self._client.patience)
                await self._refused(outcome, error, budget)
        return "evicted"

    async def _send(self, budget: Budget | None) -> tuple[Outcome, VacateError | None]:
        pod = self._leaver.pod
        if self._sent_at == -math.inf:
            self._scene.report("evicting", pod.key)
        outcome: Outcome = "unsure"
        try:
            await self._scene.engine.evictor.evict(pod, self._delete_options())
            outcome = "accepted"
            return outcome, None
        except VacateError as error:
            outcome = outcome_of(error)
            return outcome, error
        finally:
            self._sent_at = time.monotonic()
            if budget:
                self._gate.settle(budget, pod, spent=outcome in ("accepted", "unsure"))

    async def _went_through(self) -> bool:
        """Look before resending: an eviction that hit a namesake would spend its budget for two minutes."""
        pod = self._leaver.pod
        current = await self._client.find(PODS, pod.name, pod.namespace)
        if current is None or current.uid != pod.uid:
            self._leaver.gone = True
        return current is None or self._leaver.gone or (current.terminating and not pod.terminating)

    async def _refused(self, outcome: Outcome, error: VacateError, budget: Budget | None) -> None:
        """Say why, then return when another try makes sense, or raise if none does."""
        scene, leaver = self._scene, self._leaver
        if outcome == "failed":
            raise StuckError(Wait("Failed", str(error))) from error
        self._refusals += 1
        if outcome == "overlap":
            wait = budgets.overlapping(scene.budgets_of(leaver.pod))
        elif outcome != "budget":
            wait = Wait("Denied", str(error), "" if self._retries(outcome) else "Pass --retry-denied to wait")
        elif budget and not budgets.room(budget):
            wait = self._explain(budget)
        else:
            cause = error.causes.get("DisruptionBudget") if isinstance(error, ApiError) else None
            wait = on_dead_node(Wait("BudgetExhausted", cause or str(error)), scene.node)
        may_delete = self._delete_at < math.inf or scene.policy.delete_if_refused(leaver.pod)
        retries = scene.policy.eviction_retries
        if not may_delete and (not self._retries(outcome) or (retries is not None and self._refusals > retries)):
            raise StuckError(wait)
        leaver.waits(wait)
        if self._reason_to_delete():
            return
        interval = scene.policy.eviction_interval
        if budget and outcome == "budget" and interval is None:
            self._refused_version = budget.metadata.resource_version  # `_take_room` does the waiting
        elif interval is not None:
            await asyncio.sleep(self._within_patience(interval))
        else:
            await leaver.changed.wait(self._within_patience(BLIND_RETRY_SECONDS))

    def _retries(self, outcome: Outcome) -> bool:
        return outcome in ("budget", "postponed") or (outcome == "denied" and self._scene.options.retry_denied)

    def _reason_to_delete(self) -> str:
        refusal = self._leaver.wait.message if self._leaver.wait else ""
        if self._scene.policy.delete_if_refused(self._leaver.pod):
            return f"its namespace is not protected, and {refusal}"
        if time.monotonic() >= self._delete_at:
            return f"not evicted within {format_duration(self._scene.options.delete_after or 0)}: {refusal}"
        return ""

    def _within_patience(self, seconds: float) -> float:
        """Cut a pause short where --delete-after ends it."""
        left = self._delete_at - time.monotonic()
        return min(seconds, left) if left > 0 else seconds

    async def _take_room(self) -> Budget | None:
        """Wait until the pod's budget has room for it, or a probe is due. Return the budget if a place was taken."""
        scene, leaver = self._scene, self._leaver
        version, unchanged_since, first = "", 0.0, True
        while not leaver.gone and scene.options.dry_run == "none":
            found = scene.budgets_of(leaver.pod)
            if len(found) != 1 or not budgets.needs_room(leaver.pod, budget := found[0]):
                break
            now = time.monotonic()
            if self._refusals and now >= self._delete_at:
                break
            if budget.metadata.resource_version != version:
                version, unchanged_since = budget.metadata.resource_version, now
            # A pod that finds its budget full is still tried once: operators and webhooks act on the attempt.
            first = first and not budgets.room(budget) and not self._refusals
            impatient = now >= self._delete_at or scene.policy.delete_if_refused(leaver.pod)
            timed = scene.policy.eviction_interval is not None or scene.policy.eviction_retries == 0
            lag = PROBE_SECONDS if not budgets.room(budget) else BLIND_RETRY_SECONDS
            probe = first or impatient or timed or now >= unchanged_since + lag
            if (probe or version != self._refused_version) and self._gate.claim(budget, leaver.pod, probe=probe):
                return budget
            if now >= unchanged_since + EXPLAIN_SECONDS:
                await self._list_unhealthy(budget)
            if not budgets.room(budget):
                leaver.waits(self._explain(budget))
            elif not leaver.wait:
                leaver.waits(Wait("BudgetTurn", f"other pods are using the room in budget {budget.key}"))
            with self._gate.waiting(budget, leaver.changed):
                if self._current_version(budget) == version:  # it may have changed during the list
                    await leaver.changed.wait(self._within_patience(EXPLAIN_SECONDS))
        return None

    def _current_version(self, budget: Budget) -> str:
        current = None if self._scene.budgets is None else self._scene.budgets.get(budget.key)
        return current.metadata.resource_version if current else ""

    def _explain(self, budget: Budget) -> Wait:
        version, _, unhealthy = self._scene.unhealthy.get(budget.key, ("", 0.0, []))
        known = unhealthy if version == budget.metadata.resource_version else []
        return on_dead_node(budgets.explain(budget, known), self._scene.node)

    async def _list_unhealthy(self, budget: Budget) -> None:
        cache, version, now = self._scene.unhealthy, budget.metadata.resource_version, time.monotonic()
        listed_version, listed_at, known = cache.get(budget.key, ("", 0.0, []))
        if budgets.never_allows(budget) or (listed_version == version and now < listed_at + PROBE_SECONDS):
            return
        cache[budget.key] = (version, now, known if listed_version == version else [])  # so only one pod asks
        pods = await self._client.list(PODS, budget.namespace, labels=str(budget.spec.selector))
        unhealthy = [pod for pod in pods if not (pod.ready or pod.terminating or pod.finished)]
        cache[budget.key] = (version, now, unhealthy)
        self._gate.budget_changed(budget, budget)

    def _delete_options(self) -> dict[str, Any]:
        options, policy = self._scene.options, self._scene.policy
        own = self._leaver.pod.spec.termination_grace_period_seconds
        limits = [options.grace_period if options.grace_period >= 0 else own]
        if policy.max_grace_period is not None:
            limits.append(policy.max_grace_period)
        if policy.gone_by:
            # Never 0, which would drop the object without waiting for its kubelet.
            limits.append(max(1, int((policy.gone_by - utcnow()).total_seconds())))
        result: dict[str, Any] = {"dryRun": ["All"]} if options.dry_run == "server" else {}
        if options.grace_period >= 0 or min(limits) < own:
            result["gracePeriodSeconds"] = min(limits)
        return result
