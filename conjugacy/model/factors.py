"""A model as free variables and factors, with no trace of PyTensor."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from conjugacy.algebra import steps
from conjugacy.algebra.expressions import Atom, Data, Expression, Known, Layout, Points, Sum
from conjugacy.algebra.forms import Form, positions
from conjugacy.algebra.statistics import FactorStatistics, Floors, Linear, Squares
from conjugacy.algebra.steps import Domain
from conjugacy.algebra.sums import SummingLayout
from conjugacy.algebra.tallies import Tally, count_distinct, mean_and_scatter
from conjugacy.errors import InvalidInputError
from conjugacy.model.ranges import FINITE, NON_NEGATIVE, Range, require

TALLIED_ROWS = 1 << 14  # fewer take no longer one by one


class Space(Enum):
    REAL = "real"
    POSITIVE = "positive"
    UNIT = "unit interval"
    SIMPLEX = "simplex"
    CIRCLE = "circle"
    MATRIX = "positive definite"
    DISCRETE = "discrete"
    OTHER = "other"


@dataclass(frozen=True)
class Variable:
    """A free variable.

    `restriction` names a transform that changes its support. It is `drawable` if, when no other
    factor uses it, it can be drawn last given its parents, and their posterior stays as it is. With
    a `point_mass` it is continuous but for single values that have a probability of their own, as
    a Censored or a Hurdle has. A sampler that follows a density never finds those.
    """

    name: str
    support: Space
    domain: Domain
    ndim: int
    restriction: str | None = None
    zero_sum_axes: int = 0
    drawable: bool = False
    point_mass: bool = False


@dataclass(frozen=True)
class Precision:
    """Unknown matrices (..., d, d), and which of them each row uses."""

    matrices: Atom
    choose: Callable[[Expression], Expression]

    def index(self, data: Data) -> np.ndarray:
        numbers = Known(lambda data: positions((*self.matrices.shape(data)[:-2], 1, 1)))
        return data.probe(self.choose(numbers))[..., 0, 0, 0]


@dataclass(frozen=True)
class Quadratic:
    """-½ w r², or -½ w rᵀMr where there is a `precision` M. `vector` sums over r's last axis."""

    residual: Expression
    weight: Expression
    vector: bool = False
    precision: Precision | None = None

    def forms(self, layout: Layout, shape: tuple[int, ...]) -> tuple[Form, Form]:
        residual, weight = layout(self.residual), layout(self.weight).broadcast_to(shape)
        full = (*shape, residual.shape[-1]) if self.vector else shape
        if self.vector and self.precision is None:
            weight = Form((*shape, 1), weight.terms).broadcast_to(full)
        return residual.broadcast_to(full), weight

    def reduce(self, layout: Layout, shape: tuple[int, ...], tally: Tally | None = None) -> Squares:
        choice = self.precision
        index = None if choice is None else np.broadcast_to(choice.index(layout.data), shape)
        residual, weight = self.forms(layout, shape)
        if tally is None:
            return Squares.of(residual, weight, index)
        scatter = Squares.of(Form.constant(np.full(shape, np.sqrt(tally.scatter))), weight)
        return Squares.of(residual, weight * Form.constant(tally.counts)) + scatter

    def evaluate(self, points: Points) -> np.ndarray:
        residual = points(self.residual)
        if self.precision is not None:
            root = points(self.precision.choose(self.precision.matrices.then(steps.ROOT)))
            residual = (root * residual[..., None, :, :]).sum(-2)
        squares = (residual**2).sum(-2) if self.vector else residual**2
        return -0.5 * points(self.weight) * squares


@dataclass(frozen=True)
class Argument:
    """A distribution's value or parameter. `core` counts the trailing axes of one element."""

    name: str
    expression: Expression
    range: Range | None
    core: int = 0


@dataclass(frozen=True)
class Piece:
    """A log density at each element: linear + quadratic, where floor[0] ≥ floor[1].

    The first argument is the value. `checks(data, name)` raise on bad combinations of arguments.
    """

    linear: Expression | None = None
    quadratic: Quadratic | None = None
    floor: tuple[Expression, Known] | None = None
    checks: tuple[Callable[[Data, str], None], ...] = ()
    arguments: tuple[Argument, ...] = ()

    def expressions(self) -> Iterator[Expression]:
        yield from (argument.expression for argument in self.arguments)
        if self.linear is not None:
            yield self.linear
        if self.quadratic is not None:
            yield from (self.quadratic.residual, self.quadratic.weight)
        if self.floor is not None:
            yield self.floor[0]

    def validate(self, layout: Layout, name: str, finite: bool = True) -> tuple[int, ...]:
        """Check the arguments, and return the shape that they broadcast to.

        Without `finite`, it is left to the caller to see that real arguments are finite.
        """
        data, shapes = layout.data, []
        for position, argument in enumerate(self.arguments):
            what = f"{argument.name} of {name!r}" if position else f"The data of {name!r}"
            try:
                form = layout(argument.expression)
            except (IndexError, ValueError) as error:
                if isinstance(error, InvalidInputError):
                    raise
                raise InvalidInputError(f"The data do not fit {what}: {error}") from error
            shapes.append(form.shape[: len(form.shape) - argument.core])
            if argument.range is None or (argument.range is FINITE and not finite):
                continue
            if isinstance(argument.expression, Known):
                argument.range.check(argument.expression.value(data), what)
                continue
            allowed = FINITE if argument.range.domain == Domain.REAL else NON_NEGATIVE
            for term in form.terms:
                allowed.check(np.squeeze(term.coefficient), f"The data in {what}")
        try:
            shape = np.broadcast_shapes(*shapes)
        except ValueError:
            sizes = ", ".join(f"{a.name} {s}" for a, s in zip(self.arguments, shapes, strict=True))
            raise InvalidInputError(f"The shapes in {name!r} do not match: {sizes}.") from None
        for check in self.checks:
            check(data, name)
        return shape

    def evaluate(self, points: Points) -> np.ndarray:
        """The log density of each element, at each point."""
        total = np.zeros(1) if self.linear is None else points(self.linear)
        if self.quadratic is not None:
            total = total + self.quadratic.evaluate(points)
        if self.floor is not None:
            total = np.where(points(self.floor[0]) >= points(self.floor[1]), total, -np.inf)
        return total


class _OtherValues:
    """A data set with other values for one observed variable."""

    def __init__(self, data: Data, value: Known, values: np.ndarray) -> None:
        self._data, self.probe = data, Points(self, data.probe.values)
        self.constants: dict[Any, np.ndarray] = {value: values}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._data, name)


@dataclass(frozen=True, eq=False)
class Factor:
    """One term of the model's log density: a prior, a likelihood or a Potential.

    `pieces` is None where the density has no conjugate form, for the reason in `obstacle`.
    `unnormalised` says why its mass is not known to be 1. `check(data, name)` raises on data that
    PyMC would refuse, whatever the density. `islands` describes a prior that looks proper, but is
    flat in some directions.
    """

    name: str
    distribution: str
    observed: bool
    unknowns: frozenset[str]
    pieces: tuple[Piece, ...] | None = None
    obstacle: str = ""
    unnormalised: str | None = field(default=None, kw_only=True)
    check: Callable[[Any, str], None] | None = field(default=None, kw_only=True)
    islands: str = field(default="", kw_only=True)

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """The atoms of all its pieces, in an order that depends on the model's structure alone."""
        expressions = [e for piece in self.pieces or () for e in piece.expressions()]
        return tuple(dict.fromkeys(a for e in expressions for m in e.monomials for a in m))

    @property
    def quadratics(self) -> list[Quadratic]:
        return [piece.quadratic for piece in self.pieces or () if piece.quadratic is not None]

    def _layout(self, data: Data, summed: Collection[str]) -> Layout:
        if self.check is not None:
            self.check(data, self.name)
        return SummingLayout(self.atoms, data, summed)

    def validate(self, data: Data) -> None:
        """Raise if the data or the fixed parameters are out of range."""
        with np.errstate(all="ignore"):
            layout = self._layout(data, self.unknowns)
            for piece in self.pieces or ():
                piece.validate(layout, self.name)

    def reduce(self, data: Data, summed: Collection[str] = ()) -> FactorStatistics:
        """Validate the data, and sum the log density over their rows.

        Long sums over the elements of the variables in `summed` are left whole, as further atoms.
        """
        with np.errstate(all="ignore"):
            layout = self._layout(data, summed)
            # A given variable has no stored observations, and only the rows tell which is bad.
            with suppress(LookupError, ValueError):
                if (tallied := self._tally(layout)) is not None:
                    return self._reduce(*tallied)
            return self._reduce(layout)

    def _tally(self, layout: Layout) -> tuple[Layout, Tally] | None:
        """If many rows share all their parameters, replace them by a few rows with counts."""
        [piece, *others] = self.pieces or [Piece()]
        if others or not self.observed or not piece.arguments:
            return None
        (value, *parameters), data = piece.arguments, layout.data
        discrete = (
            value.range is not None and value.range.values.discrete and piece.quadratic is None
        )
        if value.core or self.distribution == "Mixture":
            return None
        if not isinstance(known := value.expression, Known):
            return None
        if not discrete and self.distribution != "Normal":
            return None
        values = data.stored(self.name)  # type: ignore[attr-defined]
        shapes = ((layout(p.expression).shape, p.core) for p in parameters)
        if values.size < TALLIED_ROWS or any(prod(s[: len(s) - core]) != 1 for s, core in shapes):
            return None
        # An atom that reads the values has an element for each of them.
        if (
            Layout(self.atoms, _OtherValues(data, known, values.flat[:1].astype(float))).sizes
            != layout.sizes
        ):
            return None
        tally = (count_distinct if discrete else mean_and_scatter)(values.reshape(-1))
        if tally is None:
            return None
        return Layout(self.atoms, _OtherValues(data, known, tally.values)), tally

    def _reduce(self, layout: Layout, tally: Tally | None = None) -> FactorStatistics:
        linear, squares, floors, rows, data = [], [], [], 0, layout.data
        for piece in self.pieces or ():
            # A sum of squares is finite only if its terms are, which saves a pass over them.
            shape = piece.validate(layout, self.name, finite=piece.quadratic is None)
            rows += prod(shape) if tally is None else int(tally.counts.sum())
            if piece.quadratic is not None:
                squares.append(piece.quadratic.reduce(layout, shape, tally))
                if not np.isfinite(squares[-1].coefficient).all():
                    piece.validate(layout, self.name)
            if piece.linear is not None:
                linear += self._linear(piece, layout, shape, tally)
            if piece.floor is not None:
                slope, ids = layout(piece.floor[0]).broadcast_to(shape).dense()
                floor = np.broadcast_to(piece.floor[1].value(data), shape).ravel()
                floors.append(Floors.of(floor / slope[:, 0], ids[:, 0, 0]))
        parts = Linear.total(linear), tuple(squares), Floors.total(floors)
        return FactorStatistics(layout.sizes, rows, *parts, layout.sums)

    def _linear(
        self, piece: Piece, layout: Layout, shape: tuple[int, ...], tally: Tally | None
    ) -> list[Linear]:
        assert piece.linear is not None
        parts = piece.linear.parts if isinstance(piece.linear, Sum) else [piece.linear]
        forms = [layout(part) for part in parts]
        if tally is not None:
            forms = [form * Form.constant(tally.counts) for form in forms]
        sums = [Linear.of(form, prod(shape) / max(form.size, 1)) for form in forms]
        if not all(np.isfinite(part.coefficient).all() for part in sums):
            finite = np.isfinite(layout(piece.linear).broadcast_to(shape).dense()[0]).all(1)
            values = layout.data.probe(piece.arguments[0].expression)[..., 0]
            rule = "possible under its parameters (is an exposure or a scale zero?)"
            require(finite.reshape(shape), values, f"Each value of {self.name!r}", rule)
            raise InvalidInputError(f"The log density of {self.name!r} overflows.")
        return sums
