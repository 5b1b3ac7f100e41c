"""Draws from a target that is close to Laplace's approximation, with no proposal to fit.

A stream of proposals is laid end to end along a line, each as long as its importance weight. The
draws are the proposals found at equal steps along that line. A step leaves the law of the point
under it unchanged, and that law is the target, for any stationary stream. So the stream may be
over-relaxed: each proposal leans away from the last. As with NUTS, means are then known better
than from independent draws, and variances a little worse.
"""

from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter

from conjugacy.numerics.resources import require_memory
from conjugacy.sampler.bumps import log_student
from conjugacy.sampler.chains import ROUND_SIZE, Chains, importance_evidence
from conjugacy.sampler.density import LogDensity, evaluate
from conjugacy.sampler.modes import Mode
from conjugacy.sampler.weights import effective_size, judge_own, log_mean, normalize

LEANING = -0.4  # the correlation of successive proposals
TAIL_SHARE, TAIL_DEGREES = 0.03, 4.0  # of the Student-t proposals that keep the weights bounded
PILOT = 192  # proposals that set the step, and show whether the fit is close
CLOSE, FAIR = 0.85, 0.6  # of the importance ESS fraction
LONG = 800  # draws of a chain; in fewer, the slower variances would make R-hat raise false alarms
WARMUP = 4  # draws of each chain


class _Stream:
    """One stationary stream of proposals for each chain."""

    def __init__(
        self, log_density: LogDensity, mode: Mode, chains: int, rng: np.random.Generator
    ) -> None:
        self.log_density, self.rng, self.leaning = log_density, rng, 0.0
        self.centre, self.factor = mode.location, mode.factor
        self.last = rng.standard_normal((chains, 1, len(self.centre)))

    def take(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next points (chains, count, d), their log densities and their log weights."""
        rng, (chains, _, dimension), leaning = self.rng, self.last.shape, self.leaning
        noise = rng.standard_normal((chains, count, dimension))
        scores = lfilter([np.sqrt(1 - leaning**2)], [1, -leaning], noise, 1, leaning * self.last)[0]
        self.last = scores[:, -1:].copy()
        wide = rng.random((chains, count)) < TAIL_SHARE
        scores[wide] /= np.sqrt(rng.chisquare(TAIL_DEGREES, wide.sum()) / TAIL_DEGREES)[:, None]
        radii = np.square(scores).sum(-1)
        logpdf = np.logaddexp(
            np.log1p(-TAIL_SHARE) - (radii + dimension * np.log(2 * np.pi)) / 2,
            np.log(TAIL_SHARE) + log_student(radii, dimension, TAIL_DEGREES),
        )
        points = self.centre + scores @ self.factor.T
        heights = evaluate(self.log_density, points)
        return points, heights, heights - logpdf + np.linalg.slogdet(self.factor).logabsdet


def run_from_laplace(
    log_density: LogDensity,
    mode: Mode,
    *,
    draws: int,
    chains: int,
    rng: np.random.Generator,
    progress: Callable[[int], object] | None = None,
) -> Chains | None:
    """As `run_chains`, or None if the importance weights show that the fit is not close."""
    stream, wanted = _Stream(log_density, mode, chains, rng), WARMUP + draws
    pilot = stream.take(-(-PILOT // chains))[2].ravel()
    if (fraction := effective_size(normalize(pilot)) / len(pilot)) < FAIR:
        return None
    require_memory(64.0 * wanted * chains * (len(mode.location) + 2), "The draws", "Ask for fewer.")
    # Uneven weights repeat some points and pass over others. Longer steps then repeat fewer.
    steps, stream.leaning = (
        (1, LEANING) if fraction > CLOSE and draws >= LONG else (2 + (draws < LONG), 0.0)
    )
    log_step, rounds, reached = log_mean(pilot) + np.log(steps), [], np.zeros(chains)
    while (missing := wanted - reached.min()) > 0:
        rounds.append(stream.take(int(min(steps * (missing + 8), ROUND_SIZE // chains + 1))))
        lengths = np.exp(rounds[-1][2] - log_step)
        if not 0.5 < steps * lengths.mean() < 2:
            return None
        if progress is not None:
            progress(int(np.minimum(lengths.sum(1), (draws - reached).clip(0)).sum()))
        reached = reached + lengths.sum(1)
    points, heights, log_weights = (np.concatenate(each, 1) for each in zip(*rounds, strict=True))
    judged = np.r_[pilot, log_weights.ravel()]
    if not (quality := judge_own(judged)).reliable or quality.steps > 3 * steps:
        return None
    ends, marks = np.exp(log_weights - log_step).cumsum(1), np.arange(WARMUP - 1, wanted)
    at = np.array([np.searchsorted(each, marks + rng.random()) for each in ends])
    kept = np.arange(chains)[:, None], at[:, 1:]
    evidence, error = importance_evidence(judged)
    # Leaning makes successive weights alike, by about the square of its correlation.
    error = error and error * ((1 + stream.leaning**2) / (1 - stream.leaning**2)) ** 0.5
    return Chains(points[kept], heights[kept], np.diff(at) > 0, evidence, error, True, False, steps)
