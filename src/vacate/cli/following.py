"""Follows Maintenances until each has got where a command wants it, and says what they wait for meanwhile."""

import time
from collections.abc import Callable, Sequence

from vacate.cli.output import say, say_error
from vacate.cli.status import phase_of, why
from vacate.controller.overview import maintenance_row
from vacate.durations import format_duration
from vacate.errors import VacateError
from vacate.kube.client import Client
from vacate.kube.mirror import Mirror
from vacate.maintenance.resources import MAINTENANCES, Maintenance
from vacate.tasks import Wakeup

# Says whether the wait is over, or raises if it cannot end well. None stands for one that is gone.
Goal = Callable[[Maintenance | None], bool]


def released(item: Maintenance | None) -> bool:
    return item is None


def fulfilled(item: Maintenance | None) -> bool:
    if item is None or item.terminating:
        raise VacateError("was released by someone else")
    admitted = item.status.condition("Admitted")
    if admitted and admitted.reason == "Invalid":
        raise VacateError(f"is not valid: {admitted.message}. Edit it, or `vacate release {item.name}`")
    if item.status.phase == "Failed":
        raise VacateError(
            f"failed: {item.status.failure}. Next, `vacate retry {item.name}` or `vacate release {item.name}`"
        )
    return item.status.phase in ("Drained", "Succeeded")


async def follow(client: Client, items: Sequence[Maintenance], goal: Goal, timeout: float) -> int:
    """Return the exit status. A timeout of 0 is none."""
    said = {(item.name, item.uid): "" for item in items}
    wakeup, status, give_up = Wakeup(), 0, time.monotonic() + timeout
    async with Mirror(client, MAINTENANCES, name=items[0].name if len(items) == 1 else "") as mirror:
        with mirror.listen(wakeup.set, wakeup.set):
            while not mirror.error:
                for name, uid in list(said):
                    item = found if (found := mirror.get(name)) and found.uid == uid else None
                    try:
                        over, line = goal(item), _line(name, item)
                    except VacateError as error:
                        say_error(f"maintenance/{name} {error}")
                        over, line, status = True, said[name, uid], 1
                    if line != said[name, uid]:
                        say(line)
                    said[name, uid] = line
                    if over:
                        del said[name, uid]
                if not said:
                    return status
                if timeout and time.monotonic() >= give_up:
                    headline = f"stopped waiting after {format_duration(timeout)}; the controller goes on with these:"
                    raise VacateError("\n".join([headline, *said.values()]))
                await wakeup.wait(give_up - time.monotonic() if timeout else None)
            raise mirror.error


def _line(name: str, item: Maintenance | None) -> str:
    if item is None:
        return f"maintenance/{name} released"
    row = maintenance_row(item)
    waits = why(row) if row.releasing or row.phase not in ("Drained", "Succeeded") else ""
    return f"maintenance/{name} {phase_of(row)}" + (f", waiting for: {waits}" if waits else "")
