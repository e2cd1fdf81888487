"""The leader's part in alerts. They themselves are stored by whichever replica receives them."""

from vacate.api.keys import ANSWERED_PREFIX, FIRING, REMOTE_ANSWERED_PREFIX, REMOTE_RULE
from vacate.api.maintenance import MAINTENANCES, Maintenance
from vacate.api.triggers import AlertTrigger
from vacate.clock import unix_time
from vacate.kube.workqueue import WorkQueue
from vacate.kube.writes import patch_if_unchanged
from vacate.maintenance.cache import Cache
from vacate.triggers.alerts.decide import annotations_for, expiries_of, firing_of, still_answered, why_ended
from vacate.triggers.alerts.payload import Alert
from vacate.triggers.context import Controller
from vacate.triggers.decision import Decision
from vacate.triggers.requester import delete, remember
from vacate.triggers.requests import rule_of

_REPEAT_SECONDS = 120.0  # twice Prometheus's default resend delay


class AlertController(Controller[AlertTrigger]):
    shares_status = True

    async def start(self) -> None:
        self.context.check_template()
        if not self.cache.receives_alerts:
            message = "no alert can arrive: start the controller with --alert-token-file"
            self.context.report.problem("AlertsOff", message)

    async def reconcile(self, name: str) -> None:
        """The first alert of a storm is stored before the others come."""
        item, refused = self.context.maintenance(name), self.context.status.refused
        is_storm = item and item.spec.deadline is None and refused and refused.reason == "TooManyNodes"
        await self.context.apply(name, Decision(objection=refused.message if refused and is_storm else ""))

    @classmethod
    async def run_for_all_rules(cls, cache: Cache) -> None:
        """Resolves expired alerts, and withdraws the requests that have ended. Their rule may be in another cluster."""
        started = unix_time()

        async def reconcile(name: str) -> float | None:
            if (item := cache.maintenances.get(name)) is None or item.terminating:
                return None
            if (why := why_ended(item)) and await delete(cache.client, item, cache.maintenances):
                message = f"Maintenance {name} was withdrawn: {why}"
                cache.recorder.node(item.spec.node_name, "MaintenanceWithdrawn", message)
            # Repeats may have been lost while no replica ran, so their sender gets the time for another.
            due = {key: at if at > started else started + _REPEAT_SECONDS for key, at in expiries_of(item).items()}
            if expired := {identity for identity, at in due.items() if at <= unix_time()}:
                await _resolve(cache, item, expired)
                return None
            return min(due.values()) - unix_time() if due else None

        queue = WorkQueue("ended-alerts", reconcile)

        def changed(*items: Maintenance | None) -> None:
            for item in items:
                if item and FIRING in item.annotations:
                    queue.enqueue(item.name)

        changed(*cache.maintenances.values())
        with cache.maintenances.listen(changed):
            await queue.run()


async def _resolve(cache: Cache, item: Maintenance, identities: set[str]) -> None:
    """The node forgets them first, so that one which is sent again after all is news."""
    if node := cache.nodes.get(item.spec.node_name):
        remote = item.labels.get(REMOTE_RULE)
        key = REMOTE_ANSWERED_PREFIX + remote if remote else ANSWERED_PREFIX + rule_of(item)
        resolved = [Alert(labels={}, firing=False, identity=identity) for identity in identities]
        await remember(cache.client, node, key, lambda known: still_answered(known, resolved, {}), cache.nodes)
    firing = {identity: episode for identity, episode in firing_of(item).items() if identity not in identities}
    patch = {"metadata": {"annotations": annotations_for(firing, item)}}
    await patch_if_unchanged(cache.client, MAINTENANCES, item, patch, cache.maintenances)
