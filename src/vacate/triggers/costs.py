"""What a rule's work would cost each node's pods, so that it asks first for the nodes that should go first."""

from vacate.admission.halts import NO_COSTS, Costs
from vacate.api.maintenance import Work
from vacate.clock import utcnow
from vacate.errors import ConfigError
from vacate.maintenance.cache import Cache
from vacate.maintenance.drain_options import drain_config


def costs_of(cache: Cache, template: Work) -> Costs:
    try:
        config = drain_config(template, cache.namespace, allow_budget_bypass=cache.settings.allow_budget_bypass)
    except ConfigError:
        return NO_COSTS

    def cost(name: str) -> tuple[bool, float]:
        if not (cache.tenancy.tenants.has_any(name) and (node := cache.nodes.get(name))):
            return False, 0
        stake, now = cache.tenancy.stake(node, config), utcnow()
        is_postponed = any(item.until is None or now < item.until for item in stake.postponers)
        return is_postponed or stake.waits_for_pods, stake.running.seconds(now)

    return Costs(cost, lambda name: cache.preflight(name, config) is not None) if template.drains else NO_COSTS
