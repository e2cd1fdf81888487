"""The part of a plan that needs only one node's pods and their PDBs. The controller asks before it evicts. Pure."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Literal

import msgspec

from vacate.api.keys import SURGED
from vacate.drain import pdbs
from vacate.drain.config import DrainConfig
from vacate.drain.filters import Facts, classify, refusal
from vacate.drain.workloads import is_deployment, surge_obstacle, workload_of
from vacate.kube.objects import Pod, PodDisruptionBudget, Workload
from vacate.planning.subjects import operator_of


class Blocker(msgspec.Struct, frozen=True):
    action: Literal["fail", "wait"]  # the attempt evicts nothing either way
    code: str
    message: str
    pdbs: tuple[str, ...] = ()


def preflight(
    pods: Iterable[Pod], pdbs_in: Callable[[str], Iterable[PodDisruptionBudget]], config: DrainConfig, now: datetime
) -> Blocker | None:
    """Say why the drain of a node with these pods cannot end, or None if it may. `pdbs_in` takes a namespace.

    Capacity is not checked, because an autoscaler may add it. Nor is a PDB that an operator manages: storage
    operators relax theirs only after the other pods have left.
    """
    facts = Facts(now)
    classified = [(pod, classify(pod, facts, config)) for pod in sorted(pods, key=lambda pod: pod.key)]
    if refused := [verdict.code for _, verdict in classified if verdict.action == "block"]:
        return Blocker("fail", min(refused), refusal(classified, config))
    if _may_break_pdbs(config) or config.gone_by:
        return None

    blocking: dict[str, PodDisruptionBudget] = {}
    for pod in (pod for pod, verdict in classified if verdict.action == "evict"):
        own = pdbs.pdbs_of(pod, pdbs_in(pod.namespace))
        if any(operator_of(pdb, [pod]) for pdb in own):
            continue
        if len(own) > 1:
            wait = pdbs.overlapping(own)
            return Blocker("fail", wait.code, f"cannot evict {pod.key}: {wait}", tuple(sorted(pdb.key for pdb in own)))
        for pdb in own:
            if pdbs.never_allows(pdb) and pdbs.needs_disruption(pod, pdb) and not _surge_helps(pod, pdb, config):
                blocking[pdb.key] = pdb
    if not blocking:
        return None
    wait = pdbs.explain(blocking[min(blocking)], (), config.spell)
    return Blocker("wait", wait.code, str(wait), tuple(sorted(blocking)))


def _may_break_pdbs(config: DrainConfig) -> bool:
    return config.delete_after is not None or config.protected_namespaces is not None


def _surge_helps(pod: Pod, pdb: PodDisruptionBudget, config: DrainConfig) -> bool:
    """Whether one more replica would satisfy the PDB. Only the drain reads the Deployment, which may rule it out."""
    status = pdb.status
    return (
        (config.surges_under([pdb]) or SURGED in pod.labels)
        and is_deployment(workload_of(pod))
        and not pdbs.sync_failure(pdb)
        and 0 < status.desired_healthy <= max(status.expected_pods, status.current_healthy)
        and not surge_obstacle(pod, Workload(pod.metadata), [pdb], (), ())
    )
