"""Chooses the proxy for a server as Go's HTTP client does. `urllib` differs: it knows no CIDR ranges."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from vacate.errors import ConfigError
from vacate.kube.kubeconfig import ClusterEntry, is_host

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def proxy_for(cluster: ClusterEntry, environ: Mapping[str, str]) -> str | None:
    if cluster.proxy_url:
        return _checked(cluster.proxy_url, "proxy-url")

    def variable(name: str) -> str:
        return environ.get(name) or environ.get(name.lower(), "")

    url = urlsplit(cluster.server)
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
