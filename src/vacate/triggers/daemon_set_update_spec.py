"""The `daemonSetUpdate` trigger of a MaintenanceRule."""

from typing import Annotated

from msgspec import Meta as Doc

from vacate.maintenance.resources import Duration, Name, Part, Until


class DaemonSetUpdateTrigger(Part, frozen=True, kw_only=True):
    """Rolls out an OnDelete DaemonSet: drains each node whose pod is out of date, then restarts that pod."""

    namespace: Annotated[Name, Doc(description="The DaemonSet's namespace.")]
    name: Annotated[Name, Doc(description="The DaemonSet's name.")]
    driver: Annotated[
        Annotated[str, Doc(pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=32)] | None,
        Doc(
            description="Such as gpu or ofed: publish nvidia.com/DRIVER-driver-upgrade-state and obey the skip labels."
        ),
    ] = None
    ready_timeout: Annotated[
        Duration, Doc(description="For the new pod to become Ready; after it, the rollout halts. 0 for none.")
    ] = "10m"
    validation: Annotated[
        Until | None, Doc(description="A check that must pass once the new pod is Ready, or the rollout halts.")
    ] = None
