"""Plans random clusters, drains them for real, and tallies where the plan or `why` was wrong."""

import argparse
import asyncio
import logging
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import msgspec

import vacate
from tests.planning.random_clusters import TOPICS, RandomCluster, Tenant, eviction_policy
from tests.planning.remedies import Remedies
from vacate.admin.why.explain import explain
from vacate.kube import kinds
from vacate.kube.informer import Informer
from vacate.sandbox import manifests as m
from vacate.sandbox import stage
from vacate.sandbox.plane import Sandbox
from vacate.tasks import gather, stop

FAULTS = ("false oks", "false blockers", "unwarned outages", "unexplained hangs", "errors")
# A round of the canary takes a second or more, and the scheduler backs off for up to 10 seconds.
# A drain that should end gets longer. The tally says how long any of them stood still, which tests the shorter limit.
ROUNDS, _ROUNDS_IF_OK = 12, 60
_WAKE_EVERY = 4  # rounds
_MOST_ANSWERS = 6  # of `why`, for one drain


@dataclass
class Tally:
    begun: int = 0
    longest_standstill: int = 0  # in rounds, of a drain that then ended
    verdicts: Counter = field(default_factory=Counter)
    codes: Counter = field(default_factory=Counter)  # these two count seeds
    reached: Counter = field(default_factory=Counter)
    answers: Counter = field(default_factory=Counter)  # drains, by how many answers of `why` it took to end them
    roots: Counter = field(default_factory=Counter)
    faults: dict = field(default_factory=lambda: {name: [] for name in FAULTS})

    def fault(self, name, seed, details):
        self.faults[name].append(seed)
        print(f"seed {seed} is among the {name}:\n{details}\n", flush=True)

    def __str__(self):
        def listed(counts, keys):
            return ", ".join(f"{key} {counts[key]}" for key in keys)

        return "\n".join(
            (
                f"seeds: {self.verdicts.total()} judged, of {self.begun} begun",
                f"verdicts: {listed(self.verdicts, sorted(self.verdicts))}",
                f"seeds with a finding: {listed(self.codes, sorted(self.codes))}",
                f"seeds that reached their topic: {listed(self.reached, TOPICS)}",
                f"longest standstill of a drain that ended: {self.longest_standstill} rounds (a hang is {ROUNDS})",
                f"drains that ended once what `why` named was removed: {self.answers.total()}",
                f"by the number of its answers: {', '.join(f'{n}: {self.answers[n]}' for n in sorted(self.answers))}",
                f"causes removed: {listed(self.roots, sorted(self.roots))}",
                *(f"{name}: {len(seeds)} {sorted(seeds) or ''}".strip() for name, seeds in self.faults.items()),
            )
        )


class SandboxWithServiceAccounts(Sandbox):
    """Its API server refuses a pod whose service account is missing, as a real cluster's does."""

    def _start(self, program, flags):
        if program == "kube-apiserver":
            flags = flags | {"disable-admission-plugins": "TaintNodesByCondition"}
        super()._start(program, flags)


class Canary(Tenant):
    """A clock that is as slow as the machine: a round takes the controllers, the scheduler and a kubelet."""

    rounds = 0

    async def run(self):
        await self.open()
        await self.add_global(self.node("node", {}, {}))
        await self.add(self.workload(m.deployment, "canary", 1), m.budget("canary", minAvailable=1))
        while True:
            await asyncio.gather(self.until_settled(1, pdbs=1), asyncio.sleep(1))
            self.rounds += 1
            (old,) = self.pods()
            await self.client.delete(kinds.PODS, old.name, self.namespace, gracePeriodSeconds=0)
            await self.until(lambda old=old: all(pod.uid != old.uid for pod in self.pods()), "the canary to go")

    async def standstill(self, cluster, rounds):
        """Return once none of the cluster's pods has changed, started or stopped for so many rounds."""
        seen, since, woken = None, self.rounds, self.rounds
        while self.rounds <= since + rounds:
            pods = cluster.pods()
            # A Pending pod's message changes with the number of other seeds' nodes, so its version will not do.
            state = {(pod.uid, pod.spec.node_name, pod.ready) for pod in pods}
            waiting = (pod for pod in pods if not (pod.unschedulable or pod.nominated))
            stopping = any(pod.terminating and pod.uid != cluster.stuck for pod in pods)
            busy = stopping or any(pod.status.phase == "Pending" for pod in waiting)
            if busy or state != seen or any(pdb.status.disrupted_pods for pdb in cluster.budgets()):
                seen, since = state, self.rounds
            cluster.longest_standstill = max(cluster.longest_standstill, self.rounds - since)
            if self.rounds >= max(since, woken) + _WAKE_EVERY:
                woken = self.rounds
                await cluster.wake_controllers()
            await asyncio.sleep(0.25)


@asynccontextmanager
async def outages(pods, cluster):
    """The workloads that lose their last Ready pod."""
    ready, down = Counter(pod.labels["app"] for pod in cluster.pods() if pod.healthy), set()

    def count(old, new):
        if (old or new).namespace == cluster.namespace:
            app = (old or new).labels["app"]
            before, after = (bool(pod and pod.healthy) for pod in (old, new))
            ready[app] += after - before
            if before and not ready[app]:
                down.add(app)

    with pods.listen(count):
        yield down


class Drain:
    """A drain of the cluster's target, which goes on while it is explained."""

    def __init__(self, connection, cluster, canary):
        self._connection, self._cluster, self._canary = connection, cluster, canary
        self._task = self._options = None

    async def outcome(self, rounds):
        """Return why it did not end, or "". One that has failed, or needs other options, is run again."""
        cluster = self._cluster
        if self._task is None or self._task.done() or self._options != cluster.options:
            await self.stop()
            self._options = cluster.options
            self._task = asyncio.create_task(self._connection.drain(cluster.target, cluster.options))
        stalled = asyncio.create_task(self._canary.standstill(cluster, rounds))
        try:
            await asyncio.wait((self._task, stalled), return_when=asyncio.FIRST_COMPLETED)
            if not self._task.done():
                return stalled.result() or "it hangs"
            self._task.result()
            return ""
        except vacate.DrainError as error:
            return str(error)
        finally:
            await stop(stalled)

    async def resume(self, rounds):
        """As `outcome`, for one that may have ended since it was last looked at."""
        task = self._task
        has_ended = task and task.done() and not task.exception() and self._options == self._cluster.options
        return "" if has_ended else await self.outcome(rounds)

    async def stop(self):
        await stop(*filter(None, [self._task]))
        self._task = None


async def unblock(seed, cluster, drain, tally):
    """Remove what `why` names until the drain ends. A cause can hide another: a refused pod is never scheduled."""
    remedies, answers = Remedies(cluster), []
    while len(answers) < _MOST_ANSWERS:
        (node,) = (await explain(cluster.client, [cluster.target])).nodes
        answers.append(node.causes)
        if not (removed := await remedies.remove(node.causes)):
            break
        tally.roots.update(removed)
        if removed & {"EvictionDenied", "OverlappingBudgets"}:  # a drain gives up on such pods, so it is run again
            await drain.stop()
        if not await drain.resume(ROUNDS):
            tally.answers[len(answers)] += 1
            return
    pods = [(pod.name, pod.spec.node_name or pod.unschedulable, pod.ready) for pod in cluster.pods()]
    details = (cluster.topic, cluster.options, *answers, pods, await drain.resume(0))
    tally.fault("unexplained hangs", seed, "\n".join(map(str, details)))


async def judge(seed, cluster, connection, drain, pods, canary, tally):
    """Return whether the drain did not end."""
    await cluster.build()
    plan = await connection.plan(cluster.target, msgspec.structs.replace(cluster.options, dry_run=cluster.dry_run))
    doubts = plan.verdict == "ok" and any("may not end" in item.message for item in plan.findings)
    verdict, before = "may not end" if doubts else plan.verdict, cluster.pods()
    async with outages(pods, cluster) as down:
        failure = await drain.outcome(_ROUNDS_IF_OK if verdict == "ok" else ROUNDS)
    outcome = "did not end" if failure else "ended"
    if not failure:
        tally.longest_standstill = max(tally.longest_standstill, cluster.longest_standstill)
    if not failure and any(item.code == "ToleratesCordon" for item in plan.blockers):
        # A drain gives such a pod only a moment to come back, and a slow machine takes longer.
        await canary.standstill(cluster, ROUNDS)
        if any(pod.spec.node_name == cluster.target for pod in cluster.pods()):
            outcome = failure = "ended, but a pod came back"

    codes = {item.code for item in plan.findings}
    tally.verdicts[f"{verdict} ({outcome})"] += 1
    tally.codes.update(codes)
    tally.reached[cluster.topic] += cluster.reaches_its_topic(plan)
    places = (
        [(pod.name, pod.spec.node_name or pod.unschedulable or pod.nominated, pod.ready) for pod in state]
        for state in (before, cluster.pods())
    )
    quotas = [quota.status for quota in await cluster.client.list(kinds.QUOTAS, cluster.namespace)]
    details = "\n".join(map(str, (cluster.topic, cluster.options, *plan.findings, failure, down, *places, *quotas)))
    if verdict == "ok" and failure:
        tally.fault("false oks", seed, details)
    if verdict == "blocked" and not failure:
        tally.fault("false blockers", seed, details)
    warned = {item.object.rpartition("/")[2] for item in plan.findings if item.code == "LastReplica"}
    if "Preemption" in codes:  # the scheduler may choose any victim of lower priority
        warned.update(pod.labels["app"] for pod in before if not pod.spec.priority)
    if verdict != "blocked" and down - warned:
        tally.fault("unwarned outages", seed, details)
    return bool(failure)


async def run(seeds, tally, at_once, *, with_why=False):
    seeds = iter(seeds)
    async with (
        SandboxWithServiceAccounts.temporary() as sandbox,
        sandbox.client() as client,
        vacate.connect(sandbox.kubeconfig) as connection,
        Informer(client, kinds.PODS) as pods,
        Informer(client, kinds.PDBS) as pdbs,
        asyncio.TaskGroup() as group,
    ):
        await stage.create(client, *eviction_policy())
        canary = Canary(client, pods, pdbs, "canary")
        ticking = group.create_task(canary.run())

        async def work():
            for seed in seeds:
                tally.begun += 1
                cluster = RandomCluster(client, pods, pdbs, seed)
                drain = Drain(connection, cluster, canary)
                try:
                    if await judge(seed, cluster, connection, drain, pods, canary, tally) and with_why:
                        await unblock(seed, cluster, drain, tally)
                    await drain.stop()
                    await cluster.remove()
                except Exception:
                    await drain.stop()
                    tally.fault("errors", seed, traceback.format_exc())

        await gather(work() for _ in range(at_once))
        ticking.cancel()


async def main(options):
    task, tally, start = asyncio.current_task(), Tally(), time.monotonic()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    seeds = options.seed or range(options.first, options.first + options.count)
    try:
        with suppress(asyncio.CancelledError):
            in_time = (seed for seed in seeds if time.monotonic() - start < options.seconds)
            await run(in_time, tally, options.at_once, with_why=not options.no_why)
    finally:
        print(f"{tally}\ntime: {time.monotonic() - start:.0f}s")
    return 1 if any(tally.faults.values()) else 130 if task.cancelling() else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.planning.seeds", description=__doc__)
    parser.add_argument("seed", type=int, nargs="*", help="run only these")
    parser.add_argument("--first", type=int, default=0, help="the first seed (default 0)")
    parser.add_argument("--count", type=int, default=1000, help="how many seeds (default 1000)")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="begin no seed after this long")
    parser.add_argument("--at-once", type=int, default=24, help="how many seeds run side by side (default 24)")
    parser.add_argument("--no-why", action="store_true", help="check only the plan, which is quicker")
    logging.getLogger("vacate.warnings.server").disabled = True  # Pod Security warns of the pods made to break it
    sys.exit(asyncio.run(main(parser.parse_args())))
