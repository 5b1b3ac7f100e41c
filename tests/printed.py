"""Comparing what an example prints with what its text says, to the digits that the text shows."""

import re
from decimal import Decimal

NUMBER = r"-?\d+\.?\d*(?:e[-+]?\d+)?"


def shows_numbers(stated, printed):
    """Whether both hold as many numbers, and each printed one rounds to the stated one."""
    wanted, found = (list(map(Decimal, re.findall(NUMBER, text))) for text in (stated, printed))
    return len(wanted) == len(found) and all(
        abs(want - got) <= Decimal("0.51").scaleb(want.as_tuple().exponent)
        for want, got in zip(wanted, found, strict=True)
    )
