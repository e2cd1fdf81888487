"""Asks the API server, by dry runs, whether it would admit one eviction and one replacement of each workload.

So Pod Security, LimitRanges, policies and webhooks need no model here.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from vacate.backoff import Backoff
from vacate.drain.config import DrainConfig
from vacate.drain.eviction import Evictor, outcome_of
from vacate.drain.filters import REFUSALS, Facts, classify
from vacate.errors import ApiError, MissingPermissionError, NotFoundError, VacateError
from vacate.kube.client import Client
from vacate.kube.kinds import PODS, WORKLOADS, unreadable
from vacate.kube.objects import Owner, Pod
from vacate.kube.replies import is_conflict, is_denial, is_load_shedding, is_retriable, is_webhook_failure
from vacate.planning.controllers import REVISION, is_partitioned, is_recreated
from vacate.planning.snapshot import Snapshot, controller_id
from vacate.tasks import gather

# The server or the scheduler fills these in, and a new pod may not bring them.
_ASSIGNED = ("nodeName", "priority", "preemptionPolicy", "overhead", "ephemeralContainers")
_INVALID_SPEC = re.compile(r"is invalid: (\[|\[.*, )?spec\b")


@dataclass
class DryRuns:
    """The mappings go by `template_of`. A workload that was not asked about is in neither."""

    replacements: dict[object, str] = field(default_factory=dict)  # why it is refused, or ""
    denials: dict[object, ApiError] = field(default_factory=dict)  # of an eviction, apart from a PDB's
    forbidden: set[str] = field(default_factory=set)  # the RBAC permissions that were lacking


def template_of(pod: Pod) -> object:
    """Equal for pods that were made alike."""
    return controller_id(pod) or pod.key, pod.labels.get(REVISION)


async def dry_run(client: Client, snapshot: Snapshot, names: Iterable[str], config: DrainConfig) -> DryRuns:
    permissive = msgspec.structs.replace(config, **{option: True for _, option, _ in REFUSALS.values()})
    targets, facts = set(names), Facts(snapshot.now)
    samples = {
        template_of(pod): pod
        for pod in sorted(snapshot.pods, key=lambda pod: pod.ready)
        if pod.spec.node_name in targets and not (pod.finished or pod.terminating)
        if classify(pod, facts, permissive).removes
    }
    asker = _Asker(client, snapshot, config)
    await gather(map(asker.ask, samples.values()))
    return asker.results


async def dry_run_evictions(client: Client, snapshot: Snapshot, pods: Iterable[Pod]) -> DryRuns:
    """Ask only about evictions, for one of these pods of each workload."""
    asker = _Asker(client, snapshot, DrainConfig())
    await gather(map(asker.evict, {template_of(pod): pod for pod in pods}.values()))
    return asker.results


class _Asker:
    def __init__(self, client: Client, snapshot: Snapshot, config: DrainConfig) -> None:
        self._client, self._snapshot, self._config = client, snapshot, config
        self._evictor = Evictor(client)
        self.results = DryRuns()

    async def ask(self, pod: Pod) -> None:
        await self.evict(pod)
        if pod.controller and is_recreated(pod) and (manifest := await self._replacement(pod, pod.controller)):
            await self._create(pod, manifest)

    async def evict(self, pod: Pod) -> None:
        options = {"dryRun": ["All"]}
        if self._config.disable_eviction or not await self._evictor.available():
            permission, path = "delete on pods", PODS.path(pod.namespace, pod.name)
            error = await self._answer(lambda: self._client.send("DELETE", path, options, {"dryRun": "All"}))
        else:
            permission = "create on pods/eviction"
            error = await self._answer(lambda: self._evictor.evict(pod, options))
        if isinstance(error, MissingPermissionError):
            self.results.forbidden.add(permission)
        elif error and (is_denial(error) or is_webhook_failure(error)):
            self.results.denials[template_of(pod)] = error

    async def _create(self, pod: Pod, manifest: dict[str, Any]) -> None:
        path = PODS.path(pod.namespace)
        error = await self._answer(lambda: self._client.send("POST", path, manifest, {"dryRun": "All"}))
        if isinstance(error, MissingPermissionError):
            self.results.forbidden.add("create on pods")
        elif error is None or (not is_denial(error) and (is_conflict(error) or "exceeded quota" in str(error))):
            # The name and the quota are checked last, and the departing pod still holds both. See `QuotaUsage`.
            self.results.replacements[template_of(pod)] = ""
        elif error.code != 429 and (is_denial(error) or not _is_about_the_request(error)):  # a 429 says "later"
            self.results.replacements[template_of(pod)] = str(error)

    async def _answer(self, send: Callable[[], Awaitable[object]]) -> ApiError | None:
        """Retry trouble with the server itself. What admission or a PDB says is an answer, whatever its code."""
        backoff = Backoff(self._client.retry_timeout)
        while True:
            try:
                await send()
                return None
            except VacateError as error:
                if isinstance(error, ApiError) and error.code != 401 and not _is_trouble(error):
                    return error
                if not is_retriable(error):
                    raise
                await asyncio.sleep(backoff.after(error))

    async def _replacement(self, pod: Pod, owner: Owner) -> dict[str, Any] | None:
        """Made from its controller's template, or else from the pod. None if neither can be read."""
        template, stateful = None, owner.kind == "StatefulSet"
        if kind := WORKLOADS.get((owner.api_version, owner.kind)):
            known = self._snapshot.workloads.get(key) if (key := controller_id(pod)) else None
            if not (stateful and known and is_partitioned(pod, known)):
                template = await self._template(kind.path(pod.namespace, owner.name), pod)
        if template is None:
            if (template := await self._read(PODS.path(pod.namespace, pod.name))) is None:
                return None
            template["spec"] = {name: value for name, value in template["spec"].items() if name not in _ASSIGNED}
        metadata = {name: template.get("metadata", {}).get(name) for name in ("labels", "annotations")}
        metadata |= {"name": pod.name} if stateful else {"generateName": f"{owner.name[:57]}-"}
        # Setting blockOwnerDeletion can need a permission of its own.
        metadata["ownerReferences"] = [msgspec.structs.replace(owner, block_owner_deletion=False)]
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}

    async def _template(self, path: str, pod: Pod) -> dict[str, Any] | None:
        if (controller := await self._read(path)) is None:
            return None
        template: dict[str, Any] = controller["spec"]["template"]
        if claims := [item["metadata"]["name"] for item in controller["spec"].get("volumeClaimTemplates", ())]:
            others = [volume for volume in template["spec"].get("volumes", ()) if volume["name"] not in claims]
            own = [{"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{pod.name}"}} for name in claims]
            template["spec"]["volumes"] = own + others
        return template

    async def _read(self, path: str) -> dict[str, Any] | None:
        try:
            return msgspec.json.decode(await self._client.request("GET", path), type=dict[str, Any])
        except NotFoundError:
            return None
        except MissingPermissionError:
            if path.split("/")[-2] == PODS.plural:
                self.results.forbidden.add("get on pods")
            return None
        except msgspec.DecodeError as error:
            raise unreadable("a pod's template", error) from None


def _is_about_the_request(error: ApiError) -> bool:
    """About this copy or about dry runs, and not about the real replacement.

    Its spec was valid when it was stored. If it no longer is, admission has changed it, as a LimitRange's default
    limit does when it is below the pod's request.
    """
    return error.code == 400 or (error.code == 422 and not _INVALID_SPEC.search(str(error)))


def _is_trouble(error: ApiError) -> bool:
    if is_denial(error) or is_webhook_failure(error) or outcome_of(error) == "overlap":
        return False
    return is_load_shedding(error) or error.code >= 500
