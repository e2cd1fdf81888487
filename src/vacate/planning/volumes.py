"""What a pod's volumes ask of the node that takes its replacement, and which data would stay behind."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from vacate.kube.objects import PersistentVolume, Pod, VolumeClaim
from vacate.planning.node_filters import NodeFilters, Rule
from vacate.planning.resources import ONE, UNLIMITED, Amounts
from vacate.planning.snapshot import Snapshot

# A pod mounts these to use the machine, not to keep data there.
_SYSTEM_PATHS = ("/proc", "/sys", "/dev", "/run", "/var/run", "/var/log", "/etc", "/lib", "/usr", "/boot")
_DATA_TYPES = ("", "Directory", "DirectoryOrCreate", "FileOrCreate")


class SharedVolume(NamedTuple):
    name: str
    resource: str  # what its attachment uses up


def _attachments_of(driver: str) -> str:
    return f"volume attachments for {driver}"


class Volumes:
    """Adds each CSI driver's attach limit to the nodes' free resources."""

    def __init__(self, snapshot: Snapshot, nodes: NodeFilters, running: Sequence[Pod]) -> None:
        self._snapshot, self._nodes = snapshot, nodes
        mounting = [pod for pod in running if pod.spec.volumes]
        self._users = Counter(key for pod in mounting for key in set(pod.lasting_claims))
        limits = {
            (item.name, driver.name): driver.allocatable.count
            for item in snapshot.csi_nodes
            for driver in item.spec.drivers or ()
            if driver.allocatable.count is not None
        }
        self._limited = {driver for _, driver in limits}
        attached: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        for pod in mounting if limits else ():
            for _, volume in self._bound(pod):
                attached[pod.spec.node_name, volume.spec.csi.driver].add(volume.name)
        for driver in self._limited:
            for node, free in zip(nodes.nodes, nodes.free, strict=True):
                key = (node.name, driver)
                free[_attachments_of(driver)] = (limits.get(key, UNLIMITED) - len(attached[key])) * ONE

    def _bound(self, pod: Pod) -> Iterator[tuple[VolumeClaim, PersistentVolume]]:
        for name in pod.claims:
            claim = self._snapshot.claims.get(f"{pod.namespace}/{name}")
            if claim and (volume := self._snapshot.volumes.get(claim.spec.volume_name)):
                yield claim, volume

    def _kept(self, pod: Pod) -> list[tuple[VolumeClaim, PersistentVolume]]:
        """The claims that its replacement would mount too."""
        lasting = pod.lasting_claims
        return [pair for pair in self._bound(pod) if pair[0].key in lasting and not _is_recreated(pair[0], pod)]

    def attachments(self, pod: Pod) -> Amounts:
        """Those of the volumes that no other pod uses."""
        drivers = Counter(volume.spec.csi.driver for claim, volume in self._bound(pod) if self._users[claim.key] < 2)
        return tuple((_attachments_of(name), drivers[name] * ONE) for name in sorted(self._limited & drivers.keys()))

    def shared(self, pod: Pod) -> tuple[SharedVolume, ...]:
        """Its volumes under an attach limit that other pods use too. Each counts once on a node."""
        if not (self._limited and pod.spec.volumes):
            return ()
        volumes = (volume for claim, volume in self._bound(pod) if self._users[claim.key] > 1)
        limited = (volume for volume in volumes if volume.spec.csi.driver in self._limited)
        return tuple({SharedVolume(volume.name, _attachments_of(volume.spec.csi.driver)) for volume in limited})

    def rules(self, pod: Pod) -> Iterator[Rule]:
        for claim, volume in self._kept(pod):
            if claim.terminating:
                yield f"claim {claim.name} is being deleted", 0
            yield f"node affinity of volume {volume.name}", self._nodes.reaching(volume)

    def unmodelled(self, pod: Pod) -> str:
        kept = self._kept(pod)
        if any(volume.ephemeral for volume in pod.spec.volumes) or len(kept) < len(list(self._bound(pod))):
            return "needs a new volume, and storage capacity is not modelled"
        for claim, _ in kept:
            if self._users[claim.key] > 1 and claim.spec.access_modes == ("ReadWriteOnce",):
                return f"shares the ReadWriteOnce claim {claim.name}, and may be scheduled apart from its other users"
        return ""

    def on_local_disk(self, pod: Pod) -> list[str]:
        """The names of its volumes that only its present node can mount."""
        here = 1 << self._nodes.number[pod.spec.node_name]
        return [
            volume.name
            for _, volume in self._kept(pod)
            if volume.spec.node_affinity.required and self._nodes.reaching(volume) == here and not _is_zonal(volume)
        ]

    def host_paths(self, pod: Pod) -> list[str]:
        """The directories of its node in which it may keep data. A replacement elsewhere would start without it."""
        sources = [volume.host_path for volume in pod.spec.volumes]
        sources += (volume.spec.host_path for _, volume in self._kept(pod) if not volume.spec.node_affinity.required)
        return [
            source.path
            for source in sources
            if source and source.type in _DATA_TYPES and source.path != "/" and not source.path.endswith(".sock")
            if not any(map(PurePosixPath(source.path).is_relative_to, _SYSTEM_PATHS))
        ]


def _is_recreated(claim: VolumeClaim, pod: Pod) -> bool:
    """A StatefulSet makes a new claim from its template in place of one that has been deleted."""
    owner = pod.controller
    return claim.terminating and owner is not None and owner.kind == "StatefulSet" and claim.name.endswith(pod.name)


def _is_zonal(volume: PersistentVolume) -> bool:
    """A network disk reaches a single node too, when that is the only one in its zone."""
    terms = volume.spec.node_affinity.required
    keys = [item.key for term in (terms.node_selector_terms if terms else ()) for item in term.match_expressions]
    return bool(keys) and all(key.endswith(("zone", "region")) for key in keys)
