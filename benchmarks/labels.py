"""`cj.sample` beside specialists in Dirichlet processes, topic models and hidden Markov chains.

bayesm needs R, and the others come with the `peers` extra. A peer runs one chain on one core, and
its rate is doubled to stand for two cores. bayesm has its own priors, and no truncation.
"""

import shutil
from collections.abc import Iterator

import numpy as np
import pymc as pm
import tomotopy
from hmmlearn.hmm import GaussianHMM
from pymc_extras import DiscreteMarkovChain
from scipy import stats

from benchmarks.measure import header, row, timed
from benchmarks.specialists import our_draws, peer_rate, rate
from conjugacy.graph.labels.mixtures import only_mixture
from conjugacy.inference.inputs import bind
from conjugacy.labels import likelihood_of

type Race = tuple[str, str, float, float]

# The concentration, in 3,000 sweeps after 500.
PROCESS = """
library(bayesm)
d <- list(y = as.matrix(read.table("data")))
seconds <- system.time(
  fit <- rDPGibbs(list(), d, list(R = 3500, keep = 1, nprint = 0)))[[3]]
draws <- fit$alphadraw[501:3500]
"""


def dirichlet_process(rng: np.random.Generator, rows: int) -> Race:
    """The concentration counts, as it mixes no faster than the number of clusters."""
    y = rng.normal(rng.choice([-3.0, 0.0, 3.0], rows))
    with pm.Model() as model:
        w = pm.StickBreakingWeights("w", pm.Gamma("alpha", 2, 2), 19)
        mu, tau = pm.Normal("mu", 0, 5, shape=20), pm.Gamma("tau", 2, 2, shape=20)
        pm.NormalMixture("y", w, mu, tau=tau, observed=y)
    seconds, draws = our_draws(model)
    title = f"Dirichlet process, {rows:,} rows: ESS of the concentration"
    return title, "bayesm's rDPGibbs", rate(seconds, draws["alpha"]), peer_rate(PROCESS, y)


def topics(rng: np.random.Generator, documents: int, words: int, count: int) -> Race:
    """The commonest words' rates in three documents count. The peer's are drawn given labels."""
    phi = rng.dirichlet(np.full(words, 0.3), count)
    table = rng.multinomial(100, rng.dirichlet(np.full(count, 0.5), documents) @ phi)
    table = table[:, table.any(0)]
    common, words = np.argsort(-table.sum(0))[:5], table.shape[1]
    with pm.Model() as model:
        theta = pm.Dirichlet("theta", np.full(count, 0.5), shape=(documents, count))
        phi = pm.Dirichlet("phi", np.full(words, 0.3), shape=(count, words))
        pm.Multinomial("y", 100, theta @ phi, observed=table)
    seconds, draws = our_draws(model)
    ours = rate(seconds, draws["theta"][:, :, :3] @ draws["phi"][..., common])

    peer = tomotopy.LDAModel(k=count, alpha=0.5, eta=0.3, seed=1)
    peer.optim_interval = 0
    for counts in table:
        peer.add_doc([str(word) for word in np.repeat(np.arange(words), counts)])
    seconds, kept = timed(lambda: peer.train(300, workers=1))[0], []
    order = np.argsort([int(word) for word in peer.used_vocabs])
    for _ in range(1000):
        seconds += timed(lambda: peer.train(5, workers=1))[0]
        shares = [
            rng.dirichlet(0.5 + np.bincount(d.topics, minlength=count)) for d in peer.docs[:3]
        ]
        counted = [peer.get_topic_word_dist(k, normalize=False)[order] for k in range(count)]
        kept.append(np.array(shares) @ np.array([*map(rng.dirichlet, counted)])[:, common])
    title = f"{count} topics, {table.sum():,} words: ESS of word rates"
    return title, "tomotopy", ours, 2 * rate(seconds, np.array(kept)[None])


def forward_passes(rng: np.random.Generator, steps: int, count: int) -> Iterator[Race]:
    """A Normal chain's log likelihood, at a batch of points as the sampler asks, and at one."""
    y, start = rng.normal(3.0 * rng.integers(count, size=steps)), np.full(count, 1 / count)
    with pm.Model() as model:
        moves = pm.Dirichlet("moves", np.ones((count, count)))
        z = DiscreteMarkovChain("z", P=moves, init_dist=pm.Categorical.dist(start), shape=steps)
        pm.Normal("y", pm.Normal("mu", 0, 10, shape=count)[z], 1, observed=y)
    likelihood = likelihood_of(only_mixture(bind(model).data))
    matrices = stats.dirichlet.rvs(np.full(count, 5), (256, count), rng)
    means = rng.normal(3.0 * np.arange(count), 0.1, (256, count))
    peer = GaussianHMM(count, implementation="scaling")  # the faster of its two
    peer.startprob_, peer.n_features, peer.covars_ = start, 1, np.ones((count, 1))

    def score(point: int) -> float:
        peer.transmat_, peer.means_ = matrices[point], means[point, :, None]
        return peer.score(y[:, None])

    seconds, expected = timed(lambda: [*map(score, range(256))])
    for batch, cores in ((256, 2), (1, 1)):
        values = {"moves": np.moveaxis(matrices[:batch], 0, -1), "mu": means[:batch].T}
        np.testing.assert_allclose(likelihood.total(values, batch), expected[:batch], rtol=1e-9)
        ours = np.median([timed(lambda: likelihood.total(values, batch))[0] for _ in range(3)])  # noqa: B023
        title = f"{count} states, {steps:,} steps: forward passes, {batch} at a time"
        yield title, "hmmlearn", batch / ours, cores * 256 / seconds


def races(rng: np.random.Generator) -> Iterator[Race]:
    for count in (3, 8):
        yield from forward_passes(rng, 10_000, count)
    yield topics(rng, 100, 60, 4)
    if shutil.which("Rscript") is not None:
        yield from (dirichlet_process(rng, rows) for rows in (100, 2_000))


def main() -> None:
    header("Model and measure", "Peer", "Ours, a second", "Peer's", "Ratio")
    for title, peer, ours, theirs in races(np.random.default_rng(0)):
        row(title, peer, round(ours), round(theirs), float(ours / theirs))


if __name__ == "__main__":
    main()
