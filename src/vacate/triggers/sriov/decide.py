"""The drainer's side of the handshake with the config daemon, one step at a time. Pure."""

import msgspec
from msgspec.structs import replace

from vacate.api.keys import BEFORE_DRAIN, CAUSE, OWN_POOLS, REQUEST
from vacate.api.maintenance import Maintenance, Work
from vacate.api.triggers import SriovTrigger
from vacate.kube.objects import Node, Object
from vacate.triggers.decision import Decision
from vacate.triggers.requests import has_begun
from vacate.triggers.spec_sync import is_in_sync

_PREFIX = "sriovnetwork.openshift.io/"
STATE = _PREFIX + "state"  # on the Node, by the daemon
DESIRED = _PREFIX + "desired-state"  # on the node state, by the daemon
CURRENT = _PREFIX + "current-state"  # on the node state, by the drainer
EXTERNAL = _PREFIX + "use-external-drainer"  # on the node state, by the daemon

IDLE = "Idle"
DRAIN_REQUIRED, REBOOT_REQUIRED = "Drain_Required", "Reboot_Required"
DRAINING, DRAIN_COMPLETE = "Draining", "DrainComplete"

# Values of BEFORE_DRAIN. With the second, a Maintenance keeps its place in the pools and never cordons.
ANNOUNCING = "the SR-IOV config daemon to be told of the drain"
ONLY_NODE = "the cluster's only node to reboot, undrained"


class Case(msgspec.Struct, frozen=True, kw_only=True):
    """All that is known about one node."""

    trigger: SriovTrigger
    template: Work
    node: Node | None
    state: Object | None  # its SriovNetworkNodeState
    maintenance: Maintenance | None
    selected: bool = True
    pools: tuple[str, ...] = ()
    owes_idle: bool = False  # DRAINER names this rule
    rival: str = ""  # another rule, which DRAINER names and whose Maintenance still exists
    alone: bool = False  # the cluster has no other node

    @property
    def request(self) -> str:
        return self.node.annotations.get(STATE, IDLE) if self.node else IDLE

    @property
    def told(self) -> str:
        return self.state.annotations.get(CURRENT, IDLE) if self.state else IDLE

    @property
    def assigned(self) -> bool:
        """Whether this rule is the node's drainer."""
        if not (self.node and self.state and self.selected):
            return False
        return self.trigger.unmarked_nodes or self.state.annotations.get(EXTERNAL) == "true"

    @property
    def work(self) -> Work:
        """The daemon cannot be told of a failure, so the drain holds the node and tries until it succeeds."""
        drain = replace(self.template.drain, max_attempts=0, on_failure="Hold")
        if self.request == REBOOT_REQUIRED:
            drain = replace(drain, resources=(), resource_claims=())
        else:
            drain = replace(drain, resources=(f"{self.trigger.resource_prefix}*", *drain.resources))
        return replace(self.template, drain=drain)


class Handshake(Decision, frozen=True, kw_only=True):
    tell: str = ""  # the new value of CURRENT
    prepare: bool = False  # it is admitted: do what comes before the cordon
    fault: str = ""  # why the daemon is not served


WAIT = Handshake()


def template_problem(template: Work) -> str:
    if template.steps or template.on_success:
        return "template: the config daemon does the work, so an sriov rule takes no steps and no onSuccess"
    if template.deadline or template.cordon != "OnAdmission":
        return "template: the config daemon waits its turn, so an sriov rule takes no deadline and no early cordon"
    if not template.drain.enabled:
        return "template: to skip drains, set disableDrain in the SriovOperatorConfig instead of drain.enabled"
    return ""


def decide(case: Case) -> Handshake:
    maintenance = case.maintenance
    if maintenance and (case.node is None or maintenance.status.failure_reason == "NodeGone"):
        return Handshake(withdraw="the node is gone")
    if maintenance and case.state is None:
        if maintenance.status.drained and case.request != IDLE:
            return Handshake(fault="its SriovNetworkNodeState has gone while the daemon may be at work. It stays held")
        return Handshake(withdraw="it has no SriovNetworkNodeState")
    # A handshake that has begun is finished, even if the node has since left the rule.
    engaged = maintenance is not None and (has_begun(maintenance) or case.told != IDLE)
    if not (case.assigned or engaged):
        if case.owes_idle and maintenance is None:
            return Handshake(tell=IDLE)
        return Handshake(withdraw="the node is not this rule's to drain")
    if case.rival:
        if maintenance:
            return Handshake(withdraw=f"rule {case.rival} drains it")
        return Handshake(fault=f"rule {case.rival} drains it too. Give each node one sriov rule")
    if case.request not in (IDLE, DRAIN_REQUIRED, REBOOT_REQUIRED):
        return Handshake(fault=f"annotation {STATE} has the unknown value {case.request!r}")
    if case.told not in (IDLE, DRAINING, DRAIN_COMPLETE):
        return Handshake(fault=f"annotation {CURRENT} has the unknown value {case.told!r}")
    if case.request == IDLE:
        # The daemon hears Idle only once the Maintenance, and with it the cordon, has gone.
        if case.told != IDLE and maintenance is None:
            return Handshake(tell=IDLE)
        return Handshake(withdraw="the config daemon is idle")
    if len(case.pools) > 1 and not engaged:
        if maintenance:
            return Handshake(withdraw="the node is in more than one pool")
        return Handshake(fault=f"it is in more than one pool ({', '.join(case.pools)}), so it is not drained")
    return _serve(case)


def request(case: Case) -> Handshake:
    annotations = {OWN_POOLS: "true", BEFORE_DRAIN: ANNOUNCING, REQUEST: case.request}
    return Handshake(request=f"the SR-IOV config daemon says {case.request}", work=case.work, annotations=annotations)


def _serve(case: Case) -> Handshake:
    maintenance = case.maintenance
    live = maintenance if maintenance and not maintenance.terminating else None
    same = live is not None and live.annotations.get(REQUEST) == case.request
    if case.told == DRAIN_COMPLETE:
        # The daemon reboots on DrainComplete, so it is retracted as soon as it stops being true.
        return WAIT if live and same and _emptied(live) else Handshake(tell=DRAINING)
    if live is None:
        return WAIT if maintenance else request(case)
    gate = live.annotations.get(BEFORE_DRAIN)
    if not same and case.alone:
        return Handshake(withdraw="the request has changed")  # one of the two cordons and the other does not
    if not same or not is_in_sync(live, case.work):
        # After a reboot the daemon may ask for a mere drain. The reboot stays the cause on record.
        keeps_cause = case.request == DRAIN_REQUIRED and has_begun(live)
        cause = {} if keeps_cause else {CAUSE: request(case).request}
        return Handshake(work=case.work, annotations={REQUEST: case.request} | cause)
    if not live.status.admitted_at:
        return WAIT
    if case.told == IDLE:
        return Handshake(tell=DRAINING)
    if gate not in (None, ONLY_NODE):
        return Handshake(prepare=True)
    drained = live.status.condition("Drained")
    up_to_date = gate == ONLY_NODE or (drained and drained.observed_generation == live.metadata.generation)
    return Handshake(tell=DRAIN_COMPLETE) if up_to_date and _emptied(live) else WAIT


def _emptied(maintenance: Maintenance) -> bool:
    status = maintenance.status
    if maintenance.annotations.get(BEFORE_DRAIN) == ONLY_NODE:
        return status.admitted_at is not None
    drained = status.condition("Drained")
    return status.phase == "Drained" and bool(status.drained) and drained is not None and drained.status == "True"
