"""Random lives of a Maintenance, one stored change at a time: any of them could be the last before a crash."""

import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.support.lives import Life, a_node, as_spec
from vacate.api.keys import RETRY
from vacate.maintenance.admission.ledger import Slot
from vacate.maintenance.lifecycle.outcomes import Result
from vacate.maintenance.lifecycle.status import step_at
from vacate.waits import Wait


def random_steps(dice):
    return [
        {
            "action": dice.choice(["act", "other"]),
            "needsDrain": dice.random() < 0.6,
            "expectReboot": dice.random() < 0.3,
            "retries": dice.randint(0, 1),
            "until": dice.choice([None, {"action": "check"}]),
        }
        for _ in range(dice.randint(0, 3))
    ]


class RandomLife(Life):
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        drain = {
            "maxAttempts": dice.randint(0, 3),
            "onFailure": dice.choice(["Release", "Hold"]),
            "backoff": dice.choice(["0s", "10s"]),
            "delay": dice.choice(["0s", "5s"]),
        }
        super().__init__(
            steps=random_steps(dice),
            drain=drain,
            cordon=dice.choice(["OnAdmission", "Immediately"]),
            onSuccess=dice.choice([None, "tell"]),
            afterSteps=dice.choice(["Release", "Release", "Hold"]),
        )
        self.was_cordoned = self.node.spec.unschedulable = dice.random() < 0.2
        self.broken = dice.choice([None] * 6 + ["Cordon", "Drain", "Prepare", "Run", "AwaitNode"])  # fails every time
        self.emptied = self.person_uncordoned = self.gone = self.back = False
        self.running = None  # the operation of a step's action that has not ended

    def disturb(self):
        dice, item = self.dice, self.item
        self.now += timedelta(seconds=dice.choice([0, 0, 1, 30, 400]))
        roll = dice.random()
        if roll < 0.02 and self.holds:
            self.node.spec.unschedulable, self.was_cordoned, self.person_uncordoned = False, False, True
        elif roll < 0.10 and item.status.phase == "Failed":
            item.metadata.annotations[RETRY] = str(roll)
        elif roll < 0.25:
            self.node.status = a_node(str(roll), ready=dice.random() < 0.7).status
        elif roll < 0.28:
            item.spec = replace(item.spec, suspend=not item.spec.suspend)
        elif roll < 0.31:
            item.spec = replace(item.spec, steps=as_spec({"steps": random_steps(dice)}).steps)
        elif roll < 0.40:
            self.observed["problem"] = "invalid" if dice.random() < 0.2 else ""
            self.observed["emergency_stop"] = "a stop" if dice.random() < 0.2 else ""
            self.observed["queue_wait"] = Wait("Error" if dice.random() < 0.2 else "PoolFull", "x")

    def advance(self):
        before, dice = self.status, self.dice
        if not (decision := self.decide()):
            if before.observed_retry != self.status.observed_retry and before.phase == "Failed":
                self.person_uncordoned = False  # whoever retries wants the node cordoned again
            if before.admitted_at and self.status.phase in ("Restoring", "Succeeded") and not self.status.admitted_at:
                assert self.back or self.item.terminating, "released a node that was not heard from"
            return
        assert self.running in (None, decision.operation), "cut a running step short"
        error = "it broke" if decision.act == self.broken or dice.random() < 0.2 else ""
        if error and decision.operation and decision.act in ("Cordon", "AddFinalizer", "Prepare"):
            self.result = Result(decision.operation, error)
            return
        match decision.act:
            case "Queue" if dice.random() < 0.5:
                self.slot = Slot("m", "n", "u", True, before.attempts)
            case "Queue" if self.item.spec.cordon == "Immediately" and not self.slot:
                self.slot = Slot("m", "n", "u", False)
            case "Cordon":
                assert self.slot, "cordoned without a slot in the ledger"
                assert not self.person_uncordoned, "undid someone else's uncordon"
            case "Drain":
                assert self.holds and self.slot.admitted and self.item.metadata.finalizers
                assert not (self.observed.get("emergency_stop") or self.item.spec.suspend)
                self.emptied, self.result = not error, Result(decision.operation, error)
            case "Prepare":
                assert self.holds and not (self.observed.get("emergency_stop") or self.item.spec.suspend)
                assert self.emptied or not step_at(self.item.spec, before, decision.step).needs_drain
            case "Run" | "Check":
                assert self.slot.admitted and self.item.metadata.finalizers
                assert self.holds or self.person_uncordoned
                self.back, self.running = False, decision.operation if decision.act == "Run" else None
                if dice.random() < 0.6:
                    self.running, self.result = None, Result(decision.operation, error)
            case "AwaitNode" if self.node.ready and not error:
                self.back, self.result = True, Result(decision.operation)
            case "Uncordon":
                self.emptied = False
            case "FreeSlot":
                assert not self.holds, "freed its slot while still holding the node"
            case "RemoveFinalizer" | "Expire":
                assert self.item.terminating or before.phase == "Succeeded"
                self.gone = True
        self.do(decision)

    def check(self):
        status = self.status
        assert self.slot or not self.holds
        if (drained := status.condition("Drained")) and drained.status == "True" and not self.person_uncordoned:
            assert self.holds and self.emptied
        if status.phase == "Failed" and status.has_run:
            assert self.slot and (self.holds or self.person_uncordoned or status.failure_reason == "CordonFailed")
        assert status.waiting_for or status.phase in (None, "Succeeded")


@pytest.mark.parametrize("first_seed", range(0, 900, 150))
def test_every_life_keeps_the_invariants_and_ends_with_the_node_as_it_was(first_seed):
    phases = set()
    for seed in range(first_seed, first_seed + 150):
        life = RandomLife(seed)
        for _ in range(life.dice.randint(0, 70)):
            if not life.gone:
                life.disturb()
                life.advance()
                life.check()
                phases.add(life.status.phase)
        life.item.metadata.deletion_timestamp = life.now
        for _ in range(60):
            if not life.gone:
                life.now += timedelta(minutes=5)
                life.advance()
        assert life.gone, seed
        assert (life.slot, life.node.annotations, life.node.cordoned) == (None, {}, life.was_cordoned), seed
    assert phases >= {"Pending", "Draining", "Working", "Drained", "Restoring", "Succeeded", "Failed"}


@pytest.mark.parametrize("act", ["Cordon", "Drain", "Prepare", "Run", "AwaitNode"])
def test_an_error_that_lasts_ends_in_failure(act):
    for seed in range(30):
        life = RandomLife(seed)
        life.item.spec, life.broken = as_spec({"steps": [{"action": "act", "retries": 9}]}), act
        for _ in range(300):
            life.now += timedelta(minutes=1)
            life.advance()
        assert life.status.phase == "Failed", seed
