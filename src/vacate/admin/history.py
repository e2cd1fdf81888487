"""Reads the history from the API server alone."""

from datetime import timedelta

from vacate.api.history import RECORDS, HistoryRecord, record_of
from vacate.api.keys import HISTORY
from vacate.api.maintenance import MAINTENANCES
from vacate.clock import utcnow
from vacate.errors import ConfigError, MissingPermissionError
from vacate.kube.client import Client


async def read_history(
    client: Client, namespace: str, node: str = "", since: float = 0
) -> tuple[list[HistoryRecord], int]:
    """The records, oldest first, and how many could not be read.

    A Maintenance that has ended but has no record yet, such as a Failed one that may be retried, is shown as it is.
    """
    now = utcnow()
    ended = (item for item in await client.list(MAINTENANCES) if item.status.phase in ("Succeeded", "Failed"))
    records = {item.uid: record_of(item, now) for item in ended}
    try:
        stored = await client.list(RECORDS, namespace, labels=HISTORY)
    except MissingPermissionError as error:
        raise ConfigError(f"{error}. The history is kept in those, and the chart's history Role allows it") from None
    records |= {item.data.uid: item.data for item in stored if item.data}
    chosen = [
        record
        for record in records.values()
        if node in ("", record.node) and (not since or now - record.finished_at <= timedelta(seconds=since))
    ]
    chosen.sort(key=lambda record: (record.finished_at, record.created_at or now, record.name))
    return chosen, sum(item.data is None for item in stored)
