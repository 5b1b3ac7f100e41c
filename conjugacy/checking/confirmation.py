"""Confirm the density that we derived against PyMC's own, before it judges anyone's draws."""

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from conjugacy.algebra.expressions import Points
from conjugacy.algebra.statistics import Linear
from conjugacy.blocks.atoms import Joint, Monomials
from conjugacy.blocks.conjugate import as_linear
from conjugacy.checking.draws import Draws
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization
from conjugacy.graph.joint import JointDensity
from conjugacy.graph.labels.mixtures import FiniteMixture
from conjugacy.graph.remainder import Remainder
from conjugacy.labels import likelihood_of
from conjugacy.model.factors import Factor

MAX_POINTS = 8
MAX_VALUES = 4_000_000  # observations times points, unless that leaves under two points
TOLERANCE = 0.005  # in a difference of log densities, beside what rounding explains


def _from_statistics(factor: Factor, points: Points, count: int) -> np.ndarray:
    """The terms (terms, points) of a log density as the blocks see it, through its statistics."""
    joint = Joint.of(points.data, [(factor, factor.reduce(points.data, factor.unknowns))])
    squares = [as_linear(joint.table, part) for part in joint.quadratics]
    linear = Linear.total([joint.linear, *squares])
    monomials = Monomials(joint.table, linear.ids)
    return linear.coefficient[:, None] * monomials(points, count)[monomials.codes]


class Confirmation:
    """Compares log densities at a few of the draws.

    Only their differences between draws matter, as a constant does not change the posterior.
    A variable that has no draws is held at an arbitrary value.
    """

    def __init__(self, joint: JointDensity, draws: Draws) -> None:
        self.joint, data = joint, joint.data
        observations = sum(data.stored(name).size for name in data.graph.observed)
        count = int(np.clip(MAX_VALUES // max(observations, 1), 2, MAX_POINTS))
        drawn = draws.at(np.linspace(0, draws.count - 1, count).astype(int))
        absent = data.graph.free.keys() - drawn.keys()
        drawn |= {name: np.repeat(data.probe.values[name], count, -1) for name in absent}
        vectors = joint.unconstrain(drawn)
        inside = np.isfinite(vectors).all(1)  # a draw may have rounded to an edge of its support
        self.values = {name: value[..., inside] for name, value in drawn.items()}
        self.vectors, self.count = vectors[inside], int(inside.sum())

    @cached_property
    def _theirs(self) -> dict[str, np.ndarray]:
        return self.joint.terms(self.vectors) if self.count else {}

    def zero_factors(self) -> list[str]:
        """The names of the factors whose density, by PyMC, is zero at one of these draws."""
        return [name for name, terms in self._theirs.items() if np.isneginf(terms).any()]

    @staticmethod
    def _differ(ours: np.ndarray, theirs: np.ndarray) -> bool:
        """Whether two sets of terms (terms, points) sum to different functions of the point."""
        rounding = 1e-6 if theirs.dtype == np.float32 else 1e-11
        total, size = theirs.sum(0, dtype=float), np.abs(ours).sum(0) + np.abs(theirs).sum(0)
        known = np.isfinite(total) & ~np.isposinf(ours.sum(0))
        if not known.any():
            return False
        gaps = (ours.sum(0) - total)[known]
        # PyTensor keeps some constants in single precision.
        allowed = TOLERANCE + rounding * size[known].max() + 1e-5 * np.ptp(total[known])
        return not (np.isfinite(gaps).all() and np.ptp(gaps) <= allowed)

    def _derived(
        self, factor: Factor, data: Binding, values: Mapping[str, np.ndarray]
    ) -> list[np.ndarray]:
        """A factor's terms by each way in which the blocks may evaluate it."""
        count, found = next(iter(values.values())).shape[-1], []
        if factor.pieces is not None:
            found.append(_from_statistics(factor, Points(data, values), count))
        if factor.pieces is None or not factor.observed:
            density = Remainder(data, (), [factor.name]).log_density(Points(data, values))
            found.append(np.broadcast_to(density, (1, count)))
        return found

    def misread_factors(self, structure: Factorization, skipped: Collection[str] = ()) -> list[str]:
        """The names of the factors whose derived density is not PyMC's."""
        if self.count < 2:
            return []
        data, theirs = self.joint.data, self._theirs
        cases = [(data, self.values)]
        if given := data.graph.free.keys() - structure.variables.keys():  # these count as data
            cases = [
                (
                    data.derive(given={name: self.values[name][..., i] for name in given}),
                    {name: value[..., [i]] for name, value in self.values.items()},
                )
                for i in range(self.count)
            ]
        return [
            name
            for name, factor in structure.factors.items()
            if name not in skipped
            and np.isfinite(theirs[name]).all()
            and any(
                self._differ(np.hstack([_totals(terms) for terms in way]), theirs[name])
                for way in zip(*(self._derived(factor, *case) for case in cases), strict=True)
            )
        ]

    def misread_mixture(self, mixture: FiniteMixture) -> list[str]:
        """The names of a mixture's factors, if their derived density is not PyMC's."""
        if self.count < 2:
            return []
        likelihood = likelihood_of(mixture)
        if mixture.label is None:
            ours = likelihood.row_densities(self.values, self.count).T * mixture.repeats[:, None]
        else:
            ours = likelihood.log_joint(self.values, mixture.by_row(self.values[mixture.label]))
        theirs = np.concatenate([self._theirs[name] for name in mixture.names])
        return mixture.names if self._differ(ours, theirs) else []


def _totals(terms: np.ndarray) -> np.ndarray:
    """The sums of the positive terms and of the others, which show how much may cancel."""
    return np.stack([terms.clip(min=0).sum(0), terms.clip(max=0).sum(0)])
