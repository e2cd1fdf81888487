"""Watches the nodes that an update has finished, for damage that shows late."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from vacate.api.keys import HELD_BY
from vacate.api.maintenance import Baseline, WorkloadsBefore
from vacate.clock import utcnow
from vacate.drain.filters import daemon_set_of
from vacate.drain.workloads import WorkloadId, is_replaced, workload_of
from vacate.health.back import Before, why_not_back
from vacate.health.comparison import if_intended, is_expected, worsened
from vacate.kube.informer import Informer
from vacate.kube.objects import Node, Pod, find_condition, node_of
from vacate.nodes.rules import is_fenced_off, why_being_removed
from vacate.waits import Code, Wait

WATCH_SECONDS = 2.0  # time alone makes a pod late, or a recovery lasting
_STABLE_SECONDS = 30.0  # a pod in a crash loop is Ready in between
_REMEMBERED = timedelta(hours=1)  # a failure whose pod has gone, as when its surge was undone
_STARTING = timedelta(seconds=10)  # a pod that is deleted sooner has shown nothing
_TOGETHER = timedelta(minutes=5)  # older trouble on another node has another cause


def _digest(pod: Pod) -> str:
    """Of its controller. A Deployment's next ReplicaSet is another, since its template may be what is broken."""
    owner = pod.controller
    return f"{zlib.crc32(f'{pod.namespace}/{owner.kind}/{owner.name}'.encode()):08x}" if owner else ""


def workloads_before(pods: Iterable[Pod], earlier: WorkloadsBefore | None) -> WorkloadsBefore | None:
    """Call before a drain, and store the result. `earlier` is from an attempt that has moved some of the pods."""
    served = [pod for pod in pods if is_replaced(pod) and not (pod.terminating or pod.finished)]
    ready = {_digest(pod) for pod in served if pod.ready}.union(earlier.ready.split() if earlier else ())
    unready = earlier.unready if earlier else " ".join(sorted(_digest(pod) for pod in served if not pod.ready))
    return WorkloadsBefore(ready=" ".join(sorted(ready)), unready=unready) if ready or unready else None


class Damage(msgspec.Struct, frozen=True):
    """A wait has the code `Unproved` while it is about a pod that may yet start. Then no drain is given up for it."""

    nodes: Mapping[str, Wait] = {}
    workloads: Mapping[WorkloadId, Wait] = {}  # each is the only one to fail on its nodes
    unrelated: frozenset[WorkloadId] = frozenset()  # these fail on untouched nodes too

    def workload_wait(self, pods: Iterable[Pod]) -> Wait | None:
        """Why a node with these pods is held back."""
        found = (self.workloads.get(workload) for pod in pods if pod.healthy and (workload := workload_of(pod)))
        return next(filter(None, found), None) if self.workloads else None

    def excuses(self, workload: WorkloadId) -> bool:
        """Whether its pods say nothing about the update, so that no node need wait for them."""
        return workload in self.unrelated or self.has_failed(workload)

    def has_failed(self, workload: WorkloadId) -> bool:
        return workload in self.workloads and self.workloads[workload].code is not Code.Unproved


class _Failure(NamedTuple):
    pod: Pod
    cause: str
    is_certain: bool
    since: datetime
    last_seen: datetime


@dataclass
class _Proof:
    """A pod that waits on a finished node holds the update back. A scale-down takes it first, and must not end that."""

    is_given: bool = False
    waiting_since: datetime | None = None
    lost: dict[str, tuple[str, datetime]] = field(default_factory=dict)  # by node: which pod was deleted, and when

    def note(self, old: Pod | None, new: Pod | None, now: datetime) -> None:
        if any(pod and pod.ready for pod in (old, new)):
            self.is_given, self.lost = True, {}
            return
        self.waiting_since = self.waiting_since or now
        if old and not old.terminating and (not new or new.terminating) and now >= self.waiting_since + _STARTING:
            self.lost[node_of(old)] = old.key, now

    def missing(self, now: datetime) -> dict[str, Wait]:
        self.lost = {name: (key, at) for name, (key, at) in self.lost.items() if now < at + _REMEMBERED}
        fix = "Start a pod there, to show that it works"
        return {
            name: Wait(Code.Unproved, f"no pod has become Ready there, and {key} was deleted as it waited", fix)
            for name, (key, _) in self.lost.items()
        }


class FinishedNodes:
    """`before_of` has the watched nodes' state before the update, and `is_untouched` the nodes still to do.

    `timeout` is how long a pod may take to start. `on_suspicion` is called when `damage` is worth calling.
    """

    def __init__(
        self,
        nodes: Informer[Node],
        pods: Informer[Pod],
        before_of: Callable[[str], Before | None],
        is_untouched: Callable[[str], bool],
        timeout: float,
        on_suspicion: Callable[[], None],
    ) -> None:
        self._nodes, self._pods, self._before_of, self._is_untouched = nodes, pods, before_of, is_untouched
        self._patience = 0.8 * timeout or math.inf  # so that the watch has its say before a wait times out
        self._on_suspicion = on_suspicion
        self._finished: set[str] = set()
        self._moved: set[str] = set()  # digests
        self._unready_before: dict[str, str] = {}  # by node
        self._outdated: set[str] = set()
        self._worse: dict[str, dict[str, Wait]] = {}  # by node, and then as from `worsened`
        self._failures: dict[str, _Failure] = {}  # by the pod's UID
        self._proof = _Proof()
        self._unrelated: set[WorkloadId] = set()
        # By UID. What happened before the watch began is unknown, so a running pod may have been Ready.
        running = (pod for pod in pods.values() if pod.status.phase == "Running" and not (pod.ready or pod.terminating))
        self._lost_readiness = {pod.uid: workload_of(pod) for pod in running}

    @contextmanager
    def following(self) -> Iterator[None]:
        with self._nodes.listen(self._node_changed), self._pods.listen(self._pod_changed):
            yield

    def set_node(self, name: str, workloads: WorkloadsBefore | None, *, is_finished: bool) -> None:
        if workloads:
            self._moved.update(workloads.ready.split())
            if workloads.unready:
                self._unready_before[name] = workloads.unready
        if is_finished != (name in self._finished):
            self._finished ^= {name}
            self._outdated.add(name)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if (node := new or old) and node.name in self._finished:
            self._outdated.add(node.name)
            self._on_suspicion()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if not (pod := new or old):
            return
        if not new or new.ready or new.terminating:
            self._lost_readiness.pop(pod.uid, None)
        elif old and old.ready:
            self._lost_readiness[pod.uid] = workload_of(pod)
            self._note_if_unrelated(pod)
        if node_of(pod) in self._finished:
            self._outdated.add(node_of(pod))
            if _digest(pod) in self._moved and not self._proof.is_given:
                self._proof.note(old, new, utcnow())
            has_failed = new and new.status.phase == "Failed" and old and not (old.finished or new.terminating)
            if has_failed and (node := self._nodes.get(node_of(pod))) and not why_being_removed(node):
                self._note(pod, utcnow())  # at once, as its controller may delete it
            if pod.uid in self._lost_readiness or pod.cannot_start or self._worse or self._failures or self._proof.lost:
                self._on_suspicion()

    def _note_if_unrelated(self, pod: Pod) -> None:
        """At once: its pods on untouched nodes are the evidence, and the next drain takes them away."""
        workload = workload_of(pod)
        if workload and workload not in self._unrelated and self._is_untouched(node_of(pod)):
            untouched = self._on_untouched_nodes(self._pods.by(workload_of, workload))
            if 2 * sum(item.uid in self._lost_readiness for item in untouched) > len(untouched):
                self._unrelated.add(workload)

    def _on_untouched_nodes(self, pods: Iterable[Pod]) -> list[Pod]:
        placed = (pod for pod in pods if not (pod.finished or pod.terminating) and self._is_untouched(node_of(pod)))
        return [pod for pod in placed if (node := self._nodes.get(node_of(pod))) and node.ready]

    def damage(self) -> Damage:
        now = utcnow()
        names, self._outdated = self._outdated | self._worse.keys(), set()
        for name in names:
            self._look_at(name, now)
        self._failures = {uid: item for uid, item in self._failures.items() if self._still_counts(item, now)}
        self._unrelated = set(filter(self._is_still_down, self._unrelated))
        if not (self._worse or self._failures or self._proof.lost):
            return Damage(unrelated=frozenset(self._unrelated))
        untouched = [node for node in self._nodes.values() if self._is_untouched(node.name)]
        nodes = {
            name: wait
            for name, worse in sorted(self._worse.items())
            for key, wait in reversed(worse.items())
            if not self._is_everywhere(name, key, untouched, now)
        }
        workloads: dict[WorkloadId, Wait] = {}
        for name, failures in self._failures_by_node().items():
            workload, wait = min(failures.items(), key=lambda item: (item[1].code is Code.Unproved, item[0]))
            others = (pod for pod in self._pods.by(node_of, name) if workload_of(pod) != workload)
            is_alone = len(failures) == 1 and workload.kind != "DaemonSet"
            if is_alone and any(pod.healthy and _digest(pod) in self._moved for pod in others):
                message = f"{workload} fails on finished node {name}, so nodes with its pods wait: {wait.message}"
                workloads[workload] = Wait(wait.code, message, wait.fix)
            else:
                nodes.setdefault(name, wait)
        for name, wait in self._proof.missing(now).items():
            if name in self._finished and not any(
                pod.healthy and is_replaced(pod) for pod in self._pods.by(node_of, name)
            ):
                nodes.setdefault(name, wait)
        return Damage(nodes, workloads, frozenset(self._unrelated))

    def _is_still_down(self, workload: WorkloadId) -> bool:
        pods = [pod for pod in self._pods.by(workload_of, workload) if not (pod.finished or pod.terminating)]
        return 2 * sum(pod.ready for pod in pods) <= len(pods) > 0

    def _look_at(self, name: str, now: datetime) -> None:
        node, before = self._nodes.get(name), self._before_of(name) if name in self._finished else None
        if not (node and before):
            self._worse.pop(name, None)
            return
        is_theirs = why_being_removed(node) or (node.cordoned and HELD_BY in node.annotations)
        if is_theirs and not is_fenced_off(node):
            return  # someone else's work says nothing about the update, for better or for worse
        pods, expected = self._pods.by(node_of, name), before.expect_changes
        worse = {}
        if wait := why_not_back(node, Before(), heard=True):
            worse = {"Ready" if wait.code is Code.NotReady else "NetworkUnavailable": wait}
        elif before.baseline:
            worse = worsened(before.baseline, node, pods, expected, is_replacement=before.expect_replacement)
        if worse:
            self._worse[name] = worse
        else:
            self._worse.pop(name, None)
        for pod in (pod for pod in pods if node.ready and not (pod.ready or pod.terminating or pod.finished)):
            self._outdated.add(name)
            self._note(pod, now)

    def _note(self, pod: Pod, now: datetime) -> None:
        before, workload = self._before_of(node_of(pod)), workload_of(pod)
        if not (before and workload) or is_expected(f"{workload.namespace}/{workload.name}", before.expect_changes):
            return
        is_watched = daemon_set_of(pod) in before.daemon_sets or _digest(pod) in self._moved
        if is_watched and (failure := self._failure_of(pod, now)):
            known = self._failures.get(pod.uid, failure)
            is_certain = known.is_certain or failure.is_certain
            self._failures[pod.uid] = known._replace(pod=pod, is_certain=is_certain, last_seen=now)

    def _failure_of(self, pod: Pod, now: datetime) -> _Failure | None:
        if pod.ready or pod.terminating:
            return None
        since = pod.status.ready_changed or pod.metadata.creation_timestamp or now
        age = (now - since).total_seconds()
        if pod.status.phase == "Failed":
            return _Failure(pod, f"has failed ({pod.status.reason or 'its containers ended'})", True, since, now)
        if pod.uid in self._lost_readiness:
            return _Failure(pod, "is no longer Ready", True, since, now)
        if pod.cannot_start:
            return _Failure(pod, f"cannot start ({pod.cannot_start})", age >= self._patience / 4, since, now)
        return _Failure(pod, "has not become Ready", True, since, now) if age >= self._patience else None

    def _still_counts(self, failure: _Failure, now: datetime) -> bool:
        old, name, age = failure.pod, node_of(failure.pod), now - failure.last_seen
        node, pod = self._nodes.get(name), self._pods.get(old.key)
        if not (node and name in self._finished and self._before_of(name)):
            return False
        if why_being_removed(node):
            return failure.is_certain
        if pod and pod.uid == old.uid and not (pod.terminating or pod.finished):
            return not pod.ready or (
                failure.is_certain and age.total_seconds() < min(_STABLE_SECONDS, self._patience / 4)
            )
        siblings = [item for item in self._pods.by(workload_of, workload_of(old)) if not item.finished]
        has_started_since = (
            item.healthy and node_of(item) in self._finished and (item.ready_since or now) > failure.since
            for item in siblings
        )
        return failure.is_certain and bool(siblings) and age < _REMEMBERED and not any(has_started_since)

    def _failures_by_node(self) -> dict[str, dict[WorkloadId, Wait]]:
        """Without those that were there before, or that show on untouched nodes too."""
        by_workload: defaultdict[WorkloadId, list[_Failure]] = defaultdict(list)
        for failure in sorted(self._failures.values(), key=lambda item: (item.is_certain, item.pod.key)):
            if workload := workload_of(failure.pod):
                by_workload[workload].append(failure)
        unready_before = Counter(digest for text in self._unready_before.values() for digest in text.split())
        found: defaultdict[str, dict[WorkloadId, Wait]] = defaultdict(dict)
        for workload, failures in by_workload.items():
            present = [item for item in failures if (pod := self._pods.get(item.pod.key)) and pod.uid == item.pod.uid]
            was_broken = max(1, len(present)) <= unready_before[_digest(failures[0].pod)]
            if was_broken or workload in self._unrelated or self._fails_everywhere(workload, failures):
                continue
            for pod, cause, is_certain, *_ in failures:
                code, fix = Code.WorkloadFails if is_certain else Code.Unproved, if_intended(workload.name)
                found[node_of(pod)][workload] = Wait(code, f"pod {pod.key} {cause}", fix)
        return found

    def _fails_everywhere(self, workload: WorkloadId, failures: Collection[_Failure]) -> bool:
        now, pods = utcnow(), [pod for pod in self._pods.by(workload_of, workload) if not pod.finished]
        earliest = min(item.since for item in failures) - _TOGETHER
        untouched = self._on_untouched_nodes(pods)
        # An agent that has long been broken on one node says nothing about another. A moved workload's pod does.
        is_agent = workload.kind == "DaemonSet"
        others = (self._failure_of(pod, now) for pod in untouched)
        also = sum(item.since >= earliest or not is_agent for item in others if item)
        return _is_alike(len(failures), sum(node_of(pod) in self._finished for pod in pods), also, len(untouched))

    def _is_everywhere(self, name: str, key: str, untouched: Collection[Node], now: datetime) -> bool:
        def began(node: Node | None) -> datetime:
            condition = node and find_condition(node.status.conditions, key)
            return (condition and condition.last_transition_time) or now

        # Against a node that had no problem and no taint, and that offered nothing.
        healthy = Baseline(conditions={"Ready": "True"})
        earliest = began(self._nodes.get(name)) - _TOGETHER
        also = sum(began(node) >= earliest and key in worsened(healthy, node, (), ()) for node in untouched)
        return _is_alike(sum(key in worse for worse in self._worse.values()), len(self._finished), also, len(untouched))


def _is_alike(here: int, of_finished: int, there: int, of_untouched: int) -> bool:
    """One dead node among the untouched must not excuse any number of dead ones among the finished."""
    return there > 0 and (there >= here or 2 * there * of_finished >= here * of_untouched)
