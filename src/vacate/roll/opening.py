"""Finds a roll's nodes, and opens what it follows."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from msgspec.structs import replace

from vacate.api.keys import NAMESPACE, ROLL_HOLDER
from vacate.drain.config import DrainConfig
from vacate.drain.context import Engine
from vacate.drain.events import Event
from vacate.drain.informers import InformerFactory
from vacate.drain.progress import OnProgress
from vacate.errors import ConfigError
from vacate.kube.client import Client
from vacate.kube.informer import Informer
from vacate.kube.kinds import NODES, PODS
from vacate.kube.objects import Node
from vacate.kube.recorder import Recorder
from vacate.kube.selectors import parse_selector
from vacate.nodes.cordon import find_nodes_as, identify, local_holder
from vacate.roll.events import OnRollEvent, RollEvent
from vacate.roll.evictions import EvictionIndex
from vacate.roll.fleet import Fleet
from vacate.roll.options import RollOptions
from vacate.roll.recording import record
from vacate.roll.rollout import Roll
from vacate.roll.shared import Shared
from vacate.roll.state import digest, roll_of
from vacate.tasks import gather, task_group
from vacate.tenants.tenancy import open_tenancy


@asynccontextmanager
async def open_roll(
    client: Client,
    names: Sequence[str],
    selector: str,
    options: RollOptions,
    drain: DrainConfig,
    on_event: OnRollEvent = lambda event: None,
    on_progress: OnProgress | None = None,
) -> AsyncIterator[Roll]:
    """Find the roll's nodes, and how far an earlier run got. Nothing is written before `Roll.run`."""
    roll = options.name or digest(names, selector, options.command)
    holder = local_holder(ROLL_HOLDER + roll, drain.reason)

    def send(event: Event | RollEvent) -> None:
        record(recorder, holder, event)
        on_event(event)

    async with Recorder(client, quiet=True).running() as recorder, Informer(client, NODES) as nodes:
        resuming = any(roll_of(node) == roll for node in nodes.values())
        if resuming:  # the command may have deleted some
            names = [name for name in names if nodes.get(name)]
        if resuming and not (names or selector):
            selected, holder = list[Node](), await identify(client, holder)
        elif options.name and not (names or selector):
            raise ConfigError(
                f"no unfinished roll is named {roll}. To begin one, name its nodes or select them with -l"
            )
        elif not names and (wanted := parse_selector(selector)).match_expressions:  # without a second list of them
            selected, holder = (
                [node for node in nodes.values() if wanted.matches(node.labels)],
                await identify(client, holder),
            )
        else:
            selected, holder = await find_nodes_as(client, names, selector, holder)
        async with AsyncExitStack() as stack:
            fleet = Fleet(client, nodes, selected, selector, holder, options, drain.timeout, send)
            fleet.note_named(names)
            shared = Shared(client, stack, fleet.warn, ignore_pools=options.ignore_pools)
            pods = Informer(client, PODS)
            await gather((stack.enter_async_context(pods), shared.refresh()))
            informers, drain = InformerFactory(client, nodes, pods), replace(drain, step_namespace=NAMESPACE)
            async with task_group() as group:
                pdbs = group.create_task(stack.enter_async_context(informers.pdbs()))
                tenancy = group.create_task(stack.enter_async_context(open_tenancy(client, pods, _untold(fleet))))
            index = stack.enter_context(EvictionIndex(pods, pdbs.result(), drain).following())
            found = Roll(Engine(client, informers), fleet, shared, index, tenancy.result(), on_progress)
            stack.enter_context(nodes.listen(found.admitter.queue.node_changed, shared.changed.set))
            stack.enter_context(found.admitter.canaries.watch.following())
            stack.enter_context(pods.listen(found.preemptions.on_pod))
            yield found


def _untold(fleet: Fleet) -> Callable[[str], None]:
    """Warns once, however many namespaces refuse."""
    causes: list[str] = []

    def warn(cause: str) -> None:
        causes.append(cause)
        if len(causes) == 1:
            fleet.warn("EventsForbidden", f"pods are not told of this roll, because {cause}")

    return warn
