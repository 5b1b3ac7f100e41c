import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import conjugacy as cj
from tests.streams import models
from tests.streams.models import assert_same, build, rows_of, table

DATA = table(12)


def with_mean(mean):
    def define(d):
        x, y = d("x"), d("y")
        pm.Normal("obs", mean(pm.Normal("b", 0.3, 2), x, y), 1.2, observed=y)

    return define


def logistic(d):
    pm.Bernoulli("obs", logit_p=pm.Normal("b", 0.3, 2) * d("x"), observed=d("flag"))


def overdispersed(d):
    pm.NegativeBinomial("obs", n=pm.Gamma("n", 2, 3), p=0.4, observed=d("count"))


def empirical_prior(d):
    y = d("y")
    pm.Normal("obs", pm.Normal("m", y.mean(), 2), 1.2, observed=y)


def walk(d):
    start = pm.Normal.dist(0, 2)
    pm.GaussianRandomWalk("obs", pm.Normal("drift", 0.3, 2), 1.2, init_dist=start, observed=d("y"))


def mixture(d):
    means = d("x")[:, None] * pm.Normal("b", 0.3, 2, shape=2)
    pm.NormalMixture("obs", [0.3, 0.7], means, 1.2, observed=d("y"))


def potential(d):
    y, m = d("y"), pm.Normal("m", 0.3, 2)
    pm.Normal("obs", m, 1.2, observed=y)
    pm.Potential("extra", (m * y).sum())


ACROSS, COUNTED = "reads across the rows", "number of rows"
REFUSED = [
    (with_mean(lambda b, x, y: b * (x - x.mean())), ACROSS),
    (with_mean(lambda b, x, y: b * x / x.std()), f"{ACROSS}|{COUNTED}"),
    (with_mean(lambda b, x, y: b * x + y.max()), ACROSS),
    (with_mean(lambda b, x, y: b * pt.concatenate([[0.0], y[:-1]]) + x), "lag"),
    (with_mean(lambda b, x, y: b * x[::-1] + x), "lag"),
    (with_mean(lambda b, x, y: b * (x - x[0])), "lag"),
    (with_mean(lambda b, x, y: b * pt.roll(x, 1) + x), f"{ACROSS}|{COUNTED}"),
    (with_mean(lambda b, x, y: b * pt.cumsum(x) + x), ACROSS),
    (with_mean(lambda b, x, y: b * pt.sort(x) + x), ACROSS),
    (with_mean(lambda b, x, y: b * pt.special.softmax(x, axis=0) + x), ACROSS),
    (with_mean(lambda b, x, y: b * x * (x @ x)), ACROSS),
    (with_mean(lambda b, x, y: b * (x[:, None] * x).sum(1)), ACROSS),
    (with_mean(lambda b, x, y: b * x / x.shape[0]), COUNTED),
    (with_mean(lambda b, x, y: b * pt.arange(x.shape[0]) + x), COUNTED),
    (with_mean(lambda b, x, y: b * x + DATA["hours"]), "plain array"),
    (with_mean(lambda b, x, y: x + pm.Normal("a", shape=3)[DATA["site"]]), "plain array"),
    (with_mean(lambda b, x, y: b * x + pm.Normal("e", shape=12)), "'e' has an element for each"),
    (with_mean(lambda b, x, y: x + pm.Normal("e", shape=x.shape)), "'e' has an element for each"),
    (with_mean(lambda b, x, y: x * pm.Bernoulli("on", 0.3) + b), "discrete 'on'"),
    (with_mean(lambda b, x, y: pt.exp(b * x)), "no fixed statistics"),
    (walk, "lag"),
    (mixture, "Mixture likelihood"),
    (logistic, "no fixed statistics"),
    (overdispersed, "no fixed statistics"),
    (empirical_prior, "the prior of 'm' depends on the rows"),
    (potential, "'extra' reads 'y'"),
]


@pytest.mark.parametrize(("define", "reason"), REFUSED)
def test_what_would_depend_on_the_chunks_is_refused_with_the_reason(define, reason):
    model, data = build(define, DATA)
    with pytest.raises(cj.NotSummarizableError, match=reason):
        cj.summarize(model, data)
    with pytest.raises(cj.NotSummarizableError, match=reason):
        cj.posterior(model, data=[data, data])


def test_rows_in_one_piece_suit_a_model_that_cannot_be_summarised(tmp_path):
    define = with_mean(lambda b, x, y: b * (x - x.mean()))
    (small, _), (whole, data) = build(define, DATA), build(define, table(40, seed=3))
    for part in range(2):
        pd.DataFrame(data)[part::2].to_csv(tmp_path / f"{part}.csv")
    for source in (data, pd.DataFrame(data), tmp_path / "*.csv"):
        assert_same(cj.posterior(small, data=source), cj.posterior(whole))
    with pytest.raises(cj.NotSummarizableError, match=ACROSS):
        cj.posterior(small).update(data)


def test_a_column_that_is_read_only_as_a_whole_is_not_ignored():
    model, data = build(with_mean(lambda b, x, y: b * x.mean()), DATA)
    with pytest.raises(cj.NotSummarizableError, match=ACROSS):
        cj.summarize(model, pd.DataFrame(data) + 1)


def test_a_mixture_needs_all_its_columns():
    model, data = build(mixture, DATA)
    with pytest.raises(cj.InvalidInputError, match="no column 'x'"):
        cj.sample(model=model, data={"y": data["y"]})


def test_one_new_row_is_not_spread_over_a_plain_covariate():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", 0.3, 2) * DATA["x"], 1.2, observed=DATA["y"])
    for count in (1, 5):
        with pytest.raises(cj.InvalidInputError, match="plain array"):
            cj.posterior(model, data={"y": np.ones(count)})


GOOD = {"site": [0, 1, 2], "hours": [1.0, 2, 3], "count": [4, 5, 6]}
BAD = [
    ({"site": [0, 1, 2], "count": [4, 5, 6]}, "no column 'hours'"),
    (GOOD | {"huors": [1, 2, 3]}, "'huors' is neither"),
    (GOOD | {"obs": [1, 2, 3]}, "'obs' fills nothing"),
    (GOOD | {"hours": [1.0]}, "differ in length"),
    (GOOD | {"hours": [[1.0], [2], [3]]}, "dimensions"),
    (GOOD | {"hours": [1, np.nan, 3]}, "'hours', data row 2: the cell is empty"),
    (GOOD | {"hours": [1, None, 3]}, "'hours', data row 2: the cell is empty"),
    (GOOD | {"hours": [1, "two", 3]}, "'two' is not a number"),
    (GOOD | {"hours": [1, -2, 3]}, "not negative"),
    (GOOD | {"count": [1, 2.5, 3]}, "whole number"),
    (GOOD | {"site": [0, 1, 3]}, "3 is an unknown group"),
    (GOOD | {"site": [0, -1, 2]}, "-1 is an unknown group"),
    (GOOD | {"site": [0, 0.5, 2]}, "0.5 is an unknown group"),
    (GOOD | {"site": ["east", "west", "east"]}, "row 2: 'west' is an unknown group.*'north'"),
    (pd.DataFrame({"other": [1]}), "no column 'count'"),
    (np.ones(3), "named columns"),
    (iter([]), "no chunks"),
    ("absent.csv", "no file 'absent.csv'"),
]


@pytest.mark.parametrize(("data", "message"), BAD)
def test_bad_data_are_named(data, message):
    model, _ = build(models.rates, DATA)
    post = cj.posterior(model)
    for use in (
        post.update,
        lambda d: cj.summarize(model, d),
        lambda d: cj.posterior(model, data=d),
    ):
        with pytest.raises(cj.InvalidInputError, match=message):
            use(data)


def test_fractions_are_not_rounded_into_a_container_of_integers():
    with pm.Model() as model:
        design = pm.Data("x", [1, 2])[:, None] * [1, 2]
        pm.Normal("obs", design @ pm.Normal("b", shape=2), 1, observed=pm.Data("y", [1, 2]))
    assert cj.summarize(model, {"x": [3.0], "y": [0.5]}).rows == 1
    with pytest.raises(cj.InvalidInputError, match="built with integers in 'x'"):
        cj.summarize(model, {"x": [3.5], "y": [0.5]})


@pytest.mark.parametrize("labels", [[10, 30, 20], [1, 2, 3], ["1", "2", "3"], [0.5, 1.5, 2.5]])
def test_numbers_as_labels_are_read_one_way_in_all_chunks(labels, tmp_path):
    model, data = build(models.rates, table(), sites=labels)
    data = rows_of(data, np.argsort(data["site"]))
    labelled = data | {"site": np.array(labels)[data["site"]]}
    pd.DataFrame(labelled).to_csv(tmp_path / "rows.csv")
    assert_same(cj.posterior(model, data=tmp_path / "rows.csv"), cj.posterior(model))
    for source in (labelled, data):
        chunks = (rows_of(source, slice(i, i + 5)) for i in range(0, 60, 5))
        assert_same(cj.posterior(model, data=chunks), cj.posterior(model))


def test_numbers_that_could_be_labels_or_positions_must_be_declared():
    model, _ = build(models.rates, DATA, sites=[1, 2, 3])
    rows = {"site": [1, 2], "hours": [1.0, 1.0], "count": [10, 20]}
    with pytest.raises(cj.InvalidInputError, match="labels=True"):
        cj.summarize(model, rows)
    for labels, expected in ((True, [3, 5.5, 2 / 3]), (False, [2 / 3, 3, 5.5])):
        post = cj.posterior(model, data=cj.summarize(model, rows, labels=labels))
        np.testing.assert_allclose(post["rate"].mean(), expected)


@pytest.mark.parametrize(
    "cells", [["Yes", "Yes", "NO"], [True, True, False], ["TRUE", "yes", "no"]]
)
def test_yes_is_the_label_yes_wherever_that_stands(cells):
    with pm.Model(coords={"answer": ["yes", "no"]}) as model:
        p = pm.Dirichlet("p", [1.0, 2.0], dims="answer")
        pm.Categorical("y", p, observed=[0])
    post = cj.posterior(model, data=pd.DataFrame({"y": cells}))
    np.testing.assert_allclose(post["p"].mean(), [0.5, 0.5])
