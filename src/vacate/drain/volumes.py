"""Waits for the volumes of departed pods to be detached from a node."""

import math
from collections.abc import Callable, Iterable, Sequence

from vacate.drain.context import DrainContext
from vacate.drain.waits import attached_wait
from vacate.durations import format_duration
from vacate.errors import MissingPermissionError
from vacate.kube.kinds import VOLUME_CLAIMS
from vacate.kube.objects import Pod, VolumeAttachment
from vacate.tasks import gather, until
from vacate.text import name_some
from vacate.waits import Code, Wait

DEFAULT_SECONDS = 120.0


def _node_of(attachment: VolumeAttachment) -> str:
    return attachment.spec.node_name


async def until_detached(
    context: DrainContext, evicted: Sequence[Pod], staying: Iterable[Pod], waits: Callable[[Wait], None]
) -> None:
    """Unless the user asked for it, the wait has a limit, and is left out where it can be seen to be useless."""
    if context.config.wait_for_volumes:
        await _attached_after(math.inf, context, staying, waits)
        return
    has_claims = any(pod.claims for pod in evicted)
    if (evicted and not has_claims) or not (context.node and context.node.ready):
        return
    try:
        if volumes := await _attached_after(DEFAULT_SECONDS, context, staying, waits):
            message = f"going on after {format_duration(DEFAULT_SECONDS)}, with {name_some(volumes)} still attached"
            context.report("warning", code=Code.VolumesAttached, message=f"node {context.name}: {message}")
    except MissingPermissionError as error:
        if has_claims:
            context.report("warning", code="NotChecked", message=f"no volume's detachment is awaited, because {error}")


async def _attached_after(
    seconds: float, context: DrainContext, staying: Iterable[Pod], waits: Callable[[Wait], None]
) -> set[str]:
    """Wait for every volume that no staying pod uses: a second run cannot know whose pods the first evicted."""
    client, names = context.engine.client, ((pod, name) for pod in staying if not pod.finished for name in pod.claims)
    claims = await gather(client.find(VOLUME_CLAIMS, name, pod.namespace) for pod, name in names)
    ignored, volumes = {"", *(claim.spec.volume_name for claim in claims if claim)}, set[str]()

    def detached() -> bool:
        nonlocal volumes
        if attachments.error:
            raise attachments.error
        volumes = {item.spec.source.persistent_volume_name for item in attachments.by(_node_of, context.name)} - ignored
        if volumes:
            waits(attached_wait(volumes))
        return not volumes

    async with context.engine.informers.attachments() as attachments:
        await until(detached, attachments, within=seconds)
    return volumes
