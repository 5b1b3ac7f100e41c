"""The log-partition function and its derivatives, from sums or integrals over the support."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self
from uuid import uuid4

import numpy as np
from numpy.typing import ArrayLike

from conjugacy.families.arrays import Array, quiet
from conjugacy.families.custom.measure import Measure, Rule, exponents
from conjugacy.families.family import Family
from conjugacy.families.quadrature import MAX_ERROR

BLOCK = 2**16  # members times points, in one rule


class MeasuredFamily(Family):
    """A family whose a(η), mean and covariance come from the rules of its `measure`.

    Functions cannot be compared, so such a family equals only itself and its copies.
    """

    measure: Measure
    on_integers: bool
    _identity: int
    _last: tuple[bytes, Rule] | None = None

    def __new__(cls, *_: Any, **__: Any) -> Self:
        family = super().__new__(cls)
        family._identity = uuid4().int
        return family

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MeasuredFamily) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @cached_property
    def required_signs(self) -> Array:
        """The sign (k,) of each entry of η whose statistic outgrows all the others; else 0."""
        return self.measure.required_signs()

    def _has_wrong_sign(self, etas: Array) -> Array:
        return (etas * self.required_signs < 0).any(axis=-1)

    def rules(self, etas: Array, order: int = 0) -> Iterator[Rule]:
        """Rules for the rows of (n, k), a block at a time, that give moments of this order."""
        if (
            len(etas) == 1 and not order
        ):  # a sampler asks for the value and the gradient at one point in turn
            key, last = etas.tobytes(), self._last
            if last is None or last[0] != key:
                last = self._last = key, self.measure.rule(etas)
            yield last[1]
            return
        length = max(BLOCK // self.measure.size, 1)
        for first in range(0, len(etas), length):
            block = etas[first : first + length]
            rule = self.measure.rule(block, order)
            starved = np.isfinite(rule.log_total) & (
                rule.error > 1e-8 + 1e-14 * abs(rule.log_total)
            )
            if starved.any() and len(block) > 1:  # the block's members competed for nodes
                for half in np.array_split(block, 2):
                    yield from self.rules(half, order)
            else:
                yield rule

    @quiet
    def cumulants(self, eta: ArrayLike, order: int = 2) -> tuple[Array, Array, Array]:
        """a(η), ∇a(η) and R with RᵀR = ∇²a(η). Those beyond the `order` asked for are NaN."""
        flat, k = self.as_flat(eta), self.n_statistics
        etas = flat.reshape(-1, k)
        value, mean = np.full(len(etas), np.inf), np.full(etas.shape, np.nan)
        root = np.full((len(etas), k, k) if order > 1 else (len(etas), 1, 1), np.nan)
        first, wrong = 0, self._has_wrong_sign(etas)
        for rule in self.rules(etas):
            diverges = np.isinf(rule.log_total) | wrong[first : first + len(rule.error)]
            good = np.flatnonzero(~diverges & (rule.error < MAX_ERROR))
            rows, first = first + good, first + len(rule.log_total)
            value[rows] = rule.log_total[good]
            if order > 0:
                masses = np.where(rule.masses[good] > 1e-290, rule.masses[good], 0.0)
                mean[rows] = masses @ rule.terms[:, :-1]
            if order > 1:
                scaled = np.sqrt(masses)[..., None] * (rule.terms[:, :-1] - mean[rows, None])
                triangle = np.linalg.qr(scaled, mode="r")
                varies = np.linalg.norm(triangle, axis=1) > 1e-14 * np.abs(mean[rows])
                root[rows] = 0.0
                root[rows, : triangle.shape[1]] = triangle * varies[:, None]
        batch = flat.shape[:-1]
        return (
            value.reshape(batch)[()],
            mean.reshape(flat.shape),
            root.reshape(batch + root.shape[1:]),
        )

    @quiet
    def in_domain(self, eta: ArrayLike) -> Array:
        flat = self.as_flat(eta)
        etas = flat.reshape(-1, self.n_statistics)
        tails = exponents(etas, self.measure.far_terms()).max(axis=1, initial=-np.inf)
        inside = tails < exponents(etas, self.measure.near_terms()).max(axis=1) - 20
        return (inside & ~self._has_wrong_sign(etas)).reshape(flat.shape[:-1])[()]

    def mean_map(self, eta: ArrayLike) -> Array:
        return self.cumulants(eta, 1)[1]

    def fisher_information(self, eta: ArrayLike) -> Array:
        root = self.cumulants(eta)[2]
        return root.mT @ root
