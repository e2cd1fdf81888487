"""Whether a namespace's ResourceQuotas would admit a pod."""

from collections import Counter, defaultdict
from functools import lru_cache

from vacate.kube.objects import Pod, Quota, Scheduling, Scope
from vacate.kube.quantities import thousandths
from vacate.kube.selectors import Requirement
from vacate.planning.resources import ONE, requests, total_of
from vacate.planning.snapshot import Snapshot

_COMPUTE = ("cpu", "memory")


class Quotas:
    def __init__(self, snapshot: Snapshot) -> None:
        self._in_namespace: defaultdict[str, list[Quota]] = defaultdict(list)
        for quota in snapshot.quotas:
            self._in_namespace[quota.namespace].append(quota)
        self._defaults_known = "limitranges" not in snapshot.unreadable
        self._defaulted = {
            (item.namespace, side, name)
            for item in snapshot.limit_ranges
            for limit in item.spec.limits or ()
            for side, names in (("limits", limit.default), ("requests", limit.default | limit.default_request))
            for name in names
        }

    def of(self, pod: Pod) -> list[Quota]:
        return [
            quota
            for quota in self._in_namespace.get(pod.metadata.namespace, ())
            if all(_in_scope(pod, Scope(name)) for name in quota.spec.scopes)
            and all(_in_scope(pod, scope) for scope in quota.spec.scope_selector.match_expressions)
        ]

    def unspecified(self, pod: Pod) -> str:
        """A quota on CPU or memory refuses a pod unless each container states it, or a LimitRange supplies it."""
        spec = pod.spec
        for quota in self.of(pod) if self._defaults_known and not spec.resources else ():
            for key in sorted(quota.status.hard):
                side, _, name = key.rpartition(".")
                side = side or "requests"
                if name not in _COMPUTE or side not in ("requests", "limits"):
                    continue
                stated = (name in getattr(item.resources, side, ()) for item in spec.containers + spec.init_containers)
                if not all(stated) and (pod.namespace, side, name) not in self._defaulted:
                    return f"quota {quota.key} requires every container to specify {key}"
        return ""


class QuotaUsage:
    """Follows the quotas through one simulation, so that a departing pod makes way for its replacement."""

    def __init__(self, quotas: Quotas) -> None:
        self._quotas = quotas
        self._change = Counter[tuple[str, str]]()

    def release(self, pod: Pod) -> None:
        self._add(pod, -1)

    def charge(self, pod: Pod) -> tuple[Quota, str] | None:
        """Count a new pod, or return the quota that it would exceed and the limits concerned."""
        if not (exceeded := self.exceeded_by(pod)):
            self._add(pod, 1)
        return exceeded

    def exceeded_by(self, pod: Pod) -> tuple[Quota, str] | None:
        for quota in self._quotas.of(pod):
            usage, status = _usage(pod.spec.scheduling), quota.status
            exceeded = [
                f"{name}: {used} of {hard} used"
                for name, hard in status.hard.items()
                if name in usage
                if thousandths(used := status.used.get(name, "0")) + self._change[quota.key, name] + usage[name]
                > thousandths(hard)
            ]
            if exceeded:
                return quota, "; ".join(sorted(exceeded))
        return None

    def _add(self, pod: Pod, pods: int) -> None:
        for quota in self._quotas.of(pod):
            usage = _usage(pod.spec.scheduling)
            for name in usage.keys() & quota.status.hard.keys():
                self._change[quota.key, name] += usage[name] * pods


@lru_cache(maxsize=4096)
def _usage(scheduling: Scheduling) -> dict[str, int]:
    asked = dict(requests(scheduling))
    return (
        asked
        | {"count/pods": ONE}
        | {f"requests.{name}": amount for name, amount in asked.items()}
        | {f"limits.{name}": amount for name, amount in total_of(scheduling, "limits").items()}
    )


def _in_scope(pod: Pod, scope: Scope) -> bool:
    spec, affinity = pod.spec, pod.spec.affinity
    match scope.scope_name:
        case "Terminating" | "NotTerminating":
            return (spec.active_deadline_seconds is not None) == (scope.scope_name == "Terminating")
        case "BestEffort" | "NotBestEffort":
            usage = _usage(spec.scheduling)
            best_effort = not any(name in usage or f"limits.{name}" in usage for name in _COMPUTE)
            return best_effort == (scope.scope_name == "BestEffort")
        case "PriorityClass":
            named = {"class": spec.priority_class_name} if spec.priority_class_name else {}
            return Requirement("class", scope.operator, scope.values).matches(named)
        case "CrossNamespacePodAffinity":
            terms = (*affinity.pod_affinity.required, *affinity.pod_anti_affinity.required)
            return any(term.namespaces or term.namespace_selector is not None for term in terms)
    return False
