import msgspec
import pytest

from vacate.kube.objects import Node
from vacate.nodes.placeholders import environment, fill, placeholders
from vacate.nodes.rules import is_quorum_member, why_unavailable


def node(name="a", *, ready="True", no_network="False", taint="", spec=None, status=None, **metadata):
    conditions = [{"type": "Ready", "status": ready}, {"type": "NetworkUnavailable", "status": no_network}]
    taints = [{"key": taint, "effect": "NoSchedule"}] if taint else []
    return msgspec.convert(
        {
            "metadata": {"name": name, **metadata},
            "spec": {"taints": taints, **(spec or {})},
            "status": {"conditions": conditions, **(status or {})},
        },
        Node,
    )


UNAVAILABLE = {
    "healthy": (node(), ""),
    "an ordinary taint": (node(taint="dedicated"), ""),
    "only a candidate for scale-down": (node(taint="DeletionCandidateOfClusterAutoscaler"), ""),
    "cordoned": (node(spec={"unschedulable": True}), "cordoned"),
    "cordoned and silent": (node(ready="Unknown", spec={"unschedulable": True}), "NotReady"),
    "no network": (node(no_network="True"), "without a network"),
    "being deleted": (node(deletionTimestamp="2030-01-01T00:00:00Z"), "being deleted"),
    "Karpenter": (node(taint="karpenter.sh/disrupted"), "tainted karpenter.sh/disrupted"),
    "the autoscaler": (node(taint="ToBeDeletedByClusterAutoscaler"), "tainted ToBeDeletedByClusterAutoscaler"),
    "out of service": (node(taint="node.kubernetes.io/out-of-service"), "tainted node.kubernetes.io/out-of-service"),
}


@pytest.mark.parametrize(("item", "why"), UNAVAILABLE.values(), ids=UNAVAILABLE.keys())
def test_why_a_node_is_unavailable(item, why):
    assert why_unavailable(item) == why


@pytest.mark.parametrize("role", ["control-plane", "controlplane", "master", "etcd", "worker"])
def test_which_roles_make_a_quorum_member(role):
    for labels in ({f"node-role.kubernetes.io/{role}": ""}, {"kubernetes.io/role": role}):
        assert is_quorum_member(node(labels=labels)) == (role != "worker")


def test_placeholders_are_filled_once_and_other_braces_stay():
    addresses = [{"type": "Hostname", "address": "host"}, {"type": "InternalIP", "address": "10.0.0.1"}]
    values = placeholders(node(spec={"providerID": "aws:///eu-west-1a/i-0a"}, status={"addresses": addresses}))
    assert fill("{node}@{address} {provider-id} {other}", values) == "a@10.0.0.1 aws:///eu-west-1a/i-0a {other}"
    assert fill("{node}", {"node": "{address}", "address": "x"}) == "{address}"
    assert environment(values)["VACATE_PROVIDER_ID"] == "aws:///eu-west-1a/i-0a"


@pytest.mark.parametrize("text", ["-oProxyCommand=x", "a;b", "$(id)", "a b", "fe80::1%`id`"])
def test_what_a_kubelet_reports_is_passed_on_only_if_well_formed(text):
    item = node(spec={"providerID": text}, status={"addresses": [{"type": "InternalIP", "address": text}]})
    assert placeholders(item) == {"node": "a", "address": "a", "provider-id": ""}
