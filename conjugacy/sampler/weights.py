"""What importance weights say of a proposal."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

MAX_STEPS = 32  # for each kept draw; past this, NUTS is the cheaper sampler
LEAST_FRACTION = 0.08  # a looser fit can miss a funnel's neck and leave no trace in the weights


def normalize(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to one, or zeros if no point has any."""
    return softmax(log_weights) if np.isfinite(log_weights).any() else np.zeros(len(log_weights))


def log_mean(log_weights: np.ndarray) -> float:
    """The log of the mean weight, which estimates the target's log mass."""
    top = log_weights.max()
    return float(top + np.log(np.exp(log_weights - top).mean())) if top > -np.inf else -np.inf


def effective_size(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    total = weights.sum()
    return float(1 / np.square(weights / total).sum()) if total > 0 else 0.0


def temper(log_weights: np.ndarray, size: float) -> np.ndarray:
    """The weights raised to about the highest power, at most 1, that leaves this effective size."""
    for power in 0.7 ** np.arange(60):
        weights = normalize(power * log_weights)
        if effective_size(weights) >= size:
            break
    return weights


def pareto_shape(weights: np.ndarray) -> float:
    """The shape k of the weights' upper tail, by Zhang and Stephens' (2009) estimator."""
    count = int(min(len(weights) / 5, 3 * np.sqrt(len(weights))))
    if count < 5:
        return np.inf
    tail = np.sort(weights)[-count - 1 :]
    excess = tail[1:] - tail[0]
    quartile = excess[count // 4]
    if quartile <= 1e-100:
        return 0.0 if tail[0] > tail[-1] / 2 else np.inf
    grid = 1 / excess[-1] + (1 - np.sqrt(40 / (np.arange(40) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-grid[:, None] * excess).mean(axis=1)
    posterior = softmax(count * (np.log(-grid / shapes) - shapes - 1))
    return float(np.log1p(-(posterior @ grid) * excess).mean())


@dataclass(frozen=True)
class Quality:
    """How well a proposal q serves a target p."""

    ess_fraction: float
    pareto_k: float
    largest_share: float  # of the total weight, held by one point
    steps: int  # of independence Metropolis, for each kept draw
    reliable: bool


def judge(weights: np.ndarray, log_ratios: np.ndarray) -> Quality:
    """Judge q from points whose normalised weights (n,) represent p, and log p/q (n,) at each.

    Both p and q are normalised here.

    A chain at a point of ratio r stays there with probability 1 - E_q[min(1, r'/r)]. After s
    steps that probability h is raised to s, and the autocorrelation time is about
    E_p[(1 + h) / (1 - h)]. Steps are added until the time is near 1, or, where that would be
    dear, near 2.
    """
    if not weights.any():
        return Quality(0.0, np.inf, 1.0, 1, False)
    shape, share = pareto_shape(weights), float(weights.max())
    held = np.flatnonzero(weights > 1e-9 * share)
    held = held[np.argsort(log_ratios[held])]
    weights, log_ratios = weights[held], log_ratios[held]
    ratios = np.exp(np.clip(log_ratios, -300, 300))
    ratios *= max(1.0, float(weights @ (1 / ratios)))  # this is q's mass, so any excess is error
    below = np.cumsum(weights) / ratios
    above = np.cumsum((weights / ratios)[::-1])[::-1] - weights / ratios
    staying = np.clip(1 - below - above, 0, 1 - 1e-12)
    sticky = np.cumsum(weights) > 0.92
    for steps in (1, 2, 3, 4, 6, 8, 12, 16, 24, MAX_STEPS):
        holding = staying**steps
        times = (1 + holding) / (1 - holding)
        time = float(weights @ times)
        # The stickiest points are usually a tail, whose quantiles mix no faster than they do.
        tail_time = np.average(times[sticky], weights=weights[sticky])
        if time < min(1.15 + 0.12 * steps, 2.2) and tail_time < min(3 + steps / 2, 10):
            break
    # A heavy tail among weights that are all nearly equal does no harm.
    trusted = share < 0.05 and (shape < 0.7 or share < 0.01)
    fraction = min(1.0, 1 / float(weights @ ratios))
    return Quality(
        fraction, shape, share, steps, trusted and time < 4 and fraction > LEAST_FRACTION
    )


def judge_own(log_weights: np.ndarray) -> Quality:
    """Judge a proposal from log p/q (n,) at its own draws."""
    with np.errstate(invalid="ignore"):
        return judge(normalize(log_weights), log_weights - log_mean(log_weights))
