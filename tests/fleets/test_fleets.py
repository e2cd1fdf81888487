"""A few of the seeds of `make fleets`."""

from tests.fleets.seeds import Tally, run

SEEDS = (7, 8, 15)  # one by each door


async def test_no_update_does_harm_and_none_stops_needlessly():
    tally = Tally()
    await run(SEEDS, tally, at_once=len(SEEDS), timeout=30)
    assert tally.drawn["good"] and tally.drawn["bad"]
    assert not any(tally.faults.values()), tally
