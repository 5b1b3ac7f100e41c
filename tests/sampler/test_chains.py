import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

from conjugacy.errors import InvalidInputError
from conjugacy.sampler import Proposal, fit_proposal, run_chains
from tests.sampler import targets
from tests.sampler.targets import EASY, TARGETS

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def sample(target, seed=1, draws=1000, chains=4, **options):
    rng = np.random.default_rng(seed)
    proposal = fit_proposal(target.log_density, target.starts, rng)
    return run_chains(target.log_density, proposal, draws=draws, chains=chains, rng=rng, **options)


def largest_error(chains, target):
    """Over marginal CDFs at a few levels, in Monte Carlo standard errors."""
    errors = [0.0]
    for values, cdf in zip(np.moveaxis(chains.points, -1, 0), target.cdfs, strict=True):
        for level in LEVELS if cdf else []:
            below = (cdf(values) < level).astype(float)
            size = min(array_stats.ess(below, method="mean"), below.size)
            errors.append(abs(below.mean() - level) / np.sqrt(level * (1 - level) / size))
    return max(errors)


def least_ess(chains):
    return min(array_stats.ess(values) for values in np.moveaxis(chains.points, -1, 0))


@pytest.mark.parametrize("name", TARGETS)
def test_draws_and_evidence_are_right(name):
    target = TARGETS[name]
    chains = sample(target)
    assert chains.reliable
    assert largest_error(chains, target) < 4.5
    assert least_ess(chains) > 1000
    np.testing.assert_allclose(chains.log_density[0], target.log_density(chains.points[0]))
    if target.log_mass is not None:
        assert abs(chains.log_evidence - target.log_mass) < 4.5 * chains.log_evidence_error


@pytest.mark.long
@pytest.mark.parametrize("name", TARGETS)
def test_every_seed_is_right_or_says_it_is_not(name):
    runs = [sample(TARGETS[name], seed) for seed in range(30)]
    trusted = [run for run in runs if run.reliable]
    assert len(trusted) >= 24
    assert max(largest_error(run, TARGETS[name]) for run in trusted) < 5


@pytest.mark.parametrize("name", EASY)
def test_easy_targets_are_cheap_and_nearly_independent(name):
    target, batches = EASY[name], []

    def counted(points):
        batches.append(len(points))
        return target.log_density(points)

    rng = np.random.default_rng(2)
    proposal = fit_proposal(counted, target.starts, rng)
    assert len(batches) <= 30
    assert sum(batches) <= 1500
    batches.clear()
    chains = run_chains(counted, proposal, draws=2000, chains=4, rng=rng)
    assert len(batches) == 1
    assert least_ess(chains) > 0.8 * 8000


def test_a_deep_funnel_is_not_trusted():
    chains = sample(targets.funnel(10, 3.0), draws=200)
    assert not chains.reliable
    assert chains.log_evidence is None


def test_a_proposal_for_another_target_is_not_trusted():
    rng = np.random.default_rng(3)
    proposal = fit_proposal(EASY["normal"].log_density, np.zeros((1, 1)), rng)
    other = targets.gaussian([4.0], [0.3], 0).log_density
    assert not run_chains(other, proposal, draws=1000, chains=2, rng=rng).reliable


def calibration_p_value(replicates):
    """Rank a prior draw of a log rate among posterior draws, given two Poisson counts."""
    rng, ranks = np.random.default_rng(4), []
    for _ in range(replicates):
        truth = rng.normal(0.5, 1.5)
        total = rng.poisson(2 * np.exp(truth))

        def log_density(x, total=total):
            return (total * x - 2 * np.exp(x) - np.square((x - 0.5) / 1.5) / 2)[:, 0]

        chains = sample(targets.Target(log_density, [None]), rng, draws=95, chains=1)
        ranks.append((chains.points[0, ::5, 0] < truth).sum())
    return stats.chisquare(np.bincount(np.array(ranks) // 2, minlength=10)).pvalue


@pytest.mark.parametrize("replicates", [250, pytest.param(4000, marks=pytest.mark.long)])
def test_calibration(replicates):
    assert calibration_p_value(replicates) > 0.001


def test_calibration_catches_a_missing_hastings_term(monkeypatch):
    monkeypatch.setattr(Proposal, "logpdf", lambda self, points: np.zeros(len(points)))
    assert calibration_p_value(250) < 0.001


def test_a_seed_fixes_the_draws():
    first, again, other = (sample(TARGETS["few_rows"], seed, draws=50) for seed in (5, 5, 6))
    np.testing.assert_array_equal(first.points, again.points)
    assert not np.array_equal(first.points, other.points)


def test_progress_counts_every_draw_and_accepted_marks_moves():
    counts = []
    chains = sample(EASY["normal"], draws=7000, chains=3, progress=counts.append)
    assert len(counts) > 1
    assert sum(counts) == 21_000
    np.testing.assert_array_equal(chains.accepted[:, 1:], np.diff(chains.points[..., 0]) != 0)


@pytest.mark.parametrize("rounds", [0, 2])
def test_an_interrupt_returns_the_draws_so_far(rounds):
    target, counts = EASY["correlated"], []

    def impatient(points):
        if len(counts) == rounds:
            raise KeyboardInterrupt
        return target.log_density(points)

    rng = np.random.default_rng(1)
    proposal = fit_proposal(target.log_density, target.starts, rng)
    cut = run_chains(impatient, proposal, draws=20_000, chains=2, rng=rng, progress=counts.append)
    whole = sample(target, draws=20_000, chains=2)
    assert cut.interrupted
    assert not whole.interrupted
    np.testing.assert_array_equal(cut.points, whole.points[:, : sum(counts) // 2])


def test_one_draw_is_allowed_and_none_is_not():
    assert sample(EASY["normal"], draws=1, chains=1).points.shape == (1, 1, 1)
    with pytest.raises(InvalidInputError, match="positive"):
        sample(EASY["normal"], draws=0)
