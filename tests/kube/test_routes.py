"""The ways to a server: proxies, a path prefix, an old CA, plain HTTP."""

import asyncio
import socket
import ssl

import pytest
from aiohttp import web

from tests.kube.support import (
    SPELT,
    both_are,
    http_proxy,
    kubeconfig,
    old_ca,
    socks_proxy,
    trusted,
    tunnel,
    vacate_is,
    write,
)
from tests.support.proxy import FaultProxy
from vacate.errors import ConfigError, ForbiddenError, UnreachableError
from vacate.kube.client import Client
from vacate.kube.kinds import NODES
from vacate.kube.kubeconfig import ConnectOptions
from vacate.kube.proxies import proxy_for

HIDDEN = {"server": "https://cluster.invalid:6443", "tls-server-name": "kubernetes"}  # only the proxy knows the way


def admin_config(sandbox, folder, **entry):
    return write(folder / "config", kubeconfig(trusted(sandbox, **entry), {"token": sandbox.token}))


@pytest.mark.parametrize(("scheme", "kind"), [("http", http_proxy), ("socks5", socks_proxy)])
async def test_a_proxy_in_the_kubeconfig_or_the_environment(cluster, monkeypatch, tmp_path, scheme, kind):
    sandbox, asked, wrongly_asked = cluster.sandbox, [], []
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    async with tunnel(sandbox, kind(asked)) as port, tunnel(sandbox, kind(wrongly_asked)) as other:
        url = f"{scheme}://{SPELT}@127.0.0.1:{port}"
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://{SPELT}@127.0.0.1:{other}")
        path = admin_config(sandbox, tmp_path, **HIDDEN, **{"proxy-url": url})
        assert await both_are(cluster, monkeypatch, path) == ("admin", "admin")

        elsewhere = admin_config(sandbox, tmp_path / "flag", **HIDDEN, **{"proxy-url": f"http://127.0.0.1:{other}"})
        assert (await cluster.vacate("--proxy-url", url, "uncordon", "-l", "a=b", kubeconfig=elsewhere)).status == 0
        assert len(asked) > 2
        del asked[2:]

        monkeypatch.setenv("HTTPS_PROXY", url)
        assert await vacate_is(kubeconfig=str(admin_config(sandbox, tmp_path, **HIDDEN))) == "admin"
        assert (asked, wrongly_asked) == (["cluster.invalid:6443"] * 3, [])

        with pytest.raises(ConfigError, match="cannot trust"):
            await vacate_is(tls_server_name="other.example")

        monkeypatch.setenv("HTTPS_PROXY", url.replace(SPELT, "me:s3cr3t"))
        with pytest.raises(UnreachableError, match=r"through the proxy: the proxy (answered 407|refused)") as raised:
            await vacate_is(kubeconfig=str(path))
        assert "s3cr3t" not in str(raised.value)


async def test_a_proxy_that_itself_speaks_tls(cluster, monkeypatch, tmp_path):
    sandbox, asked = cluster.sandbox, []
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*sandbox.authority.server("tls-proxy"))
    async with tunnel(sandbox, http_proxy(asked), tls) as port:
        path = admin_config(sandbox, tmp_path, **{"proxy-url": f"https://{SPELT}@127.0.0.1:{port}"})
        assert await both_are(cluster, monkeypatch, path) == ("admin", "admin")
    assert len(asked) == 2


@pytest.mark.parametrize("scheme", ["", "http", "socks5"])
async def test_a_closed_port_is_reported_with_its_cause(sandbox, tmp_path, scheme):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        entry = {"proxy-url": f"{scheme}://me:s3cr3t@{address}"} if scheme else {"server": f"https://{address}"}
        with pytest.raises(UnreachableError, match="Connection refused") as raised:
            await vacate_is(kubeconfig=str(admin_config(sandbox, tmp_path, **entry)))
    assert "s3cr3t" not in str(raised.value)


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("api.example.com", "", True),
        ("localhost", "", False),
        ("127.0.0.2", "", False),
        ("[::1]", "", False),
        ("api.example.com", "*", False),
        ("api.example.com", "other.org, EXAMPLE.com", False),
        ("example.com", "example.com", False),
        ("badexample.com", "example.com", True),
        ("example.com", ".example.com", True),
        ("api.example.com", "*.example.com", False),
        ("example.com", "*example.com", True),
        ("example.com", "example.com:443", False),
        ("example.com:6443", "example.com:443", True),
        ("10.1.2.3", "10.0.0.0/8", False),
        ("11.1.2.3", "10.0.0.0/8", True),
        ("10.1.2.3:6443", "10.1.2.3:6443", False),
        ("[fd00::1]:6443", "fd00::/8", False),
        ("[fd00::1]:6443", "[fd00::1]:6443", False),
    ],
)
def test_which_servers_no_proxy_exempts(server, no_proxy, proxied):
    environ = {"https_proxy": "proxy:3128", "HTTP_PROXY": "http://other:1", "no_proxy": no_proxy}
    assert proxy_for(f"https://{server}", environ) == ("http://proxy:3128" if proxied else None)


async def test_the_path_of_a_server_is_a_prefix(cluster, proxy, tmp_path):
    async def gateway(call):
        if not call.path.startswith("/k8s/clusters/c-1/"):
            return web.Response(status=404)
        call.path = call.path.removeprefix("/k8s/clusters/c-1")
        return None

    await cluster.add_nodes("a")
    proxy.fault = gateway
    path = admin_config(cluster.sandbox, tmp_path, server=f"https://127.0.0.1:{proxy.port}/k8s/clusters/c-1")
    assert (await cluster.kubectl("get", "nodes", "-o", "name", kubeconfig=path)).out == "node/a\n"
    async with Client(ConnectOptions(kubeconfig=str(path))) as client:
        assert [node.name for node in await client.list(NODES)] == ["a"]


async def test_an_old_ca_that_strict_x509_rejects_is_trusted_but_still_checked(cluster, monkeypatch, tmp_path):
    ca, serving = old_ca(cluster.sandbox, tmp_path)
    async with FaultProxy(cluster.sandbox, tmp_path, serving) as front:
        strict = ssl.create_default_context(cafile=ca)
        strict.verify_flags |= ssl.VERIFY_X509_STRICT
        with pytest.raises(ssl.SSLCertVerificationError):
            await asyncio.open_connection("127.0.0.1", front.port, ssl=strict)

        entry = {"server": f"https://127.0.0.1:{front.port}", "certificate-authority": str(ca)}
        path = admin_config(cluster.sandbox, tmp_path, **entry)
        assert await both_are(cluster, monkeypatch, path) == ("admin", "admin")
        for wrong in (
            {"tls_server_name": "only-a-common-name"},
            {"certificate_authority": str(cluster.sandbox.authority.certificate)},
        ):
            with pytest.raises(ConfigError, match="cannot trust"):
                await vacate_is(**wrong)


async def test_no_credentials_travel_over_plain_http(sandbox):
    heads = []

    async def refuse(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 401 No\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
        return False

    async with tunnel(sandbox, refuse) as port:
        with pytest.raises(ForbiddenError, match="never sent over http"):
            await vacate_is(kubeconfig=str(sandbox.kubeconfig), server=f"http://127.0.0.1:{port}")
    assert heads
    assert not any(b"authorization" in head.lower() for head in heads)
