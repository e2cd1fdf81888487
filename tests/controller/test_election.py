"""Leader election, against a real Lease."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from vacate.api.keys import LEASE_NAME
from vacate.controller.election import Election, NotLeaderError
from vacate.errors import VacateError
from vacate.kube.client import Client
from vacate.kube.kinds import LEASES
from vacate.kube.kubeconfig import ConnectOptions
from vacate.sandbox.stage import until
from vacate.tasks import stop, task_group

HOUR = 3600  # a Lease that no test could wait out


class Replica:
    def __init__(self, client, namespace, name, seconds, history):
        self.name, self.history = name, history
        self.election = Election(client, namespace, name, seconds)
        self.orders = asyncio.Queue()
        self.task = asyncio.create_task(self.election.run(self._lead))

    async def _lead(self):
        self.history.append(f"{self.name} starts")
        try:
            async with task_group():
                raise await self.orders.get()
        finally:
            await asyncio.sleep(0.05)  # cleaning up takes a moment, during which nobody else may start
            self.history.append(f"{self.name} stops, {'still' if self.election.leading else 'not'} leading")


class Replicas:
    def __init__(self, cluster, stack, caplog):
        self._cluster, self._stack, self._caplog, self.history = cluster, stack, caplog, []

    async def start(self, name, seconds=HOUR, kubeconfig=None, namespace=None):
        options = ConnectOptions(kubeconfig=str(kubeconfig or self._cluster.kubeconfig))
        client = await self._stack.enter_async_context(Client(options))
        replica = Replica(client, namespace or self._cluster.namespace, name, seconds, self.history)
        self._stack.push_async_callback(stop, replica.task)
        return replica

    async def until(self, *expected):
        async def long_enough():
            return len(self.history) >= len(expected)

        await until(long_enough, expected[-1])
        assert self.history[: len(expected)] == list(expected)

    async def until_one_stands_by(self):
        async def said():
            return "standing by" in self._caplog.messages

        await until(said, "a standby")

    async def lease(self):
        return (await self._cluster.client.get(LEASES, LEASE_NAME, self._cluster.namespace)).spec


@pytest.fixture
async def replicas(cluster, caplog):
    caplog.set_level("INFO", "vacate.election")
    async with AsyncExitStack() as stack:
        yield Replicas(cluster, stack, caplog)


@pytest.mark.parametrize("second", ["b", "a"], ids=["another name", "a namesake"])
async def test_a_leader_that_is_stopped_hands_over_without_the_lease_expiring(replicas, second):
    leader = await replicas.start("a")
    await replicas.until("a starts")
    standby = await replicas.start(second)
    await replicas.until_one_stands_by()
    leader.election.check()
    with pytest.raises(NotLeaderError):
        standby.election.check()

    await stop(leader.task)

    await replicas.until("a starts", "a stops, still leading", f"{second} starts")
    with pytest.raises(NotLeaderError):
        leader.election.check()
    lease = await replicas.lease()
    assert (lease.holder_identity, lease.lease_transitions) == (second, 1)


async def test_a_standby_that_is_stopped_leaves_the_lease_alone(replicas):
    await replicas.start("a")
    await replicas.until("a starts")
    standby = await replicas.start("b")
    await replicas.until_one_stands_by()
    await stop(standby.task)
    assert (await replicas.lease()).holder_identity == "a"


async def test_one_of_many_that_start_together_leads(replicas):
    started = [await replicas.start(name) for name in "abcde"]
    await replicas.until_one_stands_by()
    await replicas.until(f"{(await replicas.lease()).holder_identity} starts")
    assert sum(replica.election.leading for replica in started) == 1


async def test_a_leader_that_cannot_renew_stops_before_another_starts_and_can_lead_again(proxy, replicas):
    await replicas.start("a", 6, proxy.kubeconfig)
    await replicas.until("a starts")
    standby = await replicas.start("b")
    await replicas.until_one_stands_by()

    async def hang(call):
        await asyncio.Event().wait()

    proxy.fault = hang
    await replicas.until("a starts", "a stops, not leading", "b starts")

    proxy.fault = None
    await stop(standby.task)
    await replicas.until("a starts", "a stops, not leading", "b starts", "b stops, still leading", "a starts")


async def test_lost_replies_cost_neither_the_claim_nor_the_term(proxy, replicas):
    writes = []

    async def lose_two(call):
        if call.method != "GET":
            writes.append(call)
            if len(writes) in (1, 3):  # the claim, and the first renewal
                return await call.lose_reply()
        return None

    async def renewed_since():
        return len(writes) > 3 and writes[3].status == 200

    proxy.fault = lose_two
    await replicas.start("a", 9, proxy.kubeconfig)
    await until(renewed_since, "a later renewal")
    assert replicas.history == ["a starts"]


async def test_a_frozen_leader_may_not_write_when_it_wakes(replicas, clock):
    leader = await replicas.start("a")
    await replicas.until("a starts")
    clock.freeze_for(HOUR * 2 / 3)
    with pytest.raises(NotLeaderError):
        leader.election.check()


async def test_a_lease_that_was_taken_ends_the_term_and_is_not_released(cluster, replicas):
    await replicas.start("a", 9)
    await replicas.until("a starts")
    # By its renewTime, this Lease expired long ago. Only the time for which it was seen unchanged counts.
    long_ago = "2001-01-01T00:00:00.000000Z"
    taken = {"holderIdentity": "x", "leaseDurationSeconds": HOUR, "acquireTime": long_ago, "renewTime": long_ago}
    await cluster.client.patch(LEASES, LEASE_NAME, {"spec": taken}, cluster.namespace)
    await replicas.until_one_stands_by()
    assert replicas.history == ["a starts", "a stops, not leading"]
    assert (await replicas.lease()).holder_identity == "x"


async def test_a_deleted_lease_is_not_taken_from_under_its_holder(cluster, replicas):
    await replicas.start("a", 9)
    await replicas.until("a starts")
    await replicas.start("b")
    await replicas.until_one_stands_by()
    await cluster.client.delete(LEASES, LEASE_NAME, cluster.namespace)
    await replicas.until("a starts", "a stops, not leading", "a starts")


async def test_a_refused_write_ends_the_term_but_any_other_error_ends_the_replica(replicas):
    leader = await replicas.start("a")
    leader.orders.put_nowait(NotLeaderError("too late"))
    leader.orders.put_nowait(KeyError("a bug"))
    with pytest.raises(KeyError):
        await leader.task
    assert replicas.history == ["a starts", "a stops, still leading"] * 2
    assert (await replicas.lease()).holder_identity == ""


async def test_an_error_releases_the_lease_and_shows_until_a_standby_leads(replicas):
    leader = await replicas.start("a")
    await replicas.until("a starts")
    await replicas.start("b")
    await replicas.until_one_stands_by()
    leader.orders.put_nowait(VacateError("no pods"))
    await replicas.until("a starts", "a stops, still leading", "b starts")

    async def recovered():
        return not leader.election.failure

    await until(recovered, "the old leader to stand by")
    assert not leader.task.done() and not leader.election.leading


async def test_a_wrong_installation_is_an_error_at_the_start(cluster, replicas):
    nowhere = await replicas.start("a", namespace="missing")
    with pytest.raises(VacateError, match=r'Lease missing/vacate: .*"missing" not found.*--namespace'):
        await nowhere.task
    powerless = await replicas.start("b", kubeconfig=await cluster.user(("", "nodes", "get")))
    with pytest.raises(VacateError, match=r"cannot use the Lease .*leases"):
        await powerless.task
