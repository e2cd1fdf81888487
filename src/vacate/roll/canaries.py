"""How far a roll may go, by its canaries and by the watch on its finished nodes."""

from collections.abc import Callable, Iterator

from vacate.admission.halts import Stage, Standing, State, stage_of
from vacate.clock import utcnow
from vacate.health.back import Before
from vacate.health.watch import Damage, FinishedNodes
from vacate.kube.informer import Informer
from vacate.kube.objects import Node, Pod, node_of
from vacate.nodes.rules import is_quorum_member, is_removed_by_choice
from vacate.roll.fleet import Fleet
from vacate.roll.state import before_of
from vacate.waits import Code, Wait


class Canaries:
    def __init__(self, fleet: Fleet, pods: Informer[Pod], on_change: Callable[[], None]) -> None:
        self._fleet, self._pods, self._options = fleet, pods, fleet.options
        timeout = fleet.options.ready_timeout
        self.watch = FinishedNodes(fleet.nodes, pods, self._before_of, self._is_untouched, timeout, on_change)
        self._on_change, self._soaking = on_change, frozenset[str]()
        self._damaged = frozenset[str]()
        self.damage = Damage()
        self.halt: Wait | None = None  # for that damage

    def _before_of(self, name: str) -> Before | None:
        state = self._fleet.states.get(name)
        return before_of(state, self._options) if state and state.is_done and not state.needed_nothing else None

    def _is_untouched(self, name: str) -> bool:
        state = self._fleet.states.get(name)
        return state is not None and (state.phase in ("todo", "draining") or state.needed_nothing)

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        """A halt outlives its Node. The update may also be what killed a canary that vanishes in its soak."""
        if not old or new:
            return
        was_removed = is_removed_by_choice(old) and old.name not in self.damage.nodes
        if old.name in self._damaged or (old.name in self._soaking and not was_removed):
            self._fleet.lose(old.name)
            self._on_change()

    def refresh(self) -> None:
        if not self._options.canary:
            return
        for name, state in self._fleet.states.items():
            self.watch.set_node(name, state.workloads, is_finished=state.is_done and not state.needed_nothing)
        self.damage = self.watch.damage()
        stage = self.stage(set()) if self.damage.nodes else Stage()
        wait, self._damaged = stage.wait, stage.damaged
        self.halt = wait if wait and wait.code in (Code.Halted, Code.Unproved) else None

    def damage_wait(self, name: str) -> Wait | None:
        """Why the update may not reach this node."""
        return self.halt or self.damage.workload_wait(self._pods.by(node_of, name) if self.damage.workloads else ())

    def finished_peers(self, node: Node) -> Iterator[str]:
        """With those that are back, and wait for their pods."""
        back = (name for name, state in self._fleet.states.items() if state.is_done or state.phase == "recovering")
        return (
            name
            for name in back
            if not self._fleet.states[name].needed_nothing and self.is_member(name) == is_quorum_member(node)
        )

    def is_member(self, name: str) -> bool:
        return is_quorum_member(self._fleet.initial[name])

    def stage(self, begun: set[str]) -> Stage:
        options = self._options
        stage = stage_of(
            self._standings(begun),
            utcnow(),
            canary=options.canary,
            soak=options.soak,
            damaged=self.damage.nodes,
            control_plane_first=True,
        )
        self._soaking = stage.soaking
        return stage

    def workers_due(self) -> int:
        """Control-plane nodes go one at a time anyway."""
        done = sum(node.state == "Done" and not node.control_plane for node in self._standings(set()).values())
        return max(0, self._options.canary - done)

    def _standings(self, begun: set[str]) -> dict[str, Standing]:
        """A NotReady node is never a canary."""
        fleet, found = self._fleet, {}
        for name, state in fleet.states.items():
            kind: State = "Done" if state.is_done else "Started" if name in begun else "Todo"
            is_down = kind == "Todo" and not ((node := fleet.nodes.get(name)) and node.ready)
            if not (is_down or state.needed_nothing or (state.was_not_ready and kind != "Todo")):
                found[name] = Standing(kind, finished_at=state.finished, control_plane=self.is_member(name))
        return found
