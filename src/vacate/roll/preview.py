"""What a roll would do, found before it changes anything: its plan, and the order of its nodes."""

from collections.abc import Collection

from msgspec.structs import replace

from vacate.admission.waves import Forecast, Waves
from vacate.drain.room import has_autoscaler
from vacate.nodes.cordon import hold
from vacate.planning.planner import read_cluster
from vacate.planning.report import Finding, assemble
from vacate.roll.admitter import RollAdmitter
from vacate.roll.cleanup import for_each
from vacate.roll.evictions import EvictionIndex
from vacate.roll.fleet import Fleet
from vacate.roll.options import FAIL_ON
from vacate.roll.plan import RollPlan, plan_roll
from vacate.waits import Code, Wait


def _refused(item: Finding) -> Finding:
    return replace(item, severity="blocker", fix=f"{item.fix}, or leave that out of --fail-on")


class Preview:
    def __init__(self, fleet: Fleet, admitter: RollAdmitter, evictions: EvictionIndex) -> None:
        self.fleet, self.admitter, self._evictions = fleet, admitter, evictions
        self._options, self._drain, self._tenants = fleet.options, evictions.config, admitter.queue.tenants
        self._forecast: Forecast | None = None
        self.plan = RollPlan()  # once `findings` has made it

    async def findings(self) -> list[Finding]:
        """Plan the roll, which then keeps apart the nodes that could deadlock.

        It waits for a PDB that is only exhausted for now, for room where an autoscaler can add it, and for an
        unreachable node that was only selected.
        """
        fleet = self.fleet
        names = [name for name in fleet.unfinished if fleet.needs_command(name)]
        if not names:
            return []
        before = self._evictions.allowed()
        context = await read_cluster(fleet.client, names, self._drain, try_dry_run=self._drain.dry_run != "client")
        zones = {name: node.labels.get(self._options.topology_key, "") for name, node in fleet.initial.items()}
        self.admitter.queue.update_pools()
        plan = plan_roll(context, zones, names, fleet.limit, self._waves, lambda name: self._tenants.terms(name).limit)
        self.admitter.queue.serial = plan.serial
        # A PDB that allows a disruption and still blocks is one that the drain itself would use up for good.
        allowing = {
            f"poddisruptionbudget/{key}" for key, left in self._evictions.allowed().items() if left and before.get(key)
        }
        lacks_room = any(item.code == "NoRoom" and item.severity == "blocker" for item in plan.findings)
        may_grow = lacks_room and await has_autoscaler(fleet.client, fleet.nodes.values())
        dead = [item for item in plan.findings if item.code == "NodeUnreachable" and item.severity == "blocker"]
        dead = [item for item in dead if not any(fleet.states[name].is_named for name in item.nodes)]
        self.admitter.queue.undrainable = {
            name: Wait(Code.NodeUnreachable, f"node {name} is left until it is Ready: {item.message}", item.fix)
            for item in dead
            for name in item.nodes
        }

        def may_pass(item: Finding) -> bool:
            is_exhausted = item.code == "BudgetExhausted" and item.object not in allowing
            return is_exhausted or (item.code == "NoRoom" and may_grow) or item in dead

        refused = {FAIL_ON[harm] for harm in self._options.fail_on}
        findings = (replace(item, severity="warning") if may_pass(item) else item for item in plan.findings)
        findings = (_refused(item) if item.code in refused else item for item in findings)
        self.plan = replace(plan, findings=assemble((), findings).findings)
        return list(self.plan.findings)

    def forecast(self) -> Forecast:
        """The nodes that this run would take, in order and with those that go together, if nothing changed."""
        planned, obstacle = self._forecast = self._forecast or self.admitter.forecast(())
        taken = set([name for wave in planned for name in wave][: self._options.pause_after or None])
        return Forecast([part for wave in planned if (part := [name for name in wave if name in taken])], obstacle)

    def _waves(self, serial: Collection[str]) -> Waves:
        self._forecast = self.admitter.forecast(serial)
        return self._forecast.waves

    async def try_cordons(self) -> None:
        """Ask the API server whether it would accept each cordon."""
        fleet = self.fleet
        await for_each(fleet.unfinished, lambda name: hold(fleet.client, fleet.initial[name], fleet.holder, "server"))
