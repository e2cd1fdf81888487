"""What a pod takes from its node while it is resized in place, when its spec and its status disagree."""

import msgspec
from msgspec.structs import replace

from vacate.kube.objects import Container, Pod, Resources, Slim
from vacate.kube.quantities import thousandths


class _Named(Slim):
    name: str = ""


class _Spec(Slim):
    containers: tuple[_Named, ...] = ()
    init_containers: tuple[_Named, ...] = ()


class _Given(_Named):
    """What the kubelet has set aside for a container or a pod, and what that runs with."""

    allocated_resources: dict[str, str] = {}
    resources: Resources | None = None


class _Condition(Slim):
    type: str = ""
    reason: str = ""


class _Status(_Given):
    conditions: tuple[_Condition, ...] = ()
    container_statuses: tuple[_Given, ...] = ()
    init_container_statuses: tuple[_Given, ...] = ()


class Resize(Slim):
    """More fields of a pod. Few pods are being resized, so only those are decoded a second time."""

    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    def applied_to(self, pod: Pod) -> Pod:
        """As the scheduler and quotas count: the largest of spec and status, but not a spec that is infeasible."""
        status, spec = self.status, pod.spec
        is_infeasible = _Condition("PodResizePending", "Infeasible") in status.conditions
        by_name = {given.name: given for given in status.container_statuses + status.init_container_statuses}

        def counted(asked: Resources | None, given: _Given | None) -> Resources | None:
            if not (given and (given.resources or given.allocated_resources)):
                return asked
            sides = [given.resources or Resources(), *([] if is_infeasible or not asked else [asked])]
            requests = _largest(given.allocated_resources, *(side.requests for side in sides))
            return Resources(requests, _largest(*(side.limits for side in sides)))

        def resized(containers: tuple[Container, ...], names: tuple[_Named, ...]) -> tuple[Container, ...]:
            return tuple(
                replace(container, resources=counted(container.resources, by_name.get(named.name)))
                for container, named in zip(containers, names, strict=True)
            )

        spec.containers = resized(spec.containers, self.spec.containers)
        spec.init_containers = resized(spec.init_containers, self.spec.init_containers)
        spec.resources = spec.resources and counted(spec.resources, status)
        spec.share()
        return pod


def is_resizing(pod: Pod) -> bool:
    """Also if its spec has changed in a way that its kubelet has yet to see."""
    generation = pod.metadata.generation
    return pod.status.resizing or (generation > 1 and generation != pod.status.observed_generation)


def _largest(*sets: dict[str, str]) -> dict[str, str]:
    names = sorted({name for quantities in sets for name in quantities})
    return {name: max((each[name] for each in sets if name in each), key=thousandths) for name in names}
