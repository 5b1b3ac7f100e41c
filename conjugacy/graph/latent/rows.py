"""The log density of a factor that is not Gaussian, as a few formulas that each serve many rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pymc as pm
import pytensor.scalar as scalars
import pytensor.tensor as pt
from pymc.distributions import continuous
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import special
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random import basic
from pytensor.tensor.subtensor import Subtensor
from pytensor.tensor.type import float_dtypes

from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.latent.elementwise import Predictor, Reader
from conjugacy.graph.links import Links
from conjugacy.graph.model import RANDOM, ModelGraph, is_scalar_op, unwrap
from conjugacy.numerics.formulas import algebra as f
from conjugacy.numerics.formulas.nodes import Formula, Source, column, ordered, unknown

MAX_SPLITS = 4  # times that the rows are divided by a known test, into up to 16 kinds
UNREACHED = 1e10  # the dispersion past which PyMC takes a NegativeBinomial for a Poisson

# Priors with a location and a scale, by the number of shape parameters that come before those.
LOCATION_SCALE: dict[type, int] = {
    basic.StudentTRV: 1,
    basic.LaplaceRV: 0,
    basic.CauchyRV: 0,
    basic.LogisticRV: 0,
    getattr(continuous, "CauchyRV", basic.CauchyRV): 0,
}


@dataclass(frozen=True)
class RowFormula:
    """The log density of each of `rows` rows. `standard` marks a prior of unit scale."""

    formula: Formula
    rows: int
    standard: bool = False

    def take(self, chosen: np.ndarray) -> "RowFormula":
        """These rows alone. Tests that they all pass, or all fail, are dropped."""
        leaves: dict[tuple[object, bytes], Formula] = {}

        def leaf(each: Formula) -> Formula:
            if each.operation == "column":
                return column(each.detail[chosen])
            index = each.detail.index[chosen]
            found = unknown(Predictor(each.detail.expression, index), each.source)
            return leaves.setdefault((each.detail.expression, index.tobytes()), found)

        return replace(self, formula=f.rebuild(self.formula, leaf), rows=len(chosen))


@dataclass(frozen=True)
class RowDensity:
    """A factor's log density is `constant` plus the sum of its `parts` over their rows.

    `graph` is PyMC's own, against which that can be checked.
    """

    graph: Variable
    parts: list[RowFormula]
    constant: float


def read_rows(links: Links, data: Binding, name: str, latent: frozenset[str]) -> RowDensity:
    """Read a likelihood, or the prior of a latent variable."""
    graph = links.graph
    value = graph.random_variable(name)
    rv = unwrap(value)
    whole = _log_density(graph, rv, value)
    if name in data.replaced and isinstance(whole.owner.op, Alloc):  # to the old rows' number
        whole = whole.owner.inputs[0]
    standard = None if name in graph.observed else _standardised(rv)
    terms, roots = [whole], list(rv.owner.inputs)
    if standard is not None:
        terms, roots = [standard[0]], [standard[1]]
    elif type(rv.owner.op) is basic.CategoricalRV:
        terms = _categorical(whole, rv.owner.op.dist_params(rv.owner)[0])
    parameters, parts, constant = set(ancestors(roots, blockers=graph.inputs)), [], 0.0
    if standard is None:  # η, -η and η / √2 are then one predictor
        parameters = {each for each in parameters if not _is_copy(links, data, each)}
    unbounded = _unbounded(links, data, roots)
    for term in terms:
        reader = Reader(links, data, latent, parameters - unbounded)
        try:
            rows = prod(reader.shape(term))
        except (IndexError, ValueError) as error:
            raise InvalidInputError(
                f"The data do not fit the shapes in {name!r}: {error}"
            ) from error
        if not rows:
            continue
        for root in unbounded.intersection(roots):
            if (missing := np.isnan(data.evaluate(root, data.probe))).any():
                raise InvalidInputError(
                    f"A parameter of {name!r} is NaN at index {missing.argmax()}. Is a covariate "
                    "or an offset missing or infinite there?"
                )
        for kind in _kinds(RowFormula(reader(term, np.arange(rows)), rows, standard is not None)):
            offset, summands = f.summands(_unguarded(kind.formula))
            constant += offset * kind.rows
            constant += sum(
                c * p.detail.sum() for p, c in summands.items() if p.source == Source.DATA
            )
            # What no latent variable enters takes few distinct values, so it is summed apart.
            for moving in (True, False):
                own = [
                    (weight, part)
                    for part, weight in summands.items()
                    if part.source != Source.DATA and bool(part.source & Source.LATENT) == moving
                ]
                parts += [replace(kind, formula=f.combine(own))] * bool(own)
    return RowDensity(whole, parts, constant)


def _log_density(graph: ModelGraph, rv: Variable, value: Variable) -> Variable:
    """PyMC's log density of `rv`, as a graph of the model's own variables."""
    if not getattr(rv.owner.op, "inline_logprob", False):
        return pm.logp(rv, value, warn_rvs=False)

    # PyMC derives this density, as of a censored row, on a copy. So the parameters are hidden.
    def random_inputs(variable: Variable) -> list[Variable]:
        own = variable is rv or RANDOM in graph.dependencies(variable)
        return variable.owner.inputs if own and variable.owner else []

    hidden = {
        each: each.type()
        for each in walk([rv], random_inputs)
        if each is not rv
        and each.owner
        and (marks := graph.dependencies(each))
        and RANDOM not in marks
    }
    stand_in = value.type()
    density = pm.logp(graph_replace(rv, hidden) if hidden else rv, stand_in, warn_rvs=False)
    shown = {mask: each for each, mask in hidden.items()}
    return graph_replace(density, shown | {stand_in: value}, strict=False)


def _unbounded(links: Links, data: Binding, roots: list[Variable]) -> set[Variable]:
    """The steps that an infinity or a NaN has entered, as the log of a zero exposure does.

    They cannot be predictors, so the formula keeps such data as a column of its own.
    """
    graph, found = links.graph, set[Variable]()
    for node in toposort(roots, blockers=[*graph.inputs, *graph.observed_names]):
        marks = graph.dependencies(node.outputs[-1])
        if RANDOM not in marks and links.unknowns(node.outputs[-1]):
            known = [
                v
                for v in node.inputs[: 1 if is_scalar_op(node.outputs[0], scalars.Clip) else None]
                if not links.unknowns(v) and getattr(v.type, "dtype", "") in float_dtypes
            ]
            if found.intersection(node.inputs) or not all(
                np.isfinite(x).all() for x in map(data.value, known) if x.dtype.kind == "f"
            ):
                found.update(node.outputs)
    return found


def _is_copy(links: Links, data: Binding, variable: Variable) -> bool:
    """Whether it is a slice of one other array, or that array times a number."""
    owner = variable.owner
    if not owner or variable in links.graph.inputs or not links.unknowns(variable):
        return False
    known = [each for each in owner.inputs if not links.unknowns(each)]
    if len(known) != len(owner.inputs) - 1:
        return False
    if is_scalar_op(variable, (scalars.Neg, scalars.Mul, scalars.TrueDiv)):
        return all(data.value(each).size == 1 for each in known)
    if is_scalar_op(variable, (scalars.Add, scalars.Sub)):
        return not any(data.value(each).any() for each in known)
    return isinstance(owner.op, Subtensor | DimShuffle)


def _standardised(rv: Variable) -> tuple[Variable, Variable] | None:
    """A prior's log density through z = (x - location) / scale, and z.

    A site on z keeps its meaning as the scale changes, which a site on x would not.
    """
    op = rv.owner.op
    if type(op) is basic.UniformRV:
        low, high = op.dist_params(rv.owner)
        z = (2 * rv - low - high) / (high - low)
        return pt.switch(pt.lt(z**2, 1), -pt.log(high - low), -np.inf), z
    if type(op) not in LOCATION_SCALE:
        return None
    *shapes, location, scale = op.dist_params(rv.owner)
    z = (rv - location) / scale
    return pm.logp(op(*shapes, 0.0, 1.0), z, warn_rvs=False) - pt.log(scale), z


def _categorical(whole: Variable, p: Variable) -> list[Variable]:
    """The density without its tests of every category's chance, where those are known to pass."""
    check = next(v for v in ancestors([whole]) if v.owner and isinstance(v.owner.op, CheckAndRaise))
    p, unchecked = unwrap(p), check.owner.inputs[0]
    if check is not whole:  # it is broadcast to the rows
        unchecked = graph_replace(whole, {check: unchecked})
    if isinstance(p.owner and p.owner.op, special.Softmax):
        axes = np.atleast_1d(p.owner.op.axis if p.owner.op.axis is not None else range(p.ndim))
        return [unchecked if [axis % p.ndim for axis in axes] == [p.ndim - 1] else whole]
    if (cuts := _cut_points(p)) is None:
        return [whole]
    return [unchecked, pt.switch(pt.le(cuts[..., :-1], cuts[..., 1:]), 0.0, -np.inf)]


def _cut_points(p: Variable) -> Variable | None:
    """The cut points, if `p` is what PyMC's ordered logistic or probit makes of them."""
    for variable in ancestors([p]):
        if not is_scalar_op(variable, scalars.Sub) or variable.ndim != p.ndim:
            continue
        for cuts, padded in (variable.owner.inputs, variable.owner.inputs[::-1]):
            if padded.type.shape[-1] == 1 != cuts.type.shape[-1] and _is_ordinal(p, variable):
                return cuts
    return None


def _is_ordinal(p: Variable, gaps: Variable) -> bool:
    """Whether p is the differences of [0, sigmoid(gaps), 1], or the probit's three joined logs."""
    inputs = p.owner.inputs if p.owner else []
    if is_scalar_op(p, scalars.Exp):
        joined = inputs[0].owner
        pieces = joined.inputs[-3:] if joined and isinstance(joined.op, Join) else []
        erfcx = [
            any(is_scalar_op(v, scalars.Erfcx) for v in ancestors([x], [gaps])) for x in pieces
        ]
        return erfcx == [True] * 3 and not any(
            is_scalar_op(v, scalars.Erfcx) for v in ancestors([gaps])
        )
    sources = {v.owner.inputs[0] for v in inputs if v.owner}
    if not is_scalar_op(p, scalars.Sub) or len(sources) != 1:
        return False
    joined = sources.pop().owner
    if not (joined and isinstance(joined.op, Join) and len(joined.inputs) >= 3):
        return False
    middle = joined.inputs[-2]
    return is_scalar_op(middle, scalars.Sigmoid) and middle.owner.inputs[0] is gaps


def _kinds(whole: RowFormula, splits: int = MAX_SPLITS) -> Iterator[RowFormula]:
    """Divide the rows by the known tests in their formula, so that none computes both branches."""
    for each in reversed(ordered([whole.formula])) if splits else ():
        mask = None
        if each.operation == "select" and each.arguments[0].operation == "column":
            mask = each.arguments[0].detail != 0
        elif each.operation == "column" and np.isinf([each.low, each.high]).any():
            mask = np.isinf(each.detail)
        if mask is not None and mask.any() and not mask.all():
            for chosen in (mask, ~mask):
                yield from _kinds(whole.take(np.flatnonzero(chosen)), splits - 1)
            return
    yield whole


def _unguarded(formula: Formula) -> Formula:
    """Turn "this if the test holds, else impossible" into a sum, whose terms can be taken apart."""
    if formula.operation != "select":
        return formula
    test, if_true, otherwise = formula.arguments
    # The limit that PyMC takes there is left out. Mass so far out is looked for, and reported.
    unreached = test.operation == "less" and test.arguments[0].number == UNREACHED
    if if_true.number == -np.inf or (unreached and not test.source & Source.LATENT):
        return f.add(f.select(test, -np.inf, 0), _unguarded(otherwise))
    if otherwise.number == -np.inf:
        return f.add(f.select(test, 0, -np.inf), _unguarded(if_true))
    return formula
