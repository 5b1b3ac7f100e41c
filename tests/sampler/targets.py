"""Densities with known marginals. Each maps points (n, d) to log densities (n,)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import gammaln

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


@dataclass
class Target:
    log_density: Callable
    cdfs: list  # of each coordinate; None where it is not known
    log_mass: float | None = None

    @property
    def starts(self):
        return np.zeros((1, len(self.cdfs)))


def on_grid(log_density, low, high):
    """A one-dimensional target whose truth is a fine Riemann sum."""
    grid, spacing = np.linspace(low, high, 40_001, retstep=True)
    values = log_density(grid[:, None])
    masses = np.exp(values - values.max())
    cdf = (np.cumsum(masses) - masses / 2) / masses.sum()
    log_mass = values.max() + np.log(masses.sum() * spacing)
    return Target(log_density, [lambda x: np.interp(x, grid, cdf)], log_mass)


def independent(*laws):
    def log_density(x):
        return sum(law.logpdf(column) for law, column in zip(laws, x.T, strict=True))

    return Target(log_density, [law.cdf for law in laws], 0.0)


def gaussian(mean, spreads, correlation, offset=0.0):
    mean, spreads = np.array(mean, float), np.array(spreads, float)
    root = np.linalg.cholesky(correlation + (1 - correlation) * np.eye(len(mean)))
    whitening = np.linalg.inv(root)

    def log_density(x):
        return offset - np.square((x - mean) / spreads @ whitening.T).sum(axis=1) / 2

    log_mass = offset + np.log(np.sqrt(2 * np.pi) * spreads * np.diag(root)).sum()
    return Target(
        log_density, [stats.norm(*p).cdf for p in zip(mean, spreads, strict=True)], log_mass
    )


def noisy(target, size):
    def log_density(x):
        return target.log_density(x) + size * np.sin(1e13 * x.sum(axis=1))

    return Target(log_density, target.cdfs, target.log_mass)


def shared_mean(values, variances, prior_variance):
    """log N(values | 0, diag(variances) + prior_variance), up to a constant; a row a point."""
    total = (1 / variances).sum(axis=1)
    mean = (values / variances).sum(axis=1) / total
    scatter = (np.square(values - mean[:, None]) / variances).sum(axis=1)
    between = prior_variance + 1 / total
    return (
        -(np.log(variances).sum(axis=1) + np.log(total * between) + scatter + mean**2 / between) / 2
    )


def eight_schools(x):
    variance = np.exp(2 * x)
    return shared_mean(EFFECTS, ERRORS**2 + variance, 25) + (x - np.log1p(variance / 25))[:, 0]


def variance_near_zero(x):
    values = stats.norm.ppf((np.arange(200) + 0.5) / 200) * 0.09
    variance = np.exp(2 * x)
    return shared_mean(values, np.full(200, 0.01) + variance, 1) + (x - variance / 2)[:, 0]


def vague_precision(x):
    prior = 0.001 * (x - np.exp(x))[:, 0]
    return shared_mean(EFFECTS, ERRORS**2 + np.exp(-x), 400) + prior


def prior_against_data(x):
    values = np.array([7.6, 7.8, 7.9, 8.0, 8.0, 8.1, 8.2, 8.4, 7.7, 8.3])
    variance = np.exp(2 * x)
    return shared_mean(values, variance * np.ones(10), 1) + (x - np.log1p(variance))[:, 0]


def sign_unknown(x):
    theta = x[:, 0]
    return -np.square((theta - 0.7) / 2) / 2 - np.square(9.12 - theta**2) / (2 * (0.25 + 0.2))


def two_modes(dimension, distance, spread):
    left, right = stats.norm(-distance, spread), stats.norm(distance, 2 * spread)

    def log_density(x):
        return np.logaddexp(
            np.log(0.2) + left.logpdf(x).sum(axis=1), np.log(0.8) + right.logpdf(x).sum(axis=1)
        )

    return Target(log_density, [lambda x: 0.2 * left.cdf(x) + 0.8 * right.cdf(x)] * dimension, 0.0)


def location_and_scale(mean, spread, rows):
    """Normal rows, with a flat prior on their mean and on their log standard deviation."""

    def log_density(x):
        squares = rows * (spread**2 + np.square(x[:, 0] - mean))
        return -rows * x[:, 1] - squares * np.exp(-2 * x[:, 1]) / 2

    return Target(
        log_density,
        [
            stats.t(rows - 1, mean, spread / np.sqrt(rows - 1)).cdf,
            lambda x: stats.chi2(rows - 1).sf(rows * spread**2 * np.exp(-2 * x)),
        ],
    )


def scales_and_correlations(size, degrees):
    """An inverse Wishart matrix, as log standard deviations and a unit-diagonal Cholesky factor."""
    lower = np.tril_indices(size, -1)
    scale = degrees * (0.4 + 0.6 * np.eye(size))

    def log_density(x):
        unit = np.tile(np.eye(size), (len(x), 1, 1))
        unit[:, *lower] = x[:, size:]
        norms = np.linalg.norm(unit, axis=2)
        diagonal = x[:, :size] - np.log(norms)
        inverse = np.linalg.inv(unit.clip(-1e3, 1e3)) * np.exp(-diagonal)[:, None]
        trace = np.einsum("nij,jk,nik->n", inverse, scale, inverse)
        return -degrees * diagonal.sum(axis=1) - trace / 2

    def cdf(x):
        return stats.chi2(degrees - size + 1).sf(degrees * np.exp(-2 * x))

    return Target(log_density, [cdf] * size + [None] * len(lower[0]))


def correlated_effects(spreads, groups):
    """LKJ(2) effects with Exponential scales, seen with unit noise, as a packed Cholesky factor."""
    size = len(spreads)
    lower, diagonal = np.tril_indices(size, -1), np.arange(size)
    scatter = np.eye(size) + np.outer(spreads, spreads) * (0.3 + 0.7 * np.eye(size))

    def log_density(x):
        root = np.zeros((len(x), size, size))
        root[:, diagonal, diagonal], root[:, *lower] = np.exp(x[:, :size]), x[:, size:]
        scales = np.linalg.norm(root, axis=2)
        powers = size - diagonal + 2
        prior = (powers * (x[:, :size] - np.log(scales)) + (1 - diagonal) * np.log(scales)) - scales
        prior[:, 0] = x[:, 0] - scales[:, 0]
        root = root.clip(-1e4, 1e4)
        covariance = root @ root.mT + np.eye(size)
        trace = (np.linalg.inv(covariance) * scatter).sum(axis=(1, 2))
        return prior.sum(axis=1) - groups * (np.linalg.slogdet(covariance).logabsdet + trace) / 2

    return Target(log_density, [None] * (size + len(lower[0])))


def funnel(dimension, spread):
    def log_density(x):
        rest = stats.norm.logpdf(x[:, 1:] * np.exp(-x[:, :1] / 2)) - x[:, :1] / 2
        return stats.norm.logpdf(x[:, 0], 0, spread) + rest.sum(axis=1)

    return Target(log_density, [stats.norm(0, spread).cdf] + [None] * (dimension - 1), 0.0)


def banana(x):
    return stats.norm.logpdf(x[:, 0]) + stats.norm.logpdf(x[:, 1], x[:, 0] ** 2, 0.5)


def log_gammas(*shapes):
    shapes = np.array(shapes, float)
    return Target(
        lambda x: (shapes * x - np.exp(x) - gammaln(shapes)).sum(axis=1),
        [stats.loggamma(shape).cdf for shape in shapes],
        0.0,
    )


EASY = {
    "normal": gaussian([1.5], [0.3], 0),
    "correlated": gaussian([1, -2, 3, 0.5], [0.1, 2, 0.01, 1], 0.9),
    "slightly_skewed": log_gammas(20, 50, 5000),
    "four_scales": log_gammas(30, 15, 200, 1000),
}
TARGETS = EASY | {
    "ridge": gaussian([5, -3, 2], [1, 100, 0.01], 0.999999),
    "narrow_and_noisy": noisy(gaussian([10, -4, 1], [1e-4, 3e-4, 1e-3], 0.5, -1e7), 1e-4),
    "far": gaussian([1e9, 1e4], [0.1, 0.1], 0.3),
    "wide": gaussian([3e5, 0], [1e6, 1e-3], 0.3),
    "far_with_scale": location_and_scale(1e9, 1.0, 100),
    "large_scale": location_and_scale(1e4, np.exp(10), 1_000_000),
    "few_rows": location_and_scale(3.0, 2.0, 4),
    "eight_schools": on_grid(eight_schools, -30, 15),
    "variance_near_zero": on_grid(variance_near_zero, -30, 3),
    "vague_precision": on_grid(vague_precision, -20, 15),
    "prior_against_data": on_grid(prior_against_data, -6, 8),
    "sign_unknown": on_grid(sign_unknown, -6, 6),
    "two_modes": two_modes(1, 3, 0.1),
    "two_modes_in_four": two_modes(4, 3, 0.2),
    "two_far_modes": two_modes(2, 40, 0.5),
    "cauchy": independent(stats.cauchy(2, 3)),
    "far_cauchy": independent(stats.cauchy(1e4, 0.1), stats.norm(1, 2)),
    "three_cauchys": independent(stats.cauchy(2, 3), stats.cauchy(-1, 0.1), stats.cauchy()),
    "box": independent(stats.uniform(-1, 4), stats.uniform(-0.01, 0.03)),
    "mode_on_wall": independent(stats.expon(-1, 0.2), stats.halfnorm(-0.5, 3), stats.norm(4, 1)),
    "start_outside": independent(stats.beta(2, 5, loc=1)),
    "cusp": independent(stats.laplace(1, 2), stats.laplace(-3, 0.01)),
    "long_tail": log_gammas(0.02),
    "twelve_scales": log_gammas(*np.geomspace(0.5, 50, 12)),
    "covariance_3": scales_and_correlations(2, 6),
    "covariance_6": scales_and_correlations(3, 10),
    "covariance_10": scales_and_correlations(4, 15),
    "funnel": funnel(3, 1.5),
    "banana": Target(banana, [stats.norm.cdf, None], 0.0),
}
