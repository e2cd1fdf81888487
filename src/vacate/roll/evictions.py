"""What draining each node would move, and what the PDBs allow: the facts by which a roll orders its nodes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

from vacate.admission.order import Evictions
from vacate.clock import utcnow
from vacate.drain.config import DrainConfig
from vacate.drain.filters import pods_to_remove
from vacate.drain.pdbs import disruptions_allowed, needs_disruption, never_allows, pdbs_of
from vacate.kube.informer import Informer
from vacate.kube.objects import Pod, PodDisruptionBudget, namespace_of, node_of
from vacate.planning.preflight import preflight


class EvictionIndex:
    """Each start compares all the nodes that are left, so a node's answer is kept until its pods or a PDB change."""

    def __init__(self, pods: Informer[Pod], pdbs: Informer[PodDisruptionBudget] | None, config: DrainConfig) -> None:
        self.pods, self._pdbs, self.config = pods, pdbs, config
        self._known: dict[str, Evictions] = {}
        self._covering: dict[tuple[object, ...], list[str]] = {}  # PDBs' keys, by what a workload's pods have in common

    @contextmanager
    def following(self) -> Iterator[Self]:
        with ExitStack() as stack:
            stack.enter_context(self.pods.listen(self._pod_changed))
            if self._pdbs is not None:
                stack.enter_context(self._pdbs.listen(self._pdb_changed))
            yield self

    def allowed(self) -> dict[str, int]:
        return {} if self._pdbs is None else {pdb.key: disruptions_allowed(pdb) for pdb in self._pdbs.values()}

    def on(self, node: str) -> Evictions:
        if node not in self._known:
            pods = (pod for pod in self.pods.by(node_of, node) if not (pod.finished or pod.terminating))
            leaving = pods_to_remove(pods, self.config, utcnow())
            needs: Counter[str] = Counter()
            if self._pdbs is not None and not self.config.disable_eviction:
                needs.update(key for pod in leaving for key in self._needs(pod, self._pdbs))
            self._known[node] = Evictions(len(leaving), needs, self._has_blocker(leaving, needs))
        return self._known[node]

    def _has_blocker(self, leaving: list[Pod], needs: Iterable[str]) -> bool:
        if (pdbs := self._pdbs) is None or not any(map(never_allows, filter(None, map(pdbs.get, needs)))):
            return False
        return bool(preflight(leaving, lambda namespace: pdbs.by(namespace_of, namespace), self.config, utcnow()))

    def _needs(self, pod: Pod, pdbs: Informer[PodDisruptionBudget]) -> list[str]:
        kind = pod.namespace, pod.status.phase, *pod.labels.items()
        if kind not in self._covering:
            self._covering[kind] = [pdb.key for pdb in pdbs_of(pod, pdbs.by(namespace_of, pod.namespace))]
        return [key for key in self._covering[kind] if (pdb := pdbs.get(key)) and needs_disruption(pod, pdb)]

    def _pod_changed(self, *versions: Pod | None) -> None:
        for pod in filter(None, versions):
            self._known.pop(node_of(pod), None)

    def _pdb_changed(self, old: PodDisruptionBudget | None, new: PodDisruptionBudget | None) -> None:
        if (old and old.spec) != (new and new.spec):
            self._known.clear()
            self._covering.clear()
