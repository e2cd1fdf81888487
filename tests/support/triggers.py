"""Rules, node conditions and Events, as the tests of triggers set and read them."""

import json
from datetime import timedelta
from pathlib import Path

import yaml
from msgspec import structs

from vacate.api.common import API_VERSION
from vacate.api.maintenance import MAINTENANCES
from vacate.api.rule import RULES
from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.errors import VacateError
from vacate.kube.client import STRATEGIC
from vacate.kube.kinds import EVENTS, NODES
from vacate.sandbox import stage
from vacate.sandbox.manifests import manifest

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return list(yaml.safe_load_all((EXAMPLES / name).read_text()))


async def apply_example(cluster, name):
    """As a user would: kubectl refuses a field that the schema lacks."""
    result = await cluster.kubectl("apply", "-f", EXAMPLES / name)
    assert result.status == 0, result.err


async def add_rule(cluster, name, trigger, **spec):
    return await cluster.client.create(
        RULES, manifest(API_VERSION, "MaintenanceRule", name, spec={"trigger": trigger} | spec)
    )


async def edit_rule(cluster, name, **spec):
    await cluster.client.patch(RULES, name, {"spec": spec})


async def until_rule(cluster, name, reason="Running", **fields):
    """Wait for the reason of its Ready condition and for these fields of its status. Return its Ready message."""

    async def reached():
        rule = await cluster.client.get(RULES, name)
        ready = next(iter(rule.status.conditions), None)
        current = ready and (ready.reason, ready.observed_generation) == (reason, rule.metadata.generation)
        status = structs.asdict(rule.status)
        if rollout := rule.status.rollout:  # without its expected end
            counts = {key: getattr(rollout, key) for key in ("version", "done", "total", "failed")}
            status["rollout"] = type(rollout)(**counts)
        return ready if current and all(status[key] == fields[key] for key in fields) else None

    try:
        ready = await stage.until(reached, f"rule {name} to be {reason} with {fields}")
    except VacateError as error:
        raise AssertionError(f"{error}. It is: {(await cluster.client.get(RULES, name)).status}") from None
    assert ready.status == str(reason == "Running")
    return ready.message


async def until_maintenance(cluster, name, check=lambda item: True, what="as expected"):
    async def reached():
        found = await cluster.client.find(MAINTENANCES, name)
        return found if found and check(found) else None

    try:
        return await stage.until(reached, f"maintenance {name}: {what}")
    except VacateError as error:
        raise AssertionError(f"{error}. It is: {await cluster.client.find(MAINTENANCES, name)}") from None


async def until_node(cluster, name, check):
    async def reached():
        node = await cluster.node(name)
        return node if check(node) else None

    return await stage.until(reached, f"a change to node {name}")


async def requested(cluster):
    """The names of all Maintenances."""
    return sorted(item.name for item in await cluster.client.list(MAINTENANCES))


async def set_condition(cluster, node, kind, status="True", *, ago=0, **fields):
    """As node-problem-detector does. `ago` is in seconds."""
    since = timestamp(utcnow() - timedelta(seconds=ago))
    patch = {"status": {"conditions": [{"type": kind, "status": status, "lastTransitionTime": since} | fields]}}
    await cluster.client.patch(NODES, node, patch, subresource="status", style=STRATEGIC)


async def events(cluster, name, reason):
    """The messages. Events outlive a test, so give its nodes or rules names of their own."""
    query = {"fieldSelector": f"involvedObject.name={name},reason={reason}"}
    reply = json.loads(await cluster.client.request("GET", EVENTS.path("default"), query=query))
    return [item["message"] for item in reply["items"]]


async def until_event(cluster, name, reason):
    return await stage.until(lambda: events(cluster, name, reason), f"event {reason} about {name}")


def action_of(decision):
    """One word for a trigger's decision."""
    return next((name for name in ("request", "withdraw", "retry", "suspend") if getattr(decision, name)), "wait")
