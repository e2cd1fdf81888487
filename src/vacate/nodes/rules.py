"""When a node counts as unavailable, and which nodes form a quorum. Pure."""

from vacate.kube.objects import Node, Taint, find_condition
from vacate.nodes.record import own_labels

OUT_OF_SERVICE = Taint("node.kubernetes.io/out-of-service", "nodeshutdown", "NoExecute")
REMOVAL_TAINTS = ("karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler", OUT_OF_SERVICE.key)
_QUORUM_ROLES = ("control-plane", "controlplane", "master", "etcd")
QUORUM_LABELS = frozenset(f"node-role.kubernetes.io/{role}" for role in _QUORUM_ROLES)


def has_network(node: Node) -> bool:
    condition = find_condition(node.status.conditions, "NetworkUnavailable")
    return condition is None or condition.status != "True"


def why_being_removed(node: Node) -> str:
    """As in the next two, the answer follows "node a is", and is empty if it is not so."""
    if node.terminating:
        return "being deleted"
    return next((f"tainted {taint.key}" for taint in node.spec.taints if taint.key in REMOVAL_TAINTS), "")


def is_fenced_off(node: Node) -> bool:
    """Someone has declared it dead. Unlike a removal by choice, that does not excuse the update that it has had."""
    return not node.ready and any(taint.key == OUT_OF_SERVICE.key for taint in node.spec.taints)


def is_removed_by_choice(node: Node) -> bool:
    return bool(why_being_removed(node)) and not is_fenced_off(node)


def why_unhealthy(node: Node) -> str:
    """Why the node is unavailable whether or not it is cordoned."""
    if not node.ready:
        return "NotReady"
    return why_being_removed(node) if has_network(node) else "without a network"


def why_unavailable(node: Node) -> str:
    """Why the node counts against a `maxUnavailable`."""
    return why_unhealthy(node) or ("cordoned" if node.cordoned else "")


def is_quorum_member(node: Node) -> bool:
    """Whether it has a role of the control plane or of etcd, by either label that `kubectl get nodes` reads."""
    labels = own_labels(node)
    return not QUORUM_LABELS.isdisjoint(labels) or labels.get("kubernetes.io/role") in _QUORUM_ROLES
