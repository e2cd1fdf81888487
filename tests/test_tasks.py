import asyncio

import pytest

from vacate.tasks import Wakeup, gather, task_group


async def tidy(name, started, tidied, turns):
    """Runs until cancelled, then needs some turns of the loop to clean up."""
    try:
        started.set()
        await asyncio.Event().wait()
    finally:
        for _ in range(turns):
            await asyncio.sleep(0)
        tidied.append(name)


async def fail():
    raise KeyError("first")


async def test_gather_keeps_the_order_of_its_work():
    assert await gather([asyncio.sleep(0.01, "a"), asyncio.sleep(0, "b")]) == ["a", "b"]
    assert await gather([]) == []


async def test_when_gather_is_cancelled_every_task_finishes_its_clean_up():
    started, tidied = asyncio.Event(), []
    work = asyncio.create_task(gather([tidy("quick", started, tidied, 0), tidy("slow", started, tidied, 50)]))
    await started.wait()
    work.cancel()
    await asyncio.wait([work])
    assert (work.cancelled(), tidied) == (True, ["quick", "slow"])


async def test_an_error_is_raised_as_it_is_once_the_rest_have_ended():
    tidied = []
    with pytest.raises(KeyError, match="first"):
        await gather([tidy("gather", asyncio.Event(), tidied, 5), fail()])
    with pytest.raises(KeyError, match="first"):
        async with task_group() as group:
            group.create_task(tidy("group", asyncio.Event(), tidied, 5))
            group.create_task(fail())
    assert tidied == ["gather", "group"]


async def test_a_wakeup_is_kept_for_one_wait():
    wakeup = Wakeup()
    wakeup.set()
    await wakeup.wait()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(wakeup.wait(), 0.01)
    await wakeup.wait(0)
