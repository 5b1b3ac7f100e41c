import numpy as np
import pytest
from scipy import stats

from conjugacy.sampler import find_modes, fit_proposal
from tests.sampler import targets
from tests.sampler.targets import TARGETS


@pytest.mark.parametrize("name", ["banana", "two_modes_in_four", "few_rows"])
def test_the_proposal_draws_from_the_density_it_reports(name):
    rng = np.random.default_rng(0)
    proposal = fit_proposal(TARGETS[name].log_density, TARGETS[name].starts, rng)
    points = proposal.sample(200_000, rng)
    for width in (0.1, 1.0, 3.0):
        witness = stats.norm(proposal.modes[0].location, width)
        ratios = np.exp(witness.logpdf(points).sum(axis=1) - proposal.logpdf(points))
        assert abs(ratios.mean() - 1) < 4.5 * stats.sem(ratios)


def test_given_modes_serve_in_fifty_dimensions():
    target = targets.log_gammas(*np.geomspace(20, 500, 50))
    modes = find_modes(target.log_density, np.log(np.geomspace(20, 500, 50)))
    proposal = fit_proposal(
        target.log_density, target.starts, np.random.default_rng(0), modes=modes
    )
    assert proposal.reliable
    assert proposal.ess_fraction > 0.8


def test_a_hopeless_target_is_given_up_early():
    batches = []

    def thin_shell(points):
        batches.append(len(points))
        return -np.square((np.linalg.norm(points, axis=1) - 5) / 1e-3) - points[:, 0] / 5

    assert not fit_proposal(thin_shell, np.ones((1, 8)), np.random.default_rng(0)).reliable
    assert sum(batches) < 60_000
