"""Small helpers for the sentences that people read."""

import re
from collections.abc import Iterable

# Control characters, and the marks that reorder or break a line in a terminal.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, so that foreign text can neither drive a terminal nor forge a line."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def name_some(names: Iterable[str], most: int = 5) -> str:
    """Join names in sorted order, cutting a long list short. The same set always reads the same."""
    ordered = sorted(names)
    shown = ", ".join(ordered[:most])
    return shown if len(ordered) <= most else f"{shown} and {len(ordered) - most} more"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
