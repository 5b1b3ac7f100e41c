"""One suite of laws over every built-in family, and over the other named laws."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import conjugacy as cj
from conjugacy import families as f

MATRICES = np.array([[[2.0, 0.6], [0.6, 0.5]], [[1.0, -0.3], [-0.3, 3.0]]])
SHARES = [[0.2, 0.3, 0.5], [0.6, 0.1, 0.3]]

# A batch of two members of each family.
EXAMPLES = {
    "Bernoulli": f.Bernoulli([0.3, 0.85]),
    "Beta": f.Beta([9, 0.7], [5, 1.6]),
    "Binomial": f.Binomial(7, [0.3, 0.85]),
    "Categorical": f.Categorical(SHARES),
    "Dirichlet": f.Dirichlet([[1, 2, 3.5], [0.6, 4, 0.9]]),
    "Exponential": f.Exponential([2, 0.3]),
    "Gamma": f.Gamma([0.7, 150], [3, 20]),
    "Geometric": f.Geometric([0.3, 0.85]),
    "InverseGamma": f.InverseGamma([9, 150], [2, 40]),
    "InverseWishart": f.InverseWishart([18, 25.5], MATRICES),
    "LogNormal": f.LogNormal([0.2, -1], [0.5, 0.3]),
    "Multinomial": f.Multinomial(5, SHARES),
    "MvNormal": f.MvNormal([[1, -2], [0.5, 0.1]], MATRICES),
    "NegativeBinomial": f.NegativeBinomial(2.5, [0.3, 0.85]),
    "Normal": f.Normal([1, -3], [2, 0.4]),
    "Poisson": f.Poisson([3, 140]),
    "VonMises": f.VonMises([1, -2.9], [0.8, 30]),
    "Wishart": f.Wishart([5, 2.5], MATRICES),
}
MEMBERS = {name: EXAMPLES[name] for name in f.REGISTRY} | {
    f"{name} given {held}": variant(
        **EXAMPLES[name].parameters | {held: EXAMPLES[name].parameters[held][0]}
    )
    for name, kind in f.REGISTRY.items()
    for held, variant in kind.variants.items()
}
LAWS = MEMBERS | {
    "Pareto": f.Pareto([9, 14], [2, 0.5]),
    "StudentT": f.StudentT([9, 30], [1, -2], [2, 0.4]),
    "GeneralizedGamma": f.GeneralizedGamma([3, 900], [2, 0.4], [0.7, -2]),
}
every_member = pytest.mark.parametrize("law", MEMBERS.values(), ids=MEMBERS)
every_law = pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)


def assert_mean(draws, expected):
    error = draws.std(axis=0) / np.sqrt(len(draws))
    assert np.all(np.abs(draws.mean(axis=0) - expected) <= 4.5 * error + 1e-12)


def gradient(function, point):
    steps = 1e-6 * np.eye(point.shape[-1])
    return np.stack([(function(point + h) - function(point - h)) / 2e-6 for h in steps], axis=-1)


@every_law
def test_density_is_scipys(law):
    draws = law.sample(5, rng=0)
    for i in range(2):
        peer = law[i].to_scipy()
        density = peer.logpmf if draws.dtype.kind == "i" else peer.logpdf
        assert_allclose(law.logpdf(draws)[:, i], [density(x) for x in draws[:, i]], rtol=1e-9)


@every_law
def test_draws_have_the_stated_moments(law):
    draws = law.sample((200, 200), rng=0)
    assert draws.shape == (200, 200, *law.shape)
    assert law.mean().shape == law.var().shape == law.shape
    draws = draws.reshape(-1, *law.shape)
    assert_mean(draws, law.mean())
    assert_mean((draws - law.mean()) ** 2, law.var())


@every_law
def test_quantiles_invert_the_cdf_and_fit_the_draws(law):
    draws = law.sample(20_000, rng=0)
    named = np.eye(2, dtype=bool) if len(law.event_shape) == 2 else np.True_
    named = np.broadcast_to(named, law.shape)
    for q, x in zip((0.1, 0.9), law.interval(0.8), strict=True):
        assert_array_equal(np.isfinite(x), named)
        assert_mean((draws <= x)[:, named], law.cdf(x)[named])
        if draws.dtype.kind == "i":
            assert np.all((law.cdf(x) >= q) & (law.cdf(x - 1) < q))
        else:
            assert_allclose(law.cdf(x)[named], q, rtol=1e-9)
    assert_allclose(law.cdf(-np.inf)[named], 0, atol=1e-15)
    assert_allclose(law.cdf(np.inf)[named], 1)
    assert np.isnan([law.ppf(1.5), law.ppf(-0.5), law.cdf(np.nan)]).all()


@every_law
def test_density_off_the_support(law):
    assert np.isnan(law.logpdf(np.full(law.shape, np.nan))).all()
    for value in (np.inf, -np.inf):
        assert np.all(law.logpdf(np.full(law.shape, value)) == -np.inf)


@every_law
def test_parameters_are_validated_and_pickled(law):
    for name, value in law.parameters.items():
        with pytest.raises(cj.InvalidInputError, match=f"'s {name} must be"):
            type(law)(**law.parameters | {name: np.full(value.shape, np.nan)})
    assert repr(pickle.loads(pickle.dumps(law))) == repr(law)


@every_member
def test_density_has_the_exponential_form(law):
    family, x = law.family, law.sample(5, rng=0)
    linear = np.vecdot(family.statistic(x), law.natural)
    form = family.log_base(x) + linear - family.log_partition(law.natural)
    assert family.contains(x).all()
    assert_allclose(form, law.logpdf(x), rtol=1e-9)


@every_member
def test_derivatives_of_the_log_partition(law):
    family, eta = law.family, law.natural
    assert_allclose(gradient(family.log_partition, eta), law.mean_parameters, 1e-5, 1e-7)
    assert_allclose(gradient(family.mean_map, eta), law.fisher_information(), 1e-5, 1e-7)
    assert_allclose(family.fisher_information(eta), law.fisher_information())


@every_member
def test_conversions_round_trip(law):
    family = law.family
    for other in (family.from_natural(law.natural), family.from_mean(law.mean_parameters)):
        assert type(other) is type(law)
        for name, value in law.parameters.items():
            assert_allclose(getattr(other, name), value, rtol=1e-9)


@every_member
def test_log_partition_never_raises(law):
    rng, k = np.random.default_rng(0), law.family.n_statistics
    etas = rng.choice([0, 1, -1, 0.3, -7, 1e300, -1e300, np.inf, -np.inf, np.nan], (2000, k))
    values = law.family.log_partition(etas)
    assert not np.isnan(values).any()
    assert np.all(values[~np.isfinite(etas).all(axis=1)] == np.inf)
    assert np.isnan(law.family.mean_map(etas)[~np.isfinite(etas).all(axis=1)]).all()


@every_member
def test_entropy_and_divergence(law):
    other = law.family.from_natural(0.8 * law.natural + 0.2 * law.natural[::-1])
    x = law.sample(20_000, rng=0)
    assert_mean(law.code_length(x, "bits"), law.entropy("bits"))
    assert_mean(law.logpdf(x) - other.logpdf(x), law.kl(other))
    assert_allclose(law.kl(law), 0, atol=1e-12)


@every_member
def test_fit_matches_moments_from_every_source(law):
    family, rng = law.family, np.random.default_rng(0)
    x, repeats = law.sample(300, rng), rng.integers(0, 4, 300)
    rows = np.repeat(x, repeats, axis=0)
    mean = family.statistic(rows).mean(axis=0)
    stored = family.summarize(rows[:70]) + family.summarize(rows[:0]) + family.summarize(rows[70:])
    for fitted in (
        family.fit(rows),
        family.fit(x, weights=repeats),
        family.fit(stored),
        family.fit(iter(np.array_split(rows, 7))),
        family.fit(np.concatenate([rows, x]), groups=np.repeat(["a", "b"], [len(rows), 300]))[0],
    ):
        assert_allclose(fitted.mean_parameters, mean, rtol=1e-9)
    fitted = family.fit(stored)
    assert_allclose(fitted.log_likelihood, fitted.logpdf(rows).sum(axis=0), rtol=1e-9)


@every_member
def test_standard_errors_are_the_spread_of_the_fits(law):
    fits = law.family.fit(law[0].sample((1500, 300), rng=0))
    for name, errors in fits.standard_errors.items():
        assert_mean(((getattr(fits, name) - getattr(law[0], name)) / errors) ** 2, 1)


def test_import_is_light():
    heavy = {"pymc", "numba", "scipy.stats", "scipy.optimize", "scipy.integrate"}
    code = f"import sys, conjugacy.families; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
