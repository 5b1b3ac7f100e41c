"""The generic conjugate prior: closed forms against quadrature, and both against Bayes' rule."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import conjugacy as cj
from conjugacy import families as f
from conjugacy.families import ConjugateLaw

die = cj.exponential_family(statistic=lambda x: x, support=range(1, 7))
ramp = cj.exponential_family(lambda x: x, (0, 1))
own_gamma = cj.exponential_family(lambda x: (np.log(x), x), (0, np.inf))

NAMED = [
    f.Bernoulli(0.3),
    f.Binomial(7, 0.3),
    f.Categorical([0.2, 0.3, 0.5]),
    f.Multinomial(4, [0.2, 0.3, 0.5]),
    f.Poisson(3),
    f.Geometric(0.3),
    f.NegativeBinomial(2.5, 0.3),
    f.Exponential(2),
    f.Normal(1, 2),
    f.LogNormal(0.5, 0.3),
    f.Gamma.from_natural(-2, alpha=3),
    f.InverseGamma.from_natural(-2, alpha=6),
    f.Normal.from_natural(0.4, sigma=2),
    f.Normal.from_natural(-0.4, mu=2),
]
NUMERICAL = [
    f.Gamma(3, 2),
    f.Gamma.from_natural(2, beta=3),
    f.InverseGamma(4, 2),
    f.Beta(2, 5),
    f.VonMises(1, 2),
    die.from_mean(4.5),
    ramp.from_mean(0.3),
]


def prior_about(member, count=3.5):
    return ConjugateLaw(member.family, count * member.mean_parameters, count)


def assert_mean(draws, expected):
    error = draws.std(axis=0) / np.sqrt(len(draws))
    assert np.all(np.abs(draws.mean(axis=0) - expected) <= 4.5 * error)


def name_of(member):
    return str(member.family)


@pytest.mark.parametrize("member", NAMED, ids=name_of)
def test_named_equivalent_agrees_with_quadrature(member):
    named = prior_about(member)
    numerical = ConjugateLaw(
        member.family, **named.parameters, log_base=lambda eta: 0 * eta[..., 0]
    )
    assert abs(numerical.log_normalizer() - named.log_normalizer()) <= numerical.error + 1e-12
    assert numerical.error < 1e-6
    for read in (
        lambda law: law.mean(),
        lambda law: law.var(),
        lambda law: law.ppf(0.1),
        lambda law: law.cdf(named.mean()),
        lambda law: law.log_normalizer_gradient()[1],
        lambda law: law.predictive().logpdf(member.sample(4, rng=0)),
    ):
        assert_allclose(read(numerical), read(named), rtol=1e-6, atol=1e-7)
    members = member.family.from_natural(named.sample(20_000, rng=0))
    for name, law in named.ordinary.items():
        assert_mean(getattr(members, name) <= law.ppf(0.3), 0.3)


@pytest.mark.parametrize("member", NAMED + NUMERICAL, ids=name_of)
def test_bayes_identity_draws_and_predictive(member):
    prior, x = prior_about(member), member.sample(12, rng=0)
    posterior = prior.update(x)
    eta = posterior.sample(4000, rng=0)
    assert_mean(eta, posterior.mean())
    assert_mean((eta - posterior.mean()) ** 2, posterior.var())
    assert_mean(eta <= posterior.ppf(0.2), 0.2)

    members = member.family.from_natural(eta[:200])
    joint = prior.logpdf(eta[:200]) + members.logpdf(x[:, None]).sum(axis=0)
    assert_allclose(joint - posterior.logpdf(eta[:200]), prior.log_evidence(x), rtol=1e-9)

    predictive = posterior.predictive()
    assert_allclose(predictive.logpdf(x[0]), posterior.log_evidence(x[:1]), atol=1e-7)
    new = predictive.sample(1000, rng=1)
    if member.family == f.LogNormal.given():  # the exponential of a Student-t
        assert predictive.mean() == np.inf
    elif member.family != f.InverseGamma.given():  # whose mean is infinite for any alpha below 1
        assert_mean(new, predictive.mean())
    if not member.event_shape:
        median = predictive.median()
        assert_mean(new <= median, predictive.cdf(median))


def test_bernoulli_prior_carries_the_jacobian():
    posterior = ConjugateLaw(f.Bernoulli, 2, 5).update([1, 1, 0, 1])
    assert repr(posterior.ordinary["p"]) == "Beta(alpha=5, beta=4)"


def test_multivariate_normal_prior_is_normal_inverse_wishart():
    member = f.MvNormal([1, -2], [[2, 0.6], [0.6, 0.5]])
    prior, x = prior_about(member), np.array([0.3, -1.0])
    eta = prior.sample(40_000, rng=0)
    assert_mean(eta, prior.mean())
    assert_mean((eta - prior.mean()) ** 2, prior.var())
    assert_mean(member.family.log_partition(eta), -prior.log_normalizer_gradient()[1])
    student = stats.multivariate_t(member.mu, member.cov * 4.5 / 6.5, df=6.5)
    assert_allclose(prior.predictive().logpdf(x), student.logpdf(x))
    drawn = member.family.from_natural(eta[0])
    joint = stats.invwishart(7.5, 3.5 * member.cov).logpdf(drawn.cov)
    joint += stats.multivariate_normal(member.mu, drawn.cov / 3.5).logpdf(drawn.mu)
    assert_allclose(prior.logpdf(eta[0]), joint + np.log(4 * np.linalg.det(drawn.cov) ** 4))


@pytest.mark.parametrize("count", [0.05, 4, 1e5])
def test_gamma_prior_against_one_dimensional_integral(count):
    prior = prior_about(f.Gamma(3, 2), count)
    log_sum, total = prior.lambda1

    def log_marginal(a):  # the rate is integrated in closed form
        shape = a * count + 1
        own = (a - 1) * log_sum - count * special.gammaln(a)
        return own + special.gammaln(shape) - shape * np.log(total) - prior.log_normalizer()

    def mass_below(end):
        inner = [a for a in (2.8, 3, 3.2) if a < end]
        return integrate.quad(lambda a: np.exp(log_marginal(a)), 0, end, points=inner or None)[0]

    assert_allclose(mass_below(3 + 200 / count + 50 / count**0.5), 1, atol=1e-7)
    assert_allclose(mass_below(prior.ppf(0.3)[0] + 1), 0.3, atol=1e-6)


def test_own_family_has_the_built_in_familys_prior():
    known = prior_about(f.Gamma(3, 2), 8)
    ours = ConjugateLaw(own_gamma, **known.parameters)
    assert_allclose(ours.log_normalizer(), known.log_normalizer(), atol=1e-6)
    assert_allclose(ours.mean(), known.mean(), rtol=1e-6)


def test_three_dimensions_and_the_limit():
    named = prior_about(f.Categorical([0.1, 0.2, 0.3, 0.4]), 30)
    assert abs(named.integral().rule().log_total - named.log_normalizer()) < 1e-5
    prior = prior_about(f.Dirichlet([2, 3, 4]), 20)
    assert_mean(prior.sample(4000, rng=0), prior.mean())
    large = prior_about(f.Dirichlet([2, 3, 4, 5]))
    assert np.isfinite(large.log_kernel([1, 1, 1, 1]))
    with pytest.raises(NotImplementedError, match="at most 3"):
        large.mean()


def test_base_measure_makes_a_flat_lambda_proper():
    prior = ConjugateLaw(die, 0, 0, log_base=lambda eta: -((eta - 0.3) ** 2) / 8)
    assert_allclose([prior.mean()[0], prior.var()[0]], [0.3, 4])
    cauchy = ConjugateLaw(die, 0, 0, log_base=lambda eta: -np.log1p(eta**2))
    assert_allclose(cauchy.log_normalizer(), np.log(np.pi))
    assert np.isnan(cauchy.mean())
    assert cauchy.var() == np.inf


def test_batches_of_lambda():
    for family, x in ((die, [1, 6, 5, 2]), (f.Poisson, [1, 6, 5, 2])):
        prior = ConjugateLaw(family, 7, 2)
        both, second = prior.update(x, groups=[0, 1, 1, 0]), prior.update([6, 5])
        assert both.sample(3, rng=0).shape == (3, 2, 1)
        assert_allclose(both.ppf(0.2)[1], second.ppf(0.2))
        assert_allclose(both[1].mean(), second.mean())
        assert_allclose(both.predictive().pmf([[2], [7]])[:, 1], second.predictive().pmf([2, 7]))


@pytest.mark.parametrize(
    ("family", "lambda1", "lambda2"),
    [
        (f.Bernoulli, 2, 2),
        (f.Poisson, 0, 1),
        (f.Exponential, 1, -1),
        (f.Normal, [2, 1], 2),
        (f.Gamma, [1, 1], 1),
        (f.Gamma, [0, 1], 1),
        (f.Gamma, [0, 0], 0),
        (f.Beta, [-0.1, -0.1], 1),
        (f.VonMises, [1, 1], 1),
        (f.VonMises, [0, 0], 0),
        (die, 12, 2),
        (die, 13, 2),
        (die, 0, 0),
        (die, -3.5, -1),
        (ramp, 0, 0),
        (ramp, 1, 1),
        (cj.exponential_family(lambda x: (x, 1 - x), range(2)), [1, 2], 3),
    ],
    ids=str,
)
def test_improper_lambda_is_refused(family, lambda1, lambda2):
    assert not ConjugateLaw.is_proper(family, lambda1, lambda2)
    with pytest.raises(cj.ImproperError, match="improper"):
        ConjugateLaw(family, lambda1, lambda2)


def test_proper_without_pseudo_rows():
    assert_allclose(ConjugateLaw(f.Gamma, [-2, 3], 0).mean(), [-0.5, -1 / 3], rtol=1e-7)


@pytest.mark.parametrize(("mu", "count"), [(5, 1), (100, 1), (100, 5), (1e4, 1000)])
def test_quantiles_along_a_straight_ridge(mu, count):
    prior = prior_about(f.Normal(mu, 1), count)
    rule = prior.integral().rule()
    assert abs(rule.log_total - prior.log_normalizer()) <= rule.error
    assert_mean(prior.sample(100_000, rng=0) <= prior.ppf(0.2), 0.2)
