"""What each node's pods have at stake in a drain. Kept up to date a pod at a time, and reads no clock."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from vacate.api.maintenance import LostWork
from vacate.drain.config import DrainConfig
from vacate.drain.filters import Facts, classify, is_job_pod
from vacate.drain.workloads import runs_to_completion, workload_of
from vacate.durations import timestamp
from vacate.kube.objects import Pod, Workload, node_of
from vacate.tenants.marks import Mark, is_marked, marks_of, postpones
from vacate.tenants.work import Risk, failures_allowed, gang_of, is_gang, running_since
from vacate.text import counted, printable
from vacate.waits import Code, Wait

_TRACKING = "batch.kubernetes.io/job-tracking"  # a finalizer: the Job has yet to count the pod's end
_TIMELESS = Facts(datetime.min.replace(tzinfo=UTC))  # only a terminating pod's verdict depends on the time
_MOST_REMEMBERED = 10_000
_Pods = dict[str, Pod]  # by UID


class Postponer(NamedTuple):
    pod: Pod
    why: str
    until: datetime | None = None  # None: until it ends


def postponed_wait(found: Collection[Postponer], limit: datetime | None) -> Wait | None:
    """It names the pod that postpones their node for longest."""
    if not found:
        return None
    last = max(found, key=lambda item: (item.until is None, item.until or _TIMELESS.now, item.pod.key))
    until = min(filter(None, (last.until, limit)), default=None)
    when = timestamp(until) if until and until == last.until else "it ends"
    when += f", or {timestamp(until)} at the latest" if until and until != last.until else ""
    others = len({item.pod.uid for item in found}) - 1
    more = f"; {counted(others, 'other pod')} too" if others else ""
    message = f"pod {last.pod.key} postpones node {node_of(last.pod)} until {when} ({last.why}{more})"
    return Wait(Code.Postponed, printable(message), until=until)


class Running(NamedTuple):
    """Some pods' running time, in a form that stays true as time passes."""

    pods: int = 0
    started: float = 0  # the sum of their start times, in Unix seconds

    @classmethod
    def of(cls, pods: Iterable[Pod]) -> "Running":
        times = [since.timestamp() for since in map(running_since, pods) if since]
        return cls(len(times), sum(times))

    def seconds(self, now: datetime) -> float:
        return max(0, self.pods * now.timestamp() - self.started) if self.pods else 0


class Stake(NamedTuple):
    postponers: tuple[Postponer, ...] = ()
    running: Running = Running()  # the pods that would lose their work
    waits_for_pods: bool = False  # by `wait_for` or `wait_for_jobs`
    unreadable: tuple[tuple[Pod, str], ...] = ()


NOTHING = Stake()


class _Gang(NamedTuple):
    running: Running
    was_restarted: bool
    marked: tuple[str, Mark] | None  # the pod whose mark lasts longest, since losing another would restart it too

    @classmethod
    def of(cls, members: Collection[Pod], lost: LostWork | None, before: "_Gang | None") -> "_Gang":
        # The labels prove only membership. That several pods are all new proves that one loss restarts them all.
        created, was_restarted = (pod.metadata.creation_timestamp for pod in members), False
        if lost and lost.newest and (max(lost.pods, len(members)) > 1 or (before and before.was_restarted)):
            was_restarted = all(time and time > lost.newest for time in created)
        marks = [
            (pod.name, mark) for pod in filter(is_marked, members) for mark in marks_of(pod) if postpones(pod, mark)
        ]
        longest = max(marks, key=lambda item: (item[1].until is None, item[1].until or _TIMELESS.now), default=None)
        return cls(Running.of(members), was_restarted, longest)


def job_of(pod: Pod) -> str:
    """Its Job's `namespace/name`, or ""."""
    return f"{pod.namespace}/{pod.controller.name}" if pod.controller and is_job_pod(pod) else ""


def has_stake(pod: Pod) -> bool:
    return runs_to_completion(pod) or is_marked(pod) or bool(gang_of(pod))


class Tenants:
    """`find_job` takes `namespace/name`. `on_change` is called when a node's stake may have changed."""

    def __init__(self, pods: Iterable[Pod], find_job: Callable[[str], Workload | None]) -> None:
        self._find_job = find_job
        self.on_change: Callable[[], None] = lambda: None
        self._on_node, self._in_gang, self._in_job = (defaultdict[str, _Pods](dict) for _ in range(3))
        self._restarts: dict[str, LostWork] = {}  # by gang: its latest loss
        self._evicting: set[str] = set()  # the UIDs of pods that this process is about to evict
        self._lost: set[str] = set()  # the UIDs of pods whose work has been counted as lost
        self._stakes: dict[str, tuple[DrainConfig, Stake]] = {}
        # A gang's or Job's pods change often, and concern many nodes. So they are summed up only when asked for.
        self._gangs: dict[str, _Gang] = {}
        self._uncounted: dict[str, int] = {}  # by Job: the failures that its status does not have yet
        self._outdated_gangs, self._outdated_jobs, self._changed = set[str](), set[str](), set[str]()
        for pod in filter(has_stake, pods):
            self._put(pod, present=True)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        versions = [(pod, pod is new) for pod in (old, new) if pod and has_stake(pod)]
        for pod, present in versions:
            self._put(pod, present=present)
        if versions:
            self.on_change()

    def job_changed(self, old: Workload | None, new: Workload | None) -> None:
        if (job := new or old) and _limits(old) != _limits(new):
            self._outdate(self._in_job.get(job.key, {}).values())
            self.on_change()

    def note_evicting(self, pod: Pod, *, is_evicting: bool = True) -> None:
        """So that two drains do not both use a Job's last retry."""
        (self._evicting.add if is_evicting else self._evicting.discard)(pod.uid)
        if job := job_of(pod):
            self._outdated_jobs.add(job)
            self._outdate([pod])

    def note_lost(self, risk: Risk, now: datetime) -> LostWork | None:
        """After an eviction. Each pod counts once, also if two drains hit its gang."""
        if len(self._lost) > _MOST_REMEMBERED:
            self._lost &= {uid for pods in self._on_node.values() for uid in pods}
        if lost := risk.lost(now, self._lost):
            self.note_restarts([lost])
        return lost

    def note_restarts(self, losses: Iterable[LostWork], *, forget: bool = False) -> None:
        for item in losses:
            if is_gang(item) and item.newest:
                if forget:
                    self._restarts.pop(item.object, None)
                elif item.newest >= (self._restarts.get(item.object, item).newest or item.newest):
                    self._restarts[item.object] = item
                self._outdated_gangs.add(item.object)
                self.on_change()

    def take_changed(self) -> set[str]:
        """The nodes whose stake may have changed since the last call."""
        self._sum_up()
        changed, self._changed = self._changed, set()
        return changed

    def stake(self, node: str, config: DrainConfig) -> Stake:
        if node not in self._on_node:
            return NOTHING
        self._sum_up()
        known = self._stakes.get(node)
        if not known or known[0] != config:
            known = self._stakes[node] = config, self._stake(self._on_node[node].values(), config)
        return known[1]

    def has_any(self, node: str) -> bool:
        return node in self._on_node

    def at_risk(self, pod: Pod) -> Risk | None:
        """What would become of the pod's owner if it were evicted now, and the pods that would lose their work."""
        if not _is_live(pod) or not ((gang := gang_of(pod)) or runs_to_completion(pod)):
            return None
        self._sum_up()
        job = self._find_job(job_of(pod))
        fails = bool(job and self._fails_job(pod, 0 if pod.uid in self._evicting else 1))
        members = list(self._in_gang.get(gang, {}).values()) or [pod]
        if fails and not gang:  # a failed Job deletes its other pods
            members = [*self._in_job.get(job_of(pod), {}).values()] or members
        if fails or not (gang or pod.controller):
            return Risk(gang or _owner_of(pod), "Failed", members)
        return Risk(gang or _owner_of(pod), "Restarted" if gang or job_of(pod) else "Evicted", members)

    def forecast(self, pods: Iterable[Pod]) -> dict[str, Risk]:
        """By UID: what is at risk if all of these are evicted."""
        pods = list(filter(has_stake, pods))
        for pod in pods:
            self.note_evicting(pod)
        risks = {pod.uid: risk for pod in pods if (risk := self.at_risk(pod))}
        for pod in pods:
            self.note_evicting(pod, is_evicting=False)
        return risks

    def _put(self, pod: Pod, *, present: bool) -> None:
        gang, job = gang_of(pod), job_of(pod)
        is_live = present and _is_live(pod)
        is_counted = is_live or (present and _TRACKING in pod.metadata.finalizers and pod.status.phase != "Succeeded")
        for groups, key, keep in (
            (self._on_node, node_of(pod), is_live),
            (self._in_gang, gang, is_live),
            (self._in_job, job, is_counted),
        ):
            if key and keep:
                groups[key][pod.uid] = pod
            elif key in groups:
                groups[key].pop(pod.uid, None)
                if not groups[key]:
                    del groups[key]
        self._outdate([pod])
        if gang:
            self._outdated_gangs.add(gang)
        if job:
            self._outdated_jobs.add(job)
        if len(self._outdated_jobs) + len(self._outdated_gangs) > 2 * (len(self._in_job) + len(self._in_gang)) + 1000:
            self._sum_up()  # or the names of those that have gone would pile up while nobody asks

    def _outdate(self, pods: Iterable[Pod]) -> None:
        for node in filter(None, map(node_of, pods)):
            self._stakes.pop(node, None)
            self._changed.add(node)

    def _sum_up(self) -> None:
        while self._outdated_gangs:
            members = self._in_gang.get(name := self._outdated_gangs.pop(), {}).values()
            gang = _Gang.of(members, self._restarts.get(name), self._gangs.get(name))
            if self._gangs.pop(name, None) != gang:
                self._outdate(members)
            self._gangs |= {name: gang} if members else {}
        while self._outdated_jobs:
            members = self._in_job.get(name := self._outdated_jobs.pop(), {}).values()
            count = sum(pod.uid in self._evicting or not _is_live(pod) for pod in members)
            if self._uncounted.pop(name, 0) != count:
                self._outdate(members)
            self._uncounted |= {name: count} if count else {}

    def _fails_job(self, pod: Pod, evictions: int) -> bool:
        job = self._find_job(name := job_of(pod))
        allowed = failures_allowed(job, pod) if job else None
        return allowed is not None and self._uncounted.get(name, 0) + evictions > allowed

    def _stake(self, pods: Iterable[Pod], config: DrainConfig) -> Stake:
        actions = [(pod, classify(pod, _TIMELESS, config).action) for pod in pods]
        leaving = [pod for pod, action in actions if action not in ("skip", "wait")]
        of_job = Counter(job_of(pod) for pod in leaving if pod.uid not in self._evicting)
        postponers, unreadable, gangs, alone = list[Postponer](), list[tuple[Pod, str]](), set[str](), list[Pod]()
        for pod in leaving:
            for mark in marks_of(pod) if is_marked(pod) else ():
                if mark.problem:
                    unreadable.append((pod, mark.problem))
                elif postpones(pod, mark):
                    postponers.append(Postponer(pod, f"it has {mark.text}", mark.until))
            if pod.uid not in self._evicting and self._fails_job(pod, of_job[job_of(pod)]):
                postponers.append(Postponer(pod, "its eviction would fail its Job for good"))
            if gang := gang_of(pod):
                gangs.add(gang)
                if (marked := self._gangs[gang].marked) and marked[0] != pod.name:
                    postponers.append(Postponer(pod, f"{marked[0]} of its gang has {marked[1].text}", marked[1].until))
                if runs_to_completion(pod) and self._gangs[gang].was_restarted:
                    postponers.append(Postponer(pod, "maintenance has restarted its gang once already"))
            elif runs_to_completion(pod):
                alone.append(pod)
        parts = [Running.of(alone), *(self._gangs[gang].running for gang in gangs)]
        running = Running(sum(part.pods for part in parts), sum(part.started for part in parts))
        return Stake(tuple(postponers), running, any(action == "wait" for _, action in actions), tuple(unreadable))


def _is_live(pod: Pod) -> bool:
    return not (pod.finished or pod.terminating)


def _limits(job: Workload | None) -> object:
    return job and (job.spec.backoff_limit, job.status.failed)


def _owner_of(pod: Pod) -> str:
    owner = workload_of(pod)
    return f"{owner.kind.lower()}/{owner.namespace}/{owner.name}" if owner else f"pod/{pod.key}"
