"""What a rule for the repair queue says."""

from typing import Annotated

from msgspec import Meta as Doc

from vacate.maintenance.resources import Part

Operation = Annotated[str, Doc(pattern=r"^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$", max_length=63)]


class RepairTrigger(Part, frozen=True, kw_only=True):
    """Fires on `vacate repair add`. The rule's nodeSelector is the machine type, and its template the procedure."""

    operation: Annotated[Operation, Doc(description="The kind of repair, as given to `vacate repair add`.")]
    enabled: Annotated[
        bool, Doc(description="False starts no drain and no step. Set by `vacate repair enable` and `disable`.")
    ] = True
