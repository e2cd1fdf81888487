"""Checks the first twelve invariants of docs/architecture.md. It imports nothing of Vacate's, and does no I/O.

It is told of every write to the store, in order, and of notes from the machines and the users, which take their
place in the same order. Nobody can act at the instant of looking, so each check says which races it lets pass.
"""

import json
import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from functools import partial

BY_HAND = "chaos.example/by-hand"  # a new value marks a person's cordon or uncordon
BARE = "chaos.example/bare"  # a pod that every drain must refuse
PAIR = "chaos.example/pair"  # a pod of a workload with two replicas and no PDB
PROTECTED = "node-restriction.kubernetes.io/"
QUORUM = "node-role.kubernetes.io/control-plane"
ROLL_SLOT = "vacate.dev/roll-slot"
DEFAULT_POOL = "the default pool"
NEEDS_NO_DRAIN, POWER_OFF, REBOOT, RESTRICTED = "nudge", "power-off", "reboot", "restricted"  # actions
SLACK = 180  # seconds by which a wait may be late: leaders change, and the API server restarts
LONG = 300  # a timeout of this many seconds does not run out in a test


@dataclass(frozen=True)
class Violation:
    invariant: int
    node: str
    text: str


@dataclass
class Work:
    """A command or a Job on a machine."""

    node: str
    task: str  # maintenance/NAME or roll/NAME
    action: str
    process: str  # the one that started a command
    boot: str = ""  # from before the task first ran this action here
    agent: tuple = ()  # the DaemonSet pod that was Ready at that time, and its restart count
    succeeded: bool = False
    heartbeats: int = 0  # since the work ended
    ended: bool = False

    @property
    def holder(self):
        return "roll" if self.task.startswith("roll/") else self.task


def labels(item):
    return item["metadata"].get("labels", {})


def annotations(item):
    return item["metadata"].get("annotations", {})


def terminating(item):
    return "deletionTimestamp" in item["metadata"]


def condition(item, kind):
    return next((found for found in item.get("status", {}).get("conditions", ()) if found["type"] == kind), {})


def ready(item):
    return condition(item, "Ready").get("status") == "True"


def cordoned(node):
    return bool(node and node["spec"].get("unschedulable"))


def boot_id(node):
    return node["status"]["nodeInfo"]["bootID"]


def phase(item):
    return item.get("status", {}).get("phase") if item else None


def evicted(pod):
    """An eviction that is cancelled half-way leaves the condition on a pod that goes on serving."""
    return terminating(pod) and condition(pod, "DisruptionTarget").get("reason") == "EvictionByEvictionAPI"


def is_agent(pod):
    return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", ()))


def is_step(pod):
    return "vacate.dev/action" in labels(pod)


def holders(node):
    """The entries of the cordon's record, by `maintenance/NAME`, `roll` or their own name."""
    record = json.loads(annotations(node).get("vacate.dev/held-by", "{}")) if cordoned(node) else {}
    return {short_name(holder["name"]): holder for holder in record.get("holders", ())}


def short_name(holder):
    return re.sub(r"^(roll)-.*|^(maintenance/[^/]+).*", r"\1\2", holder)


def actions(maintenance):
    return [step["action"] for step in maintenance["spec"].get("steps", ())] if maintenance else []


def roll_phase(node):
    return json.loads(annotations(node).get("vacate.dev/roll", "{}")).get("phase") if node else None


def seconds(duration):
    return int(duration[:-1]) * {"s": 1, "m": 60}[duration[-1]]


def drain_timeout(maintenance):
    return seconds(maintenance["spec"].get("drain", {}).get("timeout", "10m"))


def step_timeout(maintenance):
    return max((seconds(step.get("timeout", "10m")) for step in maintenance["spec"].get("steps", ())), default=600)


class Watcher:
    """`pools` maps a name to the names of its nodes and its limit."""

    def __init__(self, pools):
        self._pools = pools
        self.violations = []
        self.checks = Counter()  # by invariant: how often it could have been found broken
        self.peaks = dict.fromkeys(pools, 0)
        self.shared = 0  # admissions after which both doors held nodes of one pool
        self.trails = defaultdict(lambda: deque(maxlen=60))  # by node: what led up to now
        self.nodes, self.pods, self.maintenances, self.jobs = {}, {}, {}, {}
        self.leader, self.ledger, self.heartbeats = "", None, Counter()
        self.running = {}  # work, by its ID
        self._position, self._now = 0, 0.0
        self._pods_on = defaultdict(dict)
        self._changed_at = {}  # by node: the position since which it has been available, or unavailable
        self._asked_at, self._failed_at, self._waiting = {}, {}, {}  # by task
        self._rolls = {}  # by node: the task and the limit of the roll that it is in
        self._not_back = {}  # by node and holder: the last work
        self._before, self._worked = {}, set()
        self._vanished = {}  # by node: the holders that wait for it to reboot
        self._late_pods = defaultdict(set)  # by node: bound to it while it was cordoned
        self._user_holds = {}  # by node: a reason in the record, or None for a bare cordon
        self._lifting, self._overruled, self._raced = set(), set(), set()
        self._cut_off = set()  # processes

    def _check(self, invariant, holds, node, text):
        self.checks[invariant] += 1
        if not holds:
            self._trace(node, f"VIOLATION of {invariant}: {text}")
            self.violations.append(Violation(invariant, node, "\n".join([text, *self.trails[node]])))

    def _trace(self, node, text):
        self.trails[node].append(f"    {self._now:7.2f}s {node}: {text}")

    def pods_on(self, node):
        return list(self._pods_on[node].values())

    def _available(self, name):
        node = self.nodes.get(name)
        return bool(node) and ready(node) and not cordoned(node)

    def _maintenance(self, holder):
        return self.maintenances.get(holder.removeprefix("maintenance/"))

    def _wanted(self, holder):
        """False for a Maintenance that its user has deleted."""
        item = self._maintenance(holder)
        return holder == "roll" or bool(item and not terminating(item))

    # What it is told.

    def saw_request(self, method, path, body):
        """A request that Vacate sent. No user of this test chooses deletion."""
        if method != "GET" and (found := re.fullmatch(r"/api/v1/namespaces/([^/]+)/pods/([^/]+)(/eviction)?", path)):
            node = self.pods.get(f"{found[1]}/{found[2]}", {"spec": {}})["spec"].get("nodeName", "")
            self._check(1, method != "DELETE", node, f"pod {found[2]} was deleted, not evicted")
            if found[3] or method == "DELETE":
                options = json.loads(body or "{}")
                uid = options.get("deleteOptions", options).get("preconditions", {}).get("uid")
                self._check(2, uid, node, f"pod {found[2]} was removed without its UID")

    def saw(self, kind, key, new, now):
        """A write to the store. `new` is None after a deletion."""
        self._position, self._now = self._position + 1, now
        if kind == "note":
            getattr(self, f"_note_{new['what']}")(**{name: value for name, value in new.items() if name != "what"})
        else:
            getattr(self, f"_saw_{kind}")(key, new)

    def _saw_leader(self, _, lease):
        leader = lease["spec"].get("holderIdentity", "") if lease else ""
        if leader != self.leader:
            self.leader = leader
            self._cut_off = {process for process in self._cut_off if not leader.startswith(process)}

    def _saw_ledger(self, _, ledger):
        self.ledger = ledger

    def _saw_job(self, key, job):
        _store(self.jobs, key, job)

    def _saw_heartbeat(self, name, lease):
        if lease:
            self.heartbeats[name] += 1
            for (node, _), work in self._not_back.items():
                work.heartbeats += node == name and work.ended
            self._note_who_is_back(name)

    def _saw_node(self, name, new):
        was_available, old = self._available(name), _store(self.nodes, name, new)
        before, after = holders(old), holders(new)
        if not new:
            self._trace(name, "deleted")
            owed = (work for (node, _), work in self._not_back.items() if node == name and work.action == REBOOT)
            self._vanished[name] = {work.holder for work in owed}
        else:
            summary = _summary(new)
            if not old or summary != _summary(old):
                self._trace(name, summary)
            self._vanished.pop(name, None)
            protected = [key for key in labels(new) if key.startswith(PROTECTED)]
            self._check(10, not protected, name, f"the protected labels {protected} were set")
            self._note_who_is_back(name)
        if old and new and annotations(old).get(BY_HAND) != annotations(new).get(BY_HAND):
            self._changed_by_hand(name, new, before)
        elif old and new:
            if cordoned(new) and not cordoned(old):
                self._check(6, after, name, "it was cordoned with no record of who did it")
            for holder in after.keys() - before:
                self._check_admission(name, holder, before, was_available)
            for holder in before.keys() - after:
                self._check_release(name, holder)
            self._check_user_hold(name, new)
        if not cordoned(new):
            self._late_pods.pop(name, None)
        if not old or was_available != self._available(name):
            self._changed_at[name] = self._position

    def _changed_by_hand(self, name, node, before):
        self._trace(name, "that was by hand")
        if cordoned(node):
            self._user_holds[name] = None
            return
        self._user_holds.pop(name, None)
        self._overruled |= {(name, holder) for holder in before}
        if not any(work.node == name and work.process not in self._cut_off for work in self.running.values()):
            self._raced.add(name)  # a holder may be between its last look and the start of its work

    def _saw_pod(self, key, new):
        old = _store(self.pods, key, new)
        pod = new or old
        if not (node := pod["spec"].get("nodeName")):
            return
        arrived = not _store(self._pods_on[node], key, new)
        if arrived and cordoned(self.nodes.get(node)):
            self._late_pods[node].add(key)  # the scheduler's cache was behind
        if arrived or not new or (ready(old), terminating(old)) != (ready(new), terminating(new)):
            state = "gone" if not new else "terminating" if terminating(new) else f"Ready={ready(new)}"
            self._trace(node, f"pod {key} is {state}")
        if is_step(pod):
            if arrived:
                env = {item["name"]: item.get("value") for item in pod["spec"]["containers"][0]["env"]}
                task = f"maintenance/{env['VACATE_MAINTENANCE']}"
                self._note_start(key, node, task, labels(pod)["vacate.dev/action"], "")
            elif key in self.running and (not new or phase(new) in ("Succeeded", "Failed")):
                self._note_end(key, phase(new) == "Succeeded")
        elif is_agent(pod):
            self._note_who_is_back(node)
        elif old and new and evicted(new) and not evicted(old):
            self._check_eviction(node, key, old)

    def _saw_maintenance(self, name, new):
        old, task = _store(self.maintenances, name, new), f"maintenance/{name}"
        node = (new or old)["spec"]["nodeName"]
        if not new:
            self._trace(node, f"{task} is gone")
            for table in (self._asked_at, self._failed_at, self._waiting):
                table.pop(task, None)
            self._not_back.pop((node, task), None)
            for action in actions(old):  # a rule's next request has the same name
                self._before.pop((task, node, action), None)
                self._worked.discard((task, node, action))
            return
        self._asked_at.setdefault(task, self._position)
        status, progress = new.get("status", {}), _progress(new)
        if not old or progress != _progress(old):
            self._trace(node, f"{task}: {progress} {status.get('waitingFor', '')} {status.get('failure', '')}")
            self._waiting[task] = self._now
        if phase(new) != "Failed":
            self._failed_at.pop(task, None)
        elif phase(old) != "Failed":
            self._failed_at[task] = self._position
            self._check(5, status.get("failureReason") and status.get("failure"), node, f"{task} failed with no reason")
        if phase(new) == "Drained" != phase(old) and new["spec"].get("drain", {}).get("enabled", True):
            self._note_said_drained(node, task)
        if phase(new) == "Succeeded" != phase(old):
            self._check_finished(node, task, actions(new))

    def _note_tick(self):
        for task, since in list(self._waiting.items()):
            item = self._maintenance(task)
            node, waited = item["spec"]["nodeName"], self._now - since - SLACK
            if phase(item) in (None, "Pending"):
                holds = item.get("status", {}).get("waitingFor") or waited < 0
                self._check(5, holds, node, f"{task} waits without a reason")
            else:
                limits = {"Draining": drain_timeout, "Working": step_timeout, "Restoring": step_timeout}
                holds = phase(item) not in limits or waited < limits[phase(item)](item)
                self._check(5, holds, node, f"{task} is {phase(item)} long after its timeout")
            if not holds:
                del self._waiting[task]

    def _note_cut_off(self, process):
        """It is about to be killed or frozen. A controller recovers by taking the lead again."""
        self._cut_off.add(process)
        for work in self.running.values():
            if work.process == process:
                self._trace(work.node, f"{process} is cut off")

    def _note_roll(self, task, nodes, limit):
        self._asked_at[task] = self._position
        self._rolls |= dict.fromkeys(nodes, (task, limit))
        for node in nodes:
            self._trace(node, f"{task} begins")

    def _note_roll_ended(self, task, nodes, status, error, action):
        self._check(5, status == 0 or error.strip(), nodes[0], f"{task} exited with {status}, and did not say why")
        for node in nodes:
            self._trace(node, f"{task} exited with {status}{f': {error[-300:]!r}' if status else ''}")
            if status == 0:
                self._check_finished(node, task, [action])

    def _note_user_holds(self, node, reason):
        self._user_holds[node] = reason
        self._check_user_hold(node, self.nodes[node])

    def _note_user_lifts(self, node, done):
        """Around a user's order to lift every hold of the node."""
        self._user_holds.pop(node, None)
        (self._lifting.discard if done else self._lifting.add)(node)

    def _note_said_drained(self, node, holder):
        if (node, holder) not in self._overruled:
            self._check_drained(node, holder, f"{holder} said drained")

    def _note_start(self, id, node, task, action, process):
        self._trace(node, f"{task} starts {action} ({process or 'Job'})")
        present = self.nodes.get(node)
        state = boot_id(present) if present else "", self._ready_agent(node) if action != POWER_OFF else ()
        work = Work(node, task, action, process, *self._before.setdefault((task, node, action), state))
        self._check(10, action != RESTRICTED, node, f"{task} ran an action that is not for this node")
        raced = node in self._raced and (node, work.holder) in self._overruled
        self._raced.discard(node)
        if process not in self._cut_off:  # a frozen process acts on what it saw before
            for other in self.running.values():
                if other.node == node and other.process not in self._cut_off:
                    self._check(11, False, node, f"{task} started {action} while {other.task} ran {other.action}")
            self.checks[11] += 1
            if not raced:
                self._check_start(work)
            self._not_back[node, work.holder] = work
        self.running[id] = work

    def _note_signalled(self, id, gently):
        """The command got SIGTERM, or died without it."""
        work = self.running[id]
        item = self._maintenance(work.task)
        self._check(11, gently, work.node, f"the command of {work.task} was killed without SIGTERM")
        has_cause = work.process in self._cut_off or (item and step_timeout(item) < LONG)
        self._check(11, has_cause, work.node, f"the command of {work.task} was stopped, though nothing timed out")

    def _note_end(self, id, succeeded):
        work = self.running.pop(id)
        self._trace(work.node, f"{work.task} ends {work.action}: succeeded={succeeded}")
        work.ended, work.succeeded = True, succeeded
        if succeeded or work.action == REBOOT:
            self._worked.add((work.task, work.node, work.action))
        self._note_who_is_back(work.node)

    # The checks.

    def _check_eviction(self, node, key, pod):
        refused = [other["metadata"]["name"] for other in self.pods_on(node) if BARE in labels(other)]
        self._check(3, not refused, node, f"{key} was evicted, though the drain must refuse {refused}")
        if PAIR not in labels(pod) or not ready(pod):
            return
        app = labels(pod)["app"]
        siblings = [other for name, other in self.pods.items() if name != key and labels(other).get("app") == app]
        homes = (self.nodes.get(other["spec"]["nodeName"]) for other in siblings if "nodeName" in other["spec"])
        fleet_work = holders(self.nodes.get(node))
        patient = (h == "roll" or ((m := self._maintenance(h)) and drain_timeout(m) >= LONG) for h in fleet_work)
        # A plain drain does not wait, nor does any drain for long or for a pod on a dead node.
        if fleet_work and all(patient) and all(home and ready(home) for home in homes):
            serving = [other for other in siblings if ready(other) and not terminating(other)]
            self._check(12, serving, node, f"evicting {key} left its workload with no Ready pod")

    def _check_drained(self, node, holder, claim):
        self._check(4, holder in holders(self.nodes.get(node)), node, f"{claim}, but does not hold a cordon")
        pods = self._pods_on[node]
        left = [key for key in pods.keys() - self._late_pods[node] if not (is_agent(pods[key]) or is_step(pods[key]))]
        self._check(4, not left, node, f"{claim}, but {sorted(left)} are on the node")

    def _check_start(self, work):
        node, task, claim = work.node, work.task, f"{work.task} started {work.action}"
        if work.action not in (NEEDS_NO_DRAIN, POWER_OFF):
            self._check_drained(node, work.holder, claim)
        if work.holder == "roll":
            self._check(6, roll_phase(self.nodes.get(node)) == "running", node, f"{claim} before the node said so")
            if node in self.nodes and not self._slot_of_roll(node):
                self._check_pools(node, "roll", was_available=False)
            return
        item = self._maintenance(task) or {"metadata": {}}
        begun = any(step.get("attempt") for step in item.get("status", {}).get("steps", ()))
        self._check(6, begun and item["metadata"].get("finalizers"), node, f"{claim} before its status said so")
        # A failure counts for certain only against a request that came after it.
        for (other, holder), failed in self._not_back.items():
            if (
                self._failed_at.get(holder, self._position) < self._asked_at.get(task, 0)
                and failed.action == work.action
                and self._wanted(holder)
                and other != node
                and any(node in nodes and other in nodes for nodes, _ in self._pools.values())
            ):
                self._check(9, False, node, f"{claim}, which has failed on {other}")

    def _check_admission(self, name, holder, before, was_available):
        if holder == "roll" and was_available:  # it may take a node that is out of service already
            task, limit = self._rolls[name]
            nodes = [node for node, roll in self._rolls.items() if roll[0] == task]
            self._check_limit(name, task, task, nodes, limit, lambda _, other: other == "roll", was_available)
        if self._takes_slot(name, holder) and not any(self._takes_slot(name, other) for other in before):
            self._check_pools(name, holder, was_available)

    def _slot_of_roll(self, node):
        slots = (item for item in self.maintenances.values() if ROLL_SLOT in labels(item))
        return next((item for item in slots if item["spec"]["nodeName"] == node), None)

    def _takes_slot(self, node, holder):
        """A roll that has no slot cordons first, and turns back if another was quicker. It counts from its command."""
        if holder != "roll":
            return holder.startswith("maintenance/")
        return bool(self._slot_of_roll(node)) or roll_phase(self.nodes.get(node)) in ("running", "returning")

    def _check_pools(self, name, holder, was_available):
        """The nodes of both doors count together. Only the default pool is for Maintenances alone."""

        def counts(node, other, pool):
            item = self._slot_of_roll(node) if other == "roll" else self._maintenance(other)
            is_idle = POWER_OFF in actions(self._maintenance(holder)) and phase(item) in ("Drained", "Restoring")
            repairs_past_it = not ready(self.nodes[name]) and (phase(item) == "Failed" or not item or is_idle)
            return self._takes_slot(node, other) and not repairs_past_it and (other, pool) != ("roll", DEFAULT_POOL)

        task = self._rolls[name][0] if holder == "roll" else holder
        for pool, (nodes, limit) in self._pools.items():
            if name in nodes and (holder, pool) != ("roll", DEFAULT_POOL):
                doors = self._check_limit(name, task, pool, nodes, limit, partial(counts, pool=pool), was_available)
                self.peaks[pool] = max(self.peaks[pool], len(doors))
                self.shared += len(set(doors)) > 1

    def _check_limit(self, name, task, pool, nodes, limit, counts, was_available):
        """What is held is within the limit, always. Others' cordons count if they are older than the task.

        Returns, for each held node, whether a roll has it.
        """

        def held_by(node):
            awaited = filter(self._wanted, self._vanished.get(node, ()))
            return [holder for holder in (*holders(self.nodes.get(node)), *awaited) if counts(node, holder)]

        taken = sorted(filter(held_by, nodes))
        self._check(7, len(taken) <= limit, name, f"{task} took {pool} past {limit}: {taken}")
        asked = self._asked_at.get(task, 0)
        if was_available and self._changed_at[name] < asked:
            others = (node for node in nodes if node != name and node in self.nodes)
            down = [node for node in others if not self._available(node) and self._changed_at[node] < asked]
            self._check(7, len(down) < limit, name, f"{task} took a node of {pool}, which {down} had filled")
        return ["roll" in held_by(node) for node in taken]

    def _check_release(self, node, holder):
        if (node, holder) in self._overruled or node in self._lifting:
            self._overruled.discard((node, holder))
            self._not_back.pop((node, holder), None)
            return
        busy = [w for w in self.running.values() if (w.node, w.holder) == (node, holder)]
        busy = [work for work in busy if work.process not in self._cut_off]
        self._check(11, not busy, node, f"{holder} released the node while its work ran")
        if self._wanted(holder):
            in_use = phase(self._maintenance(holder)) == "Drained"
            self._check(8, not in_use, node, f"the hold of {holder} was lifted while it was Drained")
            work = self._not_back.pop((node, holder), None)
            self._check(9, busy or not work, node, f"{holder} released the node before it was back: {work}")

    def _check_finished(self, node, task, actions):
        missing = [action for action in actions if (task, node, action) not in self._worked]
        self._check(6, not missing, node, f"{task} succeeded, but {missing} never did")
        work = self._not_back.get((node, "roll" if task.startswith("roll/") else task))
        self._check(9, not work, node, f"{task} succeeded before the node was back: {work}")

    def _check_user_hold(self, name, node):
        if name in self._user_holds:
            reason = self._user_holds[name]
            holds = cordoned(node) and reason in (None, *(entry.get("reason") for entry in holders(node).values()))
            self._check(8, holds, name, f"a user's cordon, or its reason {reason!r}, was lifted")
            if not holds:
                del self._user_holds[name]

    def _ready_agent(self, node):
        agents = (pod for pod in self.pods_on(node) if is_agent(pod) and ready(pod))
        return next(((p["metadata"]["name"], p["status"]["containerStatuses"][0]["restartCount"]) for p in agents), ())

    def _note_who_is_back(self, name):
        """Once is enough: another holder's work may take the node away again before this one has let go."""
        node = self.nodes.get(name)
        for key, work in list(self._not_back.items()):
            if work.node == name and work.ended and node and ready(node):
                rebooted = boot_id(node) != work.boot
                alive = rebooted if work.action == REBOOT else work.succeeded and (work.heartbeats or rebooted)
                # After a reboot a pod reads Ready from before it, but on a real node for much less than a heartbeat.
                agent = self._ready_agent(name)
                stale = work.action == REBOOT and agent == work.agent and work.heartbeats < 2
                if alive and (not work.agent or (agent and not stale)):
                    self._trace(name, f"is back for {work.task}")
                    del self._not_back[key]

    def leftovers(self):
        """What must be gone once all work has ended, by node."""
        found = [("", f"Job {key} is left") for key in self.jobs]
        for name, node in self.nodes.items():
            taints = [taint["key"] for taint in node["spec"].get("taints", ())]
            keys = (*labels(node), *annotations(node), *taints)
            found += [
                (name, f"{key} is left")
                for key in keys
                if key.startswith(("vacate.dev/", "todo.vacate.dev/", "held.example/", "karpenter.sh/"))
            ]
            found += [(name, "it is left cordoned")] if cordoned(node) else []
        found += [
            ("", f"the slot {name} is left") for name, item in self.maintenances.items() if ROLL_SLOT in labels(item)
        ]
        for key, pod in self.pods.items():
            if any(mark.startswith("vacate.dev/") for mark in (*labels(pod), *annotations(pod))):
                found.append((pod["spec"].get("nodeName", ""), f"pod {key} is left"))
        slots = json.loads(self.ledger["data"]["ledger"]).get("places", {}) if self.ledger else {}
        return found + [(slot["node"], f"the ledger keeps {slot}") for slot in slots.values()]

    def _note_over(self):
        for node, text in self.leftovers():
            self._check(6, False, node, text)


def _store(table, key, new):
    old = table.pop(key, None)
    if new:
        table[key] = new
    return old


def _summary(node):
    state = f"cordoned={cordoned(node)} holders={sorted(holders(node))} Ready={ready(node)} boot={boot_id(node)[:4]}"
    return f"{state} roll={roll_phase(node)} power={annotations(node).get('sandbox.vacate.dev/power', 'on')}"


def _progress(maintenance):
    status = maintenance.get("status", {})
    steps = [f"{step['action']}:{step['state']}#{step.get('attempt', 0)}" for step in status.get("steps", ())]
    counts = f"attempts={status.get('attempts', 0)} generation={maintenance['metadata'].get('generation')}"
    return f"{phase(maintenance)} {steps} {counts}{' deleted' if terminating(maintenance) else ''}"
