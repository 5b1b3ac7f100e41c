"""The values that data and parameters may take, and errors that name the first one outside."""

from dataclasses import dataclass

import numpy as np

from conjugacy.algebra.steps import Domain
from conjugacy.errors import InvalidInputError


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
    rule: str
    lower: float = -np.inf
    upper: float = np.inf
    closed: bool = False
    whole: bool = False
    domain: Domain = Domain.REAL

    def contains(self, values: np.ndarray) -> np.ndarray:
        if self.closed:
            return np.isfinite(values) & (values >= self.lower) & (values <= self.upper)
        return (values > self.lower) & (values < self.upper)

    def check(self, values: np.ndarray, what: str) -> None:
        if values.size and not self.contains(np.array([values.min(), values.max()])).all():
            require(self.contains(values), values, what, self.rule)
        if self.whole and values.dtype.kind == "f":
            require(values == np.floor(values), values, what, self.rule)


FINITE = Range("finite")
POSITIVE = Range("positive and finite", 0, domain=Domain.POSITIVE)
NON_NEGATIVE = Range("finite and not negative", 0, closed=True, domain=Domain.POSITIVE)
PROBABILITY = Range("between 0 and 1", 0, 1, closed=True, domain=Domain.UNIT)
ANGLE = Range("between -π and π", -np.pi, np.pi, closed=True)
BINARY = Range("0 or 1", 0, 1, closed=True, whole=True)
COUNT = Range("a whole number, 0 or more", 0, closed=True, whole=True)
TRIALS = Range("a whole number, 1 or more", 1, closed=True, whole=True)
