"""Wires the controller together: every replica serves HTTP, and the leader does the work."""

import asyncio
import gc
import logging
import secrets
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn

from prometheus_client import Gauge

from vacate.admin.install import outdated_definitions, require_installed
from vacate.api.keys import NAMESPACE
from vacate.controller.election import Election
from vacate.controller.endpoints import serve
from vacate.controller.held_nodes import measure_held_time, publish_lifecycle_conditions
from vacate.controller.history import History
from vacate.controller.notifications import Notifier
from vacate.durations import parse_duration
from vacate.errors import ConfigError, VacateError
from vacate.kube.client import Client, WarmUp
from vacate.kube.kinds import NAMESPACES
from vacate.kube.kubeconfig import ConnectOptions
from vacate.maintenance.cache import Cache, Replica, open_cache, replica_name
from vacate.maintenance.manager import Manager
from vacate.maintenance.settings import Settings
from vacate.tasks import stop, task_group
from vacate.triggers.alerts import receiver
from vacate.triggers.runner import run_rules

log = logging.getLogger("vacate.controller")
LEADER = Gauge("vacate_leader", "1 on the replica that leads.")
_FLUSH_SECONDS = 3


@dataclass(frozen=True)
class Launch:
    connection: ConnectOptions
    settings: Settings = field(default_factory=Settings)
    namespace: str = NAMESPACE
    address: tuple[str, int] = ("127.0.0.1", 8080)
    tls: ssl.SSLContext | None = None
    alert_token_file: str = ""
    clusters_dir: str = ""
    lease_seconds: float = 15


class Controller:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._cache: Cache | None = None
        self._connect = partial(Client, launch.connection, WarmUp())

    async def run(self) -> None:
        """Run until cancelled."""
        launch = self._launch
        identity = f"{replica_name()}_{secrets.token_hex(4)}"
        async with AsyncExitStack() as stack:
            # The Lease has connections of its own, so that a busy drain cannot delay its renewal.
            lease_client = await stack.enter_async_context(self._connect())
            await _require_installation(lease_client, launch.namespace)
            self._replica = Replica(await stack.enter_async_context(self._connect()), launch.lease_seconds)
            self._replica.client.retry_unauthorized = True
            stack.push_async_callback(lambda: stop(*self._replica.tasks))
            await stack.enter_async_context(self._reporting())
            opening = receiver(launch.connection, launch.alert_token_file, launch.clusters_dir)
            alerts = await stack.enter_async_context(opening)
            self._election = election = Election(lease_client, launch.namespace, identity, launch.lease_seconds)
            LEADER.set_function(lambda: election.leading)
            port = await stack.enter_async_context(
                serve(launch.address, launch.tls, lambda: self._why_not_ready(lease_client), alerts)
            )
            log.info("listening", extra={"fields": {"host": launch.address[0], "port": port, "identity": identity}})
            await election.run(self._lead)

    @asynccontextmanager
    async def _reporting(self) -> AsyncIterator[None]:
        """History and notifications outlast a term, and get a moment to finish when the process ends."""
        launch = self._launch
        self._notifier = Notifier(launch.settings.notifications)
        self._history = History(self._replica.client, launch.namespace, parse_duration(launch.settings.history_for))
        tasks = [asyncio.create_task(each.queue.run()) for each in (self._history, self._notifier)]
        try:
            yield
        finally:
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_FLUSH_SECONDS):
                        await self._history.idle.wait()
                        await self._notifier.idle.wait()
            finally:
                await stop(*tasks)

    def _why_not_ready(self, lease_client: Client) -> str:
        if cache := self._cache:
            informers = (cache.nodes, cache.pods, cache.pdbs, cache.maintenances, cache.pools)
            return next((str(informer.error) for informer in informers if informer.error), lease_client.trouble)
        return self._election.failure or ("reading the cluster" if self._election.leading else lease_client.trouble)

    async def _lead(self) -> NoReturn:
        """One term. An informer that has stopped ends it, because every decision would rest on a frozen cache."""
        gc.collect()  # the last term's cache is in reference cycles, and would stay beside the new one
        launch = self._launch
        stopped: asyncio.Queue[VacateError] = asyncio.Queue()
        async with self._connect() as client:
            client.before_write = self._election.check
            client.on_informer_failure = stopped.put_nowait
            client.retry_webhook_failures = False
            client.retry_unauthorized = True  # if it lasts, the Lease is lost, and no Maintenance has failed for it
            async with open_cache(client, self._replica, launch.settings, launch.namespace) as cache:
                await self._work(cache, stopped)

    async def _work(self, cache: Cache, stopped: asyncio.Queue[VacateError]) -> NoReturn:
        cache.receives_alerts = bool(self._launch.alert_token_file)
        log.info("leading", extra={"fields": {"nodes": len(cache.nodes), "maintenances": len(cache.maintenances)}})
        with (
            self._history.listen(cache.maintenances),
            cache.maintenances.listen(self._notifier.changed),
            measure_held_time(cache.maintenances),
        ):
            async with task_group() as group:
                group.create_task(cache.recorder.run(), name="events")
                group.create_task(Manager(cache).run(), name="maintenances")
                group.create_task(run_rules(cache), name="rules")
                group.create_task(publish_lifecycle_conditions(cache), name="node conditions")
                self._cache = cache
                try:
                    raise await stopped.get()
                finally:
                    self._cache = None


async def _require_installation(client: Client, namespace: str) -> None:
    await require_installed(client)
    if outdated := await outdated_definitions(client):
        raise ConfigError(outdated)
    if not await client.list(NAMESPACES, fields=f"metadata.name={namespace}"):
        raise ConfigError(f"namespace {namespace} does not exist: run `vacate install`, or pass --namespace")
