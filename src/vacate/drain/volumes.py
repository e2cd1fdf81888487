"""Waits for the volumes of departed pods to be detached from a node."""

from collections.abc import Callable, Iterable

from vacate.drain.context import Engine
from vacate.kube.kinds import VOLUME_CLAIMS
from vacate.kube.objects import Pod, VolumeAttachment
from vacate.tasks import gather, until
from vacate.text import name_some
from vacate.waits import Code, Wait


def _node_of(attachment: VolumeAttachment) -> str:
    return attachment.spec.node_name


async def until_detached(engine: Engine, node: str, staying: Iterable[Pod], waits: Callable[[Wait], None]) -> None:
    """Wait for every volume that no staying pod uses: a second run cannot know whose pods the first evicted."""
    claims = await gather(
        engine.client.find(VOLUME_CLAIMS, name, pod.namespace)
        for pod in staying
        if not pod.finished
        for name in pod.claims
    )
    in_use = {claim.spec.volume_name for claim in claims if claim}

    def detached() -> bool:
        if attachments.error:
            raise attachments.error
        volumes = {item.spec.source.persistent_volume_name for item in attachments.by(_node_of, node)} - in_use - {""}
        if volumes:
            fix = "Check the VolumeAttachments and their CSI driver"
            waits(Wait(Code.VolumesAttached, f"volumes are still attached: {name_some(volumes)}", fix))
        return not volumes

    async with engine.informers.attachments() as attachments:
        await until(detached, attachments)
