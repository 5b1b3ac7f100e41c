"""The predictive of a likelihood that has no named one, from its record alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # which loads its slow modules on first use
from numpy.typing import ArrayLike

from conjugacy.algebra.expressions import Expression, Known, move
from conjugacy.errors import NotConjugateError
from conjugacy.families import Law
from conjugacy.families.arrays import as_floats, quiet
from conjugacy.families.laws.derived import positions, take
from conjugacy.families.special import invert_cdf
from conjugacy.graph.binding import Binding
from conjugacy.model.factors import Space
from conjugacy.model.records import Density
from conjugacy.predictives.link_laws import LinkLaws
from conjugacy.predictives.ratios import Messages, log_expectation

type Array = np.ndarray
type Shape = tuple[int, ...]

LEAST = 1e-100  # stands in for a parameter that has rounded to 0, where it has no law


@dataclass(frozen=True)
class Rows:
    """Some rows of a likelihood, at the flat positions `index` of a batch of this `shape`.

    `values` has each of the `parameters` at those rows: an array, or a law for the unknown one.
    """

    links: LinkLaws
    data: Binding
    density: Density
    parameters: Sequence[Expression]
    shape: Shape
    index: Array
    values: Sequence[Any]


class Mixed(Law):
    """A distribution with its one unknown parameter integrated over its conjugate posterior.

    The density is exact: it is the ratio of the posterior's normalisers with and without the new
    value. Moments and the CDF average the conditional ones over the parameter's quantiles, by
    adaptive quadrature, and are NaN where that does not converge, as for an infinite variance.
    """

    def __init__(self, rows: Rows, members: Array | None = None) -> None:
        self._rows = rows
        self._members = positions(rows.index.shape) if members is None else np.asarray(members)
        self.batch_shape = self._members.shape
        [self._unknown] = [value for value in rows.values if isinstance(value, Law)]
        if members is None:  # this raises unless the parameter is conjugate
            self[:1].logpdf(self._given(self._members[:1]).median())

    def __repr__(self) -> str:
        return f"Mixed({self._rows.density.name} over {take(self._unknown, self._members)})"

    def __getitem__(self, index: Any) -> "Mixed":
        return Mixed(self._rows, np.asarray(self._members[index]))

    def _given(self, members: Array, level: Any = 0.5, least: float = LEAST) -> Law:
        """The members' laws with the unknown parameter at its quantile of this level."""
        value = take(self._unknown, members).ppf(level)
        value = np.where(value < 0, value, np.maximum(value, least))
        values = (value if v is self._unknown else v[members] for v in self._rows.values)
        return self._rows.density.law(*values)

    @quiet
    def _average(
        self, read: Callable[..., Array], members: Array, *arguments: Array, reach: float = 1
    ) -> Array:
        """A `reach` below 1 cuts the parameter's tails shorter."""

        def integrand(level: Array, members: Array, *arguments: Array) -> Array:
            level, members, *own = np.broadcast_arrays(level, members.astype(int), *arguments)
            level = np.minimum(level, 1 - 2 ** (-53 * reach))
            return read(self._given(members, level, LEAST**reach), *own)

        found = scipy.integrate.tanhsinh(
            integrand, 0, 1, args=(members, *arguments), rtol=1e-10, atol=1e-300, minlevel=4
        )
        return np.where(found.error <= 1e-6 * abs(found.integral), found.integral, np.nan)[()]

    def _moment(self, read: Callable[..., Array], *arguments: Array) -> Array:
        """A moment that depends on where the tails are cut is infinite, or nearly so."""
        far, near = (self._average(read, self._members, *arguments, reach=r) for r in (1, 0.8))
        return np.where(np.isclose(far, near, 1e-6, 0), far, np.nan)[()]

    def mean(self) -> Array:
        return self._moment(lambda law: law.mean())

    def var(self) -> Array:
        def squared_error(law: Law, mean: Array) -> Array:
            return law.var() + (law.mean() - mean) ** 2

        return self._moment(squared_error, self.mean())

    def _cdf(self, x: Array, members: Array) -> Array:
        return np.minimum(self._average(lambda law, x: law.cdf(x), members, x), 1)

    def cdf(self, x: ArrayLike) -> Array:
        return self._cdf(as_floats(x, "x"), self._members)

    @quiet
    def ppf(self, q: ArrayLike) -> Array:
        from scipy.optimize import elementwise

        q, members = np.broadcast_arrays(as_floats(q, "q"), self._members)
        typical, inside = self._given(members), (q > 0) & (q < 1)
        level, least = np.where(inside, q, 0.5), typical.ppf(0)
        if self._rows.density.support == Space.DISCRETE:
            high = typical.ppf(level) + 1
            while (short := (self._cdf(high, members) < level) & (high < 2**52)).any():
                high = np.where(short, 2 * high, high)
            found = invert_cdf(lambda x: self._cdf(x, members), level, least, high, whole=True)
        else:

            def gap(x: Array, members: Array, level: Array) -> Array:
                return self._cdf(x, members) - level

            start, options = typical.ppf([level / 2, (1 + level) / 2]), {"args": (members, level)}
            ends = elementwise.bracket_root(gap, *start, xmin=least, **options).bracket
            found = elementwise.find_root(gap, ends, tolerances={"xrtol": 1e-11}, **options).x
        return np.where(inside, found, typical.ppf(q))[()]

    @quiet
    def logpdf(self, x: ArrayLike) -> Array:
        rows, (x, members) = self._rows, np.broadcast_arrays(as_floats(x, "x"), self._members)
        typical = np.array(self._given(members).logpdf(x))
        inside = np.isfinite(typical)  # the support is the same at every value of the parameter
        chosen = rows.index[members[inside]]

        def gather(_: Any, array: Array) -> Array:
            full = np.broadcast_to(array, (*rows.shape, array.shape[-1]))
            return full.reshape(-1, array.shape[-1])[chosen]

        parameters = [move(gather, [parameter]) for parameter in rows.parameters]
        piece = rows.density.define(Known(lambda _: x[inside]), *parameters)
        if piece is None or piece.floor or (piece.quadratic and piece.quadratic.residual.unknowns):
            raise NotConjugateError(
                f"its unknown parameter is not conjugate to a {rows.density.name}"
            )
        log_density = piece.linear or Known(lambda _: 0.0)
        if piece.quadratic:
            log_density -= 0.5 * piece.quadratic.weight * piece.quadratic.residual**2.0
        terms = rows.links.terms(log_density, rows.data.derive()).broadcast_to(chosen.shape)
        typical[inside] = log_expectation(rows.links, Messages.of(terms))
        return typical[()]

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self._given(np.broadcast_to(self._members, shape), rng.random(shape)).sample(rng=rng)
