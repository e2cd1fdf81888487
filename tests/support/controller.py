"""Runs the real controller against the sandbox, with no more permissions than the chart gives it."""

import asyncio
import json
import os
import weakref
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import pytest
import yaml

from tests.support.commands import Running
from vacate.admin.install import install_resources
from vacate.api.common import API_VERSION
from vacate.api.history import RECORDS
from vacate.api.keys import LEASE_NAME, NAMESPACE
from vacate.api.maintenance import MAINTENANCES
from vacate.api.pool import POOLS
from vacate.api.rule import RULES
from vacate.errors import NotFoundError, VacateError
from vacate.kube.client import APPLY
from vacate.kube.kinds import CONFIG_MAPS, JOBS, LEASES
from vacate.maintenance.admission import ledger
from vacate.sandbox import programs, stage
from vacate.sandbox.manifests import manifest
from vacate.sandbox.plane import free_ports

CHART = Path(__file__).parents[2] / "deploy" / "vacate"
_tokens = weakref.WeakKeyDictionary()  # of the sandboxes that are prepared


@dataclass
class Controller:
    command: Running
    url: str

    @property
    def logs(self):
        return [json.loads(line) for line in self.command.err.splitlines() if line.startswith("{")]

    async def get(self, path):
        """The status and the text. A certificate is not checked: it is the test's own."""
        async with aiohttp.ClientSession() as session, session.get(self.url + path, ssl=False) as reply:
            return reply.status, await reply.text()

    async def until_ready(self):
        async def ready():
            assert self.command.process.returncode is None, f"the controller ended:\n{self.command.err}"
            with suppress(aiohttp.ClientError):
                return (await self.get("/readyz"))[0] == 200

        await stage.until(ready, "the controller to be ready", 120)


async def helm(cluster, *args):
    program = await programs.install("helm", ["kubernetes-helm"]) / "helm"
    return await (await cluster.start_command(program, *args)).result()


async def chart(cluster, values=None, template="", namespace=NAMESPACE, flags=()):
    """The chart's objects, or those of one template."""
    path = cluster.home / "values.json"
    path.write_text(json.dumps(values or {}))
    only = ["-s", f"templates/{template}.yaml"] if template else []
    rendered = await helm(cluster, "template", "vacate", CHART, "-n", namespace, "-f", path, *only, *flags)
    assert rendered.status == 0, rendered.err
    return list(filter(None, yaml.safe_load_all(rendered.out)))


async def service_account_token(cluster, namespace, name):
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
    reply = await cluster.client.request("POST", path, {"spec": {"expirationSeconds": 7 * 86400}})
    return json.loads(reply)["status"]["token"]


async def prepare(cluster):
    """Install the CRDs and the chart's RBAC, once for each sandbox. Return the ServiceAccount's token."""
    if cluster.sandbox not in _tokens:
        await install_resources(cluster.client, NAMESPACE)
        for item in await chart(cluster, {"rbac": {"sriov": True}, "rebootAction": {"enabled": True}}, "rbac"):
            meta = item["metadata"]
            await cluster.client.patch(stage.kind_of(item), meta["name"], item, meta.get("namespace", ""), style=APPLY)
        _tokens[cluster.sandbox] = await service_account_token(cluster, NAMESPACE, "vacate")
    return _tokens[cluster.sandbox]


async def start_controller(cluster, *flags, config=None, proxy=None, wait=True, env=None, token=None):
    token = token or await prepare(cluster)
    (port,) = free_ports(1)
    if proxy:
        kubeconfig = proxy.kubeconfig_for(token)
    else:
        kubeconfig = cluster.sandbox.write_kubeconfig(cluster.home / f"controller-{port}.kubeconfig", {"token": token})
    if config is not None:
        path = cluster.home / f"controller-{port}.yaml"
        path.write_text(json.dumps(config))
        flags = ("--config", path, *flags)
    # Parsing the system's CA bundle would be a fifth of each start.
    env = {"POD_NAME": f"replica-{port}", "SSL_CERT_FILE": os.devnull} | (env or {})
    command = await cluster.start("controller", f"--listen=127.0.0.1:{port}", *flags, kubeconfig=kubeconfig, env=env)
    secure = any(str(flag).startswith("--tls-cert-file") for flag in flags)
    controller = Controller(command, f"{'https' if secure else 'http'}://127.0.0.1:{port}")
    if wait:
        await controller.until_ready()
    return controller


async def kill_controller(cluster, controller):
    """The next one need not wait for its Lease to expire."""
    await controller.command.kill()
    await cluster.client.delete(LEASES, LEASE_NAME, NAMESPACE)


async def request(cluster, name, node, **spec):
    body = manifest(API_VERSION, "Maintenance", name, spec={"nodeName": node} | spec)
    return await cluster.client.create(MAINTENANCES, body)


async def add_pool(cluster, name, **spec):
    return await cluster.client.create(POOLS, manifest(API_VERSION, "MaintenancePool", name, spec=spec))


async def until_phase(cluster, name, *phases):
    async def reached():
        found = await cluster.client.find(MAINTENANCES, name)
        return found if found and found.status.phase in phases else None

    return await _until(cluster, name, reached, f"be {' or '.join(phases)}")


async def until_gone(cluster, name):
    async def gone():
        return not await cluster.client.find(MAINTENANCES, name)

    await _until(cluster, name, gone, "be gone")


async def _until(cluster, name, check, what):
    try:
        return await stage.until(check, f"maintenance {name} to {what}")
    except VacateError as error:
        found = await cluster.client.find(MAINTENANCES, name)
        raise AssertionError(f"{error}. It is: {found.status if found else 'absent'}") from None


@pytest.fixture
async def controlled(cluster):
    """`cluster`, with the CRDs installed. What controllers leave behind is removed afterwards."""
    await prepare(cluster)
    yield cluster
    await asyncio.gather(*(command.kill() for command in cluster._commands))
    for command in cluster._commands:
        print(command.err)  # pytest shows this if the test failed
    client = cluster.client

    async def remove(kind, item):
        await client.delete(kind, item.name, item.namespace, propagationPolicy="Background")
        if item.metadata.finalizers:
            with suppress(NotFoundError):
                await client.patch(kind, item.name, {"metadata": {"finalizers": None}}, item.namespace)

    async def empty():
        places = ((RULES, ""), (MAINTENANCES, ""), (POOLS, ""), (JOBS, NAMESPACE))
        left = [(kind, item) for kind, namespace in places for item in await client.list(kind, namespace)]
        await asyncio.gather(*(remove(kind, item) for kind, item in left))
        return not left

    await stage.until(empty, "the controller's objects to be gone")
    await client.request("DELETE", RECORDS.path(NAMESPACE))
    await client.delete(CONFIG_MAPS, ledger.NAME, NAMESPACE)
    await client.delete(LEASES, LEASE_NAME, NAMESPACE)
