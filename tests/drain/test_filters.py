from datetime import UTC, datetime, timedelta

import pytest

from tests.support.drains import a_pod
from vacate.drain.comebacks import UNEXPLAINED_COMEBACKS, endless, pause_before_eviction
from vacate.drain.config import DrainConfig
from vacate.drain.eviction import grace_period
from vacate.drain.filters import Facts, classify, refusal, tier, warning
from vacate.drain.options import DrainOptions
from vacate.errors import ConfigError

NOW = datetime(2030, 1, 1, tzinfo=UTC)
FACTS = Facts(NOW, {"shop/agent": True, "shop/orphan": False})
SCRATCH = [{"name": "tmp", "emptyDir": {"medium": "Memory"}}]
MIRROR = {"annotations": {"kubernetes.io/config.mirror": ""}}
AGENT, ORPHAN = a_pod("agent", owner="DaemonSet"), a_pod("orphan", owner="DaemonSet")
FOREIGN = {"ownerReferences": [{"apiVersion": "apps.kruise.io/v1", "kind": "DaemonSet", "controller": True}]}


def overdue(seconds):
    return a_pod(metadata={"deletionTimestamp": NOW - timedelta(seconds=seconds)})


VERDICTS = {
    "an ordinary pod": (a_pod(), {}, "evict"),
    "with eviction disabled": (a_pod(), {"disable_eviction": True}, "delete"),
    "bare": (a_pod(owner=None), {}, "block UnmanagedPod"),
    "bare, forced": (a_pod(owner=None), {"force": True}, "evict UnmanagedPod"),
    "bare, finished": (a_pod(owner=None, phase="Failed"), {}, "evict"),
    "bare, not selected": (a_pod(owner=None), {"pod_selector": "app=db"}, "skip NotSelected"),
    "bare, skipped": (a_pod(owner=None), {"skip": ("app=db", "app=web")}, "skip Skipped"),
    "emptyDir": (a_pod(volumes=SCRATCH), {"force": True}, "block LocalStorage"),
    "emptyDir, allowed": (a_pod(volumes=SCRATCH), {"delete_emptydir_data": True}, "evict LocalStorage"),
    "emptyDir, finished": (a_pod(volumes=SCRATCH, phase="Succeeded"), {}, "evict"),
    "emptyDir is judged before the owner": (a_pod(owner=None, volumes=SCRATCH), {}, "block LocalStorage"),
    "a DaemonSet's": (AGENT, {"force": True}, "block DaemonSetPod"),
    "a DaemonSet's, ignored": (AGENT, {"ignore_daemonsets": True}, "skip DaemonSetPod"),
    "a DaemonSet's, finished": (a_pod("agent", owner="DaemonSet", phase="Failed"), {}, "evict"),
    "a DaemonSet of another group": (a_pod(metadata=FOREIGN), {}, "evict"),
    "orphaned": (ORPHAN, {"ignore_daemonsets": True}, "block OrphanedPod"),
    "orphaned, forced": (ORPHAN, {"force": True}, "evict OrphanedPod"),
    "a mirror": (a_pod(owner=None, volumes=SCRATCH, metadata=MIRROR), {}, "skip MirrorPod"),
    "overdue by exactly the limit": (overdue(10.9), {"skip_wait_for_delete_timeout": 10}, "evict"),
    "overdue by a whole second more": (overdue(11), {"skip_wait_for_delete_timeout": 10}, "skip DeletionOverdue"),
    "overdue, with no limit": (overdue(1000), {}, "evict"),
    "a Job's": (a_pod(owner="Job"), {}, "evict"),
    "a Job's, waited for": (a_pod(owner="Job"), {"wait_for_jobs": True}, "wait Finishing"),
    "a Job's, already done": (a_pod(owner="Job", phase="Succeeded"), {"wait_for_jobs": True}, "skip Finished"),
    "waited for needs no force": (a_pod(owner=None), {"wait_for": ("app=web",)}, "wait Finishing"),
    "skipping beats waiting": (a_pod(), {"wait_for": ("app",), "skip": ("app",)}, "skip Skipped"),
}


@pytest.mark.parametrize(("pod", "options", "expected"), VERDICTS.values(), ids=VERDICTS.keys())
def test_what_happens_to_a_pod(pod, options, expected):
    verdict = classify(pod, FACTS, DrainConfig(**options))
    assert f"{verdict.action} {verdict.code}".strip() == expected


def test_refusals_and_warnings_are_grouped_in_kubectls_words():
    pods = [a_pod("z", owner=None), a_pod("y", owner=None), AGENT, a_pod()]

    def judged(**options):
        return [(pod, classify(pod, FACTS, DrainConfig(**options))) for pod in pods]

    assert refusal(judged(), DrainConfig(front_end="cli")) == (
        "cannot delete DaemonSet-managed Pods (use --ignore-daemonsets to ignore): shop/agent; "
        "cannot delete Pods that declare no controller (use --force to override): shop/y, shop/z"
    )
    assert warning(judged(force=True, ignore_daemonsets=True)) == (
        "deleting Pods that declare no controller: shop/y, shop/z; ignoring DaemonSet-managed Pods: shop/agent"
    )


def test_tiers_put_critical_pods_after_ordinary_ones_and_the_users_after_both():
    options = DrainConfig(order="priority", last=("app in (logs,mesh)", "app=mesh"))
    pods = [a_pod("web", priority=1_999_999_999), a_pod("dns", priority=2_000_000_000), a_pod("logs"), a_pod("mesh")]
    tiers = [tier(pod, options) for pod in pods]
    assert tiers == sorted(set(tiers))
    assert len({tier(pod, DrainConfig()) for pod in pods}) == 1


GRACE = {
    "the pod's own": (-1, {}, None),
    "the flag's, though longer": (90, {}, 90),
    "none at all": (0, {}, 0),
    "a cap above the pod's own": (-1, {"max_grace_period": 31}, None),
    "a cap below it": (-1, {"max_grace_period": 29}, 29),
    "a cap below the flag": (90, {"max_grace_period": 60}, 60),
    "a deadline": (-1, {"gone_by": NOW + timedelta(seconds=12)}, 12),
    "a deadline that has passed": (-1, {"gone_by": NOW - timedelta(seconds=12)}, 1),
}


@pytest.mark.parametrize(("flag", "limits", "expected"), GRACE.values(), ids=GRACE.keys())
def test_the_grace_period_asked_for(flag, limits, expected):
    assert grace_period(a_pod(), DrainConfig(grace_period=flag, **limits), NOW) == expected


TOLERANT = a_pod(tolerations=[{"operator": "Exists"}])
LOOPS = {
    "tolerant, twice": (TOLERANT, 2, ""),
    "tolerant, three times": (TOLERANT, 3, "it tolerates the cordon"),
    "bound as the cordon came": (a_pod(), 9, ""),
    "placed by something that ignores it": (a_pod(), 10, "whatever places it ignores the cordon"),
}


@pytest.mark.parametrize(("pod", "comebacks", "cause"), LOOPS.values(), ids=LOOPS.keys())
def test_when_a_returning_workload_is_a_loop(pod, comebacks, cause):
    assert endless(pod, comebacks) == cause


def test_a_loop_with_no_cause_outlasts_the_longest_back_off_of_the_scheduler():
    pauses = [pause_before_eviction(a_pod(), comebacks) for comebacks in range(UNEXPLAINED_COMEBACKS)]
    assert pauses[:2] == [0, 0] and sum(pauses) > 60
    assert pause_before_eviction(TOLERANT, 2) == 0


BAD_OPTIONS = {
    "timeout must be": {"timeout": -1},
    "delete_after must be": {"delete_after": float("nan")},
    "number of seconds": {"timeout": "5m"},
    "dry_run must be": {"dry_run": True},
    "order must be": {"order": "size"},
    "bad label selector": {"pod_selector": "a=(b"},
    "several selectors": {"skip": "app=web"},
    "would match every pod": {"wait_for": (" ",)},
    "force must be": {"force": "false"},
    "grace_period must be": {"grace_period": 1.5},
    "reason must be": {"reason": None},
}


@pytest.mark.parametrize(("message", "options"), BAD_OPTIONS.items(), ids=BAD_OPTIONS.keys())
def test_bad_options_are_refused_when_they_are_made(message, options):
    with pytest.raises(ConfigError, match=message):
        DrainOptions(**options)
