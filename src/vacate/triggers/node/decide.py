"""Whether a node has the label, annotation or age, and what a rule does about it. Pure."""

from collections.abc import Collection
from datetime import datetime

import msgspec

from vacate.api.keys import KEEP
from vacate.api.maintenance import Maintenance
from vacate.api.triggers import NodeTrigger
from vacate.durations import parse_duration
from vacate.errors import ConfigError
from vacate.kube.objects import Node
from vacate.kube.selectors import is_label_key, parse_selector
from vacate.nodes.record import own_labels
from vacate.triggers.decision import Decision
from vacate.triggers.memory import digest
from vacate.triggers.requests import has_begun, has_lost_node, has_started_steps, is_finished


class Signal(msgspec.Struct, frozen=True):
    cause: str = ""  # empty while it does not fire
    episode: str = ""
    seconds_left: float | None = None  # until time alone makes it fire


def trigger_problem(trigger: NodeTrigger) -> str:
    if [trigger.label, trigger.annotation, trigger.older_than].count(None) != 2:
        return "trigger.node: set exactly one of label, annotation and olderThan"
    if trigger.annotation is not None and not is_label_key(trigger.annotation.partition("=")[0]):
        return f"trigger.node.annotation: {trigger.annotation!r} is neither KEY nor KEY=VALUE"
    try:
        if trigger.label is not None and not parse_selector(trigger.label).match_expressions:
            return "trigger.node.label is blank, so it would match every node. Write KEY or KEY=VALUE"
        if trigger.older_than is not None and parse_duration(trigger.older_than) <= 0:
            return "trigger.node.olderThan must be above 0"
    except ConfigError as error:
        return f"trigger.node.{'olderThan' if trigger.label is None else 'label'}: {error}"
    return ""


def read_signal(trigger: NodeTrigger, node: Node, now: datetime) -> Signal:
    # Without the age, so that editing it does not request the same nodes again.
    episode = digest("node", trigger.label, trigger.annotation)
    if trigger.label is not None:
        fires = parse_selector(trigger.label).matches(own_labels(node))
        return Signal(f"it has the label {trigger.label}", episode) if fires else Signal()
    if trigger.annotation is not None:
        key, equals, value = trigger.annotation.partition("=")
        fires = key in node.annotations and (not equals or node.annotations[key] == value)
        return Signal(f"it has the annotation {trigger.annotation}", episode) if fires else Signal()
    age = (now - (node.metadata.creation_timestamp or now)).total_seconds()
    left = parse_duration(trigger.older_than or "0") - age
    return Signal(seconds_left=left) if left > 0 else Signal(f"it is older than {trigger.older_than}", episode)


def _came_by_steps(node: Node, maintenance: Maintenance) -> bool:
    created, asked = node.metadata.creation_timestamp, maintenance.metadata.creation_timestamp
    is_newer = maintenance.status.node_uid != node.uid or bool(created and asked and created > asked)
    return is_newer and maintenance.has_run and not is_finished(maintenance)


def decide(
    node: Node | None, signal: Signal, maintenance: Maintenance | None, answered: Collection[str], *, selected: bool
) -> Decision:
    """KEEP stays on a request until the node remembers its signal, so that the request cannot expire before that."""
    news = selected and bool(signal.cause) and signal.episode not in answered
    # A Node that the steps have registered anew may not have its label yet. That is not the signal's end.
    forget = None if signal.cause or (node and maintenance and _came_by_steps(node, maintenance)) else ()
    if maintenance is None:
        if news:
            return Decision(request=signal.cause, annotations={KEEP: "true"}, answered=(signal.episode,))
        return Decision(answered=forget)
    started, lost = has_started_steps(maintenance), has_lost_node(maintenance, node)
    if lost and not started and maintenance.status.phase != "Succeeded":
        return Decision(withdraw="the node is gone", annotations={KEEP: None})
    if is_finished(maintenance) and (lost or KEEP not in maintenance.annotations):
        why = "that work has ended, and the signal is new" if news else ""
        return Decision(withdraw=why, annotations={KEEP: None}, answered=forget)
    if lost:
        # After a step, the work may be what killed the node. Then its failure must stay, to halt the others.
        return Decision(annotations={KEEP: None})
    if maintenance.terminating and not started:  # it may have been taken back, and its signal forgotten
        return Decision(answered=forget)
    if not (selected or has_begun(maintenance)):
        return Decision(withdraw="it no longer selects the node", answered=())
    removing = maintenance.spec.after_steps == "Remove" and maintenance.status.phase == "Drained"
    if not (signal.cause or started or removing or is_finished(maintenance)):
        return Decision(withdraw="the signal has cleared", answered=())
    # A signal that clears and returns once the steps have started asks for more than they did.
    covered = bool(signal.cause) and (KEEP in maintenance.annotations or not started)
    return Decision(annotations={KEEP: None}, answered=(signal.episode,) if covered else forget)
