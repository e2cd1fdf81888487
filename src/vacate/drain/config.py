"""The one description of a drain that the engine, `plan`, `roll` and admission read. Plain data."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, Literal, Self

import msgspec

from vacate.drain.options import DrainOptions
from vacate.kube.objects import PodDisruptionBudget
from vacate.kube.selectors import Selector

# The fields of a Maintenance's `spec.drain` that are not simply the option's key in camel case.
_FIELDS = {
    "delete_emptydir_data": "deleteEmptyDirData",
    "grace_period": "gracePeriodSeconds",
    "skip_wait_for_delete_timeout": "skipWaitForDeleteTimeoutSeconds",
}


class DrainConfig(DrainOptions, frozen=True, kw_only=True):
    """The public options, and what `roll` and the controller add to them."""

    front_end: Literal["cli", "library", "resource"] = "library"  # whose names for the options the messages use
    report_node_conditions: bool = False
    keep_one_ready: bool = False
    surge_by_default: bool = False  # unlike `surge`, it falls back on an eviction
    volumes_by_default: bool = False  # unlike `wait_for_volumes`, it goes on after a time
    is_repair: bool = False  # then a serving pod goes when its time has run out
    ready_timeout: float = 0  # for another pod to become available in a serving pod's place; 0: as `timeout` allows
    retry_denied_for: float = 0  # the seconds after which `retry_denied` gives up on a pod; 0: never

    # Pods that stay.
    step_namespace: str = ""  # where the controller runs the pods of its steps
    resources: tuple[str, ...] = ()  # if this or the next is set, only the pods that hold one are removed
    resource_claims: tuple[str, ...] = ()
    skip_annotated: tuple[str, ...] = ()  # KEY or KEY=VALUE
    skip_kinds: tuple[str, ...] = ()

    max_grace_period: int | None = None
    gone_by: datetime | None = None  # grace periods are cut to end by then
    eviction_retries: int | None = None  # after a refusal; None: until the timeout
    eviction_interval: float | None = None
    protected_namespaces: Selector | None = None  # outside these, a pod whose eviction is refused is deleted
    delete_without_eviction_api: bool = True  # as kubectl does

    @classmethod
    def of(cls, options: DrainOptions, **more: Any) -> Self:
        return cls(**msgspec.structs.asdict(options) | more)

    @property
    def surges(self) -> bool:
        return self.surge or self.surge_by_default

    def surges_under(self, pdbs: Iterable[PodDisruptionBudget]) -> bool:
        """An owner who allows no disruption at any size wants to be asked first."""
        asks_first = (pdb.spec.max_unavailable in (0, "0%") or pdb.spec.min_available == "100%" for pdb in pdbs)
        return self.surge or (self.surge_by_default and not any(asks_first))

    def spell(self, key: str, value: object = None) -> str:
        """An option as the user of this drain writes it."""
        if self.front_end == "cli":
            name = f"--{key.replace('_', '-')}"
        elif self.front_end == "library":
            name = f"DrainOptions.{key}"
        else:
            first, *rest = key.split("_")
            name = f"spec.drain.{_FIELDS.get(key, first + ''.join(map(str.title, rest)))}"
        return name if value is None else f"{name}={value}"

    def _name(self, key: str) -> str:
        return self.spell(key)


Spell = Callable[..., str]  # a config's `spell`
