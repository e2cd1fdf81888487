"""Keeps one copy of what the pods of a large cluster repeat, and no copy of the annotations that nothing reads.

Nobody may change a dictionary that comes from here.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from struct import pack
from sys import intern
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

import msgspec

H = TypeVar("H", bound=Hashable)

# The pod annotations whose values Vacate reads, by the start of their keys.
_READ = (
    "vacate.dev/",
    "karpenter.sh/",
    "cluster-autoscaler.kubernetes.io/",
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    "kueue.x-k8s.io/pod-group-name",
    "batch.kubernetes.io/job-index-failure-count",
)
NOT_KEPT = "(not kept)"  # stands for the value of any other


def _itself(value: H) -> H:
    return value


shared = cast(Callable[[H], H], lru_cache(maxsize=4096)(_itself))  # an equal value that was seen lately, or this one


def with_shared_text(texts: dict[str, str]) -> dict[str, str]:
    """Most of a node's labels are those of the last node that had the same keys."""
    last = _last_with(tuple(texts))
    last |= _differences(last, texts)
    return last.copy()


@lru_cache(maxsize=1024)
def _last_with(keys: tuple[str, ...]) -> dict[str, str]:
    return dict.fromkeys(map(intern, keys), "")


def _differences(last: dict[str, str], texts: dict[str, str]) -> dict[str, str]:
    return {key: shared(value) for key, value in texts.items() if value != last[key]}


class Siblings(msgspec.Struct, weakref=True):
    """What the last pod of one owner had. Each of its pods refers to this, so it lasts for as long as one is kept.

    A cache of a fixed size would do for a list, which has replicas side by side, but not for a watch.
    """

    owners: tuple[Any, ...]
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}

    def share_labels(self, labels: dict[str, str]) -> dict[str, str]:
        if labels != self.labels:
            self.labels = _like(self.labels, labels)
        return self.labels

    def share_annotations(self, annotations: dict[str, str]) -> dict[str, str]:
        """Every key, but only the values that are read. A network plug-in alone writes hundreds of bytes on a pod."""
        blank, read = _blank(tuple(annotations))
        if not read:
            return blank
        if (kept := blank | {key: annotations[key] for key in read}) != self.annotations:
            self.annotations = kept
        return self.annotations


_siblings = WeakValueDictionary[tuple[Any, ...], Siblings]()


def siblings_of(owners: tuple[Any, ...]) -> Siblings:
    return _siblings.get(owners) or _siblings.setdefault(owners, Siblings(owners))


def _like(last: dict[str, str], labels: dict[str, str]) -> dict[str, str]:
    """The pods of a StatefulSet or an indexed Job differ in a label or two."""
    base = last if last.keys() == labels.keys() else _with_keys(tuple(labels))
    return base | _differences(base, labels)


@lru_cache(maxsize=1024)
def _with_keys(keys: tuple[str, ...]) -> dict[str, str]:
    """A dictionary whose copies share one table of keys, which halves their size.

    Python makes those only for the attributes of instances (PEP 412), and trims them once it has seen enough instances.
    """
    holder: type[object] = type("Labels", (), {})
    for _ in range(30):
        instance = holder()
        for key in keys:
            setattr(instance, key, "")
    return vars(instance)


@lru_cache(maxsize=1024)
def _blank(keys: tuple[str, ...]) -> tuple[dict[str, str], list[str]]:
    return dict.fromkeys(map(intern, keys), NOT_KEPT), [key for key in keys if key.startswith(_READ)]


def hashes_of(annotations: dict[str, str]) -> bytes:
    """Four bytes for each value: enough to compare it with one that a user names later, as the hash is salted."""
    return pack(f"{len(annotations)}q", *map(hash, annotations.values()))[::2]


def has_value(annotations: dict[str, str], hashes: bytes, key: str, value: str) -> bool:
    return hashes.startswith(hashes_of({key: value}), 4 * list(annotations).index(key))
