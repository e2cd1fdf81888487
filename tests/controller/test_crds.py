"""The generated schemas, as the real API server and kubectl use them."""

import json
from pathlib import Path

import msgspec
import pytest
import yaml

from tests.support.controller import add_pool, request
from vacate.api.common import API_VERSION
from vacate.api.crds import definitions
from vacate.api.maintenance import MAINTENANCES, MaintenanceSpec
from vacate.api.pool import POOLS, PoolSpec
from vacate.api.rule import RULES
from vacate.api.schema import schema_of
from vacate.errors import ApiError
from vacate.sandbox.manifests import manifest
from vacate.sandbox.stage import until

KINDS = {"Maintenance": MAINTENANCES, "MaintenancePool": POOLS, "MaintenanceRule": RULES}
DEADLOCK = {"condition": {"type": "KernelDeadlock"}}


def maintenance(**spec):
    return manifest(API_VERSION, "Maintenance", "x", spec={"nodeName": "a"} | spec)


def pool(**spec):
    return manifest(API_VERSION, "MaintenancePool", "x", spec={"maxUnavailable": 1} | spec)


def rule(**spec):
    return manifest(API_VERSION, "MaintenanceRule", "x", spec={"trigger": DEADLOCK} | spec)


async def dry_run(cluster, body):
    reply = await cluster.client.request("POST", KINDS[body["kind"]].path(), body, {"dryRun": "All"})
    return json.loads(reply)


REFUSED = {
    "no spec": (manifest(API_VERSION, "Maintenance", "x"), "spec: Required"),
    "no node": (maintenance(nodeName=None), "spec.nodeName: Required"),
    "an empty node": (maintenance(nodeName=""), "spec.nodeName"),
    "a node that reads as a flag": (maintenance(nodeName="--all"), "spec.nodeName"),
    "a duration without a unit": (maintenance(drain={"timeout": "10"}), "spec.drain.timeout"),
    "a duration in weeks": (maintenance(deadline="1w"), "spec.deadline"),
    "a negative duration": (maintenance(drain={"delay": "-1s"}), "spec.drain.delay"),
    "negative attempts": (maintenance(drain={"maxAttempts": -1}), "spec.drain.maxAttempts"),
    "a cap of no seconds": (maintenance(drain={"maxGracePeriodSeconds": 0}), "maxGracePeriodSeconds"),
    "an unknown choice": (maintenance(cordon="Later"), 'supported values: "Immediately", "OnAdmission"'),
    "a step without an action": (maintenance(steps=[{}]), "action: Required"),
    "a command for an action": (maintenance(steps=[{"action": "sh -c reboot"}]), "steps[0].action"),
    "33 steps": (maintenance(steps=[{"action": "a"}] * 33), "at most 32"),
    "a reason too long": (maintenance(reason="x" * 1025), "spec.reason"),
    "a pool without a limit": (pool(maxUnavailable=None), "maxUnavailable: Required"),
    "a negative limit": (pool(maxUnavailable=-1), "maxUnavailable"),
    "a fraction for a limit": (pool(maxUnavailable=0.5), "maxUnavailable"),
    "a number in quotes": (pool(maxUnavailable="2"), "maxUnavailable"),
    "101%": (pool(maxUnavailable="101%"), "maxUnavailable"),
    "an unknown operator": (pool(nodeSelector={"matchExpressions": [{"key": "a", "operator": "Is"}]}), "operator"),
    "a window of no length": (pool(windows=[{"schedule": "0 0 * * *"}]), "duration: Required"),
    "no trigger": (rule(trigger={}), "exactly one of"),
    "two triggers": (rule(trigger=DEADLOCK | {"alert": {}}), "exactly one of"),
    "a rule for no nodes": (rule(maxNodes=0), "maxNodes"),
    "a bad template": (rule(template={"drain": {"timeout": "soon"}}), "template.drain.timeout"),
}
ACCEPTED = [
    maintenance(nodeName="ip-10-0-0-1.eu-west-1.compute.internal", deadline=None, onSuccess=None),
    maintenance(drain={"timeout": "0", "delay": "1h0.5m", "maxAttempts": 0}, steps=[{"action": "a"}] * 32),
    pool(maxUnavailable=0),
    pool(maxUnavailable="100%"),
    rule(trigger={"alert": {}}, maxNodes="1%"),
]


@pytest.mark.modern
async def test_the_schemas_refuse_what_is_bad_and_accept_what_is_just_good(controlled):
    for case, (body, expected) in REFUSED.items():
        with pytest.raises(ApiError) as refusal:
            await dry_run(controlled, body)
            pytest.fail(f"{case} was accepted")
        assert (refusal.value.code, expected in str(refusal.value)) == (422, True), f"{case}: {refusal.value}"
    for body in ACCEPTED:
        assert not KINDS[body["kind"]].decode(json.dumps(await dry_run(controlled, body)).encode()).unreadable


async def test_defaults_are_those_of_the_types_and_stay_out_of_templates_and_status(controlled):
    stored = await dry_run(controlled, maintenance(steps=[{"action": "reboot"}]))
    assert stored.get("status", {}).keys() <= {"observedGeneration"}
    assert stored["spec"]["cordon"] == "OnAdmission"
    assert holds(stored["spec"]["drain"], {"enabled": True, "timeout": "10m", "maxAttempts": 5, "force": False})
    assert holds(stored["spec"]["steps"], [{"needsDrain": True, "timeout": "10m"}])

    stored = await dry_run(controlled, maintenance())
    assert msgspec.convert(stored["spec"], MaintenanceSpec) == MaintenanceSpec(node_name="a")
    assert msgspec.convert((await dry_run(controlled, pool()))["spec"], PoolSpec) == PoolSpec(max_unavailable=1)

    stored = await dry_run(controlled, rule(template={"drain": {"force": True}}))
    assert (stored["spec"]["maxNodes"], stored["spec"]["template"]) == ("20%", {"drain": {"force": True}})


@pytest.mark.modern
async def test_the_node_cannot_change_but_the_rest_can(controlled):
    await request(controlled, "x", "a")
    with pytest.raises(ApiError, match="nodeName is immutable"):
        await controlled.client.patch(MAINTENANCES, "x", {"spec": {"nodeName": "b"}})
    changed = await controlled.client.patch(
        MAINTENANCES, "x", {"spec": {"priority": 3}, "status": {"phase": "Drained"}}
    )
    assert (changed.spec.priority, changed.status.phase) == (3, None)


def holds(whole, part):
    """Whether `whole` has everything that `part` has."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


async def test_objects_stored_by_the_first_release_keep_every_field(controlled):
    for old in yaml.safe_load_all((Path(__file__).parent / "stored-v1alpha1.yaml").read_text()):
        kind, name = KINDS[old["kind"]], old["metadata"]["name"]
        await controlled.client.create(kind, old)
        read = await controlled.client.patch(kind, name, {"status": old["status"]}, subresource="status")
        assert holds(await controlled.raw(kind, name), old)
        written_back = json.loads(msgspec.json.encode(read))
        assert holds(written_back, {"spec": old["spec"], "status": old["status"]})


@pytest.mark.modern
async def test_kubectl_shows_columns_explains_fields_and_refuses_a_typo(controlled, tmp_path):
    await request(controlled, "firmware", "worker-1", requestor="hardware")
    status = {"phase": "Pending", "waitingFor": "pool gpu is full"}
    await controlled.client.patch(MAINTENANCES, "firmware", {"status": status}, subresource="status")
    await add_pool(controlled, "gpu", maxUnavailable=2)
    await controlled.client.patch(POOLS, "gpu", {"status": {"nodes": 9, "limit": 2}}, subresource="status")
    await controlled.client.create(RULES, rule())

    shown = await controlled.kubectl("get", "maint,mpool,mrule")
    lines = [" ".join(line.split()) for line in shown.out.splitlines() if line]
    assert lines[0] == "NAME NODE PHASE REQUESTOR AGE WAITING FOR"
    assert "firmware worker-1 Pending hardware" in lines[1] and lines[1].endswith("pool gpu is full")
    assert lines[2] == "NAME NODES LIMIT HELD UNAVAILABLE QUEUED PAUSED VALID AGE"
    assert "gpu 9 2 false" in lines[3]
    assert lines[4] == "NAME READY ACTIVE DRY RUN AGE DONE TOTAL FAILED LAST ACTION"
    assert len((await controlled.kubectl("get", "vacate", "-o", "name")).out.split()) == 3

    async def explained():  # the server publishes its OpenAPI document in the background
        return (await controlled.kubectl("explain", "maintenance.spec.drain.maxAttempts")).out

    assert "Fail after this many attempts" in await until(explained, "kubectl explain")

    (tmp_path / "typo.json").write_text(json.dumps(pool(pasued=True)))
    typo = await controlled.kubectl("apply", "-f", tmp_path / "typo.json")
    assert typo.status == 1 and 'unknown field "spec.pasued"' in typo.err


def test_every_field_of_a_spec_is_described():
    def undescribed(schema, path):
        for name, inner in schema.get("items", schema).get("properties", {}).items():
            if not inner.get("description"):
                yield f"{path}.{name}"
            yield from undescribed(inner, f"{path}.{name}")

    for definition in definitions():
        spec = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
        assert list(undescribed(spec, definition["spec"]["names"]["kind"])) == []


@pytest.mark.parametrize("shape", [float, bool | str, set[str]], ids=str)
def test_a_type_without_a_schema_is_never_passed_over(shape):
    with pytest.raises(TypeError):
        schema_of(shape)
