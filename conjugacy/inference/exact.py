"""`posterior`: the closed form, where the whole model has one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from conjugacy.algebra.expressions import Points
from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.blocks.collapsed import Collapsed
from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.families import Law
from conjugacy.graph.factorize import Factorization, factorize
from conjugacy.graph.links import Links
from conjugacy.graph.model import RAGGED, RANDOM
from conjugacy.graph.pickling import Recipe, recipe
from conjugacy.graph.remainder import Remainder
from conjugacy.inference.bambi import warn_if_centred
from conjugacy.inference.display import html_table, text_table
from conjugacy.inference.inputs import Inputs, bind, extend
from conjugacy.inference.summary import (
    SHOWN_VARIABLES,
    Drawn,
    Marginal,
    has_quantiles,
    printed_table,
    summary_frame,
)
from conjugacy.model.plan import Plan, make_plan
from conjugacy.numerics.resources import require_memory
from conjugacy.routes.trees import (
    Labels,
    build_tree,
    collect,
    require_counts,
    require_room,
    stored_names,
)

if TYPE_CHECKING:  # these load on first use, to keep the first posterior quick
    from matplotlib.figure import Figure

    from conjugacy.inference.loo import ExactLOO
    from conjugacy.predictives.link_laws import LinkLaws

MAX_DETERMINISTIC = 1000  # elements of one that is summarised without being named
PLOTTED_VARIABLES = 12
SUMMARY_DRAWS, MIN_DRAWS = 40_000, 400
DRAWN_VALUES = 20_000_000  # about a second of drawing


class Posterior(Mapping[str, Law]):
    """The exact posterior, as `posterior` returns it: a mapping from names to marginal laws.

    It is a snapshot, which later changes to the model's data do not alter. It can be pickled.

    Attributes
    ----------
    unnamed : dict
        The free variables with no data below them that have no named law, and why. They are not
        keys of the mapping, but `sample`, `summary` and `plot` include them.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     y = pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 5, 4])
    >>> post = cj.posterior(model)
    >>> post["rate"], post["rate"].mean()
    (Gamma(alpha=14, beta=4), 3.5)
    """

    def __init__(
        self,
        structure: Factorization,
        plan: Plan,
        inputs: Inputs,
        statistics: Mapping[str, FactorStatistics] | None = None,
    ) -> None:
        self.structure, self.plan, self.inputs = structure, plan, inputs
        self.collapsed = Collapsed(structure, plan, inputs.data, statistics or inputs.statistics)
        self._nowhere = Points(inputs.data, {})
        self._laws = {n: block.law(self._nowhere) for n, block in self.collapsed.blocks.items()}
        self.unnamed: dict[str, str] = {}
        for name in plan.forward:
            try:
                self._laws[name] = self._predict(name)
            except NotConjugateError as error:
                self.unnamed[name] = str(error)

    @cached_property
    def labels(self) -> Labels:
        """The model's dimensions and their labels."""
        return Labels.of(self.inputs.data, with_rows=False)

    def __reduce__(self) -> Recipe:
        model = self.inputs.data.graph.model
        return recipe(model, solve, self.inputs, self.collapsed.statistics)

    def _predict(self, name: str, covariates: Any = None) -> Law:
        from conjugacy.inference.predictive import predict

        return predict(self._links(), self.structure.factors[name], self.inputs.data, covariates)

    def _links(self) -> "LinkLaws":
        from conjugacy.predictives.link_laws import LinkLaws

        return LinkLaws(self.collapsed, self._laws, self._law)

    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[assignment]

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.structure.variables if name not in self.unnamed)

    def __len__(self) -> int:
        return len(self.structure.variables) - len(self.unnamed)

    def __contains__(self, name: object) -> bool:
        key = getattr(name, "name", name)
        return key in self.structure.variables and key not in self.unnamed

    def __getitem__(self, name: Any) -> Law:
        """A free variable's marginal, or a Deterministic's where it has a named one.

        Those of Gaussian variables and Deterministics are elementwise: see `covariance`.
        """
        name = getattr(name, "name", name)
        law = self._law(name)
        return law.with_labels(*self.labels.axes(name, law.shape))

    def _law(self, name: str) -> Law:
        if name in self.unnamed:
            raise NotConjugateError(f"{self.unnamed[name]} Posterior.sample draws it.")
        if name not in self._laws:
            if self.collapsed.scaled is not None and name in self.plan.gaussian:
                self._laws[name] = self.collapsed.scaled.marginal(name, self._laws)
            else:
                self._laws[name] = self._deterministic(name)
        return self._laws[name]

    def _deterministic(self, name: str) -> Law:
        data = self.inputs.data
        if name not in data.graph.deterministics:
            known = [*self, *data.graph.deterministics]
            raise KeyError(f"{name!r} is not a free variable or a Deterministic: {known}.")
        try:
            return self._links().of(Links(data.graph)(data.graph.deterministics[name]), data)
        except NotConjugateError as error:
            raise NotConjugateError(
                f"{name!r} has no law in closed form: {error}. Posterior.sample draws it."
            ) from None

    def predictive(self, name: Any = None, data: Any = None) -> Law:
        """Give the law of a new observation in each row of a likelihood.

        Each row has its own marginal law, so the rows of one draw are independent. For joint
        draws, pass `sample()` to PyMC's `sample_posterior_predictive`.

        Parameters
        ----------
        name : str, optional
            The observed variable. It may be left out if the model has only one.
        data : mapping or DataFrame, optional
            New covariates, of any length. By default, those of the model's own rows.

        Returns
        -------
        Law
            A batch with one member for each row.

        Examples
        --------
        >>> with pm.Model() as model:
        ...     days = pm.Data("days", [1.0, 2.0])
        ...     y = pm.Poisson("y", pm.Gamma("rate", 2, 1) * days, observed=[3, 7])
        >>> cj.posterior(model).predictive(data={"days": [1.0, 10.0]}).mean()
        array([ 3., 30.])
        """
        from conjugacy.inference.predictive import likelihood_named

        name = likelihood_named(self.inputs.data.graph.observed, name, "name")
        law = self._predict(name, data)
        return law.with_labels(*self.labels.axes(name, law.shape)) if data is None else law

    def loo(self, var_name: Any = None) -> "ExactLOO":
        """Compute each row's exact predictive density given all the other rows.

        Parameters
        ----------
        var_name : str or list of str, optional
            The likelihood, or several whose rows are pooled. By default, the only one.

        Returns
        -------
        ExactLOO
            What `az.loo` returns, without Pareto k. `az.compare` takes it.

        Examples
        --------
        >>> with pm.Model() as model:
        ...     y = pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=[1, 1, 0])
        >>> np.exp(cj.posterior(model).loo().elpd_i.values)
        array([0.5 , 0.5 , 0.25])
        """
        from conjugacy.inference.loo import leave_one_out

        return leave_one_out(self._links(), self.inputs, var_name)

    def covariance(self, *names: str) -> np.ndarray:
        """Give the joint covariance of Gaussian variables.

        Parameters
        ----------
        *names : str
            The variables. By default, all that are Gaussian.

        Returns
        -------
        ndarray of shape (n, n)
            The variables' n elements are flattened in C order, and put end to end.

        Examples
        --------
        >>> with pm.Model() as model:
        ...     y = pm.Normal("y", pm.Normal("a") + pm.Normal("b"), 1, observed=[1.0])
        >>> 3 * cj.posterior(model).covariance("a", "b")
        array([[ 2., -1.],
               [-1.,  2.]])
        """
        names = names or self.plan.gaussian
        if self.collapsed.scaled is None or not set(names) <= set(self.plan.gaussian):
            raise InvalidInputError(f"The Gaussian variables are {list(self.plan.gaussian)}.")
        size = sum(prod(self.inputs.data.shape(name)) for name in names)
        width = self.collapsed.scaled.columns.size
        require_memory(32.0 * size * width, "That covariance", "Ask for fewer variables.")
        return self.collapsed.scaled.covariance(names, self._laws)

    @property
    def evidence_reason(self) -> str | None:
        """Why `log_evidence` is None, if it is."""
        return self.structure.unnormalised

    @cached_property
    def log_evidence(self) -> float | None:
        """log p(data), or None where the prior's mass is not known to be 1."""
        if self.evidence_reason is not None:
            return None
        with np.errstate(all="ignore"):
            total = self.collapsed.log_density(self._nowhere, 1)[0]
            constant = Remainder(self.inputs.data, [], self.collapsed.leftover)
            return float((total + constant.log_density(self._nowhere)).item())

    def sample(
        self, draws: int = 1000, *, chains: int = 4, random_seed: Any = None, var_names: Any = None
    ) -> xr.DataTree:
        """Make independent draws from the joint posterior.

        Parameters
        ----------
        draws, chains : int
            The number of draws in each chain, and of chains.
        random_seed : int or numpy.random.Generator, optional
        var_names : list of str, optional
            The variables to keep. By default, all free variables and Deterministics.

        Returns
        -------
        xarray.DataTree
            Laid out as that of `pm.sample`.

        Examples
        --------
        >>> with pm.Model() as model:
        ...     y = pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 5, 4])
        >>> cj.posterior(model).sample(500)["posterior"]["rate"].shape
        (4, 500)
        """
        require_counts(draws, chains)
        data = self.inputs.data
        arrays = self._draw(stored_names(data, var_names), (chains, draws), random_seed)
        labels = Labels.of(data, with_rows=not self.inputs.statistics)
        evidence: dict[str, Any] = {"log_evidence": self.log_evidence, "log_evidence_error": 0.0}
        if self.log_evidence is None:
            evidence = {"evidence_reason": self.evidence_reason}
        return build_tree(labels, arrays, {}, method="closed form", **evidence)

    def _draw(self, stored: Any, shape: tuple[int, int], seed: Any) -> dict[str, np.ndarray]:
        def drawer(index: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
            return self.collapsed.draw({}, len(index), rng)

        return collect(self.inputs.data, drawer, stored, shape, np.random.default_rng(seed))

    def update(self, data: Any) -> "Posterior":
        """Give the posterior after more rows. This one is left as it is.

        Parameters
        ----------
        data
            The new rows, by the names of their `pm.Data` containers or observed variables:
            anything that `summarize` takes or returns.

        Returns
        -------
        Posterior
            Its evidence is that of the old and the new rows together.

        Examples
        --------
        >>> with pm.Model() as model:
        ...     y = pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 5, 4])
        >>> cj.posterior(model).update({"y": [6]})["rate"]
        Gamma(alpha=20, beta=5)
        """
        return Posterior(self.structure, self.plan, extend(self.inputs, self.structure, data))

    def drawn(self, names: Sequence[str], most: int, seed: Any) -> dict[str, Drawn]:
        """Joint draws of the named variables: `most` of them, or fewer in a large model."""
        data = self.inputs.data
        stored = stored_names(data, names)
        shapes = [*map(data.shape, data.graph.free), *require_room(data, stored, 1).values()]
        count = int(np.clip(DRAWN_VALUES // max(sum(map(prod, shapes)), 1), MIN_DRAWS, most))
        arrays = self._draw(stored, (1, count), seed)
        return {name: Drawn(arrays[name][0]) for name in names}

    def _default_names(self) -> list[str]:
        data = self.inputs.data
        graph = data.graph
        return [*graph.free] + [
            name
            for name, variable in graph.deterministics.items()
            if graph.dependencies(variable).isdisjoint({RANDOM, RAGGED})
            and data.evaluate(variable, data.probe).size <= MAX_DETERMINISTIC
        ]

    def _marginals(self, var_names: Any, seed: Any = 0) -> dict[str, Marginal]:
        """Each variable's law, or draws where it has none."""
        asked = [var_names] if isinstance(var_names, str) else var_names or self._default_names()
        names, laws = [getattr(name, "name", name) for name in asked], {}
        for name in names:
            with suppress(NotConjugateError):
                laws[name] = self[name]
        rest = [name for name in names if name not in laws]
        found: dict[str, Marginal] = {
            **laws,
            **(self.drawn(rest, SUMMARY_DRAWS, seed) if rest else {}),
        }
        return {name: found[name] for name in names}

    def summary(
        self, prob: float = 0.94, var_names: Any = None, *, kind: str = "eti", random_seed: Any = 0
    ) -> pd.DataFrame:
        """Tabulate the mean, standard deviation and an interval of each element.

        Parameters
        ----------
        prob : float
            The mass of the intervals.
        var_names : str or list of str, optional
            By default, the free variables and each Deterministic of up to 1,000 elements.
        kind : {"eti", "hdi"}
            Equal-tailed or highest-density intervals.
        random_seed : int or numpy.random.Generator
            For the draws that stand in where a variable has no named law.

        Returns
        -------
        pandas.DataFrame
            If some rows are from draws, the column `mcse` has the standard error of each mean,
            which is 0 in the exact rows.

        Examples
        --------
        >>> with pm.Model() as model:
        ...     y = pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 5, 4])
        >>> cj.posterior(model).summary(0.9).round(2)
              mean    sd    5%   95%
        rate   3.5  0.94  2.12  5.17
        """
        return summary_frame(self._marginals(var_names, random_seed), self.labels, prob, kind)

    def plot(self, var_names: Any = None, prob: float = 0.94) -> "Figure":
        """Draw each variable's density, or its elements' intervals if it has more than six.

        Parameters
        ----------
        var_names : str or list of str, optional
            By default, the first twelve variables of `summary`.
        prob : float
            The mass of the equal-tailed intervals.

        Returns
        -------
        matplotlib.figure.Figure
            It is not held by pyplot: save it, or make it the last expression of a notebook's cell.

        Examples
        --------
        >>> with pm.Model() as model:
        ...     y = pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 5, 4])
        >>> cj.posterior(model).plot().axes[0].get_title()
        'rate'
        """
        from conjugacy.inference.plots import plot_marginals

        marginals = self._marginals(var_names or self._default_names()[:PLOTTED_VARIABLES])
        lacking = [name for name, law in marginals.items() if not has_quantiles(law)]
        marginals |= self.drawn(lacking, SUMMARY_DRAWS, 0) if lacking else {}
        return plot_marginals(marginals, self.labels, prob)

    def _table(self) -> tuple[list[str], list[list[str]]]:
        names = list(self.structure.variables)
        shown = self._marginals(names[:SHOWN_VARIABLES]) if names else {}
        return printed_table(shown, self.labels, len(names))

    def _caption(self) -> str:
        if self.log_evidence is None:
            return f"Exact posterior. No evidence: {self.evidence_reason}."
        return f"Exact posterior, log evidence {self.log_evidence:.6g}"

    def __repr__(self) -> str:
        return f"{self._caption()}\n{text_table(*self._table())}"

    def _repr_html_(self) -> str:
        return html_table(*self._table(), self._caption())


def posterior(model: Any = None, *, data: Any = None) -> Posterior:
    """Find the posterior of a PyMC model in closed form.

    Parameters
    ----------
    model : pm.Model, optional
        By default, the model of the enclosing `with` block.
    data : optional
        Rows in place of the model's own: anything that `summarize` takes or returns.

    Returns
    -------
    Posterior
        It maps each variable's name to its marginal law, and prints as a table.

    Raises
    ------
    NotConjugateError
        If there is no closed form. The message says what stands in the way.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     y = pm.Binomial("y", 20, pm.Beta("p", 1, 1), observed=14)
    >>> cj.posterior(model)["p"]
    Beta(alpha=15, beta=7)
    """
    inputs = bind(model, data)
    post = solve(inputs)
    warn_if_centred(inputs.data.graph.model)
    return post


def solve(inputs: Inputs, statistics: Mapping[str, FactorStatistics] | None = None) -> Posterior:
    """The posterior of a bound model. `statistics` saves reading the rows of the factors in it."""
    structure = factorize(inputs.data.graph)
    plan = make_plan(structure.variables, structure.factors)
    if not plan.closed_form:
        for factor in structure.factors.values():
            factor.validate(inputs.data)
        reasons = [f"  {name}: {why}" for name, why in list(plan.obstacles.items())[:8]]
        raise NotConjugateError(
            "\n".join(["The model has no closed form.", *reasons, "cj.sample takes any model."])
        )
    return Posterior(structure, plan, inputs, statistics)
