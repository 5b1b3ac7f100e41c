"""The values that data and parameters may take, and errors that name the first one outside."""

from dataclasses import dataclass

import numpy as np

from conjugacy.algebra.steps import Domain
from conjugacy.errors import InvalidInputError
from conjugacy.families import support


def require(valid: np.ndarray, values: np.ndarray, what: str, rule: str) -> None:
    """Raise unless all is valid. `values` may have further axes, as a vector's do."""
    if np.all(valid):
        return
    at = np.unravel_index(np.argmin(valid), np.shape(valid))
    values = np.broadcast_to(values, np.shape(valid) + np.shape(values)[np.ndim(valid) :])
    index = ", ".join(str(i) for i in at)
    where = f" at index {index}" if np.size(valid) > 1 else ""
    shown = np.array2string(values[at], threshold=12, formatter={"all": "{:.12g}".format})
    raise InvalidInputError(f"{what} must be {rule}, but the value{where} is {shown}.")


@dataclass(frozen=True)
class Range:
    """A set of values, with its wording for errors and what the algebra may assume of its signs."""

    rule: str
    values: support.Support = support.REAL
    domain: Domain = Domain.REAL

    def check(self, values: np.ndarray, what: str) -> None:
        if not self.values.contains_all(values):
            require(self.values.contains(values), values, what, self.rule)


FINITE = Range("finite")
POSITIVE = Range("positive and finite", support.POSITIVE, Domain.POSITIVE)
NON_NEGATIVE = Range("finite and not negative", support.NONNEGATIVE, Domain.POSITIVE)
PROBABILITY = Range("between 0 and 1", support.UNIT, Domain.UNIT)
ANGLE = Range("between -π and π", support.Interval(-np.pi, np.pi))
CORRELATION = Range("between -1 and 1", support.Interval(-1, 1, closed=False))
BINARY = Range("0 or 1", support.Integers(0, 1))
COUNT = Range("a whole number, 0 or more", support.COUNTS)
TRIALS = Range("a whole number, 1 or more", support.Integers(1))
