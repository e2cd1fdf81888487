"""Creating a Maintenance, and whose suspension it is."""

import pytest

from vacate.api.keys import DISABLED, FINALIZER, HELD_BACK, RULE, SUSPENDED_BY
from vacate.api.maintenance import MAINTENANCES, Maintenance, MaintenanceSpec
from vacate.api.requests import UNKNOWN, create, resume, suspend, suspensions
from vacate.kube.objects import Meta

SPEC = MaintenanceSpec(node_name="a")
STORED = {
    "by hand": ({}, {UNKNOWN: ""}),
    "two at once": ({SUSPENDED_BY: '{"ann":"","rule/r":"why"}'}, {"ann": "", "rule/r": "why"}),
    "a mangled record": ({SUSPENDED_BY: "ann"}, {UNKNOWN: ""}),
    "released: held back": ({HELD_BACK: "the condition has cleared"}, {"rule/r": "the condition has cleared"}),
    "released: repair disabled": ({DISABLED: "true"}, {"rule/r": "the rule is disabled"}),
}


@pytest.mark.parametrize(("annotations", "expected"), STORED.values(), ids=STORED.keys())
def test_who_has_suspended_it(annotations, expected):
    meta = Meta(labels={RULE: "r"}, annotations=annotations)
    assert suspensions(Maintenance(meta, MaintenanceSpec(node_name="a", suspend=True))) == expected
    assert suspensions(Maintenance(meta, SPEC)) == {}


async def test_only_its_maker_lifts_a_suspension(controlled):
    client = controlled.client
    stale, _ = await create(client, "m", SPEC, suspended_by={"rule/r": "halted"})
    item = await suspend(client, stale, "ann", "looking")
    assert suspensions(await resume(client, item)) == {"rule/r": "halted"}
    await suspend(client, item, "bob")
    item = await resume(client, stale, "rule/r")
    assert suspensions(item) == {"bob": ""}
    item = await resume(client, item)
    assert (item.spec.suspend, item.annotations) == (False, {})


@pytest.mark.parametrize("order", ["before the rule", "cleared and set again", "applied"])
async def test_a_pause_by_kubectl_outlasts_the_rules(controlled, order):
    client = controlled.client

    async def kubectl(*args):
        result = await controlled.kubectl(*args)
        assert result.status == 0, result.err
        return await client.get(MAINTENANCES, "m")

    def patch(value):
        return kubectl("patch", "maintenance", "m", "--type=merge", "-p", f'{{"spec":{{"suspend":{value}}}}}')

    item, _ = await create(client, "m", SPEC)
    item = await suspend(client, await patch("true") if order == "before the rule" else item, "rule/r")
    if order == "cleared and set again":
        await patch("false")
        item = await patch("true")
    elif order == "applied":
        path = controlled.home / "pause.yaml"
        path.write_text(
            "{apiVersion: vacate.dev/v1alpha1, kind: Maintenance, metadata: {name: m}, spec: {suspend: true}}"
        )
        item = await kubectl("apply", "--server-side", "-f", path)
    item = await resume(client, item, "rule/r")
    assert suspensions(item) == {UNKNOWN: ""}
    assert not (await resume(client, item)).spec.suspend


async def test_an_old_one_is_found_or_replaced(controlled):
    client = controlled.client
    first, created = await create(client, "m", SPEC)
    assert created
    assert await create(client, "m", MaintenanceSpec(node_name="b")) == (first, False)
    second, created = await create(client, "m", SPEC, replaces=lambda old: True)
    assert created
    assert second.uid != first.uid

    await client.patch(MAINTENANCES, "m", {"metadata": {"finalizers": [FINALIZER]}})
    held, created = await create(client, "m", SPEC, replaces=lambda old: True, wait_seconds=0)
    assert (held.uid, held.terminating, created) == (second.uid, True, False)
