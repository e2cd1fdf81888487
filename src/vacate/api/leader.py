"""Whether a controller leads, by its Lease. Unlike the election this compares two clocks, so no limit rests on it."""

from datetime import datetime
from typing import Literal

import msgspec

from vacate.api.keys import LEASE_NAME, NAMESPACE
from vacate.clock import utcnow
from vacate.errors import MissingPermissionError
from vacate.kube.client import Client
from vacate.kube.kinds import LEASES, NODE_LEASE_NAMESPACE
from vacate.kube.objects import Lease

_CLOCK_SKEW_SECONDS = 15


class Leader(msgspec.Struct, frozen=True):
    state: Literal["Leading", "Silent", "Absent", "Unknown"]
    identity: str = ""


def _is_fresh(lease: Lease, now: datetime) -> bool:
    renewed, limit = lease.spec.renew_time, lease.spec.lease_duration_seconds + _CLOCK_SKEW_SECONDS
    return bool(renewed and (now - datetime.fromisoformat(renewed)).total_seconds() <= limit)


def leader_of(lease: Lease | None, now: datetime) -> Leader:
    if not lease or not lease.spec.holder_identity:
        return Leader("Absent")
    return Leader("Leading" if _is_fresh(lease, now) else "Silent", lease.spec.holder_identity)


async def find_leader(client: Client, namespace: str) -> Leader:
    try:
        return leader_of(await client.find(LEASES, LEASE_NAME, namespace), utcnow())
    except MissingPermissionError:
        return Leader("Unknown")


async def has_leader(client: Client) -> bool:
    """In whichever namespace. A Lease that was just released counts, since a standby is about to take it."""
    if lease := await client.find(LEASES, LEASE_NAME, NAMESPACE):
        return _is_fresh(lease, utcnow())
    leases = await client.list(LEASES, fields=f"metadata.name={LEASE_NAME}")
    return any(_is_fresh(lease, utcnow()) for lease in leases if lease.namespace != NODE_LEASE_NAMESPACE)
