"""Posts a Maintenance's start and end to webhooks. Best effort: nothing waits for it."""

import asyncio
import logging
from collections import deque
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from prometheus_client import Counter

from vacate.api.maintenance import Maintenance
from vacate.errors import VacateError
from vacate.files import read_text
from vacate.kube.workqueue import WorkQueue
from vacate.maintenance.actions.outbound import RequestError, request
from vacate.maintenance.lifecycle.transitions import transitions
from vacate.maintenance.settings import Notification, NotificationFormat
from vacate.text import printable

MOST_TRIES = 12  # about a minute of back-off
_MOST_WAITING = 1000
_REQUEST_SECONDS = 10
_EVENTS = {"MaintenanceStarted": "Started", "MaintenanceFailed": "Failed", "MaintenanceSucceeded": "Succeeded"}
# Chat services share no way to escape, so what any of them reads as markup becomes its full-width twin.
_INERT = {ord(mark): ord(mark) + 0xFEE0 for mark in "@<>&*_~`[]\\|#$"}

log = logging.getLogger("vacate.notifications")
SENT = Counter("vacate_notifications", "Notifications, by result.", ["result"])
_DELIVERED, _DROPPED = SENT.labels("succeeded"), SENT.labels("failed")

Body = dict[str, str]


class _RefusedError(VacateError):
    """The receiver would refuse it again."""


def inert(text: str, length: int = 200) -> str:
    """Text that can be no mention, link or markup."""
    text = printable(" ".join(text.split()))
    text = text if len(text) <= length else text[: length - 3] + "..."
    return text.translate(_INERT).replace("://", "\uff1a//").replace("www.", "www\uff0e")


def bodies(old: Maintenance | None, new: Maintenance | None) -> list[Body]:
    events = [_EVENTS[change.reason] for change in transitions(old, new) if change.reason in _EVENTS]
    return [_body(event, new) for event in events] if new else []


def _body(event: str, item: Maintenance) -> Body:
    spec = item.spec
    about = "; ".join(filter(None, [spec.requestor and f"requested by {inert(spec.requestor)}", inert(spec.reason)]))
    text = f"Maintenance {item.name} on node {spec.node_name}{f' ({about})' if about else ''} {event.lower()}"
    return {
        "event": event,
        "text": f"{text}: {inert(item.status.failure)}" if event == "Failed" else f"{text}.",
        "node": spec.node_name,
        "maintenance": item.name,
        "requestor": spec.requestor,
        "reason": spec.reason,
    }


def format_for(url: str) -> NotificationFormat:
    """Teams cannot be told by its URL, which is that of any Power Automate flow."""
    parts = urlsplit(url)
    domain = ".".join((parts.hostname or "").split(".")[-2:])
    if domain in ("discord.com", "discordapp.com") and not parts.path.rstrip("/").endswith("/slack"):
        return "Discord"
    return "GoogleChat" if parts.hostname == "chat.googleapis.com" else "Slack"


def in_format(body: Body, name: NotificationFormat) -> Mapping[str, object]:
    match name:
        case "Slack":
            return body
        case "GoogleChat":  # it refuses a key that it does not know
            return {"text": body["text"]}
        case "Discord":
            return {"content": body["text"], "allowed_mentions": {"parse": []}}
        case "Teams":
            block = {"type": "TextBlock", "text": body["text"], "wrap": True}
            card = {"type": "AdaptiveCard", "version": "1.2", "body": [block]}
            attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
            return {"type": "message", "attachments": [attachment]}


class Notifier:
    """Each webhook has its own backlog, sent in order. A webhook's URL is a secret, so no error repeats it."""

    def __init__(self, webhooks: Sequence[Notification]) -> None:
        self._webhooks = webhooks
        self._backlogs: list[deque[Body]] = [deque() for _ in webhooks]
        self._tries = [0] * len(webhooks)
        self.queue: WorkQueue[int] = WorkQueue("notifications", self._send_backlog)
        self.idle = asyncio.Event()
        self.idle.set()
        for index in range(len(webhooks)):
            try:
                self._url(index)
            except VacateError as error:  # not fatal: a lost Secret must not stop maintenance
                log.error("%s", error)

    def changed(self, old: Maintenance | None, new: Maintenance | None) -> None:
        for body in bodies(old, new) if self._webhooks else ():
            for index, backlog in enumerate(self._backlogs):
                if body["event"] not in self._webhooks[index].events:
                    continue
                if len(backlog) >= _MOST_WAITING:
                    _drop(body, f"notifications[{index}]: {_MOST_WAITING} are waiting already")
                    continue
                if not backlog:  # else it is sending, or backing off
                    self.queue.enqueue(index)
                backlog.append(body)
                self.idle.clear()

    async def _send_backlog(self, index: int) -> None:
        backlog = self._backlogs[index]
        while backlog:
            self._tries[index] += 1
            try:
                await self._post(index, backlog[0])
                _DELIVERED.inc()
            except VacateError as error:
                if self._tries[index] < MOST_TRIES and not isinstance(error, _RefusedError):
                    raise
                _drop(backlog[0], str(error))
            backlog.popleft()
            self._tries[index] = 0
        if not any(self._backlogs):
            self.idle.set()

    async def _post(self, index: int, body: Body) -> None:
        url = self._url(index)
        content = in_format(body, self._webhooks[index].format or format_for(url))
        try:
            async with request("POST", url, seconds=_REQUEST_SECONDS, json=content) as response:
                status = response.status
        except RequestError as error:
            raise VacateError(f"notifications[{index}]: the POST failed ({error})") from None
        if not 200 <= status < 300:
            kind = VacateError if status in (408, 429) or status >= 500 else _RefusedError
            raise kind(f"notifications[{index}]: the POST was answered with {status}")

    def _url(self, index: int) -> str:
        """Read for each POST, so that a rotated Secret needs no restart."""
        field, path = f"notifications[{index}].urlFile", self._webhooks[index].url_file
        if "://" in path:
            raise _RefusedError(f"{field} must be the path of a file that holds the URL")
        url = read_text(path, field).strip()
        try:
            if (parts := urlsplit(url)).scheme in ("http", "https") and parts.hostname and len(url.split()) == 1:
                return url
        except ValueError:
            pass
        raise _RefusedError(f"{field}: {path} must hold one URL that starts with http:// or https://")


def _drop(body: Body, cause: str) -> None:
    _DROPPED.inc()
    fields = {"event": body["event"], "maintenance": body["maintenance"], "cause": cause}
    log.warning("dropped a notification", extra={"fields": fields})
