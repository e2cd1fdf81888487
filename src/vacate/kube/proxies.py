"""Chooses the proxy for a server as Go's HTTP client does. `urllib` differs: it knows no CIDR ranges."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from vacate.errors import ConfigError
from vacate.kube.kubeconfig import is_host

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class Route:
    """What aiohttp needs to go through a proxy, or through none. The session that gets `connector` closes it."""

    def __init__(self, proxy: str | None) -> None:
        self.proxied = proxy is not None
        self.http_proxy: str | None = None
        self.failures: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError)
        # No limit on connections: the client bounds its requests, and watches must not queue behind them.
        self.connector: aiohttp.TCPConnector
        if proxy and proxy.startswith("socks5"):
            import aiohttp_socks as socks

            url = URL(proxy)
            self.connector = socks.ProxyConnector(
                host=url.host or "", port=url.port or 1080, username=url.user, password=url.password,
                rdns=True, limit=0,
            )  # fmt: skip
            self.failures += (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError, EOFError)
        else:
            self.connector = aiohttp.TCPConnector(limit=0)
            self.http_proxy = proxy


def proxy_for(server: str, environ: Mapping[str, str], proxy_url: str = "") -> str | None:
    if proxy_url:
        return _checked(proxy_url, "proxy-url")

    def variable(name: str) -> str:
        return environ.get(name) or environ.get(name.lower(), "")

    url = urlsplit(server)
    name = f"{url.scheme.upper()}_PROXY"
    proxy, host = variable(name), url.hostname or ""
    address = _address(host)
    if not proxy or host == "localhost" or (address and address.is_loopback):
        return None
    port = str(url.port or (443 if url.scheme == "https" else 80))
    if any(_exempts(rule.strip().lower(), host, port) for rule in variable("NO_PROXY").split(",")):
        return None
    return _checked(proxy if "://" in proxy else f"http://{proxy}", name)


def _checked(proxy: str, source: str) -> str:
    try:
        url = urlsplit(proxy)
        if url.scheme in ("http", "https", "socks5", "socks5h") and is_host(url.hostname) and url.port != 0:
            return proxy
    except ValueError:
        pass
    raise ConfigError(f"{source} is not a URL such as http://HOST:PORT, https://... or socks5://...")


def _address(host: str) -> _Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _exempts(rule: str, host: str, port: str) -> bool:
    if rule in ("", "*"):
        return rule == "*"
    address = _address(host)
    try:
        network = ipaddress.ip_network(rule, strict=False)
        return address is not None and address in network
    except ValueError:
        pass
    name, colon, rule_port = rule.rpartition(":")
    if not colon:
        name = rule
    elif rule_port != port:
        return False
    name = name[1:] if name.startswith("*.") else name.strip("[]")
    if address:
        return address == _address(name)
    return host.endswith(name) if name.startswith(".") else host == name or host.endswith(f".{name}")
