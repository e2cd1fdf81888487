"""Lays text out in columns, and words times for them."""

from collections.abc import Sequence
from datetime import datetime

from vacate.text import printable

_WIDEST = 64  # a longer cell pushes its own row along, and not every row


def table(titles: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """The result is safe for a terminal. An empty cell shows as a dash."""
    cells = [titles, *(["-" if cell in (None, "") else printable(str(cell)) for cell in row] for row in rows)]
    widths = [min(_WIDEST, max(map(len, column))) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(0, int(seconds))}s"


def ago(moment: datetime | None, now: datetime) -> str:
    return f"{age((now - moment).total_seconds())} ago" if moment else ""
