"""Groups are matched by label, wherever each row is proved to read its own group alone."""

import numpy as np
import pymc as pm
import pytest

import conjugacy as cj
from tests.streams import likelihoods, models
from tests.streams.models import SITES, assert_same_density, build, rows_of

ROWS = likelihoods.ROWS


def die(d):
    count = len(pm.modelcontext(None).coords["g"])
    pm.Categorical("obs", pm.Dirichlet("p", np.ones(count), dims="g"), observed=d("site"))


def matrices(d):
    count = len(pm.modelcontext(None).coords["g"])
    precision = pm.Wishart("T", 4, np.eye(2), shape=(count, 2, 2), dims=("g", "i", "j"))
    mean = pm.Normal("mean", shape=(2, count), dims=("i", "g"))[:, site := d("site")].T
    pm.MvNormal("obs", mean, tau=precision[site], observed=d("Y"))


NAMES = ["binomial", "rates", "multilevel", "uniform", "logit_by_group", "normal_precision"]


def own_groups(define, index, order):
    """Summarise some rows for a model that has only these groups, in this order."""
    rows = rows_of(ROWS, index)
    codes = np.array([order.index(site) for site in rows["site"]])
    return cj.summarize(build(define, rows | {"site": codes}, [SITES[i] for i in order])[0])


@pytest.mark.parametrize("define", [die, matrices, *map(likelihoods.LIKELIHOODS.get, NAMES)])
def test_days_with_other_groups_add_up_to_the_whole(define, tmp_path):
    early = (ROWS["site"] == 0) | ((ROWS["site"] == 2) & (np.arange(24) < 12))
    own_groups(define, early, [2, 0]).save(tmp_path / "first")
    first, second = cj.load(tmp_path / "first"), own_groups(define, ~early, [1, 2])
    whole, _ = build(define, ROWS)
    assert_same_density(whole, first + second)
    assert_same_density(whole, second + first)
    assert_same_density(build(define, rows_of(ROWS, early))[0], first)


def test_a_group_that_the_model_lacks_is_named():
    statistics = cj.summarize(build(models.rates, ROWS)[0])
    other, _ = build(models.rates, ROWS, ["north", "west", "south"])
    with pytest.raises(cj.InvalidInputError, match="groups that the model lacks: 'east'"):
        cj.posterior(other, data=statistics)


@pytest.mark.parametrize(
    "mean",
    [
        lambda a, site: a[site] - a.mean(),
        lambda a, site: a[site] - a[0],
        lambda a, site: a[::-1][site],
        lambda a, site: a.cumsum()[site],
        lambda a, site: a[site] * site,
        lambda a, site: a[site] + (site > 0),
        lambda a, site: a[site] + a[2 - site],
        lambda a, site: (a * np.array([1.0, 2, 3]))[site],
        lambda a, site: a[site] + pm.math.constant([1.0, 2, 3])[site],
    ],
)
def test_groups_that_are_tied_to_their_positions_are_not_reordered(mean):
    def define(d):
        pm.Normal("obs", mean(pm.Normal("a", dims="g"), d("site")), 1.2, observed=d("y"))

    statistics = cj.summarize(build(define, ROWS)[0])
    with pytest.raises(cj.InvalidInputError, match="labels, or their order"):
        cj.posterior(build(define, ROWS, SITES[::-1])[0], data=statistics)
