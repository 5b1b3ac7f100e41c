"""Statistics that are products of two-valued variables, as in Ising models and their kin."""

from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array
from conjugacy.families.law import as_events
from conjugacy.families.support import Table, Vectors
from conjugacy.numerics.resources import require_memory


class Interactions:
    """Statistics that are products of two-valued variables, as in an Ising model.

    Parameters
    ----------
    n_variables : int
    terms : iterable of sequences of int
        For each statistic, the variables that it multiplies.
    values : (float, float)
        The two values that each variable takes. Spins are (-1, 1).

    Examples
    --------
    >>> from conjugacy.maximum_entropy import Interactions
    >>> Interactions(3, [(0,), (0, 2)], values=(-1, 1))([1, 1, -1])
    array([ 1., -1.])
    """

    def __init__(
        self, n_variables: int, terms: Iterable[Sequence[int]], values: tuple[float, float] = (0, 1)
    ) -> None:
        self.n_variables, self.values = n_variables, (float(min(values)), float(max(values)))
        self.terms = [tuple(sorted(np.atleast_1d(term).tolist())) for term in terms]
        if len(values) != 2 or not -np.inf < self.values[0] < self.values[1] < np.inf:
            raise InvalidInputError(f"values must be two different numbers, not {values}.")
        variables = set(range(n_variables))
        for term in self.terms:
            if not term or len(set(term)) < len(term) or not variables.issuperset(term):
                raise InvalidInputError(
                    f"A term must list different variables from 0 to {n_variables - 1}, not {term}."
                )
        if len(set(self.terms)) < len(self.terms):
            raise InvalidInputError("A term is listed twice.")
        self.support = Vectors(Table(self.values))

    @classmethod
    def pairwise(
        cls,
        n_variables: int,
        edges: Iterable[Sequence[int]] | None = None,
        values: tuple[float, float] = (0, 1),
    ) -> Self:
        """Make a term for each variable alone, and then one for each edge.

        Parameters
        ----------
        n_variables, values
            As for the class.
        edges : iterable of pairs of int, optional
            By default, every pair.

        Returns
        -------
        Interactions

        Examples
        --------
        >>> from conjugacy.maximum_entropy import Interactions
        >>> Interactions.pairwise(3, [(0, 1)]).names
        ['x0', 'x1', 'x2', 'x0*x1']
        """
        pairs = combinations(range(n_variables), 2) if edges is None else edges
        return cls(n_variables, [*((i,) for i in range(n_variables)), *pairs], values)

    def __len__(self) -> int:
        return len(self.terms)

    def __repr__(self) -> str:
        return f"Interactions({len(self)} terms of {self.n_variables} variables)"

    @property
    def names(self) -> list[str]:
        return ["*".join(f"x{i}" for i in term) for term in self.terms]

    @cached_property
    def members(self) -> Array:
        """The terms' variables (k, order), padded with `n_variables`, which stands for a 1."""
        members = np.full((len(self), max(map(len, self.terms), default=1)), self.n_variables)
        for row, term in zip(members, self.terms, strict=True):
            row[: len(term)] = term
        return members

    def __call__(self, x: ArrayLike) -> Array:
        """The statistics (..., k) of states (..., n_variables)."""
        x = as_events(x, (self.n_variables,))
        require_memory(8.0 * x[..., 0].size * len(self), "The statistics", "Pass fewer rows.")
        variables = np.ascontiguousarray(x.T)
        products = np.empty((len(self), *variables.shape[1:]))
        for index, term in enumerate(self.terms):  # a term at a time stays in the cache
            products[index] = reduce(np.multiply, (variables[i] for i in term))
        return products.T

    def select(self, columns: Iterable[int]) -> "Interactions":
        """Keep only the terms at these positions, in this order."""
        return Interactions(self.n_variables, [self.terms[i] for i in columns], self.values)

    def states(self) -> Array:
        """All the states (2^n, n), with the last variable changing fastest."""
        n = self.n_variables
        require_memory(24.0 * n * 2.0 ** min(n, 500), "The states", 'Use method="monte_carlo".')
        return np.array(self.values)[(np.arange(2**n)[:, None] >> np.arange(n)[::-1]) & 1]
