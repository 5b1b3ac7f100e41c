"""Verdicts from PyMC's own density, on laws from which exact draws are easy to make."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import conjugacy as cj
from conjugacy.checking.draws import read_draws
from conjugacy.checking.general import GeneralComparison
from conjugacy.checking.modes import real_modes
from conjugacy.checking.scores import Findings
from conjugacy.checking.significance import run_tests
from conjugacy.graph.joint import JointDensity
from conjugacy.inference.inputs import bind
from conjugacy.sampler import Mode
from tests.checking.helpers import failed_tests, normals, through, tree

GRADIENT, LINES = "gradient identities", "PyMC's density along lines"
RIDGE = np.linalg.cholesky(0.995 ** np.abs(np.subtract.outer(np.arange(60), np.arange(60))))


# Each of these adds variables to a model, and returns the map from standard normals to their draws.
def ridge():
    pm.MvNormal("x", np.arange(60.0), chol=RIDGE)
    return lambda z: {"x": np.arange(60.0) + z(60) @ RIDGE.T}


def funnel():
    pm.Normal("x", pm.Normal("mu", 1, 0.3), pm.HalfNormal("tau", 2), shape=50)

    def draw(z):
        mu, tau = 1 + 0.3 * z(), through(stats.halfnorm(scale=2), z())
        return {"mu": mu, "tau": tau, "x": mu[..., None] + tau[..., None] * z(50)}

    return draw


def horseshoe():
    pm.Normal("x", 0, pm.HalfCauchy("scale", 1, shape=30))

    def draw(z):
        scale = through(stats.halfcauchy, z(30))
        return {"scale": scale, "x": scale * z(30)}

    return draw


def skewed():
    pm.Gamma("x", 0.05, 2, shape=10)
    return lambda z: {"x": through(stats.gamma(0.05, scale=0.5), z(10))}


def kinks_and_heavy_tails():
    pm.Laplace("x", 1, 2, shape=10), pm.Cauchy("c", -1, 3, shape=10)
    return lambda z: {
        "x": through(stats.laplace(1, 2), z(10)),
        "c": through(stats.cauchy(-1, 3), z(10)),
    }


def _gridded(log_density):
    grid = np.linspace(-7, 7, 140_001)
    cdf = special.softmax(log_density(grid) - grid**2 / 2).cumsum()
    return lambda z: np.interp(special.ndtr(z), cdf, grid)


def soft_wall():
    pm.Potential("wall", -pt.softplus(30 * (pm.Normal("x", shape=5) - 0.5)))
    quantile = _gridded(lambda x: -np.logaddexp(0, 30 * (x - 0.5)))
    return lambda z: {"x": quantile(z(5))}


def steep_wall_in_a_tail():
    pm.Potential("wall", -pt.softplus(300 * (pm.Normal("x", shape=3) - 2)))
    quantile = _gridded(lambda x: -np.logaddexp(0, 300 * (x - 2)))
    return lambda z: {"x": quantile(z(3))}


def jump():
    pm.Potential("jump", 0.7 * (pm.Normal("x", shape=2) > 0.3)), pm.Normal("other", shape=3)
    quantile = _gridded(lambda x: 0.7 * (x > 0.3))
    return lambda z: {"x": quantile(z(2)), "other": z(3)}


def wall():
    pm.HalfNormal("x", 2, shape=2, default_transform=None), pm.Normal("other", shape=3)
    return lambda z: {"x": through(stats.halfnorm(scale=2), z(2)), "other": z(3)}


def staircase():
    pm.Potential("steps", pt.floor(1000 * pm.Normal("x", shape=2)) / 1000)
    return lambda z: {"x": 1 + z(2)}


def angles():
    pm.VonMises("x", 2.5, 1, shape=2)
    grid = np.linspace(-np.pi, np.pi, 20_001)
    cdf = special.softmax(np.cos(grid - 2.5)).cumsum()
    return lambda z: {"x": np.interp(special.ndtr(z(2)), cdf, grid)}


def counts():
    pm.Normal("x", pm.Poisson("n", 4, shape=3), 1)

    def draw(z):
        n = through(stats.poisson(4), z(3)).astype(int)
        return {"n": n, "x": n + z(3)}

    return draw


SMOOTH = [ridge, funnel, horseshoe, kinks_and_heavy_tails]
ROUGH = [jump, wall, staircase, angles]
LAWS = [*SMOOTH, skewed, soft_wall, steep_wall_in_a_tail, *ROUGH, counts]


class Bench:
    """One model, compiled once, and the verdicts of its own density on many sets of draws."""

    def __init__(self, law, seed=0):
        with pm.Model() as self.model:
            self._draw = law()
        self.joint, self.rng = JointDensity(bind(self.model).data), np.random.default_rng(seed)

    def draw(self, shape=(2, 1000), rho=0.0):
        return self._draw(lambda *size: normals(self.rng, (*shape, *size), rho))

    def judge(self, arrays):
        draws = read_draws(tree(**arrays), self.joint.data)
        findings = Findings(unchecked=dict.fromkeys(arrays, "nothing was derived"))
        comparison = GeneralComparison(self.joint, draws, findings, self.rng)
        assert comparison.is_possible()
        comparison.cover()
        comparison.probe_tails()
        assert not findings.unchecked and not findings.impossible
        return run_tests(findings.scores, draws.chains, {}, findings.gaps).table

    def fails(self, arrays):
        return not self.judge(arrays)["passed"].all()


def shifted(arrays, element=1):
    """One element moves by 0.3 standard deviations, or nearer the middle of a bounded support."""
    x = arrays["x"].copy()
    own = x[..., element]
    if own.min() > 0 and own.mean() < 2 * own.std():
        own *= np.exp(0.3 * np.log(own).std())
    elif np.abs(own).max() <= np.pi:
        own[:] = (own + 0.3 * own.std() + np.pi) % (2 * np.pi) - np.pi
    else:
        own += 0.3 * min(own.std(), np.ptp(np.quantile(own, [0.05, 0.95])) / 2)
    return arrays | {"x": x}


@pytest.mark.parametrize("law", LAWS)
def test_right_draws_pass_and_a_shift_of_one_element_fails(law):
    bench = Bench(law)
    table = bench.judge(arrays := bench.draw())
    assert table["passed"].all(), table[~table["passed"]]
    own = set(table["against"][table["variable"] == "x"])
    assert law not in SMOOTH or GRADIENT in own
    assert law not in ROUGH or (LINES in own and GRADIENT not in own)
    assert "other" not in arrays or GRADIENT in set(table["against"][table["variable"] == "other"])
    assert bench.fails(shifted(arrays))


@pytest.mark.long
@pytest.mark.parametrize(("shape", "rho"), [((2, 1000), 0.0), ((4, 1000), 0.8)])
@pytest.mark.parametrize("law", LAWS)
def test_false_alarms_and_power(law, shape, rho):
    bench, repeats = Bench(law, seed=1), 100
    alarms = sum(bench.fails(bench.draw(shape, rho)) for _ in range(repeats))
    caught = sum(bench.fails(shifted(bench.draw(shape, rho))) for _ in range(repeats // 10))
    print(f"{law.__name__} {rho}: {alarms} alarms of {repeats}; caught {caught} of {repeats // 10}")
    assert alarms <= stats.binom.ppf(0.99, repeats, 0.01) and (rho or caught >= 9)


@pytest.mark.parametrize(
    "fault",
    [
        lambda z: z + 0.3 * np.eye(60)[0],  # a shift along the ridge
        lambda z: z * (1 - 0.3 * np.eye(60)[0]),  # too little spread along it
        lambda z: (
            (z @ np.diag(np.diag(np.linalg.inv(RIDGE @ RIDGE.T)) ** -0.5)) @ np.linalg.inv(RIDGE.T)
        ),
    ],
    ids=["shift", "spread", "mean field"],
)
def test_a_ridge_hides_nothing(fault):
    bench = Bench(ridge)
    assert bench.fails({"x": np.arange(60.0) + fault(normals(bench.rng, (2, 1000, 60))) @ RIDGE.T})


def test_a_scale_that_is_wrong_together_with_its_effects_fails():
    bench = Bench(funnel)
    arrays = bench.draw()
    centre, factor = arrays["mu"][..., None], np.exp(-0.3 * np.log(arrays["tau"]).std())
    wrong = {"tau": factor * arrays["tau"], "x": centre + factor * (arrays["x"] - centre)}
    assert bench.fails(arrays | wrong)


def without_lowest(arrays, name, share):
    flat = {key: x.reshape(-1, *x.shape[2:]) for key, x in arrays.items()}
    kept = np.flatnonzero(flat[name] > np.quantile(flat[name], share))[:2000]
    return {key: x[kept].reshape(2, 1000, *x.shape[1:]) for key, x in flat.items()}


def test_the_unvisited_neck_of_a_large_funnel_is_found():
    bench = Bench(funnel)
    table = bench.judge(without_lowest(bench.draw((2, 1100)), "tau", 0.015))
    failed = table[~table["passed"]]
    assert "tails" in set(failed["test"]) and failed["element"].str.contains("lowest .* tau").any()


def test_draws_that_ignore_a_jump_fail():
    bench = Bench(jump)
    assert bench.fails(bench.draw() | {"x": normals(bench.rng, (2, 1000, 2))})


def test_wrong_counts_fail():
    bench = Bench(counts)
    n = bench.rng.poisson(4.8, (2, 1000, 3))
    assert bench.fails({"n": n, "x": n + normals(bench.rng, n.shape)})


def logistic_cells(size):
    """A logistic model whose coefficients are independent, so that a grid gives each posterior."""
    rng = np.random.default_rng(2)
    wins = rng.binomial(12, special.expit(rng.normal(size=size)))
    with pm.Model() as model:
        b = pm.StudentT("b", nu=4, mu=0.3, sigma=1.5, shape=size)
        pm.Binomial(
            "y", 12, pm.Deterministic("p", pm.math.invlogit(b)), observed=pm.Data("k", wins)
        )
    grid = np.linspace(-25, 25, 20_001)

    def draw(wins):
        log_density = stats.binom.logpmf(wins[:, None], 12, special.expit(grid))
        cdfs = special.softmax(log_density + stats.t.logpdf(grid, 4, 0.3, 1.5), 1).cumsum(1)
        return np.stack([np.interp(rng.random((2, 1000)), cdf, grid) for cdf in cdfs], -1)

    return model, wins, draw


def test_a_logistic_model_of_hundreds_of_dimensions_gets_a_verdict():
    model, wins, draw = logistic_cells(200)
    b = draw(wins)
    report = cj.check(tree(b=b, p=special.expit(b)), model)
    assert report.passed and report.detectable_bias < 0.3, report
    assert report.evidence == {"b": [GRADIENT], "p": ["recomputed from the free variables"]}
    assert "a separate mode of b" in report.unseen and "could not have seen" in repr(report)
    b[..., 137] += 0.3 * b[..., 137].std()
    report = cj.check(tree(b=b), model)
    assert ("b", "mean") in failed_tests(report) and "b[137]" in report.reasons[0]
    shown = [int(axes.get_title().split("]")[0][2:]) for axes in report.plot().axes]
    assert 137 in shown and shown == sorted(shown)


def test_other_data_reach_the_gradient():
    model, wins, draw = logistic_cells(50)
    idata = tree(b=draw(12 - wins))
    assert cj.check(idata, model, data={"k": 12 - wins}).passed
    assert cj.check(idata, model).verdict == "failed"


def test_divergences_leave_local_evidence_incomplete():
    model, wins, draw = logistic_cells(50)
    idata = tree(b=draw(wins))
    idata["sample_stats"] = tree(diverging=np.arange(2000).reshape(2, -1) < 3)["posterior"]
    assert cj.check(idata, model).reasons == [
        "3 draws diverged, and no exact law shows what they missed."
    ]


@pytest.mark.parametrize("size", [4, 60])
@pytest.mark.parametrize(("share", "verdict"), [(0.3, "passed"), (0.0, "failed"), (0.5, "failed")])
def test_each_mode_must_have_its_share(size, share, verdict):
    with pm.Model() as model:
        x = pm.Flat("x")
        bumps = [
            np.log(w) + pm.logp(pm.Normal.dist(m, s), x)
            for w, m, s in [(0.7, 5, 0.4), (0.3, -4, 0.6)]
        ]
        pm.Potential("two", pt.logaddexp(*bumps))
        pm.Potential("peaks", -pt.sum(pt.abs(pm.Flat("rest", shape=size))))
    rng = np.random.default_rng(3)
    z, other = rng.standard_normal((2, 1000)), rng.random((2, 1000)) < share
    x = np.where(other, -4 + 0.6 * z, 5 + 0.4 * z)
    report = cj.check(tree(x=x, rest=rng.laplace(size=(2, 1000, size))), model)
    assert report.verdict == verdict, report
    assert verdict == "passed" or "balance between modes" in report.reasons[0]


def test_a_wrong_cycle_in_a_large_model_is_found():
    days, rng = np.arange(100.0), np.random.default_rng(4)
    y = np.sin(2 * np.pi * days / 7) + rng.normal(0, 0.7, 100)
    with pm.Model() as model:
        pm.Normal("y", pm.math.sin(2 * np.pi * days / pm.Uniform("period", 3, 40)), 0.7, observed=y)
        pm.Potential("peaks", -pt.sum(pt.abs(pm.Flat("rest", shape=60))))
    grid = np.linspace(3, 40, 40_001)[1:-1]
    heights = -np.square(y - np.sin(2 * np.pi * days / grid[:, None])).sum(1) / 2 / 0.49

    def check(allowed):
        period = rng.choice(grid[allowed], (2, 1000), p=special.softmax(heights[allowed]))
        return cj.check(tree(period=period, rest=rng.laplace(size=(2, 1000, 60))), model)

    assert check(grid > 0).passed
    assert "balance between modes" in " ".join(check(grid > 20).reasons)


def test_rounding_noise_is_no_mode():
    def log_density(points):
        huge = np.exp(points[:, 0])
        return special.gammaln(2 * huge) - 2 * special.gammaln(huge) - 2 * huge * np.log(2)

    modes = [Mode(np.array([x]), np.eye(1), 0.0) for x in (3.0, 39.6)]
    assert real_modes(log_density, modes) == modes[:1]
