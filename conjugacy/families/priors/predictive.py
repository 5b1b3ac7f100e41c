"""The law of a new observation under a conjugate prior."""

from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjugacy.families.arrays import Array, Shape, quiet
from conjugacy.families.builtin.circular import VonMises
from conjugacy.families.custom.family import CustomFamily
from conjugacy.families.custom.member import Tabulated
from conjugacy.families.family import Family
from conjugacy.families.priors.integral import PriorIntegral
from conjugacy.families.support import Interval


class Prior(Protocol):
    """What a predictive needs of a `ConjugateLaw`, which documents these."""

    family: Family
    batch_shape: Shape

    def __getitem__(self, index: Any) -> Self: ...
    def integral(self, index: Shape) -> PriorIntegral: ...
    def log_normalizer(self) -> Array: ...
    def log_normalizer_after(self, statistic: Array) -> Array: ...
    def _each(self, read: Callable[[PriorIntegral], Array]) -> Array: ...
    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array: ...


class Predictive(Tabulated):
    """p(x) = h(x) Z(λ₁ + t(x), λ₂ + 1) / Z(λ₁, λ₂), where Z is the prior's normaliser.

    The density and draws exist wherever the prior has them. Moments and quantiles average over the
    prior's quadrature nodes, so they need at most three natural parameters.
    """

    def __init__(self, prior: Prior) -> None:
        self.prior, self.family = prior, prior.family
        self.batch_shape, self.event_shape = prior.batch_shape, prior.family.event_shape

    def __repr__(self) -> str:
        return f"Predictive({self.prior})"

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.prior[index])

    @quiet
    def logpdf(self, x: ArrayLike) -> Array:
        statistic, log_base = self.family.statistic(x), self.family.log_base(x)
        possible = np.isfinite(statistic).all(axis=-1) & np.isfinite(log_base)
        if not possible.any():
            return np.where(np.isnan(log_base), np.nan, -np.inf) + np.zeros(self.batch_shape)
        statistic = np.broadcast_to(statistic, possible.shape + statistic.shape[-1:])
        harmless = np.where(possible[..., None], statistic, statistic[possible][0])
        ratio = self.prior.log_normalizer_after(harmless) - self.prior.log_normalizer()
        return np.where(possible | np.isnan(log_base), log_base + ratio, -np.inf)[()]

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.family.from_natural(self.prior._draw(shape, rng)).sample(rng=rng)

    @staticmethod
    def _mean(integral: PriorIntegral) -> Array:
        return integral.expect(lambda eta: integral.family.from_natural(eta).mean())

    def mean(self) -> Array:
        return self.prior._each(self._mean)

    def var(self) -> Array:
        def variance(integral: PriorIntegral) -> Array:
            mean = np.nan_to_num(self._mean(integral), posinf=0, neginf=0)

            def squared_error(eta: Array) -> Array:
                members = integral.family.from_natural(eta)
                return members.var() + (members.mean() - mean) ** 2

            return integral.expect(squared_error)

        return self.prior._each(variance)

    def tabulate(self, batch: Shape, event: Shape) -> Any:
        """Integrate, in x, the mixture of the family's members at the prior's nodes."""
        integral = self.prior.integral(batch)
        family, (eta, masses, far) = integral.family, integral.nodes()
        eta, offsets = eta[~far], np.log(masses[~far]) - family.log_partition(eta[~far])

        def log_density(x: Array) -> Array:
            blocks = np.array_split(family.statistic(x), len(x) * len(eta) // 2**20 + 1)
            mixed = [special.logsumexp(block @ eta.T + offsets, axis=1) for block in blocks]
            return np.concatenate(mixed) + family.log_base_inside(x)

        is_angle = getattr(family, "kind", None) is VonMises
        support = Interval(-np.pi, np.pi) if is_angle else family.support
        landmarks = family.measure.landmarks if isinstance(family, CustomFamily) else ()
        mixture = CustomFamily(
            family.statistic,
            support,
            log_density,
            None,
            "predictive",
            None,
            landmarks=landmarks,
            scan=False,
        )
        return mixture.from_natural(0 * eta[0]).tabulate((), event)
