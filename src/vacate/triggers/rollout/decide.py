"""Where each node stands in a rollout, and what each needs next. Pure.

A node's result is recorded on the node. Until then, and in a soak, its Maintenance has KEEP and cannot expire.
"""

import re
from collections.abc import Collection
from datetime import datetime

import msgspec
from msgspec.structs import replace

from vacate.admission.halts import Stage, Standing, has_failed
from vacate.admission.holds import person_wait
from vacate.api.keys import DAMAGE, KEEP, RETRY
from vacate.api.maintenance import Maintenance, Work, was_not_ready
from vacate.api.results import NodeResult
from vacate.api.rule import RolloutStatus
from vacate.api.triggers import RolloutTrigger, VersionFrom
from vacate.durations import parse_duration
from vacate.errors import ConfigError
from vacate.kube.objects import Node
from vacate.nodes.rules import is_quorum_member, is_removed_by_choice, why_being_removed, why_unhealthy
from vacate.triggers.decision import Decision
from vacate.triggers.requests import has_begun, has_lost_node, has_started_steps, is_finished, is_paused, is_untouched
from vacate.waits import Code, Wait

HALTED = "the rollout has halted"
HELD_BACK = "a workload with a pod on the node fails on finished nodes"


def rule_problem(trigger: RolloutTrigger, template: Work) -> str:
    try:
        parse_duration(trigger.soak)
    except ConfigError as error:
        return f"trigger.rollout.soak: {error}"
    if (source := trigger.version_from) and (source.label is None) == (source.node_info is None):
        return "trigger.rollout.versionFrom: set exactly one of label and nodeInfo"
    if template.version not in (None, trigger.version):
        return "template.version differs from trigger.rollout.version. Leave it out: the rollout sets it"
    if template.canary is not None:
        return "template.canary: set trigger.rollout.canary instead"
    if template.deadline or template.cordon != "OnAdmission":
        field = "deadline" if template.deadline else "cordon"
        return f"template.{field} would take nodes out of turn, so a rollout takes no deadline and no early cordon"
    if template.after_steps == "Remove":
        return "template.afterSteps: a rollout would remove each replacement too. Retire nodes with trigger.node"
    return ""


def result(
    node: Node | None, item: Maintenance | None, known: NodeResult, now: datetime, selector: str = ""
) -> NodeResult | None:
    """What must be recorded on the node, if anything."""
    if not (node and item and item.spec.version) or KEEP not in item.annotations or has_lost_node(item, node):
        return None
    if item.is_done:
        recorded = known.version == item.spec.version and known.finished_at
        before = {key: getattr(item.status, key) for key in ("baseline", "daemon_sets", "workloads", "started_at")}
        return None if recorded else NodeResult(item.spec.version, finished_at=now, selector=selector, **before)
    failure = NodeResult(item.spec.version, failed=True)
    return failure if has_failed(item) and known != failure else None


def shows_version(node: Node | None, source: VersionFrom | None, version: str) -> bool:
    """As a whole word, so that `6.8.0-45` fits `6.8.0-45-generic`, and `1.34.1` fits `v1.34.1` but not `v1.34.10`."""
    if not (node and source):
        return False
    shown = (
        node.labels.get(source.label, "")
        if source.label
        else msgspec.to_builtins(node.status.node_info)[source.node_info]
    )
    return bool(re.search(rf"(?<![\w.])v?{re.escape(version)}(?![\w.])", shown))


def standing(
    version: str,
    node: Node | None,
    item: Maintenance | None,
    progress: NodeResult,
    *,
    selected: bool,
    soaks: bool = False,
    is_current: bool = False,
    has_pod_to_await: bool = False,
) -> Standing:
    rank = (item is not None and not is_finished(item), not progress.failed, bool(node and why_unhealthy(node)))
    base = Standing("Todo", selected=selected, rank=rank, control_plane=bool(node and is_quorum_member(node)))
    untouched = not (item and KEEP in item.annotations and item.has_run)
    is_paused_here = bool(item and is_untouched(item) and is_paused(item))
    is_postponed = has_pod_to_await and not (item and has_begun(item))
    base = replace(
        base, is_blocked=bool(node and (not node.ready or person_wait(node) or is_paused_here or is_postponed))
    )
    is_ours = item and item.spec.version == version and not item.terminating
    if item and is_ours and DAMAGE in item.annotations and has_lost_node(item, node):
        gone = f"{item.spec.node_name} has gone, and was not well: {item.annotations[DAMAGE]}"
        return replace(base, state="Failed", halts=f"{gone}. Set a new version, or run `vacate release {item.name}`")
    if is_current and untouched and not (progress.version == version and progress.finished_at):
        return replace(base, state="Done", is_no_proof=True)
    is_recorded = item and item.is_done and progress.finished_at and progress.version == item.spec.version
    if item and KEEP in item.annotations and not (item.terminating or is_recorded):
        name, current = item.spec.node_name, item.spec.version == version
        if current and soaks and item.status.phase == "Succeeded" and has_lost_node(item, node):
            halts = f"canary {name} has gone during its soak. Set a new version, or run `vacate release {item.name}`"
            return replace(base, state="Failed", halts=halts)
        if has_failed(item):
            halts = (
                f"version {item.spec.version} failed on {name}: {item.status.failure}. Set a new version, or run "
                f"`vacate retry {item.name}`, or `vacate release {item.name}` to go on without that node"
            )
            return replace(base, state="Failed" if current else "Superseded", halts=halts)
        if RETRY in item.annotations:
            return replace(base, state="Retrying", halts=f"{name} failed, and its retry has yet to succeed")
        return replace(base, state="Started") if current and not (untouched and base.is_blocked) else base
    if progress.version != version:
        return base
    if progress.failed:
        return replace(base, state="Released")
    return replace(base, state="Done", finished_at=progress.finished_at, is_no_proof=was_not_ready(progress.baseline))


def status_of(version: str, nodes: Collection[Standing], expected_end: datetime | None = None) -> RolloutStatus:
    return RolloutStatus(
        version=version,
        done=sum(node.state == "Done" and node.selected for node in nodes),
        total=sum(node.selected for node in nodes),
        failed=sum(node.state in ("Failed", "Superseded", "Released") for node in nodes),
        expected_end=expected_end,
    )


def decide(
    name: str,
    node: Node | None,
    item: Maintenance | None,
    own: Standing,
    stage: Stage,
    template: Work,
    held_back: Wait | None = None,
) -> Decision:
    """Call it once the `result` is on the node. `template` has the rollout's version.

    `held_back` says that a workload with a pod on the node fails on finished nodes.
    """
    version = template.version
    cause = f"rollout of version {version}"
    work = replace(template, reason=template.reason or cause)
    may_start = not held_back and (name in stage.first or (not stage.wait and own.state == "Todo"))
    untouched = not (item and KEEP in item.annotations and has_started_steps(item))
    keep = Decision(tainted=own.selected and own.state in ("Todo", "Started") and untouched and not stage.halted)
    if item is None:
        return replace(keep, request=cause, work=work, annotations={KEEP: "true"}) if may_start else keep
    if item.is_done and item.spec.version == version and own.state == "Done":
        # The Maintenance keeps the halt if the Node goes, and gives `vacate release` something to lift.
        if name in stage.damaged and stage.wait:
            return replace(keep, annotations={KEEP: "true", DAMAGE: stage.wait.message[:512]})
        if DAMAGE in item.annotations:
            return keep if node and why_being_removed(node) else replace(keep, annotations={DAMAGE: None})
    if KEEP not in item.annotations:
        return replace(keep, withdraw=f"version {version} is due") if may_start and is_finished(item) else keep
    if item.is_done:
        # A canary's stays through its soak, to halt the rollout if the node vanishes without having been taken away.
        is_soaking = name in stage.soaking and not (node and is_removed_by_choice(node))
        return keep if is_soaking or own.state == "Failed" else replace(keep, annotations={KEEP: None})
    # After a step, the update may be what killed the node. Then its failure stays, until the version changes.
    lost = has_lost_node(item, node)
    if (lost and untouched) or (own.state == "Superseded" and (lost or node is None)):
        return replace(keep, withdraw="the node is gone")
    if own.state == "Superseded" and may_start:
        return replace(keep, work=work, retry=f"version {version} (generation {item.metadata.generation})")
    if own.state == "Done":
        return replace(keep, withdraw=f"the node has version {version}")
    if own.state == "Todo" and item.spec.version == version:
        return keep if may_start else replace(keep, withdraw="the node cannot go now, and others go first")
    if own.state == "Todo":
        return replace(keep, withdraw=f"the version is now {version}") if untouched else keep
    if not (own.selected or has_begun(item)):
        return replace(keep, withdraw="it no longer selects the node")
    is_held_back = held_back and held_back.code is not Code.Unproved
    suspend = HALTED if stage.halted else HELD_BACK if is_held_back else ""
    suspend = suspend if own.state == "Started" and untouched else ""
    return replace(keep, suspend=suspend, work=work if item.spec.version == version else None)
