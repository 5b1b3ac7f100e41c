"""Posteriors and reduced models can be pickled and deep-copied."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import conjugacy as cj
from tests import zoo


def pickled(thing):
    return pickle.loads(pickle.dumps(thing))


def rates():
    with pm.Model(coords={"site": ["north", "south"]}) as model:
        rate = pm.Gamma("rate", 2, 1, dims="site")
        pm.Poisson("y", rate[pm.Data("site_of", [0, 1, 1])], observed=pm.Data("n", [3, 0, 7]))
    return model


def schools():
    with pm.Model() as model:
        effect = pm.Normal("effect", 1, pm.Uniform("tau", 0, 9, initval=2), shape=3)
        pm.Normal("y", effect, 1, observed=pm.Data("scores", [2.0, -1.0, 4.0]))
    return model


def log_density(model):
    return model.compile_logp(mode="FAST_COMPILE")({"tau_interval__": np.array(-0.7)})


@pytest.mark.parametrize("name", zoo.EXACT)
def test_a_copy_has_the_same_evidence_and_draws(name):
    post = cj.posterior(zoo.EXACT[name]())
    twin = pickled(post)
    assert repr(twin) == repr(post)
    first, second = (each.sample(3, random_seed=1)["posterior"] for each in (post, twin))
    for variable in first:
        assert_array_equal(first[variable], second[variable])


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
def test_a_copy_is_of_the_snapshot_whatever_became_of_the_model(duplicate):
    exposure = np.array([1.0, 2.0])
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1) * exposure, observed=pm.Data("n", [3, 4]))
        post = cj.posterior()
        pm.set_data({"n": [50, 60]})
        pm.Poisson("later", model["rate"] * pm.Gamma("other", 1, 1), observed=[9])
    exposure *= 10
    twin = duplicate(post)
    assert list(twin) == ["rate"] and repr(twin["rate"]) == "Gamma(alpha=9, beta=4)"
    assert_array_equal(twin.sample(1)["observed_data"]["y"], [3, 4])


def test_updated_and_streamed_posteriors_go_on_from_where_they_were():
    more = {"site_of": [0, 0], "n": [1, 2]}
    updated = cj.posterior(rates()).update(more)
    assert_allclose(pickled(updated).loo().elpd_i, updated.loo().elpd_i)
    streamed = cj.posterior(rates(), data=iter([more, more]))
    for post, alpha in ((updated, [11, 9]), (streamed, [11, 2])):
        later = pickled(post).update(more)
        assert_array_equal(later["rate"].alpha, alpha)
        assert cj.bayes_factor(later, post.update(more)) == 1


def test_a_deep_graph_does_not_exhaust_the_stack():
    with pm.Model() as model:
        total = pm.Normal("mu")
        pm.Normal("y", total, 1, observed=[2.0])
        for _ in range(600):
            total = total + 1
        pm.Deterministic("total", total)
    assert pickled(cj.posterior(model)).sample(9)["posterior"]["total"].min() > 590


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
def test_a_reduced_model_keeps_its_density_and_its_start(duplicate):
    model = schools()
    reduced = cj.marginalize(model)
    expected = log_density(reduced)
    model.set_data("scores", [0.0, 0.0, 0.0])
    twin = duplicate(reduced)
    assert log_density(twin) == pytest.approx(expected, rel=1e-12)
    assert twin.rvs_to_initial_values[twin["tau"]] == 2 and twin["tau"] is not reduced["tau"]


def test_pickles_open_in_a_fresh_process():
    post, reduced = cj.posterior(rates()), cj.marginalize(schools())
    script = """
import pickle, sys, numpy as np
post, law, explanation, reduced = pickle.load(sys.stdin.buffer)
density = reduced.compile_logp(mode="FAST_COMPILE")({"tau_interval__": np.array(-0.7)})
print(post.update({"site_of": [0], "n": [5]})["rate"].alpha[0], law.alpha[1], density)
"""
    things = pickle.dumps((post, post["rate"], cj.explain(schools()), reduced))
    done = subprocess.run([sys.executable, "-c", script], input=things, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert_allclose(list(map(float, done.stdout.split())), [10, 9, log_density(reduced)])
