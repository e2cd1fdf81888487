"""What a node's alerts change about its Maintenance. Pure."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from vacate.api.keys import EXPIRES, FIRING, RELEASE
from vacate.api.maintenance import Maintenance
from vacate.kube.objects import Node
from vacate.triggers.alerts.payload import Alert
from vacate.triggers.decision import Decision
from vacate.triggers.requests import has_lost_node, has_unfinished_steps, is_finished, is_paused, is_untouched

_REMEMBERED = 64


def firing_of(maintenance: Maintenance) -> dict[str, str]:
    words = (word.partition(":") for word in maintenance.annotations.get(FIRING, "").split())
    return {identity: episode for identity, _, episode in words}


def _words(firing: Mapping[str, str]) -> str:
    return " ".join(f"{identity}:{episode}" for identity, episode in sorted(firing.items()))


def expiries_of(maintenance: Maintenance) -> dict[str, int]:
    words = (word.partition(":") for word in maintenance.annotations.get(EXPIRES, "").split())
    return {identity: int(time) for identity, _, time in words if time.isdecimal() and len(time) < 16}


def annotations_for(
    firing: Mapping[str, str], maintenance: Maintenance | None, alerts: Sequence[Alert] = ()
) -> dict[str, str | None]:
    """What records the alerts that are firing. Each repeat of one moves its expiry."""
    expiries = expiries_of(maintenance) if maintenance else {}
    expiries |= {alert.identity: alert.expires for alert in alerts if alert.firing}
    kept = {identity: str(time) for identity, time in expiries.items() if time and identity in firing}
    return {FIRING: _words(firing), EXPIRES: _words(kept) or None}


def is_over(maintenance: Maintenance, node: Node | None) -> bool:
    return is_finished(maintenance) or has_lost_node(maintenance, node)


def why_ended(maintenance: Maintenance) -> str:
    """Why an alert's Maintenance has no purpose any more, although no further alert will say so."""
    if FIRING not in maintenance.annotations or maintenance.terminating:
        return ""
    if is_finished(maintenance) and maintenance.status.failure_reason == "NodeGone":
        return "the node is gone"  # as every spot instance soon is
    return "its alerts are resolved" if is_released(maintenance, firing_of(maintenance)) else ""


def is_released(maintenance: Maintenance, firing: Collection[str]) -> bool:
    is_needless = bool(maintenance.spec.steps) and is_untouched(maintenance) and not is_paused(maintenance)
    wanted = (RELEASE in maintenance.annotations or is_needless) and not firing
    return wanted and not maintenance.terminating and not has_unfinished_steps(maintenance)


def began_before(alert: Alert, node: Node) -> bool:
    """Then it is about an earlier node, which had the same name or address."""
    start, created = alert.episode.partition("@")[2], node.metadata.creation_timestamp
    return bool(start and created and int(start) < created.timestamp())


def decide(
    alerts: Sequence[Alert], node: Node, maintenance: Maintenance | None, answered: Collection[str], *, release: bool
) -> Decision | None:
    """None while the last Maintenance has yet to go. A repeat of an episode that was `answered` is no news."""
    known = firing_of(maintenance) if maintenance and maintenance.status.node_uid in ("", node.uid) else {}
    firing, news = dict(known), {}
    for alert in alerts:
        if alert.firing:
            is_known = alert.episode in answered or known.get(alert.identity) == alert.episode
            if not (is_known or began_before(alert, node)):
                firing[alert.identity] = news[alert.identity] = alert.episode
        elif not _began_after(firing.get(alert.identity, ""), alert):
            firing.pop(alert.identity, None)
            news.pop(alert.identity, None)

    def storing(stored: dict[str, str], **fields: Any) -> Decision:
        return Decision(answered=lambda before: still_answered(before, alerts, stored), **fields)

    if news and maintenance and maintenance.terminating:
        return None
    if news and (maintenance is None or is_over(maintenance, node)):
        cause = "; ".join(sorted({alert.cause for alert in alerts if alert.identity in news}))
        annotations = annotations_for(news, None, alerts) | {RELEASE: "true" if release else None}
        return storing(news, request=cause, withdraw="it is over" if maintenance else "", annotations=annotations)
    if maintenance is None or maintenance.terminating:
        return storing({})
    if is_released(maintenance, firing):
        return storing({}, withdraw="its alerts are resolved")
    return storing(firing, annotations=annotations_for(firing, maintenance, alerts))


def still_answered(answered: Sequence[str], alerts: Sequence[Alert], firing: Mapping[str, str]) -> list[str]:
    """The episodes to remember once `firing` is stored.

    A resolved alert is forgotten: after a gap in its delivery, Prometheus sends it again with its old start.
    """
    episodes = dict.fromkeys(answered)
    for alert in alerts:
        if not alert.firing:
            own = f"{alert.identity}@"
            episodes = {item: None for item in episodes if not item.startswith(own) or _began_after(item, alert)}
        elif alert.episode and firing.get(alert.identity) == alert.episode:
            episodes[alert.episode] = None
    return list(episodes)[-max(_REMEMBERED, len(firing)) :]


def _began_after(episode: str, resolved: Alert) -> bool:
    """Whether `resolved` is a late word about an earlier firing."""
    later, earlier = (text.partition("@")[2] for text in (episode, resolved.episode))
    return later.isdecimal() and earlier.isdecimal() and int(later) > int(earlier)
