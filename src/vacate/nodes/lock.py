"""The lock that keeps two holders' commands and steps from running on one node at once.

It is an annotation and not a Lease, because whoever may drain a node may patch it, and perhaps nothing else.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Annotated

import msgspec

from vacate.api.keys import STEP_POD, WORKING
from vacate.clock import monotonic
from vacate.durations import format_duration
from vacate.errors import VacateError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES
from vacate.kube.objects import Node, Pod
from vacate.kube.writes import Patch, update
from vacate.tasks import stop
from vacate.text import name_some
from vacate.waits import Code, Wait

EXPIRY_SECONDS = 25.0
_LONGEST_EXPIRY = 30.0
_RELEASE_SECONDS = 5.0


class RunProgress(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """What a roll says of itself in its run lock. Only people read it: no lock depends on a clock's time of day."""

    at: Annotated[datetime, msgspec.Meta(tz=True)]
    who: str = ""
    waiting: str = ""
    expected_end: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class Claim(msgspec.Struct, frozen=True, omit_defaults=True):
    """The annotation's value."""

    holder: str
    run: str  # tells two processes of one holder apart
    seconds: float  # it expires after this long without a change
    renewals: int = 0
    progress: RunProgress | None = None


def claim_on(node: Node, key: str = WORKING) -> Claim | None:
    if not (text := node.annotations.get(key)):
        return None
    try:
        claim = msgspec.json.decode(text, type=Claim)
    except msgspec.DecodeError:
        return Claim("someone else", text, EXPIRY_SECONDS)  # damaged, or newer: it expires like any other
    return msgspec.structs.replace(claim, seconds=min(claim.seconds, _LONGEST_EXPIRY))


def working_on(node: Node) -> str:
    """The holder whose command or step runs on the node, or "". A killed holder is named until it is taken over."""
    claim = claim_on(node)
    return claim.holder if claim else ""


def job_wait(node: Node, pods: Iterable[Pod], namespace: str) -> Wait | None:
    """The pod of a controller's Job is work too, whichever node it is for, and until it has gone."""
    running = [pod.key for pod in pods if STEP_POD in pod.labels and pod.namespace == namespace and not pod.finished]
    if not running or node.unreachable:
        return None
    return Wait(Code.NodeLocked, f"pod {name_some(running)} of an action is running on node {node.name}")


class NodeLock:
    """With `adopt`, a lock of the same holder is taken at once: for a caller that knows its predecessor has stopped.

    With `informer`, a write that needs no one else's lock to be read saves a request.
    """

    def __init__(
        self,
        client: Client,
        node: str,
        holder: str,
        *,
        adopt: bool = False,
        expiry: float | None = None,
        key: str = WORKING,
        informer: Informer[Node] | None = None,
        progress: Callable[[], RunProgress | None] = lambda: None,
    ) -> None:
        self._progress = progress
        self._client, self.node, self._adopt, self._key, self._informer = client, node, adopt, key, informer
        self._claim = Claim(holder, secrets.token_hex(6), expiry or EXPIRY_SECONDS)
        self._renewer: asyncio.Task[None] | None = None
        self._written = False

    async def acquire(
        self,
        on_wait: Callable[[Wait], None],
        on_renewal: Callable[[], None] = lambda: None,
        explain: Callable[[str, Awaitable[Node]], Awaitable[Node]] = lambda _, request: request,
    ) -> Node:
        """Wait until the lock is free or has expired, take it, and keep renewing it. Returns the node as written.

        `on_renewal` is called whenever the lock's present owner shows that it is alive. Each request goes through
        `explain`, which may report or bound a slow one.
        """
        seen: Claim | None = None
        silence = 0.0

        def take(node: Node) -> Patch | None:
            claim = claim_on(node, self._key)
            expired = claim is not None and claim == seen and silence >= claim.seconds
            adopted = claim is not None and self._adopt and claim.holder == self._claim.holder
            return self._write() if expired or adopted else self._renew(node)

        started, pause = monotonic(), 0.0
        while True:
            node = await explain(self.node, self._read(expected=""))
            # Only time in which the API server answered counts: during an outage the owner could not renew.
            silence += min(monotonic() - started, 2 * pause)
            node = await explain(self.node, update(self._client, NODES, node, take, informer=self._informer))
            if (claim := claim_on(node, self._key)) is None or claim.run == self._claim.run:
                break
            if claim != seen:
                if seen:
                    on_renewal()
                if not seen or seen.holder != claim.holder:
                    expiry = f"it is taken over after {format_duration(claim.seconds)} without a sign of life"
                    on_wait(Wait(Code.NodeLocked, f"{claim.holder} is working on node {self.node}; {expiry}"))
                seen, silence = claim, 0.0
            started, pause = monotonic(), max(0.05, claim.seconds / 50)
            await asyncio.sleep(pause)
        self._renewer = self._renewer or asyncio.create_task(self._keep_renewing(), name=f"lock on {self.node}")
        return node

    async def stop_renewing(self) -> None:
        """Leave the lock in place, to be adopted or to expire."""
        renewer, self._renewer = self._renewer, None
        if renewer:
            await stop(renewer)

    async def release(self) -> None:
        """Never fails: a lock that cannot be removed expires."""

        def remove(node: Node) -> Patch | None:
            claim = claim_on(node, self._key)
            return {"metadata": {"annotations": {self._key: None}}} if claim and claim.run == self._claim.run else None

        await self.stop_renewing()
        if self._written and await self._try(remove, _RELEASE_SECONDS):
            self._written = False

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(self._claim.seconds / 8)
            await self._try(self._renew, self._claim.seconds / 2)

    async def _try(self, decide: Callable[[Node], Patch | None], seconds: float) -> bool:
        with suppress(VacateError, TimeoutError):
            async with asyncio.timeout(seconds):
                await update(self._client, NODES, await self._read(self._claim.run), decide, informer=self._informer)
            return True
        return False

    async def _read(self, expected: str) -> Node:
        """The informer's copy will do if it has the expected run's lock: a write follows, and fails if it is stale."""
        if self._informer is not None and (node := self._informer.get(self.node)):
            claim = claim_on(node, self._key)
            if (claim.run if claim else "") == expected:
                return node
        return await self._client.get(NODES, self.node)

    def _renew(self, node: Node) -> Patch | None:
        """A node that has registered anew gets the lock again. One that was taken over is left to its new owner."""
        claim = claim_on(node, self._key)
        return self._write() if claim is None or claim.run == self._claim.run else None

    def _write(self) -> Patch:
        self._written = True
        self._claim = msgspec.structs.replace(self._claim, renewals=self._claim.renewals + 1, progress=self._progress())
        return {"metadata": {"annotations": {self._key: msgspec.json.encode(self._claim).decode()}}}
