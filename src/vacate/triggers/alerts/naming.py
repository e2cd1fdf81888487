"""Finds the node that a label's value means. Pure."""

import ipaddress
from collections import defaultdict
from collections.abc import Iterable

from vacate.kube.objects import Node


def host_of(value: str) -> str:
    """`value` without its port, in the one spelling that it is compared in."""
    host, colon, port = value.rpartition(":")
    if colon and port.isdecimal() and (":" not in host or host.endswith("]")):  # a bare IPv6 address has no port
        value = host
    value = value.removeprefix("[").removesuffix("]")
    try:
        return str(ipaddress.ip_address(value))
    except ValueError:
        return value.lower().removesuffix(".")


class NodeIndex:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = {node.name: node for node in nodes}
        self._aliases: dict[str, set[str]] = defaultdict(set)
        for node in self.nodes.values():
            provider = node.spec.provider_id
            addresses = (host_of(item.address) for item in node.status.addresses)
            for alias in filter(None, (provider, provider.rpartition("/")[2], *addresses)):
                self._aliases[alias].add(node.name)

    def find(self, value: str) -> list[Node]:
        """A name wins over any address. More than one node means that the value does not tell them apart."""
        host = host_of(value)
        names = [host] if host in self.nodes else self._aliases.get(value) or self._aliases.get(host) or []
        return [self.nodes[name] for name in sorted(names)]
