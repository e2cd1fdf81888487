"""Faults of signals, of machines and of people, under rules. As those of nodes, each takes a rack."""

import asyncio

from tests.chaos.doors import MOMENTS, Command, Request, Requests, step
from tests.chaos.node_faults import fault
from tests.chaos.rules import Alert, Condition, Driver, Fence, Label, Repair, Rollout, Sriov
from tests.chaos.scene import MAINTENANCES
from tests.chaos.watcher import POWER_OFF, REBOOT
from vacate.sandbox import manifests as m


async def _pause_rack(scene, node, paused):
    path = f"/apis/vacate.dev/v1alpha1/maintenancepools/{node.partition('-')[0]}"
    await scene.api("PATCH", path, {"spec": {"paused": paused}})


async def _at_any_moment(rule, node, rng):
    await rule.until_phase(node, *rng.choice(MOMENTS))
    await asyncio.sleep(rng.uniform(0, 0.3))


# Signals.


@fault(Condition, Alert, Label, Rollout, Repair)
async def cleared_signal(scene, door, rng, a, b):
    """While its request is queued, or during the drain."""
    rule, is_queued = await door(scene, [a, b]).apply(), door is Repair or rng.random() < 0.4
    if is_queued:
        await _pause_rack(scene, a, True)
        await rule.signal(a)
        await scene.until(lambda: "paused" in rule.status(a).get("waitingFor", ""), "it to wait")
        await rule.clear(a)
        await _pause_rack(scene, a, False)
    else:
        pod = await scene.add_pod(a, annotations=m.behaviour(stop_after="never"))
        await rule.signal(a)
        await rule.until_phase(a, "Draining")
        await rule.clear(a)
        await scene.api("DELETE", pod, {"gracePeriodSeconds": 0})
    await rule.until_idle(a)
    await rule.signal(b)
    await rule.finish()


@fault(Condition, Alert, Label)
async def flapping_signal(scene, door, rng, a, b):
    rule = await door(scene, [a]).apply()
    for _ in range(3):
        await rule.signal(a)
        await asyncio.sleep(rng.uniform(0, 1.5))
        await rule.clear(a)
        await asyncio.sleep(rng.uniform(0, 1))
    await rule.until_idle(a)
    await rule.finish()


@fault(Condition, Alert, Repair)
async def returning_fault(scene, door, rng, a, b):
    """It comes once more than its rule repairs it. Some machines register anew in between."""
    rule = await door(scene, [a], step("call"), repeats={"limit": 1}).apply()
    await rule.signal(a)
    await rule.until_answered()
    await rule.clear(a)
    if rng.random() < 0.5:
        await scene.register(a, await scene.delete_node(a))
    await rule.signal(a)
    await rule.until_answered()
    assert rule.status(a).get("failureReason") == "Recurring", rule.status(a)
    await rule.finish()


@fault(Fence)
async def storm(scene, door, rng, a, b):
    """A whole rack turns NotReady, and returns but for one node. Then a second dies."""
    (c,) = {f"{a[:-1]}{letter}" for letter in "abc"} - {a, b}
    rule = door(scene, [a, b, c], step(POWER_OFF), step("out-of-service", needsDrain=False))
    await asyncio.gather(*map(rule.power_off_in_storm, rule.nodes))
    await rule.apply()
    await scene.until(lambda: rule.reason == "TooManyNodes", "the rule to stop")
    await rule.clear(c)
    await asyncio.sleep(rng.uniform(1, 3))
    await rule.signal(a)
    await rule.clear(b)
    await rule.until_phase(a, "Restoring")
    await rule.signal(b)
    await rule.until_phase(b, "Restoring")
    for node in (a, b):
        await scene.power_on(node)
    await rule.finish()


# Machines.


@fault(Condition, Label, Rollout)
async def replaced_machine(scene, door, rng, a, b):
    """At any moment, a new machine takes the name. It has no signal."""
    rule = await door(scene, [a]).apply()
    await rule.signal(a)
    await _at_any_moment(rule, a, rng)
    await scene.delete_node(a)
    await rule.clear(a)
    await scene.register(a)
    await rule.until_idle(a)
    await rule.finish()


@fault(Requests)
async def name_taken_in_retirement(scene, door, rng, a, b):
    spec = {"steps": [step("patch"), step("firmware")], "afterSteps": "Remove", "version": scene.name("v")}
    with scene.machines.holding([a]) as started:
        request = await Request(scene, a, **spec).create()
        await scene.until(lambda: started, "the first step")
        await scene.delete_node(a)
        await scene.register(a)
    await request.finish(may_fail=True)


@fault(Rollout)
async def fatal_update(scene, door, rng, a, b):
    """It kills its first machine, and the cloud deletes the Node. Some rules are then deleted and applied again."""
    rule, lost = door(scene, [a, b], step("patch")), []

    async def script(command):
        if not lost:
            lost.append(command.node)
            await scene.delete_node(command.node)
        return 0

    with scene.machines.playing([a, b], script):
        await asyncio.gather(rule.signal(a), rule.signal(b))
        await rule.apply()
        await scene.until(lambda: rule.reason == "Halted", "the rollout to halt")
        await rule.clear(lost[0])
        if rng.random() < 0.5:
            await rule.delete()
            await rule.apply()
        await scene.register(lost[0])
        await asyncio.sleep(3)
    await scene.journal.note("accepts_loss", version=rule.name)
    await scene.api("DELETE", f"{MAINTENANCES}/{rule.name}.{lost[0]}")
    await rule.finish()


@fault(Label, Rollout)
async def reimaged_machine(scene, door, rng, a, b):
    """Its step has it register anew, with the signal. Afterwards the rule is deleted and applied again."""
    rule, gone = await door(scene, [a, b], step(REBOOT)).apply(), asyncio.Future()

    async def script(command):
        if gone.done() or a not in scene.watcher.nodes:
            return await scene.machines.ordinary(command)
        gone.set_result(await scene.delete_node(a))
        return 0

    with scene.machines.playing([a], script):
        await rule.signal(a)
        await scene.until(gone.done, "the node to vanish")
        await asyncio.sleep(rng.uniform(0, 1))
        await scene.register(a, gone.result(), {rule.label: ""})
        await rule.until_answered()
    await rule.delete()
    await rule.apply()
    await rule.signal(b)
    await rule.finish()


@fault(Rollout)
async def relabelled_node(scene, door, rng, a, b):
    """At any moment it leaves the rule's selection."""
    rule = await door(scene, [a, b]).apply()
    await rule.signal(a)
    await _at_any_moment(rule, a, rng)
    await rule.clear(a)
    await rule.signal(b)
    await rule.until_idle(a)
    await rule.finish()


# People.


@fault(Condition, Alert, Label, Rollout, Repair, Driver, Sriov, limit=2)
async def held_by_a_person(scene, door, rng, a, b):
    """By a request or by `vacate cordon`, before the signal or at any moment after it."""
    rule, is_early = await door(scene, [a]).apply(), rng.random() < 0.6
    if not is_early:
        await rule.signal(a)
        await _at_any_moment(rule, a, rng)
    # `vacate uncordon` lifts every holder, so it is only for a node that the rule has yet to cordon.
    request = None if is_early and door is not Sriov and rng.random() < 0.4 else await Request(scene, a).create()
    await (request.until_ended() if request else Command(scene, "cordon", a).succeed())
    if is_early:
        await rule.signal(a)

    def waits():
        return "holds node" in rule.status(a).get("waitingFor", "") or rule.status(a).get("phase") == "Drained"

    await scene.until(lambda: waits() or not rule.is_due(a), "the rule to wait")
    await scene.until_heartbeats(a, 4)
    await (request.finish() if request else Command(scene, "uncordon", a).succeed())
    await rule.finish()


@fault(Condition, Label, Rollout)
async def second_thoughts(scene, door, rng, a, b):
    """At any moment, a person pauses the pool or the request, sets dryRun or deletes the rule. Then they undo it."""
    rule = await door(scene, [a]).apply()

    async def pause_request(on):
        await scene.api("PATCH", f"{MAINTENANCES}/{rule.name}.{a}", {"spec": {"suspend": on}}, tolerate=(404,))

    change = rng.choice(
        [
            lambda on: _pause_rack(scene, a, on),
            pause_request,
            lambda on: rule.edit(dryRun=on),
            lambda on: rule.delete() if on else rule.apply(),
        ]
    )
    await rule.signal(a)
    await _at_any_moment(rule, a, rng)
    await change(True)
    await asyncio.sleep(rng.uniform(0.5, 4))
    await change(False)
    await rule.finish()


@fault(Sriov, limit=2)
async def daemon_beside_a_step(scene, door, rng, a, b):
    rule = await door(scene, [a]).apply()
    with scene.machines.holding([a]) as started:
        first = await Request(scene, a, steps=[step("firmware")]).create()
        await scene.until(lambda: started, "the step to start")
        await rule.signal(a)
        await rule.until_phase(a, "Drained")
        await scene.until_heartbeats(a, 4)
    second = await Request(scene, a, steps=[step("patch")]).create()
    await asyncio.gather(rule.finish(), first.finish(), second.finish())
