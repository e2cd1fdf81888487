"""Requests to servers other than Kubernetes': partial answers, an old CA, and proxies."""

import asyncio
import socket
import ssl
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.kube.support import SPELT, http_proxy, old_ca, socks_proxy, tunnel
from vacate.api.maintenance import Maintenance, MaintenanceSpec, MaintenanceStatus
from vacate.controller.notifications import Notifier
from vacate.kube.objects import Meta, Node
from vacate.maintenance.actions.calls import ActionError, Call
from vacate.maintenance.actions.http import call_url, query_prometheus
from vacate.maintenance.settings import HttpCall, Notification, PrometheusQuery
from vacate.tasks import stop

CALL = Call(Node(Meta("a")), Maintenance(Meta("m"), MaintenanceSpec(node_name="a")), "test")
EMPTY = {"status": "success", "data": {"resultType": "vector", "result": []}}


@asynccontextmanager
async def serving(answer, tls=None):
    """Yields the server, with the paths that it was `asked` for."""

    async def handle(request):
        server.asked.append(request.path)
        return web.json_response(answer)

    server = RawTestServer(handle, host="127.0.0.1")
    server.asked = []
    await server.start_server(ssl=tls)
    try:
        yield server
    finally:
        await server.close()


async def failure_of(work):
    try:
        await work
    except ActionError as error:
        return error
    return None


ANSWERS = {
    "complete": ({}, True),
    "complete, says VictoriaMetrics": ({"isPartial": False, "warnings": None}, True),
    "with a hint": ({"infos": ["PromQL info: metric might not be a counter"]}, True),
    "with a hint, from an older Prometheus": ({"warnings": ["PromQL info: metric might not be a counter"]}, True),
    "a store of Thanos is down": ({"warnings": ["receive series from store.internal:10901: Unavailable"]}, False),
    "series were dropped": ({"warnings": ["PromQL warning: encountered a mix of histograms and floats"]}, False),
    "a node of VictoriaMetrics is down": ({"isPartial": True}, False),
    "an error that still has data": ({"status": "error"}, False),
}


@pytest.mark.parametrize(("more", "passes"), ANSWERS.values(), ids=ANSWERS.keys())
async def test_an_empty_answer_passes_only_if_it_is_complete(more, passes):
    async with serving(EMPTY | more) as server:
        query = PrometheusQuery(url=f"http://127.0.0.1:{server.port}", query="ALERTS")
        error = await failure_of(query_prometheus(query, CALL))
    assert error is None if passes else "partial" in str(error) and "store.internal" not in str(error)


async def test_an_old_ca_is_trusted_and_a_wrong_one_is_named(sandbox, tmp_path):
    ca, certificate = old_ca(sandbox, tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*certificate)
    (tmp_path / "text").write_text("no certificate")
    causes = {
        str(sandbox.authority.certificate): "cannot trust the server's certificate: unable to get local issuer",
        "": "cannot trust the server's certificate",
        str(tmp_path / "text"): "holds no PEM certificate",
        str(tmp_path / "absent"): "cannot read caFile",
    }
    async with serving("done", tls) as server:
        url = f"https://127.0.0.1:{server.port}/SECRET"
        assert await call_url(HttpCall(url=url, ca_file=str(ca)), "reset", CALL) == '"done"'
        for ca_file, cause in causes.items():
            error = await failure_of(call_url(HttpCall(url=url, ca_file=ca_file), "reset", CALL))
            assert cause in str(error) and "SECRET" not in str(error) and not error.may_reboot


@pytest.fixture
def every_name_is_local(monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *args, **options: resolve("127.0.0.1", *args, **options))
    for name in ("NO_PROXY", "no_proxy", "HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.usefixtures("every_name_is_local")
@pytest.mark.parametrize(("scheme", "kind"), [("http", http_proxy), ("socks5", socks_proxy)])
async def test_actions_obey_https_proxy_and_no_proxy(sandbox, monkeypatch, scheme, kind):
    tls, asked = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    tls.load_cert_chain(*sandbox.authority.server("outbound", "DNS:bmc.invalid"))
    async with serving(EMPTY, tls) as server, tunnel(server, kind(asked)) as port:
        to = {"url": f"https://bmc.invalid:{server.port}", "ca_file": str(sandbox.authority.certificate)}
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://{SPELT}@127.0.0.1:{port}")
        await call_url(HttpCall(**to), "reset", CALL)
        await query_prometheus(PrometheusQuery(**to, query="ALERTS"), CALL)
        assert asked == [f"bmc.invalid:{server.port}"] * 2

        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://me:s3cr3t@127.0.0.1:{port}")
        error = await failure_of(call_url(HttpCall(**to), "reset", CALL))
        assert "through the proxy" in str(error) and "s3cr3t" not in str(error) and not error.may_reboot

        monkeypatch.setenv("NO_PROXY", ".invalid")
        await call_url(HttpCall(**to), "reset", CALL)
    assert server.asked == ["/", "/api/v1/query", "/"]


@pytest.mark.usefixtures("every_name_is_local")
async def test_notifications_go_through_the_proxy(monkeypatch, tmp_path):
    async with serving({}) as proxy, serving({}) as chat:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy.port}")
        (tmp_path / "url").write_text(f"http://chat.invalid:{chat.port}/hook")
        notifier = Notifier([Notification(url_file=str(tmp_path / "url"))])
        running = asyncio.create_task(notifier.queue.run())
        old = CALL.maintenance
        notifier.changed(old, Maintenance(old.metadata, old.spec, MaintenanceStatus(phase="Failed")))
        await notifier.idle.wait()
        await stop(running)
    assert (proxy.asked, chat.asked) == (["/hook"], [])
