"""Leader election on a Lease. No replica compares its clock with another's: each only measures time passing."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import NoReturn, TypeVar

from vacate.api.keys import LEASE_NAME
from vacate.backoff import backoff_seconds
from vacate.clock import monotonic, utcnow
from vacate.errors import ApiError, ForbiddenError, NotFoundError, VacateError
from vacate.kube.client import JSON_PATCH, MERGE, Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import LEASES
from vacate.kube.objects import Lease
from vacate.kube.replies import is_conflict
from vacate.tasks import Wakeup, gather, stop

T = TypeVar("T")

_LONGEST_REQUEST_SECONDS = 10  # so that giving up a long Lease still fits in a pod's grace period
_HEALTHY_TERM_SECONDS = 60
log = logging.getLogger("vacate.election")


class NotLeaderError(VacateError):
    """This replica may not act: it does not hold the Lease, or could not renew it in time."""


class Election:
    """One replica's part. `client` must not be one whose writes `check` guards."""

    def __init__(self, client: Client, namespace: str, identity: str, lease_seconds: float = 15) -> None:
        self._client, self._namespace, self.identity = client, namespace, identity
        self._lease_seconds = lease_seconds
        # client-go's proportions: 15 s, 10 s and 2 s.
        self._renew_deadline, self._retry_seconds = lease_seconds * 2 / 3, lease_seconds * 2 / 15
        self._valid_until = 0.0
        # The Lease is ours by its acquireTime, since a namesake could have our identity. A claim whose reply
        # was lost may have been accepted, so all are kept until one is known to be.
        self._claims: list[str] = []
        self._has_run = False
        self.failure = ""  # the error that ended the last term, until another replica leads

    @property
    def leading(self) -> bool:
        return monotonic() < self._valid_until

    def check(self) -> None:
        """Raise unless the Lease was renewed within the deadline. Holds even in a process that was frozen."""
        if not self.leading:
            raise NotLeaderError(f"{self.identity} is not the leader")

    async def run(self, lead: Callable[[], Awaitable[NoReturn]]) -> NoReturn:
        """Run `lead` for each term won. Its VacateError ends the term, and this replica backs off meanwhile."""
        failures = 0
        while True:
            try:
                await self._campaign()
                started = monotonic()
                self.failure = await self._serve(lead)
            finally:
                self._valid_until = 0.0
                await self._release()
            if self.failure:
                failures = failures + 1 if monotonic() - started < _HEALTHY_TERM_SECONDS else 1
                await asyncio.sleep(backoff_seconds(failures, first=1.6))  # so that a standby gets in first

    async def _campaign(self) -> None:
        while True:
            try:
                async with AsyncExitStack() as stack:
                    informer = Informer(self._client, LEASES, self._namespace, name=LEASE_NAME)
                    return await self._stand_by(await self._briefly(stack.enter_async_context(informer)))
            except VacateError as error:
                if self._is_fatal(error):
                    raise VacateError(
                        f"cannot use the Lease {self._namespace}/{LEASE_NAME}: {error}. "
                        "Check --namespace, and the controller's RBAC permissions there"
                    ) from None
                log.warning("cannot read the Lease: %s", error)
                await asyncio.sleep(self._retry_seconds)

    async def _stand_by(self, leases: Informer[Lease]) -> None:
        wakeup, seen, free_at, leader = Wakeup(), "", 0.0, ""
        with leases.listen(wakeup.set):
            while True:
                lease = next(iter(leases.values()), None)
                # A deleted Lease changes nothing: its holder has yet to notice, and is waited out.
                if lease and lease.metadata.resource_version != seen:
                    seen, spec = lease.metadata.resource_version, lease.spec
                    free_at = 0.0
                    if spec.holder_identity and spec.acquire_time not in self._claims:
                        free_at = monotonic() + (spec.lease_duration_seconds or self._lease_seconds)
                        self._has_run, self.failure = True, ""
                        if leader != (leader := spec.holder_identity):
                            log.info("standing by", extra={"fields": {"leader": leader}})
                if (left := free_at - monotonic()) > 0:
                    await wakeup.wait(left)
                    continue
                try:
                    return await self._claim(lease)
                except VacateError as error:
                    if self._is_fatal(error):
                        raise
                    if not is_conflict(error):
                        log.warning("cannot claim the Lease: %s", error)
                with suppress(VacateError):  # do not rely on the watch alone, which may be what is broken
                    if current := await self._briefly(self._client.find(LEASES, LEASE_NAME, self._namespace)):
                        leases.put(current)
                await wakeup.wait(self._retry_seconds)

    def _is_fatal(self, error: VacateError) -> bool:
        """A missing permission or namespace at the start is a wrong installation. Any later error is retried."""
        return isinstance(error, ForbiddenError | NotFoundError) and not self._has_run

    async def _claim(self, lease: Lease | None) -> None:
        started, now = monotonic(), _micro_time()
        self._claims.append(now)
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": math.ceil(self._lease_seconds),
            "acquireTime": now,
            "renewTime": now,
            "leaseTransitions": lease.spec.lease_transitions + 1 if lease else 0,
        }
        if lease:
            body = {"metadata": {"resourceVersion": lease.metadata.resource_version}, "spec": spec}
            await self._send("PATCH", LEASE_NAME, body, MERGE)
        else:
            await self._send("POST", "", {"metadata": {"name": LEASE_NAME}, "spec": spec}, "application/json")
        self._claims, self._has_run = [now], True
        self._valid_until = started + self._renew_deadline

    async def _serve(self, lead: Callable[[], Awaitable[NoReturn]]) -> str:
        """One term. Return the error that ended it, or "" if the Lease was lost."""
        renewing = asyncio.create_task(self._renew(), name="renewal of the Lease")
        try:
            await gather([lead(), asyncio.shield(renewing)])  # shielded, so that `lead` may write while it cleans up
        except VacateError as error:
            lost = isinstance(error, NotLeaderError)
            log.log(logging.WARNING if lost else logging.ERROR, "stopped leading", extra={"fields": {"cause": error}})
            if not lost:
                return f"stopped leading: {error}"
        finally:
            await stop(renewing)
        return ""

    async def _renew(self) -> None:
        trouble = "this process was not running"
        while True:
            await asyncio.sleep(min(self._retry_seconds, self._valid_until - monotonic()))
            started = monotonic()
            if not self.leading:
                raise NotLeaderError(f"the Lease was not renewed within {self._renew_deadline:.3g}s: {trouble}")
            try:
                await self._set("renewTime", _micro_time(), self._valid_until - started)
            except VacateError as error:
                if isinstance(error, ApiError) and error.code in (404, 422):
                    self._valid_until = 0.0
                    raise NotLeaderError("the Lease was taken or deleted") from None
                trouble = str(error)
            else:
                self._valid_until = started + self._renew_deadline

    async def _release(self) -> None:
        """If this fails, the Lease expires instead."""
        if self._claims:
            with suppress(VacateError):
                await self._set("holderIdentity", "")

    async def _set(self, field: str, value: str, seconds: float = math.inf) -> None:
        """Change the Lease if it is still of our term, or else get a 422. Safe to repeat after a lost reply."""
        patch = [
            {"op": "test", "path": "/spec/holderIdentity", "value": self.identity},
            {"op": "test", "path": "/spec/acquireTime", "value": self._claims[-1]},
            {"op": "replace", "path": f"/spec/{field}", "value": value},
        ]
        await self._send("PATCH", LEASE_NAME, patch, JSON_PATCH, seconds)

    async def _send(self, method: str, name: str, body: object, style: str, seconds: float = math.inf) -> None:
        path = LEASES.path(self._namespace, name)
        await self._briefly(self._client.send(method, path, body, content_type=style), seconds)

    async def _briefly(self, request: Awaitable[T], seconds: float = math.inf) -> T:
        """At most half the deadline, so that one request that hangs leaves time for another."""
        try:
            async with asyncio.timeout(min(seconds, self._renew_deadline / 2, _LONGEST_REQUEST_SECONDS)):
                return await request
        except TimeoutError:
            raise VacateError(self._client.trouble or "the API server did not answer in time") from None


def _micro_time() -> str:
    """The API accepts a Lease's times with exactly six decimals."""
    return utcnow().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
