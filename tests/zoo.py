"""Models as people write them. Each is the body of a `with pm.Model()` block."""

import warnings

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt

_rng = np.random.default_rng(5)
N, G = 24, 4
x, noise = _rng.normal(1, 1, N), _rng.normal(size=N)
X, g, h = _rng.normal(size=(N, 3)), _rng.integers(G, size=N), _rng.integers(3, size=N)
real = 1 + 0.5 * x + g + noise
positive, counts = _rng.gamma(2, 1.5, N), _rng.poisson(3, N)
flips, exposure = _rng.binomial(1, 0.3, N), _rng.uniform(0.5, 2, N)
vectors = _rng.normal(size=(N, 2)) @ [[1.0, 0.5], [0.0, 0.7]] + [2, -1]
COV = np.array([[2.0, 0.6], [0.6, 1.0]])

EXACT, COLLAPSED, LOOKALIKES = {}, {}, {}


def _into(table, **expected):
    def register(body):
        def build():
            coords = {"group": list("abcd"), "row": range(N)}
            with pm.Model(coords=coords) as model, warnings.catch_warnings():
                warnings.simplefilter("ignore", pm.exceptions.ImputationWarning)
                body()
            return model

        build.remainder = expected.get("remainder", "").split()
        build.body = body
        table[body.__name__] = build
        return build

    return register


exact, lookalike = _into(EXACT), _into(LOOKALIKES)


def collapsed(remainder):
    return _into(COLLAPSED, remainder=remainder)


@exact
def beta_bernoulli():
    pm.Bernoulli("y", pm.Beta("p", 2, 5), observed=flips)


@exact
def uniform_binomial_by_group():
    pm.Binomial("y", counts + 2, pm.Uniform("p", 0, 1, dims="group")[g], observed=counts)


@exact
def geometric_and_negative_binomial():
    p = pm.Beta("p", 3, 1.5)
    pm.Geometric("y", 1 - p, observed=counts + 1)
    pm.NegativeBinomial("z", n=2.5, p=p, observed=counts)


@exact
def stacked_scalars():
    p = pt.stack([pm.Beta("a", 1, 2), 1 - pm.Beta("b", 3, 1), 0.25])
    pm.Bernoulli("y", p[h], observed=flips)


@exact
def switch_on_data():
    rate = pm.math.switch(x > 1, pm.Gamma("high", 2, 1), 3 * pm.Exponential("low", 2))
    pm.Poisson("y", rate, observed=counts)


@exact
def beta_as_categorical():
    p = pm.Beta("p", 2, 3)
    pm.Categorical("y", pt.stack([1 - p, p]), observed=flips)


@exact
def hardy_weinberg():
    p = pm.Beta("p", 2, 3)
    pm.Multinomial("y", 12, pt.stack([p**2, 2 * p * (1 - p), (1 - p) ** 2]), observed=[2, 7, 3])


@exact
def slice_of_a_vector():
    pm.Bernoulli("y", pm.Beta("p", [1, 2, 3, 4], 2)[1:3], observed=flips.reshape(-1, 2))


@exact
def dirichlet_transitions():
    pm.Categorical("y", pm.Dirichlet("P", np.arange(1.0, 13).reshape(G, 3))[g], observed=h)


@exact
def dirichlet_multinomial_reversed():
    y = counts.reshape(-1, 3)
    pm.Multinomial("y", y.sum(1), pm.Dirichlet("p", [1.0, 2, 4])[::-1], observed=y)


@exact
def poisson_exposure():
    rate = pm.Gamma("rate", 2, 3, dims="group")
    pm.Poisson("y", rate[pm.Data("g", g)] * pm.Data("e", exposure) / 2, observed=counts)


@exact
def exponential_scale_censored():
    life = pm.Exponential.dist(scale=pm.InverseGamma("scale", 3, 2))
    pm.Censored("y", life, lower=None, upper=3.0, observed=np.minimum(positive, 3))


@exact
def gamma_and_inverse_gamma_rates():
    rate = pm.ChiSquared("rate", 5)
    pm.Gamma("y", 2.5, rate, observed=positive)
    pm.InverseGamma("z", 3, 2 * rate, observed=exposure)


@exact
def weibull_rate():
    pm.Weibull("y", 1.7, pm.Gamma("rate", 2, 3) ** (-1 / 1.7), observed=positive)


@exact
def pareto_shape():
    pm.Pareto("y", pm.Gamma("shape", 2, 1), 0.4, observed=exposure)


@exact
def laplace_scale():
    pm.Laplace("y", 2.0, pm.InverseGamma("b", 3, 4), observed=real)


@exact
def half_normal_and_log_normal_precision():
    tau = pm.Gamma("tau", 3, 2)
    pm.HalfNormal("y", tau=tau, observed=positive)
    pm.LogNormal("z", 0.3, tau=4 * tau, observed=exposure)


@exact
def half_flat_sigma():
    pm.Normal("y", pm.Flat("a") + pm.Flat("b") * x, pm.HalfFlat("sigma"), observed=real)


@exact
def pareto_uniform():
    pm.Uniform("y", 0, 2 * pm.Pareto("top", 3, 0.5, dims="group")[g], observed=positive)


@exact
def von_mises_location():
    pm.VonMises("y", pm.VonMises("mu", 0.5, 1.5), 2.0, observed=np.arctan(real))


@exact
def gaussian_network():
    mu = pm.Normal("mu", 1, 3)
    effect = pm.Normal("effect", mu, 2, dims="group")
    b = pm.MvNormal("b", [0.5, mu], COV)
    pm.Normal("y", effect[g] + X[:, :2] @ b - b.mean(), exposure, observed=real)
    pm.LogNormal("z", effect.sum() / 4, 0.5, observed=positive)


@exact
def einsum_and_cumsum():
    b = pm.Normal("b", 0.3, 2, shape=(G, 3))
    walk = pm.Normal("steps", 0.1, 0.5, shape=N).cumsum()
    pm.Normal("y", pt.einsum("nk,nk->n", X, b[g]) + walk, 1.5, observed=real)


@exact
def zero_sum_and_walk():
    walk = pm.GaussianRandomWalk("walk", 0.1, 0.4, init_dist=pm.Normal.dist(1, 2), steps=N - 1)
    table = pm.ZeroSumNormal("table", 0.7, shape=(G, 3), n_zerosum_axes=2)
    mean = walk + pm.ZeroSumNormal("effect", 2, dims="group")[g] + table[g, h]
    pm.Normal("y", mean, 1, observed=real)


@exact
def normal_gamma_by_group():
    tau = pm.Gamma("tau", 3, 2, dims="group")
    pm.Normal("y", pm.Normal("mu", 1, tau=0.3 * tau, dims="group")[g], tau=tau[g], observed=real)


@exact
def g_prior():
    variance = pm.InverseGamma("variance", 4, 3)
    b = pm.MvNormal("b", np.zeros(3), cov=variance * N * np.linalg.inv(X.T @ X))
    pm.Normal("y", X @ b, pt.sqrt(variance) * exposure, observed=real)


@exact
def scaled_cholesky():
    sigma = pm.Gamma("tau", 4, 3) ** -0.5
    pm.MvNormal("y", [2, -1], chol=sigma * np.linalg.cholesky(COV), observed=vectors)


@exact
def wishart_known_mean():
    pm.MvNormal("y", [1.5, -1], tau=pm.Wishart("precision", 4, COV), observed=vectors)


@exact
def wishart_regression():
    precision = pm.Wishart("precision", 5, COV / 5)
    B = pm.MvNormal("B", [0.5, 0], tau=0.2 * precision, shape=(3, 2))
    pm.MvNormal("y", X @ B, tau=precision, observed=vectors)


@exact
def normal_wishart_by_group():
    cov = pt.linalg.inv(pm.Wishart("precision", 5, COV / 5, shape=(3, 2, 2)))
    pm.MvNormal("y", pm.MvNormal("mu", [1, 0], 2 * cov)[h], cov[h], observed=vectors)


@exact
def normal_wishart_of_one_column():
    tau = pm.Wishart("precision", 3, np.eye(1))
    pm.MvNormal("y", pm.MvNormal("mu", [1.0], tau=0.5 * tau), tau=tau, observed=vectors[:, :1])


@exact
def two_signs_that_cancel():
    rate = (pm.Gamma("rate", 2, 3, dims="group") * np.log([0.5, 0.4, 0.3, 0.2]))[g] * -exposure
    pm.Poisson("y", rate, observed=counts)
    pm.HalfNormal("z", rate**-0.5, observed=positive)


@exact
def censored_from_zero():
    life = pm.Exponential.dist(pm.Gamma("rate", 3, 2))
    pm.Censored("y", life, lower=0, upper=3.0, observed=np.minimum(positive, 3))


@exact
def missing_counts():
    pm.Poisson("y", pm.Gamma("rate", 2, 1) * exposure, observed=np.where(x > 2, np.nan, counts))


@exact
def partly_missing_vectors():
    partial = np.where(X[:, :2] > 1.2, np.nan, vectors)
    pm.MvNormal("y", pm.Normal("mu", 1, 3, shape=2), COV, observed=partial)


@exact
def observed_parent():
    first = pm.Normal("first", pm.Normal("mu", 1, 2), 1, observed=x)
    pm.Normal("y", pm.Normal("slope", 0.2, 1) * first, 2, observed=real)


@exact
def one_datum_three_times():
    pm.Normal("y", pm.Normal("mu", 0, 1), 1, shape=3, observed=[1.0])


@exact
def named_dims():
    p = pmd.Beta("p", 2, 3, dims=("group",))
    mu = pmd.Normal("mu", 1, 2, dims=("group",))
    index = pmd.Data("index", g, dims=("row",))
    if hasattr(pmd, "Bernoulli"):  # which PyMC 6.3 lacks
        pmd.Bernoulli("y", p.isel(group=index), observed=pmd.Data("flips", flips, dims=("row",)))
    pmd.Normal("z", mu.isel(group=index), 1, observed=pmd.Data("real", real, dims=("row",)))


@exact
def wald_shape():
    pm.Wald("y", mu=exposure, lam=2 * pm.Gamma("lam", 2, 3, dims="group")[g], observed=positive)


@exact
def revenue_by_variant():
    p, tau = pm.Beta("p", 2, 5, dims="group"), pm.Gamma("tau", 3, 2, dims="group")
    mu = pm.Normal("mu", 1, tau=0.3 * tau, dims="group")
    pm.HurdleLogNormal("y", p[g], mu[g], tau=tau[g], observed=positive * flips)
    pm.HurdleGamma("z", 1 - p[g], 2.5, pm.Gamma("rate", 2, 3), observed=exposure * (x > 1))


@collapsed("mu")
def wald_with_an_unknown_mean():
    pm.Wald("y", mu=pm.LogNormal("mu", 1, 1), lam=pm.Gamma("lam", 2, 3), observed=positive)


@collapsed("a b")
def wald_with_a_sum_as_shape():
    pm.Wald("y", mu=2, lam=pm.Gamma("a", 2, 3) + pm.Gamma("b", 3, 1) * exposure, observed=positive)


@collapsed("rate q")
def count_hurdles():
    p, rate = pm.Beta("p", 2, 5, dims="group"), pm.Gamma("rate", 2, 3, dims="group")
    pm.HurdlePoisson("y", p[g], rate[g], observed=counts * flips)
    pm.HurdleNegativeBinomial("z", p[0], n=2.5, p=pm.Beta("q", 3, 2), observed=counts)


@collapsed("sigma")
def regression_of_positive_spend():
    mean = pm.Normal("a", 1, 3) + X @ pm.Normal("b", 0, 2, shape=3)
    psi = pm.Beta("p", 2, 5)
    pm.HurdleLogNormal("y", psi, mean, pm.HalfNormal("sigma", 2), observed=positive * (x > 0.5))


@collapsed("sigma")
def regression():
    mean = pm.Normal("a", 1, 3) + X @ pm.Normal("b", 0, 2, shape=3)
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=real)


@collapsed("tau sigma")
def centred_with_noise_by_group():
    a = pm.Normal("a", pm.Normal("mu", 1, 3), pm.HalfCauchy("tau", 1), dims="group")
    pm.Normal("y", a[g], pm.Exponential("sigma", 1, shape=3)[h], observed=real)


@collapsed("spread sigma")
def crossed_scaled_after_gathering():
    spread = pm.HalfNormal("spread", 2, shape=2)
    mean = spread[0] * pm.Normal("u", dims="group")[g] + spread[1] * pm.Normal("v", shape=3)[h] * x
    pm.Normal("y", pm.Flat("mu") + mean, pm.HalfStudentT("sigma", 3, 2), observed=real)


@collapsed("chol sigma")
def lkj_centred():
    chol, *_ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
    ab = pm.MvNormal("ab", pm.Normal("mu", 1, 2, shape=2), chol=chol, shape=(G, 2))
    pm.Normal("y", ab[g, 0] + ab[g, 1] * x, pm.HalfNormal("sigma", 2), observed=real)


@collapsed("chol")
def lkj_not_centred():
    chol, *_ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist(1, shape=2))
    ab = (chol @ pm.Normal("z", shape=(2, G))).T[g]
    pm.Normal("y", 1 + (ab * X[:, :2]).sum(1), 1.2, observed=real)


@collapsed("precision")
def independent_mean_and_wishart():
    mu = pm.Normal("mu", 0.5, 3, shape=2)
    pm.MvNormal("y", mu, tau=pm.Wishart("precision", 4, COV), observed=vectors)


@collapsed("drift_sd effect_sd sigma")
def walk_and_zero_sum_scales():
    start = pm.Normal.dist(0, 5)
    walk = pm.GaussianRandomWalk(
        "walk", sigma=pm.HalfNormal("drift_sd"), init_dist=start, steps=N - 1
    )
    effect = pm.ZeroSumNormal("effect", pm.HalfNormal("effect_sd", 2), dims="group")
    pm.Normal("y", walk + effect[g], pm.Uniform("sigma", 0.1, 4), observed=real)


@collapsed("decay log_sigma")
def amplitude_of_a_curve():
    mean = pm.Normal("amplitude", 1, 3) * pt.exp(-pm.HalfNormal("decay", 1) * exposure)
    sigma = pt.exp(pm.Normal("log_sigma", 0, 1, shape=2)[flips])
    pm.Normal("y", mean, sigma, observed=np.where(x > 2, np.nan, real))


@collapsed("knot")
def continuous_change_point():
    level = pt.switch(x < pm.Normal("knot", 1, 1), pm.Normal("a", 1, 2), pm.Normal("b", 3, 2))
    pm.Normal("y", level, 1.5, observed=real)


@collapsed("mean kappa")
def beta_groups():
    mean, kappa = pm.Beta("mean", 2, 3), pm.Pareto("kappa", 1.5, 1)
    p = pm.Beta("p", mu=mean, nu=kappa, dims="group")
    pm.Bernoulli("y", p[g], observed=flips)


@collapsed("shape slope")
def gamma_frailty():
    shape = pm.HalfNormal("shape", 3)
    frailty = pm.Gamma("frailty", shape, shape, dims="group")
    pm.Poisson("y", frailty[g] * pt.exp(pm.Normal("slope", 0.2, 1) * x), observed=counts)


@collapsed("base strength")
def dirichlet_groups():
    a = pm.Dirichlet("base", [1.0, 2, 3]) * pm.LogNormal("strength", 1, 1)
    pm.Categorical("y", pm.Dirichlet("p", a, shape=(G, 3))[g], observed=h)


@collapsed("centre")
def precision_given_a_robust_centre():
    pm.Normal(
        "y",
        pm.StudentT("centre", 3, mu=1, sigma=2),
        tau=pm.Gamma("tau", 2, 1, dims="group")[g],
        observed=real,
    )


@collapsed("tau")
def named_dims_hierarchy():
    effect = pmd.Normal("effect", 1, pmd.HalfNormal("tau", 2), dims=("group",))
    index = pmd.Data("index", g, dims=("row",))
    pmd.Normal("y", effect.isel(group=index), 1, observed=pmd.Data("real", real, dims=("row",)))


@collapsed("precision")
def partly_missing_under_a_wishart():
    partial = np.where(X[:, :2] > 1.2, np.nan, vectors)
    tau = pm.Wishart("precision", 4, COV)
    pm.MvNormal("y", pm.Normal("mu", 1, 3, shape=2), tau=tau, observed=partial)


@collapsed("step")
def walks_with_their_own_parameters():
    start, step = pm.Normal.dist([0, 3, 1], 5), pm.HalfNormal("step", 1, shape=3)
    walks = pm.GaussianRandomWalk("walks", np.arange(3.0), step, init_dist=start, shape=(3, 4))
    pm.Normal("y", walks, 1, observed=real[:12].reshape(3, 4))


@collapsed("mu")
def a_leaf_that_cuts_its_parent():
    mu = pm.Normal("mu", 2, 1)
    pm.Normal("y", mu, 3, observed=real)
    pm.Weibull("new", 2, mu)


@collapsed("phase")
def angle_in_the_remainder():
    wave = pt.cos(x + pm.VonMises("phase", 0.4, 1.0))
    pm.Normal("y", pm.Normal("amplitude", 2, 1) * wave, 1, observed=2 * np.cos(x + 3) + noise)


@collapsed("b cutpoints")
def ordered_categories():
    ordered = pm.distributions.transforms.ordered
    cutpoints = pm.Normal("cutpoints", [-1, 1], 1, transform=ordered)
    pm.OrderedLogistic("y", pm.Normal("b") * x, cutpoints, observed=h, compute_p=False)


@lookalike
def scaled_by_data_that_happen_to_be_one():
    pm.Bernoulli("y", pm.Beta("p", 2, 3) * pm.Data("one", np.ones(N)), observed=flips)


@lookalike
def uniform_with_bounds_in_data():
    pm.Bernoulli("y", pm.Uniform("p", 0, pm.Data("top", 1.0)), observed=flips)


@lookalike
def element_of_a_dirichlet():
    pm.Bernoulli("y", pm.Dirichlet("p", [1.0, 2, 3])[0], observed=flips)


@lookalike
def product_of_two_elements():
    rate = pm.Gamma("rate", 2, 1, shape=2)
    pm.Poisson("y", rate[0] * rate[1], observed=counts)


@lookalike
def sum_of_two_rates():
    pm.Poisson("y", pm.Gamma("a", 2, 1) + pm.Gamma("b", 3, 1), observed=counts)


@lookalike
def log_transform_on_gamma():
    pm.Poisson(
        "y", pm.Gamma("rate", 2, 1, transform=pm.distributions.transforms.log), observed=counts
    )


@lookalike
def narrower_interval_as_default():
    narrow = pm.distributions.transforms.Interval(0.0, 0.2)
    pm.Bernoulli("y", pm.Uniform("p", 0, 1, default_transform=narrow), observed=flips)


@lookalike
def left_censored():
    life = pm.Exponential.dist(pm.Gamma("rate", 2, 1))
    pm.Censored("y", life, lower=1.0, upper=None, observed=np.maximum(positive, 1))


@lookalike
def absolute_mean():
    pm.Normal("y", pt.sqrt(pm.Normal("mu", 0.5, 1) ** 2), 1, observed=real)


@lookalike
def rounded_mean():
    pm.Normal("y", pm.Normal("mu", 0.5, 1).astype("int64"), 1, observed=real)


@lookalike
def wishart_as_covariance():
    pm.MvNormal("y", [1.5, -1], cov=pm.Wishart("cov", 4, COV), observed=vectors)


@lookalike
def scales_of_other_groups():
    tau = pm.Gamma("tau", 3, 2, dims="group")
    pm.Normal("y", pm.Normal("mu", 1, tau=tau, dims="group")[g], tau=tau[h], observed=real)


@lookalike
def wishart_with_different_regressions():
    precision = pm.Wishart("precision", 5, COV / 5)
    pm.MvNormal(
        "y", X[:, :2] * pm.MvNormal("b", [0, 0], tau=precision), tau=precision, observed=vectors
    )


@lookalike
def transformed_observations():
    log = pm.distributions.transforms.log
    pm.Gamma("y", 2, pm.Gamma("rate", 2, 1), observed=x, transform=log)
