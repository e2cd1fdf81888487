"""Follows Maintenances until each reaches the state that a command waits for, and prints what they wait for."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from vacate.admin.drained import Confirmation, confirm_drained
from vacate.admin.status import maintenance_row
from vacate.api.maintenance import MAINTENANCES, Maintenance
from vacate.cli.output import say, say_error, say_warning
from vacate.cli.status import phase_of, why
from vacate.clock import monotonic
from vacate.durations import format_duration
from vacate.errors import MissingPermissionError, VacateError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.tasks import Wakeup, gather, until
from vacate.text import name_some

_PAUSE_SECONDS = 2.0


class ProgressLines:
    """Each phase is printed at once. A reason is printed only after a pause, since most pass within a moment."""

    def __init__(self, name: str) -> None:
        self._name, self._phase, self._printed, self._quiet_until = name, "", "", 0.0
        self.state = ""

    def next_line(self, item: Maintenance | None, now: float) -> str:
        row = maintenance_row(item) if item else None
        phase, reason = (phase_of(row), why(row)) if row else ("released", "")
        headline = f"maintenance/{self._name} {phase}"
        self.state = f"{headline}, waiting for: {reason}" if reason else headline
        if phase != self._phase:
            self._phase, self._printed, self._quiet_until = phase, headline, now + _PAUSE_SECONDS / 2
            return headline
        if self.state == self._printed or not reason or now < self._quiet_until or phase == "Drained":
            return ""
        self._printed, self._quiet_until = self.state, now + _PAUSE_SECONDS
        return self.state


class _Followed:
    def __init__(self, first: Maintenance, informer: Informer[Maintenance]) -> None:
        self.name, self._uid, self._informer = first.name, first.uid, informer
        self.lines = ProgressLines(first.name)
        self.confirmation: Confirmation | None = None

    @property
    def item(self) -> Maintenance | None:
        """None once it is gone."""
        if self._informer.error:
            raise self._informer.error
        return found if (found := self._informer.get(self.name)) and found.uid == self._uid else None

    @property
    def drained(self) -> bool:
        return self.confirmation is not None and self.confirmation.check.drained

    def print(self) -> None:
        if line := self.lines.next_line(self.item, monotonic()):
            say(line)


@asynccontextmanager
async def _following(
    client: Client, items: Sequence[Maintenance], timeout: float
) -> AsyncIterator[tuple[list[_Followed], Wakeup]]:
    """The caller removes from the list those that are over. A timeout of 0 is none."""
    wakeup, followed = Wakeup(), list[_Followed]()
    try:
        async with AsyncExitStack() as stack:

            async def watch(name: str = "") -> Informer[Maintenance]:
                informer = await stack.enter_async_context(Informer(client, MAINTENANCES, name=name))
                stack.enter_context(informer.listen(wakeup.set, wakeup.set))
                return informer

            try:
                shared = await watch() if len(items) > 1 else None
            except MissingPermissionError:  # permission to get each is enough
                shared = None
            followed += [_Followed(item, await watch(item.name) if shared is None else shared) for item in items]
            async with asyncio.timeout(timeout or None):
                yield followed, wakeup
    except TimeoutError:
        states = (each.lines.state or f"maintenance/{each.name}" for each in followed if not each.drained)
        headline = f"stopped waiting after {format_duration(timeout)}; these continue:"
        raise VacateError("\n".join([headline, *states])) from None


async def wait_until_released(client: Client, items: Sequence[Maintenance], timeout: float) -> None:
    def all_gone() -> bool:
        for each in followed:
            each.print()
        followed[:] = [each for each in followed if each.item]
        return not followed

    async with _following(client, items, timeout) as (followed, wakeup):
        await until(all_gone, wakeup=wakeup, every=_PAUSE_SECONDS / 4)


async def wait_until_done(client: Client, items: Sequence[Maintenance], timeout: float, namespace: str) -> int:
    """Wait until each has succeeded or is Drained, and return the exit status.

    A stored status is no proof. Drained is confirmed with the API server before it is printed, and for all together
    before this returns.
    """
    status = 0

    async def confirm(each: _Followed, item: Maintenance) -> None:
        each.confirmation = await confirm_drained(client, item, namespace)

    async with _following(client, items, timeout) as (followed, wakeup):
        while True:
            held = {each: item for each in followed if (item := each.item) and item.status.phase == "Drained"}
            for each in followed:
                if each not in held:
                    each.confirmation = None
            last_round = len(held) == len(followed)
            await gather(confirm(each, item) for each, item in held.items() if last_round or not each.confirmation)
            for each in list(followed):
                item = each.item
                if item and item.status.phase == "Drained" and not each.confirmation:
                    continue  # it became Drained while others were being confirmed
                if problem := failure_of(item, each.confirmation):
                    say_error(f"maintenance/{each.name} {problem}")
                    status = 1
                else:
                    each.print()
                if problem or (item and item.status.phase == "Succeeded"):
                    followed.remove(each)
            waiting = [each.item for each in followed if not each.drained]
            if not waiting and last_round:
                for each in followed:
                    _print_what_stays(each)
                return status
            if waiting and all(map(stalled_by_failure, waiting)):
                raise VacateError(_stalled_message([item for item in waiting if item]))
            if waiting:
                await wakeup.wait(_PAUSE_SECONDS / 4)


def failure_of(item: Maintenance | None, confirmation: Confirmation | None) -> str:
    """Why the wait for it cannot end well, or ""."""
    if item is None or item.terminating:
        return "was released by someone else"
    if invalid := item.status.invalid:
        return f"is not valid: {invalid.message}. Edit it, or `vacate release {item.name}`"
    if item.status.phase == "Failed":
        return f"failed: {item.status.failure}. Next, `vacate retry {item.name}` or `vacate release {item.name}`"
    if confirmation and not (check := confirmation.check).drained:
        fix = ". To evict them, release it and request the node again" if check.code == "PodsRemain" else ""
        return f"reads Drained, but {check.message}{fix}"
    return ""


def stalled_by_failure(item: Maintenance | None) -> bool:
    """Whether it waits for a person to retry or release another Maintenance."""
    stalled = item.status.condition("Stalled") if item else None
    return stalled is not None and stalled.status == "True" and stalled.reason in ("Halted", "PoolFull")


def _stalled_message(items: Sequence[Maintenance]) -> str:
    by_cause = defaultdict(list)
    for item in items:
        by_cause[item.status.waiting_for].append(item.name)
    headline = "stopped waiting: these stay queued until `vacate retry --failed` or `vacate release --failed`:"
    return "\n".join([headline, *(f"{name_some(names)}: {cause}" for cause, names in by_cause.items())])


def _print_what_stays(each: _Followed) -> None:
    if not ((item := each.item) and (confirmation := each.confirmation)):
        return
    node, by_reason = item.spec.node_name, defaultdict(list)
    for pod, reason in confirmation.check.staying.items():
        by_reason[reason].append(pod)
    if confirmation.unchecked:
        say_warning(f"node {node} is Drained according to the controller; {confirmation.unchecked}")
        if item.status.pods_left:
            by_reason["according to the controller"] += item.status.pods_left
    for reason, pods in by_reason.items():
        say_warning(f"pods that stay on node {node} ({reason}): {name_some(pods, 20)}")
