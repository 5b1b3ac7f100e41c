"""Models with scales, ridges, change points and missing values."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import special, stats

import conjugacy as cj
from tests.checking.helpers import arrays_of, failed_tests, tree
from tests.zoo import COLLAPSED, EXACT, LOOKALIKES

SHAPE = (2, 1000)
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
ZOO = EXACT | COLLAPSED | LOOKALIKES


def sample(model, draws=1000, seed=0):
    return cj.sample(draws, chains=2, model=model, random_seed=seed, quiet=True)


def eight_schools():
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 1, 5), pm.HalfCauchy("tau", 5)
        pm.Normal("y", pm.Normal("theta", mu, tau, shape=8), ERRORS, observed=EFFECTS)
    return model


def schools_given(tau, rng):
    """By the textbook's formulae; with the log marginal likelihood of tau."""
    weight = 1 / (ERRORS**2 + tau[..., None] ** 2)
    precision = weight.sum(-1) + 1 / 25
    centre = (weight @ EFFECTS + 1 / 25) / precision
    squares = weight @ EFFECTS**2 - precision * centre**2
    log_likelihood = 0.5 * (np.log(weight).sum(-1) - np.log(precision) - squares)
    mu = rng.normal(centre, precision**-0.5)
    shrinkage = ERRORS**2 * weight
    mean = shrinkage * mu[..., None] + (1 - shrinkage) * EFFECTS
    theta = rng.normal(mean, tau[..., None] * np.sqrt(shrinkage))
    return {"mu": mu, "tau": tau, "theta": theta}, log_likelihood


def right_taus(rng):
    grid = stats.halfcauchy(scale=5).ppf((np.arange(100_000) + 0.5) / 100_000)
    return rng.choice(grid, SHAPE, p=special.softmax(schools_given(grid, rng)[1]))


def test_the_scale_of_eight_schools_is_covered():
    rng, model = np.random.default_rng(0), eight_schools()
    assert cj.check(tree(**schools_given(right_taus(rng), rng)[0]), model).passed
    for tau in (rng.uniform(30, 40, SHAPE), 1.3 * right_taus(rng), np.maximum(right_taus(rng), 1)):
        tests = cj.check(tree(**schools_given(tau, rng)[0]), model).tests
        assert not tests[tests["variable"] == "tau"]["passed"].all()
        assert tests[tests["against"] == "joint Normal given tau"]["passed"].all()


def test_variables_that_do_not_belong_together_fail():
    rng = np.random.default_rng(1)
    draws = schools_given(right_taus(rng), rng)[0]
    report = cj.check(tree(**draws | {"tau": right_taus(rng)}), eight_schools())
    assert report.verdict == "failed"
    assert report.tests[report.tests["against"].str.contains("marginal")]["passed"].all()


def test_without_the_scale_the_rest_is_compared_but_not_passed():
    rng = np.random.default_rng(2)
    draws = schools_given(right_taus(rng), rng)[0]
    report = cj.check(tree(mu=draws["mu"], theta=draws["theta"]), eight_schools())
    assert report.verdict == "incomplete" and "tau" in report.unchecked["theta"]
    assert cj.check(tree(mu=draws["mu"] + 1), eight_schools()).verdict == "failed"


@pytest.mark.parametrize(("direction", "size"), [([1, 1], 1.0), ([1, 1], 0.2), ([1, -1], 0.01)])
def test_a_shift_along_or_across_a_ridge(direction, size):
    cov = np.array([[1, 0.999], [0.999, 1]])
    with pm.Model() as model:
        a = pm.Normal("a", 1, 1)
        pm.Normal("y", pm.Normal("b", 0.999 * a, np.sqrt(1 - 0.999**2)), 1e6, observed=0.0)
    x = np.random.default_rng(3).multivariate_normal([1, 0.999], cov, SHAPE)
    assert cj.check(tree(a=x[..., 0], b=x[..., 1]), model).passed
    x += size * np.array(direction)
    assert cj.check(tree(a=x[..., 0], b=x[..., 1]), model).verdict == "failed"


def test_a_missed_mode_fails():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0.1, 3) ** 2, 0.5, observed=[9.0, 9.4])
    right = sample(model)
    assert cj.check(right, model).passed
    assert cj.check(tree(x=np.abs(arrays_of(right)["x"])), model).verdict == "failed"


def test_the_correlation_of_a_remainder_is_tested():
    with pm.Model() as model:
        a, b = pm.HalfNormal("a", 3), pm.HalfNormal("b", 2)
        pm.StudentT("y", nu=4, mu=a + b, observed=[3.0, 4.1, 3.6])
    draws = arrays_of(sample(model))
    assert cj.check(tree(**draws), model).passed
    tests = cj.check(tree(a=draws["a"], b=draws["b"][::-1]), model).tests
    assert set(tests["against"][~tests["passed"]]) == {"joint law by quadrature"}


def test_a_change_point_is_enumerated():
    counts, rng = np.array([4, 5, 2, 4, 3, 1, 2, 0, 1, 2]), np.random.default_rng(4)
    with pm.Model() as model:
        change, rate = pm.DiscreteUniform("change", 1, 9), pm.Gamma("rate", 2, 1, shape=2)
        pm.Poisson("y", pm.math.switch(np.arange(10) < change, rate[0], rate[1]), observed=counts)
    at = np.arange(1, 10)
    alpha = 2 + np.column_stack([counts.cumsum()[:-1], counts.sum() - counts.cumsum()[:-1]])
    beta = 1 + np.column_stack([at, 10 - at])
    weights = special.softmax((special.gammaln(alpha) - alpha * np.log(beta)).sum(1))

    def check(p):
        chosen = rng.choice(9, SHAPE, p=p / p.sum())
        return cj.check(
            tree(change=at[chosen], rate=rng.gamma(alpha[chosen], 1 / beta[chosen])), model
        )

    assert check(weights).passed
    assert ("change", "spread") in failed_tests(check(np.sqrt(weights)))


def test_settings_that_the_data_rule_out():
    with pm.Model() as model:
        pm.Binomial("y", pm.DiscreteUniform("n", 1, 12), pm.Beta("p", 2, 3), observed=[3, 5, 4])
    draws = arrays_of(sample(model))
    assert cj.check(tree(**draws), model).passed
    draws["n"][0, 0] = 4
    assert "data impossible" in cj.check(tree(**draws), model).reasons[0]


def test_a_prior_with_no_named_marginals():
    with pm.Model() as model:
        pm.Normal("x", pm.StudentT("m", 3), pm.HalfCauchy("s", 1), shape=3)
    draws = arrays_of(sample(model))
    assert cj.check(tree(**draws), model).passed
    assert cj.check(tree(**draws | {"s": 1.4 * draws["s"]}), model).verdict == "failed"


def test_rounding_noise_in_far_tails_does_not_spoil_quadrature():
    counts = np.random.default_rng(9).multinomial(12, [0.2, 0.3, 0.5], 20)
    with pm.Model() as model:
        a = pm.Dirichlet("base", [1.0, 2, 3]) * pm.LogNormal("strength", 1, 1)
        pm.DirichletMultinomial("y", 12, a, observed=counts)
    assert cj.check(sample(model), model).passed


@pytest.mark.parametrize(("family", "size"), [(pm.Normal, 0), (pm.ZeroSumNormal, 1)])
def test_a_variable_with_no_freedom(family, size):
    with pm.Model() as model:
        family("none", shape=size)
        pm.Normal("y", pm.Normal("mu", 1, 2), observed=[0.3])
    assert cj.check(sample(model), model).passed


def test_missing_values_follow_their_parents():
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.Normal("y", pm.Normal("mu", 1, 3), 1, observed=[0.5, np.nan, np.nan])
    draws = arrays_of(sample(model))
    assert cj.check(tree(**draws), model).passed
    report = cj.check(tree(**draws | {"y_unobserved": draws["y_unobserved"][::-1]}), model)
    assert ("y_unobserved", "spread") in failed_tests(report)


def test_a_large_remainder_is_judged_along_lines():
    model = COLLAPSED["centred_with_noise_by_group"]()
    draws = arrays_of(sample(model))
    report = cj.check(tree(**draws), model)
    assert report.passed and report.evidence["sigma"] == ["density along lines"] and report.unseen
    tests = cj.check(tree(**draws | {"sigma": 1.15 * draws["sigma"]}), model).tests
    assert not tests[tests["variable"] == "sigma"]["passed"].all()


def test_a_large_remainder_with_conjugate_conditionals_passes():
    y = np.random.default_rng(5).normal(2, [1, 2, 3, 1, 2], (12, 5))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 1, 4), tau=pm.Gamma("tau", 2, 3, shape=5), observed=y)
    draws = arrays_of(sample(model))
    report = cj.check(tree(**draws), model)
    assert report.passed and "Gamma given mu" in set(report.tests["against"])
    assert cj.check(tree(**draws | {"tau": 1.1 * draws["tau"]}), model).verdict == "failed"


def test_a_model_that_cannot_be_read_is_no_pass():
    with pm.Model():
        batch = pm.Minibatch(np.arange(10.0), batch_size=2)
        pm.Normal("y", pm.Normal("x"), observed=batch, total_size=10)
        report = cj.check(tree(x=np.random.default_rng(6).normal(size=SHAPE)))
    assert report.verdict == "incomplete" and report.tests.empty and "x" in report.unchecked


@pytest.mark.parametrize("name", ZOO)
def test_draws_of_each_model_pass_and_biased_ones_fail(name):
    model = ZOO[name]()
    draws = arrays_of(sample(model, 500))
    report = cj.check(tree(**draws), model)
    assert report.passed and "No derived law" not in repr(report), report
    # Leaving out the draws in which one element is lowest keeps them all in the support.
    last = draws[model.free_RVs[-1].name].reshape(1000, -1)[:, 0]
    kept = np.sort(np.argsort(last)[300:])
    biased = {key: x.reshape(1, 1000, *x.shape[2:])[:, kept] for key, x in draws.items()}
    assert cj.check(tree(**biased), model).verdict == "failed"


def test_nuts_passes_on_every_kind_of_law():
    rng = np.random.default_rng(7)
    with pm.Model() as model:
        pm.VonMises("angle", pm.VonMises("direction", 0.5, 1), 2, observed=[0.2, 1.1, -0.4])
        pm.Uniform("size", 0, pm.Pareto("bound", 2, 3), observed=[0.5, 2.5, 1.0])
        pm.Categorical("kind", pm.Dirichlet("p", [1.0, 2, 3]), observed=[0, 0, 2, 1])
        mu = pm.Normal("mu", 1, 3, shape=2)
        pm.Normal("y", mu, pm.HalfNormal("sigma", 2), observed=rng.normal(size=(6, 2)))
        idata = pm.sample(1000, chains=2, cores=1, random_seed=0, quiet=True, target_accept=0.9)
    report = cj.check(idata, model)
    assert report.passed and report.divergences is not None, report


def own_families():
    die = cj.exponential_family(statistic=lambda x: x, support=range(1, 7))
    with pm.Model() as model:
        eta = cj.ConjugatePrior("eta", die, lambda1=7.0, lambda2=2.0)
        cj.ExponentialFamily("rolls", die, eta, observed=[1, 4, 5, 6, 6])
        cov = cj.InverseWishart("cov", 5, np.array([[2.0, 0.5], [0.5, 1.0]]))
        pm.MvNormal("y", np.zeros(2), cov, observed=[[0.3, -1.0], [1.2, 0.4], [-2.0, -0.7]])
    return model


@pytest.mark.parametrize("name", ["eta", "cov"])
def test_the_generic_prior_and_the_inverse_wishart(name):
    model = own_families()
    draws = arrays_of(sample(model))
    assert cj.check(tree(**draws), model).passed
    report = cj.check(tree(**draws | {name: 1.25 * draws[name]}), model)
    assert {variable for variable, _ in failed_tests(report)} == {name}


@pytest.mark.long
@pytest.mark.parametrize("build", [own_families, EXACT["normal_wishart_by_group"]])
def test_nuts_passes_on_matrices_and_the_generic_prior(build):
    model = build()
    assert cj.check(pm.sample(model=model, chains=2, random_seed=0, quiet=True), model).passed


@pytest.mark.long
def test_false_alarms_and_power_with_a_remainder():
    rng, model, repeats = np.random.default_rng(8), eight_schools(), 400
    alarms = caught = 0
    for repeat in range(repeats):
        draws = schools_given(right_taus(rng), rng)[0]
        alarms += not cj.check(tree(**draws), model).passed
        if repeat % 4 == 0:
            draws["theta"][..., 2] += 0.2 * draws["theta"][..., 2].std()
            caught += cj.check(tree(**draws), model).verdict == "failed"
    print(f"{alarms} false alarms of {repeats}; caught {caught} of {repeats // 4}")
    assert alarms <= 0.01 * repeats and caught >= 0.95 * repeats / 4


def test_single_precision_draws_that_pile_up_at_one_pass_beside_a_remainder():
    with pytensor.config.change_flags(floatX="float32"), pm.Model() as model:
        pm.Bernoulli("b", pm.Beta("p", 0.01, 0.01), observed=[1, 1])
        pm.Normal("y", pm.Normal("a"), pm.HalfNormal("s"), observed=[0.3, -1.2, 0.8, 2.0])
        assert cj.check(cj.sample(random_seed=0), model).passed


def test_draws_that_never_enter_the_neck_fail():
    rng = np.random.default_rng(10)
    taus = np.concatenate([right_taus(rng), right_taus(rng)]).ravel()
    kept = taus[taus > np.quantile(taus, 0.01)][:2000].reshape(SHAPE)
    report = cj.check(tree(**schools_given(kept, rng)[0]), eight_schools())
    assert ("tau", "tails") in failed_tests(report) and "lowest" in " ".join(report.reasons)


def test_draws_in_a_mode_without_mass_fail():
    with pm.Model() as model:
        a, b = pm.Normal("a", 1, 2, shape=4), pm.Normal("b", 1, 2, shape=4)
        pm.Normal("y", a * b, 0.3, observed=np.full(4, 100.0))
    rng = np.random.default_rng(11)

    def check(grid):
        spread = np.sqrt(4 * grid**2 + 0.09)
        mass = special.softmax(stats.norm(1, 2).logpdf(grid) + stats.norm(grid, spread).logpdf(100))
        a = rng.choice(grid, (*SHAPE, 4), p=mass)
        precision = 0.25 + a * a / 0.09
        return cj.check(
            tree(a=a, b=rng.normal((0.25 + 100 * a / 0.09) / precision, precision**-0.5)), model
        )

    assert check(np.linspace(-25, 25, 200_000)).passed
    assert "balance between modes" in check(np.linspace(-25, 0, 100_000)).reasons[0]
