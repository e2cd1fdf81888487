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
_DEBIAN_FILE, _SUSE_FILE = "reboot-required", "reboot-needed"
_SYSTEMS_WITH_A_FILE = ("debian", "ubuntu", "flatcar", "suse", "sles")  # as in a Node's osImage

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


def needs_reboot(path: Path) -> bool:
    return exists(path) or (path.name == _DEBIAN_FILE and exists(path.with_name(_SUSE_FILE)))


def system_warning(path: Path, os_image: str) -> str:
    """Why the file may never appear. One with another name is the user's own."""
    if path.name != _DEBIAN_FILE or not os_image or any(name in os_image.lower() for name in _SYSTEMS_WITH_A_FILE):
        return ""
    return (
        f"{os_image} is not known to create {_DEBIAN_FILE}, so this node is never labelled unless something else does. "
        f"On RHEL and its kin, run this after updates: needs-restarting -r; [ $? != 1 ] || touch /run/{_DEBIAN_FILE}"
    )


async def label_node(client: Client, node: str, path: Path, interval: float) -> NoReturn:
    written: bool | None = None
    resync_at = 0.0

    async def reconcile(name: str) -> float:
        nonlocal written, resync_at
        required = needs_reboot(path)
        if required != written or monotonic() >= resync_at:
            written = None  # unknown, if the reply is lost
            labels = {REBOOT_REQUIRED: "true" if required else None}
            labelled = await client.patch(NODES, name, {"metadata": {"labels": labels}})
            if not required and (warning := system_warning(path, labelled.status.node_info.os_image)):
                log.warning("%s", warning, extra={"fields": {"node": name}})
            written, resync_at = required, monotonic() + _RESYNC_SECONDS
            log.info("reboot required" if required else "no reboot required", extra={"fields": {"node": name}})
        return interval

    queue = WorkQueue("sentinel", reconcile)
    queue.enqueue(node)
    await queue.run()
