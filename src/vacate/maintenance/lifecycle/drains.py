"""One attempt to drain a node for a Maintenance: preflight, then the engine."""

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from vacate.api.maintenance import LostWork, Maintenance
from vacate.clock import monotonic, utcnow
from vacate.drain.config import DrainConfig
from vacate.drain.context import Engine
from vacate.drain.events import Event, OnEvent
from vacate.drain.filters import running_jobs
from vacate.drain.operations import drain_node
from vacate.drain.room import GaveWayError
from vacate.durations import format_duration
from vacate.errors import VacateError
from vacate.kube.kinds import PODS
from vacate.kube.objects import Node
from vacate.maintenance import metrics
from vacate.maintenance.admission.tenants import TenantTerms, cause_of
from vacate.maintenance.cache import Cache
from vacate.maintenance.drain_options import drain_config
from vacate.maintenance.holder import holder_of
from vacate.maintenance.lifecycle.outcomes import Result, jobs_still_run, keeps_node
from vacate.planning.preflight import Blocker
from vacate.tasks import task_group, until
from vacate.tenants.work import added_up
from vacate.waits import Wait

log = logging.getLogger("vacate.drain")
_RECORDED = ("CannotSurge", "CameBack", "LastReadyTimeout", "NoOtherNode", "NotChecked", "VolumesAttached")
_PREFLIGHT_SECONDS = 0.2  # between two looks, in a cluster whose pods change all the time


def config_of(cache: Cache, item: Maintenance) -> DrainConfig:
    created, bypass = item.metadata.creation_timestamp, cache.settings.allow_budget_bypass
    config = drain_config(item.spec, cache.namespace, created=created, allow_budget_bypass=bypass)
    return replace(config, is_repair=item.is_repair)


class _StillPostponedError(Exception):
    pass


class Attempt:
    def __init__(
        self, cache: Cache, engine: Engine, tenants: TenantTerms, item: Maintenance, show: Callable[[str], None]
    ) -> None:
        self._cache, self._engine, self._tenants, self._item, self._show = cache, engine, tenants, item, show
        self._config = config_of(cache, item)
        self._evicted = 0
        self._blocking: Sequence[str] = ()  # PDBs
        self._counted_until = self._started = monotonic()

    async def run(self, node: Node) -> Result:
        tenancy, result = self._cache.tenancy, Result()
        losses: list[LostWork] = []
        try:
            async with task_group() as group:
                counting = group.create_task(self._count_blocked_time())
                await tenancy.drain(
                    partial(self._drain, node), cause_of(self._item), self._postponement, self._on_event, losses.append
                )
                counting.cancel()
        except _StillPostponedError as failure:
            result = Result(error=str(failure), code="Postponed")
        except VacateError as failure:
            result = Result(error=str(failure), code="GaveWay" if isinstance(failure, GaveWayError) else "")
        finally:
            lost = added_up(losses)
            metrics.LOST_POD_SECONDS.inc(sum(item.pod_seconds for item in lost))
            metrics.LOST_DEVICE_SECONDS.inc(sum(item.device_seconds for item in lost))
            metrics.FAILED_JOBS.inc(sum(item.outcome == "Failed" for item in lost))
        metrics.DRAIN_SECONDS.observe(monotonic() - self._started)
        return replace(result, pods_evicted=self._evicted, lost_work=tuple(lost))

    def _postponement(self) -> Wait | None:
        item = self._cache.maintenances.get(self._item.name) or self._item
        if not (wait := self._tenants.under_cordon(item)):
            return None
        self._waits(wait.message, ())
        if not keeps_node(item.spec, item.status) and (why := self._tenants.why_give_way(item)):
            raise _StillPostponedError(f"{why}, while {wait}")
        return wait

    async def _drain(self, node: Node, on_event: OnEvent) -> None:
        self._started = monotonic()
        await self._preflight(node.name)
        await drain_node(
            self._engine,
            node,
            self._config,
            on_event,
            holder=holder_of(self._item),
            on_progress=lambda progress: self._waits(progress.summary, progress.pdbs),
            started=self._started,
        )

    async def _preflight(self, node: str) -> None:
        """Evict nothing while the drain could not end. The node stays cordoned, since some operators react to that."""
        cache, config = self._cache, self._config
        if self._item.spec.drain.refuse_while_jobs_run:
            pods = await cache.client.list(PODS, fields=f"spec.nodeName={node}")
            if jobs := running_jobs(pods, config, utcnow()):
                raise VacateError(jobs_still_run(pod.key for pod in jobs))
        blocker: Blocker | None = None

        async def passes() -> bool:
            nonlocal blocker
            if blocker:
                await asyncio.sleep(_PREFLIGHT_SECONDS)
            if blocker := cache.preflight(node, config):
                if blocker.action == "fail":
                    raise VacateError(blocker.message)
                self._waits(blocker.message, blocker.pdbs)
            return not blocker

        if not await until(passes, cache.pods, cache.pdbs, within=config.timeout or math.inf) and blocker:
            raise VacateError(
                f"timed out after {format_duration(config.timeout)}, with no pod evicted: {blocker.message}"
            )
        self._waits("", ())

    def _on_event(self, event: Event) -> None:
        if event.type == "terminating":
            self._evicted += 1
            fields = {"maintenance": self._item.name, "node": event.node, "pod": event.pod}
            log.info("%s pod", event.code.lower(), extra={"fields": fields})
        elif event.code == "PastBudget" or (event.type == "warning" and event.code in _RECORDED):
            message = f"{event.pod}: {event.message}" if event.pod else event.message
            self._cache.recorder.node(event.node, event.code, message, warning=True)

    def _waits(self, message: str, pdbs: Sequence[str]) -> None:
        self._show(message)
        self._blocked_on(pdbs)

    def _blocked_on(self, pdbs: Sequence[str]) -> None:
        now = monotonic()
        for pdb in {*self._blocking, *pdbs}:
            metrics.BLOCKED.labels(pdb).inc(now - self._counted_until if pdb in self._blocking else 0)
        self._blocking, self._counted_until = pdbs, now

    async def _count_blocked_time(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._blocked_on(self._blocking)
