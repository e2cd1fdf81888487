"""The chart's admission policy, on the real API server."""

import json

from tests.support.controller import CHART, chart, helm, start_controller, until_phase
from tests.support.policies import until_refused
from tests.support.triggers import add_rule, set_condition
from vacate.api.common import API_VERSION
from vacate.api.keys import OPERATION, REQUESTED_BY, RULE
from vacate.api.maintenance import MAINTENANCES
from vacate.api.pool import POOLS
from vacate.api.rule import RULES
from vacate.errors import ApiError
from vacate.kube.client import Client
from vacate.kube.kubeconfig import ConnectOptions
from vacate.sandbox.manifests import manifest

POLICIES = "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy"
WRITES = ("vacate.dev", "maintenances maintenancerules maintenancepools", "get list create patch")
KINDS = {"Maintenance": MAINTENANCES, "MaintenanceRule": RULES, "MaintenancePool": POOLS}


def maintenance(metadata=None, **spec):
    item = manifest(API_VERSION, "Maintenance", "m", spec={"nodeName": "a"} | spec)
    item["metadata"] |= metadata or {}
    return item


def rule(action):
    spec = {"trigger": {"node": {"label": "x"}}, "template": {"steps": [{"action": action}]}}
    return manifest(API_VERSION, "MaintenanceRule", "r", spec=spec)


POSING, RESTRICTED = "only the controller writes in a rule's name", "action wipe is restricted"
CREATIONS = {
    "a plain request": (maintenance(requestor="storage"), ""),
    "as a rule": (maintenance(requestor="rule/os"), POSING),
    "with a rule's label": (maintenance({"labels": {RULE: "os"}}), POSING),
    "an entry of the repair queue": (maintenance({"labels": {RULE: "reset", OPERATION: "reset"}}), ""),
    "in their own name": (maintenance({"annotations": {REQUESTED_BY: "ann"}}), ""),
    "in another's": (maintenance({"annotations": {REQUESTED_BY: "bob"}}), "must be ann"),
    "any other action": (maintenance(steps=[{"action": "reboot"}]), ""),
    "a restricted step": (maintenance(steps=[{"action": "reboot"}, {"action": "wipe"}]), RESTRICTED),
    "as a health check": (maintenance(steps=[{"action": "reboot", "until": {"action": "wipe"}}]), RESTRICTED),
    "on success": (maintenance(onSuccess="wipe"), RESTRICTED),
    "through a rule": (rule("wipe"), RESTRICTED),
    "a rule without it": (rule("reboot"), ""),
    "as a gate": (
        manifest(API_VERSION, "MaintenancePool", "p", spec={"maxUnavailable": 1, "gate": "wipe"}),
        RESTRICTED,
    ),
}
EDITS = {
    "a pause": ({"spec": {"suspend": True}}, ""),
    "another step": ({"spec": {"steps": [{"action": "wipe"}, {"action": "wipe"}]}}, RESTRICTED),
    "a retry": ({"metadata": {"annotations": {"vacate.dev/retry": "1"}}}, RESTRICTED),
    "taking a rule's name": ({"spec": {"requestor": "rule/os"}}, POSING),
    "hiding who asked": ({"metadata": {"annotations": {REQUESTED_BY: None}}}, "cannot be changed"),
}


async def refusal(client, method, path, body):
    style = "application/merge-patch+json" if method == "PATCH" else "application/json"
    try:
        await client.send(method, path, body, {"dryRun": "All"}, style)
    except ApiError as error:
        return str(error)
    return ""


async def test_who_may_ask_for_what(controlled):
    cluster, values = controlled, {"policy": {"restrictedActions": ["wipe"]}}
    await cluster.add_nodes("a", "b")
    await cluster.add_global(*await chart(cluster, values, "policy", flags=("--api-versions", POLICIES)))
    ann = await cluster.user(WRITES, name="ann")
    bob = await cluster.user(WRITES, ("vacate.dev", "actions", "use"), ("", "nodes", "get list"), name="bob")

    async with Client(ConnectOptions(kubeconfig=str(ann))) as client:
        await until_refused(lambda query: client.send("POST", MAINTENANCES.path(), CREATIONS["as a rule"][0], query))
        for name, (body, expected) in CREATIONS.items():
            found = await refusal(client, "POST", KINDS[body["kind"]].path(), body)
            assert expected in found and bool(found) == bool(expected), (name, found)

        assert (await cluster.vacate("request", "a", "--step", "wipe", kubeconfig=bob)).status == 0
        for name, (patch, expected) in EDITS.items():
            found = await refusal(client, "PATCH", MAINTENANCES.path(name="a"), patch)
            assert expected in found and bool(found) == bool(expected), (name, found)

    await add_rule(cluster, "bad", {"condition": {"type": "Bad"}})
    await set_condition(cluster, "b", "Bad")
    await start_controller(cluster, config={"actions": {"wipe": {"command": ["true"]}}})
    await until_phase(cluster, "bad.b", "Drained")
    await cluster.client.delete(RULES, "bad")
    assert (await cluster.client.get(MAINTENANCES, "a")).annotations[REQUESTED_BY] == "bob"


async def test_restricted_actions_are_never_left_unenforced(cluster):
    (values := cluster.home / "values.json").write_text(json.dumps({"policy": {"restrictedActions": ["wipe"]}}))
    rendered = await helm(cluster, "template", "vacate", CHART, "-f", values)
    assert rendered.status == 1 and "need policy.enabled and Kubernetes 1.30" in rendered.err
