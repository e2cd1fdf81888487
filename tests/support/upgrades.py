"""What the tests of the SR-IOV and driver update triggers share."""

from pathlib import Path

import yaml

from vacate.maintenance.recorder import EVENTS
from vacate.maintenance.resources import MAINTENANCES
from vacate.sandbox import stage
from vacate.triggers.rule import RULES

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return list(yaml.safe_load_all((EXAMPLES / name).read_text()))


async def change_rule(cluster, name, **spec):
    await cluster.client.patch(RULES, name, {"spec": spec})


async def until_rule(cluster, name, holds, what):
    """Wait for a status, of the rule's present spec, of which `holds` is true."""

    async def check():
        rule = await cluster.client.get(RULES, name)
        current = any(item.observed_generation == rule.metadata.generation for item in rule.status.conditions)
        return rule.status if current and holds(rule.status) else None

    return await stage.until(check, f"rule {name}: {what}")


async def until_reason(cluster, name, reason):
    """Return the message of the rule's Ready condition once it has this reason."""
    status = await until_rule(cluster, name, lambda status: status.conditions[0].reason == reason, reason)
    return status.conditions[0].message


async def until_maintenance(cluster, name, holds, what):
    async def check():
        found = await cluster.client.find(MAINTENANCES, name)
        return found if found and holds(found) else None

    return await stage.until(check, f"maintenance {name}: {what}")


async def requested_nodes(cluster):
    return sorted(item.spec.node_name for item in await cluster.client.list(MAINTENANCES))


async def until_event(cluster, name, text):
    """Wait for an Event about an object of the test's namespace, and return it."""

    async def check():
        events = (await cluster.raw(EVENTS, "", cluster.namespace))["items"]
        return next((e for e in events if e["involvedObject"]["name"] == name and text in e.get("message", "")), None)

    return await stage.until(check, f"an event on {name} that says {text!r}")
