"""Runs on each node, and labels it for as long as a file exists there."""

import logging
from pathlib import Path
from typing import NoReturn

from vacate.api.keys import REBOOT_REQUIRED
from vacate.clock import monotonic
from vacate.errors import ConfigError
from vacate.kube.client import Client
from vacate.kube.kinds import NODES
from vacate.kube.workqueue import WorkQueue

_RESYNC_SECONDS = 600  # restores a label that someone removed, without a watch for each node

log = logging.getLogger("vacate.sentinel")


def exists(path: Path) -> bool:
    """A directory that is missing or closed to us is an error: it must not read as "no reboot needed"."""
    try:
        path.parent.stat()
        try:
            path.lstat()
        except FileNotFoundError:
            return False
    except OSError as error:
        raise ConfigError(f"cannot look for {path}: {error.strerror}. Check --file (sentinel.path)") from None
    return True


async def label_node(client: Client, node: str, path: Path, interval: float) -> NoReturn:
    written: bool | None = None
    resync_at = 0.0

    async def reconcile(name: str) -> float:
        nonlocal written, resync_at
        required = exists(path)
        if required != written or monotonic() >= resync_at:
            written = None  # unknown, if the reply is lost
            await client.patch(NODES, name, {"metadata": {"labels": {REBOOT_REQUIRED: "true" if required else None}}})
            written, resync_at = required, monotonic() + _RESYNC_SECONDS
            log.info("reboot required" if required else "no reboot required", extra={"fields": {"node": name}})
        return interval

    queue = WorkQueue("sentinel", reconcile)
    queue.enqueue(node)
    await queue.run()
