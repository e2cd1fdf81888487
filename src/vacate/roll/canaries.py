"""A roll's canaries. The control plane and the workers each have their own, and a NotReady node is never one."""

from vacate.admission.halts import Standing, State, stage_of
from vacate.clock import utcnow
from vacate.nodes.rules import is_quorum_member, why_unhealthy
from vacate.roll.fleet import Fleet
from vacate.waits import Wait


def peers(fleet: Fleet, *, control_plane: bool) -> list[str]:
    return [name for name in fleet.states if is_quorum_member(fleet.initial[name]) == control_plane]


def standings(fleet: Fleet, begun: set[str], *, control_plane: bool) -> dict[str, Standing]:
    found = {}
    for name in peers(fleet, control_plane=control_plane):
        state, node = fleet.states[name], fleet.nodes.get(name)
        # A canary that has gone proves nothing. If it was to soak, the update may be what killed it.
        if state.was_not_ready or (node is None and not fleet.options.soak):
            continue
        if state.is_done:
            found[name] = Standing(
                "Done", finished_at=state.finished, unhealthy=why_unhealthy(node) if node else "gone"
            )
        else:
            kind: State = "Started" if name in begun else "Todo"
            found[name] = Standing(kind)
    return found


def canary_wait(fleet: Fleet, nodes: dict[str, Standing]) -> Wait | None:
    """Why no further one of these nodes may start."""
    stage = stage_of(nodes, utcnow(), canary=fleet.options.canary, soak=fleet.options.soak)
    return None if stage.first else stage.wait
