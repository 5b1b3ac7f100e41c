"""Fill and empty components under a sparse Dirichlet prior.

With a concentration of 0.001, an empty component's weight is about exp(-1000), and label Gibbs
waits thousands of sweeps to give it a row. This move offers it a fair weight at once.
"""

from typing import Self

import numpy as np
from scipy.special import betaln

from conjugacy.algebra.expressions import Expression, Points
from conjugacy.labels.emissions.likelihood import Values
from conjugacy.labels.target import LIMITS, Target
from conjugacy.model.factors import Space

SPARSE = 0.5  # a concentration above which Gibbs needs no help
FLOOR = LIMITS[Space.SIMPLEX][0]


class Births:
    """Redraws one weight from its Beta prior or, as often, from a uniform, and rescales the others.

    Under a Dirichlet, their proportions are independent of that weight, so only its prior counts.
    """

    def __init__(self, target: Target, name: str, concentration: Expression) -> None:
        self.data, self.name, self.concentration = target.data, name, concentration

    @classmethod
    def of(cls, target: Target, values: Values) -> Self | None:
        factors = target.structure.factors
        for name in sorted(target.weighing):
            prior, users = factors[name], [f for f in factors.values() if name in f.unknowns]
            plain = len(users) == 1 and not target.structure.variables[name].restriction
            if plain and prior.distribution == "Dirichlet" and prior.pieces:
                concentration = prior.pieces[0].arguments[1].expression
                least = Points(target.data, values)(concentration).min()
                if values[name].ndim == 2 and least < SPARSE:
                    return cls(target, name, concentration)
        return None

    def propose(
        self, values: Values, rng: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """New values, and the log of all but the likelihood in Metropolis's ratio."""
        weights = values[self.name]
        size, count = weights.shape
        chosen = np.arange(size)[:, None] == rng.integers(size, size=count)
        concentration = Points(self.data, values)(self.concentration)
        a, b, old, old_rest = (
            (array * mask).sum(0)
            for array in (concentration, weights)
            for mask in (chosen, ~chosen)
        )
        shapes = np.where(rng.random(count) < 0.5, [a, b], 1.0)
        # In logs, as Gamma(a) = Gamma(a + 1) U^(1/a), so that neither share rounds to 1 - 0.
        logs = np.log(rng.gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes
        new, new_rest = np.exp(logs - np.logaddexp(*logs)).clip(FLOOR)

        def log_weight(own: np.ndarray, rest: np.ndarray) -> np.ndarray:
            log_prior = (a - 1) * np.log(own) + (b - 1) * np.log(rest) - betaln(a, b)
            return -np.logaddexp(0, -log_prior)

        proposed = np.where(chosen, new, weights / old_rest * new_rest).clip(FLOOR)
        ratio = log_weight(new, new_rest) - log_weight(old, old_rest)
        # Proportions among weights that have all underflowed are lost.
        known = np.minimum(old_rest, new_rest) > np.sqrt(FLOOR)
        return {**values, self.name: proposed}, np.where(known, ratio, -np.inf)
