"""Keeps a workload serving while one of its pods leaves: `--surge` and `--wait-for-replacements`."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from vacate.drain.events import Wait
from vacate.drain.scene import Leaver, Scene, Turn
from vacate.drain.surge import start_surge, surge_record
from vacate.drain.workloads import WorkloadId, is_deployment, is_replicated, needs_surge, workload_of
from vacate.errors import ForbiddenError
from vacate.kube.kinds import WORKLOADS
from vacate.kube.mirror import Mirror
from vacate.kube.objects import Pod, Workload, find_condition

_ASK_OWNER_SECONDS = 3.0


@asynccontextmanager
async def handover(scene: Scene, leaver: Leaver) -> AsyncIterator[Callable[[], None]]:
    """Enter when the pod may be removed; leave when its replacement is Ready, if that is asked for.

    Call the function that it yields once the removal has been accepted.
    """
    options, workload = scene.options, workload_of(leaver.pod)
    surges = (options.surge or surge_record(leaver.pod) is not None) and is_deployment(workload)
    replaces = options.wait_for_replacements and is_replicated(workload)
    if workload is None or not (surges or replaces) or not leaver.pod.healthy or options.dry_run != "none":
        yield lambda: None
        return
    turns = scene.engine.turns
    turn = turns[workload]
    turn.users += 1
    try:
        async with scene.engine.views.pods_in(workload.namespace) as pods:
            move = _Move(scene, leaver, workload, pods, turn)
            with pods.listen(move.sibling_changed, leaver.changed.set):
                try:
                    await move.prepare(surges, replaces)
                    yield move.accepted
                    if replaces and not move.surged:
                        await move.until_replaced("Replacement")
                        scene.report("replaced", leaver.pod.key)
                finally:
                    move.end_turn()
    finally:
        turn.users -= 1
        if not turn.users:
            del turns[workload]


class _Move:
    def __init__(self, scene: Scene, leaver: Leaver, workload: WorkloadId, pods: Mirror[Pod], turn: Turn) -> None:
        self._scene, self._leaver, self._workload, self._pods, self._turn = (
            scene,
            leaver,
            workload,
            pods,
            turn,
        )
        self._has_turn = self._keeps_turn = self.surged = False
        self._known: set[str] = set()  # UIDs that cannot be the replacement

    def sibling_changed(self, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) and workload_of(pod) == self._workload:
            self._leaver.changed.set()

    def _siblings(self) -> list[Pod]:
        return self._pods.by(workload_of, self._workload)

    def _others(self) -> list[Pod]:
        """The workload's pods that are staying."""
        away = self._turn.leaving | {self._leaver.pod.uid}
        return [pod for pod in self._siblings() if not (pod.uid in away or pod.terminating or pod.finished)]

    async def prepare(self, surges: bool, replaces: bool) -> None:
        scene, leaver, turn = self._scene, self._leaver, self._turn
        # A budget sets the pace itself.
        self._keeps_turn = replaces and not scene.budgets_of(leaver.pod)
        if surges or self._keeps_turn:
            if turn.lock.locked():
                leaver.waits(Wait("WorkloadTurn", f"{self._workload} moves one pod at a time"))
            await turn.lock.acquire()
            self._has_turn = True
        self._known = {pod.uid for pod in self._siblings()}
        if surges and not leaver.gone and await self._surge():
            self.surged = True
            await self.until_replaced("Surge")

    async def _surge(self) -> bool:
        scene, pod = self._scene, self._leaver.pod
        if record := surge_record(pod):  # a killed run began it
            self._known -= {item.uid for item in record.replacements(self._siblings())}
        else:
            budgets = scene.budgets_of(pod)
            if not needs_surge(pod, budgets, sum(other.ready for other in self._others())):
                return False
            if obstacle := await start_surge(scene.engine.client, pod, self._workload, self._siblings(), budgets):
                scene.report("warning", pod.key, "CannotSurge", f"cannot surge {pod.key}: {obstacle}")
                return False
        scene.report("surging", pod.key)
        return True

    def accepted(self) -> None:
        self._turn.leaving.add(self._leaver.pod.uid)
        if self.surged or not self._keeps_turn:
            self.end_turn()

    def end_turn(self) -> None:
        if self._has_turn:
            self._has_turn = False
            self._turn.lock.release()

    async def until_replaced(self, code: str) -> None:
        leaver, turn = self._leaver, self._turn
        owner: Workload | None = None
        ask_at = time.monotonic() + _ASK_OWNER_SECONDS
        while not (self.surged and leaver.gone):
            if self._pods.error:
                raise self._pods.error
            others = self._others()
            new = [pod for pod in others if pod.uid not in self._known and pod.uid not in turn.claimed]
            if ready := next((pod for pod in new if pod.ready), None):
                turn.claimed.add(ready.uid)
                return
            if time.monotonic() >= ask_at:
                # No replacement comes for a workload that was scaled down or deleted.
                wanted, owner = await self._wanted()
                if wanted is not None and sum(pod.ready for pod in self._others()) >= wanted:
                    return
                ask_at = time.monotonic() + _ASK_OWNER_SECONDS
                continue
            leaver.waits(Wait(code, *self._delay(new, owner)))
            await leaver.changed.wait(ask_at - time.monotonic())

    async def _wanted(self) -> tuple[int | None, Workload | None]:
        workload = self._workload
        if not (kind := WORKLOADS.get((workload.api_version, workload.kind))):
            return None, None
        try:
            owner = await self._scene.engine.client.find(kind, workload.name, workload.namespace)
        except ForbiddenError:
            return None, None
        return (owner.spec.replicas if owner and not owner.terminating else 0), owner

    def _delay(self, new: list[Pod], owner: Workload | None) -> tuple[str, str]:
        if new:
            pod = min(new, key=lambda item: item.name)
            if pod.unschedulable:
                fix = "Add room, or relax what rules the nodes out"
                return (
                    f"its replacement {pod.name} has nowhere to go ({pod.unschedulable.split('. ')[0]})",
                    fix,
                )
            return f"its replacement {pod.name} is not Ready yet", "Check that pod's logs and probes"
        if failure := owner and find_condition(owner.status.conditions, "ReplicaFailure"):
            return (
                f"{self._workload} cannot create a replacement: {failure.message}",
                "Make room in the quota",
            )
        return f"{self._workload} has not created a replacement yet", "Check its controller"
