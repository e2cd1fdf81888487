"""The demo's roll: every node of the shop reboots, and the report says what that cost."""

import tempfile
from pathlib import Path

from vacate.cli.output import say, write
from vacate.cli.roll_run import roll_nodes
from vacate.drain.config import DrainConfig
from vacate.kube.kinds import DEPLOYMENTS, NODES
from vacate.kube.kubeconfig import ConnectOptions
from vacate.roll.options import RollOptions
from vacate.sandbox import manifests, sample
from vacate.sandbox.plane import Sandbox


async def play(sandbox: Sandbox) -> int:
    async with sandbox.client() as client:
        await sample.add_shop(client, nodes := await sample.add_workers(client))
        for node in nodes:  # cache sets no start time of its own, and would be back too soon to see
            await client.patch(NODES, node, {"metadata": {"annotations": manifests.behaviour(start_after="3s")}})
        recreate = {"spec": {"strategy": {"type": "Recreate", "rollingUpdate": None}}}
        await client.patch(DEPLOYMENTS, "cache", recreate, sample.NAMESPACE)
    page = Path(tempfile.mkdtemp(prefix="vacate-demo-"), "roll.html")  # it outlives the sandbox
    write("\nA shop on three nodes. web and db have PDBs, checkout has three replicas, and cache never runs two.\n")
    say("$ vacate roll -l pool=workers --delete-emptydir-data --expect-reboot \\")
    say("    --report roll.html -- ./reboot.sh {node}")

    (reboot,) = (f"{key}={value}" for key, value in manifests.behaviour(reboot="2s").items())
    kubectl = (str(sandbox.program("kubectl")), f"--kubeconfig={sandbox.kubeconfig}")
    options = RollOptions(command=(*kubectl, "annotate", "--overwrite", "node", "{node}", reboot), expect_reboot=True)
    drain = options.drain_config(
        DrainConfig(front_end="cli", delete_emptydir_data=True, keep_one_ready=True, timeout=180)
    )
    connection = ConnectOptions(kubeconfig=str(sandbox.kubeconfig))
    status = await roll_nodes(connection, (), "pool=workers", options, drain, str(page))
    if not status:
        write("\nThe plan warned of cache, and the report measured it. With the strategy RollingUpdate, it stays up.")
        say(f"Open the timeline in a browser: {page.as_uri()}")
    return status
