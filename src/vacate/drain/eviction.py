"""The eviction request, and what each of its replies means."""

import asyncio
from datetime import datetime
from typing import Any, Literal

import msgspec

from vacate.drain.config import DrainConfig
from vacate.errors import ApiError, ForbiddenError, VacateError
from vacate.kube.client import Client
from vacate.kube.kinds import PODS, unreadable
from vacate.kube.objects import Pod
from vacate.kube.replies import is_denial, is_load_shedding, is_retriable

Outcome = Literal[
    "accepted",
    "gone",
    "budget",  # its PDB allows no disruption
    "overlap",  # more than one PDB selects it
    "namespace",  # its namespace is being deleted, which removes it anyway
    "postponed",  # a webhook said 429: try again
    "denied",  # a webhook or policy said no
    "shed",  # the server did nothing
    "unsure",  # the server may or may not have evicted it
    "failed",
]


def outcome_of(error: VacateError) -> Outcome:
    """Go by the Status body: one code has several meanings."""
    if not isinstance(error, ApiError):
        return "unsure" if is_retriable(error) else "failed"
    if is_denial(error):
        return "postponed" if error.code == 429 else "denied"
    if is_load_shedding(error):
        return "shed"
    if "NamespaceTerminating" in error.causes:
        return "namespace"
    if error.code == 429:
        return "budget"
    if error.code == 404:
        # A 404 that names nothing is about the route, such as a gateway's. The pod may well be there.
        return "gone" if error.kind in ("pods", "namespaces") else "failed"
    if error.code == 409:
        # About the pod: its UID differs, so ours is gone. Otherwise writers collided on the PDB.
        return "gone" if error.kind in ("Pod", "pods") and "UID" in str(error) else "unsure"
    if "more than one PodDisruptionBudget" in str(error):
        return "overlap"
    if error.code == 403 and not isinstance(error, ForbiddenError) and "DisruptedPods" in str(error):
        return "budget"  # too many evictions that its controller has yet to confirm
    return "unsure" if is_retriable(error) else "failed"


def grace_period(pod: Pod, config: DrainConfig, now: datetime) -> int | None:
    """The grace period to ask for. None leaves the pod its own."""
    own = pod.spec.termination_grace_period_seconds
    limits = [config.grace_period if config.grace_period >= 0 else own]
    if config.max_grace_period is not None:
        limits.append(config.max_grace_period)
    if config.gone_by:
        # Never 0, which would drop the object without waiting for its kubelet.
        limits.append(max(1, int((config.gone_by - now).total_seconds())))
    return min(limits) if config.grace_period >= 0 or min(limits) < own else None


def is_out_of_time(pod: Pod, config: DrainConfig, now: datetime) -> bool:
    """Whether a later eviction would leave the pod less than its grace period before the deadline."""
    asked = grace_period(pod, config, now)
    seconds = pod.spec.termination_grace_period_seconds if asked is None else asked
    return config.gone_by is not None and (config.gone_by - now).total_seconds() < seconds + 1


class _Resource(msgspec.Struct):
    name: str
    group: str = ""
    version: str = ""


class _Discovery(msgspec.Struct):
    resources: list[_Resource]


class Evictor:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._version: str | None = None
        self._discovering = asyncio.Lock()

    async def available(self) -> bool:
        """Whether the server has an eviction API. Asked once."""
        async with self._discovering:
            if self._version is None:
                try:
                    found = msgspec.json.decode(await self._client.request("GET", "/api/v1"), type=_Discovery)
                except msgspec.DecodeError as error:
                    raise unreadable("its API", error) from None
                versions = (f"{r.group}/{r.version}" for r in found.resources if r.name == "pods/eviction")
                self._version = next(versions, "")
        return bool(self._version)

    async def evict(self, pod: Pod, options: dict[str, Any]) -> None:
        """Send it once. A disruption is used up before the UID is compared, so it must never be resent blindly."""
        body = {
            "apiVersion": self._version,
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": options | {"preconditions": {"uid": pod.uid}},
        }
        query = {"dryRun": "All"} if "dryRun" in options else {}  # webhooks learn of a dry run only from the query
        await self._client.send("POST", PODS.path(pod.namespace, pod.name, "eviction"), body, query)
