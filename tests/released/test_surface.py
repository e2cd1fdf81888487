"""What was released stays: a line in `surface/` goes only with a step in docs/upgrading.md. Additions pass."""

import re
from ast import literal_eval
from pathlib import Path

import pytest

import vacate
from tests.released.describe import PARTS


def requirement(fact):
    """The subject and the list of a line such as `x requires ['a']`. Requiring less breaks nobody."""
    if schema := re.fullmatch(r'(.*"required": )(\[.*?\])(.*)', fact):
        return schema[1] + schema[3], schema[2]
    found = re.fullmatch(r"(.*) requires (\[.*\])", fact)
    return found.groups() if found else ("", "")


@pytest.mark.parametrize("part", PARTS)
def test_every_released_fact_still_holds(part):
    released = (Path(__file__).parent / "surface" / f"{part}.txt").read_text().splitlines()
    current = set(PARTS[part]())
    required = {what: set(literal_eval(names)) for what, names in map(requirement, current) if names}

    def requires_no_more(fact):
        what, names = requirement(fact)
        return what in required and required[what] <= set(literal_eval(names))

    lost = [fact for fact in released if fact not in current and not requires_no_more(fact)]
    assert released and not lost, "no longer true:\n" + "\n".join(lost)


def test_errors_keep_their_attributes():
    api = vacate.ApiError("no", code=429, reason="TooManyRequests")
    assert (str(api), api.code, api.reason) == ("no", 429, "TooManyRequests")
    drain = vacate.DrainRefusedError("no", node="a", remaining={"shop/web": "why"})
    assert (str(drain), drain.node, drain.remaining, drain.options) == ("no", "a", {"shop/web": "why"}, ())
    assert vacate.RollError("no", {"a": "why"}).failures == {"a": "why"}
