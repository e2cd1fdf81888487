"""What a holder puts on a node so that other controllers leave it alone while it is empty, or down."""

from msgspec.structs import replace

from vacate.nodes.record import Holder

_AGAINST_REMEDIATION = {"remediation.medik8s.io/exclude-from-remediation": "true"}  # labels
_AGAINST_SCALE_DOWN = {  # annotations
    "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true",
    "karpenter.sh/do-not-disrupt": "true",
}


def protecting(holder: Holder, *, may_be_removed: bool) -> Holder:
    """Autoscalers are not kept off a node that is meant to go. The holder's own values win."""
    annotations = holder.annotations if may_be_removed else _AGAINST_SCALE_DOWN | holder.annotations
    return replace(holder, labels=_AGAINST_REMEDIATION | holder.labels, annotations=annotations)
