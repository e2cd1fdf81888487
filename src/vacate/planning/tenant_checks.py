"""Findings about people's work: the pods that postpone a node, and the work that an eviction destroys."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

from vacate.api.maintenance import LostWork
from vacate.drain.filters import is_job_pod
from vacate.drain.workloads import WorkloadId, runs_to_completion
from vacate.kube.objects import Pod, Workload
from vacate.planning.evictions import Context
from vacate.planning.pod_checks import PodFinding
from vacate.tenants.index import Postponer, Tenants, postponed_wait
from vacate.tenants.marks import is_marked, marks_of, postpones
from vacate.tenants.work import Risk, added_up

LimitOf = Callable[[str], datetime | None]  # by node: when its pods can postpone it no longer
_FATES = {"Failed": "its Job would fail", "Restarted": "may count as a failure", "Evicted": "its owner may fail"}


class TenantChecks:
    """With `limit_of` the plan is of fleet work, which waits for the pods that postpone it. A plain drain does not."""

    def __init__(self, context: Context, limit_of: LimitOf | None = None) -> None:
        self._context, self._config, self._now, self._limit_of = context, context.config, context.snapshot.now, limit_of
        self._tenants = Tenants(context.snapshot.pods, self._job)

    def _job(self, key: str) -> Workload | None:
        namespace, _, name = key.partition("/")
        return self._context.snapshot.workloads.get(WorkloadId(namespace, "batch/v1", "Job", name))

    def postponers(self, node: str) -> list[Postponer]:
        limit = self._limit_of and self._limit_of(node)
        if self._context.nodes[node].unreachable or (limit and limit <= self._now):
            return []
        found = self._tenants.stake(node, self._config).postponers
        return [item for item in found if item.until is None or self._now < item.until]

    def awaited(self, node: str) -> set[str]:
        """The UIDs of the pods that will have ended before the drain begins."""
        if not self._limit_of or self._limit_of(node):
            return set()
        return {item.pod.uid for item in self.postponers(node) if item.until is None and runs_to_completion(item.pod)}

    def risks(self, evicted: Sequence[Pod]) -> dict[str, Risk]:
        return self._tenants.forecast(evicted)

    def lost_work(self, risks: Sequence[Risk], counted: set[str]) -> tuple[LostWork, ...]:
        """`counted` has the UIDs of the pods that have lost their work to an earlier node, and gets more."""
        return tuple(added_up(filter(None, (risk.lost(self._now, counted) for risk in risks))))

    def postponements(self, node: str) -> Iterator[tuple[Pod, PodFinding]]:
        by_pod: dict[str, list[Postponer]] = {}
        for item in self.postponers(node):
            by_pod.setdefault(item.pod.uid, []).append(item)
        for found in by_pod.values():
            wait = postponed_wait(found, self._limit_of(node) if self._limit_of else None)
            assert wait
            if self._limit_of:
                message, fix = wait.message, "Other nodes go first. To bound the wait, use --postpone-limit"
            else:
                message = f"in a roll or a Maintenance, {wait.message}. A drain does not wait"
                fix = f"Use `vacate roll`, or {self._config.spell('wait_for')} with its labels"
            yield found[0].pod, PodFinding("Postponed", "warning", message, fix)

    def findings(self, pod: Pod, risk: Risk | None) -> Iterator[PodFinding]:
        """For a pod that is evicted."""
        spell = self._config.spell
        for mark in marks_of(pod) if is_marked(pod) else ():
            fix = f"Ask its owner, or use {spell('wait_for')} or {spell('skip')} with its labels"
            if mark.problem:
                yield PodFinding("DoNotDisrupt", "warning", f"on its pod, {mark.problem}", "Ask its owner")
            elif not postpones(pod, mark):
                message = f"its pod has {mark.text}, which is ignored on a pod that never ends"
                yield PodFinding("DoNotDisrupt", "warning", message, fix)
            elif not self._limit_of and (mark.until is None or self._now < mark.until):
                yield PodFinding("DoNotDisrupt", "warning", f"its pod has {mark.text}, which a drain ignores", fix)
        if not risk:
            return
        fate = _FATES[risk.outcome] if pod.controller else "nothing starts it again"
        if risk.owner.startswith("gang/") and risk.outcome != "Failed":
            fate = f"so may the rest of {risk.owner}"
        fix = f"Use {spell('wait_for_jobs')}" if is_job_pod(pod) else f"Use {spell('wait_for')} with its labels"
        fix = f"{fix} to let it finish" if runs_to_completion(pod) else "Ask its owner"
        message = f"it is still running; the evicted pod loses its work, and {fate}"
        yield PodFinding("RunningJob", "warning", message, fix)
