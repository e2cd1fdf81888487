"""What a node records of the last version that a rollout rule or a roll brought to it."""

from datetime import datetime
from typing import Annotated

import msgspec

from vacate.api.maintenance import Baseline, WorkloadsBefore
from vacate.kube.objects import Node


class NodeResult(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """The node's annotation."""

    version: str = ""
    finished_at: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    failed: bool = False
    selector: str = ""  # a digest of the rule's, which selected the node then: the update may have relabelled it
    # For the watch on finished nodes.
    baseline: Baseline | None = None
    daemon_sets: tuple[str, ...] = ()
    workloads: WorkloadsBefore | None = None
    started_at: Annotated[datetime, msgspec.Meta(tz=True)] | None = None  # for a rollout's expected end


def read_result(node: Node | None, key: str) -> NodeResult:
    try:
        return msgspec.json.decode(node.annotations[key], type=NodeResult) if node else NodeResult()
    except (KeyError, msgspec.DecodeError):
        return NodeResult()
