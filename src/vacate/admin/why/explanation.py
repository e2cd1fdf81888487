"""What `vacate why` says. These types are also its JSON."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from vacate.admin.nodes import Holder

# A blocker needs a person. A wait should end by itself. A possible cause depends on what the cluster does not record,
# such as the flags of the drain.
Severity = Literal["blocker", "wait", "possible"]
State = Literal["stuck", "waiting", "idle", "drained", "untouched"]
_ORDER = ("blocker", "wait", "possible")


class Link(msgspec.Struct, frozen=True):
    object: str  # kind/namespace/name, or kind/name
    message: str


class Cause(msgspec.Struct, frozen=True):
    """Each link of the chain is the reason for the one before. The code, the owner and the fix are the last one's."""

    code: str
    severity: Severity
    chain: tuple[Link, ...]
    owner: str
    fix: str
    pods: tuple[str, ...] = ()  # those that it keeps on the node

    def behind(self, subject: str, message: str) -> "Cause":
        """The same root, as the reason for something else."""
        return msgspec.structs.replace(self, chain=(Link(subject, message), *self.chain))


class NodeExplanation(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    state: State
    drained_by: tuple[Holder, ...]
    pods_left: tuple[str, ...]
    causes: tuple[Cause, ...]


class Explanation(msgspec.Struct, frozen=True, rename="camel"):
    nodes: tuple[NodeExplanation, ...]
    not_seen: tuple[str, ...]


def root(code: str, severity: Severity, subject: str, message: str, owner: str, fix: str) -> Cause:
    return Cause(str(code), severity, (Link(subject, message),), owner, fix)


def merged(causes: Iterable[Cause]) -> tuple[Cause, ...]:
    """Causes that differ only in their pods become one. Blockers come first."""
    pods: dict[Cause, set[str]] = {}
    for cause in causes:
        pods.setdefault(msgspec.structs.replace(cause, pods=()), set()).update(cause.pods)
    joined = (msgspec.structs.replace(cause, pods=tuple(sorted(keys))) for cause, keys in pods.items())
    return tuple(sorted(joined, key=lambda cause: (_ORDER.index(cause.severity), cause.code, cause.pods)))
