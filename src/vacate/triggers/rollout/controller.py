"""Keeps a rollout's stage up to date, records each node's result, and requests the nodes that may start."""

import math
import time
from collections.abc import Collection
from datetime import datetime

import msgspec

from vacate.admission.halts import Stage, Standing, stage_of
from vacate.admission.index import PoolIndex
from vacate.admission.pools import read_pool
from vacate.api.keys import PROGRESS_PREFIX
from vacate.api.maintenance import Maintenance, Step, was_not_ready
from vacate.api.pool import MaintenancePool, emergency_stop
from vacate.api.results import NodeResult, read_result
from vacate.api.triggers import RolloutTrigger
from vacate.clock import monotonic, unix_time, utcnow
from vacate.durations import parse_duration
from vacate.health.back import Before
from vacate.health.watch import WATCH_SECONDS, Damage, FinishedNodes
from vacate.kube.objects import Node, NodeMeta, node_of
from vacate.triggers.context import Controller
from vacate.triggers.memory import digest
from vacate.triggers.requests import has_started_steps
from vacate.triggers.rollout.decide import (
    decide,
    result,
    rule_problem,
    shows_version,
    standing,
    status_of,
)
from vacate.triggers.rollout.forecast import expected_end
from vacate.waits import Code

_FORECAST_SECONDS = 60  # the end moves by itself while a node waits
_FORECAST_SHARE = 0.01  # of one core: a forecast goes through every node that is left


class RolloutController(Controller[RolloutTrigger]):
    windowed = True
    steers = True

    async def start(self) -> None:
        context, cache, spec = self.context, self.cache, self.spec
        context.require(rule_problem(spec, self.template))
        canary = None if spec.canary == 1 else spec.canary
        self.template = msgspec.structs.replace(self.template, version=spec.version, canary=canary)
        context.check_template(self.template)
        self._key, self._soak = PROGRESS_PREFIX + context.rule.name, parse_duration(spec.soak)
        self._selector = digest(str(context.rule.spec.node_selector))
        self._nodes: dict[str, Standing] = {}
        self._soaked: dict[str, Standing] = {}  # canaries that went after their soak, which is not repeated
        for gone_at, annotations in context.machines.gone() if self._soak else ():
            done = read_result(Node(NodeMeta(annotations=annotations)), self._key)
            if done.version == spec.version and not was_not_ready(done.baseline):
                self._note_gone(Standing("Done", finished_at=done.finished_at), gone_at)
        self._stage, self._damage = Stage(), Damage()
        self._watched_since: datetime | None = None  # None: the rollout has ended
        timeout = parse_duration((self.template.steps or (Step(action=""),))[-1].timeout)
        self._watch = FinishedNodes(
            cache.nodes, cache.pods, self._before_of, self._is_untouched, timeout, self._suspect
        )
        context.enter(self._watch.following())
        context.report.rollout = status_of(spec.version, ())
        self._started: dict[str, datetime] = {}  # when each node was admitted for this version
        self._pools: PoolIndex | None = None  # built when a forecast needs it
        self._end: datetime | None = None
        self._forecast_due = self._forecast_allowed = 0.0
        context.listen(cache.nodes, self._node_changed)
        context.listen(cache.pools, self._pool_changed)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if self._pools:
            self._pools.node_changed(old, new)

    def _pool_changed(self, old: MaintenancePool | None, new: MaintenancePool | None) -> None:
        if (old and (old.spec, old.annotations)) != (new and (new.spec, new.annotations)):
            self._pools, self._forecast_due = None, 0
            self.context.enqueue()

    def _note_gone(self, own: Standing, unix_seconds: float) -> None:
        is_wanted = self._soak and own.state == "Done" and own.selected and len(self._soaked) < self.spec.canary
        if is_wanted and own.finished_at and own.finished_at.timestamp() + self._soak <= unix_seconds:
            self._soaked[f"gone/{len(self._soaked)}"] = own

    def _before_of(self, name: str) -> Before | None:
        since, done = self._watched_since, read_result(self.cache.nodes.get(name), self._key)
        if not (since and done.finished_at and done.finished_at >= since):
            return None
        expected = self.template.expect_changes or ()
        return Before(daemon_sets=done.daemon_sets, baseline=done.baseline, expect_changes=expected)

    def _is_untouched(self, name: str) -> bool:
        own, item = self._nodes.get(name), self.context.maintenance(name)
        if not (own and own.selected):
            return False
        return own.state == "Todo" or (own.state == "Started" and not (item and has_started_steps(item)))

    def _suspect(self) -> None:
        if self._watched_since:
            self.context.enqueue()

    def observe(self, names: Collection[str]) -> None:
        changed, version = False, self.spec.version
        for name in names:
            node, item, before = self.cache.nodes.get(name), self.context.maintenance(name), self._nodes.pop(name, None)
            progress, workloads = read_result(node, self._key), None
            if node or item:
                was_selected = progress.version == version and progress.selector == self._selector
                self._nodes[name] = standing(
                    version,
                    node,
                    item,
                    progress,
                    selected=was_selected or self.context.selects(node),
                    soaks=bool(self._soak),
                    is_current=shows_version(node, self.spec.version_from, version),
                    has_pod_to_await=bool(item and item.status.phase == "Pending" and self.context.costs.of(name)[0]),
                )
                workloads = progress.workloads if progress.version == version else None
                workloads = item.status.workloads if item and item.spec.version == version else workloads
            self._note_start(name, progress, item)
            if before and not node:
                self._note_gone(before, unix_time())
            own = self._nodes.get(name)
            self._watch.set_node(name, workloads, is_finished=bool(own and own.selected and own.state == "Done"))
            changed |= before != own
        if changed:
            self._watched_since = self._began()
            self._advance(self._look())

    def _note_start(self, name: str, progress: NodeResult, item: Maintenance | None) -> None:
        own, before = self._nodes.get(name), self._started.pop(name, None)
        start = item.status.started_at if item and own and own.state == "Started" else None
        if own and own.state == "Done":
            start = progress.started_at
        if start:
            self._started[name] = start
        if start != before:
            self._forecast_due = 0

    def _forecast(self) -> float | None:
        """Bring the expected end up to date if that is due. Return the seconds until it next is."""
        cache, report, began = self.cache, self.context.report, monotonic()
        if began < (due := max(self._forecast_due, self._forecast_allowed)):
            return due - began if due < math.inf else None
        now, end, cpu = utcnow(), None, time.thread_time()
        is_running = bool(self._watched_since and self._started) and not self.context.dry_run
        if is_running and not emergency_stop(cache.pools.values()):
            self._pools = self._pools or PoolIndex(map(read_pool, cache.pools.values()), {}, cache.nodes.values())
            end = expected_end(self._nodes, self._started, self._stage, self._soak, self._pools, now)
        if not (end and self._end and abs(end - self._end) < (end - now) / 100):  # not worth a write
            self._end = end and end.replace(microsecond=0)
            report.rollout = status_of(self.spec.version, self._nodes.values(), self._end)
            report.changed()
        self._forecast_due = began + _FORECAST_SECONDS if is_running else math.inf
        self._forecast_allowed = began + (time.thread_time() - cpu) / _FORECAST_SHARE
        return _FORECAST_SECONDS if is_running else None

    def _began(self) -> datetime | None:
        """A node that joins after the rollout has ended is not held up by what has become of the others since."""
        left = (name for name, own in self._nodes.items() if own.selected and own.state not in ("Done", "Released"))
        created = (node.metadata.creation_timestamp for name in left if (node := self.cache.nodes.get(name)))
        is_damaged = (damage := self._look()).nodes or damage.workloads
        return min(filter(None, created), default=self._watched_since if is_damaged else None)

    def _look(self) -> Damage:
        return self._watch.damage() if self.spec.canary and self._watched_since else Damage()

    def _advance(self, damage: Damage) -> None:
        context, report, spec, old = self.context, self.context.report, self.spec, self._stage
        new = self._stage = stage_of(
            self._nodes | self._soaked if self._soaked else self._nodes,
            utcnow(),
            canary=spec.canary,
            soak=self._soak,
            chosen=old.first,
            damaged=damage.nodes,
            costs=context.costs,
        )
        holds_back = damage.workloads != self._damage.workloads
        self._damage, failing = damage, next(filter(damage.has_failed, damage.workloads), None)
        is_damaged = damage.nodes and new.wait and new.wait.code in (Code.Halted, Code.Unproved) and not new.first
        self.cache.report_damage(context.rule.name, new.wait if is_damaged else None, damage)
        report.problem("Halted", str(new.wait) if new.halted else "")
        report.problem("WorkloadFails", str(damage.workloads[failing]) if failing else "")
        is_over = all(own.state in ("Done", "Released") or not own.selected for own in self._nodes.values())
        self._end, self._forecast_due = None if new.halted or is_over else self._end, 0
        report.rollout = status_of(spec.version, self._nodes.values(), self._end)
        held = (name for name, own in self._nodes.items() if own.selected and own.state == "Todo")
        report.held_back = {new.wait.code: sum(name not in new.first for name in held)} if new.wait else {}
        report.waiting = new.wait.message if new.wait and not new.halted else ""
        report.changed()
        context.enqueue(
            *sorted(new.first ^ old.first), *sorted((new.soaking ^ old.soaking) | (new.damaged ^ old.damaged))
        )
        if holds_back or (not old.wait, not old.halted) != (not new.wait, not new.halted):
            context.enqueue_all()

    async def reconcile_rule(self) -> float | None:
        end, damage = self._stage.wait and self._stage.wait.until, self._look()
        # No change to a Node says that another has become free of the pods that postponed it.
        needs_canary = any(self.context.costs.of(name)[0] for name in self._stage.first)
        if needs_canary or damage != self._damage or (end and end <= utcnow()):
            self._advance(damage)
            self._watched_since = self._began()
        pauses = [WATCH_SECONDS] if self._watched_since and self.spec.canary else []
        if (wait := self._stage.wait) and wait.until:
            pauses.append((wait.until - utcnow()).total_seconds())
        if pause := self._forecast():
            pauses.append(pause)
        return min(pauses, default=None)

    async def reconcile(self, name: str) -> None:
        context, node, item = self.context, self.cache.nodes.get(name), self.context.maintenance(name)
        if (
            node
            and not context.dry_run
            and (new := result(node, item, read_result(node, self._key), utcnow(), self._selector))
        ):
            await context.annotate_node(node, {self._key: msgspec.json.encode(new).decode()})
            return  # the change brings the node back here
        # A dry run makes no progress, so it lists every node that is due, and not only the canaries.
        stage = Stage() if context.dry_run and not self._stage.halted else self._stage
        own = self._nodes.get(name, Standing("Todo", selected=False))
        held_back = self._damage.workload_wait(self.cache.pods.by(node_of, name) if self._damage.workloads else ())
        await context.apply(name, decide(name, node, item, own, stage, self.template, held_back))
