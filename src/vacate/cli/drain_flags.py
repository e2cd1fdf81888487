"""The flags that `drain`, `plan` and `roll` share."""

from functools import partial
from typing import Any

import click

from vacate.cli.flags import DURATION, INTEGER, combine, flag, switch
from vacate.cli.targets import dry_run_flag
from vacate.drain.config import DrainConfig
from vacate.drain.options import DrainOptions

_selectors = partial(flag, multiple=True, metavar="SELECTOR")
_OUTAGE, _STUCK = "Avoid an outage", "When a drain does not end"

drain_flags = combine(
    switch("--ignore-daemonsets", help="Leave DaemonSet pods in place instead of refusing."),
    switch("--delete-emptydir-data", help="Evict pods with emptyDir volumes, whose data is lost."),
    switch("--force", help="Evict pods that no controller would recreate."),
    flag(
        "--timeout",
        type=DURATION,
        default=0,
        help="Give up on a node after this long, such as 5m, even with requests in flight.",
    ),
    flag(
        "--grace-period",
        type=INTEGER,
        default=-1,
        help="Seconds for each pod to stop; by default its own. 0 does not wait for the kubelet.",
    ),
    flag("--pod-selector", metavar="SELECTOR", help="Remove only the pods with these labels."),
    flag("--reason", help="Why; recorded on the node with the cordon."),
    dry_run_flag,
    switch("--surge", group=_OUTAGE, help="Start a Deployment's replacement first where it has no pod to spare."),
    switch(
        "--wait-for-replacements",
        group=_OUTAGE,
        help="Move a workload without a PDB one pod at a time; end when the replacements are Ready.",
    ),
    flag(
        "--order",
        group=_OUTAGE,
        type=click.Choice(["none", "priority"]),
        default="none",
        metavar="priority",
        help="Remove system-critical pods after the others have gone.",
    ),
    _selectors("--last", group=_OUTAGE, help="Remove these pods after the others. Each use adds a later tier."),
    _selectors(
        "--wait-for",
        group=_OUTAGE,
        help="Wait until these pods have succeeded, failed or gone, instead of evicting them. Repeatable; never empty.",
    ),
    switch("--wait-for-jobs", group=_OUTAGE, help="Let the pods of Jobs finish."),
    _selectors(
        "--skip",
        group=_OUTAGE,
        help="Leave these pods in place, and list them. Repeatable; never empty, which would match every pod.",
    ),
    switch(
        "--wait-for-volumes",
        group=_OUTAGE,
        help="End only when the node's VolumeAttachments are gone, except those of pods that stay. That "
        "includes those of pods that an earlier run evicted, and those that belong to no pod.",
    ),
    switch(
        "--uncordon-on-failure",
        group=_STUCK,
        help="Lift this run's cordon if the drain fails or is interrupted. One that was there before stays, even "
        "your own.",
    ),
    switch(
        "--retry-denied",
        group=_STUCK,
        help="Keep trying when a webhook denies an eviction, as some operators do while they move the pod.",
    ),
    flag(
        "--skip-wait-for-delete-timeout",
        group=_STUCK,
        type=INTEGER,
        default=0,
        help="Leave a pod whose grace period ended over this many seconds ago.",
    ),
    flag(
        "--delete-after",
        group=_STUCK,
        type=DURATION,
        help="Delete a pod whose eviction is still refused after this long. Bypasses its PDB. The time runs from "
        "the pod's turn to be evicted, so it does not cut a surge short.",
    ),
    switch("--disable-eviction", group=_STUCK, help="Delete pods instead of evicting them. Bypasses PDBs."),
)


def drain_options(flags: dict[str, Any]) -> DrainConfig:
    """Take the drain flags out of a command's keywords."""
    return DrainConfig(front_end="cli", **{name: flags.pop(name) for name in DrainOptions.__struct_fields__})
