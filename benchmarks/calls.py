"""Each public call on a regression, warm, small and large; conjugate-models is an optional peer."""

import importlib.util
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pymc as pm

import conjugacy as cj
from benchmarks.measure import header, row, warm

COLUMNS = 10
type Calls = dict[str, Callable[[], object]]


def regression(x: np.ndarray, y: np.ndarray, conjugate: bool) -> pm.Model:
    with pm.Model() as model:
        sigma = pm.InverseGamma("variance", 3, 2) ** 0.5 if conjugate else pm.HalfNormal("sigma", 2)
        b = pm.Normal("b", 0, 3 * sigma, shape=COLUMNS)
        pm.Normal("y", pm.Data("x", x) @ b, sigma, observed=pm.Data("response", y))
    return model


def our_calls(x: np.ndarray, y: np.ndarray, folder: Path) -> Calls:
    exact, collapsed = regression(x, y, True), regression(x, y, False)
    post, data = cj.posterior(exact), {"x": x, "response": y}
    draws, statistics = cj.sample(model=collapsed, random_seed=0), cj.summarize(exact, data)
    return {
        "posterior": lambda: cj.posterior(exact)["b"].mean(),
        "post.update": lambda: post.update(data),
        "post.predictive": lambda: post.predictive("y").std(),
        "post.loo": post.loo,
        "post.sample": post.sample,
        "post.summary": post.summary,
        "bayes_factor": lambda: cj.bayes_factor(post, post),
        "explain": lambda: cj.explain(collapsed),
        "sample": lambda: cj.sample(model=collapsed, random_seed=0),
        "check": lambda: cj.check(draws, collapsed),
        "marginalize": lambda: cj.marginalize(collapsed),
        "summarize": lambda: cj.summarize(exact, data),
        "save and load": lambda: (statistics.save(folder / "s"), cj.load(folder / "s")),
    }


def peer_calls(x: np.ndarray, y: np.ndarray) -> Calls:
    if importlib.util.find_spec("conjugate") is None:
        return {}
    from conjugate.distributions import NormalInverseGamma
    from conjugate.models import linear_regression

    prior = NormalInverseGamma(np.zeros(COLUMNS), 3, 2, delta_inverse=9 * np.eye(COLUMNS))
    return dict.fromkeys(
        ["posterior", "post.update"], lambda: linear_regression(X=x, y=y, prior=prior)
    )


def main() -> None:
    logging.getLogger("conjugacy").setLevel(logging.WARNING)
    results: dict[str, list[object]] = {}
    for rows in (100, 1_000_000):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(rows, COLUMNS))
        y, folder = rng.normal(x @ rng.normal(size=COLUMNS)), tempfile.TemporaryDirectory()
        with folder:
            peers = peer_calls(x, y)
            for name, call in our_calls(x, y, Path(folder.name)).items():
                seconds, megabytes = warm(call)
                peer = 1e3 * warm(peers[name])[0] if name in peers else ""
                results.setdefault(name, []).extend([1e3 * seconds, round(megabytes), peer])
    sizes = [[f"{rows} rows, ms", "MB", "conjugate-models, ms"] for rows in ("100", "1,000,000")]
    header("Call", *sizes[0], *sizes[1])
    for name, cells in results.items():
        row(f"`{name}`", *cells)


if __name__ == "__main__":
    main()
