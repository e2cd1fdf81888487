"""Translates a Maintenance's `drain` for the engine. Pure."""

import hashlib
from datetime import datetime, timedelta

import msgspec

from vacate.api.keys import DRAIN_AGAIN
from vacate.api.maintenance import DrainSpec, Maintenance, Work
from vacate.drain.config import DrainConfig
from vacate.durations import parse_duration

_FIELDS = msgspec.structs.fields(DrainSpec)


def digest(item: Maintenance) -> str:
    """Of its drain. Defaults are left out, so a release that adds an option does not drain every held node again.

    Stored Maintenances have `false` as the default of `surge` and `waitForVolumes`.
    """
    drain = item.spec.drain
    drain = msgspec.structs.replace(drain, surge=drain.surge or None, wait_for_volumes=drain.wait_for_volumes or None)
    given = {field.encode_name: value for field in _FIELDS if (value := getattr(drain, field.name)) != field.default}
    given |= {"again": again} if (again := item.annotations.get(DRAIN_AGAIN)) else {}
    return hashlib.sha256(msgspec.json.encode(given, order="sorted")).hexdigest()[:12]


def drain_config(
    spec: Work, own_namespace: str = "", *, created: datetime | None = None, allow_budget_bypass: bool = False
) -> DrainConfig:
    """`created` is when the Maintenance was, from which its deadline runs."""
    drain, deadline = spec.drain, spec.deadline
    return DrainConfig(
        front_end="resource",
        force=drain.force,
        ignore_daemonsets=True,
        delete_emptydir_data=drain.delete_empty_dir_data,
        grace_period=drain.grace_period_seconds,
        timeout=parse_duration(drain.timeout),
        pod_selector=drain.pod_selector,
        disable_eviction=drain.disable_eviction,
        skip_wait_for_delete_timeout=drain.skip_wait_for_delete_timeout_seconds,
        surge=bool(drain.surge),
        surge_by_default=drain.surge is None,
        wait_for_replacements=drain.wait_for_replacements,
        order="priority" if drain.order == "Priority" else "none",
        last=drain.last,
        wait_for=drain.wait_for,
        wait_for_jobs=drain.wait_for_jobs,
        skip=drain.skip,
        wait_for_volumes=bool(drain.wait_for_volumes),
        volumes_by_default=drain.wait_for_volumes is None and bool(spec.steps) and deadline is None,
        retry_denied=True,
        delete_after=None if drain.delete_after is None else parse_duration(drain.delete_after),
        keep_one_ready=drain.keep_one_ready and deadline is None,
        step_namespace=own_namespace,
        resources=drain.resources,
        resource_claims=drain.resource_claims,
        skip_annotated=drain.skip_annotated,
        skip_kinds=drain.skip_kinds,
        max_grace_period=drain.max_grace_period_seconds,
        gone_by=created + timedelta(seconds=parse_duration(deadline)) if created and deadline else None,
        eviction_retries=drain.eviction_retries,
        eviction_interval=parse_duration(drain.eviction_interval) if drain.eviction_interval else None,
        protected_namespaces=drain.protected_namespaces,
        delete_without_eviction_api=allow_budget_bypass,
    )
