"""The Ready pods that the scheduler has preempted lately, and which pods it made room for."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from vacate.api.maintenance import MovedPods
from vacate.clock import utcnow
from vacate.drain.workloads import is_replaced, workload_of
from vacate.health.recovery import is_new, moved_pods
from vacate.kube.informer import Informer
from vacate.kube.objects import Pod, node_of

_MOST_VICTIMS = 1000
_SKEW = timedelta(seconds=5)  # between our clock and the API server's


class Victim(NamedTuple):
    pod: Pod
    moved: MovedPods
    at: datetime


class Preemptions:
    """A victim is deleted within moments, so `on_pod` must listen from before the drain."""

    def __init__(self, pods: Informer[Pod]) -> None:
        self._pods, self._victims = pods, deque[Victim](maxlen=_MOST_VICTIMS)

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        is_news = old and new and new.status.preempted and old.healthy and not old.status.preempted
        if old and is_news and is_replaced(old) and (workload := workload_of(old)):
            siblings = [old, *(pod for pod in self._pods.by(workload_of, workload) if pod.uid != old.uid)]
            self._victims.append(Victim(old, moved_pods(workload, [old.uid], siblings), utcnow()))

    def victims_of(self, is_replacement: Callable[[Pod], bool]) -> Iterator[Victim]:
        """Those whose node has such a pod now, or is to have it, which outranks them and existed by then."""
        for victim in self._victims:
            name = node_of(victim.pod)
            pending = (pod for pod in self._pods.by(node_of, "") if pod.preempting_on == name)
            for pod in (*self._pods.by(node_of, name), *pending):
                existed = (pod.metadata.creation_timestamp or victim.at) <= victim.at + _SKEW
                if pod.spec.priority > victim.pod.spec.priority and existed and is_replacement(pod):
                    yield victim
                    break

    def added_to(self, moved: Sequence[MovedPods]) -> tuple[MovedPods, ...]:
        """What a drain has moved, and what the replacements of those pods have preempted."""
        by_workload = {item.workload: item for item in moved}

        def is_replacement(pod: Pod) -> bool:
            return any(item.workload == workload_of(pod) and is_new(pod, item) for item in moved)

        for victim in self.victims_of(is_replacement):
            known = by_workload.get(victim.moved.workload, victim.moved)
            by_workload[known.workload] = replace(known, uids=tuple(sorted({*known.uids, victim.pod.uid})))
        return tuple(by_workload.values())
