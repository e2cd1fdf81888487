"""The controller, its rules, `vacate roll` and the library work through faults, while a watcher checks the invariants.

By default every kind of fault comes once, by one door or trigger. VACATE_CHAOS_FAULTS asks for more and by all,
VACATE_CHAOS_ONLY for the kinds that match a pattern, and VACATE_CHAOS_SEED for another sequence. Timing is the
machine's, so a seed repeats a run's kind and not its every step.
"""

import asyncio
import os
import re
import time
import traceback
from collections import Counter
from contextlib import suppress

import pytest

from tests.chaos import control_faults, node_faults, rule_faults  # noqa: F401
from tests.chaos.doors import Request
from tests.chaos.journal import Journal
from tests.chaos.rule_watcher import RuleWatcher
from tests.chaos.scene import NODES, PODS, POOLS, RACKS, SHARED, Scene
from tests.chaos.users import Users
from tests.support.cluster import Cluster, lasting_sandbox
from tests.support.controller import prepare
from vacate.errors import VacateError
from vacate.tasks import stop, task_group

FAULTS = int(os.environ.get("VACATE_CHAOS_FAULTS", "0"))
ONLY = os.environ.get("VACATE_CHAOS_ONLY", "")
SEED = int(os.environ.get("VACATE_CHAOS_SEED", "1"))
INVARIANTS = range(1, 19)
IN_PROGRESS = 24  # faults that strike, or wait for their turn


@pytest.fixture(scope="module")
def sandbox():
    """Its own: for a while after the API server's restarts, Kubernetes's controllers are slow to act."""
    yield from lasting_sandbox(json_storage=True)


def name_of(fault):
    return fault.name if fault in node_faults.FAULTS else fault.__name__.replace("_", " ")


def plan(rng):
    """Every kind comes once before any comes twice."""
    weights = dict.fromkeys(node_faults.FAULTS, 0.6) | control_faults.OF_PROCESSES | control_faults.OF_REQUESTS
    kinds = [kind for kind in weights if re.search(ONLY, name_of(kind))]
    if not FAULTS:  # a short run has time for only one door to each
        kinds = list({getattr(kind, "play", kind): kind for kind in rng.sample(kinds, len(kinds))}.values())
    # A killed roll's locks take 25 s to expire, which passes while the other faults strike.
    first = sorted(rng.sample(kinds, len(kinds)), key=lambda kind: not name_of(kind).startswith("kill 9"))
    return (first + rng.choices(kinds, [weights[kind] for kind in kinds], k=FAULTS))[: FAULTS or len(kinds)]


class Chaos:
    """Plays each fault as soon as its rack or its turn is free. After a violation, or no answer, it starts none."""

    def __init__(self, scene):
        self._scene, self.control = scene, control_faults.Control(scene)
        self.done, self.seconds, self.unanswered = Counter(), Counter(), []
        self._racks = {limit: asyncio.Queue() for limit in (1, 2)}
        for rack in RACKS:
            self._racks[rack.limit].put_nowait(rack)
        self._processes, self._requests = asyncio.Lock(), asyncio.Semaphore(2)

    async def run(self, faults):
        queue = iter(enumerate(faults))

        async def play():
            for number, fault in queue:
                await (self._on_rack(fault, number) if fault in node_faults.FAULTS else self._on_control(fault))

        await asyncio.gather(*(play() for _ in range(IN_PROGRESS)))

    async def _on_control(self, fault):
        async with self._processes if fault in control_faults.OF_PROCESSES else self._requests:
            await self._count(fault, fault(self.control), [])

    async def _on_rack(self, fault, number):
        scene, rng = self._scene, self._scene.rng(f"fault {number}")
        rack = await self._racks[fault.limit].get()

        async def strike():
            struck = False
            while struck is False:
                busiest = sorted(rack.nodes, key=lambda node: -len(scene.watcher.pods_on(node)))
                struck = await fault.play(scene, fault.door, rng, *busiest[:2])
                await scene.caught_up()
                await scene.until(lambda: scene.is_settled(rack.nodes, 5), f"{rack.name} to be in service")

        await self._count(fault, strike(), rack.nodes)
        self._racks[fault.limit].put_nowait(rack)

    async def _count(self, fault, strike, nodes):
        started = time.monotonic()
        if self.unanswered or self._scene.watcher.violations:
            strike.close()
        elif await self.answered(name_of(fault), strike, nodes):
            self.done[name_of(fault)] += 1
            self.seconds[name_of(fault)] += time.monotonic() - started
            if self.done.total() % 100 == 0:
                print(f"{self.done.total()} faults at {time.strftime('%X')}", flush=True)

    async def answered(self, name, work, nodes):
        try:
            await work
        except (AssertionError, TimeoutError, VacateError) as error:
            trail = sorted(line for node in nodes for line in self._scene.watcher.trails[node])
            self.unanswered.append("\n".join([f"{name}:", *traceback.format_exception(error, limit=-3), *trail]))
            return False
        return True


async def wind_down(scene):
    # The leader learns that its ledger was replaced when it next writes.
    await (await Request(scene, SHARED[0], drain={"enabled": False}).create()).finish()
    with suppress(AssertionError):  # the watcher says what is left
        await scene.until(lambda: not scene.watcher.leftovers(), "nothing to be left")
    await scene.journal.note("over")
    await scene.until(lambda: scene.is_settled(NODES, PODS), "every node and pod to be in service")


def report(chaos, users, watcher, seconds):
    lines = [f"\n{chaos.done.total()} faults in {seconds:.0f} s, with seed {SEED}:"]
    lines += [f"{n:6}  {name}, {chaos.seconds[name] / n:.1f} s each" for name, n in sorted(chaos.done.items())]
    lines += [f"work on the shared nodes: {dict(users.outcomes)}"]
    lines += [
        f"admissions after which both doors held nodes of one pool: {watcher.shared}",
        "invariant  checks  violations",
    ]
    broken = Counter(violation.invariant for violation in watcher.violations)
    lines += [f"{number:9} {watcher.checks[number]:7} {broken[number]:11}" for number in INVARIANTS]
    lines += [f"\ninvariant {item.invariant} on {item.node}: {item.text}" for item in watcher.violations[:20]]
    lines += [f"\nunanswered: {text}" for text in chaos.unanswered]
    return "\n".join([*lines, f"{len(watcher.violations)} violations, {len(chaos.unanswered)} faults unanswered"])


@pytest.mark.timeout(900 + 5 * FAULTS)
async def test_no_fault_breaks_an_invariant(sandbox, proxy, tmp_path):
    watcher, started = RuleWatcher(POOLS), time.monotonic()
    async with Cluster.fresh(sandbox, tmp_path, last_use=True) as cluster, Journal.of(sandbox, watcher) as journal:
        await prepare(cluster)
        async with task_group() as group:
            scene = Scene(cluster, proxy, watcher, journal, SEED)
            chaos, users = Chaos(scene), Users(scene, open_requests=6 if FAULTS else 3)
            background = [group.create_task(journal.follow()), group.create_task(scene.tick())]
            try:
                async with scene.machines.serving():
                    background.append(group.create_task(chaos.control.keep_two()))
                    await scene.build()
                    await chaos.control.leader()
                    working = group.create_task(chaos.answered("the users", users.run(), SHARED))
                    await chaos.run(faults := plan(scene.rng("plan")))
                    users.asking = False
                    await working
                    if not chaos.unanswered:
                        await chaos.answered("the end", wind_down(scene), [])
                    await scene.caught_up()
            finally:
                print(report(chaos, users, watcher, time.monotonic() - started))
                for replica in chaos.control.started:
                    (tmp_path / f"replica-{replica.command.process.pid}.log").write_text(replica.command.err)
                await stop(*background)

    assert not watcher.violations and not chaos.unanswered, f"see the report, and the controller's logs in {tmp_path}"
    assert [replica.command.err for replica in chaos.control.started if "Traceback" in replica.command.err] == []
    assert chaos.done.total() == len(faults)
    # A run in which a check never came up would have shown nothing.
    assert ONLY or all(watcher.checks[number] for number in INVARIANTS)
    assert ONLY or watcher.shared
