"""The `sriov` trigger of a MaintenanceRule."""

from typing import Annotated

from msgspec import Meta as Doc

from vacate.maintenance.resources import Name, Part


class SriovTrigger(Part, frozen=True, kw_only=True):
    """Drains nodes for the SR-IOV network operator's config daemon, in place of that operator's drain controller."""

    namespace: Annotated[Name, Doc(description="The operator's namespace, which holds its node states and pools.")]
    resource_prefix: Annotated[
        str,
        Doc(
            description="The operator's RESOURCE_PREFIX. Drain_Required evicts only pods that request such a resource.",
            pattern=r"^[a-z0-9][-a-zA-Z0-9._/]*$",
            max_length=253,
        ),
    ] = "openshift.io"
    unmarked_nodes: Annotated[
        bool,
        Doc(description="Also act on nodes not marked use-external-drainer. The operator's own drainer must be off."),
    ] = False
