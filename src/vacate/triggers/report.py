"""A rule's status: what it has done, and what is wrong with it."""

from collections.abc import Callable, Mapping
from datetime import datetime

import msgspec
from prometheus_client import Gauge

from vacate.api.common import API_VERSION, with_condition
from vacate.api.maintenance import Maintenance
from vacate.api.rule import RULES, MaintenanceRule, RolloutStatus, RuleStatus
from vacate.clock import utcnow
from vacate.errors import VacateError
from vacate.kube.informer import Informer
from vacate.maintenance.cache import Cache
from vacate.text import name_some, printable
from vacate.triggers.requests import rule_of
from vacate.waits import Code

INVALID = "Invalid"
READY = Gauge("vacate_rule_ready", "0 while a rule reports a problem, such as TooManyNodes.", ["rule", "reason"])
_VERSION = Gauge("vacate_rollout_info", "1, with the version that a rule rolls out.", ["rule", "version"])
_TOTAL = Gauge("vacate_rollout_nodes", "The nodes that a rollout selects.", ["rule"])
_DONE = Gauge("vacate_rollout_done_nodes", "Those that have finished its version.", ["rule"])
_FAILED = Gauge("vacate_rollout_failed_nodes", "Those on which it has failed.", ["rule"])
_HELD_BACK = Gauge("vacate_rollout_waiting_nodes", "Those that it does not request yet, and why.", ["rule", "code"])
_END = Gauge("vacate_rollout_expected_end_timestamp_seconds", "When it is expected to end, if known.", ["rule"])

Series = dict[tuple[Gauge, tuple[str, ...]], float]  # by the metric, and the labels that follow the rule's name


class RuleError(VacateError):
    """An error with a reason of its own in the rule's status."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def rule_reference(rule: MaintenanceRule) -> dict[str, str]:
    return {"apiVersion": API_VERSION, "kind": "MaintenanceRule", "name": rule.name, "uid": rule.uid}


def summarise(problems: Mapping[tuple[str, str], str]) -> tuple[str, str]:
    """One reason and one message for all problems. The same set always reads the same."""
    if not problems:
        return "Running", ""
    keys = sorted(problems, key=lambda key: (key[1], key[0]))  # those of the whole rule come first
    more = f"; and {len(keys) - 3} more" if len(keys) > 3 else ""
    return keys[0][0], "; ".join(problems[key] for key in keys[:3]) + more


class RuleReport:
    """Collects what one version of a rule says. `changed` is called when there may be something to write."""

    def __init__(self, cache: Cache, rule: MaintenanceRule, changed: Callable[[], None]) -> None:
        self._cache, self.rule, self.changed = cache, rule, changed
        self._problems: dict[tuple[str, str], str] = {}
        self._error_reason = ""
        self._action: tuple[str, datetime] | None = None
        # A rule may have a Maintenance for every node, so these are updated one change at a time. Both go by name.
        self._active: dict[str, str] = {}  # the node of each that has not succeeded
        self._invalid: dict[str, tuple[str, str]] = {}  # the reason and message of each that needs a person
        self.would_request: set[str] = set()
        self.rollout: RolloutStatus | None = None
        self.held_back: dict[Code, int] = {}  # how many nodes its rollout does not request yet, by the reason
        self.waiting = ""  # the Ready message while nothing is wrong
        self.shared = False  # every replica writes `refused` and `wouldRequest` straight into the status
        self._exported: Series = {}
        for item in cache.maintenances.by(rule_of, rule.name):
            self.maintenance_changed(None, item)

    def problem(self, reason: str, message: str, about: str = "") -> None:
        key, message = (reason, about), printable(message)[:512]
        if self._problems.get(key, "") == message:
            return
        if not message:
            del self._problems[key]
        else:
            if key not in self._problems:
                self._cache.recorder.record(rule_reference(self.rule), reason, message, warning=True)
            self._problems[key] = message
        self.changed()

    def failed(self, error: Exception | None) -> None:
        """Show an error of the whole rule in place of the last one."""
        reason = error.reason if isinstance(error, RuleError) else "TriggerFailed"
        if self._error_reason != reason:
            self.problem(self._error_reason, "")
        self._error_reason = reason
        self.problem(reason, str(error) or repr(error) if error else "")

    def stopped(self, error: Exception) -> None:
        """What its controller said no longer holds."""
        self._problems = {key: text for key, text in self._problems.items() if key == (self._error_reason, "")}
        self.would_request.clear()
        self.held_back = {}
        self.rollout = self.rollout and msgspec.structs.replace(self.rollout, expected_end=None)
        self.failed(error)
        self.changed()

    def did(self, action: str) -> None:
        self._action = printable(action)[:512], utcnow().replace(microsecond=0)
        self.changed()

    def maintenance_changed(self, old: Maintenance | None, new: Maintenance | None) -> None:
        if not (item := new or old):
            return
        before = self._active.pop(item.name, None), self._invalid.pop(item.name, None)
        if new and rule_of(new) == self.rule.name:
            if new.status.phase != "Succeeded":
                self._active[new.name] = new.spec.node_name
            if invalid := new.status.invalid:
                self._invalid[new.name] = "InvalidRequest", f"Maintenance {new.name} waits for {invalid.message[:512]}"
            elif new.status.phase == "Failed" and new.status.failure_reason in ("Recurring", "KubeletAlive"):
                self._invalid[new.name] = new.status.failure_reason, new.status.failure[:512]
        if before != (self._active.get(item.name), self._invalid.get(item.name)):
            self.changed()

    def _status(self, stored: RuleStatus) -> RuleStatus:
        action, time = stored.last_action, stored.last_action_time
        if self._action:
            action, time = self._action
        problems = dict(self._problems)
        problems |= {(reason, name): message for name, (reason, message) in self._invalid.items()}
        refused = stored.refused if self.shared else None
        if refused:
            problems[refused.reason, "refused"] = refused.message
        keep = self.shared and self.rule.spec.dry_run
        reason, message = summarise(problems)
        message = message or self.waiting
        self.export(reason)
        generation = self.rule.metadata.generation
        return RuleStatus(
            conditions=with_condition(
                stored.conditions, "Ready", not problems, reason, message, generation=generation, now=utcnow()
            ),
            active=len(self._active),
            nodes=name_some(set(self._active.values()), 10),
            would_request=stored.would_request if keep else name_some(self.would_request, 10),
            last_action=action,
            last_action_time=time,
            refused=refused,
            rollout=self.rollout,
            observed_generation=generation,
        )

    def export(self, reason: str) -> None:
        """With no reason, the rule has no series."""
        wanted = {(READY, (reason,)): float(reason == "Running"), **self._rollout_series()} if reason else {}
        for gauge, labels in self._exported.keys() - wanted.keys():
            gauge.remove(self.rule.name, *labels)
        for (gauge, labels), value in wanted.items():
            gauge.labels(self.rule.name, *labels).set(value)
        self._exported = wanted

    def _rollout_series(self) -> Series:
        if not (rollout := self.rollout) or self.rule.spec.dry_run:
            return {}
        series: Series = {(_TOTAL, ()): rollout.total, (_DONE, ()): rollout.done, (_FAILED, ()): rollout.failed}
        series[_VERSION, (rollout.version,)] = 1
        if rollout.expected_end:
            series[_END, ()] = rollout.expected_end.timestamp()
        return series | {(_HELD_BACK, (code,)): nodes for code, nodes in self.held_back.items() if nodes}

    async def write(self, rules: Informer[MaintenanceRule]) -> None:
        """Patch only the fields that differ, because other replicas write the others."""
        rule, action = rules.get(self.rule.name), self._action
        if rule is None or rule.uid != self.rule.uid:
            return
        old, new = msgspec.to_builtins(rule.status), msgspec.to_builtins(self._status(rule.status))
        if changed := {key: new.get(key) for key in old.keys() | new.keys() if old.get(key) != new.get(key)}:
            rules.put(await self._cache.client.patch(RULES, rule.name, {"status": changed}, subresource="status"))
        if self._action is action:
            self._action = None
