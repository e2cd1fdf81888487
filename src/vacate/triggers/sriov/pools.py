"""Reads SriovNetworkPoolConfigs as admission's pools. Pure."""

import re
from collections.abc import Iterable

import msgspec

from vacate.admission.pools import Pool
from vacate.kube.kinds import Kind
from vacate.kube.objects import Meta, Object, Slim
from vacate.kube.selectors import Selector, selector_problem

_PERCENTAGE = re.compile(r"0*(100|[1-9][0-9]?)%")


class Offload(Slim):
    name: str = ""


class PoolConfigSpec(Slim):
    node_selector: Selector | None = None
    max_unavailable: int | str | None = None
    ovs_hardware_offload_config: Offload | None = None


class PoolConfig(Object):
    spec: PoolConfigSpec = msgspec.field(default_factory=PoolConfigSpec)
    unreadable: str = ""  # not stored: why this is only a stand-in


def _unreadable(metadata: Meta, cause: str) -> PoolConfig:
    return PoolConfig(metadata, unreadable=cause)


POOL_CONFIGS = Kind("sriovnetwork.openshift.io/v1", "sriovnetworkpoolconfigs", PoolConfig, _unreadable)


def read_pools(rule: str, configs: Iterable[PoolConfig]) -> list[Pool]:
    """One pool for each config that is about draining, then a pool of one for all other nodes."""
    pools = [
        _read(f"{rule}/{config.name}", config)
        for config in sorted(configs, key=lambda config: config.name)
        if not (config.spec.ovs_hardware_offload_config or Offload()).name
    ]
    return [*pools, Pool(name=f"{rule}/(default)", excluded=tuple(pool.selector for pool in pools))]


def _read(name: str, config: PoolConfig) -> Pool:
    selector, limit = config.spec.node_selector or Selector(), config.spec.max_unavailable
    if problem := config.unreadable or selector_problem(selector):
        return Pool(name=name, problem=problem)  # which nodes it means is unknown, so it selects all
    if limit is None or (limit >= 0 if isinstance(limit, int) else _PERCENTAGE.fullmatch(limit)):
        return Pool(name=name, selector=selector, max_unavailable=limit, least=0)
    problem = f"maxUnavailable is {limit!r}: give a number, 0 or more, or a percentage from 1% to 100%"
    return Pool(name=name, selector=selector, problem=problem)
