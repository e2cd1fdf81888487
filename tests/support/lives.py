"""A Maintenance, its node and its slot as plain values, on which the life cycle's decisions are played out."""

from datetime import UTC, datetime, timedelta

import msgspec
from msgspec.structs import replace

from vacate.api.keys import FINALIZER, RETRY
from vacate.api.maintenance import Maintenance, MaintenanceSpec
from vacate.kube.objects import Condition, Meta, Node, NodeInfo, NodeMeta, NodeSpec, NodeStatus
from vacate.maintenance.admission.ledger import Slot
from vacate.maintenance.holder import held_by, holder_of
from vacate.maintenance.lifecycle.decide import Observed, decide
from vacate.maintenance.lifecycle.outcomes import Result
from vacate.maintenance.lifecycle.transitions import transitions
from vacate.nodes.record import hold_patch, release_patch
from vacate.waits import Wait

BRIEF = ("Cordon", "AddFinalizer", "Uncordon", "Requeue", "FreeSlot", "Prepare")


class Life:
    """Each method changes something, runs on through the acts that take no time, and returns the life."""

    def __init__(self, **spec):
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.item = Maintenance(Meta("m", uid="12345678", generation=1), as_spec(spec))
        self.node, self.slot, self.result = a_node("u"), None, None
        self.observed = {"queue_wait": Wait("PoolFull", "the pool is full")}
        self.reasons = []  # of its transitions

    @property
    def status(self):
        return self.item.status

    @property
    def holds(self):
        return held_by(self.item, self.node) is not None

    def decide(self):
        """Store the decision's status. Return the decision once it needs no write."""
        observed = Observed(item=self.item, node=self.node, slot=self.slot, now=self.now, result=self.result)
        decision, self.result = decide(replace(observed, **self.observed)), None
        if decision.status == self.status:
            return decision
        old, self.item = self.item, replace(self.item, status=decision.status)
        self.reasons += [transition.reason for transition in transitions(old, self.item)]
        return None

    def next(self):
        return self.decide() or self.decide()

    def do(self, decision):
        match decision.act:
            case "Cordon":
                self._apply(hold_patch(self.node, holder_of(self.item)))
            case "AddFinalizer":
                self.item.metadata.finalizers = (FINALIZER,)
            case "Uncordon":
                self._apply(release_patch(self.node, holder_of(self.item).name))
            case "Requeue":
                self.slot = replace(self.slot, admitted=False)
            case "FreeSlot":
                self.slot = None
            case "Prepare":
                self.result = Result(decision.operation, boot_id=self.node.boot_id if self.node else "")

    def settle(self, stop_at=""):
        while (decision := self.next()).act in BRIEF and decision.act != stop_at:
            self.do(decision)
        return self

    def admitted(self, stop_at=""):
        self.slot = Slot("m", "n", self.node.uid, True, self.status.attempts)
        return self.settle(stop_at)

    def ends(self, error="", stop_at="", **result):
        """The act in progress."""
        self.result = Result(self.next().operation, error, **result)
        return self.settle(stop_at)

    def later(self, **time):
        self.now += timedelta(**time)
        return self.settle()

    def seeing(self, **observed):
        self.observed |= observed
        return self.settle()

    def edited(self, **spec):
        self.item.spec = as_spec(msgspec.to_builtins(self.item.spec) | spec)
        self.item.metadata.generation += 1
        return self.settle()

    def annotated(self, key, value="true"):
        self.item.metadata.annotations[key] = value
        return self.settle()

    def retried(self):
        return self.annotated(RETRY, f"{self.status.observed_retry}+")

    def deleted(self):
        self.item.metadata.deletion_timestamp = self.now
        return self.settle()

    def uncordoned(self):
        self.node.spec.unschedulable = False
        return self.settle()

    def rebooted(self, ready=True):
        self.node.status = a_node(f"{self.node.boot_id}+", ready).status
        return self.settle()

    def node_is(self, node):
        self.node = node
        return self.settle()

    def _apply(self, patch):
        if patch:
            merged = self.node.annotations | patch["metadata"]["annotations"]
            self.node.metadata.annotations = {key: value for key, value in merged.items() if value is not None}
            self.node.spec.unschedulable = bool(patch["spec"]["unschedulable"])


def as_spec(fields):
    return msgspec.convert(msgspec.to_builtins(fields) | {"nodeName": "n"}, MaintenanceSpec)


def a_node(uid, ready=True):
    status = NodeStatus(conditions=(Condition("Ready", str(ready)),), node_info=NodeInfo(f"boot-{uid}"))
    return Node(NodeMeta("n", uid=uid), NodeSpec(), status)
