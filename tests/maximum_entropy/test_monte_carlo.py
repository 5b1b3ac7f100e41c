import numpy as np
import pytest
from scipy.special import softmax

import conjugacy as cj
from conjugacy.maximum_entropy import Interactions, SimulatedMaxEnt


def exact_model(interactions, strength):
    features = interactions(interactions.states())
    natural = np.random.default_rng(0).normal(0.05, strength, len(interactions))
    return natural, softmax(features @ natural) @ features


MODELS = {
    "bits": (Interactions.pairwise(12), 0.5),
    "spins": (Interactions.pairwise(12, values=(-1, 1)), 0.15),
    "triples": (Interactions(5, [0, (0, 1), (1, 2, 3), (0, 2, 3, 4)], values=(-1, 2)), 0.2),
}


@pytest.mark.parametrize("name", MODELS)
def test_simulation_matches_enumeration(name):
    interactions, strength = MODELS[name]
    natural, targets = exact_model(interactions, strength)
    exact, fit = (
        cj.maxent(interactions, targets),
        cj.maxent(interactions, targets, "monte_carlo", seed=1),
    )
    np.testing.assert_allclose(exact.natural, natural, atol=1e-7)
    errors = (fit.natural - natural) / fit.natural_errors
    assert np.abs(errors).max() < 4.5
    assert np.abs(errors).max() > 0.3  # the stated errors are not inflated
    assert fit.natural_errors.max() < 0.1

    truth = exact.family.from_natural(fit.natural)
    assert np.abs((fit.mean_parameters - truth.mean_parameters) / fit.moment_errors).max() < 4.5
    assert abs(fit.log_normalizer() - truth.log_normalizer()) < 4.5 * fit.log_normalizer_error
    assert fit.entropy == pytest.approx(exact.entropy, abs=0.05)
    draws = interactions(fit.sample(4000, 2))
    assert (np.abs(draws.mean(0) - truth.mean_parameters) < 4.5 * draws.std(0) / 4000**0.5).all()


def test_fifty_spins_in_a_chain_whose_solution_is_known():
    correlations = np.linspace(-0.5, 0.6, 49)
    chain = Interactions(50, [(i, i + 1) for i in range(49)], values=(-1, 1))
    fit = cj.maxent(chain, correlations, seed=3)
    assert isinstance(fit, SimulatedMaxEnt)
    assert np.abs((fit.natural - np.arctanh(correlations)) / fit.natural_errors).max() < 4.5


@pytest.mark.long
def test_every_pair_of_fifty_variables():
    lags = np.subtract.outer(np.arange(50), np.arange(50))[np.triu_indices(50, 1)]
    targets = np.append(np.zeros(50), 0.4 ** np.abs(lags))
    fit = cj.maxent(Interactions.pairwise(50, values=(-1, 1)), targets, seed=4)
    truth = np.append(np.zeros(50), np.arctanh(0.4) * (lags == -1))
    assert np.abs((fit.natural - truth) / fit.natural_errors).max() < 5.5


def test_a_seed_fixes_the_fit():
    fits = [
        cj.maxent(Interactions.pairwise(2), [0.3, 0.6, 0.2], "monte_carlo", seed=seed).natural
        for seed in (5, 5, 6)
    ]
    assert list(fits[0]) == list(fits[1]) != list(fits[2])


def test_impossible_and_empty_cells_are_named():
    model = Interactions.pairwise(40, [(0, 1), (2, 3)])
    with pytest.raises(cj.InfeasibleError, match=r"E\[x2\*x3\] = 0.5"):
        cj.maxent(model, [0.4] * 40 + [0.2, 0.5])
    with pytest.raises(cj.BoundaryError, match=r"E\[x0\*x1\] = 0"):
        cj.maxent(model, [0.4] * 40 + [0.0, 0.2])


def test_a_frustrated_triangle_is_named():
    model = Interactions(30, [(5, 6), (0, 1), (1, 2), (0, 2)], values=(-1, 1))
    with pytest.raises(cj.InfeasibleError) as caught:
        cj.maxent(model, [0.3, -0.6, -0.6, -0.6], seed=7)
    assert caught.value.constraints == (1, 2, 3)


def test_chains_that_cannot_mix_do_not_pass_for_converged():
    model = Interactions.pairwise(30, values=(-1, 1))
    with pytest.raises(cj.ConvergenceError):
        cj.maxent(model, [0.2] * 30 + [0.95] * 435, seed=8, max_iterations=40)


@pytest.mark.parametrize("terms", [[(0, 0)], [(3,)], [()], [(0, 1), (1, 0)]])
def test_bad_terms(terms):
    with pytest.raises(cj.InvalidInputError, match="term"):
        Interactions(3, terms)
