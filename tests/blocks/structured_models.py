"""Time series, maps and sparse links, each with the variables that it leaves in the remainder."""

import numpy as np
import pymc as pm
import pytensor.sparse as ps
import pytensor.tensor as pt
from scipy import linalg, sparse

N = 42  # long enough that its sums are not written out
RNG = np.random.default_rng(5)
Y, PANEL = RNG.normal(0.4, 1, N).cumsum() / 4, RNG.normal(0.3, 1.2, (3, N))
X, GAPS, GROUP = RNG.normal(1, 1, (N, 2)), RNG.uniform(0.2, 3, N), RNG.integers(5, size=N)
COV = np.array([[1.0, 0.3, -0.2], [0.3, 0.7, 0.1], [-0.2, 0.1, 1.5]])
DESIGN = sparse.random_array((N, 9), density=0.25, rng=RNG, format="csr")
MODELS = {}


def grid(rows, columns):
    """The adjacency matrix of a rectangular map."""
    down, across = (np.eye(n, k=1, dtype=int) + np.eye(n, k=-1, dtype=int) for n in (rows, columns))
    return np.kron(down, np.eye(columns, dtype=int)) + np.kron(np.eye(rows, dtype=int), across)


ORDER = RNG.permutation(N)
MAP = grid(6, 7)[ORDER][:, ORDER]
ISLANDS = linalg.block_diag(grid(5, 7), grid(2, 3), [[0]])


def leaves(*remainder):
    def register(define):
        def build():
            with pm.Model() as model:
                define()
            return model

        build.remainder = sorted(remainder)
        MODELS[define.__name__] = build
        return build

    return register


def scale(name="step", **options):
    return pm.LogNormal(name, -0.5, 0.4, **options)


def observe(mean, y=Y):
    pm.Normal("y", mean, scale("noise"), observed=y)


def start():
    return pm.Normal.dist(0.5, 2)


def steps(name="raw", shape=N):
    return pm.Normal(name, 0.1, 1.3, shape=shape)


@leaves()
def observed_ar_with_known_noise():
    pm.AR("y", steps("rho", 3), 0.7, constant=True, init_dist=start(), observed=Y)


@leaves()
def observed_ar_with_a_conjugate_precision():
    tau = pm.Gamma("tau", 3, 2)
    rho = pm.Normal("rho", 0.2, tau=2 * tau, shape=2)
    pm.AR("y", rho, tau=tau, init_dist=pm.Laplace.dist(0, 3), observed=Y)


@leaves("step", "spread")
def observed_batch_of_ar():
    rho = pm.Normal("rho", steps("shared", 3), scale("spread"), shape=(3, 3))
    pm.AR("y", rho, scale(shape=3), constant=True, init_dist=start(), observed=PANEL)


@leaves("rho", "step", "noise")
def hidden_stationary_ar():
    rho, step = pm.Uniform("rho", -0.8, 0.95), scale()
    first = pm.Normal.dist(0, step / pt.sqrt(1 - rho**2))
    observe(steps("mean", ()) + pm.AR("state", rho, step, init_dist=first, shape=N))


@leaves("rho", "step", "noise")
def hidden_batch_of_ar():
    rho, first = pm.Normal("rho", 0.1, 0.2, shape=4), pm.MvNormal.dist([1, 0, -1], COV)
    state = pm.AR("state", rho, scale(shape=3), constant=True, init_dist=first, shape=(3, N))
    observe(state, PANEL)


@leaves("step", "drift", "noise")
def trend_and_season():
    trend = pm.AR("trend", [2, -1], scale("drift"), init_dist=start(), shape=N)
    observe(trend + pm.AR("season", -np.ones(3), scale(), init_dist=pm.Flat.dist(), shape=N))


@leaves("chol", "noise")
def correlated_walks():
    chol, _, _ = pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=pm.Gamma.dist(3, 4))
    first = pm.MvNormal.dist([1, 0, -1], COV)
    walk = pm.MvGaussianRandomWalk("walk", steps("drift", 3), chol=chol, init_dist=first, steps=8)
    observe(walk, PANEL.T[:9])


@leaves("step", "noise")
def batch_of_vector_walks():
    cov, first = scale(shape=2)[:, None, None] * COV, pm.MvNormal.dist([1, 0, -1], tau=COV)
    walk = pm.MvGaussianRandomWalk("walk", X[:2, :1], cov=cov, init_dist=first, shape=(2, 7, 3))
    observe(walk, PANEL.T[:14].reshape(2, 7, 3))


@leaves()
def observed_vector_walk():
    tau, first = pm.Wishart("tau", 5, COV), pm.MvNormal.dist([1, 0, -1], COV)
    pm.MvGaussianRandomWalk("y", np.full(3, 0.1), tau=tau, init_dist=first, observed=PANEL.T)


@leaves("step", "noise")
def level():
    observe(steps("first", ()) + scale() * steps().cumsum())


@leaves("step", "noise")
def level_with_drift_and_gaps():
    moves = steps("drift", ()) * GAPS + scale() * np.sqrt(GAPS) * steps()
    observe(pt.concatenate([steps("first", 1), moves[1:]]).cumsum())


@leaves("step", "bend", "noise")
def local_linear_trend():
    slope = steps("tilt", ()) + (scale("bend") / 20 * steps("turns")).cumsum()
    observe((slope + scale() * steps()).cumsum() + X @ steps("beta", 2))


@leaves()
def conjugate_smooth_trend():
    tau = pm.Gamma("tau", 3, 2)
    trend = pm.Normal("raw", 0, tau=400 * tau, shape=N + 5).cumsum().cumsum()
    pm.Normal("y", trend[:N], tau=tau, observed=Y)


@leaves()
def conjugate_vector_steps():
    tau = pm.Wishart("tau", 5, COV)
    walk = pm.MvNormal("raw", np.zeros(3), tau=3 * tau, shape=(N, 3)).cumsum(0)
    pm.MvNormal("y", walk, tau=tau, observed=PANEL.T)


@leaves("step", "noise")
def walks_by_group():
    observe((scale(shape=3)[:, None] * steps(shape=(3, N))).cumsum(-1), PANEL)


@leaves("step", "noise")
def mixed_walks():
    observe((steps(shape=(N, 3)) @ (scale(shape=(3, 1)) * COV)).cumsum(0), PANEL.T)


@leaves("step", "noise")
def centred_walk():
    walk = scale() * steps().cumsum()
    observe(steps("mean", ()) + walk - walk.mean())


@leaves("step", "noise")
def bridge():
    observe(pm.ZeroSumNormal("raw", scale(), shape=N).cumsum())


@leaves("noise")
def steps_in_several_sums():
    raw = steps()
    observe((GAPS * raw).cumsum() + raw[::-1].cumsum() + raw[np.arange(N) // 2].cumsum() + raw)


@leaves("growth", "noise")
def steps_of_changing_size():
    observe((pt.exp(steps("growth", ()) * GAPS / 9) * steps()).cumsum())


@leaves("step", "noise")
def icar():
    observe(steps("mean", ()) + pm.ICAR("field", W=MAP, sigma=scale(), zero_sum_stdev=0.02))


@leaves("share", "step", "noise")
def bym2():
    share, field = pm.Beta("share", 2, 3), pm.ICAR("field", W=MAP)
    observe(scale() * (pt.sqrt(1 - share) * steps() + pt.sqrt(share / 0.6) * field))


@leaves("step", "noise")
def islands():
    observe(scale() * pm.ICAR("field", W=ISLANDS))


@leaves("alpha", "tau", "noise")
def weighted_car():
    weights = (MAP + np.diag(GROUP == 0)) * np.sqrt(np.outer(GAPS, GAPS))
    alpha, tau = pm.Uniform("alpha", -0.7, 1), pm.Gamma("tau", 3, 2)
    observe(pm.CAR("field", X @ steps("beta", 2), weights, alpha, tau))


@leaves("alpha", "noise")
def batch_of_sparse_cars():
    matrix = sparse.csr_matrix(MAP.astype(float))
    observe(pm.CAR("field", np.zeros(N), matrix, pm.Beta("alpha", 3, 2), 1.5, shape=(3, N)), PANEL)


@leaves()
def observed_car():
    tau = pm.Gamma("tau", 3, 2)
    pm.CAR("y", X @ pm.Normal("beta", 0.2, tau=tau, shape=2), MAP, 0.8, tau, observed=Y)


@leaves("step", "noise")
def set_and_incremented():
    effect = pt.zeros(5)[1:].set(scale() * steps("effect", 4))[GROUP]
    effect = effect[GROUP].inc(steps())[3:9].inc(steps("shift", ()))
    observe(pt.inc_subtensor(effect[GROUP + 9], X @ steps("beta", 2), ignore_duplicates=True))


@leaves("step", "noise")
def sparse_design():
    design = ps.as_sparse_variable(sparse.csr_matrix(DESIGN))
    left = ps.structured_dot(design, scale() * steps("a", (9, 3))).T
    observe(left + ps.dot(steps("b", (3, 9)), design.T) + ps.dot(design, steps("c", 9)), PANEL)
