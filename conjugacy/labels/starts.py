"""Starting points: clusterings of the rows, carried over to the model's own parameters.

Some starts leave one component empty. How much worse they fit tells whether the posterior has
mass where a component is unused, which no proposal fitted to a mode would ever visit.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from conjugacy import mixtures as passes
from conjugacy.errors import ImproperError, InvalidInputError
from conjugacy.labels.conditionals import Conditionals
from conjugacy.labels.emissions.gaussian import GaussianEmissions
from conjugacy.labels.priors.base import Likelihood
from conjugacy.labels.priors.independent import Independent
from conjugacy.labels.target import Target
from conjugacy.labels.values import OFF, Values, choose, join, select
from conjugacy.mixtures.covariances import CovarianceLayout
from conjugacy.mixtures.fitting import ascend, kmeans_plus_plus, seeding_candidates
from conjugacy.mixtures.updates import Estimate, Restarts, precision_factors

SAMPLE_ROWS = 320  # for each component, in the subsample that is clustered
EXTREMES = 32  # rows that a subsample always keeps
ITERATIONS = 16
SPARSE = 0.5  # a concentration above which label Gibbs needs no help to fill and empty components
UPDATE_BUDGET = 0.004  # nominal seconds, within which the model's own updates are plentiful

# The starts take these kinds in turn. The first two are EM from well-spread seeds, with one
# covariance or with one each. The third is EM from any rows, with any widths, which also finds
# a component that lies inside another. The last is left to the model's own updates.
TIED, FREE, SCATTERED, RAW = KINDS = range(4)

COLLAPSE = (
    "The posterior is improper: a component can shrink onto identical rows, or a constant column, "
    "and its density then has no bound. Give the scales a prior that vanishes near 0, such as "
    "InverseGamma, or model the rounding."
)


@dataclass(frozen=True)
class Starts:
    """Parameters at some points, their log likelihoods, and how many components each has off."""

    values: dict[str, np.ndarray]
    log_likelihood: np.ndarray
    unused: np.ndarray

    @property
    def short(self) -> np.ndarray:
        """Which points have a component switched off."""
        return self.unused > 0

    @property
    def gap(self) -> float:
        """The log likelihood that is lost with one component fewer."""
        best = [self.log_likelihood[self.short == s].max(initial=-1e300) for s in (False, True)]
        return best[0] - best[1]


def _subsample(
    table: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Some rows and their weights, which stand for all."""
    if len(table) <= size + EXTREMES:
        return table, np.ones(len(table))
    far = np.argpartition(-np.abs(table).max(1), EXTREMES)[:EXTREMES]
    near = np.setdiff1d(rng.choice(len(table), size, replace=False), far)
    weights = np.r_[np.ones(EXTREMES), np.full(len(near), (len(table) - EXTREMES) / len(near))]
    return table[np.r_[far, near]], weights


def _cluster(
    sample: tuple[np.ndarray, np.ndarray],
    method: Restarts,
    kinds: np.ndarray,
    rng: np.random.Generator,
) -> Estimate:
    """A Gaussian mixture of the standardised rows for each start."""
    (table, weights), layout, off = sample, method.layout, method.off
    uniforms = rng.random((*off.shape, seeding_candidates(layout.count)))
    trials = np.where(kinds == RAW, 1, uniforms.shape[-1])
    seeds = kmeans_plus_plus(table, weights, uniforms, trials)
    scattered = (kinds == SCATTERED)[:, None]
    seeds = np.where(scattered, rng.integers(len(table), size=off.shape), seeds)
    variances = 0.01 ** np.where(scattered, rng.random(off.shape), 1) / layout.count
    covariances = variances[..., None, None, None] * np.broadcast_to(layout.identity, layout.shape)
    first = Estimate(
        np.where(off, 0.0, 1.0), table[seeds], covariances, precision_factors(covariances)
    )
    last = ascend(passes.Rows(table, weights), method, first, 1e-4, ITERATIONS).estimate
    for field in ("weights", "means", "factors"):
        getattr(last, field)[kinds == RAW] = getattr(first, field)[kinds == RAW]
    return last


def _places(
    means: np.ndarray, off: np.ndarray, anonymous: bool, rng: np.random.Generator
) -> np.ndarray:
    """Which cluster each component takes, (starts, K). The last cluster is the one that is off.

    Named components try the clusters ascending, descending, and in random orders.
    """
    keys, count = means[..., 0].copy(), off.shape[1]
    if not anonymous:
        keys[1::3] = rng.random(keys[1::3].shape)
        keys[2::6] *= -1
    order = np.argsort(np.where(off, np.inf, keys), axis=1)
    for number, start in enumerate(np.flatnonzero(off.any(1))):
        order[start] = np.insert(order[start, :-1], number % count, count - 1)
    return order


class Search:
    """Makes any number of starts. `initvals` are the user's, and the model's own come with them."""

    def __init__(
        self,
        target: Target,
        conditionals: Conditionals,
        initvals: Sequence[Mapping[str, object]] = (),
        progress: Callable[[int], object] = lambda count: None,
    ) -> None:
        self.target, self.conditionals, self.progress = target, conditionals, progress
        self.likelihood, self.initvals = target.likelihood, initvals

    @cached_property
    def _initial(self) -> np.ndarray:
        """The model's initial point, and then the user's, as (points, dimension)."""
        return np.array([self.target.coordinates.start(each) for each in [{}, *self.initvals]])

    @cached_property
    def sparse(self) -> bool:
        """Whether the prior expects many components to be empty, so that starts use few."""
        target = self.target
        if not (target.dirichlet and target.relabels):
            return target.symmetry.but_for_sticks
        return bool(target.concentration(target.values(self._initial[:1])).max() < SPARSE)

    def without_initvals(self) -> "Search":
        """A search that depends on the model and its data alone, and not on what this one tuned."""
        other = Search(
            self.target, Conditionals(self.target, self.conditionals.given), (), self.progress
        )
        other._initial = self._initial[:1]
        return other

    def _partitions(
        self, off: np.ndarray, initial: Values, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """The statistics of each start's labels, and which of its components is off."""
        likelihood, symmetry, emissions = (
            self.likelihood,
            self.target.symmetry,
            self.likelihood.emissions,
        )
        centre, scale = emissions.table.mean(0), emissions.table.std(0)
        scale = np.where(scale > 0, scale, 1.0)
        table, kinds = (emissions.table - centre) / scale, np.resize(KINDS, len(off))
        full = getattr(emissions, "scatter", "") == "full"
        layout = CovarianceLayout("full" if full else "diag", off.shape[1], table.shape[1])
        floor = 1e-9 if isinstance(emissions, GaussianEmissions) else 0.05
        pooling = np.where(kinds == TIED, 1e9, layout.columns + 1.0)
        sample = _subsample(table, layout.count * max(SAMPLE_ROWS, 16 * layout.columns), rng)
        fit = _cluster(sample, Restarts(layout, floor, None, pooling, off), kinds, rng)
        anonymous = symmetry.exchangeable or symmetry.ordered is not None
        if self.sparse:
            order = np.argsort(-fit.weights, axis=1, kind="stable")
        else:
            order = _places(fit.means, off, anonymous, rng)
        index = np.arange(len(off))[:, None], order
        fit = replace(fit, **{f: getattr(fit, f)[index] for f in ("weights", "means", "factors")})
        components, found = fit.components(layout), {OFF: off[index].T}
        if isinstance(likelihood, Independent):
            statistics = passes.expected_statistics(
                passes.Rows(*sample), components, layout.scatter
            )
            squares = np.outer(scale, scale) if full else scale**2
            means, scatter = statistics.means * scale + centre, statistics.scatter * squares
            return found | likelihood.given_statistics(
                replace(statistics, means=means, scatter=scatter)
            )
        found["labels"], found["raw"] = (
            passes.likeliest_labels(passes.Rows(table), components).T,
            (kinds == RAW) | (not table.any()),
        )
        chunks = likelihood.chunks({**initial, **found}, len(off))
        return join([_given_guess(likelihood, *chunk, rng) for chunk in chunks])

    def starts(self, count: int, rng: np.random.Generator) -> Starts:
        """About `count` starts, a quarter of them with a component off, and the initial points."""
        target, likelihood, initial = self.target, self.likelihood, self._initial
        components = target.mixture.count
        named = not target.symmetry.exchangeable and target.symmetry.ordered is None
        short = max(count // 4, min(components, count // 2) if named else 0)
        off = np.zeros((count + len(initial), components), bool)
        off[count - short : count, -1] = True
        if self.sparse:
            used = np.geomspace(1, components + 1, count, endpoint=False).astype(int)
            off[:count] = np.arange(components) >= rng.permutation(used)[:, None]
        own = np.arange(len(off)) >= count
        centres = np.concatenate([np.tile(initial[0], (count, 1)), initial])
        jittered = centres + rng.uniform(-1, 1, centres.shape)
        vectors = np.where(own[:, None], centres, jittered)
        # A point that the prior rules out gives its place to one that it allows.
        allowed = np.isfinite(target.log_prior(vectors))
        stand_ins = np.resize(np.flatnonzero(allowed), len(vectors))
        values = target.values(vectors[np.where(allowed, np.arange(len(vectors)), stand_ins)])
        found = self.conditionals.start(values | self._partitions(off, values, rng), rng)
        values = choose(own, values, {name: found[name] for name in [*target.names, OFF]})
        self.progress(0)

        if not (alive := np.isfinite(likelihood.total(values, len(off)))).any():
            raise InvalidInputError(
                "No values of the parameters were found under which "
                f"{target.mixture.parts[0].name!r} is possible. Is some row outside the support of "
                "every component, or are the weights no probabilities?"
            )
        values, count = select(values, alive), int(alive.sum())
        clustered = isinstance(likelihood.emissions, GaussianEmissions)
        costly = clustered and 12 * count * likelihood.cost > UPDATE_BUDGET
        for _ in range(3 if costly else 12):
            statistics = likelihood.expect_given(values, count, rng)
            values = self.conditionals.update(values, statistics, rng, adapt=True)
            self.progress(0)
        if not (sound := ~likelihood.emissions.collapsed(values, count)).any():
            raise ImproperError(COLLAPSE)
        values, totals = select(values, sound), likelihood.total(values, count)[sound]
        return Starts(values, totals, values.pop(OFF).sum(0))


def _matched(labels: np.ndarray, known: np.ndarray, count: int) -> np.ndarray:
    """Renumber clusters to agree best with the rows whose labels are `known`, which are not -1."""
    pairs = np.bincount((labels * count + known)[known >= 0], minlength=count**2)
    return linear_sum_assignment(pairs.reshape(count, count), maximize=True)[1][labels]


def _given_guess(
    likelihood: Likelihood, guess: Values, count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The statistics of the clusters' labels or, in raw starts, of labels drawn at random.

    In half of the raw starts, components without statistics are fitted to a few rows each. Lines
    through a few points are what finds the modes of a mixture of regressions.
    """
    mixture, labels = likelihood.mixture, guess["labels"]
    if mixture.known is not None:
        labels = np.column_stack(
            [_matched(each, mixture.known.labels, mixture.count) for each in labels.T]
        )
    labels = np.where(guess["raw"], rng.integers(mixture.count, size=labels.shape), labels)
    if mixture.known is not None:
        labels = np.where(mixture.known.labels[:, None] < 0, labels, mixture.known.labels[:, None])
    shares = 1.0 * (labels[:, None] == np.arange(mixture.count)[:, None])
    if not likelihood.emissions.summarised:
        few = sum(np.prod(likelihood.data.shape(name)) for name in mixture.emitting) + mixture.count
        thinned = guess["raw"] & (rng.random(count) < 0.5)
        shares *= (~thinned | (rng.random(labels.shape) < few / mixture.rows))[:, None]
    return likelihood.given(shares) | {OFF: guess[OFF]}
