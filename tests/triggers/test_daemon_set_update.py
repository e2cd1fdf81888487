"""The example rule, a real controller, and the real DaemonSet controller."""

import sys
from collections import defaultdict
from contextlib import asynccontextmanager

import pytest

from tests.support.controller import start_controller, until_phase
from tests.support.triggers import edit_rule, example, until_maintenance, until_node, until_rule
from tests.support.upgrades import requested_nodes, until_rule_status
from vacate.api.common import API_VERSION
from vacate.api.keys import ASKED, REQUESTED, RULE
from vacate.api.maintenance import MAINTENANCES
from vacate.kube.informer import Informer
from vacate.kube.kinds import DAEMON_SETS, NODES, PODS
from vacate.sandbox import manifests, stage
from vacate.sandbox.manifests import manifest

pytestmark = pytest.mark.usefixtures("controlled")

NIC = {"feature.node.kubernetes.io/pci-15b3.present": "true"}
STEM = "nvidia.com/ofed-driver-upgrade"
STATE = f"{STEM}-state"
ORDER = [
    "upgrade-required",
    "cordon-required",
    "drain-required",
    "pod-restart-required",
    "uncordon-required",
    "upgrade-done",
]


async def add_driver(cluster, running, strategy="OnDelete"):
    driver = manifests.daemon_set("mofed", labels={"version": "1"})
    driver["spec"]["updateStrategy"] = {"type": strategy}
    await cluster.add(driver, running=running)


async def publish(cluster, version, **behaviour):
    annotations = manifests.behaviour(**{"ready": None} | behaviour)
    template = {"metadata": {"labels": {"version": version}, "annotations": annotations}}
    await cluster.client.patch(DAEMON_SETS, "mofed", {"spec": {"template": template}}, cluster.namespace)


async def add_rule(cluster, *, parallel=1, trigger=None, drain=None, **spec):
    pool, rule = example("driver-update.yaml")
    pool["spec"]["maxUnavailable"] = parallel
    rule["spec"]["trigger"]["daemonSetUpdate"] |= {"namespace": cluster.namespace} | (trigger or {})
    rule["spec"]["template"]["drain"] |= drain or {}
    rule["spec"] |= spec
    await stage.create(cluster.client, pool)
    await stage.create(cluster.client, rule)


async def versions(cluster):
    return {pod.spec.node_name: pod.labels["version"] for pod in await cluster.pods(labels="app=mofed")}


async def until_states(cluster, **wanted):
    async def reached():
        found = {node.name: node.labels.get(STATE) for node in await cluster.client.list(NODES)}
        return all(found[name] == f"upgrade-{state}" for name, state in wanted.items())

    await stage.until(reached, f"the states {wanted}")


async def until_version(cluster, version, *names):
    async def updated():
        found = await versions(cluster)
        return all(found.get(name) == version for name in names)

    await stage.until(updated, f"version {version} on {names}")


async def until_updated(cluster, version, *names):
    await until_version(cluster, version, *names)
    await until_states(cluster, **dict.fromkeys(names, "done"))


class History:
    """Each node's state labels and cordons, in order, and the most nodes that were cordoned at once."""

    def __init__(self):
        self.states, self.cordons, self.most = defaultdict(list), defaultdict(list), 0

    @asynccontextmanager
    async def of(self, cluster):
        def changed(old, new):
            if old.labels.get(STATE) != new.labels.get(STATE):
                self.states[new.name].append(new.labels.get(STATE))
            if old.cordoned != new.cordoned:
                self.cordons[new.name].append(new.cordoned)
            self.most = max(self.most, sum(node.cordoned for node in nodes.values()))

        async with Informer(cluster.client, NODES) as nodes:
            with nodes.listen(changed):
                yield self
                latest = {node.name: node.cordoned for node in await cluster.client.list(NODES)}

                async def caught_up():
                    return latest == {node.name: node.cordoned for node in nodes.values()}

                await stage.until(caught_up, "the watch to catch up")


async def test_the_example_updates_one_node_at_a_time_and_honours_the_labels(cluster):
    await cluster.add_nodes("a", "b", labels=NIC)
    await cluster.add_nodes("skipped", labels=NIC | {f"{STEM}.skip": "true"})
    await cluster.add_nodes("other")
    slow = manifests.behaviour(stop_after="1s")
    await cluster.add(
        manifests.pod("app", "a", annotations=slow, volumes=[{"name": "tmp", "emptyDir": {}}]),
        manifests.pod("exempt", "a", labels={f"{STEM}-drain.skip": "true"}),
    )
    await add_driver(cluster, running=6)
    await add_rule(cluster)
    await start_controller(cluster)
    await until_states(cluster, a="done", b="done", skipped="done")
    assert await requested_nodes(cluster) == []

    async with History().of(cluster) as history:
        await publish(cluster, "2", start_after="1s")
        await until_updated(cluster, "2", "a", "b")
    assert history.most == 1
    assert history.cordons == {"a": [True, False], "b": [True, False]}
    seen = history.states["a"]
    assert seen == [state for state in ORDER if state in seen]
    assert {"upgrade-required", "drain-required", "pod-restart-required"} <= set(seen)
    assert (history.states["skipped"], history.states["other"]) == (["upgrade-required"], [])
    assert await versions(cluster) == {"a": "2", "b": "2", "skipped": "1", "other": "1"}
    assert [pod.name for pod in await cluster.pods(labels="app!=mofed")] == ["exempt"]

    await cluster.patch_node("skipped", {"metadata": {"labels": {f"{STEM}.skip": None}}})
    await until_updated(cluster, "2", "skipped")

    # A request by hand drains a node that is up to date, once.
    await cluster.add(manifests.pod("late", "b"), running=6)
    await cluster.patch_node("b", {"metadata": {"annotations": {f"{STEM}-requested": "true"}}})
    await until_maintenance(
        cluster, "ofed.b", lambda m: "requested" in m.spec.reason and m.status.phase == "Succeeded", "done again"
    )
    assert not await cluster.client.find(PODS, "late", cluster.namespace)
    assert f"{STEM}-requested" not in (await cluster.node("b")).annotations


async def test_a_broken_driver_halts_the_rollout_and_a_corrected_one_resumes_it(cluster):
    await cluster.add_nodes("a", labels=NIC)
    await cluster.add_nodes("b", "c", labels=NIC | {f"{STEM}.skip": "true"})
    await add_driver(cluster, running=3)
    await add_rule(cluster, parallel=3, trigger={"readyTimeout": "3s"})
    controller = await start_controller(cluster, "--lease-duration=3s")

    async with History().of(cluster) as history:
        await publish(cluster, "2", ready="false")
        assert "did not come up on a" in await until_rule(cluster, "ofed", "Halted")
        # The pool has room for the others, so only the halt keeps them back, across a restart too.
        await controller.command.kill()
        for name in "bc":
            await cluster.patch_node(name, {"metadata": {"labels": {f"{STEM}.skip": None}}})
        await start_controller(cluster, "--lease-duration=3s")
        for name in "bc":
            waiting = await until_maintenance(cluster, f"ofed.{name}", lambda m: m.status.waiting_for, "waiting")
            assert (waiting.spec.suspend, waiting.status.admitted_at) == (True, None)
        await until_states(cluster, a="failed", b="required", c="required")

        await publish(cluster, "3", ready="false")
        await until_maintenance(cluster, "ofed.a", lambda m: m.status.observed_retry, "resumed")
        await until_phase(cluster, "ofed.a", "Failed")
        await until_version(cluster, "3", "a")
        assert await versions(cluster) == {"a": "3", "b": "1", "c": "1"}
        assert history.cordons == {"a": [True]}

        await publish(cluster, "4")
        await until_updated(cluster, "4", "a", "b", "c")
    assert history.cordons == {name: [True, False] for name in "abc"}
    await until_rule(cluster, "ofed", "Running")


async def test_a_halt_outlives_the_node_until_the_daemon_set_changes(cluster):
    await cluster.add_nodes("a", labels=NIC)
    await cluster.add_nodes("b", labels=NIC | {f"{STEM}.skip": "true"})
    await add_driver(cluster, running=2)
    await add_rule(cluster, parallel=3, trigger={"readyTimeout": "2s"})
    await start_controller(cluster)
    await publish(cluster, "2", ready="false")
    await until_rule(cluster, "ofed", "Halted")

    await cluster.client.delete(NODES, "a")  # as an autoscaler does with an empty node
    await until_maintenance(cluster, "ofed.a", lambda m: not m.status.admitted_at, "without its slot")
    await cluster.patch_node("b", {"metadata": {"labels": {f"{STEM}.skip": None}}})
    waiting = await until_maintenance(cluster, "ofed.b", lambda m: m.status.waiting_for, "waiting")
    assert (waiting.spec.suspend, waiting.status.admitted_at) == (True, None)

    await publish(cluster, "3")
    await until_phase(cluster, "ofed.b", "Succeeded")
    await until_rule(cluster, "ofed", "Running")


async def test_a_request_that_an_earlier_release_suspended_is_resumed_and_a_paused_one_is_not(cluster):
    await cluster.add_nodes("halted", "paused", labels=NIC)
    await add_driver(cluster, running=2)
    await publish(cluster, "2")
    trigger = {"daemonSetUpdate": {"namespace": cluster.namespace, "name": "mofed"}}
    await stage.create(cluster.client, manifest(API_VERSION, "MaintenanceRule", "r", spec={"trigger": trigger}))
    step = {"action": "restart-daemonset-pod", "daemonSet": trigger["daemonSetUpdate"]}
    for node, digest in {"halted": "a08a3ba0ac10b1e4", "paused": "03c639b0ff2bcffc"}.items():  # with suspend; without
        body = manifest(
            API_VERSION, "Maintenance", f"r.{node}", spec={"nodeName": node, "suspend": True, "steps": [step]}
        )
        body["metadata"] |= {"labels": {RULE: "r"}, "annotations": {ASKED: digest, REQUESTED: "true"}}
        await stage.create(cluster.client, body)
    await start_controller(cluster)
    await until_phase(cluster, "r.halted", "Succeeded")
    assert (await cluster.client.get(MAINTENANCES, "r.paused")).spec.suspend


async def test_a_rollback_restores_the_failed_node_and_spares_the_rest(cluster):
    await cluster.add_nodes("a", "b", labels=NIC)
    await add_driver(cluster, running=2)
    verdict = cluster.home / "valid"
    check = [sys.executable, "-c", "import os, sys; sys.exit(not os.path.exists(sys.argv[1]))", str(verdict)]
    validation = {"action": "validate", "within": "2s", "interval": "200ms"}
    await add_rule(cluster, trigger={"validation": validation}, drain={"enabled": False})
    await cluster.add(manifests.pod("app-a", "a"), manifests.pod("app-b", "b"), running=4)
    await start_controller(cluster, config={"actions": {"validate": {"command": check}}})

    async with History().of(cluster) as history:
        await publish(cluster, "2")
        await until_rule(cluster, "ofed", "Halted")
        (failed,) = (name for name, version in (await versions(cluster)).items() if version == "2")
        verdict.touch()
        await publish(cluster, "1")
        await until_updated(cluster, "1", "a", "b")
    assert history.cordons == {failed: [True, False]}
    assert "validation-required" in history.states[failed]
    assert await requested_nodes(cluster) == [failed]
    assert len(await cluster.pods(labels="app!=mofed")) == 2


async def test_a_failed_drain_keeps_the_old_driver_and_a_slow_driver_frees_its_node(cluster):
    await cluster.add_nodes("a", labels=NIC)
    await cluster.add(manifests.pod("bare", "a", labels={"nic": "used"}), manifests.pod("bystander", "a"))
    await add_driver(cluster, running=3)
    await add_rule(cluster, trigger={"readyTimeout": "2s"}, drain={"force": False, "podSelector": "nic=used"})
    await start_controller(cluster)

    await publish(cluster, "2", ready="false")
    assert "vacate retry ofed.a" in await until_rule(cluster, "ofed", "NodeStuck")
    await until_states(cluster, a="failed")
    assert (await versions(cluster), (await cluster.node("a")).cordoned) == ({"a": "1"}, True)

    await edit_rule(cluster, "ofed", template={"drain": {"force": True}})
    await until_maintenance(cluster, "ofed.a", lambda m: m.spec.drain.force, "the new template")
    await cluster.client.patch(MAINTENANCES, "ofed.a", {"metadata": {"annotations": {"vacate.dev/retry": "1"}}})
    await until_rule(cluster, "ofed", "Halted")
    assert [pod.name for pod in await cluster.pods(labels="app!=mofed")] == ["bystander"]

    await until_version(cluster, "2", "a")
    (slow,) = await cluster.pods(labels="app=mofed")
    ready = {"metadata": {"annotations": manifests.behaviour(ready="true")}}
    await cluster.client.patch(PODS, slow.name, ready, slow.namespace)
    await until_updated(cluster, "2", "a")
    assert [pod.uid for pod in await cluster.pods(labels="app=mofed")] == [slow.uid]
    assert not (await cluster.node("a")).cordoned


async def test_a_rule_says_what_is_wrong_and_a_dry_run_changes_nothing(cluster):
    await cluster.add_nodes("a", labels=NIC)
    await add_rule(cluster, dryRun=True)
    await start_controller(cluster)
    assert "mofed does not exist" in await until_rule(cluster, "ofed", "DaemonSetMissing")
    await add_driver(cluster, running=1, strategy="RollingUpdate")
    assert "OnDelete" in await until_rule(cluster, "ofed", "NotOnDelete")

    strategy = {"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": None}}}
    await cluster.client.patch(DAEMON_SETS, "mofed", strategy, cluster.namespace)
    await publish(cluster, "2")
    await until_rule_status(cluster, "ofed", lambda status: status.would_request == "a", "would ask for a")
    assert (await requested_nodes(cluster), await versions(cluster)) == ([], {"a": "1"})
    assert STATE not in (await cluster.node("a")).labels

    await edit_rule(cluster, "ofed", dryRun=False, trigger={"daemonSetUpdate": {"driver": None}})
    await until_phase(cluster, "ofed.a", "Succeeded")
    assert await versions(cluster) == {"a": "2"}
    assert not any(key.startswith("nvidia.com/") for key in (await cluster.node("a")).labels)


async def test_a_driver_that_waits_for_a_safe_load_gets_a_drain_and_its_uncordon_is_undone(cluster):
    waits = f"{STEM}.driver-wait-for-safe-load"
    await cluster.add_nodes("a", labels=NIC)
    await cluster.add(manifests.pod("app", "a"), running=1)
    driver = manifests.daemon_set("mofed", annotations=manifests.behaviour(ready="false"))
    driver["spec"]["updateStrategy"] = {"type": "OnDelete"}
    await cluster.add(driver)
    await add_rule(cluster)
    await start_controller(cluster)

    async def next_pod(*earlier):
        async def found():
            pods = await cluster.pods(labels="app=mofed")
            return next((pod for pod in pods if pod.spec.node_name and pod.uid not in earlier), None)

        return await stage.until(found, "a driver pod")

    # As the init containers of NVIDIA's drivers do: one annotates its node and blocks, and one uncordons it.
    first = await next_pod()
    await cluster.patch_node("a", {"metadata": {"annotations": {waits: "true"}}})
    second = await next_pod(first.uid)
    await cluster.patch_node("a", {"metadata": {"annotations": {waits: "true"}}, "spec": {"unschedulable": False}})
    await until_node(cluster, "a", lambda node: node.cordoned and waits not in node.annotations)
    assert await cluster.pods(labels="app!=mofed") == []
    await cluster.steer_pod(second.name, ready="true")
    await until_phase(cluster, "ofed.a", "Succeeded")
    assert not (await cluster.node("a")).cordoned


async def test_an_operator_that_removes_the_state_label_is_not_fought(cluster):
    await cluster.add_nodes("a", labels=NIC)
    await add_driver(cluster, running=1)
    await add_rule(cluster)
    await start_controller(cluster)
    for _ in range(2):
        await until_states(cluster, a="done")
        await cluster.patch_node("a", {"metadata": {"labels": {STATE: None}}})
    assert "publishState" in await until_rule(cluster, "ofed", "StateLabelRemoved")
    await publish(cluster, "2")
    await until_phase(cluster, "ofed.a", "Succeeded")
    assert STATE not in (await cluster.node("a")).labels

    await edit_rule(cluster, "ofed", trigger={"daemonSetUpdate": {"publishState": False}})
    await until_rule(cluster, "ofed", "Running")
    assert STATE not in (await cluster.node("a")).labels


async def test_a_selector_follows_a_daemon_set_for_each_kernel(cluster):
    for running, kernel in enumerate(("k1", "k2"), 1):
        await cluster.add_nodes(kernel, labels=NIC)
        driver = manifests.daemon_set(f"mofed-{kernel}", nodeSelector={"kubernetes.io/hostname": kernel})
        driver["metadata"]["labels"] = {"nvidia.com/ofed-driver": ""}
        driver["spec"]["updateStrategy"] = {"type": "OnDelete"}
        await cluster.add(driver, running=running)
    await add_rule(cluster, trigger={"name": None, "selector": {"matchLabels": {"nvidia.com/ofed-driver": ""}}})
    await start_controller(cluster)
    update = {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}
    await cluster.client.patch(DAEMON_SETS, "mofed-k2", update, cluster.namespace)
    done = await until_phase(cluster, "ofed.k2", "Succeeded")
    assert (done.spec.steps[0].daemon_set.name, await requested_nodes(cluster)) == ("mofed-k2", ["k2"])
    await until_states(cluster, k1="done", k2="done")
