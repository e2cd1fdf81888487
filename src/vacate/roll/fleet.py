"""The nodes of one roll: their latest state, and this run's writes to them."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from vacate.admission.holds import person_wait
from vacate.api.keys import ROLL, ROLL_HOLDER
from vacate.api.maintenance import LostWork
from vacate.clock import utcnow
from vacate.drain.cordoning import explain_delay
from vacate.drain.events import Event, Reporter
from vacate.durations import format_duration
from vacate.errors import ConfigError, NotFoundError, UnreachableError, VacateError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES
from vacate.kube.objects import Node
from vacate.kube.selectors import parse_selector
from vacate.kube.writes import Patch, update
from vacate.nodes.lock import RunProgress
from vacate.nodes.marks import protecting
from vacate.nodes.record import Holder
from vacate.nodes.rules import why_unavailable
from vacate.roll.estimate import seconds_left
from vacate.roll.events import OnRollEvent, RollError, RollEvent, RollEventType
from vacate.roll.options import RollOptions
from vacate.roll.state import (
    RollState,
    checks_of,
    has_version,
    needs_command,
    resumed_options,
    roll_of,
    state_of,
    with_result,
    with_state,
    with_taint,
)
from vacate.text import name_some
from vacate.waits import Code, Wait

# The messages of these quote a command's output, which is never stored.
_PRIVATE_WAITS: dict[str, str] = {
    Code.Gate: "a gate has yet to pass",
    Code.VerifyFailed: "its --verify command has yet to pass",
}


class Fleet:
    """Its members are fixed at the start: the selected nodes, and those that have left the selection since."""

    def __init__(
        self,
        client: Client,
        nodes: Informer[Node],
        selected: Sequence[Node],
        selector: str,
        holder: Holder,
        options: RollOptions,
        write_timeout: float,
        on_event: OnRollEvent,
    ) -> None:
        self.client, self.nodes, self.holder, self.on_event = client, nodes, holder, on_event
        self._selector, self._write_timeout = parse_selector(selector), write_timeout
        self.name = roll = holder.name.removeprefix(ROLL_HOLDER)
        members = {node.name: node for node in selected}
        members |= {node.name: node for node in nodes.values() if node.name in members or roll_of(node) == roll}
        self._refuse_foreign([node for name, node in members.items() if name not in options.exclude])
        self._found = {name: s for name, node in members.items() if (s := state_of(node)) and s.roll == roll}
        self.resumed = bool(self._found)
        self.options = options = resumed_options(options, (state.checks for state in self._found.values()))
        if options.protect_node:
            self.holder = protecting(holder, may_be_removed=bool(options.expect_replacement))
        self._fresh = RollState(roll=roll, run=secrets.token_hex(6), checks=checks_of(options), due=utcnow())
        self._earlier_missing = {name for state in self._found.values() for name in state.missing}
        self._not_new = {node.uid for node in nodes.values()}
        if options.expect_replacement and (
            self._earlier_missing or any(s.phase != "todo" for s in self._found.values())
        ):
            # Every member has its state before the first begins, so these have come since: they are replacements.
            self._not_new -= {members.pop(name).uid for name in members.keys() - self._found.keys()}
        self.initial = members  # as they were when this run began
        if unknown := [name for name in options.exclude if not (nodes.get(name) or name in self._earlier_missing)]:
            raise ConfigError(f"--exclude: there is no node {name_some(unknown)}. Nothing was changed")
        # These are not rolled, but count against the limit while they are unavailable.
        self.omitted = {name: "Excluded" for name in options.exclude if name in members}
        for name in members.keys() - self._found.keys() - self.omitted.keys():
            if has_version(members[name], options):
                self.omitted[name] = "HasVersion"
        closing = any(state.phase == "closing" and not self._is_outdated(state) for state in self._found.values())
        default = replace(self._fresh, phase="done") if closing else self._fresh
        self.states = {
            name: self._resume(self._found.get(name, default)) for name in sorted(members.keys() - self.omitted)
        }
        self.limit = options.limit(len(members))
        self.on_lost_work: Callable[[str, Sequence[LostWork]], None] = lambda node, lost: None
        self.has_begun = False  # this run; until then it writes nothing
        self._waits: dict[str, str] = {}  # by node, and under "" the wait to start one
        self.waits_until: datetime | None = None

    def _is_outdated(self, state: RollState) -> bool:
        return state.checks is not None and state.checks.version not in ("", self.options.version)

    def _resume(self, state: RollState) -> RollState:
        """With a new `--version`, a node that has had the old one starts again."""
        fresh = self._fresh
        if self._is_outdated(state) and (state.is_done or state.phase == "recovering"):
            return replace(fresh, missing=state.missing, lost_work=state.lost_work, owes_after=state.owes_after)
        if self._is_outdated(state) and state.phase == "returning":
            state = replace(state, phase="running")
        return replace(state, run=fresh.run, checks=fresh.checks, due=state.due or fresh.due)

    def stored(self, name: str) -> RollState | None:
        """As an earlier run left it."""
        return self._found.get(name)

    @property
    def unfinished(self) -> list[str]:
        return [name for name, state in self.states.items() if not state.is_done]

    @property
    def missing(self) -> set[str]:
        """The nodes that vanished under an earlier run's command or in their soak, and have not come back."""
        return {name for name in self._earlier_missing if name not in self.states and self._is_missing(name)}

    def report(self, kind: RollEventType, node: str = "", code: str = "", message: str = "") -> None:
        now, total = utcnow(), len(self.states)
        eta = self._expected_end(now) if kind in ("begun", "started", "rolled") else None
        if kind in ("paused", "waiting", "returning"):
            self._waits[node] = _PRIVATE_WAITS.get(code, message)
        elif kind != "output":
            for key in (node, "") if kind == "started" else (node,):
                self._waits.pop(key, None)
        self.on_event(RollEvent(now, kind, total - len(self.unfinished), total, node, str(code), message, eta))

    def note_resumed(self, node: str) -> None:
        self._waits.pop(node, None)

    def progress(self) -> RunProgress:
        """For those who do not see the roll's terminal."""
        now = utcnow()
        waits = [f"node {node}: {text}" if node else text for node, text in sorted(self._waits.items(), reverse=True)]
        start = max(now, self.waits_until or now) if "" in self._waits else now
        return RunProgress(now, self.holder.who[:256], name_some(waits, 3)[:1024], self._expected_end(start))

    def _expected_end(self, start: datetime) -> datetime | None:
        options = self.options
        left = None if options.pause_after else seconds_left(self.states.values(), self.limit, options.cooldown, start)
        return start + timedelta(seconds=left) if left else None

    def warn(self, code: str, message: str) -> None:
        Reporter("", self.on_event)("warning", code=code, message=message)

    def note_named(self, names: Sequence[str]) -> None:
        for name in self.states.keys() & set(names):
            self.states[name] = replace(self.states[name], is_named=True)

    def person_wait(self, node: Node) -> Wait | None:
        """Why a person's hold keeps the command off the node."""
        me, is_named = self.holder, self.states[node.name].is_named

        def is_own(holder: Holder) -> bool:
            return is_named and holder.by == me.by and (holder.user == me.user or not (holder.user and me.user))

        wait = person_wait(node, is_own)
        return wait and replace(wait, fix="If that is you, name the node in place of selecting it")

    def needs_command(self, name: str) -> bool:
        node = self.nodes.get(name)
        return node is not None and needs_command(node, self.states[name], self.options)

    def is_gone(self, name: str) -> bool:
        """Deleted, or replaced by another of the same name."""
        node = self.nodes.get(name)
        return node is None or node.uid != self.initial[name].uid

    def drop(self, name: str) -> None:
        if self.states.pop(name).command_started:
            self._earlier_missing.add(name)
        self.report("dropped", name, message="it was deleted before its command ran")

    def lose(self, name: str) -> None:
        """A finished node has vanished, and the update may be to blame."""
        if self.states.pop(name, None):
            self._earlier_missing.add(name)

    def is_ours(self, node: Node) -> bool:
        state = state_of(node)
        return state is not None and state.run == self._fresh.run

    async def join(self, name: str, *, taint: bool) -> None:
        """Write the node's state, or take it over from an earlier run."""

        def decide(node: Node) -> Patch | None:
            if not self.is_ours(node) and state_of(node) != self._found.get(name):
                raise RollError(f"another run has changed node {name} since this one began. Run the command again")
            return with_state(node, self.states[name], with_taint(node, None, present=taint))

        await self._change(name, decide)

    async def advance(self, name: str, also: Callable[[Node], Patch | None] = lambda _: None, **changes: Any) -> Node:
        """Change the node's state, in one write with the patch that `also` gives."""
        known = self.states[name]

        def decide(node: Node) -> Patch | None:
            stored = state_of(node) if self.is_ours(node) else None
            # A node that registered anew after its command has lost its state, through nobody's choice.
            if not stored and node.uid == self.initial[name].uid:
                raise RollError("another run has taken over this roll, or has abandoned it")
            patch = with_state(node, state := replace(stored or known, **changes), also(node))
            return with_result(state, self.options, patch) if "phase" in changes else patch

        node = await self._change(name, decide)
        if name in self.states:
            self.states[name] = replace(self.states[name], **changes)
        return node

    def claim_replacement(self) -> Node | None:
        """A selected, available node that is new, and that replaces no other."""
        for node in self.nodes.values():
            if node.uid not in self._not_new and self._selector.matches(node.labels) and not why_unavailable(node):
                self._not_new.add(node.uid)
                return node
        return None

    async def replace(self, old: str, new: Node) -> None:
        """The new node takes the old one's place, as finished."""
        before = self.states.get(old, self._fresh)
        state = replace(before, phase="done", finished=utcnow(), failed=False, moved=(), missing=(), owes_after=False)
        await self._change(new.name, lambda node: with_result(state, self.options, with_state(node, state)))
        self.states.pop(old, None)
        self._earlier_missing.discard(old)
        self.states[new.name], self.initial[new.name] = state, new

    async def record_missing(self) -> None:
        """A Node takes its state with it when it is deleted, so another one keeps its name for the next run."""
        with suppress(VacateError):  # tried again at the next change
            for old in sorted(self.missing) if self.options.expect_replacement else ():
                if new := self.claim_replacement():
                    await self.replace(old, new)
            vanished = (name for name, state in self.states.items() if state.command_started and self.is_gone(name))
            missing = tuple(sorted(self.missing.union(filter(self._is_missing, vanished))))
            if not (missing or any(state.missing for state in self.states.values())):
                return
            present = [name for name in self.states if not self.is_gone(name)]
            keeper = min(
                present, key=lambda name: (self.states[name].is_begun, not self.states[name].missing), default=""
            )
            for name in sorted(present, key=lambda name: name != keeper):
                wanted = missing if name == keeper else ()
                if name in self.states and self.states[name].missing != wanted:
                    await self.advance(name, missing=wanted)

    async def explained(self, name: str, write: Awaitable[Node]) -> Node:
        """Say why a write to the node takes long, such as a webhook that is down, and bound it by --timeout."""
        cause = "the API server has not answered"

        def on_event(event: Event) -> None:
            nonlocal cause
            if event.type == "waiting":
                self.report("waiting", name, event.code, cause := event.message)

        try:
            async with asyncio.timeout(self._write_timeout or None):
                return await explain_delay(self.client, write, "write", Reporter(name, on_event))
        except TimeoutError:
            waited = format_duration(self._write_timeout)
            raise UnreachableError(f"timed out after {waited} (--timeout) on node {name}: {cause}") from None

    def _is_missing(self, name: str) -> bool:
        return self.options.expect_replacement or not self.nodes.get(name)

    async def _change(self, name: str, decide: Callable[[Node], Patch | None]) -> Node:
        if not (node := self.nodes.get(name)):
            raise NotFoundError(f"node {name} was deleted", code=404)
        return await self.explained(name, update(self.client, NODES, node, decide, informer=self.nodes))

    def _refuse_foreign(self, members: Sequence[Node]) -> None:
        annotated = [node for node in members if ROLL in node.annotations]
        if unreadable := [node.name for node in annotated if not state_of(node)]:
            raise ConfigError(
                f"the annotation {ROLL} on {name_some(unreadable)} is damaged, or from a newer release of Vacate. "
                "Upgrade, or clear it with `vacate roll --abandon` on these nodes"
            )
        if foreign := [node for node in annotated if roll_of(node) != self.name]:
            raise ConfigError(
                f"a roll with another selection or command is unfinished on {name_some(n.name for n in foreign)}. "
                f"Run that one again, continue it with this command by adding --name {roll_of(foreign[0])}, "
                "or give it up with `vacate roll --abandon` on these nodes"
            )
