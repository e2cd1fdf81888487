"""A scene in which `kubectl drain` hangs, and `vacate why` finds the root."""

from vacate.admin.why.explain import explain
from vacate.admin.why.explanation import Explanation
from vacate.cli.output import write
from vacate.cli.why import render
from vacate.clock import utcnow
from vacate.kube.client import Client
from vacate.kube.kinds import NODES, PODS
from vacate.sandbox import manifests as m
from vacate.sandbox import sample, stage
from vacate.sandbox.plane import Sandbox

_FINALIZER = "backup.example.com/snapshot"


async def play(sandbox: Sandbox) -> int:
    async with sandbox.client() as client:
        node, *others = await sample.add_workers(client)
        await sample.add_shop(client, [node, *others])
        cache = (await client.list(PODS, sample.NAMESPACE, labels="app=cache"))[0]
        await client.patch(PODS, cache.name, {"metadata": {"finalizers": [_FINALIZER]}}, cache.namespace)
        await _set_registry(client, others, "ImagePullBackOff")

        drain = ["drain", node, "--ignore-daemonsets", "--delete-emptydir-data"]
        write(f"\nThe registry is down, and so is a backup operator. Nobody knows.\n\n$ kubectl {' '.join(drain)}")
        kubectl = [
            str(sandbox.program("kubectl")),
            f"--kubeconfig={sandbox.kubeconfig}",
            f"--cache-dir={sandbox.folder}",
        ]
        sandbox.processes.start("kubectl", [*kubectl, *drain])

        async def settled(state: str, codes: set[str]) -> Explanation | None:
            result = await explain(client, [node])
            (found,) = result.nodes
            return result if (found.state, {cause.code for cause in found.causes}) == (state, codes) else None

        stuck = await stage.until(lambda: settled("stuck", {"CannotStart", "Finalizer"}), "the drain to hang")
        last = [line for line in sandbox.processes.log("kubectl").read_text().splitlines() if "will retry" in line]
        write("\n".join(("...", *last[-1:], "...")))
        write(f"\n$ vacate why\n{render(stuck, utcnow())}")

        write("\nThe registry and the operator come back, and kubectl goes on.")
        await _set_registry(client, others, None)
        await client.patch(PODS, cache.name, {"metadata": {"finalizers": None}}, cache.namespace)
        drained = await stage.until(lambda: settled("drained", set()), "the drain to end", 120)
        write(f"\n$ vacate why\n{render(drained, utcnow())}")
    return 0


async def _set_registry(client: Client, nodes: list[str], failure: str | None) -> None:
    for name in nodes:
        await client.patch(NODES, name, {"metadata": {"annotations": {f"{m.PREFIX}waiting": failure}}})
