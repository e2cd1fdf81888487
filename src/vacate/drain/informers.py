"""Hands drains the informers they need: narrow ones of their own, or the controller's cluster-wide ones."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from vacate.errors import MissingPermissionError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES, PDBS, PODS, VOLUME_ATTACHMENTS
from vacate.kube.objects import Node, Pod, PodDisruptionBudget, VolumeAttachment


@dataclass
class _Share:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    users: int = 0
    opened: bool = False
    value: Any = None


class InformerFactory:
    """An informer may hold more than was asked for, so readers go through `get` or `by`."""

    def __init__(
        self,
        client: Client,
        nodes: Informer[Node] | None = None,
        pods: Informer[Pod] | None = None,
        pdbs: Informer[PodDisruptionBudget] | None = None,
    ) -> None:
        self._client, self._nodes, self._pods, self._pdbs = client, nodes, pods, pdbs
        self._shares: dict[Hashable, _Share] = {}

    def node(self, name: str) -> AbstractAsyncContextManager[Informer[Node]]:
        return self._share(self._nodes, ("node", name), lambda: Informer(self._client, NODES, name=name))

    def all_nodes(self) -> AbstractAsyncContextManager[Informer[Node]]:
        return self._share(self._nodes, "nodes", lambda: Informer(self._client, NODES))

    def pods_on(self, node: str) -> AbstractAsyncContextManager[Informer[Pod]]:
        fields = f"spec.nodeName={node}"
        return self._share(self._pods, ("on", node), lambda: Informer(self._client, PODS, fields=fields))

    def pods_in(self, namespace: str) -> AbstractAsyncContextManager[Informer[Pod]]:
        return self._share(self._pods, ("in", namespace), lambda: Informer(self._client, PODS, namespace))

    def attachments(self) -> AbstractAsyncContextManager[Informer[VolumeAttachment]]:
        return self._share(None, "attachments", lambda: Informer(self._client, VOLUME_ATTACHMENTS))

    def pdbs(self) -> AbstractAsyncContextManager[Informer[PodDisruptionBudget] | None]:
        """None if the user may not read PDBs, which kubectl does not need."""
        return self._share(self._pdbs, "pdbs", self._pdbs_if_allowed)

    @asynccontextmanager
    async def _pdbs_if_allowed(self) -> AsyncIterator[Informer[PodDisruptionBudget] | None]:
        async with AsyncExitStack() as stack:
            try:
                informer = await stack.enter_async_context(Informer(self._client, PDBS))
            except MissingPermissionError:
                informer = None
            yield informer

    def _share(
        self, given: object, key: Hashable, make: Callable[[], AbstractAsyncContextManager[Any]]
    ) -> AbstractAsyncContextManager[Any]:
        return nullcontext(given) if given is not None else self._counted(key, make)

    @asynccontextmanager
    async def _counted(self, key: Hashable, make: Callable[[], AbstractAsyncContextManager[Any]]) -> AsyncIterator[Any]:
        """Open for the first user, close after the last."""
        share = self._shares.setdefault(key, _Share())
        share.users += 1
        try:
            async with share.lock:
                if not share.opened:
                    share.value, share.opened = await share.stack.enter_async_context(make()), True
            yield share.value
        finally:
            share.users -= 1
            if not share.users:
                del self._shares[key]
                await share.stack.aclose()
