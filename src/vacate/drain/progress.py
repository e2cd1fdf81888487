"""How far one node's drain has got, as a value. The same state always gives the same value. Pure."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple, get_args

import msgspec

from vacate.text import counted, name_some
from vacate.waits import Wait

State = Literal["stuck", "waiting", "leaving", "gone", "staying"]  # what needs attention comes first
_ORDER = get_args(State)
NAMED_PODS = 5
# These waits end by themselves, or when another pod's does.
_ROUTINE = ("Stopping", "EarlierTier", "BudgetTurn", "WorkloadTurn")


class PodState(NamedTuple):
    pod: str  # namespace/name
    state: State
    code: str
    message: str
    pdb: str = ""  # the one that it is blocked on


class PodGroup(msgspec.Struct, frozen=True):
    """The pods that are in one state for one reason."""

    state: State
    code: str
    message: str
    count: int
    pods: tuple[str, ...]  # the first `NAMED_PODS` of them


class Progress(msgspec.Struct, frozen=True):
    node: str
    wait: Wait | None = None  # of the node as a whole
    groups: tuple[PodGroup, ...] = ()
    pdbs: tuple[str, ...] = ()  # those that hold a pod back

    def count(self, *states: State) -> int:
        return sum(group.count for group in self.groups if group.state in states)

    @property
    def summary(self) -> str:
        """The most important thing that it waits for, or ""."""
        if self.wait:
            return self.wait.message
        if not (first := next((group for group in self.groups if group.state in ("stuck", "waiting")), None)):
            return ""
        others = self.count("stuck", "waiting", "leaving") - 1
        more = f" (and {counted(others, 'other pod')})" if others else ""
        return f"pod {first.pods[0]}{more}: {first.message}"


OnProgress = Callable[[Progress], None]


def progress_of(node: str, wait: Wait | None, pods: Iterable[PodState]) -> Progress:
    names: defaultdict[tuple[State, str, str], list[str]] = defaultdict(list)
    pdbs = set()
    for pod in pods:
        names[pod.state, pod.code, pod.message].append(pod.pod)
        pdbs.add(pod.pdb)
    groups = [PodGroup(*cause, len(keys), tuple(sorted(keys)[:NAMED_PODS])) for cause, keys in names.items()]
    groups.sort(key=lambda group: (_ORDER.index(group.state), group.code in _ROUTINE, group.pods))
    return Progress(node, wait, tuple(groups), tuple(sorted(pdbs - {""})))


def by_reason(reasons: Mapping[str, object]) -> str:
    """An indented line for each reason, with the pods that it applies to."""
    pods = defaultdict(list)
    for key in sorted(reasons):
        pods[str(reasons[key])].append(key)
    return "".join(f"\n  {name_some(keys, 3)}: {reason}" for reason, keys in pods.items())
