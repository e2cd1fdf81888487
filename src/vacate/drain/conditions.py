"""Publishes a drain's progress as the node conditions DrainInProgress and Drained, in kubectl's words."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from vacate.drain.events import Reporter
from vacate.errors import VacateError
from vacate.kube.client import Client
from vacate.kube.kinds import NODES
from vacate.kube.objects import Condition
from vacate.nodes.conditions import condition_patch, patch_conditions

Stage = Literal["DrainStarted", "DrainCompleted", "DrainFailed", "DrainInterrupted", "Uncordoned"]
_MESSAGES: dict[Stage, str] = {
    "DrainStarted": "vacate drain has begun to remove the pods that it selects",
    "DrainCompleted": "vacate drain has removed the pods that it selects",
    "DrainFailed": "vacate drain failed or timed out",
    "DrainInterrupted": "vacate drain was interrupted",
    "Uncordoned": "vacate uncordon gave the node back",
}
_SECONDS = 5


async def report_conditions(client: Client, name: str, stage: Stage, report: Reporter) -> None:
    """A failure is only a warning."""
    holds = {"DrainInProgress": stage == "DrainStarted", "Drained": stage == "DrainCompleted"}
    conditions = [Condition(kind, str(status), f"Kubectl{stage}", _MESSAGES[stage]) for kind, status in holds.items()]
    try:
        async with asyncio.timeout(_SECONDS):
            node = await client.get(NODES, name)
            await patch_conditions(client, name, [condition_patch(node, item) for item in conditions])
    except (VacateError, TimeoutError) as error:
        cause = str(error) or "the API server did not answer"
        report("warning", code="ConditionsNotReported", message=f"could not set the conditions of {name}: {cause}")


@asynccontextmanager
async def reporting_conditions(client: Client, name: str, report: Reporter) -> AsyncIterator[None]:
    stage: Stage = "DrainFailed"
    try:
        await report_conditions(client, name, "DrainStarted", report)
        yield
        stage = "DrainCompleted"
    except asyncio.CancelledError:
        stage = "DrainInterrupted"
        raise
    finally:
        await report_conditions(client, name, stage, report)
