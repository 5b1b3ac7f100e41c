"""Predictive laws of distributions with a vector parameter: MvNormal, Categorical, Multinomial."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjugacy import families
from conjugacy.algebra import steps
from conjugacy.algebra.expressions import Expression, Points
from conjugacy.blocks.gaussian.scaled import NORMAL_DEGREES
from conjugacy.errors import NotConjugateError
from conjugacy.families import Law
from conjugacy.families.arrays import abridged
from conjugacy.families.law import restrict
from conjugacy.families.laws.compound import MvStudentT
from conjugacy.families.laws.compound_counts import DirichletMultinomial
from conjugacy.families.laws.derived import positions, take
from conjugacy.families.laws.gathered import Gathered
from conjugacy.families.support import COUNTS, Vectors
from conjugacy.graph.binding import Binding
from conjugacy.model.factors import Piece
from conjugacy.numerics import matrices
from conjugacy.predictives.link_laws import LinkLaws, Terms
from conjugacy.predictives.ratios import Messages, log_expectation

type Shape = tuple[int, ...]

MAX_COPIED = 1_000_000  # probabilities; past this, rows with one law do not each hold a copy


def mv_normal(links: LinkLaws, piece: Piece, data: Binding, shape: Shape, cov: Any) -> Law:
    """`cov` is the graph of the covariance, from which the known matrices are read."""
    assert piece.quadratic is not None
    precision, probed = piece.quadratic.precision, data.evaluate(cov, data.probe)[..., 0]
    d = probed.shape[-1]
    location = links.terms(piece.arguments[1].expression, data).broadcast_to((*shape, d))
    mean, design = links.affine(location)
    weight = links.terms(piece.quadratic.weight, data).broadcast_to(shape)
    slope, ids = weight.single()
    if np.any((slope != 0) & ((weight.constant != 0) | (precision is not None))):
        raise NotConjugateError("its covariance has more than one part that is unknown or added")
    noise, unit = 1 / (slope + weight.constant)[:, None, None], links.covariances(design, d)
    if precision is None:
        links.owners(design, np.repeat(ids, d))
        known = probed * data.probe(piece.quadratic.weight)[..., None]
        scale = unit + noise * np.broadcast_to(known, (*shape, d, d)).reshape(-1, d, d)
        spread = links.spread(ids, data)
        fixed = np.isinf(spread.shape)
        if fixed.all():
            return families.MvNormal(mean.reshape(*shape, d), scale.reshape(*shape, d, d))
        nu = np.where(fixed, NORMAL_DEGREES, 2 * spread.shape)
        scale *= np.where(fixed, 1, spread.rate / spread.shape)[:, None, None]
    else:
        atom, index = precision.matrices, np.broadcast_to(precision.index(data), shape).ravel()
        law = links.marginal(atom.variable) if atom.variable else None
        kinds = {(): families.Wishart, (steps.INVERSE,): families.InverseWishart}
        if law is None or type(law) is not kinds.get(atom.chain):
            raise NotConjugateError("its precision matrix is not Wishart")
        diagonal = links.table.span(atom).start + index[:, None] * d**2 + np.arange(d) * (d + 1)
        links.owners(design, diagonal.ravel())
        leverage = unit[:, :1, :1]
        if not (abs(unit - leverage * np.eye(d)) <= 1e-8 * leverage).all():
            raise NotConjugateError("the components of its mean are not the same regression")
        found = law.parameters
        rate = (found["Psi"] if atom.chain else matrices.inverse(found["V"])).reshape(-1, d, d)
        nu = np.ravel(found["nu"])[index] - d + 1
        scale = (rate + rate.mT)[index] / 2 * (leverage + noise) / nu[:, None, None]
    return MvStudentT(nu.reshape(shape), mean.reshape(*shape, d), scale.reshape(*shape, d, d))


def _concentrations(links: LinkLaws, p: Expression, data: Binding) -> np.ndarray | None:
    """The concentrations, if each vector of p is all the shares of one Dirichlet or Beta."""
    if any(len(monomial) != 1 for monomial in p.monomials):
        return None
    terms = links.terms(p, data)
    (slope, ids), length = terms.single(), terms.shape[-1]
    a, event, names = np.zeros(len(ids)), np.zeros((2, len(ids)), int), list(links.laws)
    for atom, rows, element in links.by_atom(ids):
        if atom is None or (law := links.laws.get(atom.variable or "")) is None:
            return None
        if isinstance(law, families.Dirichlet) and not atom.chain and law.dimension == length:
            a[rows], event[0, rows] = law.a.ravel()[element], element // length
        elif isinstance(law, families.Beta) and atom.chain in ((), (steps.COMPLEMENT,)):
            if length != 2:
                return None
            a[rows], event[0, rows] = (
                np.ravel(law.beta if atom.chain else law.alpha)[element],
                element,
            )
        else:
            return None
        event[1, rows] = names.index(atom.source.label)
    events, ordered = event.reshape(2, -1, length), np.sort(ids.reshape(-1, length))
    whole = (events == events[..., :1]).all() and np.diff(ordered).all()
    return a.reshape(terms.shape) if whole and (slope == 1).all() else None


def categories(links: LinkLaws, piece: Piece, data: Binding, shape: Shape) -> Law:
    *trials, p = (argument.expression for argument in piece.arguments[1:])
    n = np.broadcast_to(data.probe(trials[0])[..., 0], shape) if trials else None
    law: Law
    if (a := _concentrations(links, p, data)) is not None:
        if n is not None:
            return DirichletMultinomial(n, a)
        law = families.Categorical(a / a.sum(-1, keepdims=True))
    elif n is None:
        logs = links.terms(p.apply(steps.LOG), data)
        law = families.Categorical(_moment(links, logs, 1))
    elif not p.unknowns:
        return families.Multinomial(n, data.probe(p)[..., 0])
    else:
        index = positions(own := p.shape(data))
        return MixedMultinomial(links, p, data, n, np.broadcast_to(index, (*shape, own[-1])))
    index = np.broadcast_to(positions(law.batch_shape), shape)
    copied = index.size * p.shape(data)[-1]
    shared = copied > MAX_COPIED and 100 * np.prod(law.batch_shape) < index.size
    return Gathered(law, index) if shared else take(law, index)


def _moment(links: LinkLaws, logs: Terms, power: int) -> np.ndarray:
    """E p**power, from the terms of log p."""
    messages = Messages.of(Terms(logs.shape, power * logs.coefficient, logs.ids))
    return np.exp(log_expectation(links, messages)).reshape(logs.shape)


class MixedMultinomial(Law):
    """Counts of n trials whose probabilities are products of Beta and Dirichlet shares.

    `index` gives the flat position in `p` of each count's probability.
    """

    def __init__(
        self, links: LinkLaws, p: Expression, data: Binding, n: np.ndarray, index: np.ndarray
    ) -> None:
        self._source, self.n, self._index = (links, p, data), n, index
        self.batch_shape, self.event_shape = index.shape[:-1], index.shape[-1:]
        self._logs = links.terms(p.apply(steps.LOG), data)
        self._p, self._square = (_moment(links, self._logs, k).ravel()[index] for k in (1, 2))

    def __repr__(self) -> str:
        return f"MixedMultinomial(mean={abridged(self.mean())})"

    def __getitem__(self, index: Any) -> "MixedMultinomial":
        rows = positions(self.batch_shape)[index]
        places = self._index.reshape(-1, *self.event_shape)[rows]
        return MixedMultinomial(*self._source, np.ravel(self.n)[rows], places)

    def mean(self) -> np.ndarray:
        return np.expand_dims(self.n, -1) * self._p

    def var(self) -> np.ndarray:
        n = np.expand_dims(self.n, -1)
        return n * (self._p - self._square) + n**2 * (self._square - self._p**2)

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        x, index = np.broadcast_arrays(self._as_value(x), self._index)
        counts = np.where(COUNTS.contains(x), x, 0)
        logs, rows = self._logs.take(index), (-1, index.shape[-1] * self._logs.ids.shape[1])
        weights = counts.reshape(-1, 1)
        values = weights * np.where(weights > 0, logs.coefficient, 0)
        sent = Messages.of(Terms(x.shape[:-1], values.reshape(rows), logs.ids.reshape(rows)))
        ways = special.gammaln(self.n + 1) - special.gammaln(counts + 1).sum(-1)
        inside = ways + log_expectation(self._source[0], sent).reshape(x.shape[:-1])
        return restrict(np.where(x.sum(-1) == self.n, inside, -np.inf), x, Vectors(COUNTS))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        (links, p, data), size = self._source, shape[: len(shape) - len(self.batch_shape)]
        count = int(np.prod(size))
        values = {
            name: np.moveaxis(law.sample(count, rng), 0, -1)
            for name, law in links.laws.items()
            if name in p.unknowns
        }
        chances = Points(data, values)(p).reshape(-1, count).T[:, self._index]
        return rng.multinomial(np.asarray(self.n, np.int64), chances.reshape(*size, *self.shape))
