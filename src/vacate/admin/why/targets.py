"""Who is draining a node, and which of its pods that drain has yet to remove. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from vacate.admin.nodes import KARPENTER, KARPENTER_TAINT, Holder, holders_of, removal_of
from vacate.admin.why.objects import DetailedPod
from vacate.api.keys import ROLL_HOLDER
from vacate.api.maintenance import Maintenance, MovedPods
from vacate.drain.config import DrainConfig
from vacate.drain.filters import Facts, classify
from vacate.drain.waits import is_overdue
from vacate.kube.objects import Node, Pod
from vacate.maintenance.drain_options import drain_config
from vacate.maintenance.holder import holder_name
from vacate.nodes.record import holders
from vacate.roll.state import RollState, state_of

# The flags of a command are recorded nowhere. These remove every pod that any drain would.
ANY_DRAIN = DrainConfig(front_end="cli", ignore_daemonsets=True, force=True, delete_emptydir_data=True)


@dataclass(frozen=True)
class Target:
    node: Node
    drainers: tuple[Holder, ...]
    maintenances: Sequence[Maintenance]  # its unfinished ones
    roll: RollState | None  # unless the roll is done with it
    config: DrainConfig | None  # None if nobody is removing its pods now
    moved: tuple[MovedPods, ...]  # what a roll or a Maintenance has to see recover

    @property
    def since(self) -> datetime | None:
        return min((drainer.since for drainer in self.drainers if drainer.since), default=None)

    @property
    def is_taken(self) -> bool:
        return bool(self.drainers or self.maintenances or self.roll)

    def is_drained_by(self, *names: str) -> bool:
        """By the starts of the names of Vacate's holders."""
        return any(drainer.name.startswith(names) for drainer in self.drainers)

    @property
    def is_karpenters(self) -> bool:
        return any(drainer.by == KARPENTER and not drainer.name for drainer in self.drainers)

    def pods_left(self, pods: Sequence[DetailedPod], now: datetime) -> list[Pod]:
        if self.config is None:
            return [pod for pod in pods if not self.drainers and shows_a_drain(pod, now)]
        facts = Facts(now, returned={workload for holder in holders(self.node) for workload in holder.returned})
        left = (pod for pod in pods if classify(pod, facts, self.config).action != "skip")
        if self.is_karpenters and not self.node.cordoned:  # it leaves the pods that tolerate its taint
            left = (pod for pod in left if pod.terminating or not pod.tolerates(KARPENTER_TAINT))
        return [pod for pod in left if pod.terminating or not pod.finished]


def shows_a_drain(pod: DetailedPod, now: datetime) -> bool:
    """Every rollout has Terminating pods too, but those were not evicted, and go in time."""
    return pod.terminating and (pod.status.evicted or is_overdue(pod, now))


def target_of(node: Node, maintenances: Sequence[Maintenance]) -> Target:
    drainers, removal, roll = holders_of(node), removal_of(node), state_of(node)
    if removal:
        drainers.append(Holder(name="", by=removal.by, reason=f"it is {removal.reason}", since=removal.since))
    by_holder = {holder_name(item.name, item.uid): item for item in maintenances}
    configs: list[DrainConfig] = []
    for drainer in drainers:
        if item := by_holder.get(drainer.name):
            if item.spec.drain.enabled and not item.status.drained:
                configs.append(drain_config(item.spec))
        elif not (drainer.name.startswith(ROLL_HOLDER) and roll and roll.phase != "draining"):
            configs.append(ANY_DRAIN)
    moved = [pods for item in maintenances if item.status.recovering_since for pods in item.status.moved or ()]
    moved += roll.moved if roll and roll.phase == "recovering" else ()
    config = ANY_DRAIN if ANY_DRAIN in configs else next(iter(configs), None)
    unfinished = roll if roll and (roll.failed or not roll.is_done) else None
    return Target(node, tuple(drainers), maintenances, unfinished, config, tuple(moved))
