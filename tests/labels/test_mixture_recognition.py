"""What is read as a mixture, with PyMC's own density as the judge, and what is proved of it."""

# ruff: noqa: E501

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.special import logsumexp

import conjugacy as cj
from conjugacy.algebra.expressions import Points
from conjugacy.graph.labels.mixtures import find_mixtures
from conjugacy.graph.labels.symmetry import find_symmetry
from conjugacy.graph.remainder import log_density_graphs
from conjugacy.inference.inputs import bind
from conjugacy.labels import likelihood_of

Y = np.array([0.3, 1.1, 2.9, 0.7])
X = np.column_stack([Y, [1.0, -0.5, 0.2, 2.0]])
COUNTS = np.array([0, 3, 0, 5])
VOTES = np.array([[1, 0, 1], [0, 0, 1], [1, 1, 1], [0, 1, 0]])
COV = np.array([[1.0, 0.3], [0.3, 2.0]])
ORDERED = pm.distributions.transforms.ordered


def weights(count=2):
    return pm.Dirichlet("w", np.full(count, 2.0))


def means(shape=2, **options):
    return pm.Normal("mu", 0.5, 2, shape=shape, **options)


def scales(shape=2):
    return pm.HalfNormal("sigma", 2, shape=shape)


def labels(shape=4, count=2):
    return pm.Categorical("z", weights(count), shape=shape)


def flips():
    return pm.Bernoulli("z", pm.Beta("p", 2, 2), shape=4)


def listed_scalars():
    p = pm.Uniform("p", 0, 1)
    parts = [pm.Normal.dist(pm.Normal(f"m{k}", 1, 2), pm.Exponential(f"s{k}", 1)) for k in "ab"]
    pm.Mixture("y", [p, 1 - p], parts, observed=Y)


def listed_lkj():
    mu, parts = means((2, 2)), []
    for k in range(2):
        chol, _, _ = pm.LKJCholeskyCov(f"c{k}", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        parts.append(pm.MvNormal.dist(mu[k], chol=chol))
    pm.Mixture("y", weights(), parts, observed=X)


def blended():
    z, a, b = flips(), pm.Normal("a", 1, 2), pm.Normal("b", 1, 2)
    pm.Normal("y", z * a + (1 - z) * b, 1, observed=Y)


def two_observed(second):
    z = labels()
    pm.Normal("y", means()[z], 1, observed=Y)
    second("other", pm.Gamma("rate", 2, 1, shape=2)[z], observed=COUNTS)


def regressions():
    z = labels()
    pm.Normal("y", means()[z] + pm.Normal("slope", 1, 2, shape=2)[z] * X[:, 1], 1, observed=Y)


def with_use(use):
    mu = means()
    pm.NormalMixture("y", weights(), mu, 1, observed=Y)
    use(mu)


def with_prior(mu):
    pm.NormalMixture("y", weights(), mu, 1, observed=Y)


def predicted():
    w, mu = weights(), means()
    pm.NormalMixture("y", w, mu, 1, observed=Y)
    pm.Normal("new", mu[pm.Categorical("new_label", w)], 1)
    pm.NormalMixture("newer", w, mu, 1)


# Each has its builder, how its rows are evaluated, and whether its components are exchangeable.
GAUSSIAN, LINEAR, PLAIN = "GaussianEmissions", "DenseEmissions", "Emissions"
# fmt: off
SPELLINGS = {
    "NormalMixture": (lambda: pm.NormalMixture("y", weights(3), means(3), scales(3), observed=Y), GAUSSIAN, True),
    "shared tau": (lambda: pm.NormalMixture("y", weights(), means(), tau=pm.Gamma("t", 2, 1), observed=Y), GAUSSIAN, True),
    "a mixture for each column": (lambda: pm.NormalMixture("y", weights(), means(), 1, observed=X), GAUSSIAN, True),
    "listed scalars": (listed_scalars, GAUSSIAN, True),
    "listed LKJ": (listed_lkj, GAUSSIAN, True),
    "batched MvNormal": (lambda: pm.Mixture("y", weights(), pm.MvNormal.dist(means((2, 2)), COV), observed=X), GAUSSIAN, True),
    "components last": (lambda: pm.Mixture("y", weights(), pm.MvNormal.dist(means((2, 2)).T, COV), observed=X), GAUSSIAN, True),
    "LogNormal": (lambda: pm.Mixture("y", weights(), pm.LogNormal.dist(means(), scales()), observed=Y), GAUSSIAN, True),
    "diagonal": (lambda: pm.Normal("y", means((2, 2))[(z := labels())], scales((2, 2))[z], observed=X), GAUSSIAN, True),
    "spherical": (lambda: pm.Normal("y", means((2, 2))[(z := labels())], scales()[z][:, None], observed=X), GAUSSIAN, True),
    "shared mean": (lambda: pm.MvNormal("y", means(), (scales()[:, None, None] * COV)[labels()], observed=X), GAUSSIAN, True),
    "shared Wishart": (lambda: pm.MvNormal("y", means((2, 2))[labels()], tau=pm.Wishart("t", nu=4, V=COV), observed=X), GAUSSIAN, True),
    "a column of labels": (lambda: pm.Normal("y", means()[labels((4, 1))], 1, observed=X), GAUSSIAN, True),
    "switch": (lambda: pm.Normal("y", pt.switch(pt.eq(flips(), 1), *means()), 1, observed=Y), GAUSSIAN, True),
    "blended": (blended, GAUSSIAN, True),
    "one-hot": (lambda: pm.Normal("y", pt.eye(2)[labels()] @ means(), 1, observed=Y), GAUSSIAN, True),
    "DiscreteUniform": (lambda: pm.Normal("y", means()[pm.DiscreteUniform("z", 1, 2, shape=4) - 1], 1, observed=Y), GAUSSIAN, True),
    "latent classes": (lambda: pm.Bernoulli("y", pm.Beta("p", 2, 3, shape=(2, 3))[labels()], observed=VOTES), LINEAR, True),
    "items first": (lambda: pm.Bernoulli("y", pm.Beta("p", 2, 3, shape=(3, 2))[:, labels()].T, observed=VOTES), LINEAR, True),
    "Categorical": (lambda: pm.Categorical("y", pm.Dirichlet("p", np.arange(1.0, 7), shape=(2, 6))[labels()], observed=COUNTS), LINEAR, True),
    "Multinomial": (lambda: pm.Multinomial("y", VOTES.sum(1), pm.Dirichlet("p", np.ones((2, 3)))[labels()], observed=VOTES), LINEAR, True),
    "Binomial": (lambda: pm.Binomial("y", COUNTS + 2, pm.Beta("p", 2, 3, shape=2)[labels()], observed=COUNTS), LINEAR, True),
    "Gamma": (lambda: pm.Mixture("y", weights(), pm.Gamma.dist(pm.Gamma("a", 3, 1, shape=2), scales()), observed=Y), LINEAR, True),
    "zero-inflated": (lambda: pm.ZeroInflatedPoisson("y", pm.Beta("p", 2, 2), scales(()), observed=COUNTS), LINEAR, False),
    "zero-inflated by labels": (lambda: pm.Poisson("y", flips() * scales(()), observed=COUNTS), LINEAR, False),
    "two families": (lambda: pm.Mixture("y", weights(), [pm.Exponential.dist(scales(())), pm.Gamma.dist(3, 2)], observed=Y), LINEAR, False),
    "outliers": (lambda: pm.Mixture("y", weights(), [pm.Normal.dist(means(())), pm.Uniform.dist(0, 2)], observed=Y), PLAIN, False),
    "StudentT": (lambda: pm.Mixture("y", weights(), pm.StudentT.dist(nu=3, mu=means()), observed=Y), PLAIN, True),
    "Censored": (lambda: pm.Mixture("y", weights(), [pm.Censored.dist(pm.Normal.dist(m), None, 2.9) for m in means()], observed=Y), PLAIN, True),
    "a stack of scalars": (lambda: with_prior(pt.stack([pm.Normal("a", 1), pm.Normal("b", 1)])), GAUSSIAN, True),
    "two Normals a row": (lambda: two_observed(pm.Normal), GAUSSIAN, True),
    "a Normal and a Poisson": (lambda: two_observed(pm.Poisson), PLAIN, True),
    "regressions": (regressions, PLAIN, True),
    "labels of groups": (lambda: pm.Normal("y", means()[labels(3)[[0, 2, 2, 1]]], 1, observed=Y), PLAIN, True),
    "weights by row": (lambda: pm.Normal("y", means()[pm.Bernoulli("z", logit_p=scales(()) * Y)], 1, observed=Y), GAUSSIAN, False),
    "hierarchical": (lambda: with_prior(pm.Normal("mu", pm.Normal("m"), scales(()), shape=2)), GAUSSIAN, True),
    "non-centred": (lambda: with_prior(1 + scales(()) * means()), GAUSSIAN, True),
    "symmetric Potential": (lambda: with_use(lambda mu: pm.Potential("u", -(mu**2).sum())), GAUSSIAN, True),
    "predictions": (predicted, GAUSSIAN, True),
    "unequal priors": (lambda: with_prior(pm.Normal("mu", [0, 1e-9], 2)), GAUSSIAN, False),
    "correlated prior": (lambda: with_prior(pm.MvNormal("mu", np.zeros(2), COV)), GAUSSIAN, False),
    "ordered": (lambda: with_prior(means(transform=ORDERED)), GAUSSIAN, False),
    "sorted by a Potential": (lambda: with_use(lambda mu: pm.Potential("u", pt.switch(mu[1] < mu[0] - 50, -np.inf, 0))), GAUSSIAN, False),
    "one mean measured": (lambda: with_use(lambda mu: pm.Normal("u", mu[0], 1, observed=1.0)), GAUSSIAN, False),
    "unequal concentrations": (lambda: pm.NormalMixture("y", pm.Dirichlet("w", [1.0, 2]), means(), 1, observed=Y), GAUSSIAN, False),
    "unequal Beta": (lambda: pm.Normal("y", means()[pm.Bernoulli("z", pm.Beta("p", 2, 3), shape=4)], 1, observed=Y), GAUSSIAN, False),
    "fixed weights": (lambda: pm.NormalMixture("y", [0.3, 0.7], means(), 1, observed=Y), GAUSSIAN, False),
    "the last scale differs": (lambda: pm.NormalMixture("y", weights(3), means(3), [1, 1, 2], observed=Y), GAUSSIAN, False),
}
NEAR_MISSES = {
    "a neighbour's label": lambda: pm.Normal("y", (m := means()[labels()]) + pt.roll(m, 1), 1, observed=Y),
    "the labels' sum": lambda: pm.Normal("y", means()[(z := labels())], 1 + z.sum(), observed=Y),
    "a cumulative sum": lambda: pm.Normal("y", means()[labels()].cumsum(), 1, observed=Y),
    "one joint Normal": lambda: pm.MvNormal("y", means()[labels()], np.eye(4) + 1, observed=Y),
    "a Potential": lambda: (pm.Normal("y", means()[(z := labels())], 1, observed=Y), pm.Potential("u", z[0] * 2.0)),
    "a latent layer": lambda: pm.Normal("y", pm.Normal("x", means()[labels()], 1), 1, observed=Y),
    "a hurdle": lambda: pm.HurdleGamma("y", pm.Beta("p", 2, 2), 2, scales(()), observed=Y),
}
# fmt: on


def bound(build):
    with pm.Model() as model:
        build()
    return bind(model).data


@pytest.mark.parametrize("name", SPELLINGS)
def test_the_likelihood_is_pymcs_with_the_labels_summed_out(name):
    build, kind, exchangeable = SPELLINGS[name]
    data = bound(build)
    [mixture] = find_mixtures(data)
    values = {n: data.probe.values[n] for n in data.graph.free if n != mixture.label}
    settings = {}
    if mixture.label:
        every = np.array(list(product(range(mixture.count), repeat=mixture.rows))).T
        settings = {mixture.label: mixture.first + every.reshape(*mixture.shape, -1)}
    points = Points(data, values | settings)
    terms = [data.evaluate(t, points) for t in log_density_graphs(data.graph, mixture.names)]
    expected = logsumexp(sum(term.reshape(-1, term.shape[-1]).sum(0) for term in terms))

    likelihood, symmetry = likelihood_of(mixture), find_symmetry(mixture)
    assert likelihood.total(values, 1).item() == pytest.approx(expected, rel=1e-7)
    assert likelihood.row_densities(values, 1).sum() == pytest.approx(expected, rel=1e-7)
    assert (type(likelihood.emissions).__name__, symmetry.exchangeable) == (kind, exchangeable)
    if symmetry.same_likelihood:
        order = np.roll(np.arange(mixture.count), 1)
        moved = likelihood.memberships(symmetry.permute(values, order[:, None]), 1)
        np.testing.assert_allclose(moved, likelihood.memberships(values, 1)[:, order], atol=1e-9)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_rows_that_are_not_independent_given_one_label_are_no_mixture(name):
    assert find_mixtures(bound(NEAR_MISSES[name])) == []


@pytest.mark.long
@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_is_sampled(name):
    model = bound(SPELLINGS[name][0]).graph.model
    if cj.explain(model).method == "mixture":
        posterior = cj.sample(300, model=model, random_seed=0, quiet=True)["posterior"]
        assert posterior.attrs["relabelled"] == SPELLINGS[name][2]
        assert "not_converged" not in posterior.attrs
        assert all(np.isfinite(posterior[rv.name]).all() for rv in model.free_RVs)
    else:
        # With nothing to permute, a small model is quicker by one of the general routes.
        assert name in ("outliers", "weights by row", "zero-inflated")
        assert cj.explain(model).method not in ("pm.sample", "reduced model")


@pytest.mark.parametrize(
    "build",
    [
        lambda: pm.NormalMixture("y", pm.Beta("w", 2, 2, shape=2), means(), 1, observed=Y),
        lambda: pm.NormalMixture("y", weights(), means(), 1, observed=np.empty(0)),
    ],
    ids=["weights that do not sum to 1", "no rows"],
)
def test_what_the_sampler_cannot_serve_takes_another_route(build):
    assert cj.explain(bound(build).graph.model).method != "mixture"


def test_explain_names_the_conditionals_and_the_obstacle():
    def build():
        z = labels()
        tau = pm.Gamma("tau", [2, 3], 1)
        pm.Normal("y", means()[z], tau=tau[z], observed=Y)

    explanation = cj.explain(bound(build).graph.model)
    assert "the prior of 'tau' tells the components apart" in explanation.headline
    families = [explanation[name].why.split()[0] for name in ("w", "mu", "tau")]
    assert families == ["Dirichlet", "Normal", "Gamma"]
    assert explanation["z"].how == "summed out"
