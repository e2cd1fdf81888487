import pytest

from vacate.text import counted, name_some, printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("café 节点", "café 节点"),
        ("\x1b[2J", r"\x1b[2J"),
        ("\x9b2J", r"\x9b2J"),
        ("a\r\nnode/b drained", r"a\r\nnode/b drained"),
        ("\u202eab", r"\u202eab"),
        ("\udcff", r"\udcff"),
    ],
)
def test_foreign_text_cannot_drive_a_terminal(text, shown):
    assert printable(text) == shown


@pytest.mark.parametrize(("names", "shown"), [("", ""), ("ba", "a, b"), ("cba", "a, b and 1 more")])
def test_names_are_sorted_and_cut_short(names, shown):
    assert name_some(names, 2) == shown


def test_counting():
    assert [counted(number, "pod") for number in range(3)] == ["0 pods", "1 pod", "2 pods"]
