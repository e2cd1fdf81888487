"""Fleet work's dealings with tenants: it follows their pods and Jobs, and drains so as to spare and tell them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime

from vacate.api.maintenance import LostWork
from vacate.clock import utcnow
from vacate.drain.config import DrainConfig
from vacate.drain.events import Event, OnEvent
from vacate.drain.filters import Facts, classify
from vacate.errors import MissingPermissionError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import JOBS
from vacate.kube.objects import Node, Pod, Template, Workload, node_of
from vacate.kube.recorder import Recorder
from vacate.tasks import stop, until
from vacate.tenants.events import Cause, Notice, PodEvents
from vacate.tenants.index import NOTHING, Stake, Tenants, has_stake
from vacate.tenants.losses import Losses
from vacate.waits import Wait

_EVENTS_A_SECOND = 50
_LOOK_SECONDS = 0.25
_NO_TEMPLATE = Template()


class _Job(Workload):
    """Only what says whether it survives an eviction: a cluster may keep many thousands."""

    def __post_init__(self) -> None:
        meta = self.metadata
        self.spec.template, self.status.conditions = _NO_TEMPLATE, ()
        meta.labels, meta.annotations, meta.owner_references = {}, {}, ()


class _PostponedError(Exception):
    pass


@asynccontextmanager
async def follow_tenants(client: Client, pods: Informer[Pod]) -> AsyncIterator[tuple[Tenants, str]]:
    """The last is why Jobs cannot be read, or ""."""
    async with AsyncExitStack() as stack:
        try:
            jobs = await stack.enter_async_context(Informer(client, JOBS.decoded_as(_Job)))
        except MissingPermissionError as error:
            tenants, problem = Tenants(pods.values(), lambda key: None), str(error)
        else:
            tenants, problem = Tenants(pods.values(), jobs.get), ""
            stack.enter_context(jobs.listen(tenants.job_changed))
        stack.enter_context(pods.listen(tenants.pod_changed))
        yield tenants, problem


class Tenancy:
    def __init__(self, pods: Informer[Pod], tenants: Tenants, events: PodEvents, no_jobs: str) -> None:
        self._pods, self.tenants, self.events = pods, tenants, events
        self.unchecked = no_jobs and f"an eviction may fail a Job for good, because {no_jobs}"

    def stake(self, node: Node, config: DrainConfig) -> Stake:
        """On a dead node no pod will be seen to end."""
        return NOTHING if node.unreachable else self.tenants.stake(node.name, config)

    def announce(self, key: str, node: Node, config: DrainConfig, notice: Notice, told_at: datetime | None) -> None:
        """Tell all that a drain would remove or wait for, if the notice counts, and else those that postpone it."""

        def pods() -> list[Pod]:
            if not notice.counts:
                return [item.pod for item in self.stake(node, config).postponers]
            facts, live = Facts(utcnow()), (pod for pod in self._pods.by(node_of, node.name) if not pod.finished)
            return [pod for pod in live if not pod.terminating and classify(pod, facts, config).action != "skip"]

        stake = self.stake(node, config)
        for pod, problem in stake.unreadable:
            self.events.unreadable(pod, problem)
        if notice.counts or stake.postponers:
            self.events.announce(key, notice, pods, told_at)

    async def drain(
        self,
        drain: Callable[[OnEvent], Awaitable[object]],
        cause: Cause,
        postponed: Callable[[], Wait | None],
        on_event: OnEvent,
        on_lost: Callable[[LostWork], None],
    ) -> None:
        """Run the drain of a cordoned node once no pod postpones it. Until then the other pods go on working."""
        leaving: dict[str, Pod] = {}
        losses = Losses(self.tenants, self._pods)

        def watch(event: Event) -> None:
            if event.type == "queued" and (pod := self._pods.get(event.pod)):
                # The scheduler may bind a pod just after the cordon. A pod is queued before its eviction starts.
                if has_stake(pod) and postponed():
                    raise _PostponedError
                leaving[event.pod] = pod
                self.tenants.note_evicting(pod)
            elif event.type == "terminating" and (pod := leaving.get(event.pod)) and not pod.finished:
                self.events.evicted(pod, cause, deleted=event.code == "Deleted")
            if lost := losses.caused_by(event):
                on_lost(lost)
            on_event(event)

        while True:
            await until(lambda: not postponed(), every=_LOOK_SECONDS)
            try:
                await drain(watch)
                return
            except _PostponedError:
                pass
            finally:
                while leaving:
                    self.tenants.note_evicting(leaving.popitem()[1], is_evicting=False)


@asynccontextmanager
async def open_tenancy(
    client: Client, pods: Informer[Pod], on_forbidden: Callable[[str], None]
) -> AsyncIterator[Tenancy]:
    """`pods` holds all of the cluster's. `on_forbidden` is told why an Event could not be written."""
    recorder = Recorder(client, quiet=True, per_second=_EVENTS_A_SECOND, on_forbidden=on_forbidden)
    async with follow_tenants(client, pods) as (tenants, no_jobs), recorder.running():
        events = PodEvents(recorder)
        notices = asyncio.create_task(events.work.run(), name="notices")
        try:
            with pods.listen(events.pod_changed):
                yield Tenancy(pods, tenants, events, no_jobs)
        finally:
            await stop(notices)
