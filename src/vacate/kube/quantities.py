"""Resource quantities (`500m`, `2Gi`, `1e3`), as whole thousandths."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from vacate.errors import VacateError

_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(rf"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[eE]([-+]?[0-9]+)|({'|'.join(_SUFFIXES)}))")
_LARGEST_EXPONENT = 100  # far beyond any machine, and still quick to compute


@lru_cache(maxsize=4096)
def thousandths(text: str) -> int:
    """Rounds up, as the API server does."""
    if not (parts := _QUANTITY.fullmatch(text)):
        raise VacateError(f"the server gave {text!r} as a resource quantity, which it is not")
    number, exponent, suffix = parts.groups()
    if exponent:
        scale = Fraction(10) ** max(-_LARGEST_EXPONENT, min(int(exponent), _LARGEST_EXPONENT))
    else:
        scale = _SUFFIXES[suffix]
    return math.ceil(Fraction(number) * scale * 1000)
