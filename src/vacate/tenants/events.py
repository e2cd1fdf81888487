"""Tells pods of maintenance by Events in their own namespace, which is all that a tenant may be able to read."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from vacate.clock import monotonic, utcnow
from vacate.durations import timestamp
from vacate.kube.objects import Pod
from vacate.kube.recorder import Recorder, Reference
from vacate.kube.workqueue import WorkQueue

_REPEAT_SECONDS = 45 * 60  # the API server keeps an Event for an hour
_LOOK_SECONDS = 30.0  # for pods that have arrived since


class Cause(NamedTuple):
    requestor: str
    reason: str

    def __str__(self) -> str:
        return f"Requested by {self.requestor[:256] or 'someone'}" + (f": {self.reason[:512]}" if self.reason else "")


class Notice(NamedTuple):
    cause: Cause
    earliest: Callable[[datetime, datetime], datetime]  # the earliest start, from when they were told, and now
    counts: bool  # it is the notice that a pool demands, and not only a word to the pods that postpone the node
    on_told: Callable[[], None]


def _reference(pod: Pod) -> Reference:
    return {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}


class PodEvents:
    """Nothing here makes its caller wait or fail. A key names one request for one node."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._notices: dict[str, tuple[Notice, Callable[[], Sequence[Pod]]]] = {}
        self._told: dict[str, dict[str, float]] = {}  # by key and by UID, on the monotonic clock
        self._warned: dict[str, set[str]] = {}  # the problems with its marks, by UID
        self.told_at: dict[str, datetime] = {}  # by key: when the last of its first pods was told
        self.work = WorkQueue("notices", self._give_notice, workers=1)

    def announce(self, key: str, notice: Notice, pods: Callable[[], Sequence[Pod]], told_at: datetime | None) -> None:
        """Tell the pods, and those that arrive, until it is withdrawn. `told_at` is from an earlier process."""
        known, self._notices[key] = self._notices.get(key), (notice, pods)
        if told_at:
            self.told_at[key] = told_at
        if not known or known[0].counts != notice.counts:
            self.work.enqueue(key)

    def withdraw(self, key: str) -> None:
        for by_key in (self._notices, self._told, self.told_at):
            by_key.pop(key, None)

    def evicted(self, pod: Pod, cause: Cause, *, deleted: bool = False) -> None:
        message = f"{'Deleted' if deleted else 'Evicted'} for maintenance of node {pod.spec.node_name}. {cause}"
        self._recorder.record(_reference(pod), "EvictedForMaintenance", message)

    def unreadable(self, pod: Pod, problem: str) -> None:
        if problem not in (known := self._warned.setdefault(pod.uid, set())) and len(known) < 10:
            known.add(problem)
            self._recorder.record(_reference(pod), "InvalidMark", problem, warning=True)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and not new:
            self._warned.pop(old.uid, None)

    async def _give_notice(self, key: str) -> float | None:
        if key not in self._notices:
            return None
        notice, present = self._notices[key]
        pods, before = present(), self._told.get(key, {})
        told = self._told[key] = {pod.uid: before[pod.uid] for pod in pods if pod.uid in before}
        for pod in pods:
            if key in self._notices and (pod.uid not in told or monotonic() >= told[pod.uid] + _REPEAT_SECONDS):
                start = timestamp(notice.earliest(self.told_at.get(key) or utcnow(), utcnow()))
                message = (
                    f"Node {pod.spec.node_name} is due for maintenance, at {start} at the earliest. {notice.cause}"
                )
                await self._recorder.write(_reference(pod), "MaintenanceScheduled", message)
                told[pod.uid] = monotonic()
        if notice.counts and key in self._notices and key not in self.told_at:
            self.told_at[key] = utcnow()
            notice.on_told()
        return _LOOK_SECONDS
