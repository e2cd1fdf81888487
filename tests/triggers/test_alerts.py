"""The alert trigger, from the HTTP request to the drained node."""

import asyncio
import io
import json
import ssl
from contextlib import asynccontextmanager
from datetime import timedelta

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.alertmanager import Alertmanager
from tests.support.cluster import Cluster
from tests.support.controller import prepare, start_controller, until_gone, until_phase
from tests.support.triggers import (
    add_rule,
    apply_example,
    edit_rule,
    requested,
    until_event,
    until_maintenance,
    until_rule,
)
from vacate.api.maintenance import MAINTENANCES
from vacate.api.rule import RULES
from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.errors import ConfigError
from vacate.kube.kinds import NODES
from vacate.kube.kubeconfig import ConnectOptions
from vacate.sandbox import manifests as m
from vacate.sandbox import stage
from vacate.sandbox.plane import Sandbox
from vacate.triggers.alerts import receiver
from vacate.triggers.alerts.decide import firing_of
from vacate.triggers.alerts.payload import MAX_BYTES

TOKEN = "open-sesame"
DISK = {"alert": {"matchLabels": {"alertname": "Disk"}, "whenResolved": "Release"}}


@pytest.fixture
def token_file(tmp_path):
    path = tmp_path / "alert-token"
    path.write_text(TOKEN + "\n")
    return path


@asynccontextmanager
async def replica(kubeconfig, token_file, clusters_dir=""):
    """The endpoint alone, with no leader anywhere. Yields its base URL."""
    async with receiver(ConnectOptions(kubeconfig=str(kubeconfig)), str(token_file), str(clusters_dir)) as handler:
        app = web.Application()
        app.router.add_post("/v1/alerts", handler)
        async with TestServer(app, host="127.0.0.1") as server:
            yield f"http://127.0.0.1:{server.port}"


def alert(instance, status="firing", day=1, **labels):
    labels = {"alertname": "Disk", "instance": instance} | labels
    return {"status": status, "labels": labels, "startsAt": f"2120-01-0{day}T00:00:00Z"}


async def post(url, body, headers=None, token=TOKEN, tls=True, path="/v1/alerts"):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"} | (headers or {})
    data = json.dumps(body) if isinstance(body, list | dict) else body
    async with aiohttp.request("POST", url + path, data=data, headers=headers, ssl=tls) as reply:
        return reply.status, await reply.json()


async def send(url, *alerts, status=200, **options):
    """The outcome of each."""
    answered, reply = await post(url, {"version": "4", "alerts": alerts}, **options)
    assert answered == status, reply
    return [result["outcome"] for result in reply["results"]]


async def set_address(cluster, name, address):
    patch = {"status": {"addresses": [{"type": "InternalIP", "address": address}]}}
    await cluster.client.patch(NODES, name, patch, subresource="status")


async def test_the_examples_with_a_real_alertmanager_and_two_clusters(controlled, token_file, tmp_path):
    home = controlled
    async with Sandbox.temporary() as other, Cluster.fresh(other, tmp_path) as east:
        await prepare(east)
        for cluster in (home, east):
            await cluster.add_nodes("spot-1", "disk-1", "spare")
        await set_address(home, "disk-1", "192.0.2.7")
        scratch = {"volumes": [{"name": "scratch", "emptyDir": {}}], "terminationGracePeriodSeconds": 600}
        await east.add(m.pod("bare", "spot-1", **scratch), m.daemon_set("agent"), running=4)
        await home.add(m.pod("namesake", "spot-1"), m.deployment("web", affinity=m.prefer("disk-1")), running=2)

        # East's kubeconfig has the rights that the manual lists, and no more.
        rights = await east.user(
            ("", "nodes", "get list patch"),
            ("", "events", "create"),
            ("vacate.dev", "maintenances", "get list create patch delete"),
        )
        (tmp_path / "clusters" / "east").mkdir(parents=True)
        (tmp_path / "clusters" / "east" / "config").write_text(rights.read_text())
        await apply_example(home, "spot-termination.yaml")
        await apply_example(home, "disk-alert.yaml")
        flags = ("--alert-token-file", token_file, "--clusters-dir", tmp_path / "clusters")
        controller, _ = await asyncio.gather(
            start_controller(home, *flags, config={"allowDeadline": True}),
            start_controller(east, config={"allowDeadline": True}),
        )
        alertmanager = await Alertmanager.start(home, f"{controller.url}/v1/alerts", token_file)

        spot = {"alertname": "SpotTerminationNotice", "cluster_name": "east"}
        disk = {
            "labels": {"alertname": "DiskFailing", "instance": "192.0.2.7:9100"},
            "annotations": {"summary": "sda has bad sectors"},
            "startsAt": timestamp(utcnow()),
        }
        await alertmanager.send(
            {"labels": spot | {"instance": "gone"}}, {"labels": spot | {"instance": "spot-1"}}, disk
        )
        await until_phase(east, "remote-spot.spot-1", "Drained")
        assert [pod.labels["app"] for pod in await east.pods("spot-1")] == ["agent"]
        assert await until_event(east, "spot-1", "MaintenanceRequested") == [
            "Rule spot asked for spot-1: alert SpotTerminationNotice"
        ]
        assert "cluster east: alert SpotTerminationNotice: its instance 'gone' fits no node" in await until_rule(
            home, "spot", "UnknownNode", last_action="cluster east: asked for spot-1: alert SpotTerminationNotice"
        )

        drained = await until_phase(home, "disk.disk-1", "Drained")
        assert drained.spec.reason == "alert DiskFailing (sda has bad sectors)"
        assert await requested(home) == ["disk.disk-1"]
        assert await home.pods("disk-1") == []
        assert not (await home.node("spot-1")).cordoned

        await alertmanager.send(disk | {"endsAt": timestamp(utcnow() - timedelta(seconds=1))})
        await until_gone(home, "disk.disk-1")
        assert not (await home.node("disk-1")).cordoned
        await until_rule(home, "disk", active=0)

        await east.client.delete(NODES, "spot-1")
        await until_gone(east, "remote-spot.spot-1")


async def test_a_standby_takes_a_cloud_event_over_tls_and_the_deadline_fits_grace(controlled, token_file, proxy):
    cluster = controlled
    await cluster.add_nodes("a")
    await cluster.add(m.pod("slow", "a", terminationGracePeriodSeconds=3600), running=1)
    trigger = {"alert": {"matchLabels": {"type": "com.example.preempted"}, "nodeLabel": "subject"}}
    await add_rule(cluster, "r", trigger, template={"deadline": "2m", "drain": {"force": True}})
    leader = await start_controller(cluster, config={"allowDeadline": True}, proxy=proxy)
    await leader.command.until_says('"leading"')
    certificate, key = cluster.sandbox.authority.server("alerts")
    flags = ("--alert-token-file", token_file, "--tls-cert-file", certificate, "--tls-key-file", key)
    standby = await start_controller(cluster, *flags)

    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(cluster.sandbox.authority.certificate)
    event = {"ce-specversion": "1.0", "ce-id": "1", "ce-source": "/cloud", "ce-type": "com.example.preempted"}
    status, reply = await post(standby.url, b"", event | {"ce-subject": "a"}, tls=trust)
    assert (status, reply["results"][0]["outcome"]) == (200, "Requested")
    assert await requested(cluster) == ["r.a"]
    await until_phase(cluster, "r.a", "Drained")
    assert 0 < proxy.evictions[0].json["deleteOptions"]["gracePeriodSeconds"] <= 120
    assert '"leading"' not in standby.command.err

    await cluster.client.delete(NODES, "a")
    await until_gone(cluster, "r.a")


async def test_repeats_groups_and_resolutions_on_two_replicas(controlled, token_file):
    cluster = controlled
    await cluster.add_nodes("a", "b", labels={"disks": "yes"})
    await cluster.add_nodes("c", labels={"disks": "yes"}, providerID="aws:///eu-west-1a/i-0abc")
    await cluster.add_nodes("diskless")
    await add_rule(cluster, "r", DISK, maxNodes=3, nodeSelector={"matchLabels": {"disks": "yes"}})
    async with replica(cluster.kubeconfig, token_file) as one, replica(cluster.kubeconfig, token_file) as two:
        group = [alert("a:9100"), {"labels": 3}, alert("nowhere"), alert("diskless"), alert("b", alertname="Other")]
        assert await send(one, *group, alert("aws:///eu-west-1a/i-0abc"), alert("b", cluster_name="west")) == [
            *("Requested", "Unreadable", "UnknownNode", "NotSelected", "NoRule", "Requested", "UnknownCluster")
        ]
        status, reply = await post(one, [alert("b", cluster_name="west"), alert("b", alertname="Other")])
        assert status == 422 and "set the rule's clusterLabel" in reply["error"]
        assert await send(one, {"labels": 3}, status=422) == ["Unreadable"]
        assert await requested(cluster) == ["r.a", "r.c"]
        before = await cluster.client.get(MAINTENANCES, "r.a")
        assert await send(two, alert("a:9100")) == ["Unchanged"]
        assert await cluster.client.get(MAINTENANCES, "r.a") == before

        # Six alerts for one node, all at once: none is lost, and only the last resolution releases it.
        disks = [(url, f"sd{n}") for n, url in enumerate((one, two) * 3)]
        await asyncio.gather(*(send(url, alert("b", device=device)) for url, device in disks))
        assert len(firing_of(await cluster.client.get(MAINTENANCES, "r.b"))) == 6
        await asyncio.gather(*(send(url, alert("b", "resolved", device=device)) for url, device in disks[1:]))
        assert "r.b" in await requested(cluster)
        assert await send(one, alert("b", "resolved", device="sd0")) == ["Withdrawn"]
        assert not [key for key in (await cluster.node("b")).annotations if "vacate" in key]
        assert await send(two, alert("b", device="sd0")) == ["Requested"]  # as after a gap in Prometheus' sending

        # A release by hand stands until the alert fires anew.
        await cluster.client.delete(MAINTENANCES, "r.a")
        assert await send(two, alert("a:9100")) == ["Unchanged"]
        assert await requested(cluster) == ["r.b", "r.c"]
        assert await send(two, alert("a:9100", day=2)) == ["Requested"]


async def test_a_rule_says_when_alerts_are_off(controlled):
    await add_rule(controlled, "r", DISK)
    controller = await start_controller(controlled)
    assert "--alert-token-file" in await until_rule(controlled, "r", "AlertsOff")
    assert (await post(controller.url, []))[0] == 404


async def test_dry_run_and_the_breaker(controlled, token_file):
    cluster = controlled
    await cluster.add_nodes(*(f"many-{n}" for n in range(10)))
    await add_rule(cluster, "r", DISK, dryRun=True)
    controller = await start_controller(cluster, "--alert-token-file", token_file)
    url = controller.url
    for path in ("/v1/alerts", "/api/v1/alerts", "/api/v2/alerts"):
        assert await send(url, alert("many-0"), path=path) == ["DryRun"]
    await until_rule(cluster, "r", would_request="many-0", last_action="would ask for many-0: alert Disk")
    await until_event(cluster, "many-0", "MaintenanceDryRun")

    await edit_rule(cluster, "r", dryRun=False)
    assert await send(url, alert("many-0"), alert("many-1"), alert("many-2")) == ["TooManyNodes"] * 3
    assert "maxNodes allows 2" in await until_rule(cluster, "r", "TooManyNodes", would_request="")
    assert await requested(cluster) == []

    # It counts across requests, and still lets resolutions through.
    outcomes = [await send(url, alert(f"many-{n}")) for n in range(3)]
    assert outcomes == [["Requested"], ["Requested"], ["TooManyNodes"]]
    assert await send(url, alert("many-0", "resolved"), alert("many-2")) == ["Withdrawn", "Requested"]
    await until_rule(cluster, "r", nodes="many-1, many-2")


async def test_an_alert_resolved_during_a_step_releases_the_node_after_it(controlled, token_file):
    cluster, gate = controlled, controlled.home / "gate"
    await cluster.add_nodes("a")
    await add_rule(
        cluster, "r", DISK, template={"steps": [{"action": "fix"}, {"action": "tell"}], "afterSteps": "Hold"}
    )
    actions = {
        "fix": {"command": ["sh", "-c", f"until [ -e {gate} ]; do sleep 0.05; done"]},
        "tell": {"command": ["touch", f"{gate}.told"]},
    }
    controller = await start_controller(cluster, "--alert-token-file", token_file, config={"actions": actions})
    await send(controller.url, alert("a"))
    await until_maintenance(cluster, "r.a", lambda item: [s.state for s in item.status.steps][:1] == ["Running"])
    assert await send(controller.url, alert("a", "resolved")) == ["Recorded"]
    gate.touch()
    await until_gone(cluster, "r.a")
    assert gate.with_suffix(".told").exists()


async def test_finished_work_is_done_again_only_for_a_new_firing(controlled, token_file):
    cluster = controlled
    await cluster.add_nodes("a")
    await add_rule(cluster, "r", {"alert": {}}, template={"steps": [{"action": "fix"}]})
    config = {"actions": {"fix": {"command": ["true"]}}}
    url = (await start_controller(cluster, "--alert-token-file", token_file, config=config)).url
    await send(url, alert("a"))
    first = await until_phase(cluster, "r.a", "Succeeded")
    assert await send(url, alert("a")) == ["Unchanged"]

    async def accepted():  # a sender retries while the old one goes
        return (await post(url, [alert("a", day=2)]))[0] == 200

    await stage.until(accepted, "the new firing to be stored")
    assert (await until_phase(cluster, "r.a", "Succeeded")).uid != first.uid


async def test_what_cannot_be_stored_gets_a_503_and_the_rest_is_kept(controlled, token_file, proxy, tmp_path):
    cluster = controlled
    await cluster.add_nodes("a", "b")
    await add_rule(cluster, "r", DISK, maxNodes=2)

    async def refuse_a(call):
        refused = call.method == "POST" and call.path.endswith("/maintenances") and b'"r.a"' in call.body
        return web.Response(status=500, text="etcd is full") if refused else None

    async def refuse_all(call):
        return call.drop()

    async with replica(proxy.kubeconfig, token_file) as url:
        proxy.fault = refuse_all
        status, reply = await post(url, [alert("a")])
        assert (status, reply["error"][:21]) == (503, "cannot read the rules")
        proxy.fault = refuse_a
        assert await send(url, alert("a"), alert("b"), status=503) == ["NotStored", "Requested"]
        assert "etcd is full" in (await cluster.client.get(RULES, "r")).status.refused.message
        proxy.fault = None
        assert await send(url, alert("a"), alert("b")) == ["Requested", "Unchanged"]
        assert (await cluster.client.get(RULES, "r")).status.refused is None

    # An alert that names no cluster goes to ROOT/config, and never here because that one is broken.
    root = tmp_path / "clusters"
    root.mkdir()
    (root / "config").write_text("")
    async with replica(cluster.kubeconfig, token_file, root) as url:
        assert await send(url, alert("a"), alert("a", cluster_name=".."), status=503) == ["NotStored", "UnknownCluster"]
        (root / "config").write_text(proxy.kubeconfig.read_text())
        assert await send(url, alert("a")) == ["Requested"]
        assert await requested(cluster) == ["r.a", "r.b", "remote-r.a"]
        assert await send(url, alert("a", "resolved")) == ["Withdrawn"]


async def test_refusals_cost_the_api_server_nothing(sandbox, token_file, proxy):
    async def endless():
        for _ in range(MAX_BYTES // 2**16 + 1):
            yield b" " * 2**16

    async with replica(proxy.kubeconfig, token_file) as url:
        for token in ("", "open", TOKEN + "x", "\u00e9"):
            assert (await post(url, [], token=token))[0] == 401
        assert (await post(url, [], {"Authorization": f"Basic {TOKEN}"}))[0] == 401
        assert (await post(url, b"{"))[0] == 400
        assert await post(url, b"[" * 40 + b"]" * 40) == (400, {"error": "the JSON is nested more than 32 levels deep"})
        assert (await post(url, endless()))[0] == 413
        assert (await post(url, b"[]", {"Content-Encoding": "compress"}))[0] == 415

        # A declared length is refused before any of the body is sent.
        reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        head = f"Host: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {MAX_BYTES + 1}"
        writer.write(f"POST /v1/alerts HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert b" 413 " in await reader.readline()
        writer.close()

        token_file.write_text("rotated")
        assert (await post(url, b"{"))[0] == 401
        assert (await post(url, b"{", token="rotated"))[0] == 400
        token_file.write_text("\n")
        assert (await post(url, [], token=""))[0] == 503
    async with replica(proxy.kubeconfig, "") as url:
        assert await post(url, []) == (404, {"error": "alerts are off: start the controller with --alert-token-file"})
    assert proxy.calls == []


@pytest.mark.parametrize(
    ("token", "folder", "error"),
    [(" \n", "", "must hold one line"), ("a\nb", "", "must hold one line"), ("a", "absent", "is not a directory")],
)
async def test_bad_flags_stop_the_start(token_file, token, folder, error):
    token_file.write_text(token)
    with pytest.raises(ConfigError, match=error):
        async with receiver(ConnectOptions(), str(token_file), folder and str(token_file.parent / folder)):
            pass


async def test_an_alert_that_is_not_repeated_is_resolved_at_its_end(controlled, token_file):
    cluster = controlled
    await cluster.add_nodes("a")
    await add_rule(cluster, "r", DISK)
    url = (await start_controller(cluster, "--alert-token-file", token_file)).url

    def ending_in(seconds):  # as Prometheus sends it
        return alert("a", None) | {"endsAt": (utcnow() + timedelta(seconds=seconds)).isoformat()}

    assert await send(url, ending_in(3600)) == ["Requested"]
    await until_phase(cluster, "r.a", "Drained")
    last = ending_in(3)
    assert await send(url, last) == ["Unchanged"]
    await until_gone(cluster, "r.a")
    assert utcnow().isoformat() >= last["endsAt"]
    assert await send(url, ending_in(3600)) == ["Requested"]


async def test_truncated_alerts_count_and_addresses_are_answered_from_a_cache(controlled, token_file, proxy):
    cluster = controlled
    await cluster.add_nodes("a", "b")
    await set_address(cluster, "a", "192.0.2.7")
    await add_rule(cluster, "r", DISK, maxNodes=2)

    def lists():
        return sum(call.path == "/api/v1/nodes" for call in proxy.calls)

    async with replica(proxy.kubeconfig, token_file) as url:
        for truncated, outcome in ((2, "TooManyNodes"), (1, "Requested")):
            _, reply = await post(url, {"alerts": [alert("192.0.2.7:9100")], "truncatedAlerts": truncated})
            assert reply["results"][0]["outcome"] == outcome
        assert await send(url, alert("192.0.2.99")) == ["UnknownNode"]
        before = lists()
        assert await send(url, alert("192.0.2.7:9100"), alert("192.0.2.99")) == ["Unchanged", "UnknownNode"]
        assert lists() == before > 0

        await set_address(cluster, "a", "192.0.2.8")
        await set_address(cluster, "b", "192.0.2.7")
        assert await send(url, alert("192.0.2.7", day=2)) == ["Requested"]
        assert await requested(cluster) == ["r.a", "r.b"]


async def test_large_bodies_are_refused_while_others_wait_for_the_api_server(controlled, token_file, proxy):
    stalled, resume = asyncio.Queue(), asyncio.Event()

    async def stall(call):
        stalled.put_nowait(call)
        await resume.wait()

    proxy.fault, body = stall, b"[]".ljust(MAX_BYTES)
    async with replica(proxy.kubeconfig, token_file) as url:
        waiting = [asyncio.create_task(post(url, io.BytesIO(body))) for _ in range(4)]
        for _ in waiting:
            await stalled.get()
        assert (await post(url, b"[]"))[0] == 503
        resume.set()
        assert [status for status, _ in await asyncio.gather(*waiting)] == [200] * 4
        assert (await post(url, io.BytesIO(body)))[0] == 200
