"""The demo's third scene: five triggers fire at once on one pool, and the controller is killed midway."""

from vacate.admin.install import install_resources
from vacate.admin.status import Overview
from vacate.api.keys import NAMESPACE
from vacate.cli.demo.signals import CONFIGURATION, LIMIT, SIGNALS, TARGETS, WORKERS, Parties
from vacate.cli.demo.stage import heading, overview, show_status, start_controller
from vacate.cli.output import say, say_error
from vacate.clock import monotonic
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import NAMESPACES, NODES
from vacate.kube.objects import Node
from vacate.sandbox import sample, sriov, stage
from vacate.sandbox.plane import Sandbox


class _Cordons:
    """Tells of each cordon and uncordon as a watch on the nodes shows it."""

    def __init__(self) -> None:
        self._start = monotonic()
        self.out: set[str] = set()
        self.most = 0

    def node_changed(self, _: Node | None, node: Node | None) -> None:
        if node and node.cordoned != (node.name in self.out):
            self.out ^= {node.name}
            self.most = max(self.most, len(self.out))
            change = "is cordoned" if node.cordoned else "is back    "
            say(f"{monotonic() - self._start:5.1f}s  {node.name} {change}  ({len(self.out)} of {LIMIT} out)")


async def play(sandbox: Sandbox) -> int:
    async with sandbox.client() as client:
        parties = Parties(client, sample.NAMESPACE, sandbox.folder)
        await install_resources(client, NAMESPACE)
        await sriov.install(client)
        await client.create(NAMESPACES, {"metadata": {"name": sample.NAMESPACE}})
        await stage.create(client, *parties.cluster_objects())
        await stage.create(client, *parties.workloads(), namespace=sample.NAMESPACE)
        flags = (f"--alert-token-file={parties.token_file}", "--lease-duration=5s")
        url = await start_controller(sandbox, CONFIGURATION, *flags)
        await parties.until_settled()

        heading(f"One pool of {len(WORKERS)} nodes lets {LIMIT} be out of service. Five signals arrive at once:")
        for rule, signal in SIGNALS.items():
            say(f"{TARGETS[rule]}  {signal}")
        say("")
        cordons = _Cordons()
        async with Informer(client, NODES) as nodes:
            with nodes.listen(cordons.node_changed):
                await parties.signal(url)
                await parties.until_contended()
                await _show_once_held(client, LIMIT)

                heading("The controller is killed with SIGKILL. A new one waits for its Lease, then carries on.")
                sandbox.processes.kill("controller")
                url = await start_controller(sandbox, CONFIGURATION, *flags)
                await parties.finish(url)
        await _show_once_held(client, 0)
        back = sum(not node.cordoned for node in await client.list(NODES))
    heading(f"At most {cordons.most} nodes were out at once. {back} of {len(WORKERS)} are in service.")
    if cordons.most > LIMIT or back < len(WORKERS):
        say_error("the budget was broken, or a node was not released")
        return 1
    return 0


async def _show_once_held(client: Client, held: int) -> None:
    """The counts of pools and rules follow the Maintenances by a moment."""

    async def counted() -> Overview | None:
        found = await overview(client)
        unfinished = sum(row.phase != "Succeeded" for row in found.maintenances)
        rules_agree = sum(rule.active or 0 for rule in found.rules) == unfinished
        return found if rules_agree and {pool.held for pool in found.pools} == {held} else None

    show_status(await stage.until(counted, "the pool's status"))
