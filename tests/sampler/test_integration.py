import numpy as np
import pytest

from conjugacy.errors import InvalidInputError
from conjugacy.sampler import fit_proposal, quadrature
from tests.sampler.targets import TARGETS


def integrate(target):
    proposal = fit_proposal(target.log_density, target.starts, np.random.default_rng(0))
    return quadrature(target.log_density, proposal)


@pytest.mark.parametrize("name", [name for name in TARGETS if len(TARGETS[name].cdfs) <= 3])
def test_marginals_and_mass_are_within_the_stated_error(name):
    target = TARGETS[name]
    nodes, weights, log_mass, error = integrate(target)
    assert error < 0.005
    assert weights.sum() == pytest.approx(1)
    for values, cdf in zip(nodes.T, target.cdfs, strict=True):
        for level in (0.01, 0.3, 0.5, 0.9) if cdf else ():
            assert abs(weights @ (cdf(values) < level) - level) < 5 * error
    if target.log_mass is not None:
        assert abs(log_mass - target.log_mass) < 5 * error


def test_four_dimensions_are_refused():
    with pytest.raises(InvalidInputError, match="at most 3"):
        integrate(TARGETS["correlated"])
