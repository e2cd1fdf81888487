"""When a member of the control plane or of etcd may go."""

from collections.abc import Set

from vacate.admission.pools import CONTROL_PLANE
from vacate.admission.states import Request
from vacate.text import name_some
from vacate.waits import Code, Wait


def follows_control_plane(request: Request) -> bool:
    """In a roll, so that no kubelet gets ahead of the API server. A node that is down may be what holds that up."""
    return request.state == "schedulable" and bool(request.pools) and CONTROL_PLANE.name not in request.pools


def quorum_wait(node: str, busy: Set[str], not_ready: Set[str]) -> Wait | None:
    """The sets are of all members. It is asked at admission, and again before the work, as a drain can take long."""
    if others := busy - {node}:
        message = f"control-plane and etcd nodes go one at a time; in progress: {name_some(others)}"
        return Wait(Code.PoolFull, message, pool=CONTROL_PLANE.name)
    # One that is NotReady already takes nothing from the quorum, and may be the one that needs the work.
    if not_ready and node not in not_ready:
        message = f"a control-plane or etcd node goes only while the others are Ready; NotReady: {name_some(not_ready)}"
        return Wait(Code.ControlPlaneDegraded, message, pool=CONTROL_PLANE.name)
    return None
