"""Sets a scene in a sandbox: creates manifests and waits until their pods run."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from vacate import tasks
from vacate.errors import VacateError
from vacate.kube.client import Client
from vacate.kube.kinds import PDBS, PODS, Kind
from vacate.kube.objects import Object
from vacate.sandbox.manifests import Manifest
from vacate.tasks import gather

T = TypeVar("T")


def kind_of(manifest: Manifest) -> Kind[Object]:
    singular = manifest["kind"].lower()
    if singular.endswith("y"):
        plural = f"{singular[:-1]}ies"
    else:
        plural = f"{singular}es" if singular.endswith("s") else f"{singular}s"
    return Kind(manifest["apiVersion"], plural, Object)


async def create(client: Client, *manifests: Manifest, namespace: str = "") -> list[Object]:
    """Create all at once, in `namespace` unless they are cluster-scoped."""
    return await gather(client.create(kind_of(manifest), manifest, namespace) for manifest in manifests)


async def until(check: Callable[[], Awaitable[T | None]], what: str, seconds: float = 60) -> T:
    """Ask again and again until `check` returns something true, and return that."""
    if result := await tasks.until(check, every=0.05, within=seconds):
        return result
    raise VacateError(f"timed out after {seconds:g}s waiting for {what}")


async def until_running(client: Client, count: int, namespace: str = "", seconds: float = 120) -> None:
    """Wait until exactly `count` pods are Ready and every budget has counted its share of them."""

    async def settled() -> bool:
        healthy = [pod for pod in await client.list(PODS, namespace) if pod.healthy]
        if len(healthy) != count:
            return False
        budgets = await client.list(PDBS, namespace)
        return all(
            budget.status.observed_generation == budget.metadata.generation
            and budget.status.current_healthy == sum(map(budget.selects, healthy))
            for budget in budgets
        )

    await until(settled, f"{count} ready pods", seconds)
