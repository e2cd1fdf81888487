"""Puts the CustomResourceDefinitions and the controller's namespace into a cluster."""

import msgspec

from vacate.api.common import API_VERSION
from vacate.api.crds import Manifest, definitions
from vacate.api.maintenance import MAINTENANCES
from vacate.api.pool import POOLS
from vacate.api.rule import RULES
from vacate.api.schema import Schema
from vacate.errors import NotFoundError, VacateError
from vacate.kube.client import Client
from vacate.kube.kinds import NAMESPACES, Kind, unreadable
from vacate.kube.objects import Condition, Object, Slim, find_condition
from vacate.kube.writes import create_or_get
from vacate.tasks import gather, until
from vacate.text import name_some

_USABLE_SECONDS = 60


class _DefinitionStatus(Slim):
    conditions: tuple[Condition, ...] | None = None


class _Definition(Object):
    status: _DefinitionStatus = msgspec.field(default_factory=_DefinitionStatus)


class _Named(Slim):
    name: str


class _Discovery(Slim):
    resources: tuple[_Named, ...] = ()


DEFINITIONS = Kind("apiextensions.k8s.io/v1", "customresourcedefinitions", _Definition)


def manifests(namespace: str) -> list[Manifest]:
    return [_namespace(namespace), *definitions()]


async def install_resources(client: Client, namespace: str) -> dict[str, str]:
    """Return, once all can be used, whether each object was created, configured or unchanged."""
    wanted = definitions()
    outcomes = await gather([_add_namespace(client, namespace), *(_define(client, item) for item in wanted)])
    await gather(_until_usable(client, item) for item in wanted)
    names = [f"{item['kind'].lower()}/{item['metadata']['name']}" for item in manifests(namespace)]
    return dict(zip(names, outcomes, strict=True))


async def require_installed(client: Client) -> None:
    """Without this check, a missing definition would read as a missing object."""
    if missing := await missing_definitions(client):
        raise VacateError(f"this cluster does not know {name_some(missing)} ({API_VERSION}): run `vacate install`")


async def missing_definitions(client: Client) -> set[str]:
    return {kind.plural for kind in (MAINTENANCES, POOLS, RULES)} - await _served(client)


async def outdated_definitions(client: Client) -> str:
    """Which installed CRDs lack something of this release, and what to run. "" if none does, or nobody can tell.

    It reads the published OpenAPI schemas, which every user may, from Kubernetes 1.24 on.
    """
    try:
        schemas = msgspec.json.decode(await client.send("GET", f"/openapi/v3/apis/{API_VERSION}"))["components"][
            "schemas"
        ]
    except (VacateError, msgspec.DecodeError, KeyError):
        return ""
    served = {name.rpartition(".")[2]: schema for name, schema in schemas.items() if name.startswith("dev.vacate.")}
    outdated = []
    for spec in (definition["spec"] for definition in definitions()):
        wanted, found = spec["versions"][0]["schema"]["openAPIV3Schema"], served.get(spec["names"]["kind"])
        if found and not covers(found, wanted):
            outdated.append(spec["names"]["plural"])
    if not outdated:
        return ""
    return (
        f"the CRDs of {name_some(outdated)} are older than this release of Vacate, so the API server drops or refuses "
        "the newer fields. Run `vacate install`: Helm does not upgrade CRDs"
    )


def covers(found: Schema, wanted: Schema) -> bool:
    """Whether a schema has every field and enum value of another."""
    fields, values = found.get("properties", {}), list(wanted.get("enum", ()))
    return (
        all(value in found.get("enum", values) for value in values)
        and ("items" not in wanted or covers(found.get("items", {}), wanted["items"]))
        and all(name in fields and covers(fields[name], part) for name, part in wanted.get("properties", {}).items())
    )


def _namespace(name: str) -> Manifest:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


async def _add_namespace(client: Client, name: str) -> str:
    if found := await client.find(NAMESPACES, name):  # first, so that an upgrade needs no permission to create one
        _refuse_terminating("namespace", found)
        return "unchanged"
    await create_or_get(client, NAMESPACES, _namespace(name))
    return "created"


async def _define(client: Client, manifest: Manifest) -> str:
    """Not by server-side apply, with which an older server refuses the CEL rules instead of dropping them."""
    name = manifest["metadata"]["name"]
    if not (old := await client.find(DEFINITIONS, name)):
        old, created = await create_or_get(client, DEFINITIONS, manifest)
        if created:
            return "created"
    _refuse_terminating("customresourcedefinition", old)
    new = await client.patch(DEFINITIONS, name, {"spec": manifest["spec"]})
    return "unchanged" if new.metadata.generation == old.metadata.generation else "configured"


def _refuse_terminating(kind: str, found: Object) -> None:
    if found.terminating:
        raise VacateError(f"{kind} {found.name} is being deleted: wait until it is gone, then install again")


async def _until_usable(client: Client, manifest: Manifest) -> None:
    name, plural = manifest["metadata"]["name"], manifest["spec"]["names"]["plural"]

    async def usable() -> bool:
        conditions = (await client.get(DEFINITIONS, name)).status.conditions or ()
        if (accepted := find_condition(conditions, "NamesAccepted")) and accepted.status == "False":
            raise VacateError(f"the cluster does not accept the names of {name}: {accepted.message}")
        return plural in await _served(client)

    if not await until(usable, every=0.05, within=_USABLE_SECONDS):
        raise VacateError(f"{name} is not served after {_USABLE_SECONDS}s. See `kubectl describe crd {name}`")


async def _served(client: Client) -> set[str]:
    """Discovery, by which kubectl finds a resource, lists it only once it is established."""
    try:
        reply = await client.request("GET", f"/apis/{API_VERSION}")
        return {resource.name for resource in msgspec.json.decode(reply, type=_Discovery).resources}
    except NotFoundError:
        return set()
    except msgspec.DecodeError as error:
        raise unreadable(API_VERSION, error) from None
