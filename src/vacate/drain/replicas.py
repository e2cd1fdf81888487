"""The pods of one workload, as all the drains of one connection see them: which serve, and which replace which."""

import asyncio
import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import NamedTuple

from vacate.api.keys import SURGED
from vacate.clock import monotonic, utcnow
from vacate.drain import pod_decision
from vacate.drain.pdbs import disruptions_allowed, is_stale, sync_failure
from vacate.drain.readiness import creation_failure, trouble_wait
from vacate.drain.workloads import WorkloadId, is_stateful_set, workload_of
from vacate.durations import format_duration
from vacate.errors import MissingPermissionError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import WORKLOADS
from vacate.kube.objects import Pod, PodDisruptionBudget, Workload, WorkloadSpec, namespace_of
from vacate.tasks import Wakeup
from vacate.text import name_some
from vacate.waits import Code, Wait

_REREAD_SECONDS = 3.0
_RESTART_SECONDS = 900.0  # after that, a member that is down counts as any other broken one


class Restart(NamedTuple):
    """A StatefulSet's member that was Ready when it was evicted."""

    uid: str
    node: str
    at: float


class Replicas:
    def __init__(self, client: Client, workload: WorkloadId, pods: Informer[Pod], restarts: dict[str, Restart]) -> None:
        self._client, self.workload, self._pods, self._restarts = client, workload, pods, restarts
        self.moving = ""  # the UID of the one pod that may go, where they go one at a time
        self.evicted: set[str] = set()  # UIDs that the informer may still show as Ready
        self._replaces: dict[str, str] = {}  # by the UID of a new pod: the UID of the pod that it stands in for
        self._waiters: list[Wakeup] = []
        self._owner: Workload | None = None
        self.wanted: int | None = None  # None: not read yet, or it cannot be
        self._read_at, self._reading = -math.inf, asyncio.Lock()
        # By UID and `ready_since`: when it became Ready, on our clock. The kubelet's is used only for the past.
        now, moment = utcnow(), monotonic()
        self._ready_at: dict[tuple[str, datetime | None], float] = {
            (pod.uid, pod.ready_since): moment - max(0, (now - pod.ready_since).total_seconds())
            for pod in self.all()
            if pod.ready_since
        }

    def all(self) -> list[Pod]:
        if self._pods.error:
            raise self._pods.error
        return self._pods.by(workload_of, self.workload)

    def others(self, pod: Pod) -> list[Pod]:
        """The pod's siblings that are staying."""
        return [item for item in self.all() if item.uid != pod.uid and item.uid not in self.evicted and _stays(item)]

    def available(self, pod: Pod) -> list[Pod]:
        return [item for item in self.others(pod) if self._is_available(item)]

    def _is_available(self, pod: Pod) -> bool:
        """Ready for its workload's `minReadySeconds`, once `read_owner` has learned them."""
        if not (pod.ready and self._min_ready_seconds):
            return pod.ready
        now = monotonic()
        return now >= self._ready_at.setdefault((pod.uid, pod.ready_since), now) + self._min_ready_seconds

    @property
    def _min_ready_seconds(self) -> int:
        return self._owner.spec.min_ready_seconds if self._owner else 0

    @contextmanager
    def waking(self, wakeup: Wakeup) -> Iterator[None]:
        """Set `wakeup` whenever one of the pods changes, or the next may move."""

        def changed(old: Pod | None, new: Pod | None) -> None:
            if (pod := new or old) and workload_of(pod) == self.workload:
                wakeup.set()

        self._waiters.append(wakeup)
        try:
            with self._pods.listen(changed, wakeup.set):
                yield
        finally:
            self._waiters.remove(wakeup)

    def note_eviction(self, pod: Pod) -> None:
        """Call before any await, or a sibling could go on the strength of this pod."""
        self.evicted.add(pod.uid)
        if pod.healthy and is_stateful_set(self.workload):
            self._restarts[pod.key] = Restart(pod.uid, pod.spec.node_name, monotonic())

    def members_to_await(self, pod: Pod) -> dict[str, str]:
        """The members of its StatefulSet that must return before it goes, each with the node that it left, if known."""
        spec, prefix = self._owner.spec if self._owner else WorkloadSpec(), f"{pod.namespace}/"
        for key in [key for key, restart in self._restarts.items() if monotonic() > restart.at + _RESTART_SECONDS]:
            del self._restarts[key]
        if self.wanted is None:
            evicted = (key.removeprefix(prefix) for key in self._restarts)
            members = {name for name in evicted if name.rpartition("-")[0] == self.workload.name}
            members.update(item.name for item in self.all())
        else:
            ordinals = range(spec.ordinals.start, spec.ordinals.start + self.wanted)
            members = {f"{self.workload.name}-{number}" for number in ordinals}
        down = members - {pod.name}
        for item in self.available(pod):
            down.discard(item.name)
            if (restart := self._restarts.get(item.key)) and restart.uid != item.uid:
                del self._restarts[item.key]
        left = {name: restart.node for name in down if (restart := self._restarts.get(prefix + name))}
        allowed = spec.update_strategy.rolling_update.max_unavailable
        return {name: left.get(name, "") for name in pod_decision.members_to_await(len(members), down, left, allowed)}

    def start_moving(self, pod: Pod) -> bool:
        self.moving = self.moving or pod.uid
        return self.moving == pod.uid

    def stop_moving(self, pod: Pod) -> None:
        if self.moving == pod.uid:
            self.moving = ""
            for wakeup in self._waiters:
                wakeup.set()

    async def read_owner(self) -> None:
        """Learn how many pods are wanted: no replacement comes for a workload that was scaled down or deleted."""
        workload = self.workload
        kind = WORKLOADS.get((workload.api_version, workload.kind))
        async with self._reading:
            if kind and monotonic() >= self._read_at + _REREAD_SECONDS:
                with suppress(MissingPermissionError):
                    self._owner = owner = await self._client.find(kind, workload.name, workload.namespace)
                    self.wanted = owner.spec.replicas if owner and not owner.terminating else 0
                self._read_at = monotonic()

    def has_none_to_spare(self, pod: Pod, pdb: PodDisruptionBudget) -> bool:
        """Whether the PDB demands every pod that it covers when the workload is at its size.

        Its own counts cannot tell: just after a sibling's move they are one too high or too low.
        """
        if is_stale(pdb) or sync_failure(pdb):
            return False
        covered = [item for item in self._pods.by(namespace_of, pdb.namespace) if _stays(item) and pdb.selects(item)]
        foreign = sum(workload_of(item) != self.workload for item in covered)
        size = len(self.others(pod)) + 1 if self.wanted is None else self.wanted
        return size + foreign <= pdb.status.desired_healthy

    def stale_pdb_wait(self, pod: Pod, pdb: PodDisruptionBudget) -> Wait | None:
        """A PDB goes on allowing a disruption until its controller has counted a pod that has just failed."""
        needed = pdb.status.desired_healthy

        def count(pods: Iterable[Pod]) -> int:
            return sum(item.healthy and item.uid != pod.uid and pdb.selects(item) for item in pods)

        if not disruptions_allowed(pdb) or count(self.all()) >= needed:
            return None
        if (others := count(self._pods.by(namespace_of, pdb.namespace))) >= needed:
            return None
        message = f"PDB {pdb.key} needs {needed} healthy besides it, and has yet to notice that it has {others}"
        return Wait(Code.BudgetPending, message, "Check kube-controller-manager")

    def replacement_wait(self, pod: Pod, older: Collection[str], code: Code) -> Wait | None:
        """Why the pod has no replacement yet. `older` are the UIDs that cannot be it."""
        others = self.others(pod)
        new = [item for item in others if item.uid not in older and self._replaces.get(item.uid, pod.uid) == pod.uid]
        if ready := next((item for item in new if self._is_available(item)), None):
            self._replaces[ready.uid] = pod.uid
            return None
        if self.wanted is not None and len(self.available(pod)) >= self.wanted:
            return None
        if first := min(new, key=lambda item: (not item.ready, item.name), default=None):
            if first.ready:
                time_needed = f"{format_duration(self._min_ready_seconds)} (minReadySeconds)"
                return Wait(code, f"its replacement {first.name} must stay Ready for {time_needed}", "Allow more time")
            starting = Wait(code, f"its replacement {first.name} is not Ready yet", "Check that pod's logs and probes")
            return trouble_wait(code, "its replacement ", [first]) or starting
        return self._creation_wait(code, f"{self.workload} ")

    def sibling_wait(self, pod: Pod) -> Wait:
        """Why the last Ready pod has no Ready sibling yet."""
        prefix = f"it is the last ready pod of {self.workload}"
        if others := self.others(pod):
            return pod_decision.unready_siblings_wait(f"{prefix}: ", others)
        if stopping := name_some(item.name for item in self.all() if item.terminating and item.uid != pod.uid):
            return Wait(
                Code.LastReady, f"{prefix}: {stopping} still stopping, and not replaced yet", "Check those pods"
            )
        return self._creation_wait(Code.LastReady, f"{prefix}, which ")

    @property
    def refusal(self) -> str:
        """Why its controller cannot create a pod, if it cannot."""
        return creation_failure(self._owner)

    def _creation_wait(self, code: Code, subject: str) -> Wait:
        if self.refusal:
            return Wait(code, f"{subject}cannot create a replacement: {self.refusal}", "Check the quota")
        return Wait(code, f"{subject}has not created a replacement yet", "Check its controller")


def _stays(pod: Pod) -> bool:
    return not (pod.terminating or pod.finished or SURGED in pod.labels)
