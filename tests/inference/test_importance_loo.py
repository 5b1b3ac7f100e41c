"""Leave-one-out from draws, held against exact folds, quadrature and ArviZ."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import conjugacy as cj
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import factorize
from conjugacy.graph.model import ModelGraph
from conjugacy.model.plan import make_plan
from conjugacy.predictives.integrated import IntegratedRows
from tests.zoo import G, N, X, counts, exposure, flips, g, h, positive, real, x

WIDE = np.random.default_rng(0).normal(size=(N, 45))
SIGNS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]] * (N // 4))


def normal(mean, sigma=0.7):
    pm.Normal("y", mean, sigma, observed=real)


# Each is in closed form once `s` is a number.
KINDS = {
    "centred": lambda s: normal(pm.Normal("u", pm.Normal("a", 1, 3), s, shape=G)[g], s * exposure),
    "not centred": lambda s: normal(s * pm.Normal("u", shape=N) + pm.Normal("b") * x + 2),
    "crossed": lambda s: normal(
        pm.ZeroSumNormal("u", s, shape=G)[g] + pm.Normal("v", 1, 2, shape=3)[h]
    ),
    "walk": lambda s: normal(
        pm.GaussianRandomWalk("w", 0.1, s, init_dist=pm.Normal.dist(1, 2), steps=N - 1)
    ),
    "autoregression": lambda s: normal(
        pm.AR("w", [0.6], s, init_dist=pm.Normal.dist(1, 2), steps=N - 1)
    ),
    "orthogonal": lambda s: normal(SIGNS @ pm.Normal("b", 0, s, shape=2)),
    "far from zero": lambda s: normal(pm.Flat("a") + (X + 1e6) @ pm.Normal("b", 0, s, shape=3)),
    "wide": lambda s: normal(WIDE @ pm.Normal("b", 0, s, shape=45)),
    "log-normal": lambda s: pm.LogNormal(
        "y", pm.Normal("u", 0, s, shape=G)[g], s, observed=positive
    ),
    "rates": lambda s: pm.Poisson(
        "y", s * exposure * pm.Gamma("r", s, 2, shape=G)[g], observed=counts
    ),
    "two rates": lambda s: pm.Poisson(
        "y", pm.math.switch(flips, pm.Gamma("a", s, 2), pm.Gamma("b", 3, s)), observed=counts
    ),
    "shares": lambda s: pm.Binomial("y", counts + 2, pm.Beta("p", s, 2, shape=N), observed=counts),
    "vectors": lambda s: pm.Multinomial(
        "y",
        5,
        pm.Dirichlet("p", s * np.array([1, 2, 3]), shape=(2, 3)),
        observed=[[1, 4, 0], [0, 2, 3]],
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_at_each_draw_the_density_is_that_of_the_exact_fold(kind):
    scales, expected = np.array([0.4, 1.9, 0.05]), []
    for scale in scales:
        with pm.Model():
            KINDS[kind](scale)
            expected.append(cj.posterior().loo().elpd_i.values)
    with pm.Model():
        KINDS[kind](pm.HalfCauchy("s", 1))
        data = Binding(ModelGraph())
    structure, rows = factorize(data.graph), np.arange(1, len(expected[0]))
    plan = make_plan(structure.variables, structure.factors)
    found = IntegratedRows(structure, plan, data, {"s": scales}).densities("y", rows, 3)
    assert_allclose(found.T, np.array(expected)[:, rows], rtol=1e-7)


def own_effects():
    with pm.Model(coords={"row": range(N)}) as model:
        effect = pm.Normal("effect", 2, pm.HalfNormal("spread", 3), dims="row")
        pm.Normal("y", effect, 0.3, observed=real, dims="row")
    return model


@pytest.mark.filterwarnings("error::UserWarning")
def test_rows_with_effects_of_their_own_agree_with_quadrature():
    spread = np.linspace(0.01, 12, 4000)[:, None]
    rows = stats.norm(2, np.hypot(spread, 0.3)).logpdf(real)
    joint = rows.sum(1, keepdims=True) + stats.halfnorm(scale=3).logpdf(spread)
    exact = special.logsumexp(joint) - special.logsumexp(joint - rows, axis=0)
    model = own_effects()
    results = [cj.loo(cj.sample(model=model, random_seed=seed), model) for seed in range(8)]
    totals = np.array([result.elpd for result in results])
    assert abs(totals.mean() - exact.sum()) < 4 * totals.std(ddof=1) / np.sqrt(len(totals))
    assert results[0].elpd_i.dims == ("row",) and "integrated out for 24" in str(results[0])
    plain = cj.compute_log_likelihood(cj.sample(model=model, random_seed=0), model)
    with pytest.warns(UserWarning, match="Pareto"):
        theirs = az.loo(plain, pointwise=True)
    assert theirs.elpd > exact.sum() + 10
    assert len(az.compare({"ours": results[0], "again": results[1]})) == 2


def test_without_a_block_it_is_arvizs_and_warns_of_unstable_rows():
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.StudentT("b", nu=5)), observed=[*counts, 90])
    tree = cj.sample(model=model, idata_kwargs={"log_likelihood": True}, random_seed=1)
    with pytest.warns(UserWarning, match="for 1 of 25 observations"):
        ours = cj.loo(tree, model)
    with pytest.warns(UserWarning, match="Pareto"):
        theirs = az.loo(tree, pointwise=True)
    assert ours.warning and not ours.integrated.any()
    assert_allclose(ours.elpd_i[:-1], theirs.elpd_i[:-1], atol=1e-3)


def test_a_closed_form_is_exact_and_other_data_are_refused():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=pm.Data("n", counts))
        tree = cj.sample(5)
        assert cj.loo(tree).elpd == cj.posterior().loo().elpd
        pm.set_data({"n": counts + 1})
    with pytest.raises(cj.InvalidInputError, match="other observations"):
        cj.loo(tree, model)
    with pytest.raises(cj.InvalidInputError, match="100 draws"):
        cj.loo(cj.sample(5, model=own_effects()), own_effects())
