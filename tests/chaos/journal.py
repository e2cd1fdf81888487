"""Feeds the watcher from etcd itself.

Watches of the API server have no order among kinds, and a gap at each restart. One watch of etcd has neither
fault. Notes are written to etcd too, which puts what happens on a machine in order with the cluster's writes.
"""

import base64
import json
import ssl
import time
from contextlib import asynccontextmanager

import aiohttp

_NOTES = "/registry/chaos/note"
_KINDS = {
    "/registry/minions/": "node",
    "/registry/pods/": "pod",
    "/registry/jobs/": "job",
    "/registry/leases/kube-node-lease/": "heartbeat",
    "/registry/leases/vacate-system/vacate": "leader",
    "/registry/configmaps/vacate-system/vacate-ledger": "ledger",
    "/registry/vacate.dev/maintenances/": "maintenance",
    "/registry/vacate.dev/maintenancerules/": "rule",
    "/registry/vacate.dev/maintenancepools/": "pool",
    _NOTES: "note",
}


def _encoded(text):
    return base64.b64encode(text.encode()).decode()


class Journal:
    def __init__(self, session, watcher):
        self._session, self._watcher = session, watcher
        self.revision = 0  # the watcher has seen every write up to this one

    @classmethod
    @asynccontextmanager
    async def of(cls, sandbox, watcher):
        pki = sandbox.authority.folder
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(pki / "ca.crt")
        tls.load_cert_chain(pki / "apiserver.crt", pki / "apiserver.key")
        options = {"connector": aiohttp.TCPConnector(ssl=tls), "timeout": aiohttp.ClientTimeout()}
        async with aiohttp.ClientSession(sandbox.etcd_url, raise_for_status=True, **options) as session:
            yield cls(session, watcher)

    async def note(self, what, **details):
        """Return the note's revision."""
        body = {"key": _encoded(_NOTES), "value": _encoded(json.dumps({"what": what} | details))}
        async with self._session.post("/v3/kv/put", json=body) as reply:
            return int((await reply.json())["header"]["revision"])

    async def follow(self):
        everything = {"key": _encoded("/registry/"), "range_end": _encoded("/registry0"), "start_revision": 1}
        started, unfinished = time.monotonic(), b""
        async with self._session.post("/v3/watch", json={"create_request": everything}) as reply:
            async for chunk in reply.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in lines:
                    for event in json.loads(line)["result"].get("events", ()):
                        self._pass_on(event, time.monotonic() - started)
        raise AssertionError("etcd ended the watch")

    def _pass_on(self, event, now):
        key, self.revision = base64.b64decode(event["kv"]["key"]).decode(), int(event["kv"]["mod_revision"])
        for prefix, kind in _KINDS.items():
            if key.startswith(prefix):
                value = None if event.get("type") == "DELETE" else json.loads(base64.b64decode(event["kv"]["value"]))
                self._watcher.saw(kind, key.removeprefix(prefix), value, now)
