"""Read a model so that its discrete variables can vary from point to point, like the remainder.

A `switch` or an index that they steer is a sum of branches, each times a mask of zeros and ones.
Any function of it is the same sum of the branches' functions. So log(switch(c, a, b)) holds log a
and log b, and a conjugate prior for a or b stays conjugate, under every setting at once.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
import pytensor.scalar as scalars
from pytensor.graph.basic import Apply
from pytensor.tensor.random.basic import BernoulliRV

from conjugacy.algebra.expressions import Atom, Expression, Layout, Opaque, Points, Total, call
from conjugacy.algebra.forms import Form
from conjugacy.algebra.steps import Domain, Step
from conjugacy.graph.factorize import Factorization, read_factor
from conjugacy.graph.interpreter import SUBTENSOR
from conjugacy.graph.links import Links
from conjugacy.graph.model import ModelGraph, is_scalar_op, unwrap
from conjugacy.model import densities
from conjugacy.model.factors import Argument, Factor, Piece
from conjugacy.model.ranges import PROBABILITY


class Choice(Expression):
    """At each element, one of the `branches`. `blend` multiplies them by their masks and adds."""

    label = "a choice"

    def __init__(self, blend: Callable[..., Expression], branches: Sequence[Expression]) -> None:
        self._blend, self._branches = blend, branches
        self._adopt([blend(*branches)])
        self.domain = max(branch.domain for branch in branches)

    def evaluate(self, points: Points) -> np.ndarray:
        return points(self.parts[0])

    def form(self, layout: Layout) -> Form:
        return layout(self.parts[0])

    def _push(self, step: Step) -> Expression:
        if self.domain > Domain.SIGNED:  # the branch that is not chosen might then give NaN
            return Atom(self, (step,))
        return Choice(self._blend, [branch.apply(step) for branch in self._branches])


def _one_hot(index: np.ndarray, size: int) -> np.ndarray:
    """(..., points) to (..., size, points). It is NaN where the index is out of bounds."""
    index = np.where(index < 0, index + size, index)[..., None, :]
    masks = (index == np.arange(size)[:, None]).astype(float)
    inside = (index >= 0) & (index < size)
    return masks if inside.all() else np.where(inside, masks, np.nan)


class _ChoiceLinks(Links):
    def __init__(self, graph: ModelGraph, discrete: Collection[str]) -> None:
        super().__init__(graph)
        self._discrete = frozenset(discrete)

    def _is_finite(self, branch: Expression) -> bool:
        """Whether it is finite under every setting, so that a mask of zero removes it."""
        if isinstance(branch, Choice):
            return True
        if isinstance(branch, Atom):
            safe = not branch.chain or Atom(branch.source).domain <= Domain.POSITIVE
            return branch.variable is not None and safe and not branch.unknowns & self._discrete
        return all(map(self._is_finite, branch.parts))

    def _prove(self, node: Apply) -> Expression | None:
        inputs, switch = node.inputs, is_scalar_op(node.outputs[0], scalars.Switch)
        gathers = isinstance(node.op, SUBTENSOR) and node.op.idx_list == (0,)
        if switch or (gathers and inputs[0].type.ndim == 1 and inputs[1].type.dtype != "bool"):
            steering, sources = (inputs[0], inputs[1:]) if switch else (inputs[1], inputs[:1])
            steered = frozenset() < self.unknowns(steering) <= self._discrete
            branches = [self(source) for source in sources]
            if steered and all(map(self._is_finite, branches)):
                return (self._switch if switch else self._gather)(self(steering), branches)
        return super()._prove(node)

    def _switch(self, condition: Expression, branches: list[Expression]) -> Choice:
        yes = call(lambda value: 1.0 * (value != 0), "a switch", condition)
        no = call(lambda mask: 1 - mask, "a switch", yes)
        return Choice(lambda first, second: yes * first + no * second, branches)

    def _gather(self, index: Expression, branches: list[Expression]) -> Choice:
        def masks(points: Points) -> np.ndarray:
            return _one_hot(points(index), branches[0].shape(points.data)[0])

        chosen = Atom(Opaque(masks, index.unknowns, "an index"))
        return Choice(lambda vector: Total(chosen * vector, (-1,)), branches)


def _has_choice(expression: Expression) -> bool:
    return isinstance(expression, Choice) or any(map(_has_choice, expression.parts))


def _with_plain_weights(factor: Factor) -> Factor:
    """The factor with one monomial as each sum of squares' weight, as the statistics require."""
    if not any(_has_choice(quadratic.weight) for quadratic in factor.quadratics):
        return factor

    def plain(piece: Piece) -> Piece:
        if (quadratic := piece.quadratic) is None or not _has_choice(quadratic.weight):
            return piece
        if quadratic.residual.unknowns or quadratic.vector or piece.linear is None:
            return replace(piece, quadratic=replace(quadratic, weight=Atom(quadratic.weight)))
        # Known squares are coefficients like any other, and each branch stays conjugate.
        squares = -0.5 * quadratic.residual**2.0 * quadratic.weight
        return replace(piece, linear=piece.linear + squares, quadratic=None)

    # Under its own name, a Normal's rows might be replaced by their mean and a sum of squares.
    name = f"switching {factor.distribution}" if factor.observed else factor.distribution
    return replace(factor, pieces=tuple(map(plain, factor.pieces or ())), distribution=name)


def _indicator_prior(links: Links, factor: Factor) -> Factor:
    """A Bernoulli prior in the algebra, so that its rate can be integrated out."""
    rv = unwrap(links.graph.free[factor.name])
    if type(rv.owner.op) is not BernoulliRV:
        return factor
    value, rate = links(rv), links(rv.owner.op.dist_params(rv.owner)[0])
    plain = all(atom.variable and not atom.chain for m in rate.monomials for atom in m)
    if not plain or rate.domain > Domain.UNIT:
        return factor
    piece = densities.bernoulli.define(value, rate)
    assert piece is not None
    arguments = Argument("x", value, None), Argument("p", rate, PROBABILITY)
    return replace(factor, pieces=(replace(piece, arguments=arguments),))


def with_choices(
    whole: Factorization, graph: ModelGraph, discrete: Collection[str]
) -> Factorization:
    """The model's factors, with those that depend on the `discrete` variables read again."""
    links, factors = _ChoiceLinks(graph, discrete), dict(whole.factors)
    for name, factor in whole.factors.items():
        if name in discrete:
            factors[name] = _indicator_prior(links, factor)
        elif name not in graph.potentials and not factor.unknowns.isdisjoint(discrete):
            factors[name] = _with_plain_weights(read_factor(links, name))
    return replace(whole, factors=factors)
