"""What a roll shares with the controller, as far as it is installed and may be read: pools, Maintenances, a leader."""

import math
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from vacate.admission.pools import Pool, read_pool, stop_wait
from vacate.api.leader import has_leader
from vacate.api.maintenance import MAINTENANCES, Maintenance
from vacate.api.pool import POOLS, MaintenancePool
from vacate.clock import monotonic
from vacate.errors import MissingPermissionError, NotFoundError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import Kind, T
from vacate.tasks import Wakeup
from vacate.waits import Wait

_REFRESH_SECONDS = 2.0


class Shared:
    """Its informers live on `stack`. `warn` takes a code and a message."""

    def __init__(
        self, client: Client, stack: AsyncExitStack, warn: Callable[[str, str], None], *, ignore_pools: bool
    ) -> None:
        self._client, self._stack, self._warn, self._ignore_pools = client, stack, warn, ignore_pools
        self._pools: Informer[MaintenancePool] | None = None
        self._may_read_pools = True
        self._refreshed_at = -math.inf
        self.maintenances: Informer[Maintenance] | None = None  # opened once there is a pool
        self.no_slots = ""  # why the roll can hold none at present
        self.changed = Wakeup()

    @property
    def pools(self) -> list[Pool]:
        return [] if self._ignore_pools else [read_pool(pool) for pool in self._resources()]

    @property
    def stop(self) -> Wait | None:
        return stop_wait(self._resources())

    @property
    def error(self) -> Exception | None:
        """Why the copies may be out of date. Once the CRDs have been deleted, there is nothing to obey."""
        errors = (informer.error for informer in (self._pools, self.maintenances) if informer is not None)
        return next((error for error in errors if error and not isinstance(error, NotFoundError)), None)

    def _resources(self) -> list[MaintenancePool]:
        pools = self._pools
        return [] if pools is None or isinstance(pools.error, NotFoundError) else list(pools.values())

    async def refresh(self) -> None:
        """Find what no watch reports: CRDs that were installed meanwhile, and a leader that has gone silent."""
        is_due = monotonic() >= self._refreshed_at + _REFRESH_SECONDS
        if self._pools is None and is_due:
            await self._open_pools()
        if self.pools and (is_due or (self.maintenances is None and not self.no_slots)):
            try:
                if self.maintenances is None:
                    self.maintenances = await self._open(MAINTENANCES)
                self.no_slots = "" if await has_leader(self._client) else "no controller is leading"
            except (MissingPermissionError, NotFoundError) as error:
                self.no_slots = str(error)
        if is_due:
            self._refreshed_at = monotonic()

    async def confirm_stop(self) -> Wait | None:
        """The emergency stop as the API server has it, since a watch may lag."""
        if self._pools is None:
            await self._open_pools()
            return self.stop
        with suppress(NotFoundError):
            for pool in (pools := await self._client.list(POOLS)):
                self._pools.put(pool)
            return stop_wait(pools)
        return None

    async def _open_pools(self) -> None:
        if not self._may_read_pools:
            return
        with suppress(NotFoundError):
            try:
                self._pools = await self._open(POOLS)
            except MissingPermissionError as error:
                # RBAC refuses even a resource that does not exist. Discovery, which anyone may read, tells.
                await self._client.request("GET", f"/apis/{POOLS.api_version}")
                self._may_read_pools = False
                self._warn("PoolsForbidden", f"the roll obeys no pool and no emergency stop, because {error}")

    async def _open(self, kind: Kind[T]) -> Informer[T]:
        informer = await self._stack.enter_async_context(Informer(self._client, kind))
        self._stack.enter_context(informer.listen(self.changed.set, self.changed.set))
        self.changed.set()
        return informer
