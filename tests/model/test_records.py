"""Every record enrols here, so that a distribution with a piece left out fails."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import conjugacy as cj
from conjugacy.graph.registry import DENSITIES, HURDLES, record_of
from conjugacy.model import densities, hurdles
from conjugacy.model.records import Density
from conjugacy.predictives.mixed import Mixed
from tests.graph import grammar
from tests.inference.predictive_cases import CASES

RECORDS = {
    record.name: record
    for module in (densities, hurdles)
    for record in vars(module).values()
    if isinstance(record, Density)
}
PRIORS_ONLY = {
    "Flat",
    "HalfFlat",
    "Beta",
    "Dirichlet",
    "Wishart",
    "InverseWishart",
    "ZeroSumNormal",
}
LIKELIHOODS = sorted(RECORDS.keys() - PRIORS_ONLY)


@cache
def cases_by_record():
    return {record_of(build()["y"])[0].name: build for build in CASES.values()}


def test_every_record_has_an_adapter_line():
    assert set(RECORDS.values()) == {*DENSITIES.values(), *HURDLES.values()}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_every_likelihood_has_its_cases(name):
    """Its density is then held against PyMC's, and its predictive and folds against refits."""
    assert name in grammar.DISTRIBUTIONS and name in cases_by_record()


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_the_law_at_known_parameters_is_pymc_s(name):
    fixed = {"r": grammar.X, "s": grammar.POSITIVES, "u": grammar.SHARES}
    with pm.Model() as model:
        y = grammar.state("y", name, lambda kind: pm.math.constant(fixed[kind]), observed=True)
        pm.Normal("other")
    value = grammar.DISTRIBUTIONS[name][1]
    expected = pm.logp(y, value).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(cj.posterior(model).predictive().logpdf(value), expected, 1e-6)


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_saved_statistics_add_up_to_the_whole(name, tmp_path):
    build = cases_by_record()[name]
    columns = {"seen": build.y, **build.covariates}
    first, rest = ({k: v[rows] for k, v in columns.items()} for rows in (slice(4), slice(4, None)))
    cj.summarize(build(slice(2)), first).save(tmp_path / "first.stats")
    post = cj.posterior(build(slice(2)), data=cj.load(tmp_path / "first.stats")).update(rest)
    assert post.log_evidence == pytest.approx(cj.posterior(build()).log_evidence, rel=1e-10)


@pytest.mark.parametrize("case", ["poisson", "binomial", "gamma", "half_normal", "laplace"])
def test_the_default_predictive_is_the_named_one(case, monkeypatch):
    post, y = cj.posterior(CASES[case]()), CASES[case].y
    named = post.predictive()
    monkeypatch.setattr(Density, "predictive", lambda *_: None)
    default = post.predictive()
    assert isinstance(default, Mixed)
    for method, *arguments in [
        ("mean",),
        ("var",),
        ("logpdf", [y, -y - 1]),
        ("cdf", y),
        ("ppf", 0.8),
    ]:
        ours, theirs = (getattr(law, method)(*arguments) for law in (default, named))
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-12, err_msg=method)


@pytest.mark.parametrize("shape", [0.2, 0.5, 3.0])
def test_the_variance_of_a_wald_is_given_only_where_it_is_finite(shape):
    with pm.Model():
        pm.Wald("y", mu=2, lam=pm.Gamma("lam", shape, 2), observed=[2.0])
        law = cj.posterior().predictive()
    assert law.mean() == pytest.approx(2)
    if shape + 0.5 <= 1:
        assert not np.isfinite(law.var())
    else:
        assert law.var() == pytest.approx(8 * stats.invgamma(shape + 0.5, scale=2).mean())


def test_a_variant_without_sales_keeps_its_prior():
    with pm.Model():
        g, rate = np.array([0, 0, 1, 1]), pm.Gamma("rate", 3, 2, shape=2)
        pm.HurdleGamma("y", pm.Beta("p", 1, 2, shape=2)[g], 2, rate[g], observed=[0, 4.0, 0, 0])
        post = cj.posterior()
    np.testing.assert_allclose([post["rate"].alpha, post["rate"].beta], [[5, 3], [6, 2]])
    np.testing.assert_allclose([post["p"].alpha, post["p"].beta], [[2, 1], [3, 4]])
    np.testing.assert_allclose(post.predictive().mean(), [1.2, 1.2, 0.4, 0.4])
