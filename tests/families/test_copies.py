"""Every kind of law and family survives pickle and deepcopy, before and after it is used."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import conjugacy as cj
from conjugacy import families as f
from conjugacy.families.laws import compound, compound_counts, derived, gathered
from conjugacy.families.laws.textbook import textbook_law
from conjugacy.families.priors.scalar import ScalarConjugateLaw
from conjugacy.maximum_entropy import Interactions, pursue_features


def minus_square(eta):
    return -np.square(eta).sum(axis=-1)


def half_line():
    return cj.exponential_family([np.log, np.positive], (0, np.inf))


def die():
    return cj.exponential_family(np.positive, range(1, 7))


LAWS = {
    "held": lambda: f.Gamma.fit([1.0, 2, 4], beta=2),
    "matrix": lambda: f.InverseWishart(5, np.eye(2)),
    "scipy": lambda: textbook_law("Weibull", np.array([1.0, 2]), 3.0),
    "censored": lambda: derived.Censored(textbook_law("Weibull", 2.0, 3.0), 2.5),
    "shifted": lambda: derived.Shifted(compound_counts.BetaNegativeBinomial(1, 4, 2), 1),
    "exponentiated": lambda: derived.Exponentiated(f.StudentT(4)),
    "scaled": lambda: derived.Scaled(compound.DoubleLomax(3, 0, 1), -2),
    "gathered": lambda: gathered.Gathered(compound.UniformPareto([3, 4], 1), [1, 0, 1]),
    "elements": lambda: gathered.Elements(f.Dirichlet([1, 2, 3.0])[()].marginal(), [0, 2]),
    "patchwork": lambda: gathered.Patchwork([f.Poisson([1]), derived.Point([2])], np.arange(2)),
    "integral": lambda: half_line().fit([1.0, 2, 4]),
    "series": lambda: cj.exponential_family(np.positive, f.Integers()).from_mean(3),
    "box": lambda: cj.exponential_family(np.square, [(0, 1), (0, 2)]).from_natural([1, -1]),
    "named prior": lambda: f.ConjugateLaw(f.Poisson, 3, 2),
    "prior": lambda: ScalarConjugateLaw(f.ConjugateLaw(die(), 7, 2, minus_square)),
    "predictive": lambda: f.ConjugateLaw(die(), 7, 2).predictive(),
    "table": lambda: cj.maxent(np.arange(4.0), 1.0),
    "base": lambda: cj.maxent(np.positive, 1.0, support=(0, 3), base=np.exp),
    "pursuit": lambda: pursue_features([np.sin, np.cos], [1, 1.2, 1.4] * 9, support=(0, 6)).model,
    "simulated": lambda: cj.maxent(Interactions(2, [0, 1]), [0.3, 0.6], "monte_carlo", seed=0),
}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("name", LAWS)
def test_a_copy_is_the_same_law(name, duplicate):
    law = LAWS[name]()
    fresh = duplicate(law)
    draws = law.sample(3, rng=0)
    density, median = law.logpdf(draws), None if name == "simulated" else law.median()
    for twin in (fresh, duplicate(law)):
        assert repr(twin) == repr(law)
        assert getattr(twin, "family", None) == getattr(law, "family", None)
        assert_array_equal(twin.sample(3, rng=0), draws)
        assert_array_equal(twin.logpdf(draws), density)
        assert median is None or np.array_equal(twin.median(), median, equal_nan=True)


def test_statistics_of_a_family_and_of_its_copy_add():
    family = half_line()
    stored = pickle.loads(pickle.dumps(family.summarize([1.0, 2])))
    assert (stored + family.summarize([4.0])).count == 3
    assert family != half_line()


def test_a_family_of_lambdas_can_be_deep_copied():
    law = cj.exponential_family([lambda x: x], (0, np.inf)).from_mean(2)
    assert copy.deepcopy(law).kl(law) == 0
