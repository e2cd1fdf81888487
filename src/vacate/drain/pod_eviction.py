"""One pod's way off its node: wait for its workload, wait for its PDB, evict, and wait until it has gone."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from vacate.backoff import Backoff
from vacate.clock import monotonic, utcnow
from vacate.drain import pdbs
from vacate.drain.comebacks import pause_before_eviction
from vacate.drain.context import DrainContext
from vacate.drain.eviction import Outcome, grace_period, outcome_of
from vacate.drain.filters import FINISHED, Facts, Verdict, given_up_at, overdue, tier
from vacate.drain.progress import PodState
from vacate.drain.replicas import Replicas
from vacate.drain.room import Room
from vacate.drain.siblings import Siblings
from vacate.drain.surge import surge_record
from vacate.drain.waits import OVERDUE_AFTER, StuckError, on_dead_node, why_still_there
from vacate.drain.workloads import is_deployment, is_replaced, workload_of
from vacate.durations import format_duration
from vacate.errors import ApiError, VacateError
from vacate.kube.kinds import PODS
from vacate.kube.objects import Pod, PodDisruptionBudget
from vacate.tasks import Wakeup, until
from vacate.waits import Code, Wait

BLIND_RETRY_SECONDS = 2.0  # when nothing that we can watch tells us to try again
PROBE_SECONDS = 10.0  # when a PDB's informer shows no disruption allowed: it may be wrong
EXPLAIN_SECONDS = 2.0  # a PDB that blocks for this long is worth a request, to name its unready pods
SLOW_SECONDS = 5.0
OVERLAP_SECONDS = 15.0  # for an operator to finish replacing its PDBs
_RECHECK_SECONDS = 0.5  # a wait for the workload also ends by what no watch reports, such as a scale-down


@dataclass
class _Tries:
    """What the API server has been asked for this pod, and what its PDB showed then."""

    sent: int = 0
    refused: int = 0
    last_refusal: Outcome | None = None
    refused_alike_since: float = 0.0
    delete_at: float = math.inf
    pdb_version: str = ""
    pdb_changed_at: float = 0.0
    refused_version: str = ""  # of the PDB, as we saw it when the server said no
    probe_first: bool = True  # a blocked pod is still tried once: operators and webhooks act on the attempt


class PodEviction:
    """All the state of one pod that is to leave. The tracker keeps `pod` and `gone` current, and sets `changed`."""

    def __init__(self, context: DrainContext, pod: Pod, verdict: Verdict, comebacks: int) -> None:
        self._context, self._config, self._report = context, context.config, context.report
        self._client, self._limiter = context.engine.client, context.engine.limiter
        self.pod, self.verdict, self.tier = pod, verdict, tier(pod, context.config)
        self.comebacks = comebacks  # how often its workload has returned to the node, counting this pod
        self.pause = pause_before_eviction(pod, comebacks)  # 0 once it is over
        self.started = self.gone = False
        self.done_at = 0.0
        self.awaits_its_end = False  # only news of the pod itself can end its wait
        self.changed = Wakeup()
        self.wait: Wait | None = None
        self.stuck: StuckError | None = None

        self._tries = _Tries()
        self._room: Room | None = None

    @property
    def done(self) -> bool:
        return self.done_at > 0

    def state(self) -> PodState:
        key, wait = self.pod.key, self.wait
        if self.stuck and not self.gone:
            return PodState(key, "stuck", self.stuck.wait.code, str(self.stuck.wait))
        if self.done and not (self.verdict.removes or self.gone):
            return PodState(key, "staying", self.verdict.code, self.verdict.reason)
        if self.done or wait is None:
            return PodState(key, "gone" if self.done else "leaving", "", "")
        pdb = self._pdb() if wait.code.startswith("Budget") else None
        return PodState(key, "waiting", wait.code, wait.message, pdb.key if pdb else "")

    def waits(self, wait: Wait) -> None:
        if wait != self.wait:
            self.wait = wait
            self._report("waiting", self.pod.key, wait.code, wait.message)

    async def run(self) -> None:
        try:
            if self.verdict.removes:
                await self._remove()
            elif self._config.dry_run == "none":
                await self._until_finished()
        except StuckError as stuck:
            self.stuck, self.wait = stuck, stuck.wait
            self._report("stuck", self.pod.key, stuck.wait.code, str(stuck.wait))
        self.done_at = monotonic()

    async def _until_finished(self) -> None:
        self.awaits_its_end = True
        if not (self.gone or self.pod.finished):
            self.waits(Wait(Code.Finishing, "it is left to finish", "Allow more time, or evict it instead"))
        await until(lambda: self.gone or self.pod.finished, wakeup=self.changed)
        self.verdict = FINISHED
        self._report("finished", self.pod.key)

    async def _remove(self) -> None:
        if self._config.dry_run != "none":
            await self._evict(None)
            return
        await self._let_scheduler_catch_up()
        async with AsyncExitStack() as stack:
            siblings, one_at_a_time = await self._open_siblings(stack), self._moves_alone()
            await self._evict(siblings)
            if self._room:
                self._room.forget()
            if siblings and (siblings.surge or not one_at_a_time):
                siblings.replicas.stop_moving(self.pod)
            await self._until_gone()
            self.awaits_its_end = False
            if siblings and siblings.was_serving and self._config.wait_for_replacements and is_replaced(self.pod):
                await self._until_replaced(siblings)

    async def _let_scheduler_catch_up(self) -> None:
        if self.pause and not self._is_leaving():
            message = f"it came past the cordon, so the scheduler has {format_duration(self.pause)} to catch up"
            self.waits(Wait(Code.MayReturn, message))
            await until(self._is_leaving, wakeup=self.changed, within=self.pause)
        self.pause = 0.0

    async def _evict(self, siblings: Siblings | None) -> None:
        """Return once the pod is terminating. Every change starts the decision again from the top."""
        backoff, replicas = Backoff(self._client.retry_timeout), siblings.replicas if siblings else None
        while not self._is_leaving():
            if siblings and await self._waited_for_workload(siblings):
                continue
            if self._config.delete_after is not None:
                self._tries.delete_at = min(self._tries.delete_at, monotonic() + self._config.delete_after)
            if (why := self._reason_to_delete()) or self.verdict.action == "delete":
                return await self._delete(replicas, why)
            if (pdb := self._pdb()) and not self._claim_disruption(pdb):
                await self._wait_for_pdb(pdb)
                continue
            before = self.pod
            if not (error := await self._send(replicas, pdb)):
                return self._report("terminating", before.key, "Evicted")
            match outcome := outcome_of(error):
                case "gone":
                    self.gone = True
                case "namespace":
                    return await self._leave_to_namespace()
                case "shed" | "unsure":
                    await self._back_off(outcome, error, backoff)
                    if outcome == "unsure" and await self._went_through(before):
                        return self._report("terminating", before.key, "Evicted")
                case "failed":
                    raise StuckError(Wait(Code.Failed, str(error))) from error
                case _:
                    backoff = Backoff(self._client.retry_timeout)
                    await self._refused(outcome, error, pdb)
        return None

    def _is_leaving(self) -> bool:
        """Whether an eviction would change nothing. It could only hit a namesake, and use up a disruption."""
        return self.gone or (self.pod.metadata.deletion_grace_period_seconds > 0 and not self._delete_options())

    # Its workload.

    async def _open_siblings(self, stack: AsyncExitStack) -> Siblings | None:
        """None if no option makes them matter."""
        pod, workload, config, engine = self.pod, workload_of(self.pod), self._config, self._context.engine
        may_surge = is_deployment(workload) and config.surges_under(self._context.pdbs_of(pod))
        is_kept = (config.keep_one_ready or config.wait_for_replacements) and is_replaced(pod)
        if not (workload and (may_surge or is_kept or surge_record(pod))):
            return None
        if config.keep_one_ready or config.surge_by_default:
            self._room = Room(self._context, await stack.enter_async_context(engine.informers.all_nodes()))
            stack.callback(self._room.forget)
        replicas = await stack.enter_async_context(engine.replicas(workload))
        stack.callback(replicas.stop_moving, pod)
        older = {item.uid for item in replicas.all()}
        return Siblings(self._context, replicas, self._room, is_kept and config.keep_one_ready, may_surge, older)

    def _moves_alone(self) -> bool:
        return self._config.wait_for_replacements and is_replaced(self.pod) and not self._context.pdbs_of(self.pod)

    async def _waited_for_workload(self, siblings: Siblings) -> bool:
        with siblings.replicas.waking(self.changed):
            if wait := await siblings.wait(self.pod, moves_alone=self._moves_alone()):
                self.waits(wait)
                await self.changed.wait(_RECHECK_SECONDS)
        return wait is not None or self._is_leaving()

    async def _until_replaced(self, siblings: Siblings) -> None:
        async def replaced() -> bool:
            await siblings.replicas.read_owner()
            if wait := siblings.replicas.replacement_wait(self.pod, siblings.older, Code.Replacement):
                self.waits(wait)
            return not wait

        with siblings.replicas.waking(self.changed):
            await until(replaced, wakeup=self.changed, every=_RECHECK_SECONDS)
        self._report("replaced", self.pod.key)

    # Its PDB.

    def _pdb(self) -> PodDisruptionBudget | None:
        """The one PDB of which the eviction would use a disruption."""
        found = self._context.pdbs_of(self.pod) if self._config.dry_run == "none" else []
        return found[0] if len(found) == 1 and pdbs.needs_disruption(self.pod, found[0]) else None

    def _claim_disruption(self, pdb: PodDisruptionBudget) -> bool:
        """Whether to ask the server now: the PDB allows it, or the informer's word needs a probe."""
        now, version, allowed = monotonic(), pdb.metadata.resource_version, pdbs.disruptions_allowed(pdb)
        if version != self._tries.pdb_version:
            self._tries.pdb_version, self._tries.pdb_changed_at = version, now
        self._tries.probe_first = self._tries.probe_first and not allowed
        doubt_at = self._tries.pdb_changed_at + (BLIND_RETRY_SECONDS if allowed else PROBE_SECONDS)
        probe = self._tries.probe_first or now >= min(self._probe_at(), doubt_at)
        return (probe or version != self._tries.refused_version) and self._limiter.claim(pdb, self.pod, probe=probe)

    def _probe_at(self) -> float:
        """From when the server is asked whatever the PDB shows."""
        paced = self._config.eviction_interval is not None or self._config.eviction_retries == 0
        by_webhook = self._tries.last_refusal in ("denied", "postponed")  # it answers before the PDB is consulted
        return 0 if paced or by_webhook or self.pod.namespace in self._context.unprotected else self._tries.delete_at

    async def _wait_for_pdb(self, pdb: PodDisruptionBudget) -> None:
        with self._limiter.waiting(pdb, self.changed):  # first, as the PDB may change while its pods are listed
            if monotonic() >= self._tries.pdb_changed_at + EXPLAIN_SECONDS:
                await self._context.list_unhealthy_pods(pdb)
                if not self._context.unhealthy_pods(pdb):
                    await self._context.read_controller(pdb, self.pod)
                if self._room:  # another drain may have the room that they need
                    await self._room.look(self._context.unhealthy_pods(pdb))
            if not pdbs.disruptions_allowed(pdb):
                self.waits(self._explain(pdb))
            elif not self.wait:
                self.waits(Wait(Code.BudgetTurn, f"other pods are using the disruptions that PDB {pdb.key} allows"))
            await self.changed.wait(_pause_until(self._probe_at(), EXPLAIN_SECONDS))

    def _explain(self, pdb: PodDisruptionBudget) -> Wait:
        context, spell, unhealthy = self._context, self._config.spell, self._context.unhealthy_pods(pdb)
        refused = None if unhealthy else context.refused_pod_wait(pdb, self.pod)
        return on_dead_node(refused or pdbs.explain(pdb, unhealthy, spell), context.node, spell)

    # The request, and its reply.

    async def _send(self, replicas: Replicas | None, pdb: PodDisruptionBudget | None) -> VacateError | None:
        pod, spent = self.pod, True
        self._tries.sent, self._tries.pdb_version = self._tries.sent + 1, ""
        if replicas:
            replicas.note_eviction(pod)
        try:
            if self._tries.sent == 1:
                self._report("evicting", pod.key)
            with self._noting_delay("eviction"):
                await self._context.engine.evictor.evict(pod, self._delete_options())
        except VacateError as error:
            spent = outcome_of(error) == "unsure"
            if replicas and not spent:
                replicas.evicted.discard(pod.uid)
            return error
        finally:
            if pdb:
                self._limiter.settle(pdb, pod, spent=spent)
        return None

    async def _delete(self, replicas: Replicas | None, why: str) -> None:
        pod, self.verdict = self.pod, Verdict("delete", self.verdict.code, self.verdict.reason)
        if replicas:
            replicas.note_eviction(pod)
        self._report("deleting", pod.key, "PastBudget" if why else "", why)
        try:
            with self._noting_delay("deletion"):
                await self._client.delete(PODS, pod.name, pod.namespace, uid=pod.uid, **self._delete_options())
        except ApiError as error:
            raise StuckError(Wait(Code.Failed, str(error))) from error
        self._report("terminating", pod.key, "Deleted")

    @contextmanager
    def _noting_delay(self, what: str) -> Iterator[None]:
        def note() -> None:
            if not (self.wait and self.wait.code == Code.ServerError):  # which says more: it names a dead webhook
                message = f"the API server has not answered its {what} yet; an admission webhook may be slow"
                self.waits(Wait(Code.SlowWrite, message))

        timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, note)
        try:
            yield
        finally:
            timer.cancel()

    def _delete_options(self) -> dict[str, Any]:
        result: dict[str, Any] = {"dryRun": ["All"]} if self._config.dry_run == "server" else {}
        if (seconds := grace_period(self.pod, self._config, utcnow())) is not None:
            result["gracePeriodSeconds"] = seconds
        return result

    async def _leave_to_namespace(self) -> None:
        self.waits(Wait(Code.NamespaceTerminating, "its namespace is being deleted, which will remove it"))
        await until(lambda: self._config.dry_run != "none" or self.gone or self.pod.terminating, wakeup=self.changed)

    async def _back_off(self, outcome: Outcome, error: VacateError, backoff: Backoff) -> None:
        busy = Wait(Code.ServerBusy, "the API server is shedding load", "Try again when it is less busy")
        self.waits(wait := busy if outcome == "shed" else Wait(Code.ServerError, str(error)))
        try:
            await asyncio.sleep(backoff.after(error))
        except ApiError:  # it answers, but never for this pod: the others go on
            raise StuckError(wait) from error

    async def _went_through(self, before: Pod) -> bool:
        """Look before resending: an eviction that hit a namesake would use up a disruption for two minutes."""
        current = await self._client.find(PODS, before.name, before.namespace)
        self.gone = self.gone or current is None or current.uid != before.uid
        return self.gone or (current is not None and current.terminating and not before.terminating)

    async def _refused(self, outcome: Outcome, error: VacateError, pdb: PodDisruptionBudget | None) -> None:
        """Say why, then return when another try makes sense, or raise if none does."""
        config, tries = self._config, self._tries
        if outcome != tries.last_refusal:
            tries.refused_alike_since = monotonic()
        tries.refused, tries.last_refusal, tries.probe_first = tries.refused + 1, outcome, False
        seconds = monotonic() - tries.refused_alike_since
        is_patient = config.retry_denied and seconds < (config.retry_denied_for or math.inf)
        retriable = outcome in ("budget", "postponed") or (outcome == "denied" and is_patient)
        if outcome == "overlap":
            wait = pdbs.overlapping(own := self._context.pdbs_of(self.pod))
            retriable = pdbs.may_stop_overlapping(own) and seconds < OVERLAP_SECONDS
        elif outcome != "budget":
            fix = "" if retriable else f"Use {config.spell('retry_denied')} to wait"
            wait = Wait(Code.Denied, str(error).rstrip("."), fix)
        elif pdb and not pdbs.disruptions_allowed(pdb):
            wait = self._explain(pdb)
        else:
            cause = error.causes.get("DisruptionBudget") if isinstance(error, ApiError) else None
            wait = on_dead_node(Wait(Code.BudgetExhausted, cause or str(error)), self._context.node, config.spell)
        retry = retriable and (config.eviction_retries is None or self._tries.refused <= config.eviction_retries)
        if not (retry or self._tries.delete_at < math.inf or self.pod.namespace in self._context.unprotected):
            raise StuckError(wait)
        self.waits(wait)
        if self._reason_to_delete():
            return
        if config.eviction_interval is not None:
            await asyncio.sleep(_pause_until(self._tries.delete_at, config.eviction_interval))
        elif pdb and outcome == "budget":
            self._tries.refused_version = pdb.metadata.resource_version  # only a change or a probe warrants another try
        else:
            await self.changed.wait(_pause_until(self._tries.delete_at, BLIND_RETRY_SECONDS))

    def _reason_to_delete(self) -> str:
        """Eviction always comes first: only a refused pod is deleted."""
        if not (self._tries.refused and self.wait):
            return ""
        if self.pod.namespace in self._context.unprotected:
            return f"its namespace is not protected, and {self.wait.message}"
        if monotonic() >= self._tries.delete_at:
            return f"not evicted within {format_duration(self._config.delete_after or 0)}: {self.wait.message}"
        return ""

    async def _until_gone(self) -> None:
        self.awaits_its_end = True
        while not self.gone:
            now, due = utcnow(), self.pod.metadata.deletion_timestamp
            if given_up := overdue(self.pod, Facts(now), self._config):
                self.verdict = given_up
                return self._report("skipped", self.pod.key, given_up.code, given_up.reason)
            self.waits(why_still_there(self.pod, self._context.node, now, self._config.spell))
            moments = (given_up_at(self.pod, self._config), due and due + OVERDUE_AFTER)
            await self.changed.wait(
                min(((at - now).total_seconds() for at in moments if at and at > now), default=None)
            )
        return self._report("deleted" if self.verdict.action == "delete" else "evicted", self.pod.key)


def _pause_until(moment: float, at_most: float) -> float:
    """A pause of `at_most` seconds, cut short if `moment` comes during it."""
    left = moment - monotonic()
    return min(at_most, left) if left > 0 else at_most
