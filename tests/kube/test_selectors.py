"""The selector parser and matcher against the API server's."""

import random

import msgspec
import pytest

from vacate.errors import ApiError, ConfigError
from vacate.kube.kinds import NODES
from vacate.kube.selectors import Selector, parse_selector
from vacate.tasks import gather

LABELS = [{}, {"a": "x"}, {"a": ""}, {"a": "y", "b": "5"}, {"b": "12", "in": "in"}, {"x.io/c": "notin", "b": "007"}]
KEYS = ["a", "b", "in", "notin", "x.io/c"]
VALUES = ["x", "y", "", "5", "7", "in", "notin"]
NOISE = [*"!=<>(),,/ \t\n", "==", " in ", "-", "+", "é", "\u00a0", "\f", "X.io/c", "x" * 64, "9" * 19, *KEYS]
EDGES = [
    "",
    " ",
    ",",
    "a,",
    "a in ()",
    "a in (,)",
    "a in (x,,)",
    "a in (,,x)",
    "a in(x)",
    "!a=x",
    "b>-1",
    "b>",
    "a= ,b",
]


def selector_text(rng):
    def term():
        key, gap = rng.choice(KEYS), rng.choice(["", "", " "])
        listed = f"{gap},".join(rng.choices(VALUES, k=rng.randrange(4)))
        comparison = f"{key}{gap}{rng.choice(['=', '==', '!=', '<', '>'])}{gap}{rng.choice(VALUES)}"
        return rng.choice(
            [key, f"!{gap}{key}", comparison, comparison, f"{key} {rng.choice(['in', 'notin'])}{gap}({listed})"]
        )

    text = ",".join(term() for _ in range(rng.randint(1, 2)))
    if rng.random() < 0.5:
        cut = rng.randint(0, len(text))
        text = text[:cut] + rng.choice(NOISE) + text[cut + rng.randrange(2) :]
    return text


async def test_selectors_are_accepted_and_match_as_on_the_server(cluster):
    for index, labels in enumerate(LABELS):
        await cluster.add_nodes(f"n{index}", labels=labels)
    nodes = await cluster.client.list(NODES)
    rng = random.Random(1)

    async def theirs(text):
        try:
            return [node.name for node in await cluster.client.list(NODES, labels=text)]
        except ApiError as error:
            assert error.code == 400
            return None

    async def compare(text):
        try:
            selector = parse_selector(text)
        except ConfigError:
            return text, None, await theirs(text)
        ours = [node.name for node in nodes if selector.matches(node.labels)]
        assert await theirs(str(selector)) == ours, f"{text!r} written back as {selector}"
        return text, ours, await theirs(text)

    results = await gather(map(compare, EDGES + [selector_text(rng) for _ in range(800)]))

    assert [(text, ours, server) for text, ours, server in results if ours != server] == []
    assert sum(ours is None for _, ours, _ in results) > 100
    assert sum(bool(ours) for _, ours, _ in results) > 100


@pytest.mark.parametrize(
    ("labels", "matches"),
    [
        ({"a": "x", "b": "y"}, True),
        ({"a": "x"}, False),
        ({"a": "z", "b": "y"}, False),
        ({"a": "x", "b": "", "c": ""}, False),
    ],
)
def test_a_structured_selector_needs_all_of_its_parts(labels, matches):
    expressions = [{"key": "b", "operator": "Exists"}, {"key": "c", "operator": "DoesNotExist"}]
    selector = msgspec.convert({"matchLabels": {"a": "x"}, "matchExpressions": expressions}, Selector)
    assert selector.matches(labels) is matches
    assert parse_selector(str(selector)).matches(labels) is matches
