"""Checks the verdict against a real drain, with one seed for each topic. `make seeds` runs a thousand."""

import asyncio

import pytest

from tests.planning.random_clusters import TOPICS, Tenant, nudge
from tests.planning.seeds import FAULTS, ROUNDS, Canary, Tally, run
from tests.support.policies import add_quota
from vacate.kube import kinds
from vacate.kube.informer import Informer
from vacate.sandbox import manifests as m
from vacate.sandbox.plane import Sandbox
from vacate.sandbox.stage import until
from vacate.tasks import stop


@pytest.mark.modern
@pytest.mark.timeout(900)  # the canary decides what is a hang, and it is as slow as the machine
async def test_the_verdict_is_what_a_real_drain_finds():
    tally = Tally()
    await run(range(len(TOPICS)), tally, at_once=len(TOPICS))

    assert tally.faults == {name: [] for name in FAULTS}
    assert dict(tally.reached) == dict.fromkeys(TOPICS, 1)


@pytest.mark.modern
async def test_a_controller_that_backs_off_does_not_pass_for_a_hang():
    async with (
        Sandbox.temporary() as sandbox,
        sandbox.client() as client,
        Informer(client, kinds.PODS) as pods,
        Informer(client, kinds.PDBS) as pdbs,
    ):
        tenant, canary = Tenant(client, pods, pdbs, "shop"), Canary(client, pods, pdbs, "canary")
        await tenant.open()
        await add_quota(tenant, {"pods": "0"})
        await tenant.add(m.deployment("web", 1))
        (replica_set,) = await until(lambda: client.list(kinds.REPLICA_SETS, tenant.namespace), "the ReplicaSet")
        for _ in range(40):  # each refusal doubles the back-off
            await client.patch(kinds.REPLICA_SETS, replica_set.name, nudge(), tenant.namespace)
            await asyncio.sleep(0.05)
        await asyncio.sleep(4)  # for the last of the short ones to pass
        await client.delete(kinds.QUOTAS, "quota", tenant.namespace)

        waits = [
            asyncio.create_task(item)
            for item in (canary.run(), canary.standstill(tenant, ROUNDS), tenant.until(tenant.pods, "the pod"))
        ]
        try:
            done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await stop(*waits)

        assert done == {waits[-1]}
        assert len(tenant.pods()) == 1
