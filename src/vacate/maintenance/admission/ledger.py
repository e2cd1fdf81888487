"""The ledger: one ConfigMap that says which nodes are held.

A Lease does not fence a paused leader. Every write here carries the version that it was decided on, so
two leaders cannot both fill the last slot.

It may have been deleted, damaged or restored from a backup. So whatever a Maintenance's status claims is added to
it, and a stored slot that neither a status nor this leader knows of is reviewed.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

import msgspec
from msgspec.structs import replace

from vacate.admission.states import PoolHistory, merged
from vacate.api.maintenance import Maintenance
from vacate.errors import ApiError, VacateError
from vacate.kube.client import Client
from vacate.kube.kinds import CONFIG_MAPS
from vacate.kube.replies import is_conflict

NAME = "vacate-ledger"
VERSION = 1
log = logging.getLogger("vacate.ledger")


class Slot(msgspec.Struct, frozen=True, rename="camel"):
    name: str  # the Maintenance's
    node: str
    node_uid: str
    admitted: bool  # False: cordoned while still queued
    attempts: int = 0  # the Maintenance's failed attempts when it came, so that a slot serves only one
    pools: tuple[str, ...] = ()  # where a held node counts, in case its Node is deleted


class Entries(msgspec.Struct, frozen=True, rename="camel", dict=True):
    version: int = VERSION
    slots: dict[str, Slot] = msgspec.field(default={}, name="places")  # by the Maintenance's UID
    pools: dict[str, PoolHistory] = {}
    passed_over: dict[str, int] = {}

    @cached_property
    def held(self) -> set[str]:
        return {slot.node for slot in self.slots.values() if slot.admitted}

    @cached_property
    def nodes(self) -> set[str]:
        """Held, or cordoned early."""
        return {slot.node for slot in self.slots.values()}

    def with_slot(self, uid: str, slot: Slot | None, history: Mapping[str, PoolHistory]) -> "Entries":
        """Set or remove a slot. If its node starts or stops being held by that, the pools note the `history`."""
        slots = {key: value for key, value in self.slots.items() if key != uid} | ({uid: slot} if slot else {})
        after = replace(self, slots=slots)
        return after if after.held == self.held else replace(after, pools=merged(self.pools, history))


class _Versioned(msgspec.Struct):
    version: int


def claims_slot(item: Maintenance) -> bool:
    """An index for the informer."""
    return bool(item.status.admitted_at or item.status.cordoned_at)


class Ledger:
    """`review(entries, unclaimed)` returns the entries with those of the unclaimed slots that may stay."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        claimants: Callable[[], Iterable[Maintenance]],
        review: Callable[[Entries, dict[str, Slot]], Entries],
        on_change: Callable[[Entries, Entries], None],
    ) -> None:
        self._client, self._namespace = client, namespace
        self._claimants, self._review, self._on_change = claimants, review, on_change
        self._version = ""
        self._stored: dict[str, str] = {}
        self._lock = asyncio.Lock()
        self.entries = Entries()

    @property
    def outdated(self) -> bool:
        """Whether a commit would change it by itself."""
        return self._reconciled(self.entries, {}) is not self.entries

    async def load(self) -> None:
        await self._read()
        await self.commit()

    async def commit(self, decide: Callable[[Entries], Entries | None] = lambda _: None, summary: str = "") -> bool:
        """Write what `decide` makes of the current entries. It is asked again if somebody else wrote first.

        The summary is for `vacate status`; nothing is decided from it.
        """
        async with self._lock:
            while True:
                self._set(self._reconciled(self.entries, {}))
                decided = decide(self.entries)
                entries = decided or self.entries
                data = {"ledger": self._encode(entries), "pools": summary or self._stored.get("pools", "")}
                if data == self._stored or await self._write(data):
                    self._set(entries)
                    return decided is not None
                await self._read()

    async def flush(self) -> None:
        async with self._lock:
            pass

    def _encode(self, entries: Entries) -> str:
        """An early cordon is left out once its status has it: thousands of them would not fit in a ConfigMap."""
        recorded = {item.uid for item in self._claimants() if item.status.cordoned_at}
        slots = {uid: slot for uid, slot in entries.slots.items() if slot.admitted or uid not in recorded}
        return msgspec.json.encode(replace(entries, slots=slots), order="deterministic").decode()

    async def _write(self, data: dict[str, str]) -> bool:
        body = {"metadata": {"name": NAME, "resourceVersion": self._version}, "data": data}
        method, name = ("PUT", NAME) if self._version else ("POST", "")
        try:
            reply = await self._client.request(method, CONFIG_MAPS.path(self._namespace, name), body)
        except ApiError as error:
            if is_conflict(error) or (error.code == 404 and name):
                return False
            raise
        self._version, self._stored = CONFIG_MAPS.decode(reply).metadata.resource_version, data
        return True

    async def _read(self) -> None:
        found, known = await self._client.find(CONFIG_MAPS, NAME, self._namespace), self.entries
        stored = _decode(found.data.get("ledger", "")) if found else None
        self._version, self._stored = (found.metadata.resource_version, found.data) if found else ("", {})
        if stored is None:
            if known.slots or self._claimants():
                log.warning("the ledger was missing or damaged, and has been rebuilt from the Maintenances")
            stored = Entries()
        claims = {item.uid: item.status.admitted_at is not None for item in self._claimants()}
        slots, unclaimed = dict(known.slots), {}
        for uid, slot in stored.slots.items():
            if uid in slots and slots[uid].admitted >= slot.admitted:
                continue
            if uid in claims and claims[uid] >= slot.admitted:
                slots[uid] = slot
            else:
                unclaimed[uid] = slot
        pools = merged(stored.pools, known.pools)
        self._set(self._reconciled(Entries(VERSION, slots, pools, stored.passed_over), unclaimed))

    def _reconciled(self, entries: Entries, unclaimed: dict[str, Slot]) -> Entries:
        missing = {}
        for item in self._claimants():
            status, slot = item.status, entries.slots.get(item.uid)
            if not slot or (status.admitted_at and not slot.admitted):
                admitted = status.admitted_at is not None
                missing[item.uid] = Slot(item.name, item.spec.node_name, status.node_uid, admitted, status.attempts)
        return self._review(replace(entries, slots=entries.slots | missing) if missing else entries, unclaimed)

    def _set(self, entries: Entries) -> None:
        before, self.entries = self.entries, entries
        if before is not entries:
            self._on_change(before, entries)


def _decode(text: str) -> Entries | None:
    try:
        if msgspec.json.decode(text, type=_Versioned).version > VERSION:
            raise VacateError(f"the ConfigMap {NAME} was written by a newer release of Vacate: upgrade this one")
        return msgspec.json.decode(text, type=Entries)
    except msgspec.DecodeError:
        return None
