"""Exact posteriors of mixtures of a few rows, by a sum over every labelling."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import arviz as az
import numpy as np
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

import conjugacy as cj

Y = np.array([-1.3, -0.6, 0.4, 1.9, 2.6])
COUNTS = np.array([0, 0, 1, 4, 7, 9])
MEANS = np.linspace(-12, 12, 601)


@dataclass
class Grid:
    """One component's parameters: log prior masses (g,), row scores (rows, g), and a quantity."""

    log_prior: np.ndarray
    scores: np.ndarray
    quantity: np.ndarray


def grid(log_prior, scores, quantity):
    return Grid(log_prior - logsumexp(log_prior), scores, quantity)


def normal_grid(centre, spread, sigma, law=stats.norm):
    return grid(
        stats.norm.logpdf(MEANS, centre, spread), law.logpdf(Y[:, None], MEANS, sigma), MEANS
    )


def dirichlet_labels(concentration):
    """The log probability of a labelling, with Dirichlet weights integrated out."""
    a = np.asarray(concentration, float)

    def log_prior(z):
        counts = np.bincount(z, minlength=len(a))
        return (
            (gammaln(a + counts) - gammaln(a)).sum() + gammaln(a.sum()) - gammaln(a.sum() + len(z))
        )

    return log_prior


def enumerate_labels(grids, prior, ordered=False):
    """P(label) (rows, K), P(same label) (rows, rows), E[own quantity] (rows,), log evidence.

    `prior` is a labelling's log probability, or the concentration of Dirichlet weights.
    """
    rows, prior = len(grids[0].scores), prior if callable(prior) else dirichlet_labels(prior)
    labels = np.array(list(product(range(len(grids)), repeat=rows)))
    masses, expected = [], []

    @cache
    def fitted(k, members):
        logs = grids[k].log_prior + grids[k].scores[list(members)].sum(0)
        return logsumexp(logs), (law := softmax(logs)), law @ grids[k].quantity

    for z in labels:
        fits = [fitted(k, tuple(np.flatnonzero(z == k))) for k in range(len(grids))]
        marginals, laws, means = zip(*fits, strict=True)
        mass = prior(z) + sum(marginals)
        if ordered:
            joint = np.outer(*laws) * np.heaviside(
                grids[1].quantity - grids[0].quantity[:, None], 0.5
            )
            mass += np.log(joint.sum())
            means = [joint.sum(1 - k) @ grids[k].quantity / joint.sum() for k in range(2)]
        masses.append(mass)
        expected.append(np.array(means)[z])
    p = softmax(masses)
    return (
        np.tensordot(p, labels[..., None] == np.arange(len(grids)), 1),
        np.tensordot(p, labels[..., None] == labels[:, None], 1),
        p @ np.array(expected),
        logsumexp(masses),
    )


def largest_error(case, draws=2000, seed=5):
    """In Monte Carlo standard errors, over the labels, their pairs and each row's own parameter."""
    model, (shares, together, own, evidence) = case()
    posterior = cj.sample(draws, chains=2, model=model, random_seed=seed, quiet=True)["posterior"]
    assert posterior.attrs["method"] == "mixture" and "not_converged" not in posterior.attrs
    z, pairs = posterior["z"].values.reshape(2, draws, -1), np.triu_indices(len(own), 1)
    compared = [((z[..., None] == z[..., None, :])[..., *pairs], together[pairs])]
    if not posterior.attrs["relabelled"]:
        compared.append((z == 1, shares[:, 1]))
    errors = []
    for found, exact in [*compared, (posterior["own"].values.reshape(z.shape), own)]:
        spread = np.sqrt(exact * (1 - exact)) if found.dtype == bool else found.std((0, 1))
        size = np.fmin(az.ess(found * 1.0, chain_axis=0, draw_axis=1, method="mean"), 2 * draws)
        errors.append(np.abs(found.mean((0, 1)) - exact) / (spread / np.sqrt(size) + 0.5 / draws))
    return np.concatenate(errors).max(), posterior, evidence


def evidence_error(posterior, exact):
    """In the reported standard errors. The exact value is itself known to about 0.003."""
    error = posterior.attrs["log_evidence_error"]
    return abs(posterior.attrs["log_evidence"] - exact) / np.hypot(error, 0.003)
