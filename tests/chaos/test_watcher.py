"""Each of the watcher's checks can fail: a story that keeps the invariants, and the one change that breaks one."""

import ast
import copy
import json
from pathlib import Path

import pytest

from tests.chaos import rule_watcher, watcher
from tests.chaos.rule_watcher import RuleWatcher
from tests.chaos.watcher import BARE, BY_HAND, PAIR, PROTECTED, SLACK

POD_PATH = "/api/v1/namespaces/ns/pods/web"
WITH_UID = json.dumps({"deleteOptions": {"preconditions": {"uid": "1"}}})
M, N, ROLL = "maintenance/m", "maintenance/n", "roll/r"


def conditions(ready, *more):
    return [{"type": "Ready", "status": str(ready)}, *more]


class Story:
    """Nodes a, b and c, each with an agent, in a pool. Each method is one write or note."""

    def __init__(self, limit=2):
        self.watcher, self._now, self._edits = RuleWatcher({"pool": ("abc", limit)}), 0, 0
        for name in "abc":
            self.register(name, name).agent(name, ready=True)

    def register(self, name, machine):
        status = {"conditions": conditions(True), "nodeInfo": {"bootID": "first"}}
        node = {"metadata": {"labels": {}, "annotations": {}}, "spec": {"providerID": machine}, "status": status}
        return self._write("node", name, node)

    def _write(self, kind, key, value):
        self.watcher.saw(kind, key, value, self._now)
        return self

    def note(self, what, **details):
        return self._write("note", "", {"what": what} | details)

    def request(self, method, path, body):
        self.watcher.saw_request(method, path, body)
        return self

    def later(self, seconds):
        self._now += seconds
        return self.note("tick")

    def node(self, name="a", *, cordoned=None, ready=None, boot=None, labels=None, annotations=None):
        node = copy.deepcopy(self.watcher.nodes[name])
        node["metadata"]["labels"] |= labels or {}
        node["metadata"]["annotations"] |= annotations or {}
        if cordoned is not None:
            node["spec"]["unschedulable"] = cordoned
        if ready is not None:
            node["status"]["conditions"] = conditions(ready)
        if boot:
            node["status"]["nodeInfo"]["bootID"] = boot
        return self._write("node", name, node)

    def vanish(self, name="a"):
        return self._write("node", name, None)

    def held(self, *holders, node="a", reason=""):
        names = ["roll-digest" if name == ROLL else f"{name}/uid" if "/" in name else name for name in holders]
        record = json.dumps({"holders": [{"name": name, "reason": reason} for name in names]})
        return self.node(node, cordoned=bool(holders), annotations={"vacate.dev/held-by": record})

    def by_hand(self, cordoned, node="a"):
        self._edits += 1
        return self.node(node, cordoned=cordoned, annotations={BY_HAND: str(self._edits)})

    def heartbeat(self, node="a"):
        return self._write("heartbeat", node, {"spec": {}})

    def pod(self, name="web", node="a", *, ready=True, labels=None, evicted=False, owner="ReplicaSet", restarts=0):
        target = [{"type": "DisruptionTarget", "reason": "EvictionByEvictionAPI"}] * evicted
        metadata = {"name": name, "labels": labels or {}, "ownerReferences": [{"kind": owner}]}
        metadata |= {"deletionTimestamp": "now"} if evicted else {}
        status = {"conditions": conditions(ready, *target), "containerStatuses": [{"restartCount": restarts}]}
        return self._write("pod", f"ns/{name}", {"metadata": metadata, "spec": {"nodeName": node}, "status": status})

    def agent(self, node="a", *, ready=True, restarts=0):
        return self.pod(f"agent-{node}", node, ready=ready, owner="DaemonSet", restarts=restarts)

    def job_pod(self, task=M):
        env = [{"name": "VACATE_MAINTENANCE", "value": task.removeprefix("maintenance/")}]
        spec = {"nodeName": "a", "containers": [{"env": env}]}
        return self._write("pod", "ns/job", {"metadata": {"labels": {"vacate.dev/action": "job"}}, "spec": spec})

    def maintenance(self, phase, task=M, node="a", *, action="patch", timeout="10m", deleted=False, **status):
        metadata = {"finalizers": ["f"]} | ({"deletionTimestamp": "now"} if deleted else {})
        spec = {"nodeName": node, "steps": [{"action": action, "timeout": timeout}], "drain": {"timeout": timeout}}
        steps = [{"action": action, "state": "Running", "attempt": int(phase not in ("Pending", "Draining"))}]
        item = {"metadata": metadata, "spec": spec, "status": {"phase": phase, "steps": steps} | status}
        return self._write("maintenance", task.removeprefix("maintenance/"), item)

    def failed(self):
        return self.maintenance("Failed", failureReason="StepFailed", failure="exit 1")

    def start(self, task=M, node="a", action="patch"):
        return self.note("start", id=task, node=node, task=task, action=action, process=f"runs {task}")

    def end(self, task=M, succeeded=True):
        return self.note("end", id=task, succeeded=succeeded)

    def working(self, task=M, node="a", action="patch", **options):
        return self.maintenance("Working", task, node, **options).held(task, node=node).start(task, node, action)

    def roll(self, limit=1, phase="running"):
        self.note("roll", task=ROLL, nodes=list("abc"), limit=limit)
        return self.node(annotations={"vacate.dev/roll": json.dumps({"phase": phase})})

    def roll_ended(self, status, error=""):
        return self.note("roll_ended", task=ROLL, nodes=["a"], status=status, error=error, action="patch")

    def pair(self, sibling_ready):
        labels = {PAIR: "", "app": "pair"}
        self.pod("one", labels=labels).pod("two", "b", labels=labels, ready=sibling_ready)
        return self.maintenance("Draining").held(M).pod("one", labels=labels, evicted=True)

    def rule(self, trigger="condition", **spec):
        return self._write("rule", "r", {"spec": {"trigger": {trigger: {}}} | spec})

    def signal(self, on=True, node="a"):
        return self.note("signal", rule="r", node=node, on=on)

    def pause(self):
        return self._write("pool", "pool", {"spec": {"paused": True}})

    def of_rule(self, phase, task=M, node="a"):
        self._edits += phase == "Pending"
        item = Story().maintenance(phase, task, node, admittedAt="now", waitingFor="x").watcher.maintenances[task[12:]]
        item["metadata"] |= {"labels": {"vacate.dev/rule": "r"}, "uid": str(self._edits)}
        item["spec"]["version"] = "2"
        return self._write("maintenance", task[12:], item)

    def lock(self, task=M, node="a"):
        return self.node(node, annotations={"vacate.dev/working": json.dumps({"holder": f"{task}/uid"})})

    def rule_works(self, *others, task=M, node="a", after_lock=lambda story: story):
        self.of_rule("Pending", task, node).held(task, *others, node=node).lock(task, node)
        return after_lock(self).of_rule("Working", task, node).start(task, node)

    def rule_ends(self):
        return self.end().heartbeat().of_rule("Succeeded").held().lock("")

    def when(self, wanted, change):
        return change(self) if wanted else self


# Each story takes `bad`, and breaks its invariant only if that is true.
STORIES = {
    "a pod is deleted": (
        1,
        lambda bad: Story().request(*(("DELETE", POD_PATH) if bad else ("POST", f"{POD_PATH}/eviction")), WITH_UID),
    ),
    "an eviction lacks the UID": (
        2,
        lambda bad: Story().request("POST", f"{POD_PATH}/eviction", "{}" if bad else WITH_UID),
    ),
    "a pod is evicted beside a refused one": (
        3,
        lambda bad: Story().pod("bare", "a" if bad else "b", labels={BARE: ""}).pod().pod(evicted=True),
    ),
    "a step starts under a pod": (4, lambda bad: Story().pod(node="a" if bad else "b").working()),
    "a Job starts under a pod": (
        4,
        lambda bad: Story().pod(node="a" if bad else "b").maintenance("Working").held(M).job_pod(),
    ),
    "a step starts on a schedulable node": (
        4,
        lambda bad: Story().maintenance("Working").when(not bad, lambda s: s.held(M)).start(),
    ),
    "a step starts under a pod that landed between two cordons": (
        4,
        lambda bad: Story().working().by_hand(False).when(bad, Story.pod).by_hand(True).end().start(),
    ),
    "Drained is said of a node with a pod": (
        4,
        lambda bad: Story().pod(node="a" if bad else "b").held(M).maintenance("Drained"),
    ),
    "a request waits without a reason": (
        5,
        lambda bad: Story().maintenance("Pending", waitingFor="" if bad else "a slot").later(SLACK),
    ),
    "a drain outlasts its timeout": (
        5,
        lambda bad: Story().maintenance("Draining", timeout="3s").later(SLACK + 2 + bad),
    ),
    "the wait for a node outlasts its timeout": (
        5,
        lambda bad: Story().maintenance("Restoring", timeout="3s").later(SLACK + 2 + bad),
    ),
    "a request fails without a reason": (5, lambda bad: Story().maintenance("Failed") if bad else Story().failed()),
    "a roll fails in silence": (5, lambda bad: Story().roll_ended(1, "" if bad else "error: it failed")),
    "a cordon has no record": (6, lambda bad: Story().node(cordoned=True) if bad else Story().held("drain")),
    "a step starts before its status says so": (
        6,
        lambda bad: Story().maintenance("Draining" if bad else "Working").held(M).start(),
    ),
    "a command starts before its node says so": (
        6,
        lambda bad: Story().roll(phase="draining" if bad else "running").held(ROLL).start(ROLL),
    ),
    "a request succeeds without its step": (
        6,
        lambda bad: Story().when(not bad, lambda s: s.working().end().heartbeat()).maintenance("Succeeded"),
    ),
    "a cordon is left at the end": (6, lambda bad: Story().by_hand(bad).note("over")),
    "two requests fill one slot": (7, lambda bad: Story(limit=2 - bad).held(M).held(N, node="b")),
    "a NotReady node has filled the pool": (
        7,
        lambda bad: Story(limit=1).node("b", ready=not bad).maintenance("Pending").held(M),
    ),
    "a vanished node loses its slot": (
        7,
        lambda bad: Story(limit=2 - bad).working(action="reboot").vanish().held(N, node="b"),
    ),
    "a roll exceeds its limit": (7, lambda bad: Story().roll(limit=2 - bad).held(ROLL).held(ROLL, node="b")),
    "a roll takes a slot that a request has": (
        7,
        lambda bad: Story(limit=2 - bad).roll(2).held(M, node="b").held(ROLL),
    ),
    "a request takes a slot that a roll has": (7, lambda bad: Story(limit=2 - bad).roll().held(ROLL).held(M, node="b")),
    "a roll with no slot does not turn back": (
        7,
        lambda bad: (
            Story(limit=1)
            .roll(phase="draining")
            .held(M, node="b")
            .held(ROLL)
            .when(bad, lambda story: story.roll().start(ROLL))
        ),
    ),
    "a person's cordon is lifted": (8, lambda bad: Story().by_hand(True).held("drain").node(cordoned=not bad)),
    "a person's reason is rewritten": (
        8,
        lambda bad: (
            Story()
            .held("cordon", reason="mine")
            .note("user_holds", node="a", reason="mine")
            .held("cordon", reason="theirs" if bad else "mine")
        ),
    ),
    "a Drained node is released": (8, lambda bad: Story().held(M).maintenance("Drained", deleted=not bad).held()),
    "the kubelet was not heard from after the work": (
        9,
        lambda bad: Story().working().heartbeat().end().when(not bad, Story.heartbeat).held(),
    ),
    "the node has not rebooted": (
        9,
        lambda bad: (
            Story().working(action="reboot").end().agent(restarts=1).node(boot="first" if bad else "new").held()
        ),
    ),
    "its agent reads Ready from before the reboot": (
        9,
        lambda bad: Story().working(action="reboot").end().node(boot="new").agent(restarts=1 - bad).held(),
    ),
    "the node is NotReady": (9, lambda bad: Story().working().node(ready=not bad).end().heartbeat().held()),
    "its agent is not Ready again": (9, lambda bad: Story().working().agent(ready=not bad).end().heartbeat().held()),
    "the command failed": (9, lambda bad: Story().working().end(succeeded=not bad).heartbeat().held()),
    "a roll exits 0 before its node is back": (
        9,
        lambda bad: Story().roll().held(ROLL).start(ROLL).end(ROLL).when(not bad, Story.heartbeat).roll_ended(0),
    ),
    "a failed action starts on another node": (
        9,
        lambda bad: Story().working().end(succeeded=False).failed().working(N, "b", "patch" if bad else "firmware"),
    ),
    "a protected label is set": (10, lambda bad: Story().node(labels={f"{PROTECTED if bad else 'team/'}x": "y"})),
    "an action runs where it may not": (10, lambda bad: Story().working(action="restricted" if bad else "patch")),
    "two commands overlap": (
        11,
        lambda bad: Story().working().roll().held(M, ROLL).when(not bad, Story.end).start(ROLL),
    ),
    "a command overlaps a Job": (
        11,
        lambda bad: Story().maintenance("Working").roll().held(M, ROLL).when(bad, Story.job_pod).start(ROLL),
    ),
    "a command is stopped for no cause": (
        11,
        lambda bad: Story().working(timeout="10m" if bad else "3s").note("signalled", id=M, gently=True),
    ),
    "a command gets no SIGTERM": (
        11,
        lambda bad: Story().working().note("cut_off", process=f"runs {M}").note("signalled", id=M, gently=not bad),
    ),
    "a node is released under its command": (
        11,
        lambda bad: Story().working().maintenance("Working", deleted=True).when(not bad, Story.end).held(),
    ),
    "the last Ready replica is evicted": (12, lambda bad: Story().pair(sibling_ready=not bad)),
    "a step reaches a new machine of that name": (
        13,
        lambda bad: (
            Story()
            .maintenance("Working", admittedAt="now")
            .vanish()
            .register("a", "new" if bad else "a")
            .held(M)
            .lock()
            .start()
        ),
    ),
    "a rule works under a person's hold": (14, lambda bad: Story().rule().signal().rule_works(*["cordon"] * bad)),
    "or under a pause": (14, lambda bad: Story().rule().signal().when(bad, Story.pause).rule_works()),
    "the SR-IOV daemon works under a person's hold": (
        14,
        lambda bad: (
            Story().of_rule("Pending").held(M, *["drain"] * bad).lock().note("daemon", rule="r", node="a", works=True)
        ),
    ),
    "the signal has cleared before the lock, not after it": (
        15,
        lambda bad: Story().rule().signal().signal(not bad).rule_works(after_lock=lambda story: story.signal(False)),
    ),
    "the rule is a dry run": (15, lambda bad: Story().rule(dryRun=bad).signal().rule_works()),
    "an update goes on after it has cost a node": (
        16,
        lambda bad: (
            Story()
            .rule("rollout")
            .signal()
            .signal(node="b")
            .rule_works()
            .vanish("a" if bad else "c")
            .rule_works(task=N, node="b")
        ),
    ),
    "one signal is answered twice": (
        17,
        lambda bad: Story().rule("node").signal().rule_works().rule_ends().when(not bad, Story.signal).rule_works(),
    ),
    "a machine is repaired once too often": (
        17,
        lambda bad: Story().rule(repeats={"limit": 2 - bad}).signal().rule_works().rule_ends().signal().rule_works(),
    ),
    "work that is due never ends": (
        18,
        lambda bad: (
            Story().rule().signal().rule_works().when(not bad, Story.rule_ends).note("rule_over", rule="r", nodes="a")
        ),
    ),
}


@pytest.mark.parametrize(("invariant", "story"), STORIES.values(), ids=STORIES.keys())
def test_the_watcher_tells_the_wrong_story_from_the_right_one(invariant, story):
    assert story(False).watcher.violations == []
    assert [violation.invariant for violation in story(True).watcher.violations] == [invariant]


def test_every_invariant_has_a_story():
    assert {invariant for invariant, _ in STORIES.values()} == set(range(1, 19))


@pytest.mark.parametrize("module", [watcher, rule_watcher])
def test_the_watcher_shares_no_code_with_the_product(module):
    nodes = list(ast.walk(ast.parse(Path(module.__file__).read_text())))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert modules and not [
        name for name in modules if name.startswith(("vacate", "tests")) and name != watcher.__name__
    ]
