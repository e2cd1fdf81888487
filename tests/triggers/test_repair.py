"""The repair queue, run from examples/repair.yaml with only its long waits shortened."""

import json
import os
from pathlib import Path

import msgspec
import pytest
import yaml

from tests.support.controller import controlled, start_controller, until_gone, until_phase  # noqa: F401
from tests.support.history import cordon_history, leftovers
from vacate.admin import repair_queue as queue
from vacate.api.maintenance import MAINTENANCES, Maintenance
from vacate.api.pool import POOLS
from vacate.api.rule import RULES, MaintenanceRule
from vacate.errors import ConfigError
from vacate.kube.kinds import NODES, PODS
from vacate.kube.objects import Node
from vacate.sandbox import manifests as m
from vacate.sandbox import stage
from vacate.triggers.repair.decide import choose_rule, find_node, suspension

EXAMPLES = Path(__file__).parents[2] / "examples"
RULE = "unhealthy-ipmi"

# A machine is healthy once the command named in its file `cure` has run. `fail.COMMAND` fails that command once,
# and `hang.COMMAND` keeps it running for as long as the file exists.
TOOL = """#!/bin/sh
cd "$(dirname "$0")/$2" || exit 9
if [ "$1" = is-healthy ]; then
    if grep -qxf cure log; then echo true; else echo false; fi
    exit 0
fi
echo "$1" >> tries
if [ -e "fail.$1" ]; then rm "fail.$1"; echo "the BMC does not answer" >&2; exit 1; fi
while [ -e "hang.$1" ]; do sleep 0.05; done
echo "$1" >> log
"""


class Workshop:
    """The example's rule and pool, and machines that its commands act on."""

    def __init__(self, cluster):
        self.cluster, self._folder, self.addresses = cluster, cluster.home / "machines", {}
        self._folder.mkdir()
        (self._folder / "repair-machine").write_text(TOOL)
        (self._folder / "repair-machine").chmod(0o755)

    async def add_machine(self, name, cure="nothing", kind="ipmi"):
        self.addresses[name] = f"192.0.2.{len(self.addresses) + 1}"
        node = m.node(name, {"machine-type": kind})
        node["status"]["addresses"] = [{"type": "InternalIP", "address": self.addresses[name]}]
        await stage.create(self.cluster.client, node)
        self.file(name, "").mkdir()
        for file, text in {"cure": f"{cure}\n", "log": "", "tries": ""}.items():
            self.file(name, file).write_text(text)

    def file(self, machine, name):
        return self._folder / self.addresses[machine] / name

    def ran(self, machine, record="log"):
        return self.file(machine, record).read_text().split()

    async def until_tried(self, machine, command):
        async def tried():
            return command in self.ran(machine, "tries")

        await stage.until(tried, f"{command} on {machine}")

    async def apply(self, **drain):
        pool, rule = yaml.safe_load_all((EXAMPLES / "repair.yaml").read_text())
        template = rule["spec"]["template"]
        template["drain"] |= {"backoff": "500ms"} | drain
        for step in template["steps"]:
            step["until"] |= {"within": "1s", "interval": "200ms"}
        path = self.cluster.home / "repair.yaml"
        path.write_text(yaml.safe_dump_all([pool, rule]))
        applied = await self.cluster.kubectl("apply", "-f", path)
        assert applied.status == 0, applied.err

    async def start(self):
        env = {"PATH": f"{self._folder}{os.pathsep}{os.environ['PATH']}"}
        flags = ("--config", EXAMPLES / "repair-config.yaml", "--lease-duration=5s")
        return await start_controller(self.cluster, *flags, env=env)

    async def add(self, node):
        return (await queue.add(self.cluster.client, "unhealthy", node)).name

    async def until(self, name, holds, what):
        async def check():
            entry = await self.cluster.client.get(MAINTENANCES, name)
            return entry if holds(entry) else None

        return await stage.until(check, f"{name} {what}")

    async def until_rule(self, holds):
        async def check():
            status = (await self.cluster.client.get(RULES, RULE)).status
            return status if status.conditions and holds(status) else None

        return await stage.until(check, "the rule's status")


@pytest.fixture
def shop(controlled):  # noqa: F811
    return Workshop(controlled)


async def test_a_queued_entry_ends_when_its_machine_recovers(shop):
    cluster = shop.cluster
    await shop.add_machine("lucky", cure="time")
    await shop.add_machine("broken")
    await shop.apply()
    await cluster.client.patch(POOLS, "repairs", {"spec": {"paused": True}})
    await shop.start()
    await shop.add("broken")
    name = await shop.add("lucky")
    shop.file("lucky", "log").write_text("time\n")
    await until_gone(cluster, name)
    assert [entry.spec.node_name for entry in await queue.entries(cluster.client)] == ["broken"]
    assert shop.ran("lucky", "tries") == []


async def test_steps_escalate_until_the_machine_is_healthy_and_survive_a_restart(shop):
    cluster = shop.cluster
    await shop.add_machine("mild", cure="restart-services")
    await shop.add_machine("grave", cure="power-cycle")
    scratch = [{"name": "scratch", "emptyDir": {}}]
    await cluster.add(m.pod("stays", "mild"), m.pod("leaves", "grave", volumes=scratch), running=2)
    await shop.apply()
    shop.file("grave", "fail.power-cycle").touch()
    shop.file("grave", "hang.power-cycle").touch()

    added = await cluster.vacate("repair", "add", "unhealthy", shop.addresses["grave"], "--reason", "ECC errors")
    assert (added.status, added.out) == (0, f"repair {RULE}.grave queued\n")
    assert (await queue.add(cluster.client, "unhealthy", "grave")).outcome == "AlreadyQueued"
    await shop.add("mild")

    async with cordon_history(cluster.client, {"repairs": (["mild", "grave"], 1)}) as history:
        controller = await shop.start()

        async def tried_again():
            return shop.ran("grave", "tries").count("power-cycle") == 2

        await stage.until(tried_again, "the second try of power-cycle")
        node = await cluster.node("grave")
        assert node.cordoned and node.annotations["cke.cybozu.com/reboot"] == "true"
        assert await cluster.pods("grave") == []
        listed = (await cluster.vacate("repair", "list")).out.splitlines()
        assert listed[0].split() == ["NAME", "NODE", "OPERATION", "PHASE", "STEP", "MESSAGE"]
        assert listed[1].split()[:7] == [
            f"{RULE}.grave",
            "grave",
            "unhealthy",
            "Working",
            "2/3",
            "power-cycle",
            "(Running)",
        ]

        await controller.command.kill()
        shop.file("grave", "hang.power-cycle").unlink()
        await shop.start()
        for name in ("grave", "mild"):
            await until_phase(cluster, f"{RULE}.{name}", "Succeeded")

    assert list(dict.fromkeys(shop.ran("grave"))) == ["restart-services", "power-cycle", "mark-repaired"]
    assert shop.ran("grave").count("restart-services") == 1
    assert shop.ran("mild") == ["restart-services", "mark-repaired"]
    assert [pod.name for pod in await cluster.pods()] == ["stays"]
    assert history.breaches == [] and history.cordoned == set()
    assert "cke.cybozu.com/reboot" not in (await cluster.node("grave")).annotations
    query = {"fieldSelector": "involvedObject.name=grave,reason=MaintenanceRequested"}
    events = json.loads(await cluster.client.request("GET", "/api/v1/events", query=query))["items"]
    assert [event["message"] for event in events] == [f"Rule {RULE} asked for grave: repair unhealthy: ECC errors"]
    status = await shop.until_rule(lambda status: status.active == 0)
    assert status.conditions[0].status == "True" and status.last_action.startswith("asked for ")

    # A finished entry stays listed, and makes way when the machine breaks again.
    report = json.loads((await cluster.vacate("repair", "list", "-o", "json")).out)
    assert [(e["phase"], e["step"]) for e in report["entries"]] == [("Succeeded", "onSuccess mark-repaired (Done)")] * 2
    await until_phase(cluster, await shop.add("mild"), "Succeeded")
    assert shop.ran("mild") == ["restart-services", "mark-repaired"] * 2


async def test_a_machine_that_nothing_cures_stays_held_until_its_entry_is_deleted(shop):
    cluster = shop.cluster
    await shop.add_machine("dead")
    await shop.add_machine("mute", cure="power-cycle")
    shop.file("mute", "fail.restart-services").touch()
    await shop.apply()
    await shop.start()

    dead = await until_phase(cluster, await shop.add("dead"), "Failed")
    assert dead.status.failure_reason == "Unhealthy"
    assert shop.ran("dead") == ["restart-services", "power-cycle", "reimage"]
    assert (await cluster.node("dead")).cordoned
    again = await cluster.vacate("repair", "add", "unhealthy", "dead")
    assert again.status == 1 and f"vacate retry {RULE}.dead" in again.err

    mute = await shop.add("mute")
    await shop.until(mute, lambda entry: "repairs" in entry.status.waiting_for, "to wait for its pool")
    deleted = await cluster.vacate("repair", "delete", "--finished")
    assert deleted.out == f"repair {RULE}.dead deleted\n"

    # A command that fails ends the repair: it does not escalate.
    assert "exited with status 1" in (await until_phase(cluster, mute, "Failed")).status.failure
    assert shop.ran("mute", "tries") == ["restart-services"]
    assert not (await cluster.node("dead")).cordoned
    assert (await cluster.vacate("repair", "delete", shop.addresses["mute"])).status == 0
    await until_gone(cluster, mute)

    async def tidy():
        return not await leftovers(cluster.client)

    await stage.until(tidy, "both nodes to be given back")


async def test_a_running_job_and_a_protected_budget_each_postpone_the_drain(shop):
    cluster, client = shop.cluster, shop.cluster.client
    await shop.add_machine("a", cure="power-cycle")
    guarded = await cluster.add_namespace({"protected": "true"})
    await cluster.add(m.job("report"), m.pod("plain", "a"), m.budget("plain", minAvailable=1), running=2)
    await cluster.add(m.pod("vital", "a"), m.budget("vital", minAvailable=1), running=1, namespace=guarded)
    await shop.apply(evictionInterval="100ms")
    await shop.start()
    name = await shop.add("a")

    entry = await shop.until(name, lambda entry: entry.status.attempts >= 2 and entry.status.next_retry, "to back off")
    assert "report" in entry.status.failure
    assert len(await cluster.pods("a")) == 3

    (job,) = await cluster.pods(labels="app=report")
    await client.patch(PODS, job.name, {"metadata": {"annotations": m.behaviour(run_for="0s")}}, job.namespace)
    await shop.until(name, lambda entry: "vital" in entry.status.failure, "to give up on the protected pod")
    assert (await client.get(PODS, "vital", guarded)).healthy
    assert shop.ran("a") == ["restart-services"]

    await cluster.add(m.pod("vital-2", "b", labels={"app": "vital"}), namespace=guarded)
    await cluster.add_nodes("b")
    await until_phase(cluster, name, "Succeeded")
    assert await cluster.pods("a") == []  # the unprotected pod too, whose budget never had room
    assert shop.ran("a") == ["restart-services", "power-cycle", "mark-repaired"]


async def test_a_drain_postponed_before_any_step_gives_the_node_back_until_it_is_tried_again(shop):
    cluster, client = shop.cluster, shop.cluster.client
    await shop.add_machine("a", cure="power-cycle")
    await cluster.add(m.job("report"), running=1)
    await shop.apply(backoff="300s")
    without_first_step = [{"op": "remove", "path": "/spec/template/steps/0"}]
    await client.patch(RULES, RULE, without_first_step, style="application/json-patch+json")
    await shop.start()
    name = await shop.add("a")
    await shop.until(name, lambda entry: entry.status.next_retry, "to back off")

    async def tidy():
        return not await leftovers(client)

    await stage.until(tidy, "the node and its place to be given back")
    (job,) = await cluster.pods()
    await client.patch(PODS, job.name, {"metadata": {"annotations": m.behaviour(run_for="0s")}}, job.namespace)

    async def finished():
        return (await client.get(PODS, job.name, job.namespace)).finished

    await stage.until(finished, "the Job to finish")
    assert shop.ran("a") == []
    assert (await cluster.vacate("repair", "reset-backoff")).out == f"repair {name} tries again\n"
    await until_phase(cluster, name, "Succeeded")
    assert shop.ran("a") == ["power-cycle", "mark-repaired"]


async def test_a_disabled_queue_starts_nothing_and_loses_nothing(shop):
    cluster = shop.cluster
    await shop.add_machine("early", cure="power-cycle")
    await shop.add_machine("late", cure="restart-services")
    await shop.apply()
    shop.file("early", "hang.restart-services").touch()
    await shop.start()
    early = await shop.add("early")
    await shop.until_tried("early", "restart-services")

    assert (await cluster.vacate("repair", "disable")).out == f"rule {RULE} disabled\n"
    added = await cluster.vacate("repair", "add", "unhealthy", "late")
    assert added.status == 0 and "is disabled" in added.err
    shop.file("early", "hang.restart-services").unlink()
    for name in (early, f"{RULE}.late"):
        await shop.until(name, lambda entry: "suspend" in entry.status.waiting_for, "to say that it is suspended")
    assert f"Rule {RULE} is disabled." in (await cluster.vacate("repair", "list")).out
    assert (shop.ran("early", "tries"), shop.ran("late", "tries")) == (["restart-services"], [])

    # The switch is a field of the rule, so kubectl or a GitOps tool can turn it too.
    await cluster.client.patch(RULES, RULE, {"spec": {"trigger": {"repair": {"enabled": True}}}})
    for name in (early, f"{RULE}.late"):
        await until_phase(cluster, name, "Succeeded")
    assert shop.ran("early") == ["restart-services", "power-cycle", "mark-repaired"]


async def test_a_mistake_or_a_dry_run_queues_nothing(shop):
    cluster, client = shop.cluster, shop.cluster.client
    await shop.add_machine("a")
    await shop.add_machine("vm", kind="qemu")
    await shop.apply()
    mistakes = {
        ("add", "unhealthy", "192.0.2.99"): "Only machines that are nodes can be repaired",
        ("add", "unhealthy", "../a\x1b[2J"): r"no node has the name or address '../a\x1b[2J'",
        ("add", "unhealthy", "vm"): f"selects node vm. There are: {RULE} (machine-type=ipmi)",
        ("disable", "unhelthy"): "no rule has the operation 'unhelthy'. There are: unhealthy",
        ("delete",): "name the entries, or else pass --finished or --unfinished",
    }
    for words, message in mistakes.items():
        result = await cluster.vacate("repair", *words)
        assert result.status == 1 and message in result.err, words

    await client.patch(RULES, RULE, {"spec": {"dryRun": True}})
    dry = await cluster.vacate("repair", "add", "unhealthy", "a")
    assert dry.status == 0 and "would run on a: restart-services, then power-cycle, then reimage" in dry.out
    assert await client.list(MAINTENANCES) == []

    # Without a controller, an entry is still stored, switched and protected from a mistyped name.
    await client.patch(RULES, RULE, {"spec": {"dryRun": False}})
    name = await shop.add("a")
    await queue.switch(client, None, enabled=False)
    assert (await client.get(MAINTENANCES, name)).spec.suspend
    assert (await cluster.vacate("repair", "enable", "unhealthy")).out == f"rule {RULE} enabled\n"
    assert (await cluster.vacate("repair", "delete", "a", "vm")).status == 1
    assert not (await client.get(MAINTENANCES, name)).spec.suspend

    await start_controller(cluster)  # without the example's configuration
    status = await shop.until_rule(lambda status: status.conditions[0].status == "False")
    assert "must allowBudgetBypass" in status.conditions[0].message
    assert not any(node.cordoned for node in await client.list(NODES))


def node(name, *addresses, **labels):
    status = {"addresses": [{"address": address} for address in addresses]}
    return msgspec.convert({"metadata": {"name": name, "labels": labels}, "status": status}, Node)


def rule(name, operation="reset", steps=("reset",), **labels):
    template = {"steps": [{"action": step} for step in steps]}
    spec = {"nodeSelector": {"matchLabels": labels}, "trigger": {"repair": {"operation": operation}}}
    return msgspec.convert({"metadata": {"name": name}, "spec": spec | {"template": template}}, MaintenanceRule)


def outcome(choose):
    try:
        return choose().name
    except ConfigError as error:
        return str(error)


FLEET = [node("a", "10.0.0.1", "fd00::1", "10.9.9.9"), node("b", "a", "B.example", "10.9.9.9")]
TARGETS = {
    "a name comes before another node's hostname": ("a", "a"),
    "an address": ("10.0.0.1", "a"),
    "another spelling of an IPv6 address": ("FD00:0:0::0001", "a"),
    "a hostname in any case": ("b.EXAMPLE", "b"),
    "a shared address": ("10.9.9.9", "a, b share the address 10.9.9.9. Give the node's name"),
}


@pytest.mark.parametrize(("target", "expected"), TARGETS.values(), ids=TARGETS.keys())
def test_which_node_is_meant(target, expected):
    assert outcome(lambda: find_node(FLEET, target)) == expected


CHOICES = {
    "by machine type": ([rule("vm", type="qemu"), rule("metal", type="ipmi")], "metal"),
    "by operation": ([rule("wipe", "wipe"), rule("any")], "any"),
    "two fit": (
        [rule("any"), rule("metal", type="ipmi")],
        "rules any, metal all offer reset for node a. Narrow their nodeSelectors",
    ),
    "no steps": (
        [rule("idle", steps=())],
        "rule idle cannot be used: template.steps is empty, so nothing would be repaired",
    ),
    "no rules": ([], "no MaintenanceRule has a repair trigger. Apply one first"),
}


@pytest.mark.parametrize(("rules", "expected"), CHOICES.values(), ids=CHOICES.keys())
def test_which_rule_is_chosen(rules, expected):
    assert outcome(lambda: choose_rule(rules, "reset", node("a", type="ipmi"))) == expected


@pytest.mark.parametrize(("phase", "suspended"), [("Pending", True), ("Failed", True), ("Succeeded", False)])
def test_which_entries_a_disabled_rule_suspends(phase, suspended):
    entry = msgspec.convert({"metadata": {}, "spec": {"nodeName": "a"}, "status": {"phase": phase}}, Maintenance)
    assert (bool(suspension(entry, enabled=False)), suspension(entry, enabled=True)) == (suspended, "")
