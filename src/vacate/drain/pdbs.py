"""What the API server will make of an eviction under a PodDisruptionBudget, and how to say why. Pure."""

from collections.abc import Iterable, Sequence

from vacate.drain.config import Spell
from vacate.drain.readiness import REFUSAL_FIX, creation_failure, trouble_wait
from vacate.drain.workloads import WorkloadId
from vacate.kube.objects import Pod, PodDisruptionBudget, Workload, find_condition
from vacate.text import name_some
from vacate.waits import Code, Wait


def pdbs_of(pod: Pod, pdbs: Iterable[PodDisruptionBudget]) -> list[PodDisruptionBudget]:
    """The PDBs that an eviction of this pod is checked against. More than one refuses it."""
    if pod.terminating or pod.finished or pod.status.phase == "Pending":
        return []
    return [pdb for pdb in pdbs if pdb.selects(pod)]


def needs_disruption(pod: Pod, pdb: PodDisruptionBudget) -> bool:
    """Whether evicting the pod spends one of the PDB's allowed disruptions."""
    if pod.ready:
        return True
    status = pdb.status
    healthy = status.current_healthy >= status.desired_healthy > 0
    return not healthy and pdb.spec.unhealthy_pod_eviction_policy != "AlwaysAllow"


def is_stale(pdb: PodDisruptionBudget) -> bool:
    return pdb.status.observed_generation < pdb.metadata.generation


def disruptions_allowed(pdb: PodDisruptionBudget) -> int:
    return 0 if is_stale(pdb) else max(0, pdb.status.disruptions_allowed)


def sync_failure(pdb: PodDisruptionBudget) -> str:
    """Why the disruption controller cannot count the PDB's pods, if it cannot."""
    condition = find_condition(pdb.status.conditions, "DisruptionAllowed")
    return (condition.message or "no cause given") if condition and condition.reason == "SyncFailed" else ""


def never_allows(pdb: PodDisruptionBudget) -> bool:
    """Whether it would refuse every ready pod even with all its pods healthy."""
    status = pdb.status
    if sync_failure(pdb):
        return True
    if is_stale(pdb) or status.disruptions_allowed > 0:
        return False
    # Pods without a controller count as healthy but not as expected.
    return status.expected_pods == 0 or max(status.expected_pods, status.current_healthy) <= status.desired_healthy


def still_counts_as_evicted(pdb: PodDisruptionBudget, pod: Pod) -> bool:
    """A PDB records an eviction by name, for 2 minutes if a namesake is back before its controller saw the pod go."""
    return pod.name in pdb.status.disrupted_pods and pod.healthy


def explain(pdb: PodDisruptionBudget, unhealthy: Sequence[Pod], spell: Spell) -> Wait:
    """Why the PDB allows no disruption. `unhealthy` are the pods that it does not count as healthy, if known."""
    status, spec, name = pdb.status, pdb.spec, f"PDB {pdb.key}"
    if failure := sync_failure(pdb):
        fix = "Give it a whole number as minAvailable, or select only pods whose controller has a scale"
        return Wait(Code.BudgetNeverAllows, f"{name} cannot be computed ({failure})", fix)
    if is_stale(pdb):
        fix = "If this lasts, check that kube-controller-manager is running"
        return Wait(Code.BudgetPending, f"{name} has not been processed by its controller yet", fix)
    counts = f"of {status.expected_pods} healthy, needs {status.desired_healthy}"
    if never_allows(pdb):
        if spec.min_available is None and spec.max_unavailable is None:
            rule = "it sets neither minAvailable nor maxUnavailable"
        elif status.expected_pods == 0:
            rule = "none of its pods has a controller with a scale"
        elif spec.max_unavailable is None:
            rule = f"minAvailable: {spec.min_available}"
        else:
            rule = f"maxUnavailable: {spec.max_unavailable}"
        fix = f"Relax the PDB, add a replica, or use {spell('surge')} (for a Deployment)"
        return Wait(
            Code.BudgetNeverAllows, f"{name} never allows a disruption ({rule}; {status.current_healthy} {counts})", fix
        )
    message = exhausted(pdb)
    if unhealthy and all(still_counts_as_evicted(pdb, pod) for pod in unhealthy):
        message += f"; Ready, but still counted as evicted: {name_some((pod.name for pod in unhealthy), 3)}"
        return Wait(Code.BudgetExhausted, message, "Wait: Kubernetes corrects that within 2 minutes")
    if unready := name_some((pod.name for pod in unhealthy if not still_counts_as_evicted(pdb, pod)), 3):
        message += f"; not ready: {unready}"
    if wait := trouble_wait(Code.BudgetExhausted, f"{message}; ", unhealthy):
        return wait
    missing = "" if unhealthy else " (if one is missing, read its controller's Events)"
    return Wait(Code.BudgetExhausted, message, f"Get its other pods Ready{missing}, or relax the PDB")


def refused_pod_wait(pdb: PodDisruptionBudget, workload: WorkloadId, controller: Workload | None) -> Wait | None:
    """If the PDB would allow a disruption once the workload had the pods that it is refused.

    With a number as `minAvailable` it expects only the pods that exist, and so seems never to allow one.
    """
    refusal, wanted = creation_failure(controller), (controller and controller.spec.replicas) or 0
    if not refusal or is_stale(pdb) or sync_failure(pdb):
        return None
    if never_allows(pdb) and not 0 < pdb.status.desired_healthy < wanted:
        return None
    return Wait(Code.BudgetExhausted, f"{exhausted(pdb)}; {workload} cannot create a pod: {refusal}", REFUSAL_FIX)


def exhausted(pdb: PodDisruptionBudget) -> str:
    status = pdb.status
    # An eviction lowers `disruptionsAllowed` at once, but the count of healthy pods follows only later.
    healthy = min(status.current_healthy, status.desired_healthy + status.disruptions_allowed)
    counts = f"{healthy} of {status.expected_pods} healthy, needs {status.desired_healthy}"
    return f"PDB {pdb.key} allows no disruption ({counts})"


def may_stop_overlapping(pdbs: Sequence[PodDisruptionBudget]) -> bool:
    """An operator such as Rook creates its next PDBs before it deletes the last. With fewer than two, that is over."""
    return len(pdbs) < 2 or any(pdb.metadata.owner_references for pdb in pdbs)


def overlapping(pdbs: Sequence[PodDisruptionBudget]) -> Wait:
    names = f" ({name_some(pdb.key for pdb in pdbs)})" if len(pdbs) > 1 else ""
    return Wait(
        Code.OverlappingBudgets,
        f"more than one PodDisruptionBudget selects it{names}, and Kubernetes evicts no such pod",
        "Change their selectors so that only one does",
    )
