"""Runs an action as a Job. Its name follows from the try, so the next controller adopts it."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from vacate.api.common import API_VERSION
from vacate.api.keys import STEP_POD
from vacate.durations import format_duration
from vacate.errors import ApiError, VacateError
from vacate.kube.informer import Informer
from vacate.kube.kinds import JOBS
from vacate.kube.objects import Pod, Workload, find_condition, node_of
from vacate.kube.writes import create_or_get
from vacate.maintenance.actions.calls import ActionError, Call
from vacate.maintenance.cache import Cache
from vacate.maintenance.settings import Action
from vacate.tasks import Wakeup, until

_STOP_SECONDS = 120  # beyond its grace period
_SHUTDOWN_REASONS = ("", "Terminated", "NodeShutdown", "Shutdown")  # any other means that the kubelet refused the pod


def job_name(call: Call) -> str:
    return f"vacate-{call.key}"


def job_manifest(name: str, action: Action, call: Call, seconds: float) -> dict[str, Any]:
    def container(given: dict[str, Any]) -> dict[str, Any]:
        words = {key: [call.fill(str(word)) for word in given[key]] for key in ("command", "args") if key in given}
        image = {"image": call.fill(str(given["image"]))} if "image" in given else {}
        environment = [{"name": name, "value": value} for name, value in call.environment.items()]
        return given | words | image | {"env": [*environment, *given.get("env", [])]}

    assert action.job is not None
    spec, metadata = action.job["spec"], action.job.get("metadata", {})
    labels = {STEP_POD: name[:63].rstrip(".-")}
    if action.run_on == "OtherNode":
        pod = {"restartPolicy": "Never", **spec, "affinity": _avoiding(spec.get("affinity", {}), call.node.name)}
    else:  # the node is cordoned, and may be broken: pass the scheduler by, and let no taint remove the pod
        pod = {"restartPolicy": "Never", "tolerations": [{"operator": "Exists"}], **spec, "nodeName": call.node.name}
    pod |= {key: [container(item) for item in spec[key]] for key in ("containers", "initContainers") if key in spec}
    owner = {"apiVersion": API_VERSION, "kind": "Maintenance", "name": call.maintenance.name}
    return {
        "metadata": {
            "name": job_name(call),
            "labels": labels,
            "ownerReferences": [owner | {"uid": call.maintenance.uid}],
        },
        "spec": {
            "backoffLimit": 0,  # the step's `retries` decide
            "activeDeadlineSeconds": math.ceil(seconds) or None,
            "template": {"metadata": metadata | {"labels": metadata.get("labels", {}) | labels}, "spec": pod},
        },
    }


def _avoiding(affinity: dict[str, Any], node: str) -> dict[str, Any]:
    """Any one term admits a node, so each must rule this one out."""
    key, nodes = "requiredDuringSchedulingIgnoredDuringExecution", affinity.get("nodeAffinity", {})
    other = {"key": "metadata.name", "operator": "NotIn", "values": [node]}
    given = nodes.get(key, {}).get("nodeSelectorTerms") or [{}]
    terms = [term | {"matchFields": [*term.get("matchFields", []), other]} for term in given]
    return affinity | {"nodeAffinity": nodes | {key: {"nodeSelectorTerms": terms}}}


async def run_job(
    cache: Cache, name: str, action: Action, call: Call, seconds: float, show: Callable[[str], None]
) -> None:
    """A step's Job is kept, for its logs, as long as its Maintenance."""
    job, remove = _Job(cache, job_name(call), show), not call.durable
    await job.until_stopped(lambda pod: pod.terminating)  # an earlier leader may have timed it out
    try:
        await create_or_get(cache.client, JOBS, job_manifest(name, action, call, seconds), cache.namespace)
    except ApiError as error:
        raise ActionError(f"its Job was refused: {error}", may_reboot=False) from None
    failure = None
    try:
        async with asyncio.timeout(seconds or None):
            await job.until_ended()
    except TimeoutError:
        remove = True
        failure = ActionError(f"timed out after {format_duration(seconds)}: {job.trouble or 'its pod still runs'}")
    except ActionError as error:
        failure = error
    finally:
        if remove:
            with suppress(VacateError, TimeoutError):  # it also goes with its Maintenance
                async with asyncio.timeout(5):
                    await cache.client.delete(JOBS, job_name(call), cache.namespace, propagationPolicy="Background")
    if failure:
        await job.until_stopped(lambda pod: True)
        raise failure


def _job_of(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.controller.name}" if STEP_POD in pod.labels and pod.controller else ""


class _Job:
    def __init__(self, cache: Cache, name: str, show: Callable[[str], None]) -> None:
        self._cache, self._name, self._key, self._show = cache, name, f"{cache.namespace}/{name}", show
        self._changed = Wakeup()
        self._rejected = False
        # Kept, since the Job controller deletes the pod at the deadline.
        self.trouble = f"Job {self._key} has created no pod; its Events say why"

    async def until_ended(self) -> None:
        cache = self._cache
        for pod in cache.pods.by(_job_of, self._key):
            self._pod_changed(None, pod)
        with cache.pods.listen(self._pod_changed):
            async with Informer(cache.client, JOBS, cache.namespace, name=self._name) as jobs:
                await until(lambda: self._is_complete(jobs.get(self._key)), jobs, wakeup=self._changed)

    async def until_stopped(self, counts: Callable[[Pod], bool]) -> None:
        """No other try may run beside its pod, on whichever node. On a dead one it will never be seen to stop."""
        cache = self._cache

        def running() -> list[Pod]:
            pods = (pod for pod in cache.pods.by(_job_of, self._key) if counts(pod) and not pod.finished)
            return [pod for pod in pods if (node := cache.nodes.get(node_of(pod))) and not node.unreachable]

        if pods := running():
            self._show(f"pod {pods[0].key} to stop")
            grace = max(pod.spec.termination_grace_period_seconds for pod in pods)
            await until(lambda: not running(), cache.pods, cache.nodes, within=grace + _STOP_SECONDS)

    def _is_complete(self, job: Workload | None) -> bool:
        if job is None:
            raise ActionError(f"Job {self._key} was deleted")
        complete, failed = (find_condition(job.status.conditions, kind) for kind in ("Complete", "Failed"))
        if complete and complete.status == "True":
            return True
        if failed and failed.status == "True":
            message = f"Job {self._key} failed ({failed.reason}): {self.trouble or 'see the log of its pod'}"
            raise ActionError(message, may_reboot=not self._rejected)
        self._show(self.trouble)
        return False

    def _pod_changed(self, _: Pod | None, pod: Pod | None) -> None:
        if not pod or _job_of(pod) != self._key or pod.terminating:
            return
        status = pod.status
        self._rejected = status.phase == "Failed" and status.reason not in _SHUTDOWN_REASONS
        cause = f"{status.reason}: {status.message}" if status.reason else status.waiting or pod.unschedulable
        cause = cause or pod.nominated or ("it has not started" if status.phase == "Pending" else "")
        self.trouble = f"pod {pod.key}: {cause}" if cause else ""
        self._changed.set()
