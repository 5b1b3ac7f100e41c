"""The generic likelihood and prior, and the inverse Wishart, as PyMC itself sees them."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import conjugacy as cj
from conjugacy import families as f
from conjugacy.graph.ops.transforms import natural_transform

pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")

COV = np.array([[2.0, 0.6], [0.6, 1.0]])
DIE = cj.exponential_family(statistic=lambda x: x, support=range(1, 7))
MEMBERS = [
    f.Bernoulli(0.3),
    f.Binomial(5, 0.3),
    f.Categorical([0.2, 0.5, 0.3]),
    f.Multinomial(6, [0.2, 0.5, 0.3]),
    f.Poisson(2.5),
    f.Geometric(0.3),
    f.NegativeBinomial(2.5, 0.4),
    f.Exponential(1.7),
    f.Gamma(2.5, 1.5),
    f.InverseGamma(4.5, 1.5),
    f.Beta(2.5, 1.5),
    f.Dirichlet([2.0, 1.5, 3.0, 4.0]),
    f.Normal(1.0, 2.0),
    f.LogNormal(0.3, 0.5),
    f.MvNormal([1.0, -2.0], COV),
    f.Wishart(5.0, COV),
    f.InverseWishart(7.0, COV),
    f.VonMises(1.0, 2.0),
    f.Gamma.given(beta=2.0).from_natural([1.5]),
    DIE.from_natural([0.3]),
    cj.exponential_family(np.sqrt, (0, np.inf)).from_natural([-1.5]),
]


def natural(member):
    return member.natural.squeeze()


def evaluate(outputs, inputs=(), *values):
    return pytensor.function(list(inputs), outputs, mode="FAST_COMPILE")(*values)


@pytest.mark.parametrize("member", MEMBERS, ids=lambda member: member.family.name)
def test_the_likelihood_has_the_family_s_density_and_score(member):
    x, family = member.sample(3, rng=1), member.family
    eta = pt.tensor(shape=natural(member).shape)
    logp = pm.logp(cj.ExponentialFamily.dist(family, eta, size=3), x)
    value, score = evaluate([logp, pt.grad(logp.sum(), eta)], [eta], natural(member))
    np.testing.assert_allclose(value, member.logpdf(x))
    expected = (family.statistic(x) - member.mean_parameters).sum(0)
    np.testing.assert_allclose(score, expected.squeeze(), atol=1e-9)
    draws = pm.draw(
        cj.ExponentialFamily.dist(family, natural(member), size=4000), 1, 2, mode="FAST_COMPILE"
    )
    assert np.all(abs(draws.mean(0) - member.mean()) < 5 * member.std() / np.sqrt(4000))


@pytest.mark.parametrize("member", MEMBERS, ids=lambda member: member.family.name)
def test_the_transform_maps_onto_the_natural_domain(member):
    family, transform, eta = member.family, natural_transform(member.family), natural(member)
    spread = np.random.default_rng(0).normal(0, 1.5, (50, *eta.shape))
    if transform is None:
        assert family.in_domain(10 * spread.reshape(50, -1)).all()
        return
    value = pt.tensor(shape=eta.shape)
    assert family.in_domain(evaluate(transform.backward(pt.constant(spread))).reshape(50, -1)).all()
    np.testing.assert_allclose(
        evaluate(transform.backward(transform.forward(pt.constant(eta)))), eta
    )
    back = pytensor.function([value], transform.backward(value), mode="FAST_COMPILE")
    steps = 1e-6 * np.eye(eta.size).reshape(-1, *eta.shape)
    at = np.asarray(spread[0])
    slopes = [np.ravel(back(at + h) - back(at - h)) / 2e-6 for h in steps]
    volume = evaluate(transform.log_jac_det(pt.constant(at)))
    assert volume == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-6)


def test_a_bernoulli_s_prior_is_a_beta_with_its_jacobian():
    p = 0.3
    logp = pm.logp(cj.ConjugatePrior.dist(f.Bernoulli, 2.0, 7.0), np.log(p / (1 - p)))
    assert evaluate(logp) == pytest.approx(stats.beta(2, 5).logpdf(p) + np.log(p * (1 - p)))


@pytest.mark.parametrize("family", [f.Poisson, DIE])
def test_a_random_lambda_has_its_normaliser_and_its_gradient(family):
    both = pt.vector()
    logp = pm.logp(cj.ConjugatePrior.dist(family, both[0], both[1]), 0.4)
    function = pytensor.function([both], [logp, pt.grad(logp, both)], mode="FAST_COMPILE")

    def exact(lambdas):
        return f.ConjugateLaw(family, *lambdas).logpdf(0.4)

    at = np.array([7.0, 2.5])
    slopes = [(exact(at + h) - exact(at - h)) / 2e-5 for h in 1e-5 * np.eye(2)]
    assert function(at)[0] == pytest.approx(exact(at))
    np.testing.assert_allclose(function(at)[1], slopes, rtol=1e-5)


def test_lambdas_that_are_refused():
    with pytest.raises(cj.ImproperError, match="improper"):
        cj.ConjugatePrior.dist(DIE, 13.0, 2.0)
    with pytest.raises(cj.InvalidInputError, match="random λ needs the prior's normaliser"):
        cj.ConjugatePrior.dist(f.Dirichlet, [-4.0] * 4, pm.Uniform.dist(1, 2))
    with pytest.raises(cj.InvalidInputError, match="must end in 2"):
        cj.ConjugatePrior.dist(f.Gamma, 1.0, 2.0)
    with pm.Model():
        cj.ConjugatePrior("eta", DIE, pm.Data("total", 13.0), 2.0)
        with pytest.raises(cj.ImproperError, match="prior of 'eta'"):
            cj.posterior()


def test_the_inverse_wishart_is_scipy_s():
    law, x = stats.invwishart(8.5, COV), np.array([[1.0, 0.2], [0.2, 0.5]])
    assert evaluate(pm.logp(cj.InverseWishart.dist(8.5, COV), x)) == pytest.approx(law.logpdf(x))
    assert evaluate(pm.logp(cj.InverseWishart.dist(8.5, COV), -x)) == -np.inf
    batch = cj.InverseWishart.dist([8.5, 12.0], COV, size=(4000, 2))
    draws = pm.draw(batch, random_seed=1, mode="FAST_COMPILE")[:, 0]
    assert np.all(abs(draws.mean(0) - law.mean()) < 5 * np.sqrt(law.var() / 4000))


def agrees_with_nuts(model):
    post = cj.posterior(model)
    draws = pm.sample(1500, chains=2, cores=1, model=model, random_seed=1, progressbar=False)
    assert draws["sample_stats"]["diverging"].mean() < 0.01
    for name, law in post.items():
        values = draws["posterior"][name]
        error = az.mcse(draws, var_names=[name])[name].values
        assert np.all(abs(values.mean(("chain", "draw")).values - law.mean()) < 5 * error)
    assert cj.check(draws, model).passed
    return draws


def test_nuts_samples_a_user_s_family_and_a_gamma_and_predicts_from_them():
    with pm.Model() as model:
        eta = cj.ConjugatePrior("eta", DIE, lambda1=7.0, lambda2=2.0, shape=2)
        cj.ExponentialFamily("rolls", DIE, eta[[0, 1, 1, 0, 1]], observed=[6, 2, 1, 5, 3])
        both = cj.ConjugatePrior("both", f.Gamma, [0.5, 4.0], 2.0)
        cj.ExponentialFamily("waits", f.Gamma, both, observed=f.Gamma(3, 2).sample(12, rng=1))
        prior = pm.sample_prior_predictive(50, random_seed=1)["prior_predictive"]
        predicted = pm.sample_posterior_predictive(
            agrees_with_nuts(model), random_seed=2, progressbar=False
        )
    assert set(np.unique(prior["rolls"])) == set(range(1, 7))
    rolls, law = predicted["posterior_predictive"]["rolls"], cj.posterior(model).predictive("rolls")
    assert np.all(abs(rolls.mean(("chain", "draw")) - law.mean()) < 5 * law.std() / np.sqrt(1500))


@pytest.mark.long
def test_nuts_samples_covariance_matrices():
    rows = f.MvNormal([1.0, -2.0], COV).sample(15, rng=1)
    with pm.Model() as model:
        cov = cj.InverseWishart("cov", 4.5, COV)
        pm.MvNormal("y", pm.MvNormal("mu", [0, 1], 3 * cov), cov, observed=rows)
        eta = cj.ConjugatePrior("eta", f.MvNormal, [1.0, 0.0, 4.0, 0.5, 3.0], 2.0)
        cj.ExponentialFamily("z", f.MvNormal, eta, observed=rows)
    agrees_with_nuts(model)


@pytest.mark.long
def test_nuts_samples_a_free_variable_of_a_user_s_family():
    member = MEMBERS[-1]
    with pm.Model() as model:
        cj.ExponentialFamily("x", member.family, natural(member))
    agrees_with_nuts(model)
