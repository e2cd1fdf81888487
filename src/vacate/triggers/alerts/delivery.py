"""Hands a request's alerts to the rules that match them, and notes in each rule's status what came of it."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence

import msgspec

from vacate.api.rule import RULES, MaintenanceRule, Refusal, rule_problem
from vacate.api.triggers import AlertTrigger
from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.errors import VacateError
from vacate.tasks import gather
from vacate.text import name_some, printable
from vacate.triggers.alerts.clusters import Cluster, Clusters, UnknownClusterError
from vacate.triggers.alerts.payload import Alert, Unreadable
from vacate.triggers.alerts.store import Outcome, Store
from vacate.triggers.report import rule_reference

log = logging.getLogger("vacate.alerts")
STORE_SECONDS = 15
_REFUSALS = ("NotStored", "TooManyNodes", "UnknownCluster", "UnknownNode")  # the gravest first


class Result(msgspec.Struct, frozen=True, omit_defaults=True):
    """One line of the reply."""

    alert: int  # its position in the request
    outcome: str
    rule: str = ""
    node: str = ""
    message: str = ""


async def deliver(clusters: Clusters, alerts: Sequence[Alert | Unreadable]) -> list[Result]:
    """Raises only if the rules cannot be read. They are read each time, so a new one is never missed."""
    async with asyncio.timeout(STORE_SECONDS):
        rules = await clusters.home.client.list(RULES)
    readable = {n: alert for n, alert in enumerate(alerts) if isinstance(alert, Alert)}
    work = (
        _for_rule(clusters, rule, trigger, readable)
        for rule in rules
        if (trigger := rule.spec.trigger.alert) and not rule_problem(rule)
    )
    results = [result for results in await gather(work) for result in results]
    results += [Result(n, "NoRule") for n in readable.keys() - {result.alert for result in results}]
    for n, alert in enumerate(alerts):
        if isinstance(alert, Unreadable):
            results.append(Result(n, "Unreadable", message=printable(alert.why)[:512]))
    return sorted(results, key=lambda result: (result.alert, result.rule))


async def _for_rule(
    clusters: Clusters, rule: MaintenanceRule, trigger: AlertTrigger, alerts: dict[int, Alert]
) -> list[Result]:
    groups: dict[str, dict[int, Alert]] = defaultdict(dict)
    for n, alert in alerts.items():
        if all(alert.labels.get(name, "") == value for name, value in trigger.match_labels.items()):
            groups[alert.labels.get(trigger.cluster_label, "") if trigger.cluster_label else ""][n] = alert

    async def in_cluster(name: str, group: dict[int, Alert]) -> list[Result]:
        try:
            async with asyncio.timeout(STORE_SECONDS):
                cluster = await clusters.named(name) if trigger.cluster_label else clusters.home
                outcomes = await Store(cluster, rule, trigger).take(list(group.values()))
        except UnknownClusterError as error:
            return [Result(n, "UnknownCluster", rule.name, message=printable(str(error))) for n in group]
        except (VacateError, TimeoutError) as error:
            why = str(error) or f"no answer within {STORE_SECONDS}s"
            outcomes = [Outcome("NotStored", message=f"cannot store the request: {why}")] * len(group)
        where = f"cluster {name}: " if name else ""
        return [
            Result(
                n, outcome.code, rule.name, outcome.node, outcome.message and printable(where + outcome.message)[:512]
            )
            for n, outcome in zip(group, outcomes, strict=True)
        ]

    results = [result for results in await gather(map(in_cluster, groups, groups.values())) for result in results]
    if results:
        await _note(clusters.home, rule, results)
    return results


async def _note(home: Cluster, rule: MaintenanceRule, results: list[Result]) -> None:
    """The leader folds `refused` into the Ready condition. A repeat that changes nothing writes nothing."""
    status: dict[str, object] = {}
    refusals = (Refusal(reason=code, message=r.message) for code in _REFUSALS for r in results if r.outcome == code)
    if (refused := next(refusals, None)) != rule.status.refused:
        status["refused"] = refused
        if refused:
            home.recorder.record(rule_reference(rule), refused.reason, refused.message, warning=True)
    if rule.spec.dry_run:
        would = name_some({result.node for result in results if result.outcome == "DryRun"}, 10)
        if would != rule.status.would_request:
            status["wouldRequest"] = would or None
    acted = ("Requested", "Withdrawn", "DryRun") if "wouldRequest" in status else ("Requested", "Withdrawn")
    if actions := [result.message for result in results if result.outcome in acted]:
        status |= {"lastAction": actions[-1], "lastActionTime": timestamp(utcnow())}
    if status:
        try:
            async with asyncio.timeout(STORE_SECONDS):
                await home.client.patch(RULES, rule.name, {"status": status}, subresource="status")
        except (VacateError, TimeoutError) as error:
            log.warning("cannot write the status of rule %s: %s", rule.name, str(error) or "no answer")
