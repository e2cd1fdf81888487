"""The clusters in which alerts are stored: this one, and those in a directory of kubeconfigs."""

import asyncio
import os
import re
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Self

from vacate.clock import monotonic
from vacate.errors import ConfigError
from vacate.files import read_bytes
from vacate.kube.client import Client
from vacate.kube.kinds import NODES
from vacate.kube.kubeconfig import ConnectOptions
from vacate.kube.recorder import Recorder
from vacate.tasks import stop
from vacate.triggers.alerts.naming import NodeIndex

_NAME = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_.]{0,252}")  # one plain folder: no slash, and no leading dot
_RETRY_TIMEOUT_SECONDS = 2.0  # the sender retries, and needs the 503 to do so
_NODE_LIST_SECONDS = 30.0
_MOST_UNKNOWN = 1000


class UnknownClusterError(ConfigError):
    """Sending the alert again would not help."""


def kubeconfig_of(root: str, cluster: str) -> Path | None:
    """Where the named cluster's kubeconfig is, or None for the controller's own cluster."""
    if not cluster:
        return Path(root, "config") if root and os.path.lexists(Path(root, "config")) else None
    if not root:
        raise UnknownClusterError(
            f"the alert is for cluster {cluster[:100]!r}, and the controller has no --clusters-dir. "
            "If that is this cluster, set the rule's clusterLabel to an empty string"
        )
    if not _NAME.fullmatch(cluster):
        raise UnknownClusterError(f"{cluster[:100]!r} is not a cluster's name: use letters, digits, '-', '_' and '.'")
    if os.path.isfile(path := Path(root, cluster)):
        return path  # a mounted Secret has a file for each key, and no folders
    if not os.path.lexists(path := Path(root, cluster, "config")):
        raise UnknownClusterError(f"cluster {cluster} is unknown: add {cluster}/config under --clusters-dir")
    return path


class Cluster:
    def __init__(self, options: ConnectOptions, *, remote: bool) -> None:
        self.remote = remote
        self.client = Client(options)
        self.client.retry_timeout = _RETRY_TIMEOUT_SECONDS
        self.recorder = Recorder(self.client)
        self.locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by rule, so that maxNodes counts right
        self._recording = asyncio.create_task(self.recorder.run(), name="events about alerts")
        self.unknown_values: set[str] = set()  # that fitted no node in the recent list
        self._nodes: NodeIndex | None = None
        self._listed_at = 0.0

    def recent_nodes(self) -> NodeIndex | None:
        if monotonic() - self._listed_at > _NODE_LIST_SECONDS:
            self._nodes, self.unknown_values = None, set()
        return self._nodes

    async def list_nodes(self) -> NodeIndex:
        nodes = self._nodes = NodeIndex(await self.client.list(NODES))
        self._listed_at = monotonic()
        self.unknown_values = {value for value in islice(self.unknown_values, _MOST_UNKNOWN) if not nodes.find(value)}
        return nodes

    async def close(self) -> None:
        await stop(self._recording)
        await self.client.__aexit__()


class Clusters:
    def __init__(self, options: ConnectOptions, root: str) -> None:
        if root and not os.path.isdir(root):
            raise ConfigError(f"--clusters-dir {root} is not a directory: give the one that holds CLUSTER/config")
        self._root, self._kuberc = root, options.kuberc
        self.home = Cluster(options, remote=False)
        self._others: dict[Path, tuple[bytes, Cluster]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for cluster in (self.home, *(cluster for _, cluster in self._others.values())):
            await cluster.close()

    async def named(self, name: str) -> Cluster:
        """A kubeconfig is read each time, so a new or rotated one needs no restart."""
        if (path := kubeconfig_of(self._root, name)) is None:
            return self.home
        content, known = read_bytes(path, "kubeconfig"), self._others.get(path)
        if known and known[0] == content:
            return known[1]
        cluster = Cluster(ConnectOptions(kubeconfig=str(path), kuberc=self._kuberc), remote=True)
        self._others[path] = content, cluster
        if known:
            await known[1].close()
        return cluster
