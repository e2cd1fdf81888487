"""Helm never upgrades CRDs, so this controller may find those of the last release."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support.controller import start_controller
from vacate.admin.install import DEFINITIONS, covers, install_resources, outdated_definitions
from vacate.api.keys import LEASE_NAME, NAMESPACE
from vacate.kube.kinds import LEASES
from vacate.sandbox.stage import until

WANTED = {"properties": {"list": {"items": {"properties": {"mode": {"enum": ["A", "B"]}}}}}}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"mode": {"enum": ["A", "B", "C"]}, "newer": {}}, True), ({"mode": {"enum": ["A"]}}, False), ({}, False)],
    ids=["newer", "lacks a value", "lacks a field"],
)
def test_whether_a_schema_is_new_enough(fields, expected):
    assert covers({"properties": {"list": {"items": {"properties": fields}}}}, WANTED) == expected


async def test_with_the_released_crds_it_refuses_to_start_and_says_what_to_run(controlled):
    cluster, client = controlled, controlled.client

    async def outdated():
        return "maintenancerules, maintenances" in await outdated_definitions(client)

    async def current():
        return not await outdated_definitions(client)

    assert await current()
    try:
        for old in yaml.safe_load_all((Path(__file__).parent / "released-crds.yaml").read_text()):
            await client.patch(DEFINITIONS, old["metadata"]["name"], {"spec": old["spec"]})
        await until(outdated, "the old schemas to be published")
        refused = await (await start_controller(cluster, wait=False)).command.result()
        assert refused.status == 1 and "Run `vacate install`" in refused.err
        assert not await client.find(LEASES, LEASE_NAME, NAMESPACE)
        assert "Run `vacate install`" in (await cluster.vacate("status")).out
    finally:
        await install_resources(client, NAMESPACE)
        await until(current, "the new schemas to be published")
    assert json.loads((await cluster.vacate("status", "-o", "json")).out)["outdatedCrds"] == ""
