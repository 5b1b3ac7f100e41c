"""`cj.posterior` on the generic conjugate pair, held against PyMC's own log density."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import conjugacy as cj
from conjugacy import families as f
from tests.graph.test_distributions import COV, DIE, MEMBERS, evaluate

GROUP = np.array([0, 1, 1, 0, 1, 1])
ROLLS = np.array([6, 2, 1, 5, 3, 6])
SOLVED = [m for m in MEMBERS if type(m) not in (f.Dirichlet, f.Wishart, f.InverseWishart)]


def log_joint(model, **values):
    """PyMC's own, at plain values."""
    given = pm.observe(model, values)
    return evaluate(given.logp())


def grouped(family, lambda1, lambda2, rows, group, **options):
    with pm.Model() as model:
        eta = cj.ConjugatePrior("eta", family, lambda1, lambda2, size=2, **options)
        cj.ExponentialFamily("y", family, eta[pm.Data("g", group)], observed=pm.Data("x", rows))
    return model


@pytest.mark.parametrize("member", SOLVED, ids=lambda member: member.family.name)
def test_the_update_bayes_identity_prediction_and_leave_one_out(member):
    family, rows = member.family, member.sample(6, rng=4)
    lambda1 = 2.5 * member.mean_parameters.squeeze()
    model = grouped(family, lambda1, 2.5, rows, GROUP)
    post = cj.posterior(model)
    law, statistics = post["eta"], family.statistic(rows)
    totals = np.array([statistics[g == GROUP].sum(0) for g in (0, 1)])
    np.testing.assert_allclose(law.lambda1, lambda1 + totals.squeeze())
    np.testing.assert_allclose(law.lambda2, [4.5, 6.5])
    for eta in law.sample(2, rng=1):
        gap = log_joint(model, eta=eta) - law.logpdf(eta).sum()
        assert gap == pytest.approx(post.log_evidence, abs=1e-6)

    fewer = cj.posterior(model, data={"g": GROUP[:-1], "x": rows[:-1]})
    last = pytest.approx(post.log_evidence - fewer.log_evidence, abs=1e-5)
    assert fewer.predictive(data={"g": GROUP[-1:]}).logpdf(rows[-1:])[0] == last
    assert post.loo().elpd_i[-1] == last
    updated = fewer.update({"g": GROUP[-1:], "x": rows[-1:]})
    assert updated.log_evidence == pytest.approx(post.log_evidence)
    assert post.sample(3, chains=1)["posterior"]["eta"].shape == (1, 3, *law.shape)


@pytest.mark.parametrize("log_base", [None, lambda eta: -((eta - 0.5) ** 2)])
def test_a_loaded_die_against_quadrature(log_base):
    with pm.Model():
        eta = cj.ConjugatePrior("eta", DIE, lambda1=7.0, lambda2=2.0, log_base=log_base)
        cj.ExponentialFamily("rolls", DIE, eta, observed=ROLLS)
        post = cj.posterior()

    def mass(total, count, power=0, end=30):
        def kernel(eta):
            partition = np.logaddexp.reduce(eta * np.arange(1, 7))
            return eta**power * np.exp(
                total * eta - count * partition + (log_base or np.zeros_like)(eta)
            )

        return integrate.quad(kernel, -30, end, points=[-1, 0], epsabs=0)[0]

    law, whole = post["eta"], mass(30, 8)
    assert law.shape == () and law.error < 1e-7
    assert post.log_evidence == pytest.approx(np.log(whole / mass(7, 2)))
    assert law.mean() == pytest.approx(mass(30, 8, 1) / whole)
    assert mass(30, 8, end=law.ppf(0.8)) / whole == pytest.approx(0.8)
    assert post.predictive().pmf(6)[0] == pytest.approx(mass(36, 9) / whole)
    assert "ConjugateLaw(custom family, lambda1=30, lambda2=8)" in repr(post)


def test_a_flat_prior_and_an_improper_posterior():
    with pm.Model():
        cj.ExponentialFamily("y", DIE, pm.Flat("eta"), observed=pm.Data("x", ROLLS))
        post = cj.posterior()
        assert (post["eta"].lambda1, post["eta"].lambda2, post.log_evidence) == (23, 6, None)
        with pytest.raises(cj.ImproperError, match="posterior of 'eta'"):
            cj.posterior(data={"x": [6, 6]})
        with pytest.raises(cj.ImproperError, match="row 1"):
            cj.posterior(data={"x": [6, 3, 6]}).loo()


NEAR_MISSES = {
    "reversed": lambda eta: (f.Beta, eta[0, ::-1]),
    "transposed": lambda eta: (f.Beta, eta.T[0]),
    "a column": lambda eta: (f.Beta, eta[:, 0]),
    "mixed": lambda eta: (f.Beta, eta[[0, 1], [0, 1]]),
    "scaled": lambda eta: (f.Beta, 2 * eta[0]),
    "another family": lambda eta: (f.VonMises, eta[0]),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_refused(name):
    with pm.Model():
        eta = cj.ConjugatePrior("eta", f.Beta, [-2.0, -3.0], 2.0, size=2)
        cj.ExponentialFamily("y", *NEAR_MISSES[name](eta), observed=[0.2, 0.6])
        with pytest.raises(cj.NotConjugateError):
            cj.posterior()


def test_stacked_vectors():
    with pm.Model():
        etas = [cj.ConjugatePrior(name, f.Normal, [1.0, 5.0], 2.0) for name in "ab"]
        cj.ExponentialFamily("y", f.Normal, pm.math.stack(etas)[GROUP], observed=ROLLS)
        post = cj.posterior()
    np.testing.assert_allclose(post["a"].lambda1, [12, 66])
    assert post.predictive().mean()[:2] == pytest.approx([12 / 4, 13 / 6])


def test_stored_statistics_know_their_family():
    def model(statistic):
        return grouped(cj.exponential_family(statistic, range(1, 7)), 7.0, 2.0, ROLLS, GROUP)

    stored = cj.summarize(model(lambda x: x), {"g": [0, 0], "x": [1, 2]})
    assert cj.posterior(model(lambda x: x), data=stored)["eta"].lambda1[0] == 10
    with pytest.raises(cj.InvalidInputError, match="ExponentialFamily"):
        cj.posterior(model(lambda x: 7 - x), data=stored)


def test_ordinary_parameters_as_deterministics():
    with pm.Model():
        eta = cj.ConjugatePrior("eta", f.Gamma, [0.5, 4.0], 2.0)
        pm.Deterministic("shape_and_rate", eta * np.array([1, -1]) + np.array([1, 0]))
        pm.Deterministic("twice", 2 * cj.ConjugatePrior("tilt", DIE, 8.0, 2.0))
        pm.Deterministic("variance", 3 * cj.InverseWishart("cov", 7.5, COV)[0, 0])
        cj.ExponentialFamily("y", f.Gamma, eta, observed=np.zeros(0))
        post = cj.posterior()
    low, high = post["eta"].interval(0.8)
    np.testing.assert_allclose(post["shape_and_rate"].ppf(0.1), [low[0] + 1, -high[1]])
    assert post["twice"].cdf(0.6) == pytest.approx(post["tilt"].cdf(0.3))
    assert post["twice"].pdf(0.6) == pytest.approx(post["tilt"].pdf(0.3) / 2)
    assert post["variance"].ppf(0.3) == pytest.approx(stats.invgamma(3.25, scale=3).ppf(0.3))
    assert post.predictive().mean().shape == (0,)


def test_raw_squares_that_cancel_are_refused():
    with pytest.raises(cj.InvalidInputError, match="too few digits"):
        cj.ConjugatePrior.dist(f.Normal, [2e9, 2e18 + 2e3], 2.0)


def test_data_outside_the_support_are_named():
    with pytest.raises(cj.InvalidInputError, match=r"'y'.*index 1 is 7"):
        cj.posterior(grouped(DIE, 7.0, 2.0, [1, 7], [0, 1]))


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning", "ignore:invalid value")
def test_a_missing_roll_has_the_predictive_law():
    with pm.Model():
        eta = cj.ConjugatePrior("eta", DIE, 7.0, 2.0)
        cj.ExponentialFamily("y", DIE, eta, observed=[6, np.nan, 4])
        post = cj.posterior()
    assert post["y_unobserved"].mean() == pytest.approx([17 / 4])


def test_too_many_dimensions_are_sampled_with_no_evidence():
    member = f.Dirichlet([2.0, 1.5, 3.0, 4.0])
    with pm.Model():
        eta = cj.ConjugatePrior("eta", f.Dirichlet, 2 * member.mean_parameters, 2.0)
        cj.ExponentialFamily("y", f.Dirichlet, eta, observed=member.sample(30, rng=1))
        with pytest.raises(cj.NotConjugateError, match="4 dimensions"):
            cj.posterior()
        draws = cj.sample(100, chains=1, random_seed=1, progressbar=False)
    assert "log_evidence" not in draws["posterior"].attrs


def test_a_random_lambda_is_sampled_with_eta_integrated_out():
    counts = np.array([3, 0, 7, 4, 1, 9])
    with pm.Model():
        eta = cj.ConjugatePrior("eta", f.Poisson, pm.Gamma("total", 3, 1), 1.5, shape=6)
        cj.ExponentialFamily("y", f.Poisson, eta, observed=counts)
        draws = cj.sample(1000, chains=2, random_seed=1, progressbar=False)
    grid = np.linspace(0.01, 20, 2000)
    weights = stats.gamma(3).pdf(grid) * stats.nbinom(grid[:, None], 0.6).pmf(counts).prod(1)
    mean = np.average(grid, weights=weights)
    sd = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
    assert abs(draws["posterior"]["total"].mean() - mean) < 5 * sd / np.sqrt(500)


def test_normal_inverse_wishart():
    rows = f.MvNormal([1.0, -2.0], COV).sample(7, rng=1)

    def build(rows):
        with pm.Model() as model:
            cov = cj.InverseWishart("cov", 4.5, COV)
            pm.MvNormal("y", pm.MvNormal("mu", [0, 1], cov / 0.5), cov, observed=rows)
        return model

    post, gap = cj.posterior(build(rows)), rows.mean(0) - [0, 1]
    psi = COV + 6 * np.cov(rows.T) + 0.5 * 7 / 7.5 * np.outer(gap, gap)
    centre = [0, 1] + 7 / 7.5 * gap
    assert post["cov"].nu == pytest.approx(11.5)
    np.testing.assert_allclose(post["cov"].Psi, psi)
    density = post["cov"].logpdf(COV) + stats.multivariate_normal(centre, COV / 7.5).logpdf([1, 0])
    joint = log_joint(build(rows), cov=COV, mu=np.array([1.0, 0.0]))
    assert joint - density == pytest.approx(post.log_evidence)
    student = stats.multivariate_t(centre, psi * 8.5 / 7.5 / 10.5, 10.5)
    np.testing.assert_allclose(post.predictive().logpdf(rows), student.logpdf(rows))
    without = cj.posterior(build(rows[1:])).log_evidence
    assert post.loo().elpd_i[0] == pytest.approx(post.log_evidence - without)


def test_the_von_mises_location():
    angles = np.array([3.0, -2.9, 2.4, -3.1])
    with pm.Model() as model:
        pm.VonMises("y", pm.VonMises("mu", 2.0, 0.7), 3.0, observed=angles)
    post = cj.posterior(model)
    resultant = 0.7 * np.exp(2j) + 3 * np.exp(1j * angles).sum()
    assert post["mu"].kappa * np.exp(1j * post["mu"].mu) == pytest.approx(resultant)
    assert log_joint(model, mu=1.0) - post["mu"].logpdf(1.0) == pytest.approx(post.log_evidence)
