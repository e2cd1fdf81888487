"""Watches the DaemonSet and its pods, requests nodes, and publishes each node's state."""

from collections.abc import Collection

import msgspec

from vacate.admission.halts import Standing, stage_of
from vacate.api.triggers import DaemonSetUpdateTrigger
from vacate.clock import monotonic, utcnow
from vacate.kube.informer import Informer
from vacate.kube.kinds import DAEMON_SETS
from vacate.kube.objects import Node, Object, Pod, Slim, Strategy, node_of
from vacate.maintenance.actions.daemon_sets import (
    CONTROLLER_REVISIONS,
    ControllerRevision,
    is_orphan,
    revisions_of,
    same_config,
)
from vacate.text import name_some
from vacate.triggers.context import Controller
from vacate.triggers.daemon_set_update.decide import (
    Case,
    Target,
    answered_annotations,
    daemon_set_in,
    decide,
    halting,
    keys_for,
    problem,
    rule_problem,
    state_label,
)
from vacate.triggers.daemon_set_update.label_conflict import LabelConflict


class _Spec(Slim):
    update_strategy: Strategy = Strategy()


class _DaemonSet(Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)


def _awaited_node(pod: Pod) -> str:
    """The node for which a DaemonSet has made this pod, for as long as it is not scheduled."""
    required = None if pod.spec.node_name else pod.spec.affinity.node_affinity.required
    terms = required.node_selector_terms if required else ()
    return next((name for term in terms for field in term.match_fields for name in field.values), "")


class DaemonSetUpdateController(Controller[DaemonSetUpdateTrigger]):
    windowed = True

    async def start(self) -> None:
        context, client, spec = self.context, self.cache.client, self.spec
        context.require(rule_problem(spec, self.template))
        self._owners: dict[str, str] = {}  # the DaemonSets' names, by UID
        self._targets: dict[str, Target] = {}  # by name, for those that can be rolled out
        self._newest: dict[str, ControllerRevision] = {}  # of each target
        self._halting: dict[str, Standing] = {}
        self._halted = False
        self._label, self._conflict, self._paused = keys_for(spec.driver).state, LabelConflict(), False
        self._labelled: set[str] = set()  # the nodes that should have the state label
        daemon_sets = Informer(
            client,
            DAEMON_SETS.decoded_as(_DaemonSet),
            spec.namespace,
            name=spec.name or "",
            labels=str(spec.selector or ""),
        )
        self._revisions = Informer(client, CONTROLLER_REVISIONS, spec.namespace)
        self._daemon_sets = await context.watch(daemon_sets, self._read_targets)
        await context.watch(self._revisions, self._read_targets)
        context.listen(self.cache.pods, self._pod_changed)
        context.listen(self.cache.nodes, self._node_changed)
        self._read_targets()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if not (pod and (node := pod.spec.node_name or _awaited_node(pod))):
            return
        if self._owner_of(pod) or is_orphan(pod) or self.context.maintenance(node):
            self.context.enqueue(node)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and new and new.name in self._labelled and self._label in old.labels.keys() - new.labels.keys():
            self._conflict.removed(new.name, monotonic())
            self._paused = self._conflict.seconds_paused(monotonic()) > 0

    async def reconcile_rule(self) -> float | None:
        now = monotonic()
        paused, reported = self._conflict.seconds_paused(now), self._conflict.seconds_reported(now)
        message = (
            f"something keeps removing the node label {self._label}, as NVIDIA's operators do with autoUpgrade off. "
            "Updates go on without it. Set trigger.daemonSetUpdate.publishState: false"
        )
        self.context.report.problem("StateLabelRemoved", message if reported else "")
        if self._paused and not paused:
            self._paused = False
            self.context.enqueue_all()
        return paused or reported or None

    def _read_targets(self, *_: object) -> None:
        """A DaemonSet's status changes with each pod. Only a new target is worth a look at every node."""
        before, spec, found = (self._owners, self._targets), self.spec, list(self._daemon_sets.values())
        self._owners, self._targets, rolling = {item.uid: item.name for item in found}, {}, []
        self._newest = {}
        for item in found:
            if item.spec.update_strategy.type != "OnDelete":
                rolling.append(item.key)
            elif not item.terminating and (own := revisions_of(item, self._revisions.values())):
                self._targets[item.name] = Target(own[0].hash, item.metadata.generation, same_config(own))
                self._newest[item.name] = own[0]
        missing = f"DaemonSet {spec.namespace}/{spec.name} does not exist"
        if spec.selector:
            missing = f"no DaemonSet in namespace {spec.namespace} matches {spec.selector}"
        self.context.report.problem("DaemonSetMissing", "" if found else missing)
        advice = f"DaemonSet {name_some(rolling)} restarts its pods undrained. Set its updateStrategy.type to OnDelete"
        self.context.report.problem("NotOnDelete", advice if rolling else "")
        if before != (self._owners, self._targets):
            self.context.enqueue_all()

    def observe(self, names: Collection[str]) -> None:
        for name in names:
            self._halting.pop(name, None)
            if (item := self.context.maintenance(name)) and (standing := halting(item)):
                self._halting[name] = standing
        before, self._halted = self._halted, bool(stage_of(self._halting, utcnow()).halted)
        if before != self._halted:
            self.context.enqueue(*(item.spec.node_name for item in self.context.maintenances()))

    async def reconcile(self, name: str) -> None:
        context, node, pods = self.context, self.cache.nodes.get(name), self.cache.pods.by(node_of, name)
        pod, item = (
            next((pod for pod in pods if self._owner_of(pod) and not pod.terminating), None),
            context.maintenance(name),
        )
        daemon_set = self._owner_of(pod) if pod else self.spec.name or daemon_set_in(item)
        orphan, blocked = (None, "") if pod else self._orphan_among(name, pods)
        if blocked:
            pod, daemon_set = orphan, blocked
        case = Case(
            trigger=self.spec,
            template=self.template,
            daemon_set=daemon_set,
            target=self._targets.get(daemon_set),
            node=node,
            pod=pod,
            orphaned=bool(blocked),
            maintenance=item,
            selected=context.selects(node),
            halted=self._halted,
            neighbours=pods,
        )
        if orphan and not blocked and case.selected and not item:
            message = f"{name} runs the orphaned pod {orphan.key}, and no DaemonSet of the rule has a pod to replace it"
            context.node_problem(name, "OrphanedPod", f"{message}. Check their node selectors")
        else:
            context.node_problem(name, *problem(item))
        publishes = self.spec.driver and self.spec.publish_state and not self._paused
        labels = {self._label: state_label(case)} if publishes else {}
        self._labelled.discard(name)
        if labels.get(self._label) and case.selected and case.pod:
            self._labelled.add(name)
        await context.apply(name, msgspec.structs.replace(decide(case), labels=labels))
        if node:
            await context.annotate_node(node, dict.fromkeys(answered_annotations(case)))

    def _orphan_among(self, node: str, pods: Collection[Pod]) -> tuple[Pod | None, str]:
        """A driver's pod that has lost its DaemonSet, and the DaemonSet whose pod waits for it to go, if any."""
        orphans = [pod for pod in pods if is_orphan(pod) and not pod.terminating]
        blocking = [(pod, name) for pod in orphans for name, item in self._newest.items() if item.is_blocked_by(pod)]
        if not blocking:
            return None, ""
        waiting = {self._owner_of(pod) for pod in self.cache.pods.by(node_of, "") if _awaited_node(pod) == node}
        return next(((pod, name) for pod, name in blocking if name in waiting), (blocking[0][0], ""))

    def _owner_of(self, pod: Pod) -> str:
        """Empty unless it is one of the rule's DaemonSets."""
        return self._owners.get(pod.controller.uid, "") if pod.controller else ""
