import numpy as np
import pytest
from scipy import integrate, stats

import conjugacy as cj
from conjugacy.families import Gamma, Integers

LINE, POSITIVE = (-np.inf, np.inf), (0, np.inf)


def powers(k):
    return lambda x: [x**i for i in range(1, k + 1)]


@pytest.mark.parametrize("method", ["newton", "descent"])
def test_mean_and_variance_give_the_normal(method):
    fit = cj.maxent(powers(2), [1.5, 6.25], method, support=LINE)
    np.testing.assert_allclose(fit.natural, [1.5 / 4, -1 / 8], rtol=1e-6)
    assert fit.entropy == pytest.approx(stats.norm(1.5, 2).entropy())
    assert fit.cdf(0.0) == pytest.approx(stats.norm(1.5, 2).cdf(0))
    assert fit.trace.error[-1] < 1e-7 < fit.trace.error[0]


@pytest.mark.parametrize(
    "features, targets, options, law",
    [
        (powers(1), [2.5], {"support": POSITIVE}, stats.expon(0, 2.5)),
        (powers(2), [1e3, 1e6 + 1], {"support": LINE}, stats.norm(1e3)),
        (np.abs, [0.7], {"support": LINE}, stats.laplace(0, 0.7)),
        (powers(1), [3], {"support": LINE, "base": stats.norm(0, 2)}, stats.norm(3, 2)),
        (powers(1), [3], {"support": Integers(0, np.inf)}, stats.geom(0.25, loc=-1)),
        (
            powers(1),
            [3],
            {"support": Integers(0, np.inf), "base": stats.poisson(1)},
            stats.poisson(3),
        ),
        (lambda x: [x, 2 * x], [2, 4], {"support": POSITIVE}, stats.expon(0, 2)),
        # These lie on the edge of the natural domain.
        (powers(2), [1, 2], {"support": POSITIVE}, stats.expon()),
        (powers(3), [1, 2, 4], {"support": LINE}, stats.norm(1)),
        (powers(4), [0, 1, 0, 3], {"support": LINE}, stats.norm()),
    ],
)
def test_known_maximisers(features, targets, options, law):
    fit, x = cj.maxent(features, targets, **options), law.ppf([0.1, 0.5, 0.9])
    np.testing.assert_allclose(fit.cdf(x), law.cdf(x), atol=1e-6)


@pytest.mark.parametrize(
    "targets, support",
    [([0, 1, 0, 2], LINE), ([0, 1, 0.5, 3.5], LINE), ([1, 1.95], POSITIVE), ([0.3, 0.25], (0, 1))],
)
def test_moments_by_independent_integration(targets, support):
    fit = cj.maxent(powers(len(targets)), targets, support=support)
    for power, target in enumerate([1, *targets]):
        moment = integrate.quad(lambda x, power=power: x**power * fit.pdf(x), *support)[0]
        assert moment == pytest.approx(target, abs=1e-7)


def test_maximum_entropy_is_maximum_likelihood():
    rows = np.random.default_rng(0).gamma(2.5, 3, 500)
    fit, likeliest = cj.maxent([np.log, lambda x: x], data=rows, support=POSITIVE), Gamma.fit(rows)
    np.testing.assert_allclose(fit.logpdf(rows), likeliest.logpdf(rows), atol=1e-7)
    assert fit.log_likelihood == pytest.approx(likeliest.log_likelihood)


def test_a_box():
    def features(x):
        return [x[0], x[1], x[0] ** 2, x[1] ** 2, x[0] * x[1]]

    fit = cj.maxent(features, [1, 0, 3, 1, 0.6], support=[LINE, LINE])
    law = stats.multivariate_normal([1, 0], [[2, 0.6], [0.6, 1]])
    assert fit.logpdf([0.3, -1]) == pytest.approx(law.logpdf([0.3, -1]), abs=1e-6)


@pytest.mark.parametrize(
    "targets, support",
    [
        ([0], LINE),
        ([0, 1, 0.5], LINE),
        ([0, 1, 0, 4], LINE),
        ([1, 3], POSITIVE),
        ([3, 40], Integers(0, np.inf)),
    ],
)
def test_feasible_targets_with_no_maximiser(targets, support):
    with pytest.raises(cj.NoMaximizerError):
        cj.maxent(powers(len(targets)), targets, support=support)


@pytest.mark.parametrize(
    "targets, support, named",
    [
        ([-1], POSITIVE, (0,)),
        ([0.5, 0.6], (0, 1), (0, 1)),
        ([2, 3, 4], LINE, (0, 1)),
        ([0, 1, 0, 0.9], LINE, (1, 3)),
    ],
)
def test_conflicts_are_named(targets, support, named):
    with pytest.raises(cj.InfeasibleError) as caught:
        cj.maxent(powers(len(targets)), targets, support=support)
    assert caught.value.constraints == named


def test_no_variance_is_refused_by_name():
    with pytest.raises(cj.BoundaryError, match="edge"):
        cj.maxent(powers(2), data=[0.25, 0.25], support=(0, 1))


@pytest.mark.parametrize("method", ["newton", "descent"])
def test_an_unfinished_run_raises(method):
    with pytest.raises(cj.ConvergenceError, match="after 2 iterations"):
        cj.maxent(powers(2), [5, 40], method, support=LINE, max_iterations=2)
