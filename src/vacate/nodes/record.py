"""The cordon's record: who holds a node, and what to put back when the last of them leaves. Pure."""

from collections.abc import Iterable

import msgspec

from vacate.api.keys import HELD_BY
from vacate.errors import VacateError
from vacate.kube.objects import FIELD_MANAGER, Node, Taint
from vacate.kube.writes import Patch
from vacate.nodes.taints import changed_taints, taint_id

VERSION = 1
# Many people hold nodes under these names. Any other stands for one piece of work, which anyone may continue.
PERSONAL = ("drain", "cordon")


class Holder(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str  # stable, so that a second run adopts it
    by: str = ""  # a local account, or a Maintenance's requestor
    user: str = ""  # as the API server knows them, if it said
    reason: str = ""
    since: str = ""
    labels: dict[str, str] = {}  # on the node for as long as this holder is
    annotations: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    personal: bool = False  # a Maintenance by which a person holds the node
    returned: tuple[str, ...] = ()  # workloads whose pod came back past the cordon after its eviction, and may stay

    @property
    def who(self) -> str:
        return f"{self.by} ({self.user})" if self.by and self.user not in ("", self.by) else self.by or self.user

    def describe(self) -> str:
        return self.name + (f" by {self.who}" if self.who else "") + (f": {self.reason}" if self.reason else "")


class Record(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    version: int = VERSION
    was_cordoned: bool = False
    holders: tuple[Holder, ...] = ()
    # Under "labels", "annotations" and "taints" (by `key:effect`): the values that were there before the holders'.
    covered: dict[str, dict[str, str]] = {}


class _Versioned(msgspec.Struct):
    version: int


def _stored(node: Node) -> Record | None:
    """None if there is none, or if it is damaged. The cordon then counts as somebody else's."""
    text = node.annotations.get(HELD_BY, "")
    try:
        if msgspec.json.decode(text, type=_Versioned).version > VERSION:
            return Record(version=VERSION + 1, was_cordoned=True)
        return msgspec.json.decode(text, type=Record)
    except msgspec.DecodeError:
        return None


def holders(node: Node) -> tuple[Holder, ...]:
    """Who holds the node. `kubectl uncordon` leaves the record behind but voids it, even if a new cordon follows."""
    record = _stored(node) if node.cordoned and HELD_BY in node.annotations else None
    managers = node.metadata.cordoned_with
    return record.holders if record and (record.was_cordoned or not managers or FIELD_MANAGER in managers) else ()


def own_labels(node: Node) -> dict[str, str]:
    """Its labels without the holders'. Whoever may ask for a node must not relabel it out of its limits."""
    return _without_holders(node, _stored(node), "labels") if HELD_BY in node.annotations else node.labels


def own_annotations(node: Node) -> dict[str, str]:
    return _without_holders(node, _stored(node), "annotations")


def own_taints(node: Node) -> tuple[Taint, ...]:
    """Its taints, without those that will go when the holders do."""
    own = _without_holders(node, _stored(node), "taints")
    return tuple(taint for taint in node.spec.taints if taint_id(taint) in own)


def find_holder(node: Node, who: str | Holder) -> Holder | None:
    """A name stands for any holder of that name; a Holder for that person's only."""
    return next(iter(_matching(holders(node), who)), None)


def is_held_by(node: Node, who: str | Holder) -> bool:
    return find_holder(node, who) is not None


def other_holders(node: Node, who: str | Holder) -> list[str]:
    """Who would keep the node cordoned if this holder left."""
    current = holders(node)
    record, mine = _stored(node) if current else None, _matching(current, who)
    unknown = ["someone else"] if node.cordoned and (record is None or record.was_cordoned) else []
    return [item.describe() if item.name in PERSONAL else item.name for item in current if item not in mine] + unknown


def hold_patch(node: Node, holder: Holder) -> Patch | None:
    """Cordon the node and add the holder. None if that is so already."""
    stored = _stored(node)
    if stored and stored.version > VERSION and node.cordoned:
        raise VacateError(f"node {node.name} is held by a newer release of Vacate: upgrade, or uncordon it")
    current = holders(node)
    if mine := find_holder(node, holder):
        user = mine.user or (holder.user if holder.by == mine.by else "")
        holder = msgspec.structs.replace(
            holder, by=mine.by, user=user, since=mine.since, reason=holder.reason or mine.reason, returned=mine.returned
        )
        if holder == mine:
            return None
    was_cordoned = stored.was_cordoned if stored and current else node.cordoned
    return _patch(node, stored, (*(item for item in current if item != mine), holder), was_cordoned)


def release_patch(node: Node, who: str | Holder) -> Patch | None:
    """Remove one holder. The last to leave uncordons, unless the cordon was there before the first came."""
    stored = _stored(node)
    if not stored or not (mine := _matching(stored.holders, who)):
        return None
    current = holders(node)
    others = tuple(holder for holder in current if holder not in mine)
    return _patch(node, stored, others, stored.was_cordoned if current else node.cordoned)


def returned_patch(node: Node, who: str | Holder, workloads: Iterable[str]) -> Patch | None:
    """Add to the holder's `returned`."""
    stored, mine = _stored(node), find_holder(node, who)
    if not stored or not mine or (returned := set(mine.returned).union(workloads)) == set(mine.returned):
        return None
    changed = msgspec.structs.replace(mine, returned=tuple(sorted(returned)))
    return _patch(
        node, stored, tuple(changed if item == mine else item for item in stored.holders), stored.was_cordoned
    )


def uncordon_patch(node: Node) -> Patch | None:
    """Uncordon, whoever holds the node."""
    return _patch(node, _stored(node), (), False) if node.cordoned or HELD_BY in node.annotations else None


def _matching(among: tuple[Holder, ...], who: str | Holder) -> list[Holder]:
    named = [holder for holder in among if holder.name == (who if isinstance(who, str) else who.name)]
    if isinstance(who, str) or who.name not in PERSONAL:
        return named
    # A holder without a user is from an earlier release, or from a run that the API server did not answer.
    same_account = [holder for holder in named if holder.by == who.by]
    return [item for item in same_account if item.user == who.user] or [item for item in same_account if not item.user]


def _patch(node: Node, old: Record | None, new: tuple[Holder, ...], was_cordoned: bool) -> Patch:
    changes, covered = {}, {}
    for field in ("labels", "annotations", "taints"):
        present, bare = _on_node(node, field), _without_holders(node, old, field)
        before, after = _of_holders(old.holders if old else (), field), _of_holders(new, field)
        wanted = bare | after
        changes[field] = {key: wanted.get(key) for key in before | after if wanted.get(key) != present.get(key)}
        if hidden := {key: bare[key] for key in after if key in bare}:
            covered[field] = hidden
    record = Record(was_cordoned=was_cordoned, holders=new, covered=covered)
    changes["annotations"][HELD_BY] = msgspec.json.encode(record).decode() if new else None
    spec: Patch = {"unschedulable": bool(new) or was_cordoned or None}
    if taints := changes.pop("taints"):
        spec["taints"] = changed_taints(node, taints)
    return {"metadata": {"resourceVersion": node.metadata.resource_version, **changes}, "spec": spec}


def _without_holders(node: Node, record: Record | None, field: str) -> dict[str, str]:
    """The labels, annotations or taints as they would be with no holder. One that somebody has changed is theirs."""
    present = _on_node(node, field)
    if record is None:
        return present
    ours = _of_holders(record.holders, field)
    bare = {key: value for key, value in present.items() if ours.get(key) != value}
    return {key: value for key, value in record.covered.get(field, {}).items() if key in present} | bare


def _on_node(node: Node, field: str) -> dict[str, str]:
    return {taint_id(taint): taint.value for taint in node.spec.taints} if field == "taints" else getattr(node, field)


def _of_holders(among: tuple[Holder, ...], field: str) -> dict[str, str]:
    if field == "taints":
        return {taint_id(taint): taint.value for holder in among for taint in holder.taints}
    return {key: value for holder in among for key, value in getattr(holder, field).items()}
