"""`cj.sample` beside JAGS with its `glm` module, bayesm and lme4, on the models where they lead.

They need R: on Debian, the packages jags, r-cran-rjags, r-cran-bayesm and r-cran-lme4. The samplers
run one chain of 400 + 1,000 steps, and their effective size is doubled to stand for two cores.
bayesm has its own priors.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm

import conjugacy as cj
from benchmarks.measure import header, row, timed

CROSSED = """
library(rjags); load.module("glm")
d <- read.table("data"); text <- "model {
  for (n in 1:length(y)) { y[n] ~ dnorm(mu + a[u[n]] + b[v[n]], 1 / s[3]^2) }
  for (j in 1:250) { a[j] ~ dnorm(0, 1 / s[1]^2) }
  for (j in 1:30) { b[j] ~ dnorm(0, 1 / s[2]^2) }
  for (j in 1:3) { s[j] ~ dnorm(0, 0.25) T(0,) }
  mu ~ dnorm(0, 0.01) }"
seconds <- system.time({
  m <- jags.model(textConnection(text), list(y = d$V1, u = d$V2 + 1, v = d$V3 + 1), n.adapt = 400)
  draws <- as.matrix(coda.samples(m, c("mu", "s"), 1000)) })[["elapsed"]]
"""
MIXTURE = """
library(bayesm)
d <- list(y = as.matrix(read.table("data")))
seconds <- system.time(fit <- rnmixGibbs(d, list(ncomp = 3), list(R = 1400, nprint = 0)))[[3]]
draws <- t(sapply(fit$nmix$compdraw[401:1400], function(d) sort(sapply(d, function(k) k$mu[1]))))
"""
GLMER = """
suppressMessages(library(lme4)); d <- read.table("data", col.names = c("y", "x", "g"))
fit <- function() system.time(glmer(y ~ x + (x || g), d, binomial))[["elapsed"]]
seconds <- min(fit(), fit()); draws <- 0
"""
SAVE = (
    'write.table(draws, "draws", row.names = FALSE, col.names = FALSE); cat(seconds, file = "time")'
)


def rate(seconds: float, draws: np.ndarray) -> float:
    return float(az.ess(draws, chain_axis=0, draw_axis=1).min() / seconds)


def in_r(script: str, data: np.ndarray) -> tuple[float, np.ndarray]:
    """The seconds that a script reports, and its draws."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savetxt(folder / "data", data)
        (folder / "run.R").write_text(script + SAVE)
        subprocess.run(["Rscript", "run.R"], cwd=folder, check=True, capture_output=True)
        return float((folder / "time").read_text()), np.loadtxt(folder / "draws")[None]


def peer_rate(script: str, data: np.ndarray) -> float:
    return 2 * rate(*in_r(script, data))


def our_draws(model: pm.Model) -> tuple[float, dict[str, np.ndarray]]:
    cj.sample(10, model=model, quiet=True)
    seconds, tree = timed(lambda: cj.sample(chains=2, model=model, quiet=True, random_seed=0))
    return seconds, {name: array.values for name, array in tree["posterior"].items()}


def crossed(rng: np.random.Generator) -> tuple[float, float]:
    u, v = rng.integers(250, size=20_000), rng.integers(30, size=20_000)
    y = rng.normal(2 + rng.normal(0, 0.4, 250)[u] + rng.normal(0, 0.9, 30)[v])
    with pm.Model() as model:
        s = pm.HalfNormal("s", 2, shape=3)
        effects = pm.Normal("a", 0, s[0], shape=250)[u] + pm.Normal("b", 0, s[1], shape=30)[v]
        pm.Normal("y", pm.Normal("mu", 0, 10) + effects, s[2], observed=y)
    seconds, draws = our_draws(model)
    ours = rate(seconds, np.dstack([draws["mu"], draws["s"]]))
    return ours, peer_rate(CROSSED, np.column_stack([y, u, v]))


def mixture(rng: np.random.Generator) -> tuple[float, float]:
    y = rng.normal(np.array([[-3, 0, 1], [0, 2, -1], [3, -1, 0]])[rng.integers(3, size=4_000)])
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 10, shape=(3, 3))
        taus = [pm.Wishart(f"tau{k}", 6, np.eye(3) / 6) for k in range(3)]
        components = [pm.MvNormal.dist(mu[k], tau=taus[k]) for k in range(3)]
        pm.Mixture("y", pm.Dirichlet("w", np.full(3, 5.0)), components, observed=y)
    seconds, draws = our_draws(model)
    return rate(seconds, np.sort(draws["mu"][..., 0])), peer_rate(MIXTURE, y)


def logistic_groups(rng: np.random.Generator) -> tuple[float, float]:
    """The seconds of our whole posterior, and of glmer's point estimate."""
    group, x = rng.integers(200, size=20_000), rng.normal(size=20_000)
    y = rng.logistic(rng.normal(-1, 0.7, 200)[group] + rng.normal(0.5, 0.3, 200)[group] * x) > 0
    with pm.Model() as model:
        spread, mean = pm.Exponential("spread", 1, shape=2), pm.Normal("mean", 0, 2, shape=2)
        effects = (mean + spread * pm.Normal("raw", shape=(200, 2)))[group]
        pm.Bernoulli("y", logit_p=effects[:, 0] + effects[:, 1] * x, observed=y)
    return our_draws(model)[0], in_r(GLMER, np.column_stack([y, x, group]))[0]


def main() -> None:
    if shutil.which("Rscript") is None:
        print("Skipped: R is not installed.")
        return
    header("Model", "Peer", "Ours, ESS a second", "Peer's", "Ratio")
    for title, peer, race in (
        ("Crossed effects, 250 by 30 levels, 20,000 rows", "JAGS with glm", crossed),
        ("Three full-covariance components, 4,000 rows by 3", "bayesm", mixture),
    ):
        ours, theirs = race(np.random.default_rng(0))
        row(title, peer, round(ours), round(theirs), ours / theirs)
    print()
    header("Model", "Our posterior, s", "lme4's point estimate, s")
    row(
        "Logistic, 200 varying intercepts and slopes, 20,000 rows",
        *logistic_groups(np.random.default_rng(0)),
    )


if __name__ == "__main__":
    main()
