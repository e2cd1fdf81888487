"""Pools and the ledger, on the real control plane."""

import asyncio
import json
from datetime import datetime, timedelta

from tests.support.controller import add_pool, request, start_controller, until_phase
from tests.support.maintenances import change, cordoned, release, until_reason, until_status, until_waiting
from tests.support.triggers import apply_example
from vacate.api.keys import HELD_BY, NAMESPACE, PAUSE_REASON, PAUSED_BY, PAUSED_NOW, RETRY
from vacate.api.maintenance import MAINTENANCES
from vacate.api.pool import POOLS
from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.kube.kinds import CONFIG_MAPS, NODES
from vacate.maintenance.admission.ledger import NAME
from vacate.nodes.cordon import hold, local_holder
from vacate.sandbox import manifests as m
from vacate.sandbox import stage


def group(name):
    return {"matchLabels": {"group": name}}


async def patch_pool(cluster, name, **spec):
    await cluster.client.patch(POOLS, name, {"spec": spec})


async def test_the_queue_goes_by_priority_zone_and_pdbs_and_names_what_fills_the_pool(controlled):
    cluster = controlled
    await cluster.add_nodes("east-1", "east-2", "east-3", labels={"zone": "east"})
    await cluster.add_nodes("west-1", "sick", labels={"zone": "west"})
    await cluster.add(m.deployment("db", affinity=m.prefer("east-1")), m.budget("db", minAvailable=1), running=1)
    await cluster.power_off("sick")
    await add_pool(cluster, "all", maxUnavailable="60%", topologyKey="zone", paused=True)
    await start_controller(cluster)
    for name in ("west-1", "east-1", "east-2"):
        await request(cluster, name, name)
    await request(cluster, "east-3", "east-3", priority=5)
    for name in ("west-1", "east-1", "east-2", "east-3"):
        await until_waiting(cluster, name, "pool all is paused")

    await patch_pool(cluster, "all", paused=False)

    # east-3 has priority, which settles the zone; east-2 passes east-1, whose PDB allows no disruption.
    await until_waiting(
        cluster, "east-1", "pool all is full (3 of 3 unavailable; held: east-2, east-3; NotReady: sick)"
    )
    assert await cordoned(cluster) == ["east-2", "east-3"]
    await release(cluster, "east-1")
    await release(cluster, "east-2")
    await until_waiting(cluster, "west-1", "pool all is working in zone=east")
    await release(cluster, "east-3")
    await until_phase(cluster, "west-1", "Drained")

    async def counted():
        status = (await cluster.client.get(POOLS, "all")).status
        return (status.nodes, status.limit, status.held, status.unavailable, status.queued) == (5, 3, 1, 2, 0)

    await stage.until(counted, "the pool's status")


async def test_intervals_windows_and_gates_hold_across_a_restart(controlled, tmp_path):
    cluster, healthy = controlled, tmp_path / "healthy"
    in_six_hours = (utcnow() + timedelta(hours=6)).hour
    pools = {
        "spaced": {"minInterval": "1h"},
        "cooled": {"cooldown": "1h"},
        "gated": {"gate": "storage"},
        "nightly": {"windows": [{"schedule": "* * * * *", "duration": "2m", "timeZone": "Asia/Tokyo"}]},
        "broken": {"windows": [{"schedule": "0 25 * * *", "duration": "1h"}]},
    }
    for name, spec in pools.items():
        await cluster.add_nodes(f"{name}-1", f"{name}-2", labels={"group": name})
        await add_pool(cluster, name, maxUnavailable=2, nodeSelector=group(name), **spec)
    config = {"actions": {"storage": {"command": ["test", "-e", str(healthy)]}}}
    first = await start_controller(cluster, "--lease-duration=3s", config=config)
    for name in pools:
        await request(cluster, f"{name}-1", f"{name}-1")
    for name in ("spaced", "cooled", "nightly"):
        await until_phase(cluster, f"{name}-1", "Drained")
    await release(cluster, "cooled-1")
    await until_waiting(cluster, "gated-1", "the gate storage of pool gated has not passed: the command exited")
    await until_waiting(cluster, "broken-1", "pool broken cannot be used: '0 25 * * *' is not a cron schedule")
    await patch_pool(cluster, "nightly", windows=[{"schedule": f"0 {in_six_hours} * * *", "duration": "1h"}])

    await first.command.kill()
    await start_controller(cluster, "--lease-duration=3s", config=config)
    for name in ("spaced", "cooled", "nightly"):
        await request(cluster, f"{name}-2", f"{name}-2")

    await until_waiting(cluster, "spaced-2", "within its minInterval of 1h")
    await until_waiting(cluster, "cooled-2", "within its cooldown of 1h")
    assert (await until_waiting(cluster, "nightly-2", "next window")).expected_start.hour == in_six_hours
    assert await cordoned(cluster) == ["nightly-1", "spaced-1"]  # work in progress goes on
    assert (await cluster.client.get(POOLS, "broken")).status.conditions[0].reason == "Invalid"
    healthy.touch()
    await patch_pool(cluster, "spaced", minInterval="1s")
    await patch_pool(cluster, "nightly", windows=pools["nightly"]["windows"])
    for name in ("gated-1", "spaced-2", "nightly-2"):
        await until_phase(cluster, name, "Drained")


async def test_control_plane_nodes_go_one_at_a_time_and_only_while_the_others_are_ready(controlled):
    cluster = controlled
    await cluster.add_nodes("cp-1", "cp-2", "cp-3", labels={"node-role.kubernetes.io/control-plane": ""})
    await cluster.add_nodes("w-1", "w-2", "w-3")
    await add_pool(cluster, "all", maxUnavailable="50%")
    await start_controller(cluster)
    await request(cluster, "cp-1", "cp-1")
    await until_phase(cluster, "cp-1", "Drained")
    await request(cluster, "cp-2", "cp-2", cordon="Immediately")
    await request(cluster, "w-1", "w-1")

    await until_phase(cluster, "w-1", "Drained")  # not held up by the request before it
    await until_waiting(cluster, "cp-2", "go one at a time; in progress: cp-1")
    await cluster.power_off("cp-3")
    await release(cluster, "cp-1")
    await until_waiting(cluster, "cp-2", "only while the others are Ready; NotReady: cp-3")
    await request(cluster, "cp-3", "cp-3")
    await until_phase(cluster, "cp-3", "Drained")  # a broken node can still be repaired


async def test_a_stalled_watch_admits_nothing_that_the_real_state_forbids(controlled, proxy):
    cluster, flowing = controlled, asyncio.Event()
    await cluster.add_nodes("a", "b")

    async def stall_nodes(call):
        return await call.forward(flowing.wait) if call.is_watch and call.path.endswith("/nodes") else None

    proxy.fault = stall_nodes
    await start_controller(cluster, proxy=proxy)
    await request(cluster, "nowhere", "nowhere")
    await until_waiting(cluster, "nowhere", "does not exist")  # so it has listed the nodes
    await cluster.patch_node("b", {"spec": {"unschedulable": True}})

    await request(cluster, "a", "a")

    await until_waiting(cluster, "a", "view of the cluster to catch up")
    flowing.set()
    await until_waiting(cluster, "a", "is full (1 of 1 unavailable; cordoned: b)")
    assert await cordoned(cluster) == ["b"]

    async def tidy():
        return HELD_BY not in (await cluster.client.get(NODES, "a")).annotations

    await stage.until(tidy, "the probe to be removed")


async def test_a_deleted_ledger_is_rebuilt_and_an_unreadable_pool_admits_nothing(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b")
    first = await start_controller(cluster, "--lease-duration=3s")
    await request(cluster, "a", "a")
    await until_phase(cluster, "a", "Drained")
    await first.command.kill()
    await cluster.client.delete(CONFIG_MAPS, NAME, NAMESPACE)
    await request(cluster, "b", "b")

    await start_controller(cluster, "--lease-duration=3s")

    await until_waiting(cluster, "b", "is full (1 of 1 unavailable; held: a)")
    places = json.loads((await cluster.client.get(CONFIG_MAPS, NAME, NAMESPACE)).data["ledger"])["places"]
    assert [place["node"] for place in places.values()] == ["a"]
    await add_pool(
        cluster, "odd", maxUnavailable=2, nodeSelector={"matchExpressions": [{"key": "k", "operator": "In"}]}
    )
    status = await until_status(cluster, "b", lambda status: "pool odd cannot be used" in status.waiting_for)
    assert status.condition("Admitted").reason == "PoolInvalid"


async def test_while_held_labels_move_a_node_neither_out_of_its_pool_nor_into_an_actions_reach(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b", labels={"group": "db"})
    await add_pool(cluster, "db", maxUnavailable=1, nodeSelector=group("db"))
    wipe = {"command": ["true"], "nodeSelector": group("scratch")}
    await start_controller(cluster, config={"actions": {"wipe": wipe}})
    await request(cluster, "a", "a", whileHeld={"labels": {"group": "scratch"}})
    await until_phase(cluster, "a", "Drained")

    await request(cluster, "b", "b")
    await request(cluster, "wipe", "a", steps=[{"action": "wipe"}])

    await until_waiting(cluster, "b", "pool db is full (1 of 1 unavailable; held: a)")
    await until_waiting(cluster, "wipe", "action wipe may not run on a")


async def test_a_failed_step_halts_the_same_update_in_its_pools_until_it_is_retried(controlled, tmp_path):
    cluster, log, fixed = controlled, tmp_path / "log", tmp_path / "fixed"
    await cluster.add_nodes("a", "admitted", "queued", "newer", "repaired", labels={"group": "x"})
    await cluster.add_nodes("other-pool")
    await add_pool(cluster, "x", maxUnavailable=5, nodeSelector=group("x"))
    script = 'echo "$VACATE_NODE" >> "$0"; test "$VACATE_NODE" != a -o -e "$1"'
    await start_controller(
        cluster, config={"actions": {"patch": {"command": ["sh", "-c", script, str(log), str(fixed)]}}}
    )
    update = {"steps": [{"action": "patch"}], "version": "1", "canary": 0}
    await request(cluster, "admitted", "admitted", drain={"delay": "1h"}, **update)
    await until_phase(cluster, "admitted", "Draining")
    await request(cluster, "a", "a", **update)
    await until_phase(cluster, "a", "Failed")

    await change(cluster, "admitted", spec={"drain": {"delay": "0s"}})
    await request(cluster, "queued", "queued", **update)
    await request(cluster, "newer", "newer", **update | {"version": "2"})
    await request(cluster, "repaired", "repaired", **update | {"class": "Repair"})
    await request(cluster, "other-pool", "other-pool", **update)

    await until_reason(cluster, "queued", "Halted")
    await until_reason(cluster, "admitted", "Halted")
    for name in ("newer", "repaired", "other-pool"):
        await until_phase(cluster, name, "Succeeded")
    assert sorted(log.read_text().split()) == ["a", "newer", "other-pool", "repaired"]
    fixed.touch()
    await change(cluster, "a", metadata={"annotations": {RETRY: "1"}})
    for name in ("a", "admitted", "queued"):
        await until_phase(cluster, name, "Succeeded")


async def test_exclusive_holders_pauses_and_the_emergency_stop_keep_new_work_off_a_held_node(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "early", "spot")
    await add_pool(cluster, "all", maxUnavailable=1)
    await start_controller(cluster, config={"allowDeadline": True})
    await request(cluster, "first", "a", exclusive=True)
    await until_phase(cluster, "first", "Drained")
    await request(cluster, "second", "a")
    await request(cluster, "alone", "a", exclusive=True)
    await until_reason(cluster, "second", "Exclusive")

    why = {PAUSED_BY: "ann", PAUSE_REASON: "incident 7"}
    await cluster.client.patch(POOLS, "all", {"metadata": {"annotations": why}, "spec": {"paused": True}})
    await change(cluster, "first", spec={"exclusive": False})
    assert "by ann (incident 7)" in (await until_reason(cluster, "second", "Paused")).waiting_for
    await cluster.client.patch(POOLS, "all", {"metadata": {"annotations": {PAUSED_NOW: "true"}}})
    await until_waiting(cluster, "second", "emergency stop")
    await request(cluster, "early", "early", cordon="Immediately")
    await request(cluster, "spot", "spot", deadline="1h")
    for name in ("early", "spot"):
        await until_waiting(cluster, name, "emergency stop by ann (incident 7)")
    assert await cordoned(cluster) == ["a"]

    await cluster.client.patch(POOLS, "all", {"metadata": {"annotations": None}, "spec": {"paused": False}})
    for name in ("second", "spot"):
        await until_phase(cluster, name, "Drained")
    await until_status(cluster, "early", lambda status: status.cordoned_at and not status.admitted_at)
    await until_reason(cluster, "alone", "Exclusive")


async def test_an_early_cordon_does_not_get_its_own_request_past_unavailable_nodes(controlled):
    cluster = controlled
    await cluster.add_nodes("a", "b", "leaving")
    await cluster.patch_node(
        "leaving", {"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}}
    )
    await start_controller(cluster)
    for name in "ab":
        await request(cluster, name, name, cordon="Immediately")
        await until_status(cluster, name, lambda status: status.cordoned_at and "leaving" in status.waiting_for)
    await until_status(cluster, "b", lambda status: "cordoned" not in status.waiting_for)
    assert [item.status.admitted_at for item in await cluster.client.list(MAINTENANCES)] == [None, None]

    await cluster.patch_node("leaving", {"spec": {"taints": None}})

    await until_phase(cluster, "a", "Drained")
    await until_waiting(cluster, "b", "held: a")


async def test_a_control_plane_node_starts_no_work_once_another_has_failed_during_its_drain(controlled):
    cluster = controlled
    await cluster.add_nodes("etcd-1", "etcd-2", labels={"node-role.kubernetes.io/etcd": "true"})
    await start_controller(cluster, config={"actions": {"patch": {"command": ["true"]}}})
    await request(cluster, "patch", "etcd-1", drain={"delay": "1h"}, steps=[{"action": "patch"}])
    await until_phase(cluster, "patch", "Draining")
    await cluster.power_off("etcd-2")
    await request(cluster, "witness", "etcd-2")
    await until_reason(cluster, "witness", "PoolFull")
    await release(cluster, "witness")

    await change(cluster, "patch", spec={"drain": {"delay": "0s"}})

    assert (await until_waiting(cluster, "patch", "etcd-2")).steps[0].attempt == 0
    await hold(cluster.client, await cluster.node("etcd-2"), local_holder("roll-kernel"))
    await cluster.power_on("etcd-2")
    await until_waiting(cluster, "patch", "in progress: etcd-2")
    await cluster.patch_node("etcd-2", {"spec": {"unschedulable": None}})
    await until_phase(cluster, "patch", "Succeeded")


async def test_the_example_lets_a_repair_through_a_freeze_and_keeps_it_a_slot(controlled):
    cluster, now = controlled, utcnow()
    await cluster.add_nodes("a", "b", "c", "disk-1", "disk-2")
    await apply_example(cluster, "planned-and-repairs.yaml")
    freeze = {"from": timestamp(now - timedelta(days=1)), "until": timestamp(now + timedelta(days=1))}
    await patch_pool(cluster, "workers", freezes=[freeze])
    await start_controller(cluster)
    for name in "abc":
        await request(cluster, name, name)
    assert (await until_reason(cluster, "a", "OutsideWindow")).expected_start >= datetime.fromisoformat(freeze["until"])
    await request(cluster, "disk-1", "disk-1", **{"class": "Repair"})
    await until_phase(cluster, "disk-1", "Drained")
    await release(cluster, "disk-1")

    await patch_pool(cluster, "workers", freezes=None, windows=None, minInterval="1ms")

    await until_reason(cluster, "c", "Reserved")
    await request(cluster, "disk-2", "disk-2", **{"class": "Repair"})
    for name in ("a", "b", "disk-2"):
        await until_phase(cluster, name, "Drained")
    assert await cordoned(cluster) == ["a", "b", "disk-2"]
    for bad, field in (
        ("{repairs: {bypass: [Limit]}}", "spec.repairs.bypass[0]"),
        ("{repairs: {reserve: -1}}", "spec.repairs.reserve"),
        ("{freezes: [{from: 2030-12-20T00:00:00, until: '2031-01-03T00:00:00Z'}]}", "spec.freezes[0].from"),
    ):
        refused = await cluster.kubectl("patch", "maintenancepool", "workers", "--type=merge", "-p", f"spec: {bad}")
        assert refused.status == 1 and field in refused.err


async def test_a_node_without_a_preflight_blocker_goes_first(controlled):
    cluster = controlled
    await cluster.add_nodes("blocked", "free")
    await cluster.add(m.pod("bare", "blocked"), running=1)
    await add_pool(cluster, "all", maxUnavailable=1, paused=True)
    await start_controller(cluster)
    for name in ("blocked", "free"):
        await request(cluster, name, name)
        await until_reason(cluster, name, "Paused")

    await patch_pool(cluster, "all", paused=False)

    await until_phase(cluster, "free", "Drained")
    assert (await until_reason(cluster, "blocked", "PoolFull")).attempts == 0
