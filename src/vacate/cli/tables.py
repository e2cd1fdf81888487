"""Lays text out in columns."""

from collections.abc import Sequence

from vacate.text import printable

_WIDEST = 64  # a longer cell pushes its own row along, and not every row


def table(titles: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """The result is safe for a terminal. An empty cell shows as a dash."""
    cells = [titles, *(["-" if cell in (None, "") else printable(str(cell)) for cell in row] for row in rows)]
    widths = [min(_WIDEST, max(map(len, column))) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
