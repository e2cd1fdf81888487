"""Whether the roll that a slot serves is still running, by the renewals of its run lock. No two clocks are compared."""

from vacate.api.keys import ROLL_HOLDER, ROLL_RUN
from vacate.clock import monotonic
from vacate.kube.informer import Informer
from vacate.kube.objects import Node
from vacate.nodes.lock import Claim, claim_on

_UNLOCKED_SECONDS = 5.0  # the lock is written again when its node is deleted or registers anew


def _run_of(node: Node) -> str:
    """An index for the informer."""
    return claim.holder if (claim := claim_on(node, ROLL_RUN)) else ""


class RollLiveness:
    def __init__(self, nodes: Informer[Node]) -> None:
        self._nodes = nodes
        self._claims: list[Claim] = []
        self._changed_at = monotonic()

    def has_stopped(self, roll: str) -> bool:
        claims = [claim for node in self._nodes.by(_run_of, ROLL_HOLDER + roll) if (claim := claim_on(node, ROLL_RUN))]
        if claims != self._claims:
            self._claims, self._changed_at = claims, monotonic()
        return monotonic() >= self._changed_at + max((claim.seconds for claim in claims), default=_UNLOCKED_SECONDS)
