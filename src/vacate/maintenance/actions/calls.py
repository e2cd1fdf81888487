"""What an action is told, none of which is free text from a resource, and how it fails."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from vacate.api.maintenance import Maintenance
from vacate.errors import VacateError
from vacate.kube.objects import Node
from vacate.maintenance.cache import replica_name
from vacate.nodes import placeholders

log = logging.getLogger("vacate.actions")
_LOGGED_CHARACTERS = 4096


class ActionError(VacateError):
    """The action did not succeed. `may_reboot` is whether a reboot that it started could have ended it so."""

    def __init__(self, message: str, *, may_reboot: bool = True) -> None:
        super().__init__(message)
        self.may_reboot = may_reboot


@dataclass(frozen=True)
class Call:
    node: Node
    maintenance: Maintenance
    purpose: str  # tells this try from every other of the same Maintenance
    durable: bool = False  # a step: if it is cut off, the next controller takes it up
    version: str = ""

    @property
    def key(self) -> str:
        """The idempotency key: the same whenever the same try is repeated."""
        return hashlib.sha256(f"{self.maintenance.uid}/{self.purpose}".encode()).hexdigest()[:24]

    @property
    def values(self) -> dict[str, str]:
        return placeholders.placeholders(self.node) | ({"version": self.version} if self.version else {})

    @property
    def environment(self) -> dict[str, str]:
        return placeholders.environment(
            self.values | {"maintenance": self.maintenance.name, "idempotency-key": self.key}
        )

    def fill(self, text: str, escape: Callable[[str], str] = str) -> str:
        return placeholders.fill(text, self.values, escape)


def logged(call: Call, lines: Iterable[str]) -> str:
    """Output may hold secrets, so it goes to the log alone. Return the words that say so."""
    if not (output := "\n".join(lines).strip()[-_LOGGED_CHARACTERS:]):
        return ""
    fields = {"maintenance": call.maintenance.name, "node": call.node.name, "output": output}
    log.warning("an action failed", extra={"fields": fields})
    return f"; its output is in the log of the controller on {replica_name()}"
