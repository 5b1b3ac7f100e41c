"""Each script gives the posterior that its docstring states, worked out here from the raw file."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conjugacy.models import gaussian_mixture, maximum_entropy
from scipy import optimize, special, stats

from conjugacy.cli.scripts import bundled
from tests.cli.helpers import command, posterior, write

MODELS = Path(__file__).parents[2] / "models"
LEAST_ESS = 1000  # of the default 4,000 draws


def table(name):
    return pd.read_csv(MODELS / "data" / f"{name}.csv")


def assert_moments(found, mean, sd):
    np.testing.assert_allclose(found["mean"], mean, rtol=1e-8)
    np.testing.assert_allclose(found["sd"], sd, rtol=1e-8)


def assert_near(found, mean, errors=4):
    allowed = errors * np.array(found["sd"]) / LEAST_ESS**0.5
    np.testing.assert_array_less(np.abs(np.array(found["mean"]) - mean), allowed)


def test_beta_bernoulli(capsys):
    law = stats.beta(2 + 711, 5 + 1490)
    found = posterior(capsys, "beta_bernoulli", "--set", "alpha=2", "--set", "beta=5")
    assert_moments(found["p"], law.mean(), law.std())


def test_gamma_poisson(capsys):
    assert_moments(posterior(capsys, "gamma_poisson")["rate"], 311 / 100.1, 311**0.5 / 100.1)


def test_dirichlet_multinomial_from_counts_or_cases(tmp_path, capsys):
    law, counts = stats.dirichlet([216, 221, 65, 94]), table("hair_eye_color")
    pd.DataFrame({"y": counts["eye"].repeat(counts["count"])}).to_csv(tmp_path / "cases.csv")
    for data in ([], ["--data", tmp_path / "cases.csv"]):
        found = posterior(capsys, "dirichlet_multinomial", *data)
        assert_moments(found["p"], law.mean(), law.var() ** 0.5)


def test_normal_known_variance(capsys):
    y = table("morley")["speed"]
    tau = 1 / 20**2 + len(y) / 80**2
    found = posterior(capsys, "normal_known_variance", "--set", "m=700", "--set", "s=20")
    assert_moments(found["mu"], (700 / 20**2 + y.sum() / 80**2) / tau, tau**-0.5)


def regression(x, y):
    precision = 0.001 * np.eye(x.shape[1]) + x.T @ x
    w = np.linalg.solve(precision, x.T @ y)
    variance = stats.invgamma(1 + len(y) / 2, scale=1 + (y @ y - w @ precision @ w) / 2)
    return variance, w, np.sqrt(variance.mean() * np.diag(np.linalg.inv(precision)))


def test_normal_inverse_gamma(capsys):
    variance, mean, sd = regression(np.ones((100, 1)), table("morley")["speed"].to_numpy(float))
    found = posterior(capsys, "normal_inverse_gamma")
    assert_moments(found["variance"], variance.mean(), variance.std())
    assert_moments(found["mu"], mean[0], sd[0])


def test_linear_regression(capsys):
    rows = table("stackloss").to_numpy(float)
    variance, mean, sd = regression(np.c_[np.ones(21), rows[:, :3]], rows[:, 3])
    found = posterior(capsys, "linear_regression")
    assert_moments(found["variance"], variance.mean(), variance.std())
    assert_moments(found["slope"], mean[1:], sd[1:])


def test_normal_wishart(capsys):
    x = table("iris").iloc[:, :4].to_numpy()
    mean = x.sum(0) / 150.01
    law = stats.wishart(156, np.linalg.inv(np.eye(4) + x.T @ x - 150.01 * np.outer(mean, mean)))
    found = posterior(capsys, "normal_wishart")
    assert_moments(found["precision"], law.mean(), law.var() ** 0.5)
    np.testing.assert_allclose(found["mu"]["mean"], mean)


def test_eight_schools(capsys):
    rows, tau = table("eight_schools"), np.linspace(0.01, 100, 5000)
    covariances = 25 + np.eye(8) * (rows["se"].to_numpy() ** 2 + tau[:, None, None] ** 2)
    y = rows["effect"].to_numpy()
    density = -(np.linalg.slogdet(covariances)[1] + y @ np.linalg.inv(covariances) @ y) / 2
    weights = special.softmax(density + stats.halfcauchy(scale=5).logpdf(tau))
    assert_near(posterior(capsys, "eight_schools")["tau"], weights @ tau)


def test_pumps(capsys):
    _, time, y = table("pumps").to_numpy().T
    alpha, beta = np.exp(np.mgrid[-4:2:200j, -7:3:200j]).reshape(2, -1, 1)
    density = stats.nbinom.logpmf(y, alpha, beta / (beta + time)).sum(1, keepdims=True)
    weights = special.softmax(density + np.log(alpha) - alpha + 0.1 * np.log(beta) - beta).ravel()
    assert_near(posterior(capsys, "pumps")["theta"], weights @ ((alpha + y) / (beta + time)))


def test_crossed_effects_centre_on_the_balanced_mean(capsys):
    assert_near(posterior(capsys, "crossed_effects")["mu"], table("penicillin")["diameter"].mean())


def test_local_level(capsys):
    year, y = table("nile").to_numpy(float).T
    spread = 300**2, np.minimum.outer(year, year) - year[0], np.eye(len(y))
    scales = np.stack(np.meshgrid(np.linspace(2, 130, 33), np.linspace(70, 190, 25))).reshape(2, -1)
    log_density = stats.gamma.logpdf(scales, 3, scale=[[40 / 3], [120 / 3]]).sum(0) + [
        stats.multivariate_normal.logpdf(y - 1000, cov=spread[0] + a * spread[1] + b * spread[2])
        for a, b in scales.T**2
    ]
    found = posterior(capsys, "local_level")
    for name, mean in zip(["step", "noise"], scales @ special.softmax(log_density), strict=True):
        assert_near(found[name], mean)


def test_logistic_regression(capsys):
    rows = table("titanic")
    x = np.c_[np.ones(2201), pd.get_dummies(rows[["class", "sex", "age"]], drop_first=True)]
    x, counts = np.unique(
        np.c_[x, rows["survived"] == "Yes"].astype(float), axis=0, return_counts=True
    )
    signed, prior = x[:, :-1] * (2 * x[:, -1:] - 1), np.r_[5, [2.5] * 5]

    def log_joint(w):
        return special.log_expit(w @ signed.T) @ counts - np.square(w / prior).sum(-1) / 2

    fit = optimize.minimize(lambda w: -log_joint(w), np.zeros(6))
    curvature = counts * stats.logistic.pdf(signed @ fit.x) * signed.T @ signed + np.diag(prior**-2)
    proposal = stats.multivariate_t(fit.x, np.linalg.inv(curvature), df=6, seed=0)
    w = proposal.rvs(100_000)
    weights = special.softmax(log_joint(w) - proposal.logpdf(w))
    assert 1 / np.square(weights).sum() > 50_000
    mean = weights @ w
    found = posterior(capsys, "logistic_regression")
    assert_near(found["intercept"], mean[0])
    assert_near(found["slope"], mean[1:])


def test_multilevel_binomial_with_no_periods(tmp_path, capsys):
    rows = table("cbpp").drop(columns="period")
    rows.to_csv(tmp_path / "herds.csv", index=False)
    y, n = rows.groupby("herd").sum().to_numpy().T[..., None, None]
    level, spread = np.mgrid[-3.5:-0.8:60j, 0.01:2.5:60j].reshape(2, -1)
    z = np.linspace(-6, 6, 61)
    chances = stats.binom.pmf(y, n, special.expit(level[:, None] + spread[:, None] * z))
    density = np.log(chances @ stats.norm.pdf(z)).sum(0) - (level / 2.5) ** 2 / 2 - spread**2 / 2
    found = posterior(capsys, "multilevel_binomial", "--data", tmp_path / "herds.csv")
    assert_near(found["level"], special.softmax(density) @ level)
    assert_near(found["group_sd"], special.softmax(density) @ spread)


def test_overdispersed_counts_recover_what_was_simulated(tmp_path, capsys):
    rng, group = np.random.default_rng(0), np.arange(3000) % 150
    z = stats.zscore(rng.normal(size=3000))
    mean = np.exp(1 - 0.6 * z + rng.normal(0, 0.8, 150)[group])
    y = rng.negative_binomial(3, 3 / (3 + mean))
    pd.DataFrame({"y": y, "x": 400 + 30 * z, "group": group}).to_csv(
        tmp_path / "y.csv", index=False
    )
    found = posterior(capsys, "overdispersed_counts", "--data", tmp_path / "y.csv")
    for name, truth in {"intercept": 1, "slope": -0.6, "group_sd": 0.8, "shape": 3}.items():
        assert abs(found[name]["mean"] - truth) < 4 * found[name]["sd"] < 0.8


def test_change_point(capsys):
    year, y = table("coal_disasters").to_numpy().T
    before = np.array([y.cumsum(), np.arange(1, 113)])
    shapes, rates = np.stack([before, before[:, -1:] - before], 1) + np.array([[[1]], [[0.5]]])
    weights = special.softmax((special.gammaln(shapes) - shapes * np.log(rates)).sum(0))
    found = posterior(capsys, "change_point")
    assert_near(found["change"], weights @ year)
    assert_near(found["early"], weights @ (shapes / rates)[0])


def test_the_simulated_clusters_are_the_bundled_ones():
    pd.testing.assert_frame_equal(gaussian_mixture.simulate(), table("clusters"))


def test_gaussian_mixture_with_labels_observed(capsys):
    found = posterior(capsys, "gaussian_mixture", "--set", "labels=observed")["mu"]
    for k, rows in table("clusters").groupby("z"):
        precision = np.linalg.inv(gaussian_mixture.COVARIANCES[k])
        covariance = np.linalg.inv(np.eye(2) / 25 + len(rows) * precision)
        mean = covariance @ precision @ rows[["x1", "x2"]].sum()
        own = {part: found[part][k] for part in ("mean", "sd")}
        assert_moments(own, mean, np.diag(covariance) ** 0.5)


def test_gaussian_mixture_is_the_same_with_labels_latent_or_summed(capsys):
    latent = posterior(capsys, "gaussian_mixture", "--set", "labels=latent")
    summed = posterior(capsys, "gaussian_mixture")
    assert_near(latent["mu"], summed["mu"]["mean"], errors=4 * 2**0.5)
    assert (
        np.abs(summed["mu"]["mean"] - gaussian_mixture.MEANS) < 4 * np.array(summed["mu"]["sd"])
    ).all()


def test_old_faithful_has_short_and_long_eruptions(capsys):
    rows, found = table("faithful"), posterior(capsys, "old_faithful")["mu"]
    order = np.argsort(np.array(found["mean"])[:, 0])
    means, sds = (np.array(found[part])[order] for part in ("mean", "sd"))
    assert (np.abs(means - rows.groupby(rows["eruptions"] > 3).mean().to_numpy()) < sds).all()


def test_generic_conjugate(capsys):
    y, found = table("discoveries")["discoveries"], posterior(capsys, "generic_conjugate")
    mean, variance = special.digamma(315) - np.log(102), special.polygamma(1, 315)
    assert_moments(found["log_rate"], mean, variance**0.5)
    x, eta = np.arange(200), np.mgrid[-0.6:2:120j, -1.4:-0.01:120j].reshape(2, -1).T
    total = [5 + y.sum(), np.log(24) + special.gammaln(y + 1).sum()]
    log_partition = special.logsumexp(eta @ [x, special.gammaln(x + 1)], 1)
    weights = special.softmax(eta @ total - 102 * log_partition)
    np.testing.assert_allclose(found["eta"]["mean"], weights @ eta, atol=1e-4)


def test_maximum_entropy_prints_the_maximum_likelihood_fit(capsys):
    y, x = table("biochemists")["articles"], np.arange(500)
    statistics, targets = np.array([x, np.log1p(x)]), [y.mean(), np.log1p(y).mean()]
    gaps = lambda eta: statistics @ special.softmax(eta @ statistics) - targets  # noqa: E731
    eta = optimize.fsolve(gaps, [-0.5, 0.0])
    figures = maximum_entropy.report(pd.DataFrame({"y": y}), None, None)
    assert f"eta = {eta.round(4)}" in capsys.readouterr().out
    assert list(figures) == ["counts", "pursuit"]
    found = posterior(capsys, "maximum_entropy")["eta"]
    assert (np.abs(found["mean"] - eta) < 0.5 * np.array(found["sd"])).all()


@pytest.mark.parametrize(
    "arguments",
    [
        ["beta_bernoulli"],
        ["gamma_poisson"],
        ["normal_known_variance"],
        ["normal_inverse_gamma"],
        ["linear_regression"],
        ["normal_wishart"],
        ["generic_conjugate"],
        ["maximum_entropy"],
        ["crossed_effects"],
        ["gaussian_mixture", "--set", "labels=observed"],
        ["dirichlet_multinomial", "--data", "cases.csv"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_saved_statistics_give_the_same_posterior(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "cases.csv", "y\nred\ngreen\nred\nblue\n")
    outcome = command(capsys, "summarize", *arguments, "--out", "saved")
    assert outcome.code == 0, outcome.err
    without_rows = arguments[:1] if "--data" in arguments else arguments
    found = posterior(capsys, *without_rows, "--data", "saved")
    for name, expected in posterior(capsys, *arguments).items():
        if expected["exact"]:
            assert_moments(found[name], expected["mean"], expected["sd"])
        else:
            assert_near(found[name], expected["mean"], errors=4 * 2**0.5)


def test_a_script_runs_by_itself_from_any_folder(tmp_path):
    line = [sys.executable, MODELS / "gamma_poisson.py", "--column", "y=absent"]
    done = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 2
    assert "discoveries.csv has no column 'absent'" in done.stderr


def test_every_model_is_documented_and_every_file_credited():
    manual = (MODELS.parent / "docs" / "models.md").read_text(encoding="utf-8")
    credits = (MODELS / "data" / "README.md").read_text(encoding="utf-8")
    assert [name for name in bundled() if f"| `{name}` |" not in manual] == []
    assert [file for file in MODELS.glob("data/*.csv") if f"`{file.name}`" not in credits] == []


@pytest.mark.long
@pytest.mark.parametrize("name", [*bundled(), "gaussian_mixture --set labels=latent"])
def test_nuts_passes_the_check(name, tmp_path, capsys):
    outcome = command(capsys, "run", *name.split(), "--json", "--out", tmp_path)
    assert outcome.code == 0, outcome.err or outcome.json["check"]["reasons"]
    assert all(Path(file).stat().st_size for file in outcome.json["saved"])
