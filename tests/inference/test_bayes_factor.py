import numpy as np
import pymc as pm
import pytest
from scipy.special import betaln

import conjugacy as cj

FLIPS = np.array([1, 1, 0, 1, 0, 1, 1])


def coin(alpha, beta, *parts):
    with pm.Model() as model:
        for number, flips in enumerate(parts or [FLIPS]):
            pm.Bernoulli(f"y{number}", pm.Beta(f"p{number}", alpha, beta), observed=flips)
    return model


def test_the_ratio_of_evidences_from_posteriors_and_from_draws():
    expected = betaln(7, 5) - betaln(2, 3) - betaln(9, 3) + betaln(4, 1)
    first, second = cj.posterior(coin(2, 3)), cj.posterior(coin(4, 1))
    assert cj.bayes_factor(first, second) == pytest.approx(np.exp(expected))
    assert cj.bayes_factor(second, first, log=True) == pytest.approx(-expected)
    draws = cj.sample(50, model=coin(2, 3), progressbar=False)
    assert cj.bayes_factor(draws, second, log=True) == pytest.approx(expected)


def test_the_same_rows_may_be_split_or_added_later():
    pooled, split = cj.posterior(coin(2, 3)), cj.posterior(coin(2, 3, FLIPS[::2], FLIPS[1::2]))
    assert cj.bayes_factor(pooled, split, log=True) == pooled.log_evidence - split.log_evidence
    updated = cj.posterior(coin(2, 3, FLIPS[:3])).update({"y0": FLIPS[3:]})
    assert cj.bayes_factor(updated, pooled) == pytest.approx(1)


def test_rows_that_are_gone_are_known_by_their_digest():
    model = coin(2, 3)
    stored = cj.posterior(model, data=cj.summarize(model, {"y0": FLIPS}))
    assert cj.bayes_factor(stored, cj.posterior(model)) == pytest.approx(1)
    with pytest.raises(cj.InvalidInputError, match="same observed data"):
        cj.bayes_factor(stored, cj.posterior(coin(2, 3, 1 - FLIPS)))
    with pytest.raises(cj.InvalidInputError, match="needs the rows"):
        stored.loo()


@pytest.mark.parametrize("flips", [FLIPS[:-1], 1 - FLIPS, np.sort(FLIPS)])
def test_other_data_are_refused(flips):
    with pytest.raises(cj.InvalidInputError, match="same observed data"):
        cj.bayes_factor(cj.posterior(coin(2, 3)), cj.posterior(coin(2, 3, flips)))


def test_missing_evidence_is_refused():
    with pm.Model():
        pm.Poisson("y", pm.HalfFlat("rate"), observed=FLIPS)
        flat = cj.posterior()
    proper = cj.posterior(coin(2, 3))
    with pytest.raises(cj.InvalidInputError, match=r"second model has no evidence.*improper"):
        cj.bayes_factor(proper, flat)
    with pytest.raises(cj.InvalidInputError, match="no log_evidence"):
        cj.bayes_factor(flat.sample(5), proper)


def test_draws_without_evidence_say_why():
    def draws(prior, **options):
        with pm.Model():
            pm.Normal("y", pm.Normal("mu"), prior(), observed=[1.0, 2.5, 0.3, 4.0])
            return cj.sample(quiet=True, random_seed=1, **options)

    def proper():
        return pm.HalfNormal("s")

    by_pymc = {"integrate": [], "draws": 5, "tune": 5, "chains": 1, "backend": "FAST_COMPILE"}
    known, doubtful = draws(proper), draws(proper)
    doubtful["posterior"].attrs["not_converged"] = "the chains disagree"
    for tree, reason in [
        (draws(lambda: pm.HalfFlat("s")), "the HalfFlat prior of 's' is improper"),
        (draws(proper, **by_pymc), "PyMC's samplers do not estimate it"),
        (doubtful, "the chains disagree"),
    ]:
        with pytest.raises(cj.InvalidInputError, match=f"second draws.*{reason}"):
            cj.bayes_factor(known, tree)
