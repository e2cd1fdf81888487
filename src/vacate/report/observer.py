"""Watches pods while a drain or a roll runs, and makes its report."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Literal

import msgspec

from vacate.api.maintenance import LostWork
from vacate.clock import utcnow
from vacate.drain.events import Event
from vacate.errors import MissingPermissionError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import DEPLOYMENTS, PODS, STATEFUL_SETS
from vacate.kube.objects import Object, Pod, Slim
from vacate.report.figures import Figures, Gap, Outcome, Run
from vacate.report.file import Report
from vacate.report.nodes import NodeLog
from vacate.report.runs import joined
from vacate.report.workloads import ReadyCounts
from vacate.roll.events import RollEvent
from vacate.tasks import Wakeup, gather, until
from vacate.tenants.index import Tenants
from vacate.tenants.losses import Losses
from vacate.tenants.tenancy import follow_tenants
from vacate.tenants.work import added_up

if TYPE_CHECKING:
    from vacate.roll.rollout import Roll

WAIT_SECONDS = 30.0  # for replacements, at the end
_SCHEDULER_SECONDS = 11.0  # its longest back-off is 10 s, so that long after an uncordon "unschedulable" may be stale
_SHORTEST_GAP = 1.0
_MOST_UIDS = 32


class _Replicas(Slim):
    replicas: int = 1


class _Scaled(Object):
    spec: _Replicas = msgspec.field(default_factory=_Replicas)


_SCALED = {"deployment": DEPLOYMENTS.decoded_as(_Scaled), "statefulset": STATEFUL_SETS.decoded_as(_Scaled)}


class Observer:
    """Give it every event of the run. It has a report at any time, also if `watching` never began."""

    def __init__(self, command: Literal["drain", "roll"]) -> None:
        self._command, self._server = command, ""
        self._nodes = NodeLog(rolling=command == "roll")
        self._counts: ReadyCounts | None = None
        self._pods: Informer[Pod] | None = None
        self._lost: list[tuple[float, float]] = []
        self._resumed = False
        self._started = utcnow()
        self._ended: tuple[datetime, Outcome, str] | None = None
        self._watched_until: datetime | None = None
        self._roll: Roll | None = None
        self._tenants: tuple[Tenants, Losses] | None = None  # of a drain; a roll counts its own losses
        self._missing: set[str] = set()
        self._earlier: Figures | None = None
        self.has_started_node = False
        self.changed = Wakeup()

    def on_event(self, event: Event | RollEvent) -> None:
        if self._roll and event.type in ("paused", "started"):
            self._nodes.add_waits(self._roll.admitter.waits, event.time)
        self._nodes.add(event)
        if self._tenants and isinstance(event, Event):
            self._count_losses(event, *self._tenants)
        self.has_started_node |= event.type == "started"
        if event.type == "completed":
            self.end("completed")
        elif event.type == "stopped":
            self.end("paused", event.message or "it has taken as many nodes as --pause-after allows")
        if event.type != "output":
            self.changed.set()

    def follow(self, roll: "Roll") -> None:
        """Take in its nodes as earlier runs left them, and from now on the work that its drains lose."""
        self._roll, fleet, tell_roll = roll, roll.fleet, roll.fleet.on_lost_work
        self._server, self._missing = fleet.client.server, fleet.missing
        omitted = {name: state for name in fleet.omitted if (state := fleet.stored(name))}
        for name, state in (fleet.states | omitted).items():
            self._nodes.add_stored(name, state)
            self._resumed |= state.is_done or state.is_begun or bool(state.pods_moved)
        for name in self._missing:
            self._nodes.add_missing(name)
            self._resumed = True
        for name, code in (fleet.omitted | dict.fromkeys(self._missing & {*fleet.options.exclude}, "Excluded")).items():
            self._nodes.omit(name, code)

        def on_lost_work(name: str, lost: Sequence[LostWork]) -> None:
            self._nodes.add_lost_work(name, lost)  # not read from its state, which goes with a deleted Node
            tell_roll(name, lost)

        fleet.on_lost_work = on_lost_work

    def add_earlier(self, earlier: Figures) -> None:
        """From now on the report covers the runs of this one too."""
        self._earlier = earlier
        self._nodes.add_earlier(earlier.nodes, earlier.watched_until)

    def _count_losses(self, event: Event, tenants: Tenants, losses: Losses) -> None:
        if event.type == "queued" and self._pods and (pod := self._pods.get(event.pod)):
            tenants.note_evicting(pod)  # several pods of one Job may together use up its retries
        if lost := list(filter(None, [losses.caused_by(event)])):
            self._nodes.add_lost_work(event.node, lost)

    def _on_outage(self, workload: str, node: str) -> None:
        self.changed.set()
        if self._roll:
            self._roll.note_harm("outage", f"{workload} lost its last Ready pod, on node {node}")

    def end(self, outcome: Outcome, message: str = "") -> None:
        """The work is over. The first word counts."""
        self._ended = self._ended or (utcnow(), outcome, message)

    def end_drains(self, outcomes: Mapping[str, object]) -> None:
        errors = [f"node {name}: {error}" for name, error in outcomes.items() if isinstance(error, Exception)]
        self.end("failed" if errors else "completed", "\n".join(errors))

    def fail(self, error: BaseException) -> None:
        self.end("failed", str(error)) if isinstance(error, Exception) else self.end("interrupted")

    @asynccontextmanager
    async def reporting(self, on_report: Callable[[Report], object]) -> AsyncIterator[None]:
        """Hand over the report on leaving, however the work ends."""
        try:
            yield
        except BaseException as error:
            self.fail(error)
            raise
        finally:
            self.end("interrupted")
            on_report(self.report())

    @asynccontextmanager
    async def watching(self, client: Client, pods: Informer[Pod] | None = None) -> AsyncIterator[None]:
        """`pods` is a roll's, and holds all of the cluster's."""
        self._server = client.server
        async with AsyncExitStack() as stack:
            if pods is None:
                pods = await stack.enter_async_context(Informer(client, PODS))
                tenants, _ = await stack.enter_async_context(follow_tenants(client, pods))
                self._tenants = tenants, Losses(tenants, pods)
            counts = ReadyCounts(pods, self._nodes.in_progress, self._on_outage)
            await gather(_follow_replicas(stack, client, kind, counts) for kind in _SCALED)
            self._pods, self._counts, self._started = pods, counts, utcnow()
            counts.begin()
            stack.enter_context(pods.listen(counts.on_pod))
            pods.on_gap = self._note_gap
            try:
                yield
            except BaseException as error:
                self.fail(error)
                raise
            finally:
                self._watched_until = utcnow()
                if pods.lost_at:
                    self._note_gap(pods.lost_at, self._watched_until.timestamp())

    async def wait_for_replacements(self, on_wait: Callable[[list[str]], None] = lambda names: None) -> None:
        """Go on watching while some are starting, for `WAIT_SECONDS` at most. `on_wait` is told of them once."""
        told = False

        def all_started() -> bool:
            nonlocal told
            if not self._counts or self._pods is None or self._pods.error:
                return True
            uncordon = self._nodes.last_uncordon
            recent = uncordon is not None and utcnow() - uncordon < timedelta(seconds=_SCHEDULER_SECONDS)
            if (names := self._counts.starting(unschedulable_too=recent)) and not told:
                on_wait(names)
                told = True
            return not names

        await until(all_started, every=0.05, within=WAIT_SECONDS)  # on a busy cluster, not once for every pod

    def report(self) -> Report:
        finished, outcome, message = self._ended or (utcnow(), "running", "")
        end = max(finished, self._watched_until or utcnow())
        fleet = self._roll.fleet if self._roll else None
        for name in self._missing - fleet.missing if fleet and fleet.options.expect_replacement else ():
            self._nodes.note_replaced(name)
        nodes = self._nodes.reports(end)
        earlier = {item.object for item in self._earlier.workloads} if self._earlier else ()
        started = min([self._started, *(at for node in nodes if (at := node.cordoned_at or node.returned_at))])
        gaps = list(self._gaps())
        if self._resumed:
            why = "before this run resumed the roll"
            gaps.insert(0, Gap(start=started, end=self._started, code="EarlierRun", message=why))
        report = Report(
            command=self._command,
            outcome=outcome,
            started_at=started,
            finished_at=finished,
            seconds_waited=round((end - finished).total_seconds(), 3) if self._counts else 0,
            message=message,
            server=self._server,
            nodes=nodes,
            workloads=self._counts.reports(end, earlier) if self._counts else (),
            not_watched=tuple(gaps),
            lost_work=tuple(added_up(item for node in nodes for item in node.lost_work)),
        )
        if fleet:
            report = msgspec.structs.replace(
                report,
                roll=fleet.name,
                version=fleet.options.version,
                node_uids=tuple(sorted(node.uid for node in fleet.nodes.values())[:_MOST_UIDS]),
                runs=(Run(started_at=self._started, finished_at=finished, outcome=outcome, message=message),),
            )
        return joined(self._earlier, report, has_watched=bool(self._counts)) if self._earlier else report

    def _note_gap(self, start: float, end: float) -> None:
        start = max(start, self._started.timestamp())
        if self._lost and start - self._lost[-1][1] < _SHORTEST_GAP:
            start = self._lost.pop()[0]
        self._lost.append((start, end))

    def _gaps(self) -> Iterable[Gap]:
        for span in self._lost:
            start, end = (datetime.fromtimestamp(moment, UTC) for moment in span)
            if span[1] - span[0] >= _SHORTEST_GAP:
                yield Gap(start=start, end=end, code="WatchLost", message="the watch on pods was broken or forbidden")


async def _follow_replicas(stack: AsyncExitStack, client: Client, kind: str, counts: ReadyCounts) -> None:
    def on_change(old: _Scaled | None, new: _Scaled | None) -> None:
        if item := new or old:
            counts.set_replicas(f"{kind}/{item.key}", new.spec.replicas if new and not new.terminating else 0)

    with suppress(MissingPermissionError):  # a roll has never needed this permission, so the pods are counted instead
        informer = await stack.enter_async_context(Informer(client, _SCALED[kind]))
        stack.enter_context(informer.listen(on_change))
        for item in informer.values():
            on_change(None, item)
