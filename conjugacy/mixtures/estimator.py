"""Gaussian mixtures with scikit-learn's estimator interface."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from conjugacy.errors import InvalidInputError
from conjugacy.mixtures import passes
from conjugacy.mixtures.arguments import finite_array, positive_blocks, prior_of, probabilities
from conjugacy.mixtures.components import Components, factors_of_precisions
from conjugacy.mixtures.covariances import COVARIANCE_TYPES, CovarianceLayout
from conjugacy.mixtures.fitting import (
    Source,
    ascend,
    kmeans,
    kmeans_plus_plus,
    pooled_statistics,
    seeding_candidates,
)
from conjugacy.mixtures.partitions import Partitions, is_partitioned
from conjugacy.mixtures.rows import Floats, Rows, checked_weights
from conjugacy.mixtures.updates import (
    Estimate,
    Hyperparameters,
    MaximumLikelihood,
    MaximumPosterior,
    Variational,
    precision_factors,
)

_POSITIVE = Interval(Real, 0, None, closed="neither")
_BAYESIAN_METHODS = {"map": MaximumPosterior, "variational": Variational}
_POSTERIOR_ATTRIBUTES = ("weight_concentration_", "mean_precision_", "degrees_of_freedom_")


class GaussianMixture(DensityMixin, BaseEstimator):
    """A Gaussian mixture fitted by EM, to its posterior mode, or by variational Bayes.

    It takes the arguments of `sklearn.mixture.GaussianMixture`, with the same meanings and
    defaults, and has its methods and fitted attributes, always in float64. These are added:

    Parameters
    ----------
    method : {"em", "map", "variational"}, default="em"
        `lower_bound_`, which `tol` applies to, is then the mean log likelihood, the log of prior
        times likelihood per row, or the whole lower bound on the log evidence.
    covariances : array-like, default=None
        Covariances to hold fixed, in the shape that `covariance_type` gives `covariances_`.
    weight_concentration_prior : float, default=None
        α in weights ~ Dirichlet(α). None is 1 for "map" and 1 / n_components for "variational".
    mean_prior : array-like of shape (n_features,), default=None
        m in μ ~ Normal(m, Σ / κ). None is the mean of the rows.
    mean_precision_prior : float, default=None
        κ. None is 1.
    degrees_of_freedom_prior : float, default=None
        ν in Σ ~ InverseWishart(ν, Ψ), which for a lone variance is InverseGamma(ν / 2, Ψ / 2).
        None is n_features.
    covariance_prior : float or array-like, default=None
        Ψ, in the shape of one component's covariance. None is the covariance of the rows.

    Attributes
    ----------
    weight_concentration_, mean_precision_ : ndarray of shape (n_components,)
        α and κ of the variational posterior, whose m is `means_`.
    degrees_of_freedom_ : ndarray of shape (n_components,), or (1,) if tied
        Its ν. Its Ψ is ν times `covariances_`, unless those were given.
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "covariance_type": [StrOptions(set(COVARIANCE_TYPES))],
        "tol": [Interval(Real, 0, None, closed="left")],
        "reg_covar": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "n_init": [Interval(Integral, 1, None, closed="left")],
        "init_params": [StrOptions({"kmeans", "k-means++", "random", "random_from_data"})],
        "weights_init": ["array-like", None],
        "means_init": ["array-like", None],
        "precisions_init": ["array-like", None],
        "random_state": ["random_state"],
        "warm_start": ["boolean"],
        "verbose": ["verbose"],
        "verbose_interval": [Interval(Integral, 1, None, closed="left")],
        "method": [StrOptions({"em", *_BAYESIAN_METHODS})],
        "covariances": ["array-like", None],
        "weight_concentration_prior": [_POSITIVE, None],
        "mean_prior": ["array-like", None],
        "mean_precision_prior": [_POSITIVE, None],
        "degrees_of_freedom_prior": [_POSITIVE, None],
        "covariance_prior": ["array-like", _POSITIVE, None],
    }

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: int | np.random.RandomState | None = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        method: str = "em",
        covariances: ArrayLike | None = None,
        weight_concentration_prior: float | None = None,
        mean_prior: ArrayLike | None = None,
        mean_precision_prior: float | None = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: ArrayLike | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.method = method
        self.covariances = covariances
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_prior = mean_prior
        self.mean_precision_prior = mean_precision_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        columns: Sequence[str] | None = None,
    ) -> Self:
        """Fit the mixture, and keep the best of `n_init` runs.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), paths, or a Dask collection
            Files, given as a path, a pattern or a list, are read a chunk at a time in every
            iteration. A Dask DataFrame or array is reduced on its workers.
        y : ignored
        sample_weight : array-like of shape (n_samples,) or str, default=None
            A row of weight 3 counts as three copies. For files and Dask, it names a column.
        columns : list of str, default=None
            For files and Dask, the columns to fit. None takes them all.

        Returns
        -------
        self

        Examples
        --------
        >>> x = np.array([[0.0], [0.2], [9.0], [9.4]])
        >>> np.sort(cj.GaussianMixture(2, random_state=0).fit(x).means_[:, 0])
        array([0.1, 9.2])
        """
        self._validate_params()
        resume = self.warm_start and hasattr(self, "converged_")
        source, values, rows = self._read(X, sample_weight, columns, reset=not resume)
        if len(values) < self.n_components:
            raise InvalidInputError(
                f"Expected n_samples >= n_components, but got n_components = {self.n_components} "
                f"and n_samples = {len(values)} of positive weight. Use fewer components."
            )
        method = self._method(source)
        rng = check_random_state(self.random_state)

        runs = []
        for attempt in range(1 if resume else self.n_init):
            self._say(f"Initialization {attempt}")
            start = self._resumed(method) if resume else self._start(values, rows, method, rng)
            previous = self.lower_bound_ if resume else -np.inf
            run = ascend(source, method, start, self.tol, self.max_iter, previous, self._progress)
            outcome = "converged" if run.converged else "did not converge"
            self._say(f"Initialization {outcome}.", f" lower bound {run.objective:.5f}.")
            runs.append(run)
        best = max(runs, key=lambda run: run.objective)

        self._publish(best.estimate, method.layout)
        self.converged_ = best.converged
        self.n_iter_ = len(best.objectives)
        self.lower_bound_: float = best.objective
        self.lower_bounds_ = best.objectives
        if self.max_iter and not best.converged:
            message = f"The best run did not converge in {self.max_iter} iterations."
            warnings.warn(f"{message} Raise max_iter or tol.", ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> NDArray[np.intp]:
        """Fit, and give each row's likeliest component."""
        return self.fit(X, y, sample_weight).predict(X)

    def predict(self, X: ArrayLike) -> NDArray[np.intp]:
        """Each row's likeliest component, (n_samples,)."""
        return passes.likeliest_labels(*self._scored(X))

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Membership probabilities, (n_samples, n_components)."""
        return passes.responsibilities(*self._scored(X))

    def score_samples(self, X: ArrayLike) -> Floats:
        """Each row's log density under `weights_`, `means_` and `covariances_`, (n_samples,)."""
        return passes.log_densities(*self._scored(X))

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The weighted mean of `score_samples`."""
        total, weight = self._log_likelihood(X, sample_weight)
        return total / weight

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian information criterion. Lower is better. Given covariances cost nothing."""
        total, weight = self._log_likelihood(X, sample_weight)
        return -2 * total + self._n_parameters() * math.log(weight)

    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Akaike's information criterion. Lower is better."""
        return -2 * self._log_likelihood(X, sample_weight)[0] + 2 * self._n_parameters()

    def sample(self, n_samples: int = 1) -> tuple[Floats, NDArray[np.intp]]:
        """New rows, (n_samples, n_features), grouped by component, and their labels."""
        layout = self._fitted_layout()
        if not isinstance(n_samples, Integral) or n_samples < 1:
            raise InvalidInputError(f"n_samples should be a positive integer, not {n_samples!r}.")
        rng = check_random_state(self.random_state)
        counts = rng.multinomial(n_samples, self.weights_)
        roots = np.linalg.cholesky(np.reshape(self.covariances_, layout.shape))
        roots = np.broadcast_to(roots, (layout.count, *layout.shape[1:]))
        parts = []
        for count, mean, root in zip(counts, self.means_, roots, strict=True):
            noise = rng.standard_normal((count, layout.blocks, layout.size, 1))
            parts.append(mean + (root @ noise).reshape(count, layout.columns))
        return np.concatenate(parts), np.repeat(np.arange(layout.count), counts)

    def _validated(self, X: ArrayLike, **options: Any) -> NDArray:
        return validate_data(self, X, dtype=[np.float64, np.float32], **options)

    def _partitions(self, X: Any, weight: Any, columns: Any, reset: bool) -> Partitions:
        source = Partitions(X, columns, weight)
        sample = source.sample.values
        self._validated(
            pd.DataFrame(sample, columns=source.names) if source.named else sample, reset=reset
        )
        return source

    def _read(
        self, X: Any, weights: Any, columns: Any, reset: bool
    ) -> tuple[Source, NDArray, Rows]:
        """All the rows of positive weight, and those from which to start, as values and as rows."""
        if is_partitioned(X):
            source = self._partitions(X, weights, columns, reset)
            values, weights = source.sample.values, source.sample.weights
            return source, values, Rows(values, weights * (source.total_weight / weights.sum()))
        if columns is not None:
            raise InvalidInputError(
                "columns is for files and Dask. Select the columns of X itself."
            )
        values = self._validated(X, reset=reset, ensure_min_samples=2)
        if weights is not None:
            weights = checked_weights(weights, len(values))
            values, weights = values[weights > 0], weights[weights > 0]
            if not len(values):
                raise InvalidInputError("Every sample weight is zero, so there is nothing to fit.")
        return (rows := Rows(values, weights)), values, rows

    def _method(self, rows: Source) -> MaximumLikelihood:
        layout = CovarianceLayout(self.covariance_type, self.n_components, rows.columns)
        given = None
        if self.covariances is not None:
            if self.precisions_init is not None:
                raise InvalidInputError("Given covariances leave no use for precisions_init.")
            given = positive_blocks("covariances", self.covariances, layout.public_shape, layout)
        if self.method in _BAYESIAN_METHODS:
            prior = prior_of(self, rows, layout)
            return _BAYESIAN_METHODS[self.method](layout, self.reg_covar, given, prior)
        for name in self._parameter_constraints:
            if name.endswith("_prior") and getattr(self, name) is not None:
                raise InvalidInputError(f"{name} needs method='map' or method='variational'.")
        return MaximumLikelihood(layout, self.reg_covar, given)

    def _start(
        self, values: NDArray, rows: Rows, method: MaximumLikelihood, rng: np.random.RandomState
    ) -> Estimate:
        """What the `*_init` arguments give, and the rest by `init_params`."""
        layout = method.layout
        known: dict[str, Any] = {}
        if self.weights_init is not None:
            known["weights"] = probabilities("weights_init", self.weights_init, layout.count)
        if self.means_init is not None:
            shape = (layout.count, layout.columns)
            known["means"] = finite_array("means_init", self.means_init, shape)
        if self.precisions_init is not None:
            precisions = positive_blocks(
                "precisions_init", self.precisions_init, layout.public_shape, layout
            )
            known["covariances"] = np.linalg.inv(precisions)
            known["factors"] = factors_of_precisions(precisions)
            method = replace(method, given=known["covariances"])
        elif method.given is not None and known:
            known.update(covariances=method.given, factors=precision_factors(method.given))
        if known.keys() == {"weights", "means", "covariances", "factors"}:
            return Estimate(**known)
        estimate = method.update(self._first_statistics(values, rows, layout, rng))
        return replace(estimate, posterior=None, **known) if known else estimate

    def _first_statistics(
        self, values: NDArray, rows: Rows, layout: CovarianceLayout, rng: np.random.RandomState
    ) -> passes.ComponentStatistics:
        if layout.count == 1:
            return pooled_statistics(rows, layout.scatter)
        if self.init_params == "random":
            shares = rng.uniform(size=(rows.count, layout.count))
            shares /= shares.sum(axis=1, keepdims=True)
            return passes.assigned_statistics(rows, shares, layout.scatter)
        if self.init_params == "random_from_data":
            chances = rows.weights / rows.total_weight if rows.weighted else None
            chosen = rng.choice(rows.count, layout.count, replace=False, p=chances)
        else:
            # The numbers are drawn in scikit-learn's order, so that one seed gives one start.
            uniforms = np.full((1, layout.count, seeding_candidates(layout.count)), rng.uniform())
            uniforms[:, 1:] = rng.uniform(size=uniforms[:, 1:].shape)
            [chosen] = kmeans_plus_plus(values, rows.weights, uniforms)
        centres = values[chosen].astype(np.float64)
        if self.init_params == "kmeans":
            return kmeans(values, rows, centres, layout.scatter)
        return passes.assigned_statistics(Rows(centres), np.eye(layout.count), layout.scatter)

    def _resumed(self, method: MaximumLikelihood) -> Estimate:
        layout = method.layout
        try:
            estimate = self._estimate(layout)
        except InvalidInputError as error:
            raise InvalidInputError(f"warm_start cannot resume the last fit: {error}") from None
        if method.given is not None:
            factors = precision_factors(method.given)
            estimate = replace(estimate, covariances=method.given, factors=factors)
        if self.method != "variational" or not hasattr(self, "degrees_of_freedom_"):
            return estimate
        degrees = self.degrees_of_freedom_.reshape(-1, 1, 1, 1)
        posterior = Hyperparameters(
            self.weight_concentration_,
            estimate.means,
            self.mean_precision_,
            degrees,
            degrees * estimate.covariances,
        )
        return replace(estimate, posterior=posterior)

    def _publish(self, estimate: Estimate, layout: CovarianceLayout) -> None:
        self.weights_ = estimate.weights
        self.means_ = estimate.means
        self.covariances_ = estimate.covariances.reshape(layout.public_shape)
        self.precisions_cholesky_ = estimate.factors.reshape(layout.public_shape)
        self.precisions_ = (estimate.factors @ estimate.factors.mT).reshape(layout.public_shape)
        for name in _POSTERIOR_ATTRIBUTES:
            self.__dict__.pop(name, None)
        if estimate.posterior is not None:
            self.weight_concentration_ = estimate.posterior.concentration
            self.mean_precision_ = estimate.posterior.mean_precision
            self.degrees_of_freedom_ = estimate.posterior.degrees_of_freedom[:, 0, 0, 0]

    def _estimate(self, layout: CovarianceLayout) -> Estimate:
        """Read the fitted attributes back, since users of scikit-learn edit them."""
        covariances, factors = (
            finite_array(name, getattr(self, name), layout.public_shape).reshape(layout.shape)
            for name in ("covariances_", "precisions_cholesky_")
        )
        weights = finite_array("weights_", self.weights_, (layout.count,))
        means = finite_array("means_", self.means_, (layout.count, layout.columns))
        return Estimate(weights, means, covariances, factors)

    def _fitted_layout(self) -> CovarianceLayout:
        check_is_fitted(self, "means_")
        return CovarianceLayout(self.covariance_type, *np.shape(self.means_))

    def _scored(self, X: ArrayLike, weights: ArrayLike | None = None) -> tuple[Rows, Components]:
        layout = self._fitted_layout()
        if is_partitioned(X):
            raise InvalidInputError(
                "A result for each row needs the rows in memory. Read them in chunks, or use "
                "Dask's map_partitions."
            )
        rows = Rows(self._validated(X, reset=False), weights)
        return rows, self._estimate(layout).components(layout)

    def _log_likelihood(self, X: ArrayLike, weights: ArrayLike | None) -> tuple[float, float]:
        rows: Source
        if is_partitioned(X):
            layout = self._fitted_layout()
            names = getattr(self, "feature_names_in_", np.empty(0)).tolist() or None
            rows = self._partitions(X, weights, names, reset=False)
            components = self._estimate(layout).components(layout)
        else:
            rows, components = self._scored(X, weights)
        if not rows.total_weight:
            raise InvalidInputError("Every sample weight is zero, so there is nothing to score.")
        return float(
            rows.summed(partial(passes.log_likelihood, components=components))
        ), rows.total_weight

    def _n_parameters(self) -> int:
        layout = self._fitted_layout()
        covariances = layout.free_parameters if self.covariances is None else 0
        return layout.count - 1 + layout.count * layout.columns + covariances

    def _progress(self, iteration: int, change: float) -> None:
        if iteration % self.verbose_interval == 0:
            self._say(f"  Iteration {iteration}", f"\t change {change:.5f}")

    def _say(self, message: str, detail: str = "") -> None:
        if self.verbose:
            print(message + detail if self.verbose > 1 else message)
