"""The demo's second scene: two teams ask for nodes at once, and one pool keeps them from colliding."""

import sys

from vacate.admin import requests
from vacate.admin.install import install_resources
from vacate.admin.status import Overview
from vacate.api.common import API_VERSION
from vacate.api.keys import NAMESPACE
from vacate.api.maintenance import DrainSpec, Maintenance, MaintenanceSpec, Step
from vacate.api.pool import POOLS
from vacate.cli.demo.stage import heading, overview, show_status, start_controller
from vacate.cli.following import wait_until_done, wait_until_released
from vacate.cli.output import say
from vacate.kube.client import Client
from vacate.kube.kinds import NODES
from vacate.sandbox import manifests, sample, stage
from vacate.sandbox.plane import Sandbox

_TIMEOUT_SECONDS = 180
_CONFIG = {"actions": {"flash": {"command": [sys.executable, "-c", "import time; time.sleep(2)"]}}}


async def play(sandbox: Sandbox) -> int:
    async with sandbox.client() as client:
        first, second, third = await sample.add_workers(client)
        await sample.add_shop(client, [first, second, third])
        heading("$ vacate install && vacate controller --config config.yaml")
        await install_resources(client, NAMESPACE)
        spec = {"nodeSelector": {"matchLabels": {"pool": "workers"}}, "maxUnavailable": 1}
        await client.create(POOLS, manifests.manifest(API_VERSION, "MaintenancePool", "workers", spec=spec))
        await start_controller(sandbox, _CONFIG)
        say("A shop runs on three nodes. The pool `workers` lets one be out of service at a time.")
        say("The configuration defines the action `flash`, which stands in for a firmware update.")

        heading("One team wants to flash two nodes. Another wants the third, to swap a disk.")
        say(f"$ vacate request {first} {second} --step flash --requestor firmware --delete-emptydir-data")
        flashes = [await _request(client, node, "firmware", Step(action="flash")) for node in (first, second)]
        say(f"$ vacate request {third} --requestor storage --delete-emptydir-data")
        swap = await _request(client, third, "storage")

        async def all_seen() -> Overview | None:
            shown = await overview(client)
            busy = any(pool.held and pool.queued == 2 for pool in shown.pools)
            return shown if busy else None

        show_status(await stage.until(all_seen, "the controller to queue the requests"))
        heading("The controller takes them in turn, and always says what each waits for.")
        if status := await wait_until_done(client, [*flashes, swap], _TIMEOUT_SECONDS, NAMESPACE):
            return status
        show_status(await overview(client))

        heading(f"{third} stays empty until the disk is swapped.")
        say(f"$ vacate release {third}")
        await requests.release(client, swap, force=False)
        await wait_until_released(client, [swap], _TIMEOUT_SECONDS)
        nodes = await client.list(NODES)
        back = [node for node in nodes if not node.spec.unschedulable]
        heading(f"{len(back)} of {len(nodes)} nodes are in service.")
    return 0


async def _request(client: Client, node: str, requestor: str, *steps: Step) -> Maintenance:
    spec = MaintenanceSpec(
        node_name=node, requestor=requestor, steps=steps, drain=DrainSpec(delete_empty_dir_data=True)
    )
    made, _ = await requests.request(client, node, spec, await requests.current_user(client))
    return made
