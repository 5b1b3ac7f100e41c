"""The reason why a variable is sampled names the parameter and the function that the user wrote."""

import numpy as np
import pymc as pm
import pytest

import conjugacy as cj

X, Y = np.linspace(0.5, 2, 6), np.arange(6) % 3


def other():
    return pm.Normal("b") * X


CASES = {
    "it enters the Poisson mean of 'y' through exp": lambda: pm.Poisson(
        "y", pm.math.exp(pm.Normal("a") + other()), observed=Y
    ),
    "it enters the Bernoulli probability of 'y' through sigmoid": lambda: pm.Bernoulli(
        "y", logit_p=pm.Normal("a") + other(), observed=Y > 0
    ),
    "it enters the Poisson mean of 'y' through a sum of terms": lambda: pm.Poisson(
        "y", pm.Gamma("a", 2, 1) + X, observed=Y
    ),
    "it enters the Normal mean of 'y' as a**2, which is not linear": lambda: pm.Normal(
        "y", pm.Normal("a") ** 2, observed=X
    ),
    "it enters the LogNormal parameter mu of 'y' through sin": lambda: pm.LogNormal(
        "y", pm.math.sin(pm.Normal("a") * X), observed=X
    ),
    "it enters the Normal scale of 'y' through a power of a sum": lambda: pm.Normal(
        "y", 0, pm.math.sqrt(pm.Gamma("a", 2, 1) + X), observed=X
    ),
    "it enters the Beta parameter alpha of 'y', where it has no conjugate prior": lambda: pm.Beta(
        "y", pm.Gamma("a", 2, 1), 2, observed=X / 3
    ),
    "its Exponential prior is not conjugate to the Normal scale of 'y'": lambda: pm.Normal(
        "y", 0, pm.Exponential("a", 1), observed=X
    ),
    "its LogNormal prior has no conjugate form here": lambda: pm.Poisson(
        "y", pm.LogNormal("a"), observed=Y
    ),
    "it is a parent of 'b', and the Cauchy prior of 'b' has no conjugate form": lambda: pm.Normal(
        "y", pm.Cauchy("b", pm.Normal("a"), 1), observed=X
    ),
    "it is conjugate only given 'b', and together they have no closed form": lambda: pm.Normal(
        "y", pm.Normal("a") * other(), observed=X
    ),
}


@pytest.mark.parametrize("reason", CASES)
def test_the_refusal_of_a_closed_form_gives_the_reason(reason):
    with pm.Model():
        CASES[reason]()
        with pytest.raises(cj.NotConjugateError) as refusal:
            cj.posterior()
    assert f"  a: {reason}" in str(refusal.value).splitlines()
