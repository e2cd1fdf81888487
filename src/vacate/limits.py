"""Limits that are given as a number of nodes or as a percentage of them."""


def as_number(limit: int | str, size: int, least: int = 1) -> int:
    """A percentage of `size`, such as `20%`, rounds down, but not below `least`."""
    return limit if isinstance(limit, int) else max(least, size * int(limit.removesuffix("%")) // 100)
