"""Checks invariants 13 to 18 of docs/architecture.md too: machines, people's holds, signals and repairs.

Vacate looks once more under the node's lock. So it must know of whatever was true before it took the lock, or
before its previous step ended. A later change may have come between that look and the step, and is let pass.
"""

import json
from collections import Counter, defaultdict

from tests.chaos.watcher import (
    POWER_OFF,
    REBOOT,
    ROLL_SLOT,
    Watcher,
    actions,
    annotations,
    evicted,
    holders,
    is_agent,
    labels,
    phase,
    short_name,
)

BUILT_IN = ("out-of-service", "restart-daemonset-pod")
DEFAULT_REPEATS = 3


def rule_of(maintenance):
    return labels(maintenance).get("vacate.dev/rule", "") if maintenance else ""


def machine(node):
    return node["spec"].get("providerID") if node else None


def lock_holder(node):
    return short_name(json.loads(annotations(node).get("vacate.dev/working", "{}")).get("holder", "")) if node else ""


def has_begun(maintenance):
    return bool(maintenance) and any(step.get("attempt") for step in maintenance.get("status", {}).get("steps", ()))


def is_retirement(maintenance):
    return bool(maintenance) and maintenance["spec"].get("afterSteps") == "Remove"


class RuleWatcher(Watcher):
    def __init__(self, pools):
        super().__init__(pools)
        self.rules = {}  # as each was last seen, also after its deletion
        self.due = set()  # rules and nodes, with a signal that no work has answered
        self._since = {}  # by what keeps work from starting: the position since which it has been so
        self._looked_at = {}  # by node and holder
        self._first_look, self._admitted_for = {}, {}  # by task
        self._led_at, self._replaced_at = 0, {}
        self._raised = Counter()  # by rule and node
        self._answers, self._repairs = defaultdict(set), defaultdict(set)  # UIDs, by rule and node, or machine
        self._daemons = set()  # the nodes on which the SR-IOV daemon works

    def _set(self, key, is_so):
        if is_so:
            self._since.setdefault(key, self._position)
        else:
            self._since.pop(key, None)

    def _was_so(self, key, position):
        return self._since.get(key, position) < position

    def _is_repair(self, item):
        triggers = self.rules.get(rule_of(item), {}).get("spec", {}).get("trigger", {})
        return bool(triggers.keys() & {"condition", "alert", "repair"})

    # What it is told.

    def _saw_rule(self, name, rule):
        self.rules[name] = rule or self.rules[name]
        self._set(("off", name), not rule or rule["spec"].get("dryRun"))

    def _saw_pool(self, name, pool):
        self._set(("paused", name), pool and pool["spec"].get("paused"))

    def _saw_leader(self, key, lease):
        before = self.leader
        super()._saw_leader(key, lease)
        if self.leader != before:
            self._led_at = self._position

    def _saw_node(self, name, new):
        old = self.nodes.get(name)
        if not (old and new):
            self._replaced_at[name] = self._position
        for work in self._not_back.values() if not new else ():
            item = self._maintenance(work.task)
            if work.node == name and item and work.action != REBOOT and not is_retirement(item):
                self._set(("lost", item["spec"].get("version")), "version" in item["spec"])
        if (holder := lock_holder(new)) != lock_holder(old):
            self._looked_at[name, holder] = self._position
        super()._saw_node(name, new)
        requests = [item for item in map(self._maintenance, holders(new)) if item]
        by_request = any(not (actions(item) or rule_of(item) or ROLL_SLOT in labels(item)) for item in requests)
        self._set(("requested", name), by_request)
        self._set(("held", name), by_request or holders(new).keys() & {"cordon", "drain"})

    def _saw_pod(self, key, new):
        old = self.pods.get(key)
        super()._saw_pod(key, new)
        if old and new and is_agent(new) and evicted(new) and not evicted(old):
            self._check_work_of_rule(new["spec"]["nodeName"], f"the driver {key} was restarted")

    def _saw_maintenance(self, name, new):
        old, task = self.maintenances.get(name), f"maintenance/{name}"
        super()._saw_maintenance(name, new)
        node, status = (new or old)["spec"]["nodeName"], (new or {}).get("status", {})
        self._set(("paused", task), new and new["spec"].get("suspend"))
        if status.get("admittedAt"):
            self._admitted_for.setdefault(task, machine(self.nodes.get(node)))
        else:
            self._admitted_for.pop(task, None)
        if has_begun(new) and not has_begun(old):
            self._first_look[task] = self._looked_at.get((node, task), 0)
        if phase(new) != phase(old) and (phase(new) == "Succeeded" or status.get("failureReason") == "Recurring"):
            self.due.discard((rule_of(new), node))

    def _note_signal(self, rule, node, on):
        """Before it is raised, and after it has cleared."""
        self._trace(node, f"the signal of {rule} is {'on' if on else 'off'}")
        self._set(("clear", rule, node), not on)
        self._raised[rule, node] += on
        (self.due.add if on else self.due.discard)((rule, node))

    def _note_accepts_loss(self, version):
        self._set(("lost", version), False)

    def _note_daemon(self, rule, node, works):
        """The SR-IOV daemon, from DrainComplete until it is idle."""
        self._trace(node, f"the daemon of {rule} works={works}")
        (self._daemons.add if works else self._daemons.discard)(node)
        if works:
            self._check_work_of_rule(node, "the SR-IOV daemon was told DrainComplete")
        else:
            self.due.discard((rule, node))

    def _note_rule_over(self, rule, nodes):
        """Its faults have stopped, and it has had time."""
        for node in nodes:
            self._check(18, (rule, node) not in self.due, node, f"the work that is due for {rule} has not ended")

    def _note_end(self, id, succeeded):
        if (work := self.running[id]).process not in self._cut_off:
            self._looked_at[work.node, work.holder] = self._position
        super()._note_end(id, succeeded)

    # The checks.

    def _check_start(self, work):
        node, item, claim = work.node, self._maintenance(work.task), f"{work.task} started {work.action}"
        looked = self._looked_at.get((node, work.holder), 0)
        if item and work.process and self.leader.startswith(work.process):
            looked = max(looked, self._led_at)
        if self._replaced_at.get(node, 0) > looked > 0:
            return
        present, admitted = machine(self.nodes.get(node)), self._admitted_for.get(work.task)
        is_own = not (present and admitted) or present == admitted
        self._check(13, is_own, node, f"{claim} on {present}, but was admitted for {admitted}")
        if is_own and node in self.nodes:
            super()._check_start(work)
        self._check(11, node not in self._daemons, node, f"{claim} while the SR-IOV daemon worked")
        if not item or rule_of(item):  # a roll takes a node that its own user has cordoned and named
            key = ("held" if item else "requested", node)
            self._check(14, not self._was_so(key, looked), node, f"{claim} under a person's hold")
        if item and "version" in item["spec"] and not self._is_repair(item):
            has_cost = self._was_so(("lost", item["spec"]["version"]), looked)
            self._check(16, not has_cost, node, f"{claim} after the update has cost a node")
        if item and (first_look := self._first_look.pop(work.task, None)) is not None:
            self._check_first_step(item, work, first_look)

    def _check_first_step(self, item, work, looked):
        node, rule, claim = work.node, rule_of(item), f"{work.task} started {work.action}"
        pools = (pool for pool, (nodes, _) in self._pools.items() if node in nodes)
        is_paused = any(self._was_so(("paused", name), looked) for name in (work.task, *pools))
        self._check(14, not is_paused, node, f"{claim} under a person's pause")
        if not rule:
            return
        is_over = self._was_so(("clear", rule, node), looked) or self._was_so(("off", rule), looked)
        self._check(15, self._raised[rule, node] and not is_over, node, f"{claim} without a signal")
        answers, repairs = self._answers[rule, node], self._repairs[rule, machine(self.nodes.get(node))]
        answers.add(item["metadata"]["uid"])
        self._check(17, len(answers) <= max(1, self._raised[rule, node]), node, f"{claim} again for one signal")
        if self._is_repair(item) and work.action != POWER_OFF:
            repairs.add(item["metadata"]["uid"])
            limit = self.rules[rule]["spec"].get("repeats", {}).get("limit", DEFAULT_REPEATS)
            self._check(17, len(repairs) <= limit, node, f"{claim} after {limit} repairs of this machine")

    def _check_work_of_rule(self, node, claim):
        """Work that no machine reports."""
        tasks = [holder for holder in holders(self.nodes.get(node)) if rule_of(self._maintenance(holder))]
        self._check_drained(node, next(iter(tasks), "a rule"), claim)
        looked = max((self._looked_at.get((node, task), 0) for task in tasks), default=0)
        self._check(14, not self._was_so(("held", node), looked), node, f"{claim} under a person's hold")
        busy = [work.task for work in self.running.values() if work.node == node and work.process not in self._cut_off]
        self._check(11, not busy, node, f"{claim} while {busy} ran")

    def _check_finished(self, node, task, actions):
        item = self._maintenance(task)
        was_needless = self._is_repair(item) and self._was_so(("clear", rule_of(item), node), self._position)
        if not (is_retirement(item) or (was_needless and not has_begun(item))):
            super()._check_finished(node, task, [action for action in actions if action not in BUILT_IN])
