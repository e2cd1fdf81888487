import asyncio
from collections import Counter
from contextlib import asynccontextmanager

import pytest
from prometheus_client import REGISTRY

from vacate.backoff import backoff_seconds
from vacate.errors import ApiError, VacateError
from vacate.kube.workqueue import TerminalError, WorkQueue
from vacate.sandbox.stage import until
from vacate.tasks import stop


@asynccontextmanager
async def running(queue):
    task = asyncio.create_task(queue.run())
    try:
        yield
        assert not task.done()
    finally:
        await stop(task)


async def until_true(check):
    async def holds():
        return check()

    await until(holds, "the queue")


async def test_a_key_is_queued_once_and_never_reconciled_twice_at_a_time():
    calls, release = [], asyncio.Event()

    async def reconcile(key):
        calls.append(key)
        if key == "a":
            await release.wait()

    queue = WorkQueue("test", reconcile)
    for key in "aaa":
        queue.enqueue(key)
    async with running(queue):
        await until_true(lambda: calls)
        for key in "aab":
            queue.enqueue(key)
        await until_true(lambda: "b" in calls)
        assert calls == ["a", "b"]
        release.set()
        await until_true(lambda: len(calls) > 2)
    assert calls == ["a", "b", "a"]


async def test_an_error_is_retried_counted_and_told_until_it_ends():
    errors = {
        "lasting": [VacateError("no"), KeyError("a bug"), None],
        "stale": [ApiError("changed", code=409), None],
        "terminal": [TerminalError("never")],
    }
    calls, told = Counter(), {key: [] for key in errors}

    async def reconcile(key):
        calls[key] += 1
        if error := errors[key][calls[key] - 1]:
            raise error

    queue = WorkQueue("errors", reconcile, workers=1, on_result=lambda key, error: told[key].append(error))
    for key in errors:
        queue.enqueue(key)
    async with running(queue):
        await until_true(lambda: None in told["lasting"] and None in told["stale"])
    assert told == errors | {"stale": [None]}
    assert calls == {"lasting": 3, "stale": 2, "terminal": 1}
    assert REGISTRY.get_sample_value("vacate_reconcile_errors_total", {"queue": "errors"}) == 3


@pytest.mark.parametrize("delays", [(3600, 0.01), (0.01, 3600), (3600, 0)])
async def test_the_earliest_time_asked_for_counts(delays):
    calls = []

    async def reconcile(key):
        calls.append(key)
        return 0.01 if len(calls) == 1 else None

    queue = WorkQueue("test", reconcile)
    for delay in delays:
        queue.enqueue("a", delay)
    async with running(queue):
        await until_true(lambda: len(calls) == 2)


def test_the_back_off_doubles_up_to_a_limit():
    assert [backoff_seconds(failures) for failures in (1, 2, 3, 9, 10**6)] == [0.1, 0.2, 0.4, 15, 15]


async def test_queues_of_one_name_add_up_in_the_metrics():
    release, failed = asyncio.Event(), set()

    async def reconcile(key):
        await release.wait()
        if key == "a" and not failed:
            failed.add(key)
            raise ApiError("stale", code=409, reason="Conflict")

    def measured(*names):
        return [REGISTRY.get_sample_value(f"vacate_workqueue_{name}", {"queue": "measured"}) for name in names]

    queues = [WorkQueue("measured", reconcile, workers=1) for _ in range(2)]
    for queue in queues:
        for key in "abc":
            queue.enqueue(key)
    async with running(queues[0]), running(queues[1]):
        await until_true(lambda: measured("depth", "wait_seconds_count") == [4, 2])
        release.set()
        await until_true(lambda: measured("work_seconds_count") == [7])
        assert measured("depth", "retries_total") == [0, 1]
        for key in "de":
            release.clear()
            queues[0].enqueue(key)
        assert measured("depth") == [2]
    assert measured("depth") == [0]
