"""What a trigger's pure `decide` returns, and `Requester.apply` carries out."""

from collections.abc import Callable, Mapping, Sequence

import msgspec

from vacate.api.maintenance import Work


class Decision(msgspec.Struct, frozen=True, kw_only=True):
    """What one node needs from one rule. The empty decision leaves its Maintenance, if any, to run."""

    request: str = ""  # the cause for which to create its Maintenance
    withdraw: str = ""  # why to delete it; with `request`, a new one takes its place
    suspend: str = ""  # why the rule suspends it; when empty, the rule's suspension is lifted
    objection: str = ""  # why its first step may not start now, though it keeps its node
    retry: str = ""  # the change that is a reason to retry it, with the whole of `work`
    work: Work | None = None  # in place of the template; later changes to it reach the Maintenance
    annotations: Mapping[str, str | None] = {}  # for the Maintenance; None removes one
    # The signals to remember on the node once they have a Maintenance, or how to change those that it has.
    answered: tuple[str, ...] | Callable[[list[str]], Sequence[str]] | None = None
    labels: Mapping[str, str | None] = {}  # for the node, to show its state; None removes one
    tainted: bool = False  # steer pods away from the node, because its turn is still to come
