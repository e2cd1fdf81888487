"""Reads the marks by which a pod asks not to be disrupted. They are tenants' text, so any value may be there. Pure."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated, NamedTuple

import msgspec

from vacate.api.keys import NOT_BEFORE
from vacate.drain.workloads import runs_to_completion
from vacate.durations import parse_duration
from vacate.errors import ConfigError
from vacate.kube.objects import Pod

_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_CLUSTER_API = "cluster.x-k8s.io/drain"  # a label
# By key: the values that protect a pod until it ends, those that do not, and what else may be written.
_VALUES = {
    _DO_NOT_DISRUPT: (("true",), ("false",), "true, or a duration such as 2h"),
    "karpenter.sh/do-not-evict": (("true",), ("false",), "true"),
    "cluster-autoscaler.kubernetes.io/safe-to-evict": (("false", "on-completion"), ("true",), "true or false"),
    _CLUSTER_API: (("wait-completed",), ("skip",), "wait-completed or skip"),
}
_ANNOTATIONS = frozenset({NOT_BEFORE, *_VALUES} - {_CLUSTER_API})
_LATEST = datetime(9000, 1, 1, tzinfo=UTC)  # leaves a margin for sums of times


class Mark(NamedTuple):
    text: str  # KEY=VALUE
    until: datetime | None = None  # None: until the pod ends
    problem: str = ""  # why it cannot be read


def is_marked(pod: Pod) -> bool:
    return _CLUSTER_API in pod.labels or not _ANNOTATIONS.isdisjoint(pod.annotations)


def marks_of(pod: Pod) -> Iterator[Mark]:
    """Those that ask for something, and those that cannot be read."""
    if (value := pod.annotations.get(NOT_BEFORE)) is not None:
        yield _not_before(value)
    for key, (protecting, harmless, expected) in _VALUES.items():
        value = pod.labels.get(key, "").lower() if key == _CLUSTER_API else pod.annotations.get(key, "")
        if value in protecting:
            yield Mark(f"{key}={value}")
        elif key == _DO_NOT_DISRUPT and (seconds := _seconds(value)) > 0:
            start = pod.status.start_time
            yield Mark(f"{key}={value[:64]}", start and start + timedelta(seconds=seconds))
        elif value not in ("", *harmless):
            yield Mark(key, problem=f"{key} is ignored, because {value[:64]!r} is not {expected}")


def postpones(pod: Pod, mark: Mark) -> bool:
    """Charts set the other tools' marks freely, also on pods that never end."""
    return not mark.problem and (mark.until is not None or runs_to_completion(pod))


def _not_before(value: str) -> Mark:
    try:
        until: datetime = msgspec.convert(value.strip(), Annotated[datetime, msgspec.Meta(tz=True)])
    except msgspec.ValidationError:
        problem = f"{NOT_BEFORE} is ignored, because {value[:64]!r} is not a time such as 2030-01-31T06:00:00Z"
        return Mark(NOT_BEFORE, problem=problem)
    return Mark(NOT_BEFORE, min(until, _LATEST))


def _seconds(value: str) -> float:
    try:
        return parse_duration(value) if len(value) <= 64 else 0
    except ConfigError:
        return 0
