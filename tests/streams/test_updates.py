import gc
import weakref

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest

import conjugacy as cj
from tests.streams import models
from tests.streams.models import assert_same, build, table


def coin(flips):
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 2, 3), observed=flips)
    return model


@pytest.mark.parametrize("own", [[1], [1, 0, 0]])
def test_a_plain_observed_array_goes_by_its_variable(own):
    model, more = coin(own), [True, True, False, True]
    assert_same(cj.posterior(model, data={"y": more}), cj.posterior(coin(more)))
    assert_same(cj.posterior(model).update({"y": more}), cj.posterior(coin(own + more)))
    assert_same(cj.posterior(model).update({"y": []}), cj.posterior(model))
    assert_same(
        cj.posterior(model).update(pd.DataFrame({"Y": more})), cj.posterior(coin(own + more))
    )


def test_a_single_observation_takes_one_more():
    with pm.Model() as model:
        p = pm.Beta("p", pm.Data("alpha", 2.0), 3)
        pm.Binomial("k", pm.Data("n", 10), p, observed=7)
    post = cj.posterior(model).update({"n": 20, "k": 5})
    assert post["p"].mean() == pytest.approx((2 + 7 + 5) / (5 + 30))
    with pytest.raises(cj.InvalidInputError, match="no column 'n'"):
        post.update({"k": 5})
    with pytest.raises(cj.InvalidInputError, match="'alpha' is a constant"):
        post.update({"n": 20, "k": 5, "alpha": 4.0})


def two_studies(first, second):
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 3)
        pm.Poisson("a", rate, observed=pm.Data("first", first))
        pm.Poisson("b", 2 * rate, observed=pm.Data("second", second))
    return model


def test_a_likelihood_without_new_rows_counts_once():
    model, chunks = two_studies([1, 2], [7, 9]), [{"first": [3]}, {"first": [4, 5]}]
    assert_same(cj.posterior(model, data=chunks), cj.posterior(two_studies([3, 4, 5], [7, 9])))
    updated = cj.posterior(model).update(chunks).update({"second": [1]})
    assert_same(updated, cj.posterior(two_studies([1, 2, 3, 4, 5], [7, 9, 1])))
    both = cj.summarize(model, chunks) + cj.summarize(model, {"second": [1]})
    assert_same(cj.posterior(model, data=both), cj.posterior(two_studies([3, 4, 5], [1])))


def test_a_posterior_is_a_snapshot():
    model, more = two_studies([1, 2], [7, 9]), np.array([3, 4])
    post = cj.posterior(model)
    pm.set_data({"first": [50], "second": [60]}, model=model)
    post = post.update({"first": more})
    more[:] = 0
    assert_same(post, cj.posterior(two_studies([1, 2, 3, 4], [7, 9])))
    assert post.inputs.rows_of("a")[1].observation("a").tolist() == [3, 4]


def test_rows_with_dims_and_named_dims():
    data = table()

    def plain(rows):
        with pm.Model(coords={"row": range(rows), "g": models.SITES}) as model:
            site, y = (pm.Data(name, data[name][:rows], dims="row") for name in ("site", "y"))
            pm.Normal("obs", pm.Normal("a", 1, 2, dims="g")[site], 1.2, observed=y, dims="row")
        return model

    with pm.Model(coords={"row": range(5), "g": models.SITES}) as named:
        site, y = (pmd.Data(name, data[name][:5], dims="row") for name in ("site", "y"))
        pmd.Normal("obs", pmd.Normal("a", 1, 2, dims="g")[site], 1.2, observed=y, dims="row")
    more = {"site": np.array(models.SITES)[data["site"][5:]], "y": data["y"][5:]}
    for model in (plain(5), named):
        assert_same(cj.posterior(model).update(more), cj.posterior(plain(60)))


def test_the_digest_tells_other_values_and_ignores_order_and_type():
    def digest(values):
        return cj.posterior(two_studies([1], [2]), data=[{"first": values}]).inputs.digest_of("a")

    assert digest([1, 3, 0]) == digest([-0.0, 3.0, 1.0])
    assert len({digest(values) for values in ([1, 3, 0], [1, 3], [2, 2, 0], [1, 3, 3, 0])}) == 4


def test_chunks_are_let_go_without_the_collector():
    model, data = build(models.regression, table())
    seen = []

    def chunks():
        for _ in range(6):
            assert sum(alive() is not None for alive in seen) <= 2
            chunk = {name: values.copy() for name, values in data.items()}
            seen.append(weakref.ref(chunk["X"]))
            yield chunk

    gc.disable()
    try:
        assert cj.summarize(model, chunks()).rows == 360
    finally:
        gc.enable()


@pytest.mark.parametrize("dims", [None, "variant"])
def test_another_batch_in_the_models_own_shape_is_more_data_on_the_same_unknowns(dims):
    with pm.Model(coords={"variant": ["A", "B"]}) as model:
        p = pm.Beta("p", 2, 3, shape=2, dims=dims)
        visits, sales = pm.Data("visits", [10, 20], dims=dims), pm.Data("sales", [1, 5], dims=dims)
        pm.Binomial("y", visits, p, observed=sales, dims=dims)
    post = cj.posterior(model)
    law = post.update({"visits": [30, 40], "sales": [2, 9]})["p"]
    assert (law.alpha.tolist(), law.beta.tolist()) == ([5, 16], [40, 49])
    with pytest.raises(cj.NotSummarizableError, match="for each row"):
        post.update({"visits": [30, 40, 5], "sales": [2, 9, 1]})


def test_a_plain_covariate_is_not_reused_for_a_batch_of_the_same_length():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 3, shape=2) * np.array([1.0, 4.0])
        pm.Poisson("y", rate, observed=pm.Data("counts", [1, 5]))
    with pytest.raises(cj.NotSummarizableError, match="plain array"):
        cj.posterior(model).update({"counts": [2, 2]})


def test_a_file_that_has_grown_is_not_counted_again(tmp_path):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 3), observed=pm.Data("count", [1]))
    path, lines = tmp_path / "log.csv", [f"{number}\n" for number in range(400)]
    path.write_text("".join(["count\n", *lines[:100]]))
    before = cj.summarize(model, path)
    path.write_text("".join(["count\n", *lines]))
    with pytest.raises(cj.InvalidInputError, match="grown"):
        before + cj.summarize(model, path)
    path.write_text("".join(["count\n", *lines[100:]]))
    assert cj.posterior(model, data=before + cj.summarize(model, path))["rate"].beta == 403
