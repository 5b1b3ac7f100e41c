"""The law of a value that is either 0 or positive, as revenue from a visitor is."""

import numpy as np
from numpy.typing import ArrayLike

from conjugacy.families.arrays import Array, as_floats, choose, quiet
from conjugacy.families.law import Law
from conjugacy.families.laws.derived import Composite


class Hurdle(Composite):
    """0 with probability 1 - psi, and otherwise `base` given that it is positive.

    At 0, `logpdf` is a log mass.

    Parameters
    ----------
    psi : array_like
        The probability of a positive value.
    base : Law
        A scalar law that has no negative values.

    Examples
    --------
    >>> from conjugacy.families import Gamma
    >>> float(Hurdle(0.25, Gamma(4, 2)).mean())
    0.5
    """

    names = ("psi", "base")
    psi: Array
    base: Law

    def __init__(self, psi: ArrayLike, base: Law) -> None:
        self._keep(psi, base)

    @property
    def _chance(self) -> Array:
        """That the base is positive. The mass of a count at 0 has more digits than its CDF."""
        return np.where(self.base.cdf(0) > 0, -np.expm1(self.base.logpdf(0)), 1.0)

    @quiet
    def mean(self) -> Array:
        return choose(self.psi > 0, self.psi / self._chance * self.base.mean(), 0.0)

    @quiet
    def var(self) -> Array:
        share, mean = self.psi / self._chance, self.base.mean()
        between = np.where(np.isinf(mean), np.inf, (1 - share) * mean**2)
        return choose(self.psi > 0, share * (self.base.var() + between), 0.0)

    @quiet
    def logpdf(self, x: ArrayLike) -> Array:
        x = as_floats(x, "x")
        positive = np.log(self.psi / self._chance) + self.base.logpdf(x)
        return choose(x == 0, np.log1p(-self.psi), positive)

    @quiet
    def cdf(self, x: ArrayLike) -> Array:
        x = as_floats(x, "x")
        above = np.minimum((1 - self.base.cdf(x)) / self._chance, 1)
        return choose(x < 0, 0.0, 1 - self.psi * above)

    @quiet
    def ppf(self, q: ArrayLike) -> Array:
        q = as_floats(q, "q")
        zero, least = (q >= 0) & (q <= 1 - self.psi), 1.0 * (self._chance < 1)
        level = np.where(q >= 0, np.maximum(1 - self._chance * (1 - q) / self.psi, 0), np.nan)
        return choose(zero, 0.0, np.maximum(self.base.ppf(level), least))
