"""What a user can ask of the controller. Each is a write to a resource, which kubectl could make too."""

from collections.abc import Sequence

from msgspec.structs import replace

from vacate.api import requests
from vacate.api.keys import FORCE, REQUESTED_BY, RETRY
from vacate.api.maintenance import MAINTENANCES, Maintenance, MaintenanceSpec
from vacate.clock import utcnow
from vacate.errors import NotFoundError, VacateError
from vacate.kube.client import Client
from vacate.kube.kinds import NODES
from vacate.kube.objects import Object
from vacate.kube.selectors import parse_selector
from vacate.nodes.cordon import identify, local_holder
from vacate.tasks import gather
from vacate.text import name_some


async def current_user(client: Client) -> str:
    """The client's user according to the API server, or "" if that does not tell in time."""
    return (await identify(client, local_holder("request"))).user


async def request(client: Client, name: str, spec: MaintenanceSpec, user: str = "") -> tuple[Maintenance, bool]:
    """Return the Maintenance and whether it is new. An identical one is reused, and one that succeeded is replaced."""
    item, created = await requests.create(
        client,
        name,
        spec,
        annotations={REQUESTED_BY: user} if user else {},
        replaces=lambda old: old.status.phase == "Succeeded" and old.spec.node_name == spec.node_name,
    )
    if item.terminating:
        raise VacateError(f"maintenance/{name} is still being released. Wait for that, or pass another --name")
    # An earlier release stored `false` for these where nothing was asked for.
    unset = {key: None for key in ("surge", "wait_for_volumes") if getattr(item.spec.drain, key) is False}
    if not created and spec not in (item.spec, replace(item.spec, drain=replace(item.spec.drain, **unset))):
        by = f", requested by {item.spec.requestor}" if item.spec.requestor else ""
        raise VacateError(f"a different maintenance/{name} exists{by}. Release it, or pass another --name")
    return item, created


async def find_all(client: Client, names: Sequence[str]) -> list[Maintenance]:
    """All or an error, so that one mistyped name changes nothing."""

    async def one(name: str) -> Maintenance:
        if found := await client.find(MAINTENANCES, name):
            return found
        if on_node := [item.name for item in await client.list(MAINTENANCES) if item.spec.node_name == name]:
            raise VacateError(f"there is no maintenance/{name}. Node {name} has {name_some(on_node)}")
        raise VacateError(f"there is no maintenance/{name}. `vacate status` lists them")

    return await gather(map(one, dict.fromkeys(names)))


async def select(client: Client, selector: str, *, failed: bool) -> list[Maintenance]:
    """The selector is matched against the labels of a Maintenance's node together with its own."""
    items = [item for item in await client.list(MAINTENANCES) if not failed or item.status.phase == "Failed"]
    if not selector:
        return items
    matches = parse_selector(selector).matches
    nodes = {node.name: node.labels for node in await client.list(NODES.decoded_as(Object))}
    return [item for item in items if matches(nodes.get(item.spec.node_name, {}) | item.labels)]


async def release(client: Client, item: Maintenance, *, force: bool) -> None:
    if force:
        try:
            await _annotate(client, item, FORCE, "true")
        except NotFoundError:
            return
    await client.delete(MAINTENANCES, item.name, uid=item.uid)


async def retry(client: Client, items: Sequence[Maintenance]) -> None:
    for item in items:
        if item.terminating or item.status.phase != "Failed":
            state = "being released" if item.terminating else item.status.phase or "Pending"
            raise VacateError(f"maintenance/{item.name} is {state}: only a Failed one can be retried")
    await gather(_annotate(client, item, RETRY, utcnow().isoformat()) for item in items)


async def _annotate(client: Client, item: Maintenance, key: str, value: str) -> None:
    """The UID keeps it from hitting a successor of the same name."""
    await client.patch(MAINTENANCES, item.name, {"metadata": {"uid": item.uid, "annotations": {key: value}}})
