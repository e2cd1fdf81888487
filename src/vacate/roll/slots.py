"""A roll's slots in declared pools. Each is a Maintenance that the leader admits, and does nothing else for."""

from collections.abc import Container, Iterable

from vacate.api import requests
from vacate.api.keys import BEFORE_DRAIN, ROLL_SLOT
from vacate.api.maintenance import MAINTENANCES, DrainSpec, Maintenance, MaintenanceSpec
from vacate.api.rule import maintenance_name
from vacate.errors import VacateError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.selectors import is_dns_name
from vacate.roll.state import digest
from vacate.waits import Code, Wait


def roll_served(item: Maintenance) -> str:
    """An index for informers of Maintenances."""
    return item.roll


def slot_name(roll: str, node: str) -> str:
    """A roll's name is a label value, which may have capitals and underscores."""
    return maintenance_name(f"roll-{roll if is_dns_name(roll) else digest((), '', [roll])}", node)


def is_admitted(item: Maintenance | None) -> bool:
    return bool(item and item.status.admitted_at and not (item.terminating or item.spec.suspend))


def slot_wait(item: Maintenance) -> Wait:
    """What the leader says of a request that it has not admitted."""
    status, condition = item.status, item.status.condition("Admitted")
    if item.spec.suspend:
        return Wait(Code.Suspended, f"Maintenance {item.name} is suspended")
    if not (condition and status.waiting_for):
        return unanswered(item.name)
    return Wait(Code.__members__.get(condition.reason, Code.Starting), status.waiting_for, until=status.expected_start)


def unanswered(name: str) -> Wait:
    return Wait(Code.Starting, f"the controller has yet to admit Maintenance {name}")


async def ask_for_slot(client: Client, informer: Informer[Maintenance], roll: str, node: str, reason: str) -> None:
    no_drain = DrainSpec(enabled=False)
    spec = MaintenanceSpec(node_name=node, requestor=f"roll/{roll}", reason=reason[:1024], drain=no_drain)
    name, why = slot_name(roll, node), f"roll {roll} to finish with the node"
    item, _ = await requests.create(client, name, spec, labels={ROLL_SLOT: roll}, annotations={BEFORE_DRAIN: why})
    if item.roll != roll:
        raise VacateError(f"Maintenance {name} exists and is not this roll's. Delete it")
    informer.put(item)


async def give_back_slots(client: Client, slots: Iterable[Maintenance], keep: Container[str] = ()) -> None:
    """`keep` has the names of nodes."""
    for item in slots:
        if item.spec.node_name not in keep and not item.terminating:
            await client.delete(MAINTENANCES, item.name, uid=item.uid)
