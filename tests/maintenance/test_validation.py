"""The right to create a Maintenance is not the right to run code, break a PDB or set a protected label."""

import pytest

from tests.support.lives import as_spec
from vacate.maintenance.settings import Action, Settings
from vacate.maintenance.validation import problem_with

FENCE = {"steps": [{"action": "out-of-service"}]}
DRIVER = {"steps": [{"action": "restart-daemonset-pod", "daemonSet": {"namespace": "gpu", "name": "driver"}}]}


def label(key):
    return {"whileHeld": {"labels": {key: "x"}}}


def taint(key="example.com/a", effect="NoSchedule", **fields):
    return {"whileHeld": {"taints": [{"key": key, "effect": effect, **fields}]}}


CASES = {
    "an ordinary label": (label("example.com/a"), {}, ""),
    "a label that isolates workloads": (label("node-restriction.kubernetes.io/x"), {}, "protected"),
    "the same in a subdomain": (label("pci.node-restriction.kubernetes.io/x"), {}, "protected"),
    "a label that says what a node is": (label("kubernetes.io/os"), {}, "protected"),
    "its zone": (label("topology.kubernetes.io/zone"), {}, "protected"),
    "one that Kubernetes means for this": (label("node.kubernetes.io/exclude-from-external-load-balancers"), {}, ""),
    "our own key": ({"whileHeld": {"annotations": {"answered.vacate.dev/rule": "x"}}}, {}, "protected"),
    "an allowed key": (label("example.com/a"), {"allowed_while_held_keys": ("example.com/*",)}, ""),
    "another key": (label("other.com/a"), {"allowed_while_held_keys": ("example.com/*",)}, "allowedWhileHeldKeys"),
    "a taint": (taint(), {}, ""),
    "a taint's bad value": (taint(value="a b"), {}, "whileHeld"),
    "a taint that evicts": (taint(effect="NoExecute"), {}, "allowBudgetBypass"),
    "the same, allowed": (taint(effect="NoExecute"), {"allow_budget_bypass": True}, ""),
    "fencing by a taint": (taint("node.kubernetes.io/out-of-service"), {"allow_out_of_service": True}, "step"),
    "fencing": (FENCE, {}, "allowOutOfService"),
    "fencing, allowed": (FENCE, {"allow_out_of_service": True}, ""),
    "a configured action of that name": (FENCE, {"actions": {"out-of-service": Action(command=("x",))}}, ""),
    "an early cordon": ({"cordon": "Immediately"}, {}, ""),
    "the same, turned off": ({"cordon": "Immediately"}, {"allow_immediate_cordon": False}, "allowImmediateCordon"),
    "GPU pods, with no drain": ({"drain": {"enabled": False, "resources": ["nvidia.com/*"]}}, {}, "drain.resources"),
    "claims, with no drain": ({"drain": {"enabled": False, "resourceClaims": ["*"]}}, {}, "drain.resourceClaims"),
    "pods to await, with no drain": ({"drain": {"enabled": False, "waitFor": ["job"]}}, {}, "drain.waitFor"),
    "only a cordon": ({"drain": {"enabled": False, "force": True}}, {}, ""),
    "an allowed DaemonSet": (DRIVER, {"allowed_daemon_sets": ("gpu/*",)}, ""),
    "another DaemonSet": (DRIVER, {"allowed_daemon_sets": ("net/*",)}, "allowedDaemonSets"),
}


@pytest.mark.parametrize(("spec", "settings", "named"), CASES.values(), ids=CASES.keys())
def test_what_the_configuration_must_allow(spec, settings, named):
    problem = problem_with(as_spec(spec), None, Settings(**settings))
    assert named in problem and bool(named) == bool(problem)
