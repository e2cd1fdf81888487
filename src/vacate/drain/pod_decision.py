"""Whether a serving pod's workload can spare it now. The drain and the planner's simulation both ask. Pure."""

from collections.abc import Collection, Sequence
from enum import auto

import msgspec

from vacate.drain.readiness import trouble_wait
from vacate.drain.workloads import WorkloadId
from vacate.kube.objects import Node, Pod
from vacate.limits import as_number
from vacate.text import name_some
from vacate.waits import Code, Named, Wait

LONGEST_WAIT_SECONDS = 300.0
# Two processes share no lock, and each cordons before it evicts. So a pod whose only Ready siblings are on other
# cordoned nodes first watches whether they are being evicted. The one on the last node by name watches longest.
FIRST_SECONDS, LAST_SECONDS = 2.0, 10.0
ROOM_SECONDS = 30.0  # for an autoscaler to promise a node to a pod that has none


class PodStep(Named):
    Evict = auto()  # as far as its PDB allows
    AwaitTurn = auto()
    Surge = auto()
    AwaitReplacement = auto()
    AwaitSibling = auto()  # for `wait_for_replacements`
    AwaitMembers = auto()  # of a StatefulSet
    KeepOneReady = auto()  # as `AwaitSibling`, for a limited time


class PodFacts(msgspec.Struct, kw_only=True, gc=False):
    may_surge: bool = False
    surged: bool = False
    needs_surge: bool = False
    moves_alone: bool = False  # its siblings wait until it is replaced, since no PDB sets the pace
    keeps_one_ready: bool = False
    sibling_is_moving: bool = False
    has_ready_sibling: bool = False
    has_sibling_to_count_on: bool = False  # a Ready one that no other process is about to evict
    expects_sibling: bool = False
    members_are_down: bool = False

    @property
    def takes_turns(self) -> bool:
        """A surge that another run began must not queue behind a sibling, which may need the capacity it takes."""
        return (self.may_surge or self.moves_alone) and not self.surged


def next_step(facts: PodFacts) -> PodStep:
    if facts.sibling_is_moving and facts.takes_turns:
        return PodStep.AwaitTurn
    if facts.needs_surge and (facts.surged or facts.may_surge):
        return PodStep.AwaitReplacement if facts.surged else PodStep.Surge
    if facts.moves_alone and facts.expects_sibling and not facts.has_ready_sibling:
        return PodStep.AwaitSibling
    if facts.members_are_down:
        return PodStep.AwaitMembers
    is_last = facts.keeps_one_ready and not facts.has_sibling_to_count_on
    return PodStep.KeepOneReady if is_last and (facts.has_ready_sibling or facts.expects_sibling) else PodStep.Evict


def members_to_await(size: int, down: Collection[str], evicted: Collection[str], allowed: int | str) -> list[str]:
    """Of a StatefulSet with no PDB, before a Ready member goes. `evicted` are those of `down` that a drain took down.

    The others were broken beforehand, and count only if the set would now lose its majority.
    """
    counted = down if size - len(down) == size // 2 + 1 else evicted
    return sorted(counted) if len(counted) >= max(1, as_number(allowed, size)) else []


def longest_wait(timeout: float) -> float:
    return min(LONGEST_WAIT_SECONDS, timeout / 2) if timeout else LONGEST_WAIT_SECONDS


def cordoned_siblings_wait(pod: Pod, workload: WorkloadId, ready: Sequence[Pod], waited: float) -> Wait | None:
    """`ready` are the Ready siblings, all on nodes that someone else may be draining."""
    nodes = {item.spec.node_name for item in ready}
    if waited >= (FIRST_SECONDS if max(nodes) > pod.spec.node_name else LAST_SECONDS):
        return None
    return Wait(Code.LastReady, f"the other ready pods of {workload} are on cordoned nodes ({name_some(nodes)})")


def unready_siblings_wait(message: str, siblings: Sequence[Pod]) -> Wait:
    """Completes `message`."""
    names = name_some(pod.name for pod in siblings)
    if any(pod.ready for pod in siblings):
        return Wait(Code.LastReady, message + f"{names} not Ready for minReadySeconds yet", "Allow more time")
    starting = Wait(Code.LastReady, message + f"{names} not Ready", "Check those pods' logs and probes")
    return trouble_wait(Code.LastReady, message, siblings) or starting


def is_away(node: Node) -> bool:
    """Kubernetes lifts its own taints a moment after an uncordon."""
    tainted = any(taint.key.startswith("node.kubernetes.io/") for taint in node.spec.taints)
    return node.cordoned or not node.ready or tainted
