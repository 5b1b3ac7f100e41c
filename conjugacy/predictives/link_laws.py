"""The law of a link: an affine map of the Gaussian block, or a function of one element."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import sparse

from conjugacy import families
from conjugacy.algebra import steps
from conjugacy.algebra.expressions import Atom, Data, Expression, Layout
from conjugacy.algebra.forms import Form
from conjugacy.algebra.sums import SummingLayout
from conjugacy.blocks.collapsed import Collapsed
from conjugacy.blocks.gaussian.scaled import Spread
from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.families import Law
from conjugacy.families.laws.derived import (
    Exponentiated,
    Point,
    Scaled,
    Shifted,
    positions,
    take,
)
from conjugacy.families.laws.gathered import elements, patchwork
from conjugacy.families.laws.mixing import as_rate, gamma_parameters

type Shape = tuple[int, ...]

BLOCK_TERMS = 1 << 18


@dataclass(frozen=True)
class Terms:
    """Element i of a tensor is Σₖ coefficient[i, k] × the table's entry ids[i, k]."""

    shape: Shape
    coefficient: np.ndarray
    ids: np.ndarray

    def take(self, index: np.ndarray) -> "Terms":
        return Terms(index.shape, self.coefficient[index.ravel()], self.ids[index.ravel()])

    def broadcast_to(self, shape: Shape) -> "Terms":
        if prod(shape) == prod(self.shape):
            return Terms(shape, self.coefficient, self.ids)
        return self.take(np.broadcast_to(positions(self.shape), shape))

    @property
    def constant(self) -> np.ndarray:
        return np.where(self.ids == 0, self.coefficient, 0).sum(1)

    def single(self) -> tuple[np.ndarray, np.ndarray]:
        """The slope and the id of each element's one unknown; both 0 where it has none."""
        ids = np.where(self.coefficient != 0, self.ids, 0)
        only = ids.max(1, initial=0)
        if ((ids != 0) & (ids != only[:, None])).any():
            raise NotConjugateError("it depends on a sum of unknowns that are not all Gaussian")
        return np.where(ids != 0, self.coefficient, 0).sum(1), only


def power_of_gamma(alpha: np.ndarray, beta: np.ndarray, power: np.ndarray) -> Law:
    if np.all(power == 1) or np.all(power == -1):
        return (families.Gamma if np.all(power == 1) else families.InverseGamma)(alpha, beta)
    return families.GeneralizedGamma(alpha, beta, power)


def _scaled(law: Law, factor: np.ndarray) -> Law:
    if np.all(factor == 1):
        return law
    if np.all(factor > 0) and (found := gamma_parameters(law)):
        return power_of_gamma(found[0], found[1] * factor ** -found[2], found[2])
    if np.all(factor > 0) and isinstance(law, families.Pareto):
        return families.Pareto(law.alpha, law.m * factor)
    if np.all(factor > 0) and isinstance(law, families.LogNormal):
        return families.LogNormal(law.mu + np.log(factor), law.sigma)
    if np.issubdtype(np.asarray(take(law, np.zeros(1, int)).sample(rng=0)).dtype, np.integer):
        raise NotConjugateError("it is a multiple of a count")
    return Scaled(law, factor)


def _stepped(law: Law, step: steps.Step) -> Law:
    exponent = steps.exponent_of((step,))
    if step in (steps.IF_POSITIVE, steps.IF_PROBABILITY):
        low, high = law.interval(1.0)
        if np.all(low >= 0) and np.all(high <= (np.inf if step == steps.IF_POSITIVE else 1)):
            return law
    elif exponent and (found := gamma_parameters(law)):
        power = found[2] / exponent
        return power_of_gamma(
            *found[:2], np.where(np.isclose(abs(power), 1, 1e-13, 0), np.sign(power), power)
        )
    elif step == steps.COMPLEMENT and isinstance(law, families.Beta):
        return families.Beta(law.beta, law.alpha)
    elif step == steps.EXP:
        return exponential_of(law)
    raise NotConjugateError(f"{step.describe('x')} has no named law for x ~ {type(law).__name__}")


def exponential_of(law: Law) -> Law:
    if isinstance(law, families.Normal):
        return families.LogNormal(law.mu, law.sigma)
    if isinstance(law, families.StudentT) and np.all(law.nu < 1e29):
        return Exponentiated(law)
    raise NotConjugateError(f"exp(x) has no named law for x ~ {type(law).__name__}")


def by_groups(shape: Shape, groups: Iterator[tuple[np.ndarray, Law]]) -> Law:
    """Join laws that each cover some flat positions into one law of this shape."""
    rows, laws = zip(*groups, strict=True)
    return patchwork(laws, np.argsort(np.concatenate(rows)).reshape(shape)[()])


def _as_terms(form: Form, new_ids: np.ndarray) -> Terms:
    coefficient, ids = form.dense()
    if ids.shape[2] > 1 and (np.count_nonzero(ids, axis=2) > 1)[coefficient != 0].any():
        raise NotConjugateError("it depends on a product of unknowns")
    return Terms(form.shape, coefficient, new_ids[ids.max(2, initial=0)])


class LinkLaws:
    """Finds the posterior law of an expression of the free variables, where it has a named one.

    `marginal` gives any free variable's law, and `laws` holds those of the conjugate blocks.

    NotConjugateError from here has a clause as its message, to follow the name of what was asked.
    """

    def __init__(
        self, collapsed: Collapsed, laws: Mapping[str, Law], marginal: Callable[[str], Law]
    ) -> None:
        self.collapsed, self.laws, self.marginal = collapsed, laws, marginal
        self.scaled = collapsed.scaled
        self.table = copy(collapsed.table)  # it grows, by atoms that no likelihood has
        self.table.spans = dict(self.table.spans)

    def _layout(self, atoms: list[Atom], expression: Expression, data: Data) -> Layout:
        """Long sums are left whole if the Gaussian block has columns for them."""
        if self.scaled is not None and (columns := self.scaled.columns).sums:
            layout = SummingLayout(atoms, data, columns.shapes)
            with np.errstate(all="ignore"):
                layout(expression)
            if all(atom.source in columns.sums for atom in layout.sums):
                return layout
        return Layout(atoms, data)

    def terms(self, expression: Expression, data: Data) -> Terms:
        return _as_terms(*self._form(expression, data))

    def terms_in_blocks(
        self, expression: Expression, data: Data, shape: Shape, run: int
    ) -> Iterator[Terms]:
        """The terms broadcast to `shape`, in blocks (rows, run) that take little memory."""
        form, new_ids = self._form(expression, data)
        index = np.broadcast_to(positions(form.shape), shape).reshape(-1, run)
        step = -(-BLOCK_TERMS // max(run * sum(term.width for term in form.terms), 1))
        for start in range(0, max(len(index), 1), step):
            yield _as_terms(form.take(index[start : start + step]), new_ids)

    def _form(self, expression: Expression, data: Data) -> tuple[Form, np.ndarray]:
        """The expression's form, and the table's id for each of the form's own."""
        atoms = list(dict.fromkeys(atom for m in expression.monomials for atom in m))
        layout = self._layout(atoms, expression, data)
        for atom, size in zip(atoms, layout.sizes, strict=True):
            if len(self.table.span(atom, None if atom.variable else size)) != size:
                raise InvalidInputError(
                    f"These data change the shape of {atom.label!r}, whose posterior is known only "
                    "for the model's own elements."
                )
        new_ids = self.table.ids_of([*atoms, *layout.sums])
        with np.errstate(all="ignore"):
            return layout(expression), new_ids

    def by_atom(self, ids: np.ndarray) -> Iterator[tuple[Atom | None, np.ndarray, np.ndarray]]:
        """Each atom among flat ids (None for the number 1), where it is, and its elements."""
        position, element = self.table.locate(ids)
        atoms = [*self.table.spans, None]
        for each in np.unique(position) if len(ids) else [-1]:
            rows = np.flatnonzero(position == each)
            yield atoms[each], rows, element[rows]

    def _of_atom(self, atom: Atom, element: np.ndarray, data: Data) -> Law:
        if atom.variable is not None:
            law = self.marginal(atom.variable)
        elif atom.source.parts:
            law = self.of(atom.source, data)
        else:
            raise NotConjugateError(f"it depends on {atom.source.label}")
        law = elements(law, element)
        for step in atom.chain:
            law = _stepped(law, step)
        return law

    def scalar_groups(self, terms: Terms, data: Data) -> Iterator[tuple[np.ndarray, Law]]:
        """Flat positions with the law of the link there: a `Point` where it is known."""
        (slope, ids), constant = terms.single(), terms.constant
        for atom, rows, element in self.by_atom(ids):
            if atom is None:
                yield rows, Point(constant[rows])
            else:
                law = _scaled(self._of_atom(atom, element, data), slope[rows])
                yield rows, Shifted(law, constant[rows]) if constant[rows].any() else law

    def is_gaussian(self, terms: Terms) -> np.ndarray:
        """Which elements are affine in the Gaussian block, or known."""
        inside = (terms.ids == 0) | (terms.coefficient == 0)
        if self.scaled is not None:
            inside |= self.scaled.columns.places(self.table)[terms.ids] >= 0
        return inside.all(1)

    def affine(self, terms: Terms) -> tuple[np.ndarray, sparse.csr_array]:
        """Each element's posterior mean, and its row over the Gaussian block's columns."""
        if not self.is_gaussian(terms).all():
            raise NotConjugateError("its mean is not affine in Gaussian variables")
        if self.scaled is None:
            return terms.constant, sparse.csr_array((len(terms.ids), 0))
        column = self.scaled.columns.places(self.table)[terms.ids]
        used = (column >= 0) & (terms.coefficient != 0)
        entries = (terms.coefficient[used], column[used], np.append(0, used.sum(1).cumsum()))
        design = sparse.csr_array(entries, (len(used), self.scaled.columns.size))
        design.sum_duplicates()
        return design @ self.scaled.solution.mean + terms.constant, design

    def owners(self, design: sparse.csr_array, noise: np.ndarray | None = None) -> np.ndarray:
        """The id of the one unknown weight of each row, which its noise must share; 0 if none."""
        owners = np.zeros(design.shape[0], int) if noise is None else noise
        if self.scaled is not None:
            entries = design.tocoo()
            if noise is None:
                owners[entries.row] = self.scaled.owner[entries.col]
            if np.any(owners[entries.row] != self.scaled.owner[entries.col]):
                raise NotConjugateError("it is a sum of terms that have different unknown scales")
        return owners

    def variances(self, design: sparse.csr_array) -> np.ndarray:
        """The posterior variance of each row of a design, with every unknown precision at 1."""
        if self.scaled is None or not design.nnz:
            return np.zeros(design.shape[0])
        return self.scaled.solution.variances(design)

    def covariances(self, design: sparse.csr_array, d: int) -> np.ndarray:
        """The covariance within each run of d rows, (runs, d, d), from the variances of sums."""
        std = np.sqrt(self.variances(design))
        unit = sparse.diags_array(1 / np.where(std > 0, std, 1)) @ design
        parts, std = [unit[j::d] for j in range(d)], std.reshape(-1, d)
        correlation = np.tile(np.eye(d), (len(std), 1, 1))
        for i, j in zip(*np.tril_indices(d, -1), strict=True):
            correlation[:, i, j] = correlation[:, j, i] = (
                self.variances(parts[i] + parts[j]) / 2 - 1
            )
        return correlation * std[:, :, None] * std[:, None, :]

    def spread(self, owners: np.ndarray, data: Data) -> Spread:
        """The posterior of the weights that these flat ids name."""
        shape, rate = np.full(owners.shape, np.inf), np.ones(owners.shape)
        for atom, rows, element in self.by_atom(owners):
            if atom is None:
                continue
            block = self.collapsed.blocks.get(atom.variable or "")
            if block and block.family.core == 2 and self.scaled and self._owns(owners[rows]):
                found = self.scaled.spread(owners[rows], self.laws)
                shape[rows], rate[rows] = found.shape, found.rate
            else:
                shape[rows], rate[rows] = as_rate(self._of_atom(atom, element, data))
        return Spread(shape, rate)

    def _owns(self, ids: np.ndarray) -> bool:
        return self.scaled is not None and bool(np.isin(ids, self.scaled.owner).all())

    def of(self, expression: Expression, data: Data) -> Law:
        """The law of each element of a link."""
        terms = self.terms(expression, data)
        varying = ((terms.ids != 0) & (terms.coefficient != 0)).any(1)
        gaussian = self.is_gaussian(terms) & varying

        def groups() -> Iterator[tuple[np.ndarray, Law]]:
            if len(rows := np.flatnonzero(gaussian)):
                mean, design = self.affine(terms.take(rows))
                variance = self.variances(design)
                spread, fixed = self.spread(self.owners(design), data), variance == 0
                law = spread.law(mean, np.where(fixed, 1, variance))
                yield rows[~fixed], law[~fixed]
                if fixed.any():
                    yield rows[fixed], Point(mean[fixed])
            if len(rows := np.flatnonzero(~gaussian)) or not len(gaussian):
                for own, law in self.scalar_groups(terms.take(rows), data):
                    yield rows[own], law

        return by_groups(terms.shape, groups())
