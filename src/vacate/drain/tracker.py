"""Keeps track of a node's pods during its drain: just arrived, leaving, staying or gone."""

from collections.abc import Callable, Collection, Iterable

from vacate.drain.events import DrainResult
from vacate.drain.filters import Verdict
from vacate.drain.pod_eviction import PodEviction
from vacate.drain.progress import PodState
from vacate.drain.workloads import lineage
from vacate.kube.objects import Pod


class PodTracker:
    """Everything is keyed by UID: a namesake is another pod."""

    def __init__(self, node: str, on_change: Callable[[], None]) -> None:
        self._node, self._on_change = node, on_change
        self.arrivals: dict[str, Pod] = {}  # not classified yet
        self.evictions: dict[str, PodEviction] = {}  # kept after their pods have gone
        self.staying: dict[str, tuple[Pod, Verdict]] = {}

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if not (pod := new or old) or pod.spec.node_name != self._node:
            return
        if eviction := self.evictions.get(pod.uid):
            eviction.pod = pod
            eviction.gone = eviction.gone or new is None
            eviction.changed.set()
        if new is None:
            self.arrivals.pop(pod.uid, None)
            self.staying.pop(pod.uid, None)
            self._on_change()
        elif pod.uid in self.staying:
            self.staying[pod.uid] = (pod, self.staying[pod.uid][1])
        elif not eviction:
            self.arrivals[pod.uid] = pod
            self._on_change()

    def present(self) -> dict[str, Pod]:
        leaving = {uid: item.pod for uid, item in self.evictions.items() if not item.gone}
        return self.arrivals | leaving | {uid: pod for uid, (pod, _) in self.staying.items()}

    def catch_up(self, before: dict[str, Pod], listed: Iterable[Pod]) -> bool:
        """Take in a list that was asked for when `before` was `present()`. Return whether the watch had missed a pod.

        What the watch has reported since then may be newer than the list, and is left as it is.
        """
        now, found = self.present(), {pod.uid: pod for pod in listed}
        for uid in before.keys() | found.keys():
            if now.get(uid) is before.get(uid):
                self.pod_changed(before.get(uid), found.get(uid))
        return now.keys() != self.present().keys()

    def classify_again(self, keys: Collection[str]) -> None:
        """For pods that were allowed to stay, and have changed."""
        for uid, (pod, _) in self.left().items():
            if pod.key in keys:
                self.staying.pop(uid, None)
                self.evictions.pop(uid, None)
                self.arrivals[uid] = pod

    def unfinished(self) -> list[PodEviction]:
        return [item for item in self.evictions.values() if not item.done or (item.stuck and not item.gone)]

    def remaining(self) -> dict[str, str]:
        """The pods that have yet to go, or to be replaced, and why."""
        unanswered = "the API server has not answered its eviction yet"
        return {item.pod.key: str(item.wait or unanswered) for item in self.unfinished()}

    def states(self) -> list[PodState]:
        staying = [PodState(pod.key, "staying", v.code, v.reason) for pod, v in self.staying.values()]
        return [*staying, *(item.state() for item in self.evictions.values())]

    def comebacks(self, pod: Pod) -> int:
        """How often the pod's workload has returned to the node, counting this pod."""
        begun = (item for item in self.evictions.values() if item.started and not item.pause)
        removed = (item for item in begun if item.verdict.removes)
        return max((item.comebacks + 1 for item in removed if lineage(item.pod) == lineage(pod)), default=0)

    def left(self) -> dict[str, tuple[Pod, Verdict]]:
        """The pods that may be on the node when it is called drained."""
        kept = ((uid, item) for uid, item in self.evictions.items() if not (item.verdict.removes or item.gone))
        return self.staying | {uid: (item.pod, item.verdict) for uid, item in kept}

    def result(self) -> DrainResult:
        removed = sorted({item.pod.key for item in self.evictions.values() if item.verdict.removes})
        left = sorted((pod.key, verdict.reason) for pod, verdict in self.left().values())
        return DrainResult(self._node, tuple(removed), dict(left))
