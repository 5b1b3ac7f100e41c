"""Random models, from a grammar of PyTensor's operations and a table of PyMC's distributions."""

# The tables keep an entry to a line.
# ruff: noqa: E501, C408

import inspect
import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt

N = 4
X = np.array([-1.3, 0.0, 0.6, 2.1])
MASK, INDEX = np.array([True, False, True, True]), np.array([2, 0, 2, 3])
MATRIX = np.array([[1, 0, -2, 0.5], [0, 1, 1, 0], [3, 0, 0, 0], [0.2, 0.1, 0, -1]])
COV = np.eye(N) + 0.3
ROOT, LINKS = np.linalg.cholesky(COV), np.eye(N, k=1) + np.eye(N, k=-1)
REALS, POSITIVES, COUNTS = X + 0.2, np.array([0.4, 1.7, 2.2, 0.9]), np.array([1, 0, 3, 2])
SHARES = np.array([0.1, 0.4, 0.3, 0.2])

# Each rule makes a vector of N elements. The first letter of an argument's name gives its kind:
# r is real, s positive, u between 0 and 1, i an integer and b a boolean.
RULES = {
    "r": [
        lambda r, r2: r + r2, lambda r, r2: r - r2, lambda r, r2: r * r2, lambda r, s: r / s,
        lambda r: -r, lambda r: 1 - r, lambda r: r * X, lambda r: r * r, lambda r: r**3,
        lambda s: s, lambda u: u, lambda s: pt.log(s), lambda u: pt.log1p(-u),
        lambda r: pt.sqrt(r**2), lambda r: pt.log(r), lambda r: pt.sqrt(r) ** 2,
        lambda r: pt.sign(r), lambda i: pt.sign(1.0 * abs(i)), lambda r: pt.sign(r**2),
        lambda r: pt.floor(r), lambda r: pt.round(r), lambda r: r % 0.7, lambda r: r // 0.7,
        lambda r: pt.tanh(r), lambda r: pt.erf(r), lambda r, r2: pt.maximum(r, r2),
        lambda r, r2: pt.clip(r, r2, 0.5), lambda r: pt.clip(r, -0.5, 0.8),
        lambda b: b.astype(float), lambda b, b2: b.astype(float) + b2.astype(float),
        lambda b, b2: b.astype(float) - b2, lambda b, r: b * r, lambda b: pt.exp(1.0 * b),
        lambda b: b.astype(float) @ MATRIX, lambda b, b2: (b.astype(float) @ b2) * X,
        lambda i: i.astype(float), lambda i: i / 2, lambda i, s: s**i,
        lambda b, r, r2: pt.switch(b, r, r2), lambda r, r2: pt.switch(MASK, r, r2),
        lambda r, r2: pt.switch(r, r2, 1.0), lambda r: r[INDEX], lambda r: r[::-1],
        lambda r, i: r[i % N], lambda i: pt.as_tensor(X)[i % N], lambda r, i: r[i[0] % N] * X,
        lambda r, b: r[b].sum() + X, lambda r, b: r[b].size * X, lambda r, b: r[b].set(0.5),
        lambda r, i: r[: i[0] % N].sum() + X, lambda r: r[MASK].mean() + r,
        lambda r, r2: r[1:3].set(r2[:2]), lambda r, r2: r[INDEX].inc(r2),
        lambda r, i: r[i % N].inc(1.0), lambda r: r - r.mean(), lambda r: r.max() + X,
        lambda r: r.prod() * X, lambda r: r.std() + r, lambda r: r.cumsum(), lambda r: r.cumprod(),
        lambda r: pt.sort(r), lambda r: MATRIX @ r, lambda r, r2: pt.outer(r, r2).sum(0),
        lambda r: r.reshape((2, 2)).T.ravel(), lambda r, r2: pt.concatenate([r[:1], r2[1:]]),
        lambda r: pt.repeat(r[:2], 2), lambda r: pt.roll(r, 1), lambda r: pt.diag(r)[1] + r,
        lambda r: pt.logsumexp(r) + X, lambda r: pt.full_like(r, 0.3), lambda r: pt.diff(r)[[0, 1, 2, 0]],
    ],
    "s": [
        lambda s, s2: s * s2, lambda s, s2: s / s2, lambda s, s2: s + s2, lambda s: s * POSITIVES,
        lambda s: pt.sqrt(s), lambda s: s**-2, lambda s: 1 / s, lambda r: pt.exp(pt.tanh(r)),
        lambda r: pt.softplus(r), lambda r: abs(r) + 0.1, lambda u: u, lambda s: s[INDEX],
        lambda s: (s * -POSITIVES)[INDEX] * -SHARES, lambda b, s: s * (1 + b),
        lambda b, s, s2: pt.switch(b, s, s2), lambda s: s.cumsum(), lambda s: s.sum() * POSITIVES,
        lambda s, i: s[i % N], lambda s, s2: pt.switch(MASK, s, s2),
    ],
    "u": [
        lambda u: 1 - u, lambda u, u2: u * u2, lambda u: u**2, lambda r: pt.sigmoid(pt.tanh(r)),
        lambda s: s / (1 + s), lambda r: pt.special.softmax(pt.tanh(r), axis=-1),
        lambda r: pt.clip(r, 0.1, 0.9), lambda b, u: pt.switch(b, u, 1 - u), lambda u: u[INDEX],
    ],
    "i": [
        lambda i, i2: i + i2, lambda i, i2: i * i2, lambda i: -i, lambda i: i // 2, lambda i: i % 3,
        lambda i: ~i, lambda i, i2: i & i2, lambda i: abs(i), lambda i: i**2, lambda i: i.cumsum(),
        lambda r: (3 * pt.tanh(r)).astype("int64"), lambda b: b.astype("int64"),
        lambda i: (i * 100).astype("int8").astype("int64"), lambda b: b.sum() + INDEX,
        lambda b, b2: b.astype("int64") + b2, lambda s: pt.argsort(s + SHARES / 77),
        lambda s: pt.argmax(s + SHARES / 77) + INDEX, lambda i: pt.unique(i).size + INDEX,
        lambda b: pt.nonzero(b)[0].sum() + INDEX, lambda i: pt.arange(i[0] % 5).sum() + INDEX,
        lambda i: pt.clip(i, 0, 2), lambda i, i2: pt.minimum(i, i2),
    ],
    "b": [
        lambda r: r > 0.31, lambda r: r <= X + 0.013, lambda i, i2: pt.eq(i, i2), lambda i: i < 2,
        lambda b: ~b, lambda b, b2: b & b2, lambda b, b2: b | b2, lambda b, b2: b ^ b2,
        lambda b, b2: b + b2, lambda b, b2: b * b2, lambda i: i.astype(bool), lambda b: b[INDEX],
        lambda b: b.any() & MASK, lambda b: b.all() | ~MASK,
    ],
}  # fmt: skip


def _normal(*parameters):
    return pm.Normal.dist(*parameters)


# How to state each distribution from vectors, as (class, arguments), and a value in its support.
DISTRIBUTIONS = {
    "AR": (lambda r, s: dict(rho=r[:1], sigma=s[0], init_dist=_normal(), steps=3), REALS),
    "AsymmetricLaplace": (lambda s, r, s2: dict(kappa=s, mu=r, b=s2), REALS),
    "Bernoulli": (lambda u: dict(p=u), COUNTS % 2),
    "Bernoulli logit": (lambda r: dict(logit_p=pt.tanh(r)), COUNTS % 2),
    "Beta": (lambda s, s2: dict(alpha=s, beta=s2), SHARES),
    "Beta mean": (lambda u, s: dict(mu=u, nu=s), SHARES),
    "BetaBinomial": (lambda s, s2: dict(n=5, alpha=s, beta=s2), COUNTS),
    "Binomial": (lambda u: dict(n=5, p=u), COUNTS),
    "Binomial trials": (lambda i, u: dict(n=i + 3, p=u), COUNTS),
    "CAR": (lambda r, s: dict(mu=r, W=LINKS, alpha=0.5, tau=s[0]), REALS),
    "Categorical": (lambda s: dict(p=s / s.sum(), shape=N), COUNTS),
    "Cauchy": (lambda r, s: dict(alpha=r, beta=s), REALS),
    "Censored": (lambda r, s: dict(dist=_normal(r, s), lower=0, upper=2), REALS.clip(0, 2)),
    "Censored life": (lambda s: dict(dist=pm.Exponential.dist(s), upper=2), POSITIVES.clip(0, 2)),
    "ChiSquared": (lambda s: dict(nu=s), POSITIVES),
    "Dirichlet": (lambda s: dict(a=s), SHARES),
    "DirichletMultinomial": (lambda s: dict(n=6, a=s), COUNTS),
    "DiscreteUniform": (lambda i: dict(lower=0, upper=i + 3), COUNTS),
    "DiscreteWeibull": (lambda u, s: dict(q=0.2 + u / 2, beta=s / (1 + s)), COUNTS),
    "ExGaussian": (lambda r, s, s2: dict(mu=r, sigma=s, nu=s2), REALS),
    "Exponential": (lambda s: dict(lam=s), POSITIVES * MASK),
    "Gamma": (lambda s, s2: dict(alpha=s, beta=s2), POSITIVES),
    "Gamma mean": (lambda s, s2: dict(mu=s, sigma=s2), POSITIVES),
    "GARCH11": (lambda s: dict(omega=s[0], alpha_1=0.2, beta_1=0.3, initial_vol=1.0, steps=3), REALS),
    "GaussianRandomWalk": (lambda r, s: dict(mu=r[0], sigma=s[0], init_dist=_normal(), steps=3), REALS),
    "Geometric": (lambda u: dict(p=u), COUNTS + 1),
    "Gumbel": (lambda r, s: dict(mu=r, beta=s), REALS),
    "HalfCauchy": (lambda s: dict(beta=s), POSITIVES),
    "HalfNormal": (lambda s: dict(sigma=s), POSITIVES),
    "HalfStudentT": (lambda s, s2: dict(nu=s, sigma=s2), POSITIVES),
    "HurdleGamma": (lambda u, s, s2: dict(psi=u, alpha=s, beta=s2), POSITIVES * MASK),
    "HurdleLogNormal": (lambda u, r, s: dict(psi=u, mu=r, sigma=s), POSITIVES * MASK),
    "HurdleNegativeBinomial": (lambda u, s, u2: dict(psi=u, n=s, p=u2), COUNTS),
    "HurdlePoisson": (lambda u, s: dict(psi=u, mu=s), COUNTS),
    "HyperGeometric": (lambda i: dict(N=20, k=i % 5 + 3, n=6), COUNTS),
    "ICAR": (lambda s: dict(W=LINKS, sigma=s[0]), REALS - REALS.mean()),
    "Interpolated": (lambda: dict(x_points=np.arange(4.0), pdf_points=SHARES, shape=N), POSITIVES),
    "InverseGamma": (lambda s, s2: dict(alpha=s, beta=s2), POSITIVES),
    "KroneckerNormal": (lambda r, s: dict(mu=r, covs=[COV[:2, :2] * s[0], np.eye(2)]), REALS),
    "Kumaraswamy": (lambda s, s2: dict(a=s, b=s2), SHARES),
    "Laplace": (lambda r, s: dict(mu=r, b=s), REALS),
    "Logistic": (lambda r, s: dict(mu=r, s=s), REALS),
    "LogitNormal": (lambda r, s: dict(mu=r, sigma=s), SHARES),
    "LogNormal": (lambda r, s: dict(mu=r, tau=s), POSITIVES),
    "MatrixNormal": (lambda r, s: dict(mu=r.reshape((2, 2)), rowcov=s[0] * np.eye(2), colcov=COV[:2, :2]), REALS.reshape(2, 2)),
    "Moyal": (lambda r, s: dict(mu=r, sigma=s), REALS),
    "Multinomial": (lambda s: dict(n=6, p=s / s.sum()), COUNTS),
    "MvNormal": (lambda r, s: dict(mu=r, cov=s[0] * COV), REALS),
    "MvNormal chol": (lambda r, s: dict(mu=r, chol=s[0] * ROOT), REALS),
    "MvNormal rows": (lambda r, s: dict(mu=r, chol=s[:, None] * ROOT), REALS),
    "MvNormal tau": (lambda r, s: dict(mu=r, tau=COV + pt.diag(s)), REALS),
    "MvStudentT": (lambda r, s: dict(nu=3, mu=r, scale=s[0] * COV), REALS),
    "NegativeBinomial": (lambda s, u: dict(n=s, p=u), COUNTS),
    "NegativeBinomial mean": (lambda s, s2: dict(mu=s, alpha=s2), COUNTS),
    "Normal": (lambda r, s: dict(mu=r, sigma=s), REALS),
    "Normal tau": (lambda r, s: dict(mu=r, tau=s), REALS),
    "NormalMixture": (lambda r, s: dict(w=SHARES, mu=r, sigma=s, shape=N), REALS),
    "OrderedLogistic": (lambda r: dict(eta=pt.tanh(r), cutpoints=X[:3], compute_p=False), COUNTS),
    "OrderedProbit": (lambda r: dict(eta=pt.tanh(r), cutpoints=X[:3], compute_p=False), COUNTS),
    "Pareto": (lambda s: dict(alpha=s, m=0.3), POSITIVES),
    "Pareto floor": (lambda u: dict(alpha=2, m=u), POSITIVES),
    "Poisson": (lambda s: dict(mu=s), COUNTS),
    "Rice": (lambda s, s2: dict(nu=s, sigma=s2), POSITIVES),
    "SkewNormal": (lambda r, s, r2: dict(mu=r, sigma=s, alpha=pt.tanh(r2)), REALS),
    "SkewStudentT": (lambda s, r: dict(a=s, b=2, mu=r, sigma=1), REALS),
    "StickBreakingWeights": (lambda s: dict(alpha=s[0], K=3), SHARES),
    "StudentT": (lambda s, r, s2: dict(nu=s, mu=r, sigma=s2), REALS),
    "Triangular": (lambda u: dict(lower=0, c=u, upper=1), SHARES),
    "Truncated": (lambda s: dict(dist=pm.Exponential.dist(s), lower=0.2, upper=3), POSITIVES),
    "TruncatedNormal": (lambda r, s: dict(mu=pt.tanh(r), sigma=s, lower=0.2), POSITIVES),
    "Uniform": (lambda s: dict(lower=0, upper=s), SHARES),
    "VonMises": (lambda r, s: dict(mu=r, kappa=s), REALS),
    "Wald": (lambda s, s2: dict(mu=s, lam=s2), POSITIVES),
    "Wald shifted": (lambda s: dict(mu=2, lam=s, alpha=0.3), POSITIVES),
    "Weibull": (lambda s: dict(alpha=1.5, beta=s), POSITIVES),
    "Weibull shape": (lambda u, s: dict(alpha=2 * u, beta=s), POSITIVES),
    "Wishart": (lambda s: dict(nu=6, V=s[0] * COV), COV),
    "ZeroInflatedBinomial": (lambda u, u2: dict(psi=u, n=5, p=u2), COUNTS),
    "ZeroInflatedNegativeBinomial": (lambda u, s: dict(psi=u, mu=s, alpha=2), COUNTS),
    "ZeroInflatedPoisson": (lambda u, s: dict(psi=u, mu=s), COUNTS),
    "ZeroSumNormal": (lambda s: dict(sigma=s[0], shape=N), REALS - REALS.mean()),
}  # fmt: skip

BASES = {
    "r": (lambda: pm.Normal("r", 0.3, 1.5, shape=N), lambda rng, n: rng.normal(0.4, 1, n)),
    "s": (lambda: pm.Gamma("s", 6, 4, shape=N), lambda rng, n: rng.uniform(0.5, 2.5, n)),
    "u": (lambda: pm.Beta("u", 4, 5, shape=N), lambda rng, n: rng.uniform(0.1, 0.9, n)),
    "i": (lambda: pm.DiscreteUniform("i", -1, 3, shape=N), lambda rng, n: rng.integers(-1, 4, n)),
}


def call(rule, make):
    """Apply a rule to what `make` gives for the kind of each of its arguments."""
    return rule(*(make(name[0]) for name in inspect.signature(rule).parameters))


def base(kind):
    """The model's one free variable of a kind."""
    if kind == "b":
        return base("r") > X
    model = pm.modelcontext(None)
    return model[kind] if kind in model.named_vars else BASES[kind][0]()


def state(name, label, make, observed):
    arguments, value = DISTRIBUTIONS[label]
    options = {"observed": value} if observed else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No safe default transform")
        return getattr(pm, label.split()[0])(name, **call(arguments, make), **options)


def generate(seed, points):
    """A model with two Deterministics and one distribution, and values of its free variables."""
    rng = np.random.default_rng(seed)

    def expression(kind, depth):
        if not depth or rng.random() < 0.15:
            return base(kind)
        rule = RULES[kind][rng.integers(len(RULES[kind]))]
        return call(rule, lambda inner: expression(inner, depth - 1))

    def parameter(kind):
        stray = kind in "su" and rng.random() < 0.12  # so that it can leave its range
        return expression("r" if stray else kind, rng.integers(3))

    label = list(DISTRIBUTIONS)[seed % len(DISTRIBUTIONS)]
    with pm.Model() as model:
        pm.Deterministic("first", expression("r", 3))
        pm.Deterministic("second", expression(rng.choice(list("rsib")), 3))
        state("y", label, parameter, observed=rng.random() < 0.6)
    values = {n: draw(rng, (N, points)) for n, (_, draw) in BASES.items() if n in model.named_vars}
    if model["y"] in model.free_RVs:
        values["y"] = np.repeat(DISTRIBUTIONS[label][1][..., None], points, -1)
    return model, values
