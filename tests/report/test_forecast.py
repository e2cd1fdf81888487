"""The estimate, and the confirmation that shows it."""

import pytest
from rich.cells import cell_len

from tests.report.builders import change_document, lost
from vacate.cli.roll_confirmation import confirmation
from vacate.planning.report import CODES, Finding
from vacate.report.figures import NodeReport
from vacate.report.forecast import schedule
from vacate.roll.options import RollOptions

WAVES, SECONDS = [["a"], ["b", "c"], ["d"]], {"a": 10, "b": 10, "c": 30, "d": 10}
# Options and the length of a night; then the time of all, and each wave's night.
SCHEDULES = {
    "a wave takes as long as its slowest node": ({}, None, 50, [None] * 3),
    "one notice, one soak, and cooldowns": ({"notice": 100, "soak": 1000, "cooldown": 5}, None, 1155, [None] * 3),
    "it just fits": ({}, 50, 50, [1, 1, 1]),
    "it just does not": ({}, 49, 50, [1, 1, 2]),
    "the soak passes by day": ({"soak": 1000}, 50, 1050, [1, 2, 2]),
    "a wave fits no night": ({}, 29, 50, [None] * 3),
}


@pytest.mark.parametrize(("options", "night", "seconds", "nights"), SCHEDULES.values(), ids=SCHEDULES.keys())
def test_how_long_a_roll_takes(options, night, seconds, nights):
    waves, total = schedule(WAVES, SECONDS, RollOptions(command=("true",), **options), 1, night)
    assert (total, [wave.night for wave in waves]) == (seconds, nights)


def finding(code, name="deployment/shop/web", message="something is wrong"):
    return Finding(code, "warning", name, message, "Mend it", ("a",))


def test_the_confirmation_has_the_worst_first():
    findings = [
        finding("LocalData"),
        finding("Postponed", "job/ml/train"),
        finding("RunningJob"),
        finding("LastReplica"),
    ]
    document = change_document([["a"], ["b"]], findings, [lost("job/ml/etl", 2)], night=900)

    *lines, until, question = confirmation(document, "prod", ["ssh", "{node}", "sudo reboot"], [])

    assert lines == [
        "Would go down: deployment/shop/web",
        "Would lose work: 2.0 pod-hours; restarted: job/ml/etl",
        "Would postpone a node: job/ml/train",
        "Warning LocalData: deployment/shop/web: something is wrong",
        "--dry-run explains each warning, and gives its fix.",
        "",
        "This drains 2 nodes of context prod (https://127.0.0.1:6443).",
        "One at a time: a, b",
        "Command: ssh '{node}' 'sudo reboot'",
        "Time: about 20m for the drains alone, which is 2 nights of 15m",
    ]
    assert until == f"Until: {document.forecast.until.astimezone():%a %Y-%m-%d %H:%M %Z}, in 15m"
    assert question == "Go ahead? [y/N] "


@pytest.mark.parametrize("text", ["x" * 253, "word " * 200, "\u4e2d\x1b[2J\n" * 100])
def test_the_confirmation_fits_one_screen_whatever_there_is(text):
    findings = [finding(code, f"job/{number}/{text}", text) for code in CODES for number in range(50)]
    waves = [[f"{text}{wave}-{number}" for number in range(30)] for wave in range(10)]
    excluded = [NodeReport(name=text, outcome="excluded")]
    document = change_document(waves, findings, [lost(text)], excluded, night=900, obstacle=text)

    lines = confirmation(document, text, [text] * 9, [text] * 9)

    assert (len(lines) < 24, max(map(cell_len, lines)) <= 80, "".join(lines).isprintable()) == (True, True, True)
    assert lines[0].startswith("Would go down (50)")
