"""Faults of nodes, of work and of people. Each takes a rack, lasts until Vacate has answered it, and is then mended.

They assert only that the answer comes. Whether Vacate kept its invariants meanwhile is for the watcher to say.
A fault returns False if a short timeout ran out before it could strike; it is then played again.
"""

import asyncio
from dataclasses import dataclass

from aiohttp import web

from tests.chaos.doors import Command, LibraryRoll, Request, Requests, Roll, step
from tests.chaos.scene import DENIAL, DENY
from tests.chaos.watcher import BARE, NEEDS_NO_DRAIN, PROTECTED, REBOOT, RESTRICTED, cordoned, holders, ready
from vacate.sandbox import manifests as m


@dataclass(frozen=True)
class NodeFault:
    play: object
    door: type
    limit: int  # of the rack's pool

    @property
    def name(self):
        return f"{self.play.__name__.replace('_', ' ')} ({self.door.__name__})"


FAULTS = []


def fault(*doors, limit=1):
    def register(play):
        FAULTS.extend(NodeFault(play, door, limit) for door in doors)
        return play

    return register


# Errors that last.


@fault(Requests, Roll)
async def denied_cordon(scene, door, rng, a, b):
    await scene.patch_node(a, {"metadata": {"labels": {DENY: ""}}})
    run = await door(scene, [a]).start()
    behind = await Request(scene, b, steps=[step("patch")]).create()
    assert DENIAL in await run.until_failed()
    await behind.finish()
    await scene.patch_node(a, {"metadata": {"labels": {DENY: None}}})
    await run.finish(may_fail=True)


@fault(Requests)
async def refused_job(scene, door, rng, a, b):
    run = await door(scene, [a], "refused").start()
    assert DENIAL in await run.until_failed()
    await run.finish(may_fail=True)


@fault(Requests, Roll)
async def pod_that_hangs(scene, door, rng, a, b):
    pod = await scene.add_pod(a, annotations=m.behaviour(stop_after="never"))
    run = await door(scene, [a]).start(short_drain=True)
    await run.until_failed()
    await scene.api("DELETE", pod, {"gracePeriodSeconds": 0})
    await run.finish(may_fail=True)


@fault(Requests, Roll)
async def refused_pod(scene, door, rng, a, b):
    pods = [await scene.add_pod(a, owned=False, labels={BARE: ""}), await scene.add_pod(a)]
    run = await door(scene, [a]).start()
    assert pods[0].rpartition("/")[2] in await run.until_failed()
    for pod in pods:
        await scene.api("DELETE", pod, {"gracePeriodSeconds": 0})
    await run.finish(may_fail=True)


# Bad updates.


@fault(Requests, Roll)
async def killed_kubelet(scene, door, rng, a, b):
    """The command exits 0, and the node goes on reading Ready."""
    dead = set()

    async def script(command):
        dead.add(command.node)
        await scene.machines.stop_kubelet(command.node, power="off", not_ready_after=rng.choice(["never", "1s"]))
        return 0

    with scene.machines.playing([a, b], script):
        run = await door(scene, [a, b]).start(short_return=True)
        await run.until_failed()
    await scene.until(lambda: all(w.node not in dead for w in scene.watcher.running.values()), "the command's end")
    for node in dead:
        await scene.power_on(node)
    await run.finish(may_fail=True)
    return bool(dead)


@fault(Requests, Roll, LibraryRoll, limit=2)
async def failed_command(scene, door, rng, a, b):
    """The pool has room for another node, but the same action must not start there."""

    async def script(_):
        return 1

    with scene.machines.playing([a], script):
        run = await door(scene, [a]).start()
        await run.until_failed()
    behind = await Request(scene, b, steps=[step("patch")]).create()
    await behind.until_judged()
    await scene.until_heartbeats(a, 4)
    await run.finish(may_fail=True)
    await behind.finish()


@fault(Requests, Roll)
async def reboot_that_drops_the_connection(scene, door, rng, a, b):
    async def script(command):
        await scene.machines.ordinary(command)
        return 255

    with scene.machines.playing([a, b], script):
        await (await door(scene, [a, b], REBOOT).start()).finish()


@fault(Requests, Roll)
async def vanished_node(scene, door, rng, a, b):
    """The cloud deletes a Node during its reboot, and a new one of that name joins."""
    gone = asyncio.Future()

    async def script(command):
        if gone.done() or command.node not in scene.watcher.nodes:
            return await scene.machines.ordinary(command)
        gone.set_result(await scene.delete_node(command.node))
        return 0

    with scene.machines.playing([a, b], script):
        run = await door(scene, [a, b], REBOOT).start()
        await scene.until(gone.done, "the node to vanish")
        await asyncio.sleep(rng.uniform(0.5, 2))
        await scene.register(gone.result()["metadata"]["name"], gone.result())
        await run.finish()


@fault(Requests, Roll)
async def not_ready_node(scene, door, rng, a, b):
    """It fills the pool, so work on a healthy node waits. A repair goes ahead, and brings it back."""
    await scene.machines.stop_kubelet(a, power="off")
    await scene.until(lambda: not ready(scene.watcher.nodes[a]), f"{a} to be NotReady")
    run = await door(scene, [a, b] if door is Roll else [b]).start()
    if door is Roll:
        await scene.until(lambda: "roll" in holders(scene.watcher.nodes[a]), "the roll to begin")
        await scene.power_on(a)
    else:
        await run.requests[0].until_judged()

        async def script(_):
            await scene.power_on(a)
            return 0

        with scene.machines.playing([a], script):
            await (await Request(scene, a, steps=[step(NEEDS_NO_DRAIN)]).create()).finish()
    await run.finish()


# People.


@fault(Requests)
async def edited_maintenance(scene, door, rng, a, b):
    edits = [
        {"steps": []},
        {"steps": [step("firmware")]},
        {"steps": [step("no-such-action")]},
        {"drain": {"podSelector": "not a selector!"}},
        {"drain": {"force": True}},
        {"suspend": True},
        {"afterSteps": "Hold"},
    ]
    with scene.machines.holding([a]) as started:
        request = await Request(scene, a, steps=[step("patch"), step("firmware")]).create()
        await scene.until(lambda: started, "the step to start")
        await request.edit(**rng.choice(edits))
        await scene.until_heartbeats(a, 3)
    await scene.until_heartbeats(a, 3)
    await request.delete()


@fault(Requests, Roll)
async def hand_uncordon(scene, door, rng, a, b):
    """During a step, a person uncordons the node and a pod lands on it. Some cordon it again."""
    again = rng.random() < 0.5
    with scene.machines.holding([a]) as started:
        if door is Roll:
            run = await Roll(scene, [a]).start()
        else:
            run = await Request(scene, a, steps=[step("patch"), step("firmware")]).create()
        await scene.until(lambda: started, "the work to start")
        await scene.cordon_by_hand(a, False)
        pod = await scene.add_pod(a)
        if again:
            await scene.cordon_by_hand(a)
    await run.finish(may_fail=True)
    await scene.api("DELETE", pod, {"gracePeriodSeconds": 0})
    await scene.cordon_by_hand(a, False)


@fault(Requests, Roll, limit=2)
async def earlier_hold(scene, door, rng, a, b):
    """A person has the node, by kubectl, `vacate cordon` or `vacate drain`. It stays theirs."""
    how, reason, note = rng.choice(["kubectl", "cordon", "drain"]), scene.name("ticket"), scene.journal.note
    if how == "kubectl":
        await scene.cordon_by_hand(a)
    else:
        await Command(scene, how, a, f"--reason={reason}", *["--ignore-daemonsets"] * (how == "drain")).succeed()
        await note("user_holds", node=a, reason=reason)
    if how == "drain":
        await note("said_drained", node=a, holder="drain")
    await (await door(scene, [a]).start()).finish()
    await note("user_lifts", node=a, done=False)
    await (scene.cordon_by_hand(a, False) if how == "kubectl" else Command(scene, "uncordon", a).succeed())
    await note("user_lifts", node=a, done=True)


@fault(Requests)
async def forbidden_request(scene, door, rng, a, b):
    specs = [
        {"drain": {"disableEviction": True}},
        {"whileHeld": {"labels": {f"{PROTECTED}trusted": "true"}}},
        {"steps": [step(RESTRICTED)]},
    ]
    for spec in specs:
        request = await Request(scene, a, **spec).create(tolerate=(422,))
        if request.stored:
            await request.until_judged()
            await request.delete()


@fault(Requests, Roll, limit=2)
async def other_door(scene, door, rng, a, b):
    """While one door's command runs on a node, the other door comes for it."""
    with scene.machines.holding([a]) as started:
        first = await door(scene, [a]).start()
        await scene.until(lambda: started, "the first command")
        second = await (Roll if door is Requests else Requests)(scene, [a, b], "firmware", limit=2).start()
        await scene.until(lambda: len(holders(scene.watcher.nodes[a])) == 2, "both doors to hold the node")
        await scene.until_heartbeats(a, 4)
    await asyncio.gather(first.finish(), second.finish())


# The roll's own troubles.


@fault(Requests, Roll, limit=2)
async def one_pool_for_both(scene, door, rng, a, b):
    """Both doors come for a pool at once, and want more nodes than it has slots."""
    (c,) = {f"{a[:-1]}{letter}" for letter in "abc"} - {a, b}
    other = Roll if door is Requests else Requests
    with scene.machines.holding([a]) as started:
        first = await door(scene, [a]).start()
        await scene.until(lambda: started, "the first command")
        second = await other(scene, [b, c], limit=2).start()
        await scene.until(lambda: any(cordoned(scene.watcher.nodes[node]) for node in (b, c)), "the other door")
    await asyncio.gather(first.finish(), second.finish())


@fault(Roll, limit=2)
async def kill_9(scene, door, rng, a, b):
    """Under a command, or in the middle of one of its writes. The same roll is then started again."""
    run, writes, strike = Roll(scene, [a, b], rng.choice(["patch", REBOOT]), limit=2), [], rng.randint(1, 10)

    async def hook(call):
        if call.token == run.command.name and call.method != "GET":
            writes.append(call)
            if len(writes) == strike:
                await asyncio.shield(run.command.kill())

    await run.start()
    if rng.random() < 0.5:
        with scene.hooked(hook):
            survived = await run.run
        if survived:
            await run.finish()
            return False
    else:
        with scene.machines.holding([a, b]) as started:
            await scene.until(lambda: started, "the command to start")
            await run.command.kill()
    await run.finish()
    return True


@fault(Roll)
async def second_copy(scene, door, rng, a, b):
    """The same roll is started while the first is alive."""
    with scene.machines.holding([a]) as started:
        run = await Roll(scene, [a]).start()
        first = run.run
        await scene.until(lambda: started, "the command to start")
        await (await run.start()).until_failed()
    run.run = first
    await run.finish()


@fault(Roll)
async def lapsed_credential(scene, door, rng, a, b):
    """Under a running command, the token expires and the exec plugin cannot get another."""
    refused = []

    async def hook(call):
        if call.token == run.command.name:
            refused.append(call)
            return web.json_response({"kind": "Status", "code": 401, "reason": "Unauthorized"}, status=401)
        return None

    with scene.machines.holding([a]) as started:
        run = await Roll(scene, [a]).start()
        await scene.until(lambda: started, "the command to start")
        run.command.credential.unlink()
        with scene.hooked(hook):
            for call in scene.proxy.calls:
                if call.is_watch and call.token == run.command.name:
                    call.drop()
            await scene.until(lambda: refused, "a request to be refused")
            await scene.until_heartbeats(a, 6)
        run.command.log_in()
    await run.finish(may_fail=True)
