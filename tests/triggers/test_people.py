"""Rules and rolls give way to what people hold and pause."""

from tests.support.actions import Actions, steps
from tests.support.controller import add_pool, request, start_controller, until_gone, until_phase
from tests.support.maintenances import cordoned, release, until_reason
from tests.support.triggers import add_rule, edit_rule, until_maintenance, until_rule
from vacate.api.pool import POOLS
from vacate.api.rule import RolloutStatus


async def test_no_rule_touches_a_machine_that_a_person_holds(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("asked", "drained", "free")
    await add_pool(cluster, "all", maxUnavailable=3)
    await start_controller(cluster, config=actions.config("reboot", "off"))
    await request(cluster, "bios", "asked", requestor="ann", reason="BIOS flash")
    assert (await cluster.vacate("drain", "drained", "--reason", "new DIMMs")).status == 0
    await until_phase(cluster, "bios", "Drained")

    await add_rule(cluster, "os", {"rollout": {"version": "2"}}, template={"steps": steps("reboot")})
    wait = (
        await until_reason(cluster, (await until_maintenance(cluster, "os.asked")).name, "HeldByPerson")
    ).waiting_for
    assert "ann holds node asked (BIOS flash), until `vacate release bios`" in wait
    await until_maintenance(cluster, "os.drained", lambda item: "(new DIMMs)" in item.status.waiting_for)

    await cluster.power_off("drained")
    fence = {"steps": steps("off", "out-of-service", needsDrain=False)}
    await add_rule(cluster, "fence", {"condition": {"type": "Ready", "status": "Unknown"}}, template=fence)
    await until_maintenance(cluster, "fence.drained", lambda item: "(new DIMMs)" in item.status.waiting_for)
    assert actions.ran == ["reboot free"]

    await cluster.power_on("drained")
    await release(cluster, "bios")
    assert (await cluster.vacate("uncordon", "drained")).status == 0
    await until_rule(cluster, "os", active=0, rollout=RolloutStatus(version="2", done=3, total=3))
    assert sorted(actions.ran) == ["reboot asked", "reboot drained", "reboot free"]


async def test_a_roll_leaves_a_held_node_unless_its_holder_names_it(cluster):
    actions = Actions(cluster)
    await cluster.add_nodes("a", "held", labels={"pool": "x"})
    assert (await cluster.vacate("cordon", "held", "--reason", "memory test running")).status == 0
    flags, command = ("--name=patch", "--max-unavailable=2", "--ready-timeout=3s"), actions.command("patch")

    rehearsed = await cluster.vacate("roll", "-l", "pool=x", "--dry-run", "-o=json", *flags, "--", *command)
    assert [line["node"] for line in rehearsed.json_lines if line["type"] == "rehearsed"] == ["a", "held"]
    selected = await cluster.vacate("roll", "-l", "pool=x", *flags, "--", *command)
    assert selected.status == 4 and "holds node held (memory test running)" in selected.err
    assert actions.ran == ["patch a"]

    colleague = await cluster.user(("", "nodes pods pods/eviction", "get list watch patch create"))
    named = await cluster.vacate("roll", "held", *flags, "--", *command, kubeconfig=colleague)
    assert named.status == 4 and "memory test running" in named.err
    assert (await cluster.vacate("roll", "held", *flags, "--", *command)).status == 0
    assert (actions.ran, await cordoned(cluster)) == (["patch a", "patch held"], ["held"])


async def test_a_dry_run_withdraws_what_is_queued_and_a_pause_outlasts_a_new_version(controlled):
    cluster, actions = controlled, Actions(controlled)
    await cluster.add_nodes("a", "b")
    await add_pool(cluster, "all", maxUnavailable=2, paused=True)
    template = {"steps": steps("upgrade")}
    await add_rule(cluster, "os", {"rollout": {"version": "1", "canary": 0}}, template=template)
    await start_controller(cluster, config=actions.config(upgrade="{node} {version}"))
    for name in "ab":
        await until_phase(cluster, f"os.{name}", "Pending")
    assert (await cluster.vacate("pause", "maintenance/os.a")).status == 0

    await edit_rule(cluster, "os", dryRun=True)
    await until_gone(cluster, "os.b")
    await cluster.client.patch(POOLS, "all", {"spec": {"paused": False}})
    await edit_rule(cluster, "os", dryRun=False, trigger={"rollout": {"version": "2"}})
    await until_phase(cluster, "os.b", "Succeeded")
    assert actions.ran == ["upgrade b 2"]

    assert (await cluster.vacate("resume", "maintenance/os.a")).status == 0
    await until_rule(cluster, "os", active=0, rollout=RolloutStatus(version="2", done=2, total=2))
    assert actions.ran == ["upgrade b 2", "upgrade a 2"]
