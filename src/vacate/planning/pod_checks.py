"""Findings that follow from a pod or a node alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from vacate.drain.config import DrainConfig
from vacate.drain.filters import REFUSALS, Verdict, is_job_pod
from vacate.drain.waits import dead_node_fix, is_overdue, why_still_there
from vacate.drain.workloads import runs_to_completion
from vacate.durations import format_duration
from vacate.errors import ApiError
from vacate.kube.objects import Node, Pod
from vacate.kube.replies import is_webhook_failure
from vacate.nodes.record import own_annotations
from vacate.planning.dry_run import template_of
from vacate.planning.evictions import Context, Eviction
from vacate.planning.report import Finding, Severity
from vacate.planning.subjects import nodes_of, pod_names, subject_of
from vacate.text import counted, name_some
from vacate.waits import Code

LONG_GRACE_SECONDS = 300
_DEFAULT_GRACE_SECONDS = 30
_TRANSIENT_FINALIZERS = {"batch.kubernetes.io/job-tracking"}  # on every Job's pod, and removed at once
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"  # with this taint, Kubernetes removes the pods by force
_NODE_MARKS = ("karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled")


class PodFinding(NamedTuple):
    """Something true of one pod. The pods of a workload that share it make one finding."""

    code: str
    severity: Severity
    message: str
    fix: str


def by_subject(found: Iterable[tuple[Pod, PodFinding]]) -> Iterator[Finding]:
    groups: defaultdict[tuple[str, PodFinding], list[Pod]] = defaultdict(list)
    for pod, finding in found:
        groups[subject_of(pod), finding].append(pod)
    for (subject, (code, severity, message, fix)), pods in groups.items():
        yield Finding(code, severity, subject, message, fix, nodes_of(pods))


def refused(verdict: Verdict, config: DrainConfig) -> PodFinding:
    option = REFUSALS[verdict.code][1]
    fix = {
        "ignore_daemonsets": "to leave it in place",
        "delete_emptydir_data": "if the data may go",
        "force": f"to remove it for good, or {config.spell('skip')} to leave it",
    }[option]
    message = f"the drain would refuse it: {verdict.reason}"
    return PodFinding(verdict.code, "blocker", message, f"Use {config.spell(option)} {fix}")


def pod_findings(pod: Pod, verdict: Verdict, config: DrainConfig) -> Iterator[PodFinding]:
    """For a pod that the drain removes or waits for."""
    if verdict.action == "wait":
        if is_job_pod(pod):
            message = "it is still running, and the drain would wait for it to finish"
            yield PodFinding("RunningJob", "warning", message, f"Use {config.spell('timeout')} to bound the wait")
        elif not (runs_to_completion(pod) or pod.terminating):
            message = "its pod never finishes, so the drain may not end: it waits until something else removes the pod"
            yield PodFinding("NotModelled", "warning", message, f"Check what {config.spell('wait_for')} selects")
        return
    if pod.metadata.finalizers and (finalizers := set(pod.metadata.finalizers) - _TRANSIENT_FINALIZERS):
        message = f"its pod stays until finalizer {name_some(finalizers)} is removed"
        message += "" if config.skip_wait_for_delete_timeout > 0 else "; if it is not, the drain may not end"
        fix = f"Check the controller that owns it, or use {config.spell('skip_wait_for_delete_timeout')}"
        yield PodFinding("Finalizer", "warning", message, fix)
    if pod.finished:
        return
    grace = _grace(pod, config)
    beyond_timeout = config.timeout and grace > max(config.timeout, _DEFAULT_GRACE_SECONDS)
    if grace > LONG_GRACE_SECONDS or beyond_timeout:
        message = f"its pod may take {format_duration(grace)} to stop" + (
            f", past {config.spell('timeout')}" if beyond_timeout else ""
        )
        yield PodFinding(
            "LongGracePeriod", "warning", message, f"Allow the time, or shorten it with {config.spell('grace_period')}"
        )


def eviction_findings(context: Context, eviction: Eviction) -> Iterator[PodFinding]:
    config, pod, denials = context.config, eviction.pod, context.dry_runs.denials
    if pod.spec.volumes:
        volumes, fix = context.scheduler.volumes, "Copy the data first if the machine will be wiped or removed"
        if volumes.on_local_disk(pod):
            yield PodFinding("LocalData", "warning", "it has a volume on a local disk, which stays with the node", fix)
        if paths := volumes.host_paths(pod):
            message = f"whatever it keeps in host path {name_some(paths, 3)} stays on the node"
            yield PodFinding("LocalData", "warning", message, fix)
    if denials and (error := denials.get(template_of(pod))):
        yield _denied(error, config)


def _denied(error: ApiError, config: DrainConfig) -> PodFinding:
    message, fix = f"its eviction is denied: {error}", "Ask whoever runs that webhook or policy"
    if is_webhook_failure(error):
        return PodFinding("EvictionDenied", "blocker", message, fix)
    if config.delete_after is not None and not config.disable_eviction:
        return PodFinding(
            "EvictionDenied", "warning", f"{message}; {config.spell('delete_after')} would delete it", fix
        )
    if error.code != 429 and not config.retry_denied:
        return PodFinding("EvictionDenied", "blocker", message, f"{fix}, or use {config.spell('retry_denied')} to wait")
    return PodFinding("EvictionDenied", "warning", f"{message}; the drain retries, and may not end", fix)


def _grace(pod: Pod, config: DrainConfig) -> int:
    own = pod.metadata.deletion_grace_period_seconds if pod.terminating else pod.spec.termination_grace_period_seconds
    if config.grace_period < 0:
        return own
    return min(own, config.grace_period) if pod.terminating else config.grace_period


def _do_not_disrupt(annotations: dict[str, str]) -> str:
    return next((f"{key}=true" for key in _NODE_MARKS if annotations.get(key) == "true"), "")


def _stuck_terminating(
    node: Node, classified: Sequence[tuple[Pod, Verdict]], config: DrainConfig, now: datetime
) -> Iterator[tuple[Pod, PodFinding]]:
    for pod, _ in classified if config.grace_period and not config.skip_wait_for_delete_timeout > 0 else ():
        if is_overdue(pod, now) and (wait := why_still_there(pod, node, now, config.spell)).code == Code.Overdue:
            message = f"its pod is stuck Terminating, so the drain may not end: {wait.message}"
            yield pod, PodFinding(wait.code, "warning", message, wait.fix)


def node_findings(
    node: Node, classified: Sequence[tuple[Pod, Verdict]], config: DrainConfig, now: datetime
) -> Iterator[Finding]:
    """`classified` are its pods that the drain removes or waits for."""
    subject, names = f"node/{node.name}", (node.name,)
    if annotation := _do_not_disrupt(own_annotations(node)):
        message = f"it is annotated {annotation}, which a drain ignores"
        yield Finding("DoNotDisrupt", "warning", subject, message, "Ask whoever set it", names)
    if not node.unreachable:
        yield from by_subject(_stuck_terminating(node, classified, config, now))
        return
    if awaited := [pod for pod, verdict in classified if verdict.action == "wait"]:
        message = f"its kubelet is unreachable, so it will never report the end of {pod_names(awaited)}"
        yield Finding(
            "NodeUnreachable",
            "blocker",
            subject,
            message,
            f"Drop {config.spell('wait_for')} and {config.spell('wait_for_jobs')}",
            names,
        )
    removed = [pod for pod, verdict in classified if verdict.action != "wait" and not pod.finished]
    if any(taint.key == _OUT_OF_SERVICE for taint in node.spec.taints) or not removed:
        return
    if not config.skip_wait_for_delete_timeout > 0 and (stuck := [pod for pod in removed if _grace(pod, config)]):
        message = f"its kubelet is unreachable, so {counted(len(stuck), 'pod')} would stay Terminating"
        yield Finding("NodeUnreachable", "blocker", subject, message, dead_node_fix(config.spell), names)
    else:
        message = f"its kubelet is unreachable, so {counted(len(removed), 'pod')} may still run after the drain"
        yield Finding("NodeUnreachable", "warning", subject, message, "Make sure that the machine is off", names)
